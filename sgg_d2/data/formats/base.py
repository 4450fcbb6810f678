"""Defines the interface of an annotation format.

A `Format` recognizes a `Candidate` file, is given a `Reading` of it, and yields a `Scene` for each
image. `DatasetFiles` then finds the images and numbers the labels, for all formats alike.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Findings, Suspicious
from sgg_d2.data.formats.json_stream import first_keys
from sgg_d2.data.formats.scene import BACKGROUND as BACKGROUND
from sgg_d2.data.formats.scene import NameOf, Scene, is_background, single_spaced
from sgg_d2.data.records import GraphTable
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks

SPLITS = ("train", "val", "test")

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def standard_split(name: str) -> str:
    """Returns our name for a split, such as "val" for "validation". Other names stay unchanged."""
    return _SYNONYMS.get(name, name)


def spellings(split: str) -> list[str]:
    """Returns a split's name and its synonyms, such as "val", "valid" and "validation"."""
    return [split, *(word for word, meaning in _SYNONYMS.items() if meaning == split)]


def split_of(path: Path) -> str:
    """Returns the split that a file's name mentions or its folder is called, else its stem."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
    for candidates in (words, [path.parent.name.lower()]):
        mentioned = set(map(standard_split, candidates)).intersection(SPLITS)
        if len(mentioned) == 1:
            return mentioned.pop()
    return path.stem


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
        return first_keys(self.path) if self.suffix == ".json" and self.path.is_file() else set()


@dataclass
class NameList:
    """The class or predicate names that a data set's files declare, in their order."""

    findings: Findings
    names: dict[str, None] = field(default_factory=dict)

    def declare(self, listed: Any, place: object, first_index: int = 0) -> NameOf:
        """Declares a list of names whose indices start at `first_index`, as `declare_ids` does."""
        with located(place):
            by_index = dict(enumerate(checks.as_list(listed, "the names"), first_index))
        return self.declare_ids(by_index, place)

    def declare_ids(self, by_id: Mapping[int, Any], place: object) -> NameOf:
        """Declares names that a file gives by their ids. `place` names the file in messages.

        Returns:
            A function from a stored id, and what a message calls it, to its name. It returns None
            for the background, and raises an `InputError` for an id without a name.
        """
        with located(place):
            names = {key: checks.as_text(name, f"name {key}") for key, name in by_id.items()}
        real = [single_spaced(name) for name in names.values() if not is_background(name)]
        if real and not self.names:
            self.findings.note(Suspicious.REPEATED_NAME, place, len(real) - len(set(real)))
        self.names |= dict.fromkeys(real)
        known = f"names {min(names)} to {max(names)}" if names else "has no names"

        def name_of(stored: Any, what: str) -> str | None:
            key = checks.as_integer(stored, what)
            if key not in names:
                raise InputError(f"{what} is {key}, which has no name; {place} {known}")
            return None if is_background(names[key]) else names[key]

        return name_of


@dataclass
class Reading:
    """What a format's reader is given for one pass over a file.

    Attributes:
        path: the annotation file, or the file or folder of a `Part` that `find_parts` returned.
        split: the part's split if it is one of several within `path`, or None for all of it.
        names_folder: where the files with class and predicate names are.
        findings: where to note what is dropped or looks suspicious.
        classes, predicates: where to declare the names that the files list.
        find_image: gives the path of an image from its name in the annotations, for a reader that
            needs the file. The path may not exist. Set the scene's `is_found` after using it.
        images: the images' folder, if the user has named it.
        image_files: the images and videos that the user has named beside given boxes.
        class_names: what class numbers stand for, if the user has said so.
        box_format: how the user says that four numbers make a box, in place of the usual way.
        coco_annotations: the file that has the names behind the ids of COCO results.
        needs_predicates: false if relations only name pairs, so that a reader may do without.
    """

    path: Path
    split: str | None
    names_folder: Path
    findings: Findings
    classes: NameList
    predicates: NameList
    find_image: Callable[[str], str] = str
    images: Path | None = None
    image_files: Sequence[Path] = ()
    class_names: Mapping[int, str] | None = None
    box_format: str | None = None
    coco_annotations: Path | None = None
    needs_predicates: bool = True


@dataclass(frozen=True)
class Part:
    """One split of a data set.

    Attributes:
        path: its annotation file, or its folder if it has a file for each image.
        split: its name.
        is_within_file: whether it is one of several splits in `path`, and not all of that.
        is_optional: whether it repeats other splits' images, and so is read only if it is named.
    """

    path: Path
    split: str
    is_within_file: bool = False
    is_optional: bool = False

    @property
    def folder(self) -> Path:
        """The folder from which the format's image folders and name files are looked for."""
        return self.path if self.path.is_dir() else self.path.parent


@dataclass(frozen=True)
class Tabulated:
    """What `Format.read_table` returns: a whole split, with its graphs in arrays.

    Attributes:
        scenes: the images, without objects and relations.
        table: the objects and relations of those images, in the same order.
        names: what the table's labels index.
    """

    scenes: Iterable[Scene]
    table: GraphTable
    names: Vocabulary


@dataclass(frozen=True)
class Format:
    """Describes how to recognize and read one annotation format.

    Attributes:
        name: what reports call it.
        recognizes: says whether a file is in this format.
        read: yields a scene for each image of a file.
        image_folders: where images are looked for, relative to the annotation file's folder.
            {split} is filled in, and {ending} with what follows the last underscore of its stem.
        guesses_suffix: whether an image may have another suffix than the reader gives it.
        splits: lists the splits within one file, if the format has such.
        splits_are_optional: whether those apply only where a folder or a split is named.
        alternatives: the names of files that hold the same data, best first. A folder is read
            from the best that it has.
        read_table: for a format that is stored as arrays, reads what `read` does without a Python
            step for each object.
        find_parts: for a format that is spread over many files, returns the splits of the file or
            folder that a user names, or nothing if that is not in this format. It is asked only if
            no format `recognizes` that file, or any file of that folder.
        takes_class_names: whether its labels may be bare numbers, which `Reading.class_names` name.
        takes_box_format: whether its reader heeds `Reading.box_format`.
        has_whole_paths: whether an image's name is its whole path, from the file's folder or else
            from the working folder, so that no folder of it may be passed over.
    """

    name: str
    recognizes: Callable[[Candidate], bool]
    read: Callable[[Reading], Iterator[Scene]]
    image_folders: tuple[str, ...] = ("images", ".")
    guesses_suffix: bool = False
    splits: Callable[[Path], Iterable[str]] = lambda path: ()
    splits_are_optional: bool = False
    alternatives: tuple[str, ...] = ()
    read_table: Callable[[Reading], Tabulated] | None = None
    find_parts: Callable[[Path], Sequence[Part]] = lambda path: ()
    takes_class_names: bool = False
    takes_box_format: bool = False
    has_whole_paths: bool = False

    @property
    def __name__(self) -> str:
        """The key under which `FORMAT_REGISTRY.register` files it."""
        return self.name
