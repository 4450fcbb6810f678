"""Visual Genome's list of images, and which of them may be trained or tested on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sgg_d2.data.formats.json_stream import read_entries, read_members
from sgg_d2.data.formats.vggn import TEST_FLAG, TRAIN_FLAG
from sgg_d2.data.formats.visual_genome import CORRUPT_IMAGE_IDS
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks

_TRAIN_PERCENT = 70


@dataclass
class ListedImage:
    image_id: str
    coco_id: str | None  # Of images that share one, only the first keeps it.
    size: tuple[int, int]
    flag: int | None = None  # TRAIN_FLAG or TEST_FLAG; with any other the image is not used.


def list_images(
    path: Path, vg150: Path | None = None, karpathy: Path | None = None
) -> list[ListedImage]:
    """All of image_data.json, in its order.

    Args:
        vg150: VG-SGG.h5, for its flags. Without it the first 70% are for training, as in that file.
        karpathy: dataset_coco.json, whose validation and test images are not to be trained on.
    """
    images = _read_list(path)
    sound = [image for image in images if image.image_id not in CORRUPT_IMAGE_IDS]
    num_train = len(sound) * _TRAIN_PERCENT // 100
    usual = [TRAIN_FLAG] * num_train + [TEST_FLAG] * (len(sound) - num_train)
    flags = _read_flags(vg150, len(sound)) if vg150 else usual
    held_out = _read_held_out(karpathy) if karpathy else set()
    for image, flag in zip(sound, flags, strict=True):
        image.flag = None if flag == TRAIN_FLAG and image.coco_id in held_out else flag
    return images


def _read_list(path: Path) -> list[ListedImage]:
    images: list[ListedImage] = []
    taken: set[str] = set()
    for number, item in read_entries(path):
        with located(f"{path}, record {number}"):
            checks.as_mapping(item, "the record", "width", "height")
            image_id = checks.as_id(item.get("image_id", item.get("id")), "'image_id'")
            width, height = (checks.as_integer(item[k], repr(k), 1) for k in ("width", "height"))
            coco_id = checks.as_id(item["coco_id"], "'coco_id'") if item.get("coco_id") else None
        if coco_id in taken or image_id in CORRUPT_IMAGE_IDS:
            coco_id = None
        elif coco_id:
            taken.add(coco_id)
        images.append(ListedImage(image_id, coco_id, (width, height)))
    return images


def _read_flags(path: Path, num_images: int) -> list[int]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            flags = np.ravel(file["split"]).tolist()
    except (OSError, KeyError):
        raise InputError(f"{path}: is not an HDF5 file with the table 'split'") from None
    if len(flags) != num_images:
        raise InputError(f"{path}: has {len(flags)} images, but image_data.json has {num_images}")
    return flags


def _read_held_out(path: Path) -> set[str]:
    splits = {}
    for _, number, item in read_members(path, ["images"]):
        with located(f"{path}, images[{number}]"):
            checks.as_mapping(item, "the entry", "cocoid", "split")
            splits[checks.as_id(item["cocoid"], "'cocoid'")] = item["split"]
    if not splits:
        raise InputError(f"{path}: has no 'images'")
    return {coco_id for coco_id, split in splits.items() if split in ("val", "test")}
