"""The figure in one cell of a table: its text, its caveat, and whether it is its column's best."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum


class Caveat(Enum):
    """Why a figure of a file of predictions cannot be taken at face value. The gravest is first.

    Attributes:
        mark: what a table prints beside the figure, or in its place.
        label: a few words, for charts and CSV.
        meaning: the sentence that explains the mark.
    """

    ONE_PREDICATE = (
        "n/a",
        "one predicate a pair",
        "The metric needs several predicates a pair, and the file lists one",
    )
    ANNOTATED_PAIRS = (
        "‡",
        "annotated pairs only",
        "The file lists only annotated pairs, so this compares only with others like it",
    )
    TOO_FEW = (
        "†",
        "too few listed",
        "The file lists too few triplets for some images, so its figure may be too low",
    )

    def __init__(self, mark: str, label: str, meaning: str) -> None:
        self.mark, self.label, self.meaning = mark, label, meaning

    @classmethod
    def gravest(cls, caveats: Iterable["Caveat | None"]) -> "Caveat | None":
        """Returns the gravest of these caveats, or None if there is none."""
        present = set(caveats)
        return next((caveat for caveat in cls if caveat in present), None)


@dataclass(frozen=True)
class Cell:
    """A figure of a table.

    Attributes:
        value: the figure, or NaN if there is none.
        plus_minus: what follows its ±, or NaN for nothing.
        caveat: why it may mislead, if it may.
        is_signed: whether it is a difference, and so always shown with its sign.
    """

    value: float = math.nan
    plus_minus: float = math.nan
    caveat: Caveat | None = None
    is_signed: bool = False

    def __str__(self) -> str:
        if math.isnan(self.value):
            return Caveat.ONE_PREDICATE.mark if self.caveat is Caveat.ONE_PREDICATE else "-"
        plus_minus = "" if math.isnan(self.plus_minus) else f"±{self.plus_minus:.1f}"
        mark = self.caveat.mark if self.caveat else ""
        return f"{self.value:{'+' * self.is_signed}.1f}{plus_minus}{mark}"


def best_of(column: Sequence[Cell]) -> list[int]:
    """Returns the positions of the highest figures of a column, as they are rounded for print.

    Figures on annotated pairs compete only if there are no others, and a lone figure is no best.
    """
    shown = {at: round(x.value, 1) for at, x in enumerate(column) if not math.isnan(x.value)}
    fair = {at: x for at, x in shown.items() if column[at].caveat is not Caveat.ANNOTATED_PAIRS}
    rivals = fair or shown
    highest = max(rivals.values(), default=math.nan)
    return [at for at, value in rivals.items() if value == highest] if len(rivals) > 1 else []


def explain_marks(cells: Iterable[Cell]) -> list[str]:
    """Returns a sentence for each mark that these cells show."""
    shown = {cell.caveat for cell in cells if str(cell) != "-"}
    return [f"{caveat.mark}: {caveat.meaning}." for caveat in Caveat if caveat in shown]
