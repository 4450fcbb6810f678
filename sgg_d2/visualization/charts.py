"""Draws charts of values by name. A value that is missing or NaN is left out."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np
from PIL import Image

from sgg_d2.visualization.canvas import display_name, font_file_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Series = Mapping[str, Mapping[str, float]]  # For each entry of the legend, values by name.

_COLORS = ("#9ca3af", "#2563eb", "#dc2626", "#16a34a", "#d97706", "#9333ea", "#0891b2", "#111827")
TRUE_COLOR = "#bcd0f5"
ESTIMATE_COLOR = "#dc2626"
_MARKERS = "osD^vP<X>"
GAIN_COLOR, LOSS_COLOR, UNSURE_COLOR = "#2563eb", "#dc2626", "#6b7280"
_DPI = 110
_TITLE_CHARACTERS_AN_INCH = 10
_PDF_CREATOR = "sgg-d2"

_Arguments = ParamSpec("_Arguments")


def new_figure(width: float, height: float) -> "Figure":
    """Returns a matplotlib figure of this size in inches, which pyplot does not know of."""
    # Imported late: it takes longer than drawing a scene graph, which does not need it.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=_DPI, layout="constrained")


def to_image(figure: "Figure") -> Image.Image:
    """Renders a figure as an RGB image. Dollar signs in its text do not start a formula."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    with _plain_text(figure):
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def to_pdf(figures: Iterable["Figure"]) -> bytes:
    """Renders figures as the pages of a vector PDF. Equal figures give equal bytes."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages

    buffer, metadata = io.BytesIO(), {"Creator": _PDF_CREATOR, "CreationDate": None}
    # 42 embeds fonts as TrueType. Publishers refuse the default, Type 3.
    with rc_context({"pdf.fonttype": 42}), PdfPages(buffer, metadata=metadata) as pages:
        for figure in figures:
            with _plain_text(figure):
                pages.savefig(figure)
    return buffer.getvalue()


def is_our_pdf(file: Path) -> bool:
    """Says whether a file was made by `to_pdf`."""
    return f"/Creator ({_PDF_CREATOR})".encode() in file.read_bytes()


@contextmanager
def _plain_text(figure: "Figure") -> Iterator[None]:
    """Has the block draw a figure's text as it is, in fonts that have its characters."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)  # Names are users' text.
        if not text.get_text().isascii():
            text.get_fontproperties().set_file(font_file_for(text.get_text()))
    with warnings.catch_warnings():  # `font_file_for` has said what to install.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def picture_figure(picture: Image.Image) -> "Figure":
    """Returns a figure that shows a picture pixel for pixel."""
    figure = new_figure(picture.width / _DPI, picture.height / _DPI)
    figure.figimage(np.asarray(picture))
    return figure


def name_rows(axes: "Axes", names: Sequence[str], shorten: bool = True) -> None:
    """Labels the rows of a chart from the top down, cutting long names if `shorten` is set."""
    axes.set_yticks(range(len(names)), list(map(display_name, names)) if shorten else names)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    for label in axes.get_yticklabels():
        label.set_fontproperties(Path(font_file_for(label.get_text())))


def style_rows(axes: "Axes", label: str) -> None:
    """Gives a chart of rows the label of its x axis, a light vertical grid and no frame."""
    axes.set_xlabel(label)
    axes.grid(axis="x", color="#e5e7eb")
    axes.set_axisbelow(True)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def bar_chart(
    title: str, names: Sequence[str], panels: Mapping[str, Series], shorten: bool = True
) -> "Figure":
    """Plots panels of horizontal bars side by side.

    Args:
        title: the heading of the figure.
        names: the rows, which all panels share.
        panels: the series of each panel, under the label of its x axis.
        shorten: whether to cut long names.
    """
    most = max(map(len, panels.values()))
    height = 1.6 + max(len(names), 2) * (0.12 + 0.07 * most)
    figure = new_figure(3 + 3.6 * len(panels), height)
    colors: dict[str, str] = {}
    all_axes = figure.subplots(ncols=len(panels), sharey=True, squeeze=False)[0]
    for axes, (label, series) in zip(all_axes, panels.items(), strict=True):
        thickness = 0.8 / len(series)
        for number, (name, values) in enumerate(series.items()):
            rows = np.arange(len(names)) - 0.4 + (number + 0.5) * thickness
            legend = None if name in colors else name
            color = colors.setdefault(name, _COLORS[len(colors) % len(_COLORS)])
            axes.barh(rows, _column(values, names), thickness, color=color, label=legend)
        style_rows(axes, label)
    name_rows(all_axes[0], names, shorten)
    return _finish(figure, title)


def dot_chart(title: str, names: Sequence[str], series: Series, label: str) -> "Figure":
    """Plots a row of dots for each name, on a logarithmic scale.

    A zero is drawn as a hollow dot at the left edge.

    Args:
        title: the heading of the figure.
        names: the rows.
        series: the values by name, for each kind of dot.
        label: the label of the x axis.
    """
    figure = new_figure(8, 1.9 + 0.2 * max(len(names), 2))
    axes, rows = figure.subplots(), np.arange(len(names))
    positive = [value for values in series.values() for value in values.values() if value > 0]
    edge = min(positive, default=1) / 2
    for (name, values), color, marker in zip(series.items(), cycle(_COLORS[1:]), cycle(_MARKERS)):
        column = np.array(_column(values, names))
        style: Any = {"marker": marker, "color": color, "ls": "", "alpha": 0.75, "markersize": 5}
        axes.plot(np.where(column > 0, column, np.nan), rows, label=name, **style)
        axes.plot(np.where(column == 0, edge, np.nan), rows, fillstyle="none", **style)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    style_rows(axes, label)
    axes.grid(axis="y", color="#f3f4f6")
    name_rows(axes, names)
    return _finish(figure, title)


