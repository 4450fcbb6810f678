"""Adds a relation head to a model that a detectron2 LazyConfig describes."""

from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import LazyCall
from detectron2.layers import ShapeSpec

from sgg_d2.config import config_from_text
from sgg_d2.modeling import RelationHead, RelationHeads, SceneGraphRCNN


def add_relations(model: Any, num_predicates: int, task: str = "sgdet", **settings: Any) -> None:
    """Adds a relation head to the lazy config of an FPN R-CNN, in place.

    The detector's weights keep their keys, so its checkpoints still load.

    Args:
        model: the `model` node of the config.
        num_predicates: the number of predicates, without background.
        task: "predcls", "sgcls" or "sgdet".
        settings: keys of MODEL.RELATION_HEAD in lower case, such as predictor="VCTree". They
            become `model.roi_heads.relation.settings`, where overrides can reach them.
    """
    model._target_ = SceneGraphRCNN
    heads = model.roi_heads
    heads._target_ = RelationHeads
    heads.task = task
    heads.relation = LazyCall(build_relation_head)(
        task="${..task}",
        num_classes="${..num_classes}",
        num_predicates=num_predicates,
        in_features="${..box_in_features}",
        scales="${..box_pooler.scales}",
        channels="${...backbone.out_channels}",
        settings=settings,
    )


def build_relation_head(
    *,
    task: str,
    num_classes: int,
    num_predicates: int,
    in_features: Sequence[str],
    scales: Sequence[float],
    channels: int,
    settings: Mapping[str, Any],
) -> RelationHead:
    """Builds the head that `add_relations` describes.

    The head keeps its config as `cfg`, from which `RelationSetupHook` makes that of checkpoints.

    Args:
        in_features: the names of the backbone outputs to pool from.
        scales: the size of each of them, relative to the image.
        channels: the number of channels that they all have.
    """
    keys = {"task": task, "num_predicates": num_predicates, "in_features": list(in_features)}
    opts: list[Any] = ["MODEL.ROI_HEADS.NUM_CLASSES", num_classes]
    for key, value in (keys | dict(settings)).items():
        opts += [f"MODEL.RELATION_HEAD.{key.upper()}", str(value)]
    shapes = {
        name: ShapeSpec(channels=channels, stride=round(1 / scale))
        for name, scale in zip(in_features, scales, strict=True)
    }
    cfg = config_from_text("{}", opts)
    head = RelationHead(cfg, shapes)
    head.cfg = cfg
    return head
