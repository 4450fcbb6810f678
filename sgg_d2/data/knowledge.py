"""Reads outside knowledge for GB-Net: a table of facts such as "dog, is a, animal".

MODEL.RELATION_HEAD.GBNET.KNOWLEDGE names the file. Source and target each name a class or a
predicate, which is their *kind*:

    source,relation,target,weight
    dog,is a,animal
    chair,used for,sitting on,0.5

- Commas, semicolons, tabs or bars separate the cells. With the optional header, the columns may be
  in any order.
- A weight is 1 unless it is given, and 0 is no edge. A negative one is refused, as are two for one
  fact.
- Names match whatever their case and spacing. A row with an unknown name is left out with a
  warning. For a name of both kinds, write class:watch or predicate:watch.
- A relation is any text, and there may be 64. Each takes one of GBNET.EDGE_TYPES for each pair of
  kinds that it joins, and a second for the reverse, unless the file has its edges both ways.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg_d2.data.formats.csv_rows import (
    DELIMITERS,
    Table,
    decimal_marks,
    find_table,
    read_number,
    read_rows,
    unescape_formula,
)
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures.statistics import EdgeType
from sgg_d2.structures.vocabulary import NameIndex, Vocabulary, fold
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

# Every edge type widens a layer of GB-Net, whose size grows with the square of their number.
MAX_RELATIONS = 64

# The simplified titles that each column may have, in the order of a file without a header.
_TITLES = {
    "source": ("source", "subject", "head", "from", "start"),
    "relation": ("relation", "relationship", "rel", "predicate", "type", "edge", "edgetype"),
    "target": ("target", "object", "tail", "to", "end"),
    "weight": ("weight", "score", "strength", "confidence"),
}
_COLUMN_OF = {title: column for column, titles in _TITLES.items() for title in titles}
_FORM = (
    "write rows such as dog,is a,animal with an optional weight after them, or name the columns "
    "in a header: source,relation,target,weight"
)
_STATED_KIND = re.compile(r"(class|predicate)\s*:\s*(.+)", re.IGNORECASE | re.DOTALL)
_SAMPLE_ROWS = 100


class _Fact(NamedTuple):
    """One row. Its relation is folded, and its two names are as they were written."""

    place: str
    source: str
    relation: str
    target: str
    weight: float


class _Node(NamedTuple):
    """A class or a predicate of the vocabulary."""

    kind: str
    label: int


@dataclass
class _Sheet:
    """The cells of a file, before anything is made of them.

    Attributes:
        delimiter: what separates them.
        rows: the place of each row, and its source, relation, target and weight.
        unread: what else the file has, in words for a warning.
    """

    delimiter: str
    rows: list[tuple[str, list[str]]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def check_knowledge_file(path: PathLike) -> None:
    """Raises an `InputError` for all that is wrong with a file whatever the vocabulary is."""
    _read_facts(Path(path), _read_sheet(Path(path)))


def read_knowledge(path: PathLike, vocabulary: Vocabulary) -> list[EdgeType]:
    """Reads a table of facts as edges among the classes and predicates of a vocabulary.

    A name that is both a class and a predicate is taken as the other rows of its relation suggest,
    unless it is written as "class:watch" or "predicate:watch". Rows with a name that the
    vocabulary lacks are left out with a warning.

    Returns:
        An edge type for each relation and pair of kinds that it joins, sorted by those, so that
        the order of the rows does not matter. Each is followed by its reverse, unless the file
        already has every edge both ways.
    """
    sheet = _read_sheet(Path(path))
    facts = _read_facts(Path(path), sheet)
    if sheet.unread:
        logger.warning("%s: left out, as no part of a fact: %s.", path, abridged(sheet.unread))
    edges = _settle_kinds(_look_up(path, facts, vocabulary))
    _check_repeats(((fact.relation, *ends), fact) for fact, ends in edges)

    sizes = {"class": len(vocabulary.classes), "predicate": len(vocabulary.predicates)}
    matrices: dict[tuple[str, str, str], np.ndarray] = {}
    for fact, (source, target) in edges:
        key = fact.relation, source.kind, target.kind
        if key not in matrices:
            matrices[key] = np.zeros((sizes[source.kind], sizes[target.kind]), np.float32)
        matrices[key][source.label, target.label] = fact.weight

    edge_types = []
    for relation, senders, receivers in sorted(matrices):
        matrix = matrices[relation, senders, receivers]
        edge_types.append(EdgeType(relation, senders, receivers, matrix))
        opposite = matrices.get((relation, receivers, senders))
        if opposite is None or not np.array_equal(opposite, matrix.T):
            reverse = np.ascontiguousarray(matrix.T)
            edge_types.append(EdgeType(f"{relation}, reversed", receivers, senders, reverse))
    return edge_types


def _read_sheet(path: Path) -> _Sheet:
    """Finds the columns of a file, and the rows that have a source, a relation and a target."""
    table = find_table(path, _is_header)
    sheet = _Sheet(table.delimiter if table else _guess_delimiter(path))
    if table:
        sheet.unread += [
            f"the column {title!r}"
            for title, column in zip(table.titles, table.columns, strict=True)
            if title and column not in _COLUMN_OF
        ]
    rows = _rows_under(table) if table else _rows_without_header(path, sheet.delimiter)
    for place, cells in progress(rows, f"Reading {path.name}", unit="row"):
        if all(cells[:3]):
            sheet.rows.append((place, cells))
        else:
            sheet.unread.append(place.removeprefix(f"{path}, "))
    if not sheet.rows:
        raise InputError(f"{path}: has no row with a source, a relation and a target; {_FORM}")
    return sheet


def _is_header(titles: list[str]) -> bool:
    # Two of them are not enough: "head,near,tail" is a fact about classes.
    return {"source", "relation", "target"} <= set(map(_COLUMN_OF.get, titles))


def _rows_under(table: Table) -> Iterator[tuple[str, list[str]]]:
    """Yields the place of each row under a header, and its four cells in the usual order."""
    columns = [_COLUMN_OF.get(title) for title in table.columns]
    for column in _TITLES:
        rivals = [title for title, x in zip(table.titles, columns, strict=True) if x == column]
        if len(rivals) > 1:
            raise InputError(
                f"{table.path}, line {table.line}: both {rivals[0]!r} and {rivals[1]!r} may be "
                f"the column of the {column}; delete or rename one"
            )
    for place, cells in table.rows():
        by_column = dict(zip(columns, cells, strict=False))
        yield place, [by_column.get(column, "") for column in _TITLES]


def _guess_delimiter(path: Path) -> str:
    """Returns the delimiter with which most of the first rows have three cells or more."""

    def count_rows(delimiter: str) -> int:
        rows = islice(read_rows(path, delimiter), _SAMPLE_ROWS)
        return sum(sum(map(bool, cells)) >= 3 for _, cells in rows)

    # A comma loses a tie, since names and numbers may have one.
    return max(reversed(DELIMITERS), key=count_rows)


def _rows_without_header(path: Path, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the place of each row, and its four cells."""
    # A spreadsheet saves the empty columns to the left of a table too.
    margin = min(
        (
            next(position for position, cell in enumerate(cells) if cell)
            for _, cells in islice(read_rows(path, delimiter), _SAMPLE_ROWS)
            if sum(map(bool, cells)) >= 3
        ),
        default=0,
    )
    for line, cells in read_rows(path, delimiter):
        if cells[0].lower().startswith("sep="):
            continue
        if any(cells[margin + 4 :]):
            raise InputError(
                f"{path}, line {line}: has more than four cells; put quotes around a cell that "
                f"has {delimiter!r} in it, and {_FORM}"
            )
        yield f"{path}, line {line}", [*cells[margin:], *[""] * 4][:4]


