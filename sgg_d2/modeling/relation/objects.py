"""Turns detections into what a predictor takes, and its result into labelled objects.

In shapes there are N objects and C classes. Background comes last.
"""

from collections.abc import Sequence

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.layers.boxes import ContinuousBoxes, encode_boxes
from sgg_d2.layers.nms import assign_labels
from sgg_d2.modeling.predictors import Context, ObjectBatch
from sgg_d2.structures.instances import Detections


def batch_objects(
    images: Sequence[Detections],
    features: Tensor | None,
    num_classes: int,
    convention: ContinuousBoxes,
) -> ObjectBatch:
    """Joins the objects of several images, and encodes their boxes and what is known of labels.

    Args:
        images: either all or none of them have given labels.
        features: (N, D) visual features, or None for a predictor that reads no pixels.
        num_classes: the model's, which a vocabulary that came with the call replaces.
        convention: how boxes are measured.
    """
    given = [image.given_labels for image in images if image.given_labels is not None]
    if 0 < len(given) < len(images):
        raise InputError("labels must be given for all images of a batch, or for none")
    if names := images[0].vocabulary:
        num_classes = len(names.classes)
    boxes = torch.cat([image.boxes for image in images])
    return ObjectBatch(
        images=images,
        boxes=boxes,
        features=boxes[:, :0] if features is None else features,
        geometry=torch.cat([encode_boxes(x.boxes, x.image_size, convention) for x in images]),
        evidence=torch.cat([_evidence(image, num_classes + 1) for image in images]),
        given_labels=torch.cat(given) if given else None,
    )


def _evidence(image: Detections, num_labels: int) -> Tensor:
    if image.given_labels is not None:
        return F.one_hot(image.given_labels, num_labels).float()
    if image.class_logits is not None:
        return image.class_logits.float().softmax(dim=1)
    return torch.ones_like(image.boxes[:, :1]).expand(-1, num_labels) / num_labels


def label_objects(
    image: Detections,
    context: Context,
    rows: slice,
    convention: ContinuousBoxes,
    late_nms_threshold: float,
    scores_given: bool = False,
) -> Instances:
    """Gives the objects of one image their final labels, boxes and scores.

    Args:
        image: the detections. Given labels stand, with a score of 1.
        context: the predictor's encoding of a batch, in which the image has these `rows`.
        convention, late_nms_threshold: see `assign_labels`.
        scores_given: give an object whose label is given the probability of its likeliest class.

    Returns:
        `Instances` with `pred_boxes`, `pred_classes` and `scores`.
    """
    logits = context.object_logits[rows]
    indices = torch.arange(len(image), device=logits.device)
    labels, boxes = image.given_labels, image.boxes
    if labels is not None and scores_given:
        scores = logits.float().softmax(dim=1)[:, :-1].amax(dim=1)
    elif labels is not None:
        scores = boxes.new_ones(len(image))
    else:
        labels = context.labels[rows]
        if not context.labels_are_final:
            labels = assign_labels(logits, image.class_boxes, convention, late_nms_threshold)
        scores = logits.float().softmax(dim=1)[indices, labels]
    if image.scores is not None:
        scores = scores * image.scores
    if image.class_boxes is not None:
        boxes = image.class_boxes[indices, labels]
    return Instances(
        image.image_size, pred_boxes=Boxes(boxes.clone()), pred_classes=labels, scores=scores
    )
