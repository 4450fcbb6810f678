"""Loads the data sets of a run, checks their images up front and gives them one vocabulary."""

import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from sgg_d2.config import use_own_architecture
from sgg_d2.config.parts import (
    has_relation_predictor,
    needs_pixels_with_labels,
    predicts_relations,
    tests_on_pixels,
)
from sgg_d2.data.annotations import (
    Annotations,
    Record,
    count_names,
    has_image,
    warn_of_respellings,
)
from sgg_d2.data.catalog import load_annotations, load_dataset
from sgg_d2.data.findings import converting
from sgg_d2.data.formats import open_dataset
from sgg_d2.data.images import check_image_sizes
from sgg_d2.data.overlap import shared_images as shared_images
from sgg_d2.data.overlap import warn_of_overlap as warn_of_overlap
from sgg_d2.data.overlap import warn_of_shared
from sgg_d2.data.records import PackedRecords, headers_of, pack
from sgg_d2.data.survey import describe_crowds
from sgg_d2.data.videos import is_video
from sgg_d2.errors import MAX_BOXES_FOR_A_MODEL, InputError, abridged, check_limit, located
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.vocabulary import NameIndex

logger = logging.getLogger(__name__)

Datasets = dict[str, Annotations]

_OPTIONAL_IMAGES = ". To learn from their annotations alone, set DATASETS.IMAGES_OPTIONAL True"


def load_datasets(names: Iterable[str]) -> Datasets:
    """Loads each named data set once, and checks that a model can be run on it."""
    return {name: _load_with_images(name) for name in dict.fromkeys(names)}


def load_for_model(cfg: CfgNode, tested: Iterable[str], trained: Iterable[str] = ()) -> Datasets:
    """Does as `load_datasets`, but asks only for the images that the config's model reads.

    Args:
        tested: the data sets that the model is run on.
        trained: those that it learns from. DATASETS.IMAGES_OPTIONAL lets them lack images.
    """
    tested, trained = list(tested), list(trained)
    if not tests_on_pixels(cfg):
        return {name: _load_without_images(name) for name in dict.fromkeys([*trained, *tested])}
    datasets = {}
    for name in dict.fromkeys([*trained, *tested]):
        if name in tested or not cfg.DATASETS.IMAGES_OPTIONAL:
            remedy = _OPTIONAL_IMAGES if name not in tested and predicts_relations(cfg) else ""
            datasets[name] = _load_with_images(name, remedy)
        else:
            datasets[name] = _load_without_images(name)
            _check_present_images(name, datasets[name], predicts_relations(cfg))
    if trained and not any(any(map(has_image, headers_of(datasets[x].records))) for x in trained):
        raise InputError(
            f"DATASETS.TRAIN: none of its images is there, such as "
            f"{datasets[trained[0]].records[0]['file_name']}, and this model reads pixels. Name "
            "their folder as PATH@FOLDER, or train custom/boxes_only"
        )
    return datasets


def _load_without_images(name: str) -> Annotations:
    dataset = load_annotations(name)
    check_crowds(name, dataset)
    if not dataset.records:
        raise InputError(
            f"{name}: has no images, or only boxes that are fractions of an image that is absent. "
            "For those, state each image's width and height"
        )
    return dataset


def _load_with_images(name: str, remedy: str = "") -> Annotations:
    try:
        dataset = load_dataset(name)
    except InputError as error:
        if remedy and "PATH@FOLDER" in str(error):  # An image without a stated size is absent.
            raise InputError(f"{error}{remedy}") from None
        raise
    check_crowds(name, dataset)
    check_images(name, dataset, remedy)
    return dataset


def _check_present_images(name: str, dataset: Annotations, learns_from_all: bool) -> None:
    """Checks the images that are there, and says how many are not and what becomes of those."""
    present, absent = split_by_image(dataset.records)
    if present:
        check_images(name, Annotations(present, dataset.vocabulary))
    if absent:
        logger.warning(
            "%s: %s of %s records have no image, such as %s. %s.",
            *(name, f"{len(absent):,}", f"{len(dataset.records):,}", absent[0]["file_name"]),
            "Only their annotations are learnt" if learns_from_all else "They are left out",
        )


def _have_images(records: Sequence[Record]) -> np.ndarray:
    """Returns (I,) whether each record's image file is there."""
    return np.fromiter(map(has_image, headers_of(records)), bool, len(records))


def split_by_image(records: Sequence[Record]) -> tuple[PackedRecords, PackedRecords]:
    """Returns the records whose image file is there, and the others."""
    records = pack(records)
    is_there = _have_images(records)
    return records.take(np.flatnonzero(is_there)), records.take(np.flatnonzero(~is_there))


