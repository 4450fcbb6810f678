"""REACT++ (Neau and Falomir, 2026): pairs look at the whole image, and have no union features.

Under MODEL.RELATION_HEAD, its keys are HIDDEN_DIM, ATTENTION_HEADS, PROTOTYPES.DROPOUT and
PAIR_GEOMETRY. That last is our addition, without which it never sees where the boxes are. It keeps
the detector's labels and pools objects by ROIAlign, as our REACT does. Its stored prototypes move
after each pass, so SOLVER.ACCUMULATION_STEPS moves them more often.

In shapes there are N objects, P pairs, C classes and K predicates, and W is the network's width.
Background comes last. The published code's rotary geometry and predicate names are left out, since
neither reaches its logits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import sum_by_index
from sgg_d2.layers.boxes import (
    PAIR_ENCODING_DIM,
    ContinuousBoxes,
    build_box_convention,
    encode_layouts,
)
from sgg_d2.modeling.predictors.attention import Attention, indivisible_widths
from sgg_d2.modeling.predictors.base import Context, DataPrior, ObjectBatch, PairBatch, PairScores
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    copy_word_vectors,
    known_labels,
    known_logits,
)
from sgg_d2.modeling.predictors.prototypes import (
    PrototypeContext,
    PrototypePredictor,
    margin_excess,
    nearest_prototypes,
    similarity_loss,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task
from sgg_d2.utils.ranks import sum_over_ranks

LOSS_WEIGHTS = {"loss_similarity": 1.0, "loss_spacing": 0.1, "loss_margin": 0.5}
_SPACING = 1.5
_MARGIN = 0.4
_PROTOTYPE_RATE = 0.001

_linear = partial(nn.Linear, bias=False)


class RMSNorm(nn.RMSNorm):
    """An `nn.RMSNorm` with the published epsilon, which computes in float32."""

    def __init__(self, dim: int) -> None:
        super().__init__(dim, eps=1e-6)

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows.float())


class SwiGLU(nn.Module):
    """A gated feed-forward block, `expansion` times as wide inside as its input."""

    def __init__(self, in_dim: int, out_dim: int, dropout: float, expansion: float = 4 / 3) -> None:
        super().__init__()
        hidden = 8 * math.ceil(int(in_dim * expansion) / 8)
        self.gate, self.value = _linear(in_dim, hidden), _linear(in_dim, hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = _linear(hidden, out_dim)

    def forward(self, rows: Tensor) -> Tensor:
        """Maps (M, in_dim) to (M, out_dim)."""
        return self.output(self.dropout(F.silu(self.gate(rows)) * self.value(rows)))


class Refinement(nn.Module):
    """Adds a `SwiGLU` block to (M, dim) rows, and normalises the sum."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.block, self.norm = SwiGLU(dim, dim, dropout), RMSNorm(dim)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(rows + self.block(rows))


class PrototypeBank(nn.Module):
    """Keeps a moving average of each predicate's pairs, and a learnt vector until it has had any.

    Attributes:
        learnt, averages: (K + 1, W). Background always has its learnt one.
        counts: (K + 1,) how many training passes have had each predicate.
    """

    averages: Tensor
    counts: Tensor

    def __init__(self, num_predicates: int, dim: int) -> None:
        super().__init__()
        self.learnt = nn.Parameter(torch.randn(num_predicates + 1, dim) / dim**0.5)
        self.register_buffer("averages", torch.zeros(num_predicates + 1, dim))
        self.register_buffer("counts", torch.zeros(num_predicates + 1, dtype=torch.int64))

    def forward(self) -> Tensor:
        """Returns (K + 1, W) vectors of length 1."""
        return torch.where(self.counts[:, None] > 0, self.averages, F.normalize(self.learnt))

    @torch.no_grad()
    def update(self, vectors: Tensor, predicates: Tensor) -> None:
        """Adds the (P, W) vectors of pairs with (P,) labels. Every rank has to call it."""
        totals = sum_by_index(F.pad(vectors, (0, 1), value=1), predicates, len(self.counts))
        totals = sum_over_ranks(totals)
        means = totals[:, :-1] / totals[:, -1:]
        is_seen = means.isfinite().all(dim=1)  # Not so without a pair, or after an overflow.
        is_seen[-1] = False
        rates = torch.where(self.counts > 0, _PROTOTYPE_RATE, 1.0)[:, None]
        moved = F.normalize(self.averages.lerp(means, rates))
        self.averages.copy_(torch.where(is_seen[:, None], moved, self.averages))
        self.counts += is_seen


@dataclass(eq=False, kw_only=True)
class SceneContext(PrototypeContext):
    """A `PrototypeContext` with what the pairs look at.

    Attributes:
        objects: the batch, for its boxes.
        tokens: (B, T, W) those of the B images.
        images: (N,) the image of each object.
    """

    objects: ObjectBatch
    tokens: Tensor
    images: Tensor


