"""Reads images and their sizes, and checks that they are whole and as their records state.

Wherever there is an `exif` argument, True means the upright image, after EXIF rotation, and False
the pixels as they are stored. A file that cannot be read raises an `InputError` that names it.
"""

import filecmp
import io
import os
import re
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from mmap import ACCESS_READ, mmap
from time import perf_counter, thread_time

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageFile, UnidentifiedImageError, features

from sgg_d2.data.findings import converting
from sgg_d2.data.records import Record, headers_of
from sgg_d2.data.videos import is_video, read_video_size
from sgg_d2.errors import MAX_PIXELS, InputError, check_limit, working_on
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import explain_missing_dependency
from sgg_d2.utils.progress import progress

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".ppm", ".pgm"),
}

_FILES_AT_ONCE, _THREADS = 512, 16
_LARGE_IMAGE, _ROWS_AT_ONCE = 500_000, 256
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
_MAY_BE_DEEP = ("PNG", "TIFF", "PPM")
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Within a scan, only its end is one.
# For each EXIF orientation: whether turning upright swaps the axes, and then flips x and y.
AXES_OF_ORIENTATION = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypmif1", b"ftypmsf1")
# PIL raises each of these for some kind of damage.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, OverflowError, struct.error)
_CHANGING_WARNINGS = threading.Lock()  # The filters are one for all threads.

ImageSource = PathLike | bytes  # A file's path, or its contents.


class TooManyPixelsError(InputError):
    """An image's header states more pixels than may be decoded."""


@contextmanager
def _open_image(path: ImageSource, is_trusted: bool = True) -> Iterator[ImageFile.ImageFile]:
    try:
        if not isinstance(path, bytes) and not os.path.isfile(path) and os.path.exists(path):
            raise InputError("is not an image")  # Opening a pipe would wait for ever.
        with _CHANGING_WARNINGS, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have a limit.
            image = _identify(path, is_trusted)
        with image:
            _check_pixels(image, MAX_PIXELS)
            yield image
    except (Image.DecompressionBombError, *_DAMAGE) as error:
        error.__traceback__ = None  # It forms a cycle, in which a server's images would pile up.
        raise _explained(error, _name_of(path)) from None


def _explained(error: Exception, name: PathLike) -> InputError:
    if isinstance(error, InputError):
        return type(error)(f"{name}: {error}")
    if isinstance(error, Image.DecompressionBombError):
        return TooManyPixelsError(f"{name}: has more pixels than the limit of {MAX_PIXELS:,}")
    if isinstance(error, UnidentifiedImageError):
        return InputError(f"{name}: is not an image")
    return InputError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}")


def _name_of(path: ImageSource) -> PathLike:
    return "the data" if isinstance(path, bytes) else path


def _check_pixels(image: Image.Image, limit: int) -> None:
    try:
        check_limit(image.width * image.height, limit, "pixels")
    except InputError as error:
        raise TooManyPixelsError(str(error)) from None


def _identify(path: ImageSource, is_trusted: bool) -> ImageFile.ImageFile:
    """Opens an image, and says what to install if PIL lacks the decoder of a phone's format."""
    source = io.BytesIO(path) if isinstance(path, bytes) else path
    try:
        return Image.open(source, formats=None if is_trusted else _usual_formats())
    except UnidentifiedImageError:
        with io.BytesIO(path) if isinstance(path, bytes) else open(path, "rb") as file:
            brand = file.read(12)[4:]
        if brand in (b"ftypavif", b"ftypavis") and not features.check("avif"):
            raise InputError(
                "is AVIF, which this build of Pillow cannot read; get one that can with: "
                "pip install --force-reinstall 'pillow>=11.3'"
            ) from None
        if brand not in _HEIF_BRANDS:
            raise
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise InputError("is HEIC; to read it, run: pip install pillow-heif") from None
    pillow_heif.register_heif_opener()
    return Image.open(source, formats=None if is_trusted else _usual_formats())


def _usual_formats() -> list[str]:
    """Returns PIL's names for the formats of `IMAGE_SUFFIXES`, as far as it has their decoders."""
    names = {Image.registered_extensions().get(suffix) for suffix in IMAGE_SUFFIXES}
    return [name for name in Image.OPEN if name in names]


def read_image(path: ImageSource, exif: bool = True) -> np.ndarray:
    """Reads an image file, or the bytes of one, as (H, W, 3) 8-bit RGB."""
    with working_on(_name_of(path), "scale the image down"), _open_image(path) as image:
        return _decode(image, path, exif)


