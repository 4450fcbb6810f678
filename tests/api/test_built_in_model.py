"""The built-in model through `SceneGraphPredictor`, and other detectors for any model."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from string import ascii_lowercase

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.modeling.detector import DEFAULT_DETECTOR, Detector, build_detector
from tests.modeling.detector.tiny_detectors import LABELS as DETECTORS_CLASSES
from tests.support import RIDER_BOXES as BOXES
from tests.support import RIDER_LABELS as LABELS
from tests.support import from_hub

SCORES = [0.9, 0.5, 0.8, 0.25]
BLANK = np.zeros((300, 400, 3), np.uint8)


@pytest.fixture(scope="module")
def predictor():
    return SceneGraphPredictor.pretrained()


class Rider(Detector):
    """A user's own detector, which finds the rider's scene in any image."""

    def __init__(self, scores=SCORES):
        super().__init__("rider", LABELS)
        self.scores = scores

    def candidates(self, rgb, classes):
        rows = [LABELS.index(name) for name in classes]
        scores = torch.tensor(self.scores)
        return torch.tensor(BOXES)[rows], torch.arange(len(rows)), scores[rows]


def scored(graph):
    return {(x.subject, x.predicate, x.object): x.score for x in graph.relations}


def everything(predictor, labels=LABELS, **options):
    return scored(predictor(None, BOXES, labels, top_k=None, graph_constraint=False, **options))


def test_boxes_and_labels_need_no_image_and_no_detector(predictor, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    graph = predictor(None, BOXES, LABELS)
    assert {("man", "riding", "horse"), ("man", "wearing", "hat")} <= set(graph.triplets())
    assert [(x.label, x.box) for x in graph.objects] == list(zip(LABELS, BOXES, strict=True))
    assert scored(predictor(BLANK, BOXES, LABELS)) == pytest.approx(scored(graph))


def test_a_count_lists_the_best_without_shortening(predictor):
    every = predictor(None, BOXES, LABELS, top_k=None).relations
    assert len(every) == 12
    assert all(0 <= x.score <= 1 for x in every)
    assert predictor(None, BOXES, LABELS, top_k=7).relations == every[:7]
    assert len(predictor(None, BOXES, LABELS).relations) <= 6


def test_a_short_graph_is_empty_if_no_predicate_fits(predictor):
    arguments = None, BOXES[:2], ["chair", "orange"]
    assert predictor(*arguments, predicates="wearing").relations == []
    assert len(predictor(*arguments, predicates="wearing", top_k=5).relations) == 2


def test_a_predictor_can_be_pickled(predictor):
    assert everything(pickle.loads(pickle.dumps(predictor))) == everything(predictor)


def test_a_placeholder_may_be_mapped_away_and_scores_may_be_a_column():
    predictor = SceneGraphPredictor.pretrained(label_map={"N/A": None})
    result = {"boxes": BOXES[:2], "labels": [0, 1], "scores": np.array([[0.5], [0.25]])}
    graph = predictor(None, result, class_names=["N/A", "horse"])
    assert [(x.label, x.score) for x in graph.objects] == [("horse", 0.25)]


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_boxes_give_no_relations(predictor, count):
    graph = predictor(None, BOXES[:count], LABELS[:count])
    assert (len(graph.objects), graph.relations) == (count, [])


def test_the_layout_decides_between_the_same_names(predictor):
    def best(first, second, predicates):
        graph = predictor(None, [first, second], ["box", "box"], top_k=None, predicates=predicates)
        return next(x.predicate for x in graph.relations if x.subject == 0)

    upper, lower, right = (0, 0, 50, 50), (0, 55, 50, 105), (60, 0, 110, 50)
    assert (best(upper, lower, "above,below"), best(lower, upper, "above,below")) == (
        "above",
        "below",
    )
    assert best(upper, right, "left of,right of") == "left of"
    assert best(right, upper, "left of,right of") == "right of"


def test_the_spelling_of_labels_changes_nothing_and_comes_back(predictor):
    labels = ["MAN", "Brown_Horses", "hat 2", "the sky"]
    assert everything(predictor, labels) == pytest.approx(everything(predictor))
    assert [x.label for x in predictor(None, BOXES, labels).objects] == labels


def test_the_order_of_predicates_changes_nothing(predictor):
    names = ["on", "On top of", "near", "next to", "beside", "rides", "wears", "worn by"]
    expected = everything(predictor, predicates=names)
    assert {predicate for _, predicate, _ in expected} == set(names)
    for seed in range(3):
        random.Random(seed).shuffle(names)
        assert everything(SceneGraphPredictor.pretrained(predicates=names)) == expected


def test_an_unknown_label_is_named_once_and_related_by_layout(caplog):
    predictor, labels = SceneGraphPredictor.pretrained(), ["zxqv", *LABELS[1:]]
    scores = [everything(predictor, labels) for _ in range(2)][-1]
    (message,) = caplog.messages
    assert "'zxqv'" in message
    assert "--label-map" in message
    assert scores[0, "on", 1] > scores[0, "under", 1]
    mapped = SceneGraphPredictor.pretrained(label_map={"zxqv": "man"})
    assert everything(mapped, labels) == everything(predictor)


def test_a_mapped_predicate_is_spelt_as_it_was_given(predictor):
    mapped = SceneGraphPredictor.pretrained(
        predicates="Astride,wearing", predicate_map={"astride": "riding"}
    )
    expected = everything(predictor, predicates="riding,wearing")
    assert everything(mapped)[0, "Astride", 1] == expected[0, "riding", 1]


def test_threads_may_ask_one_model_for_different_names(predictor):
    calls = [(LABELS, "on,under"), (["cat", "sofa", "bow", "wall"], "riding,has,near")] * 20
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: everything(predictor, x[0], predicates=x[1]), calls))
    assert results == [everything(predictor, x, predicates=y) for x, y in calls[:2]] * 20


def test_scores_of_boxes_come_back_and_rank_if_wanted(predictor):
    plain = everything(predictor)
    ranked = {(s, p, o): x * SCORES[s] * SCORES[o] for (s, p, o), x in plain.items()}
    result = {"boxes": torch.tensor(BOXES), "labels": torch.arange(4), "scores": np.array(SCORES)}
    options = {"class_names": LABELS, "top_k": None, "graph_constraint": False}
    for box_scores, expected in ((None, ranked), ("rank", ranked), ("ignore", plain)):
        graph = predictor(None, result, scores=box_scores, **options)
        assert [(x.label, x.score) for x in graph.objects] == list(zip(LABELS, SCORES, strict=True))
        assert scored(graph) == pytest.approx(expected)
    assert everything(predictor, scores=SCORES) == pytest.approx(ranked)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((None,), {"scores": [1]}, "scores need boxes"),
        ((None, BOXES), {}, "needs one for each"),
        ((None, BOXES, [0, 1, 2, 3]), {}, "pass their names as class_names"),
        ((None, BOXES, ["man", "", "hat", "sky"]), {}, "label 1"),
        ((None, BOXES, LABELS), {"scores": [90, 50, 80, 25]}, "box 0 has the score 90"),
        ((None, BOXES, LABELS), {"scores": [1]}, "4 boxes"),
        ((None, BOXES, LABELS), {"scores": "multiply"}, "'multiply'"),
        ((None, BOXES, LABELS), {"short": True, "graph_constraint": False}, "short graph"),
    ],
)
def test_mistakes_are_named(predictor, arguments, options, message):
    with pytest.raises(InputError, match=message):
        predictor(*arguments, **options)


def test_a_detectors_objects_are_related_as_given_ones_with_their_scores(predictor):
    found = SceneGraphPredictor.pretrained(Rider())(BLANK, top_k=None)
    given = predictor(BLANK, BOXES, LABELS, top_k=None, scores=SCORES)
    assert [x.label for x in found.objects] == ["man", "hat", "horse", "sky"]
    assert found.triplets() == given.triplets()
    assert list(scored(found).values()) == pytest.approx(list(scored(given).values()))


@pytest.mark.parametrize(
    ("scores", "labels", "num_relations"),
    [
        ([0.9, 0.9, 0.8, 0.1], {"man", "horse", "hat"}, 2),
        ([0.9, 0.3, 0.1, 0.1], {"man", "horse"}, 1),
        ([0.1, 0.3, 0.1, 0.1], {"horse"}, 0),
        ([0.1, 0.1, 0.1, 0.1], set(), 0),
    ],
)
def test_a_short_graph_leaves_out_what_the_detector_doubts(scores, labels, num_relations):
    graph = SceneGraphPredictor.pretrained(Rider(scores))(BLANK)
    assert ({x.label for x in graph.objects}, len(graph.relations)) == (labels, num_relations)


def test_classes_narrow_a_closed_detector(caplog):
    predictor = SceneGraphPredictor.pretrained(Rider(), classes="Horse,MAN,unicorn")
    assert predictor(BLANK).triplets() == [("MAN", "riding", "Horse")]
    assert "rider cannot find 'unicorn'" in caplog.text
    with pytest.raises(InputError, match="rider cannot find 'unicorn'"):
        SceneGraphPredictor.pretrained(Rider(), classes="unicorn")


def test_the_order_of_classes_changes_nothing(saved, photo):
    first, second = (
        SceneGraphPredictor.pretrained(saved("owlvit"), classes)(photo, top_k=None)
        for classes in ("cat,sofa,lamp", "lamp,cat,sofa,cat")
    )
    assert first.relations
    assert first == second


def test_five_thousand_classes(saved, photo):
    classes = ["".join(letters) for letters in product(ascii_lowercase, repeat=3)][:5000]
    detector = build_detector(saved("owlvit"))
    detector.min_score = 0  # A random model can tell no name from the others.
    graph = SceneGraphPredictor.pretrained(detector, classes)(photo, top_k=5)
    assert len(graph.relations) == 5
    assert {x.label for x in graph.objects} <= set(classes)


def test_a_closed_transformers_detector_keeps_its_classes(saved, photo):
    graph = SceneGraphPredictor.pretrained(saved("yolos"))(photo, top_k=5)
    assert graph.objects
    assert {x.label for x in graph.objects} <= set(DETECTORS_CLASSES.values())


def test_the_default_detector_and_model_describe_a_photograph():
    predictor = SceneGraphPredictor.pretrained(from_hub(DEFAULT_DETECTOR))
    assert predictor.cfg.PREDICT.DETECTOR == DEFAULT_DETECTOR
    triplets = predictor(Image.fromarray(skimage.data.coffee())).triplets()
    assert ("spoon", "on", "plate") in triplets
    assert len(triplets) <= 6


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_a_trained_model_takes_another_detectors_objects_of_its_classes(trained, task, caplog):
    weights = trained(task) / "model_final.pth"
    names = {"man": "person"}
    found = SceneGraphPredictor.from_checkpoint(weights, detector=Rider(), label_map=names)(BLANK)
    assert "The model lacks 'sky'" in caplog.text

    predictor = SceneGraphPredictor.from_checkpoint(
        weights, label_map=names, drop_unknown_labels=True, box_scores="rank"
    )
    order = [0, 2, 1, 3]
    boxes, labels, scores = ([x[row] for row in order] for x in (BOXES, LABELS, SCORES))
    given = predictor(BLANK, boxes, labels, scores=scores)
    assert [x.label for x in given.objects] == ["person", "hat", "horse"]
    assert scored(found) == pytest.approx(scored(given))


def test_a_trained_model_ranks_and_lists_as_released_unless_asked(trained):
    predictor = SceneGraphPredictor.from_checkpoint(trained("predcls") / "model_final.pth")
    arguments = BLANK, BOXES[:3], ["person", "horse", "hat"]
    plain, with_scores = predictor(*arguments), predictor(*arguments, scores=SCORES[:3])
    assert len(plain.relations) == 6
    assert with_scores.relations == plain.relations
    assert [x.score for x in with_scores.objects] == SCORES[:3]
    assert predictor(*arguments, short=True) == replace(
        plain, relations=plain.condensed().relations
    )
    chosen = predictor.vocabulary.predicates[1].upper()
    assert {x.predicate for x in predictor(*arguments, predicates=[chosen]).relations} == {chosen}


def test_any_detectors_output_goes_straight_into_a_relation_head():
    class Fixed(Detector):
        def candidates(self, rgb, classes):
            scores = torch.tensor([0.9, 0.8, 0.7, 0.6])
            return torch.tensor(BOXES), torch.arange(len(classes)), scores

    found = Fixed("fixed", None)(BLANK, LABELS)
    predictor = SceneGraphPredictor.pretrained()
    with torch.no_grad():
        (instances,) = predictor.model.roi_heads.relation.predict([found])
    graph = predictor.to_graph(instances, None, predictor.selection(top_k=5))
    expected = predictor(None, BOXES, LABELS, 5, scores=found.scores)
    assert graph.sentences() == expected.sentences()
    assert instances.scores.tolist() == found.scores.tolist()
