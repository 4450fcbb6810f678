"""Fits a `LayoutPrior`, which needs only the annotations and takes seconds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.data.annotations import Annotations, frame_size, record_arrays
from sgg_d2.data.mapper import NO_MIRROR_IMAGE, mirrored_labels
from sgg_d2.layers.boxes import ContinuousBoxes, encode_pairs
from sgg_d2.modeling.relation.layout_prior import LayoutPrior
from sgg_d2.utils.progress import progress

_BACKGROUND_PER_IMAGE = 128  # Where there are more, these get more weight.
_BATCH_SIZE = 128  # Of annotated pairs, and again of the others.
_LEARNING_RATE = 0.005
_GEOMETRY_NOISE = 0.2
_DROPOUT = 0.3


class _Examples(NamedTuple):
    """Holds P pairs: their (P, 2) labels, (P, 33) geometry, and (P,) predicates and weights."""

    labels: Tensor
    geometry: Tensor
    predicates: Tensor
    weights: Tensor


def fit_layout_prior(
    prior: LayoutPrior,
    training: Annotations,
    settings: CfgNode,
    mirrored_names: Sequence[Sequence[str]] | None,
) -> None:
    """Trains the prior in place to tell predicates from labels and boxes, and freezes it.

    Args:
        settings: the config's MODEL.RELATION_HEAD.LAYOUT_PRIOR.
        mirrored_names: as in `SceneGraphMapper`. With None, no mirror images are used.
    """
    random = torch.Generator().manual_seed(0)  # So that all ranks end with the same weights.
    device = prior.log_rates.device
    prior.cpu()
    parts = zip(*_collect(training, mirrored_names, random), strict=True)
    examples = _Examples(*map(torch.cat, parts))
    counts = torch.bincount(examples.predicates, examples.weights, len(prior.log_rates))
    prior.log_rates.copy_(((counts + 1) / counts.sum()).log())
    prior.geometry_mean.copy_(examples.geometry.mean(dim=0))
    prior.geometry_std.copy_(examples.geometry.std(dim=0, correction=0).clamp(min=1e-3))
    _optimize(prior.requires_grad_(True), examples, settings, random)
    prior.requires_grad_(False).to(device).zero_grad()


def _optimize(
    prior: LayoutPrior, examples: _Examples, settings: CfgNode, random: torch.Generator
) -> None:
    """Trains on batches that are half annotated pairs, weighted back to their true share."""
    is_annotated = examples.predicates < len(prior.log_rates) - 1
    shape = (prior.num_networks, settings.STEPS, _BATCH_SIZE)
    batches, shares = [], []
    for kind in (is_annotated, ~is_annotated):
        weights = examples.weights * kind
        # Not torch.multinomial, which takes too few rows, and fails if every pair is annotated.
        spots = torch.rand(shape, generator=random, dtype=torch.float64) * weights.sum()
        drawn = torch.searchsorted(weights.double().cumsum(0), spots, right=True)
        batches.append(drawn.clamp(max=len(weights) - 1))
        shares.append(weights.sum().expand(_BATCH_SIZE) / examples.weights.sum() / _BATCH_SIZE)

    optimizer = torch.optim.AdamW(
        prior.parameters(), _LEARNING_RATE, weight_decay=settings.WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, settings.STEPS + 1, pct_start=0.05, cycle_momentum=False
    )
    for rows in progress(torch.cat(batches, 2).unbind(1), "Fitting the layout prior", unit="step"):
        labels, geometry = prior.encode(examples.labels[rows], examples.geometry[rows])
        labels = labels + settings.LABEL_NOISE * torch.randn(labels.shape, generator=random)
        geometry = geometry + _GEOMETRY_NOISE * torch.randn(geometry.shape, generator=random)
        draws = torch.rand(rows.shape[1], prior.hidden_bias.shape[2], generator=random)
        logits = prior.classify(labels, geometry, (draws >= _DROPOUT) / (1 - _DROPOUT))
        cross_entropy = F.cross_entropy(
            logits.flatten(0, 1), examples.predicates[rows].flatten(), reduction="none"
        )
        optimizer.zero_grad()
        (cross_entropy.view_as(rows) @ torch.cat(shares)).sum().backward()
        optimizer.step()
        schedule.step()


def _collect(
    training: Annotations,
    mirrored_names: Sequence[Sequence[str]] | None,
    random: torch.Generator,
) -> Iterator[_Examples]:
    """Yields the pairs of each image that has relations, and those of its mirror image."""
    names = training.vocabulary
    mirrored_classes = torch.from_numpy(mirrored_labels(names.classes, mirrored_names or ()))
    of_predicates = mirrored_labels(names.predicates, mirrored_names or ())
    mirrored_predicates = torch.from_numpy(np.append(of_predicates, len(names.predicates)))
    for record in progress(training.records, "Describing pairs", unit="image"):
        boxes, labels, relations = map(torch.from_numpy, record_arrays(record))
        if len(relations) == 0:
            continue
        pairs, predicates, weights = _pairs_of(
            relations, len(labels), len(names.predicates), random
        )
        width, height = frame_size(record)
        views = [(boxes, labels, predicates)]
        mirrored = mirrored_classes[labels], mirrored_predicates[predicates]
        if mirrored_names is not None and NO_MIRROR_IMAGE not in torch.cat(mirrored):
            flipped = boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1])
            views.append((flipped + torch.tensor([width, 0, width, 0]), *mirrored))
        for view_boxes, view_labels, view_predicates in views:
            subjects, objects = view_boxes[pairs].unbind(dim=1)
            geometry = encode_pairs(subjects, objects, (height, width), ContinuousBoxes())
            yield _Examples(view_labels[pairs], geometry, view_predicates, weights)


def _pairs_of(
    relations: Tensor, num_objects: int, background: int, random: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (P, 2) pairs with (P,) predicates and weights. A pair weighs 1 on average."""
    relations = relations.unique(dim=0)
    subjects, objects, predicates = relations.T
    table = torch.zeros(num_objects, num_objects)
    table.index_put_((subjects, objects), torch.ones(len(relations)), accumulate=True)
    weights = 1 / table[subjects, objects]
    others = (table == 0).fill_diagonal_(False).nonzero()
    kept = others[torch.randperm(len(others), generator=random)[:_BACKGROUND_PER_IMAGE]]
    return (
        torch.cat([relations[:, :2], kept]),
        F.pad(predicates, (0, len(kept)), value=background),
        F.pad(weights, (0, len(kept)), value=len(others) / max(len(kept), 1)),
    )
