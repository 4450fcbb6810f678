"""Relation NMS on plain arrays and tensors: against its original, a naive loop and by hand."""

import os
import tracemalloc
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from sgg_d2 import InputError
from sgg_d2.evaluation import RelationNMS, SceneGraphRecall
from sgg_d2.evaluation.matching import inclusive_iou, rank_constrained
from sgg_d2.modeling.predictors import Context, PairScores, RelationPredictor
from sgg_d2.modeling.relation.ranking import rank_with_graph_constraint
from sgg_d2.structures import Relations
from tests.support import HEAD, predict, tiny_model

FIXTURES = Path(
    os.getenv("SGG_D2_PREDICTOR_FIXTURES") or Path(__file__).parents[1] / "fixtures" / "predictors"
)
# A horse that is boxed twice, and its rider.
BOXES = np.array([[0, 50, 100, 150], [2, 50, 100, 150], [30, 0, 60, 80]], np.float32)
LABELS = [0, 0, 1]


def rivalry_of(labels, boxes, **settings):
    return RelationNMS(**settings).among(labels, inclusive_iou(boxes, boxes))


def all_pairs(count):
    return np.array(list(permutations(range(count), 2)), np.int64).reshape(-1, 2)


class LookUp(RelationPredictor):
    """Gives each pair the logits that an (N, N, K + 1) table has for it."""

    reads_pixels = reads_unions = False

    def encode(self, objects):
        return Context(objects.evidence, objects.given_labels, objects.boxes, objects.boxes)

    def score(self, context, pairs):
        logits = self.table[pairs.subjects, pairs.objects]
        return PairScores(logits, logits)


def test_predictor_fixtures_relation_nms():
    """A whole model ranks the original's probabilities, and the metric then ranks them again."""
    arrays = np.load(FIXTURES / "relation_nms.npz")
    boxes, labels, pairs = (arrays[f"input/{name}"] for name in ("boxes", "labels", "pairs"))
    probabilities = np.roll(arrays["input/probabilities"], -1, axis=1)
    opts = (
        *("TEST.RELATION_NMS", True, "MODEL.BOX_CONVENTION", "InclusiveBoxes"),
        *("MODEL.ROI_HEADS.NUM_CLASSES", int(labels.max()), HEAD + "LAYOUT_PRIOR.ENABLED", False),
        *(HEAD + "NUM_PREDICATES", probabilities.shape[1] - 1),
    )
    model = tiny_model("predcls", *opts)
    predictor = model.roi_heads.relation.predictor = LookUp()
    predictor.table = torch.zeros(len(boxes), len(boxes), probabilities.shape[1])
    predictor.table[pairs[:, 0], pairs[:, 1]] = torch.from_numpy(probabilities).float().log()
    side = int(boxes.max()) + 2
    given = Instances((side, side), pred_boxes=Boxes(torch.from_numpy(boxes)))
    given.pred_classes = torch.from_numpy(labels - 1).long()
    (result,) = predict(model, [{"image": torch.zeros(3, side, side), "given_objects": given}])

    relations = result.relations
    rows = list(map(relations.pairs.tolist().index, pairs.tolist()))
    predicates, scores = arrays["given/predicates"] - 1, arrays["given/scores"]
    np.testing.assert_array_equal(relations.predicates[rows], predicates)
    np.testing.assert_allclose(relations.scores[rows], scores, rtol=1e-4, atol=1e-4)
    ranked = rank_constrained(pairs, probabilities[:, :-1], np.ones(len(boxes)), relations.rivalry)
    expected = np.column_stack([pairs, predicates])[np.argsort(-scores, kind="stable")]
    np.testing.assert_array_equal(ranked, expected[:100])


def naive(pairs, scores, labels, ious, threshold):
    """Follows the definition. Returns each pair's predicate and score."""
    left, settled = scores.copy(), {}
    while len(settled) < len(pairs):
        cells = [cell for cell in np.ndindex(left.shape) if cell[0] not in settled]
        row, predicate = min(cells, key=lambda cell: (-left[cell], *pairs[cell[0]], cell[1]))
        score = left[row, predicate]
        settled[row] = (predicate if score else scores[row].argmax(), score)
        for other, pair in enumerate(pairs):
            ends = zip(pair, pairs[row], strict=True)
            if score and all(labels[a] == labels[b] and ious[a, b] >= threshold for a, b in ends):
                left[other, predicate] = 0
    return [settled[row] for row in range(len(pairs))]


