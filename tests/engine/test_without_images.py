"""Training on annotations that have no image files, alone or beside records that have."""

import json

import numpy as np
import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.calibration.choosing import choose
from sgg_d2.cli import main
from sgg_d2.data.annotations import Annotations, frame_size, has_image
from sgg_d2.data.catalog import load_dataset
from sgg_d2.data.datasets import hold_out, warn_if_trained_on
from sgg_d2.data.loading import seeded_globals
from sgg_d2.data.mapper import SceneGraphMapper
from sgg_d2.engine.testing import evaluate_checkpoint
from sgg_d2.structures import Vocabulary
from tests.support import HEAD, read_lines, run_config, tiny_config, write_lines

SMALL = HEAD + "HIDDEN_DIM", 32, HEAD + "EMBEDDING_DIM", 8, "SOLVER.WARMUP_ITERS", 2
QUICK = *SMALL, "SOLVER.MAX_ITER", 3, "SOLVER.IMS_PER_BATCH", 4


def cats_and_dogs(count, seed):
    """Records with neither image nor size, whose predicate follows from the layout alone."""
    random = np.random.default_rng(seed)
    for number in range(count):
        x, y = random.integers(100, 300, 2).tolist()
        predicate = ("left of", "right of", "above")[number % 3]
        dx, dy = {"left of": (90, 0), "right of": (-90, 0), "above": (0, 90)}[predicate]
        yield {
            "file_name": f"{seed}_{number}.jpg",
            "objects": [
                {"label": "cat", "box": [x, y, x + 50, y + 50]},
                {"label": "dog", "box": [x + dx, y + dy, x + dx + 60, y + dy + 60]},
            ],
            "relations": [{"subject": 0, "predicate": predicate, "object": 1}],
        }


@pytest.fixture(scope="module")
def mixed(world, tmp_path_factory):
    """The drawn world's 24 training records, of which only every third has its image."""
    records = read_lines(world / "train.jsonl")
    for number, record in enumerate(records):
        record["file_name"] = f"{number}.png" if number % 3 else str(world / record["file_name"])
    path = tmp_path_factory.mktemp("mixed") / "mixed.jsonl"
    write_lines(path, records)
    return str(path)


def boxes_only(folder, *opts):
    return model_zoo.get_config("custom/boxes_only", opts=[*QUICK, "OUTPUT_DIR", folder, *opts])


def test_boxes_only_learns_is_calibrated_and_predicts_with_no_image_anywhere(tmp_path, capsys):
    write_lines(training := tmp_path / "train.jsonl", cats_and_dogs(60, seed=0))
    write_lines(test := tmp_path / "test.jsonl", cats_and_dogs(9, seed=1))
    opts = [*SMALL, "SOLVER.MAX_ITER", 60, "SOLVER.IMS_PER_BATCH", 8, "SOLVER.BASE_LR", 0.02]
    opts += ["DATASETS.TRAIN", training, "DATASETS.TEST", test, "OUTPUT_DIR", tmp_path / "run"]
    opts += ["MODEL.DEBIAS.AUTO.HELD_OUT", 0.1, HEAD + "SCORING", "auto"]
    assert not main(["train", "--config-file", "custom/boxes_only", *map(str, opts)])
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert {"dlfe", "held-out", "train-est", "auto"} < results.keys()
    assert results["biased"]["R@20"] == 100
    assert results["counting"]["R@20"] == pytest.approx(100 / 3)

    predictor = SceneGraphPredictor.from_checkpoint(tmp_path / "run" / "model_final.pth")
    graph = predictor(None, [[0, 0, 50, 50], [90, 0, 150, 60]], ["cat", "dog"], top_k=1)
    assert graph.triplets() == [("cat", "left of", "dog")]

    weights = "MODEL.WEIGHTS", tmp_path / "run" / "model_final.pth"
    (again,) = evaluate_checkpoint(boxes_only(tmp_path / "run", *opts, *weights)).values()
    assert again["counting"]["R@20"] == results["counting"]["R@20"]
    command = ["predict", "--weights", weights[1], "--boxes", test, "--output", tmp_path / "graphs"]
    assert main(list(map(str, command)))
    assert "with --no-pictures this model needs no image file" in capsys.readouterr().err
    assert not main([*map(str, command), "--no-pictures"])

    other = *weights, HEAD + "MULTI_LABEL", True
    with pytest.raises(InputError, match=r"trained with .*MULTI_LABEL False"):
        evaluate_checkpoint(boxes_only(tmp_path / "run", *opts, *other))


