"""Every key, ours and detectron2's, against wrong types and impossible values."""

import logging
import math
import re
from pathlib import Path

import detectron2
import pytest
import torch
from detectron2.config import get_cfg

from sgg_d2 import InputError, SceneGraphPredictor, model_zoo
from sgg_d2.cli import main
from sgg_d2.config import config_from_text, load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.config.rules import PATH_RULES
from sgg_d2.config.text import flatten, with_changes
from sgg_d2.config.unread import NEWER_KEYS
from sgg_d2.config.validation import SCENE_GRAPH_SCHEMA, settle, warn_of_unread_keys
from sgg_d2.config.values import read_value
from sgg_d2.engine.settings import checked_for_testing, checked_for_training
from sgg_d2.topic.config import add_topic_config
from sgg_d2.topic.modeling.validation import TOPIC_SCHEMA
from tests.support import DEMO_CONFIG, HEAD, tiny_config

ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
STORED = Path(__file__).parents[1] / "compatibility" / "version_1" / "model.pth"
DEFAULTS = {key: x for key, x in TOPIC_SCHEMA.defaults.items() if key not in NEWER_KEYS}
LISTS = list, tuple
RULES = SCENE_GRAPH_SCHEMA.rules | TOPIC_SCHEMA.rules


def set_in(cfg, key, value):
    *parents, leaf = key.split(".")
    for name in parents:
        cfg = cfg[name]
    cfg[leaf] = value


def test_every_key_but_the_switches_has_a_rule_that_its_default_meets():
    assert set(RULES) == {key for key, value in DEFAULTS.items() if type(value) is not bool}
    assert [key for key, rule in RULES.items() if not rule.allows(DEFAULTS[key])] == []


def test_every_key_is_named_for_a_wrong_type_and_for_an_impossible_value(tmp_path, caplog):
    """A key of a part that the model lacks is named in a warning, and any other in an error."""
    (tmp_path / "empty.yaml").write_text("{}")
    cfg = load_config(tmp_path / "empty.yaml", add_keys=add_topic_config)
    impossible = {bool: 7, int: -(10**30), float: math.nan, str: " ", type(None): -1}
    for key, default in DEFAULTS.items():
        wrong_type = 5 if isinstance(default, str) else {} if type(default) in LISTS else "many"
        for value in (wrong_type, impossible.get(type(default), [None])):
            caplog.clear()
            try:
                set_in(cfg, key, read_value(default, value, key))
                settle(cfg)
                warn_of_unread_keys(cfg, [key])
                message = caplog.text
            except InputError as error:
                message = str(error)
            assert key in message
        set_in(cfg, key, default)


@pytest.mark.parametrize(
    "value",
    [None, True, -1, 0, 0.5, math.inf, 10**400, "", "a\0", [], [[]], [None] * 4, [["a"], 1], {}],
    ids=lambda value: repr(value)[:12],
)
def test_no_rule_fails_on_any_kind_of_value(value):
    for key, rule in RULES.items():
        if not rule.allows(value):
            with pytest.raises(InputError, match=key):
                rule.check(key, value)


