"""Resamples the images, to measure how much a recall depends on which are in the data set."""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.evaluation.sums import Mean, Recalls, by_cutoff


def draw_resamples(num_images: int, num_resamples: int, seed: int = 0) -> np.ndarray:
    """Draws B = `num_resamples` bootstrap samples of I = `num_images` images.

    Returns:
        (1 + B, I) how often each image counts. The first row is the data set as it is, all ones.
    """
    chances = np.full(num_images, 1 / num_images)
    drawn = np.random.default_rng(seed).multinomial(num_images, chances, num_resamples)
    return np.concatenate([np.ones((1, num_images)), drawn]).astype(np.float32)


def standard_error(resampled: np.ndarray) -> np.ndarray:
    """Returns the (...,) standard deviation over the resamples, leaving out undefined values.

    Args:
        resampled: (..., 1 + B) values of a metric or of a difference. The first is that of the
            data set as it is, and is not used.
    """
    return (
        np.ma.masked_invalid(resampled)[..., 1:].std(axis=-1, keepdims=True).filled(np.nan)[..., 0]
    )


def resampled_sums(values: np.ndarray, num_resamples: int, seed: int = 0) -> np.ndarray:
    """Adds up (..., I) values over the images as they are, and over B bootstrap samples of them.

    One sample is held at a time. The samples depend only on I and the seed, so results are paired.

    Returns:
        (..., 1 + B) sums.
    """
    random, num_images, values = np.random.default_rng(seed), values.shape[-1], values.astype(float)
    draws = (random.integers(num_images, size=num_images) for _ in range(num_resamples))
    sums = (values @ np.bincount(drawn, minlength=num_images) for drawn in draws)
    return np.stack([values.sum(axis=-1), *sums], axis=-1)


class Interval(NamedTuple):
    """A metric or a difference, with the 2.5th and the 97.5th percentile of its resamples."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, resampled: np.ndarray) -> "Interval":
        """Takes (1 + B,) values as `standard_error` does, and also leaves out undefined ones."""
        defined = resampled[1:][~np.isnan(resampled[1:])]
        low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
        return cls(float(resampled[0]), float(low), float(high))


@dataclass
class _PerImageMean(Mean):
    """A mean that also keeps what each image added to it.

    Attributes:
        rows: flattened rows of a position in `count` and the totals at each cutoff. An image has
            a row for every position at which it counted.
        rows_per_image: how many rows each image has.
    """

    rows: array = field(default_factory=lambda: array("f"))
    rows_per_image: array = field(default_factory=lambda: array("i"))

    def add(self, total: np.ndarray, count: np.ndarray | int = 1) -> None:
        super().add(total, count)
        positions = np.flatnonzero(count)
        totals = total.reshape(len(total), -1)[:, positions]
        self.rows.frombytes(np.vstack([positions, totals]).T.astype(np.float32).tobytes())
        self.rows_per_image.append(len(positions))

    def merge(self, other: Mean) -> None:
        assert isinstance(other, _PerImageMean)
        super().merge(other)
        self.rows += other.rows
        self.rows_per_image += other.rows_per_image

    def resampled(self, weights: np.ndarray) -> Mean:
        """Returns the mean under (B, I) weights of images. Axis B follows that of the cutoffs."""
        positions, *totals = np.array(self.rows).reshape(-1, 1 + len(self.total)).T
        images = np.repeat(np.arange(len(self.rows_per_image)), self.rows_per_image)
        dense = np.zeros((1 + len(totals), weights.shape[1], self.count.size), np.float32)
        dense[:, images, positions.astype(int)] = [np.ones_like(positions), *totals]
        sums = (weights @ dense).astype(float).reshape(len(dense), -1, *self.count.shape)
        return Mean(sums[1:], sums[0])


class BootstrapRecall(SceneGraphRecall):
    """A `SceneGraphRecall` that keeps a few hundred bytes of each image, to resample them."""

    _mean = _PerImageMean

    def resampled(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Computes the metrics of `compute`, except A@K, on resamples of the images.

        Two metrics that saw the same images in the same order are paired by equal weights.

        Args:
            weights: (B, `num_scored`) how often each image counts, as from `draw_resamples`.

        Returns:
            (B,) values in percent, under keys such as "mR@50".
        """
        figures: dict[str, np.ndarray] = {}
        for prefix, recalls in self._recalls.items():
            means = (mean.resampled(weights) for mean in vars(recalls).values())
            figures |= Recalls(*means).figures(prefix, self._groups)
        return by_cutoff(figures, self.cutoffs)
