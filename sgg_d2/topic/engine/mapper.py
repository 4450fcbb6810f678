"""Turns a record with captions and sentences into a topic model's input."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T

from sgg_d2.data.annotations import Record
from sgg_d2.data.mapper import SceneGraphMapper
from sgg_d2.data.preprocessing import build_augmentations
from sgg_d2.structures import Task
from sgg_d2.topic.graphs import PredictedGraphs, relations_in_words
from sgg_d2.topic.structures import ImageText, pad_sentences
from sgg_d2.topic.text import NounTagger, WordVocabulary, build_noun_tagger, tokenize

_SIDE = re.compile(r"\b(left|right)(most|hand|wards?)?\b")


class TopicMapper:
    """The result is that of a `SceneGraphMapper` in testing, and in training also has "text".

    Training on detections has "annotated_boxes" in place of "given_objects". With `graphs` there
    are "top_relations". An image whose text speaks of left or right is not flipped.
    """

    def __init__(
        self,
        cfg: CfgNode,
        is_train: bool,
        class_names: Sequence[str] = (),
        graphs: PredictedGraphs | None = None,
    ) -> None:
        self.is_train, self.graphs = is_train, graphs
        self.words, self.max_words = WordVocabulary(cfg.TOPIC.WORDS), cfg.TOPIC.MAX_WORDS
        task = Task(cfg.MODEL.RELATION_HEAD.TASK)
        self.trains_on_detections = is_train and not task.boxes_given
        augmentations = build_augmentations(cfg, is_train)
        unflipped = [step for step in augmentations if not isinstance(step, T.RandomFlip)]
        self._any_side, self._same_side = (
            SceneGraphMapper(
                is_train=False,
                task=Task.SGCLS if self.trains_on_detections else task,
                augmentations=steps,
                image_format=cfg.INPUT.FORMAT,
            )
            for steps in (augmentations, unflipped)
        )
        name = cfg.TOPIC.IMPORTANCE.NOUN_TAGGER
        uses_nouns = is_train and name and cfg.TOPIC.IMPORTANCE.SUPERVISION == "attention"
        self.tagger = build_noun_tagger(name, class_names) if uses_nouns else None

    def __call__(self, record: Record) -> dict[str, Any]:
        inputs = self.read_image(record)
        if self.graphs is not None:
            inputs["top_relations"] = self.encode(relations_in_words(self.graphs[record]))
        if self.is_train:
            inputs["text"] = self._text(record, inputs["given_positions"].tolist())
        if self.trains_on_detections:
            inputs["annotated_boxes"] = inputs.pop("given_objects").pred_boxes.tensor
        return inputs

    def read_image(self, record: Record) -> dict[str, Any]:
        names_a_side = any(map(_SIDE.search, record["captions"] + record["sentences"]))
        return (self._same_side if names_a_side else self._any_side)(record)

    def encode(self, sentences: Sequence[str]) -> torch.Tensor:
        return pad_sentences(list(map(self.words.encode, sentences)), self.max_words)

    def _text(self, record: Record, positions: list[int]) -> ImageText:
        """`positions` are those, in the record, of the boxes that the model gets."""
        moved = {old: new for new, old in enumerate(positions)}
        kept = {
            row: (moved[subject], moved[object_])
            for row, (subject, object_, _) in enumerate(record["relations"])
            if subject in moved and object_ in moved
        }
        tags = [_tag(self.tagger, each) if self.tagger else () for each in record["captions"]]
        return ImageText(
            captions=self.encode(record["captions"]),
            is_noun=pad_sentences(tags, self.max_words).bool(),
            pairs=torch.tensor(list(kept.values()), dtype=torch.int64).reshape(-1, 2),
            sentences=self.encode([record["sentences"][row] for row in kept]),
            is_important=torch.tensor([record["importance"][row] > 0 for row in kept]).bool(),
        )


@cache  # A caption is tagged once, and not in every epoch.
def _tag(tagger: NounTagger, caption: str) -> Sequence[bool]:
    return tagger(tokenize(caption))
