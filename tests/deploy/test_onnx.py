import json

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import SceneGraphPredictor, model_zoo
from sgg_d2.checkpoint import METADATA_KEY, Metadata, save_checkpoint
from sgg_d2.data.formats.vg150 import VG150
from sgg_d2.deploy import export_onnx
from sgg_d2.deploy.traceable import TraceableMotifs
from tests.support import HEAD, SHRUNK, as_test_input, predict, random_input, read_lines


def untrained(config, path):
    torch.manual_seed(0)
    cfg = model_zoo.get_config(config, opts=[*SHRUNK, HEAD + "SCORING", "biased"])
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(VG150.classes)
    metadata = Metadata(cfg.dump(), VG150).state_dict()
    save_checkpoint(path, {"model": build_model(cfg).state_dict(), METADATA_KEY: metadata})
    return path


@pytest.mark.parametrize(
    ("task", "scoring", "strength"),
    [
        ("predcls", "dlfe", None),
        ("predcls", "train-est", 0.5),
        ("sgcls", "dlfe-first-sight", None),
        ("sgdet", "logit-adjust", 0.7),
    ],
)
def test_onnxruntime_gives_the_predictors_graphs(trained, world, tmp_path, task, scoring, strength):
    weights, file = trained(task) / "model_final.pth", tmp_path / "model.onnx"
    unresized = ["INPUT.MIN_SIZE_TEST", 256, "INPUT.MAX_SIZE_TEST", 320]
    export_onnx(weights, file, scoring=scoring, strength=strength, opts=unresized)
    session = onnxruntime.InferenceSession(file)
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["scoring"], facts["channel_order"]) == (scoring, "BGR")
    predictor = SceneGraphPredictor.from_checkpoint(
        weights, unresized, scoring=scoring, strength=strength
    )
    import cv2

    for record, count in zip(read_lines(world / "test.jsonl"), (2, 5, 8), strict=False):
        image, objects = cv2.imread(str(world / record["file_name"])), record["objects"][:count]
        boxes, labels = [x["box"] for x in objects], [x["label"] for x in objects]
        inputs = {"image": np.float32(image).transpose(2, 0, 1), "boxes": np.float32(boxes)}
        if task == "predcls":
            inputs["labels"] = np.array([facts["classes"].index(label) for label in labels])
        relations, scores, _, found, _ = session.run(None, inputs)

        graph = predictor(image, boxes, labels if task == "predcls" else None, top_k=None)
        assert [facts["classes"][label] for label in found] == [x.label for x in graph.objects]
        triplets = [(s, facts["predicates"][p], o) for s, o, p in relations.tolist()]
        expected = {(x.subject, x.predicate, x.object): x.score for x in graph.relations}
        assert dict(zip(triplets, scores, strict=True)) == pytest.approx(expected, rel=1e-3)
        assert (np.diff(scores) <= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    ["vg150/motifs_sgcls_X_101_FPN", "vrd/motifs_predcls_R_18"],
)
def test_the_shipped_architectures_export(config, tmp_path):
    assert export_onnx(untrained(config, tmp_path / "model.pth"), tmp_path / "model.onnx") < 1e-3


def test_a_program_can_still_trace_motifs_itself(trained):
    predictor = SceneGraphPredictor.from_checkpoint(trained("sgcls") / "model_final.pth")
    inputs = as_test_input(predictor.model, random_input(5))
    (expected,) = predict(predictor.model, [inputs])
    tensors = inputs["image"].float(), inputs["given_objects"].pred_boxes.tensor
    with torch.no_grad():
        _, scores, _, labels, _ = TraceableMotifs(predictor.model)(*tensors)
    assert labels.tolist() == expected.pred_classes.tolist()
    torch.testing.assert_close(scores, expected.relations.scores)
