"""The format of the Visual Relationship Detection data set (Lu et al., 2016)."""

from pathlib import Path
from typing import Any

from sgg_d2.data.annotations import Annotations, Record, make_record
from sgg_d2.data.images import read_image_size
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json
from sgg_d2.utils.progress import progress

_IMAGE_FOLDERS = ("images", "sg_dataset/sg_train_images", "sg_dataset/sg_test_images")
_IMAGE_SUFFIXES = (".jpg", ".png", ".gif")


def read_vrd(folder: PathLike, split: str, require_images: bool = True) -> Annotations:
    """Reads a split. Without annotations_val.json, val is every tenth training image."""
    folder = Path(folder)
    if split == "test" or (folder / "annotations_val.json").exists():
        return read_vrd_file(folder / f"annotations_{split}.json", require_images)
    whole = read_vrd_file(folder / "annotations_train.json", require_images)
    by_name = sorted(whole.records, key=lambda record: record["image_id"])
    kept = [record for i, record in enumerate(by_name) if (i % 10 == 0) == (split == "val")]
    return Annotations(kept, whole.vocabulary)


def read_vrd_file(path: PathLike, require_images: bool = True) -> Annotations:
    """Reads one annotation file. The name lists and the images are looked for beside it."""
    folder = Path(path).parent
    content = read_json(path)
    with located(path):
        images = checks.as_mapping(content, "a VRD annotation file")
    classes = _read_names(folder / "objects.json")
    predicates = _read_names(folder / "predicates.json")
    with located(folder):
        vocabulary = Vocabulary(classes, predicates)
    records = []
    for name, relations in progress(images.items(), f"Reading {Path(path).name}", unit="image"):
        with located(f"{path}, image {name}"):
            records.append(_read_record(folder, name, relations, vocabulary, require_images))
    return Annotations(records, vocabulary)


def _read_names(path: Path) -> tuple[str, ...]:
    names = read_json(path)
    with located(path):
        return tuple(checks.as_text(name, "a name") for name in checks.as_list(names, "the file"))


def _read_record(
    folder: Path, name: str, relations: Any, vocabulary: Vocabulary, require_images: bool
) -> Record:
    # The file repeats an object in each of its relations. One box can carry two classes.
    positions: dict[tuple[tuple[float, ...], int], int] = {}
    rows = []
    for number, relation in enumerate(checks.as_list(relations, "the relations")):
        with located(f"relation {number}"):
            checks.as_mapping(relation, "the relation", "subject", "predicate", "object")
            ends = [
                _read_object(relation[role], role, vocabulary) for role in ("subject", "object")
            ]
            predicate = checks.as_index(
                relation["predicate"], "'predicate'", len(vocabulary.predicates), "predicates"
            )
        rows.append([*(positions.setdefault(end, len(positions)) for end in ends), predicate])
    file_name = str(_find_image(folder, name, require_images))
    boxes = [list(box) for box, _ in positions]
    labels = [label for _, label in positions]
    size = read_image_size(file_name, exif=False) if Path(file_name).is_file() else None
    return make_record(file_name, name, size, boxes, labels, rows, exif=False)


def _read_object(item: Any, role: str, vocabulary: Vocabulary) -> tuple[tuple[float, ...], int]:
    checks.as_mapping(item, f"the {role}", "bbox", "category")
    stored = checks.as_list(item["bbox"], f"the {role}'s 'bbox'")  # ymin, ymax, xmin, xmax
    corners = [stored[2], stored[0], stored[3], stored[1]] if len(stored) == 4 else stored
    label = checks.as_index(
        item["category"], f"the {role}'s 'category'", len(vocabulary.classes), "classes"
    )
    return checks.as_box(corners, f"the {role}'s 'bbox'"), label


def _find_image(folder: Path, name: str, required: bool) -> Path:
    # One key of the official file ends in .jpg although its image is a .gif.
    for file_name in (name, *(name.rpartition(".")[0] + suffix for suffix in _IMAGE_SUFFIXES)):
        for images in _IMAGE_FOLDERS:
            if (path := folder / images / file_name).is_file():
                return path
    if not required:
        return folder / "images" / name
    raise InputError(f"the image is in none of {', '.join(_IMAGE_FOLDERS)}")
