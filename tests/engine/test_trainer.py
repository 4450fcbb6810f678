import json
import shutil

import pytest
import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.engine import DefaultTrainer

from sgg_d2 import (
    DLFEHook,
    InputError,
    SceneGraphEvaluator,
    SceneGraphMapper,
    SceneGraphPredictor,
    SceneGraphTrainer,
)
from sgg_d2.data import load_dataset, register_datasets
from sgg_d2.engine import DebiasingUpdateHook, RelationSetupHook, evaluate_checkpoint
from tests.support import HEAD, TASKS, read_lines, run_config, write_lines

DLFE = "roi_heads.relation.scorings.dlfe."
DETECTOR = (
    "MODEL.META_ARCHITECTURE",
    "GeneralizedRCNN",
    "MODEL.ROI_HEADS.NAME",
    "StandardROIHeads",
)


def train(cfg, resume=False):
    trainer = SceneGraphTrainer(cfg, resume)
    trainer.train()
    return trainer


def weights(folder, name="model_final"):
    return torch.load(folder / f"{name}.pth", weights_only=True)["model"]


def assert_equal_weights(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def edited_copy(source, target, edit):
    records = [x | {"file_name": str(source.parent / x["file_name"])} for x in read_lines(source)]
    return str(write_lines(target, [edit(record) or record for record in records]))


@pytest.mark.parametrize("task", TASKS)
def test_one_pass_reports_all_scorings_and_evaluation_repeats_it(task, trained, world, tmp_path):
    results = json.loads((trained(task) / "results.json").read_text())
    assert list(results)[:4] == ["biased", "dlfe", "logit-adjust", "dlfe-first-sight"]
    assert list(results)[-2:] == ["bbox", "images"]
    assert results["images"] == {"scored": 5, "skipped": 0}
    assert weights(trained(task))[DLFE + "num_updates"] == 4

    cfg = run_config(world, tmp_path, task, "MODEL.WEIGHTS", trained(task) / "model_final.pth")
    cfg.DATASETS.TRAIN = ()
    evaluate_checkpoint(cfg)
    assert json.loads((tmp_path / "inference" / "results.json").read_text()) == results


def test_a_resumed_run_ends_where_the_straight_run_does(world, tmp_path):
    cfg = run_config(
        world, tmp_path, "sgcls", "SOLVER.CHECKPOINT_PERIOD", 2, "INPUT.RANDOM_FLIP", "horizontal"
    )
    train(cfg)
    straight = weights(tmp_path)
    assert weights(tmp_path, "model_0000001")[DLFE + "num_updates"] == 2
    (tmp_path / "model_final.pth").unlink()
    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    assert train(cfg, resume=True).start_iter == 2
    assert_equal_weights(weights(tmp_path), straight)


def test_plateaus_lower_the_rate_twice_and_then_stop_the_run(world, tmp_path):
    cfg = run_config(
        world,
        tmp_path,
        "predcls",
        *("DATASETS.VAL", str(world / "val.jsonl"), "TEST.EVAL_PERIOD", 1, "SOLVER.MAX_ITER", 50),
        *(
            "SOLVER.LR_SCHEDULER_NAME",
            "WarmupMultiStepLR",
            "SOLVER.STEPS",
            (),
            "SOLVER.BASE_LR",
            0.01,
        ),
        *(
            "SOLVER.PLATEAU.ENABLED",
            True,
            "SOLVER.PLATEAU.THRESHOLD",
            1000,
            "SOLVER.WARMUP_FACTOR",
            0.1,
        ),
    )
    trainer, rates = SceneGraphTrainer(cfg), []
    trainer.optimizer.register_step_pre_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"]))
    trainer.train()
    assert rates == pytest.approx([0.001, 0.0055, 1e-3, 1e-3, 1e-4, 1e-4])
    assert weights(tmp_path)[DLFE + "num_updates"] == 6
    assert train(cfg, resume=True).iter == 6


def test_a_resumed_run_keeps_its_seed_takes_a_new_rate_and_refuses_a_new_optimiser(world, tmp_path):
    constant = ("SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", "SOLVER.STEPS", [4], "SEED", -1)
    first = train(run_config(world, tmp_path, "predcls", *constant))
    changed = (*constant, "SOLVER.MAX_ITER", 5, "SOLVER.STEPS", [], "SOLVER.BASE_LR", 1e-6)
    second = SceneGraphTrainer(run_config(world, tmp_path, "predcls", *changed), resume=True)
    assert second.cfg.SEED == first.cfg.SEED >= 0
    assert second.optimizer.param_groups[0]["lr"] == pytest.approx(1e-6)
    with pytest.raises(InputError, match=r"SOLVER.OPTIMIZER AdamW, not SGD"):
        train(run_config(world, tmp_path, "predcls", "SOLVER.OPTIMIZER", "SGD"), resume=True)


def test_starting_anew_sets_the_earlier_run_aside(world, tmp_path):
    train(run_config(world, tmp_path))
    earlier = weights(tmp_path)
    metrics = (tmp_path / "metrics.json").read_text()
    train(run_config(world, tmp_path, "sgcls"))
    assert_equal_weights(weights(tmp_path / "earlier_run_1"), earlier)
    assert (tmp_path / "earlier_run_1" / "metrics.json").read_text() == metrics
    assert "loss_object" in read_lines(tmp_path / "metrics.json")[0]


def contents_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("resume", "opts"), [(False, ()), (True, ()), (False, ("MODEL.DEBIAS.TRAINING", "stl"))]
)
def test_constructing_a_trainer_touches_no_file(trained, world, tmp_path, resume, opts):
    shutil.copytree(trained("predcls"), tmp_path / "finished")
    before = contents_of(tmp_path)
    for name in ("finished", "new"):
        SceneGraphTrainer(run_config(world, tmp_path / name, "predcls", *opts), resume)
    assert contents_of(tmp_path) == before


