import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph


def short(objects, relations, top_k=20):
    """Objects are (label, box[, score]), and relations (subject, predicate, object, score)."""
    graph = SceneGraph(
        [GraphObject(box, label, *score) for label, box, *score in objects],
        [GraphRelation(*relation) for relation in relations],
    )
    return [(x.subject, x.predicate, x.object) for x in graph.condensed(top_k).relations]


TABLE, CUP = ("table", (0, 40, 100, 100)), ("cup", (40, 20, 60, 45))


def test_a_fact_is_stated_in_one_direction():
    assert short([CUP, TABLE], [(0, "on", 1, 0.6), (1, "under", 0, 0.5)]) == [(0, "on", 1)]
    assert short([CUP, TABLE], [(1, "behind", 0, 0.6), (0, "behind", 1, 0.5)]) == [(1, "behind", 0)]


@pytest.mark.parametrize(
    "twin",
    [("mug", (40, 21, 60, 45), 0.9), ("Cup", (42, 22, 58, 38), 0.9)],
    ids=["named", "nested"],
)
def test_of_two_boxes_for_one_object_the_surer_one_is_related(twin):
    relations = [(0, "on", 1, 0.6), (0, "near", 2, 0.6), (2, "above", 1, 0.5)]
    assert short([(*CUP, 0.5), TABLE, twin], relations) == [(2, "above", 1)]


def test_a_much_smaller_box_within_one_of_its_name_is_another_object():
    people = [("person", (0, 0, 60, 100)), ("person", (20, 20, 35, 50))]
    assert short(people, [(1, "behind", 0, 0.4)]) == [(1, "behind", 0)]


def test_a_different_thing_is_preferred_to_a_fifth_wheel():
    cars = [("car", (x, 40, x + 38, 70)) for x in range(0, 200, 40)]
    wheels = [("wheel", (x + 4, 58, x + 16, 70)) for x in range(0, 200, 40)]
    objects = [*cars, *wheels, ("man", (80, 0, 110, 38)), ("hat", (88, 0, 102, 10))]
    relations = [*((5 + n, "on", n, 0.6) for n in range(5)), (10, "wearing", 11, 0.5)]
    assert short(objects, relations, top_k=2) == [(7, "on", 2), (10, "wearing", 11)]
    assert len(short(objects, relations)) <= 3


def test_the_same_words_are_not_said_twice_of_one_object():
    objects = [("sky", (0, 0, 100, 40)), ("tree", (5, 40, 45, 100)), ("tree", (55, 40, 95, 100))]
    assert short(objects, [(0, "above", 1, 0.6), (0, "above", 2, 0.6)]) == [(0, "above", 1)]
    assert short(objects, [(0, "above", 1, 0.6), (2, "under", 0, 0.6)]) == [(0, "above", 1)]


def test_one_shirt_has_one_wearer():
    objects = [("man", (0, 0, 50, 100)), ("woman", (20, 0, 75, 100)), ("shirt", (22, 20, 48, 60))]
    assert short(objects, [(0, "wearing", 2, 0.7), (1, "wearing", 2, 0.6)]) == [(0, "wearing", 2)]


def test_a_part_belongs_to_the_tightest_box_around_it():
    objects = [("building", (0, 0, 200, 100)), ("truck", (60, 40, 130, 100))]
    objects.append(("window", (70, 45, 95, 65)))
    assert short(objects, [(2, "on", 0, 0.6), (2, "on", 1, 0.4)]) == [(2, "on", 1)]


def test_low_scores_alone_do_not_empty_a_graph():
    assert short([CUP, TABLE], [(0, "on", 1, 1e-4)]) == [(0, "on", 1)]
    assert short([], []) == short([CUP], [(0, "on", 0, 1)]) == []


@st.composite
def graphs(draw):
    corner, count = st.integers(0, 20), draw(st.integers(1, 7))
    score, end = st.none() | st.floats(0, 1), st.integers(0, count - 1)
    objects = [
        GraphObject((x, y, x + w, y + h), draw(st.sampled_from(["a", "b", None])), draw(score))
        for x, y, w, h in draw(st.lists(st.tuples(*[corner] * 4), min_size=count, max_size=count))
    ]
    relation = st.builds(GraphRelation, end, st.sampled_from(["on", "by"]), end, score)
    return SceneGraph(objects, draw(st.lists(relation, max_size=20)))


@settings(derandomize=True, deadline=None, database=None)
@given(graphs(), st.integers(0, 5))
def test_any_graph_keeps_its_objects_and_order_and_relates_a_pair_once(graph, top_k):
    condensed = graph.condensed(top_k)
    pairs = {frozenset((x.subject, x.object)) for x in condensed.relations}
    assert condensed.objects == graph.objects
    assert len(pairs) == len(condensed.relations) <= top_k
    remaining = iter(graph.relations)
    assert all(relation in remaining for relation in condensed.relations)
