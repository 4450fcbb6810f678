"""Recognises a reference checkpoint's model from its keys and shapes."""

import math
import re
from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.errors import InputError, abridged
from sgg_d2.legacy.keys import CONTEXT, PREDICTOR, RELATION
from sgg_d2.structures import Task

_DEPTH_BY_THIRD_STAGE = {6: 50, 23: 101, 36: 152}
_STEM = "backbone.body.stem.conv1.weight"


class _Sizes:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def __call__(self, layer: str, axis: int = 0) -> int:
        key = f"{layer}.weight"
        if key not in self.weights or self.weights[key].ndim <= axis:
            raise InputError(
                f"is no MOTIFS, VCTree, causal predictor or detector\n  missing: {key}"
            )
        return self.weights[key].shape[axis]

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.weights)


def recognize(weights: Mapping[str, Tensor], task: Task | None) -> CfgNode:
    """The shipped config for these weights, with their sizes."""
    if _STEM not in weights:
        raise InputError(
            "is not a Faster R-CNN on a ResNet from Scene-Graph-Benchmark or its DLFE fork: "
            f"it has no {_STEM}, and its keys are {abridged(weights, 3)}"
        )
    size = _Sizes(weights)
    settings = _detector_settings(size)
    if size.has(RELATION):
        if task is None:
            raise InputError("does not record its task; give --task predcls, sgcls or sgdet")
        context = "VCTree" if size.has(CONTEXT + "score_") else "MOTIFS"
        variant = "causal_" if size.has(PREDICTOR + "vis_compress") else ""
        name = f"{variant}{context.lower()}_{task.value}"
        head = _relation_settings(size, context)
        settings |= {f"RELATION_HEAD.{key}": value for key, value in head.items()}
    else:
        name = "faster_rcnn"
    opts = [part for key, value in settings.items() for part in (f"MODEL.{key}", value)]
    return load_config(SHIPPED_CONFIGS / "vg150" / f"{name}_X_101_FPN.yaml", opts)


def _detector_settings(size: _Sizes) -> dict[str, Any]:
    blocks = [re.match(r"backbone\.body\.layer3\.(\d+)\.", key) for key in size.weights]
    num_blocks = 1 + max((int(found[1]) for found in blocks if found), default=-1)
    if num_blocks not in _DEPTH_BY_THIRD_STAGE:
        raise InputError(
            f"has {num_blocks} blocks in backbone.body.layer3, unlike a ResNet-50, 101 or 152"
        )
    first_block = "backbone.body.layer1.0"
    width_per_group = size(f"{first_block}.conv2", axis=1)
    num_groups = size(f"{first_block}.conv2") // width_per_group
    channels = size("backbone.fpn.fpn_layer1")
    first_layer = "roi_heads.box.feature_extractor.fc6"
    return {
        "RESNETS.DEPTH": _DEPTH_BY_THIRD_STAGE[num_blocks],
        "RESNETS.NUM_GROUPS": num_groups,
        "RESNETS.WIDTH_PER_GROUP": width_per_group,
        # The weights cannot tell. The reference's configs have it so for ResNets, not ResNeXts.
        "RESNETS.STRIDE_IN_1X1": num_groups == 1,
        "RESNETS.STEM_OUT_CHANNELS": size("backbone.body.stem.conv1"),
        "RESNETS.RES2_OUT_CHANNELS": size(f"{first_block}.conv3"),
        "FPN.OUT_CHANNELS": channels,
        "ROI_BOX_HEAD.FC_DIM": size(first_layer),
        "ROI_BOX_HEAD.POOLER_RESOLUTION": math.isqrt(size(first_layer, axis=1) // channels),
        "ROI_HEADS.NUM_CLASSES": size("roi_heads.box.predictor.cls_score") - 1,
    }


def _relation_settings(size: _Sizes, context: str) -> dict[str, Any]:
    first_layer, masks = (
        RELATION + "box_feature_extractor.fc6",
        RELATION + "union_feature_extractor.rect_conv",
    )
    settings = {
        "NUM_PREDICATES": size(PREDICTOR + "freq_bias.obj_baseline", axis=1) - 1,
        "POOLER_RESOLUTION": math.isqrt(
            size(first_layer, axis=1) // size("backbone.fpn.fpn_layer1")
        ),
        "FEATURE_DIM": size(first_layer),
        "MASK_CHANNELS": size(f"{masks}.0"),
        "UNION_CHANNELS": size(f"{masks}.4"),
        "EMBEDDING_DIM": size(CONTEXT + "obj_embed1", axis=1),
        "POSITION_DIMS": [size(CONTEXT + "pos_embed.0"), size(CONTEXT + "pos_embed.2")],
        "HIDDEN_DIM": size(PREDICTOR + "post_emb", axis=1),
    }
    if context == "VCTree":
        settings["TREE_INPUT_DIM"] = size(CONTEXT + "obj_reduce")
    return settings
