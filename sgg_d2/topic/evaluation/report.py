"""Formats the results of the topic evaluators as text. It needs neither torch nor detectron2."""

import math
from collections.abc import Mapping

from tabulate import tabulate

from sgg_d2.topic.evaluation.relational import REFERENCE

_TITLES = {
    "captions": "Image captions",
    "relational_captions": "Relational captions",
    "important_relations": "Important relations",
}
_UNAVAILABLE = "n/a"
_FORMS = "reference: as Wang et al. (2021) compute it; such a recall is about the plain one squared"


def format_results(results: Mapping[str, Mapping[str, float]]) -> str:
    """Returns a table for each group of figures. The groups of other evaluators are ignored."""
    groups = {title: results[key] for key, title in _TITLES.items() if key in results}
    parts = [_table(title, figures) for title, figures in groups.items()]
    known = [
        name for group in groups.values() for name, value in group.items() if not math.isnan(value)
    ]
    if any(name.startswith(REFERENCE) for name in known):
        parts.append(_FORMS)
    return "\n\n".join(parts)


def _table(title: str, figures: Mapping[str, float]) -> str:
    if all(map(math.isnan, figures.values())):
        return f"{title}: {_UNAVAILABLE}"
    names = [name for name in figures if not name.startswith(REFERENCE)]
    forms = {"plain": "", "reference": REFERENCE} if len(names) < len(figures) else {"": ""}
    rows = [[name, *(_cell(figures.get(form + name)) for form in forms.values())] for name in names]
    alignment = ["left", *["right"] * len(forms)]
    return tabulate(rows, [title, *forms], disable_numparse=True, colalign=alignment)


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    return _UNAVAILABLE if math.isnan(value) else f"{value:.2f}"