def hold_out(cfg: CfgNode, training: Annotations) -> tuple[Annotations, Annotations | None]:
    """Sets MODEL.DEBIAS.AUTO.HELD_OUT of the training records aside, spread evenly over them.

    Photographs are scarce, so the share is one of the records that have none, if those are the
    majority and the model can do without.

    Returns:
        The records to train on, and those set aside or None. Neither depends on the seed.
    """
    settings, records = cfg.MODEL.DEBIAS.AUTO, pack(training.records)
    if not (has_relation_predictor(cfg) and settings.HELD_OUT):
        return training, None
    is_there = _have_images(records)
    is_related = records.table.num_relations > 0
    candidates = np.flatnonzero(is_related & ~is_there)
    if needs_pixels_with_labels(cfg) or 2 * len(candidates) < is_related.sum():
        candidates = np.flatnonzero(is_related & is_there if tests_on_pixels(cfg) else is_related)
    count = min(math.ceil(settings.HELD_OUT * len(candidates)), int(is_related.sum()) - 1)
    if count < 1:
        raise InputError("MODEL.DEBIAS.AUTO.HELD_OUT: DATASETS.TRAIN has too few relations for it")
    aside = candidates[np.arange(count) * len(candidates) // count]
    logger.info("%d training records are held out, to choose a scoring on.", count)
    kept = np.delete(np.arange(len(records)), aside)
    names = training.vocabulary
    return Annotations(records.take(kept), names), Annotations(records.take(aside), names)


def check_images(name: str, dataset: Annotations, remedy: str = "") -> None:
    """Raises an `InputError` for a missing or damaged image now, not hours into a run.

    Args:
        remedy: a further sentence for the message about missing images.
    """
    files = [record["file_name"] for record in headers_of(dataset.records)]
    if not files:
        raise InputError(f"{name}: has no images")
    if missing := [file for file in files if not os.path.isfile(file)]:
        raise InputError(
            f"{name}: {len(missing)} of {len(files)} images are missing: {abridged(missing, 3)}. "
            "Name their folder as PATH@FOLDER, or leave them out with "
            + converting("--skip-bad-images")
            + remedy
        )
    if video := next(filter(is_video, files), None):
        raise InputError(
            f"{name}: has boxes for the video {video}, and only `predict` and `score` take frames; "
            "save the frames as images, and give each record its image's name"
        )
    with located(name):
        check_image_sizes(dataset.records)


def check_crowds(name: str, dataset: Annotations) -> None:
    """Raises an `InputError` if most boxes are crowd boxes, which a model is not shown."""
    records = pack(dataset.records)
    objects = (item for header in headers_of(records) for item in header.get("annotations", ()))
    num_crowd = sum(bool(item.get("iscrowd")) for item in objects)
    if problem := describe_crowds(num_crowd, len(records.table.labels)):
        raise InputError(f"{name}: {problem}")


def check_box_limit(datasets: Datasets) -> None:
    """Raises an `InputError` for an image with more boxes than a relation head takes."""
    for name, dataset in datasets.items():
        records = pack(dataset.records)
        if len(counts := records.table.num_objects):
            image = records.header(int(counts.argmax()))["file_name"]
            with located(f"{name}: the record of {image}"):
                check_limit(int(counts.max()), MAX_BOXES_FOR_A_MODEL, "boxes")


def warn_if_trained_on(training_names: Sequence[str], datasets: Datasets) -> None:
    """Does `warn_of_overlap` for a trained model, if its training data is on this machine."""
    for name in training_names:
        if name in DatasetCatalog:
            continue  # It may take minutes to load, and the run that trained on it has warned.
        with suppress(InputError):
            scenes = open_dataset(name).scenes_in_pixels()
            images = ((x.file_name, [item.label for item in x.graph.objects]) for x in scenes)
            warn_of_shared(images, datasets)


def translate_all(
    datasets: Datasets, vocabulary: Vocabulary, only_tested: Collection[str] = ()
) -> Datasets:
    """Renumbers the labels of every data set to index a model's `vocabulary`.

    Args:
        only_tested: the data sets that may have names which the model lacks. Those are numbered
            after its own, so their objects and relations count as missed.
    """
    wider = _widened(vocabulary, {name: datasets[name] for name in only_tested})
    translated = {}
    for name, dataset in datasets.items():
        with located(f"{name} does not fit the weights"):
            translated[name] = dataset.translate(wider if name in only_tested else vocabulary)
    warn_of_respellings((dataset.vocabulary for dataset in datasets.values()), wider)
    return translated


def _widened(vocabulary: Vocabulary, datasets: Datasets) -> Vocabulary:
    """Adds the names that test sets use and a model lacks, with a warning."""
    wider = vocabulary
    for name, dataset in datasets.items():
        classes, predicates = _unknown_names(dataset, vocabulary)
        wider = wider.union(Vocabulary(tuple(classes), tuple(predicates)))
        if not vocabulary.predicates:  # A plain detector is not asked for those.
            predicates.clear()
        if classes and classes.total() == len(pack(dataset.records).table.labels):
            raise InputError(
                f"{name} does not fit the weights: they know none of its classes, "
                f"{abridged(map(repr, classes))}"
            )
        for unknown, items in ((classes, "objects"), (predicates, "relations")):
            if unknown:
                message = "%s: %s %s have names that the model lacks, and count as missed: %s"
                listed = abridged(map(repr, unknown), 20)
                logger.warning(message, name, f"{unknown.total():,}", items, listed)
    return wider


def _unknown_names(dataset: Annotations, known: Vocabulary) -> list[Counter[str]]:
    """Counts the uses of each class, and of each predicate, that is not among the `known`."""
    table, names = pack(dataset.records).table, dataset.vocabulary
    return [
        Counter({name: count for name, count in used.items() if count and index.get(name) is None})
        for used, index in (
            (count_names(names.classes, table.labels), NameIndex(known.classes)),
            (count_names(names.predicates, table.relations[:, 2]), NameIndex(known.predicates)),
        )
    ]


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
