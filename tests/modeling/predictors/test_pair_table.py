"""The sparse form of the tables by pair of labels, against the dense one on the same small data."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import SimpleTrainer
from detectron2.modeling import build_model

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.format import strip_checkpoint
from sgg_d2.checkpoint.importer import import_checkpoint
from sgg_d2.checkpoint.models import stored_config
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import load_dataset
from sgg_d2.data.counting import count_label_pairs
from sgg_d2.deploy import export_onnx
from sgg_d2.engine.hooks import DLFEHook
from sgg_d2.engine.preparation import start_relation_head
from sgg_d2.modeling.predictors.context import FrequencyBias
from sgg_d2.structures import statistics
from tests.checkpoint.test_importer import NAMES, reference_weights
from tests.support import (
    HEAD,
    PREDICTORS,
    as_test_input,
    predict,
    random_input,
    run_config,
    scores_by_pair,
    tiny_config,
)

TABLE = "roi_heads.relation.predictor.frequency."
LAYOUT_PRIOR = (HEAD + "LAYOUT_PRIOR.ENABLED", True, HEAD + "LAYOUT_PRIOR.STEPS", 2)


@contextmanager
def dense_up_to(num_entries):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "MAX_DENSE_ENTRIES", num_entries)
        yield


@pytest.fixture(scope="module")
def data(world):
    return load_dataset(str(world / "train.jsonl"))


def config_for(data, task="predcls", *opts):
    names = data.vocabulary
    sizes = "MODEL.ROI_HEADS.NUM_CLASSES", len(names.classes)
    return tiny_config(task, *sizes, HEAD + "NUM_PREDICATES", len(names.predicates), *opts)


def started(data, task="predcls", *opts):
    cfg = config_for(data, task, *opts)
    torch.manual_seed(0)
    model = build_model(cfg)
    start_relation_head(model, data, cfg)
    return model


def table_of(model):
    return model.roi_heads.relation.predictor.frequency


def spelt_out(table):
    labels = torch.arange(table.num_labels)
    return table(*torch.cartesian_prod(labels, labels).T).detach()


@pytest.mark.parametrize("overlap_only", [False, True])
@pytest.mark.parametrize("annotated_are_background", [False, True])
def test_sparse_counts_are_the_dense_ones(
    data, monkeypatch, overlap_only, annotated_are_background
):
    options = {"overlap_only": overlap_only, "annotated_are_background": annotated_are_background}
    dense = count_label_pairs(data, **options)
    monkeypatch.setattr("sgg_d2.data.counting._PAIRS_AT_ONCE", 50)
    with dense_up_to(dense.size):
        assert isinstance(count_label_pairs(data, **options), np.ndarray)
    with dense_up_to(dense.size - 1):
        sparse = count_label_pairs(data, **options)
    assert len(sparse.counts) == np.count_nonzero(dense[..., :-1]) + (dense[..., -1] > 1).sum()
    np.testing.assert_array_equal(np.asarray(sparse), dense, strict=True)
    subjects, objects = np.random.default_rng(0).integers(len(dense), size=(2, 500))
    np.testing.assert_array_equal(sparse[subjects, objects], dense[subjects, objects])
    assert sparse[subjects[:0], objects[:0]].shape == (0, dense.shape[2])


@pytest.mark.parametrize(
    ("task", "opts"),
    [
        ("predcls", ()),
        ("predcls", ("TEST.FAST", True, "TEST.FAST_PAIRS", 10)),
        ("sgdet", PREDICTORS["VCTree"]),
        ("sgcls", PREDICTORS["CausalVCTree"]),
        ("predcls", (*PREDICTORS["Causal"], *LAYOUT_PRIOR)),
        ("predcls", (HEAD + "PREDICTOR", "FREQ")),
    ],
)
def test_a_new_sparse_model_predicts_as_the_dense_one(data, task, opts):
    dense = started(data, task, *opts)
    with dense_up_to(0):
        sparse = started(data, task, *opts)
    assert any(key.endswith("seen_pairs") for key in sparse.state_dict())
    example = random_input(6)
    example["instances"].gt_classes = torch.from_numpy(data.records.table.labels[:6]).long()
    (expected,), (found,) = (predict(x, [as_test_input(x, example)]) for x in (dense, sparse))
    assert len(expected.relations.pairs) > 0
    for scoring in expected.relations.predicate_scores:
        torch.testing.assert_close(*(scores_by_pair(x, scoring) for x in (found, expected)))


@pytest.mark.parametrize("has_dense_prior", [False, True])
def test_uncertain_labels_get_the_dense_values_and_gradients(data, has_dense_prior):
    num_labels = len(data.vocabulary.classes) + 1
    dense = started(data, "sgcls", *PREDICTORS["VCTree"]).roi_heads.relation.predictor
    with dense_up_to(num_labels**2 * has_dense_prior):
        sparse = started(data, "sgcls", *PREDICTORS["VCTree"]).roi_heads.relation.predictor
    labels = (3 * torch.randn(4, num_labels)).softmax(dim=1)
    subjects, objects = torch.cartesian_prod(torch.arange(4), torch.arange(4)).T
    results = []
    for predictor in (dense, sparse):
        logits = predictor.frequency.expected(labels, subjects, objects)
        prior = predictor.context_model.edge_scorer.expected_prior(labels)
        (logits.square().sum() + prior.square().sum()).backward()
        results.append((logits, prior))
    torch.testing.assert_close(*results)
    for path in ("frequency.bias", "context_model.edge_scorer.label_prior"):
        expected, found = (x.get_parameter(path).grad for x in (dense, sparse))
        pairs = sparse.get_submodule(path.rpartition(".")[0]).seen_pairs
        if pairs is not None:
            expected = expected.flatten(0, 1)[pairs]
            expected[-1] = 0
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_only_related_pairs_have_a_row_and_the_rest_stay_as_they_start():
    counts = np.zeros((3, 3, 2), np.int64)
    counts[..., 1], counts[1, 0], counts[0, 1, 1] = 1, (3, 1), 9
    with dense_up_to(0):
        table = FrequencyBias(2, 1)
    table.start_from(counts)
    assert table.seen_pairs.tolist() == [3, 8]
    logits = table(torch.tensor([1, 0]), torch.tensor([0, 1]))
    torch.testing.assert_close(logits, torch.tensor([[0.751, 0.251], [0.001, 1.001]]).log())
    logits.sum().backward()
    assert table.bias.grad.tolist() == [[1, 1], [0, 0]]


def test_a_sparse_run_resumes_and_opens_in_every_way(world, tmp_path):
    opts = ["SOLVER.CHECKPOINT_PERIOD", 2, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 2]
    cfg = run_config(world, tmp_path, "predcls", *opts, "TEST.COUNTING_BASELINE", True)
    final = tmp_path / "model_final.pth"
    (of_dense,) = SceneGraphTrainer(cfg).test().values()
    with dense_up_to(0):
        trainer = SceneGraphTrainer(cfg)
        start = spelt_out(table_of(trainer.model))
        trainer.train()
        (results,) = trainer.test().values()
        assert results["counting"] == pytest.approx(of_dense["counting"], nan_ok=True)
        expected = spelt_out(table_of(trainer.model))
        assert not torch.equal(expected, start)

        (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
        resumed = SceneGraphTrainer(cfg, resume=True)
        resumed.train()
        stock = build_model(stored_config(Checkpoint.read(final)))
        DetectionCheckpointer(stock).load(str(final))
        stripped = SceneGraphPredictor.from_checkpoint(strip_checkpoint(final, tmp_path)).model
        for model in (resumed.model, stock, stripped):
            assert table_of(model).bias.ndim == 2
            assert torch.equal(spelt_out(table_of(model)), expected)
        assert export_onnx(final, tmp_path / "model.onnx") < 1e-3


def test_a_stored_dense_table_stays_dense_at_any_size(trained, world, tmp_path):
    final = trained("predcls") / "model_final.pth"
    (tmp_path / "model_final.pth").write_bytes(final.read_bytes())
    (tmp_path / "last_checkpoint").write_text("model_final.pth")
    checkpoint = Checkpoint.read(final)
    stored = checkpoint.contents["model"]
    with dense_up_to(0):
        stock = build_model(stored_config(checkpoint))
        DetectionCheckpointer(stock).load(str(final))
        for model in (stock, SceneGraphPredictor.from_checkpoint(final).model):
            torch.testing.assert_close(model.state_dict(), stored, rtol=0, atol=0)
        opts = ["SOLVER.MAX_ITER", 6, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0]
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts), resume=True).train()
    later = Checkpoint.read(tmp_path / "model_final.pth").contents["model"]
    assert later.keys() == stored.keys()
    assert 0 < (later[TABLE + "bias"] - stored[TABLE + "bias"]).abs().max() < 0.1


def test_an_imported_table_stays_dense_at_any_size(tmp_path):
    theirs = reference_weights("vctree")
    torch.save({"model": theirs}, tmp_path / "theirs.pth")
    with dense_up_to(0):
        import_checkpoint(tmp_path / "theirs.pth", tmp_path / "ours.pth", "predcls", NAMES)
        model = SceneGraphPredictor.from_checkpoint(tmp_path / "ours.pth").model
    rows = theirs["roi_heads.relation.predictor.freq_bias.obj_baseline.weight"]
    assert torch.equal(table_of(model).bias, rows.view(4, 4, 3).roll([-1] * 3, [0, 1, 2]))


def test_an_optimiser_that_was_built_before_the_table_trains_it(world, data):
    with dense_up_to(0):
        model = build_model(config_for(data))
        start = table_of(started(data)).bias
        example = random_input(6)
        example["instances"].gt_classes = torch.from_numpy(data.records.table.labels[:6]).long()
        trainer = SimpleTrainer(model, [[example]], torch.optim.SGD(model.parameters(), lr=0.1))
        trainer.register_hooks([DLFEHook(str(world / "train.jsonl"))])
        trainer.train(0, 1)
    assert table_of(model).bias.shape == start.shape
    assert 0 < (table_of(model).bias - start).abs().max() < 0.1


def test_a_new_run_makes_room_for_the_pairs_of_its_data(data):
    with dense_up_to(0):
        model = started(Annotations(data.records[:2], data.vocabulary))
        table, wanted = table_of(model), table_of(started(data)).seen_pairs
        before = spelt_out(table)
        start_relation_head(model, data, config_for(data))
        assert len(table.seen_pairs) < len(wanted)
        start_relation_head(model, data, config_for(data), is_new_run=True)
    assert torch.equal(table.seen_pairs, wanted)
    assert torch.equal(spelt_out(table), before)


@pytest.mark.parametrize(
    "damage",
    [
        lambda pairs, bias: {"seen_pairs": pairs.flip(0), "bias": bias},
        lambda pairs, bias: {"seen_pairs": pairs + 1, "bias": bias},
        lambda pairs, bias: {"seen_pairs": pairs, "bias": bias[1:]},
        lambda pairs, bias: {"bias": torch.zeros(2, 2, bias.shape[1])},
        lambda pairs, bias: {},
    ],
)
def test_a_table_that_does_not_fit_is_refused(data, damage):
    with dense_up_to(0):
        weights, model = started(data).state_dict(), build_model(config_for(data))
    model.load_state_dict(model.state_dict())  # Even one that has yet to be filled is whole.
    table = damage(weights.pop(TABLE + "seen_pairs"), weights.pop(TABLE + "bias"))
    weights.update({TABLE + key: value for key, value in table.items()})
    with pytest.raises(InputError, match=r"missing: .*frequency\.bias"):
        Checkpoint("model.pth", {"model": weights}, None).load_into(model)
