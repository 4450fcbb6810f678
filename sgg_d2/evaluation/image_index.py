"""Finds the annotated image that a prediction is for, though the two may lie in other folders."""

import os
from collections import defaultdict
from collections.abc import Iterable

from sgg_d2.errors import InputError


class ImageIndex:
    """Gives each image to the one record whose path ends most like its own."""

    def __init__(self, file_names: Iterable[str]) -> None:
        self._file_names = list(file_names)
        self._by_ending: dict[str, int | None] = {}  # None where several images share it.
        for image, file_name in enumerate(self._file_names):
            endings = _endings(file_name)
            if endings[0] in self._by_ending:
                raise InputError(f"has two records of {file_name}")
            for ending in endings:
                self._by_ending[ending] = None if ending in self._by_ending else image
        # For each image, the places of the records that fit it, and the length of the fit.
        self._claims: dict[int, dict[str, int]] = defaultdict(dict)

    def claim(self, place: str, file_name: str) -> int | None:
        """The image of the record at `place`, unless a record met so far fits that better."""
        ending = self._longest_known_ending(file_name)
        image = self._by_ending.get(ending)
        if image is None:
            return None
        claims = self._claims[image]
        claims[place] = len(ending)
        return image if _best(claims) == place else None

    def is_ambiguous(self, file_name: str) -> bool:
        ending = self._longest_known_ending(file_name)
        return ending in self._by_ending and self._by_ending[ending] is None

    def has_whole_path(self, file_name: str) -> bool:
        return _endings(file_name)[0] in self._by_ending

    def was_misled(self) -> bool:
        """Whether an image went to a record before one that fits it better was met."""
        return any(_best(claims) != next(iter(claims)) for claims in self._claims.values())

    def refuse_ties(self) -> None:
        for image, claims in self._claims.items():
            longest = max(claims.values())
            first, *others = (place for place, length in claims.items() if length == longest)
            if others:
                raise InputError(
                    f"{others[0]}: is a second record for {self._file_names[image]}, after {first}"
                )

    def _longest_known_ending(self, file_name: str) -> str:
        return next((each for each in _endings(file_name) if each in self._by_ending), "")


def _endings(file_name: str) -> list[str]:
    """The whole path, then ever less of it, down to the name."""
    parts = os.path.abspath(file_name.replace("\\", "/")).split(os.sep)
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _best(claims: dict[str, int]) -> str:
    return max(claims, key=claims.__getitem__)
