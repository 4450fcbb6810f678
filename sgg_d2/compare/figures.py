"""Draws the figures of the DLFE paper, and recall against mean recall over strengths."""

from collections.abc import Iterator, Mapping, Sequence

from PIL import Image, ImageDraw

from sgg_d2.calibration.passes import STRENGTHS
from sgg_d2.compare.runs import ByPredicate, Example, Run
from sgg_d2.compare.tables import GROUPS, Row, by_task, task_name
from sgg_d2.data.images import read_image
from sgg_d2.visualization import draw_scene_graph
from sgg_d2.visualization.canvas import font_for
from sgg_d2.visualization.charts import plot_bars, plot_curves, plot_dots

Figures = Iterator[tuple[str, Image.Image]]

_SHOWN_PREDICATES = 8
_HEADING_HEIGHT = 40
_MAX_POINTS = 16  # More do not fit the legend.


def draw_figures(
    leads: Mapping[str, Run], rows: Sequence[Row], cutoff: int, truth: ByPredicate | None
) -> Figures:
    """Yields the file name and the image of each figure, drawing one at a time.

    Args:
        leads: for each task, the run that is shown in the figures of a single model.
        rows: the rows of all tasks.
        cutoff: the K of the recalls that are plotted.
        truth: the true label frequencies, if they are known.
    """
    for task, task_rows in by_task(rows).items():
        for name, image in _draw_task(leads[task], task_rows, cutoff, truth):
            yield f"{task}_{name}.png", image
    dlfe_by_task = {
        task_name(task): run.label_frequencies["dlfe"]
        for task, run in leads.items()
        if "dlfe" in run.label_frequencies
    }
    if len(dlfe_by_task) > 1:
        predicates, title = next(iter(leads.values())).predicates, "DLFE's estimates by task"
        yield "label_frequencies.png", _plot_frequencies(title, predicates, dlfe_by_task, truth)


def _draw_task(run: Run, rows: Sequence[Row], cutoff: int, truth: ByPredicate | None) -> Figures:
    task = task_name(run.entry.task)
    model = ", ".join([run.entry.name, task, *run.entry.options])
    if len({row.model for row in rows}) > 1:
        yield "predictors", _plot_predictors(task, rows, cutoff)
    if grouped := [row for row in rows if f"head-mR@{cutoff}" in row.figures]:
        yield "groups", _plot_groups(task, grouped, cutoff)
    if run.label_frequencies:
        title = f"Estimates of {model}"
        plot = _plot_frequencies(title, run.predicates, run.label_frequencies, truth)
        yield "label_frequencies", plot
    if run.num_examples:
        title, label = f"Valid examples of {model}", "Examples in one pass (hollow: none)"
        yield "valid_examples", plot_dots(title, run.predicates, run.num_examples, label)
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
) -> Image.Image:
    series = {**estimates, "true": truth} if truth else estimates
    return plot_dots(title, predicates, series, "Label frequency")


def _plot_predictors(task: str, rows: Sequence[Row], cutoff: int) -> Image.Image:
    """Plots the recall and the mean recall of each model, with a bar for each scoring."""
    labels = [row.label(with_runs=False) for row in rows]
    panels: dict[str, dict[str, dict[str, float]]] = {f"R@{cutoff}": {}, f"mR@{cutoff}": {}}
    for metric, series in panels.items():
        for row, label in zip(rows, labels, strict=True):
            series.setdefault(row.scoring, {})[label] = row.estimate(metric).value
    models = list(dict.fromkeys(labels))
    return plot_bars(f"{task}: each model under each scoring", models, panels, shorten=False)


def _plot_groups(task: str, rows: Sequence[Row], cutoff: int) -> Image.Image:
    """Plots the mean recall of each row on the head, middle and tail predicates."""
    panels = {
        metric: {
            group: {row.caption: row.estimate(f"{group}-{metric}").value for row in rows}
            for group in GROUPS
        }
        for metric in (f"mR@{cutoff}", f"ng-mR@{cutoff}")
    }
    title = f"{task}: common, middling and rare predicates"
    return plot_bars(title, [row.caption for row in rows], panels, shorten=False)


def _plot_recalls(model: str, run: Run, debiased: str, cutoff: int) -> Image.Image:
    """Plots the recall of each predicate before and after debiasing, and its change."""
    panels = {}
    for metric in (f"R@{cutoff}", f"ng-R@{cutoff}"):
        before, after = (run.recall_by_predicate(x, metric) for x in ("biased", debiased))
        panels[metric] = {"biased": before, debiased: after}
        panels[f"Change in {metric}"] = {"change": {x: after[x] - before[x] for x in before}}
    return plot_bars(f"Recall of each predicate: {model}", run.predicates, panels)


def _plot_strengths(model: str, run: Run, rows: Sequence[Row], cutoff: int) -> Image.Image:
    """Plots mean recall against recall, with a curve over the strengths of each method."""
    x, y = f"R@{cutoff}", f"mR@{cutoff}"
    curves = {
        method: [(result[x], result[y]) for result in (metric.compute() for metric in metrics)]
        for method, metrics in run.curves.items()
    }
    shown = [row for row in rows if row.scoring in ("biased", "auto", "tde")]
    if len(shown) > _MAX_POINTS:  # The other models are in the figure of predictors.
        shown = [row for row in shown if row.model == run.entry.name]
    points = {row.caption: (row.estimate(x).value, row.estimate(y).value) for row in shown}
    title = f"{model}: strengths from 0 to {STRENGTHS[-1]:g}, with a large dot at 1"
    return plot_curves(title, curves, STRENGTHS.index(1), points, (x, y))


def _plot_pair(example: Example, debiased: str) -> Image.Image:
    """Plots the likeliest and the annotated predicates of one pair, before and after debiasing."""
    before, after = example.distributions
    likeliest = sorted(before, key=lambda name: -max(before[name], after[name]))
    names = sorted({*likeliest[:_SHOWN_PREDICATES], *example.annotated}, key=lambda x: -before[x])
    title = f"{' → '.join(example.pair)}, annotated as: {', '.join(example.annotated)}"
    return plot_bars(title, names, {"Share of the score": {"biased": before, debiased: after}})


def _draw_graphs(example: Example, debiased: str) -> Image.Image:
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
    return sheet
