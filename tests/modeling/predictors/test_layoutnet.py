"""LayoutNet, the arrangement of boxes that it reads, and the multi-label loss."""

import math

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from sgg_d2 import InputError, model_zoo
from sgg_d2.debias import DLFE, PairPredictions, TrainingMethod, TrainingPairs, registered
from sgg_d2.debias.base import multi_label_loss, predicate_probabilities
from sgg_d2.modeling.features.arrangement import OBJECT_INPUTS, PAIR_INPUTS, Arrangement
from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.modeling.relation.sampling import PairSampler
from sgg_d2.structures.instances import Relations
from tests.support import (
    HEAD,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    tiny_model,
)


def layout_net(*opts):
    sizes = "MODEL.ROI_HEADS.NUM_CLASSES", 5, HEAD + "NUM_PREDICATES", 4, HEAD + "HIDDEN_DIM", 16
    torch.manual_seed(0)
    return build_model(model_zoo.get_config("custom/boxes_only", opts=[*sizes, *opts]))


def test_rivals_share_an_objects_affinity():
    # A man, a shirt within his box, another shirt beside him, and a hat that covers him exactly.
    boxes = torch.tensor([[0, 0, 10, 20], [0, 0, 10, 10], [29, 9, 39, 19], [0, 0, 10, 20]])
    arrangement = Arrangement(boxes, torch.tensor([0, 1, 1, 2]), [4])
    side = math.sqrt(40 * 21)
    affinities = [1 + 0.5 - 5 / side, -math.hypot(29, 4) / side, 2]
    near, far, hat = (math.exp(3 * affinity) for affinity in affinities)
    inputs = arrangement.pair_inputs(torch.tensor([0, 0, 0]), torch.tensor([1, 2, 3]))
    among_alike = torch.tensor([near / (near + far), far / (near + far), 1])
    among_all = torch.tensor([near, far, hat]) / (near + far + hat)
    assert inputs.shape == (3, PAIR_INPUTS)
    torch.testing.assert_close(inputs[:, -4], (among_alike + 1e-3).log() / 2)
    torch.testing.assert_close(inputs[:, -3], (among_all + 1e-3).log() / 2 + 1)
    reverse = arrangement.pair_inputs(torch.tensor([1, 2, 3]), torch.tensor([0, 0, 0]))
    torch.testing.assert_close(reverse[:, -2:], inputs[:, -4:-2])
    assert arrangement.object_inputs.shape == (4, OBJECT_INPUTS)
    assert arrangement.object_inputs[:, -2].exp().round().tolist() == [1, 2, 2, 1]


def test_the_arrangement_is_the_same_anywhere_and_finite_for_any_boxes():
    boxes = torch.tensor([[5.0, 5, 5, 5], [5, 5, 5, 5], [0, 0, 9000, 1], [3, 2, 8, 7]])
    labels, pairs = torch.tensor([0, 0, 1, 2]), torch.cartesian_prod(*[torch.arange(4)] * 2)
    here, there = (Arrangement(boxes + shift, labels, [4]) for shift in (0, 1000))
    assert here.pair_inputs(*pairs.T).isfinite().all()
    torch.testing.assert_close(here.pair_inputs(*pairs.T), there.pair_inputs(*pairs.T))
    torch.testing.assert_close(here.object_inputs, there.object_inputs)


def test_a_graph_depends_on_neither_batch_nor_chunks_nor_the_order_of_boxes(monkeypatch):
    model = layout_net()
    inputs = [as_test_input(model, random_input(count, seed=count)) for count in (4, 0, 1, 5)]
    together = predict(model, inputs)
    model.roi_heads.relation.pairs_per_chunk = 3
    monkeypatch.setattr("sgg_d2.modeling.features.arrangement._PARTNERS_AT_ONCE", 10)
    for instances, image in zip(together, inputs, strict=True):
        assert_same_graph(instances, predict(model, [image])[0])
    backwards = {"given_objects": inputs[0]["given_objects"][torch.tensor([3, 2, 1, 0])]}
    assert torch.equal(
        3 - predict(model, [backwards])[0].relations.pairs, together[0].relations.pairs
    )


def test_each_network_learns_alone():
    """What one network is taught must not depend on what the others say."""
    gradients = []
    for change in (0, 5):
        model = layout_net()
        classifier = model.roi_heads.relation.predictor.classifier
        classifier.bias.data[1:, :, 0] += change
        sum(model([random_input(5)]).values()).backward()
        gradients.append(classifier.weight.grad)
    torch.testing.assert_close(gradients[0][0], gradients[1][0])
    assert not torch.allclose(gradients[0][1], gradients[1][1])


@pytest.mark.parametrize(
    "method",
    [None, *(x for x, kind in registered(TrainingMethod).items() if not kind.needs_our_trainer)],
)
def test_every_weight_gets_a_finite_gradient_under_every_method(method):
    model = layout_net("MODEL.DEBIAS.TRAINING", [method] if method else [])
    with torch.autocast("cpu", torch.bfloat16):
        losses = model([random_input(count, seed=count) for count in (4, 0, 1, 3)])
    sum(losses.values()).backward()
    assert all(x.grad.isfinite().all() and x.grad.any() for x in model.parameters())


