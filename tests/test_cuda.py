"""What needs a GPU. The parity tests also run on one, if there is one."""

import pytest
import torch

from sgg_d2 import SceneGraphPredictor, SceneGraphTrainer
from tests.support import (
    PREDICTORS,
    RIDER_BOXES,
    RIDER_LABELS,
    TASKS,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    run_config,
    scores_by_pair,
    tiny_model,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ON_GPU = ("MODEL.DEVICE", "cuda")


def graph_of(model, num_objects=6):
    return predict(model, [as_test_input(model, random_input(num_objects))])[0].to("cpu")


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("task", TASKS)
def test_the_gpu_gives_the_cpus_graph(task, predictor):
    models = (tiny_model(task, *PREDICTORS[predictor], *device) for device in ((), ON_GPU))
    assert_same_graph(*map(graph_of, models), tolerance=1e-3)


@pytest.mark.parametrize("precision", ["", "float16"])
def test_fast_lists_nearly_exact_scores(precision):
    exact = scores_by_pair(graph_of(tiny_model("predcls"), 12))
    opts = ("TEST.FAST", True, "TEST.FAST_PAIRS", 40, "TEST.PRECISION", precision)
    listed = scores_by_pair(graph_of(tiny_model("predcls", *ON_GPU, *opts), 12))
    assert len(listed) == 40
    torch.testing.assert_close(listed, {pair: exact[pair] for pair in listed}, atol=0.02, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("predictor", ["MOTIFS", "CausalVCTree"])
def test_a_model_trained_on_the_gpu_predicts_on_the_cpu(world, tmp_path, predictor, precision):
    opts = [*ON_GPU, *PREDICTORS[predictor], "SOLVER.PRECISION", precision]
    opts += ["SOLVER.ACCUMULATION_STEPS", 2, "DETECTOR_CACHE.MAX_GIB", 1]
    opts += ["MODEL.DEBIAS.TRAINING", "pcpl", "DATASETS.VAL", str(world / "val.jsonl")]
    SceneGraphTrainer(run_config(world, tmp_path, "sgdet", *opts)).train()
    loaded = SceneGraphPredictor.from_checkpoint(
        tmp_path / "model_final.pth", ["MODEL.DEVICE", "cpu"], scoring="auto"
    )
    assert loaded.model.roi_heads.relation.scorings["dlfe"].num_updates == 4
    assert loaded(world / "images" / "test_00000.png").relations


def test_the_built_in_model_gives_the_cpus_graph():
    on_cpu, on_gpu = (
        SceneGraphPredictor.pretrained(opts=["MODEL.DEVICE", device])(
            None, RIDER_BOXES, RIDER_LABELS, predicates="riding,wearing,above"
        )
        for device in ("cpu", "cuda")
    )
    assert on_gpu.triplets() == on_cpu.triplets()
