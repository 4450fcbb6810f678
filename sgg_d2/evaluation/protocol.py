"""Derives two inputs of the metric from training data: predicate order and zero-shot triplets."""

from collections.abc import Iterable

import numpy as np

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.counting import count_triplets
from sgg_d2.data.formats.vg150 import PREDICATES_BY_FREQUENCY
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json


def has_vg150_predicates(vocabulary: Vocabulary) -> bool:
    """Returns whether the vocabulary has exactly the 50 predicates of VG150, in any order."""
    return set(vocabulary.predicates) == set(PREDICATES_BY_FREQUENCY)


def order_by_frequency(vocabulary: Vocabulary, training: TripletCounts | None) -> list[int] | None:
    """Returns the indices of the predicates, commonest in `training` first.

    VG150 keeps the order of the DLFE paper. Other vocabularies give None without `training`.
    """
    if has_vg150_predicates(vocabulary):
        return vocabulary.predicate_indices(PREDICATES_BY_FREQUENCY)
    if training is None:
        return None
    return np.argsort(-training.per_predicate(len(vocabulary.predicates)), kind="stable").tolist()


def zero_shot_triplets(
    dataset: Annotations, training: TripletCounts | None, list_file: str = ""
) -> np.ndarray | None:
    """Returns the triplets that zR@K is measured on.

    Args:
        dataset: the data to evaluate on.
        training: the triplets of the training data. Those of `dataset` that it lacks are taken.
        list_file: a JSON list of name triplets, which are taken instead.

    Returns:
        (Z, 3) subject label, predicate and object label, or None with neither counts nor a file.
    """
    if list_file:
        named = read_named_triplets(list_file)
        with located(list_file):
            return index_triplets(named, dataset.vocabulary)
    return None if training is None else training.unseen(count_triplets(dataset.records).triplets)


def read_named_triplets(path: PathLike) -> list[tuple[str, ...]]:
    """Reads a JSON list of subject, predicate and object names."""
    content = read_json(path)
    triplets = []
    with located(path):
        for number, names in enumerate(checks.as_list(content, "the file")):
            with located(f"triplet {number}"):
                if len(checks.as_list(names, "a triplet")) != 3:
                    raise InputError("must be three names: subject, predicate, object")
                triplets.append(tuple(checks.as_text(name, "a name") for name in names))
    return triplets


def index_triplets(triplets: Iterable[tuple[str, ...]], vocabulary: Vocabulary) -> np.ndarray:
    """Converts triplets of names to (Z, 3) subject label, predicate and object label."""
    rows = []
    for number, (subject, predicate, object_) in enumerate(triplets):
        with located(f"triplet {number}"):
            first, last = vocabulary.class_indices([subject, object_])
            rows.append([first, *vocabulary.predicate_indices([predicate]), last])
    return np.array(rows, dtype=np.int64).reshape(-1, 3)