def read_untrusted_image(data: bytes, exif: bool, max_pixels: int) -> np.ndarray:
    """Does as `read_image` for a stranger's bytes, but only in the formats of `IMAGE_SUFFIXES`.

    PIL knows many more, and for EPS it would run a program.

    Raises:
        TooManyPixelsError: before anything is decoded, if the image has more than `max_pixels`.
    """
    with _open_image(data, is_trusted=False) as image:
        _check_pixels(image, max_pixels)
        return _decode(image, data, exif)


def _decode(image: Image.Image, path: ImageSource, exif: bool) -> np.ndarray:
    turn = _turn_for(image, exif)  # Loading a TIFF removes its orientation.
    if image.format in _MAY_BE_DEEP and image.mode in ("RGB", "RGBA"):
        _restore_low_bits(image, path)
    return _as_rgb(image, turn)


def _restore_low_bits(image: Image.Image, path: ImageSource) -> None:
    """Reads 16-bit colour anew if it is nearly black, since PIL keeps only its high bytes."""
    if np.max(image.getextrema()[:3]) > 64:
        return
    with explain_missing_dependency():
        import cv2
    if isinstance(path, bytes):
        deep = cv2.imdecode(np.frombuffer(path, np.uint8), cv2.IMREAD_UNCHANGED)
    else:
        deep = cv2.imread(os.path.abspath(path), cv2.IMREAD_UNCHANGED)
    shape = image.height, image.width, len(image.mode)
    if deep is not None and (deep.shape, deep.itemsize) == (shape, 2):
        parts = deep[..., 2::-1], *([deep[..., 3:]] if image.mode == "RGBA" else [])
        image.paste(Image.fromarray(np.dstack(list(map(_to_8_bits, parts)))))


def look_alike(first: PathLike, second: PathLike) -> bool:
    """Says whether two files show one picture, though it may have been resized or saved anew."""
    if os.path.samefile(first, second) or filecmp.cmp(first, second, shallow=False):
        return True
    try:
        small = [Image.fromarray(read_image(path)).resize((32, 32)) for path in (first, second)]
    except InputError:
        return False
    return float(np.percentile(np.asarray(ImageChops.difference(*small)), 99)) < 12


def read_image_size(path: ImageSource, exif: bool = True) -> tuple[int, int]:
    """Returns the width and height that `read_image` would give, from the file's header."""
    with _open_image(path) as image:
        return _size(image, exif)


def _size(image: Image.Image, exif: bool) -> tuple[int, int]:
    width, height = image.size
    if exif != _turns_itself(image) and _orientation(image) in _SIDEWAYS_ORIENTATIONS:
        return height, width
    return width, height


def read_picture_size(path: PathLike, exif: bool = True) -> tuple[int, int]:
    """Returns the width and height of an image, or of a video's frames."""
    return read_video_size(path) if is_video(path) else read_image_size(path, exif)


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
    return _as_rgb(image, _turn_for(image, exif))


def _turn_for(image: Image.Image, exif: bool) -> Image.Transpose | None:
    # Not `ImageOps.exif_transpose`, which writes all tags anew and fails on any that is damaged.
    if exif != _turns_itself(image) and (orientation := _orientation(image)) > 1:
        return (_TURNS_UPRIGHT if exif else _TURNS_BACK)[orientation]
    return None


def _as_rgb(image: Image.Image, turn: Image.Transpose | None) -> np.ndarray:
    if turn is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _as_array(image if image.mode == "RGB" else image.convert("RGB"))


def _as_array(image: Image.Image) -> np.ndarray:
    """Copies an RGB image into an (H, W, 3) array, and lets other threads run meanwhile.

    For a large photograph `np.asarray` takes as long as decoding does, and keeps Python's lock,
    so a model on another thread would stand still.
    """
    width, height = image.size
    if width * height < _LARGE_IMAGE:
        return np.asarray(image)
    with explain_missing_dependency():
        import cv2
    image.load()
    # PIL keeps four bytes for a pixel, and can paste them into memory that NumPy shares.
    rows = min(_ROWS_AT_ONCE, height)
    rgb, rgbx = np.empty((height, width, 3), np.uint8), np.empty((rows, width, 4), np.uint8)
    strip = Image.frombuffer("RGBX", (width, rows), rgbx, "raw", "RGBX", 0, 1)
    for top in range(0, height, rows):
        strip.im.paste(image.im, (0, -top, width, height - top))
        cv2.cvtColor(rgbx[: height - top], cv2.COLOR_RGBA2RGB, dst=rgb[top : top + rows])
    return rgb


