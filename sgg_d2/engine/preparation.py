"""Prepares a model for its first training step, whichever trainer runs it."""

import logging
from functools import cache, partial

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling import GeneralizedRCNN
from torch import Tensor

from sgg_d2.checkpoint import BOX_CLASSIFIER_PREFIX, RELATION_PREFIX, Checkpoint, Metadata
from sgg_d2.checkpoint.models import check_detector_settings, stored_value
from sgg_d2.config import predicts_relations
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.counting import (
    count_cooccurrences,
    count_label_pairs,
    count_object_pairs,
    count_related_images,
    count_triplets,
)
from sgg_d2.data.knowledge import read_knowledge
from sgg_d2.data.word_vectors import read_phrase_vectors, read_word_vectors
from sgg_d2.debias import training_methods_of
from sgg_d2.engine.classifier_fitting import fit_box_classifier, start_box_classifier
from sgg_d2.engine.layout_fitting import fit_layout_prior
from sgg_d2.errors import InputError, abridged
from sgg_d2.modeling.predictors import DataPrior
from sgg_d2.modeling.predictors.context import START_WORD
from sgg_d2.modeling.predictors.pair_table import PairTableModule
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Vocabulary

logger = logging.getLogger(__name__)


def choose_vocabulary(cfg: CfgNode, of_data: Vocabulary, start: Checkpoint | None) -> Vocabulary:
    """Returns the names that the model is to have.

    They are the data's, unless the weights to start from have learnt their names in a fixed order.

    Args:
        of_data: the names that the data sets use.
        start: the checkpoint that training starts from, if any.
    """
    if start is None or not predicts_relations(cfg) or takes_vocabulary(cfg):
        return of_data
    stored = start.metadata.vocabulary if start.metadata else None
    if stored and start.has_relation_head and stored.union(of_data) == stored:
        return stored
    if not cfg.MODEL.DETECTOR_ON:
        return of_data
    classes = stored.classes if stored else _foreign_classes(cfg, of_data.classes, start)
    return Vocabulary(classes, of_data.predicates)


def takes_vocabulary(cfg: CfgNode) -> bool:
    """Returns whether the model can keep its weights under other names, like the built-in one."""
    predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)
    return predicts_relations(cfg) and getattr(predictor, "takes_vocabulary", False)


def adopt_table_sizes(cfg: CfgNode, start: Checkpoint | None) -> None:
    """Sets the sizes in MODEL.OPEN_PRIOR to those of the weights that the model starts from."""
    if start is not None and (stored := stored_value(start, "MODEL.OPEN_PRIOR")):
        cfg.MODEL.OPEN_PRIOR.SIZES.update(stored["SIZES"])


def load_renamed(model: GeneralizedRCNN, start: Checkpoint, vocabulary: Vocabulary) -> None:
    """Loads a predictor that `takes_vocabulary` into a model with other names.

    Names that stay keep their weights. Debiasing starts anew, since it is about the old data.
    """
    prefix, predictor = f"{RELATION_PREFIX}predictor.", model.roi_heads.relation.predictor
    stored = {
        key.removeprefix(prefix): value
        for key, value in start.contents["model"].items()
        if key.startswith(prefix)
    }
    if stored.keys() != predictor.state_dict().keys():
        raise InputError(f"{start.source}: holds no weights of {type(predictor).__name__}")
    predictor.load_renamed(stored, vocabulary)


def _foreign_classes(cfg: CfgNode, of_data: tuple[str, ...], start: Checkpoint) -> tuple[str, ...]:
    """Returns the classes of a detector whose checkpoint does not name them."""
    classifier = start.contents["model"].get("roi_heads.box_predictor.cls_score.weight")
    if cfg.MODEL.DETECTOR_CLASSES or classifier is None:
        return tuple(cfg.MODEL.DETECTOR_CLASSES) or of_data
    count = len(classifier) - 1
    coco = tuple(MetadataCatalog.get("coco_2017_train").thing_classes)
    if count == len(coco) and set(of_data) <= set(coco):
        logger.info("%s is taken to have COCO's classes.", start.source)
        return coco
    if count != len(of_data):
        raise InputError(
            f"{start.source}: detects {count} classes, and the data has {len(of_data)}. List its "
            "classes in MODEL.DETECTOR_CLASSES, or first train the detector on this data"
        )
    logger.warning(
        "%s does not name its classes. If they are not %s, set MODEL.DETECTOR_CLASSES.",
        start.source,
        abridged(of_data),
    )
    return of_data


