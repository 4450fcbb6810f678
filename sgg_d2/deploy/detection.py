"""Finds the objects of one image in a trace: with the model's own detector, or with OWL-ViT.

In shapes there are R proposals, N objects and C classes. Background comes last.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes
from torch import Tensor, nn
from torchvision.ops import box_convert, nms

from sgg_d2.deploy.loops import repeat
from sgg_d2.deploy.resizing import doubles, resize_photo, size_of
from sgg_d2.deploy.tracing import at_least_one, twin_of
from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.layers.nms import OnePerProposalFilter, assign_labels
from sgg_d2.modeling.detector.owl import OwlDetector
from sgg_d2.modeling.detector.pretrained import _MAX_ASPECT, _MIN_SIDE, alphabetical
from sgg_d2.modeling.legacy import LegacyFilter, LegacyRPN
from sgg_d2.modeling.legacy.boxes import INCLUSIVE
from sgg_d2.modeling.legacy.detector import _MAX_PER_CLASS
from sgg_d2.modeling.roi_heads import RelationHeads
from sgg_d2.structures.instances import Detections

_MAX_SIDE = 4096  # Of `as_picture`.


class _SuppressByClass(torch.autograd.Function):
    """ONNX's NMS on (C, 1, R) scores, which gives (M, 3) rows of class, 0 and box."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, iou: float, least: float) -> Tensor:
        rows = []
        for label, (of_class, (values,)) in enumerate(zip(boxes, scores, strict=True)):
            kept = nms(of_class, values, iou)
            kept = kept[values[kept] > least]
            rows.append(torch.stack([kept * 0 + label, kept * 0, kept], dim=1))
        return torch.cat(rows)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: float, least: float) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([x])) for x in (2**31, iou, least))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


def survivors(boxes: Tensor, scores: Tensor, iou: float, least: float) -> Tensor:
    """Runs NMS within each class, among the boxes that score above `least`.

    Args:
        boxes: (R, C, 4) with continuous corners.
        scores: (R, C).
        iou: a box suppresses the worse ones whose IoU with it is higher.

    Returns:
        The (R, C) mask of those that survive.
    """
    by_class = boxes.transpose(0, 1), scores.transpose(0, 1)[:, None]
    kept = _SuppressByClass.apply(*by_class, float(iou), float(least))
    places = kept[:, 2] * scores.shape[1] + kept[:, 0]
    marks = torch.zeros_like(scores).flatten().scatter(0, places, torch.ones_like(places).float())
    return marks.view_as(scores) > 0


def _best(scores: Tensor, count: int) -> Tensor:
    """Returns the indices of the highest `count` of (R,) scores, or of all, best first."""
    within_reach: Any = torch.tensor([scores.shape[0], count]).min()
    return scores.topk(within_reach).indices


def propose(rpn: RPN, maps: Mapping[str, Tensor], size: tuple[int, int]) -> Tensor:
    """Gives the (R, 4) proposals of detectron2's RPN or of the legacy one, best first."""
    is_legacy = isinstance(rpn, LegacyRPN)
    convention = INCLUSIVE if is_legacy else ContinuousBoxes()
    levels = [maps[name] for name in rpn.in_features]
    found = []
    outputs = rpn.anchor_generator(levels), *rpn.rpn_head(levels)
    for anchors, logits, deltas in zip(*outputs, strict=True):
        logits, deltas = logits[0].permute(1, 2, 0).flatten(), deltas[0].permute(1, 2, 0)
        best = _best(logits, rpn.pre_nms_topk[False])
        boxes = rpn.box2box_transform.apply_deltas(
            deltas.reshape(-1, 4)[best], anchors.tensor[best]
        )
        boxes, logits = convention.clip(boxes, size), logits[best]
        if not is_legacy:
            is_large = (convention.sizes(boxes) > rpn.min_box_size).all(dim=1)
            logits = logits.masked_fill(~is_large, -torch.inf)
        continuous = convention.to_continuous(boxes)
        kept = survivors(continuous[:, None], logits[:, None], rpn.nms_thresh, -1e30)[:, 0]
        found.append((boxes[kept], logits[kept]))
    boxes, logits = map(torch.cat, zip(*found, strict=True))
    return boxes[_best(logits, rpn.post_nms_topk[False])]


def run_box_head(heads: RelationHeads, maps: Mapping[str, Tensor], boxes: Tensor) -> Any:
    """Gives the (R, C + 1) logits and (R, 4C) deltas of (R, 4) boxes."""
    pooled = heads.box_pooler([maps[name] for name in heads.box_in_features], [Boxes(boxes)])
    return heads.box_predictor(heads.box_head(pooled))


def detect(
    heads: RelationHeads, maps: dict[str, Tensor], proposals: Tensor, size: tuple[int, int]
) -> tuple[Detections, Any]:
    """Does as `RelationHeads.detect` for one image.

    Returns:
        The detections, of which there is always at least one, and how many of them are real.
    """
    boxes = at_least_one(proposals)
    logits, deltas = run_box_head(heads, maps, boxes)
    decoded = heads.box_predictor.box2box_transform.apply_deltas(deltas, boxes)
    class_boxes = heads.relation.convention.clip(decoded.unflatten(1, (-1, 4)), size)
    class_boxes = class_boxes.expand(-1, heads.num_classes, -1)
    is_real = torch.arange(boxes.shape[0]) < proposals.shape[0]
    scores = logits.softmax(dim=1)[:, :-1] * is_real[:, None]
    kept, classes = _filter(heads.detection_filter, scores, class_boxes)
    rows = at_least_one(kept)
    classes, class_boxes = classes[rows], class_boxes[rows]
    found = Detections(size, maps, class_boxes[torch.arange(rows.shape[0]), classes])
    found.class_logits, found.class_boxes, found.classes = logits[rows], class_boxes, classes
    return found, kept.shape[0]


