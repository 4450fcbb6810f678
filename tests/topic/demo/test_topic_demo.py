import json

import cv2
import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from PIL import Image

from sgg_d2.cli import main
from sgg_d2.data.synthetic.dataset import LIGHT
from sgg_d2.topic import TopicPredictor, add_topic_config
from sgg_d2.topic.demo.run import format_demo_results, run_demo
from sgg_d2.topic.demo.tables import make_tables
from sgg_d2.topic.demo.workshop import Workshop
from tests.support import read_lines


def test_captions_name_the_relations_in_the_spotlight_and_no_others(topic_world):
    for record in read_lines(topic_world / "train.jsonl"):
        is_lit = (
            np.asarray(Image.open(topic_world / record["file_name"]).convert("RGB")) == LIGHT
        ).all(2)
        important = [x for x in record["relations"] if x["importance"]]
        clauses = [part for caption in record["captions"] for part in caption.split(" and ")]
        assert len(clauses) == sum(x["importance"] for x in important)
        ends = [[record["objects"][x[end]] for end in ("subject", "object")] for x in important]
        classes = {item["label"] for item in record["objects"]}
        named = {tuple(word for word in clause.split() if word in classes) for clause in clauses}
        assert named == {(subject["label"], object_["label"]) for subject, object_ in ends}
        elsewhere = is_lit.copy()
        for pair in ends:
            corners = np.array([item["box"] for item in pair]).reshape(4, 2)
            (left, top), (right, bottom) = (corners.min(0) - 12).clip(0), corners.max(0) + 12
            assert is_lit[top:bottom, left:right].any()
            elsewhere[top:bottom, left:right] = False
        assert not elsewhere.any()


def test_the_demo_writes_its_files_and_its_config_serves_again(tmp_path):
    sizes = {"train": 16, "val": 1, "test": 2}
    opts = ["SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 4, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0]
    summary = run_demo(tmp_path, sizes=sizes, opts=opts, meteor=False)
    assert json.loads((tmp_path / "results.json").read_text())["rankings"] == summary["rankings"]
    assert all(name in format_demo_results(summary) for name in ("likelihood", "chance", "BLEU-4"))
    assert len(list(tmp_path.glob("pictures/*"))) == 2

    again = ["OUTPUT_DIR", str(tmp_path / "again"), "DATASETS.TEST", "[]"]
    assert main(["train", "--config-file", str(tmp_path / "config.yaml"), *again]) == 0
    first, second = (
        torch.load(x / "model_final.pth", weights_only=True) for x in (tmp_path, tmp_path / "again")
    )
    torch.testing.assert_close(second["model"], first["model"], atol=1e-3, rtol=0)

    cfg = get_cfg()
    add_topic_config(cfg)
    cfg.merge_from_file(str(tmp_path / "config.yaml"))
    cfg.MODEL.WEIGHTS = str(tmp_path / "model_final.pth")
    image = cv2.imread(str(tmp_path / "data" / "images" / "test_00000.png"))
    pairs = DefaultPredictor(cfg)(image)["description"].pairs[:5].tolist()
    graph = TopicPredictor(cfg.MODEL.WEIGHTS)(image, top_k=5)
    assert pairs == [[x.subject, x.object] for x in graph.relations] != []


@pytest.mark.slow
def test_one_command_fills_every_table(tmp_path):
    shop = Workshop(tmp_path, 0, ["SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 2])
    tables = make_tables(shop, {"train": 6, "val": 1, "test": 1}, meteor=False)
    assert [len(rows) for rows in tables.values()] == [6, 7, 4, 24, 16, 9, 6]
    assert json.loads((tmp_path / "tables.json").read_text()) == tables
    text = (tmp_path / "tables.md").read_text()
    assert text.count("## ") == 7
    assert all(0 <= row["R-ns@1"] <= row["R-ns@5"] <= 100 for row in tables["importance"])

    again = Workshop(tmp_path, 0, shop.opts, resume=True)
    assert make_tables(again, {"train": 6, "val": 1, "test": 1}, False, ["order"]) == tables
