"""Finds the folder of each config and seed, and how far its training has come.

A run is known by its settings and not by its name, so a row can be renamed without training anew.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from sgg_d2.checkpoint import Checkpoint, Metadata
from sgg_d2.checkpoint.models import required_metadata, stored_value
from sgg_d2.compare.recipes import Recipe
from sgg_d2.compare.runs import Entry, read_entries
from sgg_d2.config.text import flatten, stored_keys
from sgg_d2.config.validation import SCENE_GRAPH_SCHEMA
from sgg_d2.data.catalog import joint_vocabulary, load_annotations
from sgg_d2.data.datasets import sized_for
from sgg_d2.engine.preparation import adopt_table_sizes, choose_vocabulary, load_start
from sgg_d2.engine.run_folder import last_checkpoint
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import open_text

# model_final.pth is there before the scorings are fitted, so it does not show a run's end.
FINISHED = "finished.txt"
_FINAL = "model_final.pth"
_MAX_SEED = 2**31 - 1
_LONGEST_FOLDER_NAME = 60
# The starts of the keys in which two runs of one recipe may differ.
_INCIDENTAL_KEYS = (
    *("OUTPUT_DIR", "DETECTOR_CACHE.", "MODEL.DEVICE", "DATALOADER.NUM_WORKERS"),
    *("SOLVER.CHECKPOINT_PERIOD", "DATASETS.TEST", "TEST.COUNTING_BASELINE", "PREDICT."),
    # The trainer takes these from the data and from the weights that it starts with.
    *("MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.RELATION_HEAD.NUM_PREDICATES"),
    "MODEL.OPEN_PRIOR.SIZES.",
)

Settings = dict[str, Any]  # By dotted key.


@dataclass(frozen=True)
class Training:
    """The training of one recipe with one seed.

    Attributes:
        recipe: the config that it belongs to.
        cfg: that config with the run's seed, folder and detector cache.
        stored: the metadata of its last checkpoint, or None if it has not saved one.
    """

    recipe: Recipe
    cfg: CfgNode
    stored: Metadata | None

    @property
    def folder(self) -> Path:
        return Path(self.cfg.OUTPUT_DIR)

    @property
    def title(self) -> str:
        return f"{self.recipe.name} ({self.recipe.task}, seed {self.cfg.SEED})"

    @property
    def weights(self) -> Path:
        return self.folder / _FINAL

    @property
    def is_finished(self) -> bool:
        return (self.folder / FINISHED).is_file() and self.weights.is_file()

    @property
    def had_another_test_set(self) -> bool:
        """Whether it was trained with other DATASETS.TEST than it has now."""
        then = stored_keys(self.stored.config)["DATASETS.TEST"] if self.stored else None
        return then is not None and list(then) != list(self.cfg.DATASETS.TEST)

    def entry(self) -> Entry:
        """Returns the finished run as a checkpoint to evaluate, with today's device and speed."""
        (entry,) = read_entries([str(self.weights)])
        cfg = entry.cfg
        cfg.TEST, cfg.MODEL.DEVICE = self.recipe.test.clone(), self.cfg.MODEL.DEVICE
        cfg.DATALOADER.NUM_WORKERS = self.cfg.DATALOADER.NUM_WORKERS
        return Entry(self.recipe.name, entry.source, cfg, entry.metadata)


def plan_trainings(recipes: Sequence[Recipe], seeds: Sequence[int], output: Path) -> list[Training]:
    """Returns the training of each recipe with each seed. It changes no file.

    Args:
        seeds: without any, each recipe has its config's SEED, or 0 if that leaves it to chance.
        output: the comparison's folder. Runs are in runs/NAME_TASK/seed_N within it.

    Raises:
        InputError: if a folder holds a run with other settings, or two recipes are the same.
    """
    _check_seeds(seeds)
    present = {x.parent: _read_settings(x) for x in sorted(output.glob("runs/*/*/config.yaml"))}
    trainings: dict[str, Training] = {}
    for recipe in recipes:
        for seed in seeds or [max(recipe.cfg.SEED, 0)]:
            training = _plan(recipe, seed, output, present)
            # Some file systems do not tell the cases of letters apart.
            other = trainings.setdefault(str(training.folder).casefold(), training)
            if other is not training:
                raise InputError(
                    f"{other.title} and {training.title} would share {training.folder}; "
                    "leave one out if they are the same, or else rename one with NAME=CONFIG"
                )
            present.setdefault(training.folder, _settings(dict(flatten(training.cfg))))
    return list(trainings.values())


