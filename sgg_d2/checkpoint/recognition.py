"""Infers the config of a checkpoint of the reference implementation from its keys and shapes."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.checkpoint.reference_keys import CONTEXT, PREDICTOR, RELATION
from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.errors import InputError, abridged
from sgg_d2.structures import Task

logger = logging.getLogger(__name__)

IMPORTABLE = "MOTIFS, VCTree, causal predictor, Transformer, IMP, VTransE, PE-Net"
_DEPTH_BY_THIRD_STAGE = {6: 50, 23: 101, 36: 152}
_STEM = "backbone.body.stem.conv1.weight"
# The keys that only one network has, and how its configs are called. MOTIFS has none.
_MARKS = {
    CONTEXT + "context_obj.": "transformer",
    CONTEXT + "node_gru.": "imp",
    CONTEXT + "pred_layer.": "vtranse",
    PREDICTOR + "logit_scale": "penet",
    CONTEXT + "score_": "vctree",
}


class _LayerSizes:
    """Looks up the size of a layer's weight along an axis, and refuses a file without it."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def __call__(self, layer: str, axis: int = 0) -> int:
        key = f"{layer}.weight"
        if key not in self.weights or self.weights[key].ndim <= axis:
            raise InputError(f"is no {IMPORTABLE} or detector\n  missing: {key}")
        return self.weights[key].shape[axis]

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.weights)

    def count(self, prefix: str) -> int:
        """Returns how many numbered layers stand under a prefix."""
        found = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in self.weights)
        return 1 + max((int(match[1]) for match in found if match), default=-1)


def recognize(
    weights: Mapping[str, Tensor], task: Task | None, opts: Sequence[Any] = ()
) -> CfgNode:
    """Returns the shipped config that fits a reference checkpoint, with the sizes of its weights.

    Args:
        weights: the state dictionary, under the reference's keys.
        task: what its relation head was trained for. It may be None for a detector alone.
        opts: KEY VALUE pairs, for settings that leave no trace in the weights.
    """
    if _STEM not in weights:
        raise InputError(
            "is not a Faster R-CNN on a ResNet from Scene-Graph-Benchmark or its DLFE fork: "
            f"it has no {_STEM}, and its keys are {abridged(weights, 3)}"
        )
    size = _LayerSizes(weights)
    settings = _detector_settings(size)
    if size.has(RELATION):
        if task is None:
            raise InputError("does not record its task; give --task predcls, sgcls or sgdet")
        network = next((name for mark, name in _MARKS.items() if size.has(mark)), "motifs")
        is_causal = size.has(PREDICTOR + "vis_compress") and network != "vtranse"
        is_gated = size.has(PREDICTOR + "ctx_gate_fc") and (is_causal or network == "vtranse")
        name = "causal_" * is_causal + network + "_gate" * is_gated + f"_{task.value}"
        head = _feature_settings(size) | predictor_settings(weights, network)
        settings |= {f"RELATION_HEAD.{key}": value for key, value in head.items()}
    else:
        name = "faster_rcnn"
    found = [part for key, value in settings.items() for part in (f"MODEL.{key}", value)]
    cfg = load_config(SHIPPED_CONFIGS / "vg150" / f"{name}_X_101_FPN.yaml", [*found, *opts])
    if name.startswith("transformer"):
        logger.info(
            "The weights do not tell MODEL.RELATION_HEAD.ATTENTION_HEADS, which is taken to be %d.",
            cfg.MODEL.RELATION_HEAD.ATTENTION_HEADS,
        )
    return cfg


def _detector_settings(size: _LayerSizes) -> dict[str, Any]:
    num_blocks = size.count("backbone.body.layer3")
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


def _feature_settings(size: _LayerSizes) -> dict[str, Any]:
    first_layer = RELATION + "box_feature_extractor.fc6"
    masks = RELATION + "union_feature_extractor.rect_conv"
    pooled_area = size(first_layer, axis=1) // size("backbone.fpn.fpn_layer1")
    return {
        "POOLER_RESOLUTION": math.isqrt(pooled_area),
        "FEATURE_DIM": size(first_layer),
        "MASK_CHANNELS": size(f"{masks}.0"),
        "UNION_CHANNELS": size(f"{masks}.4"),
    }


def predictor_settings(weights: Mapping[str, Tensor], network: str) -> dict[str, Any]:
    """Returns the sizes of a predictor's weights, as keys of MODEL.RELATION_HEAD.

    Args:
        weights: the state dictionary, under the reference's keys.
        network: "motifs", "vctree", "transformer", "imp", "vtranse" or "penet".
    """
    size = _LayerSizes(weights)
    projected = size(PREDICTOR + "up_dim") if size.has(PREDICTOR + "up_dim") else 0
    if network == "imp":
        return {
            "NUM_PREDICATES": size(CONTEXT + "rel_fc") - 1,
            "HIDDEN_DIM": size(CONTEXT + "obj_unary"),
            "UNION_PROJECTION_DIM": projected,
        }
    if network == "penet":
        return {
            "NUM_PREDICATES": size(PREDICTOR + "rel_embed") - 1,
            "EMBEDDING_DIM": size(PREDICTOR + "rel_embed", axis=1),
            "POSITION_DIMS": [size(PREDICTOR + "pos_embed.0"), size(PREDICTOR + "pos_embed.2")],
            "HIDDEN_DIM": size(PREDICTOR + "lin_obj_cyx"),
            "PROTOTYPES.DIM": size(PREDICTOR + "linear_sub"),
        }
    is_transformer = network == "transformer"
    positions = (
        ("bbox_embed.0", "bbox_embed.3") if is_transformer else ("pos_embed.0", "pos_embed.2")
    )
    outputs = ("ctx_compress", 0) if is_transformer else ("freq_bias.obj_baseline", 1)
    settings = {
        "NUM_PREDICATES": size(PREDICTOR + outputs[0], axis=outputs[1]) - 1,
        "EMBEDDING_DIM": size(CONTEXT + "obj_embed1", axis=1),
        "POSITION_DIMS": [size(CONTEXT + layer) for layer in positions],
        "HIDDEN_DIM": size(PREDICTOR + "post_emb", axis=1),
    }
    if network == "vctree":
        settings["TREE_INPUT_DIM"] = size(CONTEXT + "obj_reduce")
    if is_transformer:
        first = CONTEXT + "context_obj.layer_stack.0."
        settings |= {
            "FREQUENCY_BIAS.ENABLED": size.has(PREDICTOR + "freq_bias"),
            "UNION_PROJECTION_DIM": projected,
            "TRANSFORMER.OBJECT_LAYERS": size.count(CONTEXT + "context_obj.layer_stack"),
            "TRANSFORMER.EDGE_LAYERS": size.count(CONTEXT + "context_edge.layer_stack"),
            "TRANSFORMER.KEY_DIM": size(first + "slf_attn.w_ks"),
            "TRANSFORMER.VALUE_DIM": size(first + "slf_attn.w_vs"),
            "TRANSFORMER.INNER_DIM": size(first + "pos_ffn.w_1"),
        }
    return settings
