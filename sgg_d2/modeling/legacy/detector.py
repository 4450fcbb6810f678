"""The anchors, RPN, detection filter and ROI heads of the published detector."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    ANCHOR_GENERATOR_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_HEADS_REGISTRY,
    FastRCNNOutputLayers,
    StandardROIHeads,
)
from detectron2.modeling.anchor_generator import BufferList, DefaultAnchorGenerator
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Boxes, Instances
from torch import Tensor

from sgg_d2.layers.nms import OnePerProposalFilter, exact_batched_nms
from sgg_d2.modeling.legacy.boxes import INCLUSIVE, narrowed, widened
from sgg_d2.modeling.roi_heads import adopt_box_convention
from sgg_d2.registry import DETECTION_FILTER_REGISTRY


def rounded_anchors(stride: int, sizes: Sequence[float], ratios: Sequence[float]) -> Tensor:
    """Returns the (A, 4) anchors around the first cell of a map, one for each ratio and size.

    Their sides are rounded at the size of one cell, and then enlarged.
    """
    sides = []
    for ratio in ratios:
        width = round(stride / math.sqrt(ratio))
        sides += [(width * size / stride, round(width * ratio) * size / stride) for size in sizes]
    reach = (torch.tensor(sides) - 1) / 2
    return (stride - 1) / 2 + torch.cat([-reach, reach], dim=1)


@ANCHOR_GENERATOR_REGISTRY.register()
class LegacyAnchorGenerator(DefaultAnchorGenerator):
    """Places `rounded_anchors` on each level."""

    def _calculate_anchors(self, sizes: Sequence[Any], aspect_ratios: Sequence[Any]) -> BufferList:
        levels = zip(self.strides, sizes, aspect_ratios, strict=True)
        return BufferList([rounded_anchors(*level) for level in levels])


@PROPOSAL_GENERATOR_REGISTRY.register()
class LegacyRPN(RPN):
    """An RPN with inclusive boxes, which keeps proposals that clipping has left without extent."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        transform = INCLUSIVE.transform_class(cfg.MODEL.RPN.BBOX_REG_WEIGHTS)
        return super().from_config(cfg, input_shape) | {"box2box_transform": transform}

    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        # The image grows with the boxes, so that the same anchors cross its border.
        targets = [
            Instances(tuple(side + 1 for side in gt.image_size), gt_boxes=widened(gt.gt_boxes))
            for gt in gt_instances
        ]
        labels, matched = super().label_and_sample_anchors(list(map(widened, anchors)), targets)
        return labels, [INCLUSIVE.from_continuous(boxes) for boxes in matched]

    @torch.no_grad()
    def predict_proposals(
        self,
        anchors: list[Boxes],
        objectness_logits: list[Tensor],
        anchor_deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        """Returns each image's proposals from each level's (B, A) logits and (B, A, 4) deltas."""
        levels = list(zip(anchors, objectness_logits, anchor_deltas, strict=True))
        return [self._propose(levels, image, size) for image, size in enumerate(image_sizes)]

    def _propose(
        self, outputs: Sequence[tuple[Boxes, Tensor, Tensor]], image: int, size: tuple[int, int]
    ) -> Instances:
        """Decodes the best anchors of each level of one image, and keeps the best NMS survivors."""
        candidates = []
        for level, (anchors, logits, deltas) in enumerate(outputs):
            scores = logits[image].float()
            best = _best(scores, self.pre_nms_topk[self.training])
            levels = torch.full_like(best, level)
            candidates.append((deltas[image, best], anchors.tensor[best], scores[best], levels))
        deltas, sources, logits, levels = map(torch.cat, zip(*candidates, strict=True))
        boxes = INCLUSIVE.clip(self.box2box_transform.apply_deltas(deltas, sources), size)
        limits = self.nms_thresh, self.post_nms_topk[self.training]
        best = best_survivors(INCLUSIVE.to_continuous(boxes), logits, levels, *limits)
        return Instances(size, proposal_boxes=Boxes(boxes[best]), objectness_logits=logits[best])


def best_survivors(
    boxes: Tensor, logits: Tensor, levels: Tensor, threshold: float, count: int
) -> Tensor:
    """Returns the indices of the `count` best boxes that survive NMS in their levels, best first.

    Only a better box can suppress a box. So the best few are tried first, and if enough of them
    survive, the rest need not be compared at all.

    Args:
        boxes: (R, 4) with continuous corners.
        logits, levels: (R,) the objectness and the pyramid level of each.
        threshold: the IoU above which a box is suppressed.
        count: the most indices to return.
    """
    # A GPU compares more boxes at little cost, and has to be waited for in each try.
    order, num_tried = _best(logits, len(logits)), max((2 if boxes.is_cpu else 6) * count, 1)
    while True:
        tried = order[:num_tried]
        kept = exact_batched_nms(boxes[tried], logits[tried], levels[tried], threshold)
        survivors = tried[kept.sort().values]  # torchvision may reorder equal logits.
        if len(survivors) >= count or num_tried >= len(order):
            return survivors[:count]
        num_tried *= 3


def _best(logits: Tensor, count: int) -> Tensor:
    return logits.argsort(descending=True, stable=True)[:count]


_MAX_PER_CLASS = 300


@DETECTION_FILTER_REGISTRY.register()
class LegacyFilter(OnePerProposalFilter):
    """Also caps each class at 300, in proposal order, and keeps all that tie for the last place."""

    def survivors(self, scores: Tensor, class_boxes: Tensor) -> Tensor:
        survives = super().survivors(scores, class_boxes)
        return survives & (survives.cumsum(dim=0) <= _MAX_PER_CLASS)

    def best(self, scores: Tensor) -> Tensor:
        best = super().best(scores)
        return (scores >= scores[best].min()).nonzero()[:, 0] if len(best) else best


class _InclusiveOutputLayers(FastRCNNOutputLayers):
    """Clips and suppresses the box head's detections as inclusive boxes."""

    def inference(
        self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> tuple[list[Instances], list[Tensor]]:
        sizes = [image.image_size for image in proposals]
        boxes = [
            INCLUSIVE.to_continuous(INCLUSIVE.clip(decoded.unflatten(1, (-1, 4)), size)).flatten(1)
            for decoded, size in zip(self.predict_boxes(predictions, proposals), sizes, strict=True)
        ]
        limits = self.test_score_thresh, self.test_nms_thresh, self.test_topk_per_image
        results, kept = fast_rcnn_inference(
            boxes, self.predict_probs(predictions, proposals), sizes, *limits
        )
        for result in results:
            result.pred_boxes = narrowed(result.pred_boxes)
        return results, kept


@ROI_HEADS_REGISTRY.register()
class LegacyROIHeads(StandardROIHeads):
    """Trains and tests the detector alone, with MODEL.BOX_CONVENTION InclusiveBoxes."""

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        parts = super()._init_box_head(cfg, input_shape)
        parts["box_predictor"] = _InclusiveOutputLayers(cfg, parts["box_head"].output_shape)
        return adopt_box_convention(parts, cfg, input_shape)

    def label_and_sample_proposals(
        self, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        sampled = super().label_and_sample_proposals(
            [_convert_boxes(image, widened) for image in proposals],
            [_convert_boxes(target, widened) for target in targets],
        )
        return [_convert_boxes(image, narrowed) for image in sampled]


def _convert_boxes(instances: Instances, convert: Any) -> Instances:
    fields = instances.get_fields()
    boxes = {name: convert(fields[name]) for name in fields.keys() & {"proposal_boxes", "gt_boxes"}}
    return Instances(instances.image_size, **fields | boxes)
