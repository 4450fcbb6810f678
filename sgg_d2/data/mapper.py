"""Turns a data set record into a model's input, keeping its relations true under a flip."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from sgg_d2.config.parts import tests_on_pixels, trains_on_pixels
from sgg_d2.data.annotations import Record, frame_size, record_arrays
from sgg_d2.data.catalog import load_dataset
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.data.preprocessing import build_augmentations, transform_frame, transform_image
from sgg_d2.errors import InputError
from sgg_d2.structures import Task, Vocabulary
from sgg_d2.structures.instances import Relations

NO_MIRROR_IMAGE = -1

# Letters may not touch the word, except for a few endings: "leftmost" counts, "bright" does not.
_SIDE = re.compile(r"(?<![a-z])(left|right)(?=(?:most|wards?|of)?(?![a-z]))")
_OTHER_SIDE = {"left": "right", "right": "left"}


def mirrored_labels(names: Sequence[str], extra_pairs: Iterable[Sequence[str]] = ()) -> np.ndarray:
    """Finds what each label becomes in a horizontal flip, as "left of" becomes "right of".

    Args:
        names: the class or predicate names.
        extra_pairs: names that swap in a flip, besides those with "left" or "right" in them.

    Returns:
        (len(names),) the index of each name after the flip, or `NO_MIRROR_IMAGE` if its
        counterpart is not among the names.
    """
    partners = {}
    for pair in extra_pairs:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f"INPUT.MIRRORED_NAMES must hold pairs of names, not {pair!r}")
        first, second = map(_lower_words, pair)
        partners.update({first: second, second: first})
    plain_names = [_lower_words(name) for name in names]
    index_of = {name: index for index, name in enumerate(plain_names)}
    labels = np.arange(len(names))
    for index, name in enumerate(plain_names):
        partner = partners.get(name) or _SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name)
        if partner != name:
            labels[index] = index_of.get(partner, NO_MIRROR_IMAGE)
    return labels


def _lower_words(name: str) -> str:
    """Returns a name in lower case, with camelCase split into words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