@RELATION_PREDICTOR_REGISTRY.register()
class REACTpp(PrototypePredictor):
    """Lets objects attend to all classes and pairs to the image's tokens. It classifies no object.

    As published it never sees where the boxes are, so it cannot tell "above" from "below" but by
    the objects' looks. `convention` adds that.

    Args:
        sizes: the number of classes, and the widths of features, word vectors and W.
        num_predicates: K.
        num_heads: of each attention block.
        dropout: the rate in the attention and feed-forward blocks.
        convention: if given, a layer on `encode_pairs` is added to each pair's vector.
    """

    tasks = (Task.PREDCLS, Task.SGDET)
    classifies_objects = False
    reads_unions = False
    reads_scene = True
    max_scale = 100.0

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        num_heads: int = 4,
        dropout: float = 0.2,
        convention: ContinuousBoxes | None = None,
    ) -> None:
        super().__init__()
        self.pair_feature_dim = dim = sizes.hidden_dim
        self.label_embedding = nn.Embedding(sizes.num_classes + 1, sizes.embedding_dim)
        self.label_embedding.requires_grad_(False)
        self.class_tokens = SwiGLU(sizes.embedding_dim, dim, dropout, expansion=2)
        self.roles = nn.Sequential(_linear(sizes.feature_dim, 2 * dim), RMSNorm(2 * dim))
        self.subject_attention, self.object_attention, self.scene_attention = (
            Attention(dim, num_heads, dim, dim, dropout, bias=False) for _ in range(3)
        )
        self.role_norm = RMSNorm(dim)
        self.subject_refinement, self.object_refinement, self.pair_refinement = (
            Refinement(dim, dropout) for _ in range(3)
        )
        self.scene_input = _linear(sizes.feature_dim, dim)
        self.scene_norm, self.scene_gate = RMSNorm(dim), _linear(dim, dim)
        self.head = nn.Sequential(
            _linear(dim, 2 * dim), RMSNorm(2 * dim), nn.SiLU(), _linear(2 * dim, dim)
        )
        self.bank = PrototypeBank(num_predicates, dim)
        self.convention = convention
        if convention is not None:
            self.geometry_encoder = nn.Sequential(
                nn.Linear(PAIR_ENCODING_DIM, dim), nn.SiLU(), _linear(dim, dim)
            )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "num_heads": head.ATTENTION_HEADS,
            "dropout": head.PROTOTYPES.DROPOUT,
            "convention": build_box_convention(cfg) if head.PAIR_GEOMETRY else None,
        }

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        return indivisible_widths(cfg, "HIDDEN_DIM")

    def start_from(self, prior: DataPrior) -> None:
        super().start_from(prior)
        copy_word_vectors(self.label_embedding, prior.vocabulary.classes, prior.word_vectors)

    def encode(self, objects: ObjectBatch) -> SceneContext:
        labels, classes = known_labels(objects), self.class_tokens(self.label_embedding.weight)
        as_subject, as_object = (
            refine(self.role_norm(half + attend(half, classes))) + classes[labels]
            for half, attend, refine in zip(
                self.roles(objects.features).chunk(2, dim=1),
                (self.subject_attention, self.object_attention),
                (self.subject_refinement, self.object_refinement),
                strict=True,
            )
        )
        return SceneContext(
            *(known_logits(objects), labels, as_subject, as_object),
            labels_are_final=True,
            # As published, the averages go through the head a second time.
            prototypes=self._project(self.bank()),
            objects=objects,
            tokens=self.scene_input(objects.scene_tokens),
            images=objects.image_indices,
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, SceneContext)
        subjects, objects = context.as_subject[pairs.subjects], context.as_object[pairs.objects]
        joined = subjects * objects + subjects - objects
        if self.convention is not None:
            layouts = encode_layouts(*pairs.ends_of(context.objects.boxes), self.convention)
            geometry = torch.cat([*pairs.ends_of(context.objects.geometry), layouts], dim=1)
            joined = joined + self.geometry_encoder(geometry)
        vectors = self.pair_refinement(joined)

        num_images, num_tokens, _ = context.tokens.shape
        owners = torch.arange(num_images, device=vectors.device).repeat_interleave(num_tokens)
        is_visible = context.images[pairs.subjects, None] == owners
        seen = self.scene_attention(vectors, context.tokens.flatten(0, 1), is_visible)
        gate = self.scene_gate(self.scene_norm(vectors + seen)).sigmoid()
        vectors = self._project(vectors + gate * seen)
        return PairScores(self.logits(vectors, context.prototypes), vectors)

    def pair_losses(
        self, context: Context, pairs: PairBatch, scores: PairScores, predicates: Tensor
    ) -> dict[str, Tensor]:
        """Returns the three losses times their `LOSS_WEIGHTS`, and moves the stored prototypes."""
        assert isinstance(context, SceneContext)
        prototypes = context.prototypes
        excess = margin_excess(scores.features, prototypes.detach(), predicates)
        losses = {
            "loss_similarity": similarity_loss(prototypes, prototypes),
            "loss_spacing": F.softplus(_SPACING - nearest_prototypes(prototypes, 2).sum(1)).mean(),
            "loss_margin": F.softplus(_MARGIN + excess).sum() / max(len(excess), 1),
        }
        if self.training:
            self.bank.update(scores.features, predicates)
        return {name: LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}

    def _project(self, vectors: Tensor) -> Tensor:
        return F.normalize(self.head(vectors).float())
