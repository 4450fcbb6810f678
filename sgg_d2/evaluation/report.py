"""Formats results as text: those of an evaluator, and those of a file of predictions."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from tabulate import tabulate

from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.structures.relation_nms import RelationNMS
from sgg_d2.utils.files import nan_to_none

_Results = Mapping[str, Mapping[str, float]]

RELATION_NMS = "relation_nms"  # The key of its settings, in results that were ranked with it.
_METRICS = ("R", "mR", "F", "ng-R", "ng-mR", "zR", "A")
_GROUPS = ("head-mR", "middle-mR", "tail-mR")


def format_results(results: _Results) -> str:
    """Returns an evaluator's results as a table with a column for each scoring.

    Detection AP and the number of images follow it.
    """
    scorings = _scorings(results)
    cutoffs = cutoffs_of(next(iter(scorings.values()), {}))
    rows = [
        [key, *(figures[key] for figures in scorings.values())]
        for key in [f"{metric}@{k}" for metric in _METRICS for k in cutoffs]
        + [f"{group}@{_usual(cutoffs)}" for group in _GROUPS]
        if any(not math.isnan(figures.get(key, math.nan)) for figures in scorings.values())
    ]
    lines = [tabulate(rows, ["", *scorings], floatfmt=".1f")] if rows else []
    lines.append("Boxes: AP50 {AP50:.1f}, AP {AP:.1f}".format(**results["bbox"]))
    if "accuracy" in results["bbox"]:
        lines.append("Object accuracy: {accuracy:.1f}".format(**results["bbox"]))
    if "images" in results:
        counts = "Images: {scored:.0f} scored, {skipped:.0f} skipped for having no relation"
        lines.append(counts.format(**results["images"]))
    if settings := _relation_nms(results):
        lines.append(relation_nms_note(settings))
    return "\n".join(lines)


def cutoffs_of(figures: Mapping[str, object]) -> list[int]:
    """Returns the values of K that a metric's figures, under keys such as "R@50", are at."""
    return sorted(int(key[2:]) for key in figures if re.fullmatch(r"R@\d+", key))


def relation_nms_note(settings: RelationNMS) -> str:
    """Returns the line by which a report says that its figures were ranked with relation NMS."""
    return f"Relation NMS: on, {settings}, in all recalls but the ng- ones"


def summarize(results: _Results) -> str:
    """Returns R@50, mR@50 and ng-mR@50 of each scoring on one line, or AP50 for a detector."""
    parts = []
    for name, figures in _scorings(results).items():
        keys = (f"{metric}@{_usual(cutoffs_of(figures))}" for metric in ("R", "mR", "ng-mR"))
        parts.append(f"{name} " + " ".join(f"{key} {figures[key]:.1f}" for key in keys))
    if settings := _relation_nms(results):
        parts.append(f"relation NMS {settings}")
    return "; ".join(parts) or f"AP50 {results['bbox']['AP50']:.1f}"


@dataclass(frozen=True)
class ScoreReport:
    """The metrics of a file of predictions, and what a reader must know about them.

    Attributes:
        figures: the metrics in percent, under keys such as "mR@50". Undefined ones are NaN.
        protocol: the rules by which they were computed, in words.
        counts: how many images were scored, skipped or could not be matched.
        warnings: reasons why the metrics may mislead.
    """

    figures: dict[str, float]
    protocol: dict[str, str]
    counts: dict[str, int]
    warnings: list[str]

    def to_json(self) -> str:
        """Returns the whole report as one JSON object, in which an undefined metric is null."""
        notes = {"protocol": self.protocol, "counts": self.counts, "warnings": self.warnings}
        return json.dumps(nan_to_none(self.figures) | notes, indent=2)

    def to_text(self) -> str:
        """Returns the report as plain text, without the warnings and the undefined metrics."""
        lists = titled_list("Counts", self.counts), titled_list("Protocol", self.protocol)
        return "\n\n".join(filter(None, [self.tables(), *lists]))

    def tables(self) -> str:
        """Returns only the defined metrics, as plain text."""
        return "\n\n".join(filter(None, self._tables()))

    def _tables(self) -> list[str]:
        defined = {key: value for key, value in self.figures.items() if not math.isnan(value)}
        cutoffs = cutoffs_of(self.figures) or list(CUTOFFS)
        # The Open Images score has a recall of its own, which is always at 50.
        keys = (key for key in defined if key.endswith(f"@{cutoffs[0]}") and key != "oi-R@50")
        recalls = [key.partition("@")[0] for key in keys]
        rows = [[name, *(defined.pop(f"{name}@{k}") for k in cutoffs)] for name in recalls]
        return [
            tabulate(rows, ["", *(f"@{k}" for k in cutoffs)], floatfmt=".2f"),
            tabulate(defined.items(), tablefmt="plain", floatfmt=".2f"),
        ]


def titled_list(title: str, entries: Mapping[str, object]) -> str:
    """Returns a title, and under it an indented line for each entry."""
    lines = [f"  {key.replace('_', ' ')}: {value}" for key, value in entries.items()]
    return "\n".join([title, *lines])


def _relation_nms(results: _Results) -> RelationNMS | None:
    entry = results.get(RELATION_NMS)
    return RelationNMS(entry["threshold"], bool(entry["as_published"])) if entry else None


def _scorings(results: _Results) -> _Results:
    return {name: figures for name, figures in results.items() if cutoffs_of(figures)}


def _usual(cutoffs: list[int]) -> int:
    """Returns the K to show where there is room for one: 50, or else the nearest to it."""
    return min(cutoffs, key=lambda k: abs(k - 50), default=50)
