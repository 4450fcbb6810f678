"""Progress bars on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A bar that stays away from quick work, and is redrawn rarely when it goes to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        items, desc=description, delay=1, mininterval=interval, maxinterval=interval, **options
    )
