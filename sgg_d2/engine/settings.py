"""Checks the settings of a run before any data loads, and applies those that torch holds."""

import logging
import os
from collections.abc import Iterator

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from sgg_d2.calibration.fitting import check_objective
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import stored_value
from sgg_d2.config import checked_config, config_from_text, parts, predicts_relations
from sgg_d2.config.conflicts import unpoolable_maps
from sgg_d2.config.ranges import OF_OUR_TRAINER
from sgg_d2.config.validation import refuse_meta_device, warn_of_unread_keys
from sgg_d2.data.knowledge import check_knowledge_file
from sgg_d2.data.word_vectors import check_word_vectors_file
from sgg_d2.debias import STL, training_methods_of
from sgg_d2.engine.run_folder import last_checkpoint
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.modeling.backbones.timm import check_timm_name

logger = logging.getLogger(__name__)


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
    if parts.has_relation_predictor(cfg):
        _check_debiasing(cfg)
        _check_knowledge(cfg, resume)
    if _reads_word_vectors(cfg):
        _check_word_vectors(cfg, resume)
    warn_of_unread_keys(cfg)
    if cfg.CUDNN_BENCHMARK:
        torch.backends.cudnn.benchmark = True
    return cfg


def check_training_loop(cfg: CfgNode) -> None:
    """Refuses settings that our trainer cannot follow."""
    if not cfg.DATASETS.TRAIN:
        raise InputError("DATASETS.TRAIN is empty")
    num_passes = comm.get_world_size() * cfg.SOLVER.ACCUMULATION_STEPS
    if cfg.SOLVER.ACCUMULATION_STEPS > 1 and cfg.SOLVER.IMS_PER_BATCH % num_passes:
        raise InputError(
            f"SOLVER.IMS_PER_BATCH ({cfg.SOLVER.IMS_PER_BATCH}) must be a multiple of "
            f"SOLVER.ACCUMULATION_STEPS times the number of processes ({num_passes})"
        )
    if not predicts_relations(cfg) and (cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON):
        raise InputError("only boxes are trained here: turn MODEL.MASK_ON and KEYPOINT_ON off")
    can_validate = cfg.DATASETS.VAL and cfg.TEST.EVAL_PERIOD > 0 and predicts_relations(cfg)
    if cfg.SOLVER.PLATEAU.ENABLED and not can_validate:
        raise InputError("SOLVER.PLATEAU needs a relation head, DATASETS.VAL and TEST.EVAL_PERIOD")


def _check_run(cfg: CfgNode) -> None:
    """Checks what training and testing both need of the model and of this machine."""
    refuse_meta_device(cfg)
    _check_own_gpu(torch.device(cfg.MODEL.DEVICE))
    if cfg.MODEL.BACKBONE.NAME in parts.TIMM_BACKBONES:
        check_timm_name(cfg.MODEL.TIMM.NAME)
    for message in _unrunnable(cfg):
        raise InputError(message)


def _check_own_gpu(device: torch.device) -> None:
    """Refuses, on all ranks, a numbered GPU that is not the one which a rank was given."""
    if comm.get_world_size() == 1 or device.type != "cuda" or device.index is None:
        return
    if any(comm.all_gather(device.index != comm.get_local_rank())):
        raise InputError(
            f"MODEL.DEVICE is '{device}', but each of several processes needs its own GPU; set it "
            "to 'cuda', and choose the GPUs with CUDA_VISIBLE_DEVICES"
        )


def _unrunnable(cfg: CfgNode) -> Iterator[str]:
    model, relates = cfg.MODEL, parts.has_relation_predictor(cfg)
    if model.META_ARCHITECTURE in ("ProposalNetwork", "SemanticSegmentor"):
        yield (
            f"MODEL.META_ARCHITECTURE {model.META_ARCHITECTURE} finds no named boxes; use "
            "GeneralizedRCNN or SceneGraphRCNN"
        )
    if parts.has_heads(cfg, "RROIHeads"):
        yield "MODEL.ROI_HEADS.NAME RROIHeads is for rotated boxes, which no data set here has"
    is_c4 = model.ROI_HEADS.NAME == "Res5ROIHeads" and parts.has_rpn(cfg)
    if is_c4 and model.BACKBONE.NAME in parts.KNOWN_BACKBONES and not _pools_from_res4(cfg):
        yield (
            "MODEL.ROI_HEADS.NAME Res5ROIHeads needs the res4 of a ResNet as its "
            "IN_FEATURES; use StandardROIHeads or RelationHeads"
        )
    if relates and model.RELATION_HEAD.TASK == "sgdet" and not model.DETECTOR_ON:
        yield "SGDet needs a detector, but MODEL.DETECTOR_ON is False"
    is_resnet = model.BACKBONE.NAME in parts.RESNET_BACKBONES
    if is_resnet and any(model.RESNETS.DEFORM_ON_PER_STAGE) and model.DEVICE == "cpu":
        yield "MODEL.RESNETS.DEFORM_ON_PER_STAGE needs a GPU as MODEL.DEVICE"
    if os.path.isfile(cfg.OUTPUT_DIR):
        yield f"OUTPUT_DIR: {cfg.OUTPUT_DIR}: is a file, not a folder"
    triplets = cfg.TEST.ZERO_SHOT_TRIPLETS
    if relates and triplets and cfg.DATASETS.TEST and not os.path.exists(triplets):
        yield (
            f"TEST.ZERO_SHOT_TRIPLETS: {triplets}: there is no such file. Leave the key empty to "
            "take every triplet that the training data lacks"
        )


