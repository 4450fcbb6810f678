"""Finds settings that are possible one by one, but not together.

Each function yields a message for every conflict of one kind. It may rely on the rules of
`ranges.py`, and on the functions before it having found nothing.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter

from detectron2.config import CfgNode

from sgg_d2.config import parts
from sgg_d2.errors import MAX_PIXELS, unknown_name
from sgg_d2.registry import DEBIASING_REGISTRY, RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task

SIGMOID_KEY = "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE"
SIGMOID_REFUSAL = (
    f"{SIGMOID_KEY} is not supported: objects are found and labelled by a softmax over the box "
    "head's classes. Use a detector that was trained without it"
)


def labels_by_softmax(cfg: CfgNode) -> bool:
    """Returns whether a relation head takes its objects' labels from the box head's softmax."""
    is_given = cfg.MODEL.RELATION_HEAD.TASK == "predcls"
    return parts.predicts_relations(cfg) and parts.has_box_head(cfg) and not is_given


def _architecture(cfg: CfgNode) -> Iterator[str]:
    model, relates = cfg.MODEL, parts.predicts_relations(cfg)
    name = f"MODEL.META_ARCHITECTURE {model.META_ARCHITECTURE}"
    if parts.has_architecture(cfg, "SceneGraphRCNN") and not relates:
        yield f"{name} needs MODEL.ROI_HEADS.NAME RelationHeads"
    if relates and model.META_ARCHITECTURE in ("RetinaNet", "ProposalNetwork", "SemanticSegmentor"):
        yield f"{name} has no ROI heads, and so no relation head; use SceneGraphRCNN"
    is_topic = model.META_ARCHITECTURE == "TopicRCNN" or model.ROI_HEADS.NAME == "TopicROIHeads"
    if is_topic and "TOPIC" not in cfg:
        yield (
            "MODEL.META_ARCHITECTURE TopicRCNN and MODEL.ROI_HEADS.NAME TopicROIHeads need the "
            "keys under TOPIC; start from a topic config"
        )
    if labels_by_softmax(cfg) and model.ROI_BOX_HEAD.get("USE_SIGMOID_CE"):
        yield SIGMOID_REFUSAL


def _box_classifier(cfg: CfgNode) -> Iterator[str]:
    if not parts.has_box_classifier(cfg):
        return
    model, name = cfg.MODEL, "MODEL.BOX_CLASSIFIER.ENABLED"
    if model.DETECTOR_ON:
        yield f"{name} takes the place of the detector's box head; set MODEL.DETECTOR_ON False"
    if model.RELATION_HEAD.TASK == "sgdet":
        yield f"{name} labels given boxes, and finds none; set MODEL.RELATION_HEAD.TASK sgcls"
    if not parts.has_architecture(cfg, "SceneGraphRCNN"):
        yield f"{name} needs MODEL.META_ARCHITECTURE SceneGraphRCNN"
    if model.BOX_CLASSIFIER.PIXELS:
        names = model.ROI_HEADS.IN_FEATURES
        yield from _among("MODEL.ROI_HEADS.IN_FEATURES", names, parts.backbone_outputs(cfg))


def _predictor(cfg: CfgNode) -> Iterator[str]:
    """The relation predictor has to suit the task, the scoring and the options."""
    if not parts.has_relation_predictor(cfg):
        return
    head = cfg.MODEL.RELATION_HEAD
    name, predictor = head.PREDICTOR, RELATION_PREDICTOR_REGISTRY.get(head.PREDICTOR)
    tasks = getattr(predictor, "tasks", Task)
    # A box classifier stands in for the detector, whose labels such a predictor keeps in SGDet.
    keeps_labels = Task.SGDET in tasks and not getattr(predictor, "classifies_objects", True)
    if Task(head.TASK) not in tasks and not (keeps_labels and parts.has_box_classifier(cfg)):
        reason = "" if predictor.classifies_objects else ", since it has no object classifier"
        yield (
            f"{name} cannot do MODEL.RELATION_HEAD.TASK {head.TASK}{reason}; choose "
            + " or ".join(task.value for task in tasks)
        )
    # Another's predictor may read any key, and may not know its branches until it is built.
    if parts.has_our_predictor(cfg):
        if head.SCORING in _effects() and not predictor.has_branches:
            yield (
                f"{head.SCORING!r} scoring needs the Causal predictor or VTransE, not {name}: it "
                "takes apart the branches that only those have"
            )
        if head.CAUSAL_FUSION != "sum" and not predictor.has_branches:
            yield (
                f"MODEL.RELATION_HEAD.CAUSAL_FUSION {head.CAUSAL_FUSION} needs the Causal "
                f"predictor or VTransE: {name} has no branches to fuse"
            )
        if head.GBNET.KNOWLEDGE and name != "GBNet":
            yield f"MODEL.RELATION_HEAD.GBNET.KNOWLEDGE is for GBNet: {name} has no place for it"
    if hasattr(predictor, "misfits"):
        yield from predictor.misfits(cfg)


def _multi_label(cfg: CfgNode) -> Iterator[str]:
    """Our training methods are defined for a softmax, but for the one that only draws images."""
    if not (parts.has_relation_predictor(cfg) and cfg.MODEL.RELATION_HEAD.MULTI_LABEL):
        return
    ours = {x.name for _, x in DEBIASING_REGISTRY if x.__module__.startswith("sgg_d2.")}
    for name in cfg.MODEL.DEBIAS.TRAINING:
        if name in ours - {"resample"}:
            yield (
                f"MODEL.DEBIAS.TRAINING {name} changes the loss of one predicate a pair, and "
                "MODEL.RELATION_HEAD.MULTI_LABEL has another; leave one out, or use resample"
            )


def _effects() -> list[str]:
    return [x.name for _, x in DEBIASING_REGISTRY if getattr(x, "needs_branches", False)]


def _backbone(cfg: CfgNode) -> Iterator[str]:
    model, resnet = cfg.MODEL, cfg.MODEL.RESNETS
    for key in ("PIXEL_MEAN", "PIXEL_STD"):
        if len(model[key]) != 3 and parts.backbone_stages(cfg):
            yield f"MODEL.{key} must have a number for each of three channels"
    if len(model.PIXEL_MEAN) != len(model.PIXEL_STD):
        yield "MODEL.PIXEL_MEAN and MODEL.PIXEL_STD must be equally long"
    if model.BACKBONE.NAME in parts.RESNET_BACKBONES and resnet.DEPTH < 50:
        needed = {"RES2_OUT_CHANNELS": 64, "RES5_DILATION": 1, "NUM_GROUPS": 1}
        for key, value in (needed | {"DEFORM_ON_PER_STAGE": [False] * 4}).items():
            if resnet[key] != value:
                yield f"MODEL.RESNETS.DEPTH {resnet.DEPTH} needs MODEL.RESNETS.{key} {value}"


def _patches(cfg: CfgNode) -> Iterator[str]:
    """timm's name of a ViT tells its stride, as in "vit_small_patch14_dinov2"."""
    patch = re.search(r"_patch(\d+)", cfg.MODEL.TIMM.NAME)
    if patch and parts.backbone_outputs(cfg) == ["last_feat"]:
        yield from heads_against_patches(cfg, int(patch[1]))
        if cfg.INPUT.PATCHES.COUNT and int(patch[1]) != cfg.INPUT.PATCHES.SIZE:
            yield f"INPUT.PATCHES.SIZE must be {patch[1]}, as the patches of MODEL.TIMM.NAME are"


