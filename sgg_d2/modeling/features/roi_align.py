"""ROIAlign as a weighted gather, which on a CPU is many times faster than torchvision's."""

import torch
from detectron2.layers import ROIAlign
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor, nn
from torch.nn import functional as F


class GatheringROIAlign(ROIAlign):
    """Gives what `ROIAlign` gives, in channels-last memory. Maps should be in that layout too."""

    def forward(self, maps: Tensor, regions: Tensor) -> Tensor:
        """(B, C, H, W) and (N, 5) rows of image and box, to (N, C, R, R)."""
        can_gather = self.sampling_ratio > 0 and not torch.jit.is_tracing()
        if not can_gather or maps.device.type != "cpu" or maps.requires_grad:
            return super().forward(maps.float(), regions.float()).to(maps.dtype)
        _, channels, height, width = maps.shape
        num_rows, num_columns = self.output_size
        corners = regions[:, 1:].float() * self.spatial_scale - 0.5 * self.aligned
        rows, row_weights = self._taps(corners[:, 1], corners[:, 3], num_rows, height)
        columns, column_weights = self._taps(corners[:, 0], corners[:, 2], num_columns, width)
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

    def _taps(
        self, starts: Tensor, ends: Tensor, num_bins: int, size: int
    ) -> tuple[Tensor, Tensor]:
        """Along one axis: (N, bins, 2 * ratio) the pixels that each bin reads, and how much."""
        ratio = self.sampling_ratio
        lengths = ends - starts if self.aligned else (ends - starts).clamp(min=1)
        steps = (torch.arange(num_bins * ratio).view(num_bins, ratio) + 0.5) / ratio
        points = starts[:, None, None] + steps * (lengths / num_bins)[:, None, None]
        weights = ((points >= -1) & (points <= size)) / ratio
        points = points.nan_to_num().clamp(0, size - 1)
        low = points.floor()
        beyond = points - low
        pixels = torch.cat([low, (low + 1).clamp(max=size - 1)], dim=2).long()
        return pixels, torch.cat([weights * (1 - beyond), weights * beyond], dim=2)


def gathering(pooler: ROIPooler) -> ROIPooler:
    """The same pooler, changed to use `GatheringROIAlign` wherever it used `ROIAlign`."""
    pooler.level_poolers = nn.ModuleList(
        GatheringROIAlign(x.output_size, x.spatial_scale, x.sampling_ratio, x.aligned)
        if isinstance(x, ROIAlign)
        else x
        for x in pooler.level_poolers
    )
    return pooler
