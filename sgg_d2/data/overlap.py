"""Finds the images that two data sets have in common."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import chain

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.records import headers_of, pack
from sgg_d2.errors import abridged
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_LabelledImage = tuple[str, Iterable[str | None]]  # A path, and the labels of its objects.


def warn_of_overlap(training: Iterable[Annotations], others: Mapping[str, Annotations]) -> None:
    """Warns of each validation or test set that has training images, or copies of them."""
    warn_of_shared(chain.from_iterable(map(_labelled_images, training)), others)


def warn_of_shared(training: Iterable[_LabelledImage], others: Mapping[str, Annotations]) -> None:
    """Does `warn_of_overlap` for the path and the objects' labels of each training image.

    One whose file is absent is recognised by the file's name together with those labels.
    """
    names, annotated = [], set()
    for name, labels in training if others else ():
        names.append(name)
        if not os.path.isfile(name) and (likeness := _likeness(name, labels))[1]:
            annotated.add(likeness)
    by_size, trained_on = defaultdict(list), _real_paths(names)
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
        paths = sorted(_real_paths(_file_names(dataset)))
        shared = list(filter(is_trained_on, progress(paths, "Comparing images", leave=False)))
        if annotated and not shared:
            shared = [x[0] for x in _labelled_images(dataset) if _likeness(*x) in annotated]
        if shared:
            message = "%s: %d of its %d images are also training images, which flatters a model: %s"
            logger.warning(message, name, len(shared), len(paths), abridged(shared, 3))


def _labelled_images(dataset: Annotations) -> Iterator[_LabelledImage]:
    table, names = pack(dataset.records).table, dataset.vocabulary.classes
    for position, file in enumerate(_file_names(dataset)):
        yield file, (names[label] for label in table.labels[table.rows_of(position)[0]])


def _likeness(file: str, labels: Iterable[str | None]) -> tuple[str, frozenset[str | None]]:
    return os.path.basename(file), frozenset(labels)


def _file_names(dataset: Annotations) -> Iterator[str]:
    return (record["file_name"] for record in headers_of(dataset.records))


def _digest(path: str, start: int = 0, length: int = 2**28) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return hashlib.sha256(file.read(min(length, os.path.getsize(path)))).digest()


def shared_images(first: Annotations, second: Annotations) -> list[str]:
    """Returns the sorted real paths of the images that are in both data sets."""
    return sorted(_real_paths(_file_names(first)) & _real_paths(_file_names(second)))


def _real_paths(files: Iterable[str]) -> set[str]:
    real_folder, paths = cache(os.path.realpath), set()  # Images share a few folders.
    for file in files:
        folder, name = os.path.split(file)
        path = os.path.join(real_folder(folder), name)
        paths.add(os.path.realpath(path) if os.path.islink(path) else path)
    return paths
