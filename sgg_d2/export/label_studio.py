"""Writes graphs as Label Studio's pre-annotations, which a person corrects and exports again.

Boxes are cut to the image, and a pair's predicates become the labels of one relation. Frames of
videos are refused. Each task's "meta" has its image's absolute path, by which the corrected export
finds it again.
"""

import hashlib
import json
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

from sgg_d2.data.formats.label_studio import SOURCE_KEY
from sgg_d2.data.formats.scene import Box, single_spaced
from sgg_d2.data.images import AXES_OF_ORIENTATION, check_size, read_image_size, read_orientation
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_text

logger = logging.getLogger(__name__)

_LOCAL_FILES = "/data/local-files/?d="
_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")
_UNSHOWN_SUFFIXES = (".tif", ".tiff", ".heic", ".heif", ".jp2", ".ppm", ".pgm")


def config_path(output: Path) -> Path:
    """Returns where the labelling config goes: tasks.config.xml beside tasks.json."""
    return output.with_suffix(".config.xml")


def write_label_studio(
    graphs: Iterable[SceneGraph],
    output: Path,
    image_root: Path | None = None,
    image_url: str | None = None,
) -> int:
    """Writes a task for each graph, with the graph as its prediction, and a labelling config.

    The config goes to `config_path(output)`. How to set the project up is logged. If anything
    fails, neither file is touched.

    Args:
        graphs: their `file_name` is the image's path. They are read one at a time.
        output: the JSON file to import.
        image_root: the folder that the images' addresses start from. Without `image_url` it is
            Label Studio's LOCAL_FILES_DOCUMENT_ROOT, whose default is the file system's root.
            With it, it is the folder which is served there, by default that of `output`.
        image_url: where a web server or a cloud storage has `image_root`. Without it, Label Studio
            serves the images itself, from the disk.

    Returns:
        The number of tasks.
    """
    output = Path(output)
    if output.is_dir() or output.suffix.lower() != ".json":
        raise InputError(f"{output}: name a .json file, which is what Label Studio imports")
    _check_replaceable(config_path(output))
    default_root = output.parent if image_url else output.absolute().anchor
    project = _Project(Path(os.path.abspath(image_root or default_root)), image_url)
    with atomic_text(output) as file:
        file.write("[")
        for graph in graphs:
            separator = ",\n" if project.num_tasks else "\n"
            file.write(separator + json.dumps(project.add_task(graph), ensure_ascii=False))
        file.write("\n]\n")
        file.flush()  # A full disk should show before the config is replaced.
        with atomic_text(config_path(output)) as config:
            config.write(_signed(project.labelling_config()))
    project.report(output)
    return project.num_tasks


def _label_attributes(name: str) -> str:
    if "$" not in name:
        return f"value={quoteattr(name)}"
    # The editor would take "$5" for a variable. It shows the value, and saves the alias.
    shown = name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
    return f"value={quoteattr(shown)} alias={quoteattr(name)}"


def _signed(config: str) -> str:
    """Adds a comment with a digest, by which a later run knows that it may replace the file."""
    digest = hashlib.sha256(config.encode(errors="replace")).hexdigest()[:16]
    return config.replace("\n", f"\n  <!-- Written by sgg_d2: {digest} -->\n", 1)


def _check_replaceable(config: Path) -> None:
    if os.path.lexists(config):
        text = config.read_text("utf-8", "replace") if config.is_file() else ""
        unsigned, num_comments = re.subn(r"  <!--.*\n", "", text, count=1)
        if not num_comments or _signed(unsigned) != text:
            raise InputError(
                f"{config}: was not written by sgg_d2 or has been edited, and the labelling config "
                "would replace it; move it, or name another output file"
            )


