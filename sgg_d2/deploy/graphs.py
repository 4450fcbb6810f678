"""The two graphs that a file can have: the whole model, and its part after resizing and detection.

In shapes there are N objects, P pairs and K predicates. docs/deploying.md lists the tensors, and
`onnx_export` the metadata. N may be 0 or 1, and P is then 0. Otherwise P is N(N - 1), or fewer for
FREQ and with OVERLAPPING_PAIRS_ONLY. The first 20 rows are what `predict --top-k 20` lists, and the
built-in model's short graph is no part of the file.

The graphs have only standard operators, among them Loop, NonMaxSuppression, RoiAlign and arithmetic
in float64. Relation NMS takes memory that grows with the cube of N.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.deploy.detection import OwlFinder, detect, propose, run_box_head
from sgg_d2.deploy.resizing import ResizeRule, resize_photo, size_of
from sgg_d2.deploy.traceable import OUTPUTS
from sgg_d2.deploy.tracing import Shape, at_least_one
from sgg_d2.deploy.triplets import relate
from sgg_d2.modeling.relation.head import RelationHead
from sgg_d2.structures import Task, Vocabulary
from sgg_d2.structures.instances import Detections
from sgg_d2.structures.vocabulary import fold


class GivenBoxesGraph(nn.Module):
    """Relates given boxes in an image that is resized already.

    Args:
        predictor: has the model, and any predicates that were chosen.
        classes: the names that labels index, if the model takes any. The default is its own.

    Attributes:
        vocabulary: the names that the graph's labels and predicates index.
        built_with: the model's own names.
        inputs, outputs: the names of its tensors, in order.
    """

    outputs: Sequence[str] = OUTPUTS

    def __init__(self, predictor: SceneGraphPredictor, classes: Sequence[str] = ()) -> None:
        super().__init__()
        self.model, choice = predictor.model, predictor.chosen_predicates
        self.channel_order = predictor.cfg.INPUT.FORMAT
        self.vocabulary = Vocabulary(
            tuple(classes or predictor.vocabulary.classes), predictor.vocabulary.predicates
        )
        self.inputs = ["image", "boxes", *["labels"] * predictor.task.labels_given]
        self.built_with = predictor._model_names
        self.head, scored = self.model.roi_heads.relation, self.built_with.predicates
        meanings = choice.meanings if choice else scored
        if self.head.predictor.takes_vocabulary and (classes or choice):
            scored = meanings if predictor.scoring == "biased" else scored
            self.head = _renamed(predictor, Vocabulary(self.vocabulary.classes, scored))
        self.columns = _positions(meanings, scored)

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each tensor that a file may have, with a word for each size that varies."""
        return {
            "photo": ("height", "width", 3),
            "image": (3, "height", "width"),
            **dict.fromkeys(("boxes", "object_boxes"), ("objects", 4)),
            **dict.fromkeys(("labels", "object_labels", "object_scores"), ("objects",)),
            "relations": ("pairs", 3),
            "scores": ("pairs",),
            "predicate_scores": ("pairs", len(self.columns)),
        }

    def forward(
        self, image: Tensor, boxes: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Gives the `outputs` for (3, H, W) pixels, (N, 4) boxes in them and any (N,) labels."""
        size: Any = tuple(image.shape[1:])
        objects = self._describe(self._maps(image), size, boxes, labels)
        found = relate(self.head, objects, boxes.shape[0], self.columns)
        return tuple(found[name] for name in self.outputs)

    def _maps(self, image: Tensor) -> dict[str, Tensor]:
        """Runs the backbone on (3, H, W) pixels. The exporter drops it if no map is read."""
        model, (_, height, width) = self.model, image.shape
        pixels = (image - model.pixel_mean) / model.pixel_std
        if (step := model.backbone.size_divisibility) > 1:
            right, below = ((step - side % step) % step for side in (width, height))
            pixels = F.pad(pixels, (0, right, 0, below))
        return model.backbone(pixels[None])

    def _describe(
        self, maps: dict[str, Tensor], size: tuple[int, int], boxes: Tensor, labels: Tensor | None
    ) -> Detections:
        """Does as `RelationHeads.describe`, and has a box classifier label the boxes."""
        heads, objects = self.model.roi_heads, Detections(size, maps, at_least_one(boxes))
        if labels is not None:
            objects.given_labels = at_least_one(labels)
        elif classifier := heads.box_classifier:
            pooled = classifier.pool(maps, objects.boxes)
            objects.class_logits = classifier(pooled, objects.boxes, size)
        elif heads.box_head is not None:
            objects.class_logits, _ = run_box_head(heads, maps, objects.boxes)
        return objects


class WholeGraph(GivenBoxesGraph):
    """Gives the scene graph of a photograph, with boxes in its pixels.

    The objects are found by the predictor's separate detector, or by an SGDet model itself.
    Otherwise they are inputs.

    Args:
        predictor, classes: see `GivenBoxesGraph`. A separate detector has its classes already.
        resizing: that of the predictor's config.
    """

    outputs = (*OUTPUTS, "object_boxes")
    class_of_name: Tensor

    def __init__(
        self, predictor: SceneGraphPredictor, resizing: ResizeRule, classes: Sequence[str] = ()
    ) -> None:
        finder, matcher, labels = predictor.load_detector(), predictor.given.labels, []
        if finder and predictor.task is not Task.SGCLS:
            names = [matcher.renamed(name) for name in finder.classes]
            classes = list(dict.fromkeys(names)) if matcher.takes_any_label else ()
            labels = _positions(names, classes or predictor.vocabulary.classes)
        super().__init__(predictor, classes)
        self.resizing, self.task = resizing, predictor.task
        self.finder = None
        if finder:
            detector: Any = finder.detector
            self.finder = OwlFinder(detector, finder.classes, predictor.cfg.PREDICT.MAX_BOXES)
            self.register_buffer("class_of_name", torch.tensor(labels, dtype=torch.int64))
        takes_boxes = self.task.boxes_given and not finder
        self.inputs = ["photo", *self.inputs[1:] * takes_boxes]

    def forward(
        self, photo: Tensor, boxes: Tensor | None = None, labels: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Gives the `outputs` for (H, W, 3) 8-bit RGB, with any (N, 4) boxes and (N,) labels."""
        old, box_scores = size_of(photo), None
        new = self.resizing.size_for(old)
        size: Any = new[0], new[1]
        pixels = resize_photo(photo, new, self.resizing.filter).permute(2, 0, 1).float()
        maps = self._maps(pixels.flip(0) if self.channel_order == "BGR" else pixels)
        if self.finder is not None:
            boxes, names, box_scores = self.finder(photo)
            labels = None if self.task is Task.SGCLS else self.class_of_name[names]

        if boxes is None:
            proposals = propose(self.model.proposal_generator, maps, size)
            objects, count = detect(self.model.roi_heads, maps, proposals, size)
        else:
            objects = self._describe(maps, size, boxes * _scale(old, new), labels)
            count = boxes.shape[0]
        if box_scores is not None:
            objects.scores = at_least_one(box_scores)
        found = relate(self.head, objects, count, self.columns)
        if box_scores is not None and labels is not None:
            found["object_scores"] = box_scores
        # Given boxes come back exactly, which scaling them twice would not do.
        scaled = found["object_boxes"] * _scale(new, old)
        found["object_boxes"] = scaled if boxes is None else boxes.clone()
        return tuple(found[name] for name in self.outputs)


def _scale(old: Tensor, new: Tensor) -> Tensor:
    """Gives the (4,) factors that move corners from an image of one size to one of another."""
    return (new.double() / old.double()).float().flip(0).repeat(2)


def _positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Finds each name among others: as it is spelt, or else whatever its case and spacing."""
    loose = {fold(name): index for index, name in reversed(list(enumerate(among)))}
    exact = {name: index for index, name in enumerate(among)}
    return [exact.get(name, loose[fold(name)]) for name in names]


def _renamed(predictor: SceneGraphPredictor, names: Vocabulary) -> RelationHead:
    """Copies the head of a model that takes any names, and makes these the copy's own."""
    cfg, original = predictor.cfg.clone(), predictor.model.roi_heads.relation
    cfg.defrost()
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(names.classes)
    cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = len(names.predicates)
    head = deepcopy(original)
    head.predictor = type(original.predictor)(cfg).eval()
    head.predictor.load_renamed(original.predictor.state_dict(), names)
    head.num_classes = len(names.classes)
    return head
