"""Reads what describes YOLO's labels: ultralytics' data.yaml, Darknet's obj.data, or name lists."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sgg_d2.data.findings import Findings, Suspicious
from sgg_d2.data.formats.base import SPLITS, Reading, standard_split
from sgg_d2.data.formats.folders import (
    is_annotation_folder,
    is_image_folder,
    list_folder,
    split_of_folder,
)
from sgg_d2.data.formats.scene import NameOf
from sgg_d2.data.name_lists import read_names
from sgg_d2.errors import InputError, check_limit, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import invalid_yaml, open_text

MAX_CHARACTERS = 1_000_000
MAX_ALIASES = 100

_SUFFIXES = (".yaml", ".yml", ".data")
_USUAL_STEMS = ("data", "dataset", "obj")
_NAME_FILES = re.compile(r"(\w+_)?(classes|labels|names)\.txt|.*\.(names|labels)", re.IGNORECASE)
# The script under "download" is never run.
_KEYS = {
    *("path", "names", "nc", "kpt_shape", "kpt_names", "flip_idx", "channels", "download"),
    *("roboflow", "classes", "backup", "eval", "results"),
}
_NAMES_KEY = re.compile(rb"""(?im)(?:^|[{,])[ \t"']{0,16}(?:names|nc)[ "']{0,16}[:=]""")
_SPLIT_KEY = re.compile(
    rb"""(?im)(?:^|[{,])[ \t"']{0,16}(?:train|val|test)\w{0,9}[ "']{0,16}[:=]"""
)


@dataclass
class Settings:
    """The contents of a data.yaml or an obj.data.

    Attributes:
        file: where they were read.
        root: what its paths start from, as it is written.
        splits: for each split, its folders of images and files that list images, as written.
        names: the classes by number, if it lists them.
        names_file: the file that lists them, as written, if it refers to one.
        keypoint_values: how many numbers the keypoints of an object take.
        other_keys: the keys that are not splits.
    """

    file: Path
    root: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)
    names: dict[int, str] | None = None
    names_file: str = ""
    keypoint_values: int = 0
    other_keys: list[str] = field(default_factory=list)

    def note_keys(self, findings: Findings) -> None:
        """Notes the keys that no version of YOLO defines."""
        findings.note_keys("file", self.other_keys, _KEYS, self.file)

    def places(self, written: str, beside: Path | None = None) -> Iterator[Path]:
        """Yields where a path may lead, best first.

        These files are written for one machine and one working folder. Once the path as written
        has been tried, its leading folders are dropped one by one, as Roboflow's "../" must be.

        Args:
            written: a path in this file, or in a list of images.
            beside: the folder of that list.
        """
        folder, root = self.file.parent, Path(self.root.replace("\\", "/"))
        roots = [folder / root, folder]
        if root.parts:  # It may be meant from ultralytics' own folder, or from the working one.
            roots += [folder / root.name, folder / ".." / root, folder / "datasets" / root, root]
        roots = list(dict.fromkeys([beside, *roots] if beside else roots))
        path = Path(written.replace("\\", "/"))
        # What tells one split from another must stay: "valid/images" is not "images".
        kept = 2 if beside or is_image_folder(path) else 1
        kept += bool(beside and is_image_folder(path.parent))
        for start in range(max(len(path.parts) - kept, 0) + 1):
            yield from (base.joinpath(*path.parts[start:]) for base in roots)
        if beside or self.file.suffix == ".data":  # Darknet starts from the working folder.
            yield path


def is_names_file(file: Path) -> bool:
    """Returns whether a file is called as lists of classes are, such as classes.txt."""
    return _NAME_FILES.fullmatch(file.name) is not None


def find_settings(path: Path, *, with_splits: bool) -> Path | None:
    """Returns the file of settings that `path` is, or that the folder `path` has.

    Args:
        path: a file or a folder.
        with_splits: whether it must name splits, and not only classes.
    """
    files = list_folder(path)[1] if path.is_dir() else [path]
    files = [file for file in files if _is_settings(file, with_splits)]
    usual = [file for file in files if file.stem.lower() in _USUAL_STEMS]
    # A data set that has both was made for Darknet first, and moved on.
    files = [file for file in usual or files if file.suffix != ".data"] or usual or files
    if len(files) > 1:
        raise InputError(
            f"{path}: has both {files[0].name} and {files[1].name}; "
            "name the one that describes the labels, or call it data.yaml"
        )
    return files[0] if files else None


def _is_settings(file: Path, with_splits: bool) -> bool:
    """Looks for the keys without parsing, so that a damaged file gets to explain itself."""
    if file.suffix.lower() not in _SUFFIXES or not file.is_file():
        return False
    try:
        with open(file, "rb") as stream:
            text = stream.read(MAX_CHARACTERS).replace(b"\0", b"")  # UTF-16 pads letters with them.
    except OSError:
        return False
    text = text.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\r", b"\n")
    return bool(_NAMES_KEY.search(text) and (_SPLIT_KEY.search(text) or not with_splits))


class _Loader(yaml.BaseLoader):
    """Builds only text, lists and dictionaries, so that a class may be called "no" or "007"."""

    num_aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.num_aliases += self.check_event(yaml.AliasEvent)
        check_limit(self.num_aliases, MAX_ALIASES, "or more aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            seen = set()
            for key, _ in node.value:
                if key.value in seen:
                    raise InputError(f"line {key.start_mark.line + 1} repeats {key.value!r}")
                seen.add(key.value)
        return mapping


def read_settings(file: Path) -> Settings:
    """Reads a data.yaml or an obj.data."""
    with open_text(file) as stream:
        text = stream.read(MAX_CHARACTERS + 1)
    with located(file):
        check_limit(len(text), MAX_CHARACTERS, "or more characters")
        content = _parse_darknet(text) if file.suffix.lower() == ".data" else _parse_yaml(text)
        content = {
            key.strip().lower(): value
            for key, value in content.items()
            if value not in ("", "null", "Null", "NULL", "None", "~")
        }
        settings = Settings(file, _path(content.get("path", "."), "'path'"))
        for key, value in content.items():
            # CVAT writes a key for each of a project's subsets, whatever it is called.
            if standard_split(key) in (*SPLITS, "minival") or value == f"{key}.txt":
                entries = value if isinstance(value, list) else [value]
                paths = [_path(entry, repr(key)) for entry in entries]
                settings.splits[standard_split(key)] = list(dict.fromkeys(paths))
            else:
                settings.other_keys.append(key)
        if "kpt_shape" in content:
            shape = checks.as_tuple(content["kpt_shape"], "'kpt_shape'", 2)
            count, size = (checks.as_integer(value, "'kpt_shape'", 1) for value in shape)
            settings.keypoint_values = count * size
        _take_names(settings, content)
    return settings


def _parse_darknet(text: str) -> dict[str, Any]:
    pairs = (line.partition("=") for line in text.splitlines() if not line.startswith("#"))
    return {key: value.strip() for key, _, value in pairs}


def _parse_yaml(text: str) -> dict[str, Any]:
    try:
        content = yaml.load(text, _Loader)
    except InputError:
        raise
    except RecursionError:
        raise InputError("is nested too deeply") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # The last two for a bad escape.
        raise invalid_yaml(error) from None
    if not isinstance(content, dict):
        raise InputError("must be a YAML mapping, with keys such as 'train' and 'names'")
    return content


def _path(value: Any, name: str) -> str:
    path = checks.as_file_name(value, name).strip()
    check_limit(len(path), 4096, f"characters in {name}")
    return path


def _take_names(settings: Settings, content: dict[str, Any]) -> None:
    names = content.get("names")
    if isinstance(names, str) and ("/" in names or is_names_file(Path(names))):
        settings.names_file = _path(names, "'names'")
    elif isinstance(names, str):
        raise InputError(f"'names' must be a list, as in [cat, dog], not {names[:40]!r}")
    elif names is not None:
        settings.names = read_names(names, "classes")
    if settings.names and "nc" in content:
        count = checks.as_integer(content["nc"], "'nc'")
        if count != len(settings.names):
            raise InputError(f"'nc' is {count}, but 'names' has {len(settings.names)}")


def declare_classes(
    reading: Reading, folder: Path, settings: Settings | None
) -> tuple[NameOf, int]:
    """Finds the names of the class numbers: the user's, or the nearest file's, or else the numbers.

    Args:
        reading: in which they are declared.
        folder: where the search for a file starts.
        settings: those of the data set, if it has any.

    Returns:
        A function that looks a class number up, and `Settings.keypoint_values`.
    """
    default_folder = reading.path if reading.path.is_dir() else reading.path.parent
    is_folder_named = reading.names_folder != default_folder
    source: Settings | Path | None = settings
    if is_folder_named or not (settings and (settings.names or settings.names_file)):
        # What the user has named stands, however the files around the labels look.
        with nullcontext() if reading.class_names is None else suppress(InputError):
            folders = [reading.names_folder] if is_folder_named else _upwards(folder)
            source = _nearest_names(folders) or settings
    described = settings or source
    keypoint_values = described.keypoint_values if isinstance(described, Settings) else 0
    return _declare(reading, source, folder), keypoint_values


def _declare(reading: Reading, source: Settings | Path | None, folder: Path) -> NameOf:
    if reading.class_names is not None:
        return reading.classes.declare_ids(reading.class_names, "the list of classes")
    if isinstance(source, Settings) and source.names:
        return reading.classes.declare_ids(source.names, source.file)
    if isinstance(source, Settings) and source.names_file:
        source = next(filter(os.path.isfile, source.places(source.names_file)), None)
    if isinstance(source, Path):
        return reading.classes.declare_ids(read_names(source, "classes"), source)
    reading.findings.note(Suspicious.MISSING_NAMES, folder / "classes.txt")
    return _number_as_name


def _upwards(folder: Path) -> Iterator[Path]:
    """Yields a folder, its parent, and further ones while they are within one data set."""
    yield folder
    folder = Path(os.path.abspath(folder))
    for parent in folder.parents[:3]:
        yield parent
        if not (split_of_folder(parent) or is_annotation_folder(parent) or is_image_folder(parent)):
            break


def _nearest_names(folders: Iterable[Path]) -> Settings | Path | None:
    for folder in folders:
        lists = [file for file in list_folder(folder)[1] if is_names_file(file) and file.is_file()]
        usual = [file for file in lists if file.name.lower() in ("classes.txt", "obj.names")]
        file = find_settings(folder, with_splits=False)
        settings = read_settings(file) if file else None
        if settings and (settings.names or settings.names_file or not lists):
            return settings
        if len(lists) > 1 and not usual:
            raise InputError(
                f"{folder}: has both {lists[0].name} and {lists[1].name}; "
                "call the one with the classes classes.txt"
            )
        if lists:
            return (usual or lists)[0]
    return None


def _number_as_name(stored: Any, what: str) -> str:
    return str(checks.as_integer(stored, what, 0))
