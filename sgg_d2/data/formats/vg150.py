"""Reads VG150, as Xu et al. (2017) packaged Visual Genome, and other data in its HDF5 layout.

datasets/README.md lists the files and the splits. Boxes fit the stored pixels. Without
image_data.json the data can only be counted, by `sgg-d2 data check`, and if the dictionary is
absent too, ids are the names.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.findings import Suspicious, SuspiciousKind
from sgg_d2.data.formats import hdf5
from sgg_d2.data.formats.base import SPLITS, Format, Reading, Tabulated
from sgg_d2.data.formats.dataset_files import DatasetFiles, Part
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.data.formats.visual_genome import CORRUPT_IMAGE_IDS, IMAGE_FOLDERS
from sgg_d2.data.records import GraphTable, run_with, runs, starts_of
from sgg_d2.errors import MAX_NAMES, MAX_OBJECTS_PER_RECORD, InputError, located
from sgg_d2.structures import GraphObject, GraphRelation, Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

# fmt: off
_CLASSES = (
    "airplane", "animal", "arm", "bag", "banana", "basket", "beach", "bear", "bed", "bench",
    "bike", "bird", "board", "boat", "book", "boot", "bottle", "bowl", "box", "boy", "branch",
    "building", "bus", "cabinet", "cap", "car", "cat", "chair", "child", "clock", "coat",
    "counter", "cow", "cup", "curtain", "desk", "dog", "door", "drawer", "ear", "elephant",
    "engine", "eye", "face", "fence", "finger", "flag", "flower", "food", "fork", "fruit",
    "giraffe", "girl", "glass", "glove", "guy", "hair", "hand", "handle", "hat", "head", "helmet",
    "hill", "horse", "house", "jacket", "jean", "kid", "kite", "lady", "lamp", "laptop", "leaf",
    "leg", "letter", "light", "logo", "man", "men", "motorcycle", "mountain", "mouth", "neck",
    "nose", "number", "orange", "pant", "paper", "paw", "people", "person", "phone", "pillow",
    "pizza", "plane", "plant", "plate", "player", "pole", "post", "pot", "racket", "railing",
    "rock", "roof", "room", "screen", "seat", "sheep", "shelf", "shirt", "shoe", "short",
    "sidewalk", "sign", "sink", "skateboard", "ski", "skier", "sneaker", "snow", "sock", "stand",
    "street", "surfboard", "table", "tail", "tie", "tile", "tire", "toilet", "towel", "tower",
    "track", "train", "tree", "truck", "trunk", "umbrella", "vase", "vegetable", "vehicle", "wave",
    "wheel", "window", "windshield", "wing", "wire", "woman", "zebra",
)

# The order behind the head, middle and tail of the DLFE paper. The counts in VG150's dictionary
# file describe all of Visual Genome, and would give other groups.
PREDICATES_BY_FREQUENCY = (
    "on", "has", "wearing", "of", "in", "near", "behind", "with", "holding", "above", "sitting on",
    "wears", "under", "riding", "in front of", "standing on", "at", "attached to", "carrying",
    "walking on", "over", "for", "looking at", "watching", "hanging from", "parked on",
    "laying on", "belonging to", "eating", "and", "using", "covering", "between", "along",
    "covered in", "part of", "lying on", "on back of", "to", "walking in", "mounted on", "across",
    "against", "from", "growing on", "painted on", "playing", "made of", "flying in", "says",
)
# fmt: on

VG150 = Vocabulary(_CLASSES, tuple(sorted(PREDICATES_BY_FREQUENCY)))


NUM_VALIDATION_IMAGES = 5000
_STORED_LONG_SIDE = 1024
_TRAIN, _VAL, _TEST = 0, 1, 2
UNUSED = "unused"  # The rows that the standard splits leave out.
_PER_IMAGE = ("split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_COLUMNS = dict.fromkeys(_PER_IMAGE, 1) | {
    "boxes_1024": 4,
    "labels": 1,
    "relationships": 2,
    "predicates": 1,
}
_EQUALLY_LONG = (_PER_IMAGE, ("boxes_1024", "labels"), ("relationships", "predicates"))
_Tables = dict[str, np.ndarray]
_Refuse = Callable[[np.ndarray, np.ndarray | None, str], None]


def read_tables(path: Path) -> _Tables:
    """Reads the tables of a VG150 file by their keys. Those with one column become vectors."""
    tables = hdf5.read_tables(path, _COLUMNS)
    for keys in _EQUALLY_LONG:
        if len({len(tables[key]) for key in keys}) > 1:
            raise InputError(f"{path}: the tables {', '.join(keys)} differ in length")
    return {key: table[:, 0] if _COLUMNS[key] == 1 else table for key, table in tables.items()}


def rows_by_split(tables: _Tables, require_relations: bool, num_val: int | None) -> _Tables:
    """Divides the images into the standard splits.

    Args:
        tables: what `read_tables` returned.
        require_relations: whether to leave out images without a relation, as well as those
            without a box.
        num_val: how many of the first training images are for validation, if the file marks
            none. None means 5,000, or a tenth if that is fewer.

    Returns:
        The rows of the images of "train", "val", "test" and "unused".
    """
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
    return {"train": train, "val": val, "test": test, UNUSED: np.flatnonzero(~usable)}


def tabulate(
    tables: _Tables, rows: np.ndarray, sizes: np.ndarray, names: Vocabulary, refuse: _Refuse
) -> GraphTable:
    """Checks the graphs of some images, and converts them to pixels and labels that start at 0.

    Args:
        tables: what `read_tables` returned.
        rows: (I,) the rows of the images.
        sizes: (I, 2) their widths and heights.
        names: the vocabulary, which every label must be in.
        refuse: raises for the first wrong row, if any. It takes whether each row is wrong, where
            each image's rows start (None if each image is one row), and the message.
    """
    first_box, num_boxes = _spans(tables, "box", rows, len(tables["labels"]), refuse)
    first_edge, num_edges = _spans(tables, "rel", rows, len(tables["predicates"]), refuse)
    limit = MAX_OBJECTS_PER_RECORD
    refuse(num_boxes > limit, None, f"has more objects than the limit of {limit:,}")
    objects, edges = runs(first_box, num_boxes), runs(first_edge, num_edges)
    box_starts, edge_starts = starts_of(num_boxes), starts_of(num_edges)

    pairs = tables["relationships"][edges].astype(np.int64) - first_box.repeat(num_edges)[:, None]
    labels = tables["labels"][objects].astype(np.int64) - 1
    predicates = tables["predicates"][edges].astype(np.int64) - 1
    stored = tables["boxes_1024"][objects]
    num_in_image = num_boxes.repeat(num_edges)[:, None]
    for values, end, starts, problem in (
        (pairs, num_in_image, edge_starts, "a relation ends outside the image's own boxes"),
        (labels, len(names.classes), box_starts, "a label is not in the dictionary"),
        (predicates, len(names.predicates), edge_starts, "a predicate is not in the dictionary"),
        (stored[:, 2:], np.inf, box_starts, "a box has a negative size"),
    ):
        refuse((values < 0) | (values >= end), starts, problem)

    corners, sizes = _corners(stored), sizes.repeat(num_boxes, axis=0)
    long_sides = np.maximum(sizes[:, :1], sizes[:, 1:]).astype(corners.dtype)
    boxes = (corners * long_sides / _STORED_LONG_SIDE).astype(np.float32)
    np.clip(boxes, 0, np.tile((sizes - 1).astype(np.float32), 2), out=boxes)
    relations = np.column_stack([pairs, predicates]).astype(np.int32)
    # The published frequency prior decides overlap on the stored boxes, not the clipped ones.
    unclipped = corners.astype(np.float32)
    return GraphTable(boxes, labels.astype(np.int32), relations, box_starts, edge_starts, unclipped)


def _spans(
    tables: _Tables, kind: str, rows: np.ndarray, num_items: int, refuse: _Refuse
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (I,) first row of each image's boxes or relations, and their (I,) counts."""
    first, last = (tables[f"img_to_{end}_{kind}"][rows] for end in ("first", "last"))
    is_outside = (first >= 0) & ((last < first) | (last >= num_items))
    problem = f"img_to_last_{kind} must be from img_to_first_{kind} to {num_items - 1}"
    refuse(is_outside, None, problem)
    is_empty = first < 0
    first, last = (np.where(is_empty, 0, end).astype(np.int64) for end in (first, last))
    return first, np.where(is_empty, 0, last - first + 1)


