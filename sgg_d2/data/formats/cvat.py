"""Reads the XML that CVAT exports as "CVAT for images 1.1" and "CVAT for video 1.1".

The file is annotations.xml, and a project's subsets are its splits. Images are looked for in
images/ and images/SUBSET/, and beside the file.

- Polygons, masks, ellipses, cuboids and turned boxes become the upright boxes around them. Points,
  lines, skeletons and tags are dropped and counted.
- Groups, attributes and track ids pass through as keys of the object.
- Tracks go on a video that the user has named, or else on the exported frame_N images, or else on
  the video beside the file. Of a video, only the frames with a box get a record, and nothing is
  interpolated.
- The tracks of a project with several tasks are refused, so export each task by itself.
"""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

from sgg_d2.data.findings import Dropped, Suspicious, SuspiciousKind
from sgg_d2.data.formats.base import Candidate, Format, Reading, standard_split
from sgg_d2.data.formats.folders import list_folder
from sgg_d2.data.formats.scene import Box, Scene, new_scene
from sgg_d2.data.formats.shapes import Point, enclosing_box, turned_box
from sgg_d2.data.formats.xml_stream import read_elements, root_tag, text_of
from sgg_d2.data.videos import VIDEO_SUFFIXES
from sgg_d2.errors import InputError, check_limit, located
from sgg_d2.utils import checks

MAX_SUBSETS = 100  # Each takes a pass over the file.

_MOST_SUBSET_LETTERS = 63  # It is the name of a folder too.
_CUBOID_CORNERS = [corner + face for face in "12" for corner in ("tl", "bl", "tr", "br")]
# The shapes that enclose something, with the attributes that place them.
_GEOMETRY = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "cuboid": tuple(axis + corner for corner in _CUBOID_CORNERS for axis in "xy"),
    "polygon": ("points",),
}
_LEFT_OUT = {
    "tag": Dropped.IMAGE_TAG,
    **dict.fromkeys(("points", "polyline", "skeleton"), Dropped.NOT_A_BOX),
}
_IMAGE_KEYS = ("id", "name", "width", "height", "subset", "task_id")
_TRACK_KEYS = ("id", "label", "source", "group_id", "subset", "task_id")
_SHAPE_KEYS = {
    *("label", "source", "occluded", "z_order", "group_id", "rotation", "score", "rle"),
    *("frame", "outside", "keyframe", *chain(*_GEOMETRY.values())),
}
_FRAME_NAME = re.compile(r"frame_(\d{6,12})(\.\w+)?")


class Doubt(SuspiciousKind):
    GAP_IN_TRACK = "gaps within tracks, whose frames get no box"


@dataclass
class _Task:
    """What the file's <meta> says. Each field has a default, since other tools leave it out.

    Attributes:
        is_video: whether a video was annotated, as opposed to images. None if it is not said.
        video: the name of the video's file.
        size: the video's "width" and "height".
        step: how far apart the annotated frames are.
        is_one_of_several: whether the file is a project with several tasks.
        labels: the declared labels that can have a box.
    """

    is_video: bool | None = None
    video: str = ""
    size: dict[str, str] = field(default_factory=dict)
    step: int = 1
    is_one_of_several: bool = False
    labels: list[str] = field(default_factory=list)

    @classmethod
    def from_meta(cls, meta: Element) -> "_Task":
        mode = text_of(meta, ".//mode")
        step = re.search(r"step\s*=\s*(\d{1,9})", text_of(meta, ".//frame_filter"))
        # The points of a skeleton are labels too, with the skeleton as their parent.
        labels = [
            text_of(label, "name")
            for label in meta.iterfind(".//labels/label")
            if text_of(label, "type") not in _LEFT_OUT and not text_of(label, "parent")
        ]
        return cls(
            mode == "interpolation" if mode else None,
            text_of(meta, ".//source"),
            {side.tag: side.text or "" for side in meta.iterfind(".//original_size/*")},
            int(step[1]) if step else 1,
            len(meta.findall(".//task")) > 1,
            list(filter(None, labels)),
        )


def _recognizes(file: Candidate) -> bool:
    tag = root_tag(file.path)
    is_broken = tag is None and file.path.name == "annotations.xml"
    return tag == "annotations" or is_broken


def _split(element: Element) -> str:
    return standard_split(element.get("subset", "").strip().lower()) or "default"


