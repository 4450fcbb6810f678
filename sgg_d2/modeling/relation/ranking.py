"""Labels the objects of one image, scores their pairs in chunks, and ranks the triplets."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.logger import log_first_n
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias import FittedScoring, PairPredictions, Scorings
from sgg_d2.errors import InputError
from sgg_d2.layers.boxes import ContinuousBoxes, enclosures, lexical_order
from sgg_d2.layers.nms import assign_labels
from sgg_d2.modeling.predictors import Context, PairBatch, PairScores, RelationPredictor
from sgg_d2.structures.instances import (
    CallOptions,
    Detections,
    Relations,
    download,
    host_copy,
    upload,
)
from sgg_d2.structures.relation_nms import Rivalry


def label_objects(
    image: Detections,
    context: Context,
    rows: slice,
    convention: ContinuousBoxes,
    late_nms_threshold: float,
    scores_given: bool = False,
) -> Instances:
    """Gives the objects of one image their final labels, boxes and scores.

    Args:
        image: the detections. Given labels stand, with a score of 1.
        context: the predictor's encoding of a batch, in which the image has these `rows`.
        convention, late_nms_threshold: see `assign_labels`.
        scores_given: give an object whose label is given the probability of its likeliest class.

    Returns:
        `Instances` with `pred_boxes`, `pred_classes` and `scores`.
    """
    logits = context.object_logits[rows]
    indices = torch.arange(len(image), device=logits.device)
    labels, boxes = image.given_labels, image.boxes
    if labels is not None and scores_given:
        scores = logits.float().softmax(dim=1)[:, :-1].amax(dim=1)
    elif labels is not None:
        scores = boxes.new_ones(len(image))
    else:
        labels = context.labels[rows]
        if not context.labels_are_final:
            labels = assign_labels(logits, image.class_boxes, convention, late_nms_threshold)
        scores = logits.float().softmax(dim=1)[indices, labels]
    if image.scores is not None:
        scores = scores * image.scores
    if image.class_boxes is not None:
        boxes = image.class_boxes[indices, labels]
    return Instances(
        image.image_size, pred_boxes=Boxes(boxes.clone()), pred_classes=labels, scores=scores
    )


def all_pairs(num_objects: int, device: torch.device) -> Tensor:
    """Lists the (N(N - 1), 2) ordered pairs of N distinct objects."""
    # By arithmetic, since a mask would make the host wait for a GPU to count.
    subjects = torch.arange(num_objects, device=device)[:, None]
    others = subjects[:-1].T
    objects = others + (others >= subjects)
    return torch.stack([subjects.expand_as(objects), objects], dim=2).flatten(0, 1)


def given_pairs(image: Detections) -> Tensor | None:
    """Lists the (P, 2) distinct pairs that an image's options name, or gives None if they don't."""
    if image.options is None or image.options.pairs is None:
        return None
    pairs = torch.as_tensor(image.options.pairs, dtype=torch.int64).cpu()
    if pairs.numel() == 0:
        return upload(pairs.reshape(0, 2), image.boxes.device)
    if pairs.shape[1:] != (2,) or pairs.min() < 0 or pairs.max() >= len(image):
        raise InputError(f"each given pair must be two positions among the {len(image)} objects")
    return upload(pairs.unique(dim=0), image.boxes.device)


def in_sharing_order(boxes: Tensor, pairs: Tensor) -> Tensor:
    """Sorts (P, 2) pairs of (N, 4) boxes so that those with one enclosing box are neighbours.

    Such pairs share the visual part of their union feature if they are in the same chunk.
    """
    return pairs[lexical_order(enclosures(*boxes[pairs].unbind(dim=1)))]


@dataclass(eq=False)
class ImagePairs:
    """Scores any pairs of one image, at most `chunk_size` at a time so that memory is bounded.

    Its methods take pairs as (P, 2) indices of subject and object within the image.

    Attributes:
        context: the `predictor`'s encoding of a batch, in which `image` starts at `first_row`.
        union_features: computes (P, D) for any pairs.
        prior_logits: computes the (P, K + 1) logits that the predictor's are added to, if any.
        positions: (N, N) `PairBatch.positions` of every pair, if the predictor passes messages.
        is_multi_label: whether several predicates of a pair can be likely at once.
    """

    image: Detections
    predictor: RelationPredictor
    context: Context
    first_row: int
    union_features: Callable[[Tensor], Tensor]
    prior_logits: Callable[[Tensor], Tensor] | None
    chunk_size: int
    positions: Tensor | None = None
    is_multi_label: bool = False

    def in_sharing_order(self, pairs: Tensor) -> Tensor:
        """Sorts pairs so that those which can share work fall into the same chunk."""
        return in_sharing_order(self.image.boxes, pairs)

    def unions_of(self, pairs: Tensor) -> Tensor:
        """Computes the (P, D) union features."""
        return torch.cat([self.union_features(chunk) for chunk in pairs.split(self.chunk_size)])

    def predictions(self, pairs: Tensor) -> PairPredictions:
        """Returns what the model says of the pairs, which is computed when a scoring asks."""
        chunks = pairs.split(self.chunk_size)
        return self._predictions(chunks, [partial(self.union_features, x) for x in chunks])

    def predictions_from(self, pairs: Tensor, unions: Tensor, rows: Tensor) -> PairPredictions:
        """Does as `predictions`, with these (P,) `rows` of (U, D) ready-made union features."""
        look_ups = [partial(unions.index_select, 0, x) for x in rows.split(self.chunk_size)]
        return self._predictions(pairs.split(self.chunk_size), look_ups)

    def _predictions(
        self, chunks: Sequence[Tensor], unions: Sequence[Callable[[], Tensor]]
    ) -> PairPredictions:
        batches = list(map(self._batch, chunks, unions))

        @cache
        def scored() -> list[PairScores]:
            # The features are wide, and only training reads them.
            parts = (self.predictor.score(self.context, batch) for batch in batches)
            return [PairScores(x.logits, x.logits[:, :0], {}, x.visual_logits) for x in parts]

        def logits() -> Tensor:
            joined = torch.cat([part.logits.float() for part in scored()])
            if self.prior_logits is None:
                return joined
            return joined + torch.cat([self.prior_logits(chunk) for chunk in chunks])

        def branch_logits(branch: str, averaged: bool) -> Tensor:
            score = partial(self.predictor.score_branch, self.context)
            return torch.cat([score(batch, branch, averaged) for batch in batches])

        def fuse(context: Tensor, frequency: Tensor) -> Tensor:
            visual = torch.cat([x.visual_logits for x in scored() if x.visual_logits is not None])
            return self.predictor.fuse_branches(visual, context, frequency)

        fusion = None if self.predictor.sums_branches else fuse
        return PairPredictions(logits, cache(branch_logits), fusion, self.is_multi_label)

    def _batch(self, pairs: Tensor, unions: Callable[[], Tensor]) -> PairBatch:
        positions = None if self.positions is None else self.positions[pairs.unbind(dim=1)]
        return PairBatch.from_rows(pairs + self.first_row, unions, positions)


def completed_options(
    image: Detections, defaults: CallOptions, scorings: Scorings, has_started: Tensor
) -> CallOptions:
    """Checks the options that came with an image, and fills in the model's defaults.

    Args:
        scorings: all that the model offers.
        has_started: whether the model's training has begun.
    """
    asked = image.options or CallOptions()
    scoring = asked.scoring or defaults.scoring or "biased"
    others = defaults.other_scorings if asked.other_scorings is None else asked.other_scorings
    strength = asked.strength
    if strength is None and scoring == defaults.scoring:
        strength = defaults.strength
    for name in filter(None, (asked.scoring, *(asked.other_scorings or ()))):
        scorings.check(name)
    if not scorings[scoring].is_ready:
        # Our commands refuse this on loading, but detectron2's predictor gives no such chance.
        if not (host_copy(has_started) and isinstance(scorings[scoring], FittedScoring)):
            message = f"The relation head was not trained for {scoring!r} scoring, or at all."
            log_first_n(logging.WARNING, message, name=__name__)
        scoring, strength, others = "biased", None, None

    if image.vocabulary and image.vocabulary.predicates:
        if scoring != "biased":
            raise InputError(f"{scoring!r} scoring knows only the model's own predicates")
        others = ()
    return CallOptions(
        scoring,
        strength,
        scorings.ready if others is None else (scoring, *others),
        screen=defaults.screen if asked.screen is None else asked.screen,
        relation_nms=defaults.relation_nms if asked.relation_nms is None else asked.relation_nms,
        pairs=asked.pairs,
    )


def rank_pairs(
    scorer: ImagePairs,
    pairs: Tensor,
    object_scores: Tensor,
    scorings: Scorings,
    options: CallOptions,
    rivalry: Rivalry | None = None,
) -> Relations:
    """Scores (P, 2) pairs, or those that pass the screen, and ranks them.

    Pairs that the options have given all pass, and are scored as being related.

    Args:
        object_scores: (N,).
        scorings: all that the model offers.
        options: from `completed_options`. They say which of those are computed, and which ranks.
        rivalry: that of the N objects, to rank with relation NMS.
    """
    scoring, screen = options.scoring or "biased", options.screen
    are_given = options.pairs is not None

    def scores_under(name: str, predictions: PairPredictions) -> Tensor:
        strength = options.strength if name == scoring else None
        scores = scorings.score(predictions, name, strength)
        return without_background(scores) if are_given else scores

    is_crowded = screen and not are_given and 0 < screen.num_pairs < len(pairs)
    if is_crowded and _gains_from_screen(scorer.predictor, scorings, scoring):
        pairs, predictions = screen(scorer, pairs, object_scores, partial(scores_under, scoring))
    else:
        pairs = scorer.in_sharing_order(pairs)
        predictions = scorer.predictions(pairs)
    by_name = {name: scores_under(name, predictions) for name in options.other_scorings or ()}
    rows, predicates, best = rank_with_graph_constraint(
        pairs, by_name[scoring], object_scores, rivalry
    )
    by_name = {name: scores[rows] for name, scores in by_name.items()}
    names = scorer.image.vocabulary
    return Relations(len(object_scores), pairs[rows], predicates, best, by_name, names, rivalry)


def without_background(scores: Tensor) -> Tensor:
    """Scales (P, K + 1) scores so that a pair's K predicates sum to 1, and its background is 0.

    The predicates get equal shares if all score 0, as FREQ's do for labels that it never saw.
    """
    predicates = scores[:, :-1]
    predicates = torch.where(predicates.any(dim=1, keepdim=True), predicates, 1.0)
    return F.pad(predicates / predicates.abs().sum(dim=1, keepdim=True), (0, 1))


def _gains_from_screen(predictor: RelationPredictor, scorings: Scorings, scoring: str) -> bool:
    """Says whether leaving pairs out saves union features, and leaves the rest unchanged."""
    if predictor.passes_messages:
        return False
    method, _ = scorings.resolve(scoring)
    unions_cancel = scorings[method].needs_branches and predictor.sums_branches
    return predictor.reads_pixels and predictor.reads_unions and not unions_cancel


def rank_with_graph_constraint(
    pairs: Tensor, predicate_scores: Tensor, object_scores: Tensor, rivalry: Rivalry | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Ranks one triplet for each pair, with its best predicate.

    A triplet's score is the product of its predicate's and its two objects'.

    Args:
        pairs: (P, 2) subject and object.
        predicate_scores: (P, K + 1), with background last.
        object_scores: (N,).
        rivalry: lets relation NMS choose each pair's predicate instead.

    Returns:
        For the P triplets, best first, the (P,) rows in `pairs`, predicates and scores.
    """
    if rivalry:
        return _rank_rivals(pairs, predicate_scores, object_scores, rivalry)
    best, predicates = predicate_scores[:, :-1].max(dim=1)
    scores = best * object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]
    scores, rows = scores.sort(descending=True, stable=True)
    return rows, predicates[rows], scores


