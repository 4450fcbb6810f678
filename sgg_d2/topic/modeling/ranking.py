"""Ranks the pairs of an image, by an importance that is learned from a captioner's attention.

Importance says whether two objects matter, but not whether they are related or which is the
subject, and a captioner has a sentence for any pair. The ranking "product" guards against that.
"""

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
    """Pools a caption's attention over its nouns or, if it has none, over all its words.

    Args:
        attention: (..., T, N) the weights of T words on N objects.
        is_word, is_noun: (..., T) masks.
        pooling: "max" or "mean".

    Returns:
        (..., N) the attention on each object.
    """
    counted = torch.where(is_noun.any(dim=-1, keepdim=True), is_noun, is_word)[..., None]
    if pooling == "max":
        return (attention * counted).amax(dim=-2)
    return (attention * counted).sum(dim=-2) / counted.sum(dim=-2).clamp(min=1)


def pair_attention(object_attention: Tensor, pairs: Tensor) -> Tensor:
    """Turns the (N,) attention on objects into a (P,) distribution over the (P, 2) pairs."""
    return object_attention[pairs].sum(dim=1).softmax(dim=0)


def attention_loss(scores: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """Returns the KL divergence of each image's scores from its target, averaged over all pairs.

    Args:
        scores: (P,) the logits of the pairs of all images.
        targets: a (P_i,) distribution for each image.
    """
    predicted = [part.log_softmax(dim=0) for part in scores.float().split(list(map(len, targets)))]
    return F.kl_div(torch.cat(predicted), torch.cat(list(targets)).float(), reduction="batchmean")


def label_loss(scores: Tensor, is_important: Tensor) -> Tensor:
    """Returns the binary cross-entropy of (P,) logits against (P,) importance labels."""
    return F.binary_cross_entropy_with_logits(scores.float(), is_important.float())


class ImportanceHead(nn.Module):
    """Scores a pair by how well its features agree with the mean of the image's objects.

    Args:
        inputs: which features describe a pair. It is one of `INPUTS`, where U is the union, SO the
            subject and the object, and a last S their classes.
        width: that of the projected visual features.
        key_dim: the width in which pair and image are compared.
        num_classes, class_dim: the size of the class embedding, which only "SOUS" has.
        dropout: the rate after the two projections.
    """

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
        """Returns the (P,) importance logits.

        Args:
            images: supply the class probabilities.
            objects: the features of every image's objects.
            pairs: (P, 3) the indices of the image, the subject and the object.
            unions: (P, width) the union features if `reads_unions`, and otherwise None.
        """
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
    """Decides which pairs of an image are ranked, by what, and which of them get a sentence.

    Attributes:
        ranking: one of `RANKINGS`. "product" multiplies importance and likelihood.
        max_pairs: if an image has more pairs, only so many random ones are ranked. None is all.
        decoded_pairs: how many of the best pairs get a sentence. None is all.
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
        """Returns the (P, 2) pairs to rank, in a random order that the (N, 4) boxes determine."""
        pairs = all_pairs(len(boxes), boxes.device)
        seed = zlib.crc32(boxes.round().long().cpu().numpy().tobytes())
        order = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(seed))
        return pairs[order[: self.max_pairs]]

    def rank(self, pairs: Tensor, importance: Tensor | None, write: Writer) -> Description:
        """Sorts the pairs, best first, and describes the best ones. Ties keep their order.

        Unless the ranking needs every likelihood, only the best pairs are decoded.

        Args:
            pairs: (P, 2) the indices of subject and object.
            importance: (P,) the logits of the importance head, if the model has one.
            write: returns the sentences of some pairs, and their log-likelihoods.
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
