"""The code for GPUs: on the real one where there is one, and otherwise on a pretended one."""

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.debias import Scoring, TrainingMethod, registered
from sgg_d2.engine.testing import evaluate_checkpoint
from sgg_d2.evaluation import SceneGraphRecall
from sgg_d2.modeling.predictors import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import CallOptions
from tests.support import (
    HEAD,
    ON_GPU,
    PREDICTORS,
    RIDER_BOXES,
    RIDER_LABELS,
    SHRUNK,
    TASKS,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    read_lines,
    run_config,
    scores_by_pair,
    tiny_model,
)

pytestmark = pytest.mark.usefixtures("gpu")
NO_FITTING = ("MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0)
# Unlike Adam, it does not magnify the rounding by which two runs on a real GPU differ.
PLAIN_SGD = ("SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.01)
# Each predictor that the `PREDICTORS` leave out, with the demo's config for it, and a task.
OTHER_PREDICTORS = {
    "FREQ": ("freq", "sgdet"),
    "GBNet": ("gbnet", "sgcls"),
    "GPSNet": ("gpsnet", "sgdet"),
    "IMP": ("imp", "sgcls"),
    "KERN": ("kern", "sgdet"),
    "LayoutNet": ("motifs", "predcls"),
    "OpenPrior": ("motifs", "predcls"),
    "PENet": ("penet", "sgdet"),
    "REACT": ("react", "sgdet"),
    "REACTpp": ("reactpp", "sgdet"),
    "Transformer": ("transformer", "sgdet"),
    "VTransE": ("vtranse", "sgcls"),
}


def graph_of(model, num_objects=6, **other_inputs):
    inputs = as_test_input(model, random_input(num_objects)) | other_inputs
    return predict(model, [inputs])[0].to("cpu")


def on_both(build):
    """Builds a model with the same weights on the CPU and on the GPU."""
    on_cpu, on_gpu = build(), build(*ON_GPU)
    on_gpu.load_state_dict(on_cpu.state_dict())
    return on_cpu, on_gpu


def train(world, folder, task, *opts, resume=False, **options):
    trainer = SceneGraphTrainer(run_config(world, folder, task, *ON_GPU, *opts, **options), resume)
    trainer.train()
    return trainer


def weights_in(folder):
    return torch.load(folder / "model_final.pth", map_location="cpu", weights_only=True)["model"]


def assert_same_on_both(checkpoint, world, task, scoring="biased"):
    """A checkpoint scores the pairs of the first test scene alike on the CPU and on the GPU."""
    record = read_lines(world / "test.jsonl")[0]
    given = [[x[key] for x in record["objects"]] for key in ("box", "label")]
    given = given[: {"predcls": 2, "sgcls": 1, "sgdet": 0}[task]]
    scores = []
    for device in ("cpu", "cuda"):
        opts = ["MODEL.DEVICE", device, "TEST.DETECTIONS_PER_IMAGE", 5]
        predictor = SceneGraphPredictor.from_checkpoint(checkpoint, opts, scoring=scoring)
        graph = predictor(world / record["file_name"], *given, top_k=None)
        scores.append({(x.subject, x.object): x.score for x in graph.relations})
    assert scores[0]
    assert scores[1] == pytest.approx(scores[0], rel=1e-2, abs=1e-5)


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("task", TASKS)
def test_the_gpu_gives_the_cpus_graph(task, predictor):
    models = on_both(lambda *device: tiny_model(task, *PREDICTORS[predictor], *device))
    assert_same_graph(*map(graph_of, models), tolerance=1e-3)


def test_no_predictor_is_left_out():
    ours = {x for x, kind in RELATION_PREDICTOR_REGISTRY if kind.__module__.startswith("sgg_d2")}
    assert ours <= {*PREDICTORS, *OTHER_PREDICTORS}


@pytest.mark.parametrize("predictor", OTHER_PREDICTORS)
def test_a_predictor_trains_in_float16_and_predicts_as_on_the_cpu(world, tmp_path, predictor):
    name, task = OTHER_PREDICTORS[predictor]
    opts = HEAD + "PREDICTOR", predictor, HEAD + "SCORING", "biased", "SOLVER.MAX_ITER", 2
    file = SHIPPED_CONFIGS / "demo" / f"{name}.yaml"
    train(world, tmp_path, task, *opts, *NO_FITTING, "SOLVER.PRECISION", "float16", file=file)
    assert_same_on_both(tmp_path / "model_final.pth", world, task)


@pytest.mark.parametrize("predictor", ["MOTIFS", "VCTree"])
@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_images_with_one_object_or_none(task, predictor):
    model = tiny_model(task, *PREDICTORS[predictor], *ON_GPU)
    inputs = [random_input(count, seed=count) for count in (1, 0, 3)]
    assert all(loss.isfinite() for loss in model(inputs).values())
    graphs = predict(model, [as_test_input(model, image) for image in inputs])
    assert [len(graph.relations.pairs) for graph in graphs] == [0, 0, 6]


@pytest.mark.parametrize("precision", ["", "float16"])
def test_fast_lists_nearly_exact_scores(precision):
    exact = scores_by_pair(graph_of(tiny_model("predcls"), 12))
    opts = ("TEST.FAST", True, "TEST.FAST_PAIRS", 40, "TEST.PRECISION", precision)
    listed = scores_by_pair(graph_of(tiny_model("predcls", *ON_GPU, *opts), 12))
    assert len(listed) == 40
    torch.testing.assert_close(listed, {pair: exact[pair] for pair in listed}, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "options", [CallOptions(relation_nms=True), CallOptions(pairs=[[2, 0], [0, 1], [2, 0]])]
)
def test_the_options_of_a_call(options):
    models = on_both(lambda *device: tiny_model("sgcls", *device))
    assert_same_graph(*(graph_of(model, options=options) for model in models), tolerance=1e-3)


@pytest.mark.parametrize("name", ["motifs_sgdet_X_101_FPN", "motifs_sgdet_R_50_FPN"])
def test_the_published_and_the_stock_detector_find_what_they_do_on_the_cpu(name):
    def build(*device):
        torch.manual_seed(0)
        opts = [*SHRUNK, "MODEL.RPN.POST_NMS_TOPK_TEST", 30, "MODEL.PIXEL_STD", [64.0] * 3]
        opts += ["MODEL.ROI_HEADS.NUM_CLASSES", 5, HEAD + "SCORING", "biased"]
        return build_model(model_zoo.get_config(f"vg150/{name}", opts=[*opts, *device]))

    on_cpu, on_gpu = on_both(build)
    assert_same_graph(graph_of(on_cpu), graph_of(on_gpu), tolerance=1e-3)
    assert all(loss.isfinite() for loss in on_gpu.train()([random_input(4)]).values())


@pytest.mark.parametrize(
    ("predictor", "precision"),
    [("MOTIFS", "bfloat16"), ("MOTIFS", "float16"), ("CausalVCTree", "bfloat16")],
)
def test_a_model_trained_on_the_gpu_predicts_on_the_cpu(world, tmp_path, predictor, precision):
    opts = [*PREDICTORS[predictor], "SOLVER.PRECISION", precision, "SOLVER.MAX_ITER", 2]
    opts += ["SOLVER.ACCUMULATION_STEPS", 2, "DATASETS.VAL", str(world / "val.jsonl")]
    train(world, tmp_path, "sgdet", *opts, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 2)
    loaded = SceneGraphPredictor.from_checkpoint(
        tmp_path / "model_final.pth", ["MODEL.DEVICE", "cpu"], scoring="auto"
    )
    assert loaded.model.roi_heads.relation.scorings["dlfe"].num_updates == 2
    assert loaded(world / "images" / "test_00000.png").relations


def test_a_detector_is_trained_and_tested(world, tmp_path):
    file = SHIPPED_CONFIGS / "demo" / "detector.yaml"
    (results,) = train(world, tmp_path, "sgdet", "SOLVER.MAX_ITER", 2, file=file).test().values()
    assert 0 <= results["bbox"]["AP50"] <= 100


@pytest.mark.parametrize("method", registered(TrainingMethod))
def test_a_training_method(world, tmp_path, method):
    opts = ["MODEL.DEBIAS.TRAINING", method, "SOLVER.MAX_ITER", 2, "SOLVER.PRECISION", "bfloat16"]
    opts += ["MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 2 * (method == "stl")]
    train(world, tmp_path, "predcls", *opts)
    weights = weights_in(tmp_path)
    assert weights["roi_heads.relation.scorings.dlfe.num_updates"] == 2
    assert all(value.isfinite().all() for value in weights.values())


def test_every_scoring_is_fitted_and_evaluated_as_on_the_cpu(world, tmp_path):
    opts = [*PREDICTORS["Causal"], "DATASETS.VAL", str(world / "val.jsonl"), "SOLVER.MAX_ITER", 2]
    opts += ["MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 3]
    (on_gpu,) = train(world, tmp_path, "predcls", *opts).test().values()
    ours = {x for x, kind in registered(Scoring).items() if kind.__module__.startswith("sgg_d2")}
    ours.remove("train-est-defect")  # It is for SGDet.
    assert ours <= on_gpu.keys()
    opts += ["MODEL.WEIGHTS", str(tmp_path / "model_final.pth")]
    (on_cpu,) = evaluate_checkpoint(run_config(world, tmp_path, "predcls", *opts)).values()
    assert on_gpu["images"] == on_cpu["images"] == {"scored": 5, "skipped": 0}
    for name in ours:  # On a real GPU, rounding may move one triplet across the last place.
        assert on_gpu[name]["R@100"] == pytest.approx(on_cpu[name]["R@100"], abs=5)


def test_a_run_resumes_from_its_checkpoint_and_its_cache(world, tmp_path):
    opts = [*PLAIN_SGD, *NO_FITTING, "SOLVER.CHECKPOINT_PERIOD", 2, "DETECTOR_CACHE.MAX_GIB", 1]
    opts += [HEAD + "FEATURE_DROPOUT", 0.5]
    train(world, tmp_path, "sgcls", *opts)
    straight = weights_in(tmp_path)
    entries = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.detections")}
    assert len(entries) == 8

    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    assert train(world, tmp_path, "sgcls", *opts, resume=True).start_iter == 2
    torch.testing.assert_close(weights_in(tmp_path), straight, atol=2e-4, rtol=1e-3)
    assert {path: path.stat().st_mtime_ns for path in entries} == entries


def test_a_box_classifier_a_layout_prior_and_several_labels_for_a_pair(world, tmp_path):
    opts = ["MODEL.DETECTOR_ON", False, "MODEL.BOX_CLASSIFIER.ENABLED", True, "SOLVER.MAX_ITER", 2]
    opts += [HEAD + "LAYOUT_PRIOR.ENABLED", True, HEAD + "LAYOUT_PRIOR.STEPS", 3, *NO_FITTING]
    opts += [HEAD + "MULTI_LABEL", True, HEAD + "SCORING", "biased"]
    train(world, tmp_path, "sgcls", *opts)
    assert weights_in(tmp_path)["roi_heads.box_classifier.is_fitted"]
    assert_same_on_both(tmp_path / "model_final.pth", world, "sgcls")


def test_the_metric_takes_tensors_where_a_model_leaves_them():
    boxes = [[0.0, 0, 10, 10], [20, 0, 30, 10]]
    arguments = {
        "gt_boxes": boxes,
        "gt_labels": [0, 1],
        "gt_relations": [[0, 1, 1], [1, 0, 1]],
        "pred_boxes": boxes,
        "pred_labels": [0, 1],
        "pred_scores": [1.0, 1.0],
        "pred_pairs": [[0, 1], [1, 0]],
    }
    scores = torch.tensor([[0.1, 0.9], [0.8, 0.2]], device="cuda", requires_grad=True)
    recall = SceneGraphRecall(2, "sgdet")
    recall.update(
        **{name: torch.tensor(values, device="cuda") for name, values in arguments.items()},
        pred_predicate_scores=scores.bfloat16(),
    )
    assert recall.compute()["R@20"] == 50


def test_the_built_in_model_gives_the_cpus_graph():
    on_cpu, on_gpu = (
        SceneGraphPredictor.pretrained(opts=["MODEL.DEVICE", device])(
            None, RIDER_BOXES, RIDER_LABELS, predicates="riding,wearing,above"
        )
        for device in ("cpu", "cuda")
    )
    assert on_gpu.triplets() == on_cpu.triplets() != []


def test_the_built_in_model_gives_the_cpus_graph_from_pixels(saved, photo):
    on_cpu, on_gpu = (
        SceneGraphPredictor.pretrained(saved("owlvit"), "cat,dog", opts=["MODEL.DEVICE", device])(
            photo, top_k=None
        )
        for device in ("cpu", "cuda")
    )
    assert on_cpu.relations
    assert [x.label for x in on_gpu.objects] == [x.label for x in on_cpu.objects]
    boxes = ([x.box for x in graph.objects] for graph in (on_gpu, on_cpu))
    np.testing.assert_allclose(*boxes, atol=0.5)
    scores = ([x.score for x in graph.relations] for graph in (on_gpu, on_cpu))
    np.testing.assert_allclose(*scores, atol=0.01)
