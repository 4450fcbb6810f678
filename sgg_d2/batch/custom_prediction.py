"""The two files that programs written for Scene-Graph-Benchmark.pytorch read."""

import json
from pathlib import Path
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor

from sgg_d2.data.formats.scene import BACKGROUND
from sgg_d2.data.images import AXES_OF_ORIENTATION
from sgg_d2.modeling.legacy.boxes import resized_shape
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import atomic_text, write_text


def custom_record(
    instances: Instances, scoring: str, orientation: int, relation_nms: bool = False
) -> dict[str, Any]:
    """Turns a model's output into one image's entry of custom_prediction.json.

    Objects are sorted by score, and pairs by predicate score alone. Background is index 0.

    Args:
        instances: the output, with `relations`.
        scoring: the name of the scoring whose scores are written.
        orientation: the EXIF turn that the image got before the model saw it.
        relation_nms: let the output's rivalry choose the predicates.
    """
    instances = instances[instances.scores.argsort(descending=True, stable=True)]
    all_scores = instances.relations.predicate_scores[scoring].roll(1, dims=1)
    scores, labels = all_scores[:, 1:].max(dim=1)
    if relation_nms:
        pairs, rivalry = instances.relations.pairs.numpy(), instances.relations.rivalry
        labels, scores = map(torch.from_numpy, rivalry.assign(pairs, all_scores[:, 1:].numpy()))
    order = scores.argsort(descending=True, stable=True)
    return {
        "bbox": _in_their_frame(
            instances.pred_boxes.tensor, instances.image_size, orientation
        ).tolist(),
        "bbox_labels": (instances.pred_classes + 1).tolist(),
        "bbox_scores": instances.scores.tolist(),
        "rel_pairs": instances.relations.pairs[order].tolist(),
        "rel_labels": (labels[order] + 1).tolist(),
        "rel_scores": scores[order].tolist(),
        "rel_all_scores": all_scores[order].tolist(),
    }


def _in_their_frame(boxes: Tensor, size: tuple[int, int], orientation: int) -> Tensor:
    """Moves (N, 4) boxes into the stored pixels resized to 600 / 1000, which readers assume."""
    height, width = size
    swaps_axes, *flips = AXES_OF_ORIENTATION[orientation]
    corners = boxes.unflatten(1, (2, 2)) / torch.tensor([width, height])
    corners = torch.where(torch.tensor(flips), 1 - corners.flip(1), corners)
    if swaps_axes:
        corners, height, width = corners.flip(2), width, height
    return (corners * torch.tensor(resized_shape(height, width, 600, 1000)[::-1])).flatten(1)


def write_custom_prediction(folder: Path, lines: Path, vocabulary: Vocabulary) -> None:
    """Writes custom_prediction.json and custom_data_info.json into a folder.

    Args:
        lines: a file with a JSON list on each line: an image's path and its `custom_record`.
        vocabulary: the names that the records' labels index.
    """
    file_names: list[str] = []
    with (
        atomic_text(folder / "custom_prediction.json") as output,
        open(lines, encoding="utf-8") as source,
    ):
        output.write("{")
        for index, (file_name, record) in enumerate(map(json.loads, source)):
            output.write(f'{", " if index else ""}"{index}": {json.dumps(record)}')
            file_names.append(file_name)
        output.write("}")
    info = {
        "idx_to_files": file_names,
        "ind_to_classes": [BACKGROUND, *vocabulary.classes],
        "ind_to_predicates": [BACKGROUND, *vocabulary.predicates],
    }
    write_text(folder / "custom_data_info.json", json.dumps(info))