@pytest.mark.parametrize("is_train", [False, True])
def test_boxes_move_as_they_would_with_the_image(world, is_train):
    dataset = load_dataset(world / "train.jsonl")
    cfg = tiny_config("predcls", "INPUT.MIN_SIZE_TRAIN", [50, 70], "INPUT.CROP.ENABLED", True)
    for seed, record in enumerate(dataset.records[:6]):
        inputs = []
        for reads_pixels in (True, False):
            mapper = SceneGraphMapper(cfg, is_train, dataset.vocabulary, reads_pixels=reads_pixels)
            with seeded_globals(seed):
                inputs.append(mapper(record))
        assert inputs[0].keys() - inputs[1].keys() == {"image"}
        key = "instances" if is_train else "given_objects"
        assert str(inputs[0][key]) == str(inputs[1][key])


def test_a_record_without_image_and_size_ends_with_its_boxes():
    box = {"bbox": [1, 2, 30.5, 20], "bbox_mode": 0, "category_id": 0}
    assert frame_size({"file_name": "absent.jpg", "annotations": [box]}) == (31, 20)
    assert frame_size({"file_name": "absent.jpg", "annotations": []}) == (1, 1)


def test_a_model_that_reads_pixels_takes_a_mixed_set_only_if_told_to(
    world, mixed, tmp_path, caplog
):
    with pytest.raises(InputError, match=r"16 of 24 images are missing.*IMAGES_OPTIONAL True"):
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", "DATASETS.TRAIN", mixed))
    opts = "DATASETS.TRAIN", mixed, "DATASETS.IMAGES_OPTIONAL", True
    opts += "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", -1
    trainer = SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts))
    assert "16 of 24 records have no image" in caplog.text
    trainer.train()
    # All annotations are counted, and only those with images are run.
    records, scorings = read_lines(world / "train.jsonl"), trainer.model.roi_heads.relation.scorings
    counted = sum(len(record["relations"]) for record in records)
    assert scorings["logit-adjust"].training_counts.sum() == counted
    assert scorings["train-est"].example_sums[1].sum() == sum(
        len(x["relations"]) for x in records[::3]
    )

    with pytest.raises(InputError, match="16 of 24 images are missing"):
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts, "DATASETS.TEST", mixed))
    write_lines(bare := tmp_path / "bare.jsonl", cats_and_dogs(3, seed=0))
    with pytest.raises(InputError, match=r"cannot be read.*IMAGES_OPTIONAL True"):
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", "DATASETS.TRAIN", bare))
    with pytest.raises(InputError, match=r"none of its images is there.*custom/boxes_only"):
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts, "DATASETS.TRAIN", bare))


def test_what_is_held_out_has_no_image_and_is_neither_trained_on_nor_counted(mixed, tmp_path):
    cfg = boxes_only(tmp_path, "DATASETS.TRAIN", mixed, "MODEL.DEBIAS.AUTO.HELD_OUT", 0.25)
    trainer = SceneGraphTrainer(cfg)
    held_out, whole = trainer._calibration._validation.records, load_dataset(mixed).records
    num_candidates = sum(bool(x["relations"]) and not has_image(x) for x in whole)
    assert len(held_out) == np.ceil(num_candidates / 4)
    assert not any(map(has_image, held_out))
    batches = zip(range(12), trainer.data_loader, strict=False)
    seen = {inputs["file_name"] for _, batch in batches for inputs in batch}
    assert seen == {x["file_name"] for x in whole if x["relations"] and x not in held_out}
    counts = trainer.model.roi_heads.relation.scorings["logit-adjust"].training_counts
    assert counts.sum() == sum(len(x["relations"]) for x in whole if x not in held_out)


