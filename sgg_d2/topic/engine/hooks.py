"""Validation that keeps the best model."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from sgg_d2.checkpoint import METADATA_KEY, save_checkpoint
from sgg_d2.engine.distributed import unwrap
from sgg_d2.engine.loop_hooks import Validation
from sgg_d2.evaluation.evaluator import Results

logger = logging.getLogger(__name__)

BEST_FILE = "model_best.pth"


class BestModelValidation(Validation):
    """Writes model_best.pth, without the optimiser, whenever one figure is at its highest."""

    def __init__(
        self, period: int, validate: Callable[[], dict[str, Results]], group: str, figure: str
    ) -> None:
        super().__init__(period, validate)
        self._group, self._figure = group, figure
        self._best = -math.inf

    def react(self, results: Results) -> None:
        if comm.is_main_process() and self._value(results) > self._best:
            self._best, trainer = self._value(results), self.trainer
            parts = {"model": unwrap(trainer.model), METADATA_KEY: trainer.metadata}
            contents = {key: part.state_dict() for key, part in parts.items()}
            path = Path(trainer.cfg.OUTPUT_DIR, BEST_FILE)
            save_checkpoint(path, contents | {"iteration": trainer.iter})

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best = state["best"]

    def _value(self, results: Results) -> float:
        return float(results.get(self._group, {}).get(self._figure, math.nan))

    def _record(self, by_dataset: dict[str, Results]) -> None:
        for name, results in by_dataset.items():
            done, value = self.trainer.iter + 1, self._value(results)
            logger.info("Validation after %d steps: %s %.1f", done, self._figure, value)
            prefix = f"{name}/" if len(by_dataset) > 1 else ""
            known = {
                f"{prefix}{group}/{key}": figure
                for group, figures in results.items()
                for key, figure in figures.items()
                if not math.isnan(figure)
            }
            self.trainer.storage.put_scalars(**known, smoothing_hint=False)
