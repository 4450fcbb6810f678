"""Streams Visual Genome's annotations, with one spelling for a name and one box for an object."""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.data.findings import Findings
from sgg_d2.data.formats.scene import Box
from sgg_d2.data.formats.visual_genome import RecordsById
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.topic.text import normalize_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json, read_lines


def read_aliases(path: Path) -> dict[str, str]:
    """Maps names to their standard spelling, from a file that may be absent.

    Each line of the file is a group of names that all stand for its first.
    """
    aliases: dict[str, str] = {}
    for line in read_lines(path) if path.is_file() else ():
        group = list(filter(None, map(normalize_name, re.split("[,;\t]", line))))
        aliases |= {name: group[0] for name in group if name not in aliases}
    return aliases


def read_attribute_aliases(path: Path) -> dict[str, str]:
    """Maps each attribute to the first lemma of its synset, from a file that may be absent."""
    content = read_json(path) if path.is_file() else {}
    with located(path):
        return {
            normalize_name(name): normalize_name(synset_word(checks.as_text(synset, repr(name))))
            for name, synset in checks.as_mapping(content, "the file").items()
        }


def spell(stored: object, what: str, aliases: Mapping[str, str]) -> str:
    """Returns the standard spelling of a stored name. `what` names the field in an error."""
    name = normalize_name(checks.as_name(stored, what))
    return sys.intern(aliases.get(name, name))  # There are millions, but few different ones.


_MIN_SHARE_OF_IMAGE = 0.002
_OVERLAP_OF_ANY_NAMES, _OVERLAP_OF_ONE_NAME = 0.9, 0.6


@dataclass(slots=True)
class Region:
    """One annotated object, or several duplicates that were merged.

    Attributes:
        box: x1, y1, x2, y2.
        ids: Visual Genome's ids of the objects.
        names, synsets, attributes: those of all the objects. There is at least one name.
    """

    box: Box
    ids: list[str]
    names: list[str]
    synsets: list[str]
    attributes: list[str]

    def class_name(self, name_counts: Counter[str]) -> str:
        """Returns the word of the first synset or, without one, the most frequent of the names."""
        if self.synsets:
            return synset_word(self.synsets[0])
        return max(self.names, key=name_counts.__getitem__)


def synset_word(synset: str) -> str:
    """Returns a synset's first lemma, such as "traffic light" for "traffic_light.n.01"."""
    return synset.rsplit(".", 2)[0].replace("_", " ")


def is_large_enough(region: Region, image_size: tuple[int, int]) -> bool:
    """Returns whether the region covers more than 0.2% of an image of this width and height."""
    x1, y1, x2, y2 = region.box
    share = (x2 - x1) * (y2 - y1) / (image_size[0] * image_size[1])
    return x2 > x1 and share > _MIN_SHARE_OF_IMAGE


def merge_duplicates(regions: list[Region]) -> list[Region]:
    """Merges the regions that show one object. Each absorbs its later, unmerged duplicates.

    Boxes that nearly coincide are duplicates whatever their names, and are averaged. Boxes of one
    name also are if they overlap well or one contains the other, and the enclosing box is then
    kept.
    """
    boxes = np.array([region.box for region in regions], float).reshape(-1, 4)
    names = np.array([region.names[0] for region in regions], str)
    near, far = boxes[:, None, :2], boxes[:, None, 2:]
    shared = (np.minimum(far, boxes[:, 2:]) - np.maximum(near, boxes[:, :2])).clip(0).prod(2)
    overlap = shared / (np.maximum(far, boxes[:, 2:]) - np.minimum(near, boxes[:, :2])).prod(2)
    contains = ((near <= boxes[:, :2]) & (far >= boxes[:, 2:])).all(2)
    coincide = overlap > _OVERLAP_OF_ANY_NAMES
    alike = (names[:, None] == names) & (contains | contains.T | (overlap > _OVERLAP_OF_ONE_NAME))

    merged, is_free = [], np.ones(len(regions), bool)
    for first in range(len(regions)):
        if is_free[first]:
            group = np.flatnonzero(is_free & (coincide[first] | alike[first]))
            is_free[group] = False
            members = boxes[group]
            box = members.mean(0) if coincide[first, group].all() else _enclosing(members)
            merged.append(_joined([regions[at] for at in group], tuple(box.tolist())))
    return merged


