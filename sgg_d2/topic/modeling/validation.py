"""The rules for the config keys under TOPIC, in the terms of `sgg_d2.config.validation`."""

from collections.abc import Iterator
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.config import parts
from sgg_d2.config.rules import (
    BELOW_ONE,
    COUNT,
    COUNT_OR_ZERO,
    NOT_NEGATIVE,
    PATHS,
    WIDTH,
    AcceptedBy,
    OneOf,
    by_key,
    list_of,
    registered_in,
    whole,
)
from sgg_d2.config.unread import Unread
from sgg_d2.config.validation import FURTHER_SCHEMAS, Schema, settle_schema
from sgg_d2.errors import InputError
from sgg_d2.topic.config import add_topic_config
from sgg_d2.topic.modeling.captioners import CAPTIONER_REGISTRY
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY
from sgg_d2.topic.modeling.ranking import INPUTS, POOLINGS, RANKINGS
from sgg_d2.topic.text import NOUN_TAGGERS
from sgg_d2.utils import checks


def _check_words(words: Any) -> None:
    for word in checks.as_list(words, "it"):
        if not isinstance(word, str) or word.split() != [word]:
            raise InputError(f"must be single words, in quotes, and {word!r} is not")


_OF_MODELS = {
    "TOPIC": {
        "HEAD": registered_in(TOPIC_HEAD_REGISTRY),
        "CAPTIONER": registered_in(CAPTIONER_REGISTRY),
        "WORDS": AcceptedBy(_check_words),
        "MAX_WORDS BEAM_WIDTH": whole(1, 10_000),
        "MIN_WORD_COUNT CAPTIONS_PER_IMAGE PAIRS_PER_IMAGE TOP_K": COUNT,
        "IMAGE_WEIGHT RELATION_WEIGHT": NOT_NEGATIVE,
        "DROPOUT": BELOW_ONE,
        "RANKING": OneOf(["", *RANKINGS]),
    },
    "TOPIC.FEATURES": {"OBJECT_DIM UNION_DIM GEOMETRY_DIM WIDTH": WIDTH},
    "TOPIC.LSTM": {"HIDDEN_DIM ATTENTION_DIM WORD_DIM": WIDTH},
    "TOPIC.TRANSFORMER": {
        "NUM_LAYERS NUM_HEADS": whole(1, 1_000),
        "FEEDFORWARD_DIM": WIDTH,
        "DROPOUT": BELOW_ONE,
    },
    "TOPIC.IMPORTANCE": {
        "SUPERVISION": OneOf(["none", "attention", "labels"]),
        "INPUT": OneOf(INPUTS),
        "POOLING": OneOf(POOLINGS),
        "KEY_DIM CLASS_DIM": WIDTH,
    },
    "TOPIC.SCAN": {
        "JOINT_DIM WORD_DIM": WIDTH,
        "POOLING": OneOf(["mean", "logsumexp"]),
        "GALLERY_SIZE NUM_DRAWS": COUNT,
    },
    "TOPIC.TEST": {
        "MAX_PAIRS": COUNT_OR_ZERO,
        "DECODED_PAIRS": COUNT_OR_ZERO.or_else(-1, "all"),
        "CUTOFFS": list_of("positive counts", COUNT, least=1),
    },
}
_OF_RUNS = {
    "TOPIC": {
        "GRAPHS": PATHS,
        "NOAM_WIDTH SCAN.ALL_NEGATIVES_ITERS": COUNT_OR_ZERO,
        "ADAM_BETAS": list_of("two numbers, each at least 0 and below 1", BELOW_ONE, 2, 2),
        "ADAM_EPS SCAN.MARGIN": NOT_NEGATIVE,
        "FIRST_IMAGES": list_of("3 counts", COUNT, 3, 3).or_else([], "all"),
        "IMPORTANCE.NOUN_TAGGER": OneOf(["", *NOUN_TAGGERS]),
    },
}


def _conflicts(cfg: CfgNode) -> Iterator[str]:
    topic = cfg.TOPIC
    if not topic.IMAGE_WEIGHT and not topic.RELATION_WEIGHT:
        yield "TOPIC.IMAGE_WEIGHT and TOPIC.RELATION_WEIGHT are both 0"
    if parts.has_heads(cfg, "TopicROIHeads") != parts.has_architecture(cfg, "TopicRCNN"):
        yield (
            "a topic model needs MODEL.META_ARCHITECTURE TopicRCNN, and MODEL.ROI_HEADS.NAME "
            "TopicROIHeads"
        )
    width, num_heads = topic.FEATURES.WIDTH, topic.TRANSFORMER.NUM_HEADS
    if (topic.HEAD, topic.CAPTIONER) == ("TopicGraphHead", "Transformer") and width % num_heads:
        yield (
            f"a Transformer of width {width} cannot have {num_heads} heads: "
            "TOPIC.FEATURES.WIDTH must be a multiple of TOPIC.TRANSFORMER.NUM_HEADS"
        )


def _other_head(keys: str, *others: str) -> Unread:
    return Unread(keys, "TOPIC.HEAD is another head", lambda cfg: cfg.TOPIC.HEAD in others)


_UNREAD = (
    Unread(
        "MODEL.DEBIAS MODEL.OPEN_PRIOR MODEL.RELATION_HEAD.PREDICTOR MODEL.RELATION_HEAD.SCORING "
        "MODEL.RELATION_HEAD.STRENGTH TEST.ZERO_SHOT_TRIPLETS "
        "MODEL.RELATION_HEAD.OVERLAPPING_PAIRS_ONLY MODEL.RELATION_HEAD.CAUSAL_FUSION "
        "TEST.RELATION_NMS TEST.RELATION_NMS_THRESH TEST.RELATION_NMS_AS_PUBLISHED",
        "a topic model has no relation predictor",
        lambda cfg: parts.has_heads(cfg, "TopicROIHeads"),
    ),
    Unread("SOLVER.EPSILON", "a topic model goes by TOPIC.ADAM_EPS", lambda cfg: "TOPIC" in cfg),
    _other_head("TOPIC.SCAN", "TopicGraphHead", "TopRelationsCaptioner"),
    _other_head("TOPIC.CAPTIONER", "SCAN", "TopRelationsCaptioner"),
    _other_head("TOPIC.GRAPHS TOPIC.TOP_K", "TopicGraphHead"),
    Unread(
        "TOPIC.ADAM_BETAS TOPIC.ADAM_EPS",
        "SOLVER.OPTIMIZER is SGD",
        lambda cfg: cfg.SOLVER.OPTIMIZER == "SGD",
    ),
)

TOPIC_SCHEMA = FURTHER_SCHEMAS["TOPIC"] = Schema(
    add_topic_config, by_key(_OF_MODELS), by_key(_OF_RUNS), [_conflicts], unread=_UNREAD
)


def validate_topic_config(cfg: CfgNode) -> None:
    """Raises an `InputError` for TOPIC keys with which no model can be built or run."""
    settle_schema(cfg.clone(), TOPIC_SCHEMA, new_keys=())
