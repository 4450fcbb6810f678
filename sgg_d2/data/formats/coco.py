"""Reads COCO JSON, whose relations may be under "rel_annotations" or in a rel.json beside it.

The file may lie in the data set's folder, in SPLIT/ or in annotations/, and may have only boxes.
Images are looked for beside it, in images/, SPLIT/ and ../SPLIT2017/, and for a name such as
instances_val2014.json in ../val2014/.

- An entry of "rel_annotations" has an "image_id", the "subject_id" and "object_id" of two
  annotations, and a "predicate_id" of "rel_categories".
- A rel.json serves the train.json, val.json and test.json beside it. Under each split it maps an
  image's id to rows of subject, object and predicate, which are positions among the image's
  annotations and in its own "rel_categories". With it, boxes fit the stored pixels, and otherwise
  the upright image.
- A box with CVAT's "attributes"."rotation" becomes the upright one around it. Masks are not read.
- The root category that Roboflow adds is no class.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Dropped, DroppedKind, Suspicious
from sgg_d2.data.formats.base import Candidate, Format, NameList, Reading, spellings, split_of
from sgg_d2.data.formats.json_stream import read_lists, read_members
from sgg_d2.data.formats.scene import BACKGROUND, NameOf, Scene, new_scene, read_box
from sgg_d2.data.formats.shapes import turned_box
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks

_LISTS = ("images", "categories", "rel_categories")
_PER_IMAGE = {
    "annotations": ("image_id", "bbox"),
    "rel_annotations": ("image_id", "subject_id", "object_id", "predicate_id"),
}
_KEYS = {
    "images": {"id", "file_name", "width", "height", "license", "date_captured"}
    | {"coco_url", "flickr_url"},
    "categories": {"id", "name", "supercategory", "keypoints", "skeleton"},
    "rel_categories": {"id", "name", "supercategory"},
    "annotations": {"id", "image_id", "bbox", "category_id", "score", "iscrowd", "attributes"}
    | {"area", "segmentation", "keypoints", "num_keypoints"},
    "rel_annotations": {"id", "score", *_PER_IMAGE["rel_annotations"]},
}
# Entries with their positions in the file, by the id of their image.
_ByImage = dict[str, list[tuple[Any, dict[str, Any]]]]


class Unused(DroppedKind):
    """What only COCO files have."""

    ROOT_CATEGORY = "categories without boxes that only group the others"


def has_sections(file: Candidate) -> bool:
    """Returns whether a file has COCO annotations of any kind, and not, say, a list of results."""
    return file.has_key(1, "images", "categories", *_PER_IMAGE)


def _recognizes(file: Candidate) -> bool:
    is_of_other_kind = any(word in file.path.name for word in ("captions", "keypoints"))
    return has_sections(file) and not is_of_other_kind


def _rel_file(path: Path) -> Path:
    return path.with_name("rel.json")


def _read(reading: Reading) -> Iterator[Scene]:
    path = reading.path
    lists, objects, relations = _read_file(reading)
    categories = _without_root(lists["categories"], objects, reading)
    class_name = _declare(reading.classes, categories, f"{path}, 'categories'")
    uses_rel_file = not relations and _rel_file(path).is_file()
    if uses_rel_file:
        predicate_name, rows = _read_rel_file(reading)
    else:
        listed = lists["rel_categories"]
        predicate_name, rows = _declare(reading.predicates, listed, f"{path}, 'rel_categories'"), {}
    # The programs that use rel.json open images without turning them; the others turn them.
    for key, scene in read_images(path, lists["images"], exif=not uses_rel_file):
        with located(scene.place):
            # Only relations need ids, and some detectors give every box the same one.
            entries, by_id = objects.pop(key, []), key in relations
            keys = _add_objects(scene, entries, class_name if categories else None, reading, by_id)
            _add_relations(scene, relations.pop(key, []), predicate_name)
            with located(_rel_file(path).name):
                scene.add_rows(rows.pop(key, []), keys, predicate_name)
        yield scene
    for key, unclaimed in (*objects.items(), *relations.items(), *rows.items()):
        count = len(unclaimed) if isinstance(unclaimed, list) else 1
        reading.findings.note(Dropped.ANNOTATION_WITHOUT_IMAGE, f"{path}, image {key}", count)


def _read_file(reading: Reading) -> tuple[dict[str, list[Any]], _ByImage, _ByImage]:
    """Reads the file in one pass, and drops the masks, which are most of a COCO file."""
    lists: dict[str, list[Any]] = defaultdict(list)
    by_image: dict[str, _ByImage] = {section: defaultdict(list) for section in _PER_IMAGE}
    sections: list[str] = []
    for section, number, item in read_members(path := reading.path, _KEYS, sections):
        if isinstance(item, dict) and not _KEYS[section].issuperset(item):
            reading.findings.note_keys(
                section, item, _KEYS[section], f"{path}, {section}[{number}]"
            )
        if section in _LISTS:
            lists[section].append(item)
            continue
        with located(f"{path}, {section}[{number}]"):
            checks.as_mapping(item, "the entry", *_PER_IMAGE[section]).pop("segmentation", None)
            by_image[section][checks.as_id(item["image_id"], "'image_id'")].append((number, item))
    reading.findings.note_keys("file", sections, (*_KEYS, "info", "licenses", "type"), path)
    return lists, by_image["annotations"], by_image["rel_annotations"]


def _without_root(categories: list[Any], objects: _ByImage, reading: Reading) -> list[Any]:
    """Leaves out the category that Roboflow adds as the "supercategory" of the real ones."""
    if not all(isinstance(category, dict) for category in categories):
        return categories
    parents = [category.get("supercategory") for category in categories]
    if "none" not in parents or (root := categories[parents.index("none")]).get("name") == "none":
        return categories
    labels = (item.get("category_id") for entries in objects.values() for _, item in entries)
    if root.get("name") not in parents or str(root.get("id")) in map(str, labels):
        return categories
    reading.findings.note(Unused.ROOT_CATEGORY, f"{reading.path}: {root.get('name')!r}")
    return [category for category in categories if category is not root]


def _read_rel_file(reading: Reading) -> tuple[NameOf, dict[str, Any]]:
    path, split = _rel_file(reading.path), split_of(reading.path)
    sections = (reading.path.stem, *spellings(split))
    rows = {str(key): value for _, key, value in read_members(path, sections)}
    # Whether or not the list begins with the background, predicates are positions in it.
    names = read_lists(path, "rel_categories")["rel_categories"]
    return reading.predicates.declare(names, path), rows


def _declare(names: NameList, categories: list[Any], place: str) -> NameOf:
    with located(place):
        by_id = read_categories(categories)
    return names.declare_ids(by_id, place)


def read_categories(categories: list[Any]) -> dict[int, str]:
    """Returns the names of COCO's "categories" by id, sorted by id. Bare names count from 1."""
    if all(isinstance(name, str) for name in categories):
        return dict(enumerate(categories, int(categories[:1] != [BACKGROUND])))
    by_id: dict[int, str] = {}
    for category in categories:
        checks.as_mapping(category, "a category", "id", "name")
        key = checks.as_integer(category["id"], "a category's 'id'")
        name = checks.as_text(category["name"], f"name {key}")
        if by_id.setdefault(key, name) != name:
            raise InputError(f"two categories have the id {key}")
    return dict(sorted(by_id.items()))


