"""Describes a whole image by a few tokens, which REACT++ reads in place of union features."""

import math
from collections.abc import Mapping, Sequence

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import RowDropout
from sgg_d2.structures.instances import Detections

_GRID = 4
_HEADS = 4


class SceneTokens(nn.Module):
    """Averages one feature map to 4 x 4 cells, and passes them through a transformer layer.

    Args:
        in_feature, shape: the name of that map, and its channels and stride.
        token_dim: the width of the result.
        visual_dropout: the chance that all cells of an image are zeroed in training.
        dropout: the rate of the ordinary dropout in the transformer layer.
    """

    def __init__(
        self,
        in_feature: str,
        shape: ShapeSpec,
        token_dim: int,
        visual_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_feature, self.stride = in_feature, shape.stride
        self.visual_dropout = RowDropout(visual_dropout)
        self.projection = nn.Linear(shape.channels, token_dim, bias=False)
        self.encoder = nn.TransformerEncoderLayer(
            token_dim,
            math.gcd(token_dim, _HEADS),
            2 * token_dim,
            dropout,
            batch_first=True,
            norm_first=True,
        )

    @classmethod
    def build(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> "SceneTokens":
        """Builds it on the coarsest of the maps that the relation head pools from."""
        head = cfg.MODEL.RELATION_HEAD
        name = (head.IN_FEATURES or cfg.MODEL.ROI_HEADS.IN_FEATURES)[-1]
        dropouts = head.VISUAL_DROPOUT, head.PROTOTYPES.DROPOUT
        return cls(name, input_shape[name], head.FEATURE_DIM, *dropouts)

    def forward(self, images: Sequence[Detections]) -> Tensor:
        """Returns (B, 16, token_dim) for B images."""
        cells = torch.cat(list(map(self._cells, images)))
        cells = self.visual_dropout(F.layer_norm(cells, cells.shape[2:]))
        return self.encoder(self.projection(cells)).float()

    def _cells(self, image: Detections) -> Tensor:
        """Returns the (1, 16, channels) cells of an image, without what pads it to a batch."""
        height, width = (math.ceil(side / self.stride) for side in image.image_size)
        cropped = image.feature_maps[self.in_feature][..., :height, :width]
        return F.adaptive_avg_pool2d(cropped.float(), _GRID).flatten(2).transpose(1, 2)
