"""Tells from a config which parts its model has, without building it."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY
from fvcore.common.registry import Registry

from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY

RESNET_BACKBONES = (
    "build_resnet_backbone",
    "build_resnet_fpn_backbone",
    "build_retinanet_resnet_fpn_backbone",
)
TIMM_BACKBONES = ("build_timm_backbone", "build_timm_fpn_backbone")
# How many levels each backbone with an FPN adds above the coarsest stage.
FPN_BACKBONES = {
    "build_resnet_fpn_backbone": 1,
    "build_timm_fpn_backbone": 1,
    "build_retinanet_resnet_fpn_backbone": 2,
}
# Of any other backbone, such as a user's own, it is not known which keys it reads.
KNOWN_BACKBONES = (*RESNET_BACKBONES, *TIMM_BACKBONES, "build_tiny_backbone", "build_no_backbone")


def predicts_relations(cfg: CfgNode) -> bool:
    """Returns whether the config describes a scene graph model, and not only a detector."""
    return has_heads(cfg, "RelationHeads")


def has_heads(cfg: CfgNode, name: str) -> bool:
    """Returns whether MODEL.ROI_HEADS.NAME is the class `name` or a subclass of it."""
    return _is_a(ROI_HEADS_REGISTRY, cfg.MODEL.ROI_HEADS.NAME, name)


def has_architecture(cfg: CfgNode, name: str) -> bool:
    """Returns whether MODEL.META_ARCHITECTURE is the class `name` or a subclass of it."""
    return _is_a(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE, name)


def has_rpn(cfg: CfgNode) -> bool:
    """Returns whether the model is an R-CNN that builds a proposal generator."""
    is_off = has_architecture(cfg, "SceneGraphRCNN") and not cfg.MODEL.DETECTOR_ON
    is_given = cfg.MODEL.PROPOSAL_GENERATOR.NAME == "PrecomputedProposals"
    return has_architecture(cfg, "GeneralizedRCNN") and not is_off and not is_given


def has_box_head(cfg: CfgNode) -> bool:
    """Returns whether the model is an R-CNN with the box head of MODEL.ROI_BOX_HEAD.NAME."""
    is_off = predicts_relations(cfg) and not cfg.MODEL.DETECTOR_ON
    is_standard = has_architecture(cfg, "GeneralizedRCNN") and has_heads(cfg, "StandardROIHeads")
    return is_standard and not is_off


def has_box_classifier(cfg: CfgNode) -> bool:
    """Returns whether a scene graph model has a box classifier in the place of a box head."""
    return has_relation_predictor(cfg) and cfg.MODEL.BOX_CLASSIFIER.ENABLED


def pools_regions(cfg: CfgNode) -> bool:
    """Returns whether a relation head or a topic head pools from the backbone's maps."""
    head = cfg.MODEL.RELATION_HEAD
    if not predicts_relations(cfg):
        return False
    if "TOPIC" in cfg:
        return bool(head.IN_FEATURES)
    return getattr(RELATION_PREDICTOR_REGISTRY.get(head.PREDICTOR), "reads_pixels", False)


def needs_pixels_with_labels(cfg: CfgNode) -> bool:
    """Returns whether the model needs an image even if it is given boxes and their labels."""
    # Of another architecture, a subclass of ours included, it is not known what it reads.
    is_ours = cfg.MODEL.META_ARCHITECTURE in ("SceneGraphRCNN", "GeneralizedRCNN")
    if not (is_ours and has_relation_predictor(cfg)):
        return True
    predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)
    return getattr(predictor, "reads_pixels", True) or cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON


def tests_on_pixels(cfg: CfgNode) -> bool:
    """Returns whether the model needs the images of the data that it is tested on."""
    return needs_pixels_with_labels(cfg) or cfg.MODEL.RELATION_HEAD.TASK != "predcls"


def trains_on_pixels(cfg: CfgNode) -> bool:
    """Returns whether training steps need images. A box classifier is fitted before them."""
    if has_box_classifier(cfg) and not needs_pixels_with_labels(cfg):
        predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)
        return predictor.classifies_objects and tests_on_pixels(cfg)
    return tests_on_pixels(cfg)


def has_our_predictor(cfg: CfgNode) -> bool:
    """Returns whether the predictor is this package's, of which it is known what it reads."""
    name, known = cfg.MODEL.RELATION_HEAD.PREDICTOR, RELATION_PREDICTOR_REGISTRY
    return name in known and known.get(name).__module__.startswith("sgg_d2.")


def predictor_reads_words(cfg: CfgNode) -> bool:
    """Returns whether the predictor may have a use for word vectors."""
    name, known = cfg.MODEL.RELATION_HEAD.PREDICTOR, RELATION_PREDICTOR_REGISTRY
    return name not in known or getattr(known.get(name), "reads_word_vectors", True)


def backbone_stages(cfg: CfgNode) -> list[str] | None:
    """Returns the names of the backbone's maps before any FPN, or None if they are not known."""
    model = cfg.MODEL
    if model.BACKBONE.NAME in RESNET_BACKBONES:
        return list(model.RESNETS.OUT_FEATURES)
    if model.BACKBONE.NAME in TIMM_BACKBONES:
        return list(model.TIMM.OUT_FEATURES)
    if model.BACKBONE.NAME == "build_tiny_backbone":
        return [f"res{depth + 1}" for depth in range(len(model.TINY_BACKBONE.CHANNELS))]
    return [] if model.BACKBONE.NAME == "build_no_backbone" else None


def fpn_inputs(cfg: CfgNode) -> list[str]:
    """Returns the names of the stages that the backbone's FPN is built on."""
    is_timm = cfg.MODEL.BACKBONE.NAME in TIMM_BACKBONES
    return list(cfg.MODEL.FPN.IN_FEATURES or (cfg.MODEL.TIMM.OUT_FEATURES if is_timm else ()))


def backbone_outputs(cfg: CfgNode) -> list[str] | None:
    """Returns the names of the maps that the heads can read, or None if they are not known."""
    if cfg.MODEL.BACKBONE.NAME not in FPN_BACKBONES:
        return backbone_stages(cfg)
    if not (levels := levels_of(fpn_inputs(cfg))):
        return None
    top = levels[-1] + FPN_BACKBONES[cfg.MODEL.BACKBONE.NAME]
    return [f"p{level}" for level in range(levels[0], top + 1)]


def output_widths(cfg: CfgNode) -> dict[str, int]:
    """Returns the channels of each output of a backbone without an FPN, if the config tells."""
    model = cfg.MODEL
    if model.BACKBONE.NAME == "build_resnet_backbone":
        return {f"res{2 + n}": model.RESNETS.RES2_OUT_CHANNELS * 2**n for n in range(4)}
    if model.BACKBONE.NAME == "build_tiny_backbone":
        return {f"res{n}": x for n, x in enumerate(model.TINY_BACKBONE.CHANNELS, start=1)}
    return {}


def levels_of(names: list[str]) -> list[int] | None:
    """Returns 3 for "res3" or "p3", and so on, or None if a map has another kind of name."""
    numbers = [name.removeprefix("res").removeprefix("p") for name in names]
    return list(map(int, numbers)) if all(map(str.isdecimal, numbers)) else None


def _is_a(registry: Registry, name: str, base: str) -> bool:
    found = registry.get(name) if name in registry else None
    return isinstance(found, type) and issubclass(found, registry.get(base))


def has_relation_predictor(cfg: CfgNode) -> bool:
    """Returns whether the model scores predicates, as neither a detector nor a topic model does."""
    return predicts_relations(cfg) and "TOPIC" not in cfg
