"""The output folder of a run: its settings, and result files that survive an interruption."""

import io
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, count
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils import checks
from sgg_d2.utils.files import atomic_path, naming_on_failure, parse_json, read_json, write_json
from sgg_d2.utils.ownership import Form, Inputs, OwnedFolder, begins_like, output_path

Position = tuple[int, int]  # Of a picture: its file's among the inputs, and its frame or 0.


class EarlierLines:
    """Looks up the line of graphs.jsonl that an earlier run wrote for a picture.

    Args:
        base: the folder from which relative file names start.
    """

    def __init__(self, base: Path) -> None:
        self._base = base
        self._numbers: dict[tuple[str, int | None], deque[int]] = defaultdict(deque)
        self._frames: dict[str, set[int]] = defaultdict(set)

    def key(self, file_name: str | None, frame: int | None) -> tuple[str, int | None]:
        """Identifies a picture, however its path is spelt."""
        return os.path.realpath(self._base / str(file_name)), frame

    def add(self, graph: SceneGraph, number: int) -> None:
        """Notes that the line of this number, counted from 0, holds this graph."""
        path, frame = self.key(graph.file_name, graph.frame)
        self._numbers[path, frame].append(number)
        if frame is not None:
            self._frames[path].add(frame)

    def split_off(self, file_names: Iterable[str]) -> "EarlierLines":
        """Moves the lines of these images and videos into a new object, for another process."""
        part = EarlierLines(self._base)
        for name in file_names if self._numbers else ():
            path, _ = self.key(name, None)
            if (line := self.take(name, None)) is not None:
                part._numbers[path, None].append(line)
            for frame in self._frames.pop(path, ()):
                part._numbers[path, frame] = self._numbers.pop((path, frame))
        return part

    def take(self, file_name: str, frame: int | None) -> int | None:
        """Returns a picture's line number, if any. One listed twice gets its lines in turn."""
        numbers = self._numbers.get(self.key(file_name, frame)) if self._numbers else None
        return numbers.popleft() if numbers else None


class Journal:
    """Writes results line by line, so that an interrupted run can be resumed.

    For each picture, in any order, `keep` its line among the `earlier` ones or `append` a new one.

    Args:
        paths: files that get one line for each picture. The first holds the graphs.
        resume: whether the lines that they have already stay.
        base: the folder from which relative file names in those lines start.
    """

    def __init__(self, paths: Sequence[Path], resume: bool, base: Path) -> None:
        self._paths = paths
        counts = [sum(1 for _ in _whole_lines(path)) if resume else 0 for path in paths]
        self._num_lines = min(counts)
        if counts[0] > self._num_lines + 1:  # More than an interruption explains.
            raise InputError(f"{paths[-1]}: is missing or cut short; start anew without --resume")
        self._is_started = False
        self.earlier = EarlierLines(base)
        for number, line in zip(range(self._num_lines), _whole_lines(paths[0]), strict=False):
            with located(f"{paths[0]}, line {number + 1}"):
                graph = SceneGraph.from_dict(parse_json(line.decode(errors="replace")))
            self.earlier.add(graph, number)
        self._lines: dict[Position, int] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def keep(self, position: Position, line_number: int) -> None:
        """Makes a line that is already written the result of the picture at this position."""
        self._lines[position] = line_number

    def append(self, position: Position, records: Sequence[Any]) -> None:
        """Writes a record to each file. Nothing on disk changes before the first call."""
        self.start()
        for path, record in zip(self._paths, records, strict=True):
            # A file name that is not Unicode has lone surrogates; escaped, they are valid JSON.
            line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
            with naming_on_failure(path), open(path, "ab") as file:
                file.write(line + b"\n")
        self.keep(position, self._num_lines)
        self._num_lines += 1

    def finish(self) -> int:
        """Puts the lines into input order, with other images' last. Returns their number."""
        self.start()
        order = [number for _, number in sorted(self._lines.items())]
        order += sorted(set(range(self._num_lines)) - set(order))
        if order == sorted(order):
            return len(order)
        for path in self._paths:
            starts = _line_starts(path)
            with atomic_path(path) as copy, open(path, "rb") as old, open(copy, "wb") as new:
                for number in order:
                    old.seek(starts[number])
                    new.write(old.readline())
        return len(order)

    def start(self) -> None:
        """Cuts off all that is not to be kept, such as half a line."""
        if not self._is_started:
            self._is_started = True
            for path in self._paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                length = _line_starts(path)[self._num_lines] if self._num_lines else 0
                with open(path, "ab") as file:
                    file.truncate(length)


