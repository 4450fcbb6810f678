"""Writes what the benchmark runs on: full-size models with random weights, and 600 x 800 images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.modeling import build_model
from detectron2.modeling.backbone.resnet import BottleneckBlock
from PIL import Image

from sgg_d2 import model_zoo
from sgg_d2.benchmark.baseline import random_boxes
from sgg_d2.checkpoint import METADATA_KEY, Metadata, save_checkpoint
from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.formats.vg150 import VG150
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph

WIDTH, HEIGHT = 800, 600


def write_model(path: Path, predictor: str, opts: Sequence[Any] = ()) -> None:
    """Writes the checkpoint of a random model with DLFE. For SGDet it finds its limit of objects.

    The objects lie all over the image.

    Args:
        predictor: "MOTIFS" or "VCTree" on X-101, or the name of a shipped config.
        opts: KEY VALUE pairs that change that config.
    """
    torch.manual_seed(0)
    changes: list[Any] = ["MODEL.WEIGHTS", "", "MODEL.DEVICE", "cpu", "MODEL.PIXEL_STD", [64.0] * 3]
    changes += ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.007]  # Just above an even share.
    name = predictor if "/" in predictor else f"vg150/{predictor.lower()}_sgdet_X_101_FPN"
    if name.startswith("custom/"):  # These take their classes from the data, and download weights.
        changes += ["MODEL.ROI_HEADS.NUM_CLASSES", len(VG150.classes)]
        changes += ["MODEL.TIMM.PRETRAINED", False]
    cfg = model_zoo.get_config(name, opts=[*changes, *opts])
    model = build_model(cfg)
    for block in model.modules():
        if isinstance(block, BottleneckBlock):  # Keeps activations at a trained model's scale.
            block.conv3.norm.weight.fill_(0.1)
    model.roi_heads.relation.has_started.fill_(True)
    model.roi_heads.relation.scorings["dlfe"].num_updates.fill_(1)
    metadata = Metadata(cfg.dump(), VG150)
    save_checkpoint(path, {"model": model.state_dict(), METADATA_KEY: metadata.state_dict()})


def write_scenes(folder: Path, num_images: int, num_boxes: int) -> list[SceneGraph]:
    """Writes images of noise, and scenes.jsonl with their annotations, which it also returns.

    Each image has `num_boxes` random boxes and half as many relations.
    """
    torch.manual_seed(0)
    random, graphs = np.random.default_rng(0), []
    for number in range(num_images):
        path = folder / f"{number}.png"
        noise = random.integers(256, size=(HEIGHT // 8, WIDTH // 8, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((WIDTH, HEIGHT)).save(path, compress_level=1)
        objects = [
            GraphObject(tuple(box), str(random.choice(VG150.classes)))
            for box in random_boxes(num_boxes).tolist()
        ]
        relations = [
            GraphRelation(first, str(random.choice(VG150.predicates)), first + 1)
            for first in range(0, num_boxes - 1, 2)
        ]
        graphs.append(SceneGraph(objects, relations, str(path), WIDTH, HEIGHT))
    write_graphs(folder / "scenes.jsonl", graphs)
    return graphs
