"""MOTIFS (Zellers et al., 2018), in the form of Tang et al. (2020): objects as a sequence.

Under MODEL.RELATION_HEAD, its widths are FEATURE_DIM, EMBEDDING_DIM, POSITION_DIMS and HIDDEN_DIM,
and its options are FREQUENCY_BIAS, WORD_VECTORS, DECODER_DROPOUT and LATE_NMS_THRESH.

It differs from their Scene-Graph-Benchmark.pytorch in that:

- Objects with equal centres keep their order, which there is arbitrary.
- An object that the NMS of its labels leaves without one takes its best, and not background.
- It takes any batch size, and images with one box or none. That code tests SGCls and SGDet with one
  image on each GPU, and gives such an image a dummy pair.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from sgg_d2.layers.blocks import is_inferring
from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.layers.nms import assign_labels
from sgg_d2.modeling.predictors.base import ObjectBatch
from sgg_d2.modeling.predictors.context import (
    ContextModel,
    FusionPredictor,
    LabelDecoder,
)
from sgg_d2.modeling.predictors.labelling import ContextSizes
from sgg_d2.precision import in_float32
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task
from sgg_d2.structures.instances import upload


class Sequences:
    """Orders the objects of each of B images from right to left, as sequences of T steps.

    Args:
        boxes: (N, 4) of all images, one image after another.
        counts: the number of objects in each image.

    Attributes:
        lengths: (B,) the number of steps of each sequence.
        images, steps: (N,) the sequence that each object is in, and its place there.
    """

    def __init__(self, boxes: Tensor, counts: Sequence[int]) -> None:
        sizes = torch.tensor(counts)
        # An image without objects gets one step of padding, since an LSTM takes no empty sequence.
        self.lengths = sizes.clamp(min=1)
        self.images = upload(torch.repeat_interleave(sizes), boxes.device)
        centers = (boxes[:, 0] + boxes[:, 2]).split(list(counts))
        self.steps = torch.cat([x.argsort(descending=True, stable=True).argsort() for x in centers])

    def pad(self, rows: Tensor) -> Tensor:
        """Arranges (N, ...) rows as (T, B, ...) sequences, padded with zeros."""
        padded = rows.new_zeros(int(self.lengths.max()), len(self.lengths), *rows.shape[1:])
        return padded.index_put((self.steps, self.images), rows)

    def unpad(self, padded: Tensor) -> Tensor:
        """Undoes `pad`: returns (N, ...) rows in the order of the batch."""
        return padded[self.steps, self.images]


def run_on_padded(rnn: nn.RNNBase, padded: Tensor, lengths: Tensor) -> Tensor:
    """Gives an RNN's (T, B, H) states for (T, B, D) sequences whose (B,) lengths are on the host.

    Steps beyond the longest sequence are left out.
    """
    is_narrowed = padded.is_cuda and torch.is_autocast_enabled("cuda")
    if is_narrowed and torch.get_autocast_dtype("cuda") == torch.bfloat16:
        # Autocast would run cuDNN in float16, in which gradients without a loss scale underflow.
        with in_float32(padded):
            return run_on_padded(rnn, padded.float(), lengths)
    # torch would sort them itself, but wait for a GPU on the way there and on the way back.
    lengths, order = lengths.sort(descending=True)
    order, places = upload((order, order.argsort()), padded.device)
    states, _ = rnn(pack_padded_sequence(padded.index_select(1, order), lengths))
    return pad_packed_sequence(states)[0].index_select(1, places)


class BiLSTM(nn.Module):
    """A bidirectional LSTM over the objects of each image, and a linear layer on its states."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_dim, hidden_dim, bidirectional=True)
        self.output = nn.Linear(2 * hidden_dim, hidden_dim)

    def forward(self, inputs: Tensor, sequences: Sequences) -> Tensor:
        """Maps (N, input_dim) to (N, hidden_dim)."""
        states = run_on_padded(self.lstm, sequences.pad(inputs), sequences.lengths)
        return self.output(sequences.unpad(states))


