"""VG150, as Xu et al. (2017) packaged Visual Genome, and other data in its HDF5 layout."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.formats import hdf5
from sgg_d2.data.formats.base import Format, Reading, Tabulated
from sgg_d2.data.formats.dataset_files import DatasetFiles, Part
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.data.formats.splits import SPLITS
from sgg_d2.data.formats.vg150_tables import UNUSED, read_tables, rows_by_split, tabulate
from sgg_d2.data.formats.visual_genome import CORRUPT_IMAGE_IDS, IMAGE_FOLDERS
from sgg_d2.data.table import run_with
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, GraphRelation, Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

_TABLE_FILES = ("VG-SGG-with-attri.h5", "VG-SGG.h5")
_DICTIONARY_FILES = ("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json", "*dict*.json")


class _Image(NamedTuple):
    image_id: int | str
    file_name: str
    width: int
    height: int
    anti_prop: float | None  # The reference's weight for resampling.

    @classmethod
    def from_dict(cls, item: Any) -> "_Image":
        checks.as_mapping(item, "the record", "image_id", "width", "height")
        key, weight = checks.as_id(item["image_id"], "the id"), item.get("anti_prop")
        return cls(
            item["image_id"],
            checks.as_text(item.get("file_name") or f"{key}.jpg", "'file_name'"),
            checks.as_integer(item["width"], "'width'", 1),
            checks.as_integer(item["height"], "'height'", 1),
            None if weight is None else checks.as_number(weight, "'anti_prop'"),
        )

    def to_scene(self, place: str) -> Scene:
        scene = new_scene(place, self.image_id, self.file_name, exif=False)
        scene.graph.width, scene.graph.height = self.width, self.height
        if self.anti_prop is not None:
            scene.record_extras["anti_prop"] = self.anti_prop
        scene.record_extras["overlap_boxes"] = None  # They are in the table.
        return scene


def read_vg150(
    folder: PathLike,
    split: str,
    *,
    require_relations: bool = True,
    num_validation_images: int | None = None,
) -> Annotations:
    """Reads a standard split: train, val or test. Detectors train without `require_relations`."""
    read = partial(
        _read_split,
        require_relations=require_relations,
        num_validation_images=num_validation_images,
    )
    part = Part(_first_present(Path(folder), *_TABLE_FILES), split, is_within_file=True)
    return DatasetFiles(replace(FORMAT, read_table=read), [part]).annotations()


def _read(reading: Reading) -> Iterator[Scene]:
    whole = _read_split(reading)
    classes, predicates = whole.names.classes, whole.names.predicates
    for position, scene in enumerate(whole.scenes):
        boxes, labels, rows = (each.tolist() for each in whole.table.arrays_of(position))
        scene.graph.objects = [
            GraphObject(tuple(box), classes[label])
            for box, label in zip(boxes, labels, strict=True)
        ]
        scene.graph.relations = [GraphRelation(s, predicates[p], o) for s, o, p in rows]
        yield scene


def _read_split(
    reading: Reading, require_relations: bool = True, num_validation_images: int | None = None
) -> Tabulated:
    dictionary = _first_present(reading.names_folder, *_DICTIONARY_FILES)
    vocabulary = read_vg150_vocabulary(dictionary)
    reading.classes.declare(vocabulary.classes, dictionary)
    reading.predicates.declare(vocabulary.predicates, dictionary)
    tables = read_tables(reading.path)
    rows = rows_by_split(tables, require_relations, num_validation_images)[str(reading.split)]
    images = _read_images(reading.path.with_name("image_data.json"), rows, len(tables["split"]))

    def place(position: int) -> str:
        return f"{reading.path}, row {rows[position]} (image {images[position].image_id})"

    def refuse(is_wrong: np.ndarray, starts: np.ndarray | None, problem: str) -> None:
        if is_wrong.any():
            first = int(is_wrong.nonzero()[0][0])
            position = first if starts is None else run_with(first, starts)
            raise InputError(f"{place(position)}: {problem}")

    sizes = np.array([(image.width, image.height) for image in images]).reshape(-1, 2)
    scenes = (image.to_scene(place(position)) for position, image in enumerate(images))
    return Tabulated(scenes, tabulate(tables, rows, sizes, vocabulary, refuse), vocabulary)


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


def _read_images(path: Path, rows: np.ndarray, num_rows: int) -> list[_Image]:
    """The images that belong to some of the rows, since the tables hold no ids."""
    entries = list(read_entries(path))
    if len(entries) != num_rows:
        entries = [(number, item) for number, item in entries if not _is_corrupt(item)]
    if len(entries) != num_rows:
        raise InputError(
            f"{path}: lists {len(entries)} usable images, but the HDF5 file has {num_rows}"
        )
    images = []
    for number, item in map(entries.__getitem__, rows.tolist()):
        with located(f"{path}, record {number}"):
            images.append(_Image.from_dict(item))
    return images


def _is_corrupt(item: Any) -> bool:
    return isinstance(item, dict) and str(item.get("image_id")) in CORRUPT_IMAGE_IDS


FORMAT = Format(
    "VG150",
    lambda file: file.suffix in hdf5.SUFFIXES,
    _read,
    IMAGE_FOLDERS,
    guesses_suffix=True,
    splits=lambda path: (*SPLITS, UNUSED),
    alternatives=_TABLE_FILES,
    read_table=_read_split,
)