def test_testing_an_untrained_model_keeps_the_results_of_an_earlier_run(trained, world, tmp_path):
    folder = shutil.copytree(trained("predcls"), tmp_path / "finished")
    before = contents_of(folder)
    SceneGraphTrainer(run_config(world, folder, "predcls", HEAD + "SCORING", "biased")).test()
    assert contents_of(folder).items() > before.items()
    assert (folder / "inference" / "results.json").exists()


def test_a_failed_validation_does_not_lose_the_training(world, tmp_path):
    image = tmp_path / "cut.png"
    image.write_bytes((world / "images" / "val_00000.png").read_bytes())
    val = edited_copy(
        world / "val.jsonl", tmp_path / "v.jsonl", lambda x: x | {"file_name": str(image)}
    )
    trainer = SceneGraphTrainer(run_config(world, tmp_path, "predcls", "DATASETS.VAL", val))
    image.write_bytes(image.read_bytes()[:1500])  # After it has been checked.
    with pytest.raises(InputError, match=r"cut.png"):
        trainer.train()
    assert weights(tmp_path)[DLFE + "num_updates"] == 4


def test_a_wrong_image_size_is_found_before_training(world, tmp_path):
    val = edited_copy(world / "val.jsonl", tmp_path / "v.jsonl", lambda x: x | {"width": 321})
    with pytest.raises(InputError, match=r"v.jsonl.*val_00000.png.*321"):
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", "DATASETS.VAL", val))


@pytest.mark.parametrize(
    ("task", "opts", "message"),
    [
        ("sgcls", (), "trained for predcls"),
        ("predcls", ("MODEL.PIXEL_STD", [1.0] * 3), "trained with MODEL.PIXEL_STD"),
        ("predcls", ("MODEL.BOX_CONVENTION", "InclusiveBoxes"), "MODEL.BOX_CONVENTION"),
    ],
)
def test_weights_are_not_evaluated_under_settings_that_they_do_not_know(
    trained, world, tmp_path, task, opts, message
):
    start = ("MODEL.WEIGHTS", trained("predcls") / "model_final.pth")
    with pytest.raises(InputError, match=message):
        evaluate_checkpoint(run_config(world, tmp_path, task, *start, *opts))


