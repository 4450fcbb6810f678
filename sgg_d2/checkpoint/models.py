"""The model that a checkpoint describes."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from sgg_d2.checkpoint.adoption import SkippingRandomStart, adopt
from sgg_d2.checkpoint.agreement import check_task
from sgg_d2.checkpoint.metadata import Metadata
from sgg_d2.checkpoint.reading import Checkpoint
from sgg_d2.config import config_from_text, predicts_relations, use_own_architecture
from sgg_d2.config.editing import stored_keys
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary

# Whatever the run that wrote it was tested with.
_EXACT = ("TEST.PRECISION", "", "TEST.FAST", False)


def required_metadata(checkpoint: Checkpoint) -> Metadata:
    if checkpoint.metadata is None:
        raise InputError(
            f"{checkpoint.source}: has no config and names, so sgg_d2 did not write it; "
            "if Scene-Graph-Benchmark did, convert it with `sgg-d2 import-checkpoint`"
        )
    return checkpoint.metadata


def stored_config(checkpoint: Checkpoint, opts: Sequence[Any] = ()) -> CfgNode:
    """That of a scene graph model, changed by KEY VALUE pairs."""
    text = required_metadata(checkpoint).config
    with located(checkpoint.source):
        if "TOPIC.HEAD" in stored_keys(text):
            raise InputError("is a topic model; use `sgg-d2 topic predict`")
        cfg = config_from_text(text, [*_EXACT, *opts])
        if not predicts_relations(cfg):
            raise InputError("is a detector without a relation head")
        _check_names(cfg, required_metadata(checkpoint).vocabulary)
    cfg.MODEL.WEIGHTS = checkpoint.source
    use_own_architecture(cfg)
    return cfg


def refuse_untrained(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Refuses the built-in model, for work that rests on a model's own names and training data."""
    is_built_in = cfg.MODEL.RELATION_HEAD.PREDICTOR == "OpenPrior"
    if is_built_in and required_metadata(checkpoint).triplet_counts is None:
        raise InputError(
            f"{checkpoint.source}: has no training data to debias. Fine-tune it with `sgg-d2 train "
            "--config-file custom/open_prior`, or evaluate it as it is by adding --eval-only"
        )


def restore_model(cfg: CfgNode, checkpoint: Checkpoint) -> Any:
    """In eval mode, with every weight from the checkpoint, whose memory it shares."""
    with located(checkpoint.source), SkippingRandomStart():
        model = build_model(cfg)
    check_task(cfg, checkpoint)
    adopt(model, checkpoint.contents["model"])
    checkpoint.load_into(model)
    return model.eval()


def _check_names(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    for kind, names, size in (
        ("classes", vocabulary.classes, cfg.MODEL.ROI_HEADS.NUM_CLASSES),
        ("predicates", vocabulary.predicates, cfg.MODEL.RELATION_HEAD.NUM_PREDICATES),
    ):
        if len(names) != size:
            raise InputError(f"names {len(names)} {kind}, but its model has {size}")
