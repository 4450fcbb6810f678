"""Every method, training or scoring on the drawn world."""

import json
import logging
from collections import Counter

import numpy as np
import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.calibration.refitting import fit_scorings
from sgg_d2.cli import main
from sgg_d2.data import load_dataset
from sgg_d2.data.annotations import record_arrays
from sgg_d2.debias import DEBIASING_REGISTRY, Scoring, TrainingMethod, registered
from tests.support import HEAD, TASKS, read_lines, run_config

DEBIAS = "MODEL.DEBIAS."
RELATION = "roi_heads.relation."
NO_FITTING = (DEBIAS + "TRAIN_EST.MAX_IMAGES", 0)


def train(world, folder, task, *opts, resume=False):
    trainer = SceneGraphTrainer(run_config(world, folder, task, *opts), resume)
    trainer.train()
    return trainer


def weights(folder, name="model_final"):
    return torch.load(folder / f"{name}.pth", weights_only=True)["model"]


def scores_of(checkpoint, world, **options):
    """By pair and predicate, on the first test scene."""
    record = read_lines(world / "test.jsonl")[0]
    boxes, labels = ([x[key] for x in record["objects"]] for key in ("box", "label"))
    predictor = SceneGraphPredictor.from_checkpoint(checkpoint, **options)
    graph = predictor(world / record["file_name"], boxes, labels, None, graph_constraint=False)
    return {(x.subject, x.object, x.predicate): x.score for x in graph.relations}


# STL is kept out of SGDet, where its teacher would find no pair with a random detector.
METHODS = sorted(registered(TrainingMethod), key=lambda name: name != "stl")


# Between them, the methods meet every task with both predictors.
@pytest.mark.parametrize(
    ("method", "task", "predictor"),
    [
        (method, TASKS[(number + shift) % 3], predictor)
        for number, method in enumerate(METHODS)
        for shift, predictor in enumerate(["MOTIFS", "VCTree"])
    ],
)
def test_a_method_changes_training_and_resumes_exactly(method, task, predictor, world, tmp_path):
    common = (HEAD + "PREDICTOR", predictor, "SOLVER.CHECKPOINT_PERIOD", 2, *NO_FITTING)
    opts = (*common, DEBIAS + "TRAINING", method)
    (results,) = train(world, tmp_path, task, *opts).test().values()
    assert results["images"]["scored"] == 5
    straight = weights(tmp_path)

    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    train(world, tmp_path, task, *opts, resume=True)
    torch.testing.assert_close(weights(tmp_path), straight, atol=0, rtol=0)

    train(world, tmp_path / "plain", task, *common)
    key = RELATION + "predictor.classifier.weight"
    assert not torch.equal(weights(tmp_path / "plain")[key], straight[key])


def test_stl_keeps_its_teachers_estimate_and_predicts_without_it(world, tmp_path):
    opts = (DEBIAS + "TRAINING", "stl", DEBIAS + "STL.TEACHER_OPTS", ["SOLVER.MAX_ITER", 3])
    train(world, tmp_path, "predcls", *opts)
    teacher, student = weights(tmp_path / "teacher"), weights(tmp_path)
    assert teacher[RELATION + "scorings.dlfe.num_updates"] == 3
    key = RELATION + "scorings.train-est.example_sums"
    assert torch.equal(student[key], teacher[key])
    totals, counts = teacher[key]
    kept = student[RELATION + "training_methods.stl.label_frequencies"][:-1]
    torch.testing.assert_close(kept[counts > 0], (totals / counts)[counts > 0])
    (tmp_path / "teacher" / "model_final.pth").unlink()
    assert scores_of(tmp_path / "model_final.pth", world, scoring="train-est")


def test_a_teacher_on_another_detector_is_refused(trained, world, tmp_path):
    teacher = trained("predcls") / "model_final.pth"
    opts = (DEBIAS + "TRAINING", "stl", DEBIAS + "STL.TEACHER", teacher, "SEED", 2)
    with pytest.raises(InputError, match="must have the student's detector"):
        train(world, tmp_path, "predcls", *opts)


