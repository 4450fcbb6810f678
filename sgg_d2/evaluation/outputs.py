"""A model's `Instances` as the plain arrays that metrics read."""

from typing import Any

import numpy as np
from detectron2.structures import Instances

from sgg_d2.errors import InputError
from sgg_d2.evaluation.matching import IOU_THRESHOLD, inclusive_iou
from sgg_d2.structures.scored_image import ScoredImage

_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def object_arrays(instances: Instances) -> _Arrays:
    """(N, 4) boxes, (N,) labels and (N,) scores."""
    boxes, labels = instances.pred_boxes.tensor, instances.pred_classes
    return boxes.numpy(), labels.numpy(), instances.scores.float().numpy()


def to_scored_image(truth: _Arrays, inputs: dict[str, Any], instances: Instances) -> ScoredImage:
    """`truth` is from `record_arrays`, `inputs` from the mapper, and `instances` on the CPU."""
    if not instances.has("relations"):
        raise InputError("the model predicts no relations; is ROI_HEADS.NAME RelationHeads?")
    relations = instances.relations
    scores = {name: values.numpy() for name, values in relations.predicate_scores.items()}
    image = ScoredImage(*truth, *object_arrays(instances), relations.pairs.numpy(), scores)
    if "given_positions" not in inputs:
        image.overlaps = inclusive_iou(image.boxes, image.gt_boxes) >= IOU_THRESHOLD
        return image
    # Given objects are numbered as in their record, which also has those the mapper left out.
    positions = inputs["given_positions"]
    for name in ("boxes", "labels", "scores"):
        rows = getattr(image, name)
        spread = np.zeros((len(image.gt_labels), *rows.shape[1:]), rows.dtype)
        spread[positions] = rows
        setattr(image, name, spread)
    image.pairs = positions[image.pairs]
    return image
