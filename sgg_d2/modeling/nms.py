"""Which proposals become objects, and which labels they end up with. Background is last."""

import numpy as np
import torch
from detectron2.layers import batched_nms
from torch import Tensor

from sgg_d2.modeling.boxes import ContinuousBoxes


def select_detections(
    probabilities: Tensor,
    class_boxes: Tensor,
    convention: ContinuousBoxes,
    *,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
) -> tuple[Tensor, Tensor]:
    """Per-class NMS in which a proposal yields at most one detection, of its best surviving class.

    Stock inference can return one proposal under several classes, which to a relation head would
    be the same object several times.

    Args:
        probabilities: (R, C + 1).
        class_boxes: (R, C, 4).

    Returns:
        (N,) the proposals kept, in their order, and (N,) their classes.
    """
    scores = probabilities[:, :-1]
    is_finite = class_boxes.isfinite().all(dim=2).all(dim=1, keepdim=True)
    proposals, classes = torch.nonzero((scores > score_threshold) & is_finite, as_tuple=True)
    boxes = convention.to_continuous(class_boxes[proposals, classes])
    survivors = batched_nms(boxes, scores[proposals, classes], classes, nms_threshold)
    surviving = proposals[survivors], classes[survivors]
    best_scores, best_classes = (
        torch.zeros_like(scores).index_put(surviving, scores[surviving]).max(dim=1)
    )
    kept = best_scores.nonzero()[:, 0]
    if 0 <= max_detections < len(kept):
        kept = best_scores.argsort(descending=True, stable=True)[:max_detections].sort().values
    return kept, best_classes[kept]


def assign_labels(
    logits: Tensor, class_boxes: Tensor | None, convention: ContinuousBoxes, threshold: float
) -> Tensor:
    """Late NMS: labels objects, surest first, so that overlapping ones differ. Removes none.

    Args:
        logits: (N, C + 1) for the objects of one image.
        class_boxes: (N, C, 4), or None for given boxes, which just take their best label.

    Returns:
        (N,) labels, never background.
    """
    if class_boxes is None:
        return logits[:, :-1].argmax(dim=1)
    # On the host, where a loop over objects does not wait for a device at each step.
    scores = logits.detach().float().softmax(dim=1)[:, :-1].cpu().double().numpy()
    boxes = class_boxes.cpu()
    labels = np.zeros(len(scores), dtype=np.int64)
    overlapping: dict[int, np.ndarray] = {}
    for _ in range(len(scores)):
        winner, label = divmod(int(scores.argmax()), scores.shape[1])
        labels[winner] = label
        if label not in overlapping:
            iou = convention.iou(boxes[:, None, label], boxes[:, label])
            overlapping[label] = (iou >= threshold).numpy()
        # Moved below zero, not erased: an object that has lost every label still takes its best.
        scores[overlapping[label][winner] & (scores[:, label] >= 0), label] -= 2
        scores[winner] = -np.inf
    return torch.from_numpy(labels).to(logits.device)
