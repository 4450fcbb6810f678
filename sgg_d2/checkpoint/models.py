"""Builds the model that a checkpoint describes, and refuses settings that do not fit it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn
from torch.overrides import TorchFunctionMode

from sgg_d2.checkpoint.format import Checkpoint, Metadata
from sgg_d2.config import config_from_text, predicts_relations, use_own_architecture
from sgg_d2.config.conflicts import SIGMOID_KEY, SIGMOID_REFUSAL, labels_by_softmax
from sgg_d2.config.text import parse_yaml, stored_keys
from sgg_d2.config.validation import refuse_meta_device, warn_of_unread_options
from sgg_d2.debias import TrainingMethod, registered
from sgg_d2.errors import InputError, located
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Vocabulary

logger = logging.getLogger(__name__)

_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_", "kaiming_normal_"}
_MIN_SKIPPED_SIZE = 2**20


class SkippingRandomStart(TorchFunctionMode):
    """Skips the random initialisation of large parameters in its block, to save time and memory.

    Those parameters hold arbitrary values, so all of them must be loaded afterwards.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _RANDOM_FILLS:
            target = args[0] if args else kwargs.get("tensor")
            if isinstance(target, nn.Parameter) and target.numel() >= _MIN_SKIPPED_SIZE:
                return target
        return func(*args, **kwargs)


def adopt(model: nn.Module, weights: Mapping[str, Any]) -> None:
    """Makes parameters share the memory of the stored tensors, so that loading needs no copy.

    A parameter is left alone unless its tensor has the same shape, strides, type and device.
    """
    for name, parameter in model.named_parameters():
        stored = weights.get(name)
        if isinstance(stored, torch.Tensor) and _memory_layout(stored) == _memory_layout(parameter):
            parameter.data = stored


def _memory_layout(tensor: torch.Tensor) -> tuple[object, ...]:
    strides = tensor.layout == torch.strided and tensor.stride()
    return tensor.shape, strides, tensor.dtype, tensor.device


TASK_KEY = "MODEL.RELATION_HEAD.TASK"
# Settings that the weights were fitted to, although no shape shows it.
_BACKBONE_KEYS = (
    "INPUT.FORMAT",
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.RESNETS.STRIDE_IN_1X1",
)
_PREDICTOR_KEYS = (
    "MODEL.RELATION_HEAD.ATTENTION_HEADS",
    "MODEL.RELATION_HEAD.MESSAGE_ROUNDS",
    "MODEL.RELATION_HEAD.MULTI_LABEL",
    "MODEL.RELATION_HEAD.VTRANSE.RELABEL_GIVEN",
)
# A checkpoint that is older than these keys was trained with them off.
_OFF_UNLESS_STORED = ("MODEL.RELATION_HEAD.MULTI_LABEL", "MODEL.DEBIAS.AUTO.HELD_OUT")
_DETECTOR_KEYS = (
    "MODEL.BOX_CONVENTION",
    "MODEL.ANCHOR_GENERATOR",
    "MODEL.RPN.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE",
)


def stored_value(checkpoint: Checkpoint, key: str) -> Any:
    """Returns the value of a dotted key in the checkpoint's config, or None if there is none."""
    return _look_up(_stored_settings(checkpoint), key)


def refuse_changes(cfg: CfgNode, checkpoint: Checkpoint, keys: Iterable[str]) -> None:
    """Raises an `InputError` if `cfg` and the checkpoint's config differ in any of these keys.

    A key may name a whole group. One that the checkpoint does not store is skipped.
    """
    for change in _changes(cfg, checkpoint, keys):
        raise InputError(f"{checkpoint.source}: {change}")


def _changes(cfg: CfgNode, checkpoint: Checkpoint, keys: Iterable[str]) -> Iterator[str]:
    """Describes each of these keys that the checkpoint stores with another value than `cfg`'s."""
    if checkpoint.metadata is None:
        return
    before, now = _stored_settings(checkpoint), parse_yaml(cfg.dump())
    for key in keys:
        stored, configured = _look_up(before, key), _look_up(now, key)
        if stored is None and key in _OFF_UNLESS_STORED and configured:
            yield f"was trained without {key}"
        elif stored is not None and stored != configured:
            yield f"was trained with {key} {stored}, not {configured}"


