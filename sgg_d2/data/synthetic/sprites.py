"""Describes what each class looks like, as flat shapes in a unit square.

Every sprite faces right and touches all four sides of its square, which keeps the boxes tight.
"""

from dataclasses import dataclass
from typing import Literal

Color = tuple[int, int, int]

SKIN = (250, 208, 170)
INK = (40, 34, 44)
DENIM = (52, 66, 120)
BARK = (110, 74, 44)
LEAF = (70, 160, 70)
CREAM = (255, 246, 220)
BEAK = (250, 150, 30)


@dataclass(frozen=True)
class Shape:
    """One flat part of a sprite.

    Attributes:
        kind: what is drawn.
        points: x, y, x, y, ... from 0 to 1: a polygon's vertices, or else two opposite corners.
        color: its fill, or None for the color of its object.
    """

    kind: Literal["rectangle", "ellipse", "polygon"]
    points: tuple[float, ...]
    color: Color | None


@dataclass(frozen=True)
class Sprite:
    """One pose of one class.

    Attributes:
        label: the name of the class.
        size: its smallest width and height in pixels.
        color: its usual color.
        shapes: its parts, back to front.
        surface: where things rest on it, as a fraction of its height from the top.
        seat: where it rests on things, measured in the same way.
    """

    label: str
    size: tuple[int, int]
    color: Color
    shapes: tuple[Shape, ...]
    surface: float = 0
    seat: float = 1


def _rectangle(*corners: float, color: Color | None = None) -> Shape:
    return Shape("rectangle", corners, color)


def _ellipse(*corners: float, color: Color | None = None) -> Shape:
    return Shape("ellipse", corners, color)


def _polygon(*points: float, color: Color | None = None) -> Shape:
    return Shape("polygon", points, color)


def _eye(x: float, y: float) -> Shape:
    return _rectangle(x, y, x + 0.03, y + 0.03, color=INK)


def _person(size: tuple[int, int], *shapes: Shape, seat: float = 1) -> Sprite:
    return Sprite("person", size, (150, 90, 200), shapes, seat=seat)


