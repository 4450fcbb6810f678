"""Reads GQA (Hudson and Manning, 2019), and its GQA-200 subset (Dong et al., 2022).

GQA has a *_sceneGraphs.json for each split. GQA-200 has GQA_200_Train.json and GQA_200_Test.json,
with its names in GQA_200_ID_Info.json. Images are looked for in images/ and ../images/, and beside
the file. Boxes fit the stored pixels, and attributes are not read.
"""

from collections.abc import Iterator
from typing import Any

from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.json_stream import read_entries, read_lists
from sgg_d2.data.formats.scene import Scene, box_from_keys, new_scene
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks

_COLUMNS = ("filenames_all", "img_info_all", "gt_boxes_all", "gt_classes_all", "relationships_all")


def _recognizes(file: Candidate) -> bool:
    has_size = file.has_key(2, "width", "height") and not file.has_key(2, "file_name")
    return file.has_key(2, "objects") and (has_size or file.has_key(4, "relations"))


def _read(reading: Reading) -> Iterator[Scene]:
    for key, record in read_entries(reading.path):
        scene = new_scene(f"{reading.path}, image {key}", key, f"{key}.jpg", exif=False)
        with located(scene.place):
            scene.state_size(checks.as_mapping(record, "the record", "objects"))
            _add_objects(scene, checks.as_mapping(record["objects"] or {}, "'objects'"))
        yield scene


def _add_objects(scene: Scene, objects: dict[str, Any]) -> None:
    for key, item in objects.items():
        with located(f"object {key}"):
            scene.add_object(key, box_from_keys(item), checks.as_name(item.get("name"), "'name'"))
    for key, item in objects.items():
        with located(f"object {key}"):
            relations = item.get("relations") or []
            if isinstance(relations, dict):  # As in the sample of GQA's documentation.
                relations = list(relations.values())
            for relation in checks.as_list(relations, "'relations'"):
                checks.as_mapping(relation, "a relation", "name", "object")
                predicate = checks.as_name(relation["name"], "a relation's 'name'")
                target = checks.as_id(relation["object"], "a relation's 'object'")
                scene.add_relation(key, predicate, target)


def _read_200(reading: Reading) -> Iterator[Scene]:
    names_file = reading.names_folder / "GQA_200_ID_Info.json"
    names = read_lists(names_file, "ind_to_classes", "ind_to_predicates")
    class_name = reading.classes.declare(names["ind_to_classes"], names_file)
    predicate_name = reading.predicates.declare(names["ind_to_predicates"], names_file)
    lists = read_lists(reading.path, *_COLUMNS)
    if len({len(lists[column]) for column in _COLUMNS}) > 1:
        lengths = ", ".join(f"{column} has {len(lists[column])}" for column in _COLUMNS)
        raise InputError(f"{reading.path}: the lists differ in length: {lengths}")
    entries = zip(*(lists[column] for column in _COLUMNS), strict=True)
    for number, (name, size, boxes, labels, rows) in enumerate(entries):
        place = f"{reading.path}, record {number}"
        with located(place):
            scene = new_scene(place, name, checks.as_text(name, "the file name"), exif=False)
            scene.state_size(checks.as_mapping(size, "the size"))
            num_objects = scene.add_parallel_objects(boxes, labels, class_name)
            scene.add_rows(rows, range(num_objects), predicate_name)
        yield scene


FORMAT = Format(
    "GQA",
    _recognizes,
    _read,
    image_folders=("images", "../images", "."),
    guesses_suffix=True,
)
FORMAT_200 = Format(
    "GQA-200", lambda file: file.has_key(1, *_COLUMNS), _read_200, FORMAT.image_folders
)