class TestStartingWeights:
    @pytest.fixture(scope="class")
    @staticmethod
    def detector(world, tmp_path_factory):
        folder = tmp_path_factory.mktemp("detector")
        assert list(*train(run_config(world, folder, "sgdet", *DETECTOR)).test().values()) == [
            "bbox"
        ]
        return folder / "model_final.pth"

    def test_the_detector_is_carried_over_with_its_class_order(self, detector, world, tmp_path):
        def forget_apples(record):
            for item in record["objects"]:
                item["label"] = item["label"].replace("apple", "tree")

        fewer = edited_copy(world / "train.jsonl", tmp_path / "fewer.jsonl", forget_apples)
        opts = ("MODEL.WEIGHTS", detector, "DATASETS.TRAIN", fewer, "DATASETS.TEST", ())
        trainer = train(run_config(world, tmp_path, "sgdet", *opts))
        assert trainer.metadata.vocabulary.classes[0] == "apple"
        before, after = weights(detector.parent), weights(tmp_path)
        assert_equal_weights({key: after[key] for key in before}, dict(before))

    def test_a_class_that_the_detector_lacks_is_named(self, detector, world, tmp_path):
        def add_unicorn(record):
            record["objects"][0]["label"] = "unicorn"

        more = edited_copy(world / "train.jsonl", tmp_path / "more.jsonl", add_unicorn)
        cfg = run_config(
            world, tmp_path / "out", "sgdet", "MODEL.WEIGHTS", detector, "DATASETS.TRAIN", more
        )
        with pytest.raises(
            InputError, match=r"more.jsonl.*train_00000.png: unknown class 'unicorn'"
        ):
            SceneGraphTrainer(cfg)
        assert not (tmp_path / "out").exists()

    def test_a_detector_of_another_size_is_refused(self, detector, world, tmp_path):
        cfg = run_config(
            world, tmp_path, "sgdet", "MODEL.WEIGHTS", detector, "MODEL.ROI_BOX_HEAD.FC_DIM", 64
        )
        with pytest.raises(InputError, match=r"(?s)model_final.pth.*box_head.fc1.weight is \(128"):
            SceneGraphTrainer(cfg)

    def test_a_frozen_detector_may_not_lose_layers(self, detector, world, tmp_path):
        cfg = run_config(
            world, tmp_path, "sgdet", "MODEL.WEIGHTS", detector, "MODEL.ROI_BOX_HEAD.NUM_FC", 1
        )
        with pytest.raises(InputError, match=r"left over: roi_heads.box_head.fc2"):
            SceneGraphTrainer(cfg)

    def test_a_detector_does_not_start_from_half_a_backbone(self, detector, world, tmp_path):
        deeper = ("MODEL.WEIGHTS", detector, "MODEL.TINY_BACKBONE.CHANNELS", [16, 24, 48, 8])
        with pytest.raises(InputError, match=r"missing: backbone.stages.res4"):
            SceneGraphTrainer(run_config(world, tmp_path, "sgdet", *DETECTOR, *deeper))

    def test_a_random_head_is_never_evaluated(self, detector, world, tmp_path):
        with pytest.raises(InputError, match="has no relation head"):
            evaluate_checkpoint(run_config(world, tmp_path, "sgdet", "MODEL.WEIGHTS", detector))

    def test_fine_tuning_keeps_the_trained_frequency_bias(self, trained, world, tmp_path):
        start = trained("predcls") / "model_final.pth"
        trainer = SceneGraphTrainer(run_config(world, tmp_path, "predcls", "MODEL.WEIGHTS", start))
        assert_equal_weights(trainer.model.state_dict(), weights(start.parent))

    def test_word_vectors_are_read(self, world, tmp_path):
        (tmp_path / "glove.txt").write_text("apple" + " 0.5" * 16)
        cfg = run_config(world, tmp_path, "predcls", HEAD + "WORD_VECTORS", tmp_path / "glove.txt")
        context = SceneGraphTrainer(cfg).model.roi_heads.relation.predictor.context_model
        assert context.label_embedding.weight[0].tolist() == [0.5] * 16


