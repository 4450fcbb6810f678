import pytest

from sgg_d2.topic.text.grammar import write_sentence
from sgg_d2.topic.text.mentions import find_mentions


@pytest.mark.parametrize(
    ("triplet", "sentence"),
    [
        ("person|riding|elephant", "A person is riding an elephant."),
        ("umbrella|has|handle", "An umbrella has a handle."),
        ("people|has|skis", "People have skis."),
        ("skis|on|snow", "Skis are on the snow."),
        ("sky|above|bus", "The sky is above a bus."),
        ("broccoli|in|glass", "Broccoli is in a glass."),
        ("man|drinking|water", "A man is drinking water."),
        ("boat|in|water", "A boat is in the water."),
        ("bathroom|has|floor", "A bathroom has a floor."),
        ("unicorn|near|hourglass", "A unicorn is near an hourglass."),
        ("dog|next to|dog", "A dog is next to another dog."),
        ("Trees|behind|trees", "Trees are behind other trees."),
        ("food|on|food", "Food is on more food."),
        ("SUV|left_of|TrafficLight", "An SUV is to the left of a traffic light."),
        ("CAT|SITTING ON|tv", "A cat is sitting on a TV."),
        ("car_2|is behind|car3", "Car 2 is behind car 3."),
        ("pair of shoes|on a|floor-other-merged", "A pair of shoes is on the floor."),
        ("a boy|holds|bat (baseball)", "A boy holds a bat."),
        ("women|carries|iPhone", "Women carry an iPhone."),
        ("person|carry|luggage", "A person carries luggage."),
        ("cats|watches|mice", "Cats watch mice."),
        ("person|sit instr|couch", "A person sits on a couch."),
        ("person|look obj|kite", "A person looks at a kite."),
        ("man|feed|sheep", "A man feeds a sheep."),
        ("man|swing|racket", "A man swings a racket."),
        ("man|rode|horse", "A man rides a horse."),
        ("pant|worn by|man", "Pants are worn by a man."),
        ("cake|cut by|knife", "A cake is cut by a knife."),
        ("wheel|of|car", "A wheel is part of a car."),
        ("lens|belonging to|camera", "A lens belongs to a camera."),
        ("cactus|taller than|child", "A cactus is taller than a child."),
        ("猫|on|7", "A 猫 is on object 7."),
        ("|_|cat", "An object is related to a cat."),
    ],
)
def test_sentences(triplet, sentence):
    assert write_sentence(*triplet.split("|")) == sentence


@pytest.mark.parametrize(
    ("caption", "labels", "pairs"),
    [
        ("Two GIRLS on ponies.", "person,horse,dog", ["person horse"]),
        (
            "A man in a cap on a bike",
            "person,hat,bicycle",
            ["person hat", "hat bicycle", "person bicycle"],
        ),
        ("someone on the couch", "woman,Sofa", ["woman Sofa"]),
        ("a woman on the couch", "man,sofa", []),
        ("a cat under a table", "cat,dining_table", ["cat dining_table"]),
        ("a boy eats a hot dog", "person,dog,hot dog", ["person hot dog"]),
        ("a boy with a teddy bear", "person,bear", []),
        ("a boy with a dog", "person,hot dog", []),
        ("a man with a glass", "person,glasses", []),
        ("a\xa0man on\na\thorse", "person,horse", ["person horse"]),
        ("a baby girl", "person", []),
        ("a man beside a woman", "person", ["person person"]),
        ("A dog sleeps while a cat eats. A bird sings.", "dog,cat,bird", []),
        ("A picture of a dog on a bed", "picture,dog,bed", ["dog bed"]),
        ("pallets on a forklift", "Pallet,forklift", ["Pallet forklift"]),
    ],
)
def test_what_a_caption_speaks_of_together(caption, labels, pairs):
    found = find_mentions(caption, labels.split(","))
    assert sorted(map(" ".join, found.pairs)) == sorted(pairs)


def test_a_predicate_that_is_only_a_form_of_be():
    assert write_sentence("poodle", "is_a", "dog") == "A poodle is a dog."
    assert write_sentence("poodles", "is", "dogs") == "Poodles are dogs."
