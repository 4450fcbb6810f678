"""The values that a topic head reads of an image, and those that it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.structures.instances import Detections, upload
from sgg_d2.topic.text import BOUNDARY

if TYPE_CHECKING:
    from sgg_d2.topic.modeling.ranking import PairRanker


def pad_sentences(sentences: Sequence[Sequence[int]], length: int | None = None) -> Tensor:
    """Stacks lists of word ids into an (S, length) tensor that is padded with `BOUNDARY`.

    Longer sentences are cut. The default length is that of the longest.
    """
    if length is None:
        length = max(map(len, sentences), default=0)
    rows = [[*words[:length], *[BOUNDARY] * (length - len(words))] for words in sentences]
    return torch.tensor(rows, dtype=torch.int64).reshape(len(rows), length)


def _no_rows() -> Tensor:
    return torch.zeros((0, 2), dtype=torch.int64)


@dataclass(eq=False)
class ImageText:
    """The C captions and R relations of one training image, as rows of L word ids.

    Attributes:
        captions: (C, L) word ids.
        is_noun: (C, L) which words of the captions are nouns. All are False if none were tagged.
        pairs: (R, 2) the indices of each relation's subject and object.
        sentences: (R, L) the word ids of each relation.
        is_important: (R,) whether a caption mentions the relation.
    """

    captions: Tensor = field(default_factory=_no_rows)
    is_noun: Tensor = field(default_factory=_no_rows)
    pairs: Tensor = field(default_factory=_no_rows)
    sentences: Tensor = field(default_factory=_no_rows)
    is_important: Tensor = field(default_factory=_no_rows)

    def to(self, device: torch.device) -> "ImageText":
        """Returns a copy on the given device."""
        return ImageText(**upload(vars(self), torch.device(device)))

    def with_relations(self, rows: Tensor, pairs: Tensor) -> "ImageText":
        """Returns a copy with only the relations in (M,) `rows`, moved to the (M, 2) `pairs`."""
        sentences, is_important = self.sentences[rows], self.is_important[rows]
        return ImageText(self.captions, self.is_noun, pairs, sentences, is_important)


@dataclass(eq=False)
class TopicImage:
    """One image with N objects, as a topic head receives it.

    Attributes:
        detections: the objects' boxes, and the feature maps of the frozen backbone.
        box_features: a function that computes the detector's (N, D) features of the boxes.
        class_probabilities: a function that computes the (N, classes) probabilities.
        text: the annotations, in training.
        top_relations: (k, L) word ids, for a captioner that reads another model's relations.
        ranker: ranks the pairs in this call, in place of the head's default.
    """

    detections: Detections
    box_features: Callable[[], Tensor]
    class_probabilities: Callable[[], Tensor]
    text: ImageText = field(default_factory=ImageText)
    top_relations: Tensor = field(default_factory=_no_rows)
    ranker: "PairRanker | None" = None

    def __len__(self) -> int:
        return len(self.detections)

    def with_sampled_relations(self, limit: int) -> "TopicImage":
        """Returns the image with at most `limit` of its relations, drawn at random."""
        if len(self.text.pairs) <= limit:
            return self
        rows = torch.randperm(len(self.text.pairs))[:limit]
        return replace(self, text=self.text.with_relations(rows, self.text.pairs[rows]))


@dataclass(eq=False)
class Description:
    """What a model says about an image with N objects. All P pairs are listed best first.

    The Greek letters are those of Wang et al. (2021).

    Attributes:
        caption: None if the model writes no captions, or the image has no object.
        word_attention: (words, N) where the captioner looked for each word (alpha).
        object_attention: (N,) that attention, pooled over the words (gamma).
        pairs: (P, 2) the indices of subject and object.
        scores: (P,) the values from 0 to 1 that rank the pairs, or None if the order is random.
        pair_attention: (P,) the distribution over pairs that the attention implies (beta).
        importance: (P,) the distribution that the importance head predicts (eta).
        sentences: those of the first pairs, which may be fewer than P.
        log_likelihoods: one for each of those sentences.
    """

    caption: str | None = None
    word_attention: Tensor | None = None
    object_attention: Tensor | None = None
    pairs: Tensor = field(default_factory=_no_rows)
    scores: Tensor | None = None
    pair_attention: Tensor | None = None
    importance: Tensor | None = None
    sentences: list[str] = field(default_factory=list)
    log_likelihoods: list[float] = field(default_factory=list)

    def to_graph(self, objects: Sequence[GraphObject]) -> SceneGraph:
        """Returns the caption and the ranked pairs as a graph over `objects`.

        Its predicates are empty, since only `TopicPredictor` knows their names.
        """
        scores = [] if self.scores is None else self.scores.tolist()
        relations = [
            GraphRelation(subject, "", object_, score, sentence=sentence)
            for (subject, object_), score, sentence in zip_longest(
                self.pairs.tolist(), scores, self.sentences
            )
        ]
        captions = [self.caption] if self.caption else []
        return SceneGraph(list(objects), relations, captions=captions)

    def padded_log_likelihoods(self) -> list[float]:
        """Returns a log-likelihood for every pair, which is NaN if the pair has no sentence."""
        return self.log_likelihoods + [math.nan] * (len(self.pairs) - len(self.log_likelihoods))