class TestDetectorCache:
    def run(self, world, tmp_path, *opts, task="sgdet"):
        """The final weights, and how often the backbone ran."""
        cache = ("DETECTOR_CACHE.MAX_GIB", 1, "DETECTOR_CACHE.DIR", tmp_path / "cache")
        cache += ("MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0)
        trainer, calls = SceneGraphTrainer(run_config(world, tmp_path, task, *cache, *opts)), []
        trainer.model.backbone.register_forward_hook(lambda *_: calls.append(1))
        trainer.train()
        return weights(tmp_path), len(calls)

    @pytest.mark.parametrize("task", TASKS)
    def test_a_warm_cache_spares_the_detector_and_changes_nothing(self, world, tmp_path, task):
        (cold, cold_calls), (warm, warm_calls) = (
            self.run(world, tmp_path, task=task) for _ in "12"
        )
        assert (cold_calls, warm_calls) == (8, 0)
        assert_equal_weights(warm, cold)

    @pytest.mark.parametrize(
        ("change", "calls"),
        [
            (("MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.9), 8),
            (("INPUT.MIN_SIZE_TRAIN", [96]), 8),
            ((HEAD + "TASK", "sgcls"), 8),
            (("MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO", 2), 8),
            ((HEAD + "HIDDEN_DIM", 8, "SOLVER.BASE_LR", 0.1), 0),
        ],
    )
    def test_the_key_follows_what_reaches_the_detector(
        self, world, tmp_path, trained, change, calls
    ):
        start = torch.load(trained("sgdet") / "model_final.pth")
        start["model"] = {k: v for k, v in start["model"].items() if "relation" not in k}
        torch.save(start, tmp_path / "detector.pth")
        opts = ("MODEL.WEIGHTS", tmp_path / "detector.pth")
        self.run(world, tmp_path, *opts)
        assert self.run(world, tmp_path, *opts, *change)[1] == calls
        if calls == 0:
            start["model"]["roi_heads.box_head.fc1.bias"] += 1
            torch.save(start, tmp_path / "detector.pth")
            assert self.run(world, tmp_path, *opts)[1] == 8

    def test_the_limit_holds_and_other_detectors_make_room(self, world, tmp_path):
        limit = ("DETECTOR_CACHE.MAX_GIB", 200_000 / 2**30)  # An entry has about 65 kB.
        self.run(world, tmp_path, *limit, "SEED", 2)
        self.run(world, tmp_path, *limit)
        assert sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) <= 200_000
        num_entries = len(list((tmp_path / "cache").iterdir()))
        assert 0 < num_entries == 8 - self.run(world, tmp_path, *limit)[1]

    def test_a_damaged_entry_is_computed_again(self, world, tmp_path):
        cold, _ = self.run(world, tmp_path)
        entry = next((tmp_path / "cache").iterdir())
        entry.write_bytes(entry.read_bytes()[:1000])
        repaired, calls = self.run(world, tmp_path)
        assert calls == 1
        assert_equal_weights(repaired, cold)


class StockTrainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, is_train=True))

    @classmethod
    def build_test_loader(cls, cfg, name):
        return build_detection_test_loader(cfg, name, mapper=SceneGraphMapper(cfg, is_train=False))

    @classmethod
    def build_evaluator(cls, cfg, name):
        return SceneGraphEvaluator(cfg, name)


@pytest.fixture(scope="module")
def _stock_datasets(world):
    register_datasets({"stock_train": world / "train.jsonl", "stock_test": world / "test.jsonl"})


@pytest.mark.usefixtures("_stock_datasets")
@pytest.mark.parametrize("hooks", [[DLFEHook], [RelationSetupHook, DebiasingUpdateHook]])
def test_the_hooks_are_all_that_a_stock_trainer_and_rcnn_need(world, tmp_path, hooks):
    vocabulary = load_dataset("stock_train").vocabulary
    cfg = run_config(
        world,
        tmp_path,
        "sgdet",
        *("MODEL.META_ARCHITECTURE", "GeneralizedRCNN", "DATASETS.TRAIN", "stock_train"),
        *("DATASETS.TEST", "stock_test", "MODEL.ROI_HEADS.NUM_CLASSES", len(vocabulary.classes)),
        *(HEAD + "NUM_PREDICATES", len(vocabulary.predicates)),
    )
    cfg.MY_PROJECT = CfgNode({"KEY": 3})
    trainer = StockTrainer(cfg)
    backbone = {key: value.clone() for key, value in trainer.model.backbone.state_dict().items()}
    trainer.register_hooks([hook() for hook in hooks])
    trainer.train()

    assert_equal_weights(dict(trainer.model.backbone.state_dict()), backbone)
    assert weights(tmp_path)[DLFE + "num_updates"] == 4
    assert trainer.storage.history("images/scored").latest() == 5
    predictor = SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth")
    assert (predictor.vocabulary, predictor.cfg.MY_PROJECT.KEY) == (vocabulary, 3)
    assert predictor.model.roi_heads.relation.predictor.frequency.bias.min() < -6