def _corners(stored: np.ndarray) -> np.ndarray:
    """Converts (B, 4) centres and sizes to corners."""
    centers, sizes = np.hsplit(stored, 2)
    top_left = centers - sizes / 2
    if centers.dtype.kind != "f":  # Integer arithmetic is part of the standard.
        top_left = np.trunc(top_left)
    return np.hstack([top_left, top_left + sizes])


_TABLE_FILES = ("VG-SGG-with-attri.h5", "VG-SGG.h5")
_DICTIONARY_FILES = ("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json", "*dict*.json")
_IMAGE_FILE = "image_data.json"
_NO_IMAGE_FILE = (
    f"has no {_IMAGE_FILE} beside it, which alone has the images' names and sizes; "
    "get it from Visual Genome, as datasets/README.md says"
)


class SuspiciousInVG150(SuspiciousKind):
    """What is doubtful only in this format."""

    NO_IMAGE_DATA = f"images that can only be counted, as there is no {_IMAGE_FILE} to name them"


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
    """Reads one standard split of VG150.

    Args:
        folder: has the HDF5 file, its dictionary and image_data.json.
        split: "train", "val" or "test".
        require_relations: whether to leave out images without a relation. Detectors train on
            those too.
        num_validation_images: as `num_val` of `rows_by_split`.
    """
    read = partial(
        _read_split,
        require_relations=require_relations,
        num_validation_images=num_validation_images,
    )
    part = Part(_first_present(Path(folder), *_TABLE_FILES), split, is_within_file=True)
    return DatasetFiles(replace(FORMAT, read_table=read), [part]).annotations()