def heads_against_patches(cfg: CfgNode, patch_size: int) -> Iterator[str]:
    """Yields a message for each of detectron2's heads that cannot pool at a ViT's stride."""
    for head in ("DETECTOR_ON", "MASK_ON", "KEYPOINT_ON"):
        if cfg.MODEL[head] and patch_size.bit_count() > 1:
            yield (
                f"MODEL.{head} must be False for a ViT with patches of {patch_size}: detectron2's "
                "heads need a power of two as stride"
            )


def _group_norms(cfg: CfgNode) -> Iterator[str]:
    """detectron2's "GN" always has 32 groups."""
    model = cfg.MODEL
    for group, width, is_built in (
        ("RESNETS", "STEM_OUT_CHANNELS", model.BACKBONE.NAME in parts.RESNET_BACKBONES),
        ("RESNETS", "RES2_OUT_CHANNELS", model.BACKBONE.NAME in parts.RESNET_BACKBONES),
        ("FPN", "OUT_CHANNELS", model.BACKBONE.NAME in parts.FPN_BACKBONES),
        ("ROI_BOX_HEAD", "CONV_DIM", parts.has_box_head(cfg) and model.ROI_BOX_HEAD.NUM_CONV),
        ("ROI_MASK_HEAD", "CONV_DIM", model.MASK_ON and model.ROI_MASK_HEAD.NUM_CONV),
    ):
        if is_built and model[group].NORM == "GN" and model[group][width] % 32:
            yield f"MODEL.{group}.NORM GN needs a multiple of 32 as MODEL.{group}.{width}"


