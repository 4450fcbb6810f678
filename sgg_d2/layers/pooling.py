"""Pools the regions of boxes from the feature maps of one image."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import located, unknown_name
from sgg_d2.layers.boxes import build_box_convention
from sgg_d2.precision import in_float32

# From this mean share of the map on, adaptive sampling of boxes costs more than dense products.
_LARGE_SHARE = 0.05
_BOXES_PER_PRODUCT = 16


class GatheringROIAlign(ROIAlign):
    """Computes `ROIAlign` as a weighted gather of pixels, which is faster on a CPU.

    The result is in channels-last memory, and the maps should be too. It falls back to `ROIAlign`
    on other devices, in a trace, for maps that need a gradient, and for small boxes under an
    adaptive sampling ratio.
    """

    def forward(self, maps: Tensor, regions: Tensor) -> Tensor:
        """Pools (N, C, R, R) from (B, C, H, W) maps for (N, 5) rows of image index and box."""
        is_adaptive = self.sampling_ratio <= 0
        is_stock = torch.jit.is_tracing() or maps.device.type != "cpu" or maps.requires_grad
        if is_stock or (is_adaptive and not self._are_large(maps, regions)):
            return super().forward(maps.float(), regions.float()).to(maps.dtype)
        _, channels, height, width = maps.shape
        num_rows, num_columns = self.output_size
        corners = regions[:, 1:].float() * self.spatial_scale - 0.5 * self.aligned
        rows, row_weights = self._taps(corners[:, 1], corners[:, 3], num_rows, height)
        columns, column_weights = self._taps(corners[:, 0], corners[:, 2], num_columns, width)
        if is_adaptive:
            along_y = _as_matrices(rows, row_weights, height)
            return _pool_densely(maps, along_y, _as_matrices(columns, column_weights, width))
        rows = rows + regions[:, 0, None, None].long() * height

        # Each bin is a weighted sum of pixels, and each pixel a contiguous row of the table.
        pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        bins = F.embedding_bag(
            pixels.flatten(0, 2).flatten(1),
            maps.permute(0, 2, 3, 1).reshape(-1, channels).contiguous(),
            per_sample_weights=weights.flatten(0, 2).flatten(1).to(maps.dtype),
            mode="sum",
        )
        return bins.view(len(regions), num_rows, num_columns, channels).permute(0, 3, 1, 2)

    def _are_large(self, maps: Tensor, regions: Tensor) -> bool:
        """Says whether boxes cover much of one image's map, as union boxes do, and not far more."""
        sizes = (regions[:, 3:] - regions[:, 1:3]) * self.spatial_scale
        shares = sizes / torch.tensor([maps.shape[3], maps.shape[2]])
        is_sane = len(maps) == 1 and bool(((shares >= 0) & (shares <= 2)).all())
        return is_sane and bool(shares.prod(dim=1).mean() >= _LARGE_SHARE)

    def _taps(
        self, starts: Tensor, ends: Tensor, num_bins: int, size: int
    ) -> tuple[Tensor, Tensor]:
        """Returns the pixels that each bin reads on one axis and weights, (N, bins, 2 * ratio)."""
        lengths = ends - starts if self.aligned else (ends - starts).clamp(min=1)
        bin_sizes = (lengths / num_bins)[:, None, None]
        # An adaptive ratio takes about one sample a pixel, and none in a box without extent.
        ratios = bin_sizes.ceil() if self.sampling_ratio <= 0 else torch.tensor(self.sampling_ratio)
        samples, counts = torch.arange(int(ratios.max())), ratios.clamp(min=1)
        steps = (torch.arange(num_bins)[:, None] * counts + samples + 0.5) / counts
        points = starts[:, None, None] + steps * bin_sizes
        weights = ((samples < ratios) & (points >= -1) & (points <= size)) / counts
        points = points.nan_to_num().clamp(0, size - 1)
        low = points.floor()
        beyond = points - low
        pixels = torch.cat([low, (low + 1).clamp(max=size - 1)], dim=2).long()
        return pixels, torch.cat([weights * (1 - beyond), weights * beyond], dim=2)


