import torch

from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.layers.nms import OnePerProposalFilter, assign_labels

HERE, THERE = [0.0, 0, 10, 10], [50.0, 0, 60, 10]


def class_boxes(*boxes):
    return torch.tensor(boxes)[:, None].expand(-1, 2, -1)


def late_nms(probabilities, boxes):
    return assign_labels(torch.tensor(probabilities).log(), boxes, ContinuousBoxes(), 0.5).tolist()


def test_the_surer_of_two_overlapping_objects_keeps_the_label():
    probabilities = [[0.5, 0.1, 0.4], [0.6, 0.3, 0.1], [0.2, 0.1, 0.7]]
    assert late_nms(probabilities, class_boxes(HERE, HERE, THERE)) == [1, 0, 0]
    assert late_nms(probabilities, None) == [0, 0, 0]


def test_an_overlap_of_exactly_the_threshold_counts():
    assert late_nms([[0.5, 0.1, 0.4], [0.6, 0.3, 0.1]], class_boxes(HERE, [0, 0, 10, 5])) == [1, 0]


def test_an_object_that_loses_every_label_takes_its_best():
    probabilities = [[0.9, 0.05, 0.05], [0.1, 0.8, 0.1], [0.2, 0.3, 0.5]]
    assert late_nms(probabilities, class_boxes(HERE, HERE, HERE)) == [0, 1, 1]


def test_a_proposal_yields_one_detection_of_its_best_surviving_class():
    probabilities = torch.tensor(
        [[0.5, 0.3, 0.2], [0.7, 0.2, 0.1], [0.05, 0.05, 0.9], [0.4, 0.5, 0.1]]
    )

    def select(limit):
        keep = OnePerProposalFilter(ContinuousBoxes(), 0.1, 0.3, limit)
        return [x.tolist() for x in keep(probabilities, class_boxes(HERE, HERE, THERE, THERE))]

    assert select(10) == [[0, 1, 3], [1, 0, 1]]
    assert select(2) == [[1, 3], [0, 1]]
