"""What a model needs before its first training step, whichever trainer runs it."""

import logging
from functools import cache, partial

from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN

from sgg_d2.checkpoint import RELATION_PREFIX, Checkpoint, Metadata
from sgg_d2.config import predicts_relations
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.counting import count_label_pairs, count_triplets
from sgg_d2.data.word_vectors import read_word_vectors
from sgg_d2.errors import InputError
from sgg_d2.modeling.predictors import DataPrior
from sgg_d2.modeling.predictors.priors import START_WORD
from sgg_d2.structures import Vocabulary

logger = logging.getLogger(__name__)


def choose_vocabulary(cfg: CfgNode, of_data: Vocabulary, start: Checkpoint | None) -> Vocabulary:
    """The data's names, in the order that the weights to start from have learnt, if they have."""
    if start is None or start.metadata is None or not predicts_relations(cfg):
        return of_data
    stored = start.metadata.vocabulary
    if start.has_relation_head and stored.union(of_data) == stored:
        return stored
    return Vocabulary(stored.classes, of_data.predicates) if cfg.MODEL.DETECTOR_ON else of_data


def load_start(
    cfg: CfgNode, model: GeneralizedRCNN, start: Checkpoint | None, vocabulary: Vocabulary
) -> None:
    """Loads MODEL.WEIGHTS. A part that will be frozen has to be in them."""
    if not predicts_relations(cfg):
        if start is not None:
            start.initialize(
                model, may_stay_random=lambda key: not key.startswith("backbone.bottom_up")
            )
        return
    if start is None:
        has_pretrained_backbone = "timm" in cfg.MODEL.BACKBONE.NAME and cfg.MODEL.TIMM.PRETRAINED
        if cfg.MODEL.DETECTOR_ON or not has_pretrained_backbone:
            logger.warning("MODEL.WEIGHTS is empty, so the frozen detector stays random.")
        return
    if start.has_relation_head and start.metadata and start.metadata.vocabulary != vocabulary:
        logger.warning(
            "The data has other names than %s, so a new relation head is trained.", start.source
        )
        start = start.without_relation_head()
    is_new = not start.has_relation_head
    start.initialize(model, may_stay_random=lambda key: is_new and key.startswith(RELATION_PREFIX))


def start_relation_head(cfg: CfgNode, model: GeneralizedRCNN, training: Annotations) -> None:
    """Gives a new head its frequency prior, word vectors and a copy of the box head."""
    heads, settings, vocabulary = model.roi_heads, cfg.MODEL.RELATION_HEAD, training.vocabulary
    for key, configured, names in (
        ("ROI_HEADS.NUM_CLASSES", cfg.MODEL.ROI_HEADS.NUM_CLASSES, vocabulary.classes),
        ("RELATION_HEAD.NUM_PREDICATES", settings.NUM_PREDICATES, vocabulary.predicates),
    ):
        if configured != len(names):
            raise InputError(f"MODEL.{key} is {configured}, but the training data has {len(names)}")
    if heads.relation.has_started:
        return
    overlap_only = settings.FREQUENCY_BIAS.OVERLAP_ONLY
    count = cache(partial(count_label_pairs, training, overlap_only=overlap_only))
    prior = DataPrior(vocabulary, count)
    if settings.WORD_VECTORS:
        names = (*vocabulary.classes, START_WORD)
        prior.word_vectors = read_word_vectors(settings.WORD_VECTORS, names, settings.EMBEDDING_DIM)
    heads.relation.start_from(prior, heads.box_head)


def describe_run(cfg: CfgNode, training: Annotations) -> Metadata:
    return Metadata(cfg.dump(), training.vocabulary, count_triplets(training.records))