def _rank_rivals(
    pairs: Tensor, predicate_scores: Tensor, object_scores: Tensor, rivalry: Rivalry
) -> tuple[Tensor, Tensor, Tensor]:
    """Ranks with relation NMS. That settles one pair after another, so it is done on the CPU."""
    scores_on_device = (x.detach().float() for x in (predicate_scores[:, :-1], object_scores))
    ends, *arrays = (x.numpy() for x in download([pairs, *scores_on_device]))
    predicates, scores = rivalry.triplets(ends, *arrays)
    # The pairs that are left no predicate all tie at 0, and must come in the metric's order.
    order = np.lexsort((ends[:, 1], ends[:, 0], -scores))
    tensor = torch.as_tensor
    return upload((tensor(order), tensor(predicates[order]), tensor(scores[order])), pairs.device)


def rank_without_graph_constraint(
    pairs: Tensor,
    predicate_scores: Tensor,
    object_scores: Tensor,
    predicates_per_pair: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Ranks all P * K triplets, or those of each pair's best `predicates_per_pair` predicates.

    The other arguments and the results are as in `rank_with_graph_constraint`.
    """
    candidates = object_scores[pairs].prod(dim=1, keepdim=True) * predicate_scores[:, :-1]
    scores, order = candidates.flatten().sort(descending=True, stable=True)
    num_predicates = candidates.shape[1]
    if predicates_per_pair is not None and predicates_per_pair < num_predicates:
        places = predicate_scores[:, :-1].argsort(dim=1, descending=True, stable=True).argsort(1)
        is_kept = places.flatten()[order] < predicates_per_pair
        scores, order = scores[is_kept], order[is_kept]
    return torch.div(order, num_predicates, rounding_mode="floor"), order % num_predicates, scores
