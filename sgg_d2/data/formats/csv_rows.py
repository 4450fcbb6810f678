"""Reads CSV files as spreadsheets save them."""

import csv
from collections.abc import Iterator
from pathlib import Path

from sgg_d2.errors import InputError
from sgg_d2.utils.files import read_lines

DELIMITERS = ",;\t|"


def read_rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the trimmed cells of each row that is not empty."""
    reader = csv.reader(read_lines(path), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip().lstrip("\ufeff") for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: invalid CSV: {error}") from None