def _pools_from_res4(cfg: CfgNode) -> bool:
    has_res4 = "res4" in (parts.backbone_outputs(cfg) or ())
    is_tiny = cfg.MODEL.BACKBONE.NAME == "build_tiny_backbone"
    return has_res4 and not is_tiny and cfg.MODEL.ROI_HEADS.IN_FEATURES == ["res4"]


def _check_choices(cfg: CfgNode, trainer: object) -> None:
    def is_ours(method: str) -> bool:
        return getattr(getattr(trainer, method, is_ours), "__module__", "").startswith("sgg_d2.")

    solver = cfg.SOLVER
    OF_OUR_TRAINER["INPUT.RANDOM_FLIP"].check("INPUT.RANDOM_FLIP", cfg.INPUT.RANDOM_FLIP)
    # torch's other fused optimiser is built as AdamW is.
    if is_ours("build_optimizer") and solver.OPTIMIZER != "Adagrad":
        OF_OUR_TRAINER["SOLVER.OPTIMIZER"].check("SOLVER.OPTIMIZER", solver.OPTIMIZER)
    if is_ours("build_scheduler"):
        key = "SOLVER.LR_SCHEDULER_NAME"
        OF_OUR_TRAINER[key].check(key, solver.LR_SCHEDULER_NAME)


def _untrainable(cfg: CfgNode) -> Iterator[str]:
    model = cfg.MODEL
    if model.META_ARCHITECTURE == "PanopticFPN":
        yield "MODEL.META_ARCHITECTURE PanopticFPN needs segments, and only boxes are trained here"
    yield from unpoolable_maps(cfg)
    if predicts_relations(cfg):  # The rest is about a detector that is trained.
        return
    if parts.has_architecture(cfg, "GeneralizedRCNN") and not parts.has_rpn(cfg):
        yield "MODEL.PROPOSAL_GENERATOR.NAME must be RPN, since sgg_d2 loads no proposal files"
    sides = [min(side, cfg.INPUT.MAX_SIZE_TRAIN) for side in cfg.INPUT.MIN_SIZE_TRAIN if side]
    stride = 2 ** max(parts.levels_of(parts.backbone_stages(cfg) or []) or [0])
    # A batch norm cannot be trained on a map of one cell.
    if any(side < stride + 1 for side in sides) and _trains_batch_norms(cfg):
        yield f"INPUT.MIN_SIZE_TRAIN and INPUT.MAX_SIZE_TRAIN must be above {stride} pixels"


def _trains_batch_norms(cfg: CfgNode) -> bool:
    name, norm = cfg.MODEL.BACKBONE.NAME, cfg.MODEL.RESNETS.NORM
    is_in_resnet = name in parts.RESNET_BACKBONES and "BN" in norm and norm != "FrozenBN"
    return is_in_resnet or name == "build_tiny_backbone"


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
    is_predictor = parts.has_relation_predictor(cfg) and parts.predictor_reads_words(cfg)
    return bool(cfg.MODEL.RELATION_HEAD.WORD_VECTORS) and (is_captioner or is_predictor)


def _check_word_vectors(cfg: CfgNode, resume: bool) -> None:
    """Refuses an unfit file, unless the head has been trained before and so does not need it."""
    head = cfg.MODEL.RELATION_HEAD
    try:
        width = head.EMBEDDING_DIM if parts.has_relation_predictor(cfg) else None
        check_word_vectors_file(head.WORD_VECTORS, width)
    except InputError:
        if _trained_start(cfg, resume) is None:
            raise


def _check_knowledge(cfg: CfgNode, resume: bool) -> None:
    key = "MODEL.RELATION_HEAD.GBNET.KNOWLEDGE"
    if not (path := cfg.MODEL.RELATION_HEAD.GBNET.KNOWLEDGE):
        return
    if (start := _trained_start(cfg, resume)) is None:
        check_knowledge_file(path)
    elif stored_value(start, key) != path:
        logger.warning("%s has no effect: the edges are those of %s.", key, start.source)


def _trained_start(cfg: CfgNode, resume: bool) -> Checkpoint | None:
    """Returns the checkpoint that the run starts from, if that has a trained head."""
    start = last_checkpoint(cfg.OUTPUT_DIR) if resume else None
    if start is None and cfg.MODEL.WEIGHTS:
        start = Checkpoint.read(cfg.MODEL.WEIGHTS)
    return start if start is not None and start.has_relation_head else None
