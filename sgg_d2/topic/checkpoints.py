"""Loads topic models from checkpoints, which keep their words in the config's TOPIC.WORDS."""

import logging
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.checkpoint import RELATION_PREFIX, Checkpoint
from sgg_d2.checkpoint.models import (
    EXACT_INFERENCE,
    build_with_weights,
    check_detector_settings,
    refuse_changes,
)
from sgg_d2.config import config_from_text
from sgg_d2.config.validation import warn_of_unread_options
from sgg_d2.data.datasets import sized_for
from sgg_d2.engine.preparation import load_start
from sgg_d2.errors import InputError
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.config import add_topic_config
from sgg_d2.topic.modeling import TopicRCNN
from sgg_d2.utils.files import PathLike

logger = logging.getLogger(__name__)

_IMPORTANCE_PREFIX = f"{RELATION_PREFIX}importance."
# Weights were fitted to these, although no shape shows it.
_FIXED_KEYS = (
    *("TOPIC.HEAD", "TOPIC.CAPTIONER", "MODEL.RELATION_HEAD.IN_FEATURES"),
    *("TOPIC.TRANSFORMER.NUM_HEADS", "TOPIC.TRANSFORMER.ENCODE_EACH_PAIR"),
)


def stored_settings(checkpoint: Checkpoint | None, cfg: CfgNode) -> CfgNode | None:
    """Returns the checkpoint's TOPIC keys if it has the TOPIC.HEAD of `cfg`, or else None."""
    stored = checkpoint and _stored_config(checkpoint)
    return stored.TOPIC if stored and stored.TOPIC.HEAD == cfg.TOPIC.HEAD else None


def adopt_stored_settings(cfg: CfgNode, stored: CfgNode, trains_captioner: bool) -> None:
    """Copies the stored words into `cfg`.

    Unless the captioner is to be trained, it also copies the weights of the two losses, since those
    say which tasks the captioner knows.
    """
    if cfg.TOPIC.WORDS and cfg.TOPIC.WORDS != stored.WORDS:
        raise InputError(f"{cfg.MODEL.WEIGHTS}: was trained with other words than TOPIC.WORDS")
    cfg.TOPIC.WORDS = stored.WORDS
    for key in () if trains_captioner else ("IMAGE_WEIGHT", "RELATION_WEIGHT"):
        if bool(cfg.TOPIC[key]) != bool(stored[key]):
            logger.warning("The captioner keeps the TOPIC.%s %s of its training.", key, stored[key])
        cfg.TOPIC[key] = stored[key]


def load_topic_start(
    cfg: CfgNode,
    model: TopicRCNN,
    start: Checkpoint | None,
    stored: CfgNode | None,
    vocabulary: Vocabulary,
) -> None:
    """Loads the weights that a new run starts from.

    Args:
        cfg: the run's config.
        model: the model to load into.
        start: the checkpoint of MODEL.WEIGHTS, if any.
        stored: its `stored_settings`. If they are None, only its detector is loaded.
        vocabulary: the names of the training data.
    """
    if start is None or stored is None:
        load_start(cfg, model, start and start.without_relation_head(), vocabulary)
        return
    _check_settings(cfg, start)
    before, now = stored.IMPORTANCE, cfg.TOPIC.IMPORTANCE
    is_kept = "none" not in (before.SUPERVISION, now.SUPERVISION) and before.INPUT == now.INPUT

    def is_free(key: str) -> bool:
        return key.startswith(_IMPORTANCE_PREFIX) and not is_kept

    start.initialize(model, may_stay_random=is_free, may_be_unused=is_free)


def load_resumed(cfg: CfgNode, model: TopicRCNN, last: Checkpoint, stored: CfgNode | None) -> None:
    """Loads the last checkpoint of a run, and refuses settings that cannot change within one."""
    _check_settings(cfg, last)
    # These decide which weights the optimiser has.
    refuse_changes(cfg, last, ["TOPIC.IMPORTANCE.TRAIN_UNION"])
    if stored and bool(cfg.TOPIC.RELATION_WEIGHT) != bool(stored.RELATION_WEIGHT):
        refuse_changes(cfg, last, ["TOPIC.RELATION_WEIGHT"])
    last.load_into(model)


def restore_topic_model(
    cfg: CfgNode, checkpoint: Checkpoint
) -> tuple[CfgNode, TopicRCNN, Vocabulary]:
    """Builds the model that `cfg` describes, with the checkpoint's weights, names and words.

    Returns:
        The completed copy of the config, the model in evaluation mode, and its vocabulary.
    """
    stored = stored_settings(checkpoint, cfg)
    if stored is None or checkpoint.metadata is None:
        raise InputError(f"{checkpoint.source}: holds no trained {cfg.TOPIC.HEAD}")
    _check_settings(cfg, checkpoint)
    cfg = sized_for(cfg, checkpoint.metadata.vocabulary)
    cfg.MODEL.WEIGHTS = checkpoint.source
    adopt_stored_settings(cfg, stored, trains_captioner=False)
    model = build_with_weights(cfg, checkpoint)
    if not isinstance(model, TopicRCNN):
        with checkpoint.explaining_errors():
            raise InputError("a topic model needs MODEL.META_ARCHITECTURE TopicRCNN")
    return cfg, model, checkpoint.metadata.vocabulary


def load_topic_model(
    path: PathLike, opts: Sequence[Any] = (), *, head: str
) -> tuple[CfgNode, TopicRCNN, Vocabulary]:
    """Does as `restore_topic_model`, with the config that the checkpoint stores.

    Args:
        path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
        opts: KEY VALUE pairs that change that config.
        head: the TOPIC.HEAD that it must have.
    """
    checkpoint = Checkpoint.read(path)
    cfg = _stored_config(checkpoint, [*EXACT_INFERENCE, *opts])
    if cfg is None:
        raise InputError(
            f"{path}: is not a topic model; a scene graph model is for `sgg-d2 predict`"
        )
    if head != cfg.TOPIC.HEAD:
        raise InputError(f"{path}: is a {cfg.TOPIC.HEAD} model, and this needs a {head} one")
    warn_of_unread_options(cfg, opts[::2])
    return restore_topic_model(cfg, checkpoint)


def _check_settings(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    check_detector_settings(cfg, checkpoint)
    refuse_changes(cfg, checkpoint, _FIXED_KEYS)


def _stored_config(checkpoint: Checkpoint, opts: Sequence[Any] = ()) -> CfgNode | None:
    """Returns the config of a topic model's checkpoint, and None for any other."""
    if checkpoint.metadata is None or "\nTOPIC:" not in checkpoint.metadata.config:
        return None
    with checkpoint.explaining_errors():
        return config_from_text(checkpoint.metadata.config, opts, add_keys=add_topic_config)
