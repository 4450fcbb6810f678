"""Learns from a data set itself which predicates go with which layout of two labelled boxes.

The learner is a network with one hidden layer, in NumPy. It is cross-fitted: each fifth of the
images is judged by a network that has seen only the other four. The fifths are consecutive, so
that a batch of wrong labels, or of near copies of one photograph, does not vouch for itself.

Its verdict on a predicate is the *fit*: the logarithm of how many times likelier the predicate is
for this pair than for an average one. So a rare predicate is not suspect for being rare.
"""

import numpy as np

from sgg_d2.audit.labels import Labels, commonest
from sgg_d2.utils.progress import progress

LEAST_EXAMPLES = 20  # Of a predicate or class, for anything to be learnt about it.
_MOST_CLASSES = 200
_FOLDS = 5
_HIDDEN = 64
_BATCH, _EPOCHS, _LEAST_STEPS, _MOST_STEPS = 128, 8, 150, 3000
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.5
_ROWS_AT_ONCE = 8192


def layout_features(subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Describes how (N, 4) subject boxes lie to (N, 4) object boxes, as (N, 32) small numbers.

    Lengths are measured by the boxes themselves, so neither the unit nor the image's size matters.
    """
    corner = np.minimum(subjects[:, :2], objects[:, :2])
    extent = np.maximum(subjects[:, 2:], objects[:, 2:]) - corner
    extent = np.where(extent > 0, extent, 1)
    start, end, other_start, other_end = (
        (points - corner) / extent for points in (*np.hsplit(subjects, 2), *np.hsplit(objects, 2))
    )
    size, other_size = end - start + 0.01, other_end - other_start + 0.01
    shared = (np.minimum(end, other_end) - np.maximum(start, other_start)).clip(min=0)
    starts, ends = start - other_start, end - other_end
    offsets = np.hstack([starts, ends, (starts + ends) / 2, start - other_end, end - other_start])
    sizes = np.hstack([size, other_size])
    covered = np.tile(shared, 2) / sizes
    features = [
        2 * offsets,
        np.tanh(10 * offsets),  # Which edge comes first often matters more than by how much.
        np.log(size / other_size),
        2 * covered - 1,
        2 * covered[:, ::2] * covered[:, 1::2] - 1,
        np.log(sizes[:, ::2] / sizes[:, 1::2]) / 2,
        np.tanh(np.log(extent) - np.log(extent[:, ::-1])),
    ]
    return np.hstack(features).astype(np.float32)


class LayoutModel:
    """The networks that judge the relations of a data set, each those of one fold.

    Args:
        labels: the data set, with R relations.
        predicates: (R,) the predicate to learn for each relation, from 0 to P, or -1 for none.
        num_predicates: P.
        ranks: (I,) the order of the images, along which the folds are cut.
        reads_classes: whether the networks see the objects' classes, besides their boxes.
    """

    def __init__(
        self,
        labels: Labels,
        predicates: np.ndarray,
        num_predicates: int,
        ranks: np.ndarray,
        reads_classes: bool,
    ) -> None:
        self._labels, self._num_predicates = labels, num_predicates
        known = commonest(
            labels.table.labels, _MOST_CLASSES if reads_classes else 0, LEAST_EXAMPLES
        )
        self._classes = (np.arange(len(labels.class_names))[:, None] == known).astype(np.float32)
        self._pairs = _Pairs(labels, self._classes)
        rank = ranks[labels.images]
        self._folds = np.searchsorted(np.sort(rank), rank) * _FOLDS // len(labels)
        self._networks = [
            self._train(np.flatnonzero((self._folds != fold) & (predicates >= 0)), predicates)
            for fold in progress(range(_FOLDS), "Learning layouts", leave=False)
        ]

    def fits(self, reverse: bool = False) -> np.ndarray:
        """Returns (R, P) how well each predicate fits each relation's pair, or its `reverse`.

        It is NaN for a predicate of which the other folds have too few examples.
        """
        pairs = _Pairs(self._labels, self._classes, reverse=True) if reverse else self._pairs
        fits = np.empty((len(self._labels), self._num_predicates), np.float32)
        for fold, (network, log_shares) in enumerate(self._networks):
            for rows in _in_chunks(np.flatnonzero(self._folds == fold)):
                fits[rows] = network.log_probabilities(pairs.inputs(rows)) - log_shares
        return fits

    def _train(self, rows: np.ndarray, predicates: np.ndarray) -> tuple["_Network", np.ndarray]:
        """Returns a network fitted to these relations, and the (P,) log share of each predicate."""
        random = np.random.default_rng(0)
        counts = np.bincount(predicates[rows], minlength=self._num_predicates)
        log_shares = np.log((counts + 1) / (counts + 1).sum())
        network = _Network(self._pairs.inputs(rows[:1]).shape[1], log_shares, random)
        steps = int(np.clip(_EPOCHS * len(rows) / _BATCH, _LEAST_STEPS, _MOST_STEPS))
        for step in range(steps if len(rows) else 0):
            batch = rows[random.integers(len(rows), size=_BATCH)]
            rate = _LEARNING_RATE * (1 - step / steps)
            network.learn(self._pairs.inputs(batch), predicates[batch], rate)
        return network, np.where(counts >= LEAST_EXAMPLES / 2, log_shares, np.nan)


class _Pairs:
    """What a network sees of each relation, given the (C, K) code of each of the C classes."""

    def __init__(self, labels: Labels, codes: np.ndarray, reverse: bool = False) -> None:
        pairs, table = labels.pairs[:, ::-1] if reverse else labels.pairs, labels.table
        self._layouts = np.vstack([layout_features(*table.boxes[x.T]) for x in _in_chunks(pairs)])
        self._classes, self._codes = table.labels[pairs], codes

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """Returns (N, 32 + 2K) for the N relations at `rows`."""
        return np.hstack([self._layouts[rows], *self._codes[self._classes[rows].T]])


def _in_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)


class _Network:
    """A classifier with one hidden layer. It starts by giving every input the (P,) `log_shares`."""

    def __init__(self, width: int, log_shares: np.ndarray, random: np.random.Generator) -> None:
        first, second = (
            random.normal(0, 0.1, (width, _HIDDEN)),
            np.zeros((_HIDDEN, len(log_shares))),
        )
        self._weights = [
            x.astype(np.float32) for x in (first, np.zeros(_HIDDEN), second, log_shares)
        ]
        self._means = [np.zeros_like(x) for x in self._weights]
        self._squares = [np.zeros_like(x) for x in self._weights]
        self._steps = 0

    def log_probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Returns (N, P) for (N, D) inputs."""
        return self._forward(inputs)[1]

    def learn(self, inputs: np.ndarray, targets: np.ndarray, rate: float) -> None:
        """Takes one step of AdamW on the cross-entropy of (N, D) inputs and their (N,) targets."""
        hidden, log_probabilities = self._forward(inputs)
        errors = np.exp(log_probabilities)
        errors[np.arange(len(targets)), targets] -= 1
        hidden_errors = errors @ self._weights[2].T * (hidden > 0)
        gradients = inputs.T @ hidden_errors, hidden_errors.sum(0), hidden.T @ errors, errors.sum(0)
        self._steps += 1
        step_size = rate * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        state = zip(self._weights, gradients, self._means, self._squares, strict=True)
        for weights, gradient, mean, square in state:
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            weights -= step_size * mean / (np.sqrt(square) + 0.01)
            if weights.ndim == 2:
                weights *= 1 - rate * _WEIGHT_DECAY

    def _forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, first_bias, second, second_bias = self._weights
        hidden = np.maximum(inputs @ first + first_bias, 0)
        logits = hidden @ second + second_bias
        logits -= logits.max(axis=1, keepdims=True)
        return hidden, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
