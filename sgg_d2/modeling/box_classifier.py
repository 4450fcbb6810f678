"""Labels given boxes without a detector, from a frozen backbone and the boxes around them.

With MODEL.BOX_CLASSIFIER.ENABLED it takes the place of a box head, so any predictor can do SGCls
with it. Its regression learns from the training records that have an image, and its context from
all of them. A resumed run keeps it, and so does a new run whose MODEL.WEIGHTS have one for the same
names. So to fit it to more photographs, train without MODEL.WEIGHTS. With the same
DETECTOR_CACHE.DIR, only the new ones then pass the backbone.

In shapes there are N boxes, C classes, D channels of the pooled maps, and K neighbours of a box.
`engine/classifier_fitting.py` sets all weights, and training then leaves them alone.
"""

from collections.abc import Mapping

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import located, unknown_name
from sgg_d2.layers.boxes import ContinuousBoxes, encode_layouts
from sgg_d2.layers.pooling import pool_foreground
from sgg_d2.precision import in_float32
from sgg_d2.structures.instances import constant, host_copy

NUM_NEIGHBOURS = 12
_SHAPE_DIM, _LAYOUT_DIM, _HIDDEN_DIM = 7, 15, 128
_STANDARD_SIDE = 500  # Boxes are measured as if their image had the area of this square.
_SHAPE_SCALE = 2  # The shape's few inputs are larger than a channel, and so penalised less.
_CONTEXT_ROUNDS = 2
_BACKGROUND_LOGIT = -30.0  # A given box is always an object.


