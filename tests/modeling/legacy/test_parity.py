"""Full-size imported checkpoints against the outputs of the reference implementation."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes

from sgg_d2 import SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.checkpoint.importer import import_checkpoint
from sgg_d2.cli import main
from sgg_d2.data.formats.vg150 import VG150
from sgg_d2.data.images import read_image
from sgg_d2.data.preprocessing import given_objects
from sgg_d2.modeling.relation.screening import PairScreen
from sgg_d2.precision import without_tensor_float
from sgg_d2.structures import Task
from tests.fixtures.parity.make_checkpoint import make_checkpoint
from tests.support import read_lines, write_lines

pytestmark = pytest.mark.slow

PARITY = Path(__file__).parents[2] / "fixtures" / "parity"
ANNOTATIONS = json.loads((PARITY / "images" / "annotations.json").read_text())
BOXES = {"atol": 5e-3, "rtol": 0}
PROBABILITIES = {"atol": 1e-6, "rtol": 5e-4}
FEATURES = {"atol": 1e-3, "rtol": 0}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def assert_close(values, expected, **options):
    np.testing.assert_allclose(
        values.cpu() if torch.is_tensor(values) else values, expected, **options
    )


@pytest.fixture(autouse=True)
def _exact_float32():
    with without_tensor_float():
        yield


def write_reference(name, path):
    manifest = json.loads((PARITY / "manifests" / f"{name}.json").read_text())
    torch.save(make_checkpoint(manifest), path, _use_new_zipfile_serialization=False)
    return path


def image_input(name):
    rgb = read_image(PARITY / "images" / f"{name}.png")
    return {"image": torch.from_numpy(rgb[:, :, ::-1].transpose(2, 0, 1).copy())}


def background_first(rows):
    return np.roll(rows.cpu().numpy(), 1, axis=-1)


class Reference:
    """One generated checkpoint, imported. Its weights serve all three tasks."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.source = write_reference(name, folder / "reference.pth")
        import_checkpoint(self.source, folder / "sgdet.pth", "sgdet")
        self.model = SceneGraphPredictor.from_checkpoint(
            folder / "sgdet.pth", ["MODEL.DEVICE", DEVICE]
        ).model
        self.head = self.model.roi_heads.relation
        self.head.other_scorings = None
        self.features = cache(self._features)

    def _features(self, image):
        images = self.model.preprocess_image([image_input(image)])
        return images, self.model.backbone(images.tensor)

    def detections(self, task, image):
        images, features = self.features(image)
        heads = self.model.roi_heads
        if task.startswith("sgdet"):
            limit = 80 if task == "sgdet80" else 16
            heads.detection_filter = type(heads.detection_filter)(
                self.head.convention, 0.01, 0.3, limit
            )
            return heads.detect(features, self.model.proposal_generator(images, features)[0])[0]
        boxes, labels = (ANNOTATIONS[image][key] for key in ("boxes", "labels"))
        labels = [label - 1 for label in labels] if Task(task).labels_given else None
        given = given_objects(image_input(image)["image"], Boxes(torch.tensor(boxes)), labels)
        return heads.describe(features, [given.to(DEVICE)])[0]


def expected_files(name):
    return sorted(path.stem for path in (PARITY / "expected").glob(f"{name}_*.npz"))


