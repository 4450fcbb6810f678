"""Reads the model-labelled tables beside this file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sgg_d2.structures import Vocabulary

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Rule:
    """Adds `rate` to a concept, from each group of subjects to each group of objects."""

    subjects: list[str]
    concept: str
    objects: list[str]
    rate: float


@dataclass(frozen=True)
class Tables:
    """
    Attributes:
        alike: for each name that VG150 lacks, the earlier names that it is the mean of.
        groups: the members of each group.
        concepts: the entries of concepts.yaml.
        defaults: the names that the shipped model has as its own.
    """

    alike: dict[str, list[str]]
    groups: dict[str, list[str]]
    rules: list[Rule]
    concepts: dict[str, dict[str, Any]]
    defaults: Vocabulary

    @classmethod
    def read(cls) -> "Tables":
        names = yaml.safe_load((FOLDER / "names.yaml").read_text())
        alike = {}
        for line in names["alike"]:
            models, others = map(items, line.split("|"))
            for name in others:
                assert name not in alike, f"{name!r} is listed twice"
                alike[name] = [model for model in models if model != "-"]
        rules = [
            Rule(items(subjects), concept.strip(), items(objects), float(rate))
            for subjects, concept, objects, rate in (line.split("|") for line in names["rules"])
        ]
        groups = {name: items(members) for name, members in names["groups"].items()}
        concepts = yaml.safe_load((FOLDER / "concepts.yaml").read_text())
        defaults = (tuple(sorted(items(names[f"default {x}"]))) for x in ("classes", "predicates"))
        return cls(alike, groups, rules, concepts, Vocabulary(*defaults))


def items(text: str) -> list[str]:
    """The parts of a list with commas."""
    return [part.strip() for part in text.split(",") if part.strip()]
