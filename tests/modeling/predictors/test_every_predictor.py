"""What holds for each of the predictors that stand beside MOTIFS and VCTree."""

from functools import partial

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.debias import TrainingMethod
from sgg_d2.debias.base import registered
from sgg_d2.engine.launching import launch
from sgg_d2.engine.settings import checked_for_training
from sgg_d2.engine.testing import evaluate_checkpoint
from sgg_d2.evaluation import SceneGraphRecall
from sgg_d2.evaluation.evaluator import to_scored_image
from sgg_d2.modeling.predictors.gpsnet import node_priority_loss
from sgg_d2.utils.ranks import sum_over_ranks
from tests.support import (
    HEAD,
    TASKS,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    run_config,
    scores_by_pair,
    tiny_config,
)

NAMES = [
    *("penet", "transformer", "vtranse", "vtranse_gate", "causal_motifs_gate", "reactpp", "react"),
    *("kern", "imp", "gpsnet", "gbnet"),
]
WITH_TASKS = [(x, task) for x in NAMES for task in TASKS if not ("react" in x and task == "sgcls")]


def config(name, task="predcls", *opts):
    return tiny_config(task, *opts, file=SHIPPED_CONFIGS / "demo" / f"{name}.yaml")


def run(name, world, folder, task, *opts):
    file = SHIPPED_CONFIGS / "demo" / f"{name}.yaml"
    quick = "SOLVER.MAX_ITER", 2, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0
    return run_config(world, folder, task, *quick, *opts, file=file)


def model_of(name, task="predcls", *opts):
    torch.manual_seed(0)
    return build_model(config(name, task, *opts))


@pytest.mark.parametrize(("name", "task"), WITH_TASKS)
def test_every_trained_weight_gets_a_finite_gradient_in_mixed_precision(name, task):
    """Another trainer's DDP would wait for a weight that gets none."""
    model = model_of(name, task, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.9)
    for dtype, counts in ((torch.bfloat16, (4, 0, 1, 3)), (torch.float16, (3,)), (None, (1, 0))):
        model.zero_grad()
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            losses = model([random_input(count, seed=count) for count in counts])
        sum(losses.values()).backward()
        assert all(loss.isfinite() for loss in losses.values())
        trained = {key: x.grad for key, x in model.named_parameters() if x.requires_grad}
        if dtype is not None:
            assert [key for key, x in trained.items() if x is None] == []
        assert all(x.isfinite().all() for x in trained.values() if x is not None)


@pytest.mark.parametrize(("name", "task"), WITH_TASKS)
def test_a_graph_depends_on_neither_batch_nor_chunks(name, task):
    model = model_of(name, task)
    inputs = [as_test_input(model, random_input(count, seed=count)) for count in (4, 0, 1, 5)]
    together = predict(model, inputs)
    model.roi_heads.relation.pairs_per_chunk = 3
    for instances, image in zip(together, inputs, strict=True):
        assert_same_graph(instances, predict(model, [image])[0], tolerance=1e-4)
    assert len(together[0].relations.pairs) == len(together[0]) * (len(together[0]) - 1) > 0


def train_all(world, folder):
    for name in NAMES:
        trainer = SceneGraphTrainer(run(name, world, folder / name, "predcls"))
        trainer.train()
        for key, value in trainer.model.module.roi_heads.relation.predictor.state_dict().items():
            if ".running_" not in key and "num_batches" not in key:  # Each rank has its own.
                torch.testing.assert_close(sum_over_ranks(value.double()) / 2, value.double())


def test_two_ranks_keep_the_same_weights_and_the_checkpoint_predicts(world, tmp_path):
    launch(partial(train_all, world, tmp_path), 2, use_gpus=False)
    image = next(world.rglob("*.png"))
    for name in NAMES:
        predictor = SceneGraphPredictor.from_checkpoint(tmp_path / name / "model_final.pth")
        labels = predictor.vocabulary.classes[:3]
        graph = predictor(image, [[0, 0, 30, 30], [9, 9, 50, 40], [40, 5, 70, 30]], labels)
        assert len(graph.relations) == 6


@pytest.mark.parametrize("name", NAMES)
def test_every_method_that_sets_a_loss_trains_it(name):
    methods = [x for x, kind in registered(TrainingMethod).items() if not kind.needs_our_trainer]
    assert "pcpl" in methods
    for method in methods:
        model = model_of(name, "predcls", "MODEL.DEBIAS.TRAINING", [method])
        losses = model([random_input(4)])
        model.roi_heads.relation.training_methods.update()
        assert losses["loss_predicate"].requires_grad
        assert sum(losses.values()).isfinite()


