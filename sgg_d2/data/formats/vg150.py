"""VG150: Visual Genome with 150 classes and 50 predicates, as Xu et al. (2017) packaged it."""

from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.data.annotations import Annotations, Record, make_record
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json
from sgg_d2.utils.progress import progress

NUM_VALIDATION_IMAGES = 5000

_CORRUPT_IMAGE_IDS = {1592, 1722, 4616, 4617}
_STORED_LONG_SIDE = 1024
_TRAIN, _VAL, _TEST = 0, 1, 2
_PER_IMAGE = ("split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_Tables = dict[str, np.ndarray]


def read_vg150(
    folder: PathLike,
    split: str,
    *,
    require_relations: bool = True,
    num_validation_images: int = NUM_VALIDATION_IMAGES,
) -> Annotations:
    """Reads a standard split: train, val or test. Detectors train without `require_relations`."""
    folder = Path(folder)
    table_file = _first_present(folder, "VG-SGG-with-attri.h5", "VG-SGG.h5")
    vocabulary = read_vg150_vocabulary(
        _first_present(folder, "VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json")
    )
    tables = _read_tables(table_file)
    images = _read_image_list(folder / "image_data.json", len(tables["split"]))
    rows = _rows_of_split(tables, split, require_relations, num_validation_images)
    image_folder = str(folder / "VG_100K")
    records = []
    for row in progress(rows.tolist(), f"Reading VG150 {split}", unit="image"):
        with located(f"{table_file}, row {row} (image {images[row][0]})"):
            records.append(_read_record(tables, row, images[row], image_folder, vocabulary))
    return Annotations(records, vocabulary)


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


def _first_present(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder}: has no {' or '.join(names)}; see datasets/README.md")


def _read_tables(path: Path) -> _Tables:
    import h5py

    keys = (*_PER_IMAGE, "boxes_1024", "labels", "relationships", "predicates")
    try:
        with h5py.File(path, "r") as file:
            for key in keys:
                if key not in file:
                    raise InputError(f"{path}: has no table {key!r}")
            tables = {key: file[key][()] for key in keys}
    except OSError as error:
        raise InputError(f"{path}: is not a whole HDF5 file: {error}") from None
    for key in ("labels", "predicates"):
        tables[key] = tables[key].reshape(-1).astype(np.int64) - 1
    # The integer arithmetic is part of the standard: halving in floats moves some boxes.
    centers, sizes = np.hsplit(tables["boxes_1024"], 2)
    top_left = np.trunc(centers - sizes / 2)
    tables["corners"] = np.hstack([top_left, top_left + sizes])
    return tables


def _read_image_list(path: Path, num_rows: int) -> list[tuple[Any, int, int]]:
    """The id, width and height that belong to each row, since the tables hold no ids."""
    content = read_json(path)
    images = []
    with located(path):
        for number, item in enumerate(checks.as_list(content, "the file")):
            checks.as_mapping(item, f"record {number}", "image_id", "width", "height")
            width = checks.as_integer(item["width"], f"record {number}'s 'width'", 1)
            height = checks.as_integer(item["height"], f"record {number}'s 'height'", 1)
            images.append((item["image_id"], width, height))
        if len(images) != num_rows:
            images = [image for image in images if image[0] not in _CORRUPT_IMAGE_IDS]
        if len(images) != num_rows:
            raise InputError(f"lists {len(images)} usable images, but the HDF5 file has {num_rows}")
    return images


def _rows_of_split(
    tables: _Tables, split: str, require_relations: bool, num_validation_images: int
) -> np.ndarray:
    usable = tables["img_to_first_box"] >= 0
    if require_relations:
        usable &= tables["img_to_first_rel"] >= 0
    train, val, test = (
        np.flatnonzero(usable & (tables["split"] == code)) for code in (_TRAIN, _VAL, _TEST)
    )
    if len(val) == 0:  # As in the standard file; some copies mark their own validation images.
        val, train = train[:num_validation_images], train[num_validation_images:]
    return {"train": train, "val": val, "test": test}[split]


def _read_record(
    tables: _Tables, row: int, image: tuple[Any, int, int], folder: str, vocabulary: Vocabulary
) -> Record:
    image_id, width, height = image
    objects = _span(tables, "box", row, len(tables["labels"]))
    edges = _span(tables, "rel", row, len(tables["predicates"]))
    labels, predicates = tables["labels"][objects], tables["predicates"][edges]
    pairs = tables["relationships"][edges].astype(np.int64) - objects.start
    _check_range(pairs, len(labels), "a relation ends outside the image's own boxes")
    _check_range(labels, len(vocabulary.classes), "a label is not in the dictionary")
    _check_range(predicates, len(vocabulary.predicates), "a predicate is not in the dictionary")

    stored = tables["corners"][objects]
    boxes = (stored * max(width, height) / _STORED_LONG_SIDE).astype(np.float32)
    boxes = boxes.clip(0, [width - 1, height - 1] * 2)
    relations = np.column_stack([pairs, predicates]).tolist()
    file_name, size = f"{folder}/{image_id}.jpg", (width, height)
    record = make_record(
        file_name, image_id, size, boxes.tolist(), labels.tolist(), relations, exif=False
    )
    # The published frequency prior decides overlap on the stored boxes, not the clipped ones.
    return record | {"overlap_boxes": stored.astype(np.float32)}


def _span(tables: _Tables, kind: str, row: int, num_items: int) -> slice:
    first, last = (int(tables[f"img_to_{end}_{kind}"][row]) for end in ("first", "last"))
    if first < 0:
        return slice(0, 0)
    if not first <= last < num_items:
        raise InputError(f"img_to_last_{kind} is {last}, outside {first} to {num_items - 1}")
    return slice(first, last + 1)


def _check_range(indices: np.ndarray, count: int, problem: str) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= count):
        raise InputError(problem)
