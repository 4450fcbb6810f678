"""The values that each config key may have, detectron2's keys among them.

A key's type is that of its default, so switches need no rule here. `conflicts.py` has what
concerns several keys at once.
"""

import math
from itertools import pairwise
from typing import Any

from detectron2 import layers, modeling

from sgg_d2 import registry
from sgg_d2.config.rules import (
    ANY,
    BELOW_ONE,
    COUNT,
    COUNT_OR_ZERO,
    DEPTH,
    FRACTION,
    NAME,
    NAMES,
    NOT_NEGATIVE,
    NUMBER,
    OPTIONAL_PATH,
    PATHS,
    POSITIVE,
    RESOLUTION,
    SOME_NAMES,
    WIDTH,
    AcceptedBy,
    OneOf,
    Rule,
    by_key,
    list_of,
    number,
    registered_in,
    whole,
)
from sgg_d2.errors import InputError
from sgg_d2.precision import INT8, PRECISIONS
from sgg_d2.structures import Task

MAX_STRENGTH = 3  # Far past any use, and short of where scores overflow.


def check_strength(strength: Any) -> None:
    """Refuses a scoring's strength unless it is None or a number from 0 to `MAX_STRENGTH`."""
    if strength is not None and not (NUMBER.allows(strength) and 0 <= strength <= MAX_STRENGTH):
        raise InputError(f"the strength must be between 0 and {MAX_STRENGTH}, not {strength!r}")


def _scorings() -> list[str]:
    return [method.name for _, method in registry.DEBIASING_REGISTRY if hasattr(method, "is_ready")]


def _per_level(item: Rule, what: str) -> Rule:
    """Allows one list for all feature maps, or a list of lists with one for each."""
    flat = list_of(what, item, least=1)
    nested = list_of(what, flat, least=1)
    expected = f"a list of {what}, or one such list for each feature map"
    return Rule(expected, lambda value: flat.allows(value) or nested.allows(value))


def _is_sorted(values: Any) -> bool:
    return all(first <= second for first, second in pairwise(values))


_NORMS = ["", "BN", "SyncBN", "FrozenBN", "GN", "nnSyncBN", "naiveSyncBN", "naiveSyncBN_N"]
_NORM = OneOf(_NORMS + ["LN"] * hasattr(layers.batch_norm, "LayerNorm"))
_POOLER = {
    "POOLER_RESOLUTION": RESOLUTION,
    "POOLER_SAMPLING_RATIO": whole(-1, 100),
    "POOLER_TYPE": OneOf(["ROIAlign", "ROIAlignV2", "ROIPool", "ROIAlignRotated"]),
}
_WIDTHS = list_of("a list of positive widths", WIDTH, least=1)
# The weights of rotated boxes have a fifth, for the angle.
_BOX_WEIGHTS = list_of("four positive numbers", POSITIVE, 4, 5)
_BOX_LOSS = OneOf(["smooth_l1", "giou", "diou", "ciou"])
_OVERLAP = number("above 0 and at most 1", lambda value: 0 < value <= 1)
_OVERLAPS = list_of("", _OVERLAP, least=1).such_that("rising numbers in (0, 1]", _is_sorted)
_MATCHER = {
    "IOU_THRESHOLDS": _OVERLAPS,
    "IOU_LABELS": list_of("a list of -1, 0 and 1", whole(-1, 1), least=2),
}
_SCORE_THRESHOLD = number("at most 1", lambda value: value <= 1)  # Below 0, everything passes.
_LR_FACTOR = list_of("", ANY, 2, 2).such_that(
    "", lambda pair: NAME.allows(pair[0]) and NOT_NEGATIVE.allows(pair[1])
)
_STAGES = ["stem", "res2", "res3", "res4", "res5"]

