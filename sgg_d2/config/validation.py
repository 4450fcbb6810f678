"""Refuses settings that would otherwise fail deep inside a run, or not fail at all.

What is checked is written in tables: a key's type is that of its default, `ranges.py` has its
values, `conflicts.py` what cannot go together, and `unread.py` the keys that have no effect.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import attrgetter, getitem
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg

from sgg_d2.config import conflicts, ranges
from sgg_d2.config.defaults import add_sgg_config
from sgg_d2.config.extension_keys import EXTENSION_KEYS, drop_extension_defaults
from sgg_d2.config.ranges import MAX_STRENGTH as MAX_STRENGTH
from sgg_d2.config.ranges import check_strength as check_strength
from sgg_d2.config.rules import PATH_RULES, Rule
from sgg_d2.config.text import flatten
from sgg_d2.config.unread import NEWER_KEYS, ONLY_IN_TRAINING, UNREAD, Unread
from sgg_d2.config.values import as_type_of
from sgg_d2.errors import InputError, abridged, unknown_name
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.released import ADDED_KEYS

logger = logging.getLogger(__name__)

# These are looked at even where they have no effect.
_ALWAYS_CHECKED = ("SOLVER.STEPS", "MODEL.RELATION_HEAD.TASK", "TEST.RELATION_NMS_THRESH")
_SET_BY_THE_TRAINER = "MODEL.RELATION_HEAD.NUM_PREDICATES"  # In a detector's config.yaml too.

Conflicts = Sequence[Callable[[CfgNode], Iterator[str]]]


@dataclass(frozen=True)
class Schema:
    """All that is known about the keys of one family of models.

    Attributes:
        add_keys: adds the keys, with their defaults, to detectron2's.
        of_models: the rule of each key without which no model can be built or run.
        of_runs: the rules of the other keys, which a checkpoint's stored values are spared.
        conflicts_of_models, conflicts_of_runs: what finds conflicts among the keys of each kind.
        unread: the keys that may have no effect.
    """

    add_keys: Callable[[CfgNode], None]
    of_models: Mapping[str, Rule]
    of_runs: Mapping[str, Rule]
    conflicts_of_models: Conflicts = ()
    conflicts_of_runs: Conflicts = ()
    unread: Sequence[Unread] = ()

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each dotted key, with those of the extensions that are loaded by now."""
        return self._own_defaults | EXTENSION_KEYS

    @cached_property
    def _own_defaults(self) -> dict[str, Any]:
        cfg = get_cfg()
        self.add_keys(cfg)
        return {key: value for key, value in flatten(cfg) if key not in EXTENSION_KEYS}

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """The rule of each dotted key that has one."""
        return {**self.of_models, **self.of_runs}


SCENE_GRAPH_SCHEMA = Schema(
    add_sgg_config,
    ranges.OF_MODELS,
    ranges.OF_RUNS,
    conflicts.CONFLICTS_OF_MODELS,
    conflicts.CONFLICTS_OF_RUNS,
    UNREAD,
)
# The schema of each top-level group that another family of models adds, such as TOPIC.
FURTHER_SCHEMAS: dict[str, Schema] = {}


def checked_config(cfg: CfgNode) -> CfgNode:
    """Checks a config that was built or changed in Python, as `load_config` checks a file.

    Returns:
        An unfrozen copy, in which every value has its default's type and "~" is expanded.

    Raises:
        InputError: for a wrong type, an impossible value or a conflict. It names the key.
    """
    cfg = cfg.clone()
    cfg.defrost()
    settle(cfg)
    return cfg


def validate_config(cfg: CfgNode) -> None:
    """Raises an `InputError` as `checked_config` does, and changes nothing."""
    checked_config(cfg)


def validate_training_choices(cfg: CfgNode) -> None:
    """Refuses a flip, optimiser or schedule that our trainer does not offer.

    It is apart from `validate_config` because a checkpoint from another trainer may have others.
    """
    for key, rule in ranges.OF_OUR_TRAINER.items():
        rule.check(key, attrgetter(key)(cfg))


def settle(cfg: CfgNode, new_keys: Collection[str] | None = None) -> None:
    """Does as `checked_config`, in place.

    Args:
        new_keys: for a checkpoint's config, the keys that were changed since it was stored. The
            others have to meet only the rules of models.
    """
    for schema in _schemas_of(cfg):
        settle_schema(cfg, schema, new_keys)
    _check_device(cfg.MODEL.DEVICE)


def settle_schema(cfg: CfgNode, schema: Schema, new_keys: Collection[str] | None = None) -> None:
    """Does as `settle` for the keys of one schema."""
    _convert(cfg, schema)
    cfg.MODEL.RELATION_HEAD["TASK"] = cfg.MODEL.RELATION_HEAD.TASK.lower()
    for key in ("PREDICTOR", "CAUSAL_CONTEXT"):
        cfg.MODEL.RELATION_HEAD[key] = _registered_name(cfg.MODEL.RELATION_HEAD[key])
    values = dict(flatten(cfg))
    for key, rule in schema.rules.items():
        is_due = new_keys is None or key in new_keys or key in schema.of_models
        # A value that nothing reads does no harm, and `warn_of_unread_keys` names it.
        is_wrong = is_due and not rule.allows(values[key])
        if is_wrong and (key in _ALWAYS_CHECKED or not _why_unread(cfg, key, schema)):
            rule.check(key, values[key])
    of_runs = schema.conflicts_of_runs if new_keys is None else ()
    for find in (*schema.conflicts_of_models, *of_runs):
        for message in find(cfg):
            raise InputError(message)


