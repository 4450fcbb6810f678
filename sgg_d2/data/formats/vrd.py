"""Reads the Visual Relationship Detection data set (Lu et al., 2016).

The files are annotations_SPLIT.json, with the names in objects.json and predicates.json. Without
those, numbers stand in, as in "class 3". Without an annotations_val.json, every tenth training
image is the split "val". Images are looked for in images/, sg_dataset/sg_train_images/ and
sg_dataset/sg_test_images/, and beside the files.

A box is stored as y1, y2, x1, x2, and fits the stored pixels. Each relation repeats its two
objects, so equal boxes with one label are one object.
"""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Suspicious
from sgg_d2.data.formats.base import Candidate, Format, NameList, Reading
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.scene import NameOf, Scene, new_scene
from sgg_d2.errors import located
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json


def _recognizes(file: Candidate) -> bool:
    has_no_relations = file.path.match("annotations_*.json") and file.is_flat
    return has_no_relations or (file.has_key(3, "predicate") and file.has_key(4, "bbox"))


def _splits(path: Path) -> tuple[str, ...]:
    """Divides the training file into "train" and "val" if there is no validation file."""
    has_val = path.with_name("annotations_val.json").exists()
    return ("train", "val") if path.name == "annotations_train.json" and not has_val else ()


def _read(reading: Reading) -> Iterator[Scene]:
    class_name = _names(reading.names_folder / "objects.json", reading.classes, "class")
    predicate_name = _names(
        reading.names_folder / "predicates.json", reading.predicates, "predicate"
    )
    for name, relations in _entries(reading):
        scene = new_scene(f"{reading.path}, image {name}", name, name, exif=False)
        with located(scene.place):
            for number, relation in enumerate(checks.as_list(relations, "the relations")):
                with located(f"relation {number}"):
                    checks.as_mapping(relation, "the relation", "subject", "predicate", "object")
                    scene.add_relation(
                        _add_object(scene, relation, "subject", class_name),
                        predicate_name(relation["predicate"], "'predicate'"),
                        _add_object(scene, relation, "object", class_name),
                    )
        yield scene


def _entries(reading: Reading) -> Iterator[tuple[str, Any]]:
    """Yields the images of the split. Every tenth in the order of their names is in "val"."""
    entries = ((str(name), relations) for name, relations in read_entries(reading.path))
    if reading.split is None:
        return entries
    val = set(sorted(str(name) for name, _ in read_entries(reading.path))[::10])
    return (entry for entry in entries if (entry[0] in val) == (reading.split == "val"))


def _names(path: Path, names: NameList, kind: str) -> NameOf:
    if path.exists():
        return names.declare(read_json(path), path)
    names.findings.note(Suspicious.MISSING_NAMES, path)
    return lambda index, what: f"{kind} {checks.as_integer(index, what, 0)}"


def _add_object(scene: Scene, relation: dict[str, Any], role: str, class_name: NameOf) -> Hashable:
    item = checks.as_mapping(relation[role], f"the {role}", "bbox", "category")
    y1, y2, x1, x2 = checks.as_tuple(item["bbox"], f"the {role}'s 'bbox'", 4)
    box = checks.as_box((x1, y1, x2, y2), f"the {role}'s 'bbox'")
    return scene.merge_object(box, class_name(item["category"], f"the {role}'s 'category'"))


FORMAT = Format(
    "VRD",
    _recognizes,
    _read,
    image_folders=("images", "sg_dataset/sg_train_images", "sg_dataset/sg_test_images", "."),
    guesses_suffix=True,  # One key of the official file ends in .jpg although its image is a GIF.
    splits=_splits,
    splits_are_optional=True,
)
