"""Builds a config from a file or from a checkpoint's text, and reports mistakes by their key."""

import ast
import logging
import os
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import ROI_HEADS_REGISTRY

from sgg_d2.config.defaults import add_sgg_config
from sgg_d2.config.text import flatten, parse_yaml
from sgg_d2.config.validation import validate_config, validate_training_choices
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, open_text

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, beside it in a checkout.
SHIPPED_CONFIGS = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"

AddKeys = Callable[[CfgNode], None]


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
    for files, key, value in _settings_of(Path(path)):
        with located(files):
            _set(cfg, key, value)
    _finish(cfg, opts)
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
    predictor. `opts` and `add_keys` are as for `load_config`.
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
    return _finish(cfg, opts)


def predicts_relations(cfg: CfgNode) -> bool:
    """Returns whether the config describes a scene graph model, and not only a detector."""
    relation_heads = ROI_HEADS_REGISTRY.get("RelationHeads")
    return issubclass(ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME), relation_heads)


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


def _finish(cfg: CfgNode, opts: Sequence[Any]) -> CfgNode:
    """Applies the KEY VALUE pairs and validates the result."""
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        logger.info("There is no GPU, so the CPU is used.")
        cfg.MODEL.DEVICE = "cpu"
    if len(opts) % 2:
        raise InputError(f"options come in KEY VALUE pairs, but {opts[-1]!r} is left over")
    for key, value in zip(opts[::2], opts[1::2], strict=True):
        _set(cfg, key, value)
    validate_config(cfg)
    cfg.MODEL.RELATION_HEAD.TASK = cfg.MODEL.RELATION_HEAD.TASK.lower()
    return cfg


def _settings_of(path: Path, visited: tuple[Path, ...] = ()) -> list[tuple[str, str, Any]]:
    """Lists each setting as (the chain of files that leads to it, key, value), `_BASE_` first."""
    if path.resolve() in visited:
        raise InputError(f"{path}: is its own _BASE_")
    with open_text(path) as file:
        text = file.read()
    with located(path):
        settings = parse_yaml(text)
        inherited = []
        if base := settings.pop("_BASE_", None):
            base_path = path.parent / os.path.expanduser(checks.as_file_name(base, "_BASE_"))
            inherited = _settings_of(base_path, (*visited, path.resolve()))
    return [(f"{path}: {files}", key, value) for files, key, value in inherited] + [
        (str(path), key, value) for key, value in flatten(settings)
    ]


def _set(cfg: CfgNode, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    node: Any = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, CfgNode) else None
    if not isinstance(node, CfgNode) or leaf not in node:
        raise unknown_name("config key", key, dict(flatten(cfg)))
    node[leaf] = _as_type_of(node[leaf], value, key)


def _as_type_of(default: Any, value: Any, key: str) -> Any:
    """Converts a value to the type of the key's default.

    It reads Python literals as yacs does, but also takes 1 for 1.0 and a name for a list of one.
    """
    if isinstance(default, str) and isinstance(value, str | Path):
        quoted = _literal(str(value))
        return quoted if isinstance(quoted, str) else str(value)
    if isinstance(value, str):
        value = _literal(value)
    if isinstance(default, tuple | list):
        return type(default)(_as_items(value))
    if isinstance(default, float) and type(value) is int:
        return checks.as_number(value, key)
    if default is None or type(value) is type(default):
        return value
    expected = "a group of keys" if isinstance(default, CfgNode) else type(default).__name__
    raise InputError(f"{key} must be {expected}, not {value!r}")


def _as_items(value: Any) -> Sequence[Any]:
    # A shell takes the quotes out of ["a","b"], after which it is no Python literal.
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "()"):
        return [_literal(item.strip()) for item in value[1:-1].split(",") if item.strip()]
    return value if isinstance(value, tuple | list) else [value]


def _literal(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
