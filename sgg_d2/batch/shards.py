"""Splits the input of a run into parts that independent jobs can do."""

import re
from dataclasses import dataclass

from sgg_d2.errors import InputError


@dataclass(frozen=True)
class Shard:
    """One of `count` successive parts of the input, whose numbers of files differ by one at most.

    The parts follow the order of a single run, so their graphs, joined in order, are that run's.

    Attributes:
        index: which part it is, from 0.
        count: how many parts there are.
    """

    index: int
    count: int

    def __post_init__(self) -> None:
        if self.count < 1:
            raise InputError(f"{self} has no parts; write I/N, the Ith of N parts, such as 0/3")
        if not 0 <= self.index < self.count:
            last = Shard(self.count - 1, self.count)
            raise InputError(f"there is no part {self}; they count from 0/{self.count} to {last}")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Reads "I/N", such as "0/3" for the first of three parts."""
        if not (numbers := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)):
            raise InputError(f"{text!r} is not I/N, the Ith of N parts from 0, such as 0/3")
        return cls(int(numbers[1]), int(numbers[2]))

    def positions(self, total: int) -> range:
        """Returns the positions of this part's files among so many."""
        start, stop = (-(-total * edge // self.count) for edge in (self.index, self.index + 1))
        return range(start, stop)
