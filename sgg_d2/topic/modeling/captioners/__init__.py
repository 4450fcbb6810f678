"""Captioners, which write about an image or about one pair in it with the same weights."""

from sgg_d2.topic.modeling.captioners.base import CAPTIONER_REGISTRY, Captioner
from sgg_d2.topic.modeling.captioners.transformer import Transformer
from sgg_d2.topic.modeling.captioners.trilstm import TriLSTM
from sgg_d2.topic.modeling.captioners.up_down import UpDown

__all__ = ["CAPTIONER_REGISTRY", "Captioner", "Transformer", "TriLSTM", "UpDown"]
