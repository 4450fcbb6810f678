"""Defines a drawn scene: objects at whole-pixel positions, and the relations between them."""

from dataclasses import dataclass, field
from itertools import combinations
from random import Random

from sgg_d2.data.synthetic.sprites import Color, Sprite

MAX_SCALE = 1.16
COLOR_JITTER = 24
# A precise predicate never holds without its vague one.
VAGUE_PREDICATE = {
    "wearing": "has",
    "holding": "has",
    "riding": "on",
    "standing on": "on",
    "flying over": "above",
    "under": "near",
    "kicking": "near",
    "behind": "near",
}


@dataclass(eq=False)
class Thing:
    """One drawn object. It starts out standing on the ground, which is at y = 0."""

    sprite: Sprite
    color: Color
    width: int
    height: int
    left: int = 0
    bottom: int = 0
    mirrored: bool = False

    @classmethod
    def sample(cls, random: Random, *sprites: Sprite) -> "Thing":
        """Picks one of `sprites` and gives it a random size and shade."""
        sprite = random.choice(sprites)
        width, height = (round(side * random.uniform(1, MAX_SCALE)) for side in sprite.size)
        red, green, blue = (
            min(255, value + random.randint(-COLOR_JITTER, COLOR_JITTER)) for value in sprite.color
        )
        return cls(sprite, (red, green, blue), width, height)

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def top(self) -> int:
        return self.bottom - self.height

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.right, self.bottom

    def center_on(self, other: "Thing", fraction: float) -> None:
        """Moves sideways until the middle is `fraction` of the way across `other`."""
        self.left = round(other.left + fraction * other.width - self.width / 2)

    def gap_to(self, other: "Thing") -> int:
        """Returns the number of empty pixels between the boxes, negative if they overlap."""
        across = max(self.left - other.right, other.left - self.right)
        return max(across, self.top - other.bottom, other.top - self.bottom)


@dataclass
class Scene:
    """A whole picture or a part of one. `things` are in the order of painting, back to front."""

    things: list[Thing] = field(default_factory=list)
    relations: list[tuple[Thing, str, Thing]] = field(default_factory=list)

    @property
    def left(self) -> int:
        return min(thing.left for thing in self.things)

    @property
    def width(self) -> int:
        return max(thing.right for thing in self.things) - self.left

    def relate(self, subject: Thing, predicate: str, target: Thing) -> "Scene":
        """Records a relation and all that it implies, and returns the scene."""
        self.relations.append((subject, predicate, target))
        if predicate in VAGUE_PREDICATE:
            self.relate(subject, VAGUE_PREDICATE[predicate], target)
        elif predicate == "near":
            self.relations.append((target, predicate, subject))
        return self

    def unrelated_pairs(self) -> list[tuple[Thing, Thing]]:
        """Returns the unordered pairs of things that have no relation in either direction."""
        related = [{subject, target} for subject, _, target in self.relations]
        return [pair for pair in combinations(self.things, 2) if set(pair) not in related]

    def mirror(self) -> None:
        """Flips the scene about x = 0."""
        for thing in self.things:
            thing.left, thing.mirrored = -thing.right, not thing.mirrored

    def move(self, right: int, down: int) -> None:
        """Shifts every thing by these numbers of pixels."""
        for thing in self.things:
            thing.left += right
            thing.bottom += down
