"""A trained topic model of any kind, ready for single images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sgg_d2.api.given import GivenChecker, GivenObjects
from sgg_d2.api.labels import LabelMap
from sgg_d2.data.preprocessing import build_augmentations, given_objects, transform_image
from sgg_d2.errors import InputError
from sgg_d2.structures import Task
from sgg_d2.topic.checkpoints import load_topic_model
from sgg_d2.utils.files import PathLike


class LoadedModel:
    head: str  # The TOPIC.HEAD that it takes.

    def __init__(
        self, path: PathLike, opts: Sequence[Any] = (), *, label_map: LabelMap | None = None
    ) -> None:
        """Needs no other file and, for a local one, no network.

        Args:
            path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
            opts: KEY VALUE pairs that change the stored config.
            label_map: renames given labels. Those that it maps to None lose their boxes.
        """
        self.cfg, model, self.vocabulary = load_topic_model(path, opts, head=self.head)
        self.model: Any = model
        self.given = GivenChecker(Task.SGDET, self.vocabulary.classes, label_map)
        self._augmentations = build_augmentations(self.cfg, is_train=False)

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Refuses what this model cannot work from."""
        if boxes is None and not self.cfg.MODEL.DETECTOR_ON:
            raise InputError("the model has no detector, so it needs the objects' boxes")
        return self.given(boxes, labels)

    def output_for(
        self, rgb: np.ndarray, given: GivenObjects | None, **other_inputs: Any
    ) -> dict[str, Any]:
        """The model's output for an (H, W, 3) RGB image."""
        corners = np.array(given.boxes if given else [], dtype=np.float32).reshape(-1, 4)
        inputs, boxes, _ = transform_image(rgb, corners, self._augmentations, self.cfg.INPUT.FORMAT)
        if given is not None:
            inputs["given_objects"] = given_objects(inputs["image"], boxes, given.classes)
        return self.model([inputs | other_inputs])[0]
