"""Builds the optimiser and its schedule, and detects when validation has stalled."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_lr_scheduler, get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from sgg_d2.errors import InputError, abridged

_Group = dict[str, Any]  # Some parameters, and their settings in an optimiser.


def build_optimizer(cfg: CfgNode, model: nn.Module) -> Optimizer:
    """Builds the optimiser as detectron2 does, with more settings.

    SOLVER.OPTIMIZER may be Adam or AdamW, SOLVER.LR_FACTORS gives some weights another learning
    rate, and SOLVER.MAX_GRADIENT_NORM limits the norm of all gradients together.
    """
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
    )
    # By the whole name, which also finds an LSTM's bias_ih_l0.
    if solver.WEIGHT_DECAY_BIAS is not None:
        biases = {id(value) for name, value in model.named_parameters() if "bias" in name}
        groups = _split_off(groups, biases, lambda _: {"weight_decay": solver.WEIGHT_DECAY_BIAS})
    for part, factor in solver.LR_FACTORS if groups else ():
        groups = _scale_rates(groups, _trained_weights_named(part, model), factor, solver.BASE_LR)
    optimizer_class: Any = getattr(torch.optim, solver.OPTIMIZER)
    is_sgd = solver.OPTIMIZER == "SGD"
    options = {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV} if is_sgd else {}
    if solver.OPTIMIZER in ("Adam", "AdamW"):
        options["eps"] = solver.EPSILON
    groups = groups or [{"params": []}]  # FREQ has nothing to train.
    optimizer_class = maybe_add_gradient_clipping(cfg, optimizer_class)
    optimizer = optimizer_class(groups, solver.BASE_LR, fused=True, **options)
    if is_sgd:
        # Not now, since a sparse table may have yet to get its size.
        optimizer.register_step_pre_hook(lambda stepped, *_: _zero_missing_momentum(stepped))
    if solver.MAX_GRADIENT_NORM > 0:
        _limit_gradient_norm(optimizer, solver.MAX_GRADIENT_NORM)
    return optimizer


def _zero_missing_momentum(optimizer: Optimizer) -> None:
    """Gives every parameter that has no momentum yet a momentum of zero.

    Fused SGD would allocate it unwritten and fill it in the first step. In float16 that step is
    often skipped, and the next ones would then go on from whatever the memory held.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"] if group["momentum"] else ():
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _trained_weights_named(part: str, model: nn.Module) -> set[int]:
    """Returns the ids of the trained weights that have `part` in their names, which some must."""
    weights = dict(model.named_parameters())
    trained = [name for name, weight in weights.items() if weight.requires_grad]
    if found := {id(weights[name]) for name in trained if part in name}:
        return found
    is_frozen = any(part in name for name in weights)
    problem = "only frozen weights have" if is_frozen else "no weight has"
    # Every stretch of a name that has as many dots as `part`.
    length = part.strip(".").count(".") + 1
    stretches = {
        ".".join(words[start : start + length])
        for words in (name.split(".") for name in trained)
        for start in range(len(words))
    }
    nearest = abridged(map(repr, get_close_matches(part, stretches, cutoff=0)))
    raise InputError(
        f"SOLVER.LR_FACTORS: {problem} {part!r} in the name; remove it, or use a part of a trained "
        f"weight's name such as {trained[0]!r}. The nearest parts are {nearest}"
    )


def _scale_rates(
    groups: list[_Group], chosen: set[int], factor: float, base_rate: float
) -> list[_Group]:
    """Multiplies the learning rate of the parameters whose ids are `chosen`."""
    return _split_off(groups, chosen, lambda group: {"lr": group.get("lr", base_rate) * factor})


def _split_off(
    groups: list[_Group], chosen: set[int], settings: Callable[[_Group], _Group]
) -> list[_Group]:
    """Moves the parameters whose ids are `chosen` into groups with other settings.

    Args:
        settings: returns what changes for them, given the group that they were in.
    """
    halves = [
        group | extra | {"params": [p for p in group["params"] if (id(p) in chosen) == is_chosen]}
        for group in groups
        for is_chosen, extra in ((False, {}), (True, settings(group)))
    ]
    return [half for half in halves if half["params"]]


def _limit_gradient_norm(optimizer: Optimizer, max_norm: float) -> None:
    parameters = [x for group in optimizer.param_groups for x in group["params"]]

    def clip(*_: Any) -> None:
        norm = nn.utils.get_total_norm([x.grad for x in parameters if x.grad is not None])
        # A fused optimiser may be handed gradients that still have their loss scale.
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            norm = norm / scale
        if norm.is_cuda or norm > max_norm:  # On a GPU, asking would cost more than scaling.
            nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)

    # Here gradients are already averaged over ranks.
    optimizer.register_step_pre_hook(clip)


def build_scheduler(cfg: CfgNode, optimizer: Optimizer) -> LRScheduler:
    """Builds detectron2's schedule, without the steps at or after MAX_ITER, on which it fails."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.SOLVER.STEPS = tuple(step for step in cfg.SOLVER.STEPS if step < cfg.SOLVER.MAX_ITER)
    return build_lr_scheduler(cfg, optimizer)


def scale_learning_rate(scheduler: LRScheduler, factor: float) -> None:
    """Multiplies the rate from the next step on, in `base_lrs`, which checkpoints keep."""
    scheduler.base_lrs = [rate * factor for rate in scheduler.base_lrs]
    for group, rate in zip(scheduler.optimizer.param_groups, scheduler.get_lr(), strict=True):
        group["lr"] = rate


@dataclass
class Plateau:
    """Counts the times that a validation figure has stopped rising.

    Attributes:
        threshold: by how much a figure has to exceed the best one to count as a gain.
        patience: how many figures in a row without a gain make a plateau.
        best: the figure of the last gain. A plateau does not reset it.
        num_stalls: the number of figures since the last gain or plateau.
        num_plateaus: the number of plateaus so far.
    """

    threshold: float
    patience: int
    best: float = 0.0
    num_stalls: int = 0
    num_plateaus: int = 0

    def is_reached(self, figure: float) -> bool:
        """Records the next figure, and returns whether it completes a plateau."""
        if figure > self.best + self.threshold:
            self.best, self.num_stalls = figure, 0
            return False
        self.num_stalls += 1
        if self.num_stalls < self.patience:
            return False
        self.num_stalls = 0
        self.num_plateaus += 1
        return True