CROP = ("INPUT.CROP.ENABLED", True)
FPN = ("MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone")


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["DATALOADER.NUM_WORKERS", "-1"], "NUM_WORKERS must be from 0"),
        (["SOLVER.WEIGHT_DECAY_BIAS", "none"], "WEIGHT_DECAY_BIAS must be 0 or more"),
        (["INPUT.MIN_SIZE_TRAIN", "[]"], "MIN_SIZE_TRAIN must be a list of sizes"),
        (["INPUT.MAX_SIZE_TEST", 0], "MAX_SIZE_TEST must be positive"),
        (["INPUT.MIN_SIZE_TRAIN_SAMPLING", "range"], r"range needs \[least, most\]"),
        ([*CROP, "INPUT.CROP.SIZE", [200, 200]], "needs shares of at most 1"),
        ([*CROP, "INPUT.CROP.TYPE", "absolute"], "needs whole numbers"),
        ([HEAD + "POSITION_DIMS", 32], "POSITION_DIMS must be two positive widths"),
        ([HEAD + "IN_FEATURES", "p3"], "RELATION_HEAD.IN_FEATURES: unknown backbone output 'p3'"),
        ([HEAD + "IN_FEATURES", ["res3", "res2"]], "must go from fine to coarse"),
        (["MODEL.PIXEL_MEAN", 128], "PIXEL_MEAN must have a number for each of three"),
        (["MODEL.PIXEL_STD", [1, 0, 1]], "PIXEL_STD must be a positive number"),
        (["MODEL.RPN.IN_FEATURES", "res4"], "RPN.IN_FEATURES: .*choose from 'res1'"),
        (["MODEL.RPN.IN_FEATURES", ["res2", "res3"]], "RPN.IN_FEATURES must be equally wide"),
        (["MODEL.ROI_HEADS.IN_FEATURES", ["res1", "res3"]], "leave no level out"),
        (["MODEL.RPN.IOU_THRESHOLDS", [0.5]], "IOU_LABELS needs one item more"),
        (["MODEL.ANCHOR_GENERATOR.SIZES", [[8], [16]]], "SIZES has 2 lists"),
        (["MODEL.ROI_BOX_HEAD.NUM_FC", 0], "NUM_CONV are both 0"),
        (["MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIAlignRotated"], "for rotated boxes"),
        (["MODEL.ROI_HEADS.NAME", "StandardROIHeads"], "needs MODEL.ROI_HEADS.NAME RelationHeads"),
        (FPN, "FPN.IN_FEATURES must name at least one"),
        ([*FPN, "MODEL.RESNETS.DEPTH", 18], "needs MODEL.RESNETS.RES2_OUT_CHANNELS 64"),
        (["SOLVER.OPTIMIZER", "SGD", "SOLVER.NESTEROV", True, "SOLVER.MOMENTUM", 0], "NESTEROV"),
        (["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", "SOLVER.STEPS", [9, 3]], "must rise"),
        (["MODEL.DEVICE", "mps"], "MODEL.DEVICE is 'mps', but torch finds no"),
        (["MODEL.DEVICE", "xpu"], "MODEL.DEVICE is 'xpu', but torch finds no"),
        (["MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE", True], "USE_SIGMOID_CE is not supported"),
        (["OUTPUT_DIR", "~nobody9/runs"], "OUTPUT_DIR must be a path"),
        ([7, 7], "unknown config key '7'"),
    ],
)
def test_an_impossible_setting_is_explained(opts, message):
    with pytest.raises(InputError, match=message):
        load_config(DEMO_CONFIG, opts)


def test_a_gpu_past_the_last_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert tiny_config("sgdet", "MODEL.DEVICE", "cuda:1").MODEL.DEVICE == "cuda:1"
    with pytest.raises(InputError, match=r"MODEL.DEVICE is 'cuda:7'.*'cuda:1'"):
        tiny_config("sgdet", "MODEL.DEVICE", "cuda:7")


def test_values_with_a_meaning_of_their_own_are_taken():
    opts = ["TEST.DETECTIONS_PER_IMAGE", -1, "INPUT.MIN_SIZE_TEST", 0, "INPUT.MAX_SIZE_TEST", 0]
    opts += ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", -1, "SOLVER.MAX_ITER", "1e4"]
    opts += ["MODEL.ANCHOR_GENERATOR.SIZES", [8, 16], "SOLVER.WARMUP_ITERS", 10**6]
    opts += ["SOLVER.WEIGHT_DECAY_BIAS", 0.5, "SOLVER.WEIGHT_DECAY_BIAS", "None"]
    cfg = load_config(DEMO_CONFIG, [*opts, "DATASETS.TEST", ""])
    assert (cfg.SOLVER.MAX_ITER, cfg.SOLVER.WEIGHT_DECAY_BIAS, cfg.DATASETS.TEST) == (
        10**4,
        None,
        (),
    )


def test_the_configs_of_detectron2s_zoo_are_taken():
    files = [*ZOO.glob("Misc/*.yaml"), *ZOO.glob("COCO-*/*R_50*1x.yaml"), *ZOO.glob("Base-RC*")]
    depths = {load_config(x).MODEL.RESNETS.DEPTH for x in files if "retinanet" not in x.name}
    assert depths == {50, 101, 152}


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    keys = [key for key, rule in RULES.items() if rule in PATH_RULES]
    assert {"OUTPUT_DIR", "MODEL.WEIGHTS", HEAD + "WORD_VECTORS", "TOPIC.GRAPHS"} < set(keys)
    (tmp_path / "c.yaml").write_text("".join(f"{key}: ~/runs\n" for key in keys))
    values = dict(flatten(load_config(tmp_path / "c.yaml", add_keys=add_topic_config)))
    paths = {x if isinstance(x := values[key], str) else x[0] for key in keys}
    assert paths == {str(tmp_path / "runs")}


def test_both_blocks_of_a_group_count(tmp_path, caplog):
    text = "SOLVER:\n  MAX_ITER: 7\n  AMP: {ENABLED: true}\nSEED: 1\nSOLVER:\n  BASE_LR: 2\nSEED: 1"
    (tmp_path / "c.yaml").write_text(text)
    solver = load_config(tmp_path / "c.yaml").SOLVER
    assert (solver.MAX_ITER, solver.BASE_LR, solver.AMP.ENABLED) == (7, 2, True)
    assert caplog.text.count("c.yaml: SOLVER is written twice, at lines 1 and 5") == 1


