"""`TopicRCNN` puts a topic head on the frozen detector of a scene graph model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.layers.nms import build_detection_filter
from sgg_d2.layers.pooling import RegionPooler
from sgg_d2.modeling import RelationHeads, SceneGraphRCNN
from sgg_d2.modeling.meta_arch import Inputs, to_original_size
from sgg_d2.precision import computing_in, in_int8, without_tensor_float
from sgg_d2.structures import GraphObject, Task
from sgg_d2.structures.instances import Detections, upload
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY, TopicHead, uses_box_head
from sgg_d2.topic.modeling.validation import validate_topic_config
from sgg_d2.topic.structures import ImageText, TopicImage

MIN_IOU = 0.5
PAIRS_PER_RELATION = 4


def inherit_relations(text: ImageText, annotated: Tensor, detected: Tensor) -> ImageText:
    """Moves an image's relations from its annotated boxes to the detected ones.

    Each relation goes to up to `PAIRS_PER_RELATION` pairs of detections that overlap its boxes by
    more than `MIN_IOU`, whatever their classes. They are drawn in proportion to the product of the
    two IoUs.

    Args:
        text: the annotations, whose `pairs` index `annotated`.
        annotated: (G, 4) boxes.
        detected: (N, 4) boxes.

    Returns:
        The same annotations with `pairs` that index `detected`.
    """
    overlaps = pairwise_iou(Boxes(annotated), Boxes(detected))
    subjects, objects = (overlaps * (overlaps > MIN_IOU))[text.pairs.T]
    weights = subjects[:, :, None] * objects[:, None, :]
    weights.diagonal(dim1=1, dim2=2).zero_()
    # The largest of weight / Exp(1) are a weighted draw without replacement.
    keys = (weights / torch.empty_like(weights).exponential_().clamp(min=1e-30)).flatten(1)
    best = keys.topk(min(PAIRS_PER_RELATION, keys.shape[1]), dim=1)
    rows, ranks = best.values.nonzero(as_tuple=True)
    drawn, count = best.indices[rows, ranks], max(len(detected), 1)
    return text.with_relations(rows, torch.stack([drawn // count, drawn % count], dim=1))


@ROI_HEADS_REGISTRY.register()
class TopicROIHeads(RelationHeads):
    """ROI heads whose `relation` is a `TopicHead`. They use any boxes and labels that are given."""

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        validate_topic_config(cfg)
        parts = super(RelationHeads, type(self)).from_config(cfg, input_shape)
        box_head = parts["box_head"]
        pooler = None if uses_box_head(cfg) else RegionPooler(cfg, input_shape)
        width = pooler.channels * pooler.resolution**2 if pooler else box_head.output_shape.channels
        super().__init__(
            task=Task.SGDET if box_head else Task.SGCLS,
            relation=TOPIC_HEAD_REGISTRY.get(cfg.TOPIC.HEAD)(cfg, input_shape, width),
            detection_filter=build_detection_filter(cfg),
            **parts,
        )
        self.plain_pooler = pooler

    @torch.no_grad()
    def box_features(self, image: Detections) -> Tensor:
        """Returns (N, D) features of the boxes from the box head, or else from the backbone."""
        if self.plain_pooler is not None:
            return self.plain_pooler(image.feature_maps, image.boxes).flatten(1)
        maps = [image.feature_maps[name] for name in self.box_in_features]
        return self.box_head(self.box_pooler(maps, [Boxes(image.boxes)]))

    def class_probabilities(self, image: Detections) -> Tensor:
        """Returns (N, C) class probabilities, without the background.

        They are uniform if there are neither given labels nor a box head.
        """
        if image.given_labels is not None:
            return F.one_hot(image.given_labels, self.num_classes).float()
        if image.class_logits is not None:
            return image.class_logits[:, :-1].softmax(dim=1)
        return image.boxes.new_full((len(image), self.num_classes), 1 / self.num_classes)


@META_ARCH_REGISTRY.register()
class TopicRCNN(SceneGraphRCNN):
    """A `SceneGraphRCNN` with a `TopicHead`. It takes the inputs that `TopicMapper` makes.

    Its detector finds the boxes of an image without "given_objects". In inference, an image's
    dictionary may also have "options", whose precision applies to the detector, and a `PairRanker`
    under "ranker". Both replace the model's defaults for that call alone.
    """

    roi_heads: TopicROIHeads

    @property
    def head(self) -> TopicHead:
        """The trainable part of the model, which is `roi_heads.relation`."""
        head: Any = self.roi_heads.relation
        return head

    def forward(self, batched_inputs: list[Inputs]) -> dict[str, Tensor] | list[Inputs]:
        """Returns the head's losses in training, and otherwise what `inference` does."""
        if not self.training:
            return self.inference(batched_inputs)
        images = self.see(batched_inputs)
        for image, inputs in zip(images, batched_inputs, strict=True):
            image.text = inputs["text"].to(self.device)
            if "annotated_boxes" in inputs:
                annotated = upload(inputs["annotated_boxes"], self.device)
                image.text = inherit_relations(image.text, annotated, image.detections.boxes)
        images = [image for image in images if len(image)]
        return self.head.losses(images) if images else {"loss_none": self.head.zero_loss()}

    @torch.no_grad()
    def inference(
        self,
        batched_inputs: list[Inputs],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        """Runs the detector and the head. Only `batched_inputs` is used.

        Returns:
            A dictionary for each image. Its "instances" are the objects in pixels of the original
            image, and the rest comes from the head. A head that writes adds a "description", the
            same as a "graph" without names, and the "log_likelihoods" of that graph's relations.
        """
        with without_tensor_float(self.device):
            return self._describe(batched_inputs)

    def _describe(self, batched_inputs: list[Inputs]) -> list[Inputs]:
        outputs = []
        precision = computing_in(self._precision_for(batched_inputs), self.device)
        with precision, in_int8(self._int8_for(batched_inputs)):
            images = self.see(batched_inputs)
        for image, inputs in zip(images, batched_inputs, strict=True):
            instances = _objects_of(image.detections, inputs)
            output = {"instances": instances} | self.head.predict(image)
            if description := output.get("description"):
                objects = [GraphObject(tuple(box)) for box in instances.pred_boxes.tensor.tolist()]
                output["graph"] = description.to_graph(objects)
                output["log_likelihoods"] = description.padded_log_likelihoods()
            outputs.append(output)
        return outputs

    def see(self, batched_inputs: Sequence[Inputs]) -> list[TopicImage]:
        """Runs the frozen detector, and returns each image as the head reads it."""
        heads, given = self.roi_heads, None
        if any("given_objects" in inputs for inputs in batched_inputs):
            given = upload([inputs["given_objects"] for inputs in batched_inputs], self.device)
        elif heads.box_head is None:
            raise InputError("a model without a detector needs the objects' boxes")
        images, detections = [], self._detections(batched_inputs, given=given)
        for found, inputs in zip(detections, batched_inputs, strict=True):
            if not self.training:  # Only the detector runs in a lower precision.
                maps = {name: values.float() for name, values in found.feature_maps.items()}
                found = replace(found, feature_maps=maps)
            image = TopicImage(
                found, partial(heads.box_features, found), partial(heads.class_probabilities, found)
            )
            image.ranker = inputs.get("ranker")
            if "top_relations" in inputs:
                image.top_relations = upload(inputs["top_relations"], self.device)
            images.append(image)
        return images


def _objects_of(image: Detections, inputs: Inputs) -> Instances:
    """Returns the boxes at the original size, with any given or predicted classes and scores."""
    objects = Instances(image.image_size, pred_boxes=Boxes(image.boxes.clone()))
    if image.given_labels is not None:
        objects.pred_classes, objects.scores = image.given_labels, image.boxes.new_ones(len(image))
    elif image.class_logits is not None:
        objects.scores, objects.pred_classes = image.class_logits.softmax(dim=1)[:, :-1].max(dim=1)
    return to_original_size(objects, inputs)
