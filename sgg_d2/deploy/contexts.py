"""The twins of those steps of the predictors that count or loop over objects in Python.

Each computes for one image what its original does, with the original's layers. In shapes there are
N objects, P pairs and C classes. VCTree's twins are in `trees.py`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.deploy.detection import late_nms, survivors
from sgg_d2.deploy.loops import repeat
from sgg_d2.deploy.tracing import twin_of
from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.modeling.features import arrangement
from sgg_d2.modeling.features.arrangement import Arrangement
from sgg_d2.modeling.features.scene import SceneTokens
from sgg_d2.modeling.predictors import ObjectBatch, labelling
from sgg_d2.modeling.predictors.context import FrequencyBias
from sgg_d2.modeling.predictors.kern import PairNetwork
from sgg_d2.modeling.predictors.motifs import BiLSTM, HighwayDecoder, MotifsContext, highway_step
from sgg_d2.structures.instances import Detections


def with_row(rows: Tensor, index: Tensor, row: Tensor) -> Tensor:
    """Returns (N, D) rows, of which the one at `index` is replaced by the (1, D) `row`."""
    return torch.where((torch.arange(rows.shape[0]) == index)[:, None], row, rows)


@twin_of(MotifsContext.arrange)
def _right_to_left(_: MotifsContext, objects: ObjectBatch, evidence: Tensor) -> Any:
    """Gives the (N,) order of the objects in the place of `Sequences`."""
    return (objects.boxes[:, 0] + objects.boxes[:, 2]).argsort(descending=True), {}


@twin_of(BiLSTM.forward)
def _run_lstm(encoder: BiLSTM, inputs: Tensor, order: Tensor) -> Tensor:
    states, _ = encoder.lstm(inputs[order][:, None])
    return encoder.output(states[:, 0])[order.argsort()]


@twin_of(HighwayDecoder.forward)
def _decode_sequence(
    decoder: HighwayDecoder, inputs: Tensor, order: Tensor, objects: ObjectBatch
) -> tuple[Tensor, Tensor]:
    object_terms, label_terms = decoder.input_terms(inputs)

    def step(index: Tensor, logits: Tensor, state: Tensor, memory: Tensor, fed: Tensor) -> Any:
        row = order[index]
        input_term = object_terms[row] + label_terms[fed]
        state, memory = highway_step(input_term, decoder.from_state(state), memory)
        of_row = decoder.classifier(state)
        return with_row(logits, row, of_row), state, memory, of_row[:, :-1].argmax(dim=1) + 1

    blank = torch.zeros(1, decoder.from_state.in_features)
    logits = torch.zeros(inputs.shape[0], decoder.num_classes + 1)
    logits, *_ = repeat(inputs.shape[0], step, logits, blank, blank, torch.tensor([0]))
    class_boxes = objects.images[0].class_boxes
    return logits, late_nms(logits, class_boxes, decoder.convention, decoder.nms_threshold)


@twin_of(FrequencyBias._expected_of_sparse)
def _expected_of_sparse(
    table: FrequencyBias, probabilities: Tensor, subjects: Tensor, objects: Tensor
) -> Tensor:
    subject_labels, object_labels = table.seen_labels()
    chances = probabilities[:, subject_labels][subjects] * probabilities[:, object_labels][objects]
    return table.bias[-1] + chances @ (table.bias[:-1] - table.bias[-1])


@twin_of(labelling.per_class_nms)
def _per_class_nms(
    logits: Tensor, objects: ObjectBatch, convention: ContinuousBoxes
) -> tuple[Tensor, Tensor]:
    scores, class_boxes = logits.softmax(dim=1)[:, :-1], objects.images[0].class_boxes
    survives = scores >= 0
    if class_boxes is not None:
        boxes = convention.to_continuous(class_boxes)
        survives = survivors(boxes, scores, labelling._PER_CLASS_NMS_THRESHOLD, -1)
    return (scores * survives).argmax(dim=1), survives


@twin_of(PairNetwork.forward)
def _run_pair_graphs(network: PairNetwork, ends: Tensor, unions: Tensor, shares: Tensor) -> Any:
    """Runs them in one block, since the pairs come in chunks already."""
    return network._run(ends, network.pair_input(unions)[:, None], shares[..., None])


@twin_of(SceneTokens._cells)
def _scene_cells(tokens: SceneTokens, image: Detections) -> Tensor:
    """Writes the adaptive pooling, which the exporter has only for fixed sizes, as two products."""
    maps, cells = image.feature_maps[tokens.in_feature], torch.arange(4)[:, None]
    for side in reversed(image.image_size):
        length, positions = (side + tokens.stride - 1) // tokens.stride, torch.arange(maps.shape[3])
        is_within = (positions >= cells * length // 4) & (4 * positions < (cells + 1) * length)
        maps = F.linear(maps, F.normalize(is_within.float(), p=1)).transpose(2, 3)
    return maps.flatten(2).transpose(1, 2)


@twin_of(Arrangement.__init__)
def _arrange_image(layout: Arrangement, boxes: Tensor, labels: Tensor, counts: Any) -> None:
    """Sets the same fields from (N, N) tables, where the original lists the pairs of a batch."""
    count, rows = boxes.shape[0], torch.arange(boxes.shape[0])
    origin = boxes[:, :2].amin(dim=0)
    frame = (boxes[:, 2:].amax(dim=0) - origin + 1).expand(count, 2)
    layout._boxes, layout._frame_sizes, layout._offsets = boxes, frame, rows * count

    owners, partners = rows[:, None].expand(-1, count).flatten(), rows.repeat(count)
    ends = boxes[owners], boxes[partners]
    _, covered, iou = arrangement._overlaps(*ends)
    distances = layout._distances(owners, arrangement._offsets(*ends))
    affinities = covered.amax(dim=1) + (iou - distances)[:, 0]
    weights = (arrangement._SHARPNESS * affinities).exp() * (owners != partners)
    weights, are_alike = weights.view(count, count), (labels[:, None] == labels).float()
    totals = weights @ are_alike, weights.sum(dim=1, keepdim=True)
    shares = torch.stack([weights / (total + 1e-9) for total in totals], dim=2).flatten(0, 1)
    layout._shares = (shares + 1e-3).log() / 2 + torch.tensor([0.0, 1.0])

    sizes = arrangement._sizes(boxes)
    columns = [
        4 * (boxes - origin.repeat(2)) / frame.repeat(1, 2) - 2,
        (sizes / frame).log() + 1.5,
        (sizes[:, :1] / sizes[:, 1:]).log(),
        are_alike.sum(dim=1, keepdim=True).log(),
        torch.ones_like(are_alike).sum(dim=1, keepdim=True).log() - 2,
    ]
    layout.object_inputs = torch.cat(columns, dim=1)
