"""Topic models in checkpoints. Their words are in the stored config, under TOPIC.WORDS."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from sgg_d2.checkpoint import RELATION_PREFIX, Checkpoint
from sgg_d2.checkpoint.agreement import check_detector_settings, refuse_changes
from sgg_d2.config import config_from_text
from sgg_d2.engine.preparation import load_start
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.config import add_topic_config
from sgg_d2.topic.modeling import TopicRCNN
from sgg_d2.utils.files import PathLike

_IMPORTANCE_PREFIX = f"{RELATION_PREFIX}importance."
# Weights were fitted to these, although no shape shows it.
_FIXED_KEYS = (
    *("TOPIC.HEAD", "TOPIC.CAPTIONER"),
    *("TOPIC.TRANSFORMER.NUM_HEADS", "TOPIC.TRANSFORMER.ENCODE_EACH_PAIR"),
)


def stored_settings(checkpoint: Checkpoint | None, cfg: CfgNode) -> CfgNode | None:
    """The checkpoint's TOPIC keys, if it has the kind of head that `cfg` describes."""
    if checkpoint is None or not is_topic_checkpoint(checkpoint):
        return None
    stored = _stored_config(checkpoint).TOPIC
    return stored if stored.HEAD == cfg.TOPIC.HEAD else None


def is_topic_checkpoint(checkpoint: Checkpoint) -> bool:
    return checkpoint.metadata is not None and "\nTOPIC:" in checkpoint.metadata.config


def adopt_stored_settings(cfg: CfgNode, stored: CfgNode, trains_captioner: bool) -> None:
    """Takes over the words and, for a captioner that stays as it is, the tasks that it knows."""
    cfg.TOPIC.WORDS = stored.WORDS
    if not trains_captioner:
        cfg.TOPIC.IMAGE_WEIGHT = stored.IMAGE_WEIGHT
        cfg.TOPIC.RELATION_WEIGHT = stored.RELATION_WEIGHT


def check_settings(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    check_detector_settings(cfg, checkpoint)
    refuse_changes(cfg, checkpoint, _FIXED_KEYS)


def load_topic_start(
    cfg: CfgNode, model: TopicRCNN, start: Checkpoint | None, vocabulary: Vocabulary
) -> bool:
    """Loads MODEL.WEIGHTS, and says whether they had this kind of head or only a detector."""
    if start is None or stored_settings(start, cfg) is None:
        load_start(cfg, model, start and start.without_relation_head(), vocabulary)
        return False
    check_settings(cfg, start)

    def is_importance(key: str) -> bool:
        return key.startswith(_IMPORTANCE_PREFIX)

    start.initialize(model, may_stay_random=is_importance, may_be_unused=is_importance)
    return True


def load_topic_model(
    path: PathLike, opts: Sequence[Any] = (), *, head: str
) -> tuple[CfgNode, TopicRCNN, Vocabulary]:
    """A model in eval mode, from that file alone. `head` is the TOPIC.HEAD that it must have."""
    checkpoint = Checkpoint.read(path)
    with located(path):
        if checkpoint.metadata is None or not is_topic_checkpoint(checkpoint):
            raise InputError("is not a topic model; a scene graph model is for `sgg-d2 predict`")
        cfg = _stored_config(checkpoint, opts)
        if head != cfg.TOPIC.HEAD:
            raise InputError(f"is a {cfg.TOPIC.HEAD} model, and this needs a {head} one")
        cfg.MODEL.WEIGHTS = str(path)
        model = build_model(cfg)
    check_settings(cfg, checkpoint)
    checkpoint.load_into(model)
    return cfg, model.eval(), checkpoint.metadata.vocabulary


def _stored_config(checkpoint: Checkpoint, opts: Sequence[Any] = ()) -> CfgNode:
    assert checkpoint.metadata is not None
    return config_from_text(checkpoint.metadata.config, opts, add_keys=add_topic_config)
