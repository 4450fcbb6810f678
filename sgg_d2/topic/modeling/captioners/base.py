"""What a captioner has to offer."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor

from sgg_d2.topic.modeling.decoder import Context, Decoder
from sgg_d2.topic.modeling.layers import Memory

CAPTIONER_REGISTRY = Registry("CAPTIONER")


class Captioner(Decoder):
    """Built as `cls(cfg, num_tokens)`. A pair is by default a set: subject, object and union."""

    # If False it gets features without their projection, writes no image captions, and cannot
    # carry an importance head.
    reads_sets = True

    def encode(self, objects: Memory) -> Memory:
        """Lets the objects of each image see each other."""
        return objects

    def set_context(self, memory: Memory) -> Context:
        """For a sentence about each set, such as the encoded objects of an image."""
        return tuple(memory)

    def pair_context(
        self, objects: Memory, encoded: Memory, pairs: Tensor, unions: Tensor
    ) -> Context:
        """For (P, 3) rows of image, subject and object, with their (P, D) union features."""
        return self.set_context(Memory.stack(*encoded.ends(pairs), unions))


def lstm_settings(cfg: CfgNode, num_tokens: int) -> dict[str, Any]:
    """The arguments that all recurrent decoders have."""
    return {
        "num_tokens": num_tokens,
        "hidden_dim": cfg.TOPIC.LSTM.HIDDEN_DIM,
        "word_dim": cfg.TOPIC.LSTM.WORD_DIM,
        "dropout": cfg.TOPIC.DROPOUT,
    }