class HighwayDecoder(LabelDecoder):
    """Decodes labels with a highway LSTM, whose extra gate can carry the input past the cell.

    It is teacher-forced in training, and runs late NMS in testing. In shapes H is `hidden_dim`.

    Args:
        sizes: the widths of the layers.
        dropout: the rate of the recurrent dropout on the hidden state.
        convention, nms_threshold: the arguments of `assign_labels`.
    """

    runs_late_nms = True

    def __init__(
        self, sizes: ContextSizes, dropout: float, convention: ContinuousBoxes, nms_threshold: float
    ) -> None:
        super().__init__(sizes, dropout)
        self.convention = convention
        self.nms_threshold = nms_threshold
        input_dim = sizes.decoder_input_dim + sizes.embedding_dim
        self.from_input = nn.Linear(input_dim, 6 * sizes.hidden_dim)
        self.from_state = nn.Linear(sizes.hidden_dim, 5 * sizes.hidden_dim)
        nn.init.zeros_(self.from_input.bias)
        nn.init.zeros_(self.from_state.bias)

    def forward(
        self, inputs: Tensor, structure: Sequences, objects: ObjectBatch
    ) -> tuple[Tensor, Tensor]:
        logits, labels = self._run(inputs, structure, objects.target_labels)
        if not self.training:
            nms = partial(assign_labels, convention=self.convention, threshold=self.nms_threshold)
            class_boxes = [image.class_boxes for image in objects.images]
            labels = torch.cat(list(map(nms, logits.split(objects.counts), class_boxes)))
        return logits, labels

    def input_terms(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Applies the input layer to (N, decoder_input_dim) inputs and to all labels, apart.

        Only the previous label depends on the step before, so the wide product runs just once.

        Returns:
            (N, 6H) for the objects, and (C + 2, 6H) for each label that may come before one.
        """
        weight, split = self.from_input.weight, -self.embedding.embedding_dim
        object_terms = F.linear(inputs, weight[:, :split], self.from_input.bias)
        return object_terms, F.linear(self.embedding.weight, weight[:, split:])

    def decode(self, object_terms: Tensor, label_terms: Tensor) -> Tensor:
        """Gives the (T, B, C + 1) logits of inference, in which each guess feeds the next step.

        On a GPU the time of this loop is that of starting its kernels. So it computes what
        `highway_step` does in as few as it can, twelve a step, and in place.

        Args:
            object_terms, label_terms: (T, B, 6H) and (C + 2, 6H), from `input_terms`.
        """
        steps, num_images, width = *object_terms.shape[:2], self.from_state.in_features
        object_terms = object_terms + F.pad(self.from_state.bias, (0, width))
        label_terms = label_terms.roll(-1, dims=0)  # Now label l is row l, and "none yet" is last.
        previous = label_terms.new_full([num_images], len(label_terms) - 1, dtype=torch.int64)
        state, memory, summed, opened = (
            object_terms.new_zeros(num_images, count * width) for count in (1, 1, 6, 5)
        )
        gates, carried = summed.split(5 * width, dim=1)
        candidate = gates.chunk(5, dim=1)[2]
        input_gate, forget_gate, _, output_gate, highway = opened.chunk(5, dim=1)
        recurrent, classes = self.from_state.weight.T, self.classifier.weight.T
        logits = object_terms.new_empty(steps, num_images, self.num_classes + 1)
        for term, of_step, of_classes in zip(object_terms, logits, logits[..., :-1], strict=True):
            torch.index_select(label_terms, 0, previous, out=summed).add_(term)
            torch.sigmoid(gates.addmm_(state, recurrent), out=opened)
            memory.mul_(forget_gate).addcmul_(input_gate, candidate.tanh_())
            torch.lerp(carried, memory.tanh().mul_(output_gate), highway, out=state)
            torch.addmm(self.classifier.bias, state, classes, out=of_step)
            torch.argmax(of_classes, dim=1, out=previous)
        return logits

    def _run(
        self, inputs: Tensor, sequences: Sequences, targets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the logits, and the labels fed to the next step: the targets, if given."""
        object_terms, label_terms = self.input_terms(inputs)
        is_autocast = torch.is_autocast_enabled(inputs.device.type)
        if targets is None and is_inferring(self) and not is_autocast:
            guessed = sequences.unpad(self.decode(sequences.pad(object_terms), label_terms))
            return guessed, guessed[:, :-1].argmax(dim=1)
        if targets is None:
            targets = torch.full_like(sequences.steps, self.num_classes)

        num_images = len(sequences.lengths)
        state = memory = inputs.new_zeros(num_images, self.from_state.in_features)
        kept = self.dropout(torch.ones_like(state))  # One mask for all steps of an image.
        previous = targets.new_zeros(num_images)
        logits, labels = [], []
        for term, target in zip(sequences.pad(object_terms), sequences.pad(targets), strict=True):
            input_term = term + F.embedding(previous, label_terms)
            state, memory = highway_step(input_term, self.from_state(state), memory)
            state = state * kept
            logits.append(self.classifier(state))
            guess = logits[-1][:, :-1].argmax(dim=1)
            labels.append(torch.where(target < self.num_classes, target, guess))
            previous = labels[-1] + 1
        return sequences.unpad(torch.stack(logits)), sequences.unpad(torch.stack(labels))


def highway_step(input_term: Tensor, state_term: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """Takes one step of a highway LSTM.

    Args:
        input_term: (B, 6H) the input's part in the five gates, and the input to be carried.
        state_term: (B, 5H) the previous hidden state's part in the gates.
        memory: (B, H) the previous cell state.

    Returns:
        The next hidden state and cell state, both (B, H).
    """
    width = state_term.shape[1]
    gates, carried = input_term[:, :width] + state_term, input_term[:, width:]
    input_gate, forget_gate, candidate, output_gate, highway = gates.chunk(5, dim=1)
    memory = input_gate.sigmoid() * candidate.tanh() + forget_gate.sigmoid() * memory
    highway = highway.sigmoid()
    return highway * output_gate.sigmoid() * memory.tanh() + (1 - highway) * carried, memory


class MotifsContext(ContextModel):
    """Computes object and edge context with `BiLSTM`s over the objects from right to left."""

    @configurable
    def __init__(self, sizes: ContextSizes, *, decoder: HighwayDecoder, labels_given: bool) -> None:
        super().__init__(
            sizes,
            object_encoder=BiLSTM(sizes.object_input_dim, sizes.hidden_dim),
            decoder=decoder,
            edge_encoder=BiLSTM(sizes.edge_input_dim, sizes.hidden_dim),
            labels_given=labels_given,
        )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head, sizes = cfg.MODEL.RELATION_HEAD, ContextSizes.from_config(cfg)
        convention = build_box_convention(cfg)
        decoder = HighwayDecoder(sizes, head.DECODER_DROPOUT, convention, head.LATE_NMS_THRESH)
        return {"sizes": sizes, "decoder": decoder, "labels_given": Task(head.TASK).labels_given}

    def arrange(
        self, objects: ObjectBatch, evidence: Tensor
    ) -> tuple[Sequences, dict[str, Tensor]]:
        return Sequences(objects.boxes, objects.counts), {}


@RELATION_PREDICTOR_REGISTRY.register()
class MOTIFS(FusionPredictor):
    """The stacked motif network: a `FusionPredictor` on a `MotifsContext`."""

    @classmethod
    def build_context_model(cls, cfg: CfgNode) -> ContextModel:
        return MotifsContext(cfg)
