"""What a format has to provide, and what its reader is given."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Findings, Suspicious
from sgg_d2.data.formats.json_stream import first_keys
from sgg_d2.data.formats.scene import NameOf, Scene, single_spaced
from sgg_d2.data.table import GraphTable
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks

BACKGROUND = "__background__"


@dataclass
class Candidate:
    """A file that formats are asked to recognize."""

    path: Path

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def has_key(self, depth: int, *keys: str) -> bool:
        """Whether this is JSON with one of the keys near its start. The outermost depth is 1."""
        return any((depth, key) in self._keys for key in keys)

    @property
    def is_flat(self) -> bool:
        """Whether the start of the file has keys, but only at the outermost depth."""
        return {depth for depth, _ in self._keys} == {1}

    @cached_property
    def _keys(self) -> set[tuple[int, str]]:
        return first_keys(self.path) if self.suffix == ".json" else set()


@dataclass
class NameList:
    """The class or predicate names that a data set's files declare, in their order."""

    findings: Findings
    names: dict[str, None] = field(default_factory=dict)

    def declare(self, listed: Any, place: object, first_index: int = 0) -> NameOf:
        """Takes a list of names, and returns the way to look its indices up."""
        with located(place):
            by_index = dict(enumerate(checks.as_list(listed, "the names"), first_index))
        return self.declare_ids(by_index, place)

    def declare_ids(self, by_id: Mapping[int, Any], place: object) -> NameOf:
        with located(place):
            names = {key: checks.as_text(name, f"name {key}") for key, name in by_id.items()}
        real = [single_spaced(name) for name in names.values() if name != BACKGROUND]
        if real and not self.names:
            self.findings.note(Suspicious.REPEATED_NAME, place, len(real) - len(set(real)))
        self.names |= dict.fromkeys(real)
        known = f"names {min(names)} to {max(names)}" if names else "has no names"

        def name_of(stored: Any, what: str) -> str | None:
            key = checks.as_integer(stored, what)
            if key not in names:
                raise InputError(f"{what} is {key}, which has no name; {place} {known}")
            return None if names[key] == BACKGROUND else names[key]

        return name_of


@dataclass
class Reading:
    """One pass of a reader over a file."""

    path: Path
    split: str | None  # One of the format's own splits of the file, or None for all of it.
    names_folder: Path
    findings: Findings
    classes: NameList
    predicates: NameList


@dataclass(frozen=True)
class Tabulated:
    """Scenes without objects and relations, which are in a table whose labels index `names`."""

    scenes: Iterable[Scene]
    table: GraphTable
    names: Vocabulary


@dataclass(frozen=True)
class Format:
    name: str
    recognizes: Callable[[Candidate], bool]
    read: Callable[[Reading], Iterator[Scene]]
    # Where images are looked for, from the annotation file's folder. {split} is filled in, and
    # {ending} with what the file's stem has after its last underscore.
    image_folders: tuple[str, ...] = ("images", ".")
    # Whether an image may have another suffix than the reader gives it.
    guesses_suffix: bool = False
    # The splits within one file, and whether they apply only where a folder or a split is named.
    splits: Callable[[Path], Iterable[str]] = lambda path: ()
    splits_are_optional: bool = False
    # Files that hold the same data, best first. A folder is read from the best that it has.
    alternatives: tuple[str, ...] = ()
    # For a format that is stored as arrays: the same as `read`, without a step for each object.
    read_table: Callable[[Reading], Tabulated] | None = None
