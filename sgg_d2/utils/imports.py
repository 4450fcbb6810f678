"""Delays imports, since detectron2 takes seconds to load and some libraries are optional."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_HOW_TO_INSTALL = {
    "detectron2": "conda install -c conda-forge detectron2, or `make env` in a checkout",
    "cv2": "pip install opencv-python-headless",
    "en_core_web_sm": "python -m spacy download en_core_web_sm",
    "huggingface_hub": "pip install huggingface_hub",
    "nltk": "pip install nltk",
    "onnx": "pip install onnx onnxruntime",
    "onnxruntime": "pip install onnx onnxruntime",
    "pycocoevalcap": "pip install pycocoevalcap",
    "spacy": "pip install spacy && python -m spacy download en_core_web_sm",
    "timm": "pip install timm",
    "torch": "pip install torch torchvision",
    "torchvision": "pip install torch torchvision",
    "transformers": "pip install transformers",
    **dict.fromkeys(("fastapi", "uvicorn"), "pip install 'sgg-d2[serve]'"),
    **dict.fromkeys(("ray", "pyarrow", "pandas"), "pip install 'sgg-d2[ray]'"),
}


class MissingDependencyError(ModuleNotFoundError):
    """A library that pip does not install with this package is needed and absent."""


@contextmanager
def explain_missing_dependency() -> Iterator[None]:
    """Adds the install command to the error if the block fails to import a known library."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _HOW_TO_INSTALL:
            raise
        raise missing_dependency(error.name) from None


def missing_dependency(name: str) -> MissingDependencyError:
    """Returns the error that says how to install the known library with this module name."""
    message = f"{name} is not installed. Get it with: {_HOW_TO_INSTALL[name]}"
    return MissingDependencyError(message, name=name)


def lazy_exports(package: str, **modules: str) -> tuple[Callable[[str], Any], list[str]]:
    """Lets a package export names whose modules are imported only on first use.

    Args:
        package: the package's `__name__`.
        modules: for each exported name, the submodule that defines it.

    Returns:
        The package's `__getattr__`, and the sorted names for its `__all__`.
    """

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with explain_missing_dependency():
            return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return load, sorted(modules)
