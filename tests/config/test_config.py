import subprocess
import sys

import pytest
import yaml

from sgg_d2 import InputError
from sgg_d2.config import config_from_text, load_config
from tests.support import DEMO_CONFIG, HEAD


def test_values_are_taken_as_people_type_them():
    opts = [
        "SOLVER.BASE_LR",
        "1",
        "DATASETS.TRAIN",
        "my data/a.jsonl",
        "DATASETS.TEST",
        "('a','b')",
    ]
    cfg = load_config(DEMO_CONFIG, [*opts, "OUTPUT_DIR", "2024", "MODEL.MASK_ON", "true"])
    assert (cfg.SOLVER.BASE_LR, cfg.OUTPUT_DIR, cfg.MODEL.MASK_ON) == (1.0, "2024", True)
    assert (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST) == (("my data/a.jsonl",), ("a", "b"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a.jsonl,my data/b.jsonl]", ("a.jsonl", "my data/b.jsonl")),
        ("(a.jsonl, b.jsonl)", ("a.jsonl", "b.jsonl")),
        ("(a.jsonl,)", ("a.jsonl",)),
        ("[old] a.jsonl", ("[old] a.jsonl",)),
        ("['a,b.jsonl']", ("a,b.jsonl",)),
    ],
)
def test_a_list_needs_no_quotes(text, expected):
    cfg = load_config(DEMO_CONFIG, ["DATASETS.TRAIN", text])
    assert list(cfg.DATASETS.TRAIN) == list(expected)


def test_a_dumped_config_reads_back():
    cfg = load_config(DEMO_CONFIG, ["SOLVER.WEIGHT_DECAY_BIAS", "0.0"])
    assert yaml.safe_load(config_from_text(cfg.dump()).dump()) == yaml.safe_load(cfg.dump())


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["SOLVER.MAX_ITERS", "5"], "nearest are 'SOLVER.MAX_ITER'"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER must be int"),
        (["SOLVER.MAX_ITER", "0"], "must be positive"),
        (["SOLVER.MAX_ITER"], "left over"),
        ([HEAD + "TASK", "sgdt"], "TASK: unknown task 'sgdt'"),
        ([HEAD + "PREDICTOR", "Motif"], "(choose from .*|the nearest are )'MOTIFS'"),
        (["INPUT.RANDOM_FLIP", "vertical"], "RANDOM_FLIP"),
    ],
)
def test_a_wrong_setting_is_named(opts, message):
    with pytest.raises(InputError, match=message):
        load_config(DEMO_CONFIG, opts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SEED: !!python/object/apply:int []", "invalid YAML at line 1"),
        ("_BASE_: c.yaml", "its own _BASE_"),
        ("_BASE_: gone.yaml", "gone.yaml: cannot be read"),
        ("MODEL: 3", "MODEL must be a group"),
        ("- 1", "mapping"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=f"c.yaml: .*{message}"):
        load_config(tmp_path / "c.yaml")


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_package_and_its_help_load_without_torch():
    code = "import sys, sgg_d2.cli; sgg_d2.cli.build_parser(); print('torch' in sys.modules)"
    assert run_python(code).stdout == "False\n"


def test_a_missing_detectron2_is_explained():
    code = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name == "detectron2":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
from sgg_d2 import add_sgg_config
"""
    assert "conda install -c conda-forge detectron2" in run_python(code).stderr


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    "text",
    [
        "MODEL: &a {B: *a}",
        ALIAS_BOMB,
        "SEED: " + "[" * 3000 + "]" * 3000,
        "SEED: 2020-13-45",
        "SEED: !!bool x",
        "SEED: '{[]:1}'",
        "SOLVER: {BASE_LR: " + "9" * 400 + "}",
        '_BASE_: "a\\0b"',
        "_BASE_: ~nobody9/x",
    ],
    ids=lambda text: text[:20],
)
def test_odd_yaml_is_refused_by_name(tmp_path, text):
    (tmp_path / "odd.yaml").write_text(text)
    with pytest.raises(InputError, match=r"odd.yaml: "):
        load_config(tmp_path / "odd.yaml")
