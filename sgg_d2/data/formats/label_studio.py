"""Reads Label Studio's full JSON export, the only one of its exports that keeps relations.

The file lists *tasks*, each with an image, the *annotations* that people made of it and the
*predictions* that they were offered. Each of those has a *result*, which `label_studio_results`
reads. The JSON-MIN export is refused.

- A task gives its ground-truth annotation, or else its latest. Skipped and unannotated tasks are
  dropped and counted. If no task has an annotation, the predictions are read, with their scores.
- Rectangles, polygons and ellipses become the upright boxes around them, with their first label.
  Brush masks and key points are dropped. A relation gives a triplet for each of its labels and
  directions.
- No address is ever fetched. An image is looked for by how its address ends: in images/, beside the
  export, or in --images. An upload is also found without its prefix, as yard.png for
  3f9c1a7e-yard.png, if no other upload had that name. The tasks that `data convert` has written
  keep their image's path, and find it again by that.
"""

import base64
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from sgg_d2.data.findings import DroppedKind, SuspiciousKind
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.label_studio_results import Result
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.data.images import IMAGE_SUFFIXES, read_image_size
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils import checks

# The key in a task's "meta" under which our own pre-annotations keep the image's path.
SOURCE_KEY = "source_file"

# fmt: off
_TASK_KEYS = frozenset((
    "id", "data", "annotations", "completions", "predictions", "drafts", "meta", "file_upload",
    "project", "inner_id", "created_at", "updated_at", "updated_by", "total_annotations",
    "cancelled_annotations", "total_predictions", "comment_count", "unresolved_comment_count",
    "last_comment_updated_at", "comment_authors", "comments", "agreement", "is_labeled", "overlap",
    "allow_skip", "state", "precomputed_agreement",
))
# fmt: on
_UPLOAD_PREFIX = re.compile("[0-9a-f]{8}-")
_Task = dict[str, Any]


class DroppedInLabelStudio(DroppedKind):
    """The tasks, and the work on them, that are left out."""

    SKIPPED_TASK = "tasks that their annotators skipped"
    UNANNOTATED_TASK = "tasks that have no annotation yet"
    OTHER_ANNOTATION = "annotations of a task besides its ground truth, or else its latest"
    OTHER_PREDICTION = "predictions besides a task's annotation, or its latest prediction"
    DRAFT = "drafts that were not submitted"


class SuspiciousInLabelStudio(SuspiciousKind):
    """What is doubtful about a task."""

    PREDICTED_TASK = "tasks read from their predictions, since no task has an annotation"
    RESIZED_IMAGE = "images that were labelled at another size, to which the boxes were scaled"
    IMAGE_WITHOUT_PREFIX = "images found only without the prefix that uploading gave their name"


def _recognizes(file: Candidate) -> bool:
    if _is_minimal(file) or _is_one_task(file):
        return True
    # A task's "data" follows its annotations, and may be too far from the start to be seen.
    return file.has_key(2, "annotations", "completions", "predictions") and (
        file.has_key(2, "data") or file.has_key(4, "result")
    )


def _is_minimal(file: Candidate) -> bool:
    """Whether this is the JSON-MIN export, which has the regions' values directly in a task."""
    return (file.has_key(2, "annotation_id") and file.has_key(2, "annotator", "lead_time")) or (
        file.has_key(4, "rectanglelabels", "polygonlabels", "ellipselabels")
        and file.has_key(4, "original_width")
    )


def _is_one_task(file: Candidate) -> bool:
    return file.has_key(1, "annotations", "predictions") and file.has_key(3, "result")


def _tasks(path: Path) -> Iterator[tuple[int, str, _Task]]:
    """Yields the position, the place and the content of each task."""
    is_one_task = _is_one_task(Candidate(path))
    entries = [(0, dict(read_entries(path)))] if is_one_task else read_entries(path)
    for position, (_, task) in enumerate(entries):
        place = f"{path}, record {position}"
        with located(place):
            checks.as_mapping(task, "the task", "data")
            if task.get("id") is not None:
                place += f" (task {checks.as_id(task['id'], 'the id')})"
        yield position, place, task


