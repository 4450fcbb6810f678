"""Lists suspects in a table for review, reads that back, and writes a corrected copy of a set."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from sgg_d2.audit.labels import Labels
from sgg_d2.audit.suspects import Fix, Suspect
from sgg_d2.data.findings import Findings, Suspicious
from sgg_d2.data.formats.csv_rows import find_table, simplified, unescape_formula
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.scene import Scene, single_spaced
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.export.datasets import file_name_in_copy
from sgg_d2.export.writers import escape_formula
from sgg_d2.structures import GraphRelation
from sgg_d2.structures.vocabulary import NameIndex, fold
from sgg_d2.utils import checks
from sgg_d2.utils.files import atomic_text, read_lines
from sgg_d2.utils.ownership import Inputs, OwnedFolder

logger = logging.getLogger(__name__)

CHANGES = "changes.txt"  # A CSV file would be taken for annotations.
ACTIONS = ("rename", "reverse", "remove")
# What a reviewer reads comes first, and then what finds the relation again.
_COLUMNS = (
    *("file_name", "subject_label", "predicate", "object_label", "fix", "new_predicate"),
    *("score", "kind", "reason", "split", "record", "relation", "subject", "object"),
)
_NEEDED = ("file_name", "predicate", "fix", "new_predicate", *_COLUMNS[-5:])


def describe_suspect(labels: Labels, suspect: Suspect) -> dict[str, Any]:
    """Returns a suspect with its place and its fix, as JSON values."""
    return labels.describe(suspect.row) | {
        "score": round(suspect.score, 4),
        "kind": suspect.kind,
        "reason": suspect.reason,
        "fix": suspect.fix.action,
        "new_predicate": suspect.fix.predicate,
    }


def suspects_table(labels: Labels, suspects: Iterable[Suspect]) -> str:
    """Returns the CSV text that `read_reviewed` reads, with a row for each suspect."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for entry in (describe_suspect(labels, suspect) for suspect in suspects):
        writer.writerow(escape_formula(entry[name]) for name in _COLUMNS)
    return "\ufeff" + text.getvalue()  # Without the mark, Excel garbles all but ASCII.


def read_reviewed(path: Path, labels: Labels) -> dict[int, Fix]:
    """Reads a table of suspects that a user has shortened or edited.

    Returns:
        The change to each relation, by its row in `labels`. A row with an empty "fix" makes none.

    Raises:
        InputError: if a row names a relation that the data set does not have at that place.
    """
    next(read_lines(path), None)  # This explains a file that is absent or no text.
    table = find_table(path, lambda cells: set(map(simplified, _NEEDED)) <= set(cells))
    if table is None:
        raise InputError(
            f"{path}: is not a table of suspects, as suspects.csv of --report is; "
            f"it needs the columns {', '.join(_NEEDED)}"
        )
    images = {(x.split, x.number): image for image, x in enumerate(labels.records)}
    names, fixes = NameIndex(labels.predicate_names), dict[int, Fix]()
    for place, cells in table.rows():
        found = dict(zip(table.columns, map(unescape_formula, cells), strict=False))
        entry = {name: found.get(simplified(name), "") for name in _NEEDED}
        if entry["fix"]:
            with located(place):
                row, fix = _find(entry, labels, images), _read_fix(entry, names)
                if fixes.setdefault(row, fix) != fix:
                    raise InputError("an earlier line has another fix for this relation")
    return fixes


def _find(entry: dict[str, str], labels: Labels, images: dict[tuple[str, int], int]) -> int:
    """Returns the row of the relation that a line of the table names."""
    record, relation, subject, object_ = (
        checks.as_integer(entry[name], repr(name), 0)
        for name in ("record", "relation", "subject", "object")
    )
    image = images.get((entry["split"], record))
    if image is not None and relation < len(labels.table.relations[labels.table.rows_of(image)[1]]):
        row = int(labels.table.relation_starts[image]) + relation
        actual = labels.describe(row)
        is_same = all(fold(actual[x]) == fold(entry[x]) for x in ("file_name", "predicate"))
        if is_same and (actual["subject"], actual["object"]) == (subject, object_):
            return row
    raise InputError(
        f"relation {relation} of record {record} in the split {entry['split']!r} is not "
        f"{subject} {entry['predicate']!r} {object_} of {entry['file_name']}. Name the data set "
        "that was audited, and edit only the columns fix and new_predicate"
    )


