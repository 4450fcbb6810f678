"""Reads annotation files. Each format has a module, and `sources` tells which one a file is in.

In all formats, only __background__ is background, whatever its id. Objects without a name, and
relations to an object id that the image lacks, are dropped and counted. A reversed box is an error.
A pipe, such as /dev/stdin, is read as JSONL whatever its name.
"""

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.formats.base import SPLITS
from sgg_d2.data.formats.sources import open_dataset
from sgg_d2.errors import InputError, abridged
from sgg_d2.utils.files import PathLike

__all__ = ["SPLITS", "open_dataset", "read_annotations"]


def read_annotations(
    source: PathLike,
    *,
    require_images: bool = True,
    images: PathLike | None = None,
    names: PathLike | None = None,
    strict: bool = False,
) -> Annotations:
    """Reads one split of a data set in any format.

    Args:
        source: PATH[:SPLIT][@IMAGES], where PATH is a file or a folder.
        require_images: whether an absent image is an error if the annotations do not state its
            size. If not, its record has no width and height.
        images, names: as for `open_dataset`.
        strict: whether a mistake that would spoil a result, such as boxes in the wrong unit, is
            an error. If not, it is a warning.
    """
    dataset = open_dataset(source, images=images, names=names)
    if len(dataset.parts) > 1:
        dataset.parts = list(filter(dataset.has_images, dataset.parts))
    if len(dataset.parts) > 1:
        splits = [part.split for part in dataset.parts]
        raise InputError(
            f"{source}: has the splits {abridged(splits, 12)}; name one, as in PATH:{splits[0]}"
        )
    return dataset.annotations(require_images=require_images, strict=strict)
