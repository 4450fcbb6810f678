"""The importer, against the names and shapes of two checkpoints that were really published."""

import json

import pytest
import torch

from sgg_d2.checkpoint import importer
from sgg_d2.checkpoint.recognition import recognize
from sgg_d2.checkpoint.reference_keys import PREDICTOR
from sgg_d2.structures import Task

ANCHORS = {f"rpn.anchor_generator.cell_anchors.{level}" for level in range(5)}
# Running means that the reference saves, and that none of its predictions reads.
MEANS = {PREDICTOR + name for name in ("untreated_feat", "untreated_conv_spt", "avg_post_ctx")}
MEANS |= {PREDICTOR + "context_layer.untreated_obj_feat"}


class Fits(Exception):
    """Carries the keys that are read, and ends the import before it fills gigabytes."""


@pytest.mark.parametrize(("task", "count"), [(None, 555), (Task.SGDET, 637)])
def test_every_published_weight_has_its_place(real_data, monkeypatch, task, count):
    listed = json.loads((real_data / "published_run" / "checkpoint_keys.json").read_text())
    shapes = listed["detector"] | (listed["causal_motifs_relation_head"] if task else {})
    theirs = {key: torch.zeros(()).expand(shape) for key, shape in shapes.items()}
    check_fit = importer._check_fit

    def stop_after_checking(weights, expected):
        check_fit(weights, expected)
        raise Fits(expected)

    monkeypatch.setattr(importer, "_check_fit", stop_after_checking)
    with pytest.raises(Fits) as fits:
        importer._convert(recognize(theirs, task, ()), theirs, has_frequencies=False)
    (expected,) = fits.value.args
    left_over = theirs.keys() - expected.keys()
    assert len(theirs) == count
    assert left_over == ANCHORS | (MEANS if task else set())
