import pytest


@pytest.fixture(autouse=True)
def _empty_store_of_names(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