def _splits(path: Path) -> list[str]:
    """Lists a project's subsets. A task's file has none, and is not read past its first image."""
    splits: dict[str, None] = {}
    for line, element in read_elements(path):
        if element.tag in ("image", "track"):
            if not splits and "subset" not in element.attrib:
                break
            splits[_split(element)] = None
            with located(f"{path}, line {line}"):
                check_limit(len(_split(element)), _MOST_SUBSET_LETTERS, "letters in its 'subset'")
                check_limit(len(splits), MAX_SUBSETS, "or more subsets")
    return [] if list(splits) == ["default"] else list(splits)


class _Reader:
    """Reads one split. Images are streamed, but the frames of tracks wait for the file's end."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.task = reading, _Task()
        self.declared: set[str] = set()
        self.frames: dict[int, Scene] = {}
        self.image_ids = count()
        self.videos = [f for f in reading.image_files if f.suffix.lower() in VIDEO_SUFFIXES]

    def scenes(self) -> Iterator[Scene]:
        for line, element in read_elements(self.reading.path):
            place, scene = f"{self.reading.path}, line {line}", None
            with located(place):
                if element.tag == "meta":
                    self.task = _Task.from_meta(element)
                    self.declare(self.task.labels)
                elif element.tag not in ("image", "track", "tag"):
                    self.reading.findings.note_keys("file", [element.tag], ["version"], place)
                elif self.reading.split not in (None, _split(element)):
                    continue
                elif element.tag == "image":
                    scene = self.read_image(element, place)
                elif element.tag == "track":
                    self.read_track(element, place)
                else:
                    self.reading.findings.note(Dropped.IMAGE_TAG, place)
            if scene:
                yield scene
        self.add_empty_frames()
        yield from (self.frames[number] for number in sorted(self.frames))

    def declare(self, labels: list[str]) -> None:
        self.reading.classes.declare(labels, self.reading.path)
        self.declared.update(labels)

    def read_image(self, image: Element, place: str) -> Scene:
        self.reading.findings.note_keys("image", image.attrib, _IMAGE_KEYS, place)
        name = checks.as_text(_attribute(image, "name"), "the image's 'name'")
        frame = _FRAME_NAME.fullmatch(name)
        if frame and self.task.is_video and not self.task.is_one_of_several:
            scene = self.new_frame(int(frame[1]), image, place)
        else:
            scene = self.new_image(name, image, place)
        scene.state_size(_known_size(image.attrib))
        for number, shape in enumerate(image):
            with located(f"shape {number}"):
                self.add_shape(scene, shape, shape, place)
        return scene

    def read_track(self, track: Element, place: str) -> None:
        if self.task.is_one_of_several:
            raise InputError(
                "has tracks of a project, which do not say plainly which frame of which video "
                'they are on; export each task by itself, or the project as "CVAT for images"'
            )
        self.reading.findings.note_keys("track", track.attrib, _TRACK_KEYS, place)
        is_visible = {}
        for shape in track:
            number = checks.as_integer(_attribute(shape, "frame"), "'frame'", 0)
            with located(f"frame {number}"):
                is_visible[number] = not _switch(shape, "outside")
                if is_visible[number]:
                    if number not in self.frames:
                        self.frames[number] = self.new_frame(number, track, place)
                    self.add_shape(self.frames[number], shape, track, place)
        # CVAT writes the boxes between key frames too, so none are interpolated here.
        neighbours = pairwise(sorted(is_visible))
        gaps = sum(is_visible[a] and b - a > self.task.step for a, b in neighbours)
        self.reading.findings.note(Doubt.GAP_IN_TRACK, place, gaps)

    def new_image(self, name: str, element: Element, place: str) -> Scene:
        """Starts the scene of an image, which a project keeps in the folder of its subset."""
        # The frames of a video are named without a suffix.
        name += ".PNG" if _FRAME_NAME.fullmatch(name) and "." not in name else ""
        subset = element.get("subset") or "default"
        names = [name] if subset == "default" else [f"{subset}/{name}", name]
        found = next(filter(os.path.isfile, map(self.reading.find_image, names)), None)
        scene = new_scene(place, next(self.image_ids), found or names[0], exif=True)
        scene.is_found = found is not None
        return scene

    def new_frame(self, number: int, element: Element, place: str) -> Scene:
        """Starts the scene of a frame: in a video that the user named, or exported, or beside."""
        place = f"{place} (frame {number})"
        scene = self.new_image(f"frame_{number:06d}", element, place)
        scene.state_size(_known_size(self.task.size))
        video = PureWindowsPath(self.task.video).name
        if self.videos and (video or len(self.videos) == 1):
            scene.graph.file_name, scene.graph.frame = video or str(self.videos[0]), number
            scene.is_found = not video
        elif scene.is_found:
            pass
        elif self.task.is_video is False:
            raise InputError(
                'has tracks on images, which it does not name; export it as "CVAT for images"'
            )
        elif video and os.path.isfile(path := self.reading.find_image(video)):
            scene.graph.file_name, scene.graph.frame, scene.is_found = path, number, True
        return scene

    def add_empty_frames(self) -> None:
        """Gives a scene to each exported frame that no track is on."""
        exported = (s for s in self.frames.values() if s.is_found and s.graph.frame is None)
        if (example := next(exported, None)) is None:
            return
        for file in list_folder(Path(example.file_name).parent)[1]:
            if (match := _FRAME_NAME.fullmatch(file.name)) and int(match[1]) not in self.frames:
                place = f"{self.reading.path} (frame {int(match[1])})"
                scene = new_scene(place, next(self.image_ids), str(file), exif=True)
                scene.is_found = True
                self.frames[int(match[1])] = scene

    def add_shape(self, scene: Scene, shape: Element, owner: Element, place: str) -> None:
        """Adds a shape's box. `owner` has its label and group: its track, or the shape itself."""
        if shape.tag in _LEFT_OUT:
            scene.notes.append(_LEFT_OUT[shape.tag])
            return
        if shape.tag not in _GEOMETRY:
            self.reading.findings.note_keys("image or track", [shape.tag], (), place)
            return
        self.reading.findings.note_keys("shape", shape.attrib, _SHAPE_KEYS, place)
        label = _attribute(owner, "label").strip()
        if label and self.declared and label not in self.declared:
            self.declare([label])
        degrees = checks.as_number(shape.get("rotation") or 0, "'rotation'") % 360
        if shape.tag != "box" or degrees:
            scene.notes.append(Suspicious.ENCLOSED_SHAPE)
        score = checks.as_number(shape.get("score"), "'score'") if shape.get("score") else None
        box, extras = _box(shape, degrees), _extras(shape, owner)
        scene.add_object(len(scene.positions), box, label, score=score, extras=extras)