def test_yaml_may_still_override_what_it_merges(tmp_path):
    text = "MODEL:\n  RPN: &a {POSITIVE_FRACTION: 0.1}\n  ROI_HEADS: {<<: *a, POSITIVE_FRACTION: 1}"
    (tmp_path / "c.yaml").write_text(text)
    assert load_config(tmp_path / "c.yaml").MODEL.ROI_HEADS.POSITIVE_FRACTION == 1


@pytest.mark.parametrize(
    "text",
    [
        "SOLVER:\n  GAMMA: 0.5\n  GAMMA: 0.2",
        "SOLVER: {GAMMA: 0.5}\nSOLVER: {GAMMA: 0.2}",
        "SOLVER: {GAMMA: 0.5}\nSOLVER.GAMMA: 0.2",
    ],
)
def test_a_key_with_two_values_is_refused(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=r"c.yaml: SOLVER.GAMMA has two values"):
        load_config(tmp_path / "c.yaml")


class TestNewerDetectron2:
    def test_its_keys_are_passed_over_at_their_defaults(self, tmp_path, caplog):
        cfg = tiny_config()
        (tmp_path / "config.yaml").write_text(with_changes(cfg.dump(), NEWER_KEYS))
        assert load_config(tmp_path / "config.yaml").dump() == cfg.dump()
        assert (len(NEWER_KEYS), caplog.text) == (9, "")

    @pytest.mark.skipif("FLOAT32_PRECISION" in get_cfg(), reason="this detectron2 has the keys")
    def test_other_values_are_named(self, caplog):
        tiny_config("sgdet", "FLOAT32_PRECISION", "high")
        assert "FLOAT32_PRECISION has no effect" in caplog.text
        with pytest.raises(InputError, match=r"BASE_LR_END 0.1 needs a newer detectron2"):
            tiny_config("sgdet", "SOLVER.BASE_LR_END", 0.1)

    def test_a_stored_sigmoid_is_refused_where_it_would_label_objects(self):
        text = with_changes(tiny_config().dump(), {"MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": True})
        assert config_from_text(text, [HEAD + "TASK", "predcls"]).MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE
        with pytest.raises(InputError, match="USE_SIGMOID_CE is not supported"):
            config_from_text(text)


class TestStoredConfigs:
    def test_only_new_values_have_to_suit_a_run(self):
        odd = {"SOLVER.WARMUP_FACTOR": -1.0, "MODEL.ROI_HEADS.NMS_THRESH_TEST": 2.0}
        text = with_changes(tiny_config().dump(), odd)
        assert config_from_text(text).MODEL.ROI_HEADS.NMS_THRESH_TEST == 2
        for key, value in odd.items():
            with pytest.raises(InputError, match=f"{key} must be"):
                config_from_text(text, [key, value])

    def test_the_options_of_a_prediction_are_checked_and_named(self, caplog):
        with pytest.raises(InputError, match=r"INPUT\.MIN_SIZE_TEST must be 0 or more"):
            SceneGraphPredictor.from_checkpoint(STORED, ["INPUT.MIN_SIZE_TEST", -5])
        SceneGraphPredictor.from_checkpoint(STORED, ["TEST.AUG.ENABLED", True, "SOLVER.GAMMA", 1])
        assert [x.partition(" has no effect")[0] for x in caplog.messages] == [
            "SOLVER.GAMMA",
            "TEST.AUG.ENABLED",
        ]


