"""Builders that several test modules share."""

import json

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from PIL import Image

from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import build_detector
from sgg_d2.structures import Relations

TASKS = ["predcls", "sgcls", "sgdet"]
HEAD = "MODEL.RELATION_HEAD."
ON_GPU = ("MODEL.DEVICE", "cuda")
DEMO_CONFIG = SHIPPED_CONFIGS / "demo" / "motifs.yaml"
PREDICTORS = {
    "MOTIFS": (),
    "VCTree": (HEAD + "PREDICTOR", "VCTree"),
    "Causal": (HEAD + "PREDICTOR", "Causal"),
    "CausalVCTree": (HEAD + "PREDICTOR", "Causal", HEAD + "CAUSAL_CONTEXT", "VCTree"),
}
# Makes any shipped config small, and starts it from random weights that keep their scale.
SHRUNK = (
    *("MODEL.WEIGHTS", "", "MODEL.TIMM.PRETRAINED", False, "MODEL.PIXEL_STD", [1000.0] * 3),
    *("MODEL.RESNETS.DEPTH", 50, "MODEL.RESNETS.NUM_GROUPS", 2, "MODEL.RESNETS.WIDTH_PER_GROUP", 2),
    *("MODEL.RESNETS.STEM_OUT_CHANNELS", 4, "MODEL.RESNETS.RES2_OUT_CHANNELS", 8),
    *("MODEL.FPN.OUT_CHANNELS", 8, "MODEL.ROI_BOX_HEAD.FC_DIM", 16, HEAD + "FEATURE_DIM", 16),
    *(HEAD + "UNION_CHANNELS", 8, HEAD + "MASK_CHANNELS", 4, HEAD + "EMBEDDING_DIM", 4),
    *(HEAD + "HIDDEN_DIM", 8, "MODEL.RPN.POST_NMS_TOPK_TEST", 5, "TEST.DETECTIONS_PER_IMAGE", 8),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0, "INPUT.MIN_SIZE_TRAIN", [64]),
    *("INPUT.MIN_SIZE_TEST", 64, "MODEL.DEVICE", "cpu", HEAD + "LAYOUT_PRIOR.STEPS", 5),
    *(HEAD + "TRANSFORMER.KEY_DIM", 8, HEAD + "TRANSFORMER.VALUE_DIM", 8),
    *(HEAD + "TRANSFORMER.INNER_DIM", 8, HEAD + "PROTOTYPES.DIM", 8, HEAD + "KERN.READOUT_DIM", 2),
)
# A rider in a field, with the facts that anybody would read from these names and boxes.
RIDER = {
    "man": (130, 40, 200, 190),
    "horse": (80, 110, 280, 290),
    "hat": (145, 35, 185, 60),
    "sky": (0, 0, 400, 100),
}
RIDER_BOXES, RIDER_LABELS = list(RIDER.values()), list(RIDER)


def tiny_config(task="sgdet", *opts, file=DEMO_CONFIG):
    """The demo's model with 5 classes and 4 predicates, in which any proposal is a detection."""
    return load_config(
        file,
        [
            *(HEAD + "TASK", task, HEAD + "NUM_PREDICATES", 4, HEAD + "SCORING", "biased"),
            *("MODEL.ROI_HEADS.NUM_CLASSES", 5, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0),
            *("MODEL.DEVICE", "cpu", "TEST.DETECTIONS_PER_IMAGE", 6, *opts),
        ],
    )


def tiny_model(task="sgdet", *opts):
    torch.manual_seed(0)
    return build_model(tiny_config(task, *opts))


def run_config(world, output, task="predcls", *opts, file=DEMO_CONFIG):
    """A few steps on the small drawn world."""
    return tiny_config(
        task,
        *("DATASETS.TRAIN", str(world / "train.jsonl"), "DATASETS.TEST", str(world / "test.jsonl")),
        *("SOLVER.MAX_ITER", 4, "SOLVER.WARMUP_ITERS", 2, "SOLVER.IMS_PER_BATCH", 2),
        *("DETECTOR_CACHE.MAX_GIB", 0, HEAD + "SCORING", "dlfe", "TEST.COUNTING_BASELINE", False),
        # Few proposals and lax NMS, so that even a random detector finds the annotated boxes.
        *("MODEL.RPN.POST_NMS_TOPK_TEST", 8, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.8),
        *("TEST.DETECTIONS_PER_IMAGE", 20, "SEED", 1, "OUTPUT_DIR", output, *opts),
        file=file,
    )


