"""The plain form of sentences and of names."""

import string
import unicodedata

UNKNOWN = "<UNK>"
MAX_WORDS = 17  # In a sentence, without the token that ends it.

_NOT_IN_SENTENCES = str.maketrans("", "", "!'*+-.,:;?^`{|}~\N{RIGHT SINGLE QUOTATION MARK}")
_FOLDED = {"é": "e", "è": "e", "ç": "c", "û": "u", "½": "half", "¢": "cent", "°": " degree"}
_IN_NAMES = str.maketrans(_FOLDED | dict.fromkeys(string.punctuation + "™…", ""))


def tokenize(text: str) -> list[str]:
    """Lower-case words. Punctuation leaves no gap, so "t-shirt" is one word."""
    words = _lower(text).translate(_NOT_IN_SENTENCES).split()
    return [UNKNOWN if word == UNKNOWN.lower() else word for word in words]


def normalize_text(text: str) -> str:
    return " ".join(tokenize(text))


def normalize_name(name: str) -> str:
    """The spelling of an object's name, a predicate or an attribute."""
    return " ".join(_lower(name).translate(_IN_NAMES).split())


def _lower(text: str) -> str:
    """A letter and its accent become one character, however they were typed."""
    return unicodedata.normalize("NFC", text).lower()