class BoxClassifier(nn.Module):
    """A logistic regression on each box's pooled pixels and shape, corrected by `LabelContext`.

    It takes the place of a detector's box head, in two steps so that the costly one can be
    cached: `pool` reads the backbone's maps, and a call turns the result into logits.

    Args:
        num_classes: C, without background.
        maps: the backbone's maps to pool from, by name. With none, it reads no pixels.
        sharpness: that of `pool_foreground`.

    Attributes:
        is_fitted: whether the weights have been set. It is saved, so that they are set only once.
        pooled_mean, shape_mean, shape_std: the statistics by which `regressors` standardises.
        weight, log_counts: (D + 14, C) and (C,) the regression's weights and its fixed offsets.
        context_weight: the factor on what the context adds to the logits.
    """

    is_fitted: Tensor
    sharpness: Tensor
    pooled_mean: Tensor
    shape_mean: Tensor
    shape_std: Tensor
    weight: Tensor
    log_counts: Tensor
    context_weight: Tensor

    def __init__(self, num_classes: int, maps: Mapping[str, ShapeSpec], sharpness: float) -> None:
        super().__init__()
        self.strides = {name: shape.stride for name, shape in maps.items()}
        channels = sum(shape.channels for shape in maps.values())
        self.register_buffer("is_fitted", torch.tensor(False))
        self.register_buffer("sharpness", torch.tensor(float(sharpness)))
        self.register_buffer("pooled_mean", torch.zeros(channels))
        self.register_buffer("shape_mean", torch.zeros(2 * _SHAPE_DIM))
        self.register_buffer("shape_std", torch.ones(2 * _SHAPE_DIM))
        self.register_buffer("weight", torch.zeros(channels + 2 * _SHAPE_DIM, num_classes))
        self.register_buffer("log_counts", torch.zeros(num_classes))
        self.register_buffer("context_weight", torch.tensor(0.0))
        self.context = LabelContext(num_classes).requires_grad_(False)

    @classmethod
    def build(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> "BoxClassifier | None":
        """Builds the classifier of MODEL.BOX_CLASSIFIER, or returns None if that is off."""
        settings = cfg.MODEL.BOX_CLASSIFIER
        if not settings.ENABLED:
            return None
        names = cfg.MODEL.ROI_HEADS.IN_FEATURES if settings.PIXELS else []
        for name in names:
            if name not in input_shape:
                with located("MODEL.ROI_HEADS.IN_FEATURES"):
                    raise unknown_name("backbone output", name, input_shape)
        maps = {name: input_shape[name] for name in names}
        return cls(cfg.MODEL.ROI_HEADS.NUM_CLASSES, maps, settings.FOREGROUND_SHARPNESS)

    @property
    def reads_pixels(self) -> bool:
        """Whether it pools from any of the backbone's maps."""
        return bool(self.strides)

    def pool(self, maps: Mapping[str, Tensor], boxes: Tensor) -> Tensor:
        """Pools (N, D) for (N, 4) boxes from the (1, channels, H, W) maps of one image."""
        with in_float32(boxes):
            pooled = [
                pool_foreground(maps[name][0].float(), boxes / stride, self.sharpness)
                for name, stride in self.strides.items()
            ]
        return torch.cat([boxes[:, :0], *pooled], dim=1)

    def forward(self, pooled: Tensor, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
        """Gives the (N, C + 1) log probabilities of all (N, 4) boxes of one image."""
        with in_float32(boxes):
            boxes, shapes = measure_boxes(boxes, image_size)
            logits = alone = self.regressors(pooled, shapes) @ self.weight + self.log_counts
            if host_copy(self.context_weight) > 0 and len(boxes):
                rows = torch.arange(len(boxes), device=boxes.device)
                neighbours = nearest_neighbours(boxes)
                for _ in range(_CONTEXT_ROUNDS):
                    labels = (logits.softmax(dim=1) @ self.context.embedding)[neighbours]
                    evidence = self.context(boxes, shapes, rows, neighbours, labels)
                    logits = alone + self.context_weight * evidence
            return F.pad(logits.log_softmax(dim=1), (0, 1), value=_BACKGROUND_LOGIT)

    def standardize_by(self, pooled: Tensor, shapes: Tensor) -> None:
        """Takes the statistics of `regressors` from the (N, D) and (N, 7) of training boxes."""
        shapes = _with_squares(shapes)
        self.pooled_mean.copy_(pooled.mean(dim=0))
        self.shape_mean.copy_(shapes.mean(dim=0))
        # The floor keeps what hardly varies in a few images from deciding about all others.
        self.shape_std.copy_(shapes.std(dim=0, correction=0).clamp(min=0.05))

    def regressors(self, pooled: Tensor, shapes: Tensor) -> Tensor:
        """Returns the (N, D + 14) inputs of the regression, for (N, D) pools and (N, 7) shapes."""
        looks = F.normalize(pooled - self.pooled_mean) * pooled.shape[1] ** 0.5
        shapes = (_with_squares(shapes) - self.shape_mean) / self.shape_std
        return torch.cat([looks, _SHAPE_SCALE * shapes], dim=1)


class LabelContext(nn.Module):
    """Tells what a box is from its shape and its neighbours: a small one atop a person is a hat.

    It reads no pixels, so it learns from annotations without images too. Its logits are relative
    to how common each class is, and are zero before it has learnt anything.
    """

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.1 * torch.randn(num_classes, _HIDDEN_DIM))
        self.from_layout = nn.Linear(_LAYOUT_DIM, _HIDDEN_DIM)
        self.from_messages = nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)
        self.from_shape = nn.Linear(_SHAPE_DIM, _HIDDEN_DIM)
        self.output = nn.Linear(_HIDDEN_DIM, num_classes)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self,
        boxes: Tensor,
        shapes: Tensor,
        rows: Tensor,
        neighbours: Tensor,
        labels: Tensor,
        dropout: float = 0.0,
    ) -> Tensor:
        """Gives the (B, C) logits of some of the boxes.

        Args:
            boxes, shapes: (N, 4) and (N, 7) from `measure_boxes`, of one image or of many.
            rows: (B,) the boxes to label.
            neighbours: (B, K) the rows of their `nearest_neighbours`.
            labels: (B, K, 128) the `embedding` of each neighbour's label, or a mixture of such.
            dropout: the share of hidden units to drop, for fitting.
        """
        centers = boxes[rows].repeat_interleave(neighbours.shape[1], dim=0)
        layouts = encode_layouts(centers, boxes[neighbours.flatten()], ContinuousBoxes())
        messages = (self.from_layout(layouts).view_as(labels) + labels).relu()
        strongest = (messages * (neighbours != rows[:, None])[..., None]).amax(dim=1)
        hidden = self.from_messages(F.dropout(strongest, dropout)) + self.from_shape(shapes[rows])
        return self.output(F.dropout(hidden.relu(), dropout))


def measure_boxes(boxes: Tensor, image_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Describes (N, 4) boxes in ways that do not depend on the resolution of their image.

    Returns:
        (N, 4) the boxes in an image of a standard area, and (N, 7) their shapes: the corners and
        the log width and height as shares of the image, and the log aspect ratio.
    """
    height, width = image_size
    scale = _STANDARD_SIDE / (height * width) ** 0.5
    boxes, frame = boxes.float() * scale, constant([width, height], boxes).float() * scale
    sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    parts = boxes / frame.repeat(2), (sizes / frame).log(), (sizes[:, :1] / sizes[:, 1:]).log()
    return boxes, torch.cat(parts, dim=1)


def nearest_neighbours(boxes: Tensor) -> Tensor:
    """Finds for (N, 4) boxes the (N, K) others with the nearest centres.

    Where there are fewer than K others, a box's own row fills the rest.
    """
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    distances = (centers[:, None] - centers).norm(dim=2).fill_diagonal_(torch.inf)
    ranks = torch.arange(NUM_NEIGHBOURS, device=boxes.device).clamp(max=len(boxes) - 1)
    return distances.argsort(dim=1, stable=True)[:, ranks]


def _with_squares(shapes: Tensor) -> Tensor:
    """The squares let a linear model prefer a size or place, and not only more or less of it."""
    return torch.cat([shapes, shapes**2], dim=1)
