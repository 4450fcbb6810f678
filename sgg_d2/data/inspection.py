"""Counts a data set, looks for likely mistakes in it, and writes the report of `data check`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tabulate import tabulate

from sgg_d2.data.findings import Dropped, Findings, Suspicious, converting
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.images import read_whole_size
from sgg_d2.data.survey import Survey, describe_crowds
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.structures.vocabulary import NameIndex

COUNTED = ("images", "objects", "relations")
_Oddities = Iterator[tuple[Suspicious, str]]  # The text says where in the record it is.
_IMAGE_REMEDIES = {
    Suspicious.MISSING_IMAGE: "Name their folder as PATH@FOLDER",
    Suspicious.UNREADABLE_IMAGE: f"{converting('--skip-bad-images')} leaves them out",
    Suspicious.WRONG_SIZE: "See --box-scale and --orientation of `sgg-d2 data convert`",
}


@dataclass
class Inspection:
    """What `inspect_dataset` found in a data set.

    Attributes:
        format: the name of its format.
        findings: what was dropped or looks suspicious.
        splits: for each split, its numbers of "images", "objects" and "relations".
        classes, predicates: how often each name occurs.
        texts: the numbers of captions, sentences and important relations of topic scene graphs.
        problems: the mistakes for which other commands stop, each with a remedy.
    """

    format: str
    findings: Findings
    splits: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    classes: Counter[str] = field(default_factory=Counter)
    predicates: Counter[str] = field(default_factory=Counter)
    texts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def total(self, what: str) -> int:
        """Returns the number of "images", "objects" or "relations" in all splits."""
        return sum(counts[what] for counts in self.splits.values())

    def count(self, split: str, graph: SceneGraph) -> None:
        """Adds one image of a split to the counts."""
        self.splits[split].update(
            images=1, objects=len(graph.objects), relations=len(graph.relations)
        )
        self.classes.update(item.label for item in graph.objects if item.label)
        self.predicates.update(relation.predicate for relation in graph.relations)
        self.texts.update(
            captions=len(graph.captions),
            images_with_captions=int(bool(graph.captions)),
            relations_with_sentences=sum(bool(edge.sentence) for edge in graph.relations),
            important_relations=sum(bool(edge.importance) for edge in graph.relations),
        )


def inspect_dataset(dataset: DatasetFiles) -> Inspection:
    """Reads every split, holding one image's annotations at a time where the format allows."""
    findings, survey = dataset.findings, Survey(dataset.findings)
    inspection = Inspection(dataset.format.name, findings)
    for part in dataset.parts:
        for scene in survey.watch(dataset.scenes(part)):
            inspection.count(part.split, scene.graph)
            for look in (_image_oddities, _label_oddities, _text_oddities):
                for kind, detail in look(scene):
                    findings.note(kind, f"{scene.place}: {detail}")
    if not inspection.splits:
        raise dataset.nothing_read()
    names = dataset.vocabulary(inspection.classes, inspection.predicates)
    inspection.classes = _recounted(inspection.classes, names.classes)
    inspection.predicates = _recounted(inspection.predicates, names.predicates)
    crowds = describe_crowds(findings.counts[Suspicious.CROWD_BOX], inspection.total("objects"))
    inspection.problems = [*survey.conclude(), *filter(None, [crowds])]
    inspection.problems += [
        f"{findings.describe(kind)}. {remedy}"
        for kind, remedy in _IMAGE_REMEDIES.items()
        if findings.counts[kind]
    ]
    return inspection


def _recounted(counts: Counter[str], names: Sequence[str]) -> Counter[str]:
    """Adds up the counts of spellings under the names that they are read as."""
    index, merged = NameIndex(names), Counter(dict.fromkeys(names, 0))
    for spelling, count in counts.items():
        merged[names[index.get(spelling) or 0]] += count
    return merged


