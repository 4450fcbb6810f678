"""Fits the scorings that need a trained model, and chooses among all of them."""

import logging
import pickle
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from sgg_d2.calibration.choosing import Choice, choose
from sgg_d2.calibration.passes import STRENGTHS, full_scores, scored_images, tempered
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import concatenate
from sgg_d2.data.counting import count_related_images
from sgg_d2.data.datasets import Datasets, shared_images
from sgg_d2.debias import STL, Auto, FittedScoring, Scoring, Scorings, TrainEst
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.evaluation.bootstrap import BootstrapRecall, draw_resamples
from sgg_d2.evaluation.evaluator import merged
from sgg_d2.evaluation.protocol import order_by_frequency, zero_shot_triplets
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.structures.scored_image import ScoredImage
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_NUM_RESAMPLES = 200


def fit_on_training(
    cfg: CfgNode, model: SceneGraphRCNN, training: Annotations, max_images: int = -1
) -> None:
    """Fits the scorings that are measured on training data. Every rank has to call it.

    Args:
        max_images: the most images to run the model on, spread evenly over the data. -1 is all.
    """
    records = training.records
    if 0 <= max_images < len(records):
        records = [records[i * len(records) // max_images] for i in range(max_images)]
    images = scored_images(
        cfg, model, Annotations(records, training.vocabulary), "Measuring on training data"
    )
    _fit(model.roi_heads.relation.scorings, "train", (image for _, image in images))


def fit_on_validation(
    cfg: CfgNode, model: SceneGraphRCNN, validation: Annotations, counts: TripletCounts | None
) -> Choice:
    """Fits the scorings that are measured on validation data, and makes the choice of "auto".

    The model runs once on each image. Every rank has to call it, and all get the same choice.

    Args:
        counts: the triplet counts of the training data, for zero-shot recall and frequency groups.
    """
    objective = cfg.MODEL.DEBIAS.AUTO.OBJECTIVE
    head = model.roi_heads.relation
    scorings = head.scorings
    new_metric = partial(
        BootstrapRecall,
        len(validation.vocabulary.predicates),
        cfg.MODEL.RELATION_HEAD.TASK,
        zero_shot_triplets(validation, counts, cfg.TEST.ZERO_SHOT_TRIPLETS),
        order_by_frequency(validation.vocabulary, counts),
    )
    images = scored_images(cfg, model, validation, "Measuring on validation data")
    with TemporaryFile() as file:  # All pairs of a large set would not fit in memory.
        totals = _fit(scorings, "val", _storing((image for _, image in images), file))
        metrics = _try_strengths(scorings, totals, _stored(file), new_metric)

    num_images = next(iter(metrics.values()))[0].num_scored
    if num_images == 0:
        raise InputError("the validation data has no relations")
    weights = draw_resamples(num_images, _NUM_RESAMPLES)
    share_kept = 1 - cfg.MODEL.DEBIAS.AUTO.MAX_RECALL_LOSS
    curves, allowed = {}, {}
    for name, by_strength in metrics.items():
        figures = [metric.resampled(weights) for metric in by_strength]
        curves[name] = np.stack([_objective(of_strength, objective) for of_strength in figures])
        recalls = np.array([of_strength["R@50"][0] for of_strength in figures])
        allowed[name] = recalls >= share_kept * recalls[0]
    plain = [name for name in curves if not scorings[name].is_estimated]
    chosen, candidates = choose(curves, STRENGTHS, plain, allowed)
    scorings.of_class(Auto).choose(chosen.method, chosen.strength)
    relation_nms = head.nms_settings if head.relation_nms else None
    return Choice(objective, num_images, chosen, candidates, relation_nms)


def check_objective(objective: str) -> None:
    """Refuses an objective that is not one of the recalls that "auto" can maximise."""
    known = BootstrapRecall(1, "sgdet", None, [0]).compute()
    if objective not in known:
        with located("MODEL.DEBIAS.AUTO.OBJECTIVE"):
            raise unknown_name("objective", objective, known)


def _objective(figures: dict[str, np.ndarray], objective: str) -> np.ndarray:
    if objective not in figures or np.isnan(figures[objective][0]):
        raise InputError(f"{objective} is undefined on the validation data; choose another")
    return figures[objective]


def _fit(scorings: Scorings, split: str, images: Iterable[ScoredImage]) -> dict[str, Tensor]:
    """Fits the scorings of a split, and returns the sums over all ranks that each was fitted to."""
    fitted = {
        name: scoring
        for name, scoring in scorings.by_name.items()
        if isinstance(scoring, FittedScoring) and scoring.split == split
    }
    local: dict[str, Tensor] = {}
    for image in images:
        local = {name: local.get(name, 0) + x.measure(image) for name, x in fitted.items()}
    of_ranks = [sums for sums in comm.all_gather(local) if sums]  # A rank may have had no image.
    totals = {name: torch.stack([x[name] for x in of_ranks]).sum(0) for name in fitted if of_ranks}
    for name, sums in totals.items():
        fitted[name].fit(sums)
    return totals


def _try_strengths(
    scorings: Scorings,
    totals: dict[str, Tensor],
    images: Iterable[ScoredImage],
    new_metric: partial[BootstrapRecall],
) -> dict[str, list[BootstrapRecall]]:
    """Returns the recalls, over all ranks, of each scoring at each of STRENGTHS."""
    names = [name for name in scorings.ready if name not in ("biased", Auto.name)] or ["biased"]
    copies = {name: deepcopy(scorings[name]).cpu() for name in names}
    metrics = {name: [new_metric() for _ in STRENGTHS] for name in names}
    quiet = not comm.is_main_process()
    for image in progress(images, "Trying strengths", unit="image", leave=False, disable=quiet):
        for name, scoring in copies.items():
            if isinstance(scoring, FittedScoring) and name in totals:
                # Without this image, or the estimate would have seen the answer.
                scoring.fit(totals[name] - scoring.measure(image))
            full = full_scores(scoring, image)
            for strength, metric in zip(STRENGTHS, metrics[name], strict=True):
                metric.update(**image.as_metric_input(tempered(scoring, image, full, strength)))
    of_ranks = comm.all_gather(metrics)
    return {
        name: [merged(parts) for parts in zip(*(rank[name] for rank in of_ranks), strict=True)]
        for name in names
    }


def _storing(images: Iterable[ScoredImage], file: IO[bytes]) -> Iterator[ScoredImage]:
    for image in images:
        pickle.dump(image, file)
        yield image


def _stored(file: IO[bytes]) -> Iterator[ScoredImage]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


class FinalCalibration:
    """Fits a model's scorings at the end of its training run.

    It is constructed at the start of the run, and raises `InputError` then if the scoring that
    ranks the predictions could not be fitted.

    Args:
        datasets: all data sets of the config, by name.
        training: those of DATASETS.TRAIN, joined.
        held_out: the training records that were set aside, which join DATASETS.VAL.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: SceneGraphRCNN,
        datasets: Datasets,
        training: Annotations,
        held_out: Annotations | None = None,
    ) -> None:
        self._cfg, self._model, self._training = cfg, model, training
        check_objective(cfg.MODEL.DEBIAS.AUTO.OBJECTIVE)
        self._validation = _validation_data(cfg, datasets, held_out)
        self._inherited: TrainEst | None = None
        is_taught = STL.name in cfg.MODEL.DEBIAS.TRAINING
        self._max_images = 0 if is_taught else cfg.MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES
        head = model.roi_heads.relation
        if reason := why_not_fitted(cfg, type(head.scorings[head.scoring]), bool(self._validation)):
            raise InputError(f"{head.scoring!r} scoring {reason}")

    def inherit(self, estimate: TrainEst) -> None:
        """Takes an STL teacher's label frequencies, which correct its student, as published."""
        self._inherited = estimate

    def fit(self, counts: TripletCounts | None) -> None:
        """Fits all that the config asks for. Every rank has to call it.

        Args:
            counts: the triplet counts of the training data.
        """
        if self._inherited is not None:
            scorings = self._model.roi_heads.relation.scorings
            scorings.of_class(TrainEst).fit(self._inherited.example_sums)
        if self._max_images:
            fit_on_training(self._cfg, self._model, self._training, self._max_images)
        if self._validation:
            logger.info("%s", fit_on_validation(self._cfg, self._model, self._validation, counts))


def is_fitted_on_validation(scoring: type[Scoring]) -> bool:
    """Returns whether `fit_on_validation` is what prepares a scoring."""
    return issubclass(scoring, FittedScoring) and scoring.split != "train"


def why_not_fitted(cfg: CfgNode, scoring: type[Scoring], has_validation: bool) -> str | None:
    """Returns what a run lacks to fit a scoring at its end, as "needs ...", or None if nothing.

    Args:
        has_validation: whether DATASETS.VAL has relations, and no test images.
    """
    debias = cfg.MODEL.DEBIAS
    if is_fitted_on_validation(scoring):
        if not (debias.AUTO.ENABLED and has_validation):
            return (
                "needs MODEL.DEBIAS.AUTO.ENABLED, and DATASETS.VAL "
                "with relations and without test images"
            )
    elif issubclass(scoring, FittedScoring):
        is_taught = STL.name in debias.TRAINING
        if not (is_taught or debias.TRAIN_EST.MAX_IMAGES):
            return "needs MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES other than 0"
    return None


def _validation_data(
    cfg: CfgNode, datasets: Datasets, held_out: Annotations | None
) -> Annotations | None:
    """Returns the data to fit on, or None if there is none that is apart from the test data."""
    parts = [datasets[name] for name in cfg.DATASETS.VAL] + ([held_out] if held_out else [])
    if not (cfg.MODEL.DEBIAS.AUTO.ENABLED and parts):
        return None
    validation = concatenate(parts)
    for name in cfg.DATASETS.TEST:
        if shared := shared_images(validation, datasets[name]):
            message = "DATASETS.VAL has %d images of %s, so no scoring is fitted on it."
            logger.warning(message, len(shared), name)
            return None
    return validation if count_related_images(validation.records) else None
