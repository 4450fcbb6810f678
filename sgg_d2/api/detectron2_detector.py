"""detectron2's models as detectors: those of its zoo, and those of a config or a checkpoint."""

import difflib
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlparse

import detectron2
import numpy as np
import torch
from detectron2.config import CfgNode, instantiate
from detectron2.data import MetadataCatalog
from detectron2.data import transforms as T
from detectron2.modeling import GeneralizedRCNN, build_model
from iopath.common.file_io import get_cache_dir
from torch import Tensor, nn

from sgg_d2 import compat
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import SkippingRandomStart, check_detector_settings
from sgg_d2.config import add_sgg_config, config_from_text, load_config, predicts_relations
from sgg_d2.config.text import stored_keys
from sgg_d2.data.preprocessing import ResizeShortestEdge, build_augmentations, transform_image
from sgg_d2.errors import DamagedFileError, InputError, located, unknown_name
from sgg_d2.modeling.detector import Detector
from sgg_d2.modeling.detector.closed import LabelNames
from sgg_d2.precision import computing_in, without_tensor_float
from sgg_d2.registry import DETECTOR_REGISTRY

_ZOO_CONFIGS = Path(detectron2.__file__).parent / "model_zoo" / "configs"
_YAML = (".yaml", ".yml")


@DETECTOR_REGISTRY.register()
class Detectron2Detector(Detector):
    """Runs a detectron2 model for its boxes. Heads for masks, keypoints and stuff are skipped.

    `load` takes the name of a zoo config, with or without its suffix; a YAML config whose
    MODEL.WEIGHTS names trained weights; or the checkpoint of a detector that this package trained.

    Args:
        name: what the user called it.
        model: with its weights, and on its device.
        names: the name of each of its classes.
        augmentations: how it wants an image resized.
        image_format: "BGR" or "RGB".
        precision: the number format of its heavy layers.
    """

    def __init__(
        self,
        name: str,
        model: nn.Module,
        names: Sequence[str],
        augmentations: Sequence[T.Augmentation],
        image_format: str,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self._names = LabelNames(dict(enumerate(names)))
        super().__init__(name, self._names.classes)
        self.model: Any = model.eval().requires_grad_(False)
        self.augmentations, self.image_format = augmentations, image_format
        self.precision = precision
        if isinstance(model, GeneralizedRCNN):
            model.roi_heads.mask_on = model.roi_heads.keypoint_on = False

    @classmethod
    def load(cls, name: str, device: torch.device, precision: torch.dtype) -> Detector | None:
        path, on_device = Path(name).expanduser(), ["MODEL.DEVICE", str(device)]
        if path.is_dir():
            return None
        checkpoint = None
        if path.suffix in _YAML and path.exists():
            cfg = load_config(path, on_device)
            cfg.MODEL.WEIGHTS = _weights_of(cfg, path)
        elif path.suffix in (".pth", ".pkl") or name.startswith("hf://"):
            checkpoint = _read_weights(name)
            cfg = _stored_config(checkpoint, on_device)
        elif path.suffix == ".py" and path.exists():
            raise InputError(
                f"{name}: a Python config is a program, which is not run; give a YAML config, or "
                "the name of a config in detectron2's zoo"
            )
        elif zoo_name := _zoo_name(name):
            cfg = _zoo_config(zoo_name)
            if not isinstance(cfg, CfgNode):
                return cls._from_lazy_config(name, cfg, device, precision)
            add_sgg_config(cfg)
            cfg.MODEL.DEVICE = str(device)
        else:
            return None

        with located(name):
            _check_finds_objects(cfg)
        checkpoint = checkpoint or _read_weights(cfg.MODEL.WEIGHTS)
        check_detector_settings(cfg, checkpoint)
        with located(name), SkippingRandomStart():
            model = build_model(cfg)
        checkpoint.load_into(model)
        with located(name):
            names = _class_names(cfg, checkpoint)
        return cls(name, model, names, build_augmentations(cfg, False), cfg.INPUT.FORMAT, precision)

    @classmethod
    def _from_lazy_config(
        cls, name: str, cfg: Any, device: torch.device, precision: torch.dtype
    ) -> Detector:
        checkpoint = _read_weights(cfg.train.init_checkpoint)
        with SkippingRandomStart():
            model = instantiate(cfg.model)
        checkpoint.load_into(model)
        test = cfg.dataloader.test
        (resize,) = test.mapper.augmentations
        augmentations = [ResizeShortestEdge(resize.short_edge_length, resize.max_size)]
        names = MetadataCatalog.get(test.dataset.names).thing_classes
        return cls(
            name, model.to(device), names, augmentations, test.mapper.image_format, precision
        )

    @torch.no_grad()
    def candidates(self, rgb: np.ndarray, classes: tuple[str, ...]) -> tuple[Tensor, ...]:
        inputs, _, _ = transform_image(rgb, np.zeros((0, 4)), self.augmentations, self.image_format)
        with without_tensor_float(), computing_in(self.precision, self.model.device):
            if isinstance(self.model, GeneralizedRCNN):
                # The base class's method, since a panoptic model's own also segments the image.
                (output,) = GeneralizedRCNN.inference(self.model, [inputs])
            else:
                (output,) = self.model([inputs])
        found = output["instances"]
        return self._names.select(
            classes, found.pred_boxes.tensor, found.pred_classes, found.scores
        )


def _model_zoo() -> ModuleType:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        from detectron2 import model_zoo
    return model_zoo


def _zoo_config(zoo_name: str) -> Any:
    """Reads one of detectron2's own config files, and sets the address of its trained weights."""
    compat.silence_file_telemetry()
    # RetinaNet's config holds a line of Python, of which fvcore warns as if it were a stranger's.
    logger = logging.getLogger("fvcore.common.config")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        return _model_zoo().get_config(zoo_name, trained=True)
    finally:
        logger.disabled = was_disabled


def _zoo_name(name: str) -> str | None:
    """Gives a zoo config's name with its suffix, or None if the name is not meant for the zoo."""
    # Where a model has both kinds of config, the YAML one comes last and so is kept.
    files = {
        path.relative_to(_ZOO_CONFIGS).with_suffix("").as_posix(): path.suffix
        for pattern in ("*/*.py", "*/*.yaml")
        for path in sorted(_ZOO_CONFIGS.glob(pattern))
    }
    suffix = Path(name).suffix if name.endswith((*_YAML, ".py")) else ""
    stem = name.removesuffix(suffix)
    if stem in files:
        if not _has_weights(stem):
            raise InputError(f"{name}: detectron2's zoo has this config, but no weights for it")
        return stem + files[stem]
    folder, _, model = stem.rpartition("/")
    folders = {known.partition("/")[0].lower() for known in files} - {"common"}
    # Other owners on the hub have repositories that are named for zoo models.
    is_bare_model = not folder and any(known.endswith(f"/{model}") for known in files)
    if is_bare_model or difflib.get_close_matches(folder.lower(), folders, cutoff=0.9):
        raise unknown_name("model of detectron2's zoo", stem, filter(_has_weights, files))
    if suffix:
        raise InputError(f"{name}: there is no such file, and no such config in detectron2's zoo")
    return None


def _has_weights(zoo_name: str) -> bool:
    try:
        _model_zoo().get_checkpoint_url(zoo_name)
    except RuntimeError:
        return False
    return True


def _weights_of(cfg: CfgNode, config_file: Path) -> str:
    """Gives MODEL.WEIGHTS, which is looked for beside the config if it is not found from here."""
    weights = cfg.MODEL.WEIGHTS
    if not weights:
        raise InputError(f"{config_file}: MODEL.WEIGHTS must name the trained detector's weights")
    beside = config_file.parent / weights
    return str(beside) if beside.is_file() and not Path(weights).exists() else weights


def _stored_config(checkpoint: Checkpoint, opts: Sequence[str]) -> CfgNode:
    with checkpoint.explaining_errors():
        if checkpoint.metadata is None:
            raise InputError(
                "has no config and names, so sgg_d2 did not write it; give --detector the model's "
                "YAML config, with this file as its MODEL.WEIGHTS"
            )
        if "TOPIC.HEAD" in stored_keys(checkpoint.metadata.config):
            raise InputError("is a topic model, not a detector")
        cfg = config_from_text(checkpoint.metadata.config, opts)
    cfg.MODEL.WEIGHTS = checkpoint.source  # Or a timm backbone would download its own.
    return cfg


def _check_finds_objects(cfg: CfgNode) -> None:
    if predicts_relations(cfg):
        raise InputError("is a scene graph model, not a detector; give its checkpoint as --weights")
    if cfg.MODEL.META_ARCHITECTURE in ("ProposalNetwork", "SemanticSegmentor"):
        raise InputError(
            f"is a {cfg.MODEL.META_ARCHITECTURE}, which finds no named boxes; choose a model such "
            "as COCO-Detection/faster_rcnn_R_50_FPN_3x"
        )
    if cfg.MODEL.LOAD_PROPOSALS or cfg.MODEL.PROPOSAL_GENERATOR.NAME == "PrecomputedProposals":
        raise InputError(
            "needs precomputed proposals, so it finds no boxes by itself; choose a model such as "
            "COCO-Detection/faster_rcnn_R_50_FPN_3x"
        )


def _read_weights(source: str) -> Checkpoint:
    """Reads a file or an address. For an address, an error says how to fetch it by other means."""
    try:
        checkpoint = Checkpoint.read(source)
    except InputError as error:
        if not source.startswith(("http://", "https://")):
            raise
        cached = Path(get_cache_dir(), urlparse(source).path.lstrip("/"))
        if isinstance(error, DamagedFileError):
            raise DamagedFileError(f"{error}; delete {cached} to download it again") from None
        if cached.exists():
            raise
        raise InputError(
            f"{error}\nOn a machine that reaches it, run\n  curl -LO {source}\n"
            f"then bring the file here as {cached}"
        ) from None
    # Older versions of detectron2 stored these, which are now read from the config.
    for key in ("pixel_mean", "pixel_std"):
        checkpoint.contents["model"].pop(key, None)
    return checkpoint


def _class_names(cfg: CfgNode, checkpoint: Checkpoint) -> Sequence[str]:
    is_retinanet = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
    count = (cfg.MODEL.RETINANET if is_retinanet else cfg.MODEL.ROI_HEADS).NUM_CLASSES
    of_datasets = (
        MetadataCatalog.get(dataset).get("thing_classes")
        for dataset in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
        if dataset in MetadataCatalog
    )
    stored = checkpoint.metadata and checkpoint.metadata.vocabulary.classes
    names = stored or cfg.MODEL.DETECTOR_CLASSES or next(filter(None, of_datasets), ())
    if len(names) != count:
        raise InputError(
            f"has {count} classes, but {len(names)} names are known for them; list them in "
            "MODEL.DETECTOR_CLASSES"
        )
    return [str(name) for name in names]
