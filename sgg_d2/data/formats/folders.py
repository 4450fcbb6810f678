"""Serves the formats that have a file for each image: finds their splits, files and images."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PureWindowsPath

from sgg_d2.data.findings import SuspiciousKind
from sgg_d2.data.formats.base import SPLITS, Part, Reading, standard_split
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.data.images import IMAGE_SUFFIXES

_SPLIT_FOLDER = re.compile(r"(?:obj_)?([a-z]+)(?:_data|_?set|[\d_-]*)")
_ANNOTATION_FOLDER = re.compile(r"annotations?|anns?|labels?|xmls?|jsons?")
_IMAGE_FOLDERS = ("images", "JPEGImages", "Images", "imgs", "img")
# Where the images are, seen from a folder of annotations: there, or in a folder parallel to it.
IMAGE_FOLDERS = (
    ".",
    "{split}",
    *(f"{start}{name}" for start in ("", "../") for name in _IMAGE_FOLDERS),
    *(f"{start}{name}/{{split}}" for start in ("", "../../") for name in _IMAGE_FOLDERS),
    "{split}/images",
    "..",
)


class Doubt(SuspiciousKind):
    TWO_IMAGES = "annotation files that name one image, and are named after another"


def split_of_folder(folder: Path) -> str | None:
    """Returns the split that a folder's name means, such as "val" for "Valid" or "val2017"."""
    match = _SPLIT_FOLDER.fullmatch(folder.name.lower())
    return split if match and (split := standard_split(match[1])) in SPLITS else None


def is_annotation_folder(folder: Path) -> bool:
    """Returns whether a folder has a name such as "Annotations" or "labels"."""
    return _ANNOTATION_FOLDER.fullmatch(folder.name.lower()) is not None


def is_image_folder(folder: Path) -> bool:
    """Returns whether a folder has a name such as "images" or "JPEGImages"."""
    return folder.name in _IMAGE_FOLDERS