def curve_chart(
    title: str,
    curves: Mapping[str, Sequence[tuple[float, float]]],
    marked: int,
    points: Mapping[str, tuple[float, float]],
    labels: tuple[str, str],
) -> "Figure":
    """Plots curves and single points in one plane.

    Args:
        title: the heading of the figure.
        curves: the x, y points of each curve, under its name in the legend.
        marked: the index of the point that is drawn large on every curve.
        points: single x, y points, under their names in the legend.
        labels: the labels of the x and the y axis.
    """
    figure = new_figure(9, 5.5)
    axes = figure.subplots()
    for (name, curve), color in zip(curves.items(), cycle(_COLORS[1:])):
        axes.plot(*zip(*curve, strict=True), ".-", color=color, label=name, linewidth=1)
        axes.plot(*curve[marked], "o", color=color)
    for number, (name, point) in enumerate(points.items()):
        color, marker = _COLORS[-1 - number // 8 % 8], _MARKERS[1 + number % 8]
        axes.plot(*point, marker, color=color, fillstyle="none", label=name, markersize=8)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.grid(color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    _set_title(figure, title)
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    return figure


def difference_chart(
    title: str,
    names: Sequence[str],
    panels: Mapping[str, Sequence[tuple[float, float]]],
    label: str,
    no_interval: str,
) -> "Figure":
    """Plots differences of percentages as dots with intervals, in panels that share their scale.

    Args:
        title: the heading of the figure.
        names: the rows, which all panels share. They are not shortened.
        panels: under each panel's heading, every row's difference and half its interval's width.
        label: the label of the x axes.
        no_interval: what the legend says of the hollow dots, whose half width is NaN.
    """
    figure = new_figure(max(2.5 + 2.7 * len(panels), 7), 2.2 + 0.16 * max(len(names), 6))
    all_axes = figure.subplots(ncols=len(panels), sharex=True, sharey=True, squeeze=False)[0]
    legend = {}
    for axes, (heading, differences) in zip(all_axes, panels.items(), strict=True):
        values, margins = np.array(differences).T
        kinds = {
            "higher": (values > margins, GAIN_COLOR, "full"),
            "lower": (values < -margins, LOSS_COLOR, "full"),
            "interval includes 0": (abs(values) <= margins, UNSURE_COLOR, "full"),
            no_interval: (np.isnan(margins), UNSURE_COLOR, "none"),
        }
        axes.axvline(0, color=_COLORS[-1], linewidth=0.8)
        for kind, (is_such, color, fill) in kinds.items():
            if len(rows := np.flatnonzero(is_such)):
                x, reach = values[rows], margins[rows]
                axes.hlines(rows, *np.clip([x - reach, x + reach], -100, 100), color, linewidth=1.2)
                (legend[kind],) = axes.plot(x, rows, "o", color=color, fillstyle=fill, markersize=4)
        axes.set_title(heading, fontsize="medium")
        style_rows(axes, label)
        axes.grid(axis="y", color="#f3f4f6")
        axes.tick_params(labelsize="small", labeltop=len(names) > 30)
    name_rows(all_axes[0], names, shorten=False)
    for name in all_axes[0].get_yticklabels():
        name.set_fontsize("small")
    _set_title(figure, title)
    shown = [kind for kind in kinds if kind in legend]
    handles = [legend[kind] for kind in shown]
    figure.legend(handles, shown, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def _as_image(chart: Callable[_Arguments, "Figure"]) -> Callable[_Arguments, Image.Image]:
    return wraps(chart)(lambda *args, **kwargs: to_image(chart(*args, **kwargs)))


plot_bars, plot_dots, plot_curves = (
    _as_image(bar_chart),
    _as_image(dot_chart),
    _as_image(curve_chart),
)


def _column(values: Mapping[str, float], names: Sequence[str]) -> list[float]:
    return [values.get(name, math.nan) for name in names]


def _set_title(figure: "Figure", title: str) -> None:
    # matplotlib's own wrapping takes what stands between dollar signs for a formula.
    length = int(figure.get_figwidth() * _TITLE_CHARACTERS_AN_INCH)
    figure.suptitle("\n".join(textwrap.fill(line, length) for line in title.split("\n")))


def _finish(figure: "Figure", title: str) -> "Figure":
    _set_title(figure, title)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_label_frequencies(
    estimated: Mapping[str, float], true: Mapping[str, float]
) -> Image.Image:
    """Plots each predicate's true label frequency as a bar, and its estimate as a dot.

    A value that is missing or NaN is left out of its row.

    Args:
        estimated: the estimated frequencies, by predicate.
        true: the true frequencies, by predicate. Rows are sorted by them, highest first.
    """
    names = sorted({*true, *estimated}, key=lambda name: (-_sort_value(true, name), name))
    figure = new_figure(7, 1.3 + 0.28 * max(len(names), 2))
    axes = figure.subplots()
    rows = range(len(names))
    truths, estimates = _column(true, names), _column(estimated, names)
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
