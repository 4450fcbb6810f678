"""Randomness as a function of the run's seed and a position in it, so that nothing is carried."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def derive_seed(*numbers: int) -> int:
    """A 32-bit seed that differs for each sequence of non-negative numbers."""
    return int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1)[0])


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds, for the block alone, the global generators that detectron2's augmentations use."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