def _as_matrices(pixels: Tensor, weights: Tensor, size: int) -> Tensor:
    """Adds up the (N, bins, T) taps of one axis into the (N, bins, size) weight of each pixel."""
    return weights.new_zeros(*weights.shape[:2], size).scatter_add_(2, pixels, weights)


def _pool_densely(maps: Tensor, along_y: Tensor, along_x: Tensor) -> Tensor:
    """Pools (1, C, H, W) into (N, C, R, S), by products with (N, R, H) and (N, S, W) weights."""
    pixels = maps[0].permute(1, 2, 0).float().contiguous()
    blocks = zip(along_y.split(_BOXES_PER_PRODUCT), along_x.split(_BOXES_PER_PRODUCT), strict=True)
    with in_float32(maps):
        pooled = [of_x[:, None] @ torch.tensordot(of_y, pixels, dims=1) for of_y, of_x in blocks]
    return torch.cat(pooled).permute(0, 3, 1, 2).to(maps.dtype)


_OUTSIDE = -1e5  # A coordinate that lies before the first cell of any map.


class PyramidPooler(ROIPooler):
    """An `ROIPooler` that does not wait for a GPU to learn which boxes each level has.

    There every level pools all boxes, and each box takes the result of its own. The boxes of other
    levels are first moved off the map, where pooling reads nothing.
    """

    def forward(self, maps: list[Tensor], boxes_by_image: list[Boxes]) -> Tensor:
        """Pools (N, C, R, R) from each level's (B, C, H, W) maps, for the boxes of B images."""
        if not (maps[0].is_cuda and boxes_by_image):
            return self.pool_by_level(maps, boxes_by_image)
        numbered = enumerate(boxes_by_image)
        regions = torch.cat([F.pad(boxes.tensor, (1, 0), value=i) for i, boxes in numbered])
        if len(self.level_poolers) == 1:
            return self.level_poolers[0](maps[0], regions)
        numbers = torch.arange(len(maps), device=regions.device)
        is_on_level = self.levels_of(boxes_by_image) == numbers[:, None]
        outside = F.pad(regions[:, :1], (0, regions.shape[1] - 1), value=_OUTSIDE)
        by_level = torch.where(is_on_level[:, :, None], regions, outside)
        pooled = self.level_poolers[0](maps[0], by_level[0])
        for level in range(1, len(maps)):
            of_level = self.level_poolers[level](maps[level], by_level[level])
            pooled = torch.where(is_on_level[level, :, None, None, None], of_level, pooled)
        return pooled

    def levels_of(self, boxes_by_image: list[Boxes]) -> Tensor:
        """Returns the (N,) position among the maps of the level that suits each box."""
        settings = self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        return assign_boxes_to_levels(boxes_by_image, *settings)

    def pool_by_level(self, maps: list[Tensor], boxes_by_image: list[Boxes]) -> Tensor:
        """Does as `forward`, and hands each level only its own boxes."""
        return super().forward(maps, boxes_by_image)


def gathering(pooler: ROIPooler) -> ROIPooler:
    """Changes a pooler to use `GatheringROIAlign` wherever it used `ROIAlign`, and returns it.

    A stock `ROIPooler` also becomes a `PyramidPooler`.
    """
    if type(pooler) is ROIPooler:
        pooler.__class__ = PyramidPooler
    for level in pooler.level_poolers:
        if isinstance(level, ROIAlign):
            level.__class__ = GatheringROIAlign
    return pooler


