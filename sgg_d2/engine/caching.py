"""Lends a model its detector cache for the length of a training run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from sgg_d2 import __version__
from sgg_d2.checkpoint import HEAD_PREFIXES
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.cache import DetectorCache


@contextmanager
def detector_cache(cfg: CfgNode, model: nn.Module) -> Iterator[None]:
    """Gives the model a `DetectorCache` within the block, unless DETECTOR_CACHE.MAX_GIB is 0."""
    if cfg.DETECTOR_CACHE.MAX_GIB <= 0 or not isinstance(model, SceneGraphRCNN):
        yield
        return
    weights = {k: v for k, v in model.state_dict().items() if not k.startswith(HEAD_PREFIXES)}
    settings = f"{_detector_settings(cfg)} {model.roi_heads.kept_features}"
    if classifier := model.roi_heads.box_classifier:  # Only what it pools is cached.
        settings += f" {classifier.strides} {classifier.sharpness.item()}"
    model.cache = DetectorCache(
        cache_folder(cfg),
        int(cfg.DETECTOR_CACHE.MAX_GIB * 2**30),
        weights,
        settings,
        num_writers=comm.get_world_size(),
    )
    try:
        yield
    finally:
        model.cache = None


def cache_folder(cfg: CfgNode) -> Path:
    """Returns DETECTOR_CACHE.DIR, or else a folder within OUTPUT_DIR."""
    return Path(cfg.DETECTOR_CACHE.DIR or Path(cfg.OUTPUT_DIR, "detector_cache")).expanduser()


def remove_cache(cfg: CfgNode) -> None:
    """Deletes the entries of the config's detector cache, and its folder if that is then empty."""
    folder, digest = cache_folder(cfg), "[0-9a-f]" * 32
    for entry in folder.glob(f"{digest}-{digest}.detections"):
        entry.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _detector_settings(cfg: CfgNode) -> str:
    """Lists all model settings but those known not to reach the detector, so a new key counts."""
    settings = cfg.MODEL.clone()
    for key in ("RELATION_HEAD", "BOX_CLASSIFIER", "DLFE", "DEBIAS", "OPEN_PRIOR", "WEIGHTS"):
        del settings[key]
    others = cfg.INPUT.FORMAT, cfg.TEST.DETECTIONS_PER_IMAGE
    return f"{__version__} {torch.__version__} {others} {settings.dump()}"