def _read(reading: Reading) -> Iterator[Scene]:
    if _is_minimal(Candidate(reading.path)):
        raise InputError(
            f"{reading.path}: is Label Studio's JSON-MIN export, which loses the relations; "
            "export the project again as JSON"
        )
    is_annotated, is_labelled = _survey(reading.path)
    findings, images = reading.findings, _Images(reading)
    for position, place, task in _tasks(reading.path):
        with located(place):
            findings.note_keys("task", task, _TASK_KEYS, place)
            annotations, num_skips = _annotations(task)
            predictions = _predictions(task)
            usable = annotations if is_annotated or num_skips else predictions
            drafts = checks.as_list(task.get("drafts") or [], "'drafts'")
            findings.note(DroppedInLabelStudio.DRAFT, place, len(drafts))
            if not usable:
                kinds = DroppedInLabelStudio
                findings.note(kinds.SKIPPED_TASK if num_skips else kinds.UNANNOTATED_TASK, place)
                continue
            findings.note(DroppedInLabelStudio.OTHER_ANNOTATION, place, len(annotations[1:]))
            num_unused = len(predictions) - (not is_annotated)
            findings.note(DroppedInLabelStudio.OTHER_PREDICTION, place, num_unused)
            findings.note(SuspiciousInLabelStudio.PREDICTED_TASK, place, int(not is_annotated))

            result = Result(_best(usable).get("result"))
            result.note_keys(findings, place)
            scene = new_scene(place, position, images.find(task, result, place), exif=True)
            scene.is_found = True
            _set_size(scene, result.size())
            # An annotation that began as a prediction still has its scores, which are stale.
            result.add_to(scene, with_scores=not is_annotated, needs_labels=is_labelled)
        yield scene


def _survey(path: Path) -> tuple[bool, bool]:
    """Returns whether any task is annotated, and whether the project gives its regions labels."""
    is_annotated = is_labelled = is_predicted = False
    for _, place, task in _tasks(path):
        with located(place):
            annotations, predictions = _annotations(task)[0], _predictions(task)
            is_annotated |= bool(annotations)
            is_predicted |= bool(predictions)
            if not is_labelled and (usable := annotations or predictions):
                is_labelled = Result(_best(usable).get("result")).has_labels()
        if is_annotated and is_labelled:
            break
    if not (is_annotated or is_predicted):
        raise InputError(
            f"{path}: no task has an annotation or a prediction; submit some, and export again"
        )
    return is_annotated, is_labelled


def _annotations(task: _Task) -> tuple[list[dict[str, Any]], int]:
    """Returns a task's annotations, and how often it was skipped. Version 0 had other keys."""
    listed = checks.as_list(task.get("annotations") or task.get("completions") or [], "annotations")
    made = [
        item
        for item in listed
        if not checks.as_mapping(item, "each annotation").get("skipped")
        and not checks.as_switch(item.get("was_cancelled"), "'was_cancelled'")
    ]
    return made, len(listed) - len(made)


def _predictions(task: _Task) -> list[dict[str, Any]]:
    """Returns a task's predictions. An export may have only their ids, which say nothing."""
    listed = checks.as_list(task.get("predictions") or [], "'predictions'")
    return [checks.as_mapping(item, "each prediction") for item in listed if type(item) is not int]


