"""MOTIFS against its formulas, written out the slow way."""

import numpy as np
import pytest
import torch

from sgg_d2.layers.boxes import ContinuousBoxes, draw_masks, encode_boxes
from sgg_d2.modeling.predictors import DataPrior
from sgg_d2.structures import Vocabulary
from tests.support import HEAD, as_test_input, predict, random_input, scores_by_pair, tiny_model


def test_box_encoding():
    encoded = encode_boxes(torch.tensor([[10.0, 20, 30, 60]]), (80, 100), ContinuousBoxes())
    assert encoded[0].tolist() == pytest.approx([0.2, 0.5, 0.2, 0.5, 0.1, 0.25, 0.3, 0.75, 0.1])


def test_masks_cover_the_whole_image_and_round_outwards():
    expected = torch.zeros(27, 27)
    expected[5:9, 1:5] = 1  # x from 1.5 to 3.1 cells, y from 5 to 7.5.
    assert torch.equal(draw_masks(torch.tensor([[6.0, 10, 12.4, 15]]), (54, 108), 27)[0], expected)


def bi_lstm(encoder, inputs, order):
    return encoder.output(encoder.lstm(inputs[order])[0])[order.argsort()]


def decode(decoder, inputs, order):
    state = memory = torch.zeros(decoder.from_state.in_features)
    previous, logits = 0, {}
    for i in order.tolist():
        a = decoder.from_input(torch.cat([inputs[i], decoder.embedding.weight[previous]])).chunk(6)
        s = decoder.from_state(state).chunk(5)
        write, keep, _, read, highway = (torch.sigmoid(a[k] + s[k]) for k in range(5))
        memory = write * torch.tanh(a[2] + s[2]) + keep * memory
        state = highway * read * torch.tanh(memory) + (1 - highway) * a[5]
        logits[i] = decoder.classifier(state)
        previous = logits[i][:-1].argmax() + 1
    return torch.stack([logits[i] for i in sorted(logits)])


@torch.no_grad()
def test_sgcls_equals_the_formulas():
    model = tiny_model("sgcls").eval()
    head = model.roi_heads.relation
    predictor, context = head.predictor, head.predictor.context_model
    predictor.frequency.bias.normal_()
    inputs = as_test_input(model, random_input(5))
    maps = model.backbone(model.preprocess_image([inputs]).tensor)
    (image,) = model.roi_heads.describe(maps, [inputs["given_objects"]])

    order = (image.boxes[:, 0] + image.boxes[:, 2]).argsort(descending=True)
    x = head.object_features([image])
    evidence = image.class_logits.softmax(1) @ context.evidence_embedding.weight
    position = context.position_embedding(encode_boxes(image.boxes, (64, 96), ContinuousBoxes()))
    o = torch.cat([x, evidence, position], 1)
    h = bi_lstm(context.object_encoder, o, order)
    z = decode(context.decoder, torch.cat([o, h], 1), order)
    labels = z[:, :-1].argmax(1)
    k = bi_lstm(context.edge_encoder, torch.cat([context.label_embedding(labels), x, h], 1), order)
    as_subject, as_object = predictor.projection.roles(k).chunk(2, 1)

    (result,) = predict(model, [inputs])
    assert result.pred_classes.tolist() == labels.tolist()
    torch.testing.assert_close(result.scores, z.softmax(1)[range(5), labels])
    assert len(result.relations.pairs) == 20
    for (i, j), probabilities in scores_by_pair(result).items():
        union = head.union_features([image], [torch.tensor([[i, j]])])[0]
        fused = predictor.projection.pair(torch.cat([as_subject[i], as_object[j]])) * union
        logits = predictor.classifier(fused) + predictor.frequency.bias[labels[i], labels[j]]
        torch.testing.assert_close(probabilities, logits.softmax(0), atol=1e-5, rtol=1e-4)


def test_training_commits_to_the_target_labels():
    model = tiny_model("sgcls").train()
    committed = []
    decoder = model.roi_heads.relation.predictor.context_model.decoder
    decoder.register_forward_hook(lambda _, __, output: committed.append(output[1]))
    batch = [random_input(5), random_input(3, seed=1)]
    model(batch)
    assert committed[0].tolist() == [c for x in batch for c in x["instances"].gt_classes.tolist()]


def test_a_new_head_starts_from_counts_word_vectors_and_the_box_head():
    heads = tiny_model("sgdet", HEAD + "UNION_CHANNELS", 48).roi_heads
    counts = np.ones((6, 6, 5))
    counts[1, 2] = [3, 0, 0, 0, 1]
    vectors = {"c": np.full(16, 3, np.float32), "start": np.full(16, 7, np.float32)}
    heads.relation.start_from(
        DataPrior(Vocabulary(tuple("abcde"), tuple("wxyz")), lambda: counts, vectors),
        heads.box_head,
    )

    predictor = heads.relation.predictor
    bias = predictor.frequency(torch.tensor([1]), torch.tensor([2]))[0]
    assert bias.exp().tolist() == pytest.approx([0.751, 0.001, 0.001, 0.001, 0.251], rel=1e-5)
    assert predictor.context_model.label_embedding.weight[2, 0] == 3
    assert predictor.context_model.decoder.embedding.weight[[0, 3], 0].tolist() == [7, 3]
    for features in (heads.relation.object_features, heads.relation.union_features):
        assert torch.equal(features.mlp.fc1.weight, heads.box_head.fc1.weight)


def test_the_quick_loop_of_inference_decodes_as_the_plain_one():
    model = tiny_model("sgcls").eval()
    head = model.roi_heads.relation
    for weight in head.predictor.context_model.decoder.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    given = [model.roi_heads.reveal(random_input(n, seed=n)["instances"]) for n in (7, 0, 4)]
    objects = head.object_batch(
        model.roi_heads.describe({"res3": torch.randn(3, 48, 8, 12)}, given)
    )
    plain = head.predictor.encode(objects)  # With gradients, it takes `highway_step`s.
    with torch.no_grad():
        quick = head.predictor.encode(objects)
    assert len(plain.labels.unique()) > 1
    torch.testing.assert_close(quick.object_logits, plain.object_logits, atol=1e-4, rtol=0)
