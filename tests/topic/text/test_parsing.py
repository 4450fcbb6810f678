import json
import zipfile

import pytest

from sgg_d2.errors import InputError
from sgg_d2.topic.data import MentionCounter
from sgg_d2.topic.text import build_noun_tagger
from sgg_d2.topic.text import wordnet as wordnet_module
from sgg_d2.topic.text.parsers import DependencyParser, FileParser, NounOrderParser
from sgg_d2.topic.text.wordnet import WordNet
from sgg_d2.utils.imports import MissingDependencyError


@pytest.fixture(scope="module")
def wordnet():
    try:
        return WordNet()
    except MissingDependencyError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        *(("men", "person", True), ("zebra", "animal", True), ("bike", "bicycle", True)),
        *(("dog", "cat", False), ("man", "woman", False), ("surfer", "man", False)),
        *(("puppies", "dog", True), ("traffic lights", "light", True), ("xyzzy", "", False)),
    ],
)
def test_compatible_nouns(wordnet, first, second, expected):
    assert wordnet.compatible(first, second) == wordnet.compatible(second, first) == expected


def test_wordnet_is_found_in_an_archive_of_nltk(tmp_path, monkeypatch):
    monkeypatch.setattr(wordnet_module, "_SYSTEM_FOLDERS", ())
    monkeypatch.delenv("WNSEARCHDIR", raising=False)
    for variable in ("NLTK_DATA", "HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(MissingDependencyError, match="apt install wordnet-base"):
        WordNet()
    with pytest.raises(InputError, match="lacks WordNet's files"):
        WordNet(tmp_path)
    (tmp_path / "corpora").mkdir()
    with zipfile.ZipFile(tmp_path / "corpora/wordnet.zip", "w") as archive:
        archive.writestr("wordnet/index.noun", "  1 licence\nbird n 1 0 1 0 01\ngoose n 1 0 1 0 02")
        archive.writestr("wordnet/data.noun", "02 05 n 01 goose 0 001 @ 01 n 0000 | it honks")
        archive.writestr("wordnet/noun.exc", "geese goose\n")
    assert WordNet().compatible("geese", "birds")


@pytest.mark.parametrize(
    ("caption", "pairs"),
    [
        ("A man is riding a horse on the beach.", "man-horse man-beach"),
        ("Two dogs lying on a sofa", "dog-sofa"),
        ("A man and a woman hold kites and flags.", "man-kite man-flag woman-kite woman-flag"),
        ("A plate with some carrots.", "plate-carrot"),
        ("The truck is parked next to a trailer.", "truck-trailer"),
        ("A girl who wears a hat.", "girl-hat"),
        ("A boy sits on a bench and eats a sandwich.", "boy-bench boy-sandwich"),
        ("It is raining.", ""),
        ("", ""),
    ],
)
def test_dependency_rules(caption, pairs):
    pytest.importorskip("en_core_web_sm")
    [found] = DependencyParser()("1", [caption])
    assert sorted(map("-".join, found)) == sorted(pairs.split())


def test_noun_order():
    parse = NounOrderParser(["man", "horse", "beach"])
    pairs = parse("1", ["A man with two horses on a beach.", "A man."])
    assert pairs == [[("man", "horses"), ("horses", "beach")], []]


def test_importance_counts_captions_whatever_the_predicate(tmp_path, wordnet):
    triples = [
        [["Men", "ride", "bike"], ["man", "on", "bicycle"]],
        [["dude2", "near", "bikes"], ["qux", "by", "zot"]],
        [["bike", "under", "woman"]],
    ]
    path = tmp_path / "triples.json"
    path.write_text(json.dumps({"7": triples}))
    count = MentionCounter(FileParser(path), wordnet.compatible, aliases={"dude": "man"})
    relations = [("person", "bicycle"), ("bicycle", "man"), ("qux", "zot"), ("dog", "bicycle")]
    assert count(7, ["a", "b", "c"], relations[:3]) == [2, 0, 1]
    assert count(8, ["a"], relations) == [0] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [([[]], "keys are image ids"), ({"7": [["a", "on", "b"]]}, "image 7: a triple must be")],
)
def test_a_bad_file_of_triples(tmp_path, content, message):
    (tmp_path / "triples.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        FileParser(tmp_path / "triples.json")


def test_nltk_tags_with_the_model_that_it_finds(tmp_path, monkeypatch):
    nltk = pytest.importorskip("nltk")
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    with pytest.raises(MissingDependencyError, match="downloader averaged_perceptron_tagger_eng"):
        build_noun_tagger("nltk")
    name, tags = "averaged_perceptron_tagger_eng", {"dog": "NN", "chases": "VBZ", "cats": "NNS"}
    (folder := tmp_path / "taggers" / name).mkdir(parents=True)
    for part, content in {"weights": {}, "tagdict": tags, "classes": [*tags.values()]}.items():
        (folder / f"{name}.{part}.json").write_text(json.dumps(content))
    assert build_noun_tagger("nltk")(list(tags)) == [True, False, True]
