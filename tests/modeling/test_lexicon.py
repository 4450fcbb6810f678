from itertools import permutations

import numpy as np
import pytest

from sgg_d2.modeling.lexicon import Concept, Lexicon

ANCHORS = ["car", "bus", "traffic light", "light", "cup", "shelf", "puppy", "knife", "shoe", "sofa"]
WORDS = ["mini", "mug", "coffee", "pet", "parked"]
CONCEPTS = [
    Concept("on", says=["on", "on top of", "atop"]),
    Concept("riding", says=["riding"], reversed=["ridden by"], parent="on"),
    Concept("surfing", says=["surfing"], parent="riding"),
    Concept("behind", says=["behind"]),
    Concept("carrying", says=["carrying"]),
]
LEXICON = Lexicon(ANCHORS, WORDS, CONCEPTS)


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("CAR", "car"),
        ("Small_Red_Cars 2", "car"),
        ("buses", "bus"),
        ("puppies", "puppy"),
        ("shelves", "shelf"),
        ("knives", "knife"),
        ("TrafficLight", "traffic light"),
        ("red traffic-lights", "traffic light"),
        ("ceiling light", "light"),
        ("cup of coffee", "cup"),
        ("pair of shoes", "shoe"),
        ("car (automobile)", "car"),
        ("settee/sofa", "sofa"),
        ("minibus", "bus"),
        ("car parked", "car"),
        ("coffee mug", "mug"),
        ("carpet", None),  # "car" and "pet" are known, but "pet" is no anchor.
        ("zxqv", None),
        ("17", None),
        ("", None),
    ],
)
def test_a_label_is_read_as_the_thing_that_it_names(label, name):
    row = LEXICON.find_label(label)
    assert (None if row is None else [*ANCHORS, *WORDS][row]) == name


def shares(*predicates):
    """What each predicate gets of each concept. "~" marks one from the other end."""
    rows = [f"{turn}{concept.name}" for turn in ("", "~") for concept in CONCEPTS]
    return {
        predicate: {rows[row]: round(float(column[row]), 3) for row in column.nonzero()[0]}
        for predicate, column in zip(predicates, LEXICON.route(predicates).T, strict=True)
    }


@pytest.mark.parametrize("form", ["carrying", "carries", "carry", "Carried", "is carrying a"])
def test_every_form_of_a_verb_is_the_same_predicate(form):
    assert shares(form) == {form: {"carrying": 1}}


def test_an_irregular_verb_is_read_as_its_own():
    assert shares("rode") == {"rode": {"riding": 1, "surfing": 1}}
    assert not Lexicon(concepts=[Concept("at", says=["at"])]).supports("ate")


def test_a_concept_that_is_not_asked_for_counts_towards_its_nearest_listed_parent():
    assert shares("on") == {"on": {"on": 1, "riding": 1, "surfing": 1}}
    assert shares("on", "ride") == {"on": {"on": 1}, "ride": {"riding": 1, "surfing": 1}}


def test_the_best_wording_leads_and_the_others_get_little():
    assert shares("atop", "on top of", "riding") == {
        "on top of": {"on": 1},
        "atop": {"on": 0.1},
        "riding": {"riding": 1, "surfing": 1},
    }


def test_passives_postures_and_unsupported_predicates():
    assert shares("ridden by", "parked behind", "hiding behind", "not on") == {
        "ridden by": {"~riding": 0.4},
        "parked behind": {"behind": 0.05},
        "hiding behind": {},
        "not on": {},
    }


def test_the_order_of_the_predicates_changes_nothing():
    predicates = ["atop", "on", "rides", "riding", "parked on"]
    assert all(shares(*order) == shares(*predicates) for order in permutations(predicates))


def test_a_circle_of_parents_ends():
    lexicon = Lexicon(concepts=[Concept("a", parent="b"), Concept("b", parent="a")])
    np.testing.assert_array_equal(lexicon.route(["on"]), np.zeros((4, 1)))
