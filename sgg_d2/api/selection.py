"""From a model's output for all pairs to the graph that a caller asked for."""

import logging
from dataclasses import dataclass, replace

from detectron2.structures import Instances
from detectron2.utils.logger import log_first_n

from sgg_d2.api.given import GivenObjects
from sgg_d2.api.names import PredicateChoice
from sgg_d2.errors import InputError
from sgg_d2.modeling.relation.ranking import (
    rank_with_graph_constraint,
    rank_without_graph_constraint,
)
from sgg_d2.structures import GraphObject, GraphRelation, Relations, SceneGraph, Vocabulary
from sgg_d2.structures.short_graph import NUM_CANDIDATES
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks

# The scores that a short graph asks of detected objects, and of the triplets between likely ones.
_LIKELY, _POSSIBLE, _LEAST_SCORE = 0.6, 0.25, 0.05
# Below this a predicate does not fit its pair, even if no other fits better.
_LEAST_PREDICATE_SCORE = 0.001
_NOT_WITH_NMS = "relation NMS is for neither a short graph nor one without the graph constraint"


@dataclass(frozen=True)
class Selection:
    """Says which relations a graph lists. The fields are arguments of a predictor's call.

    One predicate a pair is kept as `graph_constraint` alone, and more than one turn that off.
    """

    top_k: int | None = 20
    graph_constraint: bool = True
    min_score: float | None = None
    merge_iou: float | None = None
    short: bool = False
    scoring: str | None = None
    predicates_per_pair: int | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            checks.as_integer(self.top_k, "top_k", minimum=0)
        if self.predicates_per_pair is not None:
            count = checks.as_integer(self.predicates_per_pair, "predicates_per_pair", minimum=1)
            if count == 1 and not self.graph_constraint:
                raise InputError(
                    "one predicate a pair is the graph constraint, which is turned off; leave one "
                    "of the two options out"
                )
            object.__setattr__(self, "graph_constraint", count == 1)
            object.__setattr__(self, "predicates_per_pair", None if count == 1 else count)
        if self.short and not self.graph_constraint:
            raise InputError("a short graph has one predicate a pair, so it needs the constraint")
        SceneGraph().shortened(min_score=self.min_score, merge_iou=self.merge_iou)  # Checks both.

    @property
    def num_candidates(self) -> int | None:
        """How many of the best triplets can matter. Merging may reach down to any of them."""
        if self.short:
            return NUM_CANDIDATES
        return self.top_k if self.merge_iou is None else None

    @property
    def takes_relation_nms(self) -> bool:
        """Whether relation NMS applies. A short graph relates just one box of each object."""
        return self.graph_constraint and not self.short

    @property
    def reads_boxes(self) -> bool:
        """Whether the objects' boxes and scores help to decide which relations are listed."""
        return self.short or self.merge_iou is not None

    def check_relation_nms(self) -> None:
        """Refuses a caller who asks for relation NMS and for a graph that it cannot apply to."""
        if not self.takes_relation_nms:
            raise InputError(f"{_NOT_WITH_NMS}; leave one of the two options out")

    def apply(self, graph: SceneGraph, are_objects_given: bool) -> SceneGraph:
        """Shortens a graph whose relations are best first. Given objects all stay.

        Of detected objects, a short graph keeps those that are likely and that it relates. Failing
        those it has one relation between less likely ones or, failing that, the best object alone.
        """
        if not self.short:
            return graph.shortened(self.top_k, self.min_score, self.merge_iou)
        graph = graph.shortened(None, self.min_score, self.merge_iou)
        if are_objects_given:
            return graph.condensed(self.top_k)
        likely = _between_objects_above(_LIKELY, graph).shortened(min_score=_LEAST_SCORE)
        short = likely.condensed(self.top_k)
        if not short.relations and self.top_k != 0:
            short = _between_objects_above(_POSSIBLE, graph).condensed(1)
        if short.relations:
            return short.without_unrelated_objects()
        found = [item for item in graph.objects if (item.score or 0) >= _POSSIBLE]
        return replace(short, objects=sorted(found, key=lambda item: -(item.score or 0))[:1])


def _between_objects_above(least: float, graph: SceneGraph) -> SceneGraph:
    passes = [(item.score or 0) >= least for item in graph.objects]
    relations = [edge for edge in graph.relations if passes[edge.subject] and passes[edge.object]]
    return replace(graph, relations=relations)


