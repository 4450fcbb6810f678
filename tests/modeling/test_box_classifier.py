import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec

from sgg_d2 import InputError
from sgg_d2.data.preprocessing import ResizeToPatches, build_augmentations, transform_boxes
from sgg_d2.layers.pooling import pool_foreground
from sgg_d2.modeling.box_classifier import BoxClassifier, nearest_neighbours
from sgg_d2.modeling.predictors.freq import FREQ
from tests.support import HEAD, as_test_input, predict, random_input, tiny_config, tiny_model

CLASSIFIER = "MODEL.DETECTOR_ON", False, "MODEL.BOX_CLASSIFIER.ENABLED", True


def random_classifier():
    torch.manual_seed(0)
    classifier = BoxClassifier(4, {"map": ShapeSpec(channels=6, stride=10)}, sharpness=8)
    for weight in (classifier.weight, classifier.context.output.weight):
        weight.normal_(std=0.1)
    classifier.context_weight.fill_(0.7)
    return classifier


def test_without_sharpness_a_cell_counts_by_the_share_that_the_box_covers():
    feature_map = torch.tensor([[[1.0, 2, 3], [4, 5, 6]]])
    boxes = torch.tensor([[0.5, 0, 2, 1], [2.2, 1.2, 2.2, 1.2], [-5, -5, 9, 9], [7, 7, 8, 8]])
    expected = [(0.5 * 1 + 2) / 1.5, 6, 3.5, 0]
    assert pool_foreground(feature_map, boxes, 0).flatten().tolist() == pytest.approx(expected)


def test_foreground_pooling_leaves_out_what_resembles_the_surroundings():
    is_object = torch.zeros(9, 9)
    is_object[3:6, 4] = is_object[4, 3:6] = 1  # A cross, which fills 5 of its box's 9 cells.
    feature_map, box = torch.stack([is_object, 1 - is_object]), torch.tensor([[3.0, 3, 6, 6]])
    assert pool_foreground(feature_map, box, 0)[0, 0] == pytest.approx(5 / 9)
    # Less the image's mean, the two kinds of cell are opposite, so their contrasts are 2 and -2.
    kept, dropped = 5 * torch.tensor(2.0).sigmoid(), 4 * torch.tensor(-2.0).sigmoid()
    assert pool_foreground(feature_map, box, 1)[0, 0] == pytest.approx(kept / (kept + dropped))


@pytest.mark.parametrize(
    ("size", "grid"),
    [((384, 512), (18, 24)), ((4000, 3000), (24, 18)), ((9, 9), (21, 21)), ((1, 9000), (1, 432))],
)
def test_any_image_is_resized_to_about_the_same_number_of_whole_patches(size, grid):
    whole = np.array([[0, 0, size[1], size[0]]])
    resized, boxes = transform_boxes(size, whole, [ResizeToPatches(432, 14)])
    assert resized == (14 * grid[0], 14 * grid[1])
    assert boxes.tensor[0].tolist() == pytest.approx([0, 0, resized[1], resized[0]])


@pytest.mark.parametrize("is_train", [True, False])
def test_training_and_testing_resize_to_patches_alike(is_train):
    cfg = tiny_config("sgcls", "INPUT.PATCHES.COUNT", 12, "INPUT.PATCHES.SIZE", 8)
    resize = build_augmentations(cfg, is_train)[0].get_transform(np.zeros((300, 400, 3)))
    assert (resize.new_h, resize.new_w) == (24, 32)


def test_neighbours_are_the_nearest_first_and_then_the_box_itself():
    boxes = torch.tensor([[0.0, 0, 2, 2], [10, 0, 12, 2], [3, 0, 5, 2]])
    assert nearest_neighbours(boxes)[:, :4].tolist() == [[2, 1, 0, 0], [2, 0, 1, 1], [0, 1, 2, 2]]


@pytest.mark.parametrize("count", [0, 1, 2, 30])
def test_labels_depend_on_neither_the_order_of_boxes_nor_the_resolution(count):
    classifier = random_classifier()
    boxes = random_input(count)["instances"].gt_boxes.tensor
    pooled = classifier.pool({"map": torch.randn(1, 6, 7, 10)}, boxes)
    logits = classifier(pooled, boxes, (64, 96))
    assert logits.shape == (count, 5)
    torch.testing.assert_close(logits[:, :-1].exp().sum(dim=1), torch.ones(count))
    changed = classifier(pooled.flip(0), 4 * boxes.flip(0), (256, 384))
    torch.testing.assert_close(changed.flip(0), logits)


@pytest.mark.parametrize(
    ("task", "predictor", "classifies", "expected"),
    [
        ("predcls", "FREQ", True, False),
        ("predcls", "MOTIFS", True, True),
        ("sgcls", "FREQ", True, True),
        ("sgcls", "FREQ", False, False),
        ("sgcls", "REACT", False, True),
    ],
)
def test_which_models_train_on_pixels(task, predictor, classifies, expected):
    heads = tiny_model(task, *CLASSIFIER, HEAD + "PREDICTOR", predictor).roi_heads
    heads.relation.predictor.classifies_objects = classifies
    assert heads.trains_on_pixels == expected


def test_a_predictor_that_keeps_the_labels_needs_an_image_only_to_find_them(monkeypatch):
    monkeypatch.setattr(FREQ, "classifies_objects", False)
    model, told = (
        tiny_model(x, *CLASSIFIER, HEAD + "PREDICTOR", "FREQ") for x in ("sgcls", "predcls")
    )
    model.roi_heads.relation.predictor.counts.uniform_(1, 9)
    told.load_state_dict(model.state_dict())
    inputs = random_input(2)
    annotations = [{"instances": inputs["instances"]}]
    torch.testing.assert_close(model(annotations), told(annotations))

    (graph,) = predict(model, [{"given_objects": told.roi_heads.reveal(inputs["instances"])}])
    assert graph.pred_classes.tolist() == inputs["instances"].gt_classes.tolist()
    model.roi_heads.box_classifier.log_counts.copy_(torch.tensor([1, 1, 1, 6, 1]).log())
    (graph,) = predict(model, [as_test_input(model, inputs)])
    assert graph.pred_classes.tolist() == [3, 3]
    assert graph.scores.tolist() == pytest.approx([0.6, 0.6])


@pytest.mark.parametrize(
    ("task", "opts", "message"),
    [
        ("sgcls", ("MODEL.DETECTOR_ON", True), "set MODEL.DETECTOR_ON False"),
        ("sgdet", (), "labels given boxes, and finds none"),
        ("sgcls", ("MODEL.ROI_HEADS.IN_FEATURES", ["res9"]), "MODEL.ROI_HEADS.IN_FEATURES"),
        ("sgcls", ("MODEL.BOX_CLASSIFIER.REGULARIZATION", 0.0), "must be positive"),
    ],
)
def test_settings_that_cannot_work_are_refused(task, opts, message):
    with pytest.raises(InputError, match=message):
        tiny_config(task, *CLASSIFIER, *opts)
