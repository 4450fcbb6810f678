"""What a training run fits once its weights are final."""

import logging

from detectron2.config import CfgNode

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import concatenate
from sgg_d2.data.counting import count_related_images
from sgg_d2.debias import STL, FittedScoring, TrainEst
from sgg_d2.engine.datasets import Datasets, shared_images
from sgg_d2.engine.fitting import check_objective, fit_on_training, fit_on_validation
from sgg_d2.errors import InputError
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.structures.statistics import TripletCounts

logger = logging.getLogger(__name__)


class ScoringFitter:
    """Says at the start of a run, not at its end, if the scoring that it asks for cannot be had."""

    def __init__(
        self, cfg: CfgNode, model: SceneGraphRCNN, datasets: Datasets, training: Annotations
    ) -> None:
        self._cfg, self._model, self._training = cfg, model, training
        check_objective(cfg.MODEL.DEBIAS.AUTO.OBJECTIVE)
        self._validation = _validation_data(cfg, datasets)
        self._inherited: TrainEst | None = None
        is_taught = STL.name in cfg.MODEL.DEBIAS.TRAINING
        self._max_images = 0 if is_taught else cfg.MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES
        self._check_scoring(can_train_est=is_taught or self._max_images != 0)

    def inherit(self, estimate: TrainEst) -> None:
        """As published, STL's student is corrected with its teacher's label frequencies."""
        self._inherited = estimate

    def fit(self, counts: TripletCounts | None) -> None:
        """Every rank has to call it."""
        if self._inherited is not None:
            self._model.roi_heads.relation.scorings.of_class(TrainEst).fit(
                self._inherited.example_sums
            )
        if self._max_images:
            fit_on_training(self._cfg, self._model, self._training, self._max_images)
        if self._validation:
            logger.info("%s", fit_on_validation(self._cfg, self._model, self._validation, counts))

    def _check_scoring(self, can_train_est: bool) -> None:
        head = self._model.roi_heads.relation
        scoring = head.scorings[head.scoring]
        if not isinstance(scoring, FittedScoring):
            return
        if scoring.split == "train" and not can_train_est:
            raise InputError(f"{head.scoring!r} scoring needs MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES")
        if scoring.split != "train" and not self._validation:
            raise InputError(
                f"{head.scoring!r} scoring needs MODEL.DEBIAS.AUTO.ENABLED, and DATASETS.VAL "
                "with relations and without test images"
            )


def _validation_data(cfg: CfgNode, datasets: Datasets) -> Annotations | None:
    if not (cfg.MODEL.DEBIAS.AUTO.ENABLED and cfg.DATASETS.VAL):
        return None
    validation = concatenate([datasets[name] for name in cfg.DATASETS.VAL])
    for name in cfg.DATASETS.TEST:
        if shared := shared_images(validation, datasets[name]):
            logger.warning(
                "DATASETS.VAL has %d images of %s, so no scoring is fitted on it.",
                len(shared),
                name,
            )
            return None
    return validation if count_related_images(validation.records) else None