@pytest.mark.parametrize("name", ["imp", "gpsnet", "gbnet"])
def test_fast_leaves_out_no_pair_where_messages_pass_and_says_so(name, caplog):
    fast = "TEST.FAST", True, "TEST.FAST_PAIRS", 3, "TEST.PRECISION", "float32"
    model = model_of(name, "predcls", HEAD + "PAIRS_PER_CHUNK", 7, *fast)
    sizes = []
    model.roi_heads.relation.union_features.register_forward_hook(
        lambda *call: sizes.append(len(call[2]))
    )
    (graph,) = predict(model, [as_test_input(model, random_input(5))])
    assert len(graph.relations.pairs) == 20
    assert sizes == [7, 7, 6]  # Each union feature once, and never all at a time.
    assert "passes messages along all pairs, so --fast leaves none out" in caplog.text


@pytest.mark.parametrize("name", ["imp", "gpsnet", "gbnet"])
def test_too_many_pairs_for_messages_are_refused_before_any_is_computed(name, monkeypatch):
    model = model_of(name, "predcls", HEAD + "HIDDEN_DIM", 128)
    monkeypatch.setattr("sgg_d2.modeling.predictors.messages.MAX_STATE_ENTRIES", 12 * 128)
    assert len(predict(model, [as_test_input(model, random_input(4))])[0].relations.pairs) == 12
    model.roi_heads.relation.union_features = None
    with pytest.raises(InputError, match=r"5 boxes are too many .* at most 12 pairs"):
        predict(model, [as_test_input(model, random_input(5))])


@pytest.mark.parametrize("geometry", [False, True])
def test_reactpp_sees_where_boxes_are_only_with_the_added_geometry(geometry):
    model = model_of(
        "reactpp", "predcls", HEAD + "PAIR_GEOMETRY", geometry, HEAD + "VISUAL_DROPOUT", 1.0
    )
    inputs, moved = (as_test_input(model, random_input(4)) for _ in range(2))
    moved["given_objects"].pred_boxes.tensor = moved["given_objects"].pred_boxes.tensor.flip(0)
    first, second = map(scores_by_pair, predict(model, [inputs, moved]))
    assert torch.allclose(first[0, 1], second[0, 1], atol=1e-6) != geometry


@pytest.mark.parametrize(
    ("unions", "layers"),
    [("none", set()), ("masks", {"mask_encoder"}), ("pixels", {"mask_encoder", "reduce_channels"})],
)
def test_react_builds_only_the_union_layers_that_it_reads(unions, layers):
    model = model_of("react", "predcls", HEAD + "REACT.UNIONS", unions)
    sum(model([random_input(4)]).values()).backward()
    trained = {key: x.grad for key, x in model.named_parameters() if x.requires_grad}
    assert all(gradient is not None for gradient in trained.values())
    parts = {part for key in trained for part in key.split(".")}
    assert parts & {"mask_encoder", "reduce_channels"} == layers


def test_only_overlapping_pairs_are_listed_and_sampled():
    model, inputs = (
        model_of("imp", "predcls", HEAD + "OVERLAPPING_PAIRS_ONLY", True),
        random_input(3),
    )
    inputs["instances"].gt_boxes.tensor[:] = torch.tensor(
        [[0, 0, 9, 9], [5, 5, 20, 20], [30, 30, 40, 40]]
    )
    (graph,) = predict(model, [as_test_input(model, inputs)])
    assert sorted(graph.relations.pairs.tolist()) == [[0, 1], [1, 0]]
    head = model.roi_heads.relation
    (image,) = model._detections([inputs], [model.roi_heads.reveal(inputs["instances"])])
    _, sample = head.sampler.sample(image, inputs["instances"], head.convention, 5)
    # The annotated pairs are (0, 1) and (1, 2).
    assert (sample.pairs.tolist(), sample.labels.tolist()) == ([[0, 1], [1, 0]], [0, 4])


@pytest.mark.parametrize(
    ("name", "key", "value", "reason"),
    [
        ("react", "TASK", "sgcls", "REACT cannot do .* sgcls, since it has no object classifier"),
        ("reactpp", "TASK", "sgcls", "choose predcls or sgdet"),
        ("penet", "SCORING", "tde", "'tde' scoring needs the Causal predictor or VTransE, not PEN"),
        ("imp", "CAUSAL_FUSION", "gate", "IMP has no branches to fuse"),
        ("kern", "GBNET.KNOWLEDGE", "facts.csv", "KERN has no place for it"),
        ("gbnet", "GBNET.EDGE_TYPES", [3, 2, 2, 2], r"at least \[4, 2, 2, 2\]"),
        ("transformer", "ATTENTION_HEADS", 3, "KEY_DIM 64 among its heads"),
        ("reactpp", "ATTENTION_HEADS", 3, "HIDDEN_DIM 64 among its heads"),
        ("vtranse", "FREQUENCY_BIAS.ENABLED", False, "VTransE predictor needs .*FREQUENCY_BIAS"),
        ("causal_motifs", "CAUSAL_CONTEXT", "VTransE", "set PREDICTOR to VTransE"),
    ],
)
def test_a_misfit_is_refused_when_the_config_loads(name, key, value, reason):
    with pytest.raises(InputError, match=reason):
        load_config(SHIPPED_CONFIGS / "demo" / f"{name}.yaml", [HEAD + key, value])