def load_start(
    cfg: CfgNode, model: GeneralizedRCNN, start: Checkpoint | None, vocabulary: Vocabulary
) -> None:
    """Loads the weights that a new run starts from. They must cover all that will be frozen.

    Args:
        start: the contents of MODEL.WEIGHTS, or None if that is empty.
        vocabulary: the model's names. A relation head that was trained with others is left out.
    """
    if not predicts_relations(cfg):
        if start is not None:
            start.initialize(model, _is_above_the_backbone, may_be_unused=lambda key: True)
        return
    if takes_vocabulary(cfg):
        classifier = model.roi_heads.box_classifier
        if start is not None and classifier is not None and classifier.reads_pixels:
            raise InputError(
                f"{cfg.MODEL.RELATION_HEAD.PREDICTOR} takes no backbone from MODEL.WEIGHTS, so "
                "MODEL.BOX_CLASSIFIER would have a random one; start from custom/sgcls_dinov2"
            )
        if start is not None:
            load_renamed(model, start, vocabulary)
        return
    if start is None:
        has_pretrained_backbone = "timm" in cfg.MODEL.BACKBONE.NAME and cfg.MODEL.TIMM.PRETRAINED
        has_random_backbone = bool(model.backbone.state_dict()) and not has_pretrained_backbone
        if cfg.MODEL.DETECTOR_ON or has_random_backbone:
            logger.warning("MODEL.WEIGHTS is empty, so the frozen detector stays random.")
        return
    if start.has_relation_head and start.metadata and start.metadata.vocabulary != vocabulary:
        logger.warning(
            "The data has other names than %s, so a new relation head is trained.", start.source
        )
        start = start.without_relation_head()
    check_detector_settings(cfg, start)
    stored = start.contents["model"]
    new_parts: tuple[str, ...] = () if start.has_relation_head else (RELATION_PREFIX,)
    if not any(key.startswith(BOX_CLASSIFIER_PREFIX) for key in stored):
        new_parts += (BOX_CLASSIFIER_PREFIX,)
    elif cfg.MODEL.BOX_CLASSIFIER.ENABLED and stored.get(f"{BOX_CLASSIFIER_PREFIX}is_fitted"):
        logger.info("The box classifier of %s is kept as it is, and not fitted.", start.source)
    parts = {_part_of(key) for key in model.state_dict()}
    start.initialize(
        model,
        may_stay_random=lambda key: key.startswith(new_parts),
        may_be_unused=lambda key: _part_of(key) not in parts,
    )


def _is_above_the_backbone(key: str) -> bool:
    return not key.startswith("backbone.") or key.startswith(("backbone.fpn_", "backbone.top_"))


def _part_of(key: str) -> str:
    """Returns the part of the model that a weight is in, such as "backbone" or "mask_head"."""
    return key.removeprefix("roi_heads.").partition(".")[0]


def start_relation_head(
    model: GeneralizedRCNN,
    training: Annotations,
    cfg: CfgNode,
    is_new_run: bool = False,
    reads_images: bool = True,
) -> None:
    """Gives a new head its priors, word vectors and a copy of the box head, or a box classifier.

    The debiasing methods of any head, new or not, get the data's counts.

    Args:
        is_new_run: whether the optimiser has no state yet, so that the sparse tables of a trained
            head may grow by the pairs of labels that are new in this data.
        reads_images: False leaves `fit_box_classifier`, which may take minutes, to the caller.
    """
    start_box_classifier(model, training, cfg)
    _start_from_annotations(model, training, cfg, is_new_run)
    if reads_images:
        fit_box_classifier(model, training, cfg)


