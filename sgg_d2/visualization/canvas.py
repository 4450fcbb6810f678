"""Draws shapes with smooth edges, and text in a font that has its characters."""

import logging
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from PIL import Image, ImageDraw, ImageFont

logger = logging.getLogger(__name__)

Point = tuple[float, float]

PAPER = "#ffffff"
INK = "#22262e"
GRAY = "#6b7280"
FONT_SIZE = 13
LINE_HEIGHT = 16
MAX_NAME_LENGTH = 24
_BUNDLED_FONT = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
# Everything is drawn this many times too large and shrunk at the end.
_OVERSAMPLING = 2
_CJK_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO", "IDEOGRAPHIC", "FULLWIDTH")
_advised_fonts: set[str] = set()


def display_name(name: str, limit: int = MAX_NAME_LENGTH) -> str:
    """Returns `name` on one line of at most `limit` characters, with unprintable ones replaced."""
    line = "".join(char if char.isprintable() else "\ufffd" for char in " ".join(name.split()))
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def with_score(name: str, score: float | None) -> str:
    """Returns `name`, followed by the score to two decimals if there is one."""
    return name if score is None else f"{name}  {score:.2f}"


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """Returns a font of `size` pixels that has the characters of `text`, if any font has them."""
    return _load_font(font_file_for(text), size)


@lru_cache(maxsize=1024)
def font_file_for(text: str) -> str:
    """Returns the path of a font for `text`.

    That is DejaVu Sans, unless it lacks a character and an installed font has them all. If none
    has, one warning says which font to install.
    """
    text = "".join(filter(str.isprintable, text))  # A line break needs no glyph.
    if text.isascii() or _covers(_BUNDLED_FONT, text):
        return _BUNDLED_FONT
    if file := next((file for file in _installed_fonts() if _covers(file, text)), None):
        return file
    _advise_a_font(text)
    return _BUNDLED_FONT


def _advise_a_font(text: str) -> None:
    """Says what to install for a text that cannot be drawn, once for each font."""
    missing = [char for char in text if not _covers(_BUNDLED_FONT, char)]
    is_cjk = any(unicodedata.name(char, "").startswith(_CJK_SCRIPTS) for char in missing)
    font, package = ("Noto Sans CJK", "cjk") if is_cjk else ("Noto Sans for its script", "core")
    if font not in _advised_fonts:
        _advised_fonts.add(font)
        logger.warning(
            "No font has all the characters of %r, so pictures show boxes for some: install a font "
            "such as %s (fonts-noto-%s on Debian and Ubuntu), and delete matplotlib's list of "
            "fonts in %s.",
            *(text, font, package, matplotlib.get_cachedir()),
        )


def _installed_fonts() -> list[str]:
    """Returns the paths of the machine's fonts, upright and regular ones first."""
    # Imported late, because the first import on a machine scans all its fonts.
    from matplotlib.font_manager import fontManager

    # "Last Resort" claims every character, but draws placeholders.
    fonts = [font for font in fontManager.ttflist if not font.name.startswith("Last Resort")]
    fonts.sort(key=lambda font: (font.style != "normal", font.weight != 400, font.fname))
    return [font.fname for font in fonts if Path(font.fname).is_file()]


def _covers(font_file: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    font = FT2Font(font_file)
    return all(font.get_char_index(ord(character)) for character in text)


@lru_cache(maxsize=32)
def _load_font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


class Rectangle(NamedTuple):
    """An axis-aligned area, in coordinates whose y grows downwards."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def center(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def overlap(self, other: "Rectangle") -> float:
        """Returns the area of the intersection with `other`."""
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(width, 0) * max(height, 0)


def text_width(text: str) -> float:
    """Returns the width in pixels of one line of text as a `Canvas` draws it."""
    return font_for(text, FONT_SIZE * _OVERSAMPLING).getlength(text) / _OVERSAMPLING


class Canvas:
    """A white image to draw on with antialiasing. Coordinates are pixels of the finished image."""

    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (width * _OVERSAMPLING, height * _OVERSAMPLING), PAPER)
        self._draw = ImageDraw.Draw(self._image)

    def paste(self, image: Image.Image, left: int, top: int) -> None:
        """Copies `image` onto the canvas, with its top left corner at `left`, `top`."""
        size = (image.width * _OVERSAMPLING, image.height * _OVERSAMPLING)
        corner = (left * _OVERSAMPLING, top * _OVERSAMPLING)
        self._image.paste(image.resize(size, Image.Resampling.NEAREST), corner)

    def frame(self, area: Rectangle, color: str, width: float) -> None:
        """Draws an outline that is centered on the edges of `area`."""
        half = width / 2
        outer = (area.left - half, area.top - half), (area.right + half, area.bottom + half)
        self._draw.rectangle(_enlarge(outer), outline=color, width=round(width * _OVERSAMPLING))

    def plate(self, area: Rectangle, lines: Sequence[str], fill: str, ink: str) -> None:
        """Draws a rounded rectangle of color `fill`, with centered lines of text in color `ink`."""
        corners = _enlarge([(area.left, area.top), (area.right, area.bottom)])
        self._draw.rounded_rectangle(corners, 5 * _OVERSAMPLING, fill)
        x, y = area.center
        for number, line in enumerate(lines):
            self.text((x, y + (number - (len(lines) - 1) / 2) * LINE_HEIGHT), line, ink, "mm")

    def fill(self, area: Rectangle, color: str) -> None:
        self._draw.rectangle(_enlarge([(area.left, area.top), (area.right, area.bottom)]), color)

    def text(self, point: Point, text: str, ink: str, anchor: str = "lm") -> None:
        """Draws one line. `anchor` is PIL's: by default `point` is the middle of its left end."""
        [place] = _enlarge([point])
        self._draw.text(place, text, ink, font_for(text, FONT_SIZE * _OVERSAMPLING), anchor)

    def line(self, points: Sequence[Point], color: str, width: float) -> None:
        self._draw.line(_enlarge(points), color, round(width * _OVERSAMPLING))

    def polygon(self, points: Sequence[Point], color: str) -> None:
        self._draw.polygon(_enlarge(points), color)

    def finish(self) -> Image.Image:
        """Returns the drawing as an RGB image of the size that the canvas was created with."""
        return self._image.reduce(_OVERSAMPLING)


def _enlarge(points: Sequence[Point]) -> list[tuple[int, int]]:
    return [(round(x * _OVERSAMPLING), round(y * _OVERSAMPLING)) for x, y in points]
