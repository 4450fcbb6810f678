"""Visual Genome's objects, of which many are tiny or were drawn several times."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sgg_d2.data.formats.scene import Box

_MIN_SHARE_OF_IMAGE = 0.002
_OVERLAP_OF_ANY_NAMES, _OVERLAP_OF_ONE_NAME = 0.9, 0.6


@dataclass(slots=True)
class Region:
    """One annotated object, or several that were merged."""

    box: Box
    ids: list[str]
    names: list[str]  # At least one.
    synsets: list[str]
    attributes: list[str]

    def class_name(self, name_counts: Counter[str]) -> str:
        if self.synsets:
            return synset_word(self.synsets[0])
        return max(self.names, key=name_counts.__getitem__)


def synset_word(synset: str) -> str:
    """The "traffic light" of "traffic_light.n.01", which is also that synset's first lemma."""
    return synset.rsplit(".", 2)[0].replace("_", " ")


def is_large_enough(region: Region, image_size: tuple[int, int]) -> bool:
    x1, y1, x2, y2 = region.box
    share = (x2 - x1) * (y2 - y1) / (image_size[0] * image_size[1])
    return x2 > x1 and share > _MIN_SHARE_OF_IMAGE


def merge_duplicates(regions: list[Region]) -> list[Region]:
    """Each region that is still free absorbs the later free ones that duplicate it."""
    boxes = np.array([each.box for each in regions], float).reshape(-1, 4)
    names = np.array([each.names[0] for each in regions], str)
    near, far = boxes[:, None, :2], boxes[:, None, 2:]
    shared = (np.minimum(far, boxes[:, 2:]) - np.maximum(near, boxes[:, :2])).clip(0).prod(2)
    overlap = shared / (np.maximum(far, boxes[:, 2:]) - np.minimum(near, boxes[:, :2])).prod(2)
    contains = ((near <= boxes[:, :2]) & (far >= boxes[:, 2:])).all(2)
    coincide = overlap > _OVERLAP_OF_ANY_NAMES
    alike = (names[:, None] == names) & (contains | contains.T | (overlap > _OVERLAP_OF_ONE_NAME))

    merged, is_free = [], np.ones(len(regions), bool)
    for first in range(len(regions)):
        if is_free[first]:
            group = np.flatnonzero(is_free & (coincide[first] | alike[first]))
            is_free[group] = False
            own = boxes[group]
            box = own.mean(0) if coincide[first, group].all() else _enclosing(own)
            merged.append(_joined([regions[at] for at in group], tuple(box.tolist())))
    return merged


def _enclosing(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _joined(group: list[Region], box: Box) -> Region:
    def union(key: str) -> list[str]:
        return list(dict.fromkeys(value for each in group for value in getattr(each, key)))

    return Region(box, union("ids"), union("names"), union("synsets"), union("attributes"))
