"""What many models on one frozen detector need not compute again, if no image is augmented."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgg_d2.data.annotations import Record
from sgg_d2.modeling.cache import DetectorCache
from sgg_d2.modeling.features.pooling import RegionPooler
from sgg_d2.structures.detections import Detections
from sgg_d2.topic.engine import TopicMapper

Inputs = dict[str, Any]
# For a feature map, the features of each box.
Regions = defaultdict[Tensor, dict[tuple[float, ...], Tensor]]


class SharedWork:
    """Keeps each image's input, feature maps and pooled boxes. That changes no result."""

    def __init__(self, folder: Path) -> None:
        self.cache = _MemoryCache(folder)
        self._images: dict[str, Inputs] = {}
        self._regions: dict[Any, Regions] = {}

    def make_mapper(self, *args: Any, **kwargs: Any) -> TopicMapper:
        return _RememberingMapper(self._images, *args, **kwargs)

    def serve_training(self, model: Any) -> None:
        """Testing pools every pair once, which is not worth keeping."""
        model.cache = self.cache
        for parent in list(model.modules()):
            for name, pooler in parent.named_children():
                if isinstance(pooler, RegionPooler):
                    kind = *pooler.in_features, pooler.resolution
                    regions = self._regions.setdefault(kind, defaultdict(dict))
                    setattr(parent, name, _RememberingPooler(pooler, regions))


class _RememberingMapper(TopicMapper):
    def __init__(self, images: dict[str, Inputs], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._images = images
        self._with_text: dict[str, Inputs] = {}

    def __call__(self, record: Record) -> Inputs:
        if record["file_name"] not in self._with_text:
            self._with_text[record["file_name"]] = super().__call__(record)
        return dict(self._with_text[record["file_name"]])

    def read_image(self, record: Record) -> Inputs:
        if record["file_name"] not in self._images:
            self._images[record["file_name"]] = super().read_image(record)
        return dict(self._images[record["file_name"]])


class _MemoryCache(DetectorCache):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, max_bytes=0, weights={}, settings="")
        self._entries: dict[Path, Detections] = {}

    def load(self, entry: Path, device: torch.device) -> Detections | None:
        return self._entries.get(entry)

    def store(self, entry: Path, detections: Detections) -> None:
        self._entries[entry] = detections


class _RememberingPooler(nn.Module):
    def __init__(self, pooler: RegionPooler, regions: Regions) -> None:
        super().__init__()
        self.pooler, self._regions = pooler, regions

    def forward(self, maps: Mapping[str, Tensor], boxes: Tensor) -> Tensor:
        if not len(boxes):
            return self.pooler(maps, boxes)
        known = self._regions[maps[self.pooler.in_features[0]]]
        wanted = list(map(tuple, boxes.tolist()))
        if new := [box for box in wanted if box not in known]:
            pooled = self.pooler(maps, boxes.new_tensor(new)).contiguous()
            known.update(zip(new, pooled, strict=True))
        return torch.stack([known[box] for box in wanted])
