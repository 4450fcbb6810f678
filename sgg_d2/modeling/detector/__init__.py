"""Object detectors that stand apart from the relation model, and how one is chosen by name."""

import os

import torch

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import closed, owl, prompted  # noqa: F401
from sgg_d2.modeling.detector.base import Detector
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.registry import DETECTOR_REGISTRY
from sgg_d2.utils.files import PathLike

__all__ = ["DEFAULT_DETECTOR", "DETECTOR_REGISTRY", "Detector", "build_detector"]

DEFAULT_DETECTOR = "google/owlvit-base-patch32"


def build_detector(
    name: PathLike, device: str | torch.device = "cpu", precision: torch.dtype = torch.float32
) -> Detector:
    """Loads a detector, and downloads it first if this machine has no copy.

    The classes of `DETECTOR_REGISTRY` are asked in turn, the last one registered first. So a class
    of your own sees the name before the Hugging Face Hub does, and can replace a built-in one.

    Args:
        name: a hub name or a folder of a transformers detector, or whatever another registered
            class understands, such as a config of detectron2's model zoo.
        device: where the detector runs.
        precision: the number format of its heavy layers.

    Raises:
        InputError: if the name stands for no detector, or its files are missing or damaged.
    """
    name = os.fspath(name)
    if not name.strip():
        raise InputError(f"the detector's name is empty; the default is {DEFAULT_DETECTOR}")
    kinds = [kind for _, kind in DETECTOR_REGISTRY][::-1]
    # Ours go last, even one that was imported after an extension.
    for kind in sorted(kinds, key=lambda kind: kind.__module__.startswith("sgg_d2.")):
        detector = kind.load(name, torch.device(device), precision)
        if detector is not None:
            return detector
    model_type = ModelFiles(name).settings["model_type"]
    raise InputError(
        f"{name}: is a {model_type!r} model, which is no object detector that the installed "
        f"transformers can run; try {DEFAULT_DETECTOR}"
    )