class _Project:
    """Makes tasks of graphs, and gathers what the project that imports them will need.

    Attributes:
        classes, predicates: the names that the tasks use.
        folder: the innermost folder that holds all of the images.
        doubts: how many images each warning is about.
    """

    def __init__(self, root: Path, url: str | None) -> None:
        self.root, self.url = root, url
        self.num_tasks = 0
        self.classes: set[str] = set()
        self.predicates: set[str] = set()
        self.has_bare_boxes = False
        self.folder: str | None = None
        self.doubts: Counter[str] = Counter()
        self._examples: dict[str, Path] = {}

    def add_task(self, graph: SceneGraph) -> dict[str, Any]:
        """Returns the task of a graph."""
        if graph.file_name is None:
            raise InputError(f"graph {self.num_tasks} has no 'file_name'")
        if graph.frame is not None:
            raise InputError(
                f"{graph.file_name}: is a video, and these tasks show images; "
                "save its frames as images, and make graphs of those"
            )
        path = Path(graph.file_name)
        # The system follows a link before it steps up with "..".
        path = path.parent.resolve() / path.name if ".." in path.parts else path.absolute()
        result = [*self._regions(graph, path), *self._relations(graph)]
        self.num_tasks += 1
        return {
            "data": {"image": self._address(path)},
            "meta": {SOURCE_KEY: str(path)},
            "predictions": [{"model_version": "sgg_d2", "result": result}],
        }

    def _address(self, path: Path) -> str:
        root = self.root
        if not path.is_relative_to(root):
            path, root = path.parent.resolve() / path.name, root.resolve()
        if not path.is_relative_to(root):
            raise InputError(
                f"{path}: is not within {root}, where the images' addresses start; "
                "name a folder that holds all of the images as their root"
            )
        if self.url is None and path.parent == root:
            root = self._step_up(path)
        relative = path.relative_to(root)
        folder = self.root / relative.parent
        self.folder = os.path.commonpath([self.folder or folder, folder])
        escaped = quote(os.fsencode(relative.as_posix()))
        if self.url is None:
            return _LOCAL_FILES + escaped
        is_storage = re.match(r"(?!https?:)[\w-]+://", self.url, re.IGNORECASE)
        prefix = self.url if self.url.endswith(("/", "=")) else f"{self.url}/"
        return prefix + (relative.as_posix() if is_storage else escaped)

    def _step_up(self, image: Path) -> Path:
        """Moves the root up, as Label Studio serves only from the folders within that."""
        problem = f"{image}: Label Studio serves no file that is directly in its document root"
        self.root = image.parent.parent
        if self.folder is not None:  # Addresses from the former root are written already.
            raise InputError(f"{problem}; name {self.root} as the images' root")
        logger.warning("%s, so the addresses start from %s.", problem, self.root)
        return self.root

    def _regions(self, graph: SceneGraph, path: Path) -> Iterable[dict[str, Any]]:
        size, orientation = self._measure(graph, path)
        width, height = size[::-1] if AXES_OF_ORIENTATION[orientation][0] else size
        for position, item in enumerate(graph.objects):
            left, top, right, bottom = _upright_percentages(item.box, size, orientation)
            value: dict[str, Any] = {"x": left, "y": top, "width": right - left}
            value |= {"height": bottom - top, "rotation": 0}
            if item.label:
                self.classes.add(label := _as_xml_allows(item.label))
                value["rectanglelabels"] = [label]
            self.has_bare_boxes |= not item.label
            yield {
                "id": f"object{position}",
                "type": "rectanglelabels" if item.label else "rectangle",
                "from_name": "label" if item.label else "box",
                "to_name": "image",
                "original_width": width,
                "original_height": height,
                "image_rotation": 0,
                "value": value,
            } | ({} if item.score is None else {"score": item.score})

    def _measure(self, graph: SceneGraph, path: Path) -> tuple[tuple[int, int], int]:
        """Returns the size of the image that the boxes fit, and how a browser turns that."""
        if path.suffix.lower() in _UNSHOWN_SUFFIXES:
            self._doubt("are of a type that most browsers do not show", path)
        if graph.width and graph.height and not path.exists():
            self._doubt("were not found, and are taken to be stored upright", path)
            return (graph.width, graph.height), 1
        size = read_image_size(path, graph.exif)
        check_size(size, str(path), graph.width, graph.height)
        return size, 1 if graph.exif else read_orientation(path)

    def _relations(self, graph: SceneGraph) -> Iterable[dict[str, Any]]:
        # The editor keeps only the first relation of an ordered pair, with any number of labels.
        pairs: dict[tuple[int, int], dict[str, float | None]] = defaultdict(dict)
        for edge in graph.relations:
            pairs[edge.subject, edge.object].setdefault(_as_xml_allows(edge.predicate), edge.score)
        for (subject, object_), predicates in pairs.items():
            self.predicates.update(predicates)
            scores = {name: score for name, score in predicates.items() if score is not None}
            yield {
                "type": "relation",
                "from_id": f"object{subject}",
                "to_id": f"object{object_}",
                "direction": "right",
                "labels": list(predicates),
            } | ({"label_scores": scores} if scores else {})

    def _doubt(self, problem: str, path: Path) -> None:
        self.doubts[problem] += 1
        self._examples.setdefault(problem, path)

    def labelling_config(self) -> str:
        """Returns the XML with which the project offers the names for its boxes and relations."""
        lines = ["<View>", '  <Image name="image" value="$image" zoom="true"/>']
        if self.classes:
            lines.append('  <RectangleLabels name="label" toName="image">')
            lines += [f"    <Label {_label_attributes(name)}/>" for name in sorted(self.classes)]
            lines.append("  </RectangleLabels>")
        if self.has_bare_boxes or not self.classes:
            lines.append('  <Rectangle name="box" toName="image"/>')
        if self.predicates:
            lines.append("  <Relations>")
            lines += [f"    <Relation value={quoteattr(x)}/>" for x in sorted(self.predicates)]
            lines.append("  </Relations>")
        return "\n".join([*lines, "</View>", ""])

    def report(self, output: Path) -> None:
        """Logs the warnings, and the steps that make a project of the files."""
        for problem, count in self.doubts.items():
            logger.warning("%d images %s (first: %s)", count, problem, self._examples[problem])
        steps = [
            f"Make a project with {config_path(output)} as the code of its labelling interface."
        ]
        if self.url is None and self.folder is not None:
            start = (
                "Start Label Studio with LOCAL_FILES_SERVING_ENABLED=true and "
                f"LOCAL_FILES_DOCUMENT_ROOT={self.root} in its environment."
            )
            folders = (
                f"each folder in {self.root}" if self.folder == str(self.root) else self.folder
            )
            storage = f"Add {folders} to it as a source storage of local files, without syncing."
            steps = [start, *steps, storage]
        steps.append(f"Import {output}.")
        for number, step in enumerate(steps, start=1):
            logger.info("%d. %s", number, step)


def _upright_percentages(box: Box, size: tuple[int, int], orientation: int) -> Box:
    """Returns a box's corners on the upright image, cut to the 0 to 100 that are imported."""
    xs, ys = (
        [min(max(100 * corner / side, 0.0), 100.0) for corner in box[axis::2]]
        for axis, side in enumerate(size)
    )
    is_transposed, mirrors_x, mirrors_y = AXES_OF_ORIENTATION[orientation]
    if is_transposed:
        xs, ys = ys, xs
    x1, x2 = (100 - xs[1], 100 - xs[0]) if mirrors_x else xs
    y1, y2 = (100 - ys[1], 100 - ys[0]) if mirrors_y else ys
    return x1, y1, x2, y2


def _as_xml_allows(name: str) -> str:
    """Returns a name as both the task and the config can spell it."""
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", single_spaced(name))
