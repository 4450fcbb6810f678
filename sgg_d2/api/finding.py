"""Lets another detector find the objects that a relation model then takes as given."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from sgg_d2.api import detectron2_detector  # noqa: F401  Registers the zoo's detectors.
from sgg_d2.api.given import GivenChecker, GivenObjects, scores_rank
from sgg_d2.api.names import distinct_names
from sgg_d2.errors import InputError, abridged
from sgg_d2.modeling.detector import Detector, build_detector
from sgg_d2.modeling.detector.owl import OwlDetector
from sgg_d2.precision import INT8, inference_precision, uses_int8
from sgg_d2.structures import Task
from sgg_d2.structures.instances import Detections
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils.files import PathLike

logger = logging.getLogger(__name__)


class ObjectFinder:
    """A detector, with the classes that it looks for on behalf of one relation model.

    Args:
        detector: a `Detector`, or a name for `build_detector`.
        cfg: the relation model's config, which has the device and the precision.
        checker: checks boxes and labels for the relation model.
        asked: the classes that the user named, if any.
        built_with: the relation model's classes, the default of an open-vocabulary detector.

    Attributes:
        classes: the names that are looked for.
    """

    def __init__(
        self,
        detector: Detector | PathLike,
        cfg: CfgNode,
        checker: GivenChecker,
        asked: Sequence[str] | None,
        built_with: Sequence[str],
    ) -> None:
        if not isinstance(detector, Detector):
            detector = build_detector(detector, cfg.MODEL.DEVICE, inference_precision(cfg))
            detector.int8 = uses_int8(cfg)
            if not isinstance(detector, OwlDetector):
                warn_without_int8(cfg, detector.name)
        self.detector, self._checker = detector, checker
        self._max_boxes = cfg.PREDICT.MAX_BOXES
        self._labels_matter = Task(cfg.MODEL.RELATION_HEAD.TASK) is not Task.SGCLS
        names = distinct_names(asked, "classes") if asked else detector.classes or tuple(built_with)
        self._spelling = self._among_detectors_classes(names)
        self.classes = self._usable(tuple(self._spelling.values()))
        self._spelling = {key: name for key, name in self._spelling.items() if name in self.classes}

    def __call__(self, rgb: np.ndarray, box_scores: str | None = None) -> GivenObjects:
        """Finds an (H, W, 3) RGB image's objects. Their scores rank unless `box_scores` forbids."""
        found = self.detector(rgb, tuple(self._spelling), self._max_boxes)
        return self._as_given(found, box_scores)

    def find_in_batch(
        self,
        rgbs: Sequence[np.ndarray],
        prepared: Sequence[np.ndarray],
        box_scores: str | None = None,
    ) -> list[GivenObjects]:
        """Does as a call for each image, of which the detector has `prepared` its own form."""
        found = self.detector.detect_batch(rgbs, tuple(self._spelling), self._max_boxes, prepared)
        return [self._as_given(objects, box_scores) for objects in found]

    def _as_given(self, found: Detections, box_scores: str | None) -> GivenObjects:
        assert found.given_labels is not None
        assert found.scores is not None
        labels = [self.classes[index] for index in found.given_labels.tolist()]
        given = self._checker(found.boxes, labels)
        assert given is not None
        ranks = scores_rank(box_scores or "rank")
        return replace(given, scores=found.scores.tolist(), scores_rank=ranks)

    def _among_detectors_classes(self, names: Sequence[str]) -> dict[str, str]:
        """Maps the detector's spelling of each name that it can find to the user's."""
        if self.detector.classes is None or names is self.detector.classes:
            return {name: name for name in names}
        has = {fold(name): name for name in self.detector.classes}
        if lacking := [name for name in names if fold(name) not in has]:
            problem = (
                f"{self.detector.name} cannot find {abridged(map(repr, lacking), 20)}; "
                f"its classes are {abridged(self.detector.classes, 100)}"
            )
            if len(lacking) == len(names):
                raise InputError(problem)
            logger.warning("%s.", problem)
        return {has[fold(name)]: name for name in names if fold(name) in has}

    def _usable(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Leaves out what the relation model would refuse, so that no run stops halfway."""
        labels = self._checker.labels
        refused = labels.unknown(names) if self._labels_matter else []
        if labels.takes_any_label:
            labels.report_unknown(refused)
            refused = []
        left_out = {*refused, *filter(labels.drops, names)}
        advice = "--label-map FILE (label_map= in Python) renames them"
        if len(left_out) == len(names):
            raise InputError(
                f"the model has none of the classes that {self.detector.name} would look for "
                f"({abridged(map(repr, names))}); {advice}"
            )
        if refused:
            lacking = abridged(map(repr, refused), 100)
            logger.warning("The model lacks %s, so they are not looked for. %s.", lacking, advice)
        return tuple(name for name in names if name not in left_out)


def warn_without_int8(cfg: CfgNode, network: str) -> None:
    """Says which format a network without int8 layers computes in, if int8 was asked for."""
    if cfg.TEST.PRECISION == INT8:
        instead = str(inference_precision(cfg)).removeprefix("torch.")
        logger.warning("%s has no int8 form, so it computes in %s.", network, instead)
