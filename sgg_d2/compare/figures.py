"""Draws the figures of the DLFE paper, and recall against mean recall over strengths."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw

from sgg_d2.compare.names import VRD, ByPredicate
from sgg_d2.compare.tables import GROUPS, Row, by_task, task_name
from sgg_d2.data.images import read_image
from sgg_d2.visualization import draw_scene_graph
from sgg_d2.visualization.canvas import font_for
from sgg_d2.visualization.charts import bar_chart, curve_chart, dot_chart, picture_figure, to_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sgg_d2.compare.runs import Example, Run

Figures = Iterator[tuple[str, Image.Image]]
Charts = Iterator[tuple[str, "Figure"]]

_SHOWN_PREDICATES = 8
_HEADING_HEIGHT = 40
_MAX_POINTS = 16  # More do not fit the legend.


def draw_figures(
    leads: Mapping[str, Run], rows: Sequence[Row], cutoff: int, truth: ByPredicate | None
) -> Figures:
    """Does as `make_figures`, but yields the name of each PNG file and its image."""
    for name, figure in make_figures(leads, rows, cutoff, truth):
        yield f"{name}.png", to_image(figure)


def make_figures(
    leads: Mapping[str, Run], rows: Sequence[Row], cutoff: int, truth: ByPredicate | None
) -> Charts:
    """Yields the name and the matplotlib figure of each chart, making one at a time.

    Args:
        leads: for each task that has a checkpoint, the run that the charts of one model show.
        rows: the rows of all tasks.
        cutoff: the K of the recalls that are plotted.
        truth: the true label frequencies, if they are known.
    """
    for task, task_rows in by_task(rows).items():
        charts = _draw_rows(task, task_rows, cutoff)
        if task in leads:
            charts = chain(charts, _draw_run(leads[task], task_rows, cutoff, truth))
        yield from ((f"{task}_{name}", chart) for name, chart in charts)
    dlfe_by_task = {
        task_name(task): run.label_frequencies["dlfe"]
        for task, run in leads.items()
        if "dlfe" in run.label_frequencies
    }
    if len(dlfe_by_task) > 1:
        predicates, title = next(iter(leads.values())).predicates, "DLFE's estimates by task"
        yield "label_frequencies", _plot_frequencies(title, predicates, dlfe_by_task, truth)


def _draw_rows(task: str, rows: Sequence[Row], cutoff: int) -> Charts:
    names = ("predicate-R", "phrase-R", "relationship-R") if task == VRD else ("R", "mR")
    metrics = [f"{name}@{cutoff}" for name in names]
    if len({row.model for row in rows}) > 1:
        yield "predictors", _plot_predictors(task_name(task), rows, metrics)
    if grouped := [row for row in rows if f"head-mR@{cutoff}" in row.figures]:
        yield "groups", _plot_groups(task_name(task), grouped, cutoff)


def _draw_run(run: Run, rows: Sequence[Row], cutoff: int, truth: ByPredicate | None) -> Charts:
    model = ", ".join([run.entry.name, task_name(run.entry.task), *run.entry.options])
    if run.label_frequencies:
        title = f"Estimates of {model}"
        plot = _plot_frequencies(title, run.predicates, run.label_frequencies, truth)
        yield "label_frequencies", plot
    if run.num_examples:
        title, label = f"Valid examples of {model}", "Examples in one pass (hollow: none)"
        yield "valid_examples", dot_chart(title, run.predicates, run.num_examples, label)
    if run.debiased is None:
        return
    yield "recall_by_predicate", _plot_recalls(model, run, run.debiased, cutoff)
    yield "strengths", _plot_strengths(model, run, rows, cutoff)
    for number, example in enumerate(run.examples, start=1):
        yield f"pair_{number}", _plot_pair(example, run.debiased)
        yield f"graphs_{number}", _draw_graphs(example, run.debiased)


def _plot_frequencies(
    title: str,
    predicates: Sequence[str],
    estimates: Mapping[str, ByPredicate],
    truth: ByPredicate | None,
) -> Figure:
    series = {**estimates, "true": truth} if truth else estimates
    return dot_chart(title, predicates, series, "Label frequency")


def _plot_predictors(task: str, rows: Sequence[Row], metrics: Sequence[str]) -> Figure:
    """Plots each model's figures with a panel for each metric, and a bar for each scoring."""
    labels = [row.with_caveat(metrics[-1]).label(with_runs=False) for row in rows]
    panels: dict[str, dict[str, dict[str, float]]] = {metric: {} for metric in metrics}
    for metric, series in panels.items():
        for row, label in zip(rows, labels, strict=True):
            series.setdefault(row.scoring, {})[label] = row.estimate(metric).value
    models = list(dict.fromkeys(labels))
    return bar_chart(f"{task}: each model under each scoring", models, panels, shorten=False)


