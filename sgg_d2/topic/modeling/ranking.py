"""Which pairs of an image are ranked, by what, and which of them are put into words."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.topic.modeling.layers import Memory, with_celu
from sgg_d2.topic.structures import Description, TopicImage

INPUTS = ("U", "SO", "SOU", "SOUS")
POOLINGS = ("max", "mean")


def pool_attention(attention: Tensor, is_word: Tensor, is_noun: Tensor, pooling: str) -> Tensor:
    """(..., T, N) attention to (..., N), over the nouns or, where there are none, all words.

    Args:
        is_word, is_noun: (..., T).
    """
    counted = torch.where(is_noun.any(dim=-1, keepdim=True), is_noun, is_word)[..., None]
    if pooling == "max":
        return (attention * counted).amax(dim=-2)
    return (attention * counted).sum(dim=-2) / counted.sum(dim=-2).clamp(min=1)


def pair_attention(object_attention: Tensor, pairs: Tensor) -> Tensor:
    """(N,) pooled attention to a distribution over the (P, 2) pairs."""
    return object_attention[pairs].sum(dim=1).softmax(dim=0)


def attention_loss(scores: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """The KL divergence of each image's scores from its target, summed, per pair.

    Args:
        scores: (P,) for the pairs of all images.
        targets: a (P_i,) distribution for each image.
    """
    predicted = [own.log_softmax(dim=0) for own in scores.float().split(list(map(len, targets)))]
    return F.kl_div(torch.cat(predicted), torch.cat(list(targets)).float(), reduction="batchmean")


def label_loss(scores: Tensor, is_important: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(scores.float(), is_important.float())


class ImportanceHead(nn.Module):
    """Scores a pair by how well it agrees with the image as a whole."""

    @configurable
    def __init__(
        self,
        *,
        inputs: str,
        width: int,
        key_dim: int,
        num_classes: int,
        class_dim: int,
        dropout: float,
    ) -> None:
        """`inputs` is one of `INPUTS`, and `width` that of the projected features."""
        super().__init__()
        self.reads_ends, self.reads_unions = "SO" in inputs, "U" in inputs
        self.classes = nn.Embedding(num_classes, class_dim) if inputs == "SOUS" else None
        query_dim = width * (2 * self.reads_ends + self.reads_unions)
        query_dim += 2 * class_dim * self.reads_classes
        self.query, self.key = (
            nn.Sequential(with_celu(nn.Linear(dim, key_dim), dropout), nn.LayerNorm(key_dim))
            for dim in (query_dim, width)
        )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        settings = cfg.TOPIC.IMPORTANCE
        return {
            "inputs": settings.INPUT,
            "width": cfg.TOPIC.FEATURES.WIDTH,
            "key_dim": settings.KEY_DIM,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "class_dim": settings.CLASS_DIM,
            "dropout": cfg.TOPIC.DROPOUT,
        }

    @property
    def reads_classes(self) -> bool:
        return self.classes is not None

    def forward(
        self, images: Sequence[TopicImage], objects: Memory, pairs: Tensor, unions: Tensor | None
    ) -> Tensor:
        """(P,) for (P, 3) rows of image, subject and object, with (P, width) unions if needed."""
        parts = list(objects.ends(pairs)) if self.reads_ends else []
        if unions is not None:
            parts.append(unions)
        if self.classes is not None:
            probabilities = torch.cat([image.class_probabilities() for image in images])
            classes = Memory.from_rows(probabilities @ self.classes.weight, list(map(len, images)))
            parts += classes.ends(pairs)
        queries, keys = self.query(torch.cat(parts, dim=1)), self.key(objects.mean())
        return (queries * keys[pairs[:, 0]]).sum(dim=1) / math.sqrt(keys.shape[1])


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
