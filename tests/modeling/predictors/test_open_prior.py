"""The built-in model's checkpoint, tables and layout features."""

import math
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model
from detectron2.utils.file_io import PathManager
from torch.testing import assert_close

from sgg_d2 import SceneGraphPredictor, compat
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from sgg_d2.modeling.features.layout import CUES, layout_features


@pytest.fixture(scope="module")
def predictor():
    return SceneGraphPredictor.pretrained(opts=["MODEL.DEVICE", "cpu"])


@pytest.fixture(scope="module")
def knowledge(predictor):
    return predictor.model.roi_heads.relation.predictor.knowledge


def random_boxes(count, seed):
    corners, sides = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed)) * 100
    return torch.cat([corners, corners + sides + 1], dim=1)


def test_it_is_a_small_and_ordinary_checkpoint(predictor):
    compat.silence_file_telemetry()
    path = Path(PathManager.get_local_path(BUILT_IN_WEIGHTS))
    assert path.stat().st_size <= 3_000_000
    assert torch.load(path, weights_only=True)["sgg_d2"]["format_version"] == 1
    model = build_model(predictor.cfg)
    DetectionCheckpointer(model).load(str(path))
    assert_close(model.state_dict(), predictor.model.state_dict(), atol=0, rtol=0)


def test_it_understands_all_of_its_default_names(predictor, knowledge):
    assert all(map(knowledge.anchors_of, predictor.vocabulary.classes))
    assert all(map(knowledge.lexicon.supports, predictor.vocabulary.predicates))


def test_a_rare_word_is_a_mix_of_anchors_and_a_placeholder_is_unknown(knowledge):
    mix = knowledge.anchors_of("anorak")
    assert mix.keys() & {"jacket", "coat", "raincoat"}
    assert sum(mix.values()) == pytest.approx(1, abs=0.01)
    assert knowledge.anchors_of("class 7") == {}


def test_rates_are_the_damped_mix_of_a_dense_table(knowledge):
    kinds = knowledge.kinds_of(["man", "anorak", "horse", "zxqv"])
    table = torch.zeros(kinds.shape[1], len(knowledge.floors), kinds.shape[1])
    table[tuple(knowledge.triplets.T.long())] = knowledge.rates
    mixed = torch.einsum("sa,aqb,ob->soq", kinds, table, kinds)
    damped = mixed * (mixed.sum(dim=2, keepdim=True) / 0.02) ** -knowledge.damping
    assert_close(knowledge.rates_between(kinds), damped.nan_to_num() + knowledge.floors)


def test_a_batch_holds_only_the_rates_within_each_image(knowledge):
    kinds = knowledge.kinds_of(["man", "anorak", "horse", "hat"])
    labels = torch.tensor([2, 0, 2, 3, 1, 0])
    rates, places = knowledge.rates_within_images(kinds, labels.split([3, 0, 3]))
    assert len(rates) == 2**2 + 3**2
    for image in (slice(3), slice(3, 6)):
        expected = knowledge.rates_between(kinds[labels[image]])
        assert_close(rates[places[image, :1] + places[image, 1]], expected)


def test_layout_features_of_a_worked_example():
    # A 20 x 20 box, of which the lower quarter lies on a 100 x 50 one.
    small, large = torch.tensor([[40.0, 15, 60, 35]]), torch.tensor([[0.0, 30, 100, 80]])
    features = layout_features(small, large)[0].tolist()
    overlaps = [100 / 400, 100 / 5000, 100 / 5300, 1, 5000 / 6500]
    assert features[:5] == pytest.approx([2 * x for x in overlaps])
    assert features[5:9] == pytest.approx([math.log(x) for x in (20 / 100, 20 / 50, 1, 2)])
    assert features[9:13] == pytest.approx([math.asinh(2 * x) for x in (0, 0, -30 / 20, -30 / 50)])


def test_layout_features_ignore_scale_place_and_mirroring():
    pairs = random_boxes(200, 0), random_boxes(200, 1)
    for change in (
        lambda boxes: boxes / 640,
        lambda boxes: boxes + 300,
        lambda boxes: boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]),
    ):
        changed = layout_features(*map(change, pairs))
        assert_close(changed, layout_features(*pairs), atol=2e-3, rtol=0)


def test_boxes_without_extent_give_finite_cues(knowledge):
    boxes = torch.tensor([[5.0, 5, 5, 5], [5, 5, 5, 9], [0, 0, 1e6, 1e6]])
    first, second = boxes[torch.cartesian_prod(*[torch.arange(3)] * 2)].unbind(dim=1)
    assert knowledge.likelihood_ratios(knowledge.cues(first, second)).isfinite().all()


def test_one_of_two_objects_is_the_closer_one(knowledge):
    first, second = random_boxes(50, 2), random_boxes(50, 3)
    cues = knowledge.cues(first, second)
    assert_close(cues[:, :, CUES.index("closer")].exp().sum(dim=1), torch.ones(50))
    assert_close(knowledge.cues(second, first), cues.flip(1))
