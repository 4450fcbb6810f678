"""Times the heavy operations that the reference implementation runs for one 600 x 800 image.

The layers have the published sizes and random weights, and run the plain way: float32, stock
backbone, torchvision's ROIAlign, every ordered pair on its own. On a CPU the pair stage is timed on
a sample. LSTMs, NMS and post-processing are left out, so the result flatters the reference.
"""

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_backbone
from torch import nn
from torchvision.ops import roi_align

from sgg_d2.benchmark.timing import Seconds, median_seconds

STRIDES = {"p2": 4, "p3": 8, "p4": 16, "p5": 32}
PROPOSALS = 1000
SAMPLED_PAIRS = 400


def x101_fpn() -> nn.Module:
    """Builds detectron2's ResNeXt-101 32x8d with FPN, in eval mode."""
    cfg = get_cfg()
    cfg.MODEL.BACKBONE.NAME = "build_resnet_fpn_backbone"
    resnet = cfg.MODEL.RESNETS
    resnet.DEPTH, resnet.NUM_GROUPS, resnet.WIDTH_PER_GROUP = 101, 32, 8
    resnet.STRIDE_IN_1X1 = False
    resnet.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES = ["res2", "res3", "res4", "res5"]
    return build_backbone(cfg).eval()


def random_boxes(count: int) -> torch.Tensor:
    """Returns the (count, 4) corners of random boxes inside a 600 x 800 image."""
    corner = torch.rand(count, 2) * torch.tensor([400.0, 300.0])
    return torch.cat([corner, corner + 30 + torch.rand(count, 2) * 260], dim=1)


@torch.inference_mode()
def stage_seconds(boxes: int, detect: bool, repeats: int = 3) -> Seconds:
    """Returns the median seconds of the "backbone", "rpn", "boxes" and "pairs" stages.

    Args:
        boxes: the number of objects in the image.
        detect: whether they are detected, which adds `PROPOSALS` regions to the "boxes" stage.
        repeats: the number of timed runs of each stage.
    """
    torch.manual_seed(0)
    backbone, image = x101_fpn(), torch.randn(1, 3, 608, 800)
    maps = {name: torch.randn_like(value) for name, value in backbone(image).items()}
    rpn = nn.Sequential(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.Conv2d(256, 20, 1))
    mlp = nn.Sequential(
        nn.Flatten(), nn.Linear(12544, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()
    )
    reduce = nn.Sequential(nn.Conv2d(1024, 256, 3, padding=1), nn.ReLU())
    masks = nn.Sequential(
        *(nn.Conv2d(2, 128, 7, 2, 3), nn.ReLU(), nn.BatchNorm2d(128), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(128, 256, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(256)),
    ).eval()
    fuse = nn.Linear(1024, 4096)

    def pool(level: str, rois: torch.Tensor) -> torch.Tensor:
        return roi_align(maps[level], [rois], 7, 1 / STRIDES[level], sampling_ratio=2)

    def score_pairs(count: int) -> torch.Tensor:
        rois = random_boxes(count)
        visual = reduce(torch.cat([pool(level, rois) for level in STRIDES], dim=1))
        union = mlp(visual + masks(torch.rand(count, 2, 27, 27)))
        return union * fuse(torch.rand(count, 1024))

    pairs = boxes * (boxes - 1)
    sample = pairs if image.is_cuda else min(pairs, SAMPLED_PAIRS)  # A sample would idle a GPU.
    pooled = boxes + (PROPOSALS if detect else 0)
    return {
        "backbone": median_seconds(lambda: backbone(image), repeats),
        "rpn": median_seconds(lambda: [rpn(value) for value in maps.values()], repeats),
        "boxes": median_seconds(lambda: mlp(pool("p3", random_boxes(pooled))), repeats),
        "pairs": median_seconds(lambda: score_pairs(sample), repeats) * pairs / sample,
    }
