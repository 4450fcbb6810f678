"""Each method against its definition, worked out with plain numbers."""

from collections import Counter
from itertools import islice
from math import log

import numpy as np
import pytest
import torch

from sgg_d2 import InputError
from sgg_d2.data.loading import TrainLoader
from sgg_d2.debias import (
    PCPL,
    STL,
    CertaintyDistillation,
    ClassBalanced,
    Focal,
    Resample,
    Reweight,
    SoftBackground,
    TrainingMethods,
    TrainingPairs,
    UniformDistillation,
)
from sgg_d2.structures.statistics import TripletCounts

# Two predicates, then background.
PROBABILITIES = torch.tensor([[0.5, 0.2, 0.3], [0.6, 0.1, 0.3], [0.1, 0.1, 0.8], [0.3, 0.1, 0.6]])
LABELS = torch.tensor([0, 1, 2, 2])
FEATURES = torch.tensor([[1.0, 0], [0, 2], [1, 1], [3, 1]])
SURPRISES = [-log(0.5), -log(0.1), -log(0.8), -log(0.6)]
OBJECT_LABELS = torch.tensor([[0, 1], [0, 1], [0, 1], [1, 0]])
# Rows of subject, predicate and object. Nothing is annotated from class 1 to class 0.
TRIPLETS = TripletCounts(np.array([[0, 0, 1], [0, 0, 2], [0, 1, 1]]), np.array([24, 10, 6]))


def batch(rows=slice(None)):
    logits = PROBABILITIES[rows].log().requires_grad_()
    return TrainingPairs(logits, LABELS[rows], FEATURES[rows], object_labels=OBJECT_LABELS[rows])


def losses(method, **options):
    return {name: loss.item() for name, loss in method.losses(batch(**options)).items()}


def started(method, num_pairs=200):
    method.start_from_data(TRIPLETS, num_pairs)
    return method


def taught_stl():
    stl = STL(2)
    stl.learn_from(lambda *_: torch.tensor([[0.2, 0.1, 0.7]]).log(), torch.tensor([0.5, 0.1, 1]))
    return stl


def test_reweight_has_the_references_weights_on_vg150():
    method = Reweight(3)
    on, flying_in = 196_495, 30
    method.start_from(torch.tensor([on, flying_in, 622_705.0 - on - flying_in]), 0)
    assert method.weights[[0, 1, 3]].tolist() == pytest.approx(
        [2.2559e-3, 0.18257, 7.3164e-4], 1e-4
    )


def test_reweight_is_a_weighted_mean():
    method = Reweight(2)
    method.start_from(torch.tensor([11.0, 1]), 0)
    expected = np.average(SURPRISES, weights=[11**-0.5, 1, 1 / 6, 1 / 6])
    assert losses(method) == {"loss_predicate": pytest.approx(expected)}


def test_class_balanced_is_a_mean_weighted_by_effective_numbers():
    weights = [1 / sum(0.99**i for i in range(count)) for count in (34, 6, 160, 160)]
    expected = np.average(SURPRISES, weights=weights)
    assert losses(started(ClassBalanced(2, 0.99))) == {"loss_predicate": pytest.approx(expected)}
    plain = losses(started(ClassBalanced(2, 0)))
    assert plain["loss_predicate"] == pytest.approx(np.mean(SURPRISES))


def test_class_balanced_weights_at_the_extremes():
    on, _, never, background = started(ClassBalanced(3), 10**7).weights.tolist()
    assert [on, never, background] == pytest.approx([0.001 / (1 - 0.999**34), 1, 0.001])
    # There are more annotations than pairs.
    assert started(ClassBalanced(3), 30).weights[3] == on


def test_soft_background_equals_the_worked_example():
    adjusted = PROBABILITIES.numpy() * np.sqrt([34 / 200, 6 / 200, 160 / 200])
    surprises = -np.log(adjusted / adjusted.sum(axis=1, keepdims=True))
    given = 0.4 * 30 / (30 + 10)
    expected = [
        1.5 * surprises[0, 0],
        1.5 * surprises[1, 1],
        0.25 * surprises[2] @ [given * 24 / 30, given * 6 / 30, 1 - given],
        0.25 * surprises[3, 2],
    ]
    assert losses(started(SoftBackground(2, 3))) == {
        "loss_predicate": pytest.approx(np.mean(expected))
    }


def test_soft_background_holds_only_the_triplets_that_were_seen():
    method, last = SoftBackground(1_000, 25_000), 24_999
    triplets = np.array([[last, 999, last]], np.int32)
    method.start_from_data(TripletCounts(triplets, np.array([10])), 100)
    assert sum(buffer.numel() for buffer in method.buffers()) < 1_010
    # The second pair's objects are background, as a detection may be.
    targets = method.soft_targets(torch.tensor([[last, last], [last + 1, last + 1]]))
    torch.testing.assert_close(targets[:, -2:], torch.tensor([[0.2, 0.8], [0, 1]]))
    assert not targets[:, :-2].any()


