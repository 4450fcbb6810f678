"""The tools that fit and measure the built-in model, on real annotations."""

import pytest
import torch

from sgg_d2 import SceneGraphPredictor
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from tests.support import RIDER_BOXES, RIDER_LABELS, from_hub
from tools.open_prior import fit, measure, words


def knowledge_of(predictor):
    return predictor.model.roi_heads.relation.predictor.knowledge


@pytest.mark.slow
def test_a_quick_fit_gives_the_shipped_tables_from_the_permitted_files(real_data, tmp_path):
    from_hub(words.ENCODER)
    permitted = ["vg150/triplet_counts.tsv", "vg_geometry/relations.jsonl", "depth_order/val.jsonl"]
    for name in [*permitted, "vcoco/train.jsonl", "vcoco/val.jsonl"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(real_data / name)
    fit.fit(tmp_path, tmp_path / "quick.pth", words=["anorak"], steps=200)

    quick = SceneGraphPredictor.from_checkpoint(tmp_path / "quick.pth")
    shipped = SceneGraphPredictor.pretrained()
    assert quick.vocabulary == shipped.vocabulary
    assert ("man", "riding", "horse") in quick(None, RIDER_BOXES, RIDER_LABELS).triplets()
    quick, shipped = knowledge_of(quick), knowledge_of(shipped)
    assert quick.lexicon.concepts == shipped.lexicon.concepts
    assert quick.anchors_of("anorak") == pytest.approx(shipped.anchors_of("anorak"), abs=0.02)
    for table in ("anchor_kinds", "triplets", "rates", "floors", "cue_powers", "log_weights"):
        torch.testing.assert_close(
            getattr(quick, table), getattr(shipped, table), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(("name", "least"), [("vrd", (46, 9.5)), ("robot", (32, 19))])
def test_recall_on_the_data_that_choices_are_made_on(real_data, name, least):
    dataset = measure.load(real_data, measure.SOURCES["val"][name])
    recalls = measure.measure(BUILT_IN_WEIGHTS, dataset).recalls
    assert recalls["R@50"] >= least[0]
    assert recalls["mR@50"] >= least[1]
