"""Defines `ScoredImage`, which pairs an image's annotations with a model's scores for it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sgg_d2.structures.relation_nms import Rivalry


@dataclass(eq=False)
class ScoredImage:
    """An image's G annotated objects and M relations, and its N predicted objects and P pairs.

    Attributes:
        gt_boxes, gt_labels: (G, 4) corners and (G,) class indices of the annotated objects.
        gt_relations: (M, 3) subject position, object position and predicate index.
        boxes, labels, scores: (N, 4), (N,) and (N,) for the predicted objects. If the boxes were
            given, they are in the order of the annotations.
        pairs: (P, 2) subject and object positions among the predicted objects.
        predicate_scores: for each scoring's name, (P, K + 1) scores of the K predicates and,
            last, of the background.
        overlaps: (N, G) whether two boxes are close enough to match; None if boxes were given.
        rivalry: that of the predicted objects, if the model ranks with relation NMS.
        scores_given: whether the labels were given and `scores` rank all the same, as VTransE's do.
    """

    gt_boxes: np.ndarray
    gt_labels: np.ndarray
    gt_relations: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    pairs: np.ndarray
    predicate_scores: dict[str, np.ndarray] = field(default_factory=dict)
    overlaps: np.ndarray | None = None
    rivalry: Rivalry | None = None
    scores_given: bool = False

    def as_metric_input(self, predicate_scores: np.ndarray) -> dict[str, Any]:
        """Returns the arguments of `SceneGraphRecall.update` for (P, K + 1) predicate scores."""
        return {
            "gt_boxes": self.gt_boxes,
            "gt_labels": self.gt_labels,
            "gt_relations": self.gt_relations,
            "pred_boxes": self.boxes,
            "pred_labels": self.labels,
            "pred_scores": self.scores,
            "pred_pairs": self.pairs,
            "pred_predicate_scores": predicate_scores[:, :-1],
            **({"rivalry": self.rivalry} if self.rivalry else {}),
            **({"ranking_scores": self.scores} if self.scores_given else {}),
        }
