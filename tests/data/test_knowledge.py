"""GB-Net's file of outside knowledge."""

import logging

import numpy as np
import pytest

from sgg_d2 import InputError
from sgg_d2.data.knowledge import MAX_RELATIONS, check_knowledge_file, read_knowledge
from sgg_d2.structures import Vocabulary

NAMES = Vocabulary(("dog", "animal", "chair", "watch"), ("sitting on", "on", "watch"))
FACTS = "dog,is a,animal\nchair,used for,sitting on,0.5\n"
EDGES = [
    ("is a", "class", "class", {(0, 1): 1}),
    ("is a, reversed", "class", "class", {(1, 0): 1}),
    ("used for", "class", "predicate", {(2, 0): 0.5}),
    ("used for, reversed", "predicate", "class", {(0, 2): 0.5}),
]


@pytest.fixture
def read(tmp_path):
    def edges(text, names=NAMES, encoding="utf-8"):
        path = tmp_path / "facts.csv"
        path.write_text(text, encoding)
        sizes = {"class": len(names.classes), "predicate": len(names.predicates)}
        found = []
        for edge_type in read_knowledge(path, names):
            name, senders, receivers, matrix = vars(edge_type).values()
            assert matrix.dtype == np.float32
            assert matrix.shape == (sizes[senders], sizes[receivers])
            entries = {at: weight for at, weight in np.ndenumerate(matrix) if weight}
            found.append((name, senders, receivers, entries))
        return found

    return edges


@pytest.mark.parametrize(
    "text",
    [
        FACTS,
        "chair,used for,sitting on,0.5\ndog,is a,animal,1\ndog,Is A,animal\ndog,eats,chair,0",
        "Source,Relation,Target,Weight\n" + FACTS,
        "My facts, by me, 2024\n\nsubject;predicate;object;score\ndog;is a;animal;\n"
        "chair;used for;sitting on;0,5\n;;;\n",
        "sep=;\ndog;is a;animal\nchair;used for;sitting on;0,5\n",
        "weight\tto\tfrom\ttype\n\tanimal\tdog\tis a\n0.5\tsitting on\tchair\tused for\n",
        ',DOG, is  a , "Animal",,\r\n,Chair,Used For,Sitting On,.5,\r\n',
        ",source,relation,target,weight\n0,dog,is a,animal,1.0\n1,chair,used for,sitting on,0.5",
    ],
)
def test_a_file_gives_the_same_edges_however_it_is_saved(text, read, caplog):
    assert read(text) == EDGES
    assert read(text, encoding="utf-16") == EDGES
    assert not caplog.text


def test_a_relation_has_a_type_for_each_pair_of_kinds(read):
    assert read("sitting on,is a,on\ndog,is a,animal") == [
        *EDGES[:2],
        ("is a", "predicate", "predicate", {(0, 1): 1}),
        ("is a, reversed", "predicate", "predicate", {(1, 0): 1}),
    ]


def test_edges_that_go_both_ways_get_no_reverse(read):
    assert read("dog,like,chair\nchair,like,dog") == [
        ("like", "class", "class", {(0, 2): 1, (2, 0): 1})
    ]
    assert [name for name, *_ in read("dog,with,on\non,with,dog")] == ["with", "with"]
    assert len(read("dog,like,chair,2\nchair,like,dog")) == 2
    # This matrix equals its transpose, but nothing in it leads from a predicate to a class.
    assert len(read("dog,does,on", Vocabulary(("dog",), ("on",)))) == 2


@pytest.mark.parametrize(
    ("text", "kinds", "entry"),
    [
        ("watch,is a,chair\ndog,is a,animal", ("class", "class"), (3, 2)),
        ("watch,used for,watch\nchair,used for,on", ("class", "predicate"), (3, 2)),
        ("dog,likes,Predicate: watch", ("class", "predicate"), (0, 2)),
        ("dog,likes,class:watch", ("class", "class"), (0, 3)),
    ],
)
def test_a_name_of_both_kinds_is_settled_by_other_rows_or_a_prefix(text, kinds, entry, read):
    (_, *found, entries), _ = read(text)
    assert tuple(found) == kinds
    assert entry in entries


@pytest.mark.parametrize("others", ["", "dog,likes,on\ndog,likes,chair", "dog,is a,animal"])
def test_a_name_of_both_kinds_is_not_guessed(others, read):
    with pytest.raises(
        InputError, match=r"line 1: 'watch' is both.*class:watch or predicate:watch"
    ):
        read(f"dog,likes,watch\n{others}")


def test_whatever_is_left_out_is_named(read, caplog):
    header = "source,relation,target,weight,note\n"
    with caplog.at_level(logging.WARNING):
        assert read(header + FACTS + "cat,is a,animal\nclass:on,is a,dog\ndog,is a") == EDGES
    assert "2 of 4 rows are left out" in caplog.text
    assert "'cat', 'class:on'" in caplog.text
    assert "the column 'note', line 6" in caplog.text


def test_head_and_tail_may_be_classes(read):
    assert read("head,near,tail", Vocabulary(("head", "tail"), ()))[0][3] == {(0, 1): 1}


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("dog,is a,animal,1.250", 1.25),
        ("dog;is a;animal;1,250\ndog;is a;chair;0,5", 1.25),
        ("dog;is a;animal;1,250\ndog;is a;chair;0.5", 1250),
    ],
)
def test_the_file_shows_its_decimal_mark(text, weight, read):
    assert read(text)[0][3][0, 1] == weight


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("", "has no row"),
        ("source,relation,target\n", "has no row"),
        ("dog is a animal", "has no row"),
        ("dog,is a,animal,often", "line 1: the weight must be a number, not 'often'"),
        ("dog,is a,animal,nan", "line 1: the weight must be a number"),
        ("dog,is a,animal,1e39", "line 1: the weight must be a number"),
        ("dog,is a,animal,-1", "line 1: the weight -1 is negative"),
        ("dog,is a,animal,0", "every weight is 0"),
        ("dog,is a,animal,0,5", "line 1: has more than four cells"),
        ("dog;is a;animal;1,250", "line 1: the mark in 1,250"),
        (FACTS + "dog,is a,animal,2", "line 3: gives the weight 2 to a fact that has 1 in line 1"),
        ("subject,relation,object,source\ndog,is a,animal,me", "both 'subject' and 'source'"),
        ("".join(f"dog,r{n},dog\n" for n in range(MAX_RELATIONS + 1)), "has 65 relations"),
    ],
    ids=lambda text: str(text)[:30],
)
def test_a_bad_file_is_refused_without_a_vocabulary(text, message, tmp_path):
    path = tmp_path / "facts.csv"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=rf"facts\.csv.*{message}"):
        check_knowledge_file(path)


def test_what_only_the_vocabulary_shows_is_refused(read):
    with pytest.raises(InputError, match=r"no row joins.*'cat', 'is a'.*header"):
        read("cat,animal,is a")
    with pytest.raises(InputError, match="line 2: gives the weight 2"):
        read("dog,is a,animal\nDog,is a,class:animal,2")
