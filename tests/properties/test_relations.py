"""However instances are selected or joined, each edge still links the same two of them."""

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from hypothesis import given
from hypothesis import strategies as st

from sgg_d2.structures import Relations
from tests.properties.strategies import below, quick, relations


@st.composite
def graphs(draw, first_name=0):
    """Each instance has a name, and each edge scores that no other edge has."""
    count = draw(below(7))
    edges = Relations.from_rows(count, draw(relations(count, 4, 12)))
    edges.scores = torch.arange(len(edges.pairs)) + float(first_name)
    edges.predicate_scores = {"biased": torch.stack([edges.scores, -edges.scores], dim=1)}
    return Instances((9, 9), names=torch.arange(count) + first_name, relations=edges)


def in_words(instances):
    edges = instances.relations
    assert len(edges) == len(instances)
    columns = edges.predicates, edges.scores, edges.predicate_scores["biased"]
    return list(zip(*(x.tolist() for x in (instances.names[edges.pairs], *columns)), strict=True))


@st.composite
def indices(draw, count):
    """Any index that selects no instance twice."""
    bound = st.none() | st.integers(-count - 1, count + 1)
    mask = draw(st.lists(st.booleans(), min_size=count, max_size=count))
    order = draw(st.permutations(range(count)))[: draw(below(count + 1))]
    positions = [at - count * draw(st.booleans()) for at in order]  # Some count from the end.
    choices = [
        slice(draw(bound), draw(bound), draw(st.integers(1, 3))),
        *(torch.tensor(mask, dtype=torch.bool), np.array(mask, bool), mask),
        *(torch.tensor(positions, dtype=torch.int64), np.array(positions, int), positions),
        *positions[:1],
    ]
    return draw(st.sampled_from(choices))


@quick(200)
@given(graphs(), st.data())
def test_selections_keep_just_the_edges_between_the_selected(instances, drawn):
    expected = in_words(instances)
    for _ in range(2):
        instances = instances[drawn.draw(indices(len(instances)))]
        kept = set(instances.names.tolist())
        expected = [edge for edge in expected if kept.issuperset(edge[0])]
        assert in_words(instances) == expected


@quick(50)
@given(graphs(), graphs(first_name=100))
def test_joined_graphs_have_the_edges_of_both_and_come_apart_again(first, second):
    joined = Instances.cat([first, second])
    assert in_words(joined) == in_words(first) + in_words(second)
    assert in_words(joined[len(first) :]) == in_words(second)


@quick(30)
@given(graphs().filter(len), st.data())
def test_an_instance_cannot_be_selected_twice(instances, drawn):
    position = drawn.draw(below(len(instances)))
    with pytest.raises(IndexError, match="selected twice"):
        instances[[position, position - len(instances)]]
