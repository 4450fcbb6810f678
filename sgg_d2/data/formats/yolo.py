"""Reads a YOLO data set, whose data.yaml or obj.data says where the images of each split are.

An image's labels are the .txt file of its name, in the labels/ that is parallel to its images/, or
beside it. An image without one has no objects. A path from another machine is found by its ending,
and the script under "download" is never run. Without names, the class numbers stand in, and
--classes names them.

- A row is a class and then, as fractions of the upright image, a box's centre and size, or a
  polygon, which becomes the box around it. Keypoints are dropped. Any but COCO's 17 need their
  "kpt_shape" in a data.yaml.
- A last column of fractions is a score, and one of whole numbers is a track's id. One that is 1
  throughout is a score, with a warning. `yolo_rows` has the details.
- A folder of label files without a data.yaml, such as saved predictions, is read by `yolo_labels`.
  That also reads the labels of videos.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from sgg_d2.data.findings import Dropped, DroppedKind, SuspiciousKind
from sgg_d2.data.formats.base import Format, Part, Reading
from sgg_d2.data.formats.folders import files_below, is_image, list_folder
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.formats.yolo_labels import Labelled, pair_labels, parallel_folders, read_pairs
from sgg_d2.data.formats.yolo_rows import RowReader, has_rows
from sgg_d2.data.formats.yolo_settings import (
    Settings,
    declare_classes,
    find_settings,
    read_settings,
)
from sgg_d2.data.images import IMAGE_SUFFIXES
from sgg_d2.errors import InputError, check_limit, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_lines


class LeftOut(DroppedKind):
    ABSENT_SPLIT = "folders and lists of images that the data set names, but that are not there"
    NOT_AN_IMAGE = "lines in a list of images that name no image"


class Doubt(SuspiciousKind):
    NO_LABELS = "splits without any label file, either in labels/ or beside the images"


def _find_parts(path: Path) -> list[Part]:
    file = find_settings(path, with_splits=True)
    if file is None:
        return []
    settings = read_settings(file)
    entries = [entry for entries in settings.splits.values() for entry in entries]
    if entries and not any(_locate(settings, entry) for entry in entries):
        raise InputError(
            f"{file}: neither images nor labels are at {next(settings.places(entries[0]))}; "
            "set its 'path' to the data set's folder, since nothing is downloaded"
        )
    return [Part(file, split, True) for split, entries in settings.splits.items() if entries]


def _label_folders(folder: Path) -> list[Path]:
    """Lists where the labels of a folder's images may be: in its twin, or in the folder itself."""
    return [*parallel_folders(folder, ["images", "JPEGImages"], ["labels"]), folder]


def _locate(settings: Settings, entry: str) -> Path | None:
    """Returns a split's folder or list. The folder may be absent, if that of its labels is not."""
    for place in settings.places(entry):
        if any(map(os.path.exists, _label_folders(place))):
            return place
    return None


def _label_of(image: Path) -> Path | None:
    files = (folder / f"{image.stem}.txt" for folder in _label_folders(image.parent))
    return next(filter(os.path.isfile, files), None)


def _pairs_of_folder(reading: Reading, folder: Path) -> list[Labelled]:
    images = [] if reading.images else list(files_below(folder, IMAGE_SUFFIXES))
    if not images:  # They are elsewhere, and the labels have to say which they are.
        labels = next(filter(os.path.isdir, [folder / "labels", *_label_folders(folder)]), folder)
        return pair_labels(reading, labels, reading.split)
    pairs: list[Labelled] = [(image, None, _label_of(image)) for image in images]
    used = {label for *_, label in pairs if label}
    for labels in sorted({label.parent for label in used}):
        for file in list_folder(labels)[1]:
            if file not in used and file.suffix.lower() == ".txt" and has_rows(file):
                reading.findings.note(Dropped.ANNOTATION_WITHOUT_IMAGE, file)
    return pairs


def _pairs_of_list(reading: Reading, settings: Settings, file: Path) -> Iterator[Labelled]:
    for number, line in enumerate(read_lines(file), start=1):
        name, place = line.strip().strip('\ufeff"'), f"{file}, line {number}"
        if not is_image(name):
            reading.findings.note(LeftOut.NOT_AN_IMAGE, place, name[:1] not in ("", "#"))
            continue
        with located(place):
            check_limit(len(checks.as_file_name(name, "the image")), 4096, "characters")
        places = settings.places(name, beside=file.parent)
        image = next((path for path in places if os.path.isfile(path) or _label_of(path)), None)
        label = image and _label_of(image)
        if image is None or reading.images or not os.path.isfile(image):
            image = Path(reading.find_image(name))
        yield image, None, label or _label_of(image)


def _read(reading: Reading) -> Iterator[Scene]:
    settings = read_settings(reading.path)
    assert reading.split is not None
    if reading.split == next(iter(settings.splits)):
        settings.note_keys(reading.findings)
    class_name, keypoints = declare_classes(reading, reading.path.parent, settings)
    pairs: list[Labelled] = []
    for entry in settings.splits[reading.split]:
        place = _locate(settings, entry)
        if place is None:  # Roboflow names a test split whether there is one or not.
            reading.findings.note(LeftOut.ABSENT_SPLIT, f"{reading.path}, {entry}")
        elif os.path.isfile(place) and not is_image(place):
            pairs += _pairs_of_list(reading, settings, place)
        else:
            pairs += _pairs_of_folder(reading, place)
    files = [label for *_, label in pairs if label]
    if pairs and not files:
        reading.findings.note(Doubt.NO_LABELS, f"{reading.path}, {reading.split}")
    return read_pairs(pairs, RowReader(files, class_name, keypoints, are_annotations=True))


FORMAT = Format(
    "YOLO",
    lambda file: False,
    _read,
    image_folders=(".", "images/{split}", "{split}/images", "{split}", "images"),
    guesses_suffix=True,
    find_parts=_find_parts,
    takes_class_names=True,
)
