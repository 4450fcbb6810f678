"""Training that starts from the built-in model, on names that it has never heard."""

import json
import random

import pytest
import torch
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.engine import evaluate_checkpoint
from tests.support import RIDER_BOXES, RIDER_LABELS, write_lines

# In this world a "zorb" is "docked at" the "quux" that it stands on, and not at any other.
LABELS = ["zorb", "quux", "quux", "cup", "table"]


def scene(rng):
    x, y, far = rng.uniform(0, 200), rng.uniform(0, 200), rng.uniform(150, 300)
    boxes = [(10, 0, 30, 22), (0, 20, 40, 50), (far, 20, far + 40, 50)]
    boxes += [(40, 210, 60, 232), (0, 230, 100, 280)]
    return [(x1 + x, y1 + y, x2 + x, y2 + y) for x1, y1, x2, y2 in boxes]


def write_scenes(path, count, labels=LABELS, predicate="docked at"):
    rng = random.Random(path.name)
    Image.new("RGB", (600, 500)).save(path.with_suffix(".png"))
    relations = [(0, predicate, 1), (3, "on", 4)]
    records = [
        {
            "file_name": f"{path.stem}.png",
            "objects": [{"label": x, "box": y} for x, y in zip(labels, scene(rng), strict=True)],
            "relations": [{"subject": s, "predicate": p, "object": o} for s, p, o in relations],
        }
        for _ in range(count)
    ]
    return str(write_lines(path, records))


def config(folder, *opts, **names):
    folder.mkdir(exist_ok=True)
    data = {x: write_scenes(folder / f"{x}.jsonl", 12, **names) for x in ("TRAIN", "VAL", "TEST")}
    opts = [*(x for key, path in data.items() for x in (f"DATASETS.{key}", path)), *opts]
    short = ["SOLVER.MAX_ITER", 40, "SOLVER.WARMUP_ITERS", 2, "SOLVER.IMS_PER_BATCH", 2]
    short += ["MODEL.DEVICE", "cpu", "OUTPUT_DIR", folder / "run"]
    return model_zoo.get_config("custom/open_prior", opts=[*short, *opts])


def train(cfg, resume=False):
    SceneGraphTrainer(cfg, resume).train()
    return f"{cfg.OUTPUT_DIR}/model_final.pth"


def docking(predictor, **options):
    """The scores of "docked at" with the quux beneath the zorb, and with the distant one."""
    boxes = scene(random.Random(0))
    graph = predictor(None, boxes, LABELS, top_k=None, graph_constraint=False, **options)
    scores = {(x.subject, x.predicate, x.object): x.score for x in graph.relations}
    return scores[0, "docked at", 1], scores[0, "docked at", 2]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return train(config(tmp_path_factory.mktemp("tuned")))


@pytest.mark.parametrize("scoring", ["biased", "dlfe", "auto"])
def test_it_learns_new_classes_and_a_new_predicate(tuned, scoring, caplog):
    predictor = SceneGraphPredictor.from_checkpoint(tuned, scoring=scoring)
    beneath, distant = docking(predictor)
    assert beneath > 2 * distant
    best = predictor(None, scene(random.Random(1)), LABELS, top_k=2).triplets()
    assert set(best) == {("zorb", "docked at", "quux"), ("cup", "on", "table")}
    assert not caplog.messages


def test_it_still_knows_other_names(tuned):
    predictor = SceneGraphPredictor.from_checkpoint(tuned, predicates="docked at,riding,wearing")
    graph = predictor(None, RIDER_BOXES, RIDER_LABELS, top_k=2)
    assert set(graph.triplets()) == {("man", "riding", "horse"), ("man", "wearing", "hat")}


def test_names_that_stay_keep_their_weights(tuned, tmp_path):
    labels = ["zorb", "quux", "aardvark", "Cup", "desk"]
    trainer = SceneGraphTrainer(
        config(tmp_path, "MODEL.WEIGHTS", tuned, labels=labels, predicate="by")
    )
    old = SceneGraphPredictor.from_checkpoint(tuned)
    before, after = (x.model.roi_heads.relation.predictor for x in (old, trainer))
    assert old.vocabulary.classes == ("cup", "quux", "table", "zorb")
    names = trainer.metadata.vocabulary
    assert names.classes == ("Cup", "aardvark", "desk", "quux", "zorb")
    assert (old.vocabulary.predicates, names.predicates) == (
        ("docked at", "on"),
        ("by", "on"),
    )
    assert before.feature_weight.any(dim=1).all()
    assert after.feature_weight[1:].equal(before.feature_weight[1:])
    assert after.class_weight[[0, 3, 4], 1:].equal(before.class_weight[[0, 1, 3], 1:])
    assert not after.feature_weight[0].any()
    assert not after.class_weight[1:3].any()


def test_a_resumed_run_is_the_straight_run(tmp_path):
    cfg = config(tmp_path, "SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", 3)
    straight = torch.load(train(cfg))["model"]
    (tmp_path / "run" / "model_final.pth").unlink()
    (tmp_path / "run" / "last_checkpoint").write_text("model_0000002.pth")
    torch.testing.assert_close(
        torch.load(train(cfg, resume=True))["model"], straight, atol=0, rtol=0
    )


@pytest.mark.parametrize("opts", [("MODEL.DEBIAS.TRAINING", "pcpl"), ("MODEL.WEIGHTS", "")])
def test_it_trains_with_a_debiasing_method_or_from_nothing(tmp_path, opts):
    beneath, distant = docking(SceneGraphPredictor.from_checkpoint(train(config(tmp_path, *opts))))
    assert beneath > distant


def test_the_built_in_model_is_evaluated_under_the_datas_names(tmp_path):
    evaluate_checkpoint(
        config(tmp_path, labels=["mug", *["desk"] * 2, *LABELS[3:]], predicate="on")
    )
    results = json.loads((tmp_path / "run" / "inference" / "results.json").read_text())
    assert results["biased"]["R@20"] == 100


def test_weights_of_another_predictor_are_refused(trained, tmp_path):
    with pytest.raises(InputError, match="holds no weights of OpenPrior"):
        SceneGraphTrainer(config(tmp_path, "MODEL.WEIGHTS", trained("predcls") / "model_final.pth"))
