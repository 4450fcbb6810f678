"""The scoring that did best on validation data."""

import torch
from torch import Tensor

from sgg_d2.debias.base import DEBIASING_REGISTRY, FittedScoring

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
