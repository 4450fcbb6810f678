"""Lets an extension add config keys, which then work in files and on the command line."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.errors import InputError

# The default of each dotted key that an extension has added.
EXTENSION_KEYS: dict[str, Any] = {}


def register_config_keys(defaults: Mapping[str, Any]) -> None:
    """Adds keys to every config that is made from now on. An extension calls it when imported.

    Example:
        register_config_keys({"MODEL.MARGIN.SIZE": 1.0})

    Args:
        defaults: the default of each dotted key. Its type is the one that a user's value must
            have: a number, a text, a truth value or a list. None takes any type.

    Raises:
        InputError: if a key is badly formed, or is registered already with another default.
    """
    for key, default in defaults.items():
        if not all(part.isidentifier() for part in str(key).split(".")):
            raise InputError(f"{key!r} is no config key; write it as in 'MODEL.MARGIN.SIZE'")
        if key.partition(".")[0] == "TOPIC":
            raise InputError(f"{key}: TOPIC marks a topic model's config; use a group of your own")
        if not isinstance(default, int | float | str | list | tuple | None):
            raise InputError(
                f"{key}: a default is a number, a text, a truth value, a list or None, "
                f"not a {type(default).__name__}"
            )
        if EXTENSION_KEYS.get(key, default) != default:
            raise InputError(f"{key} is registered already, as {EXTENSION_KEYS[key]!r}")
    EXTENSION_KEYS.update(defaults)


def add_extension_keys(cfg: CfgNode, taken: Iterable[str]) -> None:
    """Gives `cfg` the registered keys at their defaults, in place.

    Args:
        taken: the dotted keys of detectron2 and of this package, which no extension may replace.
    """
    keys = list(taken)
    for key, default in EXTENSION_KEYS.items():
        for other in keys:
            if f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}."):
                raise InputError(f"an extension adds the config key {key}, but {other} exists")
        keys.append(key)
        *groups, leaf = key.split(".")
        node = cfg
        for group in groups:
            node = node.setdefault(group, CfgNode())
        node[leaf] = deepcopy(default)


def drop_extension_defaults(cfg: CfgNode) -> None:
    """Deletes the registered keys that are at their defaults, and the groups that this empties."""

    def drop(node: CfgNode, path: list[str], default: Any) -> None:
        name, *rest = path
        if name not in node:
            return
        if rest:
            drop(node[name], rest, default)
        if node[name] == ({} if rest else default):
            del node[name]

    for key, default in EXTENSION_KEYS.items():
        drop(cfg, key.split("."), default)
