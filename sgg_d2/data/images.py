"""Reads images, their sizes and the frames of videos, and checks the sizes that records state.

Wherever there is an `exif` argument, True means the upright image, after EXIF rotation, and False
the pixels as they are stored. A file that cannot be read raises an `InputError` that names it.
"""

import logging
import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, islice
from time import perf_counter, thread_time

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from sgg_d2.data.records import Record, headers_of
from sgg_d2.errors import MAX_PIXELS, InputError, check_limit, located
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import explain_missing_dependency
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".ppm", ".pgm"),
}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"}

_FILES_AT_ONCE, _THREADS = 512, 16
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_TURNS_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURNS_BACK = _TURNS_UPRIGHT | {6: _TURNS_UPRIGHT[8], 8: _TURNS_UPRIGHT[6]}
# PIL raises each of these for some kind of damage.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, OverflowError, struct.error)


@contextmanager
def _open_image(path: PathLike) -> Iterator[Image.Image]:
    try:
        if not os.path.isfile(path) and os.path.exists(path):
            raise InputError("is not an image")  # Opening a pipe would wait for ever.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have a limit.
            image = Image.open(path)
        with image:
            check_limit(image.width * image.height, MAX_PIXELS, "pixels")
            yield image
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path}: has more pixels than the limit of {MAX_PIXELS:,}") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: is not an image") from None
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {reason}") from None


def read_image(path: PathLike, exif: bool = True) -> np.ndarray:
    """Reads an image file as (H, W, 3) 8-bit RGB."""
    with _open_image(path) as image:
        return to_rgb(image, exif)


def read_image_size(path: PathLike, exif: bool = True) -> tuple[int, int]:
    """Returns the width and height that `read_image` would give, from the file's header."""
    with _open_image(path) as image:
        width, height = image.size
        if exif != _turns_itself(image) and _orientation(image) in _SIDEWAYS_ORIENTATIONS:
            return height, width
        return width, height


def read_orientation(path: PathLike) -> int:
    """Returns an image's EXIF orientation, from 1 (upright as stored) to 8."""
    with _open_image(path) as image:
        return _orientation(image)


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _turns_itself(image: Image.Image) -> bool:
    """Returns whether PIL has rotated the image on opening it, which it does only for a TIFF."""
    return image.format == "TIFF"


def to_rgb(image: Image.Image, exif: bool = True) -> np.ndarray:
    """Converts a PIL image of any mode to (H, W, 3) 8-bit RGB. Transparent parts become white."""
    # Not `ImageOps.exif_transpose`, which writes all tags anew and fails on any that is damaged.
    if exif != _turns_itself(image) and (orientation := _orientation(image)) > 1:
        image = image.transpose((_TURNS_UPRIGHT if exif else _TURNS_BACK)[orientation])
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _to_8_bits(grey: np.ndarray) -> np.ndarray:
    """Scales deep grey, which PIL would clip. The white of a 32-bit type has to be guessed."""
    grey = np.nan_to_num(grey)
    whites = (65535,) if grey.itemsize == 2 else (1, 255, 65535)
    white = next((value for value in whites if grey.max() <= value), grey.max())
    return np.rint(grey.clip(min=0) * (255 / white)).astype(np.uint8)


def check_image_size(image: np.ndarray, path: str, width: int | None, height: int | None) -> None:
    """Refuses an image whose record states another size, since its boxes would not fit."""
    check_size((image.shape[1], image.shape[0]), path, width, height)


def check_size(actual: tuple[int, int], path: str, width: int | None, height: int | None) -> None:
    """Raises an `InputError` if the `actual` width and height differ from those that are stated."""
    stated = (width or actual[0], height or actual[1])
    if stated != actual:
        hint = "; is the record's 'exif' right?" if stated == actual[::-1] else ""
        raise InputError(
            f"{path}: is {actual[0]} x {actual[1]} pixels, "
            f"but its record says {stated[0]} x {stated[1]}{hint}"
        )


def check_image_sizes(records: Sequence[Record]) -> None:
    """Raises an `InputError` for the first image that is unreadable or not of its stated size."""
    headers, is_disk_slow = headers_of(records), False
    with (
        progress(None, "Checking images", total=len(records), unit="image", leave=False) as bar,
        ThreadPoolExecutor(_THREADS) as pool,
    ):
        while batch := list(islice(headers, _FILES_AT_ONCE)):
            start, busy = perf_counter(), thread_time()
            # Threads wait for a disk together, but on cached files they only slow each other.
            list(pool.map(_check_record, batch) if is_disk_slow else map(_check_record, batch))
            is_disk_slow |= perf_counter() - start > 4 * (thread_time() - busy) + 0.05
            bar.update(len(batch))


def _check_record(record: Record) -> None:
    path, exif = record["file_name"], record.get("exif", True)
    stated = record.get("width"), record.get("height")
    # Finding a PNG's EXIF data means decoding it, which is not worth it if its size agrees.
    is_png = str(path).lower().endswith(".png")
    if not is_png or stated != read_image_size(path, exif=False):
        check_size(read_image_size(path, exif), path, *stated)


def read_frames(path: PathLike, step: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the number and upright (H, W, 3) RGB pixels of every `step`-th frame of a video."""
    with explain_missing_dependency():
        import cv2

    # As an absolute path, no file's name can be taken for a URL.
    video = cv2.VideoCapture(os.path.abspath(path))
    try:
        with located(path):
            size = video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT)
            check_limit(int(size), MAX_PIXELS, "pixels")
        for number in count():
            if not video.grab():
                break
            if number % step == 0:
                is_whole, bgr = video.retrieve()
                if not is_whole:
                    raise InputError(f"{path}: frame {number} cannot be decoded")
                yield number, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        if number == 0:
            raise InputError(f"{path}: is not a video that can be read")
        # Many containers only estimate their length.
        if number < 0.9 * (stated := video.get(cv2.CAP_PROP_FRAME_COUNT)) - 1:
            logger.warning(
                "%s: ends after %d of its %d frames; is it cut short?", path, number, stated
            )
    finally:
        video.release()