def test_sgcls_learns_from_a_mixed_set_and_chooses_on_records_without_images(
    world, mixed, tmp_path
):
    opts = [
        *QUICK,
        "MODEL.BACKBONE.NAME",
        "build_tiny_backbone",
        "MODEL.ROI_HEADS.IN_FEATURES",
        ["res3"],
    ]
    opts += ["DATASETS.TRAIN", mixed, "DATASETS.TEST", world / "test.jsonl", "OUTPUT_DIR", tmp_path]
    opts += ["MODEL.DEBIAS.AUTO.HELD_OUT", 0.25, "INPUT.PATCHES.COUNT", 24]
    trainer = SceneGraphTrainer(model_zoo.get_config("custom/sgcls_dinov2", opts=opts))
    assert all("image" not in inputs for inputs in next(iter(trainer.data_loader)))
    trainer.train()
    (results,) = trainer.test().values()
    assert "auto" in results
    assert results["bbox"]["accuracy"] > 10  # There are ten classes.


def test_annotations_of_the_test_images_are_noticed(world, tmp_path, caplog):
    records = read_lines(world / "test.jsonl")  # Elsewhere, their images are not found.
    write_lines(more := tmp_path / "more.jsonl", records[:2])
    data = "DATASETS.TRAIN", [world / "train.jsonl", more], "DATASETS.TEST", world / "test.jsonl"
    SceneGraphTrainer(boxes_only(tmp_path, *data))
    warn_if_trained_on([str(more)], {"test": load_dataset(world / "test.jsonl")})
    assert caplog.text.count("2 of its 5 images are also training images") == 2


def test_one_absent_image_does_not_become_all_that_is_held_out(world, tmp_path):
    records = [x for x in load_dataset(world / "train.jsonl").records if x["relations"]][:12]
    records[0]["file_name"] = "absent.png"
    cfg = boxes_only(tmp_path, "MODEL.DEBIAS.AUTO.HELD_OUT", 0.5)
    kept, aside = hold_out(cfg, Annotations(records, Vocabulary((), ())))
    assert (len(kept.records), len(aside.records)) == (6, 6)


@pytest.mark.parametrize("method", ["resample", "stl"])
def test_methods_of_our_trainer_need_no_images(mixed, tmp_path, method):
    opts = "MODEL.DEBIAS.TRAINING", [method], "MODEL.DEBIAS.AUTO.HELD_OUT", 0.25
    trainer = SceneGraphTrainer(boxes_only(tmp_path, "DATASETS.TRAIN", mixed, *opts))
    weight = trainer.model.roi_heads.relation.predictor.layout.weight
    before = weight.clone()
    trainer.train()
    assert weight.isfinite().all()
    assert not torch.equal(weight, before)
    # STL's teacher must not have seen what is held out either.
    key = "roi_heads.relation.scorings.logit-adjust.training_counts"
    for checkpoint in tmp_path.rglob("model_final.pth"):
        assert torch.equal(torch.load(checkpoint)["model"][key], trainer.model.state_dict()[key])


def test_auto_keeps_to_the_allowed_strengths():
    curves = {"dlfe": np.array([[10.0, 20, 30, 40]] * 3).T}
    strengths = (0, 1, 2, 3)
    for allowed, expected in (([1, 1, 1, 1], 3), ([1, 1, 0, 0], 1), ([1, 0, 0, 0], 0)):
        chosen, _ = choose(curves, strengths, (), {"dlfe": np.array(allowed, bool)})
        assert (chosen.method, chosen.strength) == ("dlfe" if expected else "biased", expected)
