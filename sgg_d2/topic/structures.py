"""What topic models read of an image, and what they say about it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.structures.instances import Detections
from sgg_d2.topic.text import BOUNDARY

if TYPE_CHECKING:
    from sgg_d2.topic.modeling.ranking import PairRanker


def pad_sentences(sentences: Sequence[Sequence[int]], length: int | None = None) -> Tensor:
    """(S, length) word ids. Longer sentences are cut; by default none is."""
    if length is None:
        length = max(map(len, sentences), default=0)
    rows = [[*words[:length], *[BOUNDARY] * (length - len(words))] for words in sentences]
    return torch.tensor(rows, dtype=torch.int64).reshape(len(rows), length)


def _no_rows() -> Tensor:
    return torch.zeros((0, 2), dtype=torch.int64)


@dataclass(eq=False)
class ImageText:
    """The C captions and R relations of one image, as rows of L word ids.

    Attributes:
        captions: (C, L).
        is_noun: (C, L) for the words of the captions; all False where nothing was tagged.
        pairs: (R, 2) positions of subject and object.
        sentences: (R, L).
        is_important: (R,) whether a caption mentions the relation.
    """

    captions: Tensor = field(default_factory=_no_rows)
    is_noun: Tensor = field(default_factory=_no_rows)
    pairs: Tensor = field(default_factory=_no_rows)
    sentences: Tensor = field(default_factory=_no_rows)
    is_important: Tensor = field(default_factory=_no_rows)

    def to(self, device: torch.device) -> "ImageText":
        return ImageText(*(getattr(self, each.name).to(device) for each in fields(self)))

    def with_relations(self, rows: Tensor, pairs: Tensor) -> "ImageText":
        """The relations in (M,) `rows`, now between the (M, 2) `pairs`."""
        sentences, is_important = self.sentences[rows], self.is_important[rows]
        return ImageText(self.captions, self.is_noun, pairs, sentences, is_important)


@dataclass(eq=False)
class TopicImage:
    """One image of N objects, as a topic head gets it.

    Attributes:
        box_features: computes (N, D) features that owe nothing to any captioner.
        class_probabilities: computes them, as (N, classes).
        text: in training.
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
        if len(self.text.pairs) <= limit:
            return self
        rows = torch.randperm(len(self.text.pairs))[:limit]
        return replace(self, text=self.text.with_relations(rows, self.text.pairs[rows]))


@dataclass(eq=False)
class Description:
    """What a model says about an image of N objects. All P pairs are listed best first.

    Attributes:
        caption: None if the model writes none, or there is no object.
        word_attention: (words, N) where the captioner looked for each word: the paper's alpha.
        object_attention: (N,) that, pooled over words: gamma.
        pairs: (P, 2) subject and object.
        scores: (P,) from 0 to 1, which rank the pairs; None if their order is random.
        pair_attention: (P,) what the attention makes of each pair: beta.
        importance: (P,) what the importance head does: eta.
        sentences: those of the first pairs.
        log_likelihoods: of those sentences.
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
        """Its predicates are empty, since only `TopicPredictor` knows their names."""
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
        """One for each pair, which is NaN if the pair has no sentence."""
        return self.log_likelihoods + [math.nan] * (len(self.pairs) - len(self.log_likelihoods))
