"""Sizes far above real use, past which input is refused before it can exhaust a machine."""

from sgg_d2.errors import InputError

MAX_PIXELS = 160_000_000
# A model scores every pair, so its time and memory grow with the square of this.
MAX_BOXES_FOR_A_MODEL = 1_000
MAX_NAMES = 25_000  # Of classes or predicates, named at run time.
MAX_OBJECTS_PER_RECORD = 10_000
MAX_RECORD_CHARACTERS = 100_000_000


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"has {count:,} {what}, and the limit is {limit:,}")
