"""Writes a built data set as JSONL, or in the HDF5 layout of Wang et al. (2021)."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.data.formats import vggn
from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.export.datasets import relative_image_path
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.data.building.visual_genome import BuiltDataset, BuiltImage
from sgg_d2.topic.text import BOUNDARY, MAX_WORDS, WordVocabulary, normalize_text
from sgg_d2.utils.files import PathLike, atomic_path, atomic_text, write_json
from sgg_d2.utils.ownership import Form, Inputs, OwnedFolder, begins_like

_IGNORED = -1
_ATTRIBUTE_COLUMNS = 10
VOCABULARY_FILE, HDF5_FOLDER = "vocabulary.json", "hdf5"
_SENTENCES_FILE = "VGGN-SGG-sentences.json"
_VGGN_FILES = vggn.TABLE_FILE, vggn.DICTIONARY_FILE, _SENTENCES_FILE, vggn.IMAGE_FILE

# A data set that the user keeps in the folder would have its images there too.
_is_split = begins_like(r'(?s)\{"file_name": "\.\./.*"object": \d+, ("score": \S+ )?"sentence"|\Z')
_is_vocabulary = begins_like(r'(?s)\{\n  "classes": \[.*\n  "attributes": \[')


def _is_built_table(file: Path) -> bool:
    """Tells our tables from the authors' by the vocabulary that we write beside their folder."""
    vocabulary = file.parent.parent / VOCABULARY_FILE
    return vocabulary.is_file() and _is_vocabulary(vocabulary)


def _tables_folder(path: Path, inputs: Inputs = ()) -> OwnedFolder:
    return OwnedFolder(path, dict.fromkeys(_VGGN_FILES, _is_built_table), inputs)


@contextmanager
def dataset_folder(
    path: Path,
    splits: Iterable[str],
    inputs: Sequence[PathLike | None] = (),
    *,
    vocabulary: bool = False,
    hdf5: bool = False,
) -> Iterator[OwnedFolder]:
    """Holds the folder of a built data set, after checking that writing would destroy nothing.

    Args:
        splits: their names.
        inputs: the files that the data set is built from.
        vocabulary, hdf5: whether `VOCABULARY_FILE` and `HDF5_FOLDER` will be written too.
    """
    forms: dict[str, Form] = {f"{split}.jsonl": _is_split for split in splits}
    if vocabulary:
        forms[VOCABULARY_FILE] = _is_vocabulary
    if hdf5:
        _tables_folder(path / HDF5_FOLDER, inputs).check(_VGGN_FILES)
    with OwnedFolder(path, forms, inputs).held(forms, has_steps=True) as folder:
        yield folder


def write_splits(splits: Mapping[str, Sequence[SceneGraph]], folder: Path) -> None:
    """Writes SPLIT.jsonl for each split, with the images' paths relative to `folder`."""
    with dataset_folder(folder, splits) as held:
        real = held.path.resolve()
        for split, graphs in splits.items():
            moved = (
                replace(graph, file_name=relative_image_path(real, Path(str(graph.file_name))))
                for graph in graphs
            )
            held.make_room([name := f"{split}.jsonl"])
            write_graphs(held.path / name, moved)
            held.finish([name])


def write_vggn(dataset: BuiltDataset, folder: Path) -> None:
    """Writes the authors' layout, in an order of images that reads back as the same splits."""
    with _tables_folder(folder).held(_VGGN_FILES) as held:
        held.make_room(_VGGN_FILES)
        _write_tables(dataset, held.path)


def _write_tables(dataset: BuiltDataset, folder: Path) -> None:
    import h5py

    images = [image for split in ("val", "train", "test") for image in dataset.splits[split]]
    ids = {
        "label": _numbered(dataset.classes),
        "attribute": _numbered(dataset.attributes),
        "token": _numbered(dataset.words.words),
    }
    with atomic_path(folder / vggn.TABLE_FILE) as partial, h5py.File(partial, "w") as file:
        file.update(_object_tables(images, ids["label"], ids["attribute"]))
        file.update(_text_tables([image.graph for image in images], dataset.words))
    dictionaries: dict[str, Any] = {}
    for kind, numbers in ids.items():
        dictionaries[f"{kind}_to_idx"] = numbers
        dictionaries[f"idx_to_{kind}"] = dict(enumerate(numbers, start=1))
    write_json(folder / vggn.DICTIONARY_FILE, dictionaries)
    write_json(folder / _SENTENCES_FILE, list(map(_sentences, images, range(len(images)))))
    with atomic_text(folder / vggn.IMAGE_FILE) as table:
        rows = list(map(_image_row, images))
        writer = csv.DictWriter(table, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names, start=1)}


def _object_tables(
    images: list[BuiltImage], labels: dict[str, int], attributes: dict[str, int]
) -> dict[str, np.ndarray]:
    objects = [item for image in images for item in image.graph.objects]
    listed = [[attributes[x] for x in names] for image in images for names in image.attributes]
    spans = _spans("box", [len(image.graph.objects) for image in images])
    pairs = [
        (first + relation.subject, first + relation.object)
        for image, first in zip(images, spans["img_to_first_box"], strict=True)
        for relation in image.graph.relations
    ]
    return spans | {
        "bboxes": np.array([item.box for item in objects], np.float32),
        "labels": np.array([[labels[str(item.label)]] for item in objects], np.int32),
        "attributes": _padded(listed, _ATTRIBUTE_COLUMNS, 0),
        "relationships": np.array(pairs, np.int32),
    }


def _text_tables(graphs: list[SceneGraph], words: WordVocabulary) -> dict[str, np.ndarray]:
    relations = [x for graph in graphs for x in graph.relations]
    tables = {"rel_ipt_scores": np.array([[x.importance] for x in relations], np.int32)}
    for kind, texts in (
        ("rel", [graph.sentences() for graph in graphs]),
        ("cap", [graph.captions for graph in graphs]),
    ):
        ids = [words.encode(text) for of_image in texts for text in of_image]
        tables |= _spans(kind, list(map(len, texts)))
        tables[f"{kind}_inputs"] = _padded([[BOUNDARY, *w] for w in ids], MAX_WORDS + 1, BOUNDARY)
        tables[f"{kind}_targets"] = _padded([[*w, BOUNDARY] for w in ids], MAX_WORDS + 1, _IGNORED)
    return tables


def _spans(kind: str, counts: list[int]) -> dict[str, np.ndarray]:
    """Returns the first and the last row of each image. Every image of a split has some."""
    stops = np.cumsum(counts)
    return {f"img_to_first_{kind}": stops - counts, f"img_to_last_{kind}": stops - 1}


def _padded(rows: list[list[int]], width: int, padding: int) -> np.ndarray:
    return np.array([(row + [padding] * width)[:width] for row in rows], np.int32)


def _sentences(image: BuiltImage, row: int) -> dict[str, Any]:
    return {
        "dbidx": row,
        "vg_id": int(image.image_id) if image.image_id.isdecimal() else image.image_id,
        "rel_sentences": image.graph.sentences(),
        "cap_sentences": list(map(normalize_text, image.graph.captions)),
    }


def _image_row(image: BuiltImage) -> dict[str, Any]:
    path = Path(str(image.graph.file_name))
    return {
        "meta_vgids": image.image_id,
        "meta_cocoids": image.coco_id,
        "meta_paths": Path(path.parent.name, path.name).as_posix(),
        "meta_heights": image.graph.height,
        "meta_widths": image.graph.width,
        vggn.SPLIT_COLUMN: image.flag,
    }
