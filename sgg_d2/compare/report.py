"""Turns configs and checkpoints into a folder of tables and figures, for `sgg-d2 compare`."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from sgg_d2.batch.output_folder import encode_drawing, is_drawing
from sgg_d2.compare import tables
from sgg_d2.compare.figures import draw_figures
from sgg_d2.compare.foresight import (
    check_baseline,
    check_scorings,
    offer_of_checkpoint,
    offer_of_recipe,
    overlap_finder,
)
from sgg_d2.compare.overview import explain_overviews, make_overviews, overviews_to_csv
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
from sgg_d2.compare.tables import Layout, Row, Table, as_csv, make_rows, task_name
from sgg_d2.compare.training import fit_skipped, train_missing
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.datasets import (
    Datasets,
    check_box_limit,
    load_datasets,
    translate_all,
    warn_if_trained_on,
)
from sgg_d2.errors import InputError, abridged, located, unknown_name
from sgg_d2.evaluation.protocol import zero_shot_triplets
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json
from sgg_d2.utils.ownership import LEDGER, Form, OwnedFolder, begins_like, output_path
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


_SHARED_CACHE_GIB = 2.0
_NUM_TIMED_IMAGES = 20
_is_table = begins_like(r"(?s).*\nIn percent, on the \d+ images of ")
_is_latex = begins_like(r"% Needs \\usepackage\{booktabs\}\.\n% In percent, ")
_TABLE_FORMS = {
    "predictors.md": _is_table,
    "predictors.tex": _is_latex,
    "predictors.csv": begins_like(r"\W?task\W+model\W+options\W+runs\W+baseline\W+ms_per_image"),
    "table.txt": _is_table,
    "table.md": _is_table,
    "table.tex": _is_latex,
    "table.csv": begins_like(r"\W?task\W+model\W+scoring\W+runs\W+metric\W+value\W+margin"),
    "label_frequencies.csv": begins_like(r"\W?task\W+model\W+checkpoint\W+estimator\W+predicate"),
}
_FIGURE_NAME = re.compile(
    r"((predcls|sgcls|sgdet)_)?(groups|label_frequencies|valid_examples|recall_by_predicate"
    r"|predictors|strengths|pair_\d+|graphs_\d+)\.png"
)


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
    forms = _forms(folder)
    owned, names = OwnedFolder(folder, forms, inputs), forms if figures else _TABLE_FORMS
    owned.check(names)

    datasets = load_datasets([test])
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
        scope = _scope(runs, test, failures)
        overview = _write_overview(
            owned, runs, rows, scorings, layout, scope, num_resamples, num_timed_images
        )
        details = _write_details(owned, runs, rows, layout, scope, truth, num_resamples)
        if figures:
            _write_figures(owned, runs, rows, layout, truth)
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


def _forms(folder: Path) -> dict[str, Form]:
    """Gives the form of each table, and of each file that is named like one of our figures."""
    table = folder / "table.txt"
    # The figures of the first release have no mark, so they go by the table beside them.
    is_released = not (folder / LEDGER).exists() and table.is_file() and _is_table(table)
    names = filter(_FIGURE_NAME.fullmatch, (file.name for file in folder.glob("figures/*.png")))
    return _TABLE_FORMS | {
        f"figures/{x}": lambda file: is_released or is_drawing(file) for x in names
    }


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


def _scope(runs: Sequence[Run], test: str, failures: Mapping[str, str]) -> str:
    """Returns the first note under every table: what was measured, and what is left out."""
    num_images = runs[0].recalls["biased"].num_scored
    failed = f" Left out, since training failed: {abridged(failures, 100)}." * bool(failures)
    return f"In percent, on the {num_images} images of {test} that have relations.{failed}"


def _caveats(runs: Sequence[Run]) -> list[str]:
    """Returns the notes on withheld scorings, and on what "fast" means for some predictors."""
    withheld, unscreened = defaultdict(list), []
    for run in runs:
        cfg = run.entry.cfg
        if run.withheld:
            withheld[abridged(run.withheld, 100)].append(run.entry.name)
        predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)
        if cfg.TEST.FAST and predictor.passes_messages:
            unscreened.append(run.entry.name)
    notes = [
        f"Left out, since they were fitted on images of the test set: {labels} "
        f"of {abridged(dict.fromkeys(models), 100)}."
        for labels, models in withheld.items()
    ]
    if unscreened:
        notes.append(
            f"In {abridged(dict.fromkeys(unscreened), 100)}, messages pass along all pairs, so "
            "fast leaves no pair out and changes only the precision."
        )
    return notes


def _write_overview(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    scorings: Sequence[str],
    layout: Layout,
    scope: str,
    num_resamples: int,
    num_timed_images: int,
) -> str:
    """Writes the table of predictors against scorings, and returns it as plain text."""
    seconds = {(run.entry.task, run.entry.name): run.seconds for run in runs if run.seconds}
    overviews = make_overviews(rows, scorings, layout, seconds)
    all_tables = [table for overview in overviews for table in overview.tables()]
    notes = [scope, *_caveats(runs), *explain_overviews(overviews, num_resamples)]
    if seconds:
        num_images = min(num_timed_images, runs[0].recalls["biased"].num_scored)
        devices = " and ".join(dict.fromkeys(_device_name(run.entry) for run in runs))
        images = f"the median over {num_images} test images, each"
        notes.append(
            f"Times are of each model's first run, on {devices}: "
            f"{images if num_images > 1 else 'for 1 test image,'} run once before, from the "
            "resized image to the ranked triplets. They were taken without the detector cache, "
            "and after all training had ended."
        )
    folder.write("predictors.md", tables.to_markdown(all_tables, notes))
    folder.write("predictors.tex", tables.to_latex(all_tables, notes))
    folder.write("predictors.csv", overviews_to_csv(overviews))
    return tables.to_text(all_tables, notes)


def _device_name(entry: Entry) -> str:
    device, num_threads = torch.device(entry.cfg.MODEL.DEVICE), torch.get_num_threads()
    if device.type == "cpu":
        return f"{num_threads} CPU thread{'s' * (num_threads > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)


def _write_details(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    layout: Layout,
    scope: str,
    truth: ByPredicate | None,
    num_resamples: int,
) -> str:
    """Writes the tables with a row for each model and scoring, and returns table.txt's text."""
    all_tables = tables.make_tables(rows, layout)
    if truth:
        leads = _leads(runs).values()
        all_tables += [judge_estimates(run, truth) for run in leads if run.label_frequencies]
    intervals = f"± gives 95% intervals, from {num_resamples} resamples of those images."
    notes = [f"{scope} {intervals}", *_caveats(runs), *_choices(runs)]
    text = tables.to_text(all_tables, notes)
    folder.write("table.txt", text)
    folder.write("table.md", tables.to_markdown(all_tables, notes))
    folder.write("table.tex", tables.to_latex(all_tables, notes))
    folder.write("table.csv", tables.to_csv(rows, layout))
    folder.write("label_frequencies.csv", estimates_to_csv(runs))
    return text