def random_input(num_objects, seed=0, size=(64, 96)):
    """A training input whose objects form a chain of relations."""
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(num_objects, 2, generator=generator) * 35
    sides = 8 + torch.rand(num_objects, 2, generator=generator) * 20
    instances = Instances(size, gt_boxes=Boxes(torch.cat([corners, corners + sides], dim=1)))
    instances.gt_classes = torch.randint(5, (num_objects,), generator=generator)
    rows = [[i, i + 1, i % 4] for i in range(num_objects - 1)]
    instances.relations = Relations.from_rows(num_objects, rows)
    image = torch.randint(256, (3, *size), generator=generator, dtype=torch.uint8)
    return {"image": image, "instances": instances}


def as_test_input(model, training_input):
    inputs = {"image": training_input["image"]}
    if model.roi_heads.task.boxes_given:
        inputs["given_objects"] = model.roi_heads.reveal(training_input["instances"])
    return inputs


def predict(model, inputs):
    with torch.no_grad():
        return [output["instances"] for output in model.eval()(inputs)]


def assert_same_graph(first, second, tolerance=1e-5):
    """Compares relations pair by pair, since near ties may be ranked either way."""
    close = {"atol": tolerance, "rtol": tolerance}
    assert first.pred_classes.tolist() == second.pred_classes.tolist()
    torch.testing.assert_close(first.pred_boxes.tensor, second.pred_boxes.tensor, **close)
    torch.testing.assert_close(first.scores, second.scores, **close)
    torch.testing.assert_close(scores_by_pair(first), scores_by_pair(second), **close)


def scores_by_pair(instances, scoring="biased"):
    relations = instances.relations
    pairs = map(tuple, relations.pairs.tolist())
    return dict(zip(pairs, relations.predicate_scores[scoring], strict=True))


def write_image(path, width=40, height=30, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_vg150(folder, images, classes=("cat", "mat"), predicates=("on", "near")):
    """Writes VG150's own layout.

    Each image is a dict of id, size, split, boxes (centre and size at 1024), labels and relations
    (subject, object, predicate), with labels and predicates counted from 1.
    """
    import h5py

    tables = {key: [] for key in ("boxes_1024", "labels", "relationships", "predicates", "split")}
    spans = {f"img_to_{end}_{kind}": [] for end in ("first", "last") for kind in ("box", "rel")}
    for image in images:
        offset = len(tables["labels"])
        for kind, first, items in (
            ("box", offset, image["labels"]),
            ("rel", len(tables["predicates"]), image["relations"]),
        ):
            spans[f"img_to_first_{kind}"].append(first if items else -1)
            spans[f"img_to_last_{kind}"].append(first + len(items) - 1 if items else -1)
        tables["split"].append(image["split"])
        tables["boxes_1024"] += image["boxes"]
        tables["labels"] += [[label] for label in image["labels"]]
        tables["relationships"] += [[s + offset, o + offset] for s, o, _ in image["relations"]]
        tables["predicates"] += [[predicate] for _, _, predicate in image["relations"]]
        write_image(folder / "VG_100K" / f"{image['id']}.jpg", *image["size"])
    with h5py.File(folder / "VG-SGG-with-attri.h5", "w") as file:
        for key, values in (tables | spans).items():
            file[key] = np.array(values, dtype=np.int32)
    names = {
        "idx_to_label": dict(enumerate(classes, start=1)),
        "idx_to_predicate": dict(enumerate(predicates, start=1)),
    }
    (folder / "VG-SGG-dicts-with-attri.json").write_text(json.dumps(names))
    listed = [{"image_id": x["id"], "width": x["size"][0], "height": x["size"][1]} for x in images]
    listed.insert(1, {"image_id": 1592, "width": 1, "height": 1})  # Corrupt, and so without a row.
    (folder / "image_data.json").write_text(json.dumps(listed))
    return folder


def from_hub(name):
    """A pretrained detector. The test is skipped on a machine that cannot download it."""
    try:
        return build_detector(name)
    except InputError as error:
        if "cannot be fetched" in str(error) or "offers no such model" in str(error):
            pytest.skip(f"{name} cannot be fetched")
        raise
