import json
import subprocess
import sys

import pytest
import torch

from sgg_d2 import InputError, model_zoo
from sgg_d2.cli import main
from sgg_d2.topic import TopicPredictor, TopicTrainer
from sgg_d2.topic.data import load_topic_dataset
from sgg_d2.topic.engine import TopicMapper
from sgg_d2.topic.engine.trainer import NoamSchedule
from tests.support import read_lines, write_image, write_lines
from tests.topic.support import IMPORTANCE, run_opts, tiny_config


def weights_of(path):
    return torch.load(path, weights_only=True)["model"]


def changed_world(world, folder, change):
    for split in ("train", "test"):
        records = read_lines(world / f"{split}.jsonl")
        moved = [x | {"file_name": str(world / x["file_name"])} for x in records]
        write_lines(folder / f"{split}.jsonl", [change(*pair) for pair in enumerate(moved)])
    return folder


def test_the_second_stage_changes_no_caption_and_no_sentence(topic_world, topic_weights):
    first, second = map(topic_weights, ("captioner", "importance"))
    after = weights_of(second)
    assert all(torch.equal(value, after[key]) for key, value in weights_of(first).items())
    predictors = TopicPredictor(first), TopicPredictor(second)
    for record in read_lines(topic_world / "test.jsonl"):
        given = topic_world / record["file_name"], [x["box"] for x in record["objects"]]
        graphs = [predictor(*given, top_k=None) for predictor in predictors]
        before, after = ({(x.subject, x.object): x.sentence for x in g.relations} for g in graphs)
        assert before == after
        assert list(before) != list(after)
        assert graphs[0].captions == graphs[1].captions != []


def test_a_resumed_run_ends_as_an_unbroken_one(topic_world, tmp_path):
    def config(name, steps):
        schedule = ("TOPIC.NOAM_WIDTH", 64, "SOLVER.BASE_LR", 0.1, "SOLVER.MAX_ITER", steps)
        opts = run_opts(topic_world, tmp_path / name)
        return tiny_config("captioner", *opts, *schedule, "TOPIC.DROPOUT", 0.3)

    TopicTrainer(config("whole", 4)).train()
    TopicTrainer(config("broken", 2)).train()
    TopicTrainer(config("broken", 4), resume=True).train()
    whole, broken = (weights_of(tmp_path / x / "model_final.pth") for x in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("width", "warmup", "peak"),
    [(1024, 10_000, 3.125e-4), (512, 10_000, 4.42e-4), (512, 3000, 8.07e-4)],
)
def test_the_published_learning_rates(width, warmup, peak):
    rates = [NoamSchedule(width, warmup, 50_000)(step / 50_000) for step in range(50_000)]
    assert rates[warmup - 1] == max(rates) == pytest.approx(peak, rel=1e-3)
    assert rates[0] == pytest.approx(peak / warmup, rel=1e-3)
    assert rates[4 * warmup - 1] == pytest.approx(peak / 2, rel=1e-3)


def test_train_keeps_the_best_model_and_evaluates_it_again(topic_world, tmp_path, capsys):
    config, test = tmp_path / "own.yaml", str(topic_world / "test.jsonl")
    opts = [*run_opts(topic_world, tmp_path), "DATASETS.VAL", test, "TEST.EVAL_PERIOD", 2]
    config.write_text(tiny_config("captioner", *opts, "TOPIC.MAX_WORDS", 9).dump())
    assert main(["train", "--config-file", str(config)]) == 0
    assert "CIDEr-D" in capsys.readouterr().out
    figures = [x.get("captions/CIDEr-D") for x in read_lines(tmp_path / "metrics.json")]
    best = ["MODEL.WEIGHTS", str(tmp_path / "model_best.pth")]
    assert main(["train", "--config-file", str(config), "--eval-only", *best]) == 0
    results = json.loads((tmp_path / "inference" / "results.json").read_text())
    assert results["captions"]["CIDEr-D"] >= max(x for x in figures if x is not None)
    assert results["important_relations"]["important-R-ns@5"] is not None