def _check_seeds(seeds: Sequence[int]) -> None:
    for position, seed in enumerate(seeds):
        if not 0 <= seed <= _MAX_SEED:
            raise InputError(f"--seeds: a seed is from 0 to {_MAX_SEED}, not {seed}")
        if seed in seeds[:position]:
            raise InputError(f"--seeds: {seed} is given twice, which would hide the spread")


def _plan(recipe: Recipe, seed: int, output: Path, present: Mapping[Path, Settings]) -> Training:
    cfg = recipe.cfg.clone()
    cfg.SEED = seed
    asked = _settings(dict(flatten(cfg)))
    name = re.sub(r"[^\w+-]+", "_", recipe.name).strip("_")[:_LONGEST_FOLDER_NAME]
    folder = output / "runs" / f"{name}_{recipe.task}" / f"seed_{seed}"
    alike = [path for path, settings in present.items() if not _differences(settings, asked)]
    if alike and folder not in alike:
        folder = alike[0]
    cfg.OUTPUT_DIR = str(folder)
    cfg.DETECTOR_CACHE.DIR = cfg.DETECTOR_CACHE.DIR or str(output / "detector_cache")

    with located(folder):
        last = last_checkpoint(folder)
    stored = required_metadata(last) if last else None
    if stored and (changes := _differences(_settings(stored_keys(stored.config)), asked)):
        raise InputError(
            f"{folder}: holds a run with other settings than {recipe.source}: {abridged(changes)}. "
            "Give the config another name as NAME=CONFIG, choose another --output, or move that "
            "folder away. --weights evaluates a checkpoint under other options"
        )
    return Training(recipe, cfg, stored)


def _read_settings(file: Path) -> Settings:
    with open_text(file) as opened, located(file):
        return _settings(stored_keys(opened.read()))


def _settings(values: Mapping[str, Any]) -> Settings:
    """Keeps the keys that make a run what it is. One that an older run lacks had its default."""
    whole = {**SCENE_GRAPH_SCHEMA.defaults, **values}
    kept = {key: value for key, value in whole.items() if not key.startswith(_INCIDENTAL_KEYS)}
    return json.loads(json.dumps(kept, default=str))  # Tuples become lists, as they do in YAML.


def _differences(stored: Settings, asked: Settings) -> list[str]:
    return [
        f"{key} was {stored.get(key)!r} and is now {value!r}"
        for key, value in asked.items()
        if stored.get(key) != value
    ]


def foreseen_vocabularies(trainings: Sequence[Training]) -> dict[str, Vocabulary]:
    """Returns the names that each run has or will have, under the run's title.

    For runs that have not begun it reads the data and MODEL.WEIGHTS, so that a mistake in those
    shows before anything is trained.
    """
    load = cache(load_annotations)

    @cache
    def foresee(position: int) -> Vocabulary:
        cfg = trainings[position].cfg
        with located(trainings[position].recipe.source):
            names = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.VAL, *cfg.DATASETS.TEST)
            start = Checkpoint.read(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
            vocabulary = choose_vocabulary(cfg, joint_vocabulary(map(load, names)), start)
            if start and start.has_relation_head:
                _check_head(sized_for(cfg, vocabulary), start, vocabulary)
            return vocabulary

    # The seeds of a recipe share their names, so one of them is asked.
    asked = {id(training.recipe): position for position, training in enumerate(trainings)}
    return {
        x.title: x.stored.vocabulary if x.stored else foresee(asked[id(x.recipe)])
        for x in trainings
    }


def _check_head(cfg: CfgNode, start: Checkpoint, vocabulary: Vocabulary) -> None:
    """Refuses weights to start from whose relation head does not fit, by trying them."""
    adopt_table_sizes(cfg, start)
    model = build_model(cfg)
    predictor = stored_value(start, "MODEL.RELATION_HEAD.PREDICTOR") or "some predictor"
    with located(f"MODEL.WEIGHTS has a head of {predictor}; name a detector, or a head that fits"):
        load_start(cfg, model, start, vocabulary)
