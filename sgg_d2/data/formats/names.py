"""Reads files that list class and predicate names."""

from typing import Any

from sgg_d2.data.formats.scene import BACKGROUND
from sgg_d2.data.formats.vg150 import read_vg150_vocabulary
from sgg_d2.errors import InputError, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

_LIST_KEYS = (("classes", "predicates"), ("ind_to_classes", "ind_to_predicates"))


def read_names(path: PathLike) -> Vocabulary:
    """Reads {"classes": [...], "predicates": [...]}, VG150's dictionary or the like."""
    content = read_json(path)
    with located(path):
        checks.as_mapping(content, "the file")
        for classes, predicates in _LIST_KEYS:
            if classes in content:
                return Vocabulary(_names(content, classes), _names(content, predicates))
        if "idx_to_label" not in content:
            raise InputError("has none of 'classes', 'idx_to_label' and 'ind_to_classes'")
    return read_vg150_vocabulary(path)


def _names(content: dict[str, Any], key: str) -> tuple[str, ...]:
    listed = checks.as_list(content.get(key, []), repr(key))
    names = [checks.as_text(name, f"each of {key!r}") for name in listed]
    return tuple(names[1:] if names[:1] == [BACKGROUND] else names)
