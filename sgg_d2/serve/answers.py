"""Turns the parameters and the body of a request into a graph. No file is opened for it."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.given import with_users_keys
from sgg_d2.data.formats.jsonl import fill_in_predicates
from sgg_d2.data.images import TooManyPixelsError, check_image_size, read_untrusted_image
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.serve.limits import Refusal
from sgg_d2.structures import SceneGraph
from sgg_d2.utils import checks
from sgg_d2.utils.files import parse_json

HOW_TO_SEND = "send the file's bytes as the body, as with curl --data-binary @photo.jpg"
_DATA_URL = re.compile(r"\Adata:[\w/.+-]*;base64,")


def _as_count(text: str, name: str) -> int | None:
    return None if text == "all" else checks.as_integer(text, name, minimum=0)


def _as_flag(text: str, name: str) -> bool:
    words = {"true": True, "1": True, "false": False, "0": False}
    return checks.as_flag(words.get(text.lower(), text), name)


# These are keywords of a predictor's call, but for the last. "predicates" must stay out, since a
# text there may name a file.
_PARAMETERS: dict[str, Callable[[str, str], Any]] = {
    "top_k": _as_count,
    "min_score": checks.as_number,
    "merge_iou": checks.as_number,
    "short": _as_flag,
    "graph_constraint": _as_flag,
    "predicates_per_pair": checks.as_integer,
    "relation_nms": _as_flag,
    "scoring": checks.as_text,
    "strength": checks.as_number,
    "box_scores": checks.as_text,
    "exif": _as_flag,
    "given_pairs": _as_flag,
}


def read_parameters(query: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Converts the names and values of a URL's query to the options that `answer` takes."""
    options: dict[str, Any] = {}
    for name, text in query:
        if name not in _PARAMETERS:
            raise unknown_name("parameter", name, _PARAMETERS)
        if name in options:
            raise InputError(f"the parameter {name} is given twice")
        options[name] = _PARAMETERS[name](text, name)
    return options


def answer(
    predictor: SceneGraphPredictor, body: bytes, options: dict[str, Any], max_pixels: int
) -> tuple[np.ndarray | None, SceneGraph]:
    """Predicts the graph that a request asks for.

    Args:
        body: an image file, or a JSON record. The record's "objects" are given boxes, and its
            "image" is the file in base64. Either may be absent. Its "file_name" and the user's own
            keys are only copied to the graph.
        options: from `read_parameters`.
        max_pixels: the most that are decoded.

    Returns:
        The (H, W, 3) RGB image, if the request has one, and the graph.

    Raises:
        Refusal: if there is no image where one should be, or if it is too large.
        InputError: if the record or an option is wrong, or does not suit the model.
    """
    options = dict(options)
    has_pairs = options.pop("given_pairs", False)
    data, record, has_boxes = _read_body(body, has_pairs)
    exif = options["exif"] = options.get("exif", True) and record.exif
    rgb = None if data is None else _decode(data, exif, max_pixels)
    if rgb is not None:
        check_image_size(rgb, "the image", record.width, record.height)
    if has_boxes:
        options["boxes"] = [item.box for item in record.objects]
        options["labels"] = [item.label for item in record.objects]
        options["scores"] = [item.score for item in record.objects]
    elif predictor.load_detector() is None:
        remedy = (
            "send a JSON record with 'objects' and with the 'image' in base64, or start the server "
            "with --detector"
        )
        if predictor.task.boxes_given:
            raise InputError(f"a {predictor.task.value} model needs the objects' boxes; {remedy}")
        if "box_scores" in options:
            raise InputError(f"box_scores needs boxes that the model has not found; {remedy}")
    if has_pairs:
        options["pairs"] = [(edge.subject, edge.object) for edge in record.relations]
    graph = predictor(None if rgb is None else rgb[..., ::-1], **options)
    if has_boxes:
        given = record if has_pairs else replace(record, relations=[])
        graph = with_users_keys(graph, given, predictor.given.labels)
    if rgb is None:
        graph.width, graph.height = record.width, record.height
    copied = {key: getattr(record, key) for key in ("file_name", "frame", "captions", "extras")}
    return rgb, replace(graph, **copied)


def _read_body(body: bytes, has_pairs: bool) -> tuple[bytes | None, SceneGraph, bool]:
    """Returns the image's bytes, the record, and whether that gives the boxes.

    The body itself says what it is, since curl calls anything a form unless it is told otherwise.
    """
    if not body:
        raise Refusal(400, f"the request has no image; {HOW_TO_SEND}")
    encoding = json.detect_encoding(body)
    if not body[:1024].decode(encoding, "replace").lstrip().startswith(("{", "[")):
        return body, SceneGraph(), False
    try:
        content = checks.as_mapping(parse_json(body.decode(encoding)), "the record")
    except UnicodeError:
        raise InputError("the record is not Unicode text; send it as UTF-8") from None
    image = content.pop("image", None)
    if image is None and "objects" not in content:
        raise InputError(
            "the record has neither 'objects' nor an 'image' in base64; no path or URL is read"
        )
    if has_pairs:
        fill_in_predicates(checks.as_mapping(content, "with given_pairs, the record", "relations"))
    record = SceneGraph.from_dict({"objects": []} | content)
    return None if image is None else _from_base64(image), record, "objects" in content


def _from_base64(value: Any) -> bytes:
    text = _DATA_URL.sub("", checks.as_text(value, "'image'"))
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InputError(
            "'image' must be a file's bytes in base64; no path or URL is read"
        ) from None


def _decode(data: bytes, exif: bool, max_pixels: int) -> np.ndarray:
    try:
        return read_untrusted_image(data, exif, max_pixels)
    except InputError as error:
        problem = "the file " + str(error).partition(": ")[2]
        if isinstance(error, TooManyPixelsError):
            raise Refusal(413, f"{problem}; scale it down") from None
        remedy = "send a whole JPEG, PNG or the like (with curl, by --data-binary @FILE)"
        raise Refusal(415, f"{problem}; {remedy}") from None
