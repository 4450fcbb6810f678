"""Writes a triplet as an English sentence, whatever form its three names have.

The rules and their lists of words are model-labelled. `words.relational_sentence` is the plainer
template that captioners are trained on.
"""

import re
from dataclasses import dataclass
from functools import lru_cache


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ABBREVIATIONS = _set("tv suv atm atv led lcd usb dvd cd pc rv cpu gpu uav ufo id mri hdmi")
# Names that data sets spell in a form that nobody says.
_SAID_AS = {"pant": "pants", "jean": "jeans", "short": "shorts", "tvmonitor": "TV monitor"}
_SAID_AS |= {"diningtable": "dining table", "pottedplant": "potted plant"}
_PLURALS = _set(
    "people men women children feet teeth geese mice cattle oxen police skis taxis kiwis menus "
    "policemen firemen fishermen gentlemen cacti bacteria"
)
_SINGULARS_IN_S = _set("lens gas canvas atlas thermos rhinoceros pancreas series species")
_MASS_NOUNS = _set(
    "food fruit broccoli cauliflower lettuce spinach celery asparagus corn rice pasta spaghetti "
    "bread toast meat beef pork bacon ham cheese butter sauce soup cereal cream sugar salt flour "
    "coffee tea milk juice wine beer oil soap shampoo toothpaste paper cardboard hair fur skin "
    "luggage baggage furniture equipment machinery clothing footwear underwear jewelry cutlery "
    "silverware tableware hay straw wood metal plastic foam smoke steam fog mud dust rust moss "
    "foliage vegetation trash garbage litter rubbish debris graffiti text writing traffic money "
    "mail art artwork bedding laundry scaffolding seaweed blood stuff"
)
# Surroundings take "the". Those of the first kind cannot be counted.
_EXPANSES = _set("sky ground grass water snow sand dirt gravel ice air land soil asphalt pavement")
_SETTINGS = _set("floor ceiling sea ocean beach sun moon horizon background")
_VOWEL_SOUND = re.compile(
    r"(?!uni(?![dmn])|u[bfrstk][aeiou]|eu|ewe|one\b)[aeiouàâäéèêîôöü]|hour|honest|honou?r|heir"
    r"|[fhlmnrsx]-|8|1[18]\b"
)


@dataclass(frozen=True)
class _Noun:
    """A class name as it stands in a sentence.

    Attributes:
        words: the name, without an article.
        head: the word that decides its number, in lower case.
    """

    words: str
    head: str

    @property
    def is_plural(self) -> bool:
        is_regular = re.search(r"..[^sui]s$", self.head) and self.head not in _SINGULARS_IN_S
        return bool(is_regular) or self.head in _PLURALS

    @property
    def is_mass(self) -> bool:
        return self.head in _MASS_NOUNS or self.head in _EXPANSES

    def introduced(self, is_place: bool = True) -> str:
        """Adds the article. One stands in "the water", which `is_place`, but drinks "water"."""
        if self.head.isdecimal():  # "car 2" is a proper name.
            return self.words
        if is_place and (self.head in _SETTINGS or self.head in _EXPANSES):
            return f"the {self.words}"
        if self.is_plural or self.is_mass:
            return self.words
        first = self.words.split()[0]
        is_spelt_out = first.isupper() and first.isalpha() and len(first) < 5
        takes_an = first[0] in "AEFHILMNORSX" if is_spelt_out else _VOWEL_SOUND.match(first.lower())
        return f"{'an' if takes_an else 'a'} {self.words}"

    def again(self) -> str:
        """Names a second thing of the same class."""
        return (
            f"{'other' if self.is_plural else 'more' if self.is_mass else 'another'} {self.words}"
        )


def readable_name(label: str) -> str:
    """Writes a label as words of a sentence: "TrafficLight" and "TRAFFIC_LIGHT" are the same.

    Remarks in brackets, further synonyms, a leading article and the endings of COCO's panoptic
    names are left out. Abbreviations are in capitals.
    """
    name = re.sub(r"\([^()]*\)|-(?:other|merged|stuff)\b|\.n\.\d+$", " ", label)
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|\d+$)|_", " ", re.split(r"[,/;]", name)[0])
    words = name.split() or label.split() or ["object"]
    if len(words) > 1 and words[0].lower() in ("a", "an", "the"):
        del words[0]
    if len(words) == 1 and words[0].isdecimal():
        words.insert(0, "object")

    def cased(word: str) -> str:
        if word.lower().removesuffix("s") in _ABBREVIATIONS:
            return re.sub("S$", "s", word.upper())
        if word.isupper():
            has_vowel = re.search("[AEIOUY]", word)
            return word.lower() if name.isupper() and has_vowel else word
        return word.lower() if word[1:].lower() == word[1:] else word  # "iPhone" stays.

    name = " ".join(map(cased, words))
    return _SAID_AS.get(name, name)


@lru_cache(maxsize=4096)
def _noun(label: str) -> _Noun:
    words = readable_name(label)
    before_preposition = re.split(r" (?:of|with|in|on|for) ", words.lower())[0]
    return _Noun(words, re.split(r"[ -](?=.)", before_preposition)[-1])


