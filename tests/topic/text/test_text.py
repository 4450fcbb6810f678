import pickle
import sys

import pytest

from sgg_d2.errors import InputError
from sgg_d2.topic.text import (
    WordVocabulary,
    build_noun_tagger,
    normalize_name,
    relational_sentence,
    tokenize,
)
from sgg_d2.topic.text.parsers import load_spacy
from sgg_d2.topic.text.words import PredicateFinder
from sgg_d2.utils.imports import MissingDependencyError


def test_plain_forms():
    assert tokenize(" A man's T-shirt,\n<UNK> (red)!") == ["a", "mans", "tshirt", "<UNK>", "(red)"]
    assert normalize_name(" CAFÉ's  90° ½ sign™… ") == "cafes 90 degree half sign"
    assert tokenize("cafe\N{COMBINING ACUTE ACCENT}") == ["café"]


def test_vocabulary_is_ordered_by_count_then_spelling():
    words = WordVocabulary.build(["b a c <UNK>", "C a b <UNK>", "c d"], min_count=2)
    assert words.words == ("c", "a", "b", "<UNK>")
    assert len(words) == 5
    assert words.encode("A d c.") == [2, 4, 1]
    assert words.decode([2, 4, 1, 0, 3]) == words.decode([2, 4, 1, -1]) == "a <UNK> c"
    assert WordVocabulary(words.words) == words


def test_by_default_a_word_must_occur_more_than_five_times():
    assert WordVocabulary.build(["a b"] * 5 + ["a"]).words == ("a", "<UNK>")


def test_a_repeated_word_is_refused():
    with pytest.raises(InputError, match="'a' is listed 2 times"):
        WordVocabulary(["a", "b", "a"])


@pytest.mark.parametrize(
    ("parts", "sentence"),
    [
        (("dog", "lying on", "sofa", "brown"), "the brown dog is lying on the sofa"),
        (("man", "wears a", "T-shirt", "", "red"), "the man wears the red tshirt"),
        (("traffic_light", "across", "road"), "the traffic light is across the road"),
        (("tree", "as tall as", "house"), "the tree is as tall as the house"),
        (("cars", "are on the", "road"), "the cars are on the road"),
        (("cat", "a", "pet"), "the cat is the pet"),
    ],
)
def test_template(parts, sentence):
    assert relational_sentence(*parts) == sentence


def test_class_names_as_nouns():
    tag = pickle.loads(pickle.dumps(build_noun_tagger("classes", ["Dog", "traffic_light", "bus"])))
    tokens = tokenize("dogs at a traffic light by the bus")
    assert tag(tokens) == [True, False, False, False, True, False, False, True]


def test_spacy_tags_tokens_as_they_are():
    pytest.importorskip("en_core_web_sm")
    tag = build_noun_tagger("spacy")
    tokens = tokenize("a man is riding two horses/ponies")  # spaCy would split the last one.
    assert tag(tokens) == [False, True, False, False, False, True]
    assert tag([]) == []


@pytest.mark.parametrize("name", ["spacy", "nltk"])
def test_a_missing_tagger_says_what_to_install(name, monkeypatch):
    load_spacy.cache_clear()
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingDependencyError, match=f"pip install {name}"):
        build_noun_tagger(name)


def test_an_unknown_tagger_lists_the_known():
    with pytest.raises(InputError, match="choose from 'classes', 'spacy', 'nltk'"):
        build_noun_tagger("stanford")


@pytest.mark.parametrize(
    ("sentence", "predicate"),
    [
        ("the lamp is on the top of the table", "on the top of"),
        ("the man is standing on the box", "Standing_on"),
        ("the top hat is on the top", "on"),
        ("the cup is in the box", "in a"),
        ("the <UNK> the box", "related to"),
    ],
)
def test_the_predicate_of_a_sentence(sentence, predicate):
    known = ["on", "on the top of", "Standing_on", "in a", "top hat is"]
    assert PredicateFinder(known)(sentence) == predicate
