"""Checks the configs and checkpoints of a comparison, trains what is missing, and tests them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sgg_d2.compare.foresight import (
    check_baseline,
    check_scorings,
    offer_of_checkpoint,
    offer_of_recipe,
    overlap_finder,
)
from sgg_d2.compare.plan import foreseen_vocabularies, plan_trainings
from sgg_d2.compare.recipes import (
    Recipe,
    opts_of_checkpoints,
    read_recipes,
    shared_test_set,
)
from sgg_d2.compare.runs import (
    Entry,
    Run,
    check_vocabularies,
    dlfe_frequencies,
    parse_scoring,
    read_entries,
    run_entry,
)
from sgg_d2.compare.tables import Layout
from sgg_d2.compare.training import fit_skipped, train_missing
from sgg_d2.config.parts import tests_on_pixels
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.datasets import (
    Datasets,
    check_box_limit,
    load_for_model,
    translate_all,
    warn_if_trained_on,
)
from sgg_d2.errors import InputError
from sgg_d2.evaluation.protocol import zero_shot_triplets
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.progress import progress

_SHARED_CACHE_GIB = 2.0


class Models:
    """The models that a comparison runs itself. The arguments are those of `compare`.

    Constructing it reads no data. Call `check`, then `train`, then `test_all`.

    Attributes:
        all: the configs, and then the checkpoints.
        test: the name of the test set.
    """

    def __init__(
        self,
        weights: Sequence[str],
        configs: Sequence[str],
        folder: Path,
        test: str | None,
        scorings: Sequence[str],
        borrow: str | None,
        opts: Sequence[Any],
        seeds: Sequence[int],
    ) -> None:
        for text in scorings:
            parse_scoring(text)
        self._folder, self._scorings = folder, scorings
        entries = read_entries(weights, opts_of_checkpoints(opts) if configs and weights else opts)
        self._lender = read_entries([borrow])[0] if borrow else None
        self._entries, self._recipes = entries, read_recipes(configs, opts, test, entries)
        self.all: list[Recipe | Entry] = [*self._recipes, *entries]
        self.test = test or shared_test_set(self._recipes or entries[:1])
        self._trainings = plan_trainings(self._recipes, seeds, folder)

    def check(self, layout: Layout, file_names: Sequence[str]) -> tuple[Vocabulary, Vocabulary]:
        """Loads the test set, and refuses what would otherwise fail only after training.

        Args:
            file_names: the names of the files of predictions in the same tables.

        Returns:
            The first model's names, and the same with those that only the test set has.
        """
        recipes, lender, test = self._recipes, self._lender, self.test
        datasets = load_for_model(max((x.cfg for x in self.all), key=tests_on_pixels), [test])
        self._overlaps = overlap_finder(test, datasets[test])
        if recipes:
            self._entries = list(map(self._with_overlap, self._entries))
            offers = [offer_of_recipe(recipe, self._overlaps(recipe.cfg)) for recipe in recipes]
            offers += map(offer_of_checkpoint, self._entries)
            check_scorings(offers, self._scorings)
            check_baseline(layout, offers, self._scorings, lender, file_names)
        vocabularies = foreseen_vocabularies(self._trainings)
        vocabularies |= {x.source: x.metadata.vocabulary for x in (*self._entries, lender) if x}
        check_vocabularies(vocabularies)
        self._translate = _check_test_set(datasets, [*recipes, *self._entries[:1]])
        for entry in self._entries:
            dataset = self._translate(entry.metadata.vocabulary)
            if recipes and (file := entry.cfg.TEST.ZERO_SHOT_TRIPLETS):
                zero_shot_triplets(dataset, entry.metadata.triplet_counts, file)
        self._borrowed = dlfe_frequencies(lender) if lender else None
        vocabulary = next(iter(vocabularies.values()))
        return vocabulary, self._translate(vocabulary).vocabulary

    def train(self, jobs: int) -> dict[str, str]:
        """Trains what is missing, and returns the cause of each run's failure by its title."""
        failures = fit_skipped([x for x in self._trainings if not self._overlaps(x.cfg)])
        failures |= train_missing(self._trainings, jobs)
        finished = [x.entry() for x in self._trainings if x.title not in failures]
        self._entries = [*map(self._with_overlap, finished), *self._entries]
        return failures

    def test_all(self, cutoffs: Sequence[int], figures: bool, num_timed_images: int) -> list[Run]:
        """Evaluates every checkpoint and finished run, and times the first run of each model."""
        entries, lender = self._entries, self._lender
        datasets = [self._translate(entry.metadata.vocabulary) for entry in entries]
        runs: list[Run] = []
        # Checkpoints on one frozen detector share what it computes.
        with TemporaryDirectory(prefix=".detector_cache_", dir=self._folder) as shared:
            for entry, data in zip(progress(entries, "Testing", unit="run"), datasets, strict=True):
                entry.cfg.DETECTOR_CACHE.DIR = shared
                entry.cfg.DETECTOR_CACHE.MAX_GIB = _SHARED_CACHE_GIB * (len(entries) > 1)
                earlier = [run.entry.name for run in runs if run.entry.task == entry.task]
                borrowed = self._borrowed if lender and lender.task != entry.task else None
                run = run_entry(
                    entry,
                    data,
                    self._scorings,
                    borrowed,
                    for_figures=figures and not earlier,
                    num_timed_images=0 if entry.name in earlier else num_timed_images,
                    cutoffs=cutoffs,
                )
                runs.append(run)
        return runs

    def _with_overlap(self, entry: Entry) -> Entry:
        return replace(entry, is_tested_on_validation=self._overlaps(entry.cfg))


def _check_test_set(
    datasets: Datasets, models: Sequence[Recipe | Entry]
) -> Callable[[Vocabulary], Annotations]:
    """Checks the one test set, and returns what translates it to a model's names."""
    (test,) = datasets
    if not any(len(record.get("relations", ())) for record in datasets[test].records):
        raise InputError(f"{test}: has no relations to score against")
    check_box_limit(datasets)
    trained_on = dict.fromkeys(name for model in models for name in model.cfg.DATASETS.TRAIN)
    warn_if_trained_on(list(trained_on), datasets)
    # Once for each vocabulary, so that what does not fit it is said once.
    return cache(lambda names: translate_all(datasets, names, only_tested=datasets)[test])
