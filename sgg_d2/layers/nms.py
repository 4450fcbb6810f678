"""Which proposals become objects, and which labels they end up with. Background is last."""

from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import batched_nms

from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.registry import DETECTION_FILTER_REGISTRY


def exact_batched_nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """The continuous boxes that survive within their groups, best first."""
    # torchvision moves the groups apart, and float32 would round the corners that it moves.
    return batched_nms(boxes.double(), scores.double(), groups, threshold)


@DETECTION_FILTER_REGISTRY.register()
@dataclass(frozen=True)
class OnePerProposalFilter:
    """Per-class NMS in which a proposal yields at most one detection, of its best surviving class.

    Stock inference can return one proposal under several classes, which to a relation head would
    be the same object several times.
    """

    convention: ContinuousBoxes
    score_threshold: float
    nms_threshold: float
    max_detections: int

    def __call__(self, probabilities: Tensor, class_boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(R, C + 1) and (R, C, 4) to (N,) the proposals kept, in order, and (N,) their classes."""
        scores = probabilities[:, :-1]
        best_scores, best_classes = torch.where(self.survivors(scores, class_boxes), scores, 0).max(
            dim=1
        )
        kept = best_scores.nonzero()[:, 0]
        if 0 <= self.max_detections < len(kept):
            kept = self.best(best_scores)
        return kept, best_classes[kept]

    def survivors(self, scores: Tensor, class_boxes: Tensor) -> Tensor:
        """(R, C) in which classes each proposal survives."""
        is_finite = class_boxes.isfinite().all(dim=2).all(dim=1, keepdim=True)
        proposals, classes = torch.nonzero(
            (scores > self.score_threshold) & is_finite, as_tuple=True
        )
        boxes = self.convention.to_continuous(class_boxes[proposals, classes])
        kept = exact_batched_nms(boxes, scores[proposals, classes], classes, self.nms_threshold)
        survives = torch.zeros_like(scores, dtype=torch.bool)
        survives[proposals[kept], classes[kept]] = True
        return survives

    def best(self, scores: Tensor) -> Tensor:
        """The positions of the `max_detections` highest of (R,) scores, in order."""
        return scores.argsort(descending=True, stable=True)[: self.max_detections].sort().values


def build_detection_filter(cfg: CfgNode) -> OnePerProposalFilter:
    heads = cfg.MODEL.ROI_HEADS
    return DETECTION_FILTER_REGISTRY.get(heads.DETECTION_FILTER)(
        build_box_convention(cfg),
        heads.SCORE_THRESH_TEST,
        heads.NMS_THRESH_TEST,
        cfg.TEST.DETECTIONS_PER_IMAGE,
    )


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
