"""Shows progress bars on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """Returns a tqdm bar that appears after a second, and is redrawn rarely in a log file.

    Args:
        items: what to iterate over, or None for a bar that the caller updates.
        description: the text before the bar.
        options: further arguments of `tqdm`.
    """
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        items, desc=description, delay=1, mininterval=interval, maxinterval=interval, **options
    )
