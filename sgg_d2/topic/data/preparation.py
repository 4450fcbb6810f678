"""From any data set to one that captioners train on and are scored on."""

import logging
from collections import Counter
from typing import Any

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.data.importance import MentionCounter
from sgg_d2.topic.text import MAX_WORDS, normalize_text, relational_sentence, tokenize
from sgg_d2.topic.text.parsers import NounOrderParser
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


def prepare(
    annotations: Annotations,
    *,
    max_words: int = MAX_WORDS,
    count_mentions: MentionCounter | None = None,
) -> Annotations:
    """A copy in which each record has "captions", "sentences" and "importance", in plain form.

    Text that is too long is dropped, and so is a relation of an object with itself. All important
    relations stay, and of the others the first for each ordered pair. No image is dropped.

    Args:
        count_mentions: gives an importance where there is none. The default goes by the order
            of class names in the captions, so that it is the same on every machine.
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
    return 0 < len(tokenize(text)) <= max_words


def _complete_text(record: Record, names: Vocabulary, count_mentions: MentionCounter) -> Record:
    labels = [names.classes[item["category_id"]] for item in record.get("annotations", [])]
    rows = record.get("relations", [])
    listed = checks.as_list(record.get("captions") or [], "'captions'")
    captions = [checks.as_name(each, "each of 'captions'") for each in listed]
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
            count if own is None else own for own, count in zip(importance, counts, strict=True)
        ]
    return {
        "relations": rows,
        "captions": list(map(normalize_text, captions)),
        "sentences": sentences,
        "importance": [checks.as_integer(each, "each 'importance'", 0) for each in importance],
    }


def _per_relation(record: Record, key: str) -> list[Any]:
    count = len(record.get("relations", []))
    values = checks.as_list(record.get(key, [None] * count), repr(key))
    if len(values) != count:
        raise InputError(f"has {count} relations, but {len(values)} entries in {key!r}")
    return values


def _select(record: Record, max_words: int, losses: Counter[str]) -> Record:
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
