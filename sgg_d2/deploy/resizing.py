"""Resizes a photograph within the graph, to the very size and pixels that Pillow gives outside it.

ONNX's own `Resize` rounds otherwise, which is enough to change what a detector finds. A size is a
(2,) tensor of height and width.
"""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.deploy.loops import repeat
from sgg_d2.errors import InputError

_PILLOW_BITS = 22  # Pillow's weights are whole numbers, in units of 2 to the minus this.
_REACH = {"bilinear": 1.0, "bicubic": 2.0}


@dataclass(frozen=True)
class ResizeRule:
    """Says to which size a model's images are resized in testing, and how.

    Attributes:
        rule: "shortest-edge" as in detectron2, "legacy" as in maskrcnn-benchmark, "patches", or
            "none".
        filter: "bilinear" or "bicubic".
        min_size, max_size: for the first two rules, the short side and the most for the long one.
        patch_count, patch_size: for "patches", about how many there are, and their side.
    """

    rule: str
    filter: str = "bilinear"
    min_size: int | None = None
    max_size: int | None = None
    patch_count: int | None = None
    patch_size: int | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ResizeRule | None":
        """Reads the INPUT keys, or returns None if an extension's augmentations resize."""
        settings = cfg.INPUT
        rules = {"StandardAugmentations": "shortest-edge", "LegacyAugmentations": "legacy"}
        if settings.AUGMENTATIONS not in rules:
            return None
        if count := settings.PATCHES.COUNT:
            return cls("patches", "bicubic", patch_count=count, patch_size=settings.PATCHES.SIZE)
        if settings.MIN_SIZE_TEST == 0:
            return cls("none")
        limits = settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST
        return cls(rules[settings.AUGMENTATIONS], "bilinear", *limits)

    def described(self) -> dict[str, Any]:
        """Returns the fields that apply, for a file's metadata."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    def size_for(self, size: Tensor) -> Tensor:
        """Gives the size to which a photograph of this size is resized."""
        if self.rule == "none":
            return size
        sides = size.double()
        if self.rule == "patches":
            scale = (doubles(self.patch_count) / doubles(size[0] * size[1])).sqrt()
            patches = (sides * scale).round().long().clamp(1, self.patch_count)
            return patches * doubles(self.patch_size).long()
        short, long = doubles(size.min()), doubles(size.max())
        wanted, limit = doubles(self.min_size), doubles(self.max_size)
        if self.rule == "legacy":
            lowered = (limit * short / long).round().clamp(min=1)
            new_short = torch.where(long / short * wanted > limit, lowered, wanted)
            return new_short.long() * size // size.min()
        scaled = torch.where(size == size.min(), wanted, wanted / short * sides)
        longest = scaled.amax(dim=0, keepdim=True)
        scaled = torch.where(longest > limit, scaled * (limit / longest), scaled)
        return (scaled + 0.5).long().clamp(min=1)


def size_of(photo: Tensor) -> Tensor:
    """Returns the size of an (H, W, 3) photograph, which stays variable in a trace."""
    return torch.tensor(list(photo.shape[:2]))


def resize_photo(photo: Tensor, size: Tensor, filter: str, as_torch: bool = False) -> Tensor:
    """Resizes (H, W, 3) 8-bit pixels to `size`: first across and then down, rounding each time.

    Args:
        filter: "bilinear" or "bicubic", which is widened to antialias when it shrinks.
        as_torch: round the weights as torch does for 8-bit images, and not as Pillow does.
    """
    for length in size[1], size[0]:
        photo = _resize_rows(photo.transpose(0, 1), length, filter, as_torch)
    return photo


def resize_maps(maps: Tensor, size: Any, filter: str) -> Tensor:
    """Computes `F.interpolate` with `antialias`, for (B, C, H, W) maps of floats."""
    if filter not in _REACH:
        raise InputError(f"antialiased {filter} resampling cannot be exported")
    for length in size[1], size[0]:
        sources, weights = _taps(maps.shape[3], length, filter)
        maps = (maps[..., sources] * weights.float()).sum(dim=4).transpose(2, 3)
    return maps


def _resize_rows(pixels: Tensor, length: Any, filter: str, as_torch: bool) -> Tensor:
    """Resizes (L, M, 3) 8-bit pixels to (length, M, 3), one tap at a time to bound the memory."""
    sources, weights = _taps(pixels.shape[0], length, filter)
    unit = doubles(2**_PILLOW_BITS)
    if as_torch:  # It takes the finest unit in which the largest weight fits 16 bits.
        units = torch.tensor([2**bits for bits in range(_PILLOW_BITS + 1)]).double()
        fits = weights.flatten().amax(dim=0, keepdim=True) * units + 0.5 < 2**15
        unit = (units * fits).amax(dim=0, keepdim=True)
    whole = (weights * unit + 0.5 * weights.sign()).int()

    def add_tap(tap: Tensor, sums: Tensor) -> list[Tensor]:
        return [sums + pixels.index_select(0, sources[:, tap]).int() * whole[:, tap, None, None]]

    half = (unit / 2).int()
    (sums,) = repeat(sources.shape[1], add_tap, half.expand(length, *pixels.shape[1:]))
    return torch.div(sums, unit.int(), rounding_mode="trunc").clamp(0, 255).to(torch.uint8)


def _taps(old: Any, new: Any, filter: str) -> tuple[Tensor, Tensor]:
    """Gives the (new, T) positions among `old` that each result reads, and their weights."""
    old, new = (x if torch.is_tensor(x) else torch.tensor(x) for x in (old, new))
    scale = doubles(old) / doubles(new)
    widening = scale.clamp(min=1)
    # At the same size all taps but one have no weight, and would only take time.
    reach = torch.where(old == new, doubles(0.5), _REACH[filter] * widening)
    centers = (torch.arange(new).double() + 0.5) * scale
    firsts = (centers - reach + 0.5).long().clamp(min=0)
    ends = (centers + reach + 0.5).long().minimum(old)
    num_taps: Any = (ends - firsts).max()
    sources = firsts[:, None] + torch.arange(num_taps)
    x = ((sources.double() - centers[:, None] + 0.5) * (doubles(1) / widening)).abs()
    if filter == "bilinear":
        weights = 1 - x
    else:
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) / -2)
    weights = weights * ((x < _REACH[filter]) & (sources < ends[:, None]))
    return sources.minimum(old - 1), weights / weights.sum(dim=1, keepdim=True)


def doubles(number: Any) -> Tensor:
    """Gives a number as (1,) float64. Without a dimension, the exporter would make it float32."""
    return number.double()[None] if torch.is_tensor(number) else torch.tensor([number]).double()
