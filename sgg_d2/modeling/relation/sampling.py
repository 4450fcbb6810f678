"""Samples the pairs of objects that an image is trained on, and gives them their labels.

In shapes an image has N objects, G annotated objects and M annotated pairs. P pairs are sampled,
and there are K predicates.
"""

from dataclasses import dataclass

import torch
from detectron2.structures import Instances
from torch import Tensor

from sgg_d2.errors import InputError
from sgg_d2.layers.boxes import ContinuousBoxes, overlapping
from sgg_d2.structures.instances import Detections, Relations


@dataclass(eq=False)
class SampledPairs:
    """The pairs of one image that a training step uses.

    Attributes:
        pairs: (P, 2) subject and object, foreground first.
        labels: (P,) predicates, with K for background.
        related: (N, N) symmetric: whether two objects have a relation, sampled or not.
        num_annotated: how many of the pairs are foreground.
        stands_for: (num_annotated, 2) the annotated objects that the foreground pairs stand for.
            None means the same positions.
    """

    pairs: Tensor
    labels: Tensor
    related: Tensor
    num_annotated: int
    stands_for: Tensor | None = None

    def all_labels(self, relations: Relations, num_predicates: int) -> Tensor:
        """Returns (P, K) whether the image's annotated `relations` give a pair each predicate."""
        ends = self.pairs[: self.num_annotated] if self.stands_for is None else self.stands_for
        rows, matches = (ends[:, None] == relations.pairs).all(dim=2).nonzero(as_tuple=True)
        is_true = self.pairs.new_zeros((len(self.pairs), num_predicates), dtype=torch.bool)
        is_true[rows, relations.predicates[matches]] = True
        return is_true


