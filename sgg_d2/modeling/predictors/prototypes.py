"""Classifies pairs by their likeness to a prototype of each predicate: PE-Net, REACT and REACT++.

In shapes there are N objects, P pairs and K predicates, and W is the width of a prototype.
Background comes last, and has a prototype too.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.predictors.base import Context, DataPrior, RelationPredictor
from sgg_d2.precision import in_float32

_NEAREST_RIVALS = 10


@dataclass(eq=False, kw_only=True)
class PrototypeContext(Context):
    """A `Context` with the (K + 1, W) prototypes, in float32."""

    prototypes: Tensor


class PrototypePredictor(RelationPredictor):
    """A predictor whose logits are cosines times a learnt scale.

    Attributes:
        logit_scale: the logarithm of that scale.
        max_scale: the most that the scale can be.
    """

    max_scale = math.inf

    def __init__(self) -> None:
        super().__init__()
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def start_from(self, prior: DataPrior) -> None:
        if prior.is_residual:  # A cosine cannot start at zero, but it can count for little.
            nn.init.zeros_(self.logit_scale)

    def logits(self, vectors: Tensor, prototypes: Tensor) -> Tensor:
        """Returns (P, K + 1) for the (P, W) vectors of pairs and the (K + 1, W) prototypes."""
        with in_float32(vectors):
            cosines = F.normalize(vectors.float()) @ F.normalize(prototypes).T
        return self.logit_scale.exp().clamp(max=self.max_scale) * cosines


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Returns (M, L) for (M, W) and (L, W) rows in float32, and builds no (M, L, W) tensor."""
    with in_float32(first):
        return first.square().sum(1)[:, None] + second.square().sum(1) - 2 * first @ second.T


def similarity_loss(prototypes: Tensor, others: Tensor) -> Tensor:
    """Pushes (K + 1, W) prototypes to be orthogonal to `others`: the same, perhaps detached."""
    with in_float32(prototypes):
        cosines = F.normalize(prototypes) @ F.normalize(others).T
    return cosines.norm(dim=1).sum() / cosines.numel()


def nearest_prototypes(prototypes: Tensor, count: int) -> Tensor:
    """Returns (K + 1, count) squared distances to the nearest others, which get no gradient."""
    distances = squared_distances(prototypes, prototypes.detach())
    return _smallest_but(distances, torch.arange(len(distances), device=distances.device), count)


def margin_excess(vectors: Tensor, prototypes: Tensor, predicates: Tensor) -> Tensor:
    """Measures by how much each pair is farther from its own prototype than from its rivals.

    Args:
        vectors, prototypes: (P, W) and (K + 1, W).
        predicates: (P,) the labels of the pairs.

    Returns:
        (P,) the squared distance to the label's prototype, less the mean of the 10 smallest others.
    """
    distances = squared_distances(vectors, prototypes)
    to_label = distances.gather(1, predicates[:, None])[:, 0]
    return to_label - _smallest_but(distances, predicates, _NEAREST_RIVALS).mean(dim=1)


def _smallest_but(distances: Tensor, columns: Tensor, count: int) -> Tensor:
    """Returns the `count` smallest entries of each row but one, or all if there are fewer."""
    others = distances.scatter(1, columns[:, None], math.inf)
    return others.topk(min(count, distances.shape[1] - 1), dim=1, largest=False).values