def _feature_maps(cfg: CfgNode) -> Iterator[str]:
    """Every part has to read maps that the part before it gives."""
    model, outputs = cfg.MODEL, parts.backbone_outputs(cfg)
    if model.BACKBONE.NAME in parts.FPN_BACKBONES:
        stages = parts.fpn_inputs(cfg)
        yield from _among("MODEL.FPN.IN_FEATURES", stages, parts.backbone_stages(cfg))
        yield from _pyramid("MODEL.FPN.IN_FEATURES", stages)
        has_res5 = model.BACKBONE.NAME in parts.RESNET_BACKBONES and "res5" in stages[1:]
        if has_res5 and model.RESNETS.RES5_DILATION > 1:
            yield "MODEL.RESNETS.RES5_DILATION must be 1 under an FPN"
    for key, names in _levels_read_alike(cfg).items():
        yield from _among(key, names, outputs)
    if parts.has_box_head(cfg):
        yield from _pyramid("MODEL.ROI_HEADS.IN_FEATURES", model.ROI_HEADS.IN_FEATURES)
    yield from unequal_widths(cfg, parts.output_widths(cfg))
    # Only timm knows whether its own stages are the ones at fault, so that waits for a run.
    if "TOPIC" not in cfg and model.BACKBONE.NAME not in parts.TIMM_BACKBONES:
        yield from unpoolable_maps(cfg)


def unpoolable_maps(cfg: CfgNode) -> Iterator[str]:
    """Yields a message if a head cannot pool regions from MODEL.RELATION_HEAD.IN_FEATURES."""
    if not parts.pools_regions(cfg):
        return
    names = cfg.MODEL.RELATION_HEAD.IN_FEATURES or cfg.MODEL.ROI_HEADS.IN_FEATURES
    yield from _among("MODEL.RELATION_HEAD.IN_FEATURES", names, parts.backbone_outputs(cfg))
    yield from _pyramid("MODEL.RELATION_HEAD.IN_FEATURES", names)


def _levels_read_alike(cfg: CfgNode) -> dict[str, list[str]]:
    """Returns the maps of each part that applies the same layers to all of them, by their key."""
    is_built = {
        "RPN": parts.has_rpn(cfg),
        "ROI_HEADS": parts.has_box_head(cfg),
        "RETINANET": parts.has_architecture(cfg, "RetinaNet"),
    }
    return {f"MODEL.{x}.IN_FEATURES": cfg.MODEL[x].IN_FEATURES for x in is_built if is_built[x]}


def unequal_widths(cfg: CfgNode, widths: Mapping[str, int]) -> Iterator[str]:
    """Yields a message for each part of the detector whose maps differ in their channels.

    Args:
        widths: the number of channels of each output of the backbone, as far as it is known.
    """
    for key, names in _levels_read_alike(cfg).items():
        if len({widths[name] for name in names if name in widths}) > 1:
            yield f"{key} must be equally wide, unlike {names}; name one, or use an FPN backbone"


def _among(key: str, names: Sequence[str], available: list[str] | None) -> Iterator[str]:
    if not names:
        yield f"{key} must name at least one output of the backbone"
    if available == []:
        yield f"{key} cannot be read, since MODEL.BACKBONE.NAME gives no feature maps"
    for name in names:
        if available is not None and name not in available:
            yield f"{key}: {unknown_name('backbone output', name, available)}"


