"""The project's own format: one `SceneGraph` record per line."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from sgg_d2.data.annotations import Annotations, Record, make_record
from sgg_d2.data.images import read_image_size
from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.utils.files import PathLike, atomic_path, open_text, parse_json
from sgg_d2.utils.progress import progress


def read_graphs(path: PathLike) -> Iterator[tuple[str, SceneGraph]]:
    """Yields each record's place in the file, for messages, and its graph.

    A relative `file_name` is joined to the folder of the file.
    """
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            with located(place):
                # Files that were joined end to end have a BOM in the middle.
                graph = SceneGraph.from_dict(parse_json(line.lstrip("\ufeff")))
                if graph.file_name is None:
                    raise InputError("the record has no 'file_name'")
            graph.file_name = str(Path(path).parent / graph.file_name)
            yield place, graph


def write_graphs(path: PathLike, graphs: Iterable[SceneGraph]) -> None:
    # A file name that is not Unicode has lone surrogates; escaped, they are still valid JSON.
    with (
        atomic_path(path) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for graph in graphs:
            file.write(json.dumps(graph.to_dict(), ensure_ascii=False) + "\n")


def read_jsonl(path: PathLike, require_images: bool = True) -> Annotations:
    """Reads a data set. Its vocabulary is the names that occur, sorted."""
    classes: dict[str, int] = {}
    predicates: dict[str, int] = {}
    records: list[Record] = []
    for place, graph in progress(read_graphs(path), f"Reading {Path(path).name}", unit="image"):
        assert graph.file_name is not None
        with located(place):
            labels = [classes.setdefault(name, len(classes)) for name in _labels(graph)]
            width, height = graph.width, graph.height
            if not (width and height) and (require_images or Path(graph.file_name).is_file()):
                width, height = read_image_size(graph.file_name, graph.exif)
        rows = [
            [each.subject, each.object, predicates.setdefault(each.predicate, len(predicates))]
            for each in graph.relations
        ]
        boxes = [list(item.box) for item in graph.objects]
        size = (width, height) if width and height else None
        records.append(
            make_record(graph.file_name, len(records), size, boxes, labels, rows, exif=graph.exif)
        )
    as_met = Annotations(records, Vocabulary(tuple(classes), tuple(predicates)))
    return as_met.translate(Vocabulary(tuple(sorted(classes)), tuple(sorted(predicates))))


def _labels(graph: SceneGraph) -> Iterator[str]:
    for position, item in enumerate(graph.objects):
        if item.label is None:
            raise InputError(f"object {position}: a data set needs a 'label' on every object")
        yield item.label
