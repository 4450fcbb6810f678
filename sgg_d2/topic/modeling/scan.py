"""SCAN (Lee et al., 2018) matches texts with images by letting each word attend to regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.predictors.motifs import run_on_padded
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY, TopicHead, owner_of_each_row
from sgg_d2.topic.modeling.layers import Memory, masked_softmax
from sgg_d2.topic.structures import TopicImage, pad_sentences
from sgg_d2.topic.text import BOUNDARY

_SLOPE = 0.1
_ATTENTION_SHARPNESS = 9
_POOLING_SHARPNESS = 6
_EPSILON = 1e-8
_TEXTS_PER_CHUNK = 32


def similarities(regions: Memory, words: Memory, pooling: str = "mean") -> Tensor:
    """Returns the (texts, images) similarity of every text to every image.

    Args:
        regions: the unit vectors of each image's regions.
        words: the unit vectors of each text's words.
        pooling: "mean" or "logsumexp", which pools the similarities of a text's words.
    """
    region_vectors, word_vectors = (x.vectors * x.mask[..., None] for x in (regions, words))
    products = torch.einsum("qtd,ind->qitn", word_vectors, region_vectors)
    fits = F.leaky_relu(products, _SLOPE)
    fits = fits / (torch.linalg.vector_norm(fits, dim=2, keepdim=True) + _EPSILON)
    weights = masked_softmax(_ATTENTION_SHARPNESS * fits, regions.mask[:, None])
    # The cosine of each word with its mix of regions, without forming the mixes, which are wide.
    squares = (weights @ (region_vectors @ region_vectors.mT) * weights).sum(dim=3)
    cosines = (weights * products).sum(dim=3) / squares.clamp(min=_EPSILON).sqrt()
    is_word = words.mask[:, None]
    if pooling == "mean":
        return (cosines * is_word).sum(dim=2) / is_word.sum(dim=2).clamp(min=1)
    sharpened = (_POOLING_SHARPNESS * cosines).masked_fill(~is_word, -torch.inf)
    return sharpened.logsumexp(dim=2) / _POOLING_SHARPNESS


def ranking_loss(scores: Tensor, is_match: Tensor, margin: float, hardest: bool = True) -> Tensor:
    """Returns the hinge loss that ranks matching texts and images above all others.

    Args:
        scores: (B, B) similarities, with the matching pairs on the diagonal.
        is_match: (B, B) the entries that do not count as negatives.
        margin: by how much a match should beat a negative.
        hardest: count only the hardest negative of each text and image, and not their sum.
    """
    matching = scores.diagonal()
    other_images, other_texts = (
        (margin + scores - wanted).clamp(min=0).masked_fill(is_match, 0)
        for wanted in (matching[:, None], matching[None, :])
    )
    if hardest:
        return other_images.amax(dim=1).sum() + other_texts.amax(dim=0).sum()
    return other_images.sum() + other_texts.sum()


@TOPIC_HEAD_REGISTRY.register()
class SCAN(TopicHead):
    """Embeds an image's regions and a text's words in one space, for retrieval.

    Its output for an image is the (N, D) "regions", which `score` compares with texts.

    Args:
        box_feature_dim: the width of the detector's features of a box.
        joint_dim, word_dim: the widths of the shared space and of the word embedding.
        pooling, margin: see `similarities` and `ranking_loss`.
        all_negatives_iters: for so many steps the loss sums over all negatives.
        kwargs: the arguments of `TopicHead`.
    """

    @configurable
    def __init__(
        self,
        *,
        box_feature_dim: int,
        joint_dim: int,
        word_dim: int,
        pooling: str,
        margin: float,
        all_negatives_iters: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pooling, self.margin, self.all_negatives_iters = pooling, margin, all_negatives_iters
        self.projection = nn.Linear(box_feature_dim, joint_dim)
        self.embedding = nn.Embedding(len(self.words), word_dim)
        self.gru = nn.GRU(word_dim, joint_dim, batch_first=True, bidirectional=True)
        nn.init.xavier_uniform_(self.projection.weight)
        nn.init.zeros_(self.projection.bias)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], box_feature_dim: int
    ) -> dict[str, Any]:
        names = ("joint_dim", "word_dim", "pooling", "margin", "all_negatives_iters")
        settings = {name: cfg.TOPIC.SCAN[name.upper()] for name in names}
        return cls.shared_settings(cfg) | settings | {"box_feature_dim": box_feature_dim}

    def losses(self, images: Sequence[TopicImage]) -> dict[str, Tensor]:
        """Returns the ranking loss for a batch in which each image brings one of its captions."""
        by_image = [image.text.captions for image in images]
        captions = torch.stack([rows[int(torch.randint(len(rows), ()))] for rows in by_image])
        scores = similarities(self._regions(images), self._words(captions), self.pooling)
        # A caption that another image also has, word for word, is no negative for that image.
        is_same = (captions[:, None] == torch.cat(by_image)).all(dim=2).float()
        is_match = is_same @ F.one_hot(owner_of_each_row(by_image)).float() > 0
        hardest = get_event_storage().iter >= self.all_negatives_iters
        return {"loss_matching": ranking_loss(scores.float(), is_match, self.margin, hardest)}

    def predict(self, image: TopicImage) -> dict[str, Any]:
        return {"regions": self._regions([image]).vectors[0]}

    @torch.no_grad()
    def score(self, texts: Sequence[str], regions: Sequence[Tensor]) -> Tensor:
        """Compares every text with every image.

        Args:
            texts: the queries.
            regions: the (N_i, D) "regions" that `predict` gave for each image.

        Returns:
            The (texts, images) similarities on the CPU. An image without regions, or a text without
            words, scores -inf.
        """
        device = self.embedding.weight.device
        gallery = Memory.from_rows(torch.cat(list(regions)).to(device), list(map(len, regions)))
        tokens = pad_sentences([self.words.encode(text) for text in texts]).to(device)
        scores = torch.full((len(texts), len(regions)), -torch.inf, device=device)
        with_words = (tokens != BOUNDARY).any(dim=1).nonzero()[:, 0]
        for rows in with_words.split(_TEXTS_PER_CHUNK) if len(with_words) else ():
            scores[rows] = similarities(gallery, self._words(tokens[rows]), self.pooling).float()
        return scores.masked_fill(~gallery.mask.any(dim=1), -torch.inf).cpu()

    def _regions(self, images: Sequence[TopicImage]) -> Memory:
        features = torch.cat([image.box_features() for image in images])
        return Memory.from_rows(F.normalize(self.projection(features)), list(map(len, images)))

    def _words(self, tokens: Tensor) -> Memory:
        is_word = tokens != BOUNDARY
        lengths = is_word.sum(dim=1).cpu()
        padded = self.embedding(tokens).transpose(0, 1)
        both_ways = run_on_padded(self.gru, padded, lengths).transpose(0, 1)
        vectors = F.normalize(both_ways.unflatten(2, (2, -1)).mean(dim=2), dim=2)
        return Memory(vectors, is_word[:, : vectors.shape[1]])
