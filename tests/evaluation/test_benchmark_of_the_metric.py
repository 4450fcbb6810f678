from pathlib import Path

import pytest

from sgg_d2.benchmark import metric
from sgg_d2.errors import InputError

FIXTURES = Path(__file__).parents[1] / "fixtures" / "evaluator"


@pytest.mark.parametrize("folder", [FIXTURES, None], ids=["read", "generated"])
def test_every_task_is_timed_and_under_a_kibibyte_is_kept_of_an_image(folder, monkeypatch):
    monkeypatch.setattr(metric, "_TIMED_PASSES", 1)
    monkeypatch.setattr(metric, "_WEIGHED_PASSES", 1)
    figures = metric.measure_metric(folder)
    assert list(figures.ms_per_image) == ["predcls", "sgcls", "sgdet"]
    assert min(figures.ms_per_image.values()) > 0
    assert 4 * metric.NUM_DETECTIONS < figures.bytes_per_image <= 1024


def test_a_folder_without_the_files_is_named(tmp_path):
    with pytest.raises(InputError, match=r"predcls\.npz: cannot be read"):
        metric.measure_metric(tmp_path)
