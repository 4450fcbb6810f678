"""The chart of estimated against true label frequencies."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image

from sgg_d2.visualization.charts import name_rows, new_figure, style_rows, to_image

TRUE_COLOR = "#bcd0f5"
ESTIMATE_COLOR = "#dc2626"


def plot_label_frequencies(
    estimated: Mapping[str, float], true: Mapping[str, float]
) -> Image.Image:
    """A row per predicate, with a bar for its true label frequency and a dot for the estimate.

    A value that is missing or NaN is left out of its row.
    """
    names = sorted({*true, *estimated}, key=lambda name: (-_sort_value(true, name), name))
    figure = new_figure(7, 1.3 + 0.28 * max(len(names), 2))
    axes = figure.subplots()
    rows = range(len(names))
    truths = [true.get(name, math.nan) for name in names]
    estimates = [estimated.get(name, math.nan) for name in names]
    axes.barh(rows, truths, height=0.66, color=TRUE_COLOR, label="true")
    # A dot at 0 or 1 would be cut in half by the edge.
    axes.scatter(estimates, rows, color=ESTIMATE_COLOR, label="estimated", clip_on=False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    name_rows(axes, names)
    axes.set_xlim(0, max(1, axes.get_xlim()[1]))
    style_rows(axes, "Label frequency: the share of true relations that are labelled")
    return to_image(figure)


def _sort_value(frequencies: Mapping[str, float], name: str) -> float:
    return float(np.nan_to_num(frequencies.get(name, math.nan), nan=-1))