def read_images(path: Path, images: list[Any], exif: bool) -> Iterator[tuple[str, Scene]]:
    """Yields the id and an empty scene for each entry of a COCO file's "images".

    Args:
        path: the file, for messages.
        images: its "images".
        exif: whether its boxes fit the images after EXIF rotation, or before it.
    """
    if not images:
        raise InputError(f"{path}: has no 'images'")
    seen = set()
    for number, image in enumerate(images):
        with located(f"{path}, images[{number}]"):
            checks.as_mapping(image, "the entry", "id", "file_name")
            key = checks.as_id(image["id"], "'id'")
            if key in seen:
                raise InputError(f"two images have the id {key}")
            seen.add(key)
            file_name = checks.as_file_name(image["file_name"], "'file_name'")
            scene = new_scene(f"{path}, image {key}", image["id"], file_name, exif=exif)
            scene.state_size(image)
        yield key, scene


def _add_objects(
    scene: Scene, entries: list[Any], class_name: NameOf | None, reading: Reading, by_id: bool
) -> list[str]:
    """Adds an image's annotations, and returns their keys in the order of the file.

    Args:
        scene: the image.
        entries: its annotations, each with its position in the file.
        class_name: looks a category up, or is None if the file has no categories.
        reading: says how four numbers make a box.
        by_id: whether the keys are the annotations' ids, and not their positions.
    """
    keys = []
    for number, item in entries:
        with located(f"annotations[{number}]"):
            keys.append(checks.as_id(item.get("id", f"#{number}") if by_id else number, "'id'"))
            box = read_box(item["bbox"], "'bbox'", reading.box_format or "xywh")
            if degrees := _rotation(item):
                box = turned_box(box, degrees)
                scene.notes.append(Suspicious.ENCLOSED_SHAPE)
            if class_name is None and "category_id" not in item:
                scene.add_unlabeled(keys[-1], box, checks.as_score(item.get("score")))
                continue
            label = checks.as_mapping(item, "the entry", "category_id")["category_id"]
            if class_name is None:
                raise InputError(f"'category_id' is {label}, but the file has no 'categories'")
            scene.add_object(
                keys[-1],
                box,
                class_name(label, "'category_id'"),
                checks.as_switch(item.get("iscrowd"), "'iscrowd'"),
                score=checks.as_score(item.get("score")),
                extras={key: item[key] for key in item if key not in _KEYS["annotations"]},
            )
    return keys


def _rotation(item: dict[str, Any]) -> float:
    """Returns the degrees by which CVAT says that a box is turned about its centre."""
    attributes = item.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return checks.as_number(degrees, "'rotation'") if degrees else 0


def _add_relations(scene: Scene, entries: list[Any], predicate_name: NameOf) -> None:
    for number, item in entries:
        with located(f"rel_annotations[{number}]"):
            scene.add_relation(
                checks.as_id(item["subject_id"], "'subject_id'"),
                predicate_name(item["predicate_id"], "'predicate_id'"),
                checks.as_id(item["object_id"], "'object_id'"),
                checks.as_score(item.get("score")),
            )


FORMAT = Format(
    "COCO",
    _recognizes,
    _read,
    image_folders=(
        *(".", "images", "{split}", "images/{split}", "{split}2017"),
        *("../{split}2017", "../{split}", "../{ending}", "../images"),
        *("../images/{split}", "../images/{ending}"),
    ),
    takes_box_format=True,
)
FORMAT_WITH_REL_FILE = replace(
    FORMAT,
    name="COCO with rel.json",
    recognizes=lambda file: _recognizes(file) and _rel_file(file.path).is_file(),
)
