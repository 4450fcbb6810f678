from functools import cache

import pytest
import skimage.data

from tests.modeling.detector import tiny_detectors


@pytest.fixture(autouse=True)
def _own_store_of_names(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of a tiny random model of a transformers type. Do not change the files."""

    @cache
    def save(model_type):
        folder = tmp_path_factory.mktemp(model_type)
        tiny_detectors.save(model_type, folder)
        return folder

    return save


@pytest.fixture(scope="session")
def photo():
    """A cat, 75 pixels high and 113 wide."""
    return skimage.data.chelsea()[::4, ::4].copy()