class TestBeforeARun:
    def test_a_config_changed_in_python_gets_its_types_and_is_left_alone(self):
        cfg = tiny_config()
        cfg.DATASETS.TRAIN, cfg.SOLVER.MAX_ITER, cfg.TEST.FAST = "a.jsonl", 1e3, 1
        cfg.MODEL.RELATION_HEAD.TASK = "PredCls"
        cfg.freeze()
        before, checked = cfg.dump(), checked_for_training(cfg)
        assert (checked.DATASETS.TRAIN, checked.MODEL.RELATION_HEAD.TASK) == (
            ("a.jsonl",),
            "predcls",
        )
        assert (repr(checked.SOLVER.MAX_ITER), repr(checked.TEST.FAST)) == ("1000", "True")
        assert cfg.dump() == before

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"SOLVER.MAX_ITER": "9"}, "MAX_ITER must be int"),
            ({"SOLVER.OPTIMIZER": "sgd"}, "unknown SOLVER.OPTIMIZER"),
            ({"MODEL.DEVICE": "meta"}, "no model can run"),
            ({"MODEL.DEBIAS.TRAINING": ["focus"]}, "unknown training method"),
            ({"MODEL.DEBIAS.AUTO.OBJECTIVE": "R"}, "OBJECTIVE: unknown"),
            ({"SOLVER.PLATEAU.ENABLED": True, "SOLVER.PLATEAU.METRIC": "R"}, "METRIC: unknown"),
            ({"TEST.ZERO_SHOT_TRIPLETS": "gone.json", "DATASETS.TEST": "a"}, "TRIPLETS: gone.json"),
            (
                {"MODEL.DEBIAS.TRAINING": "stl", "MODEL.DEBIAS.STL.TEACHER_OPTS": ["SEED", "a"]},
                "TEACHER_OPTS: SEED must be int",
            ),
            (
                {HEAD + "WORD_VECTORS": "glove.6B.200d.txt"},
                "WORD_VECTORS: glove.6B.200d.txt: .* GloVe text file.* may be left empty",
            ),
        ],
    )
    def test_what_cannot_be_trained_is_refused(self, changes, message):
        cfg = tiny_config()
        for key, value in changes.items():
            set_in(cfg, key, value)
        with pytest.raises(InputError, match=message):
            checked_for_training(cfg)

    def test_a_trained_head_needs_no_word_vectors(self):
        cfg = tiny_config("sgdet", HEAD + "WORD_VECTORS", "gone.txt", "MODEL.WEIGHTS", STORED)
        assert checked_for_training(cfg).MODEL.RELATION_HEAD.WORD_VECTORS == "gone.txt"

    def test_a_trainer_of_ones_own_may_have_any_optimiser(self):
        class Trainer:
            def build_optimizer(self):
                raise NotImplementedError

        cfg = tiny_config()
        cfg.SOLVER.OPTIMIZER = "Lion"
        assert checked_for_training(cfg, trainer=Trainer()).SOLVER.OPTIMIZER == "Lion"

    def test_cudnn_benchmark_is_honoured(self, monkeypatch):
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
        checked_for_training(tiny_config("sgdet", "CUDNN_BENCHMARK", True))
        assert torch.backends.cudnn.benchmark

    def test_keys_without_effect_are_named_once_each(self, caplog):
        unread = {
            "SOLVER.REFERENCE_WORLD_SIZE": 8,
            "DATALOADER.SAMPLER_TRAIN": "nonsense",
            "TEST.PRECISE_BN.ENABLED": True,
            "TEST.AUG.ENABLED": True,
            "SOLVER.MOMENTUM": 0.5,  # Under AdamW.
            "INPUT.CROP.TYPE": "absolute",
            "MODEL.RESNETS.DEPTH": 101,
            "MODEL.DEBIAS.FOCAL.GAMMA": 1,
        }
        cfg = tiny_config("sgdet", *(part for pair in unread.items() for part in pair))
        cfg.SOLVER.MAX_ITERS = 5
        checked_for_training(cfg)
        assert sorted(re.findall(r"(\S+) has no effect", caplog.text)) == sorted(unread)
        assert "key 'SOLVER.MAX_ITERS'; the nearest are 'SOLVER.MAX_ITER'" in caplog.text

    def test_shipped_configs_get_no_warning(self, caplog):
        caplog.set_level(logging.WARNING)
        # The other tasks of a published model differ in the task alone.
        for name in (x for x in model_zoo.list_configs() if "cls_" not in x or "custom" in x):
            warn_of_unread_keys(model_zoo.get_config(name))
        checked_for_testing(load_config(SHIPPED_CONFIGS / "custom" / "open_prior.yaml"))
        assert caplog.messages == []


@pytest.mark.parametrize(
    ("config", "opts"),
    [
        ("demo/motifs", ["SOLVER.STEPS", "many"]),
        ("demo/detector", ["MODEL.RELATION_HEAD.TASK", "x"]),
        ("demo/motifs", ["OUTPUT_DIR", __file__]),
        (
            "demo/motifs",
            [
                "MODEL.RELATION_HEAD.CAUSAL_CONTEXT",
                "FREQ",
                "MODEL.RELATION_HEAD.PREDICTOR",
                "Causal",
            ],
        ),
    ],
)
def test_a_wrong_key_is_named_before_the_absent_data(config, opts, capsys):
    assert main(["train", "--config-file", config, "DATASETS.TRAIN", "absent.jsonl", *opts]) == 1
    assert opts[0] in capsys.readouterr().err.splitlines()[-1]
