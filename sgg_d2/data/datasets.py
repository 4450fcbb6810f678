"""The data of a run, checked up front and under one vocabulary."""

import logging
import os
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from detectron2.config import CfgNode

from sgg_d2.config import use_own_architecture
from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.catalog import load_dataset
from sgg_d2.data.images import check_image_sizes
from sgg_d2.data.records import headers_of, pack
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import Vocabulary

logger = logging.getLogger(__name__)

Datasets = dict[str, Annotations]


def load_datasets(names: Iterable[str]) -> Datasets:
    datasets = {name: load_dataset(name) for name in dict.fromkeys(names)}
    for name, dataset in datasets.items():
        check_images(name, dataset)
    return datasets


def check_images(name: str, dataset: Annotations) -> None:
    """Finds an image that is missing or of another size now, not hours into the run."""
    files = [record["file_name"] for record in headers_of(dataset.records)]
    if not files:
        raise InputError(f"{name}: has no images")
    if missing := [file for file in files if not os.path.isfile(file)]:
        raise InputError(
            f"{name}: {len(missing)} of {len(files)} images are missing: {abridged(missing, 3)}"
        )
    with located(name):
        check_image_sizes(dataset.records)


def translate_all(datasets: Datasets, vocabulary: Vocabulary) -> Datasets:
    translated = {}
    for name, dataset in datasets.items():
        with located(f"{name} does not fit the weights"):
            translated[name] = dataset.translate(vocabulary)
    return translated


def shared_images(first: Annotations, second: Annotations) -> list[str]:
    return sorted(_real_paths(first) & _real_paths(second))


def _real_paths(dataset: Annotations) -> set[str]:
    real_folder, paths = cache(os.path.realpath), set()  # Images share a few folders.
    for record in headers_of(dataset.records):
        folder, name = os.path.split(record["file_name"])
        path = os.path.join(real_folder(folder), name)
        paths.add(os.path.realpath(path) if os.path.islink(path) else path)
    return paths


def records_with(key: str, training: Annotations) -> Sequence[Record]:
    """The records that have any "relations", or any "annotations"."""
    whole = pack(training.records)
    counts = {"relations": whole.table.num_relations, "annotations": whole.table.num_objects}
    records = whole.take(np.flatnonzero(counts[key]))
    if not records:
        raise InputError(f"DATASETS.TRAIN has no {key}")
    if left_out := len(training.records) - len(records):
        logger.info(
            "%d of %d training images have no %s and are left out.",
            left_out,
            len(training.records),
            key,
        )
    return records


def sized_for(cfg: CfgNode, vocabulary: Vocabulary) -> CfgNode:
    """A copy of the config, open to changes, with the numbers of classes and predicates."""
    cfg = cfg.clone()
    cfg.defrost()
    use_own_architecture(cfg)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.classes)
    cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = len(vocabulary.predicates)
    return cfg