def _pyramid(key: str, names: Sequence[str]) -> Iterator[str]:
    if any(fine + 1 != coarse for fine, coarse in pairwise(parts.levels_of(list(names)) or ())):
        yield f"{key} must go from fine to coarse and leave no level out, unlike {list(names)}"


def _detector(cfg: CfgNode) -> Iterator[str]:
    model, box_head = cfg.MODEL, cfg.MODEL.ROI_BOX_HEAD
    for group, is_built in (
        ("RPN", parts.has_rpn(cfg)),
        ("ROI_HEADS", parts.has_architecture(cfg, "GeneralizedRCNN")),
        ("RETINANET", parts.has_architecture(cfg, "RetinaNet")),
    ):
        if is_built and len(model[group].IOU_LABELS) != len(model[group].IOU_THRESHOLDS) + 1:
            yield f"MODEL.{group}.IOU_LABELS needs one item more than MODEL.{group}.IOU_THRESHOLDS"
    if parts.has_box_head(cfg) and not box_head.NAME:
        yield f"{model.ROI_HEADS.NAME} needs a MODEL.ROI_BOX_HEAD.NAME, such as FastRCNNConvFCHead"
    has_layers = box_head.NUM_FC or box_head.NUM_CONV
    if parts.has_box_head(cfg) and box_head.NAME == "FastRCNNConvFCHead" and not has_layers:
        yield "MODEL.ROI_BOX_HEAD.NUM_FC and MODEL.ROI_BOX_HEAD.NUM_CONV are both 0"
    mask_head = model.ROI_MASK_HEAD
    if model.MASK_ON and mask_head.NAME == "MaskRCNNConvUpsampleHead" and not mask_head.POOLER_TYPE:
        yield f"{mask_head.NAME} needs a MODEL.ROI_MASK_HEAD.POOLER_TYPE, such as ROIAlignV2"
    if parts.has_heads(cfg, "CascadeROIHeads"):
        cascade = model.ROI_BOX_CASCADE_HEAD
        if not box_head.CLS_AGNOSTIC_BBOX_REG:
            yield "MODEL.ROI_HEADS.NAME CascadeROIHeads needs ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG"
        if len(cascade.IOUS) != len(cascade.BBOX_REG_WEIGHTS):
            yield "MODEL.ROI_BOX_CASCADE_HEAD.IOUS and BBOX_REG_WEIGHTS must be equally long"
        if cascade.IOUS[0] != model.ROI_HEADS.IOU_THRESHOLDS[0]:
            yield "MODEL.ROI_BOX_CASCADE_HEAD.IOUS must start as MODEL.ROI_HEADS.IOU_THRESHOLDS"


def _upright_boxes(cfg: CfgNode) -> Iterator[str]:
    """The parts for rotated boxes work only with each other."""
    if not parts.has_architecture(cfg, "GeneralizedRCNN") or parts.has_heads(cfg, "RROIHeads"):
        return
    rotated = {"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignRotated"}
    for head in ("MASK", "KEYPOINT"):
        if cfg.MODEL[f"{head}_ON"]:
            rotated[f"MODEL.ROI_{head}_HEAD.POOLER_TYPE"] = "ROIAlignRotated"
    weights = ["MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS"] * parts.has_box_head(cfg)
    if parts.has_rpn(cfg):
        rotated["MODEL.PROPOSAL_GENERATOR.NAME"] = "RRPN"
        rotated["MODEL.ANCHOR_GENERATOR.NAME"] = "RotatedAnchorGenerator"
        weights.append("MODEL.RPN.BBOX_REG_WEIGHTS")
    for key, name in rotated.items():
        if attrgetter(key)(cfg) == name:
            yield f"{key} {name} is for rotated boxes, and MODEL.ROI_HEADS.NAME for upright ones"
    for key in weights:
        if len(attrgetter(key)(cfg)) != 4:
            yield f"{key} must be four numbers, unless boxes are rotated"


