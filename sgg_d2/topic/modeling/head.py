"""What the trainable part of any topic model has to offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.topic.modeling.decoder import Context, Decoded, Decoder, beam_search, select_rows
from sgg_d2.topic.structures import TopicImage
from sgg_d2.topic.text import WordVocabulary

TOPIC_HEAD_REGISTRY = Registry("TOPIC_HEAD")


class TopicHead(nn.Module, ABC):
    """Stands where a scene graph model has its relation head.

    Built as `cls(cfg, input_shape, box_feature_dim)`.
    """

    def __init__(
        self, *, words: WordVocabulary, in_features: Sequence[str], convention: ContinuousBoxes
    ) -> None:
        """`in_features` are the backbone outputs that the head needs."""
        super().__init__()
        self.words, self.in_features, self.convention = words, list(in_features), convention

    @staticmethod
    def shared_settings(cfg: CfgNode) -> dict[str, Any]:
        of_head = [] if uses_box_head(cfg) else cfg.MODEL.RELATION_HEAD.IN_FEATURES
        return {
            "words": WordVocabulary(cfg.TOPIC.WORDS),
            "in_features": of_head or cfg.MODEL.ROI_HEADS.IN_FEATURES,
            "convention": build_box_convention(cfg),
        }

    @staticmethod
    def needs(cfg: CfgNode) -> tuple[str, ...]:
        """The record fields, such as "captions", that it is trained on."""
        return ("captions",)

    @abstractmethod
    def losses(self, images: Sequence[TopicImage]) -> dict[str, Tensor]:
        """For images that have their `text`, and at least one object each."""

    @abstractmethod
    def predict(self, image: TopicImage) -> dict[str, Any]:
        """What it adds to the model's output. A "description" also goes into the graph."""

    def zero_loss(self) -> Tensor:
        """For a batch with nothing to learn from. No rank may miss a gradient."""
        trained = (weight for weight in self.parameters() if weight.requires_grad)
        return torch.stack([weight.flatten()[0] for weight in trained]).sum() * 0


class WritingHead(TopicHead):
    """A head with a decoder."""

    def __init__(
        self,
        *,
        captions_per_image: int,
        loss_per_token: bool,
        beam_width: int,
        max_words: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.captions_per_image, self.loss_per_token = captions_per_image, loss_per_token
        self.beam_width, self.max_words = beam_width, max_words

    @staticmethod
    def shared_settings(cfg: CfgNode) -> dict[str, Any]:
        return TopicHead.shared_settings(cfg) | {
            "captions_per_image": cfg.TOPIC.CAPTIONS_PER_IMAGE,
            "loss_per_token": cfg.TOPIC.LOSS_PER_TOKEN,
            "beam_width": cfg.TOPIC.BEAM_WIDTH,
            "max_words": cfg.TOPIC.MAX_WORDS,
        }

    def caption_loss(
        self, decoder: Decoder, context: Context, images: Sequence[TopicImage]
    ) -> Tensor:
        """`context` has a row for each image."""
        captions = [image.text.captions for image in images]
        drawn = [own[draw_exactly(len(own), self.captions_per_image)] for own in captions]
        owners = owner_of_each_row(drawn)
        if not len(owners):
            return self.zero_loss()
        return decoder.loss(select_rows(context, owners), torch.cat(drawn), self.loss_per_token)

    def decode(self, decoder: Decoder, context: Context) -> Decoded:
        return beam_search(decoder, context, self.beam_width, self.max_words + 1)


def uses_box_head(cfg: CfgNode) -> bool:
    return cfg.MODEL.DETECTOR_ON and cfg.TOPIC.USE_BOX_HEAD


def draw_exactly(available: int, wanted: int) -> Tensor:
    """(wanted,) random positions, which repeat only once all are taken. Empty if there are none."""
    drawn = torch.randperm(available)[:wanted]
    if not available:
        return drawn
    return torch.cat([drawn, torch.randint(available, (wanted - len(drawn),))])


def owner_of_each_row(parts: Sequence[Tensor]) -> Tensor:
    """For each row of `torch.cat(parts)`, the position of its part."""
    return torch.repeat_interleave(torch.tensor(list(map(len, parts)), device=parts[0].device))
