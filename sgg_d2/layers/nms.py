"""Non-maximum suppression: which proposals become objects, and which labels those end up with.

In shapes there are R proposals, N objects and C classes. Background comes last.
"""

from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import batched_nms, nms

from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.registry import DETECTION_FILTER_REGISTRY
from sgg_d2.structures.instances import download, upload

_MOST_BOXES_AT_ONCE = 25_000  # NMS on a GPU takes a bit of memory for each pair of boxes.
_MOST_OVERLAPS_AT_ONCE = 2**22


def exact_batched_nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """Returns the indices of the (R, 4) continuous boxes that survive in a group, best first."""
    # torchvision moves the groups apart, and float32 would round the corners that it moves.
    boxes, scores = boxes.double(), scores.double()
    if boxes.is_cuda and 0 < len(boxes) <= _MOST_BOXES_AT_ONCE:
        # The same as torchvision does, which waits for the device once more.
        return nms(boxes + groups[:, None] * (boxes.max() + 1), scores, threshold)
    return batched_nms(boxes, scores, groups, threshold)


@DETECTION_FILTER_REGISTRY.register()
@dataclass(frozen=True)
class OnePerProposalFilter:
    """Runs per-class NMS, and gives each proposal at most one detection: its best surviving class.

    Stock inference can return one proposal under several classes, which to a relation head would
    be the same object several times.

    Attributes:
        convention: how the boxes are measured.
        score_threshold: a class is a candidate for a proposal only above this probability.
        nms_threshold: a box suppresses worse ones of its class whose IoU with it is higher.
        max_detections: how many are kept in an image, or a negative number for all.
    """

    convention: ContinuousBoxes
    score_threshold: float
    nms_threshold: float
    max_detections: int

    def __call__(self, probabilities: Tensor, class_boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Chooses the detections of one image.

        Args:
            probabilities: (R, C + 1) from the box head.
            class_boxes: (R, C, 4) each proposal's regressed box for each class.

        Returns:
            The (N,) indices of the proposals that are kept, ascending, and their (N,) classes.
        """
        scores = probabilities[:, :-1]
        surviving_scores = torch.where(self.survivors(scores, class_boxes), scores, 0)
        best_scores, best_classes = surviving_scores.max(dim=1)
        best_scores = download(best_scores)
        kept = best_scores.nonzero()[:, 0]
        if 0 <= self.max_detections < len(kept):
            kept = self.best(best_scores)
        kept = upload(kept, best_classes.device)
        return kept, best_classes[kept]

    def survivors(self, scores: Tensor, class_boxes: Tensor) -> Tensor:
        """Returns an (R, C) mask of the classes in which each proposal survives NMS."""
        is_finite = class_boxes.isfinite().all(dim=2).all(dim=1, keepdim=True)
        proposals, classes = torch.where((scores > self.score_threshold) & is_finite)
        boxes = self.convention.to_continuous(class_boxes[proposals, classes])
        kept = exact_batched_nms(boxes, scores[proposals, classes], classes, self.nms_threshold)
        survives = torch.zeros_like(scores, dtype=torch.bool)
        # A plain True would have to be uploaded.
        return survives.index_put_((proposals[kept], classes[kept]), survives.new_ones(()))

    def best(self, scores: Tensor) -> Tensor:
        """Returns the indices of the `max_detections` highest of (R,) scores, ascending."""
        return scores.argsort(descending=True, stable=True)[: self.max_detections].sort().values


def build_detection_filter(cfg: CfgNode) -> OnePerProposalFilter:
    """Builds the filter that MODEL.ROI_HEADS.DETECTION_FILTER names."""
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
    """Runs late NMS: labels objects, surest first, so that overlapping ones differ. Removes none.

    Args:
        logits: (N, C + 1) for the objects of one image.
        class_boxes: (N, C, 4), or None for given boxes, which just take their best label.
        convention: how the boxes are measured.
        threshold: two objects overlap in a class if its boxes have at least this IoU.

    Returns:
        (N,) labels, never background.
    """
    if class_boxes is None:
        return logits[:, :-1].argmax(dim=1)
    probabilities = logits.detach().float().softmax(dim=1)[:, :-1]
    # A GPU measures the overlaps in all classes sooner than the host does in those that win.
    of_all_classes = None
    if logits.is_cuda and probabilities.numel() * len(logits) <= _MOST_OVERLAPS_AT_ONCE:
        by_class = class_boxes.transpose(0, 1)
        of_all_classes = convention.iou(by_class[:, :, None], by_class[:, None]) >= threshold
    # On the host, where a loop over objects does not wait for a device at each step.
    probabilities, boxes, of_all_classes = download((probabilities, class_boxes, of_all_classes))
    scores = probabilities.double().numpy()
    labels = np.zeros(len(scores), dtype=np.int64)
    overlapping = {} if of_all_classes is None else dict(enumerate(of_all_classes.numpy()))
    for _ in range(len(scores)):
        winner, label = divmod(int(scores.argmax()), scores.shape[1])
        labels[winner] = label
        if label not in overlapping:
            iou = convention.iou(boxes[:, None, label], boxes[:, label])
            overlapping[label] = (iou >= threshold).numpy()
        # Moved below zero, not erased: an object that has lost every label still takes its best.
        scores[overlapping[label][winner] & (scores[:, label] >= 0), label] -= 2
        scores[winner] = -np.inf
    return upload(torch.from_numpy(labels), logits.device)