# No model can be built or run against these, so they hold for the config in a checkpoint too.
_OF_MODELS = {
    "MODEL": {
        "META_ARCHITECTURE": registered_in(modeling.META_ARCH_REGISTRY),
        "BOX_CONVENTION": registered_in(registry.BOX_CONVENTION_REGISTRY),
        "DEVICE": NAME,
        "PIXEL_MEAN": list_of("a number for each of three channels", NUMBER, 1, 3),
        "PIXEL_STD": list_of("a positive number for each of three channels", POSITIVE, 1, 3),
        "BACKBONE.NAME": registered_in(modeling.BACKBONE_REGISTRY),
        "TIMM.NAME": NAME,
        "TIMM.OUT_FEATURES": SOME_NAMES,
        "TINY_BACKBONE.CHANNELS": _WIDTHS,
        "PROPOSAL_GENERATOR.NAME": registered_in(
            modeling.PROPOSAL_GENERATOR_REGISTRY, "PrecomputedProposals"
        ),
    },
    "MODEL.RESNETS": {
        "DEPTH": Rule("18, 34, 50, 101 or 152", lambda value: value in (18, 34, 50, 101, 152)),
        "OUT_FEATURES": list_of(f"some of {', '.join(_STAGES)}", OneOf(_STAGES), least=1),
        "NUM_GROUPS WIDTH_PER_GROUP RES2_OUT_CHANNELS STEM_OUT_CHANNELS DEFORM_NUM_GROUPS": WIDTH,
        "NORM": _NORM,
        "RES5_DILATION": whole(1, 2),
        "DEFORM_ON_PER_STAGE": list_of("four switches", Rule("", lambda x: x in (0, 1)), 4),
    },
    "MODEL.FPN": {
        "IN_FEATURES": NAMES,
        "OUT_CHANNELS": WIDTH,
        "NORM": _NORM,
        "FUSE_TYPE": OneOf(["sum", "avg"]),
    },
    "MODEL.ANCHOR_GENERATOR": {
        "NAME": registered_in(modeling.ANCHOR_GENERATOR_REGISTRY),
        "SIZES ASPECT_RATIOS": _per_level(POSITIVE, "positive numbers"),
        "OFFSET": BELOW_ONE,
    },
    "MODEL.RPN": {
        "HEAD_NAME": registered_in(modeling.RPN_HEAD_REGISTRY),
        "IN_FEATURES": SOME_NAMES,
        "CONV_DIMS": _WIDTHS.or_else([-1], "the width of its input"),
        "BBOX_REG_WEIGHTS": _BOX_WEIGHTS,
        "PRE_NMS_TOPK_TEST POST_NMS_TOPK_TEST": COUNT,
        **_MATCHER,
    },
    "MODEL.ROI_HEADS": {
        "NAME": registered_in(modeling.ROI_HEADS_REGISTRY),
        "DETECTION_FILTER": registered_in(registry.DETECTION_FILTER_REGISTRY),
        "NUM_CLASSES": whole(0, 10**6),
        "IN_FEATURES": NAMES,
        **_MATCHER,
    },
    "MODEL.ROI_BOX_HEAD": {
        "NAME": registered_in(modeling.ROI_BOX_HEAD_REGISTRY, ""),
        "BBOX_REG_WEIGHTS": _BOX_WEIGHTS,
        "NUM_FC NUM_CONV": DEPTH,
        "FC_DIM CONV_DIM": WIDTH,
        "NORM": _NORM,
        **_POOLER,
    },
    "MODEL.ROI_BOX_CASCADE_HEAD": {
        "BBOX_REG_WEIGHTS": list_of("four positive numbers for each stage", _BOX_WEIGHTS, 1),
        "IOUS": list_of("a number in (0, 1] for each stage", _OVERLAP, least=1),
    },
    "MODEL.ROI_MASK_HEAD": {
        "NAME": registered_in(modeling.ROI_MASK_HEAD_REGISTRY),
        "NUM_CONV": DEPTH,
        "CONV_DIM": WIDTH,
        "NORM": _NORM,
        **_POOLER,
        "POOLER_TYPE": _POOLER["POOLER_TYPE"].or_else("", "a head that pools by itself"),
    },
    "MODEL.ROI_KEYPOINT_HEAD": {
        "NAME": registered_in(modeling.ROI_KEYPOINT_HEAD_REGISTRY),
        "CONV_DIMS": list_of("a list of positive widths", WIDTH),
        "NUM_KEYPOINTS": WIDTH,
        **_POOLER,
    },
    "MODEL.SEM_SEG_HEAD": {
        "NAME": registered_in(modeling.SEM_SEG_HEADS_REGISTRY),
        "IN_FEATURES": SOME_NAMES,
        "NUM_CLASSES CONVS_DIM COMMON_STRIDE": WIDTH,
        "NORM": _NORM,
    },
    "MODEL.RETINANET": {
        "NUM_CLASSES TOPK_CANDIDATES_TEST": COUNT,
        "IN_FEATURES": SOME_NAMES,
        "NUM_CONVS": DEPTH,
        "PRIOR_PROB": number("above 0 and below 1", lambda value: 0 < value < 1),
        "BBOX_REG_WEIGHTS": _BOX_WEIGHTS,
        "NORM": _NORM,
        **_MATCHER,
    },
    "MODEL.RELATION_HEAD": {
        "TASK": AcceptedBy(Task),
        "PREDICTOR CAUSAL_CONTEXT": registered_in(registry.RELATION_PREDICTOR_REGISTRY),
        "SCORING": OneOf(_scorings),
        "STRENGTH": AcceptedBy(check_strength),
        "NUM_PREDICATES": whole(0, 10**6),
        "IN_FEATURES": NAMES,
        "POOLER_RESOLUTION": RESOLUTION,
        "FEATURE_DIM UNION_CHANNELS MASK_CHANNELS EMBEDDING_DIM HIDDEN_DIM TREE_INPUT_DIM": WIDTH,
        "POSITION_DIMS": list_of("two positive widths", WIDTH, 2, 2),
        "PAIRS_PER_IMAGE PAIRS_PER_RELATION PAIRS_PER_CHUNK": COUNT,
        "POSITIVE_FRACTION LATE_NMS_THRESH": FRACTION,
        "DECODER_DROPOUT VISUAL_DROPOUT FEATURE_DROPOUT": FRACTION,
        "CAUSAL_FUSION": OneOf(["sum", "gate"]),
        "UNION_PROJECTION_DIM": WIDTH.or_else(0, "no projection"),
        "MESSAGE_ROUNDS TRANSFORMER.OBJECT_LAYERS TRANSFORMER.EDGE_LAYERS": whole(1, 100),
        "ATTENTION_HEADS TRANSFORMER.KEY_DIM TRANSFORMER.VALUE_DIM TRANSFORMER.INNER_DIM": WIDTH,
        "TRANSFORMER.DROPOUT PROTOTYPES.DROPOUT": FRACTION,
        "PROTOTYPES.DIM": WIDTH.or_else(0, "half of FEATURE_DIM"),
        "KERN.READOUT_DIM": WIDTH,
        "REACT.UNIONS": OneOf(["masks", "pixels", "none"]),
        "GBNET.EDGE_TYPES": list_of("four numbers from 0 to 100", whole(0, 100), 4, 4),
        "LAYOUT_PRIOR.NETWORKS LAYOUT_NET.NETWORKS": whole(1, 1_000),
        "LAYOUT_PRIOR.EMBEDDING_DIM LAYOUT_PRIOR.HIDDEN_DIM": WIDTH,
    },
    "MODEL.OPEN_PRIOR.SIZES": {"TEXT_BYTES ANCHORS WORDS KINDS CONCEPTS RATES": whole(0, 10**9)},
    "MODEL.DEBIAS": {"TRAINING": NAMES},
    "INPUT": {
        "AUGMENTATIONS": registered_in(registry.AUGMENTATION_REGISTRY),
        "FORMAT": OneOf(["BGR", "RGB"]),
        "MIN_SIZE_TEST MAX_SIZE_TEST PATCHES.COUNT": COUNT_OR_ZERO,
        "PATCHES.SIZE": RESOLUTION,
    },
    "TEST": {
        "PRECISION": OneOf(["", *PRECISIONS, INT8]),
        "FAST_PAIRS": COUNT,
        "RELATION_NMS_THRESH": _OVERLAP,
    },
    "PREDICT": {"MAX_BOXES": COUNT, "BOX_SCORES": OneOf(["rank", "ignore"])},
}

