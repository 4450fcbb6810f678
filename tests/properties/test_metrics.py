"""The metrics against plain loops that follow docs/metrics.md, and against pycocotools."""

import math
from fractions import Fraction
from itertools import product
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg_d2.evaluation import DetectionAP, SceneGraphRecall
from tests.properties.strategies import below, boxes, quick, relations

CLASSES, PREDICATES = 2, 3
ZERO_SHOT = {(0, 1, 1), (1, 0, 0), (0, 0, 0)}
TASKS = ("predcls", "sgcls", "sgdet")


@st.composite
def images(draw, task):
    """Scores are eighths, whose products are exact and often tie."""
    random = np.random.default_rng(draw(below(2**16)))

    def objects(count):
        corners = random.integers(3, size=(count, 2))
        corners = np.hstack([corners, corners + random.integers(1, 5, size=(count, 2))])
        return corners.tolist(), random.integers(CLASSES, size=count).tolist()

    sizes = st.sampled_from([0, 1, 2, 3, 6, 12, 23])  # The larger have over 100 and 400 pairs.
    gt_boxes, gt_labels = objects(draw(sizes))
    pred_boxes, pred_labels = objects(draw(sizes) if task == "sgdet" else len(gt_boxes))
    every_pair = np.array(list(product(range(len(pred_boxes)), repeat=2))).reshape(-1, 2)
    pairs = random.permutation(every_pair)[: draw(st.sampled_from([None, None, 30, 1, 0]))]
    return {
        "gt_boxes": gt_boxes,
        "gt_labels": gt_labels,
        "gt_relations": draw(relations(len(gt_boxes), PREDICATES, 30)),
        "pred_boxes": pred_boxes if task == "sgdet" else gt_boxes,
        "pred_labels": pred_labels,
        "pred_scores": (random.integers(1, 9, size=len(pred_boxes)) / 8).tolist(),
        "pred_pairs": pairs.tolist(),
        "pred_predicate_scores": (random.integers(12, size=(len(pairs), PREDICATES)) / 8).tolist(),
    }


def overlap(first, second):
    a, b = (
        set(product(range(x1, x2 + 1), range(y1, y2 + 1))) for x1, y1, x2, y2 in (first, second)
    )
    return Fraction(len(a & b), len(a | b))


def naive_ranks(image, task, ranking):
    """For each annotated relation, the first rank at which it is found."""
    gt = list(zip(image["gt_boxes"], image["gt_labels"], strict=True))
    pred = list(zip(image["pred_boxes"], image["pred_labels"], strict=True))
    pred, sure = (gt, [1] * len(gt)) if task == "predcls" else (pred, image["pred_scores"])
    annotated = [row[:2] for row in image["gt_relations"]]
    candidates = []
    for (s, o), scores in zip(image["pred_pairs"], image["pred_predicate_scores"], strict=True):
        if ranking != "A" or [s, o] in annotated:
            offered = range(PREDICATES) if ranking == "ng-" else [scores.index(max(scores))]
            candidates += [(-scores[p] * sure[s] * sure[o], s, o, p) for p in offered]

    def fits(mine, theirs):
        return mine[1] == theirs[1] and overlap(mine[0], theirs[0]) >= Fraction(1, 2)

    best = list(enumerate(sorted(candidates)[:100], start=1))
    return [
        min(
            (
                rank
                for rank, (_, s, o, p) in best
                if p == predicate and fits(pred[s], gt[subject]) and fits(pred[o], gt[object_])
            ),
            default=math.inf,
        )
        for subject, object_, predicate in image["gt_relations"]
    ]


def mean_over_images(found, keep, if_none):
    """`found` has, for each image, the labels of each triplet and whether it was found."""
    hits = [[hit for triplet, hit in image if keep(triplet)] for image in found]
    return 100 * fmean(map(fmean, filter(None, hits))) if any(hits) else if_none


def naive_figures(data, task):
    triplets = [
        [(x["gt_labels"][s], p, x["gt_labels"][o]) for s, o, p in x["gt_relations"]] for x in data
    ]
    figures = {}
    for ranking in ("", "ng-", "A"):
        ranks = [naive_ranks(image, task, ranking) for image in data]
        for k in (20, 50, 100):
            found = [
                [(triplet, rank <= k) for triplet, rank in zip(*image, strict=True)]
                for image in zip(triplets, ranks, strict=True)
            ]
            if ranking == "A":
                pooled = [[each for image in found for each in image]]
                figures[f"A@{k}"] = mean_over_images(pooled, bool, math.nan)
                continue
            recall = mean_over_images(found, bool, math.nan)
            absent = 0 if any(found) else math.nan
            mean = fmean(
                mean_over_images(found, lambda triplet, p=p: triplet[1] == p, absent)
                for p in range(PREDICATES)
            )
            figures |= {
                f"{ranking}R@{k}": recall,
                f"{ranking}mR@{k}": mean,
                f"{ranking}zR@{k}": mean_over_images(found, ZERO_SHOT.__contains__, math.nan),
                f"{ranking}F@{k}": 2 * recall * mean / (recall + mean) if recall + mean else 0,
            }
    return {key: x for key, x in figures.items() if task != "sgdet" or not key.startswith("A")}


@pytest.mark.parametrize("task", TASKS)
@quick(60)
@given(st.data())
def test_recalls_equal_the_naive_ones_however_the_images_are_shared(task, drawn):
    data = drawn.draw(st.lists(images(task), min_size=1, max_size=3))
    shares = [SceneGraphRecall(PREDICATES, task, ZERO_SHOT) for _ in range(2)]
    for image in data:
        shares[drawn.draw(below(2))].update(**image)
    shares[0].merge(shares[1])
    assert shares[0].compute() == pytest.approx(naive_figures(data, task), abs=1e-9, nan_ok=True)


def coco_figures(data):
    def as_coco(side):
        rows = [(number, *row) for number, image in enumerate(data) for row in image[side]]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": number} for number in range(len(data))],
            "categories": [{"id": label} for label in range(CLASSES)],
            "annotations": [
                {"id": key, "image_id": image, "category_id": label, "score": score}
                | {"bbox": [x1, y1, x2 - x1 + 1, y2 - y1 + 1], "area": 1, "iscrowd": 0}
                for key, (image, (x1, y1, x2, y2), label, score) in enumerate(rows, start=1)
            ],
        }
        coco.createIndex()
        return coco

    evaluation = COCOeval(as_coco(0), as_coco(1), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, 2]], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = np.ma.masked_less(evaluation.eval["precision"], 0)  # Classes that are absent.
    return {"AP50": 100 * precision[0].mean(), "AP": 100 * precision.mean()}


OBJECTS = st.tuples(boxes(2, 4, 2), below(CLASSES), st.sampled_from([0.25, 0.5, 1]))
# The last kind of image has more detections of one class than are counted.
DETECTIONS = st.lists(OBJECTS, max_size=8) | st.builds(
    lambda one, others: [one] * 99 + others, OBJECTS, st.lists(OBJECTS, max_size=8)
)


@quick(100)
@given(
    st.lists(
        st.tuples(st.lists(OBJECTS, min_size=1, max_size=6), DETECTIONS), min_size=1, max_size=3
    )
)
def test_box_ap_equals_that_of_pycocotools(data):
    metric = DetectionAP(CLASSES)
    for gt, pred in data:
        metric.update(
            *([x[i] for x in gt] for i in (0, 1)), *([x[i] for x in pred] for i in (0, 1, 2))
        )
    assert metric.compute() == pytest.approx(coco_figures(data), abs=1e-9)