@pytest.mark.parametrize("overlap_only", [False, True])
def test_freq_is_counting(overlap_only, world, tmp_path):
    def candidates(record):
        objects = list(enumerate(record["objects"]))
        for i, a in objects:
            for j, b in objects:
                depth = min(
                    min(a["box"][k + 2], b["box"][k + 2]) - max(a["box"][k], b["box"][k])
                    for k in (0, 1)
                )
                if i != j:
                    yield i, j, (a["label"], b["label"]), depth if overlap_only else 1

    triplets, totals = Counter(), Counter()
    for record in read_lines(world / "train.jsonl"):
        pairs = {(i, j): rest for i, j, *rest in candidates(record)}
        kept = [x for x in record["relations"] if pairs[x["subject"], x["object"]][1] > -1]
        for relation in kept:
            labels = pairs[relation["subject"], relation["object"]][0]
            triplets[labels, relation["predicate"]] += 1
            totals[labels] += 1
        totals.update(labels for labels, depth in pairs.values() if depth > 0 and kept)
    expected = {
        (i, j, predicate): count / (totals[labels] + 1)
        for i, j, labels, depth in candidates(read_lines(world / "test.jsonl")[0])
        for (counted, predicate), count in triplets.items()
        if counted == labels and depth > 0
    }

    opts = (HEAD + "PREDICTOR", "FREQ", HEAD + "FREQUENCY_BIAS.OVERLAP_ONLY", overlap_only)
    train(world, tmp_path, "predcls", *opts)
    scores = scores_of(tmp_path / "model_final.pth", world)
    assert {key: score for key, score in scores.items() if score} == pytest.approx(expected, 1e-5)
    assert {key[:2] for key in scores} == {key[:2] for key in expected}


@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
def test_freq_keeps_the_detectors_labels(task, world, tmp_path):
    trainer = train(world, tmp_path, task, HEAD + "PREDICTOR", "FREQ", *NO_FITTING)
    (results,) = trainer.test().values()
    assert results["images"]["scored"] == 5
    model, image = trainer.model.eval(), torch.rand(3, 64, 64) * 255
    given = model.roi_heads.reveal(next(iter(trainer.data_loader))[0]["instances"])
    given = [given] if task == "sgcls" else None
    (found,) = model._detections([{"image": image}], given)
    (output,) = model.inference([{"image": image}], given, do_postprocess=False)
    labels = found.class_logits[:, :-1].argmax(dim=1) if given else found.classes
    assert torch.equal(output.pred_classes, labels)
    torch.testing.assert_close(
        output.scores, found.class_logits.softmax(1)[range(len(labels)), labels]
    )


