"""Finds the images that two data sets have in common."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from sgg_d2.data.annotations import Annotations, has_image
from sgg_d2.data.records import headers_of, pack
from sgg_d2.errors import abridged
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


def warn_of_overlap(training: Iterable[Annotations], others: Mapping[str, Annotations]) -> None:
    """Warns of each validation or test set that has training images, or copies of them.

    A training record without an image is recognised by its file's name and its objects' labels.
    """
    training = list(training) if others else []
    annotated = {x for part in training for x, is_there in _likenesses(part) if not is_there}
    by_size = defaultdict(list)
    trained_on = set[str]().union(*map(_real_paths, training))
    for path in trained_on:
        with suppress(OSError):
            by_size[os.path.getsize(path)].append(path)

    @cache
    def by_middle(size: int) -> dict[bytes, list[str]]:
        paths = defaultdict(list)
        for path in by_size[size]:
            paths[_digest(path, size // 2, 4096)].append(path)
        return paths

    @cache
    def whole_digests(size: int, middle: bytes) -> set[bytes]:
        return set(map(_digest, by_middle(size).get(middle, ())))

    def is_trained_on(path: str) -> bool:
        """Reads a whole file only if one of its size has the same middle, which is rare."""
        if path in trained_on:
            return True
        with suppress(OSError):
            if (size := os.path.getsize(path)) in by_size:
                twins = whole_digests(size, _digest(path, size // 2, 4096))
                return bool(twins) and _digest(path) in twins
        return False

    for name, dataset in others.items():
        paths = sorted(_real_paths(dataset))
        shared = list(filter(is_trained_on, progress(paths, "Comparing images", leave=False)))
        if annotated and not shared:
            shared = [x[0] for x, _ in _likenesses(dataset) if x in annotated and x[1]]
        if shared:
            message = "%s: %d of its %d images are also training images, which flatters a model: %s"
            logger.warning(message, name, len(shared), len(paths), abridged(shared, 3))


def _likenesses(dataset: Annotations) -> Iterator[tuple[tuple[str, frozenset[str]], bool]]:
    """Yields each record's file name with its objects' labels, and whether its image is there."""
    records, names = pack(dataset.records), dataset.vocabulary.classes
    for position, header in enumerate(headers_of(records)):
        labels = records.table.labels[records.table.rows_of(position)[0]].tolist()
        name = os.path.basename(header["file_name"])
        yield (name, frozenset(names[label] for label in labels)), has_image(header)


def _digest(path: str, start: int = 0, length: int = 2**28) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return hashlib.sha256(file.read(min(length, os.path.getsize(path)))).digest()


def shared_images(first: Annotations, second: Annotations) -> list[str]:
    """Returns the sorted real paths of the images that are in both data sets."""
    return sorted(_real_paths(first) & _real_paths(second))


def _real_paths(dataset: Annotations) -> set[str]:
    real_folder, paths = cache(os.path.realpath), set()  # Images share a few folders.
    for record in headers_of(dataset.records):
        folder, name = os.path.split(record["file_name"])
        path = os.path.join(real_folder(folder), name)
        paths.add(os.path.realpath(path) if os.path.islink(path) else path)
    return paths
