"""A relation's importance: how many captions mention its subject together with its object."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sgg_d2.topic.text import normalize_name
from sgg_d2.topic.text.parsers import CaptionParser, NounPair
from sgg_d2.topic.text.taggers import head_word


def same_head_word(first: str, second: str) -> bool:
    """Stands in for WordNet: "lights" fits "traffic light", but "man" does not fit "person"."""
    first, second = head_word(first), head_word(second)
    return first in (second, second + "s") or first + "s" == second


@dataclass(frozen=True)
class MentionCounter:
    """Direction matters. Predicates and boxes do not, so all instances of two names count alike."""

    parser: CaptionParser
    compatible: Callable[[str, str], bool] = same_head_word
    aliases: Mapping[str, str] = field(default_factory=dict)  # For the captions' nouns.

    def __call__(
        self, image_id: int | str, captions: Sequence[str], relations: Sequence[NounPair]
    ) -> list[int]:
        """The count for each relation, which is given as the names of its two ends."""
        if not captions or not relations:
            return [0] * len(relations)
        of_each_caption = [
            [(self._spell(subject), self._spell(object_)) for subject, object_ in pairs]
            for pairs in self.parser(str(image_id), captions)
        ]
        counts = {
            ends: sum(self._is_among(ends, mentions) for mentions in of_each_caption)
            for ends in set(relations)
        }
        return [counts[ends] for ends in relations]

    def _spell(self, noun: str) -> str:
        name = _plain(noun)
        return _plain(self.aliases.get(name, name))

    def _is_among(self, ends: NounPair, mentions: list[NounPair]) -> bool:
        names = _plain(ends[0]), _plain(ends[1])
        return all(names) and any(
            mention == names or all(map(self.compatible, mention, names)) for mention in mentions
        )


def _plain(name: str) -> str:
    return normalize_name(re.sub(r"\d", "", name).replace("_", " "))