@pytest.fixture(scope="module")
def validated(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("validated")
    opts = ("DATASETS.VAL", str(world / "val.jsonl"), HEAD + "SCORING", "auto")
    train(world, folder, "predcls", *opts, "SOLVER.MAX_ITER", 30).test()
    return folder


def test_training_stores_every_scoring_and_auto_stands_for_one(validated, world):
    results, checkpoint = (
        json.loads((validated / "results.json").read_text()),
        validated / "model_final.pth",
    )
    scorings = [
        "biased",
        "dlfe",
        "logit-adjust",
        "dlfe-first-sight",
        "held-out",
        "train-est",
        "auto",
    ]
    assert list(results) == [*scorings, "bbox", "images"]
    head = SceneGraphPredictor.from_checkpoint(checkpoint).model.roi_heads.relation
    method, strength = head.scorings.resolve("auto")
    chosen = scores_of(checkpoint, world, scoring=method, strength=strength)
    assert scores_of(checkpoint, world) == chosen
    biased = scores_of(checkpoint, world, scoring="biased")
    for scoring in scorings:
        assert scores_of(checkpoint, world, scoring=scoring, strength=0) == biased


def test_fitted_estimates_are_the_mean_probability_of_annotated_pairs(validated, world):
    predictor = SceneGraphPredictor.from_checkpoint(validated / "model_final.pth", scoring="biased")
    for name, split in (("train-est", "train"), ("held-out", "val")):
        dataset = load_dataset(world / f"{split}.jsonl").translate(predictor.vocabulary)
        names, expected = dataset.vocabulary, np.zeros((2, len(dataset.vocabulary.predicates)))
        for record in dataset.records:
            boxes, labels, relations = record_arrays(record)
            given = boxes, [names.classes[label] for label in labels]
            graph = predictor(record["file_name"], *given, None, graph_constraint=False)
            scores = {(x.subject, x.object, x.predicate): x.score for x in graph.relations}
            for s, o, predicate in set(map(tuple, relations.tolist())):
                expected[:, predicate] += scores[s, o, names.predicates[predicate]], 1
        stored = predictor.model.roi_heads.relation.scorings[name].example_sums
        np.testing.assert_allclose(stored, expected, rtol=1e-4)


def test_more_training_forgets_what_was_fitted(validated, world, tmp_path):
    train(world, tmp_path, "predcls", "MODEL.WEIGHTS", validated / "model_final.pth", *NO_FITTING)
    for scoring in ("auto", "held-out", "train-est"):
        with pytest.raises(InputError, match=rf"lack what '{scoring}'.*fit-scorings"):
            SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth", scoring=scoring)


def test_a_checkpoint_without_any_scoring_state_is_fitted_by_the_command(
    validated, world, tmp_path, capsys
):
    contents = torch.load(validated / "model_final.pth")
    contents["model"] = {k: v for k, v in contents["model"].items() if ".scorings." not in k}
    del contents["sgg_d2"]["triplets"], contents["sgg_d2"]["triplet_counts"]
    bare = tmp_path / "bare.pth"
    torch.save(contents, bare)
    command = ["fit-scorings", "--weights", str(bare), "--output", str(bare)]
    assert main([*command, "--val", str(world / "val.jsonl"), "--objective", "mR@20"]) == 0
    assert "mR@20" in capsys.readouterr().out
    assert scores_of(bare, world, scoring="held-out")
    with pytest.raises(InputError, match="--train DATA"):
        scores_of(bare, world, scoring="logit-adjust")

    training = ["--train", str(world / "train.jsonl"), "--train-est"]
    assert main([*command, *training, "--default-scoring", "train-est"]) == 0
    for ours, theirs in (({}, "train-est"), ({"scoring": "held-out"}, "held-out")):
        expected = scores_of(validated / "model_final.pth", world, scoring=theirs)
        assert scores_of(bare, world, **ours) == pytest.approx(expected)


def test_test_images_are_never_fitted_on(validated, world, tmp_path, caplog):
    test = str(world / "test.jsonl")
    with pytest.raises(InputError, match="shares 5 images with the model's test data"):
        fit_scorings(validated / "model_final.pth", tmp_path / "out.pth", test)
    with caplog.at_level(logging.WARNING):
        train(world, tmp_path, "predcls", "DATASETS.VAL", test, *NO_FITTING)
    assert "no scoring is fitted" in caplog.text
    assert not weights(tmp_path)[RELATION + "scorings.auto.is_fitted"]


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        ((HEAD + "SCORING", "auto"), "DATASETS.VAL"),
        ((HEAD + "SCORING", "train-est", *NO_FITTING), "MAX_IMAGES"),
        ((HEAD + "STRENGTH", -1), "strength must be between"),
        ((DEBIAS + "TRAINING", "dlfe"), "unknown training method 'dlfe'"),
        ((DEBIAS + "AUTO.OBJECTIVE", "F@5"), "AUTO.OBJECTIVE: unknown objective"),
    ],
)
def test_impossible_settings_are_refused_before_training(opts, message, world, tmp_path):
    with pytest.raises(InputError, match=message):
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts))


def test_a_new_scoring_works_on_an_old_checkpoint(validated, world, monkeypatch):
    class Doubled(Scoring):
        name = "doubled"

        def __init__(self, num_predicates):
            super().__init__(num_predicates)
            self.register_buffer("factor", torch.tensor(4.0))

        def forward(self, pairs):
            return self.factor * pairs.probabilities

    monkeypatch.setattr(DEBIASING_REGISTRY, "_obj_map", dict(DEBIASING_REGISTRY))
    DEBIASING_REGISTRY.register(Doubled)
    checkpoint = validated / "model_final.pth"
    expected = {k: 2 * x for k, x in scores_of(checkpoint, world, scoring="biased").items()}
    doubled = scores_of(checkpoint, world, scoring="doubled", strength=0.5)
    assert doubled == pytest.approx(expected, rel=1e-4)
