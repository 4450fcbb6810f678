"""spaCy's small English pipeline, which is optional."""

from functools import cache
from importlib import import_module
from typing import Any

from sgg_d2.utils.imports import explain_missing_dependency

_MODEL = "en_core_web_sm"


@cache
def load_spacy() -> Any:
    with explain_missing_dependency():
        import_module("spacy")
        return import_module(_MODEL).load(exclude=["ner"])
