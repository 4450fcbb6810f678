"""Reads HICO-DET (Chao et al., 2018) in the JSON that PPDM and QPIC made of it.

The files are trainval_hico.json, which is the split "train", and test_hico.json. Images are looked
for in images/train2015/ and images/test2015/, beside the files or a folder above them. Boxes fit
the stored pixels.

No file has names. COCO's classes and HICO-DET's 117 verbs, "no_interaction" among them, apply if
the name of the file or of its first image has "hico" in it. Other sets in this layout, such as
V-COCO and HOI-A, keep their numbers, although --classes can name their classes.
"""

from collections.abc import Iterator
from typing import Any

from sgg_d2.data.findings import Suspicious
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.scene import NameOf, Scene, new_scene
from sgg_d2.errors import located
from sgg_d2.utils import checks

# fmt: off
_CLASS_NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange",
    "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant",
    "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)
# They are numbered from 1.
VERBS = (
    "adjust", "assemble", "block", "blow", "board", "break", "brush_with", "buy", "carry", "catch",
    "chase", "check", "clean", "control", "cook", "cut", "cut_with", "direct", "drag", "dribble",
    "drink_with", "drive", "dry", "eat", "eat_at", "exit", "feed", "fill", "flip", "flush", "fly",
    "greet", "grind", "groom", "herd", "hit", "hold", "hop_on", "hose", "hug", "hunt", "inspect",
    "install", "jump", "kick", "kiss", "lasso", "launch", "lick", "lie_on", "lift", "light", "load",
    "lose", "make", "milk", "move", "no_interaction", "open", "operate", "pack", "paint", "park",
    "pay", "peel", "pet", "pick", "pick_up", "point", "pour", "pull", "push", "race", "read",
    "release", "repair", "ride", "row", "run", "sail", "scratch", "serve", "set", "shear", "sign",
    "sip", "sit_at", "sit_on", "slide", "smell", "spin", "squeeze", "stab", "stand_on",
    "stand_under", "stick", "stir", "stop_at", "straddle", "swing", "tag", "talk_on", "teach",
    "text_on", "throw", "tie", "toast", "train", "turn", "type_on", "walk", "wash", "watch", "wave",
    "wear", "wield", "zip",
)
# fmt: on
_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = [number for number in range(1, 91) if number not in _UNUSED_COCO_IDS]
CLASSES = dict(zip(_COCO_IDS, _CLASS_NAMES, strict=True))

_RECORD_KEYS = ("file_name", "img_id", "width", "height", "annotations", "hoi_annotation")
_OBJECT_KEYS = ("bbox", "category_id", "score")
_RELATION_KEYS = ("subject_id", "object_id", "category_id", "hoi_category_id", "score")


def _recognizes(file: Candidate) -> bool:
    is_named_so = "hico" in file.path.name.lower() and file.has_key(2, "annotations")
    return file.has_key(2, "hoi_annotation") or (is_named_so and file.has_key(2, "file_name"))


def _read(reading: Reading) -> Iterator[Scene]:
    names = None
    for number, record in read_entries(reading.path):
        place = f"{reading.path}, record {number}"
        with located(place):
            checks.as_mapping(record, "the record", "file_name", "annotations")
            reading.findings.note_keys("record", record, _RECORD_KEYS, place)
            file_name = checks.as_text(record["file_name"], "'file_name'")
            class_name, verb_name = names = names or _choose_names(reading, file_name)
            scene = new_scene(f"{place} ({file_name})", number, file_name, exif=False)
            scene.state_size(record)
            _add_objects(scene, record["annotations"], class_name, reading)
            _add_relations(scene, record.get("hoi_annotation") or [], verb_name, reading)
        yield scene


def _choose_names(reading: Reading, first_image: str) -> tuple[NameOf, NameOf]:
    """Returns the functions that name a class's number and a verb's."""

    def as_digits(stored: Any, what: str) -> str:
        return str(checks.as_integer(stored, what))

    is_hico = "hico" in f"{reading.path.name} {first_image}".lower()
    class_name: NameOf = as_digits
    if reading.class_names:
        class_name = reading.classes.declare_ids(reading.class_names, "the list of classes")
    elif is_hico:
        class_name = reading.classes.declare_ids(CLASSES, "COCO, with gaps,")
    if is_hico:
        return class_name, reading.predicates.declare(VERBS, "HICO-DET", first_index=1)
    hint = f"{reading.path}; if it has HICO-DET's numbers, put 'hico' in its name"
    reading.findings.note(Suspicious.MISSING_NAMES, hint)
    return class_name, as_digits


def _add_objects(scene: Scene, objects: Any, class_name: NameOf, reading: Reading) -> None:
    for position, item in enumerate(checks.as_list(objects, "'annotations'")):
        with located(f"object {position}"):
            checks.as_mapping(item, "the object", "bbox", "category_id")
            reading.findings.note_keys("object", item, _OBJECT_KEYS, scene.place)
            box = checks.as_box(item["bbox"], "'bbox'")  # Corners, unlike COCO's.
            label = class_name(item["category_id"], "'category_id'")
            scene.add_object(position, box, label, score=checks.as_score(item.get("score")))


def _add_relations(scene: Scene, relations: Any, verb_name: NameOf, reading: Reading) -> None:
    for position, item in enumerate(checks.as_list(relations, "'hoi_annotation'")):
        with located(f"relation {position}"):
            checks.as_mapping(item, "the relation", "subject_id", "object_id", "category_id")
            reading.findings.note_keys("relation", item, _RELATION_KEYS, scene.place)
            # The published files have ends past the list, which the scene drops and counts.
            scene.add_relation(
                checks.as_integer(item["subject_id"], "'subject_id'"),
                verb_name(item["category_id"], "'category_id'"),
                checks.as_integer(item["object_id"], "'object_id'"),
                checks.as_score(item.get("score")),
            )


FORMAT = Format(
    "HICO-DET",
    _recognizes,
    _read,
    image_folders=tuple(
        f"{root}{folder}"
        for root in ("../images/", "images/", "")
        for folder in ("{split}2015", "train2015", "test2015", "{split}", ".")
    ),
    splits=lambda path: ["train"] if "trainval" in path.stem.lower() else [],
    takes_class_names=True,
)
