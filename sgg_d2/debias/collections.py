"""The debiasing methods of one model, and `auto`, which stands for the best of its scorings.

`calibration.choosing` has the rules by which `auto` is chosen.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.debias.base import (
    DebiasingMethod,
    FittedScoring,
    PairPredictions,
    Scoring,
    TrainingMethod,
    TrainingPairs,
    mean_cross_entropy,
    multi_label_loss,
    registered,
)
from sgg_d2.debias.dlfe import DLFE
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.precision import in_float32
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import host_copy
from sgg_d2.utils.ranks import sum_over_ranks

logger = logging.getLogger(__name__)

_LONGEST_NAME = 64
NO_PAIR_SEEN = (
    "no annotated pair was ever seen. Check the training data with `sgg-d2 data check` and, for "
    "SGDet, that the detector finds its objects above MODEL.ROI_HEADS.SCORE_THRESH_TEST"
)


@DEBIASING_REGISTRY.register()
class Auto(FittedScoring):
    """Stands for the scoring and strength that did best on validation data.

    It only stores that choice, which `calibration.choosing` makes and `Scorings.resolve` follows.
    """

    name = "auto"
    split = "none"
    method: Tensor
    strength: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        # As bytes, since detectron2 loads nothing but tensors.
        self.register_buffer("method", torch.zeros(_LONGEST_NAME, dtype=torch.uint8))
        self.register_buffer("strength", torch.tensor(0.0))

    @property
    def choice(self) -> tuple[str, float]:
        """The chosen scoring's name, and its strength."""
        name = bytes(host_copy(self.method).tolist()).rstrip(b"\0").decode(errors="replace")
        return name, round(float(host_copy(self.strength)), 6)

    def choose(self, method: str, strength: float) -> None:
        """Stores the name of a scoring and its strength."""
        self.method.copy_(torch.tensor(list(method.encode().ljust(_LONGEST_NAME, b"\0"))))
        self.strength.fill_(strength)
        self.is_fitted.fill_(True)


_Method = TypeVar("_Method", bound=DebiasingMethod)
_Other = TypeVar("_Other", bound=DebiasingMethod)


