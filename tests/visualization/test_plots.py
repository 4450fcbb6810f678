import math

import numpy as np
import pytest
from PIL import ImageColor

from sgg_d2.visualization import plot_label_frequencies
from sgg_d2.visualization.charts import ESTIMATE_COLOR, TRUE_COLOR, dot_chart, to_pdf


def marks(estimated, true):
    """The x of the pixels of the dots and of the bars, below the legend."""
    pixels = np.asarray(plot_label_frequencies(estimated, true))[40:]
    colors = map(ImageColor.getrgb, (ESTIMATE_COLOR, TRUE_COLOR))
    return [(pixels == color).all(axis=2).nonzero()[1] for color in colors]


def test_the_dot_and_the_bar_share_a_scale():
    dot, bar = marks({"on": 0.2}, {"on": 0.8})
    assert (dot.mean() - bar.min()) / np.ptp(bar) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("estimated", [{}, {"on": math.nan}])
def test_a_missing_estimate_leaves_the_bar_alone(estimated):
    dot, bar = marks(estimated, {"on": 0.8})
    assert dot.size == 0
    assert bar.size > 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_name_gets_a_row_whatever_it_says():
    names = ["$x^{$", "<b>'\"", "собака", "\ud800", "long " * 99, *"abcdefghij"]
    many = plot_label_frequencies(dict.fromkeys(names, 0.4), dict.fromkeys(names[2:], 0.5))
    assert many.height - plot_label_frequencies({}, {}).height > 25 * len(names)


def test_a_pdf_has_the_same_bytes_each_time_and_no_formulas():
    name = "$x^{$ a"
    first, second = (to_pdf([dot_chart(name, [name], {name: {name: 1}}, name)]) for _ in range(2))
    assert first == second
    assert first.startswith(b"%PDF")
