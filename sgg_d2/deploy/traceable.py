"""Runs MOTIFS on one image with given boxes, in a way that a trace can follow for any sizes.

It is for a program that calls `torch.onnx.export` itself. `export_onnx` has `graphs.py` instead.
"""

from typing import Any

import torch
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.debias import PairPredictions
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.predictors import Context, ObjectBatch
from sgg_d2.modeling.predictors.labelling import known_logits
from sgg_d2.modeling.predictors.motifs import BiLSTM, HighwayDecoder, highway_step
from sgg_d2.structures.instances import Detections

OUTPUTS = ("relations", "scores", "predicate_scores", "object_labels", "object_scores")


class TraceableMotifs(nn.Module):
    """Wraps a MOTIFS model so that its trace holds for any image size and number of boxes.

    It uses the model's layers. Only the steps that count objects in Python are written anew.
    """

    def __init__(self, model: SceneGraphRCNN) -> None:
        super().__init__()
        self.model = model
        self.head = model.roi_heads.relation

    def forward(
        self, image: Tensor, boxes: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Scores all P = N (N - 1) pairs of the boxes, for K predicates.

        Args:
            image: (3, H, W) pixels from 0 to 255, resized and in the model's channel order.
            boxes: (N, 4) corners in those pixels.
            labels: (N,) classes, if they are given.

        Returns:
            The `OUTPUTS`, with pairs best first: (P, 3) subject, object and predicate; (P,) triplet
            scores; (P, K) predicate scores; (N,) object labels; and (N,) object scores.
        """
        head, detections = self.head, self._detections(image, boxes, labels)
        context = self._encode(head.object_batch([detections]))
        probabilities = context.object_logits.softmax(dim=1)
        object_scores = probabilities.gather(1, context.labels[:, None])[:, 0]

        indices = torch.arange(boxes.shape[0])
        pairs = (indices[:, None] != indices[None]).nonzero()
        logits = head.score(context, [detections], [pairs]).logits
        predictions = PairPredictions(lambda: logits, is_multi_label=head.is_multi_label)
        predicate_scores = head.scorings.score(predictions, head.scoring, head.strength)[:, :-1]
        best, predicates = predicate_scores.max(dim=1)
        triplet_scores = best * object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]
        scores, rows = triplet_scores.sort(descending=True)
        relations = torch.cat([pairs, predicates[:, None]], dim=1)[rows]
        return relations, scores, predicate_scores[rows], context.labels + 0, object_scores

    def _detections(self, image: Tensor, boxes: Tensor, labels: Tensor | None) -> Detections:
        model, heads = self.model, self.model.roi_heads
        _, height, width = image.shape
        pixels = (image - model.pixel_mean) / model.pixel_std
        if (step := model.backbone.size_divisibility) > 1:
            pixels = F.pad(
                pixels, (0, (step - width % step) % step, 0, (step - height % step) % step)
            )
        maps = model.backbone(pixels[None])
        detections = Detections((height, width), maps, boxes, labels)
        if labels is None and heads.box_head is not None:
            pooled = heads.box_pooler([maps[x] for x in heads.box_in_features], [Boxes(boxes)])
            detections.class_logits, _ = heads.box_predictor(heads.box_head(pooled))
        return detections

    def _encode(self, objects: ObjectBatch) -> Context:
        """Computes what `MOTIFS.encode` does, for one image and without packed sequences."""
        predictor: Any = self.head.predictor
        model = predictor.context_model
        # ONNX sorts stably, as MOTIFS needs.
        order = (objects.boxes[:, 0] + objects.boxes[:, 2]).sort(descending=True).indices
        back = order.sort().indices
        evidence = objects.evidence @ model.evidence_embedding.weight
        positions = model.position_embedding(objects.geometry)
        inputs = torch.cat([objects.features, evidence, positions], dim=1)[order]
        object_context = _run_lstm(model.object_encoder, inputs)

        if objects.given_labels is None:
            logits = _decode(model.decoder, torch.cat([inputs, object_context], dim=1))[back]
            labels = logits[:, :-1].argmax(dim=1)
        else:
            logits, labels = known_logits(objects), objects.given_labels
        edge_inputs = torch.cat([model.label_embedding(labels), objects.features], dim=1)[order]
        edge_context = _run_lstm(
            model.edge_encoder, torch.cat([edge_inputs, object_context], dim=1)
        )
        return Context(logits, labels, *predictor.projection(edge_context[back]))


def _run_lstm(encoder: BiLSTM, sequence: Tensor) -> Tensor:
    return encoder.output(encoder.lstm(sequence[:, None])[0][:, 0])


def _decode(decoder: HighwayDecoder, sequence: Tensor) -> Tensor:
    layers = [*decoder.from_state.parameters(), *decoder.classifier.parameters()]
    return torch.jit.script(_decoder_loop)(*decoder.input_terms(sequence), *layers)


def _decoder_loop(
    input_terms: Tensor,
    label_terms: Tensor,
    state_weight: Tensor,
    state_bias: Tensor,
    class_weight: Tensor,
    class_bias: Tensor,
) -> Tensor:
    """Decodes labels one object at a time. It is scripted, since a trace would unroll the loop."""
    state = torch.zeros_like(state_weight[:1])
    memory, label_term = state, label_terms[:1]
    logits = class_bias[None][:0]
    for step in range(input_terms.shape[0]):
        state_term = F.linear(state, state_weight, state_bias)
        state, memory = highway_step(input_terms[step][None] + label_term, state_term, memory)
        step_logits = F.linear(state, class_weight, class_bias)
        logits = torch.cat([logits, step_logits])
        label_term = label_terms.index_select(0, step_logits[:, :-1].argmax(dim=1) + 1)
    return logits