def _image_oddities(scene: Scene) -> _Oddities:
    if not os.path.isfile(scene.file_name):
        yield Suspicious.MISSING_IMAGE, scene.file_name
        return
    try:
        actual = read_whole_size(scene.file_name, scene.graph.exif)
    except InputError as error:
        yield Suspicious.UNREADABLE_IMAGE, str(error)
        return
    if scene.size and scene.size != actual:
        yield Suspicious.WRONG_SIZE, "stated {} x {}, found {} x {}".format(*scene.size, *actual)


def _label_oddities(scene: Scene) -> _Oddities:
    for position, item in enumerate(scene.graph.objects):
        if item.label is None:
            yield Suspicious.UNLABELED_OBJECT, f"object {position}"


def _text_oddities(scene: Scene) -> _Oddities:
    captions = scene.graph.captions
    for position, caption in enumerate(captions):
        if not caption:
            yield Suspicious.BLANK_CAPTION, f"caption {position}"
    for position, relation in enumerate(scene.graph.relations):
        if captions and (relation.importance or 0) > len(captions):
            yield Suspicious.IMPORTANCE_ABOVE_CAPTIONS, f"relation {position}"


_NUM_FREQUENT, _NUM_RARE = 10, 5  # Predicates that the text lists from either end.
_FEW_EXAMPLES = 10
_BAR_WIDTH = 30
_NEXT_STEP = "This checks the form of the labels. `sgg-d2 data audit PATH` looks for wrong ones."


def as_dict(inspection: Inspection) -> dict[str, Any]:
    """Returns the whole report as JSON values."""
    return {
        "format": inspection.format,
        **{what: inspection.total(what) for what in COUNTED},
        **(inspection.texts if inspection.texts.total() else {}),
        "splits": dict(inspection.splits),
        "problems": inspection.problems,
        "dropped": _findings_as_dict(inspection.findings, Dropped),
        "suspicious": _findings_as_dict(inspection.findings, Suspicious),
        "unknown_keys": _keys_as_list(inspection.findings),
        "classes": dict(_ranked(inspection.classes)),
        "predicates": dict(_ranked(inspection.predicates)),
        "long_tail": _long_tail(inspection.predicates),
    }


def as_text(inspection: Inspection) -> str:
    """Returns the report for a terminal, with only the most and least frequent predicates."""
    names = f"{len(inspection.classes):,} classes, {len(inspection.predicates):,} predicates"
    sections = [
        [f"{inspection.format}: {names}"],
        [_count_table(inspection)],
        _text_lines(inspection.texts),
        _problem_lines(inspection.problems),
        _finding_lines("Dropped", inspection.findings, Dropped),
        _finding_lines("Kept, but worth a look", inspection.findings, Suspicious),
        _key_lines(inspection.findings),
        _predicate_lines(inspection.predicates),
        [_NEXT_STEP] if inspection.total("relations") else [],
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


def _keys_as_list(findings: Findings) -> list[dict[str, Any]]:
    return [
        {
            "key": key,
            "of": holder,
            "count": count,
            "meant": findings.near_misses.get((holder, key)),
            "example": findings.key_examples[holder, key],
        }
        for (holder, key), count in findings.unknown_keys.items()
    ]


def _problem_lines(problems: list[str]) -> list[str]:
    lines = [f"  - {problem[0].upper()}{problem[1:]}." for problem in problems]
    if any(Suspicious.MISSING_IMAGE.value in problem for problem in problems):
        lines.append(
            "    A model that reads no pixels, as custom/boxes_only, needs no image files. For "
            "others, see DATASETS.IMAGES_OPTIONAL."
        )
    return ["Training stops, because:", *lines] if lines else []


def _key_lines(findings: Findings) -> list[str]:
    counts = findings.unknown_keys.items()
    lines = [f"{count:9,}  {findings.describe_key(*key)}" for key, count in counts]
    return ["Keys that are not known:", *lines] if lines else []


def _count_table(inspection: Inspection) -> str:
    rows = [[split, *map(counts.get, COUNTED)] for split, counts in inspection.splits.items()]
    if len(rows) != 1:
        rows.append(["total", *map(inspection.total, COUNTED)])
    # A split is named after its file, which may look like a number.
    return tabulate(rows, ["", *COUNTED], "plain", intfmt=",", disable_numparse=[0])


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
