"""Turns the model's outputs for the frames of one video into graphs that follow one another."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from detectron2.structures import Boxes, Instances

from sgg_d2.api.given import GivenObjects
from sgg_d2.api.selection import Selection, graph_objects
from sgg_d2.api.smoothing import SMOOTHING, SteadyValues, checked_smoothing
from sgg_d2.api.tracking import ObjectId, ObjectTracker
from sgg_d2.modeling.relation.ranking import rank_with_graph_constraint
from sgg_d2.structures import GraphObject, Relations, SceneGraph

if TYPE_CHECKING:
    from sgg_d2.api.predictor import SceneGraphPredictor

Event = dict[str, Any]


class VideoMemory:
    """All that is carried from one frame of a video to the next, which does not grow with time.

    Args:
        predictor: the model.
        selection: which relations the graphs list.
        smoothing: over how many frames. With 0, only ids and events are added to a frame's graph.
    """

    def __init__(
        self, predictor: "SceneGraphPredictor", selection: Selection, smoothing: int = SMOOTHING
    ) -> None:
        self._vocabulary, self._selection = predictor.vocabulary, selection
        self._scoring = selection.scoring or predictor.scoring
        self._smoothing = checked_smoothing(smoothing)
        self._tracker = ObjectTracker()
        without_background = slice(-1)
        self._predicate_scores = SteadyValues(self._smoothing, rivals=without_background)
        self._object_scores = SteadyValues(self._smoothing)  # Those that rank.
        self._box_scores = SteadyValues(self._smoothing)  # Those that graphs show.
        self._boxes = SteadyValues(self._smoothing, together=True)
        self._open: dict[tuple[ObjectId, str, ObjectId], Event] = {}

    def next_graph(
        self,
        output: Instances,
        given: GivenObjects | None,
        frame: int,
        given_ids: Sequence[ObjectId | None],
        make_graph: Callable[[Instances, GivenObjects | None], SceneGraph],
    ) -> SceneGraph:
        """Returns a frame's graph, with its number, its objects' ids and its "events".

        Its relations have smoothed scores. Its objects have the boxes and scores of this frame.

        Args:
            output: what the model gave for the `given` objects. It is not changed.
            frame: the frame's number, which must not be less than the last one's.
            given_ids: the caller's id or None for each object of the output, or an empty list.
            make_graph: selects the relations of an output and its objects, and names them.
        """
        objects = graph_objects(output, given, self._vocabulary)
        ids = self._tracker.update(objects, frame, given_ids)
        if self._smoothing > 1:
            output = self._with_steady_scores(output, given, ids, frame)
            if self._selection.reads_boxes:
                output, given = self._with_steady_boxes(output, given, objects, ids, frame)
        graph = make_graph(output, given)
        steady = graph_objects(output, given, self._vocabulary)
        graph = replace(graph, frame=frame, objects=_restored(graph.objects, steady, objects, ids))
        return replace(graph, extras={**(graph.extras or {}), "events": self._events(graph)})

    def end_events(self) -> list[Event]:
        """Ends the relations that the last graph listed, and returns those events."""
        return self._events(SceneGraph())

    def _with_steady_scores(
        self, output: Instances, given: GivenObjects | None, ids: list[ObjectId], frame: int
    ) -> Instances:
        """Returns a copy of the output, ranked by steady scores of objects and of predicates."""
        object_scores = self._object_scores.update(ids, output.scores[:, None], frame)[:, 0]
        relations = output.relations
        scored = [(ids[subject], ids[object_]) for subject, object_ in relations.pairs.tolist()]
        self._predicate_scores.update(scored, relations.predicate_scores[self._scoring], frame)

        # A pair that the model passes over for a moment, as `fast` does, keeps its last scores.
        # The memory's order settles ties, so that the order of the boxes does not.
        keys, scores = self._predicate_scores.remembered()
        position = {x: number for number, x in enumerate(ids)}
        ends = [(position.get(subject, -1), position.get(object_, -1)) for subject, object_ in keys]
        pairs = torch.tensor(ends, dtype=torch.int64).reshape(-1, 2)
        is_listed = (pairs >= 0).all(dim=1)
        if given and given.pairs is not None:
            asked = set(given.pairs)
            is_listed = is_listed.new_tensor([pair in asked for pair in ends])
        pairs, scores = pairs[is_listed], scores[is_listed]

        rivalry = relations.rivalry
        rows, predicates, best = rank_with_graph_constraint(pairs, scores, object_scores, rivalry)
        by_scoring, names = {self._scoring: scores[rows]}, relations.vocabulary
        ranked = Relations(len(ids), pairs[rows], predicates, best, by_scoring, names, rivalry)
        return _with_fields(output, scores=object_scores, relations=ranked)

    def _with_steady_boxes(
        self,
        output: Instances,
        given: GivenObjects | None,
        objects: list[GraphObject],
        ids: list[ObjectId],
        frame: int,
    ) -> tuple[Instances, GivenObjects | None]:
        """Steadies the boxes and their scores, whose jitter would change a short graph's choice."""
        as_tensor = partial(torch.tensor, dtype=torch.float64)  # Which keeps given values exactly.
        boxes = as_tensor([item.box for item in objects]).reshape(-1, 4)
        corners = self._boxes.update(ids, boxes, frame).reshape(-1, 2, 2)
        boxes = corners.sort(dim=1).values.flatten(1)  # A thin box's sides may have crossed.
        scores = as_tensor([item.score for item in objects])
        scores = self._box_scores.update(ids, scores[:, None], frame)[:, 0]
        if given:
            given = replace(given, boxes=list(map(tuple, boxes.tolist())), scores=None)
        return _with_fields(output, pred_boxes=Boxes(boxes), box_scores=scores), given

    def _events(self, graph: SceneGraph) -> list[Event]:
        """Lists the relations that the last graph had and this one lacks, and then the new ones."""
        listed = {}
        for edge in graph.relations:
            subject, object_ = graph.objects[edge.subject], graph.objects[edge.object]
            key = subject.id, edge.predicate, object_.id
            listed[key] = {
                "subject": subject.label,
                "subject_id": subject.id,
                "predicate": edge.predicate,
                "object": object_.label,
                "object_id": object_.id,
                "since": self._open[key]["since"] if key in self._open else graph.frame,
            }
        ended = [{"event": "end", **x} for key, x in self._open.items() if key not in listed]
        begun = [{"event": "begin", **x} for key, x in listed.items() if key not in self._open]
        self._open = listed
        return ended + begun


def _with_fields(output: Instances, **fields: Any) -> Instances:
    return Instances(output.image_size, **(output.get_fields() | fields))


def _restored(
    listed: list[GraphObject],
    steady: list[GraphObject],
    objects: list[GraphObject],
    ids: list[ObjectId],
) -> list[GraphObject]:
    """Gives the objects that a graph lists their ids, and their own boxes and scores again.

    Args:
        listed: the graph's, which are all or some of the `steady` ones. One that a subclass has
            changed stays as it is.
        steady, objects, ids: every object as the selection saw it, as it is, and its id.
    """
    positions_of = defaultdict(list)
    for position, item in enumerate(steady):
        positions_of[item].append(position)
    restored = []
    for position, item in enumerate(listed):
        if len(listed) != len(steady):
            if not positions_of[item]:
                restored.append(item)
                continue
            position = positions_of[item].pop(0)
        extras = {**(item.extras or {}), "id": ids[position]}
        restored.append(
            replace(objects[position] if item == steady[position] else item, extras=extras)
        )
    return restored
