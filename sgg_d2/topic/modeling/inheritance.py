"""Training on detections: a detected pair inherits the relation that its boxes fit."""

import torch
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor

from sgg_d2.topic.structures import ImageText

MIN_IOU = 0.5
PAIRS_PER_RELATION = 4


def inherit_relations(text: ImageText, annotated: Tensor, detected: Tensor) -> ImageText:
    """Moves relations from the (G, 4) annotated to the (N, 4) detected boxes, whatever the classes.

    Each goes to a few pairs, drawn in proportion to the product of their two overlaps.
    """
    overlaps = pairwise_iou(Boxes(annotated), Boxes(detected))
    subjects, objects = (overlaps * (overlaps > MIN_IOU))[text.pairs.T]
    weights = subjects[:, :, None] * objects[:, None, :]
    weights.diagonal(dim1=1, dim2=2).zero_()
    # The largest of weight / Exp(1) are a weighted draw without replacement.
    keys = (weights / torch.empty_like(weights).exponential_().clamp(min=1e-30)).flatten(1)
    best = keys.topk(min(PAIRS_PER_RELATION, keys.shape[1]), dim=1)
    rows, ranks = best.values.nonzero(as_tuple=True)
    drawn, count = best.indices[rows, ranks], max(len(detected), 1)
    return text.with_relations(rows, torch.stack([drawn // count, drawn % count], dim=1))
