"""Any convolutional model of the timm library as a detectron2 backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor, nn

from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils.imports import explain_missing_dependency


class TimmBackbone(Backbone):
    """Names its stages by stride, as detectron2's ResNet does: res2 has 4, res5 has 32.

    It takes images as the config normalises them and converts them to what the timm model was
    trained on, so choosing a model takes only its name. Batch norms keep their statistics.
    """

    input_scale: Tensor
    input_shift: Tensor

    def __init__(
        self,
        name: str,
        *,
        pretrained: bool,
        out_features: Sequence[str],
        input_format: str,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
    ) -> None:
        super().__init__()
        self.model = _create_model(name, pretrained, out_features)
        info = self.model.feature_info
        self._out_features = names = _stage_names(self.model)
        self._out_feature_channels = dict(zip(names, info.channels(), strict=True))
        self._out_feature_strides = dict(zip(names, info.reduction(), strict=True))

        self._to_rgb = [2, 1, 0] if input_format == "BGR" else [0, 1, 2]
        given_mean, given_std = torch.tensor([pixel_mean, pixel_std])[:, self._to_rgb, None, None]
        training = self.model.pretrained_cfg
        mean, std = 255 * torch.tensor([training["mean"], training["std"]])[..., None, None]
        self.register_buffer("input_scale", given_std / std, persistent=False)
        self.register_buffer("input_shift", (given_mean - mean) / std, persistent=False)

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):  # Detection batches are too small for them.
                module.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        stages = self.model(images[:, self._to_rgb] * self.input_scale + self.input_shift)
        return dict(zip(self._out_features, stages, strict=True))


def _create_model(name: str, pretrained: bool, out_features: Sequence[str]) -> Any:
    """The model up to the last stage that is wanted."""
    with explain_missing_dependency():
        import timm

    name = name.removeprefix("timm/")  # Its name on the Hugging Face Hub.

    def create(**options: Any) -> Any:
        try:
            return timm.create_model(name, features_only=True, **options)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{name} cannot be loaded: {error}") from None

    with located("MODEL.TIMM.NAME"):
        if not timm.is_model(name):
            raise unknown_name("timm model", name, timm.list_models())
        stages = _stage_names(create())
    with located("MODEL.TIMM.OUT_FEATURES"):
        for feature in out_features:
            if feature not in stages:
                raise unknown_name(f"stage of {name}", feature, stages)
    with located("MODEL.TIMM.NAME"):
        return create(pretrained=pretrained, out_indices=sorted(map(stages.index, out_features)))


def _stage_names(model: Any) -> list[str]:
    strides = model.feature_info.reduction()
    if len(set(strides)) < len(strides) or getattr(model, "output_fmt", "NCHW") != "NCHW":
        raise InputError("is not a convolutional model with stages of rising stride")
    return [f"res{stride.bit_length() - 1}" for stride in strides]


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return TimmBackbone(
        cfg.MODEL.TIMM.NAME,
        # A checkpoint replaces these weights anyway, and prediction must work offline.
        pretrained=cfg.MODEL.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS,
        out_features=cfg.MODEL.TIMM.OUT_FEATURES,
        input_format=cfg.INPUT.FORMAT,
        pixel_mean=cfg.MODEL.PIXEL_MEAN,
        pixel_std=cfg.MODEL.PIXEL_STD,
    )


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return FPN(
        bottom_up=build_timm_backbone(cfg, input_shape),
        in_features=cfg.MODEL.FPN.IN_FEATURES or cfg.MODEL.TIMM.OUT_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=LastLevelMaxPool(),
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
