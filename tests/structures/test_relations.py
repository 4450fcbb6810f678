import copy
import pickle

import pytest
import torch
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances

from sgg_d2.structures import Relations

ROWS = [[0, 1, 5], [1, 2, 6], [3, 0, 7], [2, 2, 8]]


def graph():
    boxes = torch.tensor([[0, 0, 9, 9], [5, 5, 5, 9], [2, 2, 8, 8], [1, 1, 4, 4.0]])
    instances = Instances((10, 10), pred_boxes=Boxes(boxes), names=torch.arange(4))
    instances.relations = Relations.from_rows(4, ROWS)
    instances.relations.scores = torch.tensor([50.0, 60, 70, 80])
    instances.relations.predicate_scores = {"biased": torch.tensor([[5.0], [6], [7], [8]])}
    return instances


def named_edges(instances):
    relations = instances.relations
    assert (relations.scores == 10 * relations.predicates).all()
    assert (relations.predicate_scores["biased"][:, 0] == relations.predicates).all()
    return torch.cat([instances.names[relations.pairs], relations.predicates[:, None]], 1).tolist()


@pytest.mark.parametrize(
    "index",
    [2, -1, slice(1, 3), [3, 0], [3, 2, 1, 0], torch.tensor([True, False, True, True]), slice(0)],
)
def test_selecting_instances_keeps_the_edges_between_them(index):
    selected = graph()[index]
    kept = set(selected.names.tolist())
    assert named_edges(selected) == [row for row in ROWS if {row[0], row[1]} <= kept]


def test_selecting_an_instance_twice_is_refused():
    with pytest.raises(IndexError, match="twice"):
        graph()[[0, 0]]


def test_postprocessing_drops_the_edges_of_an_empty_box():
    assert named_edges(detector_postprocess(graph(), 20, 20)) == [[3, 0, 7], [2, 2, 8]]


def test_concatenation_offsets_the_second_graph():
    joined = Instances.cat([graph(), graph()])
    assert named_edges(joined) == ROWS + ROWS
    assert joined.relations.pairs[4].tolist() == [4, 5]


def test_survives_moving_and_copying():
    for same in (graph().to("cpu"), copy.deepcopy(graph()), pickle.loads(pickle.dumps(graph()))):
        assert named_edges(same) == ROWS
