"""The captioners, which write about an image or about one pair in it with the same weights."""

from sgg_d2.topic.modeling.captioners.recurrent import TriLSTM, UpDown
from sgg_d2.topic.modeling.captioners.transformer import Transformer
from sgg_d2.topic.modeling.decoder import CAPTIONER_REGISTRY, Captioner

__all__ = ["CAPTIONER_REGISTRY", "Captioner", "Transformer", "TriLSTM", "UpDown"]
