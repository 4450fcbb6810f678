"""Builds a config from a file or from a checkpoint's text, and reports mistakes by their key."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg

from sgg_d2.config.defaults import add_sgg_config
from sgg_d2.config.parts import predicts_relations
from sgg_d2.config.text import flatten, parse_yaml
from sgg_d2.config.unread import NEWER_KEYS, pass_over_newer_key
from sgg_d2.config.validation import settle, validate_training_choices
from sgg_d2.config.values import read_value
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, open_text

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, beside it in a checkout.
SHIPPED_CONFIGS = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"

AddKeys = Callable[[CfgNode], None]

_OPTIONAL_KEYS = ("SOLVER.WEIGHT_DECAY_BIAS", "MODEL.RELATION_HEAD.STRENGTH")


def load_config(
    path: PathLike, opts: Sequence[Any] = (), *, add_keys: AddKeys = add_sgg_config
) -> CfgNode:
    """Reads a YAML config with its `_BASE_` files, and validates it. It runs no code from them.

    Args:
        opts: KEY VALUE pairs that are applied last. A value may be text, as from a command line.
        add_keys: adds the keys that the file may set to detectron2's defaults.

    Raises:
        InputError: for an unknown key or a wrong value. The message names the key.
    """
    cfg = _default_config(add_keys)
    for files, key, value in _settings_of(Path(path), warns=True):
        with located(files):
            _set(cfg, key, value)
    _apply(cfg, opts)
    settle(cfg)
    validate_training_choices(cfg)
    return cfg


def has_group(path: PathLike, group: str) -> bool:
    """Returns whether a config file, or one of its `_BASE_` files, sets a key under `group`."""
    return any(key.startswith(f"{group}.") for _, key, _ in _settings_of(Path(path)))


def config_from_text(
    text: str, opts: Sequence[Any] = (), *, add_keys: AddKeys = add_sgg_config
) -> CfgNode:
    """Builds a config from the YAML text that a checkpoint stores, for this machine's device.

    It keeps keys that are unknown here, such as those of another detectron2 or of a user's
    predictor, and does not refuse a stored value that the model can run with. `opts` and
    `add_keys` are as for `load_config`.
    """
    cfg = _default_config(add_keys)
    device = cfg.MODEL.DEVICE
    known = dict(flatten(cfg))
    for key, value in flatten(parse_yaml(text)):
        if key in known:
            _set(cfg, key, value)
        else:
            *parents, leaf = key.split(".")
            reduce(lambda node, name: node.setdefault(name, CfgNode()), parents, cfg)[leaf] = value
    cfg.MODEL.DEVICE = device
    _apply(cfg, opts)
    settle(cfg, new_keys=opts[::2])
    return cfg


def use_own_architecture(cfg: CfgNode) -> None:
    """Changes a scene graph config in place from `GeneralizedRCNN` to `SceneGraphRCNN`.

    The two have the same weights, but ours also takes given boxes.
    """
    if predicts_relations(cfg) and cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
        cfg.MODEL.META_ARCHITECTURE = "SceneGraphRCNN"


def _default_config(add_keys: AddKeys) -> CfgNode:
    cfg = get_cfg()
    add_keys(cfg)
    return cfg


def _apply(cfg: CfgNode, opts: Sequence[Any]) -> None:
    """Applies the KEY VALUE pairs, after taking the CPU in place of a GPU that is not there."""
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        logger.info("There is no GPU, so the CPU is used.")
        cfg.MODEL.DEVICE = "cpu"
    if isinstance(opts, str) or not isinstance(opts, Sequence):
        raise InputError(f"options are a list of KEY VALUE pairs, not a {type(opts).__name__}")
    if len(opts) % 2:
        raise InputError(f"options come in KEY VALUE pairs, but {opts[-1]!r} is left over")
    for key, value in zip(opts[::2], opts[1::2], strict=True):
        _set(cfg, str(key), value)


def _settings_of(
    path: Path, visited: tuple[Path, ...] = (), warns: bool = False
) -> list[tuple[str, str, Any]]:
    """Lists each setting as (the chain of files that leads to it, key, value), `_BASE_` first."""
    if path.resolve() in visited:
        raise InputError(f"{path}: is its own _BASE_")
    with open_text(path) as file:
        text = file.read()
    with located(path):
        settings = parse_yaml(text, partial(logger.warning, "%s: %s", path) if warns else None)
        inherited = []
        if base := settings.pop("_BASE_", None):
            base_path = path.parent / os.path.expanduser(checks.as_file_name(base, "_BASE_"))
            inherited = _settings_of(base_path, (*visited, path.resolve()), warns)
        by_key: dict[str, Any] = {}
        for key, value in flatten(settings):  # "SOLVER.GAMMA" may stand beside a SOLVER block.
            if by_key.setdefault(key, value) is not value and by_key[key] != value:
                raise InputError(f"{key} has two values; remove one")
    return [(f"{path}: {files}", key, value) for files, key, value in inherited] + [
        (str(path), key, value) for key, value in by_key.items()
    ]


def _set(cfg: CfgNode, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    node: Any = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, CfgNode) else None
    if isinstance(node, CfgNode) and leaf in node:
        # A key whose default is None may go back to it, whatever a file has made of it since.
        node[leaf] = read_value(None if key in _OPTIONAL_KEYS else node[leaf], value, key)
    elif key in NEWER_KEYS:
        pass_over_newer_key(key, read_value(NEWER_KEYS[key], value, key))
    else:
        raise unknown_name("config key", key, dict(flatten(cfg)))
