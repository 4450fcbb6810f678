"""Finds the files and the format of a data set that a user names as PATH[:SPLIT][@IMAGES]."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sgg_d2.data.findings import Dropped
from sgg_d2.data.formats import (
    action_genome,
    coco,
    coco_results,
    cvat,
    gqa,
    hico,
    jsonl,
    label_studio,
    labelme,
    open_images,
    plain_csv,
    psg,
    vg150,
    vggn,
    visual_genome,
    voc,
    vrd,
    yolo,
    yolo_labels,
)
from sgg_d2.data.formats.base import SPLITS, Candidate, Format, spellings, split_of, standard_split
from sgg_d2.data.formats.dataset_files import DatasetFiles, Part
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.errors import InputError, abridged, located, unknown_name
from sgg_d2.registry import FORMAT_REGISTRY
from sgg_d2.utils.files import PathLike, read_lines

logger = logging.getLogger(__name__)


def _is_vg150(file: Candidate) -> bool:
    """Claims any HDF5 file that is not VGGN, so that a broken one gets a reader's message."""
    return vg150.FORMAT.recognizes(file) and not vggn.FORMAT.recognizes(file)


# The first format that recognizes a file reads it. These have keys of their own, and are asked
# before the looser tests of the others.
_DISTINCT = (label_studio.FORMAT, hico.FORMAT, action_genome.FORMAT)
# A folder with files of several formats is read in the first of these.
FORMATS = (
    replace(vg150.FORMAT, recognizes=_is_vg150),
    vggn.FORMAT,
    vrd.FORMAT,
    gqa.FORMAT_200,
    psg.FORMAT,
    coco.FORMAT_WITH_REL_FILE,
    coco.FORMAT,
    open_images.CSV_FORMAT,
    open_images.JSON_FORMAT,
    visual_genome.FORMAT,
    gqa.FORMAT,
    jsonl.FORMAT,
    *_DISTINCT,
    cvat.FORMAT,
    plain_csv.FORMAT,
    coco_results.FORMAT,
    yolo.FORMAT,
    voc.FORMAT,
    labelme.FORMAT,
    yolo_labels.FORMAT,  # Last, since converters leave label files beside those of other formats.
)
_SUBFOLDERS = ("annotations", *(word for split in SPLITS for word in spellings(split)))
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".h5", ".hdf5", ".xml")


def open_dataset(
    source: PathLike,
    *,
    images: PathLike | None = None,
    names: PathLike | None = None,
    class_names: Mapping[int, str] | None = None,
    image_files: Sequence[Path] = (),
    box_format: str | None = None,
    coco_annotations: Path | None = None,
    default: Format | None = None,
) -> DatasetFiles:
    """Recognizes the format and the splits of a data set, without reading its records yet.

    Args:
        source: PATH[:SPLIT][@IMAGES], where PATH is a file or a folder. With no split named, the
            result has all of them.
        images: the images' folder, if they are not where the format usually has them.
        names: the folder of the format's name files, if they are not beside the annotations.
        class_names: what class numbers stand for, in a format that may have only those.
        image_files: images that the records may refer to, wherever they are.
        box_format: one of `BOX_FORMATS`, if the file's boxes are not as its format has them.
        coco_annotations: the COCO file that names the images and classes of COCO results.
        default: the format of a file that none recognizes. Without it, such a file is refused.
    """
    path, split, named_images = _parse(str(source))
    format_, parts, others = _recognize(path, split is not None, default)
    if class_names is not None and not format_.takes_class_names:
        raise InputError(f"{path}: names the classes itself, so leave --classes out")
    if box_format is not None and not format_.takes_box_format:
        raise InputError(f"{path}: is {format_.name}, which says what its numbers mean itself")
    if coco_annotations is not None and format_ is not coco_results.FORMAT:
        logger.warning("%s is not needed, since %s is not COCO results.", coco_annotations, path)
    if split is not None:
        with located(path):
            parts, others = [_choose(parts, split)], []
    else:
        parts = [part for part in parts if not part.is_optional]
    dataset = DatasetFiles(
        format_,
        parts,
        _folder(images or named_images),
        _folder(names),
        class_names=class_names,
        image_files=image_files,
        box_format=box_format,
        coco_annotations=coco_annotations,
    )
    for file in others:
        dataset.findings.note(Dropped.OTHER_FILE, file)
    return dataset


