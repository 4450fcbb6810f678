"""Works out which rows each model will have, so that a slip does not show only after training."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from detectron2.config import CfgNode

from sgg_d2.calibration.fitting import is_fitted_on_validation, why_not_fitted
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import restore_model
from sgg_d2.compare.names import BORROWED, LISTED
from sgg_d2.compare.recipes import Recipe
from sgg_d2.compare.runs import Entry, default_scorings, parse_scoring
from sgg_d2.compare.tables import Layout
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import load_annotations
from sgg_d2.data.overlap import shared_images
from sgg_d2.debias import DLFE, Biased, FittedScoring, Scoring, registered
from sgg_d2.errors import InputError, abridged, located, unknown_name
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY

logger = logging.getLogger(__name__)

_NEEDS_BRANCHES = "needs a predictor with branches, such as Causal"


def overlap_finder(name: str, test: Annotations) -> Callable[[CfgNode], bool]:
    """Returns what says whether a config's DATASETS.VAL has images of this named test set."""

    @cache
    def has_test_images(validation: str) -> bool:
        with suppress(InputError):  # A checkpoint may be from another machine.
            return bool(shared_images(load_annotations(validation), test))
        return False

    return lambda cfg: any(x == name or has_test_images(x) for x in cfg.DATASETS.VAL)


@dataclass(frozen=True)
class Offer:
    """A `model`, with the reason why it is `lacking` each scoring that it will not have."""

    model: Recipe | Entry
    lacking: dict[str, str]

    def rows(self, scorings: Sequence[str], lender: Entry | None) -> list[str]:
        """Returns the labels of the model's rows, if these scorings are asked for."""
        offered = [name for name in registered(Scoring) if name not in self.lacking]
        asked = scorings or default_scorings(self.model.cfg, offered)
        labels = ["biased", *(x for x in asked if parse_scoring(x)[0] in offered)]
        borrows = DLFE.name in labels and lender is not None and lender.task != self.model.task
        return labels + [BORROWED] * borrows


def offer_of_recipe(recipe: Recipe, is_tested_on_validation: bool) -> Offer:
    """Foresees a config's scorings, and refuses it if its own SCORING is not among them."""
    head, lacking = recipe.cfg.MODEL.RELATION_HEAD, {}
    is_held_out = bool(recipe.cfg.MODEL.DEBIAS.AUTO.HELD_OUT)
    has_validation = (is_held_out or bool(recipe.cfg.DATASETS.VAL)) and not is_tested_on_validation
    for name, scoring in registered(Scoring).items():
        if scoring.needs_branches:
            if not RELATION_PREDICTOR_REGISTRY.get(head.PREDICTOR).has_branches:
                lacking[name] = _NEEDS_BRANCHES
        elif issubclass(scoring, FittedScoring):
            if reason := why_not_fitted(recipe.cfg, scoring, has_validation):
                lacking[name] = reason
        elif scoring.is_estimated and scoring is not Biased and head.PREDICTOR == "FREQ":
            lacking[name] = "is measured during training steps, which FREQ does not take"
    if reason := lacking.get(head.SCORING):
        raise InputError(f"{recipe.source}: MODEL.RELATION_HEAD.SCORING {head.SCORING} {reason}")
    return Offer(recipe, lacking)


def offer_of_checkpoint(entry: Entry) -> Offer:
    """Builds a checkpoint's model, which refuses one that cannot be built, and asks it."""
    scorings = restore_model(entry.cfg, Checkpoint.read(entry.source)).roi_heads.relation.scorings
    lacking = {}
    for name, scoring in registered(Scoring).items():
        if name not in scorings:
            lacking[name] = _NEEDS_BRANCHES
        elif name not in scorings.ready:
            lacking[name] = f"needs weights that are prepared for it ({scoring.how_to_prepare})"
        elif entry.is_tested_on_validation and is_fitted_on_validation(scoring):
            lacking[name] = "was fitted on images of the test set"
    return Offer(entry, lacking)


def check_scorings(offers: Sequence[Offer], scorings: Sequence[str]) -> None:
    """Says which models will lack a scoring, and refuses one that would leave its columns empty.

    Args:
        scorings: each as NAME or NAME:STRENGTH.
    """
    for name in dict.fromkeys(parse_scoring(text)[0] for text in scorings):
        by_reason = defaultdict(list)
        for offer in offers:
            by_reason[offer.lacking.get(name)].append(offer.model.name)
        is_offered = by_reason.pop(None, None)
        for reason, models in by_reason.items():
            problem = f"{abridged(dict.fromkeys(models), 20)}: the scoring {name} {reason}"
            if not is_offered:
                raise InputError(f"{problem}; change that, or leave it out of --scorings")
            logger.warning("%s, so those cells stay empty.", problem)


def check_baseline(
    layout: Layout,
    offers: Sequence[Offer],
    scorings: Sequence[str],
    lender: Entry | None,
    files: Sequence[str] = (),
) -> None:
    """Refuses a baseline that no row will have. `files` are the names of files of predictions."""
    rows = [(x.model.name, label) for x in offers for label in x.rows(scorings, lender)]
    rows += [(name, LISTED) for name in files]
    if not layout.baseline or any(layout.names(*row) for row in rows):
        return
    model, _, scoring = layout.baseline.rpartition(",")
    if labels := dict.fromkeys(label for name, label in rows if name == model):
        raise InputError(
            f"--baseline: {model} will have no row for {scoring.strip()!r}; "
            f"choose from {abridged(labels, 20)}"
        )
    with located("--baseline is MODEL, or MODEL,SCORING with one of --scorings"):
        raise unknown_name("model", layout.baseline, dict.fromkeys(name for name, _ in rows))
