"""Predicts on many images, into a folder."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sgg_d2.api.inputs import Request
from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_path
from sgg_d2.utils.progress import progress
from sgg_d2.visualization import draw_scene_graph

logger = logging.getLogger(__name__)


def predict_to_folder(
    predictor: SceneGraphPredictor,
    requests: Sequence[Request],
    folder: Path,
    *,
    top_k: int | None = 20,
    graph_constraint: bool = True,
    pictures: bool = True,
) -> int:
    """Writes graphs.jsonl and pictures/, and returns the number of graphs.

    Boxes and labels are all checked first. An image that cannot be read is logged and skipped.
    """
    for request in requests:
        with located(request.place):
            predictor.check_given(**_given(request))
    picture_paths: list[Path] = []
    taken_names: set[str] = set()

    def graphs() -> Iterator[SceneGraph]:
        for request in progress(requests, "Predicting", unit="image"):
            try:
                rgb, exif = _read(request)
            except InputError as error:
                logger.error("%s", error)
                continue
            graph = predictor(
                Image.fromarray(rgb),
                **_given(request),
                top_k=top_k,
                graph_constraint=graph_constraint,
            )
            picture_paths.append(folder / "pictures" / _unused_name(request.path.stem, taken_names))
            if pictures:
                with atomic_path(picture_paths[-1]) as partial:
                    draw_scene_graph(rgb, graph).save(partial)
            yield replace(graph, file_name=str(request.path), exif=exif)
        if not picture_paths:
            raise InputError("no image could be read")

    write_graphs(folder / "graphs.jsonl", graphs())
    return len(picture_paths)


def _given(request: Request) -> dict[str, Any]:
    if request.given is None:
        return {"boxes": None, "labels": None}
    objects = request.given.objects
    return {"boxes": [item.box for item in objects], "labels": [item.label for item in objects]}


def _read(request: Request) -> tuple[np.ndarray, bool]:
    record = request.given
    if record is None:
        return read_image(request.path), True
    with located(request.place):
        rgb = read_image(request.path, record.exif)
        check_image_size(rgb, str(request.path), record.width, record.height)
    return rgb, record.exif


def _unused_name(stem: str, taken: set[str]) -> str:
    """Images in different folders may share a name, and some file systems ignore case."""
    candidates = (f"{stem}.png" if n == 1 else f"{stem}-{n}.png" for n in count(1))
    name = next(name for name in candidates if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
