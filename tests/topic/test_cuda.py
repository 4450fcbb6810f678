"""Topic models on the real GPU where there is one, and otherwise on a pretended one."""

import pytest
import torch
from detectron2.utils.events import EventStorage

from sgg_d2.topic import TopicPredictor, TopicTrainer
from tests.support import ON_GPU, read_lines
from tests.topic.support import (
    CAPTIONERS,
    IMPORTANCE,
    describe,
    random_input,
    run_opts,
    tiny_config,
    tiny_model,
)

pytestmark = pytest.mark.usefixtures("gpu")
MODELS = {
    **{name: ("captioner", *opts) for name, opts in CAPTIONERS.items()},
    "importance from attention": ("importance",),
    "importance from labels": ("importance", IMPORTANCE + "SUPERVISION", "labels"),
    "top relations": ("top_relations",),
}


def on_both(*opts):
    on_cpu, on_gpu = tiny_model(*opts), tiny_model(*opts, *ON_GPU)
    on_gpu.load_state_dict(on_cpu.state_dict())
    return on_cpu, on_gpu


def image(num_objects, seed=0):
    inputs = random_input(num_objects, seed)
    return inputs | {"top_relations": inputs["text"].sentences}


def assert_trains(model, dtype):
    with EventStorage(), torch.autocast("cuda", dtype):
        losses = model.train()([image(3), image(0), image(2, seed=1)])
    sum(losses.values()).backward()
    gradients = [x.grad for x in model.parameters() if x.grad is not None]
    assert torch.nn.utils.get_total_norm(gradients).log().isfinite()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_describes_as_on_the_cpu_and_trains(name):
    on_cpu, on_gpu = on_both(*MODELS[name])
    expected, found = describe(on_cpu, image(3)), describe(on_gpu, image(3))
    assert (found.caption, sorted(found.sentences)) == (
        expected.caption,
        sorted(expected.sentences),
    )
    assert sorted(found.log_likelihoods) == pytest.approx(
        sorted(expected.log_likelihoods), abs=1e-2
    )
    assert_trains(on_gpu, torch.float16)


def test_scan_matches_as_on_the_cpu_and_trains():
    def scores(model):
        with torch.no_grad():
            regions = [x["regions"] for x in model.eval()([image(3), image(2, seed=1)])]
        return model.head.score(["a cat", "the cat is on a mat", ""], regions)

    on_cpu, on_gpu = on_both("scan")
    torch.testing.assert_close(scores(on_gpu), scores(on_cpu), atol=1e-2, rtol=0)
    assert_trains(on_gpu, torch.bfloat16)


def test_both_stages_are_trained_and_tested_and_explain_on_the_cpu(topic_world, tmp_path):
    weights = ""
    for stage in ("captioner", "importance"):
        opts = [*run_opts(topic_world, tmp_path / stage, weights), *ON_GPU, "SOLVER.MAX_ITER", 2]
        trainer = TopicTrainer(tiny_config(stage, *opts, "TOPIC.MAX_WORDS", 5))
        trainer.train()
        weights = tmp_path / stage / "model_final.pth"
    assert all(trainer.test().values())

    record = read_lines(topic_world / "test.jsonl")[0]
    boxes = [x["box"] for x in record["objects"]]
    predictor = TopicPredictor(weights, ON_GPU)
    graph, description = predictor.explain(topic_world / record["file_name"], boxes, top_k=3)
    assert len(graph.relations) == 3
    assert description.importance.numpy().sum() == pytest.approx(1, abs=1e-4)
    assert not any(x.is_cuda for x in vars(description).values() if torch.is_tensor(x))
