"""The data of a topic run, checked up front."""

import logging
from collections.abc import Mapping, Sequence

from detectron2.config import CfgNode

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.catalog import joint_vocabulary
from sgg_d2.data.datasets import Datasets, translate_all
from sgg_d2.data.images import check_image_sizes
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.data import load_topic_dataset
from sgg_d2.topic.graphs import PredictedGraphs
from sgg_d2.topic.text import WordVocabulary

logger = logging.getLogger(__name__)

GROUPS = ("TRAIN", "VAL", "TEST")


def load_groups(cfg: CfgNode, groups: Sequence[str] = GROUPS) -> Datasets:
    """The data sets that these keys of DATASETS name."""
    limits = dict(zip(GROUPS, cfg.TOPIC.FIRST_IMAGES, strict=False))
    datasets: Datasets = {}
    for group in groups:
        for name in cfg.DATASETS[group]:
            if name not in datasets:
                whole = load_topic_dataset(name, max_words=cfg.TOPIC.MAX_WORDS)
                datasets[name] = Annotations(whole.records[: limits.get(group)], whole.vocabulary)
                if not whole.records:
                    raise InputError(f"{name}: has no images")
                with located(name):
                    check_image_sizes(datasets[name].records)
    return datasets


def with_classes(datasets: Datasets, classes: Sequence[str]) -> Datasets:
    """Under a model's classes. Predicates are only words to it, so the data may have any."""
    predicates = joint_vocabulary(datasets.values()).predicates
    return translate_all(datasets, Vocabulary(tuple(classes), predicates))


def build_words(training: Annotations, min_count: int) -> list[str]:
    words = _frequent_words(training, min_count)
    if len(words) == 1:
        raise InputError(
            f"DATASETS.TRAIN has no word that occurs {min_count} times in its captions and "
            "relations; is TOPIC.MIN_WORD_COUNT too high?"
        )
    return list(words)


def warn_of_new_words(training: Annotations, words: Sequence[str], min_count: int) -> None:
    """For a model whose words were fixed before it met this data."""
    known = WordVocabulary(words)
    if new := [word for word in _frequent_words(training, min_count) if word not in known]:
        logger.warning("The model cannot learn these words, which become <UNK>: %s", abridged(new))


def _frequent_words(training: Annotations, min_count: int) -> Sequence[str]:
    texts = (text for each in training.records for text in each["captions"] + each["sentences"])
    return WordVocabulary.build(texts, min_count).words


def trainable_records(training: Annotations, needs: Sequence[str]) -> list[Record]:
    """Those with boxes and any of the fields in `needs`. Each field must occur in some."""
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
    """The graphs that a `TopRelationsCaptioner` reads. Any image that lacks one shows now."""
    if cfg.TOPIC.HEAD != "TopRelationsCaptioner" or not datasets:
        return None
    graphs = PredictedGraphs(cfg.TOPIC.GRAPHS, cfg.TOPIC.TOP_K)
    for dataset in datasets:
        graphs.check_covers(dataset)
    return graphs
