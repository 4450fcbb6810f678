import pickle
from dataclasses import replace

import numpy as np
import pytest

from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.structures.pattern import TripletPattern

LABELS = ["Coffee  Cup", "box", "box", "man's hat", None, "a, b", "*"]
DESK = SceneGraph(
    [GraphObject((0, 0, 5, 5), label, extras={"id": 10 + n}) for n, label in enumerate(LABELS)],
    [
        GraphRelation(4, "on", 2),
        GraphRelation(0, "on", 1, 0.4, extras={"checked": True}),
        GraphRelation(3, "ON", 2, 0.9),
        GraphRelation(0, "in front of", 2, 0.6),
        GraphRelation(5, "on top of", 6, 0.0),
    ],
)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ({}, [2, 3, 1, 4, 0]),
        ({"predicate": "on", "object": " Box"}, [2, 1, 0]),
        ({"subject": "coffee cup"}, [3, 1]),
        ({"subject": "cup"}, []),
        ({"subject": []}, []),
        ({"predicate": ("on top of", "in front of")}, [3, 4]),
        ({"object": 1}, [1]),
        ({"subject": 0}, [3, 1]),
        ({"subject": np.array([0, 5]), "object": ["*", np.int64(1)]}, [1, 4]),
        ({"object": DESK.objects[1]}, [1]),
        ({"object": GraphObject((9, 9, 20, 20), "crate", extras={"id": 12})}, [2, 3, 0]),
        ({"subject": GraphObject((0, 0, 5, 5), "man's hat")}, [2]),
        ({"predicate": "on", "min_score": 0.9}, [2, 0]),
    ],
)
def test_find(question, expected):
    assert DESK.find(**question) == [DESK.relations[position] for position in expected]


def test_a_result_is_the_relation_with_its_objects():
    [found], relation = DESK.find("coffee cup", "on"), DESK.relations[1]
    assert (found.subject_node.label, found.object_node.id) == ("Coffee  Cup", 11)
    assert found.object_node is DESK.objects[found.object]
    assert found.to_dict() == relation.to_dict()
    assert found.extras == {"checked": True}
    assert relation == found == pickle.loads(pickle.dumps(found)) != DESK.relations[0]
    assert {found, relation} == {relation}
    short = replace(DESK, relations=[found]).shortened(1).without_unrelated_objects()
    assert short.to_dict()["relations"] == [relation.to_dict()]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"object": 7}, "object is 7, but there are 7 objects"),
        ({"subject": " "}, "subject must be non-empty text"),
        ({"predicate": 3}, "predicate must be non-empty text"),
        ({"min_score": "high"}, "min_score must be a finite number"),
    ],
)
def test_wrong_questions(question, message):
    with pytest.raises(InputError, match=message):
        DESK.find(**question)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("* on box", [2, 1, 0]),
        ("  COFFEE cup in   front of * ", [3]),
        ("coffee cup * box", [3, 1]),
        ("* * *", [2, 3, 1, 4, 0]),
        ("* on *", [2, 1, 0]),
        ("man's hat on box", [2]),
        ("'man's hat' on “box”", [2]),
        ("coffee cup,in front of , box", [3]),
        ("coffee, cup in front of, box", []),
        ('"coffee" cup on box', []),
        ('"a, b", on top of, *', [4]),
        ('* * "*"', [4]),
    ],
)
def test_patterns(text, expected):
    assert TripletPattern(text).find(DESK) == [DESK.relations[position] for position in expected]


@pytest.mark.parametrize(
    "text", ["", "on box", "* * * *", "cup, on box", "a, b, c, d", "cup,, box", "* on * box"]
)
def test_wrong_patterns(text):
    with pytest.raises(InputError, match="is not a subject, a predicate and an object"):
        TripletPattern(text)
