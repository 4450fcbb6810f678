import pytest
import torch

from sgg_d2 import InputError
from sgg_d2.layers.blocks import RunningMean
from sgg_d2.modeling.predictors import PairBatch
from tests.support import HEAD, as_test_input, predict, random_input, scores_by_pair, tiny_model


def causal_model(task, context="MOTIFS", *opts):
    model = tiny_model(task, HEAD + "PREDICTOR", "Causal", HEAD + "CAUSAL_CONTEXT", context, *opts)
    with torch.no_grad():
        model.roi_heads.relation.predictor.frequency.bias.normal_()
        model.train()([random_input(6, seed=5)])  # Gives the running means their values.
    return model


@pytest.mark.parametrize("context", ["MOTIFS", "VCTree"])
@pytest.mark.parametrize("task", ["predcls", "sgcls"])
@torch.no_grad()
def test_effects_are_differences_of_whole_predictions(task, context):
    model = causal_model(task, context)
    predictor, seen = model.roi_heads.relation.predictor, []
    predictor.context_model.register_forward_hook(
        lambda _, inputs, out: seen.extend([*inputs, out])
    )
    (result,) = predict(model, [as_test_input(model, random_input(4))])
    objects, real = seen
    i, j = 2, 0

    def logits(edge_context, geometry, object_logits):
        as_subject, as_object = predictor.projection.roles(edge_context).chunk(2, 1)
        pair = predictor.projection.pair(torch.cat([as_subject[i], as_object[j]])).relu()
        labels = object_logits.softmax(1)
        frequency = torch.einsum("a,b,abk->k", labels[i], labels[j], predictor.frequency.bias)
        return predictor.classifier(pair * predictor.geometry_encoder(geometry)) + frequency

    networks = predictor.context_model
    edge_inputs = torch.cat(
        [predictor.average_edge_input.mean.expand(4, -1), real.object_context], 1
    )
    average = networks.edge_encoder(edge_inputs, real.structure), predictor.average_geometry.mean
    average_logits = real.logits
    if task == "sgcls":
        inputs = predictor.average_decoder_input.mean.expand(4, -1)
        average_logits, _ = networks.decoder(inputs, real.structure, objects)
    pair = PairBatch(torch.tensor([i]), torch.tensor([j]), None)
    factual = logits(
        real.edge_context, predictor._geometry(predictor.encode(objects), pair)[0], real.logits
    )

    for name, effect in {
        "tde": factual - logits(*average, real.logits),
        "te": factual - logits(*average, average_logits),
        "nie": logits(*average, real.logits) - logits(*average, average_logits),
    }.items():
        torch.testing.assert_close(scores_by_pair(result, name)[i, j], effect.softmax(0), msg=name)


def test_tde_needs_no_union_features():
    model = causal_model("predcls", "MOTIFS", HEAD + "SCORING", "tde")
    head, calls = model.roi_heads.relation, []
    head.other_scorings = ()
    head.union_features.register_forward_hook(lambda *_: calls.append(1))
    (result,) = predict(model, [as_test_input(model, random_input(4))])
    assert (list(result.relations.predicate_scores), calls) == (["tde"], [])


def test_effects_need_the_causal_predictor():
    with pytest.raises(
        InputError, match="'tde' scoring needs the Causal predictor or VTransE, not MOTIFS"
    ):
        tiny_model("predcls", HEAD + "SCORING", "tde")


def test_running_means_have_no_bias_towards_zero():
    average = RunningMean(1, rate=0.5)
    for rows, expected in [([3.0, 5.0], 4), ([], 4), ([10.0], (0.25 * 4 + 0.5 * 10) / 0.75)]:
        average.update(torch.tensor(rows)[:, None])
        assert average.mean.item() == pytest.approx(expected)
    average.num_updates.fill_(1000)
    average.update(torch.tensor([[0.0]]))
    assert average.mean.item() == pytest.approx(4)
