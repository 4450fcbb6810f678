"""An early warning for a run that will come to nothing."""

import logging

logger = logging.getLogger(__name__)

_PATIENCE = 16


class DryStart:
    """Warns once if none of the first images has what is looked for."""

    def __init__(self, problem: str) -> None:
        self._problem = problem
        self._num_images = 0
        self._is_settled = False

    def observe(self, num_images: int, has_found: bool) -> None:
        self._num_images += num_images
        self._is_settled |= has_found
        if not self._is_settled and self._num_images >= _PATIENCE:
            self._is_settled = True
            logger.warning("In the first %d images %s.", self._num_images, self._problem)
