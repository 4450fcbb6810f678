"""Reads a user's file of captions, and finds the photographs that they are of.

This is the file of `topic predict --captions`, whose suffix tells its form:

    .json   COCO's captions, an object from file names to captions, or a list of records
    .jsonl  Records such as {"file_name": "a.jpg", "captions": ["A girl on a pony."]}
    .csv    The columns file_name and caption, with a row for each caption

A record with a "frame" is for that frame of a video. File names may lack their folders, unless two
images share one.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sgg_d2.data.formats.base import Candidate
from sgg_d2.data.formats.csv_rows import find_table, simplified
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.path_endings import PathEndings, match_by_ending
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.topic.data.sources import CocoCaptions
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, parse_json, read_lines

logger = logging.getLogger(__name__)

# Keys and columns, in their `simplified` form and in order of preference.
_FILE_KEYS = ("filename", "filepath", "imagepath", "imagename", "image", "file", "path", "photo")
_CAPTION_KEYS = ("captions", "caption", "text", "description", "comment")

_Entry = tuple[str, int | None, list[str]]  # A file's name, a frame of it, and its captions.


class CaptionFile:
    """The captions that a file has for some images and videos.

    The file is COCO's caption JSON, a JSON object from file names to captions, or records with a
    "file_name" and "captions" or a "caption": JSONL, a JSON list, or a CSV file with a header.
    A relative name starts from the file's folder. One that leads to no file, or has no folder, is
    matched by its ending.

    Args:
        path: the file.
        images: the paths of the images and videos.
        is_part: whether they are a shard of a larger job, and so may all be without captions.

    Attributes:
        by_name: all that the file has, as frames with their captions under each name.

    Raises:
        InputError: if the file is in none of those forms, or has no caption for any of `images`.
    """

    def __init__(self, path: PathLike, images: Iterable[PathLike], is_part: bool = False) -> None:
        path = Path(path).expanduser()
        by_name: dict[str, list[tuple[int | None, list[str]]]] = defaultdict(list)
        for name, frame, captions in _read(path):
            if captions:
                by_name[name.strip().replace("\\", "/")].append((frame, captions))
        if not by_name:
            raise InputError(f"{path}: has no captions")
        self.by_name = dict(sorted(by_name.items()))
        files = list(dict.fromkeys(os.path.abspath(image) for image in images))
        self._captions: dict[tuple[str, int | None], list[str]] = defaultdict(list)
        for name, file in _match(path, list(by_name), files):
            for frame, captions in by_name[name]:
                self._captions[file, frame] += captions
        if not self._captions and not is_part:
            raise InputError(
                f"{path}: has no caption for any of the images, such as {abridged(files, 1)}; "
                f"its captions are of {abridged(by_name, 3)}"
            )

    def of(self, image: PathLike, frame: int | None = None) -> list[str]:
        """Returns the captions of an image or a frame. A frame without any has its video's."""
        file = os.path.abspath(image)
        return self._captions.get((file, frame)) or self._captions.get((file, None), [])


def _match(path: Path, names: list[str], files: list[str]) -> list[tuple[str, str]]:
    """Pairs the names in the file at `path` with the `files` that they stand for."""
    by_real_path = defaultdict(list)
    for file in files:
        by_real_path[os.path.realpath(file)].append(file)
    pairs, loose = [], []
    for name in names:
        places = [os.path.realpath(place) for place in (path.parent / name, name)]
        place = next(filter(os.path.exists, places), "")
        if place in by_real_path:
            pairs += [(name, file) for file in by_real_path[place]]
        elif not place or "/" not in name:
            loose.append(name)
    # From the root, so that the working folder's name does not count as a part of the ending.
    rooted = {os.path.normpath(f"/{name.lstrip('/')}"): name for name in loose}
    moved = match_by_ending(list(rooted), _without_a_name(files, pairs))
    pairs += [(rooted[name], file) for name, file in moved.items()]
    endings = PathEndings(_without_a_name(files, pairs))
    if unclear := [rooted[x] for x in rooted if x not in moved and endings.find(x).is_ambiguous]:
        raise InputError(
            f"{path}: several images fit {abridged(unclear, 3)}; write their folders too"
        )
    if unused := sorted(set(names) - {name for name, _ in pairs}):
        message = "%s: passing over the captions of %d other images (%s)."
        logger.info(message, path, len(unused), abridged(unused, 3))
    return pairs


def _without_a_name(files: list[str], pairs: list[tuple[str, str]]) -> list[str]:
    named = {file for _, file in pairs}
    return [file for file in files if file not in named]


def _read(path: Path) -> Iterator[_Entry]:
    if not path.is_file():
        raise InputError(f"{path}: is no file; --captions takes a JSON, JSONL or CSV file")
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return _read_jsonl(path)
    if suffix != ".json":
        return _read_table(path)
    if Candidate(path).has_key(1, "images", "annotations", "info", "licenses"):
        captions = CocoCaptions([path])
        if not captions.file_names:
            raise InputError(f"{path}: has no 'images', which give each image_id its file_name")
        return ((name, None, captions.of_file(name)) for name in captions.file_names)
    return _read_json(path)


def _read_jsonl(path: Path) -> Iterator[_Entry]:
    for number, line in enumerate(read_lines(path), start=1):
        if line := line.lstrip("\ufeff").strip():  # Files that were joined have a BOM inside.
            with located(f"{path}, line {number}"):
                entry = _from_record(parse_json(line))
            yield entry


def _read_json(path: Path) -> Iterator[_Entry]:
    for key, value in read_entries(path):
        with located(f"{path}, entry {key!r}"):
            entry = (key, None, as_captions(value)) if isinstance(key, str) else _from_record(value)
        yield entry


def _read_table(path: Path) -> Iterator[_Entry]:
    table = find_table(path, lambda row: all({*row} & {*x} for x in (_FILE_KEYS, _CAPTION_KEYS)))
    if table is None:
        raise InputError(
            f"{path}: has no header with the columns file_name and caption; "
            "a JSON or JSONL file must end in .json or .jsonl"
        )
    for place, cells in table.rows():
        with located(place):
            row = dict.fromkeys(table.columns, "") | dict(zip(table.columns, cells, strict=False))
            frame = row.get("frame", "")
            entry = _from_record(
                row | {"frame": int(frame) if frame.isdecimal() else frame or None}
            )
        yield entry


def _from_record(record: Any) -> _Entry:
    values = {simplified(key): x for key, x in checks.as_mapping(record, "the record").items()}
    file_key, caption_key = (
        next((key for key in keys if key in values), None) for keys in (_FILE_KEYS, _CAPTION_KEYS)
    )
    if file_key is None:
        raise InputError("the record has no 'file_name'")
    # A record of boxes, or a bare name, may well have no caption. Other keys suggest a slip.
    if caption_key is None and "objects" not in values and len(values) > 1:
        raise InputError(f"the record has no 'captions', only {abridged(map(repr, record))}")
    frame = values.get("frame")
    return (
        checks.as_file_name(values[file_key], "'file_name'"),
        None if frame is None else checks.as_integer(frame, "'frame'", 0),
        as_captions(values[caption_key]) if caption_key else [],
    )


def as_captions(value: Any) -> list[str]:
    """Reads one caption or a list of them, and leaves out blank ones."""
    listed = value if isinstance(value, list | tuple) else [value]
    return [text for item in listed if (text := checks.as_name(item, "a caption").strip())]
