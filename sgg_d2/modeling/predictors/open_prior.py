"""The built-in model: what is usual for two English names in a given layout.

It reads no pixels. For a pair of objects, each concept of its lexicon scores

    (the concept's rate between the two labels + a floor) * (the layout's likelihood ratio),

and the concepts are then shared out among the predicates that were asked for. `RelationKnowledge`
holds these fixed tables, and `OpenPrior` adds to them what it learns from a user's own data.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.modeling.features.layout import CUES, NUM_LAYOUT_FEATURES, LayoutCues, layout_features
from sgg_d2.modeling.lexicon import Concept, Lexicon
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.precision import in_float32
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.instances import host_copy, upload

ANCHORS_PER_WORD = 4
# Once trained, the model expects this share of a pair's relations to be ones that its tables do not
# foresee. That lets new predicates start, and keeps a few odd annotations from bending the rest.
_SURPRISE_SHARE = 0.1
_LEAST_SHARE = 1e-6  # Keeps logits finite.
_CLASS_SCALE = 0.4


class RelationKnowledge(nn.Module):
    """The tables that tools/open_prior fits. Training leaves them as they are.

    A label is a mix of B *kinds*, such as "chair" or "furniture", and rates are stored between
    kinds. There are A anchors, W words, T rates and Q concepts.

    Attributes:
        text: the `Lexicon` as compressed JSON, since detectron2 loads nothing but tensors.
        anchor_kinds: (A, B).
        word_anchors, word_shares: (W, 4) each word's nearest anchors, and their weights.
        triplets, rates: (T, 3) subject kind, concept and object kind, and (T,) their rates.
        floors: (Q,) the rates between any two things.
        cue_powers, log_weights: (2 * len(CUES), Q) and (Q,) each concept's likelihood ratio.
        damping: rates are divided by their sum to this power, so that no pair of labels is
            so usual that its layout stops mattering.
    """

    text: Tensor
    anchor_kinds: Tensor
    word_anchors: Tensor
    word_shares: Tensor
    triplets: Tensor
    rates: Tensor
    floors: Tensor
    cue_powers: Tensor
    log_weights: Tensor
    damping: Tensor

    def __init__(self, sizes: CfgNode) -> None:
        super().__init__()
        words, concepts = (sizes.WORDS, ANCHORS_PER_WORD), sizes.CONCEPTS
        for name, shape, dtype in (
            ("text", (sizes.TEXT_BYTES,), torch.uint8),
            ("anchor_kinds", (sizes.ANCHORS, sizes.KINDS), torch.float32),
            ("word_anchors", words, torch.int32),
            ("word_shares", words, torch.uint8),
            ("triplets", (sizes.RATES, 3), torch.int32),
            ("rates", (sizes.RATES,), torch.float32),
            ("floors", (concepts,), torch.float32),
            ("cue_powers", (2 * len(CUES), concepts), torch.float32),
            ("log_weights", (concepts,), torch.float32),
            ("damping", (), torch.float32),
        ):
            self.register_buffer(name, torch.zeros(shape, dtype=dtype))
        self.cues = LayoutCues().requires_grad_(False)

    @cached_property
    def lexicon(self) -> Lexicon:
        """The names and concepts, which are unpacked from `text` on first use."""
        if not self.text.any():  # No weights were loaded.
            return Lexicon()
        tables = json.loads(zlib.decompress(self.text.cpu().numpy().tobytes()))
        concepts = [Concept(**fields) for fields in tables.pop("concepts")]
        return Lexicon(**tables, concepts=concepts)

    def kinds_of(self, labels: Sequence[str]) -> Tensor:
        """Writes N labels as (N, B) mixes of kinds. An unknown one is zero, leaving the floors."""
        kinds = self.anchor_kinds.new_zeros(len(labels), self.anchor_kinds.shape[1])
        for position, label in enumerate(labels):
            for row, share in self._mix_of(label):
                kinds[position].add_(self.anchor_kinds[row], alpha=share)
        return kinds

    def anchors_of(self, label: str) -> dict[str, float]:
        """Returns the anchors that a label is taken for, with their shares, if it is known."""
        return {self.lexicon.anchors[row]: share for row, share in self._mix_of(label) if share}

    def rates_between(self, kinds: Tensor) -> Tensor:
        """Gives the concepts' (U, U, Q) rates between (U, B) labels, floors included."""
        (num_labels, num_kinds), num_concepts = kinds.shape, len(self.floors)
        subjects, concepts, objects = self.triplets.long().unbind(dim=1)
        by_object = kinds.new_zeros(num_kinds * num_concepts, num_labels).index_add_(
            0, subjects * num_concepts + concepts, kinds.T[objects].mul_(self.rates[:, None])
        )
        rates = kinds @ by_object.view(num_kinds, num_concepts * num_labels)
        rates = rates.view(num_labels, num_concepts, num_labels).transpose(1, 2)
        totals = rates.sum(dim=2, keepdim=True).clamp(min=1e-6)
        return rates.mul_((totals / 0.02) ** -self.damping).add_(self.floors)

    def rates_within_images(self, kinds: Tensor, labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Gives the rates between labels that share an image. A whole batch may have thousands.

        Args:
            kinds: (U, B) the labels of the batch.
            labels: for each image, its objects' (N_i,) rows of `kinds`.

        Returns:
            (R, Q) rates, and the objects' (N, 2) places. The row of a pair is the first place of
            its subject plus the second place of its object.
        """
        rates, places, start = [], [], 0
        for of_image in labels:
            distinct, rows = of_image.unique(return_inverse=True)
            rates.append(self.rates_between(kinds[distinct]).flatten(0, 1))
            places.append(torch.stack([start + rows * len(distinct), rows], dim=1))
            start += len(distinct) ** 2
        return torch.cat(rates), torch.cat(places)

    def likelihood_ratios(self, cues: Tensor) -> Tensor:
        """Turns (P, 2, len(CUES)) cues into (P, 2, Q) ratios, for both directions of a pair."""
        from_either_end = torch.cat([cues, cues.flip(1)], dim=2)
        return (from_either_end @ self.cue_powers + self.log_weights).clamp(max=20).exp()

    def _mix_of(self, label: str) -> list[tuple[int, float]]:
        row = self.lexicon.find_label(label)
        if row is None or (word := row - len(self.anchor_kinds)) < 0:
            return [] if row is None else [(row, 1.0)]
        shares = self.word_shares[word] / 255
        return list(zip(self.word_anchors[word].tolist(), shares.tolist(), strict=True))

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        vars(self).pop("lexicon", None)


@dataclass(eq=False, kw_only=True)
class _NamedContext(Context):
    """The context of `OpenPrior`, in which `as_subject` and `as_object` are (N, K + 1) logits.

    Attributes:
        boxes: (N, 4).
        rates, places: (R, Q) and (N, 2); see `RelationKnowledge.rates_within_images`.
        routes: (2 * Q, K) see `Lexicon.route`.
        weight, shares: (K + 1, F) and (K + 1,) what was learnt about these predicates.
    """

    boxes: Tensor
    rates: Tensor
    places: Tensor
    routes: Tensor
    weight: Tensor
    shares: Tensor


@RELATION_PREDICTOR_REGISTRY.register()
class OpenPrior(RelationPredictor):
    """Relates labelled boxes under any English names, which may come with each call.

    Training fits a linear correction of the logits, which is zero in the built-in model. A
    Gaussian prior holds it near its start, so that few images move it little and many move it far.
    Its weights for a class or a predicate are found by name, and not by position.

    Attributes:
        feature_weight: (K + 1, F) for each pair's F features.
        class_weight: (C, K + 1, 2) for each class as the subject and as the object.
        feature_start, class_start: those two as they were when training began.
        shares: (K + 1,) how often each predicate is in the training data.
        pull: the prior's weight beside the mean loss of a pair.
    """

    reads_pixels = False
    takes_vocabulary = True
    class_keys: Tensor
    class_kinds: Tensor
    predicate_keys: Tensor
    routes: Tensor
    feature_start: Tensor
    class_start: Tensor
    shares: Tensor
    pull: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        sizes, num_classes = cfg.MODEL.OPEN_PRIOR.SIZES, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        num_predicates = cfg.MODEL.RELATION_HEAD.NUM_PREDICATES
        self._regularization = cfg.MODEL.OPEN_PRIOR.REGULARIZATION
        self.knowledge = RelationKnowledge(sizes)
        # Its own names, for calls that bring none.
        self.register_buffer("class_keys", torch.zeros(num_classes, dtype=torch.int64))
        self.register_buffer("class_kinds", torch.zeros(num_classes, sizes.KINDS))
        self.register_buffer("predicate_keys", torch.zeros(num_predicates, dtype=torch.int64))
        self.register_buffer("routes", torch.zeros(2 * sizes.CONCEPTS, num_predicates))

        self.pair_feature_dim = self.feature_dim(cfg)
        self.feature_weight = nn.Parameter(torch.zeros(num_predicates + 1, self.pair_feature_dim))
        self.class_weight = nn.Parameter(torch.zeros(num_classes, num_predicates + 1, 2))
        self.register_buffer("feature_start", torch.zeros(self.feature_weight.shape))
        self.register_buffer("class_start", torch.zeros(self.class_weight.shape))
        self.register_buffer("shares", torch.zeros(num_predicates + 1))
        self.register_buffer("pull", torch.zeros(()))

    @staticmethod
    def feature_dim(cfg: CfgNode) -> int:
        """Returns F, the number of features that a pair has."""
        return 1 + NUM_LAYOUT_FEATURES + 2 * len(CUES) + 2 * cfg.MODEL.OPEN_PRIOR.SIZES.CONCEPTS

    def knows_label(self, label: str) -> bool:
        was_trained = _keys_of([label]).item() in self.class_keys
        return was_trained or self.knowledge.lexicon.find_label(label) is not None

    def knows_predicate(self, predicate: str) -> bool:
        was_trained = _keys_of([predicate]).item() in self.predicate_keys
        return was_trained or self.knowledge.lexicon.supports(predicate)

    @torch.no_grad()
    def load_renamed(self, state: Mapping[str, Tensor], names: Vocabulary) -> None:
        classes, predicates = _keys_of(names.classes), _keys_of(names.predicates)
        by_class = _rows_for(classes, state["class_keys"], state["class_weight"])
        renamed = {
            key: _predicate_rows(predicates, state["predicate_keys"], table, dim)
            for key, table, dim in (
                ("feature_weight", state["feature_weight"], 0),
                ("class_weight", by_class, 1),
                ("shares", state["shares"], 0),
            )
        }
        self.load_state_dict({**state, **dict(self.named_buffers(recurse=False)), **renamed})
        self._take_names(names)

    @torch.no_grad()
    def start_from(self, prior: DataPrior) -> None:
        self._take_names(prior.vocabulary)
        self.feature_start.copy_(self.feature_weight)
        self.class_start.copy_(self.class_weight)
        if (counts := prior.predicate_counts) is not None:
            self.shares[:-1] = (counts + 0.1) / (counts.sum() + 1)
        self.pull.fill_(self._regularization / max(prior.num_pairs, 1))

    def encode(self, objects: ObjectBatch) -> Context:
        if objects.given_labels is None:
            raise InputError("the OpenPrior predictor needs the label of every box")
        labels, rows = objects.given_labels.unique(return_inverse=True)
        names, routes, shares = objects.vocabulary, self.routes, self.shares
        weight: Tensor = self.feature_weight
        if names is None:
            kinds, by_class = self.class_kinds[labels], self.class_weight[labels]
        else:
            present = [names.classes[label] for label in labels.tolist()]
            kinds = self.knowledge.kinds_of(present)
            by_class = _rows_for(_keys_of(present), self.class_keys, self.class_weight)
        if names is not None and names.predicates:
            keys = _keys_of(names.predicates), self.predicate_keys
            weight, shares = _predicate_rows(*keys, weight), _predicate_rows(*keys, shares)
            routes, by_class = self._route(names.predicates), _predicate_rows(*keys, by_class, 1)
        with in_float32(labels):
            rates, places = self.knowledge.rates_within_images(kinds, rows.split(objects.counts))
        as_subject, as_object = (_CLASS_SCALE * by_class[rows]).unbind(dim=2)
        return _NamedContext(
            objects.evidence,
            objects.given_labels,
            as_subject,
            as_object,
            {"loss_prior": self._prior_loss()} if self.training else {},
            boxes=objects.boxes.float(),
            rates=rates,
            places=places,
            routes=routes,
            weight=weight,
            shares=shares,
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, _NamedContext)
        ends = torch.stack([pairs.subjects, pairs.objects], dim=1)
        boxes = context.boxes[ends].unbind(dim=1)
        both_ways = context.places[ends, 0] + context.places[ends.flip(1), 1]
        with in_float32(ends):  # Rates span many powers of ten.
            cues, rates = self.knowledge.cues(*boxes), context.rates[both_ways]
            concepts = rates * self.knowledge.likelihood_ratios(cues)
            total = concepts[:, 0].sum(dim=1, keepdim=True) + 1e-6
            odds = concepts.flatten(1) @ context.routes
            odds = odds + total * (_SURPRISE_SHARE * context.shares[:-1] + _LEAST_SHARE)

            # Each factor is the spread that the prior allows to these features' weights.
            features = torch.cat(
                [
                    torch.full_like(total, 0.3),
                    0.1 * layout_features(*boxes),
                    0.03 * cues.flatten(1),
                    0.15 * (rates[:, 0] * 1e3).log1p(),
                    concepts[:, 0] / total,
                ],
                dim=1,
            )
            logits = F.pad(odds.log(), (0, 1)) + F.linear(features, context.weight)
        by_labels = context.as_subject[pairs.subjects] + context.as_object[pairs.objects]
        return PairScores(logits + by_labels, features)

    def _prior_loss(self) -> Tensor:
        changes = self.feature_weight - self.feature_start, self.class_weight - self.class_start
        return self.pull / 2 * (changes[0].square().sum() + changes[1].square().sum())

    def _take_names(self, names: Vocabulary) -> None:
        self.class_keys.copy_(_keys_of(names.classes))
        self.class_kinds.copy_(self.knowledge.kinds_of(names.classes))
        self.predicate_keys.copy_(_keys_of(names.predicates))
        self.routes.copy_(self._route(names.predicates))

    def _route(self, predicates: Sequence[str]) -> Tensor:
        routes = torch.from_numpy(self.knowledge.lexicon.route(predicates))
        # Without weights there is no lexicon, although the tables have their sizes.
        return F.pad(routes, (0, 0, 0, len(self.routes) - len(routes))).to(self.routes.device)


def _keys_of(names: Sequence[str]) -> Tensor:
    """Gives (N,) numbers for the names, by which its weights are found again."""
    # Not `fold`: checkpoints store these numbers, so this rule can never change.
    plain = (name.strip().casefold().encode(errors="replace") for name in names)
    digests = (hashlib.sha256(name).digest() for name in plain)
    return torch.tensor([int.from_bytes(code[:7], "big") for code in digests], dtype=torch.int64)


def _rows_for(wanted: Tensor, keys: Tensor, table: Tensor) -> Tensor:
    """Takes the rows of `table` for the `wanted` ones of its `keys`, and zeros for other keys."""
    row_of = {key: row for row, key in enumerate(host_copy(keys).tolist())}
    rows = [row_of.get(key, len(table)) for key in wanted.tolist()]
    padded = torch.cat([table, table.new_zeros(1, *table.shape[1:])])
    return padded[upload(torch.tensor(rows, dtype=torch.int64), table.device)]


def _predicate_rows(wanted: Tensor, keys: Tensor, table: Tensor, dim: int = 0) -> Tensor:
    """Does as `_rows_for`, along a dimension whose last entry is the background's."""
    table = table.transpose(0, dim)
    return torch.cat([_rows_for(wanted, keys, table[:-1]), table[-1:]]).transpose(0, dim)
