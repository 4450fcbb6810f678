"""LayoutNet, our predictor for labels and boxes alone. It learns from annotations without images.

Its keys are under MODEL.RELATION_HEAD.LAYOUT_NET, and custom/boxes_only is the config to start
from. A pair's score depends on which other boxes are given, and not on the image's size. On VRD's
training annotations, none of these helped: messages between objects, the mean of the image's
labels, and gating the layout by the labels.

In shapes there are N objects, P pairs, K predicates and M networks, whose hidden layers are H wide.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.config import parts
from sgg_d2.modeling.features.arrangement import OBJECT_INPUTS, PAIR_INPUTS, Arrangement
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.labelling import known_labels
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY

_MAX_NOISE = 1.2
_GEOMETRY_NOISE = 0.3  # As a share of the labels'.


@dataclass(eq=False, kw_only=True)
class _LayoutContext(Context):
    """Its `as_subject` and `as_object` are (N, M * 2H): a term to add, and one to multiply."""

    arrangement: Arrangement


@RELATION_PREDICTOR_REGISTRY.register()
class LayoutNet(RelationPredictor):
    """Tells predicates from two labels, their boxes and their rivals, as the mean of M networks.

    A network adds terms for subject, object and layout to the product of two terms for the labels,
    and has one more hidden layer. Each is trained to predict alone. The labels are those that were
    given, or the detector's or box classifier's.

    The fewer relations the training data has, the more noise is added to the inputs and the more
    firmly the weights are held near zero. One recipe therefore serves tens of images and thousands.

    Attributes:
        log_rates: (K + 1,) how often pairs have each predicate, which the networks only correct.
        noise: the standard deviation of what training adds to a label's embedding.
        pull: the weight of the squared weights against the loss of one pair.
    """

    reads_pixels = False
    reads_word_vectors = False
    classifies_objects = False
    log_rates: Tensor
    noise: Tensor
    pull: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        head = cfg.MODEL.RELATION_HEAD
        settings, width, label_dim = head.LAYOUT_NET, head.HIDDEN_DIM, head.EMBEDDING_DIM
        self._networks = networks = settings.NETWORKS
        self._noise, self._regularization = settings.NOISE, settings.REGULARIZATION
        self._dropout = head.FEATURE_DROPOUT
        self.pair_feature_dim = width

        self.embedding = nn.Embedding(cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1, networks * label_dim)
        self.summands = _Linears(networks, label_dim + OBJECT_INPUTS, 2 * width)
        self.factors = _Linears(networks, label_dim, 2 * width)
        self.layout = _Linears(networks, PAIR_INPUTS, width)
        self.hidden = _Linears(networks, width, width)
        self.classifier = _Linears(networks, width, head.NUM_PREDICATES + 1)
        self.register_buffer("log_rates", torch.zeros(head.NUM_PREDICATES + 1))
        self.register_buffer("noise", torch.zeros(()))
        self.register_buffer("pull", torch.zeros(()))

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        has_labeller = parts.has_box_head(cfg) or parts.has_box_classifier(cfg)
        if cfg.MODEL.RELATION_HEAD.TASK == "sgcls" and not has_labeller:
            yield (
                "LayoutNet names no objects, so MODEL.RELATION_HEAD.TASK sgcls needs a detector or "
                "a box classifier; start from custom/sgcls_dinov2"
            )

    def start_from(self, prior: DataPrior) -> None:
        if (counts := prior.predicate_counts) is None:
            return
        num_relations = counts.sum().clamp(min=1)
        self.noise.fill_((self._noise / num_relations.sqrt()).clamp(max=_MAX_NOISE))
        self.pull.fill_(self._regularization / max(prior.num_pairs, 1))
        if prior.is_residual:
            for values in self.classifier.parameters():
                nn.init.zeros_(values)
        else:
            unrelated = (prior.num_pairs - num_relations).clamp(min=0)
            counts = torch.cat([counts, unrelated[None]]) + 1
            self.log_rates.copy_((counts / counts.sum()).log())

    def encode(self, objects: ObjectBatch) -> Context:
        labels = known_labels(objects)
        arrangement = Arrangement(objects.boxes, labels, objects.counts)
        embedded = self.embedding(labels).unflatten(1, (self._networks, -1)).transpose(0, 1)
        embedded = self._noisy(embedded, 1)
        boxes = self._noisy(self._for_all(arrangement.object_inputs), _GEOMETRY_NOISE)
        terms = [self.summands(torch.cat([embedded, boxes], dim=2)), self.factors(embedded)]
        as_subject, as_object = (
            torch.cat(halves, dim=2).transpose(0, 1).flatten(1)
            for halves in zip(*(term.chunk(2, dim=2) for term in terms), strict=True)
        )
        return _LayoutContext(
            objects.evidence.log(),
            labels,
            as_subject,
            as_object,
            losses={"loss_weights": self._penalty()} if self.training else {},
            labels_are_final=True,
            arrangement=arrangement,
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, _LayoutContext)
        subject_term, subject_factor = self._terms(context.as_subject, pairs.subjects)
        object_term, object_factor = self._terms(context.as_object, pairs.objects)
        layout = self._for_all(context.arrangement.pair_inputs(pairs.subjects, pairs.objects))
        hidden = self.layout(self._noisy(layout, _GEOMETRY_NOISE))
        hidden = (hidden + subject_term + object_term).addcmul(subject_factor, object_factor).relu()
        if self.training and self._dropout:  # One mask for all networks, as drawing is slow.
            hidden = hidden * nn.functional.dropout(torch.ones_like(hidden[0]), self._dropout)
        hidden = self.hidden(hidden).relu()
        logits = self.classifier(hidden).float() + self.log_rates
        return PairScores(logits.mean(dim=0), hidden[0], member_logits=logits)

    def _terms(self, of_objects: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        """Gives the (M, P, H) summands and factors of (P,) rows of `as_subject` or `as_object`."""
        by_network = of_objects.unflatten(1, (self._networks, 2, -1)).permute(2, 1, 0, 3)
        return tuple(term.contiguous().index_select(1, rows) for term in by_network)

    def _for_all(self, inputs: Tensor) -> Tensor:
        return inputs.expand(self._networks, -1, -1)

    def _noisy(self, inputs: Tensor, share: float) -> Tensor:
        return inputs + share * self.noise * torch.randn_like(inputs) if self.training else inputs

    def _penalty(self) -> Tensor:
        layers = [layer for layer in self.children() if isinstance(layer, _Linears)]
        return self.pull * sum(layer.weight.square().sum() for layer in layers) / self._networks


class _Linears(nn.Module):
    """A linear layer for each of M networks, which map (M, rows, inputs) to (M, rows, outputs)."""

    def __init__(self, num_networks: int, num_inputs: int, num_outputs: int) -> None:
        super().__init__()
        bound = num_inputs**-0.5  # As in nn.Linear.
        self.weight = nn.Parameter(torch.empty(num_networks, num_inputs, num_outputs))
        self.bias = nn.Parameter(torch.empty(num_networks, 1, num_outputs))
        for values in self.parameters():
            nn.init.uniform_(values, -bound, bound)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)