def test_it_keeps_a_detectors_labels_and_refuses_sgcls_without_one():
    model = tiny_model("sgdet", HEAD + "PREDICTOR", "LayoutNet")
    assert sum(model([random_input(4)]).values()).isfinite()
    (graph,) = predict(model, [as_test_input(model, random_input(4))])
    assert len(graph.relations.pairs) == len(graph) * (len(graph) - 1) > 0
    with pytest.raises(InputError, match=r"names no objects.*custom/sgcls_dinov2"):
        layout_net(HEAD + "TASK", "sgcls")


def test_multi_label_probabilities_loss_and_label_frequencies():
    logits = torch.tensor([[8.0, 2, 2], [1, 3, 1]]).log()  # Odds of 4 and 1, and of 1 and 3.
    expected = torch.tensor([[0.8, 0.5, 0.2 * 0.5], [0.5, 0.75, 0.5 * 0.25]])
    torch.testing.assert_close(predicate_probabilities(logits, is_multi_label=True), expected)
    is_true = torch.tensor([[True, True], [False, True]])
    loss = multi_label_loss(logits, is_true)
    assert loss.item() == pytest.approx(-math.log(0.8 * 0.5 * 0.5 * 0.75) / 2)

    dlfe = DLFE(2, momentum=1.0)
    dlfe.update(
        dlfe.observe(TrainingPairs(logits, torch.tensor([0, 1]), logits, all_labels=is_true))
    )
    assert dlfe.label_frequencies.tolist() == pytest.approx([0.8, (0.5 + 0.75) / 2, 1])


def test_a_pair_gets_all_its_predicates_also_where_detections_stand_for_it():
    relations = Relations.from_rows(3, [[0, 1, 0], [0, 1, 2], [0, 1, 2], [2, 1, 1]])
    sampler = PairSampler(num_predicates=3)

    def labelled(sample):
        rows, predicates = sample.all_labels(relations, 3).nonzero().T
        return sorted(torch.column_stack([sample.pairs[rows], predicates]).tolist())

    assert labelled(sampler.sample_given(relations)) == [[0, 1, 0], [0, 1, 2], [2, 1, 1]]
    # Detections 1 and 3 show object 0, detection 0 object 1, and nothing shows object 2.
    quality = torch.tensor([[0, 0.9, 0, 0.8], [0.7, 0, 0, 0], [0, 0, 0, 0]])
    sample = sampler.sample_detected(relations, quality, quality.any(dim=0))
    assert labelled(sample) == [[1, 0, 0], [1, 0, 2], [3, 0, 0], [3, 0, 2]]


@pytest.mark.parametrize(("is_multi_label", "expected"), [(False, 0.5), (True, 1.0)])
def test_only_a_multi_label_model_learns_that_two_predicates_both_hold(is_multi_label, expected):
    model = layout_net(HEAD + "MULTI_LABEL", is_multi_label, HEAD + "FEATURE_DROPOUT", 0.0)
    boxes = Boxes(torch.tensor([[10.0, 0, 30, 30], [0, 20, 50, 60]]))
    instances = Instances((64, 64), gt_boxes=boxes, gt_classes=torch.tensor([0, 1]))
    instances.relations = Relations.from_rows(2, [[0, 1, 1], [0, 1, 3]])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        sum(model([{"instances": instances}] * 4).values()).backward()
        optimizer.step()
    (graph,) = predict(model, [{"given_objects": model.roi_heads.reveal(instances)}])
    assert torch.equal(graph.relations.pairs, all_pairs(2, "cpu"))
    scores = graph.relations.predicate_scores["biased"][0, :-1]
    assert scores.tolist() == pytest.approx([0, expected, 0, expected], abs=0.2)


def test_multi_label_refuses_a_method_that_is_made_for_a_softmax():
    with pytest.raises(InputError, match=r"focal changes the loss .*MULTI_LABEL"):
        layout_net(HEAD + "MULTI_LABEL", True, "MODEL.DEBIAS.TRAINING", ["focal"])


def test_its_logit_adjustment_blends_linearly_up_to_full_strength():
    scoring = layout_net().roi_heads.relation.scorings["logit-adjust"]
    scoring.start_from(
        torch.tensor([9.0, 4, 3, 0]), num_images=1
    )  # 10, 5, 4 and 1 have a mean of 5.
    pairs = PairPredictions.from_probabilities(torch.full((1, 5), 0.2))
    for strength, factors in {
        0: [1, 1, 1, 1, 1],
        0.5: [0.75, 1, 1.125, 3, 1],
        1: [0.1, 0.2, 0.25, 1, 1],
        2: [0.01, 0.04, 0.0625, 1, 1],
    }.items():
        assert (scoring.score(pairs, strength)[0] / 0.2).tolist() == pytest.approx(factors, 1e-5)
