"""Adds a relation head to a model that a detectron2 LazyConfig describes.

Example:
    add_relations(model, num_predicates=50, task="sgdet", predictor="VCTree", feature_dim=1024)

There is then no `cfg`, so give `SceneGraphMapper` and `SceneGraphEvaluator` their explicit
arguments, and name the training data in the hook, as in `DLFEHook(["my_train"])`.

If the detector is an R-CNN on a ResNet-50, -101 or -152 with an FPN and the default box pooling,
the hook adds the names and an equivalent YAML config to what `PeriodicCheckpointer` saves, so that
`from_checkpoint` and the commands open it. That config resizes images to 800 by at most 1333
pixels. If your loader does not, pass INPUT.MIN_SIZE_TEST and INPUT.MAX_SIZE_TEST as `opts`. For any
other detector the hook warns, and the checkpoint loads with `DetectionCheckpointer`.
"""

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
