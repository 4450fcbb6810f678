"""Captions an image from its objects and a few relations in words, after Li and Jiang (2019)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from sgg_d2.topic.modeling.decoder import Context, Decoder, State, lstm_settings
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY, WritingHead
from sgg_d2.topic.modeling.layers import AdditiveAttention, Memory, masked_softmax, with_celu
from sgg_d2.topic.structures import Description, TopicImage
from sgg_d2.topic.text import BOUNDARY


class HierarchicalDecoder(Decoder):
    """An LSTM that attends to objects and to relations, and then weighs the two results."""

    def __init__(
        self, *, num_tokens: int, hidden_dim: int, attention_dim: int, word_dim: int, dropout: float
    ) -> None:
        super().__init__()
        self.to_objects, self.to_relations = (
            AdditiveAttention(hidden_dim, hidden_dim, attention_dim, dropout) for _ in range(2)
        )
        self.from_seen = nn.Linear(hidden_dim, attention_dim)
        self.from_state = nn.Linear(hidden_dim, attention_dim, bias=False)
        self.choice = nn.Linear(attention_dim, 1, bias=False)
        self.embedding = with_celu(nn.Embedding(num_tokens, word_dim), dropout)
        self.lstm = nn.LSTMCell(attention_dim + word_dim, hidden_dim)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_dim, num_tokens))

    def context(self, objects: Memory, relations: Memory) -> Context:
        """Returns the context for one caption of each image, from its objects and relations."""
        keys = self.to_objects.key(objects.vectors), self.to_relations.key(relations.vectors)
        has_any = torch.stack([objects.mask.any(dim=1), relations.mask.any(dim=1)], dim=1)
        return *objects, *relations, *keys, has_any

    def start(self, context: Context) -> State:
        return (context[0].new_zeros(len(context[0]), self.lstm.hidden_size),) * 2

    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        object_keys, relation_keys, has_any = context[4:]
        of_objects, weights = self.to_objects(Memory(*context[:2]), object_keys, state[0])
        of_relations, _ = self.to_relations(Memory(*context[2:4]), relation_keys, state[0])
        both = self.from_seen(torch.stack([of_objects, of_relations], dim=1))
        both = (both + self.from_state(state[0])[:, None]).tanh()
        shares = masked_softmax(self.choice(both)[..., 0], has_any)
        attended = (shares[..., None] * both).sum(dim=1)
        state = self.lstm(torch.cat([attended, self.embedding(tokens)], dim=1), state)
        return state[0], weights, state


@TOPIC_HEAD_REGISTRY.register()
class TopRelationsCaptioner(WritingHead):
    """Writes a caption from an image's objects and the `top_relations` that another model wrote.

    Args:
        decoder: writes the caption.
        box_feature_dim: the width of the detector's features of a box.
        word_vector_dim: that of the word vectors, whose average describes a relation.
        dropout: the rate after the projections of objects and relations.
        kwargs: the arguments of `WritingHead`.
    """

    @configurable
    def __init__(
        self,
        *,
        decoder: HierarchicalDecoder,
        box_feature_dim: int,
        word_vector_dim: int,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.decoder, width = decoder, decoder.lstm.hidden_size
        self.word_vectors = nn.Embedding(len(self.words), word_vector_dim, padding_idx=BOUNDARY)
        self.objects = with_celu(nn.Linear(box_feature_dim, width), dropout)
        self.relations = with_celu(nn.Linear(word_vector_dim, width), dropout)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], box_feature_dim: int
    ) -> dict[str, Any]:
        shared = cls.shared_settings(cfg)
        sizes = lstm_settings(cfg, len(shared["words"]))
        return shared | {
            "decoder": HierarchicalDecoder(**sizes, attention_dim=cfg.TOPIC.LSTM.ATTENTION_DIM),
            "box_feature_dim": box_feature_dim,
            "word_vector_dim": cfg.MODEL.RELATION_HEAD.EMBEDDING_DIM,
            "dropout": cfg.TOPIC.DROPOUT,
        }

    @torch.no_grad()
    def start_from(self, vectors: Mapping[str, Any]) -> None:
        """Initialises the embeddings of the words that have pretrained vectors, such as GloVe's."""
        for number, word in enumerate(self.words.words, start=1):
            if word in vectors:
                self.word_vectors.weight[number] = torch.as_tensor(vectors[word])

    def losses(self, images: Sequence[TopicImage]) -> dict[str, Tensor]:
        return {"loss_caption": self.caption_loss(self.decoder, self._context(images), images)}

    def predict(self, image: TopicImage) -> dict[str, Any]:
        tokens = self.decode(self.decoder, self._context([image])).tokens[0]
        return {"description": Description(caption=self.words.decode(tokens.tolist()))}

    def _context(self, images: Sequence[TopicImage]) -> Context:
        objects = self.objects(torch.cat([image.box_features() for image in images]))
        tokens = torch.cat([image.top_relations for image in images])
        lengths = (tokens != BOUNDARY).sum(dim=1, keepdim=True)
        relations = self.relations(self.word_vectors(tokens).sum(dim=1) / (lengths + 1))
        return self.decoder.context(
            Memory.from_rows(objects, list(map(len, images))),
            Memory.from_rows(relations, [len(image.top_relations) for image in images]),
        )