def _enclosing(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _joined(group: list[Region], box: Box) -> Region:
    def union(key: str) -> list[str]:
        return list(dict.fromkeys(value for region in group for value in getattr(region, key)))

    return Region(box, union("ids"), union("names"), union("synsets"), union("attributes"))


Triple = tuple[str, str, str]  # The subject's id, the predicate and the object's id.


class AnnotationReader:
    """Reads the objects, attributes and relationships of one image at a time.

    It needs little memory if the images are asked for in the order of the files.

    Attributes:
        findings: the problems that were met.
        name_counts: how often each name has occurred in all that has been read.
        name_aliases: the standard spelling of object names.
    """

    def __init__(self, folder: Path) -> None:
        if not (folder / "relationships.json").is_file():
            raise InputError(f"{folder}: has no relationships.json")
        self.folder = folder
        self.findings = Findings()
        self.name_counts: Counter[str] = Counter()
        self.name_aliases = read_aliases(folder / "object_alias.txt")
        self._predicate_aliases = read_aliases(folder / "relationship_alias.txt")
        self._attribute_aliases = read_attribute_aliases(folder / "attribute_synsets.json")
        self._files = {
            kind: RecordsById(folder / f"{kind}.json", self.findings)
            for kind in ("objects", "relationships", "attributes")
        }

    def read(self, image_id: str) -> tuple[list[Region], list[Triple]]:
        """Returns an image's objects and relationships.

        An object may be in any of the three files. One without a name is left out.
        """
        regions: dict[str, Region] = {}
        triples = []
        for kind, file in self._files.items():
            record = file.take(image_id)
            with located(f"{self.folder / kind}.json, image {image_id}"):
                for number, item in enumerate(checks.as_list(record.get(kind) or [], repr(kind))):
                    with located(f"{kind}[{number}]"):
                        if kind == "relationships":
                            triples.append(self._triple(item, regions))
                        else:
                            self._add(item, regions)
                check_limit(len(regions), MAX_OBJECTS_PER_RECORD, "objects")
        return [region for region in regions.values() if region.names], triples

    def _triple(self, item: Any, regions: dict[str, Region]) -> Triple:
        checks.as_mapping(item, "the relationship", "subject", "predicate", "object")
        predicate = spell(item["predicate"], "'predicate'", self._predicate_aliases)
        return self._add(item["subject"], regions), predicate, self._add(item["object"], regions)

    def _add(self, item: Any, regions: dict[str, Region]) -> str:
        """Adds the object unless its id is known, and its attributes in any case."""
        checks.as_mapping(item, "the object", "object_id", *"xywh")
        key = checks.as_id(item["object_id"], "'object_id'")
        if key not in regions:
            x, y, width, height = (checks.as_number(item[side], repr(side)) for side in "xywh")
            stored = item.get("names") or [item.get("name")]
            names = _spelled(stored, "'names'", self.name_aliases)
            listed = checks.as_list(item.get("synsets") or [], "'synsets'")
            synsets = [checks.as_text(synset, "each of 'synsets'") for synset in listed]
            regions[key] = Region((x, y, x + width, y + height), [key], names, synsets, [])
            self.name_counts.update(names)
        stored = item.get("attributes") or []
        regions[key].attributes += _spelled(stored, "'attributes'", self._attribute_aliases)
        return key


def _spelled(stored: Any, what: str, aliases: dict[str, str]) -> list[str]:
    names = (spell(name, f"each of {what}", aliases) for name in checks.as_list(stored, what))
    return list(filter(None, names))