def check_detector_settings(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Refuses a config that would feed the checkpoint's detector other pixels or box encodings."""
    refuse_changes(cfg, checkpoint, _BACKBONE_KEYS + _DETECTOR_KEYS * cfg.MODEL.DETECTOR_ON)
    if labels_by_softmax(cfg) and stored_value(checkpoint, SIGMOID_KEY):
        raise InputError(f"{checkpoint.source}: {SIGMOID_REFUSAL}")


def check_task(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Checks that the checkpoint's relation head can serve the task of `cfg` without training.

    The weights cannot tell, since all tasks have the same keys. A PredCls head is refused for
    another task, unless it takes the detector's labels in SGDet. Any other change gets a warning.
    """
    trained_for, task = stored_value(checkpoint, TASK_KEY), cfg.MODEL.RELATION_HEAD.TASK
    if not checkpoint.has_relation_head or trained_for in (None, task):
        return
    predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)
    # Such a predictor learns to label objects in SGCls, if at all.
    keeps_labels = not getattr(predictor, "classifies_objects", True)
    if keeps_labels and {trained_for, task} == {"predcls", "sgdet"}:
        return
    if trained_for == "predcls" or (keeps_labels and task == "sgcls"):
        raise InputError(
            f"{checkpoint.source}: was trained for {trained_for}, so it cannot label objects for "
            f"{task}"
        )
    logger.warning("%s was trained for %s, not %s.", checkpoint.source, trained_for, task)


def _stored_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    with located(checkpoint.source):
        return parse_yaml(checkpoint.metadata.config) if checkpoint.metadata else {}


def _look_up(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings


# Prediction is exact by default, whatever the run that wrote the checkpoint was tested with.
EXACT_INFERENCE: tuple[Any, ...] = ("TEST.PRECISION", "", "TEST.FAST", False)


def required_metadata(checkpoint: Checkpoint) -> Metadata:
    """Returns the checkpoint's metadata, or raises an `InputError` that says how to convert it."""
    if checkpoint.metadata is None:
        raise InputError(
            f"{checkpoint.source}: has no config and names, so sgg_d2 did not write it; "
            "if Scene-Graph-Benchmark did, convert it with `sgg-d2 import-checkpoint`"
        )
    return checkpoint.metadata


def stored_config(checkpoint: Checkpoint, opts: Sequence[Any] = ()) -> CfgNode:
    """Returns the config of the scene graph model in a checkpoint, for this machine's device.

    Args:
        opts: KEY VALUE pairs that change it.

    Raises:
        InputError: if the checkpoint holds a topic model, a detector alone, or no config.
    """
    metadata = required_metadata(checkpoint)
    with checkpoint.explaining_errors():
        if "TOPIC.HEAD" in stored_keys(metadata.config):
            raise InputError("is a topic model; use `sgg-d2 topic predict`")
        cfg = config_from_text(metadata.config, [*EXACT_INFERENCE, *opts])
        if not predicts_relations(cfg):
            raise InputError("is a detector without a relation head")
        for kind, num_names, size in miscounted_names(cfg, metadata.vocabulary):
            raise InputError(f"names {num_names} {kind}, but its model has {size}")
    cfg.MODEL.WEIGHTS = checkpoint.source
    use_own_architecture(cfg)
    warn_of_unread_options(cfg, opts[::2])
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
    """Builds the model of `cfg` with every weight from the checkpoint, and returns it in eval mode.

    On the CPU, the model shares the memory of the checkpoint's tensors.
    """
    check_task(cfg, checkpoint)
    for change in _changes(cfg, checkpoint, _PREDICTOR_KEYS):
        logger.warning("%s %s.", checkpoint.source, change)
    return build_with_weights(cfg, checkpoint)


def build_with_weights(cfg: CfgNode, checkpoint: Checkpoint) -> Any:
    """Does as `restore_model` for a model of any family, whatever task it was trained for."""
    refuse_meta_device(cfg)
    with checkpoint.explaining_errors(), SkippingRandomStart():
        model = build_model(_without_absent_training_methods(cfg, checkpoint))
    adopt(model, checkpoint.contents["model"])
    checkpoint.load_into(model)
    return model.eval()


def _without_absent_training_methods(cfg: CfgNode, checkpoint: Checkpoint) -> CfgNode:
    """Leaves out an extension's loss that trained these weights, since prediction needs none."""
    named, known = cfg.MODEL.DEBIAS.TRAINING, registered(TrainingMethod)
    if all(name in known for name in named):
        return cfg
    stored = stored_value(checkpoint, "MODEL.DEBIAS.TRAINING") or ()
    cfg = cfg.clone()
    cfg.MODEL.DEBIAS["TRAINING"] = [name for name in named if name in known or name not in stored]
    return cfg


def miscounted_names(cfg: CfgNode, vocabulary: Vocabulary) -> list[tuple[str, int, int]]:
    """Lists "classes" or "predicates", if their number of names is not the model's, with both."""
    counts = [("classes", len(vocabulary.classes), cfg.MODEL.ROI_HEADS.NUM_CLASSES)]
    if predicts_relations(cfg):
        size = cfg.MODEL.RELATION_HEAD.NUM_PREDICATES
        counts.append(("predicates", len(vocabulary.predicates), size))
    return [(kind, num_names, size) for kind, num_names, size in counts if num_names != size]
