"""Keeps commands from replacing their own input, or any file that they did not write.

A command that fills a folder does so through an `OwnedFolder`. The folder's *ledger* is a hidden
file with a digest of everything that was written there. Files that the ledger says nothing about,
as in a folder of the first release, are known by their *form*: by how such a file of ours begins.

Where a command would write, it may find:

- Its own earlier result, which it replaces.
- Its own result, edited since, which it moves to earlier_run_N/ with a warning. Without a ledger
  an edit goes unnoticed.
- A file of the user's or a link. It names that and stops before its work, or in a few cases, such
  as training, works round it.
- One of its inputs, by any path or link, or another run that holds the folder. It stops.

A single file that the user names as the output is replaced, unless it is an input.
"""

import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from pathlib import Path

from sgg_d2.errors import InputError, abridged
from sgg_d2.utils.files import PathLike, atomic_path, write_text

logger = logging.getLogger(__name__)

LEDGER = ".sgg_d2-files"
# What the ledger has in place of a digest. A killed run leaves its files as `_UNFINISHED`.
_UNFINISHED, _NOT_WRITTEN = "unfinished", "not written"

Form = Callable[[Path], bool]  # Says whether a file looks as we write it.
Inputs = Iterable[PathLike | None]  # What names no local file, such as a URL, is passed over.

_held: ContextVar[tuple["OwnedFolder", ...]] = ContextVar("held", default=())


def output_path(path: PathLike) -> Path:
    """Returns a path with its ~ expanded, which a shell does not do in --output=~/x."""
    return Path(os.path.expanduser(path))


def output_file(path: PathLike, inputs: Inputs) -> Path:
    """Returns the path of a file that the user has named as the output, and so wants replaced.

    Raises:
        InputError: if it is a folder, or one of `inputs` by any name.
    """
    file = output_path(path)
    if file.is_dir():
        raise InputError(f"{file}: is a folder; the output must be a file")
    if file.exists() and _identity(file) in _identities(inputs):
        raise InputError(f"{file}: is an input, and would be overwritten; choose another output")
    return file


def begins_like(pattern: str) -> Form:
    """Returns the form of the files whose beginning matches a regular expression."""

    def matches(file: Path) -> bool:
        with open(file, "rb") as opened:
            return re.match(pattern.encode(), opened.read(2**16)) is not None

    return matches


def announce(file: PathLike) -> None:
    """Makes room for a file whose name was not known in advance, if a run holds its folder."""
    file = Path(file)
    if holder := _holder_of(file.parent):
        holder.make_room([file.name])


