"""Checks the settings of a run before any data loads, and applies those that torch holds."""

import os
from collections.abc import Iterator

import torch
from detectron2.config import CfgNode

from sgg_d2.calibration.fitting import check_objective
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.config import checked_config, config_from_text, parts, predicts_relations
from sgg_d2.config.ranges import OF_OUR_TRAINER
from sgg_d2.config.validation import refuse_meta_device, warn_of_unread_keys
from sgg_d2.data.word_vectors import check_word_vectors_file
from sgg_d2.debias import STL, training_methods_of
from sgg_d2.engine.run_folder import last_checkpoint
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.modeling.backbones.timm import check_timm_name


def checked_for_testing(cfg: CfgNode) -> CfgNode:
    """Returns `checked_config(cfg)`, and warns of the keys that will have no effect."""
    cfg = checked_config(cfg)
    _check_run(cfg)
    warn_of_unread_keys(cfg)
    return cfg


def checked_for_training(cfg: CfgNode, resume: bool = False, *, trainer: object = None) -> CfgNode:
    """Does as `checked_for_testing`, refuses what cannot be trained, and applies CUDNN_BENCHMARK.

    Args:
        resume: whether the run continues from the last checkpoint in OUTPUT_DIR, if there is one.
        trainer: the trainer that asks. If it builds its own optimiser or schedule, that may have
            any name.
    """
    cfg = checked_config(cfg)
    _check_run(cfg)
    _check_choices(cfg, trainer)
    for message in _untrainable(cfg):
        raise InputError(message)
    if _has_relation_predictor(cfg):
        _check_debiasing(cfg)
    if _reads_word_vectors(cfg):
        _check_word_vectors(cfg, resume)
    warn_of_unread_keys(cfg)
    if cfg.CUDNN_BENCHMARK:
        torch.backends.cudnn.benchmark = True
    return cfg


def _check_run(cfg: CfgNode) -> None:
    """Checks what training and testing both need of the model and of this machine."""
    model, triplets = cfg.MODEL, cfg.TEST.ZERO_SHOT_TRIPLETS
    refuse_meta_device(cfg)
    if model.BACKBONE.NAME in parts.TIMM_BACKBONES:
        check_timm_name(model.TIMM.NAME)
    if model.META_ARCHITECTURE in ("ProposalNetwork", "SemanticSegmentor"):
        raise InputError(
            f"MODEL.META_ARCHITECTURE {model.META_ARCHITECTURE} finds no named boxes; use "
            "GeneralizedRCNN or SceneGraphRCNN"
        )
    if parts.has_heads(cfg, "RROIHeads"):
        raise InputError("MODEL.ROI_HEADS.NAME RROIHeads is for rotated boxes, which no data has")
    is_deformable = any(model.RESNETS.DEFORM_ON_PER_STAGE)
    if is_deformable and model.BACKBONE.NAME in parts.RESNET_BACKBONES and model.DEVICE == "cpu":
        raise InputError("MODEL.RESNETS.DEFORM_ON_PER_STAGE needs a GPU as MODEL.DEVICE")
    is_read = triplets and cfg.DATASETS.TEST and _has_relation_predictor(cfg)
    if is_read and not os.path.exists(triplets):
        raise InputError(
            f"TEST.ZERO_SHOT_TRIPLETS: {triplets}: there is no such file. Leave the key empty to "
            "take every triplet that the training data lacks"
        )


def _check_choices(cfg: CfgNode, trainer: object) -> None:
    def is_ours(method: str) -> bool:
        return getattr(getattr(trainer, method, is_ours), "__module__", "").startswith("sgg_d2.")

    solver = cfg.SOLVER
    OF_OUR_TRAINER["INPUT.RANDOM_FLIP"].check("INPUT.RANDOM_FLIP", cfg.INPUT.RANDOM_FLIP)
    # torch's other fused optimisers are built as AdamW is.
    if is_ours("build_optimizer") and solver.OPTIMIZER not in ("Adam", "Adagrad"):
        OF_OUR_TRAINER["SOLVER.OPTIMIZER"].check("SOLVER.OPTIMIZER", solver.OPTIMIZER)
    if is_ours("build_scheduler"):
        key = "SOLVER.LR_SCHEDULER_NAME"
        OF_OUR_TRAINER[key].check(key, solver.LR_SCHEDULER_NAME)


def _untrainable(cfg: CfgNode) -> Iterator[str]:
    model = cfg.MODEL
    if model.META_ARCHITECTURE == "PanopticFPN":
        yield "MODEL.META_ARCHITECTURE PanopticFPN needs segments, and only boxes are trained here"
    if predicts_relations(cfg):
        return
    if parts.has_architecture(cfg, "GeneralizedRCNN") and not parts.has_rpn(cfg):
        yield "MODEL.PROPOSAL_GENERATOR.NAME must be RPN, since sgg_d2 loads no proposal files"


def _has_relation_predictor(cfg: CfgNode) -> bool:
    return predicts_relations(cfg) and "TOPIC" not in cfg


def _check_debiasing(cfg: CfgNode) -> None:
    debias, plateau = cfg.MODEL.DEBIAS, cfg.SOLVER.PLATEAU
    check_objective(debias.AUTO.OBJECTIVE)
    if STL in training_methods_of(cfg) and not debias.STL.TEACHER:
        with located("MODEL.DEBIAS.STL.TEACHER_OPTS"):
            checked_config(config_from_text(cfg.dump(), debias.STL.TEACHER_OPTS))
    if plateau.ENABLED:
        known = SceneGraphRecall(1, cfg.MODEL.RELATION_HEAD.TASK, None, [0]).compute()
        if plateau.METRIC not in known:
            with located("SOLVER.PLATEAU.METRIC"):
                raise unknown_name("metric", plateau.METRIC, known)


def _reads_word_vectors(cfg: CfgNode) -> bool:
    is_captioner = "TOPIC" in cfg and cfg.TOPIC.HEAD == "TopRelationsCaptioner"
    return bool(cfg.MODEL.RELATION_HEAD.WORD_VECTORS) and (
        is_captioner or _has_relation_predictor(cfg)
    )


def _check_word_vectors(cfg: CfgNode, resume: bool) -> None:
    """Refuses an absent file, unless the head may have been trained before and so not need it."""
    try:
        check_word_vectors_file(cfg.MODEL.RELATION_HEAD.WORD_VECTORS)
    except InputError:
        start = last_checkpoint(cfg.OUTPUT_DIR) if resume else None
        if start is None and cfg.MODEL.WEIGHTS:
            start = Checkpoint.read(cfg.MODEL.WEIGHTS)
        if start is None or not start.has_relation_head:
            raise