def _to_8_bits(deep: np.ndarray) -> np.ndarray:
    """Scales deep pixels, which PIL would clip.

    Their white has to be guessed, since a camera's 10, 12 or 14 bits are stored in 16 or more.
    """
    deep = np.nan_to_num(deep)
    whites = [255, 1023, 4095, 16383, 65535]
    if deep.itemsize != 2:
        whites = [1, *whites]
    elif not (deep % 257).any():  # It was made from 8 bits, and is as dark as it looks.
        whites = whites[-1:]
    white = next((value for value in whites if deep.max() <= value), deep.max())
    return np.rint(deep.clip(min=0) * (255 / white)).astype(np.uint8)


def check_image_size(image: np.ndarray, path: str, width: int | None, height: int | None) -> None:
    """Refuses an image whose record states another size, since its boxes would not fit."""
    check_size((image.shape[1], image.shape[0]), path, width, height)


def check_size(actual: tuple[int, int], path: str, width: int | None, height: int | None) -> None:
    """Raises an `InputError` if the `actual` width and height differ from those that are stated."""
    stated = (width or actual[0], height or actual[1])
    if stated != actual:
        remedy = (
            f"{converting('--box-scale stated')} scales boxes that were drawn at that size, and "
            "--box-scale 1 keeps them as they are"
        )
        if stated == actual[::-1]:
            remedy = (
                f"Was it turned by its EXIF orientation? {converting('--orientation upright')} "
                "takes the boxes as drawn on the image as viewers show it, and --orientation "
                "stored as drawn on its stored pixels, which sets 'exif' to false"
            )
        raise InputError(
            f"{path}: is {actual[0]} x {actual[1]} pixels, "
            f"but its record says {stated[0]} x {stated[1]}. {remedy}"
        )


def read_whole_size(path: PathLike, exif: bool = True) -> tuple[int, int]:
    """Does as `read_picture_size`, and also refuses an image that is cut short or damaged.

    Baseline JPEG and PNG, which most large data sets use, are checked without decoding them.
    """
    if is_video(path):
        return read_picture_size(path)
    with _open_image(path) as image:
        if image.format == "PNG":
            image.verify()
            with open(path, "rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                # Looking for a PNG's orientation decodes it, so first see if it can have one.
                if all(data.find(word) < 0 for word in (b"eXIf", b"type exif", b"Orientation")):
                    return image.size
        elif image.format in ("JPEG", "MPO") and _is_one_whole_scan(image):
            return _size(image, exif)
        else:
            image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
    return read_image_size(path, exif)


def _is_one_whole_scan(jpeg: ImageFile.ImageFile) -> bool:
    """Says whether the first marker after the header of a JPEG, just opened, ends the image."""
    assert jpeg.fp is not None
    marker = _JPEG_MARKER.search(jpeg.fp.read())
    return marker is not None and marker[0] == b"\xff\xd9"


def check_image_sizes(records: Sequence[Record]) -> None:
    """Raises an `InputError` if any image is unreadable, cut short or not of its stated size."""
    headers, is_disk_slow = headers_of(records), False
    faults: list[str] = []
    with (
        progress(None, "Checking images", total=len(records), unit="image", leave=False) as bar,
        ThreadPoolExecutor(_THREADS) as pool,
    ):
        while batch := list(islice(headers, _FILES_AT_ONCE)):
            start, busy = perf_counter(), thread_time()
            # Threads wait for a disk together, but on cached files they only slow each other.
            faults += filter(None, (pool.map if is_disk_slow else map)(_check_record, batch))
            is_disk_slow |= perf_counter() - start > 4 * (thread_time() - busy) + 0.05
            bar.update(len(batch))
    if faults:
        others = f" ({len(faults):,} of {len(records):,} images are at fault)" * (len(faults) > 1)
        raise InputError(faults[0] + others)


def _check_record(record: Record) -> str | None:
    """Returns what is wrong with a record's image, and a remedy, or None."""
    path = record["file_name"]
    try:
        actual = read_whole_size(path, record.get("exif", True))
    except InputError as error:
        return f"{error}. Replace it, or leave it out with {converting('--skip-bad-images')}"
    try:
        check_size(actual, path, record.get("width"), record.get("height"))
    except InputError as error:
        return str(error)
    return None