def _registered_name(typed: str) -> str:
    """Returns the predictor that a paper's spelling such as "PE-Net" or "REACT++" stands for."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.replace("++", "pp").casefold()))

    alike = [name for name, _ in RELATION_PREDICTOR_REGISTRY if letters(name) == letters(typed)]
    return alike[0] if len(alike) == 1 else typed


def warn_of_unread_keys(cfg: CfgNode, among: Collection[str] | None = None) -> None:
    """Names the keys of a checked config that are not at their default and have no effect.

    Args:
        among: the only keys to consider. None is all of them.
    """
    schemas, by_reason = _schemas_of(cfg), defaultdict(list)
    defaults = NEWER_KEYS | {key: x for schema in schemas for key, x in schema.defaults.items()}
    groups = {key.rpartition(".")[0] for key in defaults}
    for key, value in flatten(cfg):
        is_default = key in defaults and _as_tuples(value) == _as_tuples(defaults[key])
        is_default |= key == _SET_BY_THE_TRAINER and value > 0
        if is_default or (among is not None and key not in among):
            continue
        if key not in defaults:  # A group of the user's own is no slip, but a single key may be.
            if key.rpartition(".")[0] in groups:
                unknown = unknown_name("config key", key, defaults)
                logger.warning("Only your own code can read the %s.", unknown)
            continue
        for schema in schemas:
            unread, rule = _why_unread(cfg, key, schema), schema.rules.get(key)
            if unread and not (unread.is_usual and (rule is None or rule.allows(value))):
                by_reason[unread.reason].append(key)
                break
    for reason, keys in by_reason.items():
        _warn_of(keys, reason)


def drop_added_defaults(cfg: CfgNode) -> None:
    """Deletes the keys of `released.ADDED_KEYS` and of extensions that are at their defaults."""
    drop_extension_defaults(cfg)
    values, defaults = dict(flatten(cfg)), SCENE_GRAPH_SCHEMA.defaults
    for group, names in ADDED_KEYS.items():
        for name in names.split():
            keys = [key for key in defaults if f"{key}.".startswith(f"{group}.{name}.")]
            if all(_as_tuples(values[key]) == _as_tuples(defaults[key]) for key in keys):
                del attrgetter(group)(cfg)[name]


def _as_tuples(value: object) -> object:
    """Makes lists equal to tuples at any depth, since YAML gives those back as lists."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def warn_of_unread_options(cfg: CfgNode, keys: Collection[str]) -> None:
    """Names those of the keys that were changed for a prediction, and have no effect on one."""
    of_training = [key for key in keys if ONLY_IN_TRAINING.covers(key)]
    if of_training:
        _warn_of(of_training, ONLY_IN_TRAINING.reason)
    if "MODEL.WEIGHTS" in keys:
        _warn_of(["MODEL.WEIGHTS"], "the weights are those of the checkpoint that is opened")
    if others := set(keys) - set(of_training):
        warn_of_unread_keys(cfg, others)


def _warn_of(keys: Sequence[str], reason: str) -> None:
    verb = "has" if len(keys) == 1 else "have"
    logger.warning("%s %s no effect: %s.", abridged(keys, 20), verb, reason)


def _schemas_of(cfg: CfgNode) -> list[Schema]:
    return [SCENE_GRAPH_SCHEMA, *(x for group, x in FURTHER_SCHEMAS.items() if group in cfg)]


def _why_unread(cfg: CfgNode, key: str, schema: Schema) -> Unread | None:
    return next((x for x in schema.unread if x.covers(key) and x.when(cfg)), None)


def _convert(cfg: CfgNode, schema: Schema) -> None:
    """Gives each value the type of its default, and expands the "~" of paths."""
    values = dict(flatten(cfg))
    for key, default in schema.defaults.items():
        if key not in values:
            raise InputError(f"the config lacks {key}; call {schema.add_keys.__name__} on it first")
        value = values[key]
        if type(default) is bool and type(value) is int and value in (0, 1):  # As Python takes it.
            value = bool(value)
        value = as_type_of(default, value, key)
        if (rule := schema.rules.get(key)) and rule in PATH_RULES and rule.allows(value):
            expand = os.path.expanduser
            value = expand(value) if isinstance(value, str) else type(value)(map(expand, value))
        if value is not values[key]:
            *parents, leaf = key.split(".")
            reduce(getitem, parents, cfg)[leaf] = value


def refuse_meta_device(cfg: CfgNode) -> None:
    """Raises an `InputError` if a model that is about to run would hold no numbers."""
    if torch.device(cfg.MODEL.DEVICE).type == "meta":
        raise InputError("MODEL.DEVICE is 'meta', on which no model can run; try 'cpu' or 'cuda'")


def _check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"MODEL.DEVICE: {name!r} is not a device; try 'cpu' or 'cuda'") from None
    if device.type in ("cpu", "meta"):  # On "meta" a model can be built, to look at its shapes.
        return
    backend: Any = getattr(torch, device.type, None)  # Such as torch.cuda or torch.mps.
    kind = "GPU" if device.type == "cuda" else f"{device.type} device"
    if not getattr(backend, "is_available", bool)():
        raise InputError(f"MODEL.DEVICE is {name!r}, but torch finds no {kind}; try 'cpu'")
    if device.index and device.index >= (count := backend.device_count()):
        raise InputError(
            f"MODEL.DEVICE is {name!r}, but the last {kind} that torch finds is "
            f"'{device.type}:{count - 1}'"
        )