def split_at(folder: Path) -> str | None:
    """Returns the split of the files in a folder such as val/, val/labels/ or val/images/."""
    folder = Path(os.path.abspath(folder))
    is_inner = is_annotation_folder(folder) or is_image_folder(folder)
    return split_of_folder(folder.parent if is_inner else folder)


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the subfolders and the files of a folder, sorted, without the hidden ones."""
    _, subfolders, files = next(os.walk(folder), ("", [], []))
    return _visible(folder, subfolders), _visible(folder, files)


def files_below(
    folder: Path, suffixes: Collection[str], *, without_splits: bool = False
) -> Iterator[Path]:
    """Yields the files that have one of some suffixes, at any depth of a folder, in order.

    Args:
        folder: where to start. A file stands for itself.
        suffixes: in lower case, with their dots.
        without_splits: whether to pass over the subfolders of `folder` that are splits.
    """
    if folder.is_file():
        yield folder
    waiting, seen = [folder], set()
    while waiting:
        current = waiting.pop()
        if (real := os.path.realpath(current)) in seen:  # Links can lead in a circle.
            continue
        seen.add(real)
        subfolders, files = list_folder(current)
        yield from (file for file in files if file.suffix.lower() in suffixes and file.is_file())
        if without_splits and current == folder:
            subfolders = [sub for sub in subfolders if not split_of_folder(sub)]
        waiting += reversed(subfolders)


def find_splits(path: Path, suffix: str, is_ours: Callable[[Path], bool]) -> list[Part]:
    """Returns a part for each split of a folder, or nothing if it has no file of a format.

    The files may be in the folder itself, in ANNOTATIONS/, SPLIT/, SPLIT/ANNOTATIONS/ or
    ANNOTATIONS/SPLIT/, or among the images, and in subfolders of those.
    Read a part `without_splits`.

    Args:
        path: the folder, or one file.
        suffix: that of the format's files.
        is_ours: says whether a file with that suffix is in the format.
    """
    if not path.is_dir():
        is_one = path.suffix.lower() == suffix and path.is_file() and is_ours(path)
        return [Part(path, split_at(path.parent) or path.stem)] if is_one else []

    def holds_any(folder: Path) -> bool:
        return any(map(is_ours, files_below(folder, [suffix], without_splits=True)))

    def search(folder: Path, depth: int) -> list[Path]:
        subfolders, files = list_folder(folder)
        splits = [sub for sub in subfolders if split_of_folder(sub) and depth < 3]
        found = [place for sub in splits for place in search(sub, depth + 1)]
        if any(is_ours(file) for file in files if file.suffix.lower() == suffix and file.is_file()):
            return [folder, *found]
        for sub in (
            *filter(is_annotation_folder, subfolders),
            *filter(is_image_folder, subfolders),
        ):
            if depth < 3 and (inner := search(sub, depth + 1)):
                return inner + found
        # Any folder has some annotations somewhere below it, so this one must look the part.
        is_likely = found or split_of_folder(folder) or is_annotation_folder(folder)
        return [folder, *found] if is_likely and holds_any(folder) else found

    folders = search(path, 0)
    names = [split_at(folder) or Path(os.path.abspath(folder)).name for folder in folders]
    uses = Counter(names)
    return [
        Part(folder, name if uses[name] == 1 else "_".join(folder.relative_to(path).parts) or name)
        for folder, name in zip(folders, names, strict=True)
    ]


def _visible(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / name for name in sorted(names) if not name.startswith((".", "__MACOSX"))]


class ImagePairing:
    """Starts the scenes of annotation files, whose images may have been renamed or moved.

    Args:
        reading: the folder, or the one file, that is read.
        trusts_stated_name: whether the name within a file counts for more than the file's own.
    """

    def __init__(self, reading: Reading, *, trusts_stated_name: bool) -> None:
        self._reading, self._trusts_stated_name = reading, trusts_stated_name
        self._folder = reading.path if reading.path.is_dir() else reading.path.parent
        self._suffixes = {file.stem: file.suffix for file in reading.image_files}

    def new_scene(self, file: Path, image_id: int, stated: str) -> Scene:
        """Returns an empty scene for `file`, which calls its image `stated`, or "" if nothing."""
        names = self._names(file, stated)
        found = next(filter(os.path.isfile, map(self._reading.find_image, names)), None)
        scene = new_scene(str(file), image_id, found or names[0], exif=True)
        if found:
            scene.is_found, image = True, Path(found)
            rivals = (Path(name) for name in names if Path(name).stem != image.stem)
            if any(os.path.isfile(image.parent / rival.name) for rival in rivals):
                scene.notes.append(Doubt.TWO_IMAGES)
        return scene

    def _names(self, file: Path, stated: str) -> list[str]:
        """Lists what the image may be called, best first. A suffix is guessed where none is."""
        subfolder, path = file.parent.relative_to(self._folder), PureWindowsPath(stated)
        suffix = path.suffix if is_image(stated) else ".jpg"
        namesakes, meant = [subfolder / self._with_suffix(file.stem, suffix)], []
        if path.name:
            name = self._with_suffix(path.name, suffix)
            whole, beside = subfolder / path.parent.as_posix() / name, subfolder / name
            # A path that leads nowhere from here is of the machine on which the boxes were drawn.
            is_whole = os.path.isfile(self._folder / whole) or not path.anchor
            meant = [whole, beside] if is_whole else [beside, Path(path.parent.as_posix(), name)]
        names = meant + namesakes if self._trusts_stated_name else namesakes + meant
        return list(dict.fromkeys(map(str, names)))

    def _with_suffix(self, name: str, suffix: str) -> str:
        return name if is_image(name) else name + self._suffixes.get(name, suffix)


def is_image(name: str | Path) -> bool:
    """Returns whether a name ends as an image's does."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES
