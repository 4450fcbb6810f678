"""Wraps the metrics, which work on plain arrays, as detectron2 evaluators."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import concatenate, load_annotations
from sgg_d2.data.counting import count_label_pairs, count_triplets
from sgg_d2.data.records import GraphTable, headers_of, pack
from sgg_d2.errors import InputError, located
from sgg_d2.evaluation.arrays import as_cutoffs
from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.evaluation.matching import IOU_THRESHOLD, inclusive_iou
from sgg_d2.evaluation.protocol import order_by_frequency, zero_shot_triplets
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.evaluation.report import RELATION_NMS, relation_nms_note
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.structures import Task, Vocabulary
from sgg_d2.structures.relation_nms import RelationNMS
from sgg_d2.structures.scored_image import ScoredImage
from sgg_d2.structures.statistics import LabelPairCounts, TripletCounts

logger = logging.getLogger(__name__)

COUNTING_BASELINE = "counting"
Results = dict[str, dict[str, float]]
_counting_tables: WeakKeyDictionary[GraphTable, dict[Vocabulary, LabelPairCounts]] = (
    WeakKeyDictionary()
)
_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def object_arrays(instances: Instances) -> _Arrays:
    """Returns the (N, 4) boxes, (N,) labels and (N,) scores of predicted instances on the CPU."""
    boxes, labels = instances.pred_boxes.tensor, instances.pred_classes
    return boxes.numpy(), labels.numpy(), instances.scores.float().numpy()


def to_scored_image(truth: _Arrays, inputs: dict[str, Any], instances: Instances) -> ScoredImage:
    """Joins a model's output for one image with that image's annotations, as NumPy arrays.

    Args:
        truth: the annotated boxes, labels and relations, from `record_arrays`.
        inputs: the model's input for the image, from the mapper.
        instances: the model's output, on the CPU.
    """
    if not instances.has("relations"):
        raise InputError("the model predicts no relations; is ROI_HEADS.NAME RelationHeads?")
    relations = instances.relations
    scores = {name: values.numpy() for name, values in relations.predicate_scores.items()}
    image = ScoredImage(*truth, *object_arrays(instances), relations.pairs.numpy(), scores)
    image.rivalry = relations.rivalry
    if "given_positions" not in inputs:
        image.overlaps = inclusive_iou(image.boxes, image.gt_boxes) >= IOU_THRESHOLD
        return image
    # Given objects are numbered as in their record, which also has those the mapper left out.
    positions = inputs["given_positions"]
    is_labelled = "given_objects" in inputs and inputs["given_objects"].has("pred_classes")
    image.scores_given = is_labelled and bool((image.scores != 1).any())
    for name in ("boxes", "labels", "scores"):
        rows = getattr(image, name)
        spread = np.zeros((len(image.gt_labels), *rows.shape[1:]), rows.dtype)
        spread[positions] = rows
        setattr(image, name, spread)
    image.pairs = positions[image.pairs]
    image.rivalry = image.rivalry and image.rivalry.spread(positions, len(image.gt_labels))
    return image


class DetectionEvaluator(DatasetEvaluator):
    """Reports box AP under "bbox", with the inclusive corners that scene graph papers use.

    Args:
        dataset: loaded annotations, a registered name or the path of a file.
    """

    def __init__(self, dataset: str | Annotations) -> None:
        annotations = dataset if isinstance(dataset, Annotations) else load_annotations(dataset)
        self.vocabulary = annotations.vocabulary
        records = pack(annotations.records)
        self._table = records.table
        self._positions = {header["image_id"]: i for i, header in enumerate(headers_of(records))}
        if len(self._positions) < len(records):
            raise InputError("two records of the data set to evaluate have the same 'image_id'")
        self.reset()

    def reset(self) -> None:
        self._box_ap = DetectionAP(len(self.vocabulary.classes))

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        """Adds a batch. Each input's "image_id" finds its annotations in the data set."""
        for given, output in zip(inputs, outputs, strict=True):
            with located(given.get("file_name")):
                self._process_image(given, output["instances"].to("cpu"))

    def evaluate(self) -> Results:
        """Returns the results of all ranks on the main process, and {} on the others."""
        box_ap = merged(comm.gather(self._box_ap))
        return OrderedDict(bbox=box_ap.compute()) if comm.is_main_process() else {}

    def _truth(self, given: dict[str, Any]) -> _Arrays:
        if given.get("image_id") not in self._positions:
            raise InputError(f"the data set has no 'image_id' {given.get('image_id')!r}")
        return self._table.arrays_of(self._positions[given["image_id"]])

    def _process_image(self, given: dict[str, Any], instances: Instances) -> None:
        boxes, labels, _ = self._truth(given)
        self._box_ap.update(boxes, labels, *object_arrays(instances))