def _read_facts(path: Path, sheet: _Sheet) -> list[_Fact]:
    """Reads the weights, and returns the facts whose weight is not 0."""
    mark, facts = _decimal_mark(sheet), []
    for place, (*names, weight) in sheet.rows:
        source, relation, target = map(unescape_formula, names)
        with located(place):
            facts.append(_Fact(place, source, fold(relation), target, _read_weight(weight, mark)))
    _check_repeats(((fact.source, fact.relation, fact.target), fact) for fact in facts)
    facts = [fact for fact in facts if fact.weight]
    if not facts:
        raise InputError(f"{path}: every weight is 0, which means no edge; leave the weights out")
    relations = dict.fromkeys(fact.relation for fact in facts)
    if len(relations) > MAX_RELATIONS:
        raise InputError(
            f"{path}: has {len(relations):,} relations ({abridged(map(repr, relations), 3)}), and "
            f"the limit is {MAX_RELATIONS}; merge some or, if these are no relations, {_FORM}"
        )
    return facts


def _decimal_mark(sheet: _Sheet) -> str:
    """Returns the mark by which a weight such as "1,250" is read, as the other weights show it."""
    examples = {decimal_marks(cells[3]): (place, cells[3]) for place, cells in sheet.rows}
    shown = [mark for mark in ".," if mark in examples]
    if len(shown) == 1:
        return shown[0]
    if ".," in examples:
        place, weight = examples[".,"]
        # Whoever separates cells by commas does not set thousands off by points.
        if sheet.delimiter != "," or "," in weight:
            raise InputError(
                f"{place}: the mark in {weight} may be a decimal or a thousands mark; save the "
                "weights without thousands marks, or with two decimals"
            )
    return "."