def _plot_groups(task: str, rows: Sequence[Row], cutoff: int) -> Figure:
    """Plots the mean recall of each row on the head, middle and tail predicates."""
    rows = [row.with_caveat(f"mR@{cutoff}") for row in rows]
    panels = {
        metric: {
            group: {row.caption: row.estimate(f"{group}-{metric}").value for row in rows}
            for group in GROUPS
        }
        for metric in (f"mR@{cutoff}", f"ng-mR@{cutoff}")
    }
    title = f"{task}: common, middling and rare predicates"
    return bar_chart(title, [row.caption for row in rows], panels, shorten=False)


def _plot_recalls(model: str, run: Run, debiased: str, cutoff: int) -> Figure:
    """Plots the recall of each predicate before and after debiasing, and its change."""
    panels = {}
    for metric in (f"R@{cutoff}", f"ng-R@{cutoff}"):
        before, after = (run.recall_by_predicate(x, metric) for x in ("biased", debiased))
        panels[metric] = {"biased": before, debiased: after}
        panels[f"Change in {metric}"] = {"change": {x: after[x] - before[x] for x in before}}
    return bar_chart(f"Recall of each predicate: {model}", run.predicates, panels)


def _plot_strengths(model: str, run: Run, rows: Sequence[Row], cutoff: int) -> Figure:
    """Plots mean recall against recall, with a curve over the strengths of each method."""
    from sgg_d2.calibration.passes import STRENGTHS  # It loads torch, which files do without.

    x, y = f"R@{cutoff}", f"mR@{cutoff}"
    curves = {
        method: [(result[x], result[y]) for result in (metric.compute() for metric in metrics)]
        for method, metrics in run.curves.items()
    }
    shown = [row.with_caveat(y) for row in rows if row.is_plain or row.scoring in ("auto", "tde")]
    if len(shown) > _MAX_POINTS:  # The other models are in the figure of predictors.
        shown = [row for row in shown if row.model == run.entry.name]
    points = {row.caption: (row.estimate(x).value, row.estimate(y).value) for row in shown}
    title = f"{model}: strengths from 0 to {STRENGTHS[-1]:g}, with a large dot at 1"
    return curve_chart(title, curves, STRENGTHS.index(1), points, (x, y))


def _plot_pair(example: Example, debiased: str) -> Figure:
    """Plots the likeliest and the annotated predicates of one pair, before and after debiasing."""
    before, after = example.distributions
    likeliest = sorted(before, key=lambda name: -max(before[name], after[name]))
    names = sorted({*likeliest[:_SHOWN_PREDICATES], *example.annotated}, key=lambda x: -before[x])
    title = f"{' → '.join(example.pair)}, annotated as: {', '.join(example.annotated)}"
    return bar_chart(title, names, {"Share of the score": {"biased": before, debiased: after}})


def _draw_graphs(example: Example, debiased: str) -> Figure:
    """Draws the biased and the debiased graph of one image side by side."""
    first = example.graphs[0]
    rgb = read_image(str(first.file_name), first.exif)
    pictures = [draw_scene_graph(rgb, graph) for graph in example.graphs]
    height = _HEADING_HEIGHT + max(picture.height for picture in pictures)
    sheet = Image.new("RGB", (sum(picture.width for picture in pictures), height), "white")
    left = 0
    for heading, picture in zip(("biased", debiased), pictures, strict=True):
        ImageDraw.Draw(sheet).text((left + 8, 8), heading, "black", font_for(heading, 22))
        sheet.paste(picture, (left, _HEADING_HEIGHT))
        left += picture.width
    return picture_figure(sheet)
