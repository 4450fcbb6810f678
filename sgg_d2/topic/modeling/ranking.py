"""Which pairs of an image are ranked, by what, and which of them are put into words."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.topic.structures import Description

RANKINGS = ("importance", "likelihood", "product", "random")

# From (P, 2) pairs to their sentences, and the (P,) log-likelihoods of those.
Writer = Callable[[Tensor], tuple[list[str], Tensor]]


@dataclass(frozen=True)
class PairRanker:
    """
    Attributes:
        max_pairs: of more pairs than this, a random part is ranked.
        decoded_pairs: how many of the best get a sentence. None is all.
    """

    ranking: str
    max_pairs: int | None = None
    decoded_pairs: int | None = None

    @property
    def uses_importance(self) -> bool:
        return self.ranking in ("importance", "product")

    @property
    def uses_likelihood(self) -> bool:
        return self.ranking in ("likelihood", "product")

    def candidates(self, boxes: Tensor) -> Tensor:
        """(P, 2) ordered pairs of the (N, 4) boxes, shuffled by the boxes alone."""
        pairs = all_pairs(len(boxes), boxes.device)
        seed = zlib.crc32(boxes.round().long().cpu().numpy().tobytes())
        order = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(seed))
        return pairs[order[: self.max_pairs]]

    def rank(self, pairs: Tensor, importance: Tensor | None, write: Writer) -> Description:
        """Ranks by the (P,) scores of the importance head. Ties keep the order of `pairs`.

        Unless the ranking needs every likelihood, only the best pairs are decoded.
        """
        keys = pairs.new_zeros(len(pairs), dtype=torch.float32)
        if importance is not None and self.uses_importance:
            keys += importance.log_softmax(dim=0)
        if self.uses_likelihood:
            sentences, likelihoods = write(pairs)
            keys += likelihoods
        order = keys.argsort(descending=True, stable=True)
        best = order[: self.decoded_pairs]
        if self.uses_likelihood:
            sentences, likelihoods = [sentences[row] for row in best.tolist()], likelihoods[best]
        else:
            sentences, likelihoods = write(pairs[best])
        return Description(
            pairs=pairs[order],
            scores=None if self.ranking == "random" else keys[order].exp(),
            importance=None if importance is None else importance.softmax(dim=0)[order],
            sentences=sentences,
            log_likelihoods=likelihoods.tolist(),
        )
