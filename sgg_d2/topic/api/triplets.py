"""Combines two models: a scene graph model picks the predicate, and importance the pair.

The weight of importance is best chosen on validation data. On the demo's scenes, 8 did much better
than the default of 1. The two models need not share a detector.

A head for this needs only captions. Train the captioner with TOPIC.RELATION_WEIGHT 0, and the head
with TOPIC.IMPORTANCE.ALL_PAIRS True and TOPIC.IMPORTANCE.INPUT SO.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.given import GivenObjects
from sgg_d2.api.selection import Selection, names_of
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.api.predictor import TopicPredictor
from sgg_d2.topic.structures import Description
from sgg_d2.utils.files import PathLike


def rerank(graph: SceneGraph, description: Description, weight: float) -> SceneGraph:
    """Weighs each triplet's score by the importance of its pair, and sorts the triplets anew.

    Args:
        graph: the triplets of a scene graph model.
        description: has the importance of all P pairs of the same objects.
        weight: a score is multiplied by (P * importance) ** weight. So 0 changes nothing, and
            infinity ranks by importance alone.
    """
    if description.importance is None:  # There are no pairs.
        return graph
    of_pair = dict(
        zip(map(tuple, description.pairs.tolist()), description.importance.tolist(), strict=True)
    )
    relations = []
    for relation in graph.relations:
        score = of_pair[relation.subject, relation.object]
        if weight < math.inf:
            score = (relation.score or 0) * (len(of_pair) * score) ** weight
        relations.append(replace(relation, score=score))
    return replace(graph, relations=sorted(relations, key=lambda x: -(x.score or 0)))


class TripletRanker(TopicPredictor):
    """Gives the objects and triplets of a `SceneGraphPredictor`, with the important ones first.

    Args:
        path, opts: a topic model with an importance head; see `LoadedModel`.
        triplets: finds or checks the objects, and predicts their predicates.
        weight: see `rerank`.
    """

    MAX_WEIGHT = 40  # Beyond this, scores leave the range of a float.

    def __init__(
        self,
        path: PathLike,
        opts: Sequence[Any] = (),
        *,
        triplets: SceneGraphPredictor,
        weight: float = 1.0,
    ) -> None:
        if not (0 <= weight <= self.MAX_WEIGHT or weight == math.inf):
            raise InputError(f"the weight must be from 0 to {self.MAX_WEIGHT} or inf, not {weight}")
        super().__init__(path, [*opts, "TOPIC.RANKING", "importance", "TOPIC.TEST.MAX_PAIRS", 0])
        self.triplets, self.weight, self.given = triplets, weight, triplets.given
        ours, theirs = self.vocabulary.classes, triplets.vocabulary.classes
        is_within = set(theirs) <= set(ours) and not self.given.labels.takes_any_label
        self._knows_classes = self.needs_labels or is_within
        try:
            self.vocabulary.class_indices(theirs if self._knows_classes else ())
        except InputError as error:
            raise InputError(
                f"{path}: lacks a class of the scene graph model ({error}); "
                "train its importance head with TOPIC.IMPORTANCE.INPUT SOU, which reads none"
            ) from None

    @property
    def scoring(self) -> str:
        weights = self.triplets.cfg.MODEL.WEIGHTS
        return f"{self.triplets.scoring} of {weights}, times importance to the {self.weight}"

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Leaves the check to the scene graph model, whose objects are the ones that count."""
        return self.triplets.check_given(boxes, labels)

    def run(
        self, rgb: np.ndarray | None, given: GivenObjects | None = None, top_k: int | None = None
    ) -> dict[str, Any]:
        """Runs both models, without writing sentences. The `Instances` are under "triplets"."""
        found = self.triplets.run(rgb, given)
        names, labels = names_of(found, self.triplets.vocabulary).classes, None
        if self._knows_classes:
            labels = self.vocabulary.class_indices(names[x] for x in found.pred_classes.tolist())
        objects = GivenObjects(list(map(tuple, found.pred_boxes.tensor.tolist())), labels)
        return super().run(rgb, objects, top_k=0) | {"triplets": found}

    def to_graph(
        self, output: dict[str, Any], given: GivenObjects | None, selection: Selection
    ) -> SceneGraph:
        """Reranks all triplets of the scene graph model, and then applies `selection`."""
        everything = Selection(None, selection.graph_constraint)
        graph = self.triplets.to_graph(output["triplets"], given, everything)
        graph = replace(graph, captions=output["graph"].captions)
        graph = rerank(graph, output["description"], self.weight)
        return graph.shortened(selection.top_k, selection.min_score, selection.merge_iou)
