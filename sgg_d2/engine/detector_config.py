"""Works out the config of a detector that was built without one, as under a LazyConfig.

A checkpoint cannot store the LazyConfig itself, because loading that would run code.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import Tensor, nn

from sgg_d2.checkpoint.models import SkippingRandomStart
from sgg_d2.config import config_from_text

# The name in a config of each class of normalisation layer.
_NORMS = {
    "NoneType": "",
    "FrozenBatchNorm2d": "FrozenBN",
    "BatchNorm2d": "BN",
    "SyncBatchNorm": "SyncBN",
    "NaiveSyncBatchNorm": "naiveSyncBN_N",
    "GroupNorm": "GN",
}
# Parts of the names of those attributes of detectron2's modules that no prediction depends on.
_FOR_TRAINING = ("train", "loss", "batch_size", "fraction", "boundary", "smooth_l1", "append_gt")


def config_of(model: nn.Module, head_config: CfgNode) -> CfgNode | None:
    """Returns a config that builds the same model, or None if none is found.

    It finds those of R-CNNs on a ResNet with an FPN. The result is checked by building it.

    Args:
        head_config: the config that the model's relation head was built from.
    """
    # Any other kind of model lacks an attribute, or has a value that no config takes.
    with suppress(AttributeError, LookupError, ValueError, AssertionError):
        opts = [part for pair in _settings_of(model).items() for part in pair]
        cfg = config_from_text(head_config.dump(), [*opts, "MODEL.DEVICE", "cpu"])
        with torch.random.fork_rng([]), SkippingRandomStart():
            rebuilt = build_model(cfg)
        if list(_outline(rebuilt)) == list(_outline(model)):
            return cfg
    return None


def _settings_of(model: Any) -> dict[str, Any]:
    resnet, rpn, heads = model.backbone.bottom_up, model.proposal_generator, model.roi_heads
    block, lateral, box_head = resnet.res3[0], model.backbone.lateral_convs[0], heads.box_head
    cells = [cell[:, 2:] - cell[:, :2] for cell in rpn.anchor_generator.cell_anchors]
    rpn_convs = [x for x in rpn.rpn_head.conv.modules() if isinstance(x, nn.Conv2d)]
    settings = {
        "META_ARCHITECTURE": "SceneGraphRCNN",
        "PIXEL_MEAN": _rounded(model.pixel_mean),
        "PIXEL_STD": _rounded(model.pixel_std),
        "BACKBONE.NAME": "build_resnet_fpn_backbone",
        "BACKBONE.FREEZE_AT": 0,
        "RESNETS.DEPTH": {6: 50, 23: 101, 36: 152}[len(resnet.res4)],
        "RESNETS.NORM": _NORMS[type(block.conv1.norm).__name__],
        "RESNETS.STRIDE_IN_1X1": block.conv1.stride[0] > 1,
        "RESNETS.NUM_GROUPS": block.conv2.groups,
        "RESNETS.WIDTH_PER_GROUP": resnet.res2[0].conv2.in_channels // block.conv2.groups,
        "RESNETS.STEM_OUT_CHANNELS": resnet.stem.out_channels,
        "RESNETS.RES2_OUT_CHANNELS": block.in_channels,
        "RESNETS.OUT_FEATURES": list(resnet.output_shape()),
        "FPN.IN_FEATURES": list(model.backbone.in_features),
        "FPN.OUT_CHANNELS": lateral.out_channels,
        "FPN.NORM": _NORMS[type(lateral.norm).__name__],
        "ANCHOR_GENERATOR.SIZES": [_distinct(sides.prod(dim=1).sqrt()) for sides in cells],
        "ANCHOR_GENERATOR.ASPECT_RATIOS": [_distinct(sides[:, 1] / sides[:, 0]) for sides in cells],
        "ANCHOR_GENERATOR.OFFSET": rpn.anchor_generator.offset,
        "PROPOSAL_GENERATOR.MIN_SIZE": int(rpn.min_box_size),
        "RPN.IN_FEATURES": list(rpn.in_features),
        "RPN.CONV_DIMS": [conv.out_channels for conv in rpn_convs],
        "RPN.BBOX_REG_WEIGHTS": list(rpn.box2box_transform.weights),
        "RPN.PRE_NMS_TOPK_TEST": rpn.pre_nms_topk[False],
        "RPN.POST_NMS_TOPK_TEST": rpn.post_nms_topk[False],
        "RPN.NMS_THRESH": rpn.nms_thresh,
        "ROI_HEADS.NAME": "RelationHeads",
        "ROI_HEADS.IN_FEATURES": list(heads.box_in_features),
        "ROI_HEADS.SCORE_THRESH_TEST": heads.box_predictor.test_score_thresh,
        "ROI_HEADS.NMS_THRESH_TEST": heads.box_predictor.test_nms_thresh,
        "ROI_BOX_HEAD.NAME": type(box_head).__name__,
        "ROI_BOX_HEAD.NUM_FC": len(box_head.fcs),
        "ROI_BOX_HEAD.FC_DIM": box_head.output_shape.channels,
        "ROI_BOX_HEAD.BBOX_REG_WEIGHTS": list(heads.box_predictor.box2box_transform.weights),
        "MASK_ON": heads.mask_on,
        "KEYPOINT_ON": heads.keypoint_on,
    }
    for kind in ("box", "mask", "keypoint"):
        group = f"ROI_{kind.upper()}_HEAD."
        if pooler := getattr(heads, f"{kind}_pooler", None):
            settings[group + "POOLER_RESOLUTION"] = pooler.output_size[0]
            settings[group + "POOLER_SAMPLING_RATIO"] = pooler.level_poolers[0].sampling_ratio
        if convs := getattr(getattr(heads, f"{kind}_head", None), "conv_norm_relus", None):
            settings[group + "NUM_CONV"] = len(convs)
            settings[group + "CONV_DIM"] = convs[0].out_channels
            settings[group + "NORM"] = _NORMS[type(convs[0].norm).__name__]
    return {f"MODEL.{key}": value for key, value in settings.items()} | {
        "INPUT.FORMAT": model.input_format or "BGR",
        "TEST.DETECTIONS_PER_IMAGE": heads.box_predictor.test_topk_per_image,
    }


def _rounded(values: Tensor) -> list[float]:
    """Returns the numbers as they were typed, without the errors of float32."""
    return [float(f"{value:.6g}") for value in values.flatten().tolist()]


def _distinct(values: Tensor) -> list[float]:
    return list(dict.fromkeys(_rounded(values)))


def _outline(model: nn.Module) -> Iterator[object]:
    """Yields all in which two detectors can differ, apart from weights and training settings."""
    yield {key: value.shape for key, value in model.state_dict().items()}
    for name, module in model.named_modules():
        # In a config, the relation head pools as the box head does. In a LazyConfig it need not.
        if name and (not name.startswith("roi_heads.relation") or "pooler" in name):
            yield (
                type(module),
                {
                    key: list(value) if isinstance(value, Sequence) else value
                    for key, value in vars(module).items()
                    if _is_plain(value) and not any(word in key for word in _FOR_TRAINING)
                },
            )


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, Sequence) else [value]
    return all(isinstance(item, int | float | str) for item in items)