def test_the_model_and_the_metric_agree_with_a_naive_loop():
    """The cases have ties, zeros, chains of twins, missing pairs, and too few predicates."""
    random, num_changed = np.random.default_rng(0), 0
    for _ in range(120):
        count, num_predicates = random.integers(7), random.integers(1, 6)
        boxes = (random.integers(5, size=(count, 1)) * [2, 0, 2, 0] + [0, 0, 9, 9]).astype("f")
        labels, threshold = random.integers(2, size=count), random.choice([0.25, 0.6, 1])
        pairs = random.permutation(all_pairs(count))[random.integers(4) :]
        scores = random.integers(9, size=(len(pairs), num_predicates + 1)).astype("f") / 8
        object_scores = random.integers(1, 5, size=count).astype("f") / 4
        settled = naive(pairs, scores[:, :-1], labels, inclusive_iou(boxes, boxes), threshold)
        expected = sorted(
            (-score * object_scores[s] * object_scores[o], s, o, predicate)
            for (s, o), (predicate, score) in zip(pairs, settled, strict=True)
        )
        triplets = [list(row[1:]) for row in expected]

        rivalry = rivalry_of(labels, boxes, threshold=threshold)
        assert rank_constrained(pairs, scores[:, :-1], object_scores, rivalry).tolist() == triplets
        tensors = map(torch.from_numpy, (pairs, scores, object_scores))
        rows, predicates, best = rank_with_graph_constraint(*tensors, rivalry)
        assert np.column_stack([pairs[rows.tolist()], predicates]).tolist() == triplets
        assert best.tolist() == [-row[0] for row in expected]
        num_changed += rank_constrained(pairs, scores[:, :-1], object_scores).tolist() != triplets
    assert num_changed > 30


@pytest.mark.parametrize(("as_published", "factors"), [(False, [0.5, 0.2]), (True, [0.25, 0.25])])
def test_the_published_slip_squares_the_subjects_score(as_published, factors):
    rivalry = rivalry_of(LABELS, BOXES, as_published=as_published)
    pairs, scores = np.array([[2, 0], [2, 1]]), np.array([[0.6, 0.3], [0.7, 0.2]])
    predicates, found = rivalry.triplets(pairs, scores, np.array([1, 0.4, 0.5]))
    assert predicates.tolist() == [1, 0]
    assert found == pytest.approx(np.multiply([0.3, 0.7], factors))


def test_the_metric_gives_a_second_guess_only_under_the_constraint():
    image = {"gt_boxes": BOXES, "gt_labels": LABELS, "gt_relations": [[2, 0, 1]]}
    image |= {"pred_pairs": [[2, 0], [2, 1]], "pred_predicate_scores": [[0.6, 0.3], [0.7, 0.2]]}
    plain, with_nms = SceneGraphRecall(2, "predcls"), SceneGraphRecall(2, "predcls")
    plain.update(**image)
    with_nms.update(**image, rivalry=rivalry_of(LABELS, BOXES))
    # For A@K the pair that is not annotated is left out, but only after it has taken a predicate.
    keys = ["R@20", "A@20", "ng-R@20"]
    assert [plain.compute()[key] for key in keys] == [0, 0, 100]
    assert [with_nms.compute()[key] for key in keys] == [100, 100, 100]
    with pytest.raises(InputError, match="rivalry is among 2 objects, but there are 3"):
        plain.update(**image, rivalry=rivalry_of(LABELS[:2], BOXES[:2]))
    with pytest.raises(InputError, match=r"labels and ious must have shapes"):
        RelationNMS().among(LABELS, BOXES)


def test_twins_follow_their_instances():
    relations = Relations.from_rows(3, [[2, 0, 0], [2, 1, 1]])
    relations.rivalry = rivalry_of(LABELS, BOXES)
    joined = Relations.cat([relations[[1, 2, 0]], relations.to("cpu")[1:]])
    assert np.argwhere(np.triu(joined.rivalry.are_twins, 1)).tolist() == [[0, 2]]
    spread = relations.rivalry.spread(np.array([0, 2, 3]), 4)
    assert np.argwhere(np.triu(spread.are_twins, 1)).tolist() == [[0, 2]]
    with pytest.raises(ValueError, match="differ in relation NMS"):
        Relations.cat([relations, Relations.from_rows(1, [])])


def test_a_hundred_boxes_of_one_object_need_no_table_of_pairs():
    pairs = all_pairs(100)
    scores = np.random.default_rng(0).random((len(pairs), 50), np.float32)
    rivalry = RelationNMS().among(np.zeros(100), np.ones((100, 100)))
    tracemalloc.start()
    predicates, best = rivalry.assign(pairs, scores)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sorted(predicates[best > 0]) == list(range(50))
    assert peak < len(pairs) ** 2 / 10