def names_of(instances: Instances, built_with: Vocabulary) -> Vocabulary:
    """Returns the names that an output indexes: the call's, or those the model was `built_with`."""
    if (called := instances.relations.vocabulary) is None:
        return built_with
    classes = called.classes or built_with.classes
    return Vocabulary(classes, called.predicates or built_with.predicates)


def with_predicates(
    instances: Instances, choice: PredicateChoice, built_with: Vocabulary, scoring: str
) -> Relations:
    """Ranks an output's relations anew with only the chosen predicates, as the user named them."""
    relations, names = instances.relations, names_of(instances, built_with)
    column_of = {fold(name): column for column, name in enumerate(names.predicates)}
    column_of |= {name: column for column, name in enumerate(names.predicates)}
    columns = [*(column_of.get(x, column_of[fold(x)]) for x in choice.meanings), -1]
    by_scoring = {name: scores[:, columns] for name, scores in relations.predicate_scores.items()}
    rows, predicates, scores = rank_with_graph_constraint(
        relations.pairs, by_scoring[scoring], instances.scores, relations.rivalry
    )
    by_scoring = {name: values[rows] for name, values in by_scoring.items()}
    names = replace(names, predicates=choice.names)
    pairs = relations.pairs[rows]
    return Relations(
        len(instances), pairs, predicates, scores, by_scoring, names, relations.rivalry
    )


def graph_objects(
    instances: Instances, given: GivenObjects | None, built_with: Vocabulary
) -> list[GraphObject]:
    """Names all objects of a model's output. The arguments are those of `to_scene_graph`."""
    boxes = given.boxes if given else map(tuple, instances.pred_boxes.tensor.tolist())
    scores = instances.get_fields().get("box_scores", instances.scores).tolist()
    if given and given.scores:
        scores = [x if y is None else y for x, y in zip(scores, given.scores, strict=True)]
    classes = names_of(instances, built_with).classes
    labels = [classes[label] for label in instances.pred_classes.tolist()]
    return list(map(GraphObject, boxes, labels, scores))


def to_scene_graph(
    instances: Instances,
    given: GivenObjects | None,
    selection: Selection,
    built_with: Vocabulary,
    scoring: str,
) -> SceneGraph:
    """Names and ranks a model's output.

    Args:
        instances: the output, with `relations`.
        given: the objects that the caller brought. Their boxes and scores come back exactly.
        selection: which relations to list.
        built_with: the model's names.
        scoring: the one of the output's scorings that ranks.
    """
    names = names_of(instances, built_with)
    objects = graph_objects(instances, given, built_with)
    pairs, by_predicate = instances.relations.pairs, instances.relations.predicate_scores[scoring]
    rivalry = instances.relations.rivalry
    if rivalry and not selection.takes_relation_nms:
        log_first_n(logging.WARNING, f"Ranking plainly, since {_NOT_WITH_NMS}.", name=__name__)
        rivalry = None
    if selection.graph_constraint:
        ranked = rank_with_graph_constraint(pairs, by_predicate, instances.scores, rivalry)
    else:
        ranked = rank_without_graph_constraint(
            pairs, by_predicate, instances.scores, selection.predicates_per_pair
        )
    rows, predicates, best = (column[: selection.num_candidates] for column in ranked)
    if selection.short:
        fits = by_predicate[rows, predicates] >= _LEAST_PREDICATE_SCORE
        if given is None and selection.merge_iou is None:
            # `apply` would drop these too, but only after thousands of them have been named.
            is_possible = fits.new_tensor([(item.score or 0) >= _POSSIBLE for item in objects])
            fits &= is_possible[pairs[rows]].all(dim=1)
        rows, predicates, best = rows[fits], predicates[fits], best[fits]
    relations = [
        GraphRelation(subject, names.predicates[predicate], object_, score)
        for (subject, object_), predicate, score in zip(
            pairs[rows].tolist(), predicates.tolist(), best.tolist(), strict=True
        )
    ]
    height, width = instances.image_size
    graph = SceneGraph(objects, relations, None, width, height)
    graph.relation_nms = str(rivalry.settings) if rivalry else None
    return selection.apply(graph, are_objects_given=given is not None)
