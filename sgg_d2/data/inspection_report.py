"""An inspection of a data set, for programs and for people."""

from collections import Counter
from typing import Any

from sgg_d2.data.findings import Dropped, Findings, Suspicious
from sgg_d2.data.inspection import COUNTED, Inspection

_NUM_FREQUENT, _NUM_RARE = 10, 5  # Predicates that the text lists from either end.
_FEW_EXAMPLES = 10
_BAR_WIDTH = 30


def as_dict(inspection: Inspection) -> dict[str, Any]:
    return {
        "format": inspection.format,
        **{what: inspection.total(what) for what in COUNTED},
        **(inspection.texts if inspection.texts.total() else {}),
        "splits": dict(inspection.splits),
        "dropped": _findings_as_dict(inspection.findings, Dropped),
        "suspicious": _findings_as_dict(inspection.findings, Suspicious),
        "classes": dict(_ranked(inspection.classes)),
        "predicates": dict(_ranked(inspection.predicates)),
        "long_tail": _long_tail(inspection.predicates),
    }


def as_text(inspection: Inspection) -> str:
    sections = [
        [
            f"{inspection.format}: {len(inspection.classes):,} classes, "
            f"{len(inspection.predicates):,} predicates"
        ],
        _count_lines(inspection),
        _text_lines(inspection.texts),
        _finding_lines("Dropped", inspection.findings, Dropped),
        _finding_lines("Kept, but worth a look", inspection.findings, Suspicious),
        _predicate_lines(inspection.predicates),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _long_tail(predicates: Counter[str]) -> dict[str, int]:
    counts = [count for _, count in _ranked(predicates)]
    half, num_for_half = sum(counts) / 2, 0
    while half > 0:
        half -= counts[num_for_half]
        num_for_half += 1
    return {
        "predicates_for_half_of_relations": num_for_half,
        "rare_predicates": sum(count < _FEW_EXAMPLES for count in counts),
        "unused_predicates": counts.count(0),
    }


def _findings_as_dict(findings: Findings, group: type[Dropped | Suspicious]) -> dict[str, Any]:
    return {
        kind.name.lower(): {
            "count": findings.counts[kind],
            "description": kind.value,
            "example": findings.examples[kind],
        }
        for kind in findings.among(group)
    }


def _count_lines(inspection: Inspection) -> list[str]:
    rows = [(split, [counts[x] for x in COUNTED]) for split, counts in inspection.splits.items()]
    if len(rows) != 1:
        rows.append(("total", list(map(inspection.total, COUNTED))))
    width = max(len(name) for name, _ in rows)
    header = " " * width + "".join(f"{what:>12}" for what in COUNTED)
    return [header, *(name.ljust(width) + "".join(f"{n:12,}" for n in row) for name, row in rows)]


def _text_lines(texts: Counter[str]) -> list[str]:
    lines = [f"{count:9,}  {what.replace('_', ' ')}" for what, count in texts.items()]
    return ["Text:", *lines] if texts.total() else []


def _finding_lines(title: str, findings: Findings, group: type[Dropped | Suspicious]) -> list[str]:
    lines = []
    for kind in findings.among(group):
        lines.append(f"{findings.counts[kind]:9,}  {kind.value}")
        lines.append(f"{'':9}    first: {findings.examples[kind]}")
    return [f"{title}:", *lines] if lines else [f"{title}: nothing"]


def _predicate_lines(predicates: Counter[str]) -> list[str]:
    total, ranked = predicates.total(), _ranked(predicates)
    if not total:
        return []
    lines = [
        f"{count:9,} {count / total:6.1%}  "
        f"{'#' * round(_BAR_WIDTH * count / ranked[0][1]):{_BAR_WIDTH}}  {name}"
        for name, count in ranked
    ]
    if (num_hidden := len(lines) - _NUM_FREQUENT - _NUM_RARE) > 1:
        lines[_NUM_FREQUENT:-_NUM_RARE] = [f"{'...':>9} {num_hidden:,} more"]
    for_half, rare, unused = _long_tail(predicates).values()
    return [
        f"Predicates: half of the relations use the top {for_half:,}; "
        f"{rare:,} with under {_FEW_EXAMPLES} examples, {unused:,} with none",
        *lines,
    ]