@dataclass(frozen=True)
class PairSampler:
    """Takes annotated pairs up to a cap, then fills *all* the room left with background pairs.

    Attributes:
        num_predicates: K, which is also the label of background.
        pairs_per_image: the most pairs that an image gives.
        positive_fraction: the most annotated pairs, as a share of `pairs_per_image`.
        pairs_per_relation: in SGDet, the most pairs of detections that stand for one relation.
        overlapping_only: whether to sample only the pairs that `overlapping` keeps.
    """

    num_predicates: int
    pairs_per_image: int = 1024
    positive_fraction: float = 0.25
    pairs_per_relation: int = 4
    overlapping_only: bool = False

    def sample(
        self, image: Detections, target: Instances, convention: ContinuousBoxes, num_classes: int
    ) -> tuple[Tensor, SampledPairs]:
        """Matches the objects of one image to its annotations, and samples pairs of them.

        Args:
            image: the annotated objects in their order, or detections with `proposal_boxes`.
            target: the annotations, with `gt_boxes`, `gt_classes` and `relations`.
            convention: how overlaps are measured.
            num_classes: the label of a detection that matches nothing.

        Returns:
            The (N,) target labels of the objects, and the pairs to train on.
        """
        if not target.has("relations"):
            raise InputError("the training data has no relations; load it with SceneGraphMapper")
        # A subclass that was written without this option need not take the argument.
        boxes = [image.boxes] if self.overlapping_only else []
        if image.proposal_boxes is None:
            return target.gt_classes, self.sample_given(target.relations, *boxes)
        annotated = target.gt_boxes.tensor[:, None]
        labels, quality = match_detections(
            convention.iou(annotated, image.proposal_boxes),
            convention.iou(annotated, image.boxes),
            target.gt_classes,
            background=num_classes,
        )
        return labels, self.sample_detected(target.relations, quality, labels < num_classes, *boxes)

    def sample_given(self, relations: Relations, boxes: Tensor | None = None) -> SampledPairs:
        """Samples pairs of objects that are the annotated ones, as in PredCls and SGCls.

        With their (N, 4) `boxes`, pairs have to overlap.
        """
        pairs, predicates = draw_one_predicate_per_pair(relations)
        annotated = pairs.new_zeros((len(relations), len(relations)), dtype=torch.bool)
        annotated[pairs[:, 0], pairs[:, 1]] = True
        return self._fill(pairs, pairs, predicates, ~annotated, annotated, boxes)

    def sample_detected(
        self,
        relations: Relations,
        match_quality: Tensor,
        is_object: Tensor,
        boxes: Tensor | None = None,
    ) -> SampledPairs:
        """Samples pairs of N detections, several of which may match one annotated object.

        Args:
            relations: the annotated relations among the G objects.
            match_quality: (G, N) IoU where a detection matches an annotated object, otherwise 0.
            is_object: (N,) whether a detection's assigned label is not background.
            boxes: (N, 4), if pairs have to overlap.
        """
        pairs, predicates = draw_one_predicate_per_pair(relations)
        num_detections = len(is_object)
        # (M, N, N): how well each pair of detections stands for each relation.
        weights = match_quality[pairs[:, 0], :, None] * match_quality[pairs[:, 1], None, :]
        annotated = (weights > 0).any(dim=0)
        weights.diagonal(dim1=1, dim2=2).zero_()

        # The largest of weight / Exp(1) are a weighted draw without replacement.
        keys = weights.flatten(1)
        keys = keys / torch.empty_like(keys).exponential_().clamp(min=1e-30)
        best = keys.topk(min(self.pairs_per_relation, keys.shape[1]), dim=1)
        relation, rank = best.values.nonzero(as_tuple=True)
        drawn = best.indices[relation, rank]
        foreground = torch.stack([drawn // num_detections, drawn % num_detections], dim=1)
        background = is_object[:, None] & is_object & ~annotated
        return self._fill(
            foreground, pairs[relation], predicates[relation], background, annotated, boxes
        )

    def _fill(
        self,
        foreground: Tensor,
        stands_for: Tensor,
        predicates: Tensor,
        is_background: Tensor,
        related: Tensor,
        boxes: Tensor | None,
    ) -> SampledPairs:
        if boxes is not None:
            candidates = torch.ones_like(related).fill_diagonal_(False).nonzero()
            is_listed = torch.zeros_like(related)
            is_listed[overlapping(boxes, candidates).unbind(dim=1)] = True
            is_kept, is_background = is_listed[foreground.unbind(dim=1)], is_background & is_listed
            foreground, predicates = foreground[is_kept], predicates[is_kept]
            stands_for = stands_for[is_kept]
        kept = torch.randperm(len(foreground))[: int(self.pairs_per_image * self.positive_fraction)]
        background = is_background.fill_diagonal_(False).nonzero()
        background = background[torch.randperm(len(background))[: self.pairs_per_image - len(kept)]]
        no_relation = predicates.new_full((len(background),), self.num_predicates)
        return SampledPairs(
            pairs=torch.cat([foreground[kept], background]),
            labels=torch.cat([predicates[kept], no_relation]),
            related=related | related.T,
            num_annotated=len(kept),
            stands_for=stands_for[kept],
        )


def draw_one_predicate_per_pair(relations: Relations) -> tuple[Tensor, Tensor]:
    """Returns the (M, 2) distinct pairs, and (M,) one uniform draw from each pair's predicates."""
    # A predicate that is annotated twice on a pair counts once.
    rows = torch.cat([relations.pairs, relations.predicates[:, None]], dim=1).unique(dim=0)
    pairs, counts = rows[:, :2].unique_consecutive(dim=0, return_counts=True)
    offsets = (torch.rand(len(counts), device=rows.device) * counts).long()
    return pairs, rows[counts.cumsum(0) - counts + offsets, 2]


def match_detections(
    proposal_iou: Tensor, box_iou: Tensor, gt_labels: Tensor, background: int
) -> tuple[Tensor, Tensor]:
    """Gives N detections their training labels, and matches them to G annotated objects.

    As published, the label goes by the proposal and the match by the regressed box.

    Args:
        proposal_iou: (G, N) between the annotated boxes and the detections' proposals.
        box_iou: (G, N) between the annotated boxes and the detections' regressed boxes.
        gt_labels: (G,) the annotated classes.
        background: the label of a detection whose proposal has no IoU of at least 0.5.

    Returns:
        (N,) assigned labels, and (G, N) IoU where label and box both match, otherwise 0.
    """
    labels = gt_labels.new_full(box_iou.shape[1:], background)
    if len(gt_labels):
        best_iou, best = proposal_iou.max(dim=0)
        labels = torch.where(best_iou >= 0.5, gt_labels[best], labels)
    return labels, box_iou * ((gt_labels[:, None] == labels) & (box_iou > 0.5))