@pytest.mark.slow
def test_two_processes_train_and_test(topic_world, topic_weights, tmp_path):
    opts = run_opts(topic_world, tmp_path, topic_weights("captioner"))
    (tmp_path / "own.yaml").write_text(tiny_config("importance", *opts).dump())
    train = [sys.executable, "-m", "sgg_d2", "train", "--config-file", tmp_path / "own.yaml"]
    done = subprocess.run([*train, "--num-gpus", "2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    together = json.loads((tmp_path / "results.json").read_text())
    assert main([*map(str, train[3:]), "--eval-only", "--resume"]) == 0
    assert json.loads((tmp_path / "inference" / "results.json").read_text()) == together


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_images_without_captions_relations_or_boxes_do_no_harm(task, topic_world, tmp_path):
    def thin(number, record):
        lacking = [
            {"captions": []},
            {"relations": []},
            {"relations": [], "objects": record["objects"][:1]},
            {"relations": [], "objects": []},
        ]
        return record | lacking[number % 4]

    opts = run_opts(changed_world(topic_world, tmp_path, thin), tmp_path / "out")
    trainer = TopicTrainer(tiny_config("captioner", *opts, "MODEL.RELATION_HEAD.TASK", task))
    trainer.train()
    (results,) = trainer.test().values()
    assert 0 <= results["captions"]["ROUGE-L"] <= 100


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("captioner", {"captions": []}, "no image with boxes and captions; TOPIC.IMAGE_WEIGHT 0"),
        ("captioner", {"relations": []}, "no image with boxes and relations"),
        ("captioner", {"file_name": "gone.png"}, "gone.png"),
        ("importance", {}, "needs a trained captioner as MODEL.WEIGHTS"),
        ("top_relations", {}, "TOPIC.GRAPHS: has no graph for .*train_00000.png"),
    ],
)
def test_what_a_run_lacks_is_named_before_it_starts(name, change, message, topic_world, tmp_path):
    world = changed_world(topic_world, tmp_path, lambda _, record: record | change)
    with pytest.raises(InputError, match=message):
        TopicTrainer(tiny_config(name, *run_opts(world, tmp_path / "out")))
    assert not (tmp_path / "out").exists()


def test_the_mapper_keeps_sentences_true_and_with_their_pairs(tmp_path):
    boxes = [[0, 0, 0, 0], [2, 2, 10, 10], [20, 2, 38, 20]]
    record = {
        "file_name": str(write_image(tmp_path / "a.png")),
        "objects": [{"label": "cat", "box": box} for box in boxes],
        "relations": [
            {"subject": 0, "predicate": "on", "object": 1},
            {"subject": 2, "predicate": "near", "object": 1, "importance": 2},
        ],
    }
    captions = ["two cats doze", "the cat on the left"]
    records = [record | {"captions": [caption]} for caption in captions]
    free, sided = load_topic_dataset(write_lines(tmp_path / "a.jsonl", records)).records
    opts = ("TOPIC.WORDS", ["the", "cat", "near"], "INPUT.RANDOM_FLIP", "horizontal")
    cfg = tiny_config("importance", *opts, IMPORTANCE + "NOUN_TAGGER", "classes")
    mapper = TopicMapper(cfg, is_train=True, class_names=["cat"])
    text = mapper(free)["text"]
    assert text.pairs.tolist() == [[1, 0]]
    assert text.is_important.tolist() == [True]
    assert mapper.words.decode(text.sentences[0]) == "the cat <UNK> near the cat"
    assert text.is_noun[0, :4].tolist() == [False, True, False, False]
    for sample, count in ((free, 2), (sided, 1)):
        lefts = {float(mapper(sample)["given_objects"].pred_boxes.tensor[0, 0]) for _ in range(30)}
        assert len(lefts) == count


def test_the_downstream_captioner_starts_from_word_vectors(topic_world, tmp_path):
    (tmp_path / "glove.txt").write_text("horse " + " ".join(["0.25"] * 32) + "\n")
    graphs = [str(topic_world / f"{split}.jsonl") for split in ("train", "test")]
    opts = ("TOPIC.GRAPHS", graphs, "MODEL.RELATION_HEAD.WORD_VECTORS", tmp_path / "glove.txt")
    cfg = tiny_config("top_relations", *run_opts(topic_world, tmp_path), *opts)
    head = TopicTrainer(cfg).model.head
    assert head.word_vectors.weight[head.words.encode("horse")].tolist() == [[0.25] * 32]


def test_the_model_zoo_loads_a_model_with_its_words(topic_weights):
    model = model_zoo.get("topic/demo/importance", weights=topic_weights("importance"))
    assert "horse" in model.head.words
