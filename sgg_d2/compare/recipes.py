"""Reads the configs of a comparison, names them, and checks them before any data loads."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.compare.runs import BORROWED, Entry, default_name, parse_scoring, split_name
from sgg_d2.compare.tables import Layout
from sgg_d2.config import load_config, use_own_architecture
from sgg_d2.config.loading import has_group
from sgg_d2.config.parts import has_relation_predictor
from sgg_d2.config.unread import ONLY_IN_TRAINING
from sgg_d2.debias import STL, Biased, FittedScoring, Scoring, registered
from sgg_d2.engine.settings import check_training_loop, checked_for_training
from sgg_d2.errors import InputError, abridged, located, unknown_name
from sgg_d2.model_zoo import get_config_file
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY

logger = logging.getLogger(__name__)

# Among the options these change the evaluation alone, so that `--fast` finds the same runs.
_SPEED_KEYS = ("TEST.FAST", "TEST.FAST_PAIRS", "TEST.PRECISION")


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
    if (head := cfg.MODEL.RELATION_HEAD).PREDICTOR == "FREQ":
        head.LAYOUT_PRIOR.ENABLED = False
        head.SCORING = "biased" if head.SCORING == "dlfe" else head.SCORING
    with located(source):
        if reason := _why_lacking(cfg, head.SCORING):
            raise InputError(f"MODEL.RELATION_HEAD.SCORING {head.SCORING} {reason}")
    return Recipe(name or default_name(cfg), source, cfg, tested.TEST)


def _distinguishing_name(recipe: Recipe, recipes: Sequence[Recipe]) -> str:
    """Returns the name of a config's file or, if another file has that too, its whole path."""
    paths = [os.path.splitext(other.source)[0] for other in (recipe, *recipes)]
    name, *names = map(os.path.basename, paths)
    return name if names.count(name) == 1 else paths[0]


def opts_of_checkpoints(opts: Sequence[Any]) -> list[Any]:
    """Returns the KEY VALUE pairs without those that are meant for the configs' training alone."""
    of_runs = ("MODEL.WEIGHTS", "DATASETS.TRAIN", "DATASETS.VAL")
    return _without(opts, lambda key: ONLY_IN_TRAINING.covers(key) or key in of_runs)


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


def check_baseline(
    layout: Layout, models: Sequence[Recipe | Entry], scorings: Sequence[str]
) -> None:
    """Refuses a baseline that no row will have, so that the slip does not show only hours later."""
    labels = ["biased", BORROWED, *(scorings or registered(Scoring))]
    names = dict.fromkeys(model.name for model in models)
    if layout.baseline and not any(layout.names(name, x) for name in names for x in labels):
        with located("--baseline is MODEL, or MODEL,SCORING with one of --scorings"):
            raise unknown_name("model", layout.baseline, names)


def check_scorings(recipes: Sequence[Recipe], scorings: Sequence[str], has_weights: bool) -> None:
    """Says which configs will lack a scoring, and refuses one that would leave its columns empty.

    Args:
        scorings: each as NAME or NAME:STRENGTH.
        has_weights: whether there are checkpoints too, which may have any scoring.
    """
    for name in dict.fromkeys(parse_scoring(text)[0] for text in scorings):
        lacking = defaultdict(list)
        for recipe in recipes:
            lacking[_why_lacking(recipe.cfg, name)].append(recipe.name)
        is_offered = lacking.pop(None, None) or has_weights
        for reason, models in lacking.items():
            problem = f"{abridged(models, 20)}: the scoring {name} {reason}"
            if not is_offered:
                raise InputError(f"{problem}; change that, or leave it out of --scorings")
            logger.warning("%s, so those cells stay empty.", problem)


def _why_lacking(cfg: CfgNode, name: str) -> str | None:
    """Returns why a model that is trained with this config will lack a scoring, or None."""
    scoring, debias = registered(Scoring)[name], cfg.MODEL.DEBIAS
    predictor = cfg.MODEL.RELATION_HEAD.PREDICTOR
    if scoring.needs_branches:
        has_branches = RELATION_PREDICTOR_REGISTRY.get(predictor).has_branches
        return None if has_branches else "needs a predictor with branches, such as Causal"
    if not issubclass(scoring, FittedScoring):
        is_measured = scoring.is_estimated and scoring is not Biased
        is_lacking = is_measured and predictor == "FREQ"
        return "is measured during training steps, which FREQ does not take" if is_lacking else None
    if scoring.split == "train":
        is_fitted = debias.TRAIN_EST.MAX_IMAGES or STL.name in debias.TRAINING
        return None if is_fitted else "needs a MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES other than 0"
    is_fitted = debias.AUTO.ENABLED and set(cfg.DATASETS.VAL).difference(cfg.DATASETS.TEST)
    needs = "needs MODEL.DEBIAS.AUTO.ENABLED, and a DATASETS.VAL apart from the test data"
    return None if is_fitted else needs
