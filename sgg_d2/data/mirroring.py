"""What a horizontal flip does to names: "left of" becomes "right of"."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from sgg_d2.errors import InputError

NO_MIRROR_IMAGE = -1

# Letters may not touch the word, except for a few endings: "leftmost" counts, "bright" does not.
_SIDE = re.compile(r"(?<![a-z])(left|right)(?=(?:most|wards?|of)?(?![a-z]))")
_OTHER_SIDE = {"left": "right", "right": "left"}


def mirrored_labels(names: Sequence[str], extra_pairs: Iterable[Sequence[str]] = ()) -> np.ndarray:
    """For each name, the index of the name that is true in the mirror, or `NO_MIRROR_IMAGE`."""
    partners = {}
    for pair in extra_pairs:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f"INPUT.MIRRORED_NAMES must hold pairs of names, not {pair!r}")
        first, second = map(_plain, pair)
        partners.update({first: second, second: first})
    plain_names = [_plain(name) for name in names]
    index_of = {name: index for index, name in enumerate(plain_names)}
    labels = np.arange(len(names))
    for index, name in enumerate(plain_names):
        partner = partners.get(name) or _SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name)
        if partner != name:
            labels[index] = index_of.get(partner, NO_MIRROR_IMAGE)
    return labels


def _plain(name: str) -> str:
    """Lower case, with camelCase taken apart."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
