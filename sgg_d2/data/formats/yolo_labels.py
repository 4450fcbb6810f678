"""Reads a folder of YOLO label files by itself, such as the predictions that a detector saved.

The class names come from a classes.txt, a *.names or a data.yaml, in or above that folder. Images
are looked for beside the labels and in the parallel images/. `yolo_rows` reads the rows.

STEM_N.txt is frame N of the video STEM, counted from 1 unless there is a STEM_0.txt. So have
ultralytics save a video's labels with vid_stride=1.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sgg_d2.data.findings import Dropped, SuspiciousKind
from sgg_d2.data.formats.base import Format, Part, Reading
from sgg_d2.data.formats.folders import (
    files_below,
    find_splits,
    is_annotation_folder,
    list_folder,
    split_at,
)
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.data.formats.yolo_rows import RowReader, has_rows
from sgg_d2.data.formats.yolo_settings import declare_classes, find_settings, is_names_file
from sgg_d2.data.images import IMAGE_SUFFIXES
from sgg_d2.data.videos import VIDEO_SUFFIXES
from sgg_d2.errors import InputError

_FRAME = re.compile(r"(.+)_([0-9]{1,9})")


class Doubt(SuspiciousKind):
    PICTURES_OF_A_RUN = (
        "folders of images above their labels, which is also where a run saves its pictures with "
        "the boxes drawn in; if these are such, name the originals' folder"
    )


# An image or a video, the number of a video's frame, and the label file if there is one.
Labelled = tuple[Path, int | None, Path | None]


def is_label_file(file: Path) -> bool:
    """Returns whether a .txt file has YOLO's rows, or is where only such files are kept."""
    if has_rows(file):
        return True
    is_other = is_names_file(file) or file.name.lower().startswith("readme")
    return not is_other and any(folder.name == "labels" for folder in file.absolute().parents[:2])


def parallel_folders(folder: Path, old: Iterable[str], new: Iterable[str]) -> list[Path]:
    """Returns a path with the last of its `old` folders replaced by each of the `new` ones."""
    for parts in (folder.parts, Path(os.path.abspath(folder)).parts):
        if places := [at for at, part in enumerate(parts) if part in old]:
            return [Path(*parts[: places[-1]], name, *parts[places[-1] + 1 :]) for name in new]
    return []


def pair_labels(reading: Reading, path: Path, shared_by: str | None) -> list[Labelled]:
    """Pairs the label files of a folder with their images, and notes those that have none.

    Args:
        reading: has the images that the user named, if any.
        path: the folder, or a single file.
        shared_by: its split, if there are others that must not get the same images.
    """
    folder = path if path.is_dir() else path.parent
    labels = {
        file.relative_to(folder).with_suffix("").parts: file
        for file in files_below(path, [".txt"], without_splits=True)
    }
    media, has_only_ours = _find_media(reading, folder, labels, shared_by)
    images = [file for file in media if file.suffix.lower() not in VIDEO_SUFFIXES]
    videos = [file for file in media if file.suffix.lower() in VIDEO_SUFFIXES]
    found = _take_for_images(labels, images)
    pairs: list[Labelled] = [
        (image, None, found.get(image))
        for image in images
        if image in found or (has_only_ours and path.is_dir())
    ]
    pairs += _take_for_videos(labels, videos)
    left = [file for file in labels.values() if _has_labels(reading, file)]
    if not media:
        usual = reading.images or [*parallel_folders(folder, ["labels"], ["images"]), folder][0]
        return [(usual / file.relative_to(folder).with_suffix(".jpg"), None, file) for file in left]
    if left and not any(label for *_, label in pairs) and not reading.image_files:
        raise InputError(
            f"{path}: none of its label files, such as {left[0].name}, is named after an image, "
            f"such as {media[0]}; name the folder of the images that they were made for"
        )
    for file in left:
        reading.findings.note(Dropped.ANNOTATION_WITHOUT_IMAGE, file)
    return pairs


def _has_labels(reading: Reading, file: Path) -> bool:
    """Returns whether a text file has labels. Any other, but for the usual ones, is noted."""
    if is_label_file(file):
        return True
    if not is_names_file(file) and not file.name.lower().startswith("readme"):
        reading.findings.note(Dropped.OTHER_FILE, file, os.path.getsize(file) > 0)
    return False


