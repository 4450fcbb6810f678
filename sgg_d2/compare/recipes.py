"""Reads the configs of a comparison, names them, and checks them before any data loads."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.compare.names import split_name
from sgg_d2.compare.runs import Entry, default_name
from sgg_d2.config import load_config, use_own_architecture
from sgg_d2.config.loading import has_group
from sgg_d2.config.parts import has_relation_predictor
from sgg_d2.config.unread import ONLY_IN_TRAINING
from sgg_d2.engine.settings import check_training_loop, checked_for_training
from sgg_d2.engine.trainer import suit_predictor
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.model_zoo import get_config_file

logger = logging.getLogger(__name__)

# Among the options these change the evaluation alone, so that `--fast` finds the same runs.
_SPEED_KEYS = ("TEST.FAST", "TEST.FAST_PAIRS", "TEST.PRECISION")
_MACHINE_KEYS = ("MODEL.DEVICE", "DATALOADER.NUM_WORKERS", "MODEL.RELATION_HEAD.PAIRS_PER_CHUNK")


@dataclass(frozen=True)
class Recipe:
    """One config of a comparison. It is trained once for each seed, and gives one row.

    Attributes:
        name: the model's name in the tables.
        source: the config's path or shipped name, as the user gave it.
        cfg: the checked config, with the caller's changes.
        test: the config's TEST group for the evaluation, with `--fast` and `--precision` too.
    """

    name: str
    source: str
    cfg: CfgNode
    test: CfgNode

    @property
    def task(self) -> str:
        return self.cfg.MODEL.RELATION_HEAD.TASK


def read_recipes(
    configs: Sequence[str], opts: Sequence[Any], test: str | None, entries: Sequence[Entry] = ()
) -> list[Recipe]:
    """Reads and checks configs, and gives each a name that no other model of its task has.

    Args:
        configs: paths or names of shipped configs, each optionally as NAME=CONFIG.
        opts: KEY VALUE pairs that change each config.
        test: a data set that takes the place of each config's DATASETS.TEST.
        entries: the checkpoints that stand in the same tables.
    """
    for key, flag in {"SEED": "--seeds", "OUTPUT_DIR": "--output"}.items():
        if configs and key in opts[::2]:
            raise InputError(f"each run has its own {key}; leave it out of --opts, and use {flag}")
    changes = [*(["DATASETS.TEST", [test]] if test else []), *opts]
    named = [split_name(text) for text in configs]
    recipes = [_read_recipe(name, source, changes) for name, source in named]

    models: list[Recipe | Entry] = [*recipes, *entries]
    alike = Counter((model.name, model.task) for model in models)
    recipes = [
        recipe
        if name or alike[recipe.name, recipe.task] == 1
        else replace(recipe, name=f"{recipe.name} ({_distinguishing_name(recipe, recipes)})")
        for recipe, (name, _) in zip(recipes, named, strict=True)
    ]
    sources = {(entry.name, entry.task): entry.source for entry in entries}
    for recipe in recipes:
        if other := sources.get((recipe.name, recipe.task)):
            raise InputError(
                f"{other} and {recipe.source} would share the row {recipe.name!r}; "
                "list each config once, and give it a name of its own as NAME=CONFIG"
            )
        sources[recipe.name, recipe.task] = recipe.source
    return recipes


def _read_recipe(name: str, source: str, opts: Sequence[Any]) -> Recipe:
    file = os.path.expanduser(source)
    if not os.path.exists(file):
        with located(f"{source}: no such file, nor a shipped config"):
            file = get_config_file(source)
    if has_group(file, "TOPIC"):
        raise InputError(f"{source}: is a topic model's; see `sgg-d2 topic tables`")
    with located(source):
        tested = cfg = load_config(file, opts)
        if any(key in _SPEED_KEYS for key in opts[::2]):
            cfg = load_config(file, _without(opts, lambda key: key in _SPEED_KEYS))
        if not has_relation_predictor(cfg):
            raise InputError("is a detector without a relation head; `sgg-d2 train` trains it")
        if not cfg.DATASETS.TRAIN:
            raise InputError("names no training data; add --opts DATASETS.TRAIN DATA")
        cfg = checked_for_training(cfg)
        check_training_loop(cfg)
    # The trainer makes these changes too, and a stored config has them.
    use_own_architecture(cfg)
    suit_predictor(cfg)
    return Recipe(name or default_name(cfg), source, cfg, tested.TEST)


def _distinguishing_name(recipe: Recipe, recipes: Sequence[Recipe]) -> str:
    """Returns the name of a config's file or, if another file has that too, its whole path."""
    paths = [os.path.splitext(other.source)[0] for other in (recipe, *recipes)]
    name, *names = map(os.path.basename, paths)
    return name if names.count(name) == 1 else paths[0]


def opts_of_checkpoints(opts: Sequence[Any]) -> list[Any]:
    """Returns the KEY VALUE pairs that say how any model is evaluated, and names the others."""
    if others := [key for key in map(str, opts[::2]) if not _is_of_evaluation(key)]:
        logger.info("These --opts change the configs, and not --weights: %s", abridged(others, 20))
    return _without(opts, lambda key: not _is_of_evaluation(key))


def _is_of_evaluation(key: str) -> bool:
    is_named_so = key.startswith("TEST.") or key.endswith(("_TEST", ".TEST"))
    return (is_named_so or key in _MACHINE_KEYS) and not ONLY_IN_TRAINING.covers(key)


def _without(opts: Sequence[Any], is_left_out: Callable[[str], bool]) -> list[Any]:
    pairs = (opts[start : start + 2] for start in range(0, len(opts), 2))
    return [item for pair in pairs if not is_left_out(str(pair[0])) for item in pair]


def shared_test_set(models: Sequence[Recipe | Entry]) -> str:
    """Returns the one data set that all these models name as their DATASETS.TEST."""
    first = models[0]
    for model in models:
        if len(model.cfg.DATASETS.TEST) != 1:
            raise InputError(f"{model.source}: does not name one test set, so give one with --test")
        if model.cfg.DATASETS.TEST[0] != first.cfg.DATASETS.TEST[0]:
            raise InputError(
                f"{model.source}: has another test set than {first.source}, so give one with --test"
            )
    return first.cfg.DATASETS.TEST[0]
