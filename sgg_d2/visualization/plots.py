"""Charts of what a debiasing method has estimated."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from sgg_d2.visualization.text import display_name, font_file_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRUE_COLOR = "#bcd0f5"
ESTIMATE_COLOR = "#dc2626"


def plot_label_frequencies(
    estimated: Mapping[str, float], true: Mapping[str, float]
) -> Image.Image:
    """A row per predicate, with a bar for its true label frequency and a dot for the estimate.

    A value that is missing or NaN is left out of its row.
    """
    # Imported late: it takes longer than drawing a scene graph, which does not need it.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    names = sorted({*true, *estimated}, key=lambda name: (-_sort_value(true, name), name))
    figure = Figure(figsize=(7, 1.3 + 0.28 * max(len(names), 2)), dpi=110, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    axes = figure.subplots()
    rows = range(len(names))
    truths = [true.get(name, math.nan) for name in names]
    estimates = [estimated.get(name, math.nan) for name in names]
    axes.barh(rows, truths, height=0.66, color=TRUE_COLOR, label="true")
    # A dot at 0 or 1 would be cut in half by the edge.
    axes.scatter(estimates, rows, color=ESTIMATE_COLOR, label="estimated", clip_on=False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    _name_rows(axes, names)
    _style_axes(axes)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _sort_value(frequencies: Mapping[str, float], name: str) -> float:
    return float(np.nan_to_num(frequencies.get(name, math.nan), nan=-1))


def _name_rows(axes: "Axes", names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [display_name(name) for name in names], parse_math=False)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    for label in axes.get_yticklabels():
        label.set_fontproperties(Path(font_file_for(label.get_text())))


def _style_axes(axes: "Axes") -> None:
    axes.set_xlim(0, max(1, axes.get_xlim()[1]))
    axes.set_xlabel("Label frequency: the share of true relations that are labelled")
    axes.grid(axis="x", color="#e5e7eb")
    axes.set_axisbelow(True)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