def test_focal_equals_the_worked_example():
    factors = [0.25 * 0.5**2, 0.25 * 0.9**2, 0.75 * 0.2**2, 0.75 * 0.4**2]
    assert losses(Focal(2))["loss_predicate"] == pytest.approx(np.dot(factors, SURPRISES) / 4)
    assert losses(Focal(2, 0.5, 0))["loss_predicate"] == pytest.approx(np.mean(SURPRISES) / 2)


def test_focal_has_a_gradient_through_its_factor():
    def loss(logits):
        return Focal(2).losses(TrainingPairs(logits, LABELS, FEATURES))["loss_predicate"]

    assert torch.autograd.gradcheck(loss, PROBABILITIES.double().log().requires_grad_())


def test_resample_draws_images_by_the_rarity_of_their_relations():
    records = [{"relations": [[0, 1, p] for p in predicates]} for predicates in ([0], [0, 1], [1])]
    weights = Resample.weigh_images(records, torch.tensor([10.0, 2]))
    assert weights.tolist() == pytest.approx([0.1, 0.3, 0.5])
    numbered = [{"number": number} for number in range(3)]
    loader = TrainLoader(numbered, dict, total_batch_size=30, seed=0, weights=weights.numpy())
    drawn = Counter(x["number"] for images in islice(loader, 60) for x in images)
    assert [drawn[x] / 1800 for x in range(3)] == pytest.approx([1 / 9, 3 / 9, 5 / 9], abs=0.03)


def test_resample_prefers_stored_weights():
    records = [{"relations": [[0, 1, 0]], "anti_prop": weight} for weight in (0.2, 0.9)]
    assert Resample.weigh_images(records, torch.ones(1)).tolist() == [0.2, 0.9]


def test_pcpl_equals_the_worked_example():
    method = PCPL(2, 2)
    method.centers.copy_(torch.tensor([[0.0, 0], [3, 0], [0, 4]]))  # Mean distances: 7, 8, 9 / 3.
    weights = [(gap + 0.09) / (2 / 3) for gap in (0, 1 / 3, 2 / 3)]
    assert method.weights.tolist() == pytest.approx(weights, rel=1e-5)
    expected = np.average(SURPRISES, weights=[*weights, weights[2]])
    assert losses(method)["loss_predicate"] == pytest.approx(expected, rel=1e-5)

    method.update(method.observe(batch(slice(1, 4))))
    moved = [[0, 0], [3 - 0.5 * 3 / 2, 0.5 * 2 / 2], [0.5 * 4 / 3, 4 - 0.5 * 6 / 3]]
    torch.testing.assert_close(method.centers, torch.tensor(moved))


def test_stl_equals_the_worked_example():
    soft_labels = np.array([0.2 * 1, 0.1 * 9, 0.7]) / 1.8
    assert losses(taught_stl()) == pytest.approx(
        {
            "loss_predicate": np.mean(SURPRISES[:2]),
            "loss_soft_labels": -(np.log(PROBABILITIES[2:].numpy()) @ soft_labels).mean(),
        }
    )


@pytest.mark.parametrize("kind", [UniformDistillation, CertaintyDistillation])
def test_distillation_equals_its_formula(kind):
    method = kind(2, 2)
    method.classifier.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})

    def soften(scores):
        return scores ** (1 / 1.5) / (scores ** (1 / 1.5)).sum(axis=1, keepdims=True)

    taught, learnt = soften(np.exp(FEATURES[2:].numpy())), soften(PROBABILITIES[2:, :2].numpy())
    certainty = 1 + (taught * np.log2(taught)).sum(axis=1)
    divergence = np.average(
        (taught * np.log(taught / learnt)).sum(axis=1),
        weights=certainty if kind is CertaintyDistillation else None,
    )
    assert losses(method) == pytest.approx(
        {
            "loss_second_learner": (log(1 + np.e**-1) + log(1 + np.e**-2)) / 2,
            "loss_distillation": 0.1 * 1.5**2 * divergence,
        },
        rel=1e-4,
    )
    method.losses(batch())["loss_distillation"].backward()
    assert method.classifier.weight.grad is None


@pytest.mark.parametrize("rows", [slice(0, 0), slice(0, 2), slice(2, 4)])
def test_a_batch_without_one_kind_of_pair_has_finite_losses_and_gradients(rows):
    for method in (
        *(Reweight(2), Focal(2), PCPL(2, 2), taught_stl(), CertaintyDistillation(2, 2)),
        *(started(ClassBalanced(2)), started(SoftBackground(2, 3)), SoftBackground(2, 3)),
    ):
        pairs = batch(rows)
        total = sum(TrainingMethods({method.name: method}).losses(pairs).values())
        total.backward()
        assert total.isfinite()
        assert pairs.logits.grad.isfinite().all()


def test_two_methods_cannot_both_replace_the_loss():
    with pytest.raises(InputError, match="'focal' and another method both set loss_predicate"):
        TrainingMethods({"reweight": Reweight(2), "focal": Focal(2)}).losses(batch())
