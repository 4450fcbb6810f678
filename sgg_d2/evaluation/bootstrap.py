"""How much a recall depends on which images happen to be in the data set."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.evaluation.sums import CUTOFFS, Mean, Recalls, by_cutoff


def draw_resamples(num_images: int, num_resamples: int, seed: int = 0) -> np.ndarray:
    """(1 + B, I) how often each image counts: once in the first row, then as drawn at random."""
    chances = np.full(num_images, 1 / num_images)
    drawn = np.random.default_rng(seed).multinomial(num_images, chances, num_resamples)
    return np.concatenate([np.ones((1, num_images)), drawn]).astype(np.float32)


def standard_error(resampled: np.ndarray) -> np.ndarray:
    """Of (..., 1 + B) figures or their differences. Undefined ones are left out."""
    return (
        np.ma.masked_invalid(resampled)[..., 1:].std(axis=-1, keepdims=True).filled(np.nan)[..., 0]
    )


@dataclass
class _ItemizedMean(Mean):
    """Also keeps what each image added: rows of position and totals, wherever it counted."""

    rows: array = field(default_factory=lambda: array("f"))
    rows_per_image: array = field(default_factory=lambda: array("i"))

    def add(self, total: np.ndarray, count: np.ndarray | int = 1) -> None:
        super().add(total, count)
        positions = np.flatnonzero(count)
        totals = total.reshape(len(CUTOFFS), -1)[:, positions]
        self.rows.frombytes(np.vstack([positions, totals]).T.astype(np.float32).tobytes())
        self.rows_per_image.append(len(positions))

    def merge(self, other: Mean) -> None:
        assert isinstance(other, _ItemizedMean)
        super().merge(other)
        self.rows += other.rows
        self.rows_per_image += other.rows_per_image

    def resampled(self, weights: np.ndarray) -> Mean:
        """With an axis for the rows of (B, I) `weights`, after that of the cutoffs."""
        positions, *totals = np.array(self.rows).reshape(-1, 1 + len(CUTOFFS)).T
        images = np.repeat(np.arange(len(self.rows_per_image)), self.rows_per_image)
        dense = np.zeros((1 + len(CUTOFFS), weights.shape[1], self.count.size), np.float32)
        dense[:, images, positions.astype(int)] = [np.ones_like(positions), *totals]
        sums = (weights @ dense).astype(float).reshape(len(dense), -1, *self.count.shape)
        return Mean(sums[1:], sums[0])


class BootstrapRecall(SceneGraphRecall):
    """Also keeps a few hundred bytes of each image, so that the images can be resampled."""

    _mean = _ItemizedMean

    def resampled(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The figures of `compute` but A@K, each (B,) for (B, `num_scored`) weights of images.

        Two metrics that saw the same images in the same order are paired by equal weights.
        """
        figures: dict[str, np.ndarray] = {}
        for prefix, recalls in self._recalls.items():
            means = (mean.resampled(weights) for mean in vars(recalls).values())
            figures |= Recalls(*means).figures(prefix, self._groups)
        return by_cutoff(figures)