class SceneGraphMapper:
    """Maps a data set dict to a model's input, in place of detectron2's `DatasetMapper`.

    In training the result has "instances" with `gt_boxes`, `gt_classes` and `relations`. In
    testing it has only what the task may see: "given_objects" in PredCls and SGCls, with each
    box's position in the record under "given_positions". Empty and crowd boxes are left out.
    An image is not flipped if one of its labels would have no name in the mirror.
    """

    @configurable
    def __init__(
        self,
        *,
        is_train: bool,
        task: Task | str,
        augmentations: Sequence[T.Augmentation | T.Transform],
        image_format: str,
        vocabulary: Vocabulary | None = None,
        mirrored_names: Sequence[Sequence[str]] = (),
        num_classes: int | None = None,
        reads_pixels: bool = True,
    ) -> None:
        """Takes explicit arguments, or a config as `from_config` does.

        Args:
            is_train: whether to return training targets.
            task: PredCls, SGCls or SGDet, which decides what a test input holds.
            augmentations: what to apply to the image and its boxes.
            image_format: "RGB" or "BGR".
            vocabulary: needed in training, to know which names a flip changes.
            mirrored_names: extra pairs of names that swap in a flip.
            num_classes: how many classes the model has. A test object with a later label cannot
                be given to a PredCls model, and is left out.
            reads_pixels: if False, no file is opened, and the result has no "image". The boxes
                are moved as they would be with it.
        """
        if is_train and vocabulary is None:
            raise ValueError("a training mapper needs the vocabulary")
        self.is_train = is_train
        self.task = Task(task)
        self.augmentations = list(augmentations)
        self.image_format = image_format
        self.num_classes = num_classes
        self.reads_pixels = reads_pixels
        vocabulary = vocabulary or Vocabulary((), ())
        self.mirrored_classes = mirrored_labels(vocabulary.classes, mirrored_names)
        self.mirrored_predicates = mirrored_labels(vocabulary.predicates, mirrored_names)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, vocabulary: Vocabulary | None = None
    ) -> dict[str, Any]:
        """Reads the arguments from a config. The default vocabulary is the first training set's."""
        if is_train and vocabulary is None:
            vocabulary = load_dataset(cfg.DATASETS.TRAIN[0]).vocabulary
        return {
            "is_train": is_train,
            "task": cfg.MODEL.RELATION_HEAD.TASK,
            "augmentations": build_augmentations(cfg, is_train),
            "image_format": cfg.INPUT.FORMAT,
            "vocabulary": vocabulary,
            "mirrored_names": cfg.INPUT.MIRRORED_NAMES,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
        }

    def __call__(self, record: Record) -> dict[str, Any]:
        map_record = self._map_for_training if self.is_train else self._map_for_testing
        identity = {key: record[key] for key in ("file_name", "image_id") if key in record}
        return identity | map_record(record)

    def _map_for_training(self, record: Record) -> dict[str, Any]:
        source_boxes, labels, rows = record_arrays(record)
        mirrored = self.mirrored_classes[labels], self.mirrored_predicates[rows[:, 2]]
        augmentations = self.augmentations
        if NO_MIRROR_IMAGE in np.concatenate(mirrored):
            augmentations = [step for step in augmentations if not _flips(step)]
        inputs, size, boxes, applied = self._transform(record, source_boxes, augmentations)
        if sum(map(_flips, applied.transforms)) % 2:
            labels, rows[:, 2] = mirrored

        instances = Instances(size)
        boxes.clip(instances.image_size)
        instances.gt_boxes = boxes
        instances.gt_classes = torch.from_numpy(labels)
        # Not "gt_relations": proposal sampling indexes every gt_* field with repeats.
        instances.relations = Relations.from_rows(len(labels), rows)
        return inputs | {"instances": instances[_usable(record, boxes, instances.image_size)]}

    def _map_for_testing(self, record: Record) -> dict[str, Any]:
        source_boxes, labels, _ = record_arrays(record)
        inputs, size, boxes, _ = self._transform(record, source_boxes, self.augmentations)
        if self.task.boxes_given:
            objects = Instances(size, pred_boxes=boxes)
            if self.task.labels_given:
                objects.pred_classes = torch.from_numpy(labels)
            usable = _usable(record, boxes, objects.image_size)
            if self.task.labels_given and self.num_classes is not None:
                usable &= torch.from_numpy(labels < self.num_classes)
            inputs["given_objects"] = objects[usable]
            inputs["given_positions"] = np.flatnonzero(usable.numpy())
        return inputs

    def _transform(
        self, record: Record, boxes: np.ndarray, augmentations: Sequence[T.Augmentation]
    ) -> tuple[dict[str, Any], tuple[int, int], Boxes, T.TransformList]:
        """Returns the model's input, its height and width, the (N, 4) boxes in it and the steps."""
        if self.reads_pixels:
            rgb = read_image(record["file_name"], record.get("exif", True))
            check_image_size(rgb, record["file_name"], record.get("width"), record.get("height"))
            inputs, moved, applied = transform_image(rgb, boxes, augmentations, self.image_format)
            return inputs, tuple(inputs["image"].shape[1:]), moved, applied
        width, height = frame_size(record)
        size, moved, applied = transform_frame((height, width), boxes, augmentations)
        return {"height": height, "width": width}, size, moved, applied


def build_mapper(
    cfg: CfgNode, is_train: bool, vocabulary: Vocabulary | None = None
) -> SceneGraphMapper:
    """Returns the mapper of a config, which opens images only if its model needs them."""
    reads_pixels = trains_on_pixels(cfg) if is_train else tests_on_pixels(cfg)
    return SceneGraphMapper(cfg, is_train, vocabulary, reads_pixels=reads_pixels)


def _flips(step: T.Augmentation | T.Transform) -> bool:
    return isinstance(step, T.RandomFlip | T.HFlipTransform)


def _usable(record: Record, boxes: Boxes, image_size: tuple[int, int]) -> torch.Tensor:
    """Returns (N,) whether each box covers some of the image and is not a crowd box."""
    inside = boxes.clone()
    inside.clip(image_size)
    is_crowd = [bool(item.get("iscrowd")) for item in record.get("annotations", [])]
    return inside.nonempty() & ~torch.tensor(is_crowd, dtype=torch.bool)
