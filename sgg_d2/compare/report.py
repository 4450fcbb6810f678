"""Turns checkpoints into a folder of tables and figures, for `sgg-d2 compare`."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sgg_d2.batch.output_folder import encode_drawing, is_drawing
from sgg_d2.compare import tables
from sgg_d2.compare.figures import draw_figures
from sgg_d2.compare.runs import (
    ByPredicate,
    Entry,
    Run,
    check_same_predicates,
    dlfe_frequencies,
    parse_scoring,
    read_entries,
    run_entry,
)
from sgg_d2.compare.tables import Layout, Table, as_csv, make_rows, task_name
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.datasets import check_box_limit, load_datasets, translate_all, warn_if_trained_on
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json
from sgg_d2.utils.ownership import LEDGER, Form, OwnedFolder, begins_like, output_path
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


_SHARED_CACHE_GIB = 2.0
_is_table = begins_like(r"(?s).*\nIn percent, on the \d+ images of ")
_TABLE_FORMS = {
    "table.txt": _is_table,
    "table.md": _is_table,
    "table.tex": begins_like(r"% Needs \\usepackage\{booktabs\}\.\n% In percent, "),
    "table.csv": begins_like(r"\W?task\W+model\W+scoring\W+runs\W+metric\W+value\W+margin"),
    "label_frequencies.csv": begins_like(r"\W?task\W+model\W+checkpoint\W+estimator\W+predicate"),
}
_FIGURE_NAME = re.compile(
    r"((predcls|sgcls|sgdet)_)?(groups|label_frequencies|valid_examples|recall_by_predicate"
    r"|strengths|pair_\d+|graphs_\d+)\.png"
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
) -> str:
    """Evaluates checkpoints under several scorings, and writes a report that compares them.

    Each network runs once on each image, however many scorings there are.

    Args:
        weights: checkpoints, each optionally as NAME=PATH. Those of one name are averaged.
        output: the folder for the tables and figures.
        test: a data set; by default the first checkpoint's DATASETS.TEST.
        scorings: NAME or NAME:STRENGTH; by default all that each checkpoint has. Without a
            STRENGTH, the scoring that a checkpoint stores runs at the strength that it stores.
        layout: the columns of the tables, and the row that differences are taken from.
        borrow: a checkpoint whose DLFE estimate is also tried on the models of other tasks.
        true_frequencies: a JSON file, against which the estimated label frequencies are judged.
        num_resamples: how often the test images are resampled for the intervals.
        figures: whether to draw figures too.
        opts: KEY VALUE pairs that change the stored config of each of `weights`.

    Returns:
        The tables as plain text, as they are written to table.txt.
    """
    folder, layout = output_path(output), layout or Layout()
    for text in scorings:
        parse_scoring(text)
    entries = read_entries(weights, opts)
    lender = read_entries([borrow])[0] if borrow else None
    check_same_predicates([*entries, *filter(None, [lender])])
    predicates = entries[0].metadata.vocabulary.predicates
    truth = read_true_frequencies(true_frequencies, predicates) if true_frequencies else None
    test = test or _stored_test_set(entries[0])
    datasets = load_datasets([test])
    if not any(len(record.get("relations", ())) for record in datasets[test].records):
        raise InputError(f"{test}: has no relations to score against")
    check_box_limit(datasets)
    warn_if_trained_on(entries[0].cfg.DATASETS.TRAIN, datasets)
    # Once for each vocabulary, so that what does not fit it is said once.
    translate = cache(lambda names: translate_all(datasets, names, only_tested=datasets)[test])
    translated = [translate(entry.metadata.vocabulary) for entry in entries]

    inputs = [*(entry.source for entry in entries), borrow, true_frequencies, test]
    forms = _forms(folder)
    with OwnedFolder(folder, forms, inputs).held(forms if figures else _TABLE_FORMS) as held:
        runs = _run_all(entries, translated, folder, scorings, lender, figures)
        return _write_report(held, runs, scorings, layout, test, truth, num_resamples, figures)


def _forms(folder: Path) -> dict[str, Form]:
    """Gives the form of each table, and of each file that is named like one of our figures."""
    table = folder / "table.txt"
    # The figures of the first release have no mark, so they go by the table beside them.
    is_released = not (folder / LEDGER).exists() and table.is_file() and _is_table(table)
    names = filter(_FIGURE_NAME.fullmatch, (file.name for file in folder.glob("figures/*.png")))
    return _TABLE_FORMS | {
        f"figures/{x}": lambda file: is_released or is_drawing(file) for x in names
    }


def _write_report(
    folder: OwnedFolder,
    runs: Sequence[Run],
    scorings: Sequence[str],
    layout: Layout,
    test: str,
    truth: ByPredicate | None,
    num_resamples: int,
    figures: bool,
) -> str:
    """Writes the tables and figures, and returns the text of table.txt. See `compare`."""
    rows = make_rows(runs, num_resamples)
    if missing := [text for text in scorings if all(row.scoring != text for row in rows)]:
        logger.warning("No checkpoint is prepared for %s; see `sgg-d2 fit-scorings`.", missing)
    if layout.baseline and not any(map(layout.is_baseline, rows)):
        titles = [row.title for row in rows]
        logger.warning("%s. The first row is taken.", unknown_name("row", layout.baseline, titles))

    # The first checkpoint of each task is the one that figures and judged estimates show.
    leads = {run.entry.task: run for run in reversed(runs)}
    all_tables = tables.make_tables(rows, layout)
    if truth:
        all_tables += [judge_estimates(x, truth) for x in leads.values() if x.label_frequencies]
    notes = _notes(runs, test, num_resamples)
    text = tables.to_text(all_tables, notes)
    folder.write("table.txt", text)
    folder.write("table.md", tables.to_markdown(all_tables, notes))
    folder.write("table.tex", tables.to_latex(all_tables, notes))
    folder.write("table.csv", tables.to_csv(rows, layout))
    folder.write("label_frequencies.csv", estimates_to_csv(runs))
    if figures:
        cutoff = 50 if 50 in layout.cutoffs else layout.cutoffs[0]
        for name, image in progress(draw_figures(leads, rows, cutoff, truth), "Drawing figures"):
            folder.write(f"figures/{name}", encode_drawing(image))
    return text


def _stored_test_set(entry: Entry) -> str:
    if len(entry.cfg.DATASETS.TEST) != 1:
        raise InputError(f"{entry.source}: does not name one test set, so give one with --test")
    return entry.cfg.DATASETS.TEST[0]


def _run_all(
    entries: Sequence[Entry],
    datasets: Sequence[Annotations],
    folder: Path,
    scorings: Sequence[str],
    lender: Entry | None,
    figures: bool,
) -> list[Run]:
    """Evaluates each entry on its data set. `lender` is the checkpoint that `borrow` names."""
    lent = dlfe_frequencies(lender) if lender else None
    runs: list[Run] = []
    # Checkpoints on one frozen detector share what it computes.
    with TemporaryDirectory(prefix=".detector_cache_", dir=folder) as cache:
        for entry, dataset in zip(entries, datasets, strict=True):
            entry.cfg.DETECTOR_CACHE.DIR = cache
            entry.cfg.DETECTOR_CACHE.MAX_GIB = _SHARED_CACHE_GIB * (len(entries) > 1)
            is_first_of_task = all(run.entry.task != entry.task for run in runs)
            borrowed = lent if lender and lender.task != entry.task else None
            runs.append(run_entry(entry, dataset, scorings, borrowed, figures and is_first_of_task))
    return runs


def _notes(runs: Sequence[Run], test: str, num_resamples: int) -> list[str]:
    """Returns the lines under the tables: what was measured, and what each checkpoint chose."""
    notes = [
        f"In percent, on the {runs[0].recalls['biased'].num_scored} images of {test} that have "
        f"relations. ± gives 95% intervals, from {num_resamples} resamples of those images."
    ]
    choices = defaultdict(list)
    for run in runs:
        head = run.entry.cfg.MODEL.RELATION_HEAD
        model = f"{run.entry.name} in {task_name(run.entry.task)}"
        if run.auto:
            choices[f"auto of {model}"].append("{} at {:g}".format(*run.auto))
        if head.STRENGTH is not None and head.SCORING in run.recalls.keys() - {"auto", "biased"}:
            choices[f"{head.SCORING} of {model}"].append(f"stored strength {head.STRENGTH:g}")
    notes += [f"{row}: {'; '.join(chosen)}." for row, chosen in choices.items()]
    return notes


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
