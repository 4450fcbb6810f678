"""The demo as a newcomer runs it, held to the figures that the manual promises."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from scipy.stats import spearmanr

from sgg_d2 import SceneGraphPredictor, add_sgg_config
from sgg_d2.cli import main
from sgg_d2.demo import format_demo_results, run_demo
from sgg_d2.structures import Task
from tests.support import read_lines


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Runs the demo, unless an earlier pass of `.ci/run` has left it in SGG_D2_TEST_DEMO."""
    folder = Path(os.environ.get("SGG_D2_TEST_DEMO") or tmp_path_factory.mktemp("demo"))
    if (folder / "passed").exists():
        return folder
    command = [sys.executable, "-m", "sgg_d2", "demo", "--output", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout.splitlines()[1].split() == ["biased", "dlfe", "auto", "counting"]
    (folder / "passed").touch()
    return folder


@pytest.fixture(scope="module")
def results(demo):
    return json.loads((demo / "results.json").read_text())


def test_the_model_beats_counting_from_pixels_alone(results):
    assert results["task"] == "sgdet"
    assert results["biased"]["R@20"] >= 40
    assert results["biased"]["R@20"] > results["counting"]["R@20"]


def test_dlfe_lifts_mean_recall(results):
    assert results["dlfe"]["mR@20"] >= results["biased"]["mR@20"] + 10


def test_the_estimates_rank_the_true_label_frequencies(results):
    estimated, true = (results["label_frequencies"][key] for key in ("estimated", "true"))
    assert spearmanr([estimated[name] for name in true], list(true.values())).statistic >= 0.8


def test_the_default_predictor_loads_it_and_agrees_with_ours(demo):
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(str(demo / "config.yaml"))
    cfg.MODEL.WEIGHTS = str(demo / "model_final.pth")
    image = cv2.imread(str(demo / "data" / "images" / "test_00000.png"))
    graph = SceneGraphPredictor.from_checkpoint(cfg.MODEL.WEIGHTS)(image, top_k=5)
    for architecture in ("SceneGraphRCNN", "GeneralizedRCNN"):
        cfg.MODEL.META_ARCHITECTURE = architecture
        relations = DefaultPredictor(cfg)(image)["instances"].relations
        assert relations.pairs[:5].tolist() == [[x.subject, x.object] for x in graph.relations]


def test_its_config_trains_again(demo, tmp_path):
    opts = ["SOLVER.MAX_ITER", "2", "OUTPUT_DIR", str(tmp_path), "DATASETS.VAL", "[]"]
    opts += ["MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", "0"]
    assert main(["train", "--config-file", str(demo / "config.yaml"), *opts]) == 0
    assert json.loads((tmp_path / "results.json").read_text())["images"]["scored"] == 200


@pytest.mark.slow
def test_vctree_is_about_as_good(demo, results, tmp_path):
    opts = ["MODEL.RELATION_HEAD.PREDICTOR", "VCTree", "OUTPUT_DIR", str(tmp_path)]
    opts += ["DATASETS.VAL", "[]", "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", "0"]
    assert main(["train", "--config-file", str(demo / "config.yaml"), *opts]) == 0
    recall = json.loads((tmp_path / "results.json").read_text())["biased"]["R@20"]
    assert recall == pytest.approx(results["biased"]["R@20"], abs=5)


@pytest.mark.parametrize("task", [Task.PREDCLS, Task.SGCLS])
def test_the_other_tasks_run(task, tmp_path):
    sizes = {"train": 30, "val": 2, "test": 3}
    summary = run_demo(tmp_path, task, sizes=sizes, opts=["SOLVER.MAX_ITER", 3])
    assert "A@20" in format_demo_results(summary)
    assert len(read_lines(tmp_path / "graphs.jsonl")) == len(list(tmp_path.glob("pictures/*"))) == 3