def _read_weight(cell: str, mark: str) -> float:
    try:
        weight = read_number(cell, "the weight", mark) if cell else 1.0
    except InputError as error:
        raise InputError(f"{error}; {_FORM}") from None
    if weight < 0:
        raise InputError(
            f"the weight {cell} is negative; give a denial a relation of its own, such as 'is not'"
        )
    return weight


def _check_repeats(facts: Iterable[tuple[Hashable, _Fact]]) -> None:
    """Refuses two facts that come with the same key and differ in weight."""
    seen: dict[Hashable, _Fact] = {}
    for key, fact in facts:
        first = seen.setdefault(key, fact)
        if first.weight != fact.weight:
            raise InputError(
                f"{fact.place}: gives the weight {fact.weight:g} to a fact that has "
                f"{first.weight:g} in {first.place.rpartition(', ')[2]}; keep one of the two"
            )


def _look_up(
    path: PathLike, facts: Sequence[_Fact], vocabulary: Vocabulary
) -> list[tuple[_Fact, list[tuple[_Node, _Node]]]]:
    """Returns each fact whose names are known, with the pairs of nodes that it may mean."""
    indices = {
        "class": NameIndex(vocabulary.classes),
        "predicate": NameIndex(vocabulary.predicates),
    }

    def find(name: str, kinds: Iterable[str]) -> list[_Node]:
        labels = {kind: indices[kind].get(name) for kind in kinds}
        return [_Node(kind, label) for kind, label in labels.items() if label is not None]

    nodes: dict[str, list[_Node]] = {}
    for name in dict.fromkeys(name for fact in facts for name in (fact.source, fact.target)):
        nodes[name] = find(name, indices)
        if not nodes[name] and (stated := _STATED_KIND.fullmatch(name)):
            nodes[name] = find(stated[2], [stated[1].lower()])
    usable = [
        (fact, meanings)
        for fact in facts
        if (meanings := list(product(nodes[fact.source], nodes[fact.target])))
    ]
    unknown = abridged((repr(name) for name, found in nodes.items() if not found), 20)
    if not usable:
        raise InputError(
            f"{path}: no row joins two of the data's classes or predicates, which lack {unknown}; "
            f"use names such as {abridged(map(repr, vocabulary.classes[:2]))}, and {_FORM}"
        )
    if unknown:
        logger.warning(
            "%s: %d of %d rows are left out, as the data has no class or predicate called %s.",
            *(path, len(facts) - len(usable), len(facts), unknown),
        )
    return usable


def _settle_kinds(
    facts: Sequence[tuple[_Fact, list[tuple[_Node, _Node]]]],
) -> list[tuple[_Fact, tuple[_Node, _Node]]]:
    """Gives each fact its only meaning, or the one with the kinds that its relation joins."""
    joined = defaultdict(set)
    for fact, meanings in facts:
        if len(meanings) == 1:
            joined[fact.relation].add(tuple(node.kind for node in meanings[0]))
    settled = []
    for fact, meanings in facts:
        fitting = [
            ends for ends in meanings if (ends[0].kind, ends[1].kind) in joined[fact.relation]
        ]
        if len(fitting) != 1:
            is_source = len({source for source, _ in fitting or meanings}) > 1
            name = fact.source if is_source else fact.target
            raise InputError(
                f"{fact.place}: {name!r} is both a class and a predicate, and the other rows of "
                f"{fact.relation!r} do not tell which is meant; write class:{name} or "
                f"predicate:{name}"
            )
        settled.append((fact, fitting[0]))
    return settled
