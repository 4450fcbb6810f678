"""What a model said about an annotated image."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class ScoredImage:
    """G annotated objects with M relations, and N predicted objects with P pairs.

    Attributes:
        gt_boxes, gt_labels: (G, 4) and (G,).
        gt_relations: (M, 3) subject, object and predicate.
        boxes, labels, scores: (N, 4), (N,) and (N,). Given objects are numbered as annotated.
        pairs: (P, 2).
        predicate_scores: (P, K + 1) with background last, under the name of each scoring.
        overlaps: (N, G) whether two boxes are close enough to match; None if boxes were given.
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

    def as_metric_input(self, predicate_scores: np.ndarray) -> dict[str, np.ndarray]:
        """The arguments of `SceneGraphRecall.update` for (P, K + 1) scores."""
        return {
            "gt_boxes": self.gt_boxes,
            "gt_labels": self.gt_labels,
            "gt_relations": self.gt_relations,
            "pred_boxes": self.boxes,
            "pred_labels": self.labels,
            "pred_scores": self.scores,
            "pred_pairs": self.pairs,
            "pred_predicate_scores": predicate_scores[:, :-1],
        }