class SceneGraphEvaluator(DetectionEvaluator):
    """Reports the recalls of every scoring that the model offers, from one pass over the data.

    Build it with `SceneGraphEvaluator(cfg, dataset_name)`, or from the arguments below.

    The result has an entry for each scoring, with the keys of `SceneGraphRecall.compute` and the
    recall of each predicate, such as "R@50-riding". It also has "bbox", and under "images" how
    many were "scored" and how many were "skipped" for having no relation. If the model
    ranks with relation NMS, every scoring does, and "relation_nms" has the settings as numbers.
    In SGCls, "bbox" has the "accuracy": the percentage of all given boxes with the right label.
    A training run writes this to results.json, where NaN is null.

    Args:
        dataset: loaded annotations, a registered name or the path of a file.
        task: "predcls", "sgcls" or "sgdet".
        zero_shot_triplets: (Z, 3) subject label, predicate and object label, for zR@K.
        predicates_by_frequency: all predicates, commonest first, for head, middle and tail.
        label_pair_counts: the table of `count_label_pairs`. With it, the baseline that predicts
            predicates from two labels alone is reported too, as the scoring "counting".
        cutoffs: the values of K. It may also follow `cfg` and the name.
    """

    @configurable
    def __init__(
        self,
        dataset: str | Annotations,
        *,
        task: Task | str = "sgdet",
        zero_shot_triplets: np.ndarray | None = None,
        predicates_by_frequency: Sequence[int] | None = None,
        label_pair_counts: LabelPairCounts | None = None,
        cutoffs: Iterable[int] = CUTOFFS,
    ) -> None:
        self.task, self.cutoffs = Task(task), as_cutoffs(cutoffs)
        self._zero_shot_triplets = zero_shot_triplets
        self._predicates_by_frequency = predicates_by_frequency
        self._label_pair_counts = label_pair_counts
        super().__init__(dataset)

    @classmethod
    def from_config(
        cls,
        cfg: CfgNode,
        dataset: str | Annotations,
        *,
        training: Annotations | None = None,
        triplet_counts: TripletCounts | None = None,
    ) -> dict[str, Any]:
        """Returns the constructor's arguments, most of which come from the training data.

        DATASETS.TRAIN is read if it is needed and neither it nor its counts are passed.

        Args:
            cfg: the model's config.
            dataset: the data to evaluate on.
            training: the training annotations, if they are loaded already.
            triplet_counts: how often each triplet occurs in them, as a checkpoint stores it.
        """
        needs_training = triplet_counts is None or cfg.TEST.COUNTING_BASELINE
        if training is None and needs_training and cfg.DATASETS.TRAIN:
            training = concatenate([load_annotations(name) for name in cfg.DATASETS.TRAIN])
        if not isinstance(dataset, Annotations):
            dataset = _load_as_numbered_in(training, dataset, cfg)
        label_pair_counts = None
        if training is not None:
            training = training.translate(dataset.vocabulary)
            triplet_counts = triplet_counts or count_triplets(training.records)
            if cfg.TEST.COUNTING_BASELINE:
                label_pair_counts = _counting_table(training)
        return {
            "dataset": dataset,
            "task": cfg.MODEL.RELATION_HEAD.TASK,
            "zero_shot_triplets": zero_shot_triplets(
                dataset, triplet_counts, cfg.TEST.ZERO_SHOT_TRIPLETS
            ),
            "predicates_by_frequency": order_by_frequency(dataset.vocabulary, triplet_counts),
            "label_pair_counts": label_pair_counts,
        }

    def reset(self) -> None:
        super().reset()
        self._recalls: dict[str, SceneGraphRecall] = {}
        self._label_counts = np.zeros(2, np.int64)  # Given boxes: rightly labelled, and all.
        self._relation_nms: set[RelationNMS | None] = set()  # What the images were ranked with.

    def evaluate(self) -> Results:
        """Returns the results of all ranks on the main process, and {} on the others."""
        detection = super().evaluate()
        recalls_by_rank = comm.gather(self._recalls)
        nms_by_rank = comm.gather(self._relation_nms)
        label_counts = comm.gather(self._label_counts)
        if not comm.is_main_process():
            return {}
        results: Results = OrderedDict()
        counts = {"scored": 0.0, "skipped": 0.0}
        for name in max(recalls_by_rank, key=len):
            recall = merged([recalls[name] for recalls in recalls_by_rank if recalls])
            results[name] = recall.compute() | {
                f"{metric}-{predicate}": float(value)
                for metric, values in recall.per_predicate().items()
                for predicate, value in zip(self.vocabulary.predicates, values, strict=True)
            }
            counts = {"scored": recall.num_scored, "skipped": recall.num_skipped}
        num_right, num_given = np.sum(label_counts, axis=0).tolist()
        if self.task is Task.SGCLS and num_given:
            detection["bbox"]["accuracy"] = 100 * num_right / num_given
        logger.debug("Scored %(scored)d images and skipped %(skipped)d.", counts)
        return results | detection | {"images": counts} | _nms_entry(set().union(*nms_by_rank))

    def _process_image(self, given: dict[str, Any], instances: Instances) -> None:
        super()._process_image(given, instances)
        image = to_scored_image(self._truth(given), given, instances)
        if (positions := given.get("given_positions")) is not None:
            is_right = (image.labels == image.gt_labels)[positions]
            self._label_counts += is_right.sum(), len(is_right)
        self._relation_nms.add(image.rivalry.settings if image.rivalry else None)
        if self._label_pair_counts is not None:
            subjects, objects = image.labels[image.pairs].T
            counts = self._label_pair_counts[subjects, objects]
            image.predicate_scores[COUNTING_BASELINE] = counts / counts.sum(axis=1, keepdims=True)
        for name, scores in image.predicate_scores.items():
            self._recall_of(name, scores.shape[1] - 1).update(**image.as_metric_input(scores))

    def _recall_of(self, scoring: str, num_predicted: int) -> SceneGraphRecall:
        if scoring not in self._recalls:
            self._recalls[scoring] = SceneGraphRecall(
                len(self.vocabulary.predicates),
                self.task,
                self._zero_shot_triplets,
                self._predicates_by_frequency,
                num_predicted,
                cutoffs=self.cutoffs,
            )
        return self._recalls[scoring]


