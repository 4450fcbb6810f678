"""The two inputs of the metric that come from the training data."""

import numpy as np

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.counting import count_triplets
from sgg_d2.data.formats.vg150_names import PREDICATES_BY_FREQUENCY
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json


def order_by_frequency(vocabulary: Vocabulary, training: TripletCounts | None) -> list[int] | None:
    """The predicates, commonest first. VG150 keeps the order of the DLFE paper."""
    if set(vocabulary.predicates) == set(PREDICATES_BY_FREQUENCY):
        return vocabulary.predicate_indices(PREDICATES_BY_FREQUENCY)
    if training is None:
        return None
    return np.argsort(-training.per_predicate(len(vocabulary.predicates)), kind="stable").tolist()


def zero_shot_triplets(
    dataset: Annotations, training: TripletCounts | None, list_file: str = ""
) -> np.ndarray | None:
    """(Z, 3) those of the file if one is named, and otherwise those that training never had."""
    if list_file:
        return _read_triplets(list_file, dataset.vocabulary)
    return None if training is None else training.unseen(count_triplets(dataset.records).triplets)


def _read_triplets(path: str, vocabulary: Vocabulary) -> np.ndarray:
    content = read_json(path)
    rows = []
    with located(path):
        for number, names in enumerate(checks.as_list(content, "the file")):
            with located(f"triplet {number}"):
                if len(checks.as_list(names, "a triplet")) != 3:
                    raise InputError("must be three names: subject, predicate, object")
                subject, predicate, object_ = (checks.as_text(name, "a name") for name in names)
                first, last = vocabulary.class_indices([subject, object_])
                rows.append([first, *vocabulary.predicate_indices([predicate]), last])
    return np.array(rows, dtype=np.int64).reshape(-1, 3)
