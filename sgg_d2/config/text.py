"""Reads and changes a config as YAML text, which needs none of the models that it names."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import yaml

from sgg_d2.errors import InputError

# A few lines of aliases can stand for billions of values, or for endless ones.
_MAX_VALUES = 1_000_000
_MAX_DEPTH = 50


def parse_yaml(text: str) -> dict[str, Any]:
    """Parses a config into nested dictionaries, and raises an `InputError` if it is no mapping."""
    try:
        loader = yaml.SafeLoader(text)
        document = loader.get_single_node()
        settings = document and loader.construct_document(_of_sane_size(document))
    except Exception as error:  # Not only YAMLError: each type of value fails in its own way.
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"invalid YAML{line}: {getattr(error, 'problem', error)}") from None
    if not isinstance(settings, dict):
        raise InputError("a config must be a YAML mapping of keys to values")
    return settings


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of nested dictionaries with its dotted key, such as "MODEL.DEVICE"."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _of_sane_size(document: yaml.Node) -> yaml.Node:
    """Returns the document, unless it is too large or too deep once its aliases are expanded."""
    waiting = [(document, 0)]
    for _ in range(_MAX_VALUES):
        if not waiting:
            return document
        node, depth = waiting.pop()
        if depth > _MAX_DEPTH:
            break
        if isinstance(node, yaml.MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
    raise ValueError("it is too large or too deeply nested")


def stored_keys(config: str) -> dict[str, Any]:
    """Returns each value of a config's YAML text under its dotted key."""
    return dict(flatten(parse_yaml(config)))


def with_changes(config: str, changes: Mapping[str, Any]) -> str:
    """Returns a config's YAML text with these dotted keys set, whether or not it had them."""
    settings = parse_yaml(config)
    for key, value in changes.items():
        *parents, leaf = key.split(".")
        reduce(lambda node, name: node.setdefault(name, {}), parents, settings)[leaf] = value
    return yaml.safe_dump(settings)
