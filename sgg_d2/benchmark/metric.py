"""Measures the time and the memory that the metrics take for each image."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from sgg_d2.errors import InputError, located
from sgg_d2.evaluation import DetectionAP, SceneGraphRecall
from sgg_d2.structures import Task

NUM_DETECTIONS = 80

_NUM_CLASSES, _NUM_PREDICATES = 150, 50
_NUM_IMAGES, _NUM_ZERO_SHOT = 66, 240
_TIMED_PASSES, _WEIGHED_PASSES = 15, 5
# Each argument of `update`, with the array that says where each image's rows of it start.
_OFFSETS = {
    **dict.fromkeys(("gt_boxes", "gt_labels"), "gt_object_offsets"),
    "gt_relations": "gt_relation_offsets",
    **dict.fromkeys(("pred_boxes", "pred_labels", "pred_scores"), "pred_object_offsets"),
    **dict.fromkeys(("pred_pairs", "pred_predicate_scores"), "pred_pair_offsets"),
}
_Image = dict[str, Any]


@dataclass(frozen=True)
class MetricFigures:
    """What the metrics cost for one image.

    Attributes:
        ms_per_image: the milliseconds of `SceneGraphRecall`, by the name of the task.
        bytes_per_image: what recalls and box AP keep together, as in `SceneGraphEvaluator`, of an
            image with `NUM_DETECTIONS` detections.
    """

    ms_per_image: dict[str, float]
    bytes_per_image: float


@dataclass(frozen=True)
class _Sample:
    metric: SceneGraphRecall
    images: list[_Image]


def measure_metric(folder: Path | None = None) -> MetricFigures:
    """Measures the metrics' time and memory.

    Args:
        folder: has predcls.npz, sgcls.npz and sgdet.npz with the images to time. Without it, random
            images are timed. Memory is always measured on random ones.
    """
    samples = {
        task: _generate(task) if folder is None else _read(folder / f"{task.value}.npz", task)
        for task in Task
    }
    times = {task.value: _milliseconds_per_image(sample) for task, sample in samples.items()}
    return MetricFigures(times, _bytes_per_image())


def _milliseconds_per_image(sample: _Sample) -> float:
    """Returns the time for an image in the median pass over the sample, `compute` included."""
    seconds = []
    for _ in range(_TIMED_PASSES):
        start = time.perf_counter()
        sample.metric.reset()
        for image in sample.images:
            sample.metric.update(**image)
        sample.metric.compute()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds) / len(sample.images)


def _bytes_per_image() -> float:
    """Returns by how much the memory that the metrics hold grows with each image."""
    random = np.random.default_rng(0)
    images = [_random_image(random, Task.SGDET, NUM_DETECTIONS) for _ in range(_NUM_IMAGES)]
    recall, box_ap = SceneGraphRecall(_NUM_PREDICATES), DetectionAP(_NUM_CLASSES)

    def held_after(images: Sequence[_Image]) -> int:
        for image in images:
            recall.update(**image)
            box_ap.update(**{key: image[key] for key in image if "object" in _OFFSETS[key]})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(images[:1])  # What is imported on first use is not kept for an image.
    tracemalloc.start()
    try:
        before = held_after(images)
        return (held_after(images * _WEIGHED_PASSES) - before) / (_NUM_IMAGES * _WEIGHED_PASSES)
    finally:
        tracemalloc.stop()


def _read(path: Path, task: Task) -> _Sample:
    try:
        with np.load(path) as file:
            data = dict(file)
        data["pred_predicate_scores"] = data["pred_predicate_scores"][:, :-1]  # The background.
        columns = [np.split(data[name], data[offsets][1:-1]) for name, offsets in _OFFSETS.items()]
        images = [dict(zip(_OFFSETS, image, strict=True)) for image in zip(*columns, strict=True)]
        triplets, order = data["zero_shot_triplets"], data["predicates_by_frequency"]
    except (OSError, ValueError, LookupError, EOFError, BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as the metric's input: {error}") from None
    with located(path):
        return _Sample(SceneGraphRecall(len(order), task, triplets, order), images)


def _generate(task: Task) -> _Sample:
    random = np.random.default_rng(0)
    images = [_random_image(random, task, int(random.integers(2, 20))) for _ in range(_NUM_IMAGES)]
    triplets = random.integers(
        [_NUM_CLASSES, _NUM_PREDICATES, _NUM_CLASSES], size=(_NUM_ZERO_SHOT, 3)
    )
    order = np.arange(_NUM_PREDICATES)
    return _Sample(SceneGraphRecall(_NUM_PREDICATES, task, triplets, order), images)


def _random_image(random: np.random.Generator, task: Task, count: int) -> _Image:
    """Makes `count` predicted objects with all their pairs. In SGDet, up to 12 are annotated."""
    corners = random.uniform(0, 400, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 200, (count, 2))]).astype(np.float32)
    labels = random.integers(_NUM_CLASSES, size=count)
    num_annotated = count if task.boxes_given else min(count, 12)
    pairs = np.argwhere(~np.eye(count, dtype=bool))
    related = random.choice(pairs[pairs.max(axis=1) < num_annotated], random.integers(1, 13))
    predicates = random.integers(_NUM_PREDICATES, size=len(related))
    return {
        "gt_boxes": boxes[:num_annotated],
        "gt_labels": labels[:num_annotated],
        "gt_relations": np.column_stack([related, predicates]),
        "pred_boxes": boxes,
        "pred_labels": labels,
        "pred_scores": random.random(count, np.float32),
        "pred_pairs": pairs,
        "pred_predicate_scores": random.random((len(pairs), _NUM_PREDICATES), np.float32) ** 8,
    }
