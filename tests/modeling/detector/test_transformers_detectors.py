"""Each family of detector against transformers' own way of running it."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import skimage.data
import torch
import transformers as tf
from torch.testing import assert_close
from torchvision.ops import box_iou

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import DEFAULT_DETECTOR, build_detector
from sgg_d2.modeling.detector.base import Calibration
from tests.modeling.detector.tiny_detectors import LABELS, MODEL_TYPES
from tests.support import from_hub

NAMES = ("cat", "dog", "traffic light")
OPEN = MODEL_TYPES[:5]


@pytest.fixture(scope="module")
def loaded(saved):
    return cache(lambda model_type: build_detector(saved(model_type)))


@torch.no_grad()
def run_reference(folder, photo, text):
    processor = tf.AutoProcessor.from_pretrained(folder)
    model = tf.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    inputs = processor(images=photo, text=text, return_tensors="pt")
    return processor, inputs, model(**inputs)


def calls_of(module):
    calls = []
    module.register_forward_hook(lambda *_: calls.append(None))
    return calls


@pytest.mark.parametrize("model_type", ["owlvit", "owlv2"])
@pytest.mark.parametrize("upright", [False, True])
def test_owl_agrees_with_transformers(saved, photo, model_type, upright):
    photo, names = photo.transpose(1, 0, 2).copy() if upright else photo, NAMES[::-1]
    processor, _, output = run_reference(saved(model_type), photo, list(names))
    (expected,) = processor.post_process_grounded_object_detection(output, -1, [photo.shape[:2]])
    corners, labels, scores = build_detector(saved(model_type)).candidates(photo, names)
    assert_close(corners, expected["boxes"])
    assert_close(labels, expected["labels"])
    logits = expected["scores"].logit()
    if model_type == "owlvit":
        of_any_object = run_reference(saved(model_type), photo, ["object"])[2].logits.flatten()
        by_name = output.logits[0]
        logits += 0.7 * by_name.softmax(dim=1).amax(dim=1).log()
        logits -= torch.stack([by_name[:, x].max() - by_name[i, x] for i, x in enumerate(labels)])
        logits -= 0.7 * max(of_any_object.sort().values[-10:].mean() + 3, -2)
    assert_close(scores, logits.sigmoid())


def test_calibration_by_a_worked_example():
    # Odds of 1/4 are squared, doubled, and multiplied by the root of a quarter of the image.
    calibration = Calibration(slope=2, offset=np.log(2), size_slope=0.5)
    scores = calibration(torch.tensor([0.2, 0.0, 1.0]), torch.tensor([0.25, 0.5, 0.0]))
    assert scores.tolist() == pytest.approx([1 / 17, 0, 1])


def test_owl_encodes_a_name_once_whatever_stands_beside_it(saved, photo, tmp_path):
    first, second = build_detector(saved("owlvit")), build_detector(saved("owlvit"))
    alone = first.embed(["dog"])
    encoded = calls_of(second.model.owlvit.text_model)
    assert second.embed(["dog"]).equal(alone)
    assert not encoded  # It came from the disk.

    (store,) = tmp_path.rglob("*.sqlite")
    store.write_text("damaged")
    third = build_detector(saved("owlvit"))
    assert_close(third.embed(NAMES)[1:2], alone)
    third(photo, NAMES[:1])
    encoded = calls_of(third.model.owlvit.text_model)
    third(photo, NAMES[::-1])
    assert not encoded


def test_owl_takes_thousands_of_names(loaded, photo):
    detector, names = loaded("owlv2"), tuple(f"{number:04}" for number in range(5000))
    _, labels, scores = detector.candidates(photo, names)
    parts = [detector.candidates(photo, names[start::5])[2] for start in range(5)]
    assert_close(scores, torch.stack(parts).amax(dim=0))
    for box, label in enumerate(labels.tolist()):
        assert_close(detector.candidates(photo, (names[label],))[2][box], scores[box])


@pytest.mark.parametrize("model_type", ["grounding-dino", "mm-grounding-dino"])
def test_grounding_dino_scores_a_name_by_its_tokens(saved, loaded, photo, model_type):
    processor, inputs, output = run_reference(saved(model_type), photo, list(NAMES))
    (expected,) = processor.post_process_grounded_object_detection(
        output, inputs.input_ids, threshold=-1, target_sizes=[photo.shape[:2]]
    )
    # A token is a letter: [CLS] c a t . d o g . t r a f f i c l i g h t . [SEP]
    by_token = output.logits[0].sigmoid()
    by_name = torch.stack([by_token[:, a:b].mean(1) for a, b in ((1, 4), (5, 8), (9, 21))], 1)
    corners, labels, scores = loaded(model_type).candidates(photo, ("cat", "dog", "traffic.Light"))
    assert_close(corners, expected["boxes"])
    assert_close((scores, labels), tuple(by_name.max(dim=1)))


def test_omdet_turbo_agrees_with_transformers(saved, loaded, photo):
    processor, _, output = run_reference(saved("omdet-turbo"), photo, list(NAMES))
    (expected,) = processor.post_process_grounded_object_detection(
        output, threshold=0, nms_threshold=1, target_sizes=[photo.shape[:2]]
    )
    found = loaded("omdet-turbo")(photo, NAMES)
    assert_close(found.boxes[0], expected["boxes"][0])
    assert_close(found.scores[0], expected["scores"][0])
    assert found.given_labels[0] == expected["labels"][0]


@pytest.mark.parametrize(("model_type", "per_prompt"), [("grounding-dino", 3), ("omdet-turbo", 6)])
def test_a_long_list_is_divided_among_prompts(loaded, photo, model_type, per_prompt):
    # Ten tokens each with their mark, so three fill Grounding DINO's 32 to the last.
    detector, names = loaded(model_type), tuple(f"{letter * 4} thing" for letter in "abcdefgh")
    starts = range(0, len(names), per_prompt)
    parts = [detector.candidates(photo, names[start : start + per_prompt]) for start in starts]
    _, labels, scores = detector.candidates(photo, names)
    assert_close(scores, torch.cat([part[2] for part in parts]))
    assert_close(labels, torch.cat([part[1] + x for part, x in zip(parts, starts, strict=True)]))


@pytest.mark.parametrize("model_type", OPEN)
def test_the_order_of_names_and_other_threads_change_nothing(loaded, photo, model_type):
    names = ("Cat", *NAMES, "sofa")  # The first two are tied.
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda x: loaded(model_type)(photo, x), [names, names[::-1]])
    assert len(one)
    assert one.boxes.equal(other.boxes)
    assert one.scores.equal(other.scores)
    assert one.given_labels.equal(len(names) - 1 - other.given_labels)


@pytest.mark.parametrize("model_type", OPEN)
@pytest.mark.parametrize(
    ("names", "message"),
    [((), "at least one"), (("cat", " "), "empty"), (("cat " * 40,), "tokens")],
)
def test_bad_names_are_refused(loaded, photo, model_type, names, message):
    with pytest.raises(InputError, match=message):
        loaded(model_type)(photo, names)


@pytest.mark.parametrize("model_type", MODEL_TYPES[5:])
def test_closed_detectors_agree_with_transformers(saved, loaded, photo, model_type):
    detector, folder = loaded(model_type), saved(model_type)
    assert detector.classes == NAMES
    expected = tf.pipeline("object-detection", str(folder), device="cpu")(
        tf.image_transforms.to_pil_image(photo), threshold=detector.min_score
    )
    assert {box["label"] for box in expected} & set(NAMES)
    for asked in (NAMES[::-1], ("cat",), ("dog",)):
        corners, labels, scores = detector.candidates(photo, asked)
        wanted = [box for box in expected if box["label"] in asked]
        assert [asked[label] for label in labels] == [box["label"] for box in wanted]
        assert scores.tolist() == pytest.approx([box["score"] for box in wanted])
        assert corners.int().tolist() == [list(box["box"].values()) for box in wanted]
    with pytest.raises(InputError, match="unknown class of the detector 'N/A'"):
        detector(photo, [LABELS[0]])


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_odd_images_work(loaded, model_type):
    for height, width in [(1, 1), (3, 40), (40, 3), (2, 30000)]:
        rgb = np.broadcast_to(np.uint8([200, 30, 90]), (height, width, 3))  # It is read-only.
        found = loaded(model_type)(rgb, NAMES)
        assert found.image_size == (height, width)
        assert found.boxes.isfinite().all()


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_device_and_precision_are_honoured(saved, photo, model_type, device, request):
    saved(model_type)
    if device == "cuda":
        request.getfixturevalue("gpu")
    detector, seen = build_detector(saved(model_type), device, torch.bfloat16), set()
    for layer in detector.model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, x: seen.add((x.device.type, x.dtype)))
    found = detector(photo, NAMES)
    assert seen == {(device, torch.bfloat16)}
    assert (found.boxes.device.type, found.boxes.dtype) == ("cpu", torch.float32)


def test_the_default_detector_finds_the_astronaut():
    detector, names = from_hub(DEFAULT_DETECTOR), ("giraffe", "person", "flag")
    found = detector(skimage.data.astronaut(), names, max_boxes=2)
    boxes = dict(zip((names[label] for label in found.given_labels), found.boxes, strict=True))
    assert boxes.keys() == {"person", "flag"}
    assert box_iou(boxes["person"][None], torch.tensor([[20, 15, 365, 512]])) > 0.7


def test_detr_finds_the_cat():
    detector = from_hub("facebook/detr-resnet-50")
    assert "N/A" not in detector.classes
    detector.image_processor.size = {"shortest_edge": 300, "longest_edge": 500}  # For speed.
    found = detector(skimage.data.chelsea(), detector.classes)
    assert detector.classes[found.given_labels[0]] == "cat"
    assert found.scores[0] > 0.7
