"""Fits a model's `BoxClassifier`: one pass of the backbone over the images, and then seconds."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.data.annotations import Annotations, Record, frame_size, has_image, record_arrays
from sgg_d2.data.loading import EvaluationLoader
from sgg_d2.data.mapper import SceneGraphMapper
from sgg_d2.data.records import pack
from sgg_d2.errors import InputError, abridged, working_on
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.box_classifier import (
    BoxClassifier,
    LabelContext,
    measure_boxes,
    nearest_neighbours,
)
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_REGRESSION_STEPS = 60
_BOXES_PER_CHUNK = 8192  # Bounds the memory of the regression's logits.

_CONTEXT_PASSES, _MAX_CONTEXT_STEPS, _BATCH_SIZE = 10, 5000, 256
_LEARNING_RATE, _WEIGHT_DECAY, _DROPOUT = 0.01, 0.1, 0.2
_WRONG_LABELS = 0.15  # The share of neighbours that get a random label, as they may in prediction.
# With this many annotated boxes, the context gets half of its weight. With a few hundred, it has
# learnt little but noise.
_HALF_TRUSTED = 3000


class Examples(NamedTuple):
    """Holds N boxes: their (N, D) pooled features, (N, 7) shapes and (N,) labels."""

    pooled: Tensor
    shapes: Tensor
    labels: Tensor


def start_box_classifier(model: nn.Module, training: Annotations, cfg: CfgNode) -> None:
    """Does what is quick of `fit_box_classifier`, which includes refusing data without images."""
    if classifier := _unfitted_classifier(model):
        classifier.sharpness.fill_(cfg.MODEL.BOX_CLASSIFIER.FOREGROUND_SHARPNESS)
        if not any(_is_example(record, classifier) for record in training.records):
            raise InputError(
                "MODEL.BOX_CLASSIFIER learns from images with boxes, and DATASETS.TRAIN has none. "
                "Name the images' folder as PATH@FOLDER, or add a data set that has images"
            )


def fit_box_classifier(model: Any, training: Annotations, cfg: CfgNode) -> None:
    """Fits the model's box classifier in place, unless it has none or that is fitted already.

    Every rank has to call it. They share the images, and all end with the first rank's weights.
    """
    if (classifier := _unfitted_classifier(model)) is None:
        return
    records = _choose_records(training, classifier, cfg)
    by_rank = comm.gather(_joined(_describe_images(model, records, cfg)))
    state = None
    if comm.is_main_process():
        fitted = deepcopy(classifier).cpu()
        examples = Examples(*_joined(filter(None, by_rank)))
        fit_to_examples(fitted, examples, training, cfg.MODEL.BOX_CLASSIFIER)
        state = fitted.state_dict()
    classifier.load_state_dict(comm.all_gather(state)[0])


def _unfitted_classifier(model: nn.Module) -> BoxClassifier | None:
    heads = getattr(model, "roi_heads", None)
    classifier = getattr(heads, "box_classifier", None)
    if heads is None or classifier is None or classifier.is_fitted or heads.task.labels_given:
        return None
    return classifier


def _is_example(record: Record, classifier: BoxClassifier) -> bool:
    return bool(record.get("annotations")) and (not classifier.reads_pixels or has_image(record))


def _choose_records(
    training: Annotations, classifier: BoxClassifier, cfg: CfgNode
) -> Sequence[Record]:
    """Returns the records that the regression learns from."""
    usable = np.flatnonzero([_is_example(record, classifier) for record in training.records])
    if 0 < (limit := cfg.MODEL.BOX_CLASSIFIER.MAX_IMAGES) < len(usable):
        logger.info("MODEL.BOX_CLASSIFIER.MAX_IMAGES draws %d of %d images.", limit, len(usable))
        usable = np.sort(np.random.default_rng(max(cfg.SEED, 0)).permutation(usable)[:limit])
    return pack(training.records).take(usable)


def _describe_images(
    model: SceneGraphRCNN, records: Sequence[Record], cfg: CfgNode
) -> Iterator[Examples]:
    """Yields the examples of each record in this rank's share.

    Images are read as in testing, so that later passes over them find them in the detector cache.
    """
    mapper = SceneGraphMapper(cfg, is_train=False)
    loader = EvaluationLoader(records, mapper, cfg.DATALOADER.NUM_WORKERS)
    quiet = not comm.is_main_process()
    if not cfg.MODEL.BOX_CLASSIFIER.PIXELS:
        for _, shapes, labels in map(_annotated_boxes, loader.records):
            yield Examples(shapes[:, :0], shapes, labels)
        return
    batches = progress(loader, "Describing boxes", unit="image", disable=quiet)
    with inference_context(model):
        for (inputs,), record in zip(batches, loader.records, strict=True):
            with working_on(record["file_name"]):
                pooled = model.pool_given_boxes(inputs).cpu()
            objects = inputs["given_objects"]
            _, shapes = measure_boxes(objects.pred_boxes.tensor, objects.image_size)
            labels = torch.from_numpy(record_arrays(record)[1][inputs["given_positions"]])
            yield Examples(pooled, shapes, labels)


def _joined(parts: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """Concatenates each field of the parts. The list is empty if there are none."""
    return list(map(torch.cat, zip(*parts, strict=True)))


def fit_to_examples(
    classifier: BoxClassifier, examples: Examples, training: Annotations, settings: CfgNode
) -> None:
    """Sets all weights of a classifier that is on the CPU. The same data gives the same weights.

    Args:
        examples: the boxes that the regression learns from.
        training: all annotations, with or without images, which the context learns from.
        settings: the config's MODEL.BOX_CLASSIFIER.
    """
    names = training.vocabulary.classes
    if len(examples.labels) == 0:
        raise InputError("DATASETS.TRAIN: no box covers any of its image; see `sgg-d2 data check`")
    counts = torch.bincount(examples.labels, minlength=len(names))
    if unseen := [repr(name) for name, count in zip(names, counts, strict=True) if count == 0]:
        logger.warning(
            "The box classifier has no example of how these classes look, and will hardly ever "
            "name them: %s",
            abridged(unseen),
        )
    classifier.standardize_by(examples.pooled, examples.shapes)
    classifier.log_counts.copy_((counts + 0.5).log())
    regressors = classifier.regressors(examples.pooled, examples.shapes)
    classifier.weight.copy_(
        fit_regression(regressors, examples.labels, classifier.log_counts, settings.REGULARIZATION)
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        context = LabelContext(len(names))
        num_boxes = _fit_context(context, training.records) if settings.CONTEXT_WEIGHT else 0
    classifier.context.load_state_dict(context.state_dict())
    trust = num_boxes / (num_boxes + _HALF_TRUSTED)
    classifier.context_weight.fill_(trust * settings.CONTEXT_WEIGHT)
    classifier.is_fitted.fill_(True)


def fit_regression(inputs: Tensor, labels: Tensor, offsets: Tensor, penalty: float) -> Tensor:
    """Fits a multinomial logistic regression.

    Args:
        inputs, labels: (N, D) and (N,).
        offsets: (C,) are added to the logits, in place of a fitted bias.
        penalty: the factor on the sum of squared weights, which is added to the summed loss.

    Returns:
        The (D, C) weights.
    """
    # L-BFGS needs few steps in a basis in which the objective is about equally curved throughout.
    variances, axes = torch.linalg.eigh(inputs.T @ inputs)
    basis = axes / (0.02 * variances.clamp(min=0) + 2 * penalty).sqrt()
    coordinates = torch.zeros(inputs.shape[1], len(offsets), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [coordinates], max_iter=_REGRESSION_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )
    chunks = list(zip(inputs.split(_BOXES_PER_CHUNK), labels.split(_BOXES_PER_CHUNK), strict=True))

    @torch.no_grad()
    def objective() -> Tensor:
        weights = basis @ coordinates
        loss, gradient = penalty * weights.square().sum(), 2 * penalty * weights
        for rows, truth in chunks:
            log_probabilities = (rows @ weights + offsets).log_softmax(dim=1)
            loss += F.nll_loss(log_probabilities, truth, reduction="sum")
            errors = log_probabilities.exp()
            errors[torch.arange(len(truth)), truth] -= 1
            gradient += rows.T @ errors
        coordinates.grad = basis.T @ gradient
        bar.update()
        return loss

    with progress(None, "Fitting the box classifier", unit="pass") as bar:
        optimizer.step(objective)
    return basis @ coordinates.detach()


def _fit_context(context: LabelContext, records: Iterable[Record]) -> int:
    """Trains the context to tell labels from true neighbours, and returns the number of boxes."""
    images, num_boxes = [], 0
    for boxes, shapes, labels in map(_annotated_boxes, progress(records, "Finding neighbours")):
        if len(labels):
            images.append((boxes, shapes, labels, num_boxes + nearest_neighbours(boxes)))
            num_boxes += len(labels)
    boxes, shapes, labels, neighbours = _joined(images)
    log_counts = (torch.bincount(labels, minlength=len(context.embedding)) + 1).log()

    num_steps = min(_CONTEXT_PASSES * num_boxes // _BATCH_SIZE + 1, _MAX_CONTEXT_STEPS)
    optimizer = torch.optim.AdamW(
        context.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, num_steps)
    for _ in progress(range(num_steps), "Fitting the label context", unit="step"):
        rows = torch.randint(num_boxes, (_BATCH_SIZE,))
        around = neighbours[rows]
        is_wrong = torch.rand(around.shape) < _WRONG_LABELS
        shown = labels[torch.where(is_wrong, torch.randint_like(around, num_boxes), around)]
        embedded = F.embedding(shown, context.embedding)
        logits = context(boxes, shapes, rows, around, embedded, _DROPOUT) + log_counts
        optimizer.zero_grad()
        F.cross_entropy(logits, labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return num_boxes


def _annotated_boxes(record: Record) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `measure_boxes` and the (N,) labels of a record's objects, without crowd boxes."""
    boxes, labels, _ = map(torch.from_numpy, record_arrays(record))
    is_single = [not item.get("iscrowd") for item in record.get("annotations", [])]
    kept = torch.tensor(is_single, dtype=torch.bool)
    width, height = frame_size(record)
    return *measure_boxes(boxes[kept], (height, width)), labels[kept]