def _anchors(cfg: CfgNode) -> Iterator[str]:
    reader = "RETINANET" if parts.has_architecture(cfg, "RetinaNet") else "RPN"
    if reader == "RPN" and not parts.has_rpn(cfg):
        return
    num_maps, counts = len(cfg.MODEL[reader].IN_FEATURES), []
    for key in ("SIZES", "ASPECT_RATIOS"):
        values = cfg.MODEL.ANCHOR_GENERATOR[key]
        by_map = values if isinstance(values[0], Sequence) else [values]
        if len(by_map) not in (1, num_maps):
            yield (
                f"MODEL.ANCHOR_GENERATOR.{key} has {len(by_map)} lists, and needs one, or one for "
                f"each of the {num_maps} MODEL.{reader}.IN_FEATURES"
            )
        counts.append([len(of_map) for of_map in by_map] * (num_maps // len(by_map)))
    is_even = len({sizes * ratios for sizes, ratios in zip(*counts, strict=True)}) == 1
    if not is_even and cfg.MODEL.RPN.HEAD_NAME == "StandardRPNHead":
        yield "MODEL.ANCHOR_GENERATOR.SIZES and ASPECT_RATIOS must give each map as many anchors"


def _test_size(cfg: CfgNode) -> Iterator[str]:
    yield from _image_size("TEST", cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    if cfg.INPUT.PATCHES.COUNT and cfg.INPUT.PATCHES.COUNT * cfg.INPUT.PATCHES.SIZE**2 > MAX_PIXELS:
        yield f"INPUT.PATCHES.COUNT makes images of more than {MAX_PIXELS:,} pixels"


def _image_size(split: str, shorter: float, longer: int) -> Iterator[str]:
    if shorter and not longer:  # A shorter side of 0 turns resizing off.
        yield f"INPUT.MAX_SIZE_{split} must be positive, unless INPUT.MIN_SIZE_{split} is 0"
    if min(shorter, longer) ** 2 > MAX_PIXELS:
        yield f"INPUT.MIN_SIZE_{split} makes images of more than {MAX_PIXELS:,} pixels"


def _training_images(cfg: CfgNode) -> Iterator[str]:
    sizes, crop = cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.CROP
    yield from _image_size("TRAIN", max(sizes), cfg.INPUT.MAX_SIZE_TRAIN)
    if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range" and (len(sizes) != 2 or sizes[0] > sizes[1]):
        yield "INPUT.MIN_SIZE_TRAIN_SAMPLING range needs [least, most] as INPUT.MIN_SIZE_TRAIN"
    if not crop.ENABLED:
        return
    if crop.TYPE.startswith("relative") and max(crop.SIZE) > 1:
        yield f"INPUT.CROP.TYPE {crop.TYPE} needs shares of at most 1 as INPUT.CROP.SIZE"
    if crop.TYPE.startswith("absolute") and not all(isinstance(x, int) for x in crop.SIZE):
        yield f"INPUT.CROP.TYPE {crop.TYPE} needs whole numbers of pixels as INPUT.CROP.SIZE"
    if crop.TYPE == "absolute_range" and crop.SIZE[0] > crop.SIZE[1]:
        yield "INPUT.CROP.TYPE absolute_range needs [least, most] as INPUT.CROP.SIZE"


def _solver(cfg: CfgNode) -> Iterator[str]:
    solver = cfg.SOLVER
    if solver.OPTIMIZER == "SGD" and solver.NESTEROV and not solver.MOMENTUM:
        yield "SOLVER.NESTEROV needs a SOLVER.MOMENTUM above 0"
    if solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
        steps = [step for step in solver.STEPS if step < solver.MAX_ITER]
        if any(first >= second for first, second in pairwise(steps)):
            yield f"SOLVER.STEPS must rise, unlike {list(solver.STEPS)}"


CONFLICTS_OF_MODELS = (
    *(_architecture, _box_classifier, _predictor, _multi_label, _backbone, _patches),
    *(_group_norms, _feature_maps, _detector, _upright_boxes, _anchors, _test_size),
)
CONFLICTS_OF_RUNS = (_training_images, _solver)