def _read_fix(entry: dict[str, str], names: NameIndex) -> Fix:
    action, name = fold(entry["fix"]), single_spaced(entry["new_predicate"])
    if action not in ACTIONS:
        raise unknown_name("fix", entry["fix"], ACTIONS)
    if (action == "rename") != bool(name):
        raise InputError("'new_predicate' must be filled in for the fix 'rename', and only then")
    if not name:
        return Fix(action)
    if (number := names.get(name)) is None:
        logger.warning("The data set has no predicate %r yet.", name)
        number = names.append(name)
    return Fix(action, names.names[number])


class CorrectedCopy:
    """A folder for a copy of a data set, with a JSONL file for each split.

    Constructing it writes nothing, but refuses a folder in which a file would be lost.

    Args:
        dataset: the original.
        folder: where the copy goes.
        inputs: all files that the command reads.
    """

    def __init__(self, dataset: DatasetFiles, folder: Path, inputs: Inputs) -> None:
        if folder.suffix.lower() == ".jsonl":
            raise InputError(f"{folder}: name a folder, which gets a JSONL file for each split")
        if any(part.path.is_fifo() for part in dataset.parts):
            raise InputError(f"{dataset.name}: a copy needs a second reading, which a pipe forbids")
        self._dataset = dataset
        self._files = {x.split: re.sub(r"[/\\]", "_", x.split) + ".jsonl" for x in dataset.parts}
        self._folder = OwnedFolder(folder, inputs=inputs)
        self._folder.check([*self._files.values(), CHANGES])

    def write(self, labels: Labels, fixes: Mapping[int, Fix]) -> None:
        """Writes the copy with these changes to the rows of `labels`, and lists them beside it."""
        again = replace(self._dataset, findings=Findings())  # The first reading gave the warnings.
        rows, home = count(), self._folder.path.resolve()
        with self._folder.held([*self._files.values(), CHANGES]) as folder, ExitStack() as stack:
            folder.make_room(self._files.values())
            files = {  # None of them appears unless all could be written.
                split: stack.enter_context(atomic_text(home / name))
                for split, name in self._files.items()
            }
            for part in again.parts:
                for scene in again.scenes(part):
                    graph = _in_pixels(scene).graph
                    fixed = [_fixed(edge, fixes.get(next(rows))) for edge in graph.relations]
                    graph.relations = [edge for edge in fixed if edge]
                    graph.file_name = file_name_in_copy(home, scene)
                    files[part.split].write(json.dumps(graph.to_dict(), ensure_ascii=False) + "\n")
            folder.write(CHANGES, "".join(_change(labels, x, fixes[x]) for x in sorted(fixes)))
        if num_crowd := self._dataset.findings.counts[Suspicious.CROWD_BOX]:
            logger.warning("Wrote %s crowd boxes ('iscrowd') as plain objects.", f"{num_crowd:,}")


def _change(labels: Labels, row: int, fix: Fix) -> str:
    line = "{place}, relation {relation} ({file_name}): {subject} {predicate!r} {object}"
    return f"{line.format_map(labels.describe(row))} {fix}\n"


def _in_pixels(scene: Scene) -> Scene:
    if scene.lacks or scene.in_fractions:
        problem = "its boxes are fractions of an absent image, and JSONL needs pixels; see --images"
        raise InputError(scene.lacks or f"{scene.place}: {problem}")
    return scene


def _fixed(relation: GraphRelation, fix: Fix | None) -> GraphRelation | None:
    if fix is None:
        return relation
    if fix.action == "reverse":
        return replace(relation, subject=relation.object, object=relation.subject)
    return replace(relation, predicate=fix.predicate) if fix.predicate else None
