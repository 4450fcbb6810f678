"""Runs the first two stages of STL: trains a teacher, and measures its label frequencies."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from sgg_d2.calibration.fitting import fit_on_training
from sgg_d2.checkpoint import HEAD_PREFIXES, Checkpoint
from sgg_d2.checkpoint.models import (
    TASK_KEY,
    refuse_changes,
    required_metadata,
    restore_model,
    stored_config,
)
from sgg_d2.config import config_from_text
from sgg_d2.data.annotations import Annotations
from sgg_d2.debias import STL, TrainEst
from sgg_d2.engine.caching import cache_folder
from sgg_d2.engine.run_folder import last_checkpoint
from sgg_d2.errors import InputError, located
from sgg_d2.modeling import SceneGraphRCNN

logger = logging.getLogger(__name__)


def train_teacher(cfg: CfgNode, new_trainer: Callable[..., Any], resume: bool) -> str:
    """Trains the teacher in OUTPUT_DIR/teacher, and returns the path of its checkpoint.

    A teacher that the config names is not trained, nor one that a resumed run has finished.

    Args:
        cfg: the student's config.
        new_trainer: makes a trainer from a config and `resume`.
    """
    if cfg.MODEL.DEBIAS.STL.TEACHER:
        return cfg.MODEL.DEBIAS.STL.TEACHER
    folder = Path(cfg.OUTPUT_DIR, "teacher")
    opts = [
        *("MODEL.DEBIAS.TRAINING", [], "MODEL.RELATION_HEAD.SCORING", "biased"),
        *("MODEL.DEBIAS.AUTO.ENABLED", False, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", -1),
        *("MODEL.DEVICE", cfg.MODEL.DEVICE, "OUTPUT_DIR", str(folder)),
        *("DETECTOR_CACHE.DIR", str(cache_folder(cfg))),
    ]
    with located("MODEL.DEBIAS.STL.TEACHER_OPTS"):
        of_teacher = config_from_text(cfg.dump(), [*opts, *cfg.MODEL.DEBIAS.STL.TEACHER_OPTS])
    final = folder / "model_final.pth"
    logger.info("STL trains its teacher first, in %s.", folder)
    if not (resume and _is_finished(folder)):
        new_trainer(of_teacher, resume).train()
        comm.synchronize()
    return str(final)


def _is_finished(folder: Path) -> bool:
    last = last_checkpoint(folder)
    return last is not None and Path(last.source).stem == "model_final"


def attach_teacher(
    cfg: CfgNode, student: SceneGraphRCNN, source: str, training: Annotations
) -> TrainEst:
    """Makes the student's STL loss ask the teacher for soft labels.

    Args:
        source: the teacher's checkpoint. It must have the student's names, task and detector.

    Returns:
        The teacher's estimate of the label frequencies, measured on `training` if it had none.
    """
    checkpoint = Checkpoint.read(source)
    if required_metadata(checkpoint).vocabulary != training.vocabulary:
        raise InputError(f"{source}: a teacher must have the student's classes and predicates")
    refuse_changes(cfg, checkpoint, [TASK_KEY, "MODEL.RELATION_HEAD.IN_FEATURES"])
    of_teacher = stored_config(checkpoint, ["MODEL.DEVICE", cfg.MODEL.DEVICE])
    teacher = restore_model(of_teacher, checkpoint).requires_grad_(False)
    _check_same_detector(teacher, student, source)

    estimate = teacher.roi_heads.relation.scorings.of_class(TrainEst)
    if not estimate.is_ready:
        fit_on_training(of_teacher, teacher, training)
    if not estimate.is_ready:
        raise InputError(f"{source}: finds no annotated pair in the training data")
    stl = student.roi_heads.relation.training_methods.of_class(STL)
    stl.learn_from(teacher.roi_heads.relation.logits_of, estimate.label_frequencies)
    return estimate


def _check_same_detector(teacher: SceneGraphRCNN, student: SceneGraphRCNN, source: str) -> None:
    theirs = teacher.state_dict()
    for key, value in student.state_dict().items():
        if not key.startswith(HEAD_PREFIXES) and not (
            key in theirs and torch.equal(value, theirs[key])
        ):
            raise InputError(f"{source}: a teacher must have the student's detector; {key} differs")