def _nms_entry(used: set[RelationNMS | None]) -> Results:
    """Logs the relation NMS that all images were ranked with, if any, and returns its entry."""
    if len(used) > 1:
        raise InputError("the images differ in relation NMS; evaluate each setting on its own")
    if not (settings := next(iter(used), None)):
        return {}
    logger.info("%s.", relation_nms_note(settings))
    return {RELATION_NMS: {key: float(value) for key, value in asdict(settings).items()}}


def _counting_table(training: Annotations) -> LabelPairCounts:
    """Returns the counting baseline's table. Evaluators share it while the training data lives."""
    tables = _counting_tables.setdefault(pack(training.records).table, {})
    if training.vocabulary not in tables:
        tables[training.vocabulary] = count_label_pairs(
            training, overlap_only=False, annotated_are_background=False
        )
    return tables[training.vocabulary]


def _load_as_numbered_in(training: Annotations | None, name: str, cfg: CfgNode) -> Annotations:
    """Loads a data set, with its classes and predicates numbered as in the training data."""
    dataset = load_annotations(name)
    vocabulary = training.vocabulary.union(dataset.vocabulary) if training else dataset.vocabulary
    head, classes = cfg.MODEL.RELATION_HEAD, dataset.vocabulary.classes
    # In PredCls a mapper hands the model the data set's own indices, which are out of reach here.
    is_misread = Task(head.TASK).labels_given and classes != vocabulary.classes[: len(classes)]
    sizes = len(vocabulary.classes), len(vocabulary.predicates)
    if is_misread or sizes != (cfg.MODEL.ROI_HEADS.NUM_CLASSES, head.NUM_PREDICATES):
        raise InputError(
            f"{name}: its names are not numbered as the model's; register all splits in one call "
            "of register_datasets, and set ROI_HEADS.NUM_CLASSES and RELATION_HEAD.NUM_PREDICATES"
        )
    return dataset.translate(vocabulary)


def merged(metrics: Sequence[Any]) -> Any:
    """Merges all other metrics into the first and returns it, or None if there is no metric."""
    for other in metrics[1:]:
        metrics[0].merge(other)
    return metrics[0] if metrics else None
