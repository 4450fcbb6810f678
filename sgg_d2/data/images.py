"""Image files, with EXIF rotation applied or not as the annotations require."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sgg_d2.errors import InputError
from sgg_d2.utils.files import PathLike

_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


@contextmanager
def _open_image(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        raise InputError(f"{path}: is not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {reason}") from None


def read_image(path: PathLike, exif: bool = True) -> np.ndarray:
    """(H, W, 3) 8-bit RGB."""
    with _open_image(path) as image:
        return to_rgb(image, exif)


def read_image_size(path: PathLike, exif: bool = True) -> tuple[int, int]:
    """The width and height that `read_image` would give, without decoding."""
    with _open_image(path) as image:
        width, height = image.size
        if exif and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS:
            return height, width
        return width, height


def to_rgb(image: Image.Image, exif: bool = True) -> np.ndarray:
    """(H, W, 3) 8-bit RGB from a PIL image of any mode."""
    if exif:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # PIL would clip 16-bit grey to white, not scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def check_image_size(image: np.ndarray, path: str, width: int | None, height: int | None) -> None:
    """Refuses an image whose record states another size, since its boxes would not fit."""
    actual = (image.shape[1], image.shape[0])
    stated = (width or actual[0], height or actual[1])
    if stated != actual:
        hint = "; is the record's 'exif' right?" if stated == actual[::-1] else ""
        raise InputError(
            f"{path}: is {actual[0]} x {actual[1]} pixels, "
            f"but its record says {stated[0]} x {stated[1]}{hint}"
        )
