"""Checks the config keys under TOPIC."""

from operator import attrgetter

from detectron2.config import CfgNode

from sgg_d2.config.validation import check_choices
from sgg_d2.errors import InputError
from sgg_d2.topic.modeling.captioners import CAPTIONER_REGISTRY
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY
from sgg_d2.topic.modeling.ranking import INPUTS, POOLINGS, RANKINGS

_SIZES = (
    *("MAX_WORDS", "MIN_WORD_COUNT", "CAPTIONS_PER_IMAGE", "PAIRS_PER_IMAGE", "BEAM_WIDTH"),
    *("FEATURES.OBJECT_DIM", "FEATURES.UNION_DIM", "FEATURES.GEOMETRY_DIM", "FEATURES.WIDTH"),
    *("LSTM.HIDDEN_DIM", "LSTM.ATTENTION_DIM", "LSTM.WORD_DIM"),
    *("TRANSFORMER.NUM_LAYERS", "TRANSFORMER.NUM_HEADS", "TRANSFORMER.FEEDFORWARD_DIM"),
    *("IMPORTANCE.KEY_DIM", "IMPORTANCE.CLASS_DIM", "SCAN.JOINT_DIM", "SCAN.WORD_DIM"),
    *("SCAN.GALLERY_SIZE", "SCAN.NUM_DRAWS", "TOP_K"),
)
_NOT_NEGATIVE = ("IMAGE_WEIGHT", "RELATION_WEIGHT", "NOAM_WIDTH", "TEST.MAX_PAIRS")
_FRACTIONS = ("DROPOUT", "TRANSFORMER.DROPOUT")


def validate_topic_config(cfg: CfgNode) -> None:
    """Raises an `InputError` for settings that would fail deep inside a run, or go unnoticed."""
    topic = cfg.TOPIC
    for keys, is_valid, expected in (
        (_SIZES, lambda value: value > 0, "positive"),
        (_NOT_NEGATIVE, lambda value: value >= 0, "0 or more"),
        (_FRACTIONS, lambda value: 0 <= value < 1, "at least 0 and below 1"),
        (["TEST.DECODED_PAIRS"], lambda value: value >= -1, "a count or -1"),
        (["TEST.CUTOFFS"], lambda value: value and _are_counts(value), "positive counts"),
        (["FIRST_IMAGES"], lambda value: len(value) in (0, 3) and _are_counts(value), "3 counts"),
        (["ADAM_BETAS"], lambda value: len(value) == 2, "two numbers"),
    ):
        for key in keys:
            if not is_valid(value := attrgetter(key)(topic)):
                raise InputError(f"TOPIC.{key} must be {expected}, not {value}")
    for word in topic.WORDS:
        if not isinstance(word, str) or word.split() != [word]:
            raise InputError(f"TOPIC.WORDS must be single words, in quotes, and {word!r} is not")
    choices = {
        "TOPIC.HEAD": [name for name, _ in TOPIC_HEAD_REGISTRY],
        "TOPIC.CAPTIONER": [name for name, _ in CAPTIONER_REGISTRY],
        "TOPIC.IMPORTANCE.SUPERVISION": ["none", "attention", "labels"],
        "TOPIC.IMPORTANCE.INPUT": list(INPUTS),
        "TOPIC.IMPORTANCE.POOLING": list(POOLINGS),
        "TOPIC.SCAN.POOLING": ["mean", "logsumexp"],
        "TOPIC.RANKING": ["", *RANKINGS],
    }
    check_choices(cfg, choices)
    if not topic.IMAGE_WEIGHT and not topic.RELATION_WEIGHT:
        raise InputError("TOPIC.IMAGE_WEIGHT and TOPIC.RELATION_WEIGHT are both 0")


def _are_counts(values: list[object]) -> bool:
    return all(type(value) is int and value > 0 for value in values)