# What may follow "is" without being a form of a verb: prepositions, adverbs and adjectives.
_NO_VERBS = _set(
    "aboard about above across adjacent after against ahead along alongside amid among amongst "
    "apart around as astride at atop away before behind below beneath beside besides between "
    "beyond by close closest directly distant down far flush for from full in inside into just "
    "level near nearby nearest next not off on onto opposite out outside over parallel part past "
    "perpendicular similar through to toward towards under underneath up upon with within without"
)
_PARTICIPLES = _set(
    "worn ridden driven eaten flown thrown hidden drawn written taken seen shown grown bitten "
    "made built stuck bound kept"
)
# These are participles before a preposition, as in "held by", and otherwise active verbs.
_ALSO_PARTICIPLES = _set("held hung caught fed led")
_PRESENT_OF = {
    **{"ate": "eat", "caught": "catch", "drank": "drink", "drove": "drive", "fed": "feed"},
    **{"flew": "fly", "grew": "grow", "had": "have", "has": "have", "held": "hold"},
    **{"hung": "hang", "led": "lead", "ran": "run", "rode": "ride", "sat": "sit"},
    **{"slept": "sleep", "stood": "stand", "swam": "swim", "threw": "throw", "wore": "wear"},
    # States have no progressive form.
    **{"having": "have", "belonging": "belong", "containing": "contain", "owning": "own"},
    **{"including": "include", "possessing": "possess", "saying": "say"},
}
# Wordings that data sets have clipped, each with its whole form.
_COMPLETIONS = [
    (re.compile(pattern), whole)
    for pattern, whole in (
        (r"^(?:is|are|was|were|being|be) | (?:a|an|the|obj)$", ""),
        (r"^of$", "part of"),
        (r"^and$", "with"),
        (r"^(?:a )?(component|member) of$", r"a \1 of"),
        (r"^(?:(?:to|on) (?:the )?)?(left|right)(?: of)?$", r"to the \1 of"),
        (r"^(?:in (?:the )?)?front(?: of)?$", "in front of"),
        (r"\b(on|at|in|to) ((?:left |right )?side|back|hand|left|right) of$", r"\1 the \2 of"),
        (r"\bnext$", "next to"),
        (r"^((?:talk|work)\w*) on (?:phone|computer)(?: instr)?$", r"\1 on"),
        (r"^(look(?:s|ing)?)$", r"\1 at"),
        (r"^((?:cut|hit|eat)\w*) instr$", r"\1 with"),
        (r"^(drink\w*) instr$", r"\1 from"),
        (r" instr$", ""),
        (r"^lay(?= |$)", "lie"),
        (
            r"^((?:sit|sitt|sat|stand|stood|lie|ly|lay|sleep|walk|surf|ski|snowboard|skateboard"
            r"|skat|skate|jump|talk|work|typ|type|rest)(?:s|ing)?|parked|seated)$",
            r"\1 on",
        ),
        (r"^(hang(?:s|ing)?)$", r"\1 from"),
    )
]


@lru_cache(maxsize=4096)
def _verb_phrase(predicate: str, is_plural: bool) -> str:
    """Makes a predicate agree with its subject: "is on", "are riding", "has" or "sit on"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", predicate)
    phrase = " ".join(spaced.lower().split()) or "related to"
    be = "are" if is_plural else "is"
    if re.fullmatch(r"(?:is|are|be)(?: an?| the)?", phrase):
        return be
    for pattern, whole in _COMPLETIONS:
        phrase = pattern.sub(whole, phrase)
    first, *rest = phrase.split()
    if re.match(r"(?:is|are)\s", spaced, re.IGNORECASE) or _follows_is(first, rest):
        return f"{be} {phrase}"
    return " ".join([_present_tense(first, is_plural), *rest])


def _follows_is(first: str, rest: list[str]) -> bool:
    """Says whether a predicate with these words lacks a finite verb."""
    if first in _ALSO_PARTICIPLES or first in ("cut", "hit", "read"):
        return rest[:1] == ["by"] or (bool(rest) and first in _ALSO_PARTICIPLES)
    if first in _PRESENT_OF:
        return False
    if first.endswith("ed") and not first.endswith("eed"):
        return bool(rest)  # "parked on", but not "pulled".
    is_ing_form = re.search(r"[aeiouy].*ing$", first)  # "swing" is none.
    is_adjective = rest[-1:] == ["than"] or rest[:1] == ["of"] or first in ("a", "an", "the")
    return bool(is_ing_form) or is_adjective or first in _NO_VERBS or first in _PARTICIPLES


def _present_tense(verb: str, is_plural: bool) -> str:
    if verb.endswith("ed") and not verb.endswith("eed") and verb not in _PRESENT_OF:
        return verb  # A regular past tense fits any subject.
    if verb not in _PRESENT_OF and re.search(r"[^s]s$", verb):
        stem = re.sub(r"(?<=..)ies$", "y", verb)
        return re.sub(r"(ch|sh|ss|x|o)es$|s$", r"\1", stem) if is_plural else verb
    verb = _PRESENT_OF.get(verb, verb)
    if is_plural:
        return verb
    if verb == "have":
        return "has"
    return re.sub(r"(ch|sh|ss|x|o)$", r"\1e", re.sub(r"(?<=[^aeiou])y$", "ie", verb)) + "s"


def write_sentence(subject: str, predicate: str, object: str) -> str:
    """Puts a triplet into words, such as "An elephant is standing on the grass."

    The names may be plurals, mass nouns or identifiers such as "Traffic_Light", and the predicate
    a preposition or any form of a verb. A second object of one class is "another".
    """
    first, second = _noun(subject), _noun(object)
    verb = _verb_phrase(predicate, first.is_plural)
    if first.words == second.words and not second.head.isdecimal():
        ending = second.again()
    else:
        is_taken = re.search(r"\b(?:has|have|(?:contain|hold|carr|drink|eat)\w*)$", verb)
        ending = second.introduced(is_place=not is_taken)
    sentence = f"{first.introduced()} {verb} {ending}."
    # A name such as "iPhones" keeps its spelling.
    return sentence if sentence[1].isupper() else sentence[0].upper() + sentence[1:]
