"""Finds the annotated image that a prediction is for, though the two may lie in other folders."""

from array import array
from collections.abc import Iterable

from sgg_d2.data.path_endings import Fit, PathEndings
from sgg_d2.errors import InputError


class ImageIndex(PathEndings):
    """Gives each image to the one record whose path ends most like its own.

    Attributes:
        was_misled: whether an image went to a record before one that fits it better was met.
    """

    def __init__(self, file_names: Iterable[str]) -> None:
        super().__init__(file_names)
        if self.repeated:
            raise InputError(f"has two records of {self.repeated[0]}")
        self.was_misled = False
        # For each image, the number of the record that fits it best, and the length of the fit.
        self._owners, self._lengths = (array("i", [0]) * len(self.paths) for _ in range(2))
        self._rivals: dict[int, int] = {}  # The first record that fits as well as the owner.

    def claim(self, record: int, fit: Fit) -> bool:
        """Whether the record with this number gets its image: no other so far fits it better."""
        image = fit.position
        if image is None or fit.length < self._lengths[image]:
            return False
        if fit.length > self._lengths[image]:
            self.was_misled |= self._lengths[image] > 0
            self._owners[image], self._lengths[image] = record, fit.length
            self._rivals.pop(image, None)
        elif record != self._owners[image]:
            self._rivals.setdefault(image, record)
        return record == self._owners[image]

    def first_tie(self) -> tuple[str, int, int] | None:
        """An image that two records fit equally well, and their numbers."""
        ties = ((self.paths[at], self._owners[at], rival) for at, rival in self._rivals.items())
        return next(ties, None)
