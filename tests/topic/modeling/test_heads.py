import pytest
import torch
from detectron2.utils.events import EventStorage
from torch.nn import functional as F

from sgg_d2 import InputError
from sgg_d2.topic.modeling.decoder import teacher_forcing
from sgg_d2.topic.modeling.features import pair_geometry
from sgg_d2.topic.modeling.head import draw_exactly
from sgg_d2.topic.modeling.layers import Memory
from sgg_d2.topic.modeling.meta_arch import inherit_relations
from sgg_d2.topic.modeling.ranking import INPUTS
from sgg_d2.topic.modeling.scan import ranking_loss, similarities
from sgg_d2.topic.structures import pad_sentences
from tests.topic.support import CAPTIONERS, IMPORTANCE, describe, random_input, tiny_model

MODELS = {
    **{name: ("captioner", *opts) for name, opts in CAPTIONERS.items()},
    "images only": ("captioner", "TOPIC.RELATION_WEIGHT", 0),
    **{name: ("importance", IMPORTANCE + "INPUT", name) for name in INPUTS},
    "labels": ("importance", IMPORTANCE + "SUPERVISION", "labels"),
    "no relations": (
        *("importance", "TOPIC.RELATION_WEIGHT", 0),
        *(IMPORTANCE + "ALL_PAIRS", True, IMPORTANCE + "TRAIN_UNION", True),
    ),
    "downstream": ("top_relations",),
}


def test_the_geometry_of_a_pair():
    subjects = torch.tensor([[0.0, 0, 8, 2], [0, 0, 2, 2]])
    objects = torch.tensor([[4.0, 0, 12, 8], [4, 6, 6, 8]])
    expected = [[1, 0.75, 2, 4, 1, 8 / 96], [2, 3, 1, 1, 1, 0]]
    torch.testing.assert_close(pair_geometry(subjects, objects), torch.tensor(expected))


def test_teacher_forcing_and_the_two_divisors():
    words = pad_sentences([[3, 4, 5], [6]], 6)
    inputs, targets = teacher_forcing(words)
    assert inputs.tolist() == [[0, 3, 4, 5], [0, 6, 0, 0]]
    assert targets.tolist() == [[3, 4, 5, 0], [6, 0, -1, -1]]
    captioner = tiny_model().head.captioner
    context = captioner.set_context(Memory.from_rows(torch.randn(5, 64), [2, 3]))
    logits = captioner.output(captioner.read(context, inputs)[0])
    total = F.cross_entropy(logits.mT, targets, ignore_index=-1, reduction="sum")
    torch.testing.assert_close(captioner.loss(context, words), total / 8)
    torch.testing.assert_close(captioner.loss(context, words, per_token=True), total / 6)


def test_five_captions_are_drawn_and_repeat_only_if_they_must():
    assert len(set(draw_exactly(7, 5).tolist())) == 5
    assert len(drawn := draw_exactly(3, 5).tolist()) == 5
    assert set(drawn) == {0, 1, 2}


@pytest.mark.parametrize("name", ["UpDown", "Transformer"])
def test_padding_changes_nothing(name):
    captioner = tiny_model(*MODELS[name]).head.captioner.eval()
    rows, tokens = torch.randn(7, 64), torch.tensor([[0, 3, 4]] * 2)

    def read(sizes):
        encoded = captioner.encode(Memory.from_rows(rows[: sum(sizes)], sizes))
        return captioner.read(captioner.set_context(encoded), tokens[: len(sizes)])

    (features, attention), (alone, attention_alone) = read([2, 5]), read([2])
    torch.testing.assert_close(features[0], alone[0])
    torch.testing.assert_close(attention[0], F.pad(attention_alone[0], (0, 3)))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sizes", [(4, 1, 3), (1,), (0,)])
def test_every_trained_weight_gets_a_gradient_whatever_the_batch_lacks(name, sizes):
    model = tiny_model(*MODELS[name]).train()
    batch = [random_input(size, seed, num_captions=2 - seed) for seed, size in enumerate(sizes)]
    batch[0]["top_relations"] = pad_sentences([[2, 3]] * (len(sizes) - 1), 6)
    for inputs in batch[1:]:
        inputs["top_relations"] = pad_sentences([], 6)
    sum(model(batch).values()).backward()
    trained = {key: x for key, x in model.named_parameters() if x.requires_grad}
    assert all(weight.grad.isfinite().all() for weight in trained.values())
    assert all(key.startswith("roi_heads.relation.") for key in trained)
    if MODELS[name][0] == "importance":
        parts = {key.split(".")[2] for key in trained}
        assert parts == ({"importance", "unions"} if name == "no relations" else {"importance"})


