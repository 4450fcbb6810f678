"""The debiasing methods of one model, and `auto`, which stands for the best of its scorings."""

import logging
from collections.abc import Mapping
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
    registered,
)
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.utils.ranks import sum_over_ranks

logger = logging.getLogger(__name__)

_LONGEST_NAME = 64


@DEBIASING_REGISTRY.register()
class Auto(FittedScoring):
    """Only keeps the choice: `Scorings.resolve` follows it, and `engine.choosing` makes it."""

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
        name = bytes(self.method.tolist()).rstrip(b"\0").decode(errors="replace")
        return name, round(float(self.strength), 6)

    def choose(self, method: str, strength: float) -> None:
        self.method.copy_(torch.tensor(list(method.encode().ljust(_LONGEST_NAME, b"\0"))))
        self.strength.fill_(strength)
        self.is_fitted.fill_(True)


_Method = TypeVar("_Method", bound=DebiasingMethod)
_Other = TypeVar("_Other", bound=DebiasingMethod)


class Methods(nn.Module, Generic[_Method]):
    """Methods by name. It adds up what they observe, so that none of them knows of ranks."""

    def __init__(self, methods: Mapping[str, _Method]) -> None:
        super().__init__()
        self.by_name = dict(methods)
        for name, method in methods.items():
            self.add_module(name, method)
        self._observed: dict[str, list[Tensor]] = {}

    def __getitem__(self, name: str) -> _Method:
        return self.by_name[name]

    def of_class(self, kind: type[_Other]) -> _Other:
        method = self[kind.name]
        assert isinstance(method, kind)
        return method

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def start_from(self, counts: Tensor, num_images: int) -> None:
        for method in self.by_name.values():
            method.start_from(counts, num_images)

    @torch.no_grad()
    def observe(self, batch: TrainingPairs) -> None:
        with torch.autocast(batch.logits.device.type, enabled=False):
            for name, method in self.by_name.items():
                sums = method.observe(batch)
                earlier = self._observed.get(name) or map(torch.zeros_like, sums)
                self._observed[name] = [a + b for a, b in zip(sums, earlier, strict=True)]

    @torch.no_grad()
    def update(self) -> None:
        """Every rank has to call it, once for each optimiser step."""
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
        """A checkpoint may be older than a method, or be from a run that had another."""
        stored = {key[len(prefix) :].partition(".")[0] for key in state if key.startswith(prefix)}
        for name in self.by_name.keys() - stored:
            state.update(self[name].state_dict(prefix=f"{prefix}{name}."))
        for name in stored - self.by_name.keys():
            logger.info("The weights' state of %r is not used.", name)
            for key in [key for key in state if key.startswith(f"{prefix}{name}.")]:
                del state[key]
        super()._load_from_state_dict(state, prefix, *rest)


class Scorings(Methods[Scoring]):
    @classmethod
    def build(cls, cfg: CfgNode, has_branches: bool) -> "Scorings":
        """All that suit the predictor."""
        scorings = {
            name: scoring.build(cfg)
            for name, scoring in registered(Scoring).items()
            if has_branches or not scoring.needs_branches
        }
        head = cfg.MODEL.RELATION_HEAD
        if head.SCORING not in scorings:
            raise InputError(
                f"{head.SCORING!r} scoring needs the Causal predictor, not {head.PREDICTOR}; "
                f"choose from {list(scorings)}"
            )
        return cls(scorings)

    @property
    def ready(self) -> list[str]:
        return [name for name, scoring in self.by_name.items() if scoring.is_ready]

    def check(self, name: str) -> None:
        """Refuses a scoring that these weights were not prepared for."""
        for each in (name, self.resolve(name)[0]):
            if each not in self:
                raise unknown_name("scoring", each, self.ready)
            if not self[each].is_ready:
                raise InputError(
                    f"the weights lack what {each!r} scoring needs; "
                    f"{self[each].how_to_prepare}, or choose from {self.ready}"
                )

    def resolve(self, name: str, strength: float | None = None) -> tuple[str, float]:
        """The method and strength that these stand for. Only "auto" has a strength of its own."""
        scoring, default = self.by_name.get(name), 1.0
        if isinstance(scoring, Auto) and scoring.is_ready:
            name, default = scoring.choice
        return name, default if strength is None else strength

    def score(self, pairs: PairPredictions, name: str, strength: float | None = None) -> Tensor:
        name, strength = self.resolve(name, strength)
        return self[name].score(pairs, strength)


class TrainingMethods(Methods[TrainingMethod]):
    @classmethod
    def build(cls, cfg: CfgNode) -> "TrainingMethods":
        return cls({method.name: method.build(cfg) for method in training_methods_of(cfg)})

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for name, method in self.by_name.items():
            own = method.losses(batch)
            if clashes := sorted(own.keys() & losses.keys()):
                raise InputError(
                    f"MODEL.DEBIAS.TRAINING: {name!r} and another method both set {clashes[0]}"
                )
            losses |= own
        if "loss_predicate" not in losses:
            losses["loss_predicate"] = mean_cross_entropy(batch.logits, batch.labels)
        return losses


def training_methods_of(cfg: CfgNode) -> list[type[TrainingMethod]]:
    known = registered(TrainingMethod)
    with located("MODEL.DEBIAS.TRAINING"):
        for name in cfg.MODEL.DEBIAS.TRAINING:
            if name not in known:
                raise unknown_name("training method", str(name), known)
    return [known[name] for name in dict.fromkeys(cfg.MODEL.DEBIAS.TRAINING)]
