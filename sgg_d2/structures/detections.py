"""The objects that a detector, or the caller, hands to the relation head."""

from dataclasses import dataclass

from torch import Tensor

from sgg_d2.structures.vocabulary import Vocabulary


@dataclass(eq=False)
class Detections:
    """The N objects of one image, found or given, in pixels of the resized image.

    Attributes:
        image_size: height and width, without padding.
        feature_maps: (1, channels, H, W) for each backbone output that the relation head reads.
        boxes: (N, 4) where features are pooled.
        given_labels: (N,) if the model is told them, as in PredCls.
        class_logits: (N, C + 1) from the box head, if there is one and labels are not given.
        class_boxes: (N, C, 4) the box that each class would have, if the boxes were found.
        proposal_boxes: (N, 4) the boxes before regression, if the boxes were found.
        classes: (N,) the classes that the detector found them as, if it did.
        scores: (N,) how sure another detector is of each box and its label, from 0 to 1. Triplet
            scores are multiplied by them.
        vocabulary: the names that the labels index and the predicates to score, where they are
            not the ones that the model was built with. Without predicates, its own are scored.
    """

    image_size: tuple[int, int]
    feature_maps: dict[str, Tensor]
    boxes: Tensor
    given_labels: Tensor | None = None
    class_logits: Tensor | None = None
    class_boxes: Tensor | None = None
    proposal_boxes: Tensor | None = None
    classes: Tensor | None = None
    scores: Tensor | None = None
    vocabulary: Vocabulary | None = None

    def __len__(self) -> int:
        return len(self.boxes)
