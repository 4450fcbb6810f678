"""Loads the data sets of a run, checks their images up front and gives them one vocabulary."""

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
    """Loads each named data set once, and checks its images with `check_images`."""
    datasets = {name: load_dataset(name) for name in dict.fromkeys(names)}
    for name, dataset in datasets.items():
        check_images(name, dataset)
    return datasets


def check_images(name: str, dataset: Annotations) -> None:
    """Raises an `InputError` for a missing or wrongly sized image now, not hours into a run."""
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
    """Renumbers the labels of every data set to index a model's `vocabulary`."""
    translated = {}
    for name, dataset in datasets.items():
        with located(f"{name} does not fit the weights"):
            translated[name] = dataset.translate(vocabulary)
    return translated


def shared_images(first: Annotations, second: Annotations) -> list[str]:
    """Returns the sorted real paths of the images that are in both data sets."""
    return sorted(_real_paths(first) & _real_paths(second))


def _real_paths(dataset: Annotations) -> set[str]:
    real_folder, paths = cache(os.path.realpath), set()  # Images share a few folders.
    for record in headers_of(dataset.records):
        folder, name = os.path.split(record["file_name"])
        path = os.path.join(real_folder(folder), name)
        paths.add(os.path.realpath(path) if os.path.islink(path) else path)
    return paths


def records_with(key: str, training: Annotations) -> Sequence[Record]:
    """Returns the training records in which `key`, "relations" or "annotations", is not empty."""
    whole = pack(training.records)
    counts = {"relations": whole.table.num_relations, "annotations": whole.table.num_objects}
    records = whole.take(np.flatnonzero(counts[key]))
    if not records:
        raise InputError(f"DATASETS.TRAIN has no {key}")
    total = len(whole)
    if left_out := total - len(records):
        logger.info("%d of %d training images have no %s and are left out.", left_out, total, key)
    return records


def sized_for(cfg: CfgNode, vocabulary: Vocabulary) -> CfgNode:
    """Returns a mutable copy of the config with the vocabulary's numbers of labels."""
    cfg = cfg.clone()
    cfg.defrost()
    use_own_architecture(cfg)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.classes)
    cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = len(vocabulary.predicates)
    return cfg
