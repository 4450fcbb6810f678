"""Writes the page of `sgg-d2 score --report`, which shows where a model is wrong.

Its markup, style and script are the files `templates/report.*`.
"""

import logging
import os
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from sgg_d2.data.annotations import Record
from sgg_d2.data.images import read_image
from sgg_d2.data.videos import is_video
from sgg_d2.errors import InputError
from sgg_d2.evaluation import causes
from sgg_d2.evaluation.causes import Verdicts
from sgg_d2.evaluation.diagnosis import Diagnosis
from sgg_d2.evaluation.matching import IOU_THRESHOLD
from sgg_d2.evaluation.prediction_files import picture_path
from sgg_d2.evaluation.thresholds import OperatingPoint
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import Inputs, OwnedFolder, begins_like
from sgg_d2.utils.progress import progress
from sgg_d2.visualization.content import FEW_OBJECTS, PALETTE, Node, number_repeats, one_line
from sgg_d2.visualization.gallery import MAX_TRIPLETS, TEMPLATES, base64_jpeg

logger = logging.getLogger(__name__)

PAGE = "index.html"
TITLE = "Where the model is wrong"
_CURVE_POINTS = 200
_TABLED_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_UNMATCHED_COLOR = "#4b5563"


class _Line(NamedTuple):
    """One relation in the list beside a photograph, with its verdict and a few words on that."""

    subject: int
    predicate: str
    object: int
    verdict: str
    detail: str


def page_folder(path: PathLike, title: str, inputs: Inputs) -> OwnedFolder:
    """Returns the folder for the page with this title, unless it has another command's page."""
    is_alike = begins_like(rf"(?s)<!doctype html>.{{0,400}}<title>{title}</title>")
    folder = OwnedFolder(path, {PAGE: is_alike}, inputs)
    if folder.owns(PAGE) and not is_alike(page := folder.path / PAGE):
        raise InputError(
            f"{page}: is another command's page, and would be overwritten; choose another folder"
        )
    return folder


def render_report(diagnosis: Diagnosis, predictions: PathLike) -> str:
    """Returns a self-contained HTML page. An image without a file is shown as a blank canvas.

    Args:
        diagnosis: from `sgg_d2.evaluation.diagnosis.diagnose`.
        predictions: the file that it is of, to be named on the page.
    """
    worst = progress(diagnosis.worst, "Drawing the worst images")
    return TEMPLATES.get_template("report.html").render(
        page_title=TITLE,
        diagnosis=diagnosis,
        predictions=str(predictions),
        chart=_chart(diagnosis.curve),
        thresholds={share: diagnosis.reaching(share) for share in _TABLED_PRECISIONS},
        images=[_image(record, verdicts, diagnosis) for record, verdicts in worst],
    )


def _chart(curve: Sequence[OperatingPoint]) -> dict[str, Any] | None:
    """Lays the curve out by the number of relations dropped, which suits any scale of scores.

    Returns:
        Points and ticks, each with its place from 0 to 100. None if there is no curve to draw.
    """
    if len(curve) < 2:
        return None
    dropped = [curve[0].predicted - point.predicted for point in curve]

    def spread(count: int) -> list[tuple[float, OperatingPoint]]:
        chosen = np.unique(np.searchsorted(dropped, np.linspace(0, dropped[-1], count)))
        return [(100 * dropped[number] / dropped[-1], curve[number]) for number in chosen]

    return {"points": spread(_CURVE_POINTS), "ticks": spread(5)}


def _image(record: Record, verdicts: Verdicts, diagnosis: Diagnosis) -> dict[str, Any]:
    """Returns what the template shows of one image: a panel for each of its two graphs."""
    photo = _read_photo(record)
    size = _size_of(record, photo, verdicts)
    labelled, predicted = _nodes(verdicts, diagnosis.classes, size)
    return {
        "title": picture_path(record["file_name"], record.get("frame")),
        "jpeg": None if photo is None else base64_jpeg(photo),
        "aspect_ratio": size[0] / size[1],
        "verdicts": verdicts,
        "labelled": _panel(labelled, _labelled_lines(verdicts, diagnosis, labelled)),
        "predicted": _panel(predicted, _predicted_lines(verdicts, diagnosis.predicates)),
    }


def _read_photo(record: Record) -> np.ndarray | None:
    if is_video(record["file_name"]) or not os.path.isfile(record["file_name"]):
        return None
    try:
        return read_image(record["file_name"], record.get("exif", True))
    except InputError as error:
        logger.warning("%s. The report shows its boxes on a blank canvas.", error)
        return None