def _box(shape: Element, degrees: float) -> Box:
    """Returns the upright box around a shape that is turned by `degrees` about its centre."""
    if shape.tag == "polygon":
        pairs = _attribute(shape, "points").split(";")
        return enclosing_box(_point(pair) for pair in pairs if pair.strip())
    numbers = [checks.as_number(_attribute(shape, key), repr(key)) for key in _GEOMETRY[shape.tag]]
    if shape.tag == "cuboid":
        return enclosing_box(zip(numbers[::2], numbers[1::2], strict=True))
    if shape.tag == "box":
        box = checks.as_box(numbers, "the box")
        return turned_box(box, degrees) if degrees else box
    x, y, across, down = numbers
    if shape.tag == "mask":
        return checks.as_box((x, y, x + across, y + down), "the mask's box")
    # A turned ellipse reaches less far than the turned box around it.
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    reach_x = round(math.hypot(across * cos, down * sin), 6)
    reach_y = round(math.hypot(across * sin, down * cos), 6)
    return enclosing_box([(x - reach_x, y - reach_y), (x + reach_x, y + reach_y)])


def _point(pair: str) -> Point:
    x, y = checks.as_tuple(pair.split(","), "each point", 2)
    return checks.as_number(x, "each point's x"), checks.as_number(y, "each point's y")


def _extras(shape: Element, owner: Element) -> dict[str, Any]:
    """Returns what users attach to a shape, such as the groups that stand in for relations."""
    extras: dict[str, Any] = {}
    if owner is not shape:
        extras["track_id"] = checks.as_integer(_attribute(owner, "id"), "the track's 'id'")
    if group := checks.as_integer(owner.get("group_id") or 0, "'group_id'"):
        extras["group_id"] = group
    if _switch(shape, "occluded"):
        extras["occluded"] = True
    if attributes := {a.get("name", ""): a.text or "" for a in shape.findall("attribute")}:
        extras["attributes"] = attributes
    return extras


def _attribute(element: Element, key: str) -> str:
    if key not in element.attrib:
        raise InputError(f"<{element.tag}> has no {key!r}")
    return element.attrib[key]


def _switch(element: Element, key: str) -> bool:
    text = element.get(key, "").strip().lower()
    return text == "true" or (text not in ("", "false") and checks.as_switch(text, repr(key)))


def _known_size(sides: dict[str, str]) -> dict[str, str]:
    return {side: text for side, text in sides.items() if text.strip() not in ("", "0")}


FORMAT = Format(
    "CVAT XML",
    _recognizes,
    lambda reading: _Reader(reading).scenes(),
    image_folders=(
        "images",
        ".",
        "images/default",
        "images/{split}",
        "../images/{split}",
        "../images",
        "..",
    ),
    guesses_suffix=True,
    splits=_splits,
)
