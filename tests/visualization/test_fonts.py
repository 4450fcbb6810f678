import warnings

import numpy as np
import pytest

from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.visualization import canvas, draw_scene_graph
from sgg_d2.visualization.charts import plot_dots


@pytest.fixture(autouse=True)
def _a_machine_without_fonts(monkeypatch):
    monkeypatch.setattr(canvas, "_installed_fonts", list)
    monkeypatch.setattr(canvas, "_advised_fonts", set())
    canvas.font_file_for.cache_clear()
    yield
    canvas.font_file_for.cache_clear()


@pytest.mark.parametrize(
    ("names", "package"),
    [(["椅子", "ねこ", "고양이"], "fonts-noto-cjk"), (["बिल्ली", "แมว", "பூனை"], "fonts-noto-core")],
)
def test_a_missing_font_is_named_once(caplog, names, package):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plot_dots(names[0], names[1:], {names[2]: dict.fromkeys(names, 0.5)}, names[0])
        graph = SceneGraph([GraphObject((0, 0, 9, 9), name) for name in names])
        draw_scene_graph(np.zeros((20, 20, 3), np.uint8), graph)
    (message,) = caplog.messages
    assert package in message


def test_what_the_bundled_font_has_needs_no_other(caplog):
    plot_dots("café\nщит", ["ß"], {"γάτα": {"ß": 0.5}}, "±")
    assert not caplog.messages
