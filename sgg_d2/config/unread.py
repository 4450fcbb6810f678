"""Knows which keys are accepted and not acted on, so that a warning can name them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.config import parts
from sgg_d2.config.conflicts import SIGMOID_KEY, SIGMOID_REFUSAL
from sgg_d2.errors import InputError

logger = logging.getLogger(__name__)

# The keys that detectron2 has gained since 0.6, with their defaults.
NEWER_KEYS = {
    "FLOAT32_PRECISION": "",
    "DATALOADER.REPEAT_SQRT": True,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    SIGMOID_KEY: False,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
}
_REACT_SETTINGS = attrgetter("PREDICTOR", "REACT.UNIONS")
# The first word of each training method.
_OUR_METHODS = {"reweight", "focal", "resample", "pcpl", "stl", "distill", "class", "soft"}


@dataclass(frozen=True)
class Unread:
    """Keys that have no effect, always or under a condition.

    Attributes:
        keys: dotted keys or whole groups, with spaces between them.
        reason: completes the sentence "The key has no effect: ...".
        when: says whether that is so for a config, whose values may still be out of range.
        is_usual: base configs set these keys for their variants, so they are named only if their
            value is impossible.
    """

    keys: str
    reason: str
    when: Callable[[CfgNode], object] = lambda cfg: True
    is_usual: bool = False

    def covers(self, key: str) -> bool:
        """Returns whether a dotted key is one of `keys`, or lies in one of them."""
        return f"{key}.".startswith(tuple(f"{name}." for name in self.keys.split()))


def _switched_off(switch: str, keys: str, is_usual: bool = False) -> Unread:
    return Unread(
        keys, f"{switch} turns that part off", lambda cfg: not attrgetter(switch)(cfg), is_usual
    )


def _other_backbone(keys: str, *readers: str) -> Unread:
    others = set(parts.KNOWN_BACKBONES) - set(readers)
    reason = "MODEL.BACKBONE.NAME builds another backbone"
    return Unread(keys, reason, lambda cfg: cfg.MODEL.BACKBONE.NAME in others)


def _other_predictor(key: str, *readers: str) -> Unread:
    listed = " or ".join(filter(None, [", ".join(readers[:-1]), readers[-1]]))
    return Unread(
        f"MODEL.RELATION_HEAD.{key}",
        f"MODEL.RELATION_HEAD.PREDICTOR is not {listed}",
        lambda cfg: (
            parts.has_our_predictor(cfg) and cfg.MODEL.RELATION_HEAD.PREDICTOR not in readers
        ),
    )


def _other_method(keys: str, name: str) -> Unread:
    def is_absent(cfg: CfgNode) -> bool:
        # A user's own method may extend ours, and so read its keys.
        methods = {str(method).partition("-")[0] for method in cfg.MODEL.DEBIAS.TRAINING}
        return methods <= _OUR_METHODS - {name.partition("-")[0]}

    return Unread(keys, f"MODEL.DEBIAS.TRAINING has no {name} method", is_absent)


NEVER_READ = (
    Unread(
        "DATALOADER.SAMPLER_TRAIN DATALOADER.REPEAT_THRESHOLD DATALOADER.REPEAT_SQRT",
        "sgg_d2 draws images evenly, unless MODEL.DEBIAS.TRAINING has resample",
    ),
    Unread(
        "SOLVER.REFERENCE_WORLD_SIZE",
        "sgg_d2 takes SOLVER.IMS_PER_BATCH and BASE_LR as they are, with any number of processes",
    ),
    Unread("FLOAT32_PRECISION", "sgg_d2 goes by SOLVER.PRECISION and TEST.PRECISION"),
    Unread("TEST.AUG", "sgg_d2 has no test-time augmentation"),
    Unread("TEST.PRECISE_BN", "sgg_d2 does not measure batch statistics anew"),
    Unread(
        "MODEL.LOAD_PROPOSALS DATASETS.PROPOSAL_FILES_TRAIN DATASETS.PROPOSAL_FILES_TEST "
        "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST",
        "sgg_d2 loads no proposal files",
    ),
    Unread(
        "INPUT.MASK_FORMAT TEST.KEYPOINT_OKS_SIGMAS",
        "sgg_d2 neither trains nor evaluates masks and keypoints",
    ),
    Unread(
        "TEST.EXPECTED_RESULTS VIS_PERIOD GLOBAL.HACK VERSION SOLVER.NUM_DECAYS",
        "only detectron2's own tools read it",
    ),
)
UNREAD = (
    *NEVER_READ,
    Unread(
        "MODEL.RELATION_HEAD MODEL.DEBIAS MODEL.DLFE MODEL.OPEN_PRIOR MODEL.DETECTOR_ON "
        "MODEL.BOX_CLASSIFIER TEST.ZERO_SHOT_TRIPLETS TEST.COUNTING_BASELINE "
        "TEST.RELATION_NMS TEST.RELATION_NMS_THRESH TEST.RELATION_NMS_AS_PUBLISHED",
        "the model is a plain detector, unless MODEL.ROI_HEADS.NAME is RelationHeads",
        lambda cfg: not parts.predicts_relations(cfg),
    ),
    Unread(
        "DATALOADER.FILTER_EMPTY_ANNOTATIONS",
        "a relation head is always trained on the images that have a relation",
        parts.has_relation_predictor,
    ),
    Unread(
        "DETECTOR_CACHE",
        "only MODEL.META_ARCHITECTURE SceneGraphRCNN has a cache",
        lambda cfg: not parts.has_architecture(cfg, "SceneGraphRCNN"),
    ),
    Unread(
        "MODEL.RETINANET",
        "the model is an R-CNN",
        lambda cfg: parts.has_architecture(cfg, "GeneralizedRCNN"),
    ),
    Unread(
        "MODEL.SEM_SEG_HEAD MODEL.PANOPTIC_FPN",
        "the model segments nothing",
        lambda cfg: cfg.MODEL.META_ARCHITECTURE not in ("PanopticFPN", "SemanticSegmentor"),
    ),
    Unread(
        "MODEL.ROI_BOX_CASCADE_HEAD",
        "MODEL.ROI_HEADS.NAME is no cascade",
        lambda cfg: not parts.has_heads(cfg, "CascadeROIHeads"),
    ),
    Unread(
        "MODEL.ANCHOR_GENERATOR.ANGLES",
        "the anchors are upright",
        lambda cfg: cfg.MODEL.ANCHOR_GENERATOR.NAME != "RotatedAnchorGenerator",
    ),
    _other_backbone("MODEL.RESNETS MODEL.BACKBONE.FREEZE_AT", *parts.RESNET_BACKBONES),
    _other_backbone("MODEL.TIMM", *parts.TIMM_BACKBONES),
    _other_backbone("MODEL.TINY_BACKBONE", "build_tiny_backbone"),
    _other_backbone("MODEL.FPN", *parts.FPN_BACKBONES),
    Unread(
        "MODEL.RPN MODEL.ANCHOR_GENERATOR MODEL.PROPOSAL_GENERATOR",
        "MODEL.DETECTOR_ON is False",
        lambda cfg: parts.has_architecture(cfg, "SceneGraphRCNN") and not cfg.MODEL.DETECTOR_ON,
        is_usual=True,
    ),
    _switched_off("MODEL.MASK_ON", "MODEL.ROI_MASK_HEAD", is_usual=True),
    _switched_off("MODEL.KEYPOINT_ON", "MODEL.ROI_KEYPOINT_HEAD"),
    _switched_off("MODEL.ROI_BOX_HEAD.NUM_FC", "MODEL.ROI_BOX_HEAD.FC_DIM", is_usual=True),
    _switched_off(
        "MODEL.ROI_BOX_HEAD.NUM_CONV", "MODEL.ROI_BOX_HEAD.CONV_DIM MODEL.ROI_BOX_HEAD.NORM"
    ),
    _switched_off("MODEL.RELATION_HEAD.LAYOUT_PRIOR.ENABLED", "MODEL.RELATION_HEAD.LAYOUT_PRIOR"),
    Unread("MODEL.BOX_CLASSIFIER", "a topic model has none", lambda cfg: "TOPIC" in cfg),
    _switched_off("MODEL.BOX_CLASSIFIER.ENABLED", "MODEL.BOX_CLASSIFIER"),
    _switched_off("MODEL.BOX_CLASSIFIER.PIXELS", "MODEL.BOX_CLASSIFIER.FOREGROUND_SHARPNESS"),
    Unread(
        "MODEL.BOX_CLASSIFIER",
        "in PredCls the labels are given",
        lambda cfg: cfg.MODEL.RELATION_HEAD.TASK == "predcls",
    ),
    _other_predictor("CAUSAL_CONTEXT", "Causal"),
    _other_predictor("DECODER_DROPOUT", "MOTIFS", "VCTree", "Causal"),
    Unread(
        "MODEL.RELATION_HEAD.WORD_VECTORS",
        "the predictor reads no words",
        lambda cfg: parts.has_relation_predictor(cfg) and not parts.predictor_reads_words(cfg),
    ),
    Unread(
        "MODEL.RELATION_HEAD.PAIR_GEOMETRY",
        "it is added to union features, and MODEL.RELATION_HEAD.REACT.UNIONS is none",
        lambda cfg: _REACT_SETTINGS(cfg.MODEL.RELATION_HEAD) == ("REACT", "none"),
    ),
    Unread(
        "TEST.RELATION_NMS_THRESH TEST.RELATION_NMS_AS_PUBLISHED",
        "TEST.RELATION_NMS is off, unless a prediction turns it on",
        lambda cfg: not cfg.TEST.RELATION_NMS,
    ),
    _other_predictor("UNION_PROJECTION_DIM", "Transformer", "IMP"),
    _other_predictor("LAYOUT_NET", "LayoutNet"),
    _other_predictor("MESSAGE_ROUNDS", "IMP", "KERN", "GBNet"),
    _other_predictor("ATTENTION_HEADS", "Transformer", "REACTpp"),
    _other_predictor("PROTOTYPES.DIM", "PENet", "REACT"),
    _other_predictor("PROTOTYPES.DROPOUT", "PENet", "REACT", "REACTpp"),
    *(
        _other_predictor(name.upper(), name)
        for name in ("Transformer", "VTransE", "REACT", "KERN", "GPSNet", "GBNet")
    ),
    _other_method("MODEL.DEBIAS.CLASS_BALANCED", "class-balanced"),
    _other_method("MODEL.DEBIAS.SOFT_BACKGROUND", "soft-background"),
    _other_method("MODEL.DEBIAS.FOCAL", "focal"),
    _other_method("MODEL.DEBIAS.DISTILLATION", "distill"),
    _other_method("MODEL.DEBIAS.STL", "stl"),
    _switched_off("INPUT.PATCHES.COUNT", "INPUT.PATCHES"),
    Unread(
        "INPUT.MIN_SIZE_TRAIN INPUT.MAX_SIZE_TRAIN INPUT.MIN_SIZE_TRAIN_SAMPLING "
        "INPUT.MIN_SIZE_TEST INPUT.MAX_SIZE_TEST",
        "INPUT.PATCHES.COUNT decides the size of images",
        # Sizes of 0 ask for nothing.
        lambda cfg: (
            cfg.INPUT.PATCHES.COUNT and (cfg.INPUT.MIN_SIZE_TEST or any(cfg.INPUT.MIN_SIZE_TRAIN))
        ),
    ),
    _switched_off("INPUT.CROP.ENABLED", "INPUT.CROP"),
    _switched_off("SOLVER.CLIP_GRADIENTS.ENABLED", "SOLVER.CLIP_GRADIENTS"),
    _switched_off("SOLVER.PLATEAU.ENABLED", "SOLVER.PLATEAU"),
    Unread(
        "SOLVER.MOMENTUM SOLVER.NESTEROV",
        "SOLVER.OPTIMIZER is not SGD",
        lambda cfg: cfg.SOLVER.OPTIMIZER != "SGD",
    ),
    Unread("SOLVER.EPSILON", "SOLVER.OPTIMIZER is SGD", lambda cfg: cfg.SOLVER.OPTIMIZER == "SGD"),
    Unread(
        "SOLVER.STEPS",
        "the cosine schedule has no steps",
        lambda cfg: cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupCosineLR" and cfg.SOLVER.STEPS,
    ),
    Unread(
        "SOLVER.GAMMA",
        "the cosine schedule has no steps",
        lambda cfg: (
            cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupCosineLR" and not cfg.SOLVER.PLATEAU.ENABLED
        ),
    ),
)
ONLY_IN_TRAINING = Unread(
    "SOLVER INPUT.MIN_SIZE_TRAIN INPUT.MAX_SIZE_TRAIN INPUT.MIN_SIZE_TRAIN_SAMPLING INPUT.CROP "
    "INPUT.RANDOM_FLIP MODEL.RPN.PRE_NMS_TOPK_TRAIN MODEL.RPN.POST_NMS_TOPK_TRAIN "
    "MODEL.RELATION_HEAD.WORD_VECTORS MODEL.RELATION_HEAD.GBNET.KNOWLEDGE "
    "MODEL.BOX_CLASSIFIER.FOREGROUND_SHARPNESS MODEL.BOX_CLASSIFIER.REGULARIZATION "
    "MODEL.BOX_CLASSIFIER.MAX_IMAGES MODEL.BOX_CLASSIFIER.CONTEXT_WEIGHT "
    "MODEL.DEBIAS.AUTO.HELD_OUT TEST.EVAL_PERIOD CUDNN_BENCHMARK",
    "only training reads it",
)


def pass_over_newer_key(key: str, value: Any) -> None:
    """Accepts one of `NEWER_KEYS` under a detectron2 that lacks it, if that changes no result."""
    if value == NEWER_KEYS[key]:
        return
    if key == SIGMOID_KEY:
        raise InputError(SIGMOID_REFUSAL)
    unread = next((unread for unread in NEVER_READ if unread.covers(key)), None)
    if unread is None:
        raise InputError(f"{key} {value!r} needs a newer detectron2; with this one, leave it out")
    logger.warning("%s has no effect: %s.", key, unread.reason)
