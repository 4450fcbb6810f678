import json
from functools import partial

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from scipy.optimize import minimize
from scipy.special import log_softmax

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.checkpoint import BOX_CLASSIFIER_PREFIX, Checkpoint
from sgg_d2.cli import main
from sgg_d2.data.annotations import Annotations, make_record, record_arrays
from sgg_d2.data.catalog import load_dataset
from sgg_d2.data.datasets import sized_for
from sgg_d2.data.mapper import SceneGraphMapper
from sgg_d2.deploy import export_onnx
from sgg_d2.engine.caching import detector_cache
from sgg_d2.engine.classifier_fitting import fit_box_classifier, fit_regression
from sgg_d2.engine.launching import launch
from sgg_d2.engine.preparation import start_relation_head
from sgg_d2.structures import Vocabulary
from tests.support import HEAD, predict, read_lines, run_config, write_image

KEY = "MODEL.BOX_CLASSIFIER."


def config(world, output, *opts):
    return run_config(
        world,
        output,
        "sgcls",
        *(
            "MODEL.DETECTOR_ON",
            False,
            KEY + "ENABLED",
            True,
            "MODEL.ROI_HEADS.IN_FEATURES",
            ["res2"],
        ),
        *("MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0, "SOLVER.MAX_ITER", 2, *opts),
    )


def fitted(cfg, data):
    torch.manual_seed(0)
    cfg = sized_for(cfg, data.vocabulary)
    model = build_model(cfg)
    start_relation_head(model, data, cfg)
    return model


def classifier_in(folder):
    weights = Checkpoint.read(folder / "model_final.pth").contents["model"]
    return {key: x for key, x in weights.items() if key.startswith(BOX_CLASSIFIER_PREFIX)}


def commonest_share(data):
    labels = np.concatenate([record_arrays(record)[1] for record in data.records])
    return np.bincount(labels).max() / len(labels)


@pytest.fixture(scope="module")
def run(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    SceneGraphTrainer(config(world, folder)).train()
    return folder


def test_the_regression_finds_the_optimum_that_scipy_does():
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(40, 3)) * [1, 5, 0.2], random.integers(4, size=40)
    offsets = random.normal(size=4)

    def objective(flat):
        scores = log_softmax(inputs @ flat.reshape(3, 4) + offsets, axis=1)
        return 2 * flat @ flat - scores[np.arange(40), labels].sum()

    as_floats = partial(torch.tensor, dtype=torch.float32)
    weights = fit_regression(as_floats(inputs), torch.tensor(labels), as_floats(offsets), 2)
    np.testing.assert_allclose(weights.flatten(), minimize(objective, np.zeros(12)).x, atol=2e-3)


def test_a_checkpoint_labels_boxes_far_better_than_by_guessing(run, world, tmp_path):
    test, weights = load_dataset(str(world / "test.jsonl")), run / "model_final.pth"
    predictor = SceneGraphPredictor.from_checkpoint(weights, [HEAD + "SCORING", "biased"])
    classifier, hits = predictor.model.roi_heads.box_classifier, []
    mapper = SceneGraphMapper(predictor.cfg, is_train=False)
    test = test.translate(predictor.vocabulary)
    for record in test.records:
        objects = (inputs := mapper(record))["given_objects"]
        pooled = predictor.model.pool_given_boxes(inputs)
        logits = classifier(pooled, objects.pred_boxes.tensor, objects.image_size)
        hits += (logits.argmax(dim=1).numpy() == record_arrays(record)[1]).tolist()
    assert np.mean(hits) > commonest_share(test) + 0.4
    assert classifier.context_weight > 0
    assert export_onnx(weights, tmp_path / "model.onnx", scoring="biased") < 1e-3


def test_predict_labels_the_boxes_of_a_file(world, tmp_path):
    counting = HEAD + "PREDICTOR", "FREQ", "INPUT.PATCHES.COUNT", 64, "INPUT.PATCHES.SIZE", 16
    SceneGraphTrainer(config(world, tmp_path, *counting)).train()
    test = load_dataset(str(world / "test.jsonl"))
    record, (boxes, labels, _) = test.records[0], record_arrays(test.records[0])
    line = {"file_name": record["file_name"], "objects": [{"box": x} for x in boxes.tolist()]}
    (tmp_path / "boxes.jsonl").write_text(json.dumps(line))
    files = "--weights", tmp_path / "model_final.pth", "--boxes", tmp_path / "boxes.jsonl"
    assert main(["predict", *map(str, files), "--output", str(tmp_path / "out")]) == 0
    (graph,) = read_lines(tmp_path / "out" / "graphs.jsonl")
    names = [test.vocabulary.classes[label] for label in labels]
    assert np.mean([x["label"] == y for x, y in zip(graph["objects"], names, strict=True)]) > 0.6


def test_it_is_fitted_once_and_again_only_for_other_names(run, world, tmp_path):
    other = KEY + "REGULARIZATION", 1.0, KEY + "MAX_IMAGES", 3
    resumed = SceneGraphTrainer(config(world, run, *other), resume=True)
    start = "MODEL.WEIGHTS", str(run / "model_final.pth")
    continued = SceneGraphTrainer(config(world, tmp_path, *other, *start))
    for trainer in (resumed, continued):
        fit_box_classifier(trainer.model, load_dataset(str(world / "train.jsonl")), trainer.cfg)
        stored = classifier_in(run)
        torch.testing.assert_close({x: trainer.model.state_dict()[x] for x in stored}, stored)

    objects = [{"box": [0, 0, 9, 9], "label": "yak"}, {"box": [5, 5, 30, 20], "label": "gnu"}]
    relations = [{"subject": 0, "object": 1, "predicate": "on"}]
    image = str(write_image(tmp_path / "a.png"))
    line = {"file_name": image, "objects": objects, "relations": relations}
    (tmp_path / "new.jsonl").write_text(json.dumps(line))
    data = "DATASETS.TRAIN", str(tmp_path / "new.jsonl"), "DATASETS.TEST", ()
    SceneGraphTrainer(config(world, tmp_path / "new", *start, *data)).train()
    counts = classifier_in(tmp_path / "new")[BOX_CLASSIFIER_PREFIX + "log_counts"].exp()
    assert counts.tolist() == pytest.approx([1.5, 1.5])


def test_fitting_fills_the_cache_for_prediction_and_for_other_settings(world, tmp_path):
    data, passes = load_dataset(str(world / "val.jsonl")), []
    for penalty in (1.0, 50.0):
        opts = (
            "DETECTOR_CACHE.MAX_GIB",
            1,
            KEY + "REGULARIZATION",
            penalty,
            HEAD + "PREDICTOR",
            "FREQ",
        )
        cfg = sized_for(config(world, tmp_path, *opts), data.vocabulary)
        torch.manual_seed(0)
        model = build_model(cfg)
        counter = model.backbone.register_forward_hook(lambda *_: passes.append(1))
        inputs = list(map(SceneGraphMapper(cfg, is_train=False), data.records))
        start_relation_head(model, data, cfg, reads_images=False)
        with detector_cache(cfg, model):
            fit_box_classifier(model, data, cfg)
            cached = predict(model, inputs)
        assert len(passes) == len(data.records)
        counter.remove()
        torch.testing.assert_close(cached[0].scores, predict(model, inputs[:1])[0].scores)


def test_a_run_passes_each_image_once_and_reports_the_object_accuracy(world, tmp_path):
    opts = "DETECTOR_CACHE.MAX_GIB", 1, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", -1
    data = "DATASETS.VAL", str(world / "val.jsonl"), HEAD + "PREDICTOR", "FREQ"
    trainer, passes = SceneGraphTrainer(config(world, tmp_path, *opts, *data)), []
    assert not trainer.model.roi_heads.box_classifier.is_fitted
    assert not any(tmp_path.iterdir())
    trainer.model.backbone.register_forward_hook(lambda *_: passes.append(1))
    trainer.train()
    (results,) = trainer.test().values()
    assert len(passes) == 24 + 3 + 5

    mapper, hits = SceneGraphMapper(trainer.cfg, is_train=False), []
    test = load_dataset(str(world / "test.jsonl")).translate(trainer.metadata.vocabulary)
    for record in test.records:
        (graph,) = predict(trainer.model, [mapper(record)])
        hits += (graph.pred_classes.numpy() == record_arrays(record)[1]).tolist()
    assert results["bbox"]["accuracy"] == pytest.approx(100 * np.mean(hits))


def stacks(count, file_name="absent.png"):
    """Records of two equal boxes anywhere, the upper of class 0 and the lower of class 1."""
    random = np.random.default_rng(0)
    for index in range(count):
        boxes = np.array([[0, 0, 6, 6], [0, 6, 6, 12]]) + np.tile(random.uniform(0, 15, 2), 2)
        yield make_record(
            str(file_name), index, (40, 30), boxes.tolist(), [0, 1], [[0, 1, 0]], exif=True
        )


def test_annotations_without_images_teach_the_context(world, tmp_path, caplog):
    names, image = Vocabulary(("hat", "head", "yak"), ("on",)), write_image(tmp_path / "a.png")
    cfg = config(world, tmp_path, HEAD + "PREDICTOR", "FREQ", KEY + "REGULARIZATION", 1e6)
    photographs = list(stacks(2, image))
    inputs = [SceneGraphMapper(cfg, is_train=False)(photographs[0])]

    alone = fitted(cfg, Annotations(photographs, names))
    assert "will hardly ever name them: 'yak'" in caplog.text
    # The regression is held at zero, so only the smoothed counts 2.5, 2.5 and 0.5 speak.
    assert predict(alone, inputs)[0].scores.tolist() == pytest.approx([2.5 / 5.5] * 2, abs=0.002)

    taught = fitted(cfg, Annotations([*photographs, *stacks(400)], names))
    (graph,) = predict(taught, inputs)
    assert graph.pred_classes.tolist() == [0, 1]
    assert graph.scores.min() > 0.6

    unseen = Annotations(list(stacks(3)), names)
    with pytest.raises(InputError, match="learns from images with boxes"):
        fitted(cfg, unseen)
    blind = config(world, tmp_path, HEAD + "PREDICTOR", "FREQ", KEY + "PIXELS", False)
    (graph,) = predict(fitted(blind, unseen), [{"given_objects": inputs[0]["given_objects"]}])
    assert len(graph) == 2


def test_max_images_limits_the_regression_and_the_same_data_gives_the_same_fit(world, tmp_path):
    names, image = Vocabulary(("hat", "head"), ("on",)), write_image(tmp_path / "a.png")
    data = Annotations(list(stacks(5, image)), names)
    cfg = sized_for(config(world, tmp_path, KEY + "MAX_IMAGES", 3), names)
    first, second = build_model(cfg), build_model(cfg)
    second.backbone.load_state_dict(first.backbone.state_dict())
    for model in (first, second):
        fit_box_classifier(model, data, cfg)
    ours, theirs = (model.roi_heads.box_classifier.state_dict() for model in (first, second))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert ours["log_counts"].exp().tolist() == pytest.approx([3.5, 3.5])


def train_and_save(world, folder):
    trainer = SceneGraphTrainer(config(world, folder))
    trainer.train()
    classifier = trainer.model.module.roi_heads.box_classifier
    torch.save(classifier.state_dict(), folder / f"rank_{torch.distributed.get_rank()}.pt")


@pytest.mark.slow
def test_two_processes_share_the_images_and_fit_what_one_does(run, world, tmp_path):
    launch(partial(train_and_save, world, tmp_path), 2, use_gpus=False)
    alone = {key.removeprefix(BOX_CLASSIFIER_PREFIX): x for key, x in classifier_in(run).items()}
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"rank_{rank}.pt"), alone)


@pytest.mark.slow
def test_dinov2_learns_real_classes_from_a_dozen_photographs(real_data, tmp_path):
    data = load_dataset(f"{real_data / 'vrd1k'}:val")
    learnt, unseen = (Annotations(data.records[at : at + 12], data.vocabulary) for at in (0, 12))
    cfg = model_zoo.get_config("custom/sgcls_dinov2", opts=["MODEL.DEVICE", "cpu"])
    try:
        model = fitted(cfg, learnt)
    except InputError as error:
        if "cannot be loaded" in str(error):
            pytest.skip("DINOv2 cannot be fetched")
        raise
    mapper, hits = SceneGraphMapper(cfg, is_train=False), []
    for record in unseen.records:
        (graph,) = predict(model, [mapper(record)])
        hits += (graph.pred_classes.numpy() == record_arrays(record)[1]).tolist()
    assert np.mean(hits) > commonest_share(unseen) + 0.1
