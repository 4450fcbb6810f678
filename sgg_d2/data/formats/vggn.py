"""Reads VGGN, the HDF5 layout of Visual Genome with COCO's captions (Wang et al., 2021).

A folder with VGGN-SGG.h5, VGGN-SGG-dicts.json and meta_form.csv is named like any data set:
vggn:train, or vggn:train@/data/vg if the images are not in its Images/. Boxes fit the stored
pixels. `sgg-d2 topic build-data --hdf5` writes this layout. The reader has been tested on such
files, and not on the authors' own.

- Of the images that have a box, a relation and a caption, "val" is the first 1,000 with the
  training flag, "train" the rest of those, and "test" the first 5,000 with the test flag. All other
  images are the split "unused".
- The layout has sentences and no predicates. A predicate is taken from between the two names in its
  sentence, or else is "related to".
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from sgg_d2.data.formats import hdf5
from sgg_d2.data.formats.base import SPLITS, Candidate, Format, Reading
from sgg_d2.data.formats.csv_rows import DELIMITERS, read_rows
from sgg_d2.data.formats.scene import NameOf, Scene, new_scene
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphRelation
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json, read_lines

TABLE_FILE, DICTIONARY_FILE, IMAGE_FILE = "VGGN-SGG.h5", "VGGN-SGG-dicts.json", "meta_form.csv"
SPLIT_COLUMN = "filter_coco_karpathycap_testval_split"
TRAIN_FLAG, TEST_FLAG = 0, 2
NUM_VALIDATION_IMAGES, NUM_TEST_IMAGES = 1000, 5000

_IMAGE_COLUMNS = ("meta_vgids", "meta_paths", "meta_widths", "meta_heights", SPLIT_COLUMN)
# The tables of each kind of item, with their numbers of columns where those are fixed.
_TABLES: dict[str, dict[str, int | None]] = {
    "box": {"bboxes": 4, "labels": 1},
    "rel": {"relationships": 2, "rel_ipt_scores": 1, "rel_targets": None},
    "cap": {"cap_targets": None},
}
_UNUSED = "unused"
_ARTICLES = ("a", "an", "the")
_UNKNOWN_PREDICATE = "related to"
_Tables = dict[str, np.ndarray]


def split_by_flags(flags: Sequence[int | None]) -> dict[str, list[int]]:
    """Divides images into splits. At most a tenth of the training images go to validation.

    Args:
        flags: for each image `TRAIN_FLAG`, `TEST_FLAG`, or None to leave it out.

    Returns:
        The positions of the images of "train", "val" and "test".
    """
    train, test = (
        [at for at, flag in enumerate(flags) if flag == wanted]
        for wanted in (TRAIN_FLAG, TEST_FLAG)
    )
    num_val = min(NUM_VALIDATION_IMAGES, len(train) // 10)
    return {"train": train[num_val:], "val": train[:num_val], "test": test[:NUM_TEST_IMAGES]}


def _recognizes(file: Candidate) -> bool:
    return file.suffix in hdf5.SUFFIXES and hdf5.has_table(file.path, "rel_targets")


def _read(reading: Reading) -> Iterator[Scene]:
    dictionary = reading.names_folder / DICTIONARY_FILE
    content = read_json(dictionary)
    with located(dictionary):
        labels, words = (_by_id(content, key) for key in ("idx_to_label", "idx_to_token"))
    class_name = reading.classes.declare_ids(labels, dictionary)
    images = _read_images(reading.path.with_name(IMAGE_FILE))
    tables = _read_tables(reading.path, len(images))

    for row in _rows_by_split(images, tables)[str(reading.split)]:
        image_id, file_name, width, height, _ = images[row]
        place = f"{reading.path}, row {row} (image {image_id})"
        scene = new_scene(place, image_id, file_name, exif=False)
        with located(place):
            scene.state_size({"width": width, "height": height})
            _fill(scene, tables, row, class_name, words)
        yield scene


def _by_id(content: object, key: str) -> dict[int, str]:
    names = checks.as_mapping(checks.as_mapping(content, "the file", key)[key], repr(key))
    by_id = {checks.as_integer(at, f"a key of {key!r}"): name for at, name in names.items()}
    return {at: checks.as_text(by_id[at], f"{key}[{at}]") for at in sorted(by_id)}


def _read_images(path: Path) -> list[list[str]]:
    """Returns the cells of `_IMAGE_COLUMNS` for each image."""
    first = next((line for line in read_lines(path) if _IMAGE_COLUMNS[0] in line), "")
    rows = read_rows(path, max(DELIMITERS, key=first.count))
    header = next((cells for _, cells in rows if _IMAGE_COLUMNS[0] in cells), [])
    if missing := [name for name in _IMAGE_COLUMNS if name not in header]:
        raise InputError(f"{path}: has no column {missing[0]!r}")
    columns, images = list(map(header.index, _IMAGE_COLUMNS)), []
    for number, cells in rows:
        if len(cells) <= max(columns):
            raise InputError(f"{path}, line {number}: has only {len(cells)} cells")
        images.append([cells[column] for column in columns])
    return images


def _read_tables(path: Path, num_images: int) -> _Tables:
    columns = {f"img_to_{end}_{kind}": 1 for kind in _TABLES for end in ("first", "last")}
    stored = hdf5.read_tables(path, _TABLES["box"] | _TABLES["rel"] | _TABLES["cap"] | columns)
    tables = {key: x if key == "bboxes" else x.astype(np.int64) for key, x in stored.items()}
    with located(path):
        for kind, keys in _TABLES.items():
            first, last = (tables[f"img_to_{end}_{kind}"] for end in ("first", "last"))
            if not len(first) == len(last) == num_images:
                raise InputError(f"has {len(first)} images, but {IMAGE_FILE} has {num_images}")
            if (last >= min(len(tables[key]) for key in keys)).any():
                raise InputError(f"img_to_last_{kind} points past the end of a table")
            tables[kind] = np.where(first < 0, 0, np.hstack([first, last + 1]))  # Start and stop.
    return tables


def _rows_by_split(images: list[list[str]], tables: _Tables) -> dict[str, list[int]]:
    is_usable = np.all([tables[kind][:, 1] > tables[kind][:, 0] for kind in _TABLES], axis=0)
    meanings = {str(flag): flag for flag in (TRAIN_FLAG, TEST_FLAG)}
    flags = [meanings.get(cells[-1].removesuffix(".0")) for cells in images]
    splits = split_by_flags([flag if is_usable[row] else None for row, flag in enumerate(flags)])
    return splits | {_UNUSED: sorted(set(range(len(images))).difference(*splits.values()))}


def _fill(scene: Scene, tables: _Tables, row: int, name_of: NameOf, words: dict[int, str]) -> None:
    def rows_of(key: str, kind: str) -> list:
        return tables[key][slice(*tables[kind][row])].tolist()

    labels = [label for (label,) in rows_of("labels", "box")]
    scene.add_parallel_objects(rows_of("bboxes", "box"), labels, name_of)
    graph, first_box = scene.graph, int(tables["box"][row, 0])
    graph.captions = [_decode(ids, words) for ids in rows_of("cap_targets", "cap")]
    for ends, (importance,), ids in zip(
        *(rows_of(key, "rel") for key in _TABLES["rel"]), strict=True
    ):
        if any(end - first_box not in scene.positions for end in ends):
            raise InputError("a relation ends outside the image's own boxes")
        subject, object_ = (scene.positions[end - first_box] for end in ends)
        sentence = _decode(ids, words)
        predicate = _predicate(
            sentence, *(str(graph.objects[at].label) for at in (subject, object_))
        )
        graph.relations.append(
            GraphRelation(subject, predicate, object_, None, sentence or None, max(importance, 0))
        )


def _decode(ids: list[int], words: dict[int, str]) -> str:
    try:
        return " ".join(words[number] for number in takewhile(lambda number: number > 0, ids))
    except KeyError as error:
        raise InputError(f"the word id {error} is not in {DICTIONARY_FILE}") from None


def _predicate(sentence: str, subject: str, object_: str) -> str:
    """Returns the words between the two names, since the layout keeps no predicates."""
    after_subject = f" {sentence} ".partition(f" {subject.replace('_', ' ')} ")[2]
    words = f" {after_subject}".rpartition(f" {object_.replace('_', ' ')} ")[0].split()
    end = max((at for at, word in enumerate(words) if word in _ARTICLES), default=len(words))
    return " ".join(words[:end]).removeprefix("is ") or _UNKNOWN_PREDICATE


FORMAT = Format(
    "VGGN",
    _recognizes,
    _read,
    image_folders=("Images", "images", "."),
    splits=lambda path: (*SPLITS, _UNUSED),
)
