"""Reads the boxes and relations of the Panoptic Scene Graph data set (Yang et al., 2022).

The file is psg.json. Its "test_image_ids" are the split "test", and all other images are "train".
Things and stuff are both classes, and no mask is read. The images are COCO's, and are looked for in
coco/, ../coco/ and images/, and beside the file.
"""

from collections.abc import Iterator
from typing import Any

from sgg_d2.data.annotations import XYWH_ABS, XYXY_ABS
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.json_stream import read_lists, read_members
from sgg_d2.data.formats.scene import NameOf, Scene, box_from_size, new_scene
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks

_HEADER = ("thing_classes", "stuff_classes", "predicate_classes", "test_image_ids")
_BOX_READERS = {XYXY_ABS: checks.as_box, XYWH_ABS: box_from_size}


def _recognizes(file: Candidate) -> bool:
    return file.has_key(1, *_HEADER) or (file.has_key(1, "data") and file.has_key(3, "relations"))


def _read(reading: Reading) -> Iterator[Scene]:
    path = reading.path
    header = read_lists(path, *_HEADER)
    class_name = reading.classes.declare(header["thing_classes"] + header["stuff_classes"], path)
    predicate_name = reading.predicates.declare(header["predicate_classes"], path)
    with located(path):
        test_ids = {checks.as_id(key, "a test image's id") for key in header["test_image_ids"]}
    for _, number, record in read_members(path, ["data"]):
        place = f"{path}, record {number}"
        with located(place):
            checks.as_mapping(record, "the record", "image_id", "file_name", "annotations")
            image_id = checks.as_id(record["image_id"], "'image_id'")
            if (image_id in test_ids) != (reading.split == "test"):
                continue
            file_name = checks.as_text(record["file_name"], "'file_name'")
            scene = new_scene(f"{place} (image {image_id})", image_id, file_name, exif=True)
            scene.state_size(record)
            num_objects = _add_objects(scene, record, class_name)
            scene.add_rows(record.get("relations") or [], range(num_objects), predicate_name)
        yield scene


def _add_objects(scene: Scene, record: dict[str, Any], class_name: NameOf) -> int:
    objects = checks.as_list(record["annotations"], "'annotations'")
    segments = checks.as_list(record.get("segments_info") or [{}] * len(objects), "'segments_info'")
    if len(segments) != len(objects):
        raise InputError(f"has {len(objects)} annotations but {len(segments)} segments")
    for position, (item, segment) in enumerate(zip(objects, segments, strict=True)):
        with located(f"object {position}"):
            checks.as_mapping(item, "the annotation", "bbox", "category_id")
            mode = checks.as_index(item.get("bbox_mode", 0), "'bbox_mode'", 2, "supported modes")
            crowd = checks.as_mapping(segment, "the segment").get("iscrowd")
            scene.add_object(
                position,
                _BOX_READERS[mode](item["bbox"], "'bbox'"),
                class_name(item["category_id"], "'category_id'"),
                checks.as_switch(crowd, "'iscrowd'"),
            )
    return len(objects)


FORMAT = Format(
    "PSG",
    _recognizes,
    _read,
    image_folders=("coco", "../coco", ".", "images"),
    splits=lambda path: ("train", "test"),
    alternatives=("psg.json",),
)
