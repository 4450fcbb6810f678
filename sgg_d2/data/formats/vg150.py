"""VG150, as Xu et al. (2017) packaged Visual Genome, and other data in its HDF5 layout."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.formats.base import Format, Reading
from sgg_d2.data.formats.dataset_files import DatasetFiles, Part
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.data.formats.splits import SPLITS
from sgg_d2.data.formats.visual_genome import CORRUPT_IMAGE_IDS, IMAGE_FOLDERS
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, GraphRelation, Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

NUM_VALIDATION_IMAGES = 5000

_TABLE_FILES = ("VG-SGG-with-attri.h5", "VG-SGG.h5")
_DICTIONARY_FILES = ("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json", "*dict*.json")
_STORED_LONG_SIDE = 1024
_TRAIN, _VAL, _TEST = 0, 1, 2
_UNUSED = "unused"  # The rows that the standard splits leave out.
_PER_IMAGE = ("split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_COLUMNS = dict.fromkeys(_PER_IMAGE, 1) | {
    "boxes_1024": 4,
    "labels": 1,
    "relationships": 2,
    "predicates": 1,
}
_EQUALLY_LONG = (_PER_IMAGE, ("boxes_1024", "labels"), ("relationships", "predicates"))
_Tables = dict[str, np.ndarray]


def read_vg150(
    folder: PathLike,
    split: str,
    *,
    require_relations: bool = True,
    num_validation_images: int | None = None,
) -> Annotations:
    """Reads a standard split: train, val or test. Detectors train without `require_relations`."""
    read = partial(
        _read, require_relations=require_relations, num_validation_images=num_validation_images
    )
    part = Part(_first_present(Path(folder), *_TABLE_FILES), split, is_within_file=True)
    return DatasetFiles(replace(FORMAT, read=read), [part]).annotations()


def _read(
    reading: Reading, require_relations: bool = True, num_validation_images: int | None = None
) -> Iterator[Scene]:
    dictionary = _first_present(reading.names_folder, *_DICTIONARY_FILES)
    vocabulary = read_vg150_vocabulary(dictionary)
    reading.classes.declare(vocabulary.classes, dictionary)
    reading.predicates.declare(vocabulary.predicates, dictionary)
    tables = _read_tables(reading.path)
    images = _read_image_list(reading.path.with_name("image_data.json"), len(tables["split"]))
    splits = _rows_by_split(tables, require_relations, num_validation_images)
    for row in splits[str(reading.split)].tolist():
        image = images[row]
        place = f"{reading.path}, row {row} (image {image['image_id']})"
        scene = new_scene(place, image["image_id"], image["file_name"], exif=False)
        scene.state_size(image)
        if "anti_prop" in image:
            scene.record_extras["anti_prop"] = image["anti_prop"]
        with located(place):
            _fill(scene, tables, row, vocabulary)
        yield scene


def read_vg150_vocabulary(path: PathLike) -> Vocabulary:
    content = read_json(path)
    with located(path):
        checks.as_mapping(content, "the file", "idx_to_label", "idx_to_predicate")
        return Vocabulary(_names(content, "idx_to_label"), _names(content, "idx_to_predicate"))


def _names(content: dict[str, Any], key: str) -> tuple[str, ...]:
    names = checks.as_mapping(content[key], repr(key))
    indices = [str(index) for index in range(1, len(names.keys() - {"0"}) + 1)]
    checks.as_mapping(names, repr(key), *indices)
    return tuple(checks.as_text(names[index], f"{key}[{index}]") for index in indices)


def _first_present(folder: Path, *patterns: str) -> Path:
    for pattern in patterns:
        if matches := sorted(folder.glob(pattern)):
            return matches[0]
    raise InputError(f"{folder}: has no {' or '.join(patterns)}; see datasets/README.md")


def _read_tables(path: Path) -> _Tables:
    import h5py

    try:
        with h5py.File(path, "r") as file, located(path):
            tables = {key: _read_table(file, key) for key in _COLUMNS}
    except OSError as error:
        raise InputError(f"{path}: is not a whole HDF5 file: {error}") from None
    for keys in _EQUALLY_LONG:
        if len({len(tables[key]) for key in keys}) > 1:
            raise InputError(f"{path}: the tables {', '.join(keys)} differ in length")
    for key in ("labels", "predicates"):
        tables[key] = tables[key].astype(np.int64) - 1
    centers, sizes = np.hsplit(tables["boxes_1024"], 2)
    top_left = centers - sizes / 2
    if centers.dtype.kind != "f":  # Integer arithmetic is part of the standard.
        top_left = np.trunc(top_left)
    tables["corners"] = np.hstack([top_left, top_left + sizes])
    return tables


def _read_table(file: Any, key: str) -> np.ndarray:
    if not hasattr(file.get(key), "dtype"):
        raise InputError(f"has no table {key!r}")
    table, columns = np.atleast_1d(file[key][()]), _COLUMNS[key]
    is_numeric = table.dtype.kind in "iuf" and np.isfinite(table).all()
    if not is_numeric or table.size != len(table) * columns:
        raise InputError(f"the table {key!r} must have {columns} finite numbers in each row")
    return table.reshape(-1) if columns == 1 else table.reshape(-1, columns)


def _read_image_list(path: Path, num_rows: int) -> list[dict[str, Any]]:
    """The id, file name and size that belong to each row, since the tables hold no ids."""
    images = []
    for number, item in read_entries(path):
        with located(f"{path}, record {number}"):
            checks.as_mapping(item, "the record", "image_id", "width", "height")
            name = item.get("file_name") or f"{checks.as_id(item['image_id'], 'the id')}.jpg"
            size = {key: checks.as_integer(item[key], repr(key), 1) for key in ("width", "height")}
            file_name = checks.as_text(name, "'file_name'")
            images.append({"image_id": item["image_id"], "file_name": file_name, **size})
            if item.get("anti_prop") is not None:  # The reference's weight for resampling.
                images[-1]["anti_prop"] = checks.as_number(item["anti_prop"], "'anti_prop'")
    if len(images) != num_rows:
        images = [image for image in images if str(image["image_id"]) not in CORRUPT_IMAGE_IDS]
    if len(images) != num_rows:
        raise InputError(
            f"{path}: lists {len(images)} usable images, but the HDF5 file has {num_rows}"
        )
    return images


def _rows_by_split(tables: _Tables, require_relations: bool, num_val: int | None) -> _Tables:
    usable = (tables["img_to_first_box"] >= 0) & np.isin(tables["split"], (_TRAIN, _VAL, _TEST))
    if require_relations:
        usable &= tables["img_to_first_rel"] >= 0
    train, val, test = (
        np.flatnonzero(usable & (tables["split"] == code)) for code in (_TRAIN, _VAL, _TEST)
    )
    if len(val) == 0:  # As in the standard file; some copies mark their own validation images.
        if num_val is None:  # The standard number would leave a small data set nothing to train on.
            num_val = min(NUM_VALIDATION_IMAGES, len(train) // 10)
        val, train = train[:num_val], train[num_val:]
    return {"train": train, "val": val, "test": test, _UNUSED: np.flatnonzero(~usable)}


def _fill(scene: Scene, tables: _Tables, row: int, vocabulary: Vocabulary) -> None:
    objects = _span(tables, "box", row, len(tables["labels"]))
    edges = _span(tables, "rel", row, len(tables["predicates"]))
    labels, predicates = tables["labels"][objects], tables["predicates"][edges]
    pairs = tables["relationships"][edges].astype(np.int64) - objects.start
    _check_range(pairs, len(labels), "a relation ends outside the image's own boxes")
    _check_range(labels, len(vocabulary.classes), "a label is not in the dictionary")
    _check_range(predicates, len(vocabulary.predicates), "a predicate is not in the dictionary")
    _check_range(tables["boxes_1024"][objects, 2:], np.inf, "a box has a negative size")

    assert scene.size is not None
    (width, height), stored = scene.size, tables["corners"][objects]
    boxes = (stored * max(width, height) / _STORED_LONG_SIDE).astype(np.float32)
    boxes = boxes.clip(0, [width - 1, height - 1] * 2)
    scene.graph.objects = [
        GraphObject(tuple(box), vocabulary.classes[label])
        for box, label in zip(boxes.tolist(), labels.tolist(), strict=True)
    ]
    scene.graph.relations = [
        GraphRelation(subject, vocabulary.predicates[predicate], object_)
        for (subject, object_), predicate in zip(pairs.tolist(), predicates.tolist(), strict=True)
    ]
    # The published frequency prior decides overlap on the stored boxes, not the clipped ones.
    scene.record_extras["overlap_boxes"] = stored.astype(np.float32)


def _span(tables: _Tables, kind: str, row: int, num_items: int) -> slice:
    first, last = (int(tables[f"img_to_{end}_{kind}"][row]) for end in ("first", "last"))
    if first < 0:
        return slice(0, 0)
    if not first <= last < num_items:
        raise InputError(f"img_to_last_{kind} is {last}, outside {first} to {num_items - 1}")
    return slice(first, last + 1)


def _check_range(values: np.ndarray, end: float, problem: str) -> None:
    if values.size and (values.min() < 0 or values.max() >= end):
        raise InputError(problem)


FORMAT = Format(
    "VG150",
    lambda file: file.suffix in (".h5", ".hdf5"),
    _read,
    IMAGE_FOLDERS,
    guesses_suffix=True,
    splits=lambda path: (*SPLITS, _UNUSED),
    alternatives=_TABLE_FILES,
)
