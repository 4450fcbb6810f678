"""Gives any data set sentences and importance, so that captioners can train and be scored on it.

A relation without a sentence gets "the SUBJECT is PREDICATE the OBJECT". A caption *mentions* a
relation if it has a subject and an object that fit the two class names, in that direction.

`topic build-data` finds a caption's pairs by spaCy's parse, and lets two names fit if WordNet makes
one a sense or an ancestor of the other: "men" and "person", but not "surfer" and "man". WordNet
comes from `apt install wordnet-base` or `python -m nltk.downloader wordnet`. Loading a data set
uses a rougher rule that needs nothing installed, as --parser nouns --no-wordnet does.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.text import (
    MAX_WORDS,
    normalize_name,
    normalize_text,
    relational_sentence,
    tokenize,
)
from sgg_d2.topic.text.parsers import CaptionParser, NounOrderParser, NounPair, head_word
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


def same_head_word(first: str, second: str) -> bool:
    """Returns whether two names end in the same word or its plural. It stands in for WordNet.

    So "lights" fits "traffic light", but "man" does not fit "person".
    """
    first, second = head_word(first), head_word(second)
    return first in (second, second + "s") or first + "s" == second


@dataclass(frozen=True)
class MentionCounter:
    """Counts the captions that mention each relation, which is that relation's importance.

    The direction matters. Predicates and boxes do not, so all relations between the same two names
    count alike.

    Attributes:
        parser: finds the (subject, object) pairs of nouns in each caption.
        compatible: tells whether a caption's noun can stand for a class name.
        aliases: the standard spelling of any of the captions' nouns.
    """

    parser: CaptionParser
    compatible: Callable[[str, str], bool] = same_head_word
    aliases: Mapping[str, str] = field(default_factory=dict)

    def __call__(
        self, image_id: int | str, captions: Sequence[str], relations: Sequence[NounPair]
    ) -> list[int]:
        """Returns a count for each relation, which is given as the names of its two ends."""
        if not captions or not relations:
            return [0] * len(relations)
        by_caption = [
            [(self._spell(subject), self._spell(object_)) for subject, object_ in pairs]
            for pairs in self.parser(str(image_id), captions)
        ]
        counts = {
            ends: sum(self._is_among(ends, mentions) for mentions in by_caption)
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


def prepare(
    annotations: Annotations,
    *,
    max_words: int = MAX_WORDS,
    count_mentions: MentionCounter | None = None,
) -> Annotations:
    """Returns a copy in which every record has "captions", "sentences" and "importance".

    All text is normalised. Text that is too long is dropped, and so is a relation of an object with
    itself. All important relations stay, and of the others the first for each ordered pair. No
    image is dropped.

    Args:
        annotations: any data set. Sentences that it lacks are made from its triplets.
        max_words: the length of the longest caption or sentence to keep.
        count_mentions: gives an importance where there is none. The default goes by the order of
            class names in the captions, so that it is the same on every machine.
    """
    names = annotations.vocabulary
    count_mentions = count_mentions or MentionCounter(NounOrderParser(names.classes))
    records, losses = [], Counter[str]()
    for record in progress(annotations.records, "Preparing sentences", unit="image"):
        with located(f"the record of {record['file_name']}"):
            completed = record | _complete_text(record, names, count_mentions)
        records.append(completed | _select(completed, max_words, losses))
    for what, count in (+losses).items():
        logger.info("Left out %s: %s", what, f"{count:,}")
    return Annotations(records, names)


def fits(text: str, max_words: int = MAX_WORDS) -> bool:
    """Returns whether the text has at least one word and at most `max_words`."""
    return 0 < len(tokenize(text)) <= max_words


def _complete_text(record: Record, names: Vocabulary, count_mentions: MentionCounter) -> Record:
    labels = [names.classes[item["category_id"]] for item in record.get("annotations", [])]
    rows = record.get("relations", [])
    listed = checks.as_list(record.get("captions") or [], "'captions'")
    captions = [checks.as_name(value, "each of 'captions'") for value in listed]
    sentences = [
        normalize_text(checks.as_name(sentence, "each of 'sentences'"))
        or relational_sentence(labels[subject], names.predicates[predicate], labels[object_])
        for (subject, object_, predicate), sentence in zip(
            rows, _per_relation(record, "sentences"), strict=True
        )
    ]
    importance = _per_relation(record, "importance")
    if None in importance:
        ends = [(labels[subject], labels[object_]) for subject, object_, _ in rows]
        counts = count_mentions(record["image_id"], captions, ends)
        importance = [
            count if given is None else given
            for given, count in zip(importance, counts, strict=True)
        ]
    return {
        "relations": rows,
        "captions": list(map(normalize_text, captions)),
        "sentences": sentences,
        "importance": [checks.as_integer(value, "each 'importance'", 0) for value in importance],
    }


def _per_relation(record: Record, key: str) -> list[Any]:
    count = len(record.get("relations", []))
    values = checks.as_list(record.get(key, [None] * count), repr(key))
    if len(values) != count:
        raise InputError(f"has {count} relations, but {len(values)} entries in {key!r}")
    return values


def _select(record: Record, max_words: int, losses: Counter[str]) -> Record:
    """Returns the text and the relations that stay, and counts the others in `losses`."""
    captions = [caption for caption in record["captions"] if fits(caption, max_words)]
    losses[f"captions of no or over {max_words} words"] += len(record["captions"]) - len(captions)
    kept, unimportant_pairs = [], set()
    for position, (subject, object_, _) in enumerate(record["relations"]):
        if subject == object_:
            losses["relations of an object with itself"] += 1
        elif not fits(record["sentences"][position], max_words):
            losses[f"relations of over {max_words} words"] += 1
        elif record["importance"][position]:
            kept.append(position)
        elif (subject, object_) in unimportant_pairs:
            losses["unimportant relations that repeat a pair"] += 1
        else:
            kept.append(position)
            unimportant_pairs.add((subject, object_))
    parallel = ("relations", "sentences", "importance")
    return {"captions": captions} | {key: [record[key][at] for at in kept] for key in parallel}
