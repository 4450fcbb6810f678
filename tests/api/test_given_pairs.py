"""A call may name the pairs to score, and how many predicates each is listed with."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import InputError, SceneGraph, SceneGraphPredictor
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.modeling.relation.screening import PairScreen
from sgg_d2.structures import CallOptions
from tests.support import (
    HEAD,
    RIDER_BOXES,
    RIDER_LABELS,
    as_test_input,
    predict,
    random_input,
    read_lines,
    scores_by_pair,
    tiny_config,
    tiny_model,
)

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
CONFIGS = [
    *("motifs", "vctree", "causal_motifs", "freq", "penet", "transformer", "vtranse", "react"),
    *("reactpp", "kern", "imp", "gpsnet", "gbnet"),
]
PAIRS = [(3, 0), (0, 1), (2, 1)]


@pytest.fixture(scope="module")
def pretrained():
    return SceneGraphPredictor.pretrained()


@pytest.fixture
def built_in(pretrained):
    return lambda **options: pretrained(None, RIDER_BOXES, RIDER_LABELS, **options)


def with_pairs(inputs, pairs, **options):
    return inputs | {"options": CallOptions(pairs=pairs, **options)}


def by_triplet(graph):
    return {(x.subject, x.object, x.predicate): x.score for x in graph.relations}


def pairs_of(graph):
    return Counter((x.subject, x.object) for x in graph.relations)


@pytest.mark.parametrize("name", CONFIGS)
def test_given_pairs_get_their_usual_scores_without_the_background(name):
    torch.manual_seed(0)
    model = build_model(tiny_config("predcls", file=SHIPPED_CONFIGS / "demo" / f"{name}.yaml"))
    inputs = as_test_input(model, random_input(4))
    asked = [[*PAIRS, PAIRS[0]], [], [(1, 1)]]
    usual, given, none, own = predict(model, [inputs, *(with_pairs(inputs, x) for x in asked)])
    assert sorted(given.relations.pairs.tolist()) == sorted(map(list, PAIRS))
    for pair, scores in scores_by_pair(given).items():
        shares = scores_by_pair(usual)[pair][:-1]
        torch.testing.assert_close(scores[:-1], shares / shares.sum(), atol=1e-4, rtol=1e-4)
        assert scores[-1] == 0
    assert len(none.relations.pairs) == 0
    assert float(scores_by_pair(own)[1, 1].sum()) == pytest.approx(1)


@pytest.mark.parametrize("predictor", ["MOTIFS", "IMP", "FREQ"])
def test_no_filter_of_pairs_drops_a_given_one(predictor):
    opts = HEAD + "PREDICTOR", predictor, HEAD + "OVERLAPPING_PAIRS_ONLY", True
    model = tiny_model("predcls", *opts)
    inputs = as_test_input(model, random_input(6))
    every = [(a, b) for a in range(6) for b in range(6) if a != b]
    usual, given = predict(model, [inputs, with_pairs(inputs, every, screen=PairScreen(9))])
    assert len(usual.relations.pairs) < len(given.relations.pairs) == 30


def test_labels_that_freq_never_saw_related_get_equal_shares():
    model = tiny_model("predcls", HEAD + "PREDICTOR", "FREQ")
    model.roi_heads.relation.predictor.counts[..., :-1] = 0
    (given,) = predict(model, [with_pairs(as_test_input(model, random_input(4)), PAIRS)])
    assert given.relations.predicate_scores["biased"].tolist() == [[0.25] * 4 + [0]] * 3


@pytest.mark.parametrize(("scoring", "strength"), [("dlfe", None), ("logit-adjust", 0.5)])
def test_it_is_the_corrected_scores_that_sum_to_one(scoring, strength):
    predictor = SceneGraphPredictor.from_checkpoint(STORED / "model.pth")
    objects = SceneGraph.from_dict(read_lines(STORED / "dlfe.jsonl")[0]).objects[:4]
    call = STORED / "scene.png", [x.box for x in objects], [x.label for x in objects], None
    options = {"scoring": scoring, "strength": strength, "graph_constraint": False}
    usual = {k: v for k, v in by_triplet(predictor(*call, **options)).items() if k[:2] == (3, 0)}
    expected = {key: score / sum(usual.values()) for key, score in usual.items()}
    given = predictor(*call, pairs=[[3, 0]], **options)
    assert by_triplet(given) == pytest.approx(expected, rel=1e-3)


def test_all_given_pairs_are_listed_unless_a_call_asks_for_fewer(built_in):
    every = np.argwhere(np.ones((4, 4)))
    assert pairs_of(built_in(pairs=every)) == Counter(map(tuple, every.tolist()))
    assert len(built_in(pairs=torch.tensor(every), predicates_per_pair=2).relations) == 32
    assert built_in(pairs=every, top_k=3).relations == built_in(pairs=every).relations[:3]
    assert len(built_in(pairs=[(0, 1), (1, 0)], short=True).relations) == 1
    assert built_in(pairs=[]).relations == []


@pytest.mark.parametrize("count", [1, 2, 5, 10_000])
def test_a_pair_is_listed_with_its_best_predicates(built_in, count):
    seen, expected = Counter(), []
    for edge in built_in(top_k=None, graph_constraint=False).relations:
        seen[edge.subject, edge.object] += 1
        expected += [edge] * (seen[edge.subject, edge.object] <= count)
    graph = built_in(top_k=None, predicates_per_pair=count)
    assert graph.relations == expected


def test_several_predicates_a_pair_make_no_short_graph(built_in):
    assert built_in(predicates_per_pair=1) == built_in()
    assert len(built_in(predicates_per_pair=2).relations) == 20


def test_relation_nms_settles_given_rivals(pretrained):
    call = None, [*RIDER_BOXES[:2], RIDER_BOXES[0]], ["man", "horse", "man"]
    for relation_nms, count in ((False, 1), (True, 2)):
        graph = pretrained(*call, pairs=[(0, 1), (2, 1)], relation_nms=relation_nms)
        assert (len(graph.relations), len(set(graph.triplets()))) == (2, count)


def test_pairs_follow_their_boxes_when_a_label_is_dropped():
    predictor = SceneGraphPredictor.pretrained(label_map={"horse": None})
    graph = predictor(None, RIDER_BOXES, RIDER_LABELS, pairs=[(0, 1), (0, 2)])
    assert graph.triplets() == [("man", "wearing", "hat")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": [(0, 4)]}, "a position in pair 0 is 4, but there are 4 boxes"),
        ({"pairs": [(0, 1), (-1, 0)]}, "a position in pair 1 is -1"),
        ({"pairs": [(0, "on", 1)]}, "pair 0 must be a list of 2 numbers"),
        ({"pairs": True}, "pairs must be a list"),
        ({"predicates_per_pair": 0}, "predicates_per_pair must be"),
        ({"predicates_per_pair": 1, "graph_constraint": False}, "is the graph constraint"),
        ({"predicates_per_pair": 2, "short": True}, "a short graph has one predicate a pair"),
        ({"predicates_per_pair": 2, "relation_nms": True}, "relation NMS is for neither"),
    ],
)
def test_mistakes_are_named(built_in, options, message):
    with pytest.raises(InputError, match=message):
        built_in(**options)


def test_pairs_need_boxes_that_they_fit(pretrained):
    with pytest.raises(InputError, match="pairs need boxes"):
        pretrained(STORED / "scene.png", pairs=PAIRS)
    model = tiny_model("predcls")
    with pytest.raises(InputError, match="two positions among the 3 objects"):
        predict(model, [with_pairs(as_test_input(model, random_input(3)), PAIRS)])
