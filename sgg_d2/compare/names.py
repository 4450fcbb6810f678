"""The names of rows and tasks, for the parts of a comparison that do without torch too."""

from pathlib import Path

BORROWED = "dlfe-borrowed"  # The row of DLFE with another checkpoint's label frequencies.
LISTED = "as listed"  # What stands for the scoring of a file of predictions.
VRD = "vrd"  # What stands for the task under VRD's protocol.

ByPredicate = dict[str, float]


def split_name(text: str) -> tuple[str, str]:
    """Splits NAME=PATH. The name is empty if there is none, or if "=" is part of a path or URL."""
    name, equals, source = text.partition("=")
    is_plain = not equals or Path(text).exists() or "://" in name
    return ("", text) if is_plain else (name.strip(), source)
