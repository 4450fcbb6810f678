import os
from functools import cache
from pathlib import Path

import pytest

_LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")
_LONGEST_FILES = ("test_parity.py", "test_demo.py")


def pytest_collection_modifyitems(items):
    """Starts the longest files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.name not in _LONGEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def _library_path_as_it_was():
    """Importing conda's OpenCV adds its own libraries, which breaks the system's programs."""
    import cv2  # noqa: F401

    os.environ["LD_LIBRARY_PATH"] = _LIBRARY_PATH


@pytest.fixture(scope="session", autouse=True)
def _temporary_store_of_names(tmp_path_factory):
    """Keeps the encoded names of test detectors out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("assets"))
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture
def pretended():
    """Makes "cuda" a pretended GPU, which counts waits, even where there is a real one."""
    from tests.pretended_gpu import pretended_gpu

    with pretended_gpu() as device:
        yield device


@pytest.fixture
def gpu(request):
    """Lets a test use "cuda": the real GPU where there is one, and otherwise a pretended one."""
    import torch

    if not torch.cuda.is_available():
        request.getfixturevalue("pretended")


@pytest.fixture(scope="session")
def real_data():
    folder = os.getenv("SGG_D2_TEST_DATA")
    if not folder:
        pytest.skip("SGG_D2_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A few drawn scenes. Do not change the files."""
    from sgg_d2.data.synthetic import write_world

    folder = tmp_path_factory.mktemp("world")
    write_world(folder, {"train": 24, "val": 3, "test": 5})
    return folder


@pytest.fixture(scope="session")
def trained(world, tmp_path_factory):
    """Gives the output folder of a few training steps for a task."""
    from sgg_d2 import SceneGraphTrainer
    from tests.support import run_config

    @cache
    def train(task):
        folder = tmp_path_factory.mktemp(task)
        trainer = SceneGraphTrainer(run_config(world, folder, task))
        trainer.train()
        trainer.test()
        return folder

    return train


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of a tiny random detector of a transformers type. Do not change it."""
    from tests.modeling.detector import tiny_detectors

    @cache
    def save(model_type):
        folder = tmp_path_factory.mktemp(model_type)
        tiny_detectors.save(model_type, folder)
        return folder

    return save


@pytest.fixture(scope="session")
def photo():
    """A cat, 75 pixels high and 113 wide."""
    import skimage.data

    return skimage.data.chelsea()[::4, ::4].copy()
