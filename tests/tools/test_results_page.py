"""The figures and the page of `tools/results_page.py`."""

from pathlib import Path

import numpy as np
import pytest

from sgg_d2.structures.scored_image import ScoredImage
from tools.results_page import TRAINING_SPLITS, fill, triplet_precision


def image(relations, scores):
    """Two objects, whose two pairs have these scores for two predicates."""
    boxes, labels = np.zeros((2, 4)), np.zeros(2, int)
    objects = boxes, labels, np.ones(2)
    by_name = {"biased": np.pad(scores, ((0, 0), (0, 1)))}
    return ScoredImage(
        boxes, labels, np.array(relations), *objects, np.array([[0, 1], [1, 0]]), by_name
    )


def test_precision_of_a_worked_example_and_of_a_resample():
    images = [
        image([[0, 1, 0], [0, 1, 1]], [[0.9, 0.4], [0.8, 0.1]]),
        image([[1, 0, 0]], [[0.2, 0.6], [0.7, 0.3]]),
    ]
    figures = triplet_precision(images, np.array([[1.0, 1], [0, 2]]))
    # Predicate 0 is right at ranks 1 and 3, and predicate 1 at rank 2. Of 4 likely triplets 2 are
    # right, and 3 are annotated. The resample has only the second image, and so one predicate.
    assert figures["mAP"] == pytest.approx([100 * ((1 + 2 / 3) / 2 + 1 / 2) / 2, 100])
    assert figures["F1"] == pytest.approx([100 * 4 / 7, 100 * 2 / 3])


def test_the_page_has_a_place_for_every_table_and_keeps_its_prose():
    page = (Path(__file__).parents[2] / "docs" / "results.md").read_text()
    names = ["predicate", "detection", *list(TRAINING_SPLITS)[1:]]
    filled = fill(page, {name: f"| {name} |" for name in names})
    assert all(f"<!-- {name} -->\n\n| {name} |\n\n<!-- end -->" in filled for name in names)
    prose = [[x for x in text.splitlines() if not x.startswith("|")] for text in (page, filled)]
    assert prose[0] == prose[1]
