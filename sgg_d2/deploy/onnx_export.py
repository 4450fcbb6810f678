"""Writes a given-boxes MOTIFS model as ONNX, and checks it against PyTorch."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes
from torch import Tensor

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.data.preprocessing import given_objects
from sgg_d2.deploy.traceable import OUTPUTS, TraceableMotifs
from sgg_d2.errors import InputError
from sgg_d2.modeling.predictors import MOTIFS
from sgg_d2.utils.files import PathLike, atomic_path
from sgg_d2.utils.imports import explain_missing_dependency
from sgg_d2.utils.ownership import output_file

_OPSET = 17
_TOLERANCE = 1e-2  # Relative. Rounding stays far below it, and a wrong graph far above.
_AXES = {
    "image": {1: "height", 2: "width"},
    **{name: {0: "objects"} for name in ("boxes", "labels", "object_labels", "object_scores")},
    **{name: {0: "pairs"} for name in ("relations", "scores", "predicate_scores")},
}

_Inputs = dict[str, Tensor]


def export_onnx(
    weights: PathLike,
    output: PathLike,
    *,
    scoring: str | None = None,
    strength: float | None = None,
    opts: Sequence[Any] = (),
) -> float:
    """Writes a MOTIFS checkpoint as an ONNX graph for given boxes. docs/onnx.md lists its tensors.

    The graph is checked against PyTorch on other image sizes and numbers of boxes than were
    traced, and is written only if it passes.

    Args:
        weights: the checkpoint.
        output: the .onnx file to write.
        scoring, strength, opts: as for `SceneGraphPredictor.from_checkpoint`. The graph keeps them.

    Returns:
        The largest relative difference of onnxruntime's predicate scores from PyTorch's.
    """
    with explain_missing_dependency():
        import onnx
        import onnxruntime

    output = output_file(output, [weights])
    predictor = SceneGraphPredictor.from_checkpoint(
        weights, [*opts, "MODEL.DEVICE", "cpu"], scoring=scoring, strength=strength
    )
    if predictor.model.roi_heads.box_classifier and not predictor.task.labels_given:
        raise InputError(f"{weights}: a model with MODEL.BOX_CLASSIFIER cannot be exported")
    if type(kind := predictor.model.roi_heads.relation.predictor) is not MOTIFS:
        raise InputError(f"{weights}: only MOTIFS can be exported, not {type(kind).__name__}")
    if predictor.relation_nms:
        raise InputError(
            f"{weights}: relation NMS cannot be exported; add --opts TEST.RELATION_NMS False"
        )
    if predictor.cfg.MODEL.RELATION_HEAD.OVERLAPPING_PAIRS_ONLY:
        raise InputError(
            f"{weights}: the exported graph lists all pairs; add --opts "
            "MODEL.RELATION_HEAD.OVERLAPPING_PAIRS_ONLY False"
        )
    if getattr(predictor.model.backbone, "is_vit", False):
        raise InputError(f"{weights}: a ViT's resampled position embedding cannot be exported")
    if predictor.cfg.INPUT.PATCHES.COUNT:
        raise InputError(
            f"{weights}: the graph's metadata cannot describe a resize to patches; add --opts "
            "INPUT.PATCHES.COUNT 0 with an INPUT.MIN_SIZE_TEST that gives about the same size"
        )
    with atomic_path(output) as partial:
        _trace(predictor, partial)
        graph = onnx.load(partial)
        onnx.helper.set_model_props(graph, _describe(predictor))
        onnx.save(graph, partial)
        del graph
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        trials = _example(predictor, 2, 150, 203), _example(predictor, 7, 260, 170)
        difference = max(_difference(predictor, session, inputs) for inputs in trials)
        if not difference <= _TOLERANCE:
            raise InputError(
                f"{weights}: as ONNX its scores differ by {difference:.1%}, so nothing is written; "
                "its backbone or scoring may not be traceable"
            )
    return difference


def _trace(predictor: SceneGraphPredictor, path: Path) -> None:
    inputs = _example(predictor, 4, 192, 224)
    names = [*inputs, *OUTPUTS]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # Of possible constants, which the check rules out.
        torch.onnx.register_custom_op_symbolic("aten::asinh", lambda g, x: g.op("Asinh", x), _OPSET)
        torch.onnx.export(
            TraceableMotifs(predictor.model).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(OUTPUTS),
            dynamic_axes={name: _AXES[name] for name in names},
            opset_version=_OPSET,
            dynamo=False,  # The newer exporter unrolls an LSTM to the traced length.
        )


def _example(predictor: SceneGraphPredictor, num_boxes: int, height: int, width: int) -> _Inputs:
    """Makes random inputs for the graph: an image, boxes and, for PredCls, labels."""
    random = torch.Generator().manual_seed(num_boxes)
    corners = torch.rand(num_boxes, 2, 2, generator=random) * torch.tensor([width - 9, height - 9])
    inputs = {
        "image": torch.rand(3, height, width, generator=random) * 255,
        "boxes": torch.cat([corners.amin(dim=1), corners.amax(dim=1) + 8], dim=1),
    }
    if predictor.task.labels_given:
        num_classes = len(predictor.vocabulary.classes)
        inputs["labels"] = torch.randint(num_classes, (num_boxes,), generator=random)
    return inputs


def _difference(predictor: SceneGraphPredictor, session: Any, inputs: _Inputs) -> float:
    """Returns the largest relative difference between the two runtimes' scores for these inputs."""
    labels = inputs["labels"].tolist() if "labels" in inputs else None
    objects = given_objects(inputs["image"], Boxes(inputs["boxes"]), labels)
    (output,) = predictor.model([{"image": inputs["image"], "given_objects": objects}])
    ours = output["instances"].relations
    relations, scores = session.run(
        ["relations", "predicate_scores"], {name: value.numpy() for name, value in inputs.items()}
    )
    expected = _by_pair(
        ours.pairs.numpy(), ours.predicate_scores[predictor.scoring].numpy()[:, :-1]
    )
    return float((np.abs(_by_pair(relations, scores) - expected) / (expected + 1e-4)).max())


def _by_pair(pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Sorts rows of scores by subject and object, since the runtimes may rank ties differently."""
    return scores[np.lexsort((pairs[:, 1], pairs[:, 0]))]


def _describe(predictor: SceneGraphPredictor) -> dict[str, str]:
    """Returns what a caller needs beside the graph, as ONNX metadata whose values are JSON."""
    head, settings = predictor.model.roi_heads.relation, predictor.cfg.INPUT
    method, strength = head.scorings.resolve(head.scoring, head.strength)
    facts = {
        "classes": predictor.vocabulary.classes,
        "predicates": predictor.vocabulary.predicates,
        "scoring": method,
        "strength": strength,
        "channel_order": settings.FORMAT,
        "min_size": settings.MIN_SIZE_TEST,
        "max_size": settings.MAX_SIZE_TEST,
    }
    return {key: json.dumps(value) for key, value in facts.items()}
