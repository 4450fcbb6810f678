"""Wraps a convolutional model or a vision transformer of the timm library as a backbone.

For a vision transformer, set MODEL.TIMM.OUT_FEATURES and the head's IN_FEATURES to [last_feat]. It
serves given boxes, since an FPN needs maps of several strides, and detectron2's heads a stride that
is a power of two. Models without timm's `dynamic_img_size`, such as BEiT, are refused.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor, nn

from sgg_d2.config.conflicts import heads_against_patches, unequal_widths
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils.imports import explain_missing_dependency

VIT_FEATURE = "last_feat"  # As detectron2's own ViT calls it.


class TimmBackbone(Backbone):
    """Computes feature maps with a timm model, which is chosen by its name alone.

    The stages of a convolutional model are named by stride, as in detectron2's ResNet: "res2" has
    stride 4 and "res5" has 32. Its batch norms keep their statistics in training.

    A ViT has the one map "last_feat": the patch tokens of its last block, after its final norm.
    The stride is the patch size, and the position embedding is resampled to each input's size.

    Args:
        name: timm's name of the model, with or without "timm/" before it.
        pretrained: whether to download its weights.
        out_features: the names of the maps to return.
        input_format, pixel_mean, pixel_std: the channel order and the normalisation of the images
            that `forward` gets. They are converted to those that the model was trained with.

    Attributes:
        is_vit: whether the model is a vision transformer. Padding changes every token of one, so
            `SceneGraphRCNN` gives it one image at a time.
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
        self.model, stages = _create_model(name, pretrained, out_features)
        self.is_vit = VIT_FEATURE in stages
        self._out_features = list(stages)
        self._out_feature_channels = {key: stage["num_chs"] for key, stage in stages.items()}
        self._out_feature_strides = {key: stage["reduction"] for key, stage in stages.items()}

        self._to_rgb = [2, 1, 0] if input_format == "BGR" else [0, 1, 2]
        given_mean, given_std = torch.tensor([pixel_mean, pixel_std])[:, self._to_rgb, None, None]
        training = self.model.pretrained_cfg
        mean, std = 255 * torch.tensor([training["mean"], training["std"]])[..., None, None]
        self.register_buffer("input_scale", given_std / std, persistent=False)
        self.register_buffer("input_shift", (given_mean - mean) / std, persistent=False)

    @property
    def size_divisibility(self) -> int:
        """Makes detectron2 pad the input of a ViT to whole patches."""
        return self._out_feature_strides.get(VIT_FEATURE, 0)

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):  # Detection batches are too small for them.
                module.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Returns a (B, C, H / stride, W / stride) map by name for (B, 3, H, W) images."""
        images = images[:, self._to_rgb] * self.input_scale + self.input_shift
        if self.is_vit:
            _, (tokens,) = self.model.forward_intermediates(images, indices=1, norm=True)
            return {VIT_FEATURE: tokens}
        return dict(zip(self._out_features, self.model(images), strict=True))


def check_timm_name(name: str) -> None:
    """Raises an `InputError` unless timm has a model of this name. Nothing is built."""
    with explain_missing_dependency():
        import timm

    if not timm.is_model(name := name.removeprefix("timm/")):
        with located("MODEL.TIMM.NAME"):
            raise unknown_name("timm model", name, timm.list_models())


def _create_model(
    name: str, pretrained: bool, out_features: Sequence[str]
) -> tuple[Any, dict[str, Any]]:
    """Returns the model up to the last stage that is wanted, and timm's info on each output."""
    check_timm_name(name)
    import timm

    name = name.removeprefix("timm/")  # Its name on the Hugging Face Hub.

    def create(**options: Any) -> Any:
        try:
            return timm.create_model(name, **options)
        except (OSError, RuntimeError) as error:
            raise InputError(f"MODEL.TIMM.NAME: {name} cannot be loaded: {error}") from None

    extractor = create(features_only=True)
    stages = _stages(extractor)
    with located("MODEL.TIMM.OUT_FEATURES"):
        for feature in out_features:
            if feature not in stages:
                raise unknown_name(f"stage of {name}", feature, stages)
    if VIT_FEATURE in stages:  # With `features_only`, timm would drop the final norm.
        model = create(pretrained=pretrained, dynamic_img_size=True)
        model.prune_intermediate_layers(prune_head=True)
        return model, stages
    # timm counts among all of a model's stages, of which the default ones may leave some out.
    index_of = dict(zip(stages, extractor.feature_info.out_indices, strict=True))
    indices = sorted({index_of[feature] for feature in out_features})
    model = create(pretrained=pretrained, features_only=True, out_indices=indices)
    return model, _stages(model)


def _stages(extractor: Any) -> dict[str, Any]:
    """Returns timm's info on each output of a `features_only` model, under our name for it."""
    stages = extractor.feature_info.get_dicts()
    if hasattr(getattr(extractor, "model", None), "dynamic_img_size"):
        return {VIT_FEATURE: stages[-1]}
    by_name = {f"res{stage['reduction'].bit_length() - 1}": stage for stage in stages}
    if len(by_name) < len(stages) or getattr(extractor, "output_fmt", "NCHW") != "NCHW":
        raise InputError(
            "MODEL.TIMM.NAME: is not a convolutional model with stages of rising stride, "
            "nor a ViT that takes images of any size"
        )
    return by_name


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Builds the `TimmBackbone` that MODEL.TIMM describes."""
    backbone = TimmBackbone(
        cfg.MODEL.TIMM.NAME,
        # A checkpoint replaces these weights anyway, and prediction must work offline.
        pretrained=cfg.MODEL.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS,
        out_features=cfg.MODEL.TIMM.OUT_FEATURES,
        input_format=cfg.INPUT.FORMAT,
        pixel_mean=cfg.MODEL.PIXEL_MEAN,
        pixel_std=cfg.MODEL.PIXEL_STD,
    )
    widths = {name: shape.channels for name, shape in backbone.output_shape().items()}
    patches = heads_against_patches(cfg, backbone.size_divisibility)
    for message in (*patches, *unequal_widths(cfg, widths)):
        raise InputError(message)
    return backbone


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Builds a feature pyramid network on the stages of a convolutional `TimmBackbone`."""
    if VIT_FEATURE in cfg.MODEL.TIMM.OUT_FEATURES:
        raise InputError("a ViT has one map and an FPN needs several; use build_timm_backbone")
    return FPN(
        bottom_up=build_timm_backbone(cfg, input_shape),
        in_features=cfg.MODEL.FPN.IN_FEATURES or cfg.MODEL.TIMM.OUT_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=LastLevelMaxPool(),
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
