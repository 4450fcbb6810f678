"""Reads CSV files as spreadsheets save them: their header, their rows and their numbers."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from sgg_d2.errors import InputError
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_lines

DELIMITERS = ",;\t|"
SUFFIXES = (".csv", ".tsv", ".txt")

_MAX_TITLE_ROWS = 20
_NOT_OF_A_NAME = re.compile(r"[(\[]\s*(px|pixels?)\s*[)\]]|[\W_]")
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d([.,]\d+)?E[+-]\d+")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
# For each decimal mark, a number whose thousands are set off by the other one.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


def read_rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the trimmed cells of each row that is not empty."""
    # Files that were joined end to end have a BOM in the middle.
    lines = (line.lstrip("\ufeff") for line in read_lines(path))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: invalid CSV: {error}") from None


@lru_cache(maxsize=1024)
def simplified(column: str) -> str:
    """Returns a column's name without case, punctuation and unit, as "xmin" for "X_min (px)"."""
    return _NOT_OF_A_NAME.sub("", column.lower())


@dataclass(frozen=True)
class Table:
    """A CSV file whose header has been found.

    Attributes:
        path: the file.
        delimiter: what separates its cells.
        line: the number of the header's line.
        titles: the header's cells, as they are written.
    """

    path: Path
    delimiter: str
    line: int
    titles: list[str]

    @property
    def columns(self) -> list[str]:
        """The `simplified` titles."""
        return list(map(simplified, self.titles))

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Yields the place and the cells of each row under the header. A row may be too short.

        Joined files repeat their header, maybe in another order, which holds from there on.
        """
        columns, order = self.columns, None
        names = set(columns) | {""}
        for line, cells in read_rows(self.path, self.delimiter):
            if line <= self.line or cells[0].lower().startswith("sep="):
                continue
            place = f"{self.path}, line {line}"
            if all(simplified(cell) in names for cell in cells):
                repeated = [simplified(cell) for cell in cells]
                if {*repeated, ""} == names:
                    is_same = repeated[: len(columns)] == columns
                    order = None if is_same else [[*repeated, ""].index(x) for x in columns]
                    continue
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{place}: has {len(cells)} cells, but the header has {len(columns)}; "
                    f"put quotes around a cell that has {self.delimiter!r} in it"
                )
            if order:
                cells = [cells[at] if at < len(cells) else "" for at in order]
            yield place, cells


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Looks for a header among a file's first rows, with each of the usual delimiters.

    Args:
        path: the file. If it is not text, it has no header.
        is_header: says whether a row, whose cells are `simplified`, is the header.
    """
    delimiters = DELIMITERS
    with suppress(InputError):  # Excel's own way to say which it is.
        if stated := re.match(r'"?sep=([^\w\s"])', next(read_lines(path), ""), re.IGNORECASE):
            delimiters = stated[1] + delimiters
    for delimiter in delimiters:
        with suppress(InputError):
            for line, cells in islice(read_rows(path, delimiter), _MAX_TITLE_ROWS):
                if is_header([simplified(cell) for cell in cells]):
                    while not cells[-1]:
                        cells.pop()
                    return Table(path, delimiter, line, cells)
    return None


def check_not_rounded(cell: str, column: str) -> str:
    """Returns an id, unless a spreadsheet has taken it for a number and cut its digits off."""
    if _ROUNDED_BY_A_SPREADSHEET.fullmatch(cell):
        raise InputError(f"the {column} {cell} was turned into a number; keep it as text")
    return cell


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that keeps a spreadsheet from running text as a formula."""
    is_escaped = cell.startswith("'") and cell[1:].lstrip().startswith(("=", "+", "-", "@"))
    return cell[1:] if is_escaped else cell


def decimal_marks(cell: str) -> str:
    """Returns the decimal marks that a number may have been written with: "", ".", "," or ".,".

    "12" says nothing, "0,5" and "1.234,5" have a comma, and "1,234" is a number with either.
    """
    if "," not in cell and "." not in cell:
        return ""
    cell = _SPACED_THOUSANDS.sub("", cell)
    marks = [mark for mark in ".," if _GROUPED[mark].fullmatch(cell) or _is_plain(cell, mark)]
    if len(marks) == 2 and len(cell.lstrip("+-")) > len("12.345"):
        return cell[-4]  # No image has 120,500 pixels on a side.
    return "".join(marks)


def _is_plain(cell: str, mark: str) -> bool:
    return cell.count(mark) == cell.count(".") + cell.count(",") == 1


def read_number(cell: str, column: str, mark: str) -> float:
    """Reads a number with any decimal and thousands marks.

    Args:
        cell: the text.
        column: what a message calls it.
        mark: the decimal mark, "." or ",", in case the cell does not show which it is.
    """
    if cell.isdecimal():
        return checks.as_number(cell, column)
    possible = decimal_marks(cell)
    mark = mark if len(possible) == 2 else possible
    text = _SPACED_THOUSANDS.sub("", cell).replace("\N{MINUS SIGN}", "-")
    if mark:
        text = text.replace("," if mark == "." else ".", "").replace(",", ".")
    try:
        return checks.as_number(text, column)
    except InputError:
        raise InputError(f"{column} must be a number, not {cell[:40]!r}") from None