# A model can be run although it was stored against these, so they hold for new settings alone.
_OF_RUNS = {
    "": {
        "VERSION": COUNT,
        "OUTPUT_DIR": OPTIONAL_PATH,
        "SEED": Rule("below 2**32, or -1 for a random one", whole(-(2**32), 2**32 - 1).allows),
        "VIS_PERIOD": COUNT_OR_ZERO,
        "GLOBAL.HACK": ANY,
    },
    "MODEL": {
        "WEIGHTS": OPTIONAL_PATH,
        "DETECTOR_CLASSES": list_of("a list of names, with numbers in quotes", NAME),
        "BACKBONE.FREEZE_AT": whole(-1),
        "PROPOSAL_GENERATOR.MIN_SIZE": COUNT_OR_ZERO,
        "ANCHOR_GENERATOR.ANGLES": _per_level(NUMBER, "angles"),
        "OPEN_PRIOR.REGULARIZATION": NOT_NEGATIVE,
        "DLFE.MOMENTUM": FRACTION,
        "DLFE.INITIAL_FREQUENCY": POSITIVE,
    },
    "MODEL.BOX_CLASSIFIER": {
        "FOREGROUND_SHARPNESS CONTEXT_WEIGHT": number("from 0 to 100", lambda x: 0 <= x <= 100),
        "REGULARIZATION": POSITIVE,
        "MAX_IMAGES": COUNT.or_else(-1, "all"),
    },
    "MODEL.RPN": {
        "BOUNDARY_THRESH": whole(-1),
        "BATCH_SIZE_PER_IMAGE PRE_NMS_TOPK_TRAIN POST_NMS_TOPK_TRAIN": COUNT,
        "POSITIVE_FRACTION NMS_THRESH": FRACTION,
        "BBOX_REG_LOSS_TYPE": _BOX_LOSS,
        "BBOX_REG_LOSS_WEIGHT SMOOTH_L1_BETA LOSS_WEIGHT": NOT_NEGATIVE,
    },
    "MODEL.ROI_HEADS": {
        "BATCH_SIZE_PER_IMAGE": COUNT,
        "POSITIVE_FRACTION NMS_THRESH_TEST": FRACTION,
        "SCORE_THRESH_TEST": _SCORE_THRESHOLD,
    },
    "MODEL.ROI_BOX_HEAD": {
        "BBOX_REG_LOSS_TYPE": _BOX_LOSS,
        "BBOX_REG_LOSS_WEIGHT SMOOTH_L1_BETA": NOT_NEGATIVE,
    },
    "MODEL.ROI_KEYPOINT_HEAD": {
        "MIN_KEYPOINTS_PER_IMAGE": COUNT_OR_ZERO,
        "LOSS_WEIGHT": NOT_NEGATIVE,
    },
    "MODEL.SEM_SEG_HEAD": {"IGNORE_VALUE": NUMBER, "LOSS_WEIGHT": NOT_NEGATIVE},
    "MODEL.PANOPTIC_FPN": {
        "INSTANCE_LOSS_WEIGHT COMBINE.STUFF_AREA_LIMIT": NOT_NEGATIVE,
        "COMBINE.OVERLAP_THRESH COMBINE.INSTANCES_CONFIDENCE_THRESH": FRACTION,
    },
    "MODEL.RETINANET": {
        "SCORE_THRESH_TEST": _SCORE_THRESHOLD,
        "NMS_THRESH_TEST": FRACTION,
        "FOCAL_LOSS_ALPHA": FRACTION.or_else(-1, "no weighting"),
        "FOCAL_LOSS_GAMMA SMOOTH_L1_LOSS_BETA": NOT_NEGATIVE,
        "BBOX_REG_LOSS_TYPE": _BOX_LOSS,
    },
    "MODEL.RELATION_HEAD": {
        "WORD_VECTORS GBNET.KNOWLEDGE": OPTIONAL_PATH,
        "LAYOUT_PRIOR.STEPS": COUNT,
        "LAYOUT_PRIOR.WEIGHT_DECAY LAYOUT_PRIOR.LABEL_NOISE": NOT_NEGATIVE,
        "LAYOUT_NET.NOISE LAYOUT_NET.REGULARIZATION": NOT_NEGATIVE,
    },
    "MODEL.DEBIAS": {
        "PRIOR_WEIGHT FOCAL.GAMMA DISTILLATION.WEIGHT": NOT_NEGATIVE,
        "FOCAL.ALPHA SOFT_BACKGROUND.SHARE AUTO.MAX_RECALL_LOSS": FRACTION,
        "CLASS_BALANCED.BETA AUTO.HELD_OUT": BELOW_ONE,
        "SOFT_BACKGROUND.LOGIT_ADJUSTMENT SOFT_BACKGROUND.BACKGROUND_WEIGHT": NOT_NEGATIVE,
        "SOFT_BACKGROUND.FOREGROUND_WEIGHT SOFT_BACKGROUND.HALF_COUNT": POSITIVE,
        "DISTILLATION.TEMPERATURE": POSITIVE,
        "AUTO.OBJECTIVE": NAME,
        "TRAIN_EST.MAX_IMAGES": COUNT_OR_ZERO.or_else(-1, "all"),
        "STL.TEACHER": OPTIONAL_PATH,
        "STL.TEACHER_OPTS": list_of("", ANY).such_that(
            "KEY VALUE pairs", lambda x: len(x) % 2 == 0
        ),
    },
    "INPUT": {
        "MIN_SIZE_TRAIN": list_of("a list of sizes of 0 or more", NOT_NEGATIVE, least=1),
        "MAX_SIZE_TRAIN": COUNT_OR_ZERO,
        "MIN_SIZE_TRAIN_SAMPLING": OneOf(["choice", "range"]),
        "RANDOM_FLIP": OneOf(["horizontal", "vertical", "none"]),
        "CROP.TYPE": OneOf(["relative_range", "relative", "absolute", "absolute_range"]),
        "CROP.SIZE": list_of("two positive numbers", POSITIVE, 2, 2),
        "MASK_FORMAT": OneOf(["polygon", "bitmask"]),
        "MIRRORED_NAMES": list_of("a list of pairs of names", list_of("", NAME, 2, 2)),
    },
    "DATASETS": {
        "TRAIN VAL TEST PROPOSAL_FILES_TRAIN PROPOSAL_FILES_TEST": PATHS,
        "PRECOMPUTED_PROPOSAL_TOPK_TRAIN PRECOMPUTED_PROPOSAL_TOPK_TEST": COUNT,
    },
    "DATALOADER": {
        "NUM_WORKERS": whole(0, 1_000),
        "SAMPLER_TRAIN": NAME,
        "REPEAT_THRESHOLD": NOT_NEGATIVE,
    },
    "DETECTOR_CACHE": {"MAX_GIB": NOT_NEGATIVE.or_else(-1, "no cache"), "DIR": OPTIONAL_PATH},
    "SOLVER": {
        "OPTIMIZER LR_SCHEDULER_NAME": NAME,
        "MAX_ITER CHECKPOINT_PERIOD": COUNT,
        "IMS_PER_BATCH ACCUMULATION_STEPS": whole(1, 10**6),
        "BASE_LR EPSILON": POSITIVE,
        "LR_FACTORS": list_of("a list of pairs of a name and a factor of 0 or more", _LR_FACTOR),
        "MOMENTUM": FRACTION,
        "GAMMA WARMUP_FACTOR WEIGHT_DECAY WEIGHT_DECAY_NORM BIAS_LR_FACTOR": NOT_NEGATIVE,
        "WEIGHT_DECAY_BIAS": NOT_NEGATIVE.or_else(None, "WEIGHT_DECAY"),
        "STEPS": list_of("a list of positive iterations", POSITIVE),
        "WARMUP_ITERS REFERENCE_WORLD_SIZE": COUNT_OR_ZERO,
        "WARMUP_METHOD": OneOf(["linear", "constant"]),
        "MAX_GRADIENT_NORM": Rule(
            "0 or more", lambda norm: NOT_NEGATIVE.allows(norm) or norm in (-1, math.inf)
        ),
        "CLIP_GRADIENTS.CLIP_TYPE": OneOf(["value", "norm"]),
        "CLIP_GRADIENTS.CLIP_VALUE": POSITIVE,
        "CLIP_GRADIENTS.NORM_TYPE": POSITIVE.or_else(math.inf, "the largest element"),
        "PRECISION": OneOf(["", *PRECISIONS]),
        "PLATEAU.METRIC": NAME,
        "PLATEAU.THRESHOLD": NUMBER,
        "PLATEAU.PATIENCE": COUNT,
        "PLATEAU.MAX_DECAYS": COUNT_OR_ZERO,
    },
    "TEST": {
        "EVAL_PERIOD": COUNT_OR_ZERO.or_else(-1, "never"),
        "DETECTIONS_PER_IMAGE": COUNT.or_else(-1, "all"),
        "ZERO_SHOT_TRIPLETS": OPTIONAL_PATH,
        "EXPECTED_RESULTS": list_of("a list of rows of four", list_of("", ANY, 4, 4)),
        "KEYPOINT_OKS_SIGMAS": list_of("a list of positive numbers", POSITIVE),
        "AUG.MIN_SIZES": list_of("a list of positive sizes", COUNT, least=1),
        "AUG.MAX_SIZE PRECISE_BN.NUM_ITER": COUNT,
    },
    "PREDICT": {"DETECTOR": OPTIONAL_PATH},
}

# Other trainers offer other names, and their checkpoints open here.
OF_OUR_TRAINER = {
    "INPUT.RANDOM_FLIP": OneOf(["horizontal", "none"]),  # Upside down, "above" would be false.
    "SOLVER.OPTIMIZER": OneOf(["SGD", "Adam", "AdamW"]),
    "SOLVER.LR_SCHEDULER_NAME": OneOf(["WarmupMultiStepLR", "WarmupCosineLR"]),
}
OF_MODELS, OF_RUNS = by_key(_OF_MODELS), by_key(_OF_RUNS)
