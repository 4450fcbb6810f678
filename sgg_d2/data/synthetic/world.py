"""Whole scenes: two rows of vignettes, too far apart for any relation between them."""

from random import Random

from sgg_d2.data.synthetic.scene import Scene
from sgg_d2.data.synthetic.vignettes import sample_vignette

WIDTH, HEIGHT = 320, 256
# The tallest tree of the lower row stays a `GROUP_GAP` below the upper ground.
GROUND_LINES = (113, 246)
GROUP_GAP = 24
MARGIN = 2
MAX_OBJECTS = 12
FULL_ROW_CHANCE = 0.75

_ROW_WIDTH = WIDTH - 2 * MARGIN
_MAX_GROUP_WIDTH = (_ROW_WIDTH - GROUP_GAP) // 2


def sample_scene(random: Random) -> Scene:
    """A scene of 8 to 12 objects, with every relation that holds in it."""
    while True:
        groups = [group for ground in GROUND_LINES for group in _sample_row(random, ground)]
        things = [thing for group in groups for thing in group.things]
        if len(things) <= MAX_OBJECTS:
            return Scene(things, [relation for group in groups for relation in group.relations])


def _sample_row(random: Random, ground: int) -> list[Scene]:
    count = 3 if random.random() < FULL_ROW_CHANCE else 2
    groups = [sample_vignette(random, _MAX_GROUP_WIDTH) for _ in range(count)]
    if _spare_width(groups) < 0:
        groups.pop()
    shifts = sorted(random.randint(0, _spare_width(groups)) for _ in groups)
    left = MARGIN
    for group, shift in zip(groups, shifts, strict=True):
        group.move(left + shift - group.left, ground)
        left += group.width + GROUP_GAP
    return groups


def _spare_width(groups: list[Scene]) -> int:
    return _ROW_WIDTH - sum(group.width for group in groups) - GROUP_GAP * (len(groups) - 1)
