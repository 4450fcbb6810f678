"""Reads and changes a config as YAML text, which needs none of the models that it names."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import yaml

from sgg_d2.errors import InputError
from sgg_d2.utils.files import invalid_yaml

# A few lines of aliases can stand for billions of values, or for endless ones.
_MAX_VALUES = 1_000_000
_MAX_DEPTH = 50


def parse_yaml(text: str, on_repeat: Callable[[str], None] | None = None) -> dict[str, Any]:
    """Parses a config into nested dictionaries, and raises an `InputError` if it is no mapping.

    A group that is written twice, such as SOLVER, gets the keys of both blocks. A key that is
    given two different values is refused.

    Args:
        on_repeat: is called with a sentence about each group that was written twice.
    """
    try:
        loader = yaml.SafeLoader(text)
        if document := loader.get_single_node():
            _join_repeats(_of_sane_size(document), loader, on_repeat)
        settings = document and loader.construct_document(document)
    except InputError:
        raise
    except Exception as error:  # Not only YAMLError: each type of value fails in its own way.
        raise invalid_yaml(error) from None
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


def _join_repeats(
    node: yaml.Node,
    loader: yaml.SafeLoader,
    on_repeat: Callable[[str], None] | None,
    prefix: str = "",
) -> None:
    """Leaves each key of a mapping in it once, since PyYAML would keep only the last."""
    if not isinstance(node, yaml.MappingNode):
        return
    pairs: dict[object, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        is_name = isinstance(key, yaml.ScalarNode) and key.value != "<<"
        first_key, first = pairs.setdefault(key.value if is_name else key, (key, value))
        if first_key is key:
            continue
        lines = f"at lines {first_key.start_mark.line + 1} and {key.start_mark.line + 1}"
        if isinstance(first, yaml.MappingNode) and isinstance(value, yaml.MappingNode):
            pairs[key.value] = first_key, yaml.MappingNode(first.tag, first.value + value.value)
            if on_repeat:
                on_repeat(f"{prefix}{key.value} is written twice, {lines}. Both blocks count.")
        elif loader.construct_document(first) != loader.construct_document(value):
            raise InputError(f"{prefix}{key.value} has two values, {lines}; remove one")
    node.value = list(pairs.values())
    for key, value in node.value:
        _join_repeats(value, loader, on_repeat, f"{prefix}{key.value}.")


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