def test_lambda_weighs_the_relational_loss_alone():
    batch = [random_input(3)]
    low, high = (tiny_model("captioner", "TOPIC.RELATION_WEIGHT", x)(batch) for x in (0.5, 2))
    torch.testing.assert_close(high["loss_sentence"], 4 * low["loss_sentence"])
    torch.testing.assert_close(high["loss_caption"], low["loss_caption"])


@pytest.mark.parametrize("keeps_dropout", [False, True])
def test_the_frozen_captioner_has_dropout_only_if_asked(keeps_dropout):
    head = tiny_model("importance", IMPORTANCE + "KEEP_DROPOUT", keeps_dropout).train().head
    assert head.importance.training
    assert head.captioner.dropout.training == head.objects.training == keeps_dropout


def test_chunks_and_the_top_k_change_no_sentence():
    inputs = random_input(5)
    whole = describe(tiny_model("importance"), inputs)
    opts = ("MODEL.RELATION_HEAD.PAIRS_PER_CHUNK", 3, "TOPIC.TEST.DECODED_PAIRS", 4)
    top = describe(tiny_model("importance", *opts), inputs)
    assert top.pairs.tolist() == whole.pairs.tolist()
    assert (len(whole.sentences), top.sentences) == (20, whole.sentences[:4])
    assert top.log_likelihoods == pytest.approx(whole.log_likelihoods[:4], abs=1e-4)
    assert whole.importance.sum().item() == pytest.approx(1) == whole.pair_attention.sum().item()


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (("captioner", "TOPIC.CAPTIONER", "TriLSTM"), "only relational captions"),
        (("captioner", "TOPIC.CAPTIONER", "updown"), "unknown TOPIC.CAPTIONER 'updown'"),
        (("captioner", "TOPIC.RANKING", "product"), "needs a model with an importance head"),
        (("captioner", "TOPIC.BEAM_WIDTH", 0), "TOPIC.BEAM_WIDTH must be positive"),
        (("importance", "TOPIC.IMAGE_WEIGHT", 0), "if image captions were trained"),
        (("importance", "TOPIC.RELATION_WEIGHT", 0), "do not train the union features"),
        (("importance", IMPORTANCE + "TRAIN_UNION", True), "would change the relational captions"),
    ],
)
def test_settings_that_cannot_work_are_refused(opts, message):
    with pytest.raises(InputError, match=message):
        tiny_model(*opts)


def test_detected_pairs_inherit_a_relation_at_most_four_times():
    annotated = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    detected = torch.cat([annotated[[0, 0, 0, 1, 1]] + torch.rand(5, 4), annotated[2:] + 4])
    text = random_input(3)["text"]
    inherited = inherit_relations(text, annotated, detected)
    pairs = set(map(tuple, inherited.pairs.tolist()))
    assert len(pairs) == 4
    assert pairs < {(subject, object_) for subject in (0, 1, 2) for object_ in (3, 4)}
    assert inherited.sentences.tolist() == text.sentences[:1].tolist() * 4
    assert len(inherit_relations(text, annotated, detected[:0]).pairs) == 0


@pytest.mark.parametrize("pooling", ["mean", "logsumexp"])
def test_scan_agrees_with_its_formulas(pooling):
    regions, words = F.normalize(torch.randn(6, 8)), F.normalize(torch.randn(7, 8))
    found = similarities(
        Memory.from_rows(regions, [2, 4]), Memory.from_rows(words, [4, 3]), pooling
    )
    for row, text in enumerate(words.split([4, 3])):
        for column, image in enumerate(regions.split([2, 4])):
            fits = F.leaky_relu(image @ text.T, 0.1)
            weights = (9 * fits / (fits.norm(dim=1, keepdim=True) + 1e-8)).softmax(dim=0)
            cosines = F.cosine_similarity(text, weights.T @ image)
            expected = cosines.mean() if pooling == "mean" else (6 * cosines).exp().sum().log() / 6
            assert found[row, column].item() == pytest.approx(expected.item(), abs=1e-5)


def test_scan_learns_from_the_hardest_negatives_that_are_no_match():
    scores = torch.tensor([[0.5, 0.4, 0.6], [0.1, 0.9, 0.2], [0.0, 0.8, 0.3]])
    is_match = torch.eye(3, dtype=torch.bool)
    assert ranking_loss(scores, is_match, 0.2).item() == pytest.approx((0.3 + 0.7) + (0.1 + 0.5))
    is_match[0, 2] = True
    assert ranking_loss(scores, is_match, 0.2).item() == pytest.approx((0.1 + 0.7) + (0.1 + 0.1))
    with EventStorage():  # Two images with one caption have no negative.
        assert tiny_model("scan")([random_input(2), random_input(3)])["loss_matching"] == 0
