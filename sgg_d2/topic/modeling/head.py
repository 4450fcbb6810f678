"""The base classes of a topic model's head, which is the part that is trained."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.registry import Registry
from sgg_d2.topic.modeling.decoder import Context, Decoded, Decoder, beam_search, select_rows
from sgg_d2.topic.structures import TopicImage
from sgg_d2.topic.text import WordVocabulary

TOPIC_HEAD_REGISTRY = Registry("TOPIC_HEAD")


class TopicHead(nn.Module, ABC):
    """Takes the place of a scene graph model's relation head, on top of a frozen detector.

    A subclass is registered in `TOPIC_HEAD_REGISTRY`, built as `cls(cfg, input_shape,
    box_feature_dim)`, and implements `losses` and `predict`.

    Args:
        words: the words that it reads or writes.
        in_features: the names of the backbone's feature maps that it needs.
        convention: how the sizes and overlaps of boxes are measured.
    """

    def __init__(
        self, *, words: WordVocabulary, in_features: Sequence[str], convention: ContinuousBoxes
    ) -> None:
        super().__init__()
        self.words, self.in_features, self.convention = words, list(in_features), convention

    @staticmethod
    def shared_settings(cfg: CfgNode) -> dict[str, Any]:
        """Returns this class's constructor arguments, for a subclass's `from_config`."""
        pooled_maps = [] if uses_box_head(cfg) else cfg.MODEL.RELATION_HEAD.IN_FEATURES
        return {
            "words": WordVocabulary(cfg.TOPIC.WORDS),
            "in_features": pooled_maps or cfg.MODEL.ROI_HEADS.IN_FEATURES,
            "convention": build_box_convention(cfg),
        }

    @staticmethod
    def needs(cfg: CfgNode) -> tuple[str, ...]:
        """Returns the fields of a record, such as "captions", that the head is trained on."""
        return ("captions",)

    @abstractmethod
    def losses(self, images: Sequence[TopicImage]) -> dict[str, Tensor]:
        """Returns the losses by name. Every image has its `text` and at least one object."""

    @abstractmethod
    def predict(self, image: TopicImage) -> dict[str, Any]:
        """Returns what the head adds to the model's output for one image.

        If that includes a "description", the model also turns it into a "graph".
        """

    def zero_loss(self) -> Tensor:
        """Returns a loss of 0 for a batch with nothing to learn from.

        It depends on every trained weight, since distributed training waits for all gradients.
        """
        trained = (weight for weight in self.parameters() if weight.requires_grad)
        return torch.stack([weight.flatten()[0] for weight in trained]).sum() * 0


class WritingHead(TopicHead):
    """A head that writes sentences with a `Decoder`.

    Args:
        captions_per_image: how many captions are drawn from each training image.
        loss_per_token: see `Decoder.loss`.
        beam_width: how many hypotheses the beam search keeps.
        max_words: the length of the longest training sentence. Decoding takes one step more.
        kwargs: the arguments of `TopicHead`.
    """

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
        """Returns the loss on captions drawn from the images, which each have a row of context."""
        captions = [image.text.captions for image in images]
        drawn = [rows[draw_exactly(len(rows), self.captions_per_image)] for rows in captions]
        owners = owner_of_each_row(drawn)
        if not len(owners):
            return self.zero_loss()
        return decoder.loss(select_rows(context, owners), torch.cat(drawn), self.loss_per_token)

    def decode(self, decoder: Decoder, context: Context) -> Decoded:
        """Writes the most likely sentence for every row of the context."""
        return beam_search(decoder, context, self.beam_width, self.max_words + 1)


def uses_box_head(cfg: CfgNode) -> bool:
    """Returns whether objects are described by the detector's box head, not by pooled maps."""
    return cfg.MODEL.DETECTOR_ON and cfg.TOPIC.USE_BOX_HEAD


def draw_exactly(available: int, wanted: int) -> Tensor:
    """Draws `wanted` random indices below `available`, with repeats only once all are taken.

    The result is empty if `available` is 0.
    """
    drawn = torch.randperm(available)[:wanted]
    if not available:
        return drawn
    return torch.cat([drawn, torch.randint(available, (wanted - len(drawn),))])


def owner_of_each_row(parts: Sequence[Tensor]) -> Tensor:
    """Returns, for every row of `torch.cat(parts)`, the index of the part that it came from."""
    return torch.repeat_interleave(torch.tensor(list(map(len, parts)), device=parts[0].device))
