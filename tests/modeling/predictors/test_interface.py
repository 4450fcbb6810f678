"""What a predictor may declare, on small predictors that exist only here."""

from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import Tensor, nn

from sgg_d2 import InputError, SceneGraphTrainer
from sgg_d2.engine.launching import launch
from sgg_d2.modeling import RELATION_PREDICTOR_REGISTRY, RelationPredictor
from sgg_d2.modeling.predictors import Context, PairScores
from tests.support import (
    HEAD,
    as_test_input,
    predict,
    random_input,
    run_config,
    scores_by_pair,
    tiny_model,
)

WIDTH = 7


@RELATION_PREDICTOR_REGISTRY.register()
class Undeclared(RelationPredictor):
    """Reads no union features and has narrow pair features, but says neither."""

    def __init__(self, cfg):
        super().__init__()
        self.project = nn.Linear(cfg.MODEL.RELATION_HEAD.FEATURE_DIM, WIDTH)
        self.classifier = nn.Linear(WIDTH, cfg.MODEL.RELATION_HEAD.NUM_PREDICATES + 1)

    def encode(self, objects):
        states = self.project(objects.features)
        return Context(objects.evidence, objects.given_labels, states, 2 * states)

    def score(self, context, pairs):
        features = context.as_subject[pairs.subjects] + context.as_object[pairs.objects]
        return PairScores(self.classifier(features), features)


@RELATION_PREDICTOR_REGISTRY.register()
class Declared(Undeclared):
    reads_unions = False
    pair_feature_dim = WIDTH

    def pair_losses(self, context, pairs, scores, predicates):
        return {"loss_annotated": scores.features[predicates < 4].square().sum()}


@dataclass(eq=False)
class WithEdges(Context):
    edges: Tensor = None


@RELATION_PREDICTOR_REGISTRY.register()
class Messenger(Undeclared):
    """Each object gets the sum of its outgoing edges, and a pair keeps its edge."""

    passes_messages = True

    def encode(self, objects):
        states = self.project(objects.features)
        edges = torch.cat([self.project(chunk.union_features()) for chunk in objects.pairs])
        states = states.index_add(0, torch.cat([x.subjects for x in objects.pairs]), edges)
        return WithEdges(objects.evidence, objects.given_labels, states, 2 * states, edges=edges)

    def score(self, context, pairs):
        features = super().score(context, pairs).features + context.edges[pairs.positions]
        return PairScores(self.classifier(features), features)


def model_with(predictor, *opts):
    return tiny_model("predcls", HEAD + "PREDICTOR", predictor, *opts)


def union_calls(model):
    sizes = []
    unions = model.roi_heads.relation.union_features
    unions.register_forward_hook(lambda *call: sizes.append(len(call[2])))
    return sizes


@torch.no_grad()
def messenger_by_loops(model, inputs):
    head, layers = model.roi_heads.relation, model.roi_heads.relation.predictor
    (image,) = model._detections([inputs], [inputs["given_objects"]])
    objects = range(len(image))
    edges = {
        (i, j): layers.project(head.union_features([image], [torch.tensor([[i, j]])]))[0]
        for i in objects
        for j in objects
        if i != j
    }
    states = layers.project(head.object_features([image]))
    for (subject, _), edge in edges.items():
        states[subject] += edge
    return {
        (i, j): layers.classifier(states[i] + 2 * states[j] + edge).softmax(dim=0)
        for (i, j), edge in edges.items()
    }


@pytest.mark.parametrize("opts", [(), ("TEST.FAST", True, "TEST.FAST_PAIRS", 3)])
def test_messages_pass_along_all_pairs_of_each_image_in_bounded_chunks(opts):
    model = model_with("Messenger", HEAD + "PAIRS_PER_CHUNK", 7, "TEST.PRECISION", "float32", *opts)
    inputs = [as_test_input(model, random_input(count, seed=count)) for count in (5, 0, 1, 4)]
    sizes = union_calls(model)
    found = predict(model, inputs)
    assert (max(sizes), sum(sizes)) == (7, 20 + 12)
    for instances, image in zip(found, inputs, strict=True):
        expected = messenger_by_loops(model, image)
        torch.testing.assert_close(scores_by_pair(instances), expected, atol=1e-4, rtol=1e-4)


def test_in_training_messages_pass_along_the_sampled_pairs():
    model = model_with("Messenger", HEAD + "PAIRS_PER_IMAGE", 8)
    sizes = union_calls(model)
    sum(model([random_input(5), random_input(2)]).values()).backward()
    assert sizes == [8 + 2]
    assert model.roi_heads.relation.union_features.mlp.fc1.weight.grad.any()


def test_a_predictors_pair_losses_see_the_labels():
    model, inputs = model_with("Declared"), random_input(4)
    head = model.roi_heads.relation
    losses = model([inputs])
    (image,) = model._detections([inputs], [model.roi_heads.reveal(inputs["instances"])])
    states = head.predictor.project(head.object_features([image]))
    chain = states[:-1] + 2 * states[1:]  # The annotated pairs are (0, 1), (1, 2) and (2, 3).
    torch.testing.assert_close(losses["loss_annotated"], chain.square().sum())


def test_a_predictor_that_reads_no_unions_has_no_idle_layers():
    model = model_with("Declared")
    sum(model([random_input(4)]).values()).backward()
    assert all(x.grad is not None for x in model.parameters() if x.requires_grad)
    assert not any("union" in key for key in model.state_dict())


def train_undeclared(world, folder):
    SceneGraphTrainer(
        run_config(world, folder, "predcls", HEAD + "PREDICTOR", "Undeclared")
    ).train()


def test_idle_union_layers_do_not_stop_training_on_two_ranks(world, tmp_path):
    launch(partial(train_undeclared, world, tmp_path), 2, use_gpus=False)
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 3


def test_pcpl_takes_the_width_of_the_pair_features():
    model = model_with("Declared", "MODEL.DEBIAS.TRAINING", ["pcpl"])
    methods = model.roi_heads.relation.training_methods
    before = methods["pcpl"].centers.clone()
    model([random_input(3)])
    methods.update()
    assert before.shape == (5, WIDTH)
    # Three objects in a chain have the predicates 0 and 1, and background.
    assert (methods["pcpl"].centers != before).any(dim=1).tolist() == [1, 1, 0, 0, 1]

    with pytest.raises(InputError, match="must set `pair_feature_dim` to 7"):
        model_with("Undeclared", "MODEL.DEBIAS.TRAINING", ["pcpl"])([random_input(3)])