def _find_media(
    reading: Reading, folder: Path, labels: Iterable[tuple[str, ...]], shared_by: str | None
) -> tuple[list[Path], bool]:
    """Returns the images and videos that the labels may be of, and whether all are this split's."""
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    if reading.image_files or reading.images:
        media = list(dict.fromkeys(reading.image_files))
        media = media or list(files_below(reading.images or folder, suffixes))
        split = shared_by or (None if reading.image_files else split_at(folder))
        splits = {parent: split_at(parent) for parent in {file.parent for file in media}}
        if split and (ours := [file for file in media if splits[file.parent] == split]):
            return ours, True
        return [file for file in media if not (shared_by and splits[file.parent])], not shared_by

    stems = {key[-1] for key in labels}
    stems |= {match[1] for match in map(_FRAME.fullmatch, stems) if match}
    above = folder.parent if folder.name not in ("", "..") else folder / ".."
    usual = [folder, *parallel_folders(folder, ["labels"], ["images", "JPEGImages"])]
    for place in (*usual, *([] if shared_by else [above / "images"])):
        media = list(files_below(place, suffixes, without_splits=True))
        if media and (place != above / "images" or place in usual or _any_named(media, stems)):
            return media, True
    media = [file for file in list_folder(above)[1] if file.suffix.lower() in suffixes]
    if is_annotation_folder(folder) and _any_named(media, stems):
        reading.findings.note(Doubt.PICTURES_OF_A_RUN, above)
        return media, True
    return [], False


def _any_named(files: list[Path], stems: set[str]) -> bool:
    return any(file.stem in stems for file in files)


def _take_for_images(labels: dict[tuple[str, ...], Path], images: list[Path]) -> dict[Path, Path]:
    """Removes from `labels` each file that is named as an image's path ends, and returns those."""
    depth = max(map(len, labels), default=1)
    claims = defaultdict(list)
    for image in images:
        parts = (*Path(os.path.abspath(image)).parent.parts, image.stem)
        endings = (parts[-length:] for length in range(depth, 0, -1))
        if key := next((ending for ending in endings if ending in labels), None):
            claims[key].append(image)
    found: dict[Path, Path] = {}
    for key, rivals in claims.items():
        label = labels.pop(key)
        # Of a.jpg and old/a.jpg, a.txt is the first one's. Two in one folder share it, as in YOLO.
        top = min((image.parent for image in rivals), key=lambda folder: len(folder.parts))
        if others := [image for image in rivals if not image.is_relative_to(top)]:
            raise InputError(
                f"{label}: could be of an image in {top} or of {others[0]}; "
                "name only the images that it was made for"
            )
        found |= {image: label for image in rivals if image.parent == top}
    return found


def _take_for_videos(labels: dict[tuple[str, ...], Path], videos: list[Path]) -> list[Labelled]:
    """Removes from `labels` the STEM_N.txt of each video's frames, and returns them in order."""
    frames = defaultdict(list)
    for key in labels if videos else ():
        if match := _FRAME.fullmatch(key[-1]):
            frames[match[1]].append((int(match[2]), key))
    pairs: list[Labelled] = []
    owners: dict[str, Path] = {}
    for video in videos:
        if not (numbered := sorted(frames.get(video.stem, ()))):
            continue
        if (other := owners.setdefault(video.stem, video)) != video:
            raise InputError(
                f"{video.stem}_{numbered[0][0]}.txt could be of {other} or of {video}; "
                "name only one of them"
            )
        first = min(numbered[0][0], 1)  # ultralytics counts frames from 1, and others from 0.
        pairs += [(video, number - first, labels.pop(key)) for number, key in numbered]
    return pairs


def read_pairs(pairs: list[Labelled], rows: RowReader) -> Iterator[Scene]:
    """Yields the scene of each image. One that has no label file has no objects."""
    for image_id, (image, frame, label) in enumerate(pairs):
        scene = new_scene(str(label or image), image_id, str(image), exif=True)
        scene.graph.frame, scene.is_found = frame, True
        if label:
            rows.add_objects(scene, label)
        yield scene


def _label_folders(path: Path) -> list[Part]:
    parts = find_splits(path, ".txt", is_label_file)
    # A run that found nothing leaves its folder of labels empty.
    for folder in () if parts else (path, path / "labels"):
        if folder.name == "labels" and os.path.isdir(folder):
            subfolders, files = list_folder(folder)
            if not subfolders and all(map(is_names_file, files)):
                return [Part(folder, folder.name)]
    return parts


def _find_parts(path: Path) -> list[Part]:
    is_about_folder = path.is_file() and (
        (is_names_file(path) and not has_rows(path)) or find_settings(path, with_splits=False)
    )
    path = path.parent if is_about_folder else path
    parts = _label_folders(path)
    return [Part(path, part.split, True) for part in parts] if len(parts) > 1 else parts


def _read(reading: Reading) -> Iterator[Scene]:
    path = reading.path
    if reading.split is not None:
        path = next(part.path for part in _label_folders(path) if part.split == reading.split)
    class_name, keypoints = declare_classes(reading, path if path.is_dir() else path.parent, None)
    pairs = pair_labels(reading, path, reading.split)
    files = [label for *_, label in pairs if label]
    return read_pairs(pairs, RowReader(files, class_name, keypoints, are_annotations=False))


FORMAT = Format(
    "YOLO labels",
    lambda file: False,
    _read,
    find_parts=_find_parts,
    takes_class_names=True,
)
