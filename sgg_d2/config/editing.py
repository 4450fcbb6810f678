"""Reads and changes a stored config as text, which needs none of the models that it names."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import yaml

from sgg_d2.config.text import flatten, parse_yaml


def stored_keys(config: str) -> dict[str, Any]:
    """Each value under its dotted key."""
    return dict(flatten(parse_yaml(config)))


def with_changes(config: str, changes: Mapping[str, Any]) -> str:
    settings = parse_yaml(config)
    for key, value in changes.items():
        *parents, leaf = key.split(".")
        reduce(lambda node, name: node.setdefault(name, {}), parents, settings)[leaf] = value
    return yaml.safe_dump(settings)