PERSON = _person(
    (24, 48),
    _rectangle(0.22, 0.62, 0.45, 1, color=DENIM),
    _rectangle(0.55, 0.62, 0.78, 1, color=DENIM),
    _polygon(0.2, 0.32, 0.8, 0.32, 1, 0.6, 0.8, 0.64, 0.2, 0.64, 0, 0.6),
    _ellipse(0.16, 0, 0.84, 0.33, color=SKIN),
    _eye(0.42, 0.13),
    _eye(0.64, 0.13),
)
REACHING_PERSON = _person(
    (32, 48),
    _rectangle(0.06, 0.62, 0.24, 1, color=DENIM),
    _rectangle(0.31, 0.62, 0.49, 1, color=DENIM),
    _polygon(0.06, 0.32, 1, 0.36, 1, 0.46, 0.5, 0.46, 0.5, 0.64, 0, 0.64),
    _ellipse(0.02, 0, 0.53, 0.33, color=SKIN),
    _eye(0.22, 0.13),
    _eye(0.38, 0.13),
)
KICKING_PERSON = _person(
    (38, 48),
    _rectangle(0.12, 0.62, 0.28, 1, color=DENIM),
    _polygon(0.28, 0.58, 0.48, 0.56, 1, 0.72, 0.96, 0.87, 0.3, 0.7, color=DENIM),
    _polygon(0.12, 0.32, 0.46, 0.32, 0.5, 0.64, 0.12, 0.64, 0, 0.54),
    _ellipse(0.07, 0, 0.5, 0.33, color=SKIN),
    _eye(0.24, 0.13),
    _eye(0.38, 0.13),
)
SEATED_PERSON = _person(
    (24, 44),
    _polygon(0.05, 0.58, 1, 0.58, 1, 1, 0.68, 1, 0.68, 0.74, 0.05, 0.74, color=DENIM),
    _polygon(0.08, 0.34, 0.6, 0.34, 0.95, 0.48, 0.9, 0.55, 0.62, 0.5, 0.62, 0.62, 0, 0.62),
    _ellipse(0.02, 0, 0.7, 0.36, color=SKIN),
    _eye(0.28, 0.14),
    _eye(0.5, 0.14),
    seat=0.68,
)
HORSE = Sprite(
    "horse",
    (56, 46),
    (176, 112, 62),
    (
        _polygon(0.14, 0.36, 0.03, 0.42, 0, 0.8, 0.13, 0.62, color=INK),
        _rectangle(0.15, 0.6, 0.26, 1),
        _rectangle(0.62, 0.6, 0.73, 1),
        _polygon(0.72, 0.04, 0.55, 0.38, 0.7, 0.38, color=INK),
        _polygon(
            *(0.1, 0.42, 0.17, 0.35, 0.62, 0.35, 0.76, 0, 0.81, 0.08, 1, 0.24, 0.97, 0.35),
            *(0.83, 0.31, 0.78, 0.62, 0.72, 0.7, 0.16, 0.7, 0.1, 0.6),
        ),
        _eye(0.81, 0.16),
    ),
    surface=0.36,
)
TABLE = Sprite(
    "table",
    (52, 36),
    (214, 160, 96),
    (_rectangle(0.04, 0.1, 0.15, 1), _rectangle(0.85, 0.1, 0.96, 1), _rectangle(0, 0, 1, 0.2)),
)
BOX = Sprite(
    "box",
    (32, 28),
    (226, 186, 70),
    (_rectangle(0, 0, 1, 1), _rectangle(0, 0, 1, 0.24), _rectangle(0.4, 0, 0.6, 0.5, color=CREAM)),
)
TREE = Sprite(
    "tree",
    (64, 92),
    (66, 150, 84),
    (
        _polygon(0.45, 0.3, 0.55, 0.3, 0.57, 1, 0.43, 1, color=BARK),
        _ellipse(0, 0.1, 0.5, 0.39),
        _ellipse(0.5, 0.1, 1, 0.39),
        _ellipse(0.17, 0, 0.83, 0.39),
    ),
)
CUP = Sprite(
    "cup",
    (22, 22),
    (50, 180, 186),
    (
        _polygon(
            0.6, 0.18, 1, 0.18, 1, 0.72, 0.6, 0.8, 0.6, 0.6, 0.84, 0.55, 0.84, 0.36, 0.6, 0.36
        ),
        _polygon(0, 0, 0.7, 0, 0.64, 1, 0.06, 1),
        _rectangle(0, 0, 0.7, 0.2, color=CREAM),
    ),
)
HAT = Sprite(
    "hat",
    (26, 22),
    (76, 76, 96),
    (
        _rectangle(0.2, 0, 0.8, 0.8),
        _rectangle(0.2, 0.52, 0.8, 0.8, color=(236, 110, 150)),
        _rectangle(0, 0.8, 1, 1),
    ),
)
BALL = Sprite(
    "ball",
    (22, 22),
    (244, 136, 44),
    (_ellipse(0, 0, 1, 1), _ellipse(0.34, 0, 0.66, 1, color=CREAM)),
)
BIRD = Sprite(
    "bird",
    (25, 22),
    (66, 126, 226),
    (
        _rectangle(0.42, 0.8, 0.52, 1, color=BEAK),
        _polygon(0, 0.22, 0.35, 0.42, 0.2, 0.68),
        _ellipse(0.14, 0.28, 0.8, 0.86),
        _polygon(0.76, 0.12, 1, 0.26, 0.76, 0.4, color=BEAK),
        _ellipse(0.42, 0, 0.84, 0.48),
        _eye(0.66, 0.18),
    ),
)
FLYING_BIRD = Sprite(
    "bird",
    (38, 22),
    BIRD.color,
    (
        _polygon(0, 0, 0.3, 0.1, 0.5, 0.55, 0.7, 0.1, 1, 0, 0.66, 0.78, 0.34, 0.78),
        _ellipse(0.28, 0.52, 0.7, 1),
        _polygon(0.76, 0.56, 0.94, 0.7, 0.76, 0.82, color=BEAK),
        _ellipse(0.56, 0.44, 0.8, 0.88),
        _eye(0.69, 0.6),
    ),
)
APPLE = Sprite(
    "apple",
    (22, 22),
    (220, 50, 56),
    (
        _ellipse(0, 0.18, 1, 1),
        _rectangle(0.44, 0.04, 0.5, 0.3, color=BARK),
        _ellipse(0.52, 0, 0.9, 0.22, color=LEAF),
    ),
)

CLASSES = tuple(
    sprite.label for sprite in (PERSON, HORSE, TABLE, BOX, TREE, CUP, HAT, BALL, BIRD, APPLE)
)
