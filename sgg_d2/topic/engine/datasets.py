"""Loads and checks the data of a topic run, and turns its records into the model's inputs."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.catalog import joint_vocabulary
from sgg_d2.data.datasets import Datasets, check_box_limit, check_crowds, translate_all
from sgg_d2.data.images import check_image_sizes
from sgg_d2.data.mapper import SceneGraphMapper
from sgg_d2.data.overlap import warn_of_overlap
from sgg_d2.data.preprocessing import build_augmentations
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import Task, Vocabulary
from sgg_d2.topic.data import load_topic_dataset
from sgg_d2.topic.graphs import PredictedGraphs, relations_in_words
from sgg_d2.topic.structures import ImageText, pad_sentences
from sgg_d2.topic.text import NounTagger, WordVocabulary, build_noun_tagger, tokenize

logger = logging.getLogger(__name__)


GROUPS = ("TRAIN", "VAL", "TEST")


def load_groups(cfg: CfgNode, groups: Sequence[str] = GROUPS) -> Datasets:
    """Loads the data sets that these keys of DATASETS name, cut to TOPIC.FIRST_IMAGES."""
    limits = dict(zip(GROUPS, cfg.TOPIC.FIRST_IMAGES, strict=False))
    datasets: Datasets = {}
    for group in groups:
        for name in cfg.DATASETS[group]:
            if name not in datasets:
                whole = load_topic_dataset(name, max_words=cfg.TOPIC.MAX_WORDS)
                datasets[name] = Annotations(whole.records[: limits.get(group)], whole.vocabulary)
                if not whole.records:
                    raise InputError(f"{name}: has no images")
                check_crowds(name, datasets[name])
                with located(name):
                    check_image_sizes(datasets[name].records)
    check_box_limit(datasets)
    trained_on = [datasets[name] for name in cfg.DATASETS.TRAIN if name in datasets]
    others = [name for name in (*cfg.DATASETS.VAL, *cfg.DATASETS.TEST) if name in datasets]
    warn_of_overlap(trained_on, {name: datasets[name] for name in others})
    return datasets


def with_classes(datasets: Datasets, classes: Sequence[str]) -> Datasets:
    """Renumbers the data's labels to a model's classes.

    Predicates are only words to a topic model, so the data may have any.
    """
    predicates = joint_vocabulary(datasets.values()).predicates
    return translate_all(datasets, Vocabulary(tuple(classes), predicates))


def build_words(training: Annotations, min_count: int) -> list[str]:
    """Returns the words that occur at least `min_count` times in the training data, and <UNK>."""
    words = _frequent_words(training, min_count)
    if len(words) == 1:
        raise InputError(
            f"DATASETS.TRAIN has no word that occurs {min_count} times in its captions and "
            "relations; is TOPIC.MIN_WORD_COUNT too high?"
        )
    return list(words)


def warn_of_new_words(training: Annotations, words: Sequence[str], min_count: int) -> None:
    """Warns of frequent training words that a model with these `words` cannot learn."""
    known = WordVocabulary(words)
    if new := [word for word in _frequent_words(training, min_count) if word not in known]:
        logger.warning("The model cannot learn these words, which become <UNK>: %s", abridged(new))


def _frequent_words(training: Annotations, min_count: int) -> Sequence[str]:
    texts = (text for x in training.records for text in x["captions"] + x["sentences"])
    return WordVocabulary.build(texts, min_count).words


def trainable_records(training: Annotations, needs: Sequence[str]) -> list[Record]:
    """Returns the records that have boxes and any of the fields in `needs`.

    It raises an `InputError` if no such record has one of those fields.
    """
    boxed = [record for record in training.records if record.get("annotations")]
    for key in needs:
        if not any(any(record[key]) for record in boxed):
            raise InputError(
                f"DATASETS.TRAIN has no image with boxes and {key}{_HINTS.get(key, '')}"
            )
    records = [record for record in boxed if any(record[key] for key in needs)]
    if left_out := len(training.records) - len(records):
        logger.info("%d training images have nothing to learn from and are left out.", left_out)
    return records


_HINTS: Mapping[str, str] = {
    "captions": "; TOPIC.IMAGE_WEIGHT 0 trains relational captions alone",
    "relations": "; TOPIC.RELATION_WEIGHT 0 and TOPIC.IMPORTANCE.ALL_PAIRS True do without them",
}


def top_relations_for(cfg: CfgNode, datasets: Sequence[Annotations]) -> PredictedGraphs | None:
    """Reads TOPIC.GRAPHS for a `TopRelationsCaptioner`, and returns None for any other head.

    An image without a graph is reported now, and not in the middle of the run.
    """
    if cfg.TOPIC.HEAD != "TopRelationsCaptioner" or not datasets:
        return None
    graphs = PredictedGraphs(cfg.TOPIC.GRAPHS, cfg.TOPIC.TOP_K)
    for dataset in datasets:
        graphs.check_covers(dataset)
    return graphs


_SIDE = re.compile(r"\b(left|right)(most|hand|wards?)?\b")


class TopicMapper:
    """Turns a record with captions and sentences into the input of a `TopicRCNN`.

    The input is that of a `SceneGraphMapper` in testing. In training it also has the `ImageText`
    under "text", and for SGDet "annotated_boxes" in place of "given_objects". An image whose text
    speaks of left or right is not flipped.

    Args:
        cfg: the run's config, with its TOPIC.WORDS.
        is_train: whether to augment the image and add its text.
        class_names: the nouns of the noun tagger "classes".
        graphs: adds each image's relations in these graphs as "top_relations".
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
        """Returns the resized image and its objects, without any text."""
        names_a_side = any(map(_SIDE.search, record["captions"] + record["sentences"]))
        return (self._same_side if names_a_side else self._any_side)(record)

    def encode(self, sentences: Sequence[str]) -> torch.Tensor:
        """Returns the (S, TOPIC.MAX_WORDS) padded word ids of the sentences."""
        return pad_sentences(list(map(self.words.encode, sentences)), self.max_words)

    def _text(self, record: Record, positions: list[int]) -> ImageText:
        """Encodes the text. `positions` are the record's indices of the boxes that remain."""
        moved = {old: new for new, old in enumerate(positions)}
        kept = {
            row: (moved[subject], moved[object_])
            for row, (subject, object_, _) in enumerate(record["relations"])
            if subject in moved and object_ in moved
        }
        tags = [_tag(self.tagger, text) if self.tagger else () for text in record["captions"]]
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
