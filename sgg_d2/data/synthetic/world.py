"""Arranges scenes from vignettes, which are small groups around a related pair."""

from collections.abc import Callable
from random import Random

from sgg_d2.data.synthetic.scene import Scene, Thing
from sgg_d2.data.synthetic.sprites import (
    APPLE,
    BALL,
    BIRD,
    BOX,
    CUP,
    FLYING_BIRD,
    HAT,
    HORSE,
    KICKING_PERSON,
    PERSON,
    REACHING_PERSON,
    SEATED_PERSON,
    TABLE,
    TREE,
    Sprite,
)

NEAR_GAP = (2, 8)
AIR_GAP = (11, 20)
# Twice the largest gap of `near`, so that no unlabelled pair is a borderline case.
UNRELATED_GAP = 16
BYSTANDER_CHANCE = 0.25

PORTABLE = (CUP, HAT, BALL, APPLE)
# People and balls come twice: they are the look-alikes of most precise predicates.
ANYTHING = (*PORTABLE, BIRD, BOX, TABLE, HORSE, TREE, PERSON, PERSON, BALL)


def sample_vignette(random: Random, max_width: int) -> Scene:
    """Samples a related pair, sometimes with a bystander, that stands on the ground at y = 0."""
    # The kind is kept through retries, or wide kinds would be rarer than their shares say.
    [make_pair] = random.choices(list(_SHARES), list(_SHARES.values()))
    while True:
        group = make_pair(random)
        if random.random() < BYSTANDER_CHANCE:
            _add_bystander(random, group)
        is_clear = all(one.gap_to(other) >= UNRELATED_GAP for one, other in group.unrelated_pairs())
        if is_clear and group.width <= max_width:
            break
    if random.random() < 0.5:
        group.mirror()
    return group


def _add_bystander(random: Random, group: Scene) -> None:
    grounded = [thing for thing in group.things if thing.bottom == 0]
    neighbor = min(grounded, key=lambda thing: thing.left)
    bystander = _facing_either_way(random, *ANYTHING)
    bystander.left = neighbor.left - random.randint(*NEAR_GAP) - bystander.width
    group.things.append(bystander)
    group.relate(bystander, "near", neighbor)


def _facing_either_way(random: Random, *sprites: Sprite) -> Thing:
    thing = Thing.sample(random, *sprites)
    thing.mirrored = random.random() < 0.5
    return thing


def _stack(random: Random, upper: Thing, predicate: str, lower: Thing) -> Scene:
    # A horse's back is left of the middle of its box, which includes the head.
    middle = 0.38 if lower.sprite is HORSE else 0.5
    play = 0.2 if lower.sprite is TABLE else 0.05
    upper.center_on(lower, middle + random.uniform(-play, play))
    surface = lower.top + lower.sprite.surface * lower.height
    upper.bottom = round(surface + (1 - upper.sprite.seat) * upper.height)
    return Scene([lower, upper]).relate(upper, predicate, lower)


def _hover(random: Random, upper: Thing, predicate: str) -> Scene:
    lower = _facing_either_way(random, TABLE, TABLE, BOX, HORSE, PERSON)
    upper.center_on(lower, random.uniform(0.3, 0.7))
    upper.bottom = lower.top - random.randint(*AIR_GAP)
    return Scene([lower, upper]).relate(upper, predicate, lower)


def _on(random: Random) -> Scene:
    upper = _facing_either_way(random, *PORTABLE, CUP, BIRD, SEATED_PERSON)
    supports = (TABLE, BOX, HORSE) if upper.sprite in (BIRD, HAT) else (TABLE, BOX)
    return _stack(random, upper, "on", Thing.sample(random, *supports))


def _near(random: Random) -> Scene:
    first = _facing_either_way(random, PERSON, PERSON, HORSE, TABLE, BOX, TREE)
    second = _facing_either_way(random, *ANYTHING)
    second.left = first.right + random.randint(*NEAR_GAP)
    return Scene([first, second]).relate(first, "near", second)


def _has(random: Random) -> Scene:
    tree, apple = Thing.sample(random, TREE), Thing.sample(random, APPLE)
    apple.center_on(tree, random.uniform(0.28, 0.72))
    apple.bottom = tree.top + round(tree.height * random.uniform(0.31, 0.38))
    return Scene([tree, apple]).relate(tree, "has", apple)


def _above(random: Random) -> Scene:
    return _hover(random, Thing.sample(random, BALL, BALL, HAT, APPLE), "above")


def _wearing(random: Random) -> Scene:
    person, hat = Thing.sample(random, PERSON), Thing.sample(random, HAT)
    hat.center_on(person, random.uniform(0.45, 0.55))
    hat.bottom = person.top + random.randint(4, 6)
    return Scene([person, hat]).relate(person, "wearing", hat)


def _holding(random: Random) -> Scene:
    person, held = Thing.sample(random, REACHING_PERSON), Thing.sample(random, *PORTABLE, HAT)
    held.left = person.right - random.randint(5, 8)
    held.bottom = person.top + round(person.height * random.uniform(0.48, 0.58))
    return Scene([person, held]).relate(person, "holding", held)


def _riding(random: Random) -> Scene:
    rider = Thing.sample(random, SEATED_PERSON)
    return _stack(random, rider, "riding", Thing.sample(random, HORSE))


def _flying_over(random: Random) -> Scene:
    return _hover(random, Thing.sample(random, FLYING_BIRD), "flying over")


def _standing_on(random: Random) -> Scene:
    person = Thing.sample(random, PERSON)
    return _stack(random, person, "standing on", Thing.sample(random, HORSE, TABLE, BOX))


def _behind(random: Random) -> Scene:
    # Both stand on the same line and either may be in front, so the boxes give nothing away.
    pair = [_facing_either_way(random, BOX, PERSON), Thing.sample(random, BOX, PERSON, HORSE)]
    first, second = pair
    # Other sprites leave the edges of their boxes mostly empty, so they must overlap further.
    share = (0.25, 0.35) if first.sprite is second.sprite is BOX else (0.42, 0.52)
    overlap = min(first.width, second.width) * random.uniform(*share)
    second.left = first.right - round(overlap)
    random.shuffle(pair)
    hidden, front = pair
    return Scene(pair).relate(hidden, "behind", front)


def _under(random: Random) -> Scene:
    shelter = Thing.sample(random, TABLE, TREE)
    if shelter.sprite is TABLE:
        sheltered = _facing_either_way(random, *PORTABLE, BIRD)
        sheltered.center_on(shelter, random.uniform(0.45, 0.55))
    else:
        sheltered = _facing_either_way(random, PERSON, PERSON, APPLE, BALL)
        sheltered.left = shelter.right - sheltered.width - random.randint(0, 2)
    return Scene([shelter, sheltered]).relate(sheltered, "under", shelter)


def _kicking(random: Random) -> Scene:
    person, ball = Thing.sample(random, KICKING_PERSON), Thing.sample(random, BALL)
    ball.left = person.right + random.randint(-1, 4)
    return Scene([person, ball]).relate(person, "kicking", ball)


# Per cent of all groups. The first four, half of the total, have no precise predicate.
_SHARES: dict[Callable[[Random], Scene], float] = {
    _on: 24,
    _near: 11,
    _has: 7,
    _above: 8,
    _wearing: 10,
    _holding: 9,
    _riding: 7,
    _flying_over: 6,
    _standing_on: 5.5,
    _behind: 5,
    _under: 4,
    _kicking: 3.5,
}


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
    """Samples a scene of 8 to 12 objects, with every relation that holds in it."""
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
