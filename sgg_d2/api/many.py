"""Reads the arguments of `SceneGraphPredictor.predict_many`, one image at a time."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes
from PIL import Image

from sgg_d2.api.base import ImageLike
from sgg_d2.api.pipeline import Contents, Picture, pixels_in_file
from sgg_d2.errors import InputError

_ENDED: Any = object()

Call = tuple[ImageLike | None, dict[str, Any]]


def is_one_image(value: Any) -> bool:
    """Says whether a value is a single image, many kinds of which could be iterated over too."""
    if isinstance(value, np.ndarray):
        return value.ndim in (2, 3)
    is_file = isinstance(value, bytes | bytearray | memoryview | io.IOBase)
    return is_file or isinstance(value, str | os.PathLike | Image.Image)


def side_by_side(images: Iterable[Any], **columns: Iterable[Any] | None) -> Iterator[Call]:
    """Gives each image with its entry in each column, such as its boxes. None is a column of None.

    Raises:
        InputError: at once for one image in place of many, and later if the lengths differ.
    """
    if images is None or is_one_image(images):
        raise InputError("predict_many takes a list of images; for one image, call the predictor")
    entries = {}
    for name, column in columns.items():
        if isinstance(column, str | Mapping) or not isinstance(column, Iterable | None):
            raise InputError(f"{name} must be a list with an entry for each image")
        entries[name] = repeat(None) if column is None else iter(column)

    def calls() -> Iterator[Call]:
        for number, image in enumerate(images):
            objects = {name: next(column, _ENDED) for name, column in entries.items()}
            if ended := [name for name, entry in objects.items() if entry is _ENDED]:
                raise InputError(f"{ended[0]} has no entry for image {number}")
            yield image, objects
        for name, column in entries.items():
            if columns[name] is not None and next(column, _ENDED) is not _ENDED:
                raise InputError(f"{name} has more entries than there are images")

    return calls()


def picture_of_call(
    number: int,
    image: ImageLike | None,
    objects: dict[str, Any],
    read: Callable[..., Contents],
    about: object,
) -> Picture:
    """Makes the `Picture` of the image with this number, which `read(**objects)` reads.

    Only a path or `bytes` are read later. A camera may put its next frame into the same array or
    buffer, and a PIL image may be closed or moved to another frame. A tracker may likewise move its
    boxes in place.
    """
    place = f"image {number}"
    if isinstance(image, str | os.PathLike | bytes):
        num_pixels = pixels_in_file(image)
        return Picture(place, partial(read, **_as_it_is_now(objects)), num_pixels, about)
    try:
        rgb, given = read(**objects)
    except InputError as error:
        return Picture(place, about=about, unreadable=error)
    return Picture(place, lambda: (rgb, given), about=about, rgb=rgb)


def _as_it_is_now(value: Any) -> Any:
    """Copies the arrays, tensors, lists and dictionaries of boxes or labels, however nested."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, torch.Tensor | Boxes):
        return value.clone()
    if type(value) is dict:
        return {key: _as_it_is_now(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_it_is_now, value))
    return value
