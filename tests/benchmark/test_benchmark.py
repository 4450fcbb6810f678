"""That the benchmark runs and adds up. Speed itself is not tested."""

import json
import re
import time
from dataclasses import replace

import pytest
import torch

from sgg_d2.benchmark.cases import GROUPS, Setting, Stream
from sgg_d2.benchmark.run import format_rows
from sgg_d2.benchmark.timing import median_stages
from sgg_d2.benchmark.workload import write_model
from sgg_d2.cli import main
from tests.support import SHRUNK


class Sleeper(torch.nn.Module):
    def forward(self, seconds):
        time.sleep(seconds)


def test_stages_are_those_of_the_median_run_after_the_first():
    part, durations = Sleeper(), iter([0, 1.5, 0, 0.15])

    def work():
        seconds = next(durations)
        part(seconds / 2)
        part(seconds / 2)
        time.sleep(0.01)

    stages = median_stages(work, {"part": part}, repeats=3)
    assert 0.15 <= stages["part"] < 1.5
    assert stages["rest"] >= 0.01


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    setting = Setting(tmp_path_factory.mktemp("benchmark"), "cpu", repeats=1)
    write_model(setting.weights("MOTIFS"), "MOTIFS", SHRUNK)
    return setting


def test_prediction_reports_its_stages_and_its_size(setting):
    result = GROUPS["predcls"][1].measure(setting)
    assert set(result.stages) == {"backbone", "pairs", "rest"}
    assert (result.facts["objects"], result.facts["pairs"]) == (30, 870)


def test_the_cached_step_runs_no_backbone(setting):
    plain, cached = (case.measure(setting).stages for case in GROUPS["training"][:2])
    assert set(plain) - set(cached) == {"backbone"}


def test_the_built_in_model_is_timed_apart_from_its_detector(setting, saved):
    setting = replace(setting, opts=["PREDICT.DETECTOR", str(saved("owlvit")), *SHRUNK])
    detector, relations = (case.measure(setting) for case in GROUPS["built-in"])
    assert (set(detector.stages), set(relations.stages)) == ({"boxes"}, {"pairs"})
    assert relations.facts == {"objects": 40, "pairs": 1560}


@pytest.mark.slow
def test_the_command(capsys):
    opts = ["--opts", *map(str, SHRUNK), "MODEL.RELATION_HEAD.POOLER_RESOLUTION", "1"]
    assert main(["benchmark", "--only", "memory", "metric", "--json", *opts]) == 0
    report = json.loads(capsys.readouterr().out)
    (row,) = report["cases"]
    assert 0.1 < row["peak_gib"] < 3.5
    assert report["metric"]
    assert "predict, 150 boxes" in format_rows([row])


def test_the_command_offers_every_group(capsys):
    with pytest.raises(SystemExit):
        main(["benchmark", "--help"])
    offered = re.search(r"--only \{(.*?)\}", capsys.readouterr().out)[1].split(",")
    assert set(offered) == {*GROUPS, "metric"}


def test_a_shipped_config_without_a_detector_is_timed(setting):
    case = GROUPS["custom"][1]
    write_model(setting.weights(case.predictor), case.predictor)
    assert set(case.measure(setting).stages) == {"backbone", "pairs", "rest"}


def test_the_built_in_model_is_timed_from_pixels_beside_transformers(setting, saved):
    setting = replace(setting, opts=["PREDICT.DETECTOR", str(saved("owlvit"))])
    assert [case.measure(setting).facts["classes"] for case in GROUPS["pixels"]] == [100] * 3


def test_a_stream_is_timed_for_each_image(setting):
    (case,) = (case for case in GROUPS["sgdet"] if isinstance(case, Stream))
    measured = replace(case, num_images=2).measure(setting)
    assert measured.facts == {"images": 2}
