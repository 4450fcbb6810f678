import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torchvision.ops import nms

from sgg_d2 import model_zoo
from sgg_d2.modeling.legacy.boxes import INCLUSIVE, LegacyAugmentations, resized_shape
from sgg_d2.modeling.legacy.detector import LegacyFilter, best_survivors, rounded_anchors
from tests.support import SHRUNK


@pytest.mark.parametrize(
    ("source", "resized"),
    [
        ((333, 500), (600, 900)),
        ((500, 375), (800, 600)),
        ((281, 500), (562, 1000)),
        ((577, 1024), (563, 999)),
        ((1, 3000), (1, 3000)),
    ],
)
def test_resizing_rounds_down(source, resized):
    assert resized_shape(*source, 600, 1000) == resized


def test_a_flip_maps_the_first_pixel_to_the_last():
    image = np.arange(10, dtype=np.uint8).reshape(1, 10, 1)
    inputs = T.AugInput(image, boxes=np.array([[0.0, 0, 2, 0]]))
    LegacyAugmentations.flip_class(1.0)(inputs)
    assert inputs.boxes.tolist() == [[7, 0, 9, 0]]
    assert inputs.image[0, 7:, 0].tolist() == [2, 1, 0]


def test_anchors():
    ratios = [0.23232838, 0.63365731, 1.28478321, 3.15089189]
    expected = [[-64, -12, 71, 19], [-36, -20, 43, 27], [-24, -32, 31, 39], [-16, -60, 23, 67]]
    assert rounded_anchors(8, [64], ratios).tolist() == expected


@pytest.mark.parametrize("count", [0, 5, 40, 600])
@pytest.mark.parametrize("spread", [5, 200])
def test_stopping_early_keeps_the_proposals_of_a_full_nms(count, spread):
    generator = torch.Generator().manual_seed(0)
    corners = spread * torch.rand(600, 2, generator=generator)
    boxes = torch.cat([corners, corners + 20], dim=1)
    logits = torch.randint(50, (600,), generator=generator).float()  # With many ties.
    levels = torch.arange(600) // 200
    kept = [
        first + row
        for first in (0, 200, 400)
        for row in nms(boxes[first:][:200], logits[first:][:200], 0.7).tolist()
    ]
    expected = sorted(kept, key=lambda row: (-logits[row], row))[:count]
    assert best_survivors(boxes, logits, levels, 0.7, count).tolist() == expected


def test_regression_counts_both_ends():
    transform = INCLUSIVE.transform_class((1, 1, 1, 1))
    source, target = torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([[0.0, 5, 19, 14]])
    deltas = transform.get_deltas(source, target)
    assert deltas[0].tolist() == pytest.approx([0.5, 0.5, np.log(2), 0])
    torch.testing.assert_close(transform.apply_deltas(deltas, source), target)


def test_the_filter_keeps_ties_and_caps_each_class():
    def kept(scores, limit):
        boxes = torch.arange(len(scores)).float()[:, None, None].expand(-1, 1, 4) * 5
        probabilities = torch.tensor([[score, 1 - score] for score in scores])
        return LegacyFilter(INCLUSIVE, 0.01, 0.3, limit)(probabilities, boxes)[0].tolist()

    assert kept([0.5, 0.9, 0.2, 0.5], limit=2) == [0, 1, 3]
    assert kept([0.5] * 301 + [0.9], limit=400) == list(range(300))


class TestDetectorTraining:
    @pytest.fixture
    def model(self):
        return build_model(model_zoo.get_config("vg150/faster_rcnn_X_101_FPN", opts=SHRUNK))

    def target(self, box):
        return Instances(
            (20, 20), gt_boxes=Boxes(torch.tensor([box])), gt_classes=torch.tensor([7])
        )

    def test_proposals_are_matched_with_inclusive_overlap(self, model):
        # IoU 8 / 16 with the extra pixel, and 3 / 9 without.
        proposals = Instances((20, 20), proposal_boxes=Boxes(torch.tensor([[0.0, 0, 3, 1]])))
        with EventStorage():
            (sampled,) = model.roi_heads.label_and_sample_proposals(
                [proposals], [self.target([0.0, 0, 3, 3])]
            )
        assert sampled.gt_classes.tolist() == [7]
        assert sampled.proposal_boxes.tensor.tolist() == [[0, 0, 3, 1]]
        assert sampled.gt_boxes.tensor.tolist() == [[0, 0, 3, 3]]

    def test_only_anchors_that_cross_the_border_are_ignored(self, model):
        anchors = [Boxes(torch.tensor([[10.0, 10, 19, 19], [10, 10, 20, 19], [0, 0, 3, 3]]))]
        (labels,), (matched,) = model.proposal_generator.label_and_sample_anchors(
            anchors, [self.target([10.0, 10, 19, 19])]
        )
        assert labels.tolist() == [1, -1, 0]
        assert matched[0].tolist() == [10, 10, 19, 19]
