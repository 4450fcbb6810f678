"""VCTree (Tang et al., 2019), in the form of Tang et al. (2020): objects as a learnt tree.

It has the keys of MOTIFS under MODEL.RELATION_HEAD, and TREE_INPUT_DIM for the network that scores
the tree's edges. The trees are built on the CPU, also when the rest runs on a GPU.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import BatchNorm, xavier_linear
from sgg_d2.layers.boxes import (
    BOX_ENCODING_DIM,
    OVERLAP_SUMMARY_DIM,
    ContinuousBoxes,
    build_box_convention,
    summarize_overlaps,
)
from sgg_d2.modeling.predictors.base import DataPrior, ObjectBatch
from sgg_d2.modeling.predictors.context import (
    ContextModel,
    ContextSizes,
    FusionPredictor,
    log_frequencies,
)
from sgg_d2.modeling.predictors.pair_table import PairTableModule, counts_of
from sgg_d2.modeling.predictors.trees import BiTreeLSTM, Forest, TreeDecoder
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task
from sgg_d2.structures.statistics import LabelPairCounts


class EdgeScorer(PairTableModule):
    """Computes the score matrix from which trees are built: how likely two objects are related.

    A score is a prior on the two labels, times a gate on the objects' features and boxes.

    Args:
        sizes: the widths of the context model.
        input_dim: the width to which each of an object's four inputs is projected.
        convention: how overlaps are measured.

    Attributes:
        label_prior: (C + 1, C + 1), or if that is too large (S,) for the `seen_pairs`.
    """

    label_prior: nn.Parameter

    def __init__(self, sizes: ContextSizes, input_dim: int, convention: ContinuousBoxes) -> None:
        super().__init__("label_prior", (sizes.num_classes + 1, sizes.num_classes + 1))
        self.convention = convention
        self.from_features = xavier_linear(sizes.feature_dim, input_dim)
        self.from_evidence = xavier_linear(sizes.embedding_dim, input_dim)
        self.from_box = _normalized_layer(BOX_ENCODING_DIM, input_dim)
        self.from_overlaps = _normalized_layer(OVERLAP_SUMMARY_DIM, input_dim)
        self.mix = xavier_linear(4 * input_dim, sizes.hidden_dim)
        self.as_child = xavier_linear(sizes.hidden_dim, sizes.hidden_dim)
        self.as_parent = xavier_linear(sizes.hidden_dim, sizes.hidden_dim)
        self.gate = nn.Linear(3 * sizes.hidden_dim + 1, 1)

    def start_from(self, counts: LabelPairCounts) -> None:
        """Sets the prior on labels from (C + 1, C + 1, K + 1) training counts."""

        def one_way(pairs: np.ndarray) -> np.ndarray:
            # A sum of logarithms, as published, so every entry starts far below zero.
            return log_frequencies(counts_of(counts, pairs)).sum(axis=1)

        self.fill(self.pairs_to_hold(counts), lambda x: one_way(x) + one_way(self._reversed(x)))

    def pairs_to_hold(self, counts: LabelPairCounts) -> np.ndarray:
        related = super().pairs_to_hold(counts)
        return np.union1d(related, self._reversed(related))  # The prior starts symmetric.

    def _reversed(self, pairs: np.ndarray) -> np.ndarray:
        subjects, objects = np.divmod(pairs, self.num_labels)
        return objects * self.num_labels + subjects

    def forward(self, objects: ObjectBatch, evidence: Tensor) -> list[Tensor]:
        """Returns (N_i, N_i) logits for each image, with parents as rows.

        `evidence` is (N, embedding_dim); see `ContextModel.arrange`.
        """
        overlaps = [summarize_overlaps(image.boxes, self.convention) for image in objects.images]
        parts = [
            self.from_features(objects.features.detach()),
            self.from_evidence(evidence.detach()),
            self.from_box(objects.geometry),
            self.from_overlaps(torch.cat(overlaps)),
        ]
        mixed = self.mix(torch.cat(parts, dim=1)).relu()
        columns = self.as_parent(mixed).relu(), self.as_child(mixed).relu(), objects.evidence
        by_image = zip(*(column.split(objects.counts) for column in columns), strict=True)
        return [self._score_image(*rows) for rows in by_image]

    def expected_prior(self, labels: Tensor) -> Tensor:
        """Returns the (N, N) prior between objects with (N, C + 1) probabilities of labels."""
        if self.seen_pairs is None:
            return labels @ self.label_prior @ labels.T
        subjects, objects = self.seen_labels()
        unseen = self.label_prior[-1].detach()
        # The product of a sparse matrix, whose gradient torch.sparse would make dense.
        starts = torch.searchsorted(subjects, torch.arange(self.num_labels, device=labels.device))
        differences = self.label_prior[:-1] - unseen
        by_subject = F.embedding_bag(
            objects, labels.T.contiguous(), starts, mode="sum", per_sample_weights=differences
        )
        return labels @ by_subject + unseen

    def _score_image(self, parents: Tensor, children: Tensor, labels: Tensor) -> Tensor:
        prior = self.expected_prior(labels)
        # The gate is linear in [child * parent; child; parent; prior], so no pair is spelt out.
        of_product, of_child, of_parent = self.gate.weight[0, :-1].chunk(3)
        gate = (parents * of_product + of_child) @ children.T + (parents @ of_parent)[:, None]
        return (gate + self.gate.weight[0, -1] * prior + self.gate.bias).sigmoid() * prior


def _normalized_layer(input_dim: int, output_dim: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_dim, output_dim), BatchNorm(output_dim, 0.001), nn.ReLU())


def tree_loss(edge_logits: Sequence[Tensor], related: Sequence[Tensor]) -> Tensor:
    """Returns the binary cross-entropy of the edge logits against which objects are related.

    Both are (N_i, N_i) for each image. The mean is over an image's entries, and then over the
    images that have objects.
    """
    per_image = [
        F.binary_cross_entropy_with_logits(logits.float(), target.float(), reduction="sum")
        / max(logits.numel(), 1)
        for logits, target in zip(edge_logits, related, strict=True)
    ]
    return torch.stack(per_image).sum() / max(sum(len(target) > 0 for target in related), 1)


class TreeContext(ContextModel):
    """Computes object and edge context with `BiTreeLSTM`s, on trees that an `EdgeScorer` gives."""

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        edge_scorer: EdgeScorer,
        decoder: TreeDecoder,
        labels_given: bool,
    ) -> None:
        super().__init__(
            sizes,
            object_encoder=BiTreeLSTM(sizes.object_input_dim, sizes.hidden_dim),
            decoder=decoder,
            edge_encoder=BiTreeLSTM(sizes.edge_input_dim, sizes.hidden_dim),
            labels_given=labels_given,
        )
        self.edge_scorer = edge_scorer

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head, sizes = cfg.MODEL.RELATION_HEAD, ContextSizes.from_config(cfg)
        return {
            "sizes": sizes,
            "edge_scorer": EdgeScorer(sizes, head.TREE_INPUT_DIM, build_box_convention(cfg)),
            "decoder": TreeDecoder(sizes, head.DECODER_DROPOUT),
            "labels_given": Task(head.TASK).labels_given,
        }

    def start_from(self, prior: DataPrior) -> None:
        super().start_from(prior)
        self.edge_scorer.start_from(prior.label_pair_counts())

    def arrange(self, objects: ObjectBatch, evidence: Tensor) -> tuple[Forest, dict[str, Tensor]]:
        logits = self.edge_scorer(objects, evidence)
        # From the probabilities, not the logits: their ties decide the published trees.
        forest = Forest([image_logits.float().sigmoid() for image_logits in logits])
        if objects.related is None:
            return forest, {}
        return forest, {"loss_tree": tree_loss(logits, objects.related)}


@RELATION_PREDICTOR_REGISTRY.register()
class VCTree(FusionPredictor):
    """The visual context tree model: a `FusionPredictor` on a `TreeContext`."""

    relu_on_roles = True

    @classmethod
    def build_context_model(cls, cfg: CfgNode) -> ContextModel:
        return TreeContext(cfg)
