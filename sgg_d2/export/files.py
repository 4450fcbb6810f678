"""The text file that an export streams into."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from sgg_d2.utils.files import atomic_path


@contextmanager
def open_export(folder: Path, name: str) -> Iterator[IO[str]]:
    """The file appears only if the block succeeds. Line ends are written as they are."""
    # A file name that is not Unicode has lone surrogates, which UTF-8 cannot hold.
    with (
        atomic_path(Path(folder, name)) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