def _read(reading: Reading) -> Iterator[Scene]:
    has_images = reading.path.with_name(_IMAGE_FILE).exists()
    whole = _read_split(reading) if has_images else _read_without_images(reading)
    classes, predicates = whole.names.classes, whole.names.predicates
    for position, scene in enumerate(whole.scenes):
        boxes, labels, rows = (array.tolist() for array in whole.table.arrays_of(position))
        scene.graph.objects = [
            GraphObject(tuple(box), classes[label])
            for box, label in zip(boxes, labels, strict=True)
        ]
        scene.graph.relations = [GraphRelation(s, predicates[p], o) for s, o, p in rows]
        yield scene


def _read_split(
    reading: Reading, require_relations: bool = True, num_validation_images: int | None = None
) -> Tabulated:
    if not (image_file := reading.path.with_name(_IMAGE_FILE)).exists():
        read_tables(reading.path)  # That the file is damaged would be the better explanation.
        raise InputError(f"{reading.path}: {_NO_IMAGE_FILE}")
    vocabulary = _declare_names(reading)
    tables = read_tables(reading.path)
    rows = rows_by_split(tables, require_relations, num_validation_images)[str(reading.split)]
    images = _read_images(image_file, rows, len(tables["split"]))

    def place(position: int) -> str:
        return f"{reading.path}, row {rows[position]} (image {images[position].image_id})"

    sizes = np.array([(image.width, image.height) for image in images]).reshape(-1, 2)
    scenes = (image.to_scene(place(position)) for position, image in enumerate(images))
    return Tabulated(scenes, tabulate(tables, rows, sizes, vocabulary, _refuser(place)), vocabulary)


def _read_without_images(reading: Reading) -> Tabulated:
    """Reads a split so that it can be counted. Its boxes cannot be brought to pixels."""
    tables = read_tables(reading.path)
    if any(any(reading.names_folder.glob(pattern)) for pattern in _DICTIONARY_FILES):
        vocabulary = _declare_names(reading)
    else:
        missing = reading.names_folder / _DICTIONARY_FILES[1]
        is_news = Suspicious.MISSING_NAMES not in reading.findings.counts  # Once for all splits.
        reading.findings.note(Suspicious.MISSING_NAMES, missing, int(is_news))
        counts = (min(tables[key].max(initial=0), MAX_NAMES) for key in ("labels", "predicates"))
        vocabulary = Vocabulary(*(tuple(map(str, range(1, int(n) + 1))) for n in counts))
    rows = rows_by_split(tables, True, None)[str(reading.split)]

    def place(position: int) -> str:
        return f"{reading.path}, row {rows[position]}"

    def scenes() -> Iterator[Scene]:
        for position, row in enumerate(rows.tolist()):
            name = f"that of row {row}, which only {_IMAGE_FILE} can name"
            scene = new_scene(place(position), row, name, exif=False)
            scene.in_fractions = scene.is_found = True
            scene.lacks = f"{reading.path}: {_NO_IMAGE_FILE}"
            scene.notes.append(SuspiciousInVG150.NO_IMAGE_DATA)
            yield scene

    sizes = np.full((len(rows), 2), _STORED_LONG_SIDE)
    table = tabulate(tables, rows, sizes, vocabulary, _refuser(place))
    return Tabulated(scenes(), table, vocabulary)


def _declare_names(reading: Reading) -> Vocabulary:
    dictionary = _first_present(reading.names_folder, *_DICTIONARY_FILES)
    vocabulary = read_vg150_vocabulary(dictionary)
    reading.classes.declare(vocabulary.classes, dictionary)
    reading.predicates.declare(vocabulary.predicates, dictionary)
    return vocabulary


def _refuser(place: Callable[[int], str]) -> _Refuse:
    """Returns the `refuse` of `tabulate`. `place` names the image at a position."""

    def refuse(is_wrong: np.ndarray, starts: np.ndarray | None, problem: str) -> None:
        if is_wrong.any():
            first = int(is_wrong.nonzero()[0][0])
            position = first if starts is None else run_with(first, starts)
            raise InputError(f"{place(position)}: {problem}")

    return refuse


def read_vg150_vocabulary(path: PathLike) -> Vocabulary:
    """Reads the names in a dictionary file, under "idx_to_label" and "idx_to_predicate"."""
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
    """Returns the images of some rows. The tables hold no ids, so the file's order decides."""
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
