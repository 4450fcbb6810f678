"""ultralytics and supervision are not dependencies, so their results here are stand-ins."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from torchvision.models import detection

from sgg_d2.api.detector_results import FoundObjects, read_detector_result
from sgg_d2.errors import InputError

BOXES = [[10.0, 20.0, 50.0, 60.0], [0.0, 5.0, 30.0, 40.0]]
NAMES, CLASSES, LABELS, SCORES = ["hat", "dog", "sofa"], [2, 1], ["sofa", "dog"], [0.75, 0.5]
SIZE = (80, 120)


def yolo(count=2, turned=False):
    boxes = SimpleNamespace(
        xyxy=torch.tensor(BOXES)[:count],
        cls=torch.tensor(CLASSES).float()[:count],
        conf=torch.tensor(SCORES)[:count],
        id=torch.tensor([7.0, 8.0])[:count],
        orig_shape=SIZE,
    )
    upright, obb = (None, boxes) if turned else (boxes, None)
    return SimpleNamespace(boxes=upright, obb=obb, names=dict(enumerate(NAMES)), orig_shape=SIZE)


def summary():
    return [
        {"name": NAMES[number], "class": number, "confidence": score, "track_id": 7}
        | {"box": dict(zip(("x1", "y1", "x2", "y2"), box, strict=True))}
        for box, number, score in zip(BOXES, CLASSES, SCORES, strict=True)
    ]


def supervision(**changes):
    fields = {
        "xyxy": np.array(BOXES),
        "class_id": np.array(CLASSES),
        "confidence": np.array(SCORES),
        "data": {"class_name": np.array(LABELS)},
    }
    return SimpleNamespace(**fields | changes)


def tensors(count=2, **changes):
    fields = {"boxes": BOXES, "labels": CLASSES, "scores": SCORES}
    return {key: torch.tensor(value)[:count] for key, value in fields.items()} | changes


def instances(count=2):
    boxes, classes, scores = tensors(count).values()
    return Instances(SIZE, pred_boxes=Boxes(boxes), pred_classes=classes, scores=scores)


def records(as_box=list):
    return [
        {"box": as_box(box), "label": label, "score": score}
        for box, label, score in zip(BOXES, LABELS, SCORES, strict=True)
    ]


def pipeline():
    return records(lambda box: dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)))


@pytest.mark.parametrize("in_a_list", [False, True])
@pytest.mark.parametrize(
    ("result", "labels", "size"),
    [
        (yolo(), LABELS, SIZE),
        (yolo(turned=True), LABELS, SIZE),
        (yolo().boxes, CLASSES, SIZE),
        (summary(), LABELS, None),
        (supervision(), LABELS, None),
        (supervision(class_id=None), LABELS, None),
        (supervision(data={}), CLASSES, None),
        (tensors(), CLASSES, None),
        (tensors(text_labels=None), CLASSES, None),
        (tensors(text_labels=LABELS), LABELS, None),
        (tensors(labels=LABELS), LABELS, None),
        (pipeline(), LABELS, None),
        (records(), LABELS, None),
        (instances(), CLASSES, SIZE),
        ({"instances": instances()}, CLASSES, SIZE),
    ],
)
def test_every_kind_of_result_gives_the_same_plain_values(result, labels, size, in_a_list):
    result = [result] if in_a_list else result
    found = read_detector_result(result)
    assert found == FoundObjects(BOXES, labels, SCORES, size)
    assert json.dumps([found.boxes, found.labels, found.scores]) == json.dumps(
        [BOXES, labels, SCORES]
    )
    assert read_detector_result(result, class_names=NAMES).labels == LABELS
    assert read_detector_result(result, ["cat", None]).labels == ["cat", None]


@pytest.mark.parametrize(
    "boxes",
    [
        BOXES,
        tuple(map(tuple, BOXES)),
        np.array(BOXES, dtype=np.int32),
        list(torch.tensor(BOXES)),
        [list(row) for row in torch.tensor(BOXES)],
        torch.tensor(BOXES, requires_grad=True),
        torch.tensor(BOXES, dtype=torch.bfloat16),
        torch.tensor([BOXES]),
        Boxes(torch.tensor(BOXES)),
        supervision(class_id=None, confidence=None, data={}),
        [{"box": box} for box in BOXES],
    ],
)
def test_boxes_alone(boxes):
    assert read_detector_result(boxes) == FoundObjects(BOXES, None, None, None)


def test_tensors_on_a_gpu(gpu):
    found = read_detector_result(instances().to("cuda"), torch.tensor([0, 1], device="cuda"))
    assert found == FoundObjects(BOXES, [0, 1], SCORES, SIZE)


@pytest.mark.parametrize(
    "result",
    [
        *([], [[]], np.zeros((0, 4)), torch.zeros(0), Boxes(torch.zeros(0, 4))),
        *(yolo(0), [yolo(0, turned=True)], [tensors(0)], instances(0)),
        tensors(0, labels=[""], text_labels=[""]),
        supervision(xyxy=np.zeros((0, 4)), class_id=None, confidence=None, data={}),
    ],
)
def test_nothing_was_found(result):
    found = read_detector_result(result, class_names=NAMES)
    assert (found.boxes, found.labels, found.scores) == ([], [], [])


def test_a_turned_box_of_a_summary_is_enclosed():
    box = {"x1": 5, "y1": 0, "x2": 9, "y2": 4, "x3": 4, "y3": 8, "x4": 1, "y4": 3}
    assert read_detector_result([summary()[0] | {"box": box}]).boxes == [[1, 0, 9, 8]]


def test_some_objects_may_lack_a_label_or_a_score():
    found = read_detector_result([records()[0], {"box": BOXES[1]}])
    assert (found.labels, found.scores) == (["sofa", None], [0.75, None])


@pytest.mark.parametrize(
    "class_names",
    [NAMES, np.array(NAMES), dict(enumerate(NAMES)), {"2": "sofa", "1": "dog", "0": "N/A"}],
)
@pytest.mark.parametrize(
    "labels",
    [CLASSES, [2.0, "dog"], np.array(LABELS), torch.tensor([2.0, 1]), list(torch.tensor(CLASSES))],
)
def test_labels_and_names_of_any_type(labels, class_names):
    assert read_detector_result(BOXES, labels, class_names).labels == LABELS


@pytest.mark.parametrize("result", [yolo(), summary(), supervision(), tensors(text_labels=LABELS)])
def test_what_the_caller_passes_outranks_the_result(result):
    assert read_detector_result(result, class_names=["a", "b", "c"]).labels == ["c", "b"]
    assert read_detector_result(result, [1, 2]).labels == ["dog", "sofa"]
    assert read_detector_result(result, iter([0, 1]), ["a", "b"]).labels == ["a", "b"]


def test_merged_detections_keep_the_names_of_a_shared_number():
    assert read_detector_result(supervision(class_id=np.array([0, 0]))).labels == LABELS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([yolo(), yolo()],), r"results of 2 images.*results\[0\]"),
        (([tensors()] * 3,), "results of 3 images"),
        (([pipeline(), []],), "results of 2 images"),
        ((np.array([BOXES, BOXES]),), "results of 2 images"),
        ((tensors(), None, NAMES[:2]), "class 2 has no name in class_names, which names 0, 1"),
        ((BOXES, [-1, 0], NAMES), "class -1 has no name"),
        ((yolo(), [5, 0]), "class 5 has no name in the result"),
        ((BOXES, [0, 1], ["__background__", "dog"]), "'__background__'.*off by one"),
        ((tensors(), None, ["hat", "dog", "N/A"]), "class 2 is the placeholder 'N/A'"),
        ((tensors(), None, "coco"), "class_names must be a list"),
        ((tensors(), None, set(NAMES)), "class_names must be a list"),
        ((BOXES, "ab"), "labels must be a list"),
        ((BOXES, ["dog"]), "2 boxes and 1 labels"),
        ((tensors(scores=[1, 1, 1]),), "2 boxes and 3 scores"),
        ((tensors(scores=[1, float("nan")]),), "score 1 must be a finite number"),
        ((BOXES, SCORES), "label 0 must be a name or a class number, not 0.75"),
        ((BOXES, [True, False]), "label 0 must be a name or a class number"),
        ((SimpleNamespace(boxes=None, obb=None, names={}),), "no boxes, as a classifier's"),
        (([{"label": "dog", "score": 0.5}],), "object 0 has no 'box'.*classifier"),
        ((Instances(SIZE),), "no pred_boxes"),
        (({"logits": 0, "pred_boxes": 0},), "post-process"),
        (({"bboxes": BOXES},), "no 'boxes', but 'bboxes'"),
        (([{"box": {"x": 1, "y": 1, "w": 2, "h": 2}}],), "box 0 must have x1"),
        (([records()[0], BOXES[1]],), "object 1 is not a dict"),
        ((torch.ones(2, 6),), r"6 numbers.*boxes=rows\[:, :4\]"),
        ((np.ones((1, 7)),), "7 numbers"),
        ((BOXES[0],), "box 0 must be a list"),
        (("boxes.json",), "boxes must be rows of .* not a str"),
        (((each for each in [yolo()]),), "not a generator"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        read_detector_result(*arguments)


def test_a_torchvision_detector():
    torch.manual_seed(0)
    model = detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=3, detections_per_img=4
    )
    [result] = results = model.eval()([torch.rand(3, *SIZE)])
    found = read_detector_result(results, class_names=["__background__", *NAMES[1:]])
    assert len(found.boxes) == 4
    assert (found.boxes, found.scores) == (result["boxes"].tolist(), result["scores"].tolist())
    assert found.labels == [NAMES[number] for number in result["labels"]]


def raw_output():
    """A transformers model's output for two boxes, of which the first is surer."""
    logits = torch.tensor([[[-9.0, -9, 3, -9], [-9, 2, -9, -9]]])
    centres_and_sizes = torch.tensor([[[0.5, 0.5, 0.5, 0.5], [0.25, 0.25, 0.5, 0.5]]])
    return SimpleNamespace(logits=logits, pred_boxes=centres_and_sizes)


def test_the_post_processing_of_a_closed_transformers_detector():
    processor = pytest.importorskip("transformers").DetrImageProcessor()
    results = processor.post_process_object_detection(raw_output(), target_sizes=[SIZE])
    found = read_detector_result(results, class_names=dict(enumerate(NAMES)))
    assert (found.boxes, found.labels) == ([[30, 20, 90, 60], [0, 0, 60, 40]], LABELS)


@pytest.mark.parametrize(("threshold", "count"), [(0.1, 2), (1.0, 0)])
def test_the_post_processing_of_grounded_transformers_detectors(threshold, count, recwarn):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", *NAMES[1:], "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer = transformers.BertTokenizer({word: number for number, word in enumerate(words)})
    options = {"threshold": threshold, "target_sizes": [SIZE]}
    owl = transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer)
    dino = transformers.GroundingDinoProcessor(
        transformers.GroundingDinoImageProcessor(), tokenizer
    )
    for results in (
        owl.post_process_grounded_object_detection(raw_output(), text_labels=[NAMES], **options),
        dino.post_process_grounded_object_detection(raw_output(), torch.arange(4)[None], **options),
    ):
        recwarn.clear()
        assert read_detector_result(results).labels == LABELS[:count]
        assert not recwarn.list