def _start_from_annotations(
    model: GeneralizedRCNN, training: Annotations, cfg: CfgNode, is_new_run: bool
) -> None:
    heads, vocabulary = model.roi_heads, training.vocabulary
    num_predicates = heads.relation.sampler.num_predicates
    for key, size, names in (
        ("ROI_HEADS.NUM_CLASSES", heads.num_classes, vocabulary.classes),
        ("RELATION_HEAD.NUM_PREDICATES", num_predicates, vocabulary.predicates),
    ):
        if size != len(names):
            raise InputError(f"MODEL.{key} is {size}, but the training data has {len(names)}")
    triplets = count_triplets(training.records)
    counts = torch.from_numpy(triplets.per_predicate(num_predicates)).float()
    num_images = count_related_images(training.records)
    settings, layout_prior = cfg.MODEL.RELATION_HEAD, heads.relation.layout_prior
    num_pairs = count_object_pairs(training.records, settings.PAIRS_PER_IMAGE)
    for methods in (heads.relation.scorings, heads.relation.training_methods):
        methods.start_from(counts, num_images)
        for method in methods.by_name.values():
            method.start_from_data(triplets, num_pairs)
    overlap_only = settings.FREQUENCY_BIAS.OVERLAP_ONLY
    count = cache(partial(count_label_pairs, training, overlap_only=overlap_only))
    prior = DataPrior(
        vocabulary,
        cache(lambda: np.asarray(count())),
        is_residual=layout_prior is not None,
        predicate_counts=counts,
        num_pairs=num_pairs,
        count_compactly=count,
        count_where_related=partial(count, where_related=True),
        count_cooccurrences=partial(count_cooccurrences, training, overlap_only=overlap_only),
    )
    if heads.relation.has_started:
        for module in heads.relation.modules() if is_new_run else ():
            if isinstance(module, PairTableModule):
                module.make_room(prior)
        return
    if layout_prior is not None:
        mirrored = cfg.INPUT.MIRRORED_NAMES if cfg.INPUT.RANDOM_FLIP == "horizontal" else None
        fit_layout_prior(layout_prior, training, settings.LAYOUT_PRIOR, mirrored)
    if settings.WORD_VECTORS and heads.relation.predictor.reads_word_vectors:
        names = (*vocabulary.classes, START_WORD)
        prior.word_vectors = read_word_vectors(settings.WORD_VECTORS, names, settings.EMBEDDING_DIM)
        prior.read_predicate_vectors = partial(
            read_phrase_vectors,
            settings.WORD_VECTORS,
            vocabulary.predicates,
            settings.EMBEDDING_DIM,
        )
    if settings.GBNET.KNOWLEDGE:
        prior.read_knowledge = partial(read_knowledge, settings.GBNET.KNOWLEDGE, vocabulary)
    heads.relation.start_from(prior, heads.box_head)


def count_predicates(training: Annotations) -> Tensor:
    """Returns (K,) the number of relations with each predicate."""
    counts = count_triplets(training.records).per_predicate(len(training.vocabulary.predicates))
    return torch.from_numpy(counts).float()


def weigh_images(cfg: CfgNode, training: Annotations) -> np.ndarray | None:
    """Returns (R,) each record's relative chance of being drawn, or None for equal chances."""
    methods = training_methods_of(cfg) if predicts_relations(cfg) else []
    asked = (x.weigh_images(training.records, count_predicates(training)) for x in methods)
    weights = [of_method for of_method in asked if of_method is not None]
    if not weights:
        return None
    product = torch.stack(weights).double().prod(dim=0)
    if product.min() < 0 or not product.sum() > 0:
        raise InputError("DATASETS.TRAIN: the images' weights must be 0 or more, and not all 0")
    return product.numpy()


def describe_run(cfg: CfgNode, training: Annotations) -> Metadata:
    """Returns the config, names and triplet counts that a run's checkpoints store."""
    return Metadata(cfg.dump(), training.vocabulary, count_triplets(training.records))