class Methods(nn.Module, Generic[_Method]):
    """Holds methods by name, and adds up what they observe so that none of them knows of ranks."""

    def __init__(self, methods: Mapping[str, _Method]) -> None:
        super().__init__()
        self.by_name = dict(methods)
        for name, method in methods.items():
            self.add_module(name, method)
        self._observed: dict[str, list[Tensor]] = {}

    def __getitem__(self, name: str) -> _Method:
        return self.by_name[name]

    def of_class(self, kind: type[_Other]) -> _Other:
        """Returns the method of this class."""
        method = self[kind.name]
        assert isinstance(method, kind)
        return method

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def start_from(self, counts: Tensor, num_images: int) -> None:
        """Calls `DebiasingMethod.start_from` of every method."""
        for method in self.by_name.values():
            method.start_from(counts, num_images)

    @torch.no_grad()
    def observe(self, batch: TrainingPairs) -> None:
        """Lets every method observe a batch, and keeps the sums until the next `update`."""
        with in_float32(batch.logits):
            for name, method in self.by_name.items():
                sums = method.observe(batch)
                earlier = self._observed.get(name) or map(torch.zeros_like, sums)
                self._observed[name] = [a + b for a, b in zip(sums, earlier, strict=True)]

    @torch.no_grad()
    def update(self) -> None:
        """Hands each method its sums over all ranks. Every rank calls it once an optimiser step."""
        observed, self._observed = self._observed, {}
        parts = [part for sums in observed.values() for part in sums]
        if parts:
            totals = sum_over_ranks(torch.cat([part.flatten() for part in parts]))
            # A step that is not finite anywhere counts as one without pairs.
            totals = torch.where(totals.isfinite().all(), totals, 0)
            for part, total in zip(parts, totals.split([x.numel() for x in parts]), strict=True):
                part.copy_(total.view_as(part))
        for name, sums in observed.items():
            self[name].update(sums)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Loads also a checkpoint that is older than a method, or from a run that had another."""
        stored = {key[len(prefix) :].partition(".")[0] for key in state if key.startswith(prefix)}
        for name in self.by_name.keys() - stored:
            state.update(self[name].state_dict(prefix=f"{prefix}{name}."))
        for name in stored - self.by_name.keys():
            logger.info("The weights' state of %r is not used.", name)
            for key in [key for key in state if key.startswith(f"{prefix}{name}.")]:
                del state[key]
        super()._load_from_state_dict(state, prefix, *rest)


class Scorings(Methods[Scoring]):
    """The scorings that one model offers.

    Attributes:
        saw_no_pair: whether the model has taken training steps, and none had an annotated pair.
            It is among the weights only if it is true, so those of a sound run have no such key.
    """

    saw_no_pair = _saw_a_pair = False

    @classmethod
    def build(cls, cfg: CfgNode, has_branches: bool) -> "Scorings":
        """Builds every registered scoring that suits a predictor with or without branches."""
        scorings = {
            name: scoring.build(cfg)
            for name, scoring in registered(Scoring).items()
            if has_branches or not scoring.needs_branches
        }
        head = cfg.MODEL.RELATION_HEAD
        if head.SCORING not in scorings:
            raise InputError(
                f"{head.SCORING!r} scoring needs the Causal predictor or VTransE, not "
                f"{head.PREDICTOR}; choose from {list(scorings)}"
            )
        return cls(scorings)

    @property
    def ready(self) -> list[str]:
        """The names of the scorings that these weights were prepared for."""
        return [name for name, scoring in self.by_name.items() if scoring.is_ready]

    def check(self, name: str) -> None:
        """Refuses a scoring that these weights were not prepared for."""
        for needed in (name, self.resolve(name)[0]):
            if needed not in self:
                raise unknown_name("scoring", needed, self.ready)
            if not self[needed].is_ready and self.saw_no_pair:
                raise InputError(f"its training learnt nothing: {NO_PAIR_SEEN}; then train again")
            if not self[needed].is_ready:
                raise InputError(
                    f"the weights lack what {needed!r} scoring needs; "
                    f"{self[needed].how_to_prepare}, or choose from {self.ready}"
                )

    def resolve(self, name: str, strength: float | None = None) -> tuple[str, float]:
        """Returns the scoring and strength that these stand for: "auto" stands for its choice."""
        scoring, default = self.by_name.get(name), 1.0
        if isinstance(scoring, Auto) and scoring.is_ready:
            name, default = scoring.choice
        return name, default if strength is None else strength

    def score(self, pairs: PairPredictions, name: str, strength: float | None = None) -> Tensor:
        """Gives the (P, K + 1) scores of pairs under the scoring of this name."""
        name, strength = self.resolve(name, strength)
        return self[name].score(pairs, strength)

    def update(self) -> None:
        super().update()
        # DLFE counts the steps that had an annotated pair. Asking it waits for the device, so
        # that is done only until there has been one.
        if DLFE.name in self and not self._saw_a_pair:
            self._saw_a_pair = self[DLFE.name].is_ready
            self.saw_no_pair = not self._saw_a_pair

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        if self.saw_no_pair:
            destination[prefix + "saw_no_pair"] = torch.tensor(True)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self.saw_no_pair, self._saw_a_pair = bool(state.pop(prefix + "saw_no_pair", False)), False
        super()._load_from_state_dict(state, prefix, *rest)


class TrainingMethods(Methods[TrainingMethod]):
    """The training methods of one model."""

    @classmethod
    def build(cls, cfg: CfgNode) -> "TrainingMethods":
        """Builds the methods that MODEL.DEBIAS.TRAINING names."""
        return cls({method.name: method.build(cfg) for method in training_methods_of(cfg)})

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        """Joins the methods' losses. "loss_predicate" is the cross-entropy unless one sets it."""
        losses: dict[str, Tensor] = {}
        for name, method in self.by_name.items():
            added = method.losses(batch)
            if clashes := sorted(added.keys() & losses.keys()):
                raise InputError(
                    f"MODEL.DEBIAS.TRAINING: {name!r} and another method both set {clashes[0]}"
                )
            losses |= added
        if "loss_predicate" not in losses and batch.all_labels is not None:
            losses["loss_predicate"] = multi_label_loss(batch.logits, batch.all_labels)
        elif "loss_predicate" not in losses:
            losses["loss_predicate"] = mean_cross_entropy(batch.logits, batch.labels)
        return losses

    def mean_losses(self, batch: TrainingPairs, member_logits: Tensor | None) -> dict[str, Tensor]:
        """Gives `losses`, or their mean over the (M, P, K + 1) logits of an ensemble's members."""
        if member_logits is None:
            return self.losses(batch)
        losses = [self.losses(replace(batch, logits=logits)) for logits in member_logits]
        return {name: torch.stack([x[name] for x in losses]).mean() for name in losses[0]}


def training_methods_of(cfg: CfgNode) -> list[type[TrainingMethod]]:
    """Returns the classes that MODEL.DEBIAS.TRAINING names, each of them once."""
    known = registered(TrainingMethod)
    with located("MODEL.DEBIAS.TRAINING"):
        for name in cfg.MODEL.DEBIAS.TRAINING:
            if name not in known:
                raise unknown_name("training method", str(name), known)
    return [known[name] for name in dict.fromkeys(cfg.MODEL.DEBIAS.TRAINING)]