def _best(candidates: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the one that is marked as ground truth, else the latest, else the last."""

    def merit(item: dict[str, Any]) -> tuple[bool, str]:
        time = item.get("updated_at") or item.get("created_at") or ""
        return item.get("ground_truth") is True, str(time)

    return max(reversed(candidates), key=merit)


def _set_size(scene: Scene, stated: tuple[int, int] | None) -> None:
    """Gives the scene the size of which its regions are percentages.

    They fit a copy of the image at any scale. If the proportions differ, the stated size stands,
    and the checks that all formats share report it.
    """
    size = stated
    with suppress(InputError):
        width, height = read_image_size(scene.file_name)
        if not stated or abs(width * stated[1] / (height * stated[0]) - 1) < 0.01:
            size = width, height
    if stated and size != stated:
        scene.notes.append(SuspiciousInLabelStudio.RESIZED_IMAGE)
    scene.graph.width, scene.graph.height = size or (None, None)
    scene.in_fractions = size is None


class _Images:
    """Finds the images of a file's tasks on the disk."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def find(self, task: _Task, result: Result, place: str) -> str:
        """Returns the path of a task's image, or where it would be if it is absent."""
        reading, meta = self.reading, task.get("meta")
        address = _address(checks.as_mapping(task["data"], "'data'"), result.image_tag())
        names = [checks.as_file_name(name, "the image's address") for name in _paths_in(address)]
        if not (reading.images or reading.image_files):
            exact = [meta.get(SOURCE_KEY)] if isinstance(meta, dict) else []
            if "/local-files" in address:  # Unless it is set, their root is the file system's.
                exact.append(f"/{names[0]}")
            if found := next((x for x in exact if isinstance(x, str) and os.path.isfile(x)), None):
                return found
        if original := _name_before_upload(address):  # The prefix makes the name unique.
            names.insert(0, names[0].rpartition("/")[2])
        paths = []
        for name in names:
            paths.append(reading.find_image(name))
            if os.path.isfile(paths[-1]):
                return paths[-1]
        # Of two uploads with one name, nothing tells which the user's file is.
        if original and self._uploads[original] == 1:
            path = reading.find_image(original)
            if os.path.isfile(path):
                reading.findings.note(SuspiciousInLabelStudio.IMAGE_WITHOUT_PREFIX, place)
                return path
        return paths[0]

    @cached_property
    def _uploads(self) -> Counter[str | None]:
        """How many uploads had each name."""
        addresses = {
            value
            for _, _, task in _tasks(self.reading.path)
            for value in checks.as_mapping(task["data"], "'data'").values()
            if isinstance(value, str)
        }
        return Counter(map(_name_before_upload, addresses))


def _address(data: dict[str, Any], image_tag: str | None) -> str:
    """Returns the image's address. Its key is the user's choice, and often the name of its tag."""
    texts = {key: value.strip() for key, value in data.items() if isinstance(value, str)}
    images = {key: text for key, text in texts.items() if _is_image(_paths_in(text)[0])} or texts
    usual = [images[key] for key in (image_tag, "image") if key in images]
    if not usual and len(set(images.values())) != 1:
        raise InputError(
            f"which key of 'data' names its one image is not clear ({abridged(map(repr, data))}); "
            "call that key 'image'"
        )
    address = (usual or list(images.values()))[0]
    if address.startswith("data:"):
        raise InputError("its image is embedded in the task; save it as a file, and name that")
    return address


def _paths_in(address: str) -> list[str]:
    """Returns the paths that an address may stand for, the likeliest first."""
    url = re.fullmatch(r"(\w\w+)://[^/]*/?(.*)", address, re.DOTALL)
    rest = url[2] if url else address
    path, _, query = rest.partition("#")[0].partition("?")
    if not _is_image(path):  # As in /data/local-files/?d=a.png, the query may name the file.
        for key, value in parse_qsl(query):
            if key == "fileuri":  # A cloud storage's address, behind Label Studio's proxy.
                with suppress(ValueError):
                    value = base64.urlsafe_b64decode(value).decode()
            if key == "d" or _is_image(value):
                return [value.partition("://")[2] or value]
    # A cloud storage's key, like a path on the disk, may itself have a % or a ? in it.
    is_escaped = url[1].lower().startswith("http") if url else address.startswith("/data/")
    return list(dict.fromkeys([unquote(path), rest] if is_escaped else [rest, unquote(path)]))


def _is_image(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES


def _name_before_upload(address: str) -> str | None:
    folder, _, name = _paths_in(address)[0].rpartition("/")
    prefix = _UPLOAD_PREFIX.match(name) if "upload" in folder.split("/") else None
    return name[prefix.end() :] if prefix else None


FORMAT = Format("Label Studio", _recognizes, _read, ("images", ".", "../images", "media", "upload"))