def _recognize(
    path: Path, is_split_named: bool, default: Format | None
) -> tuple[Format, list[Part], list[Path]]:
    """Returns a file's or folder's format, its splits, and annotation files that are left over."""
    files = _formats_in_folder(path) if path.is_dir() else {path: _format_of(path)}
    if format_ := next((known for known in _formats() if known in files.values()), None):
        matching = [file for file in files if files[file] is format_]
        others = [
            file
            for file, found in files.items()
            if found is not format_ and (found or split_of(file) in SPLITS)
        ]
        if path.is_dir() and not is_split_named:
            _warn_of_other_layouts(path, matching)
        is_divided = path.is_dir() or is_split_named or not format_.splits_are_optional
        return format_, _parts(format_, matching, is_divided), others
    for format_ in _formats():
        if parts := format_.find_parts(path):
            return format_, _in_order(parts), []
    if default is None or path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".xml"):
        raise _unrecognized(path)
    return default, [Part(path, split_of(path))], []


def _warn_of_other_layouts(folder: Path, read: list[Path]) -> None:
    """Says so if a file in a folder is read in place of a data set that is spread over it."""
    for format_ in _formats():
        with suppress(InputError):
            if format_.find_parts(folder):
                message = "%s: reading %s. To read its %s files instead, move that out of it."
                logger.warning(message, folder, abridged(file.name for file in read), format_.name)
                return


def _parse(source: str) -> tuple[Path, str | None, str | None]:
    """Splits PATH[:SPLIT][@IMAGES]. Paths may hold : and @ too, so the longest that exists wins."""
    source = os.path.expanduser(source)
    cuts = [at for at, character in enumerate(source) if character == "@"]
    for end in (len(source), *reversed(cuts)):
        named, images = source[:end], source[end + 1 :] or None
        if os.path.exists(named):
            return Path(named), None, images
        path, _, split = named.rpartition(":")
        if os.path.exists(path) and not set(split) & set("@/\\"):
            return Path(path), split, images
    path, _, split = source.rpartition(":")
    raise InputError(f"{path if split in SPLITS and path else source}: no such file or folder")


def _folder(name: PathLike | None) -> Path | None:
    if name is None:
        return None
    folder = Path(os.path.expanduser(name))
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    return folder


def _formats() -> list[Format]:
    """Lists the formats of extensions, and then our own."""
    return [*(format_ for _, format_ in FORMAT_REGISTRY), *FORMATS]


def _format_of(path: Path) -> Format | None:
    if path.is_fifo():  # Looking into it would use it up, and only JSONL is read in a single pass.
        return jsonl.FORMAT
    candidate = Candidate(path)
    asked = [*(format_ for _, format_ in FORMAT_REGISTRY), *_DISTINCT, *FORMATS]
    return next((format_ for format_ in asked if format_.recognizes(candidate)), None)


def _formats_in_folder(folder: Path) -> dict[Path, Format | None]:
    """Returns the format of each annotation file in a folder, or else in its usual subfolders."""
    for folders in ([folder], [folder / name for name in _SUBFOLDERS]):
        files = sorted(
            file for searched in folders for file in searched.glob("[!.]*") if _may_fit(file)
        )
        formats = {file: _format_of(file) for file in files}
        if any(formats.values()):
            return formats
    return {}


def _unrecognized(path: Path) -> InputError:
    if path.is_dir():
        return InputError(f"{path}: has no annotation file of a known format ({_format_names()})")
    # A syntax or encoding error is the better explanation.
    if path.suffix.lower() == ".json":
        next(read_entries(path), None)
    elif path.suffix.lower() in (".csv", ".tsv"):
        next(read_lines(path), None)
    return InputError(
        f"{path}: is in none of the known formats ({_format_names()}); "
        "if it is one of a data set's several files, name their folder"
    )


def _may_fit(file: Path) -> bool:
    claims = (format_.recognizes(Candidate(file)) for _, format_ in FORMAT_REGISTRY)
    return file.is_file() and (file.suffix.lower() in _SUFFIXES or any(claims))


def _format_names() -> str:
    return ", ".join(format_.name for format_ in _formats())


def _parts(format_: Format, files: list[Path], is_divided: bool) -> list[Part]:
    best = [file for name in format_.alternatives for file in files if file.name == name]
    parts = []
    for file in best[:1] or files:
        splits = format_.splits(file) if is_divided else ()
        parts += [Part(file, split, True) for split in splits] or [Part(file, split_of(file))]
    uses = Counter(part.split for part in parts)
    parts = [
        part if uses[part.split] == 1 or part.is_within_file else Part(part.path, part.path.stem)
        for part in parts
    ]
    return _in_order(parts)


def _in_order(parts: Sequence[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (*SPLITS, part.split).index(part.split))


def _choose(parts: list[Part], split: str) -> Part:
    matches = [part for part in parts if part.split in (split, standard_split(split))]
    if not matches:
        raise unknown_name("split", split, dict.fromkeys(part.split for part in parts))
    if len(matches) > 1:
        files = " and ".join(part.path.name for part in matches)
        raise InputError(f"{files} each have the split {split!r}; name one of the files")
    return matches[0]