def _filter(rule: OnePerProposalFilter, scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the (N,) proposals that are kept, and the (R,) best surviving class of each one."""
    is_legacy, limits = isinstance(rule, LegacyFilter), (rule.nms_threshold, rule.score_threshold)
    survives = survivors(rule.convention.to_continuous(boxes), scores, *limits)
    if is_legacy:
        survives = survives & (survives.long().cumsum(dim=0) <= _MAX_PER_CLASS)
    best_scores, classes = (scores * survives).max(dim=1)
    is_kept = best_scores > 0
    if rule.max_detections > 0 and is_legacy:
        last_place = best_scores[_best(best_scores, rule.max_detections)].min()
        is_kept = is_kept & (best_scores >= last_place)
    elif rule.max_detections >= 0:
        is_kept = is_kept & (best_scores.argsort(descending=True).argsort() < rule.max_detections)
    return is_kept.nonzero()[:, 0], classes


@twin_of(assign_labels)
def late_nms(
    logits: Tensor, class_boxes: Tensor | None, convention: ContinuousBoxes, threshold: float
) -> Tensor:
    """Does as `assign_labels`, in a loop of the graph."""
    if class_boxes is None:
        return logits[:, :-1].argmax(dim=1)
    rows, columns = torch.arange(logits.shape[0]), torch.arange(logits.shape[1] - 1)

    def label_surest(_: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        best, best_labels = scores.max(dim=1)
        winner = best.argmax(dim=0)
        label = best_labels[winner]
        boxes = class_boxes[:, label]
        overlaps = convention.iou(boxes[winner], boxes) >= threshold
        loses = overlaps[:, None] & (columns == label) & (scores >= 0)
        scores = (scores - 2 * loses).masked_fill((rows == winner)[:, None], -4)
        return scores, torch.where(rows == winner, label, labels)

    scores = logits.softmax(dim=1)[:, :-1].double()
    return repeat(logits.shape[0], label_surest, scores, torch.zeros_like(rows))[1]


class OwlFinder(nn.Module):
    """OWL-ViT's vision tower and heads for fixed names, with the filters of `Detector`.

    Args:
        detector: has the network, and its thresholds.
        classes: the C names to look for. Their embeddings become constants of the graph.
        max_boxes: the most objects to keep.
    """

    order: Tensor
    queries: Tensor

    def __init__(self, detector: OwlDetector, classes: Sequence[str], max_boxes: int) -> None:
        super().__init__()
        self.detector, self.network, self.max_boxes = detector, detector.model, max_boxes
        order = alphabetical(classes)
        self.names = [classes[index] for index in order]
        self.register_buffer("order", torch.tensor(order))
        self.register_buffer("queries", detector.embed(self.names))
        detector.embed(["object"])  # The rescoring asks for it, and the trace must not encode it.

    def forward(self, photo: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives (N, 4) boxes, (N,) labels and (N,) scores for an (H, W, 3) photo, best first."""
        detector, size = self.detector, size_of(photo)
        grid, _ = self.network.image_embedder(self._pixel_values(photo))
        patches = grid.flatten(1, 2)
        by_name = detector._logits(patches, self.queries)
        logits, columns = detector._rescored(by_name, self.names, patches)
        frame = size.flip(0).repeat(2).float()
        boxes = box_convert(self.network.box_predictor(patches, grid)[0], "cxcywh", "xyxy") * frame
        boxes = boxes.clamp(min=0).minimum(frame)
        labels, scores = self.order[columns], logits.sigmoid()

        sides = boxes[:, 2:] - boxes[:, :2]
        if detector.calibration is not None:
            scores = detector.calibration(scores, sides.prod(dim=1) / (size[0] * size[1]))
        scores = scores * ((sides > 0).all(dim=1) & (scores >= detector.min_score))
        # Boxes of other names are moved apart, as torchvision does it.
        apart = boxes + (labels * (boxes.max() + 1))[:, None]
        for corners, iou in (apart, detector.same_name_iou), (boxes, detector.any_name_iou):
            scores = scores * survivors(corners[:, None], scores[:, None], iou, 0)[:, 0]
        kept = _best(scores, self.max_boxes)
        kept = kept[scores[kept] > 0]
        return boxes[kept], labels[kept], scores[kept]

    def _pixel_values(self, photo: Tensor) -> Tensor:
        """Does as `as_picture` and the image processor, and gives (1, 3, side, side)."""
        processor, sides = self.detector.image_processor, size_of(photo)
        longest = doubles(sides.max())
        shrink = (doubles(_MAX_SIDE) / longest).clamp(max=1)
        shortest = (longest * shrink / _MAX_ASPECT).clamp(min=_MIN_SIDE)
        sides = (sides.double() * shrink).maximum(shortest).round().long()
        photo = resize_photo(photo, sides, "bicubic")
        square = torch.tensor([processor.size["height"], processor.size["width"]])
        photo = resize_photo(photo, square, "bicubic", as_torch=True)
        mean, std = torch.tensor([processor.image_mean, processor.image_std]) * 255
        return ((photo.float() - mean) / std).permute(2, 0, 1)[None]
