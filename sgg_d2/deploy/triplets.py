"""From the objects of one image to its ranked triplets, in a trace.

In shapes there are N objects, P pairs and K predicates.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor

from sgg_d2.debias import PairPredictions
from sgg_d2.deploy import contexts, trees  # noqa: F401  They register the predictors' twins.
from sgg_d2.deploy.loops import collect, repeat
from sgg_d2.deploy.tracing import at_least_one
from sgg_d2.layers.boxes import overlapping
from sgg_d2.modeling.predictors import Context, PairBatch
from sgg_d2.modeling.relation.head import RelationHead
from sgg_d2.modeling.relation.ranking import (
    in_sharing_order,
    label_objects,
    rank_with_graph_constraint,
)
from sgg_d2.structures.instances import Detections


def relate(
    head: RelationHead, image: Detections, num_objects: Any, columns: Sequence[int]
) -> dict[str, Tensor]:
    """Does as `RelationHead.predict` for one image, and gives a file's outputs by name.

    Args:
        image: at least one object. Those after the first `num_objects` only stand in for none.
        columns: the K of the head's predicates that are to be used.
    """
    context = head.predictor.encode(head.object_batch([image]))
    settings = head.convention, head.late_nms_threshold, head.predictor.relabels_given
    objects = label_objects(image, context, slice(None), *settings)

    indices = torch.arange(image.boxes.shape[0])
    # A pair of the first object with itself stands in for none, and is dropped before ranking.
    pairs = at_least_one((indices[:, None] != indices).nonzero())
    if head.sampler.overlapping_only:
        pairs = overlapping(image.boxes, pairs)
    pairs = at_least_one(head.predictor.select_pairs(image, context.labels, pairs))
    pairs = in_sharing_order(image.boxes, pairs)
    by_predicate = _score_in_chunks(head, context, image, pairs, torch.tensor([*columns, -1]))
    if head.relation_nms:
        rows, predicates, scores = _rank_rivals(head, pairs, by_predicate[:, :-1], objects)
    else:
        rows, predicates, scores = rank_with_graph_constraint(pairs, by_predicate, objects.scores)
    num_pairs = (pairs[:, 0] != pairs[:, 1]).sum()
    return {
        "relations": torch.cat([pairs[rows], predicates[:, None]], dim=1)[:num_pairs],
        "scores": scores[:num_pairs],
        "predicate_scores": by_predicate[rows][:num_pairs, :-1],
        "object_labels": objects.pred_classes[:num_objects],
        "object_scores": objects.scores[:num_objects],
        "object_boxes": objects.pred_boxes.tensor[:num_objects],
    }


def _score_in_chunks(
    head: RelationHead, context: Context, image: Detections, pairs: Tensor, columns: Tensor
) -> Tensor:
    """Gives these (K + 1,) columns of the scores of (P, 2) pairs, a chunk in each step."""
    count = pairs.shape[0]
    num_chunks = (count + head.pairs_per_chunk - 1) // head.pairs_per_chunk
    # The chunks have to be of one size, so the last pair fills up the last of them.
    size = (count + num_chunks - 1) // num_chunks

    def score_chunk(index: Tensor) -> Tensor:
        chunk = pairs[(index * size + torch.arange(size)).clamp(max=count - 1)]
        predictions = _predictions(head, context, image, chunk)
        return head.scorings.score(predictions, head.scoring, head.strength)[:, columns]

    return collect(num_chunks, score_chunk).flatten(0, 1)[:count]


def _predictions(
    head: RelationHead, context: Context, image: Detections, pairs: Tensor
) -> PairPredictions:
    """Does as `ImagePairs.predictions` for one chunk."""
    predictor, scored = head.predictor, cache(partial(head.score, context, [image], [pairs]))
    unions: Any = head.union_features
    batch = PairBatch.from_rows(pairs, lambda: unions([image], [pairs]))

    def fuse(of_context: Tensor, of_frequency: Tensor) -> Tensor:
        visual = scored().visual_logits
        assert visual is not None
        return predictor.fuse_branches(visual, of_context, of_frequency)

    branch_logits = cache(partial(predictor.score_branch, context, batch))
    fusion = None if predictor.sums_branches else fuse
    return PairPredictions(lambda: scored().logits, branch_logits, fusion, head.is_multi_label)


def _rank_rivals(
    head: RelationHead, pairs: Tensor, predicate_scores: Tensor, objects: Instances
) -> tuple[Tensor, Tensor, Tensor]:
    """Does as `rank_with_graph_constraint` with relation NMS, for (P, K) scores."""
    boxes, labels = objects.pred_boxes.tensor, objects.pred_classes
    settings, indices = head.nms_settings, torch.arange(boxes.shape[0])
    overlap = head.convention.iou(boxes[:, None], boxes) >= settings.threshold
    are_twins = ((labels[:, None] == labels) & overlap) | (indices[:, None] == indices)
    rows = (pairs[:, 0] * boxes.shape[0] + pairs[:, 1]).argsort()  # Ties keep this order.
    predicates, scores = assign_predicates(pairs[rows], predicate_scores[rows], are_twins)
    of_subject, of_object = objects.scores[pairs[rows]].unbind(dim=1)
    scores = scores * of_subject * (of_subject if settings.as_published else of_object)
    scores, order = scores.sort(descending=True)
    return rows[order], predicates[order], scores


def assign_predicates(pairs: Tensor, scores: Tensor, are_twins: Tensor) -> tuple[Tensor, Tensor]:
    """Does as `Rivalry.assign`, but settles in each round all pairs that no open rival beats.

    Claims only ever fall, so those pairs would have been settled before their rivals anyway.

    Args:
        pairs: (P, 2), sorted by subject and then by object.
        scores: (P, K) of the predicates.
        are_twins: (N, N).

    Returns:
        The (P,) predicates, and their (P,) scores.
    """
    count, twins = are_twins.shape[0], are_twins.float()
    cells, columns = pairs[:, 0] * count + pairs[:, 1], torch.arange(scores.shape[1])

    def on_grid(rows: Tensor) -> Tensor:
        """Arranges (P, D) rows as (N, N, D), by subject and object."""
        blank = torch.zeros(count * count, rows.shape[1])
        return blank.scatter(0, cells[:, None].expand_as(rows), rows).view(count, count, -1)

    def settle(_: Tensor, left: Tensor, predicates: Tensor, settled: Tensor) -> Sequence[Tensor]:
        claims, claimed = left.max(dim=1)
        strengths = (pairs.shape[0] - claims.argsort(descending=True).argsort()).float()
        by_subject = (twins[:, :, None] * on_grid(strengths[:, None])[:, :, 0]).amax(dim=1)
        strongest = (by_subject[:, None] * twins).amax(dim=2).flatten()[cells]
        wins = (strengths == strongest) & (claims > 0)
        taken = on_grid((wins[:, None] & (claimed[:, None] == columns)).float())
        closed = (twins @ (twins @ taken).flatten(1)).view(count * count, -1)[cells] > 0
        left = left.masked_fill(closed | wins[:, None], 0)
        return left, torch.where(wins, claimed, predicates), torch.where(wins, claims, settled)

    start = scores, scores.argmax(dim=1), torch.zeros_like(scores[:, 0])
    _, predicates, settled = repeat(
        pairs.shape[0], settle, *start, goes_on=lambda left, *_: left.max() > 0
    )
    return predicates, settled
