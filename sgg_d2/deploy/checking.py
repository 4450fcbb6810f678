"""Runs an exported file beside PyTorch, on other sizes and numbers of objects than were traced."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnxruntime
import torch
from detectron2.structures import Boxes, Instances

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.selection import names_of, with_predicates
from sgg_d2.data.preprocessing import build_augmentations, given_objects, transform_image
from sgg_d2.data.synthetic.dataset import render
from sgg_d2.data.synthetic.world import sample_scene
from sgg_d2.deploy.graphs import GivenBoxesGraph
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

TOLERANCE = 1e-2  # Relative. Rounding stays far below it, and a wrong graph far above.
TRACED = 4, 192, 224  # The number of boxes, the height and the width.
_TRIALS = (2, 150, 203), (7, 260, 170)

Arrays = Mapping[str, np.ndarray]


def example(
    graph: GivenBoxesGraph, num_boxes: int, height: int, width: int, *, seed: int = 0
) -> dict[str, np.ndarray]:
    """Makes the inputs of a graph: a drawn scene, in which detectors find more than in noise."""
    random = np.random.default_rng([num_boxes, seed])
    drawn = render(sample_scene(Random(num_boxes + seed))).convert("RGB").resize((width, height))
    noise = random.integers(-6, 7, (height, width, 3))  # Flat colours would make proposals tie.
    rgb = (np.asarray(drawn) + noise).clip(0, 255).astype(np.uint8)
    return inputs_for(graph, rgb, num_boxes, random)


def inputs_for(
    graph: GivenBoxesGraph, rgb: np.ndarray, num_boxes: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Makes the inputs of a graph from (H, W, 3) pixels, with random boxes and labels."""
    corners = random.random((num_boxes, 2, 2)) * np.maximum(np.array(rgb.shape[1::-1]) - 9, 0)
    inputs = {
        "photo": rgb,
        "image": np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32),
        "boxes": np.concatenate([corners.min(1), corners.max(1) + 8], axis=1, dtype=np.float32),
        "labels": random.integers(len(graph.vocabulary.classes), size=num_boxes),
    }
    return {name: inputs[name] for name in graph.inputs}


def open_session(file: Path) -> Any:
    """Loads a file into onnxruntime, on the CPU and with as many threads as PyTorch has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Checker:
    """Compares the `session` of a file with the `predictor` from which its `graph` was traced."""

    predictor: SceneGraphPredictor
    graph: GivenBoxesGraph
    session: Any

    def check(self, photos: Sequence[np.ndarray] = ()) -> float:
        """Returns the largest difference on drawn scenes and on these (H, W, 3) photographs."""
        differences, num_pairs = [], 0
        for trial in progress([*_TRIALS, *photos], "Checking", unit="image", leave=False):
            # Rounding may tip a near tie in NMS or in a tree. Only a wrong graph does so twice.
            for seed in range(2):
                if isinstance(trial, tuple):
                    inputs = example(self.graph, *trial, seed=seed)
                else:
                    pixels = self._as_taken(trial[:, ::-1] if seed else trial)
                    inputs = inputs_for(self.graph, pixels, 5, np.random.default_rng(seed))
                found = dict(zip(self.graph.outputs, self.session.run(None, inputs), strict=True))
                if (difference := self.difference(inputs, found)) <= TOLERANCE:
                    break
                if not seed:
                    logger.warning(
                        "The file and PyTorch differ on %s, perhaps by a near tie. Trying a "
                        "variation of it.",
                        "a drawn scene" if isinstance(trial, tuple) else "one of your photographs",
                    )
            differences.append(difference)
            num_pairs += len(found["relations"])
        if num_pairs == 0:
            logger.warning(
                "The model relates nothing in the images of the check, so its predicates were not "
                "compared. --check-images (check_images= in Python) adds photographs of your own."
            )
        return float(np.max(differences))

    def difference(self, inputs: Arrays, found: Arrays) -> float:
        """Returns the largest relative difference of a file's outputs from PyTorch's.

        It is infinite if they have other objects, labels or pairs. Near ties may come in any order.
        """
        ours = self._predict(inputs)
        boxes, relations = ours.pred_boxes.tensor.numpy(), ours.relations
        if (len(ours), len(relations.pairs)) != (len(found["object_labels"]), len(found["scores"])):
            return np.inf
        if len(ours) == 0:
            return 0.0
        scores = ours.get_fields().get("box_scores", ours.scores).numpy()
        classes = np.array(names_of(ours, self.predictor.vocabulary).classes)
        classes = classes[ours.pred_classes.numpy()]
        labels = np.array(self.graph.vocabulary.classes)[found["object_labels"]]
        match, shift = np.arange(len(ours)), 0.0
        if "boxes" not in inputs:  # Two proposals that nearly tie may have changed places.
            shifts = np.abs(found["object_boxes"][:, None] - boxes).max(2) / max(ours.image_size)
            costs = shifts + (labels[:, None] != classes) + 1e-4 * (match[:, None] != match)
            match = costs.argmin(axis=1)
            shift = shifts[np.arange(len(match)), match].max()
        pairs, our_pairs = match[found["relations"][:, :2]], relations.pairs.numpy()
        rows, our_rows = np.lexsort(pairs.T), np.lexsort(our_pairs.T)
        if (labels != classes[match]).any() or (pairs[rows] != our_pairs[our_rows]).any():
            return np.inf
        by_predicate = relations.predicate_scores[self.predictor.scoring].numpy()[:, :-1]
        compared = (
            (found["object_scores"], scores[match]),
            (found["scores"][rows], relations.scores.numpy()[our_rows]),
            (found["predicate_scores"][rows], by_predicate[our_rows]),
        )
        relative = ((np.abs(x - y) / (np.abs(y) + 1e-4)).max(initial=0) for x, y in compared)
        return float(np.max([shift, *relative]))

    def _as_taken(self, rgb: np.ndarray) -> np.ndarray:
        """Gives (H, W, 3) pixels as a file's user would: resized, unless the graph does that."""
        rgb, cfg = np.ascontiguousarray(rgb), self.predictor.cfg
        if "photo" in self.graph.inputs:
            return rgb
        steps = build_augmentations(cfg, is_train=False)
        inputs, _, _ = transform_image(rgb, np.empty((0, 4)), steps, cfg.INPUT.FORMAT)
        return inputs["image"].permute(1, 2, 0).numpy()

    def _predict(self, inputs: Arrays) -> Instances:
        predictor, names = self.predictor, self.graph.vocabulary
        labels = inputs["labels"].tolist() if "labels" in inputs else None
        if "photo" in inputs:
            named = labels and [names.classes[label] for label in labels]
            given = predictor.check_given(inputs.get("boxes"), named)
            return predictor.run(inputs["photo"], given)
        image, choice = torch.from_numpy(inputs["image"]), predictor.chosen_predicates
        objects = given_objects(image, Boxes(torch.from_numpy(inputs["boxes"])), labels)
        call = {"image": image, "given_objects": objects}
        if predictor.given.labels.takes_any_label:
            meanings = choice.meanings if choice and predictor.scoring == "biased" else ()
            call["vocabulary"] = Vocabulary(names.classes, meanings)
        ours = predictor.model([call])[0]["instances"]
        if choice:
            ours.relations = with_predicates(ours, choice, self.graph.built_with, predictor.scoring)
        return ours
