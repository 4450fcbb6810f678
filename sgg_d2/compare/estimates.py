"""Lists estimated label frequencies, and judges them against true ones."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sgg_d2.compare.names import ByPredicate
from sgg_d2.compare.tables import Table, as_csv, task_name
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

if TYPE_CHECKING:
    from sgg_d2.compare.runs import Run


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


def estimates_to_csv(runs: Sequence["Run"]) -> str:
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


def judge_estimates(run: "Run", truth: ByPredicate) -> Table:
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
