"""`RelationHeads`: a frozen box head that hands its objects to the relation head."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from sgg_d2.config.conflicts import SIGMOID_REFUSAL
from sgg_d2.errors import EmptyStartWarning, InputError
from sgg_d2.layers.blocks import freeze
from sgg_d2.layers.boxes import build_box_convention
from sgg_d2.layers.nms import OnePerProposalFilter, build_detection_filter
from sgg_d2.layers.pooling import gathering
from sgg_d2.modeling.box_classifier import BoxClassifier
from sgg_d2.modeling.relation.head import RelationHead
from sgg_d2.structures import Task
from sgg_d2.structures.instances import Detections

FeatureMaps = Mapping[str, Tensor]
# Among the `feature_maps` of detections: the (N, D) that a box classifier has pooled for them.
POOLED_BOXES = "pooled_boxes"


@ROI_HEADS_REGISTRY.register()
class RelationHeads(StandardROIHeads):
    """Adds a trainable `relation` head to frozen `StandardROIHeads`, whose keys it keeps.

    This is detectron2's way in. It turns proposals or given boxes into `Detections`, which are
    all that the relation head sees of a detector. Predictions are `Instances` with the usual
    fields and `relations`.
    """

    @configurable
    def __init__(
        self,
        *,
        task: Task | str,
        relation: RelationHead,
        detection_filter: OnePerProposalFilter | None = None,
        box_classifier: BoxClassifier | None = None,
        **kwargs: Any,
    ) -> None:
        """Freezes the detector's heads, and adds the relation head.

        Args:
            task: "predcls", "sgcls" or "sgdet".
            relation: the head to train.
            detection_filter: picks the detections among the proposals. The default has the box
                predictor's thresholds.
            box_classifier: labels given boxes in the place of a box head.
            kwargs: those of `StandardROIHeads`. The box head may be None if boxes are given.
        """
        super().__init__(**kwargs)
        self.task = Task(task)
        self.detection_filter = detection_filter or OnePerProposalFilter(
            relation.convention,
            self.box_predictor.test_score_thresh,
            self.box_predictor.test_nms_thresh,
            self.box_predictor.test_topk_per_image,
        )
        if self.box_head is None and not self.task.boxes_given:
            raise InputError("SGDet needs a detector, but MODEL.DETECTOR_ON is False")
        if getattr(self.box_predictor, "use_sigmoid_ce", False) and not self.task.labels_given:
            raise InputError(SIGMOID_REFUSAL)
        if self.box_pooler is not None:
            gathering(self.box_pooler)
        for detector_part in self.children():
            freeze(detector_part)
        self.box_classifier = box_classifier
        self.relation = relation
        self._undetected = EmptyStartWarning(
            "the detector finds no object; check its weights, MODEL.ROI_HEADS.SCORE_THRESH_TEST "
            "and the size of the input"
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "task": cfg.MODEL.RELATION_HEAD.TASK,
            "relation": RelationHead(cfg, input_shape),
            "detection_filter": build_detection_filter(cfg),
            "box_classifier": BoxClassifier.build(cfg, input_shape),
        }

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        if not cfg.MODEL.DETECTOR_ON:
            return {
                "box_in_features": [],
                "box_pooler": None,
                "box_head": None,
                "box_predictor": None,
            }
        parts = super()._init_box_head(cfg, input_shape)
        # detectron2 0.6 does not know the key, but may be given the config of a later version.
        if cfg.MODEL.ROI_BOX_HEAD.get("USE_SIGMOID_CE"):
            parts["box_predictor"].use_sigmoid_ce = True
        return adopt_box_convention(parts, cfg, input_shape)

    def forward(
        self,
        images: ImageList,
        features: FeatureMaps,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Gives predictions or losses as `ROIHeads` do, for detectron2's `GeneralizedRCNN`."""
        if self.training:
            assert targets is not None, "training needs targets"
            if self.task.boxes_given:
                given = list(map(self.reveal_in_training, targets))
                detections = self.describe(features, given)
            else:
                detections = self.detect(features, proposals, targets)
            return proposals, self.losses(detections, targets)
        if self.task.boxes_given:
            raise InputError(
                f"a {self.task.value} model needs boxes: use SceneGraphPredictor, or "
                "MODEL.META_ARCHITECTURE SceneGraphRCNN with SceneGraphMapper"
            )
        return self.predict(self.detect(features, proposals)), {}

    def forward_with_given_boxes(
        self, features: FeatureMaps, instances: list[Instances]
    ) -> list[Instances]:
        """Relates objects that have `pred_boxes` and, if their labels are known, `pred_classes`."""
        return self.predict(self.describe(features, instances))

    @property
    def kept_features(self) -> list[str]:
        """The names of the backbone's maps that are still read once the objects are found."""
        names = list(self.relation.in_features)
        names += self.mask_in_features if self.mask_on else []
        return names + (list(self.keypoint_in_features) if self.keypoint_on else [])

    @property
    def reads_pixels(self) -> bool:
        """Whether the image matters once the boxes and their labels are given."""
        return bool(self.kept_features)

    @property
    def trains_on_pixels(self) -> bool:
        """Whether a training step needs the image.

        A predictor that reads no pixels needs none in PredCls. Nor does it if it just keeps the
        labels of a box classifier: it then learns from the true ones, which are nearly what the
        classifier would say of the boxes that it was fitted to.
        """
        keeps_labels = self.box_classifier and not self.relation.predictor.classifies_objects
        return self.reads_pixels or not (self.task.labels_given or keeps_labels)

    def reveal(self, target: Instances) -> Instances:
        """Returns what the task is given of the ground truth: the boxes, and in PredCls labels."""
        given = Instances(target.image_size, pred_boxes=target.gt_boxes)
        if self.task.labels_given:
            given.pred_classes = target.gt_classes
        return given

    def reveal_in_training(self, target: Instances) -> Instances:
        """Does as `reveal`, and adds the labels if a training step has no use for the image."""
        given = self.reveal(target)
        if not self.trains_on_pixels:
            given.pred_classes = target.gt_classes
        return given

    @torch.no_grad()
    def describe(self, features: FeatureMaps, given: Sequence[Instances]) -> list[Detections]:
        """Turns given boxes into detections, with their labels or else the box head's logits.

        For a box classifier they get what it pools, from which `predict` and `losses` make logits.

        Args:
            features: the backbone's (B, channels, H, W) maps.
            given: for each image `pred_boxes`, and optionally `pred_classes` and `box_scores`.
        """
        described = []
        for index, objects in enumerate(given):
            maps = _maps_of_image(features, index)
            image = Detections(objects.image_size, self._needed(maps), objects.pred_boxes.tensor)
            image.scores = objects.get_fields().get("box_scores")
            if objects.has("pred_classes"):
                image.given_labels = objects.pred_classes
            elif self.task.labels_given:
                raise InputError("a predcls model needs the label of every box")
            elif self.box_classifier is not None:
                image.feature_maps[POOLED_BOXES] = self.box_classifier.pool(maps, image.boxes)
            elif self.box_head is not None:
                image.class_logits, _ = self._run_box_head(maps, image.boxes)
            described.append(image)
        return described

    @torch.no_grad()
    def detect(
        self,
        features: FeatureMaps,
        proposals: Sequence[Instances],
        targets: Sequence[Instances] | None = None,
    ) -> list[Detections]:
        """Finds objects among the proposals, which in training the annotated boxes join."""
        found = []
        for index, candidates in enumerate(proposals):
            boxes = candidates.proposal_boxes.tensor
            if targets is not None and self.proposal_append_gt:
                boxes = torch.cat([boxes, targets[index].gt_boxes.tensor])
            found.append(
                self._detect(_maps_of_image(features, index), boxes, candidates.image_size)
            )
        self._undetected.observe(len(found), any(map(len, found)))
        return found

    def losses(
        self, images: Sequence[Detections], targets: Sequence[Instances]
    ) -> dict[str, Tensor]:
        """Gives the relation head's losses for the objects of each image and its annotations."""
        self._classify_boxes(images)
        return self.relation.losses(images, targets)

    def predict(self, images: Sequence[Detections]) -> list[Instances]:
        """Relates the objects of each image, and adds masks and keypoints if it has such heads."""
        self._classify_boxes(images)
        graphs = self.relation.predict(images)
        if self.mask_on or self.keypoint_on:
            for image, graph in zip(images, graphs, strict=True):
                maps = {name: level.float() for name, level in image.feature_maps.items()}
                super().forward_with_given_boxes(maps, [graph])
        return graphs

    def _classify_boxes(self, images: Sequence[Detections]) -> None:
        """Sets the box classifier's logits. A cache lacks them, so that fitting can fill it."""
        for image in images:
            if self.box_classifier is not None and POOLED_BOXES in image.feature_maps:
                pooled = image.feature_maps.pop(POOLED_BOXES)
                image.class_logits = self.box_classifier(pooled, image.boxes, image.image_size)

    def _detect(self, maps: FeatureMaps, proposals: Tensor, size: tuple[int, int]) -> Detections:
        predictor, convention = self.box_predictor, self.relation.convention
        logits, deltas = self._run_box_head(maps, proposals)
        decoded = predictor.box2box_transform.apply_deltas(deltas, proposals).unflatten(1, (-1, 4))
        # Class-agnostic regression gives one box for all classes.
        class_boxes = convention.clip(decoded, size).expand(-1, self.num_classes, -1)
        kept, classes = self.detection_filter(logits.softmax(dim=1), class_boxes)
        return Detections(
            size,
            self._needed(maps),
            boxes=class_boxes[kept, classes],
            class_logits=logits[kept],
            class_boxes=class_boxes[kept],
            proposal_boxes=proposals[kept],
            classes=classes,
        )

    def _run_box_head(self, maps: FeatureMaps, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the (R, C + 1) logits and (R, 4C) deltas of (R, 4) boxes."""
        pooled = self.box_pooler([maps[name] for name in self.box_in_features], [Boxes(boxes)])
        logits, deltas = self.box_predictor(self.box_head(pooled))
        return logits.float(), deltas.float()

    def _needed(self, maps: FeatureMaps) -> dict[str, Tensor]:
        return {name: maps[name] for name in self.kept_features}


def adopt_box_convention(
    parts: dict[str, Any], cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]
) -> dict[str, Any]:
    """Makes the box head parts of `StandardROIHeads` pool and decode by MODEL.BOX_CONVENTION."""
    convention, settings = build_box_convention(cfg), cfg.MODEL.ROI_BOX_HEAD
    parts["box_predictor"].box2box_transform = convention.transform_class(settings.BBOX_REG_WEIGHTS)
    pooler = convention.pooler_class(
        output_size=settings.POOLER_RESOLUTION,
        scales=[1 / input_shape[name].stride for name in parts["box_in_features"]],
        sampling_ratio=settings.POOLER_SAMPLING_RATIO,
        pooler_type=settings.POOLER_TYPE,
    )
    return parts | {"box_pooler": pooler}


def _maps_of_image(features: FeatureMaps, index: int) -> dict[str, Tensor]:
    """Takes one image's maps from a batch, in the memory layout that pooling reads fastest."""
    maps = {}
    for name, batch in features.items():
        # torchvision's kernel, which pools off the CPU, would copy a channels-last map each time.
        layout = torch.channels_last if batch.is_cpu else torch.contiguous_format
        maps[name] = batch[index : index + 1].detach().contiguous(memory_format=layout)
    return maps
