"""`SceneGraphRCNN`: `GeneralizedRCNN` with given boxes, a frozen detector and a cache."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import ImageList, Instances, ROIMasks
from torch import Tensor

from sgg_d2.errors import InputError
from sgg_d2.layers.blocks import freeze
from sgg_d2.modeling.cache import DetectorCache
from sgg_d2.modeling.proposals import is_stock_rpn, propose
from sgg_d2.modeling.roi_heads import POOLED_BOXES, RelationHeads
from sgg_d2.precision import (
    computing_in,
    in_int8,
    inference_precision,
    uses_int8,
    without_tensor_float,
)
from sgg_d2.structures.instances import CallOptions, Detections, download, upload

Inputs = dict[str, Any]


@META_ARCH_REGISTRY.register()
class SceneGraphRCNN(GeneralizedRCNN):
    """A `GeneralizedRCNN`, with its keys and inputs, whose frozen detector feeds `RelationHeads`.

    In inference, the dictionary of an image may also have:

    - "given_objects": `Instances` with `pred_boxes` in the resized image and optionally
      `pred_classes`. The RPN is then skipped, and the boxes come back in their order, none clipped
      or dropped. If they have `box_scores`, triplet scores are multiplied by those. With labels
      given, a model that reads no pixels needs no "image".
    - "vocabulary", for a predictor that `takes_vocabulary`: the `Vocabulary` whose classes
      `pred_classes` index, and whose predicates, if it has any, are to be scored.
    - "options": the `CallOptions` that replace the model's defaults for this image.

    In training it needs no "image" unless its heads `trains_on_pixels`.

    Attributes:
        precision: the default number format of the detector and the visual features in inference.
        int8: whether their heavy layers then use 8-bit integers, unless a call names a precision.
        cache: keeps the detector's output on disk, while a trainer or `compare` has set one.
    """

    roi_heads: RelationHeads
    int8 = False  # For a model that was pickled without it.

    @configurable
    def __init__(
        self, *, precision: torch.dtype = torch.float32, int8: bool = False, **kwargs: Any
    ) -> None:
        """Takes the arguments of `GeneralizedRCNN`, and `precision` and `int8`."""
        super().__init__(**kwargs)
        self.precision, self.int8 = precision, int8
        if not isinstance(self.roi_heads, RelationHeads):
            raise InputError("SceneGraphRCNN needs MODEL.ROI_HEADS.NAME RelationHeads")
        freeze_detector(self)
        self.cache: DetectorCache | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if not cfg.MODEL.DETECTOR_ON:
            cfg = cfg.clone()
            cfg.defrost()
            cfg.MODEL.PROPOSAL_GENERATOR.NAME = "PrecomputedProposals"  # Builds no RPN.
        speed = {"precision": inference_precision(cfg), "int8": uses_int8(cfg)}
        return super().from_config(cfg) | speed

    def forward(self, batched_inputs: list[Inputs]) -> dict[str, Tensor] | list[Inputs]:
        """Returns the losses in training, and otherwise what `inference` does."""
        if not self.training:
            return self.inference(batched_inputs)
        targets = upload([inputs["instances"] for inputs in batched_inputs], self.device)
        if self.roi_heads.task.boxes_given:
            given = [self.roi_heads.reveal_in_training(target) for target in targets]
            detections = self._detections(batched_inputs, given=given)
        else:
            detections = self._detections(batched_inputs, targets=targets)
        return self.roi_heads.losses(detections, targets)

    @torch.no_grad()
    def inference(
        self,
        batched_inputs: list[Inputs],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        """Finds or takes the objects of each image, and relates them.

        Args:
            batched_inputs: a dictionary for each image.
            detected_instances: takes the place of their "given_objects".
            do_postprocess: scale the results to the images' original sizes.

        Returns:
            For each image {"instances": `Instances`} with the field `relations` or, without
            `do_postprocess`, the bare `Instances`.
        """
        given = detected_instances
        if given is None and any("given_objects" in inputs for inputs in batched_inputs):
            given = [inputs["given_objects"] for inputs in batched_inputs]
        if given is not None:
            given = upload(list(given), self.device)
        elif self.roi_heads.task.boxes_given:
            raise InputError(f"a {self.roi_heads.task.value} model needs the objects' boxes")
        with without_tensor_float(self.device), in_int8(self._int8_for(batched_inputs)):
            with computing_in(self._precision_for(batched_inputs), self.device):
                detections = self._detections(batched_inputs, given=given)
            for image, inputs in zip(detections, batched_inputs, strict=True):
                image.vocabulary, image.options = inputs.get("vocabulary"), inputs.get("options")
            # Visual features follow the type of the maps. Context and scores stay float32.
            results = self.roi_heads.predict(detections)
        if not do_postprocess:
            return results
        return [
            {"instances": to_original_size(result, inputs)}
            for result, inputs in zip(results, batched_inputs, strict=True)
        ]

    @torch.no_grad()
    def pool_given_boxes(self, inputs: Inputs) -> Tensor:
        """Gives the (N, D) that the box classifier reads of unlabelled objects in `inference`."""
        given = upload(inputs["given_objects"], self.device)
        precision = computing_in(self.precision, self.device)
        with without_tensor_float(self.device), in_int8(self.int8), precision:
            (objects,) = self._detections([inputs], given=[given])
        return objects.feature_maps[POOLED_BOXES]

    def preprocess_image(self, batched_inputs: Sequence[Inputs]) -> ImageList:
        """Normalises, pads and batches the images, without waiting for their upload."""
        pixels = upload([inputs["image"] for inputs in batched_inputs], self.device)
        return super().preprocess_image([{"image": image} for image in pixels])

    def _precision_for(self, batched_inputs: Sequence[Inputs]) -> torch.dtype:
        asked = (inputs.get("options") or CallOptions() for inputs in batched_inputs)
        precision, *others = {options.precision or self.precision for options in asked}
        if others:
            raise InputError("all images of a batch must have the same precision")
        return precision

    def _int8_for(self, batched_inputs: Sequence[Inputs]) -> bool:
        asked = (inputs.get("options") or CallOptions() for inputs in batched_inputs)
        return self.int8 and not any(options.precision for options in asked)

    def _detections(
        self,
        inputs: Sequence[Inputs],
        given: Sequence[Instances] | None = None,
        targets: Sequence[Instances] | None = None,
    ) -> list[Detections]:
        """Gives the objects of each image with their feature maps, from the cache if it can."""
        is_labelled = given is not None and all(objects.has("pred_classes") for objects in given)
        classifier = self.roi_heads.box_classifier
        labels_need_no_image = is_labelled or (classifier and not classifier.reads_pixels)
        if labels_need_no_image and not self.roi_heads.reads_pixels:
            return self.roi_heads.describe({}, given or ())
        if self.cache is None:
            return self._run_detector(inputs, given, targets)
        # One image at a time: padding to a batch would make an entry depend on its batch mates.
        singles: list[Any] = [
            (image, *(batch and batch[index : index + 1] for batch in (given, targets)))
            for index, image in enumerate(inputs)
        ]
        read = download([_tensors_read(*single) for single in singles])
        detections = []
        for (image, objects, target), tensors in zip(singles, read, strict=True):
            entry = self.cache.entry_for(self.device, *tensors)
            found = self.cache.load(entry, self.device)
            if found is None:
                (found,) = self._run_detector([image], objects, target)
                self.cache.store(entry, found)
            detections.append(found)
        return detections

    @torch.no_grad()
    def _run_detector(
        self,
        inputs: Sequence[Inputs],
        given: Sequence[Instances] | None,
        targets: Sequence[Instances] | None,
    ) -> list[Detections]:
        # Padding to a batch changes the features near an image's edges, and all of a ViT's. A
        # prediction must not depend on the other images of its call, so they go one at a time.
        is_padded = not self.training and len({image["image"].shape for image in inputs}) > 1
        if len(inputs) > 1 and (is_padded or getattr(self.backbone, "is_vit", False)):
            batch: Any = inputs, given, targets
            singles = ([part and part[i : i + 1] for part in batch] for i in range(len(inputs)))
            return [self._run_detector(*single)[0] for single in singles]
        images = self.preprocess_image(inputs)
        features = self.backbone(images.tensor)
        if given is not None:
            return self.roi_heads.describe(features, given)
        if self.proposal_generator is None:
            if not all("proposals" in image for image in inputs):
                raise InputError(
                    "the model has no RPN and got no proposals; give it the objects' boxes, or set "
                    "MODEL.PROPOSAL_GENERATOR.NAME to RPN"
                )
            proposals = upload([image["proposals"] for image in inputs], self.device)
        elif images.tensor.is_cuda and is_stock_rpn(self.proposal_generator):
            proposals = propose(self.proposal_generator, images, features)
        else:
            proposals, _ = self.proposal_generator(images, features)
        return self.roi_heads.detect(features, proposals, targets)


def freeze_detector(model: GeneralizedRCNN) -> None:
    """Freezes the parts that `RelationHeads` cannot reach: the backbone and the RPN."""
    freeze(model.backbone)
    if model.proposal_generator is not None:
        freeze(model.proposal_generator)


def _tensors_read(
    inputs: Inputs, given: Sequence[Instances] | None, targets: Sequence[Instances] | None
) -> list[Tensor | None]:
    """Lists all that the detector reads of one image."""
    fields = given[0].get_fields() if given else {}
    return [
        inputs["image"],
        inputs["proposals"].proposal_boxes.tensor if "proposals" in inputs else None,
        fields["pred_boxes"].tensor if given else None,
        fields.get("pred_classes"),
        *([fields["box_scores"]] if "box_scores" in fields else []),
        targets[0].gt_boxes.tensor if targets else None,
    ]


def to_original_size(result: Instances, inputs: Inputs) -> Instances:
    """Scales a result as `detector_postprocess` does, but clips and drops no boxes."""
    height, width = result.image_size
    size = (inputs.get("height", height), inputs.get("width", width))
    scale = size[1] / width, size[0] / height
    result = Instances(size, **result.get_fields())
    result.pred_boxes.scale(*scale)
    if result.has("pred_masks"):
        masks = ROIMasks(result.pred_masks[:, 0])
        result.pred_masks = masks.to_bitmasks(result.pred_boxes, *size).tensor
    if result.has("pred_keypoints"):
        result.pred_keypoints[..., :2] *= result.pred_keypoints.new_tensor(scale)
    return result
