"""The template that puts a triplet into words."""

from sgg_d2.topic.text.tokens import tokenize

_ARTICLES = ("a", "an", "the")
_AUXILIARIES = ("is", "are", "was", "were", "has", "have")


def relational_sentence(
    subject: str,
    predicate: str,
    object: str,
    subject_attribute: str = "",
    object_attribute: str = "",
) -> str:
    """Such as "the brown dog is lying on the sofa"."""
    verb = _words(predicate)
    if verb and verb[-1] in _ARTICLES:
        verb.pop()
    if not verb or not _is_finite_verb(verb[0]):
        verb.insert(0, "is")
    before, after = f"the {subject_attribute} {subject}", f"the {object_attribute} {object}"
    return " ".join([*_words(before), *verb, *_words(after)])


def _words(name: str) -> list[str]:
    return tokenize(name.replace("_", " "))


def _is_finite_verb(word: str) -> bool:
    """True of "wears", but not of "across" or "as"."""
    return word in _AUXILIARIES or (word.endswith("s") and not word.endswith("ss") and word != "as")