class RegionPooler(nn.Module):
    """Pools boxes from an FPN, from the raw stages of a backbone or from the one map of a ViT.

    Args:
        channels: the number of channels of each level of `pooler`, under its feature map's name.
        pooler: the detectron2 pooler for those levels.

    Attributes:
        in_features: the names of the maps that it reads.
        resolution: R, the height and width of a pooled region.
        channels: the number of channels that `forward` returns.
        stacked_channels: the number of channels of all levels together.
    """

    @configurable
    def __init__(self, *, channels: Mapping[str, int], pooler: ROIPooler) -> None:
        super().__init__()
        self.in_features = list(channels)
        self.pooler = gathering(pooler)
        self.resolution = pooler.output_size[0]
        self.stacked_channels = sum(channels.values())
        # The raw stages of a backbone are not interchangeable, as the levels of an FPN are.
        self._is_pyramid = len(set(channels.values())) == 1
        self.channels = max(channels.values()) if self._is_pyramid else self.stacked_channels

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        names = cfg.MODEL.RELATION_HEAD.IN_FEATURES or cfg.MODEL.ROI_HEADS.IN_FEATURES
        for name in names:
            if name not in input_shape:
                with located("MODEL.RELATION_HEAD.IN_FEATURES"):
                    raise unknown_name("backbone output", name, input_shape)
        strides = [input_shape[name].stride for name in names]
        pooler = build_box_convention(cfg).pooler_class(
            output_size=cfg.MODEL.RELATION_HEAD.POOLER_RESOLUTION,
            # `ROIPooler` numbers its levels by these, and so accepts only powers of two.
            scales=[2.0 ** -round(math.log2(stride)) for stride in strides],
            sampling_ratio=cfg.MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO,
            pooler_type=cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE,
        )
        for level, stride in zip(pooler.level_poolers, strides, strict=True):
            level.spatial_scale = 1 / stride
        return {"channels": {name: input_shape[name].channels for name in names}, "pooler": pooler}

    def forward(self, maps: Mapping[str, Tensor], boxes: Tensor) -> Tensor:
        """Pools (N, channels, R, R) for (N, 4) boxes from the (1, C_l, H_l, W_l) maps of an image.

        If all levels have the same number of channels, as in an FPN, a box is pooled from the one
        that suits its size. Otherwise it is pooled from all, and the results are concatenated.
        """
        if not self._is_pyramid:
            return torch.cat(self.pool_levels(maps, boxes), dim=1)
        return self.pooler([maps[name] for name in self.in_features], [Boxes(boxes)])

    def pool_levels(self, maps: Mapping[str, Tensor], boxes: Tensor) -> list[Tensor]:
        """Pools (N, 4) boxes from every level l, and returns one (N, C_l, R, R) for each."""
        regions = F.pad(boxes, (1, 0))  # All in image 0.
        levels = zip(self.in_features, self.pooler.level_poolers, strict=True)
        return [pool(maps[name], regions) for name, pool in levels]


_RING_SCALE = 1.5  # A box's surroundings reach to this multiple of its size, and a cell further.


def pool_foreground(feature_map: Tensor, boxes: Tensor, sharpness: Tensor | float) -> Tensor:
    """Averages the cells of each box, preferring those that show its object.

    A cell counts by the share of it that the box covers, times the sigmoid of `sharpness` times
    how much more it resembles the box's mean than the mean of a ring around the box. Resemblance
    is the cosine, once the image's mean is taken from all cells.

    Args:
        feature_map: (C, H, W).
        boxes: (N, 4) corners, in cells of the map.
        sharpness: 0 gives the plain mean.

    Returns:
        (N, C), which is zero for a box outside the map.
    """
    cells = feature_map.flatten(1).T
    # A box without extent would cover nothing.
    sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0.01)
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    inside = _coverage(centers, sizes, feature_map)
    ring = _coverage(centers, _RING_SCALE * sizes + 2, feature_map) - inside
    centered = cells - cells.mean(dim=0)
    of_box, of_ring = (F.normalize(shares @ centered) for shares in (inside, ring))
    contrast = (of_box - of_ring) @ F.normalize(centered).T
    return F.normalize(inside * (sharpness * contrast).sigmoid(), p=1) @ cells


def _coverage(centers: Tensor, sizes: Tensor, feature_map: Tensor) -> Tensor:
    """Returns (N, H * W), the share of each cell within boxes of (N, 2) centres and sizes."""
    starts, ends = centers - sizes / 2, centers + sizes / 2
    shares = []
    for axis, length in enumerate(reversed(feature_map.shape[1:])):
        edges = torch.arange(length, device=centers.device)
        covered = ends[:, axis, None].minimum(edges + 1) - starts[:, axis, None].maximum(edges)
        shares.append(covered.clamp(min=0))
    of_columns, of_rows = shares
    return (of_rows[:, :, None] * of_columns[:, None]).flatten(1)
