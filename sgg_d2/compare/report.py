"""Turns configs and checkpoints into a folder of tables and figures, for `sgg-d2 compare`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sgg_d2.compare.estimates import read_true_frequencies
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
    ByPredicate,
    Entry,
    Run,
    check_vocabularies,
    dlfe_frequencies,
    parse_scoring,
    read_entries,
    run_entry,
)
from sgg_d2.compare.tables import Layout, Row, make_rows
from sgg_d2.compare.training import fit_skipped, train_missing
from sgg_d2.compare.writing import (
    TABLE_FORMS,
    describe_scope,
    report_forms,
    write_details,
    write_figures,
    write_overview,
)
from sgg_d2.config.parts import tests_on_pixels
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.datasets import (
    Datasets,
    check_box_limit,
    load_for_model,
    translate_all,
    warn_if_trained_on,
)
from sgg_d2.errors import InputError, abridged, unknown_name
from sgg_d2.evaluation.protocol import zero_shot_triplets
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import OwnedFolder, output_path
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


_SHARED_CACHE_GIB = 2.0
_NUM_TIMED_IMAGES = 20


def compare(
    weights: Sequence[str],
    output: PathLike,
    test: str | None = None,
    *,
    scorings: Sequence[str] = (),
    layout: Layout | None = None,
    borrow: str | None = None,
    true_frequencies: PathLike | None = None,
    num_resamples: int = 1000,
    figures: bool = True,
    opts: Sequence[Any] = (),
    configs: Sequence[str] = (),
    seeds: Sequence[int] = (),
    jobs: int = 1,
    num_timed_images: int | None = None,
) -> str:
    """Trains what is missing, evaluates it under several scorings, and writes a report.

    Each network runs once on each image, however many scorings there are.

    Args:
        weights: checkpoints, each optionally as NAME=PATH. Those of one name are averaged.
        output: the folder for the tables and figures, and for the runs of `configs`.
        test: a data set; by default the DATASETS.TEST of the configs, or of the first checkpoint.
        scorings: NAME or NAME:STRENGTH; by default all that each checkpoint has. Without a
            STRENGTH, the scoring that a checkpoint stores runs at the strength that it stores.
        layout: the columns of the tables, and the row that differences are taken from.
        borrow: a checkpoint whose DLFE estimate is also tried on the models of other tasks.
        true_frequencies: a JSON file, against which the estimated label frequencies are judged.
        num_resamples: how often the test images are resampled for the intervals.
        figures: whether to draw figures too.
        opts: KEY VALUE pairs that change each of `configs`, and the stored config of `weights`.
            If there are both, `weights` get only the keys of evaluation, such as those in TEST.
        configs: paths or names of shipped configs, each optionally as NAME=CONFIG.
        seeds: each config is trained with each of them; by default with its own SEED.
        jobs: how many trainings run side by side. More than one need new processes, and so a
            script's `if __name__ == "__main__"`.
        num_timed_images: on how many test images each model is timed; by default on 20 if there
            are `configs`, and otherwise on none.

    Returns:
        As plain text, the table of predictors if there are `configs`, and otherwise table.txt.

    Raises:
        InputError: for a mistake, before anything is trained; or for trainings that have failed,
            after the report on all others is written.
    """
    folder, layout = output_path(output), layout or Layout()
    for text in scorings:
        parse_scoring(text)
    if not (weights or configs):
        raise InputError("there is nothing to compare; give --configs, --weights or both")
    if not configs and (seeds or jobs > 1):
        raise InputError("--seeds and --jobs are for training --configs, and none are given")
    if num_timed_images is None:
        num_timed_images = _NUM_TIMED_IMAGES if configs else 0
    entries = read_entries(weights, opts_of_checkpoints(opts) if configs and weights else opts)
    lender = read_entries([borrow])[0] if borrow else None
    recipes = read_recipes(configs, opts, test, entries)
    models: list[Recipe | Entry] = [*recipes, *entries]
    test = test or shared_test_set(recipes or entries[:1])
    trainings = plan_trainings(recipes, seeds, folder)
    inputs = [*(model.source for model in models), borrow, true_frequencies, test]
    forms = report_forms(folder)
    owned, names = OwnedFolder(folder, forms, inputs), forms if figures else TABLE_FORMS
    owned.check(names)

    datasets = load_for_model(max((model.cfg for model in models), key=tests_on_pixels), [test])
    overlaps = overlap_finder(test, datasets[test])

    def with_overlap(entry: Entry) -> Entry:
        return replace(entry, is_tested_on_validation=overlaps(entry.cfg))

    if recipes:
        entries = list(map(with_overlap, entries))
        offers = [offer_of_recipe(recipe, overlaps(recipe.cfg)) for recipe in recipes]
        offers += map(offer_of_checkpoint, entries)
        check_scorings(offers, scorings)
        check_baseline(layout, offers, scorings, lender)
    vocabularies = foreseen_vocabularies(trainings)
    vocabularies |= {x.source: x.metadata.vocabulary for x in (*entries, lender) if x}
    check_vocabularies(vocabularies)
    predicates = next(iter(vocabularies.values())).predicates
    truth = read_true_frequencies(true_frequencies, predicates) if true_frequencies else None
    translate = _check_test_set(datasets, [*recipes, *entries[:1]])
    for entry in entries:
        dataset = translate(entry.metadata.vocabulary)
        if recipes and (file := entry.cfg.TEST.ZERO_SHOT_TRIPLETS):
            zero_shot_triplets(dataset, entry.metadata.triplet_counts, file)
    lent = (lender.task, dlfe_frequencies(lender)) if lender else None

    with owned.held(names):
        failures = fit_skipped([x for x in trainings if not overlaps(x.cfg)])
        failures |= train_missing(trainings, jobs)
        entries = [with_overlap(x.entry()) for x in trainings if x.title not in failures] + entries
        if not entries:
            raise _error_for(failures, "No report is written")
        translated = [translate(entry.metadata.vocabulary) for entry in entries]
        runs = _run_all(entries, translated, folder, scorings, lent, figures, num_timed_images)
        rows = make_rows(runs, num_resamples)
        _warn_of_absent_rows(rows, scorings, layout)
        scope = describe_scope(runs, test, failures)
        overview = write_overview(
            owned, runs, rows, scorings, layout, scope, num_resamples, num_timed_images
        )
        details = write_details(owned, runs, rows, layout, scope, truth, num_resamples)
        if figures:
            write_figures(owned, runs, rows, layout, truth)
    if failures:
        raise _error_for(failures, f"The report in {folder} has the other runs")
    return overview if configs else details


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


def _error_for(failures: Mapping[str, str], state: str) -> InputError:
    listed = "".join(f"\n  {title}: {cause}" for title, cause in failures.items())
    return InputError(f"training has failed:{listed}\n{state}. The same command tries again.")


def _run_all(
    entries: Sequence[Entry],
    datasets: Sequence[Annotations],
    folder: Path,
    scorings: Sequence[str],
    lent: tuple[str, ByPredicate] | None,
    figures: bool,
    num_timed_images: int,
) -> list[Run]:
    """Evaluates each entry on its data set, and times the first run of each model.

    Args:
        lent: the task and the label frequencies of the checkpoint that `borrow` names.
    """
    runs: list[Run] = []
    # Checkpoints on one frozen detector share what it computes.
    with TemporaryDirectory(prefix=".detector_cache_", dir=folder) as cache:
        for entry, dataset in zip(progress(entries, "Testing", unit="run"), datasets, strict=True):
            entry.cfg.DETECTOR_CACHE.DIR = cache
            entry.cfg.DETECTOR_CACHE.MAX_GIB = _SHARED_CACHE_GIB * (len(entries) > 1)
            earlier = [run.entry.name for run in runs if run.entry.task == entry.task]
            borrowed = lent[1] if lent and lent[0] != entry.task else None
            num_timed = 0 if entry.name in earlier else num_timed_images
            runs.append(
                run_entry(entry, dataset, scorings, borrowed, figures and not earlier, num_timed)
            )
    return runs


def _warn_of_absent_rows(rows: Sequence[Row], scorings: Sequence[str], layout: Layout) -> None:
    if missing := [text for text in scorings if all(row.scoring != text for row in rows)]:
        message = "No checkpoint is prepared for %s; see `sgg-d2 fit-scorings`."
        logger.warning(message, abridged(missing, 20))
    if layout.baseline and not any(map(layout.is_baseline, rows)):
        titles = [row.title for row in rows]
        logger.warning("%s. The first row is taken.", unknown_name("row", layout.baseline, titles))
