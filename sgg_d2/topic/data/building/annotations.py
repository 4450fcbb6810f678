"""Visual Genome's objects, attributes and relationships, streamed image by image."""

from collections import Counter
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Findings
from sgg_d2.data.formats.visual_genome import RecordsById
from sgg_d2.errors import InputError, located
from sgg_d2.limits import MAX_OBJECTS_PER_RECORD, check_limit
from sgg_d2.topic.data.building.regions import Region
from sgg_d2.topic.data.building.spelling import read_aliases, read_attribute_aliases, spell
from sgg_d2.utils import checks

Triple = tuple[str, str, str]  # The subject's id, the predicate and the object's id.


class AnnotationReader:
    """Holds little if images are asked for in the order of the files."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "relationships.json").is_file():
            raise InputError(f"{folder}: has no relationships.json")
        self.folder = folder
        self.findings = Findings()
        self.name_counts: Counter[str] = Counter()  # Over all that has been read.
        self.name_aliases = read_aliases(folder / "object_alias.txt")
        self._predicate_aliases = read_aliases(folder / "relationship_alias.txt")
        self._attribute_aliases = read_attribute_aliases(folder / "attribute_synsets.json")
        self._files = {
            kind: RecordsById(folder / f"{kind}.json", self.findings)
            for kind in ("objects", "relationships", "attributes")
        }

    def read(self, image_id: str) -> tuple[list[Region], list[Triple]]:
        """An object may be in any of the three files. One without a name is left out."""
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
        return [each for each in regions.values() if each.names], triples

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
            synsets = [checks.as_text(each, "each of 'synsets'") for each in listed]
            regions[key] = Region((x, y, x + width, y + height), [key], names, synsets, [])
            self.name_counts.update(names)
        stored = item.get("attributes") or []
        regions[key].attributes += _spelled(stored, "'attributes'", self._attribute_aliases)
        return key


def _spelled(stored: Any, what: str, aliases: dict[str, str]) -> list[str]:
    names = (spell(each, f"each of {what}", aliases) for each in checks.as_list(stored, what))
    return list(filter(None, names))
