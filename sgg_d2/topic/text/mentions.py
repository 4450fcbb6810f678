"""Finds which of an image's objects a caption names, and which two it speaks of together.

This needs neither a parser nor WordNet, so it gives the same on every machine. The table of
everyday names is model-labelled.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

from sgg_d2.modeling.lexicon import plain, singular_forms
from sgg_d2.topic.text.grammar import readable_name
from sgg_d2.topic.text.parsers import NounPair

# Before the colon are names of one thing, and after it names of narrower things.
_NAMES = """
person, human, someone, somebody, individual: man, woman, child, adult, teenager, couple, family,
    crowd, player, rider, biker, cyclist, bicyclist, motorcyclist, skier, surfer, skater,
    skateboarder, snowboarder, chef, cook, baker, worker, student, officer, soldier, driver,
    passenger, pedestrian, tourist, friend, spectator, farmer, vendor, customer
man, guy, gentleman, male: boy, father, groom, businessman, policeman
woman, lady, female: girl, mother, bride
child, kid: boy, girl, baby, toddler, infant
player, athlete: batter, catcher, pitcher, goalkeeper
animal: dog, cat, horse, cow, sheep, goat, elephant, bear, zebra, giraffe, bird
dog: puppy, terrier, retriever, poodle, bulldog
cat, kitty: kitten
horse: pony, foal
cow, cattle: bull, calf, ox
sheep: lamb, ram
bird: duck, goose, swan, gull, seagull, pigeon, parrot, eagle, owl
teddy bear, teddy, stuffed animal, stuffed bear:
vehicle: car, truck, bus, motorcycle
car, automobile: taxi, cab, sedan, suv, jeep, van
truck, lorry: pickup
bicycle, bike:
motorcycle, motorbike, motor bike, motor cycle, bike: moped, scooter, dirt bike
airplane, aeroplane, plane, aircraft: jet, airliner, jetliner
boat, ship: sailboat, yacht, canoe, kayak, ferry
train: locomotive, tram
train track, track, railway, railroad:
road, street, roadway: highway, lane, intersection
sidewalk, pavement:
traffic light, traffic signal, stoplight, stop light:
street light, streetlight, street lamp:
building: house, church, store, shop, station, barn
grass: lawn, field, meadow, pasture
water: sea, ocean, lake, river, pond, creek, wave
beach, shore: sand
snow: slope
mountain, hill:
plant, houseplant: bush, fern
flower: rose, tulip, bouquet
bag: handbag, backpack, suitcase
handbag, purse:
backpack, rucksack:
suitcase, luggage, baggage:
hat: cap, beanie
shirt: blouse, jersey, sweater
jacket, coat: suit
pants, trousers: jeans
shoe: sneaker, boot, sandal
tie, necktie:
glasses, eyeglasses, spectacles: sunglasses
glove, mitt:
umbrella, parasol:
phone, telephone, cell phone, cellphone, mobile phone: smartphone, iphone
computer, pc: laptop, monitor
television, tv, monitor, screen:
remote control, remote, controller:
sofa, couch:
chair, seat: armchair, stool
table: desk
countertop, counter, counter top, worktop:
cabinet, cupboard, cabinetry:
rug, carpet, mat:
picture, painting, poster:
appliance: refrigerator, stove, microwave, toaster, dishwasher
refrigerator, fridge: freezer
stove, oven, cooker, stovetop:
bathroom, restroom, washroom, bath room, rest room:
bathtub, tub, bath:
toilet, commode: urinal
sink, basin:
faucet, tap:
trash can, garbage can, bin, wastebasket:
cup, mug:
plate, dish, platter:
pot, pan: kettle
food, meal: pizza, sandwich, cake, donut, hot dog, fruit, vegetable, meat, salad, bread
fruit: apple, banana, orange
vegetable, veggie: broccoli, carrot
sandwich: burger, hamburger
donut, doughnut:
hot dog, hotdog:
racket, racquet:
ball: football, basketball
frisbee, disc:
skateboard, skate board, board:
surfboard, surf board, board:
snowboard, snow board, board:
toilet paper:
"""
_SINGULARS = {"people": "person", "men": "man", "women": "woman", "children": "child"}
_SINGULARS |= {"mice": "mouse", "geese": "goose", "feet": "foot", "teeth": "tooth", "oxen": "ox"}
# These are other things than their singulars, or than their last word.
_ONLY_PLURAL = ("glasses", "shorts", "pants", "jeans")
_NO_KIND_OF_ITS_HEAD = ("hot dog", "teddy bear", "stuffed animal", "stuffed bear", "remote control")
_LONGEST_NAME = 4
_END_OF_CLAUSE = re.compile(r"[.;!?](?:\s|$)|\b(?:while|whilst|whereas|but|as)\b", re.IGNORECASE)
_OPENING = re.compile(r"^\W*(?:\w+\s+){0,5}?(?:picture|photo|photograph|image) of\b", re.IGNORECASE)


@dataclass(frozen=True)
class Mentions:
    """What one caption says about an image's labels.

    Attributes:
        labels: those that it names.
        pairs: those that it speaks of together, in the order in which it names them.
    """

    labels: frozenset[str]
    pairs: frozenset[NounPair]


def find_mentions(caption: str, labels: Iterable[str]) -> Mentions:
    """Reads a caption for an image whose objects have these labels.

    A word names a label as its plural, its synonym, its last word, or a wider or narrower name,
    as "girls" does "person". Within a clause, each name goes together with the next one and with
    the first, which is mostly the subject: "a man in a hat on a horse" has man and horse.
    """
    labels_of = defaultdict(set)
    for label in labels:
        for name in _names_for(label):
            labels_of[name].add(label)
    named: set[str] = set()
    pairs: set[NounPair] = set()
    for clause in _END_OF_CLAUSE.split(_OPENING.sub("", caption)):
        found = list(_labels_in(plain(clause).split(), labels_of))
        named.update(*found)
        for before, after in [*pairwise(found), *((found[0], later) for later in found[2:])]:
            pairs.update((first, second) for first in before for second in after)
    return Mentions(frozenset(named), frozenset(pairs))


def _labels_in(words: list[str], labels_of: dict[str, set[str]]) -> Iterator[set[str]]:
    """Yields the labels that each name stands for. The longest wins, so "hot dog" is no dog."""
    start, previous = 0, set[str]()
    while start < len(words):
        phrases = (words[start : start + length] for length in range(_LONGEST_NAME, 0, -1))
        for phrase in phrases:
            forms = _forms(" ".join(phrase))
            labels = {label for form in forms for label in labels_of.get(form, ())}
            if labels or not _related_names().keys().isdisjoint(forms):
                break
        if labels and labels != previous:  # A "baby girl" is one person.
            yield labels
        start, previous = start + len(phrase), labels


def _forms(name: str) -> list[str]:
    """Returns a name and whatever may be its singular."""
    before, space, last = name.rpartition(" ")
    if name in _ONLY_PLURAL:
        return [name]
    return [before + space + _SINGULARS[last]] if last in _SINGULARS else singular_forms(name)


@lru_cache(maxsize=4096)
def _names_for(label: str) -> frozenset[str]:
    """Returns the names, in the singular, by which a caption may refer to a label."""
    words, related = plain(readable_name(label)).split(), _related_names()
    names = set(_forms(" ".join(words)))
    if len(words) > 1 and names.isdisjoint((*_NO_KIND_OF_ITS_HEAD, "toilet paper")):
        names.update(_forms(words[-1]), _forms("".join(words)))
    return frozenset(names.union(*(related.get(name, ()) for name in names)))


@cache
def _related_names() -> dict[str, set[str]]:
    """Maps each name of the table to its synonyms, and to all wider and narrower names."""
    rows = [
        [set(filter(None, map(str.strip, names.split(",")))) for names in line.split(":")]
        for line in _NAMES.replace("\n    ", " ").strip().splitlines()
    ]

    def below(narrower: set[str]) -> set[str]:
        deeper = (same | below(kinds) for same, kinds in rows if same & narrower)
        return narrower.union(*deeper)

    related: dict[str, set[str]] = defaultdict(set)
    for same, narrower in rows:
        for name in same:
            related[name] |= same | below(narrower)
        for name in below(narrower):
            related[name] |= same
    return dict(related)
