"""Measures how long a model takes for an image."""

import statistics
import time

import numpy as np
import torch
from detectron2.config import CfgNode

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.loading import EvaluationLoader
from sgg_d2.data.mapper import build_mapper
from sgg_d2.data.records import pack
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.structures.instances import CallOptions


@torch.no_grad()
def seconds_per_image(
    cfg: CfgNode, model: SceneGraphRCNN, dataset: Annotations, num_images: int
) -> float:
    """Returns the median time from a resized image to its ranked triplets, on the CPU again.

    Args:
        model: in eval mode and without a detector cache. It ranks by its own scoring alone.
        num_images: how many of the images with relations are timed, spread evenly over the data.
            Each is run once before, since the first call with a new size is slower.
    """
    records = pack(dataset.records)
    related = np.flatnonzero(records.table.num_relations)
    count = min(num_images, len(related))
    chosen = records.take(related[np.arange(count) * len(related) // count])
    head = model.roi_heads.relation
    scoring = head.scoring if head.scoring in head.scorings.ready else "biased"
    options = CallOptions(scoring=scoring, other_scorings=())

    def seconds_for(inputs: dict) -> float:
        start = time.perf_counter()
        model([inputs | {"options": options}])[0]["instances"].to("cpu")  # That waits for a GPU.
        return time.perf_counter() - start

    seconds = []
    for (inputs,) in EvaluationLoader(chosen, build_mapper(cfg, is_train=False)):
        seconds_for(inputs)
        seconds.append(seconds_for(inputs))
    return statistics.median(seconds)


def device_name(cfg: CfgNode) -> str:
    """Returns the name of the config's GPU, or the number of CPU threads in words."""
    device, num_threads = torch.device(cfg.MODEL.DEVICE), torch.get_num_threads()
    if device.type == "cpu":
        return f"{num_threads} CPU thread{'s' * (num_threads > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
