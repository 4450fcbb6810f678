"""Compares the sizes that records state with those of their images, quickly."""

import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from time import perf_counter, thread_time

from sgg_d2.data.annotations import Record
from sgg_d2.data.images import check_size, read_image_size
from sgg_d2.data.records import headers_of
from sgg_d2.utils.progress import progress

_FILES_AT_ONCE, _THREADS = 512, 16
_JPEG_START = b"\xff\xd8"
_JPEG_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)
_JPEG_METADATA = 0xFFE1  # EXIF or XMP, which may turn the image.
_MAX_JPEG_SEGMENTS = 64


def check_image_sizes(records: Sequence[Record]) -> None:
    """Raises for the first image that cannot be opened, or has another size than is stated."""
    headers, is_disk_slow = headers_of(records), False
    with (
        progress(None, "Checking images", total=len(records), unit="image", leave=False) as bar,
        ThreadPoolExecutor(_THREADS) as pool,
    ):
        while batch := list(islice(headers, _FILES_AT_ONCE)):
            start, busy = perf_counter(), thread_time()
            # Threads wait for a disk together, but on cached files they only slow each other.
            list(pool.map(_check, batch) if is_disk_slow else map(_check, batch))
            is_disk_slow |= perf_counter() - start > 4 * (thread_time() - busy) + 0.05
            bar.update(len(batch))


def _check(record: Record) -> None:
    path, exif = record["file_name"], record.get("exif", True)
    stated = record.get("width"), record.get("height")
    # Finding a PNG's EXIF data means decoding it, which is not worth it if its size agrees.
    is_png = str(path).lower().endswith(".png")
    if stated != (read_image_size(path, exif=False) if is_png else _plain_jpeg_size(path, exif)):
        check_size(read_image_size(path, exif), path, *stated)


def _plain_jpeg_size(path: str, exif: bool) -> tuple[int, int] | None:
    """Width and height, several times faster than PIL. None leaves the file to PIL."""
    with suppress(OSError, ValueError, struct.error), open(path, "rb", buffering=1024) as file:
        if file.read(2) != _JPEG_START:
            return None
        for _ in range(_MAX_JPEG_SEGMENTS):
            marker, length = struct.unpack(">HH", file.read(4))
            if marker in _JPEG_FRAMES:
                _, height, width = struct.unpack(">BHH", file.read(5))
                return width, height
            if marker < _JPEG_FRAMES[0] or (exif and marker == _JPEG_METADATA):
                return None
            file.seek(length - 2, 1)
    return None
