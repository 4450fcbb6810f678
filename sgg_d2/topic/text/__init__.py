"""Handles words: tokens, vocabularies, sentences and nouns. Nothing here needs torch."""

from sgg_d2.topic.text.parsers import NOUN_TAGGERS, NounTagger, build_noun_tagger
from sgg_d2.topic.text.words import (
    BOUNDARY,
    MAX_WORDS,
    UNKNOWN,
    WordVocabulary,
    normalize_name,
    normalize_text,
    relational_sentence,
    tokenize,
)

__all__ = [
    "BOUNDARY",
    "MAX_WORDS",
    "NOUN_TAGGERS",
    "UNKNOWN",
    "NounTagger",
    "WordVocabulary",
    "build_noun_tagger",
    "normalize_name",
    "normalize_text",
    "relational_sentence",
    "tokenize",
]
