"""Trainable tables that start from what is known about labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

START_WORD = "start"


class FrequencyBias(nn.Module):
    """Predicate logits for each ordered pair of labels, background included."""

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        super().__init__()
        # Called "bias" so that SOLVER.WEIGHT_DECAY_BIAS applies: the published table never decays.
        self.bias = nn.Parameter(torch.zeros(num_classes + 1, num_classes + 1, num_predicates + 1))

    @torch.no_grad()
    def start_from(self, counts: np.ndarray) -> None:
        self.bias.copy_(torch.from_numpy(log_frequencies(counts)))

    def forward(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """Two (P,) to (P, K + 1)."""
        rows = subject_labels * len(self.bias) + object_labels
        return F.embedding(rows, self.bias.flatten(0, 1))

    def expected(self, probabilities: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
        """(P, K + 1) the mean logits for (P,) rows of (N, C + 1) label probabilities."""
        by_subject = torch.einsum("na,abk->nbk", probabilities, self.bias)
        return torch.einsum("pb,pbk->pk", probabilities[objects], by_subject[subjects])


def log_frequencies(counts: np.ndarray) -> np.ndarray:
    """Normalises the last axis. The floor keeps a triplet that was never seen within reach."""
    return np.log(counts / counts.sum(axis=-1, keepdims=True) + 1e-3)


@torch.no_grad()
def copy_word_vectors(
    embedding: nn.Embedding, names: Sequence[str], vectors: Mapping[str, np.ndarray]
) -> None:
    """Row i gets the vector of `names[i]`, or stays random if there is none."""
    for row, name in enumerate(names):
        if name in vectors:
            embedding.weight[row] = torch.from_numpy(vectors[name])
