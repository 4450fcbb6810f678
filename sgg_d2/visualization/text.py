"""Making any name fit to print, and finding a font for it."""

from functools import lru_cache
from pathlib import Path

import matplotlib
from PIL import ImageFont

MAX_NAME_LENGTH = 24
_BUNDLED_FONT = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def display_name(name: str, limit: int = MAX_NAME_LENGTH) -> str:
    """`name` on one short line, with a replacement mark for each unprintable character."""
    line = "".join(each if each.isprintable() else "\ufffd" for each in " ".join(name.split()))
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def with_score(name: str, score: float | None) -> str:
    return name if score is None else f"{name}  {score:.2f}"


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return _load_font(font_file_for(text), size)


@lru_cache(maxsize=1024)
def font_file_for(text: str) -> str:
    """DejaVu Sans, unless it lacks a character of `text` and an installed font has them all."""
    if text.isascii() or _covers(_BUNDLED_FONT, text):
        return _BUNDLED_FONT
    return next((file for file in _installed_fonts() if _covers(file, text)), _BUNDLED_FONT)


def _installed_fonts() -> list[str]:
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
