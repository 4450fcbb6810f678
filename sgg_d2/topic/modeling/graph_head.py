"""The head of a topic scene graph model (Wang et al., 2021): a captioner and its importance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.topic.modeling.captioners import CAPTIONER_REGISTRY, Captioner
from sgg_d2.topic.modeling.decoder import teacher_forcing
from sgg_d2.topic.modeling.features import ObjectBranch, UnionBranch
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY, WritingHead, owner_of_each_row
from sgg_d2.topic.modeling.layers import Memory
from sgg_d2.topic.modeling.ranking import (
    ImportanceHead,
    PairRanker,
    attention_loss,
    label_loss,
    pair_attention,
    pool_attention,
)
from sgg_d2.topic.structures import Description, TopicImage
from sgg_d2.topic.text import BOUNDARY


@dataclass(frozen=True)
class Recipe:
    """The settings that decide which parts of a `TopicGraphHead` are trained, and on what.

    Each field holds the config key of the same name under TOPIC or TOPIC.IMPORTANCE.
    """

    image_weight: float = 1.0
    relation_weight: float = 0.7
    pairs_per_image: int = 64
    supervision: str = "none"
    pooling: str = "max"
    all_pairs: bool = False
    train_union: bool = False
    keep_dropout: bool = False


@TOPIC_HEAD_REGISTRY.register()
class TopicGraphHead(WritingHead):
    """Writes a caption for the image and a sentence for each pair, and ranks the pairs.

    It is trained in two stages. Without an importance head, the visual features and the captioner
    learn. With one, they are frozen and only that head learns.

    Args:
        objects, unions: compute the visual features of objects and of pairs.
        captioner: writes both the caption and the pairs' sentences.
        importance: scores the pairs. It is None in the first stage.
        recipe: what is trained.
        ranker: ranks the pairs of an image that brings no ranker with it.
        pairs_per_chunk: how many pairs are scored or decoded at once, which bounds the memory.
        kwargs: the arguments of `WritingHead`.
    """

    @configurable
    def __init__(
        self,
        *,
        objects: ObjectBranch,
        unions: UnionBranch,
        captioner: Captioner,
        importance: ImportanceHead | None,
        recipe: Recipe,
        ranker: PairRanker,
        pairs_per_chunk: int = 512,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.objects, self.unions, self.captioner = objects, unions, captioner
        self.importance, self.recipe = importance, recipe
        self.ranker, self.pairs_per_chunk = ranker, pairs_per_chunk
        self.writes_captions = recipe.image_weight > 0
        self.writes_sentences = recipe.relation_weight > 0
        self.ranks_pairs = self.writes_sentences or importance is not None
        self._check_parts()
        self._check_ranker(ranker)
        for part in self._frozen_parts():
            part.requires_grad_(False)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], box_feature_dim: int
    ) -> dict[str, Any]:
        topic, shared = cfg.TOPIC, cls.shared_settings(cfg)
        captioner = CAPTIONER_REGISTRY.get(topic.CAPTIONER)(cfg, len(shared["words"]))
        width = topic.FEATURES.WIDTH if captioner.reads_sets else None
        objects = ObjectBranch(cfg, input_shape, width)
        has_importance = topic.IMPORTANCE.SUPERVISION != "none"
        keys = {**topic, **topic.IMPORTANCE}
        return shared | {
            "in_features": objects.pooler.in_features,
            "objects": objects,
            "unions": UnionBranch(cfg, input_shape, width),
            "captioner": captioner,
            "importance": ImportanceHead(cfg) if has_importance else None,
            "recipe": Recipe(**{name: keys[name.upper()] for name in Recipe.__annotations__}),
            "ranker": PairRanker(
                topic.RANKING or ("importance" if has_importance else "likelihood"),
                topic.TEST.MAX_PAIRS or None,
                None if topic.TEST.DECODED_PAIRS < 0 else topic.TEST.DECODED_PAIRS,
            ),
            "pairs_per_chunk": cfg.MODEL.RELATION_HEAD.PAIRS_PER_CHUNK,
        }

    @staticmethod
    def needs(cfg: CfgNode) -> tuple[str, ...]:
        topic = cfg.TOPIC
        if topic.IMPORTANCE.SUPERVISION == "labels":
            return ("importance",)
        if topic.IMPORTANCE.SUPERVISION == "attention":
            return ("captions",) if topic.IMPORTANCE.ALL_PAIRS else ("captions", "relations")
        weights = {"captions": topic.IMAGE_WEIGHT, "relations": topic.RELATION_WEIGHT}
        return tuple(field for field, weight in weights.items() if weight)

    def train(self, mode: bool = True) -> "TopicGraphHead":
        """Sets the mode, but leaves frozen parts without dropout unless the recipe keeps it."""
        super().train(mode)
        for part in self._frozen_parts():
            part.train(mode and self.recipe.keep_dropout)
        return self

    def losses(self, images: Sequence[TopicImage]) -> dict[str, Tensor]:
        """Returns the importance head's loss if there is one, and otherwise the captioner's."""
        images = [image.with_sampled_relations(self.recipe.pairs_per_image) for image in images]
        if self.recipe.supervision == "attention":
            return {"loss_attention": self._attention_loss(images)}
        if self.recipe.supervision == "labels":
            return {"loss_importance": self._label_loss(images)}
        objects = self.objects(images)
        encoded = self.captioner.encode(objects)
        losses = {}
        if self.writes_captions:
            loss = self.caption_loss(self.captioner, self.captioner.set_context(encoded), images)
            losses["loss_caption"] = self.recipe.image_weight * loss
        if self.writes_sentences:
            loss = self._sentence_loss(images, objects, encoded)
            losses["loss_sentence"] = self.recipe.relation_weight * loss
        return losses

    def predict(self, image: TopicImage) -> dict[str, Any]:
        """Returns the image's `Description` under "description". It is empty without objects."""
        if not len(image):
            return {"description": Description()}
        objects = self.objects([image])
        encoded = self.captioner.encode(objects)
        description = Description()
        if self.ranks_pairs and len(image) > 1:
            ranker = image.ranker or self.ranker
            self._check_ranker(ranker)
            pairs, scores = ranker.candidates(image.detections.boxes), None
            if self.importance is not None:
                chunks = pairs.split(self.pairs_per_chunk)
                scores = torch.cat([self._score([image], objects, [chunk]) for chunk in chunks])
            write = partial(self._write_sentences, image, objects, encoded)
            description = ranker.rank(pairs, scores, write)
        if self.writes_captions:
            description = self._with_caption(description, encoded)
        return {"description": description}

    def _sentence_loss(
        self, images: Sequence[TopicImage], objects: Memory, encoded: Memory
    ) -> Tensor:
        pairs = [image.text.pairs for image in images]
        if not any(map(len, pairs)):
            return self.zero_loss()
        unions = self.unions(images, pairs)
        context = self.captioner.pair_context(objects, encoded, _with_owners(pairs), unions)
        sentences = torch.cat([image.text.sentences for image in images])
        return self.captioner.loss(context, sentences, self.loss_per_token)

    def _attention_loss(self, images: Sequence[TopicImage]) -> Tensor:
        """Teaches the importance head the captioner's attention on one caption of each image."""
        images = [image for image in images if len(image.text.captions)]
        pairs = [self._pairs_to_align(image) for image in images]
        if not any(map(len, pairs)):
            return self.zero_loss()
        objects = self.objects(images)
        drawn = [(image.text, int(torch.randint(len(image.text.captions), ()))) for image in images]
        inputs, targets = teacher_forcing(torch.stack([text.captions[i] for text, i in drawn]))
        is_noun = torch.stack([text.is_noun[i] for text, i in drawn])[:, : inputs.shape[1] - 1]
        context = self.captioner.set_context(self.captioner.encode(objects))
        _, attention = self.captioner.read(context, inputs[:, :-1])
        pooled = pool_attention(attention, targets[:, :-1] > BOUNDARY, is_noun, self.recipe.pooling)
        wanted = list(map(pair_attention, pooled, pairs))
        return attention_loss(self._score(images, objects, pairs), wanted)

    def _pairs_to_align(self, image: TopicImage) -> Tensor:
        if not self.recipe.all_pairs:
            return image.text.pairs
        pairs = all_pairs(len(image), image.text.pairs.device)
        return pairs[torch.randperm(len(pairs))[: self.recipe.pairs_per_image]]

    def _label_loss(self, images: Sequence[TopicImage]) -> Tensor:
        pairs = [image.text.pairs for image in images]
        if not any(map(len, pairs)):
            return self.zero_loss()
        is_important = torch.cat([image.text.is_important for image in images])
        return label_loss(self._score(images, self.objects(images), pairs), is_important)

    def _score(
        self, images: Sequence[TopicImage], objects: Memory, pairs: Sequence[Tensor]
    ) -> Tensor:
        """Returns the (P,) importance logits of the pairs of all images."""
        assert self.importance is not None
        unions = self.unions(images, pairs) if self.importance.reads_unions else None
        return self.importance(images, objects, _with_owners(pairs), unions).float()

    def _write_sentences(
        self, image: TopicImage, objects: Memory, encoded: Memory, pairs: Tensor
    ) -> tuple[list[str], Tensor]:
        """Returns the sentences of (P, 2) pairs and their (P,) log-likelihoods."""
        sentences: list[str] = []
        likelihoods = [objects.vectors.new_zeros(0)]
        if self.writes_sentences and len(pairs):
            for chunk in pairs.split(self.pairs_per_chunk):
                rows, unions = _with_owners([chunk]), self.unions([image], [chunk])
                context = self.captioner.pair_context(objects, encoded, rows, unions)
                decoded = self.decode(self.captioner, context)
                sentences += map(self.words.decode, decoded.tokens.tolist())
                likelihoods.append(decoded.log_probabilities.sum(dim=1))
        return sentences, torch.cat(likelihoods)

    def _with_caption(self, description: Description, encoded: Memory) -> Description:
        """Adds the caption, and the attention that the captioner paid while it wrote it."""
        decoded = self.decode(self.captioner, self.captioner.set_context(encoded))
        tokens, attention = decoded.tokens[0], decoded.attention[0]
        is_word = tokens != BOUNDARY
        pooled = pool_attention(attention, is_word, is_word, self.recipe.pooling)
        return replace(
            description,
            caption=self.words.decode(tokens.tolist()),
            word_attention=attention[is_word],
            object_attention=pooled,
            pair_attention=pair_attention(pooled, description.pairs.to(pooled.device)),
        )

    def _frozen_parts(self) -> list[nn.Module]:
        if self.importance is None:
            return [] if self.writes_sentences else [self.unions]
        trains_unions = self.recipe.train_union and self.importance.reads_unions
        return [self.objects, self.captioner] + ([] if trains_unions else [self.unions])

    def _check_parts(self) -> None:
        importance = self.importance
        if not self.captioner.reads_sets and (self.writes_captions or importance):
            raise InputError(
                f"{type(self.captioner).__name__} writes only relational captions: it needs "
                "TOPIC.IMAGE_WEIGHT 0 and TOPIC.IMPORTANCE.SUPERVISION none"
            )
        if self.recipe.supervision == "attention" and not self.writes_captions:
            raise InputError("attention can only teach importance if image captions were trained")
        if self.recipe.train_union and self.writes_sentences:
            raise InputError("TOPIC.IMPORTANCE.TRAIN_UNION would change the relational captions")
        has_unions = self.writes_sentences or self.recipe.train_union
        if importance and importance.reads_unions and not has_unions:
            raise InputError(
                "image captions do not train the union features: "
                "set TOPIC.IMPORTANCE.INPUT to SO, or TOPIC.IMPORTANCE.TRAIN_UNION to True"
            )

    def _check_ranker(self, ranker: PairRanker) -> None:
        if ranker.uses_importance and self.importance is None:
            raise InputError(f"ranking by {ranker.ranking} needs a model with an importance head")
        if ranker.uses_likelihood and self.ranks_pairs and not self.writes_sentences:
            raise InputError(f"ranking by {ranker.ranking} needs a model that writes sentences")


def _with_owners(pairs: Sequence[Tensor]) -> Tensor:
    """Joins the (P_i, 2) pairs of the images into (P, 3) rows of image, subject and object."""
    return torch.cat([owner_of_each_row(pairs)[:, None], torch.cat(list(pairs))], dim=1)
