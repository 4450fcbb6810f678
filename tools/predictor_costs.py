"""Measures the time and memory of relation heads at their published sizes, on Linux.

    python tools/predictor_costs.py motifs reactpp gbnet

Each head has random weights, and relates all pairs of 100 given boxes on random feature maps.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from detectron2.layers import ShapeSpec

from sgg_d2 import model_zoo
from sgg_d2.modeling import RelationHead
from sgg_d2.structures.instances import Detections

SHAPES = {f"p{level}": ShapeSpec(channels=256, stride=2**level) for level in range(2, 6)}


def random_image(num_boxes: int) -> Detections:
    """Makes an image of 600 x 800 pixels with labelled boxes."""
    maps = {
        name: torch.randn(1, 608 // x.stride, 800 // x.stride, x.channels).permute(0, 3, 1, 2)
        for name, x in SHAPES.items()
    }
    corners = torch.rand(num_boxes, 2) * 400
    boxes = torch.cat([corners, corners + 20 + torch.rand(num_boxes, 2) * 170], dim=1)
    return Detections((600, 800), maps, boxes, torch.randint(150, (num_boxes,)))


def gibibytes(field: str) -> float:
    """Reads one of this process's memory figures."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 2**20


@torch.no_grad()
def measure(name: str, num_boxes: int) -> str:
    """Returns a line with the seconds of one prediction, and the memory that it adds at most."""
    torch.manual_seed(0)
    opts = ["MODEL.RELATION_HEAD.SCORING", "biased", "TEST.RELATION_NMS", False]
    head = RelationHead(model_zoo.get_config(f"vg150/{name}_predcls_X_101_FPN", opts=opts), SHAPES)
    head.eval().predict([random_image(10)])  # The first call prepares weights.
    image, before = random_image(num_boxes), gibibytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    start = time.perf_counter()
    head.predict([image])
    return f"{name}: {time.perf_counter() - start:.1f} s, {gibibytes('VmHWM') - before:.2f} GiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="+", help="as the configs in vg150/ begin")
    parser.add_argument("--boxes", type=int, default=100)
    args = parser.parse_args()
    # A new process for each, so that none reuses the memory of the one before.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, args.names, [args.boxes] * len(args.names)):
            print(line, flush=True)