@pytest.mark.parametrize("name", ["gbnet", "reactpp"])
def test_predcls_weights_serve_sgdet_where_the_detectors_labels_stand(name, world, tmp_path):
    SceneGraphTrainer(run(name, world, tmp_path, "predcls")).train()
    weights = tmp_path / "model_final.pth"
    predictor = SceneGraphPredictor.from_checkpoint(weights, [HEAD + "TASK", "sgdet"])
    assert predictor(next(world.rglob("*.png"))).relations
    with pytest.raises(InputError, match="sgcls"):
        SceneGraphPredictor.from_checkpoint(weights, [HEAD + "TASK", "sgcls"])


def test_gbnet_of_sgdet_is_refused_for_sgcls_before_the_data_loads(world, tmp_path):
    SceneGraphTrainer(run("gbnet", world, tmp_path, "sgdet")).train()
    opts = "MODEL.WEIGHTS", str(tmp_path / "model_final.pth"), "DATASETS.TEST", "absent.jsonl"
    with pytest.raises(InputError, match="trained for sgdet, so it cannot label objects for sgcls"):
        evaluate_checkpoint(run("gbnet", world, tmp_path / "again", "sgcls", *opts))


def test_settings_that_trained_weights_overrule_or_were_fitted_to_are_named(
    world, tmp_path, caplog
):
    SceneGraphTrainer(run("gbnet", world, tmp_path, "predcls")).train()
    weights = str(tmp_path / "model_final.pth")
    SceneGraphPredictor.from_checkpoint(weights, [HEAD + "MESSAGE_ROUNDS", 1])
    assert "was trained with MODEL.RELATION_HEAD.MESSAGE_ROUNDS 3, not 1" in caplog.text
    opts = "MODEL.WEIGHTS", weights, HEAD + "GBNET.KNOWLEDGE", "facts.csv"
    checked_for_training(run("gbnet", world, tmp_path / "again", "sgcls", *opts))
    assert "GBNET.KNOWLEDGE has no effect: the edges are those of" in caplog.text


def test_word_vectors_are_checked_early_and_only_where_they_are_read(world, tmp_path, caplog):
    (tmp_path / "glove.txt").write_text("the 1 2 3\ncat 1 2 3\n")
    opts = HEAD + "WORD_VECTORS", str(tmp_path / "glove.txt")
    with pytest.raises(InputError, match=r"has 3 values, but .*EMBEDDING_DIM is 16"):
        checked_for_training(run("penet", world, tmp_path / "run", "predcls", *opts))
    SceneGraphTrainer(run("imp", world, tmp_path / "run", "predcls", *opts))
    assert "WORD_VECTORS has no effect: the predictor reads no words" in caplog.text


@pytest.mark.parametrize(
    ("typed", "name"),
    [("PE-Net", "PENet"), ("REACT++", "REACTpp"), ("IMP+", "IMP"), ("gb_net", "GBNet")],
)
def test_a_predictor_may_be_spelt_as_in_its_paper(typed, name):
    assert name == tiny_config("predcls", HEAD + "PREDICTOR", typed).MODEL.RELATION_HEAD.PREDICTOR


@pytest.mark.parametrize("relabels", [True, False])
def test_vtranse_ranks_given_objects_by_its_own_scores_only_as_published(relabels):
    model = model_of("vtranse", "predcls", HEAD + "VTRANSE.RELABEL_GIVEN", relabels)
    example = random_input(12)
    assert ("loss_object" in model([example])) == relabels
    inputs = as_test_input(model, example) | {"given_positions": np.arange(12)}
    (graph,) = predict(model, [inputs])
    assert graph.pred_classes.tolist() == example["instances"].gt_classes.tolist()
    assert bool((graph.scores < 1).all()) == relabels

    # The metric, which ranks anew, finds the model's first 20 triplets.
    listed = torch.cat([graph.relations.pairs, graph.relations.predicates[:, None]], 1).numpy()
    truth = graph.pred_boxes.tensor.numpy(), graph.pred_classes.numpy(), listed[:20]
    image, metric = to_scored_image(truth, inputs, graph), SceneGraphRecall(4, "predcls")
    metric.update(**image.as_metric_input(image.predicate_scores["biased"]))
    assert metric.compute()["R@20"] == 100


def test_the_node_priority_loss_is_a_focal_loss_in_an_image_without_relations():
    logits, no_pairs = torch.tensor([[0.0, 0.0], [0.0, 0.0]]), torch.zeros(0, 2, dtype=torch.int64)
    loss = node_priority_loss(logits, torch.tensor([0, 1]), no_pairs, torch.tensor([0, 0]))
    assert loss.item() == pytest.approx(0.5**2 * np.log(2))
