"""Every shipped topic config trains, and those of the paper have its sizes."""

import math

import pytest
import torch

from sgg_d2 import model_zoo
from sgg_d2.model_zoo import system_for
from tests.support import SHRUNK, read_lines
from tests.topic.support import run_opts

CONFIGS = [name for name in model_zoo.list_configs() if name.startswith("topic/")]
SIZES = (
    *("FEATURES.OBJECT_DIM", "FEATURES.UNION_DIM", "FEATURES.WIDTH", "IMPORTANCE.KEY_DIM"),
    *("LSTM.HIDDEN_DIM", "LSTM.ATTENTION_DIM", "LSTM.WORD_DIM", "SCAN.JOINT_DIM"),
)
NARROW = [part for key in SIZES for part in (f"TOPIC.{key}", 8)]


def train_one_step(name, world, output, weights=""):
    system = system_for(model_zoo.get_config_file(name))
    opts = [*SHRUNK, *run_opts(world, output, weights), "DATASETS.VAL", [], "DATASETS.TEST", []]
    opts += ["SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 2, "DATALOADER.NUM_WORKERS", 0]
    if "faster_rcnn" not in name:
        opts += [*NARROW, "TOPIC.GRAPHS", [str(world / "train.jsonl")], "SEED", 0]
    trainer = system.trainer(model_zoo.get_config(name, opts=opts))
    trainer.train()
    assert math.isfinite(read_lines(output / "metrics.json")[-1]["total_loss"])
    assert all(x.grad is not None for x in trainer.model.parameters() if x.requires_grad)
    return output / "model_final.pth"


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CONFIGS if "demo" not in name])
def test_every_config_trains(name, topic_world, tmp_path):
    start = model_zoo.get_config(name).MODEL.WEIGHTS
    first_stage = [x for x in CONFIGS if f"/{x.split('/')[-1].removesuffix('.yaml')}/" in start]
    weights = ""
    if first_stage and "faster_rcnn" not in start:
        weights = train_one_step(first_stage[0], topic_world, tmp_path / "first")
    train_one_step(name, topic_world, tmp_path / "own", weights)


@pytest.mark.parametrize(
    ("name", "inputs", "width"),
    [("updown", "SOUS", 3472), ("transformer", "SOUS", 1936), ("updown", "SO", 2048)],
)
def test_the_published_sizes(name, inputs, width):
    opts = ["TOPIC.IMPORTANCE.INPUT", inputs]
    with torch.device("meta"):
        head = model_zoo.get(f"topic/vg_coco/{name}_icrc_attn", device="meta", opts=opts).head
    shapes = {tuple(weight.shape) for weight in head.parameters()}
    assert {(4096, 12544), (4096, 4096), (512, 12544), (64, 6), (512, width)} < shapes
    assert head.unions.projection[0].in_features == 576
