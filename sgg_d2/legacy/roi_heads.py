"""The published detector's second stage, under a relation head and on its own."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, FastRCNNOutputLayers, StandardROIHeads
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Instances
from torch import Tensor

from sgg_d2.legacy.boxes import INCLUSIVE, narrowed, widened
from sgg_d2.modeling.nms import DETECTION_FILTER_REGISTRY, OnePerProposalFilter
from sgg_d2.modeling.roi_heads import adopt_box_convention

_MAX_PER_CLASS = 300


@DETECTION_FILTER_REGISTRY.register()
class LegacyFilter(OnePerProposalFilter):
    """Also caps each class, in proposal order, and keeps all that tie for the last place."""

    def survivors(self, scores: Tensor, class_boxes: Tensor) -> Tensor:
        survives = super().survivors(scores, class_boxes)
        return survives & (survives.cumsum(dim=0) <= _MAX_PER_CLASS)

    def best(self, scores: Tensor) -> Tensor:
        best = super().best(scores)
        return (scores >= scores[best].min()).nonzero()[:, 0] if len(best) else best


class _InclusiveOutputLayers(FastRCNNOutputLayers):
    def inference(
        self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> tuple[list[Instances], list[Tensor]]:
        sizes = [each.image_size for each in proposals]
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
    """For training and testing the detector alone, with MODEL.BOX_CONVENTION InclusiveBoxes."""

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        parts = super()._init_box_head(cfg, input_shape)
        parts["box_predictor"] = _InclusiveOutputLayers(cfg, parts["box_head"].output_shape)
        return adopt_box_convention(parts, cfg, input_shape)

    def label_and_sample_proposals(
        self, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        sampled = super().label_and_sample_proposals(
            [_convert_boxes(each, widened) for each in proposals],
            [_convert_boxes(each, widened) for each in targets],
        )
        return [_convert_boxes(each, narrowed) for each in sampled]


def _convert_boxes(instances: Instances, convert: Any) -> Instances:
    fields = instances.get_fields()
    boxes = {
        name: convert(fields[name]) for name in ("proposal_boxes", "gt_boxes") if name in fields
    }
    return Instances(instances.image_size, **fields | boxes)