def _write_figures(
    folder: OwnedFolder,
    runs: Sequence[Run],
    rows: Sequence[Row],
    layout: Layout,
    truth: ByPredicate | None,
) -> None:
    cutoff = 50 if 50 in layout.cutoffs else layout.cutoffs[0]
    for name, image in progress(draw_figures(_leads(runs), rows, cutoff, truth), "Drawing figures"):
        folder.write(f"figures/{name}", encode_drawing(image))


def _leads(runs: Sequence[Run]) -> dict[str, Run]:
    """Returns the first run of each task, which figures and judged estimates show."""
    return {run.entry.task: run for run in reversed(runs)}


def _choices(runs: Sequence[Run]) -> list[str]:
    """Returns a note for each row that runs at a strength which its checkpoints have stored."""
    choices = defaultdict(list)
    for run in runs:
        head = run.entry.cfg.MODEL.RELATION_HEAD
        model = f"{run.entry.name} in {task_name(run.entry.task)}"
        if run.auto:
            choices[f"auto of {model}"].append("{} at {:g}".format(*run.auto))
        if head.STRENGTH is not None and head.SCORING in run.recalls.keys() - {"auto", "biased"}:
            choices[f"{head.SCORING} of {model}"].append(f"stored strength {head.STRENGTH:g}")
    return [f"{row}: {'; '.join(chosen)}." for row, chosen in choices.items()]


def read_true_frequencies(path: PathLike, predicates: Sequence[str]) -> ByPredicate:
    """Reads the true label frequencies of at least two of `predicates`.

    The file is a JSON object of predicates and their frequencies, or the demo's results.json.
    """
    content = read_json(path)
    with located(path):
        content = checks.as_mapping(content, "the file")
        if isinstance(content.get("label_frequencies"), dict):
            content = checks.as_mapping(content["label_frequencies"].get("true"), "'true'")
        truth = {name: checks.as_number(value, repr(name)) for name, value in content.items()}
        for name, value in truth.items():
            if name not in predicates:
                raise unknown_name("predicate", name, predicates)
            if not 0 < value <= 1:
                raise InputError(f"{name!r} must be above 0 and at most 1, not {value:g}")
        if len(truth) < 2:
            raise InputError("must have the frequencies of at least two predicates")
    return truth


def estimates_to_csv(runs: Sequence[Run]) -> str:
    """Returns CSV text with a line for each run, estimator of label frequencies and predicate."""
    lines = [
        [
            *(run.entry.task, run.entry.name, run.entry.source, estimator, name, estimates[name]),
            run.num_examples.get(estimator, {}).get(name, np.nan),
        ]
        for run in runs
        for estimator, estimates in run.label_frequencies.items()
        for name in run.predicates
    ]
    headers = ["task", "model", "checkpoint", "estimator", "predicate", "frequency", "examples"]
    return as_csv(headers, lines)


def judge_estimates(run: Run, truth: ByPredicate) -> Table:
    """Returns a table of how well each of a run's estimators matches the true label frequencies."""
    true, cells = np.array(list(truth.values())), []
    for estimator, by_name in run.label_frequencies.items():
        estimates = np.array([by_name[name] for name in truth])
        log_ratios = np.log(estimates / true)
        # A factor that all predicates share changes no ranking, so it is reported apart.
        scatter = np.abs(log_ratios - np.median(log_ratios)).mean()
        counts = run.num_examples.get(estimator)
        figures = _rank_correlation(estimates, true), np.exp(np.median(log_ratios)), np.exp(scatter)
        unmeasured = "-" if counts is None else str(sum(counts[name] == 0 for name in truth))
        cells.append([run.entry.name, estimator, *(f"{x:.2f}" for x in figures), unmeasured])
    headers = ["Spearman", "Median ratio", "Mean factor off that", "Without examples"]
    title = f"{task_name(run.entry.task)}: estimated against true label frequencies"
    return Table(title, ["Model", "Estimator", *headers], cells)


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Spearman's correlation, with tied values sharing their ranks."""
    a, b = (np.sign(np.subtract.outer(values, values)).sum(axis=1) for values in (first, second))
    return float(a @ b / np.sqrt((a @ a) * (b @ b))) if a.any() and b.any() else np.nan