class OwnedFolder:
    """An output folder, which one run holds at a time. Constructing it touches no file.

    Files are named by their paths within the folder, with forward slashes.

    Example:
        with OwnedFolder(path, inputs=[boxes]).held(["table.txt"]) as folder:
            folder.write("table.txt", long_work())

    Args:
        forms: the form of each file that the command may write, in this run or another.
        inputs: the files that the run reads. They are gone through once, and only if needed.
    """

    def __init__(
        self, path: PathLike, forms: Mapping[str, Form] | None = None, inputs: Inputs = ()
    ) -> None:
        self.path = output_path(path)
        self._forms, self._inputs = forms or {}, inputs
        self._unfinished: set[str] = set()
        self._has_steps = False
        self._aside: Path | None = None

    @contextmanager
    def held(self, names: Iterable[str] = (), has_steps: bool = False) -> Iterator["OwnedFolder"]:
        """Makes the folder, keeps other runs out of it, and in the end notes what was written.

        Args:
            names: the files that the run will write, to `check` before anything is changed.
            has_steps: whether the block starts runs of its own in this folder, as the demo does.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, not a folder")
        self.check(names)
        self.path.mkdir(parents=True, exist_ok=True)
        holder, self._has_steps = _holder_of(self.path), has_steps
        with ExitStack() as stack:
            if not (holder and holder._has_steps):
                _lock(self.path, stack)
            stack.callback(_held.reset, _held.set((*_held.get(), self)))
            self._aside = None
            stack.callback(self.finish, self._unfinished)
            yield self

    def check(self, names: Iterable[str]) -> None:
        """Refuses to write these files if one is an input, or if we never wrote what is there."""
        ledger, present = self._read_ledger(), self._present(names)
        self.refuse_inputs(present)
        known = {name for name, entry in ledger.items() if entry not in (_UNFINISHED, _NOT_WRITTEN)}
        if foreign := [x for x in present if x not in known and not self._owns(x, ledger)]:
            raise InputError(
                f"{abridged(self.path / name for name in foreign)}: not written by sgg-d2, and "
                "would be overwritten; move that away, or choose another output folder"
            )

    def refuse_inputs(self, names: Iterable[str]) -> None:
        """Refuses to write these files if the run reads one of them."""
        for name in filter(self.is_input, names):
            raise InputError(
                f"{self.path / name}: is an input, and would be overwritten; "
                "choose another output folder"
            )

    def is_input(self, name: str) -> bool:
        """Says whether the run reads this file, be it through a link or by another spelling."""
        identity = _identity(self.path / name)
        return identity is not None and identity in self._input_identities

    def owns(self, name: str) -> bool:
        """Says whether this file is there, and is as we wrote it."""
        return self._owns(name, self._read_ledger())

    def has(self, name: str, content: str | bytes) -> bool:
        """Says whether this file is there with exactly this content, whoever wrote it."""
        file, data = self.path / name, _as_bytes(content)
        return file.is_file() and file.stat().st_size == len(data) and file.read_bytes() == data

    def write(self, name: str, content: str | bytes) -> None:
        """Does `make_room`, and writes a whole file. Text is written as UTF-8."""
        if self.has(name, content):
            self.take_over([name])
        else:
            self.make_room([name])
            with atomic_path(self.path / name) as partial:
                partial.write_bytes(_as_bytes(content))
        self.finish([name])

    def make_room(self, names: Iterable[str]) -> None:
        """Does `keep_foreign` and `take_over`. Call it just before writing these files."""
        names = list(names)
        self.keep_foreign(names)
        self.take_over(names)

    def keep_foreign(self, names: Iterable[str]) -> None:
        """Sets aside those of these files that are not as we wrote them, and says so."""
        ledger, present = self._read_ledger(), self._present(names)
        self.refuse_inputs(present)
        if foreign := [name for name in present if not self._owns(name, ledger)]:
            logger.warning(
                "%s: not as sgg-d2 wrote it, so it is kept in %s.",
                abridged(self.path / name for name in foreign),
                self.set_aside(foreign),
            )

    def keep_copies(self, names: Iterable[str]) -> None:
        """Copies aside those of these files that were edited, before a resumed run adds to them."""
        ledger = self._read_ledger()
        finished = [x for x in self._present(names) if ledger.get(x, _UNFINISHED) != _UNFINISHED]
        if edited := [name for name in finished if not self._owns(name, ledger)]:
            aside = self.set_aside(edited)
            for name in edited:
                shutil.copy2(aside / name, self.path / name)
            paths = abridged(self.path / name for name in edited)
            logger.warning("%s: was edited, so a copy is kept in %s.", paths, aside)

    def take_over(self, names: Iterable[str]) -> None:
        """Notes that the run writes these files from now on. A resumed run adds to them."""
        names, ledger = set(names), self._read_ledger()
        for name in self._forms.keys() - ledger.keys() - names:  # Later, form alone will not do.
            ledger[name] = _digest(self.path / name) if self._owns(name, ledger) else _NOT_WRITTEN
        self._unfinished |= names
        self._write_ledger(ledger | dict.fromkeys(names, _UNFINISHED))

    def finish(self, names: Iterable[str]) -> None:
        """Notes the digests of files that are now whole. The end of `held` does so for the rest."""
        with suppress(OSError):  # On a full disk the files stay unfinished, as after a kill.
            if digests := {name: _digest(self.path / name) for name in names}:
                self._write_ledger(self._read_ledger() | digests)
                self._unfinished.difference_update(digests)

    def remove(self, names: Iterable[str]) -> None:
        """Deletes those of these files that are as we wrote them, and that are no input."""
        ledger = self._read_ledger()
        for name in self._present(names):
            if self._owns(name, ledger) and not self.is_input(name):
                (self.path / name).unlink()

    def set_aside(self, names: Iterable[str]) -> Path:
        """Moves files into earlier_run_N/, which is the same for a whole run, and returns that."""
        if self._aside is None:
            folders = (self.path / f"earlier_run_{number}" for number in count(1))
            self._aside = next(folder for folder in folders if not os.path.lexists(folder))
        for name in self._present(names):
            (self._aside / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(self._aside / name)
        return self._aside

    @cached_property
    def _input_identities(self) -> set[tuple[int, int] | None]:
        return _identities(self._inputs)

    def _present(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if os.path.lexists(self.path / name)]

    def _owns(self, name: str, ledger: Mapping[str, str]) -> bool:
        file, entry = self.path / name, ledger.get(name)
        if file.is_symlink() or not file.is_file() or entry == _NOT_WRITTEN:
            return False
        if entry not in (None, _UNFINISHED):
            return entry == _digest(file)
        return self._forms[name](file) if name in self._forms else entry == _UNFINISHED

    def _read_ledger(self) -> dict[str, str]:
        """Reads the ledger anew each time, since the steps of a run write to it too."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / LEDGER).read_bytes()))
        return {}

    def _write_ledger(self, ledger: Mapping[str, str]) -> None:
        write_text(self.path / LEDGER, json.dumps(ledger, indent=0, sort_keys=True))


def _holder_of(folder: Path) -> OwnedFolder | None:
    """Returns the innermost run of this thread that holds the folder."""
    return next((x for x in reversed(_held.get()) if _identity(x.path) == _identity(folder)), None)


def _lock(folder: Path, stack: ExitStack) -> None:
    """Takes the system's lock, which ends with the process however that ends."""
    from filelock import FileLock, Timeout

    file = folder / ".lock"
    if file.is_file() and file.stat().st_size:  # It is another program's, and locking empties it.
        file = folder / ".sgg_d2-lock"
    try:
        stack.enter_context(FileLock(file, timeout=0, thread_local=False))
    except Timeout:
        raise InputError(
            f"{folder}: another run is training there or writing to it; "
            "wait for its end, or choose another folder"
        ) from None
    except (OSError, NotImplementedError):
        pass  # Some file systems have no locks.


def _identity(path: PathLike) -> tuple[int, int] | None:
    """Returns what all names of one file share, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _identities(inputs: Inputs) -> set[tuple[int, int] | None]:
    paths = (os.path.expanduser(path) for path in inputs if path)
    # A data set may be named as PATH:SPLIT.
    return {_identity(path) or _identity(path.rpartition(":")[0]) for path in paths}


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _digest(file: Path) -> str:
    if not file.is_file():
        return _NOT_WRITTEN
    digest = hashlib.sha256()
    with open(file, "rb") as opened:
        while block := opened.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]