def _whole_lines(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


def _line_starts(path: Path) -> list[int]:
    """Lists the offset at which each whole line starts, and then the end of the last one."""
    return list(accumulate(map(len, _whole_lines(path)), initial=0))


_MARK = ("Software", "sgg_d2")
_LONGEST_STEM = 60  # Leaves room within 255 bytes for a number and the suffix.
_FILE_NAME = re.compile(rb'\{"file_name": ("(?:[^"\\]|\\.)*")')
RUN, GRAPHS, CUSTOM_LINES = "run.json", "graphs.jsonl", ".custom_prediction.jsonl"
GALLERY, EVENTS = "gallery.html", "events.csv"
PICTURES, VIDEOS = "pictures", "videos"
CUSTOM_PREDICTION = "custom-prediction"
# The files of each export, with how each begins. A killed run may leave a file of lines empty.
_FILES_OF_EXPORTS = {
    "dot": {"graphs.dot": r"digraph \{\n  graph \[label="},
    "sentences": {"sentences.txt": r"\S.*\.\w+\b.*\n(  .+\n|\n)"},
    "csv": {"triplets.csv": r"file_name,frame,rank,subject,predicate,object,score,subject_index,"},
    "tables": dict.fromkeys(
        ["images.csv", "objects.csv", "relations.csv"], r'"image_index","file_name","frame",'
    ),
    "graphml": {"graphs.graphml": r'<\?xml .*\n<graphml .*\n<key id="node0" '},
    "text": {"prompts.txt": r"# .*\n(.*\n){0,2}Objects: "},
    CUSTOM_PREDICTION: {
        CUSTOM_LINES: r'\["|\Z',
        "custom_prediction.json": r'\{"0": \{"bbox": ',
        "custom_data_info.json": r'\{"idx_to_files": ',
    },
}
# How each file that lies beside a run.json begins.
_BEGINNINGS = {
    GRAPHS: r'\{"file_name": |\Z',
    GALLERY: r"(?s)<!doctype html>.{0,400}<title>Scene graphs</title>",
    EVENTS: r"file_name,frame,",
    **{file: start for files in _FILES_OF_EXPORTS.values() for file, start in files.items()},
}
_describes_a_run = begins_like(r'(?s)\{(?=.*"frame_step": )(?=.*"working_folder": )')


def _is_result(beginning: str, file: Path) -> bool:
    """Says whether a file begins as one of our results, and a run of ours has used its folder."""
    run = file.with_name(RUN)
    return run.is_file() and _describes_a_run(run) and begins_like(beginning)(file)


_FORMS = {RUN: _describes_a_run} | {x: partial(_is_result, y) for x, y in _BEGINNINGS.items()}


def result_files(
    pictures: bool = True, exports: Sequence[str] = (), events: bool = False
) -> list[str]:
    """Names the files that a run writes, but for its drawings and the exports of extensions."""
    exported = export_files(exports)
    return list(dict.fromkeys([RUN, GRAPHS, *[GALLERY] * pictures, *[EVENTS] * events, *exported]))


def export_files(exports: Sequence[str]) -> list[str]:
    """Names the files of these exports. Those of an extension's are not known."""
    return [file for name in exports for file in _FILES_OF_EXPORTS.get(name, ())]


def results_folder(
    path: Path, inputs: Inputs = (), other_forms: Mapping[str, Form] | None = None
) -> OwnedFolder:
    """Returns a folder that knows the files of a run of predictions, and others, by their forms."""
    return OwnedFolder(path, {**_FORMS, **(other_forms or {})}, inputs)


def is_drawing(path: Path) -> bool:
    """Says whether we drew this file, since a user may keep photographs in pictures/ too."""
    with suppress(OSError, ValueError), Image.open(path) as image:
        return image.info.get(_MARK[0]) == _MARK[1]
    return False


def is_drawn_by_a_run(file: str) -> bool:
    """Says whether a file is, or was until just now, a drawing or video in any run's folder."""
    if f"{PICTURES}{os.sep}" not in file and f"{VIDEOS}{os.sep}" not in file:
        return False
    folders = [x.parent for x in Path(file).parents[:2] if x.name in (PICTURES, VIDEOS)]
    runs = [OutputFolder(folder) for folder in folders if (folder / RUN).is_file()]
    return any(run.holds_as_drawing(Path(file)) or not os.path.lexists(file) for run in runs)


def encode_drawing(drawing: Image.Image) -> bytes:
    """Encodes a drawing as PNG, with the mark by which `is_drawing` knows it."""
    mark, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    mark.add_text(*_MARK)
    drawing.save(buffer, "png", compress_level=3, pnginfo=mark)
    return buffer.getvalue()


class OutputFolder:
    """The folder of a run: its run.json, which describes the run, pictures/ and videos/.

    A run calls `continued_from` or `begin`, and later `make_room_for_exports`, all within `held`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path = output_path(path)
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: is a file, not a folder")
        self.pictures, self.videos = path / PICTURES, path / VIDEOS
        self._run_file = path / RUN
        self._owned, self._files = results_folder(path), result_files(pictures=False)
        self._taken_names: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    @contextmanager
    def held(self, files: Sequence[str], inputs: Inputs) -> Iterator[None]:
        """Keeps other runs out of the folder, after checking that this one would destroy nothing.

        Args:
            files: the `result_files` of this run.
            inputs: all files that it reads.
        """
        self._owned, self._files = results_folder(self.path, inputs), list(files)
        if GALLERY in files and self.pictures.exists() and not self.pictures.is_dir():
            raise InputError(f"{self.pictures}: is a file; move it, or use --no-pictures")
        with self._owned.held(files):
            yield

    @property
    def has_drawings(self) -> bool:
        """Whether `holds_as_drawing`, which is slow for many files, can be true of any."""
        return self.pictures.is_dir() or self.videos.is_dir()

    def holds_as_drawing(self, file: Path) -> bool:
        """Says whether a file is a drawing or video of this folder's, which a new run removes."""
        file = file.resolve()
        if file.suffix == ".mp4" and file.parent == self.videos.resolve():
            return self._owned.owns(f"{VIDEOS}/{file.name}")
        return self.pictures.resolve() in file.parents and is_drawing(file)

    def refuse_other_shard(self, shard: str) -> None:
        """Raises an `InputError` if the folder has the results of a shard other than this one."""
        has_run = self._run_file.is_file() and _describes_a_run(self._run_file)
        if has_run and (other := read_json(self._run_file).get("shard")) not in (None, shard):
            raise InputError(
                f"{self.path}: holds shard {other}, which shard {shard} would replace; "
                "give each shard its own --output"
            )

    def begin(self, description: Mapping[str, Any]) -> None:
        """Removes what an earlier run wrote, and records the new one."""
        self._owned.check(self._files)
        drawings = self._earlier_drawings()
        videos = [f"{VIDEOS}/{file.name}" for file in self.videos.glob("*.mp4")]
        self._owned.remove([*_BEGINNINGS, *videos])
        self._owned.make_room(self._files)
        for drawing in drawings:
            if not self._owned.is_input(drawing.relative_to(self.path).as_posix()):
                drawing.unlink()
        write_json(self._run_file, {**description, "working_folder": os.getcwd()})

    def continued_from(self, description: Mapping[str, Any]) -> Path | None:
        """Returns the working folder of the run to resume, or None if there is no such run.

        Raises:
            InputError: if that run was begun with another `description`, or if that is unknown.
        """
        if not self._run_file.exists():
            if (graphs := self.path / GRAPHS).is_file() and graphs.stat().st_size:
                raise InputError(
                    f"{graphs}: cannot be resumed without its {RUN}; "
                    "start anew without --resume, or choose another --output"
                )
            return None
        content = read_json(self._run_file)
        with located(self._run_file):
            earlier = checks.as_mapping(content, "the file", "working_folder")
        if changed := [key for key, value in description.items() if earlier.get(key) != value]:
            raise InputError(
                f"{self.path}: was begun with other {', '.join(changed)}; "
                "use the same, or start anew without --resume"
            )
        lines = [name for name in (GRAPHS, CUSTOM_LINES) if name in self._files]
        for file in filter(os.path.lexists, (self.path / name for name in lines)):
            if file.is_symlink() or not _FORMS[file.name](file):
                raise InputError(f"{file}: is not what the run wrote; start anew without --resume")
        self._owned.keep_copies(lines)
        self._owned.take_over(lines)
        return Path(earlier["working_folder"])

    def make_room_for_exports(self) -> None:
        """Sets aside a gallery or an export that was changed since a resumed run last wrote it."""
        self._owned.make_room(x for x in self._files if x not in (RUN, GRAPHS, CUSTOM_LINES))

    def reserve_name(self, stem: str) -> str:
        """Returns a name for an input's drawings that no other input or user's file has.

        Files in different folders may share a name, and some file systems ignore case.
        """
        stem = stem[:_LONGEST_STEM]
        names = (stem if n == 1 else f"{stem}-{n}" for n in self._numbers[stem])
        name = next(filter(self._is_free, names))
        self._taken_names.add(name.casefold())
        return name

    def save_drawing(self, encoded: bytes, name: str, frame: int | None) -> None:
        """Writes the drawing of an image or a video frame under a name from `reserve_name`."""
        file = f"{name}.png" if frame is None else f"{name}/frame_{frame:06d}.png"
        with atomic_path(self.pictures / file) as unfinished:
            unfinished.write_bytes(encoded)

    def video_file(self, name: str) -> Path:
        """Makes room for an annotated video under a name from `reserve_name`, and gives its path.

        Call it just before writing the file. A later run then removes that, unless it was changed.
        """
        if self.videos.exists() and not self.videos.is_dir():
            raise InputError(f"{self.videos}: is a file; move it, or choose another --output")
        self.videos.mkdir(exist_ok=True)
        self._owned.make_room([f"{VIDEOS}/{name}.mp4"])
        return self.videos / f"{name}.mp4"

    def _earlier_drawings(self) -> list[Path]:
        """Lists the drawings of the images in graphs.jsonl, and no copy under another name."""
        stems = set()
        for line in _whole_lines(self.path / GRAPHS):
            if file_name := _FILE_NAME.match(line):
                with suppress(ValueError):
                    stems.add(Path(json.loads(file_name[1])).stem[:_LONGEST_STEM])
        found = [(file.stem, file) for file in self.pictures.glob("*.png")]
        found += [(file.parent.name, file) for file in self.pictures.glob("*/frame_*.png")]
        named = (file for name, file in found if {name, re.sub(r"-\d+$", "", name)} & stems)
        return list(filter(is_drawing, named))

    def _is_free(self, name: str) -> bool:
        if name.casefold() in self._taken_names:
            return False
        files = [self.pictures / f"{name}.png", *(self.pictures / name).glob("frame_*.png")]
        if (self.pictures / name).is_file():  # It is in the way of a video's folder.
            return False
        return all(is_drawing(file) for file in files if os.path.lexists(file))
