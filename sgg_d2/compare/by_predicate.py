"""Sets each model against the baseline predicate by predicate, in figures and as CSV."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sgg_d2.compare.cells import Caveat
from sgg_d2.compare.tables import Estimate, Layout, Row, as_csv, by_task, task_name
from sgg_d2.visualization.canvas import display_name
from sgg_d2.visualization.charts import difference_chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_IMAGES = 5  # Resamples of fewer images often all agree, which would look like certainty.
MAX_LINES = 80
_NUM_BANDS = 10
_MAX_PANELS = 4
_HEADING_WIDTH = 30


def difference(row: Row, baseline: Row, predicates: Sequence[str]) -> Estimate:
    """Returns a row's recall minus the baseline's, averaged over predicates, in points.

    Its margin is that of a paired test, or NaN if fewer than MIN_IMAGES images are behind it.
    """
    gaps = [row.by_predicate[x].resampled - baseline.by_predicate[x].resampled for x in predicates]
    estimate = Estimate.of(np.ma.masked_invalid(gaps).mean(axis=0).filled(np.nan))
    num_images = sum(baseline.by_predicate[name].num_images for name in predicates)
    return estimate if num_images >= MIN_IMAGES else Estimate(estimate.value, math.nan)


def predicates_to_csv(rows: Sequence[Row], layout: Layout) -> str:
    """Returns CSV text with a line for each row and each predicate of the test set."""
    metric, lines = f"R@{layout.plotted_cutoff}", []
    for task_rows in by_task(rows).values():
        baseline = layout.baseline_among(task_rows)
        for row in task_rows:
            names = row.task, row.model, row.scoring, baseline.title, metric
            caveat = Caveat.gravest(x.caveats.get(metric) for x in (row, baseline))
            for predicate, (*counts, recalls) in row.by_predicate.items():
                gap = difference(row, baseline, [predicate])
                numbers = [*counts, float(recalls[0]), gap.value, gap.margin]
                lines.append([*names, predicate, *numbers, caveat.label if caveat else ""])
    headers = "task model scoring baseline metric predicate relations images value difference"
    return as_csv([*headers.split(), "difference_margin_95_over_images", "caveat"], lines)


def difference_figures(rows: Sequence[Row], layout: Layout) -> Iterator[tuple[str, "Figure"]]:
    """Yields the name and the figure of each task's differences, with a panel for each row."""
    metric = f"R@{layout.plotted_cutoff}"
    for task, task_rows in by_task([row for row in rows if row.by_predicate]).items():
        baseline = layout.baseline_among(task_rows)
        others = [row for row in task_rows if row is not baseline]
        lines = _lines(baseline)
        title = (
            f"{task_name(task)}: {metric} of each predicate, minus that of "
            f"{baseline.with_caveat(metric).caption}\n"
            "Test relations in brackets; paired 95% intervals over images"
        )
        for number, start in enumerate(range(0, len(others), _MAX_PANELS), start=1):
            panels = {}
            for row in others[start : start + _MAX_PANELS]:
                gaps = [difference(row, baseline, predicates) for _, predicates in lines]
                heading = textwrap.fill(row.with_caveat(metric).caption, _HEADING_WIDTH)
                panels[heading] = [(gap.value, gap.margin) for gap in gaps]
            labels, few = [label for label, _ in lines], f"under {MIN_IMAGES} images: no interval"
            chart = difference_chart(title, labels, panels, "Difference in points", few)
            yield f"{task}_difference_by_predicate" + f"_{number}" * (number > 1), chart


def _lines(row: Row) -> list[tuple[str, list[str]]]:
    """Returns the label and the predicates of each line of a figure, commonest first.

    With more than MAX_LINES predicates, the rare ones are averaged in bands.
    """
    names = list(row.by_predicate)
    num_single = len(names) if len(names) <= MAX_LINES else MAX_LINES - 2 * _NUM_BANDS
    lines = [(display_name(name), [name]) for name in names[:num_single]]
    for band in filter(len, np.array_split(np.arange(num_single, len(names)), _NUM_BANDS)):
        lines.append((f"mean of ranks {band[0] + 1}-{band[-1] + 1}", [names[at] for at in band]))
    return [
        (f"{label} ({sum(row.by_predicate[x].num_relations for x in members):,})", members)
        for label, members in lines
    ]
