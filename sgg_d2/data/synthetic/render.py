"""Painting a scene."""

from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw

from sgg_d2.data.synthetic.scene import Scene, Thing
from sgg_d2.data.synthetic.sprites import INK, Shape
from sgg_d2.data.synthetic.world import GROUND_LINES, HEIGHT, WIDTH

SKY = (222, 238, 250)
GRASS = (166, 208, 140)
GRASS_DEPTH = 10
LIGHT = (255, 238, 150)
LIGHT_MARGIN = 11


def render(scene: Scene, spotlights: Iterable[Sequence[float]] = ()) -> Image.Image:
    """A palette image, which is several times quicker to save than the same one in RGB.

    Args:
        spotlights: boxes behind which the sky is lit.
    """
    image = Image.new("P", (WIDTH, HEIGHT), SKY)
    draw = ImageDraw.Draw(image)
    for left, top, right, bottom in spotlights:
        corners = (
            left - LIGHT_MARGIN,
            top - LIGHT_MARGIN,
            right + LIGHT_MARGIN,
            bottom + LIGHT_MARGIN,
        )
        draw.ellipse(corners, LIGHT)
    for ground in GROUND_LINES:
        draw.rectangle((0, ground, WIDTH, ground + GRASS_DEPTH - 1), GRASS)
    for thing in scene.things:
        for shape in thing.sprite.shapes:
            _paint(draw, shape, thing)
    return image


def _paint(draw: ImageDraw.ImageDraw, shape: Shape, thing: Thing) -> None:
    across = [1 - x if thing.mirrored else x for x in shape.points[::2]]
    xs = [thing.left + round(x * (thing.width - 1)) for x in across]
    ys = [thing.top + round(y * (thing.height - 1)) for y in shape.points[1::2]]
    fill = shape.color or thing.color
    # The outline shows which of two things of one color is in front.
    if shape.kind == "polygon":
        draw.polygon(list(zip(xs, ys, strict=True)), fill, outline=INK)
    else:
        paint = draw.ellipse if shape.kind == "ellipse" else draw.rectangle
        paint((min(xs), min(ys), max(xs), max(ys)), fill, outline=INK)
