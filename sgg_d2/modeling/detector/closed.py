"""Detectors with a fixed list of classes: those of transformers, and how labels are renumbered."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sgg_d2.errors import unknown_name
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.modeling.detector.pretrained import TransformersDetector, as_picture
from sgg_d2.registry import DETECTOR_REGISTRY
from sgg_d2.utils.imports import explain_missing_dependency


class LabelNames:
    """What the label numbers of a network stand for.

    Args:
        names: the name of each number. Several may share one, and "N/A" marks an unused number.

    Attributes:
        classes: the real names, each once, in the order of their numbers.
    """

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = {
            label: name
            for label, name in sorted(names.items())
            if name.strip().upper() not in ("", "N/A")
        }
        self.classes = tuple(dict.fromkeys(self._names.values()))

    def select(
        self, classes: Sequence[str], corners: Tensor, labels: Tensor, scores: Tensor
    ) -> tuple[Tensor, ...]:
        """Keeps the boxes of the wanted classes, as `Detector.candidates` returns them.

        Args:
            classes: the names to keep, which the returned labels index.
            corners: (M, 4) the boxes that the network found.
            labels: (M,) their labels, in the network's numbers.
            scores: (M,) their scores.
        """
        index_of = {name: index for index, name in enumerate(classes)}
        if unknown := index_of.keys() - self.classes:
            raise unknown_name("class of the detector", min(unknown), self.classes)
        wanted = {label: index_of.get(name, -1) for label, name in self._names.items()}
        labels = labels.new_tensor([wanted.get(label, -1) for label in labels.tolist()])
        kept = labels >= 0
        return corners[kept], labels[kept], scores[kept]


@DETECTOR_REGISTRY.register()
class ClosedDetector(TransformersDetector):
    """DETR, YOLOS, RT-DETR, D-FINE and the others that `AutoModelForObjectDetection` loads."""

    reads_text = False

    def __init__(self, files: ModelFiles, device: torch.device, precision: torch.dtype) -> None:
        super().__init__(files, device, precision)
        self._names = LabelNames(self.model.config.id2label)
        self.classes = self._names.classes

    @classmethod
    def fits(cls, model_type: str) -> bool:
        with explain_missing_dependency():
            from transformers.models.auto import modeling_auto

        return model_type in modeling_auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

    def candidates(self, rgb: np.ndarray, classes: tuple[str, ...]) -> tuple[Tensor, ...]:
        with self.computing():
            output = self.model(**self.image_inputs(as_picture(rgb)))
        for key, value in list(output.items()):
            if isinstance(value, Tensor) and value.is_floating_point():
                output[key] = value.float()
        # Only the processor knows whether its model's scores are a softmax or sigmoids.
        (found,) = self.image_processor.post_process_object_detection(
            output, threshold=self.min_score, target_sizes=torch.tensor([rgb.shape[:2]])
        )
        corners = found["boxes"]
        if corners.ndim == 3:  # Detectors of text give the four points of a tilted rectangle.
            corners = torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1)
        return self._names.select(classes, corners.view(-1, 4), found["labels"], found["scores"])
