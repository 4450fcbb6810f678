"""Words: tokens, vocabularies, sentences and nouns. Nothing here needs torch."""

from sgg_d2.topic.text.sentences import relational_sentence
from sgg_d2.topic.text.taggers import NOUN_TAGGERS, NounTagger, build_noun_tagger
from sgg_d2.topic.text.tokens import MAX_WORDS, UNKNOWN, normalize_name, normalize_text, tokenize
from sgg_d2.topic.text.vocabulary import BOUNDARY, WordVocabulary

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
