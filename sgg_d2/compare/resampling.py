"""Resamples a model's recalls on the test images, overall and for each predicate."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgg_d2.data.annotations import Record
from sgg_d2.data.counting import count_triplets
from sgg_d2.evaluation.bootstrap import BootstrapRecall
from sgg_d2.structures import Vocabulary


class PredicateRecall(NamedTuple):
    """A model's recall of one predicate.

    Attributes:
        num_relations, num_images: how many relations of the test set have it, in how many images.
        resampled: (1 + B,) its recall in percent: first on the test images, then on B resamples
            of them. It is NaN in a resample that lacks the predicate.
    """

    num_relations: int
    num_images: int
    resampled: np.ndarray


class ComparedRecall(BootstrapRecall):
    """A `BootstrapRecall` that also resamples the recall of each predicate."""

    def resampled_figures(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Does as `resampled` for the weights of `draw_resamples`, with exact first values."""
        exact, figures = self.compute(), self.resampled(weights)
        return {metric: np.append(exact[metric], x[1:]) for metric, x in figures.items()}

    def resampled_by_predicate(
        self, weights: np.ndarray, cutoff: int, counts: Mapping[str, int]
    ) -> dict[str, PredicateRecall]:
        """Returns R@`cutoff` of each predicate that the test set has, commonest first.

        Args:
            weights: (1 + B, `num_scored`) as from `draw_resamples`.
            counts: as from `count_predicates`.
        """
        mean: Any = self._recalls[""].by_predicate
        recalls = mean.resampled(weights).percent()[self.cutoffs.index(cutoff)].T.copy()
        by_name = zip(counts.items(), mean.count.tolist(), recalls, strict=True)
        present = {name: PredicateRecall(count, *rest) for (name, count), *rest in by_name if count}
        return dict(sorted(present.items(), key=lambda item: (-item[1].num_relations, item[0])))


def count_predicates(records: Sequence[Record], vocabulary: Vocabulary) -> dict[str, int]:
    """Returns how many relations of the records have each predicate, in the vocabulary's order."""
    counts = count_triplets(records).per_predicate(len(vocabulary.predicates))
    return dict(zip(vocabulary.predicates, counts.astype(int).tolist(), strict=True))
