"""Finds the image file that an annotation file refers to.

An image is looked for under its name, with either kind of slash, in the format's usual folders or
in the one that the user has named. A JSONL record's path is also tried from the working folder,
which is how `predict` writes it. Failing that, the longest ending of the path is taken, as for an
export from another machine, and counted in a warning. An ending never crosses from val/ to test/,
and two names that would end at one file are an error.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from sgg_d2.data.findings import Findings, Suspicious
from sgg_d2.data.formats.base import SPLITS, Format, spellings
from sgg_d2.data.path_endings import PathEndings, name_other_splits, splits_in
from sgg_d2.errors import InputError
from sgg_d2.utils.files import walk_files

_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".gif", ".webp", ".tif", ".tiff", ".bmp"),
    *(".JPG", ".PNG", ".JPEG"),
)
_PLAIN_PATH = re.compile(r"\w[\w .-]*" + r"(/\w[\w .-]*)*" * (os.sep == "/"))
_FROM_ELSEWHERE = re.compile(r"/|\.\./|\w+:/")  # An absolute path, one that leads out, or a URL.


class ImageFinder:
    """Looks for images, first as they are named, and then by the end of their path.

    Args:
        format_: lists the folders where it usually has its images.
        path: the annotation file, to whose folder those are relative, or that folder.
        split: fills in a folder's {split}.
        override: a folder that the user has named, to search within instead.
        files: images that the user has named. One whose path ends with a name is taken for it.
        findings: where to note the images that were not where their names say.
    """

    def __init__(
        self,
        format_: Format,
        path: Path,
        split: str,
        override: Path | None,
        files: Sequence[Path] = (),
        findings: Findings | None = None,
    ) -> None:
        ending = path.stem.rpartition("_")[2]
        usual = [
            pattern.format(split=spelling, ending=ending)
            for pattern in format_.image_folders
            for spelling in spellings(split)
        ]
        if override:
            folders = [override / name for name in (".", *usual) if not name.startswith("..")]
        else:
            folders = [(path if path.is_dir() else path.parent) / name for name in usual]
        self.folders = (
            list(filter(os.path.isdir, dict.fromkeys(map(_tidy, folders)))) or folders[:1]
        )
        self._prefixes = [os.path.join(root, "") if root.parts else "" for root in self.folders]
        self.suffixes = _SUFFIXES if format_.guesses_suffix else ()
        self.is_overridden = override is not None
        self._override, self._files, self._split = override, files, split
        self._has_whole_paths = format_.has_whole_paths and not override
        self._findings = findings or Findings()
        self._found_as_named: set[int] = set()  # Hashes, as there can be millions.
        self._found_by_ending: dict[str, str] = {}

    def find(self, name: str) -> str:
        """Returns the path of an image, or the first place that was tried if it is absent.

        Raises:
            InputError: if the ends of two different names lead to one file.
        """
        plain = name.replace("\\", "/")
        is_rooted_elsewhere = self.is_overridden and _FROM_ELSEWHERE.match(plain)
        if not is_rooted_elsewhere and (path := self._in_folders(name) or self._in_folders(plain)):
            if path in self._found_by_ending:
                raise self._confusion(name, path)
            self._found_as_named.add(hash(path))
            return path
        if self._has_whole_paths and os.path.isfile(plain):
            self._findings.note(Suspicious.IMAGE_IN_WORKING_FOLDER, plain)
            return plain
        if path := self._by_ending(plain):
            other = self._found_by_ending.setdefault(path, plain)
            if other != plain or hash(path) in self._found_as_named:
                raise self._confusion(name, path)
            return path
        return _join(self._prefixes[0], plain)

    def as_named(self, name: str) -> str:
        """Does as `find`, but never takes a file for the end of its path alone."""
        plain = name.replace("\\", "/")
        found = self._in_folders(name) or self._in_folders(plain)
        is_here = self._has_whole_paths and os.path.exists(plain)
        return found or (plain if is_here else _join(self._prefixes[0], plain))

    def _in_folders(self, name: str) -> str | None:
        for variant in self._variants(name):
            for prefix in self._prefixes:
                if os.path.isfile(path := _join(prefix, variant)):
                    return path
        return None

    def _by_ending(self, name: str) -> str | None:
        """Finds a file whose path ends with all of the name, or else with as much as possible."""
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if self._files or self._override:
            fit = self._known_files.find("/" + "/".join(parts))
            if fit.position is not None and fit.length >= len(parts):
                return self._accept(name, self._known_files.paths[fit.position], len(parts))
        if self._files or (self._has_whole_paths and not _FROM_ELSEWHERE.match(name)):
            return None
        for start in range(len(parts)):
            path = self._in_folders("/".join(parts[start:]))
            if path and not name_other_splits(name, path):
                self._findings.note(Suspicious.IMAGE_FOUND_BY_ENDING, f"{name} as {path}")
                return path
            folder = "/".join(parts[start:-1])
            if any(os.path.isdir(_join(prefix, folder or ".")) for prefix in self._prefixes):
                break  # It belongs here and is absent. A shorter ending would be another image.
        return None

    def _accept(self, name: str, path: str, num_parts: int) -> str | None:
        """Takes a file whose path ends with a name, unless it lies in another split's folder."""
        if not self._files:  # The user has named a folder, and not this file.
            folders = Path(path).relative_to(self._override or "").parts[:-num_parts]
            splits = splits_in("/".join(folders))
            if splits and self._split in SPLITS and self._split not in splits:
                return None
            self._findings.note(Suspicious.IMAGE_FOUND_BY_ENDING, f"{name} as {path}")
        return path

    @cached_property
    def _known_files(self) -> PathEndings:
        files = self._files or (walk_files(self._override) if self._override else ())
        return PathEndings(dict.fromkeys(map(str, files)))

    def _variants(self, name: str) -> Iterator[str]:
        yield name
        stem = os.path.splitext(name)[0] if self.suffixes else ""
        yield from (stem + suffix for suffix in self.suffixes)

    def _confusion(self, name: str, path: str) -> InputError:
        other = self._found_by_ending[path]
        other = "an earlier image" if other == name.replace("\\", "/") else other
        return InputError(
            f"{name} and {other} would both be the file {path}; put the images in the folders "
            "that tell them apart, and name the folder above those"
        )


def _tidy(folder: Path) -> Path:
    """Shortens a path such as annotations/../images, unless a link makes that another folder."""
    short = Path(os.path.normpath(folder))
    return short if os.path.realpath(short) == os.path.realpath(folder) else folder


def _join(prefix: str, name: str) -> str:
    """Joins paths as pathlib does, but skips that slow library for a plain relative path."""
    return prefix + name if _PLAIN_PATH.fullmatch(name) else str(Path(prefix, name))