def _size_of(record: Record, photo: np.ndarray | None, verdicts: Verdicts) -> tuple[float, float]:
    """Returns the width and height that the boxes refer to or, failing that, their extent."""
    if record.get("width") and record.get("height"):
        return record["width"], record["height"]
    if photo is not None:
        return photo.shape[1], photo.shape[0]
    boxes = np.vstack([verdicts.image.gt.boxes, verdicts.image.objects.boxes])
    width, height = boxes[:, 2:].max(axis=0, initial=1).tolist()
    return width, height


def _nodes(
    verdicts: Verdicts, classes: Sequence[str], size: tuple[float, float]
) -> tuple[list[Node], list[Node]]:
    """Returns the annotated objects and the predicted ones, with boxes in percent of `size`.

    A predicted object takes the name and color of the annotated one that it matches best.
    """
    gt, pred = verdicts.image.gt, verdicts.image.objects
    gt_boxes, boxes = ((100 * x.boxes / (*size, *size)).clip(0, 100).tolist() for x in (gt, pred))
    names = number_repeats([_class_name(classes, label) for label in gt.labels])
    labelled = [Node(*fields, None) for fields in zip(names, cycle(PALETTE), gt_boxes)]
    # Annotations may repeat a box. Of its copies, an object then takes the one at its own position.
    fits = verdicts.matches * (verdicts.ious + 1e-6 * np.eye(*verdicts.ious.shape))
    predicted = []
    for box, label, fit in zip(boxes, pred.labels, fits, strict=True):
        twin = labelled[fit.argmax()]
        unmatched = _class_name(classes, label), _UNMATCHED_COLOR
        name, color = (twin.name, twin.color) if fit.any() else unmatched
        predicted.append(Node(name, color, box, None))
    return labelled, predicted


def _class_name(classes: Sequence[str], label: int) -> str:
    return one_line(classes[label]) if label >= 0 else "object"


def _panel(nodes: Sequence[Node], lines: Sequence[_Line]) -> dict[str, Any]:
    """Chooses what to show of one graph. Of many objects, only the related ones are."""
    shown = lines[:MAX_TRIPLETS]
    related = {end for line in shown for end in (line.subject, line.object)}
    positions = range(len(nodes)) if len(nodes) <= FEW_OBJECTS else sorted(related)
    return {
        "nodes": {position: nodes[position] for position in positions},
        "is_crowded": len(positions) > FEW_OBJECTS,
        "lines": shown,
        "num_lines": len(lines),
    }


def _labelled_lines(verdicts: Verdicts, diagnosis: Diagnosis, nodes: Sequence[Node]) -> list[_Line]:
    """Lists the annotated relations, the missed ones first."""
    lines = []
    relations = verdicts.image.relations.tolist()
    for (subject, object_, predicate), outcome in zip(relations, verdicts.outcomes, strict=True):
        cause, row, is_reversed = outcome
        details = []
        if row is None and cause != causes.UNLISTED:
            ends = dict.fromkeys((subject, object_))
            faults = (_object_fault(verdicts, diagnosis.classes, x, nodes[x].name) for x in ends)
            details = list(filter(None, faults)) or ["one box stands for both"]
        elif row is not None and cause == causes.PREDICATE:
            said = diagnosis.predicates[verdicts.ranked[row, 2]]
            details = [f"predicted “{said}”{', also labelled' * bool(verdicts.is_right[row])}"]
        elif row is not None:
            is_dropped = verdicts.num_stated <= row < diagnosis.cutoff
            details = [f"at rank {row + 1}{', below the threshold' * is_dropped}"]
        if is_reversed:
            details.append("predicted the other way round")
        lines.append(
            _Line(subject, diagnosis.predicates[predicate], object_, cause, "; ".join(details))
        )
    return sorted(lines, key=lambda line: line.verdict == causes.FOUND)


def _object_fault(verdicts: Verdicts, classes: Sequence[str], position: int, name: str) -> str:
    """Says why no predicted object matches the annotated one at `position`, or "" if one does."""
    if verdicts.matches[:, position].any():
        return ""
    ious = verdicts.ious[:, position]
    if (best := ious.max(initial=0)) < IOU_THRESHOLD:
        return f"no box for {name} (best overlap {int(100 * best)}%)"  # Never rounded up to 50.
    label = verdicts.image.objects.labels[ious.argmax()]
    return f"{name} is called “{_class_name(classes, label)}”"


def _predicted_lines(verdicts: Verdicts, predicates: Sequence[str]) -> list[_Line]:
    """Lists the stated relations, best first."""
    lines = []
    for row, (subject, object_, predicate) in enumerate(
        verdicts.ranked[: verdicts.num_stated].tolist()
    ):
        verdict = "right" if verdicts.is_right[row] else "unlabelled"
        score = "" if verdicts.scores is None else f"{verdicts.scores[row]:.3g}"
        lines.append(_Line(subject, predicates[predicate], object_, verdict, score))
    return lines