@pytest.fixture(scope="module")
def reference(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    yield Reference(request.param, folder)
    for file in folder.glob("*.pth"):  # Gigabytes.
        file.unlink()


def check_file(reference, stem):
    *variant, task, image = stem.split("_")
    expected = np.load(PARITY / "expected" / f"{stem}.npz")
    reference.head.scoring = next((x for x in ("dlfe", "tde") if x in variant), "biased")
    detections, encoded = reference.detections(task, image), []
    with reference.head.predictor.context_model.register_forward_hook(
        lambda *x: encoded.append(x[2])
    ):
        (result,) = reference.head.predict([detections])
    check_intermediates(detections, encoded[0], expected)

    assert (result.pred_classes + 1).tolist() == expected["labels"].tolist()
    assert_close(result.pred_boxes.tensor, expected["boxes"], **BOXES)
    assert_close(result.scores, expected["scores"], **PROBABILITIES)
    relations = result.relations
    row_of = {tuple(pair): row for row, pair in enumerate(relations.pairs.tolist())}
    rows = [row_of[tuple(pair)] for pair in expected["pairs"].tolist()]
    scores = background_first(relations.predicate_scores[reference.head.scoring][rows])
    assert_close(scores, expected["predicate_probs"], **PROBABILITIES)
    if task != "sgdet80":  # Among its 6,320 pairs some ranks are too close to call.
        assert relations.pairs.tolist() == expected["pairs"].tolist()
        assert (relations.predicates + 1).tolist() == expected["predicate_labels"].tolist()


def check_intermediates(detections, encoded, expected):
    step = 512 // expected["edge_context"].shape[1]
    ours = {
        "det_boxes": lambda: (detections.boxes, BOXES),
        "det_proposal_boxes": lambda: (detections.proposal_boxes, BOXES),
        "det_logits": lambda: (background_first(detections.class_logits), FEATURES),
        "roi_features": lambda: (encoded.inputs[:, :4096:64], FEATURES),
        "tree_left": lambda: (encoded.structure.children[:, 0], {}),
        "tree_right": lambda: (encoded.structure.children[:, 1], {}),
        "object_context": lambda: (encoded.object_context[:, ::step], FEATURES),
        "object_logits": lambda: (background_first(encoded.logits), FEATURES),
        "context_labels": lambda: (encoded.labels + 1, {}),
        "edge_context": lambda: (encoded.edge_context[:, ::step], FEATURES),
    }
    for key in filter(expected.__contains__, ours):
        values, tolerance = ours[key]()
        assert_close(values, expected[key], err_msg=key, **tolerance)


def check_command(reference, task):
    folder, weights = PARITY / "end_to_end", reference.folder / f"{task}.pth"
    boxes = [] if task == "sgdet" else ["--boxes", folder / "boxes.jsonl"]
    commands = [
        [
            "predict",
            "--weights",
            weights,
            folder / "image.png",
            "--output",
            reference.folder,
            *boxes,
        ]
    ]
    if not weights.exists():
        commands.insert(
            0, ["import-checkpoint", reference.source, "--task", task, "--output", weights]
        )
    for command in commands:
        assert main(list(map(str, command))) == 0

    (graph,) = read_lines(reference.folder / "graphs.jsonl")
    expected = json.loads((folder / f"{reference.name}_{task}.json").read_text())

    def column(record, key):
        return [item[key] for item in record["objects"]]

    def triplets(record):
        return {
            (x["subject"], x["predicate"], x["object"]): x["score"] for x in record["relations"]
        }

    assert column(graph, "label") == column(expected, "label")
    assert_close(column(graph, "box"), column(expected, "box"), **BOXES)
    assert_close(column(graph, "score"), column(expected, "score"), **PROBABILITIES)
    assert triplets(graph) == pytest.approx(triplets(expected), rel=5e-4, abs=1e-6)


def check_fast(reference, task):
    head, expected = reference.head, np.load(PARITY / "expected" / f"motifs_{task}_a.npz")
    head.scoring, head.screen = "biased", PairScreen(640)
    try:
        (result,) = head.predict([reference.detections(task, "a")])
    finally:
        head.screen = PairScreen(0)
    row_of = {tuple(pair): row for row, pair in enumerate(expected["pairs"].tolist())}
    rows = [row_of[tuple(pair)] for pair in result.relations.pairs.tolist()]
    assert len(set(rows)) == 640
    assert set(range(50)) <= set(rows)  # The reference lists its best first.
    scores = background_first(result.relations.predicate_scores["biased"])
    assert_close(scores, expected["predicate_probs"][rows], **PROBABILITIES)


COMMAND_TASKS = {
    "motifs": ["predcls", "sgdet"],
    "vctree": ["sgcls"],
    "causal": [],
    "dlfe_motifs": ["predcls"],
}
CASES = [
    pytest.param(name, check, case, id=f"{name}-{case}")
    for name, tasks in COMMAND_TASKS.items()
    for check, cases in (
        (check_file, expected_files(name)),
        (check_command, tasks),
        (check_fast, ["sgdet80"] * (name == "motifs")),
    )
    for case in cases
]


@pytest.mark.parametrize(
    ("reference", "check", "case"), CASES, indirect=["reference"], scope="module"
)
@torch.no_grad()
def test_relations(reference, check, case):
    check(reference, case)


def test_every_fixture_is_checked():
    assert sum(case.values[1] is not check_fast for case in CASES) + 2 == len(
        [*PARITY.glob("expected/*.npz"), *PARITY.glob("end_to_end/*.json")]
    )


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    import_checkpoint(write_reference("detector", folder / "reference.pth"), folder / "ours.pth")
    yield folder / "ours.pth"
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["motifs_sgdet", "vctree_sgcls"])
def test_one_training_step_at_full_size(detector, name, tmp_path):
    scene = ANNOTATIONS["a"]
    objects = [
        {"box": box, "label": VG150.classes[label - 1]}
        for box, label in zip(scene["boxes"], scene["labels"], strict=True)
    ]
    relations = [
        {"subject": i, "predicate": x, "object": i + 1} for i, x in enumerate(["on", "near"] * 3)
    ]
    record = {
        "file_name": str(PARITY / "images" / "a.png"),
        "objects": objects,
        "relations": relations,
    }
    data = str(write_lines(tmp_path / "d.jsonl", [record]))
    opts = [
        "MODEL.WEIGHTS",
        detector,
        "DATASETS.TRAIN",
        data,
        "DATASETS.VAL",
        (),
        "DATASETS.TEST",
        (),
    ]
    opts += ["SOLVER.PLATEAU.ENABLED", False, "SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 1]
    opts += ["DATALOADER.NUM_WORKERS", 0, "SEED", 0, "OUTPUT_DIR", tmp_path]
    trainer = SceneGraphTrainer(model_zoo.get_config(f"vg150/{name}_X_101_FPN", opts=opts))
    trainer.train()
    (tmp_path / "model_final.pth").unlink()
    heads = trainer.model.roi_heads
    assert 0 < read_lines(tmp_path / "metrics.json")[0]["loss_object"] < 100
    # It began as a copy of the box head, and has moved a little.
    change = heads.relation.object_features.mlp.fc1.weight - heads.box_head.fc1.weight
    assert 0 < change.norm() < 0.48 * 5


@torch.no_grad()
def test_detector(detector):
    opts = ["MODEL.RPN.POST_NMS_TOPK_TEST", 1000]
    model = model_zoo.get("vg150/faster_rcnn_X_101_FPN", device="cpu", weights=detector, opts=opts)
    model.eval()
    for image in "ab":
        expected = np.load(PARITY / "expected" / f"detector_{image}.npz")
        images = model.preprocess_image([image_input(image)])
        assert_close(images.tensor[0, :, ::16, ::16], expected["input_slice"], **FEATURES)
        features = model.backbone(images.tensor)
        for name, (level,) in features.items():
            channels, height, width = level.shape
            sliced = level[:: channels // 4, :: -(-height // 8), :: -(-width // 8)]
            assert_close(sliced, expected[f"{name}_slice"], err_msg=name, **FEATURES)

        (proposals,), _ = model.proposal_generator(images, features)
        boxes = proposals.proposal_boxes.tensor
        distances = torch.cdist(torch.tensor(expected["proposal_boxes"]), boxes, p=float("inf"))
        assert max(distances.min(0).values.max(), distances.min(1).values.max()) < BOXES["atol"]
        assert_close(
            proposals.objectness_logits.sigmoid(), expected["proposal_scores"], **PROBABILITIES
        )

        heads = model.roi_heads
        first = Boxes(torch.tensor(expected["proposal_boxes"][:16]))
        pooled = heads.box_pooler([features[name] for name in heads.box_in_features], [first])
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        assert_close(background_first(logits), expected["proposal_logits"], **FEATURES)
        assert_close(deltas, expected["proposal_deltas"].reshape(16, -1)[:, 4:], **FEATURES)
