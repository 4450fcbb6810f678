"""What all detectors of the transformers library share: their parts, and their input."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector.base import Calibration, Detector
from sgg_d2.modeling.detector.loading import load_network, load_part, loading
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.precision import computing_in, in_int8, without_tensor_float
from sgg_d2.structures.instances import constant, upload

# By model type. Chosen on photographs of COCO and VRD, with owlvit-base-patch32 and detr-resnet-50.
CALIBRATIONS = {"owlvit": Calibration(1.2, 3.65, 0.25), "detr": Calibration(1.0, -2.8)}
# Image processors and backbones fail on slivers.
_MIN_SIDE, _MAX_ASPECT = 32, 8


class TransformersDetector(Detector):
    """A detector from a hub name or a folder. A subclass implements `fits` and `candidates`.

    Code that comes with a model is never run.

    Args:
        files: the model's files, of which those that are missing are downloaded.
        device: where the model runs.
        precision: the number format of its heavy layers.

    Attributes:
        model: the network, in evaluation mode and with float32 weights.
        image_processor: prepares its images.
        tokenizer: prepares its texts, or is None if `reads_text` is false.
    """

    reads_text = True

    def __init__(self, files: ModelFiles, device: torch.device, precision: torch.dtype) -> None:
        super().__init__(files.name, None)
        self.device, self.precision = device, precision
        self.calibration = CALIBRATIONS.get(files.settings["model_type"])
        self.weight_files = files.complete(with_tokenizer=self.reads_text)
        self.model, self.image_processor, self.tokenizer = _load(files, self.reads_text)
        self.model.to(device).eval().requires_grad_(False)
        # Tokenizers keep settings between calls, so threads must take turns with them.
        self.text_lock = threading.RLock()

    @classmethod
    def fits(cls, model_type: str) -> bool:
        """Says whether this class runs models whose `config.json` has this "model_type"."""
        raise NotImplementedError

    @classmethod
    def load(cls, name: str, device: torch.device, precision: torch.dtype) -> Detector | None:
        files = ModelFiles(name)
        return cls(files, device, precision) if cls.fits(files.settings["model_type"]) else None

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Runs the layers that the block calls in this detector's precision."""
        precision = computing_in(self.precision, self.device)
        with torch.no_grad(), without_tensor_float(), in_int8(self.int8), precision:
            yield

    def image_inputs(self, image: Image.Image) -> dict[str, Tensor]:
        """Returns (1, 3, H, W) "pixel_values" on the device, and a mask if the model takes one."""
        return upload(dict(self.image_processor(images=image, return_tensors="pt")), self.device)


def as_picture(rgb: np.ndarray, max_side: int = 4096) -> Image.Image:
    """Turns an (H, W, 3) array into a picture, which is stretched if its shape is extreme.

    The models give boxes as fractions of the picture, so a stretch need not be undone, and
    neither need the shrinking of a picture that is longer than `max_side` pixels.
    """
    picture = Image.fromarray(rgb)
    shrink = min(1, max_side / max(picture.size))
    shortest = max(_MIN_SIDE, max(picture.size) * shrink / _MAX_ASPECT)
    width, height = (round(max(side * shrink, shortest)) for side in picture.size)
    return picture.resize((width, height))


def to_corners(boxes: Tensor, width: float, height: float) -> Tensor:
    """Turns (M, 4) centres and sizes, as fractions of an image, into (M, 4) corners in pixels."""
    corners = box_convert(boxes.float(), "cxcywh", "xyxy")
    return corners * constant([width, height, width, height], corners)


def alphabetical(classes: Sequence[str]) -> list[int]:
    """Returns the indices that sort the names. Working in that order makes theirs irrelevant."""
    if not classes:
        raise InputError("the detector needs at least one class to look for")
    if not all(name.strip() for name in classes):
        raise InputError("a class name is empty")
    return sorted(range(len(classes)), key=classes.__getitem__)


def _load(files: ModelFiles, reads_text: bool) -> tuple[Any, Any, Any]:
    """Gives the network, its image processor and its tokenizer."""
    with loading(files):
        import transformers

        config, tokenizer = _config(files.settings), None
        image_processor = load_part(transformers.AutoImageProcessor, files)
        model_class: Any = transformers.AutoModelForObjectDetection
        if reads_text:
            model_class = transformers.AutoModelForZeroShotObjectDetection
            tokenizer = load_part(transformers.AutoTokenizer, files, config=config)
        model = load_network(model_class, files, "detector", config=config)
    return model, image_processor, tokenizer


def _config(settings: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING, TimmBackboneConfig

    settings = dict(settings)
    names_timm_model = settings.get("backbone") and settings.get("use_timm_backbone", True)
    if names_timm_model and settings.get("backbone_kwargs") and not settings.get("backbone_config"):
        # transformers comes to the same, but only after asking the hub about the backbone's name.
        settings["backbone_config"] = TimmBackboneConfig(
            backbone=settings["backbone"], **settings["backbone_kwargs"]
        )
    return CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
