"""Single images that show what debiasing does."""

from dataclasses import dataclass

import numpy as np

from sgg_d2.data.annotations import Record
from sgg_d2.debias.frequencies import pairs_standing_for
from sgg_d2.evaluation.matching import rank_constrained
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from sgg_d2.structures.scored_image import ScoredImage

_NUM_RELATIONS = 8


@dataclass(frozen=True)
class Example:
    """Two graphs of one image, and one of its pairs. Both lists hold biased, then debiased.

    Attributes:
        pair: the labels of subject and object.
        annotated: that pair's predicates in the ground truth.
        distributions: each predicate's share of that pair's scores, background left out.
    """

    graphs: list[SceneGraph]
    pair: tuple[str, str]
    annotated: list[str]
    distributions: list[dict[str, float]]


def find_example(
    record: Record, image: ScoredImage, debiased: np.ndarray, vocabulary: Vocabulary
) -> Example | None:
    """None unless an annotated pair changes its best predicate, for better or for worse."""
    both = [image.predicate_scores["biased"][:, :-1], debiased[:, :-1]]
    stands_for = pairs_standing_for(image, image.gt_relations)
    changes = stands_for.any(axis=1) & (both[0].argmax(axis=1) != both[1].argmax(axis=1))
    if not changes.any():
        return None
    row, names = int(changes.argmax()), vocabulary.predicates
    subject, object_ = (vocabulary.classes[label] for label in image.labels[image.pairs[row]])
    return Example(
        [_graph(record, image, scores, vocabulary) for scores in both],
        (subject, object_),
        [names[predicate] for predicate in np.unique(image.gt_relations[stands_for[row], 2])],
        [dict(zip(names, (x[row] / x[row].sum()).tolist(), strict=True)) for x in both],
    )


def _graph(
    record: Record, image: ScoredImage, scores: np.ndarray, vocabulary: Vocabulary
) -> SceneGraph:
    objects = [
        GraphObject(tuple(box), vocabulary.classes[label])
        for box, label in zip(image.boxes.tolist(), image.labels.tolist(), strict=True)
    ]
    best = rank_constrained(image.pairs, scores, image.scores)[:_NUM_RELATIONS].tolist()
    relations = [GraphRelation(s, vocabulary.predicates[predicate], o) for s, o, predicate in best]
    return SceneGraph(objects, relations, record["file_name"], exif=record.get("exif", True))
