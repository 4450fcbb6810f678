"""Writes a built data set as JSONL, or in the HDF5 layout of Wang et al. (2021)."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.data.formats import vggn
from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.export.datasets import relative_image_path
from sgg_d2.export.writers import open_export
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.data.building.visual_genome import BuiltDataset, BuiltImage
from sgg_d2.topic.text import BOUNDARY, MAX_WORDS, WordVocabulary, normalize_text
from sgg_d2.utils.files import atomic_path, write_json

_IGNORED = -1
_ATTRIBUTE_COLUMNS = 10


def write_splits(splits: Mapping[str, Sequence[SceneGraph]], folder: Path) -> None:
    """Writes SPLIT.jsonl for each split, with the images' paths relative to `folder`."""
    real = folder.resolve()
    for split, graphs in splits.items():
        moved = (
            replace(g, file_name=relative_image_path(real, Path(str(g.file_name)))) for g in graphs
        )
        write_graphs(folder / f"{split}.jsonl", moved)


def write_vggn(dataset: BuiltDataset, folder: Path) -> None:
    """Writes the authors' layout, in an order of images that reads back as the same splits."""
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
    write_json(
        folder / "VGGN-SGG-sentences.json", list(map(_sentences, images, range(len(images))))
    )
    with open_export(folder, vggn.IMAGE_FILE) as table:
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
