"""Turns configs, checkpoints and predictions into tables and figures, for `sgg-d2 compare`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sgg_d2.compare.estimates import read_true_frequencies
from sgg_d2.compare.files import Predictions, ScoredFiles, score_files
from sgg_d2.compare.names import VRD
from sgg_d2.compare.tables import SEEDS, Layout, Row, make_rows
from sgg_d2.compare.writing import (
    TABLE_FORMS,
    describe_images,
    describe_scope,
    report_forms,
    write_details,
    write_figures,
    write_overview,
    write_warnings,
)
from sgg_d2.errors import InputError, abridged, unknown_name
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import OwnedFolder, output_path

if TYPE_CHECKING:
    from sgg_d2.compare.models import Models

logger = logging.getLogger(__name__)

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
    predictions: Predictions | None = None,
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
        figures: whether to draw figures too, and to set the tables as PDF.
        opts: KEY VALUE pairs that change each of `configs`, and the stored config of `weights`.
            If there are both, `weights` get only the keys of evaluation, such as those in TEST.
        configs: paths or names of shipped configs, each optionally as NAME=CONFIG.
        seeds: each config is trained with each of them; by default with its own SEED.
        jobs: how many trainings run side by side. More than one need new processes, and so a
            script's `if __name__ == "__main__"`.
        num_timed_images: on how many test images each model is timed; by default on 20 if there
            are `configs`, and otherwise on none.
        predictions: files of any model's predictions, which get rows after those of the others.
            They need `test` as a path. With them alone, torch is not loaded.

    Returns:
        As plain text, the table of predictors if there are `configs`, and otherwise table.txt.

    Raises:
        InputError: for a mistake, before anything is trained; or for trainings that have failed,
            after the report on all others is written.
    """
    folder, predictions = output_path(output), predictions or Predictions([])
    layout = (layout or Layout()).for_protocol(predictions.task == VRD)
    if not (weights or configs or predictions.files):
        raise InputError("there is nothing to compare; give --configs, --weights or --predictions")
    if not configs and (seeds or jobs > 1):
        raise InputError("--seeds and --jobs are for training --configs, and none are given")
    if predictions.files and not test:
        raise InputError("--predictions needs the annotations to score against, as --test")
    if num_timed_images is None:
        num_timed_images = _NUM_TIMED_IMAGES if configs else 0
    inputs, models = [borrow, true_frequencies, *predictions.inputs], None
    if weights or configs:
        from sgg_d2.compare.models import Models  # It loads torch, which files do without.

        models = Models(weights, configs, folder, test, scorings, borrow, opts, seeds)
        test, inputs = models.test, [*inputs, *(model.source for model in models.all)]
    elif scorings or borrow or true_frequencies or opts or num_timed_images:
        raise InputError(
            "files are scored as they are listed; --scorings, --borrow, --true-frequencies, "
            "--opts, --relation-nms, --timed-images and those of speed need --weights or --configs"
        )
    assert test
    predictions = _with_task(predictions, models)
    forms = report_forms(folder)
    owned, names = OwnedFolder(folder, forms, [*inputs, test]), forms if figures else TABLE_FORMS
    owned.check(names)

    files, vocabulary, truth = ScoredFiles(), None, None
    if models:
        own, vocabulary = models.check(layout, [name for name, _ in predictions.named()])
        truth = (
            read_true_frequencies(true_frequencies, own.predicates) if true_frequencies else None
        )
    if predictions.files:
        files = score_files(predictions, test, layout, num_resamples, vocabulary)

    with owned.held(names):
        runs, failures, rows = [], {}, files.rows
        scope = describe_images(files.num_images, test)
        if models:
            failures = models.train(jobs)
            if not (runs := models.test_all(layout.measured_cutoffs, figures, num_timed_images)):
                raise _error_for(failures, "No report is written")
            rows = make_rows(runs, num_resamples, layout.plotted_cutoff) + rows
            scope = describe_scope(runs, test, failures)
        _warn_of_unmet_wishes(rows, scorings, layout)
        notes = [*files.notes, *write_warnings(owned, files.warnings)]
        overview = write_overview(
            owned,
            runs,
            rows,
            scorings,
            layout,
            scope,
            num_resamples,
            num_timed_images,
            notes,
            figures,
        )
        details = write_details(
            owned, runs, rows, layout, scope, truth, num_resamples, notes, figures
        )
        if figures:
            write_figures(owned, runs, rows, layout, truth)
    if failures:
        raise _error_for(failures, f"The report in {folder} has the other runs")
    return overview if configs else details


def _with_task(predictions: Predictions, models: "Models | None") -> Predictions:
    """Settles the task of the files, and refuses those that cannot stand beside the models."""
    if not predictions.files:
        return predictions
    others = models.all if models else []
    if others and predictions.task == VRD:
        raise InputError(
            "--protocol vrd compares files alone; write a checkpoint's with `sgg-d2 predict`"
        )
    tasks = {predictions.task} if predictions.task else {model.task for model in others}
    if len(tasks) != 1:
        raise InputError("--predictions needs --task, or --protocol vrd")
    (task,) = tasks
    sources = {model.name: model.source for model in others if model.task == task}
    for name, file in predictions.named():
        if name in sources:
            raise InputError(
                f"{sources[name]} and {file} would share the row {name!r}; "
                "give the file another name as NAME=FILE"
            )
    return replace(predictions, task=task)


def _error_for(failures: Mapping[str, str], state: str) -> InputError:
    listed = "".join(f"\n  {title}: {cause}" for title, cause in failures.items())
    return InputError(f"training has failed:{listed}\n{state}. The same command tries again.")


def _warn_of_unmet_wishes(rows: Sequence[Row], scorings: Sequence[str], layout: Layout) -> None:
    if missing := [text for text in scorings if all(row.scoring != text for row in rows)]:
        message = "No checkpoint is prepared for %s; see `sgg-d2 fit-scorings`."
        logger.warning(message, abridged(missing, 20))
    if layout.baseline and not any(map(layout.is_baseline, rows)):
        titles = [row.title for row in rows]
        logger.warning("%s. The first row is taken.", unknown_name("row", layout.baseline, titles))
    if layout.plus_minus == SEEDS and all(row.num_runs == 1 for row in rows):
        logger.warning("There is no ± over seeds, since each model has one run.")
