"""Reads, registers and loads data sets. The readers need neither torch nor detectron2."""

from typing import TYPE_CHECKING

from sgg_d2.data.annotations import Annotations
from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.data.catalog import load_dataset, register_datasets
    from sgg_d2.data.formats import read_annotations
    from sgg_d2.data.mapper import SceneGraphMapper

__getattr__, _ = lazy_exports(
    __name__,
    load_dataset="catalog",
    read_annotations="formats",
    register_datasets="catalog",
    SceneGraphMapper="mapper",
)
__all__ = [
    "Annotations",
    "SceneGraphMapper",
    "load_dataset",
    "read_annotations",
    "register_datasets",
]
