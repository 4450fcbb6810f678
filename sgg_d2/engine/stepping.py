"""Takes optimiser steps in several passes and any precision, and stops on divergence."""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from sgg_d2.data.loading import Batch
from sgg_d2.errors import DivergenceError, abridged, working_on
from sgg_d2.precision import computing_in
from sgg_d2.utils.ranks import sum_over_ranks

_SMALLER_BATCH = "raise SOLVER.ACCUMULATION_STEPS, lower SOLVER.IMS_PER_BATCH"


class Stepper:
    """Trains a model on one batch after another, and records the losses in the `EventStorage`.

    Args:
        model: returns a dictionary of losses for a batch. Ranks and passes may differ in which
            losses they return, and in which weights those depend on. A missing loss counts as 0.
        precision: the number format of the forward pass. float16 brings loss scaling.
        num_passes: into how many parts a batch is split. The step is the one that so many times
            more processes would take.
    """

    def __init__(
        self,
        model: nn.Module,
        loader: Iterable[Batch],
        optimizer: Optimizer,
        *,
        precision: torch.dtype = torch.float32,
        num_passes: int = 1,
    ) -> None:
        self._model, self._optimizer = model, optimizer
        self._batches: Iterator[Batch] = iter(loader)
        self._parameters = [x for group in optimizer.param_groups for x in group["params"]]
        self._device = next(iter(model.state_dict().values())).device
        self._precision, self._num_passes = precision, num_passes
        self._scaler = torch.GradScaler(self._device.type, enabled=precision == torch.float16)

    def step(self) -> None:
        """Takes a step on every rank. If one of them diverges, all raise `DivergenceError`."""
        start = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - start

        self._optimizer.zero_grad()
        with working_on(f"the batch of {abridged(_file_names(batch), 3)}", _SMALLER_BATCH):
            by_pass = [self._pass(batch, number) for number in range(self._num_passes)]
        names, sums = self._line_up(by_pass)
        if gradients := [x.grad for x in self._parameters if x.grad is not None]:
            self._scaler.unscale_(self._optimizer)
        norm = nn.utils.get_total_norm(gradients)

        # Gradients are equal on all ranks by now. This is the step's one wait for the device.
        shares = sum_over_ranks(sums) / comm.get_world_size()
        figures = torch.cat([shares, norm.to(shares)[None]]).cpu()
        # In float16 it is routine for gradients to overflow, and the scaler then skips the step.
        if not figures[: -1 if self._scaler.is_enabled() else None].isfinite().all():
            raise _divergence(batch, dict(zip([*names, "the gradient"], figures, strict=True)))
        if gradients:
            self._scaler.step(self._optimizer)
            self._scaler.update()

        losses = dict(zip(names, figures.tolist(), strict=False))
        storage = get_event_storage()
        storage.put_scalars(data_time=data_time, total_loss=sum(losses.values()))
        if len(losses) > 1:
            storage.put_scalars(**losses)

    def close(self) -> None:
        """Ends the loader's workers."""
        self._batches = iter(())

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "grad_scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if state.get("grad_scaler"):  # A run may go on in another precision.
            self._scaler.load_state_dict(state["grad_scaler"])

    def _pass(self, batch: Batch, number: int) -> dict[str, Tensor]:
        """Adds the gradient of one part of the batch, and returns that part's share of losses."""
        model, is_last = self._model, number == self._num_passes - 1
        waits = isinstance(model, DistributedDataParallel) and not is_last
        with model.no_sync() if waits else nullcontext():  # type: ignore[operator]
            try:
                with computing_in(self._precision, self._device):
                    losses = model(batch[number :: self._num_passes])
            except FloatingPointError as error:  # From detectron2's RPN.
                raise DivergenceError(_explain(str(error), _file_names(batch))) from None
            losses = {name: loss.float() / self._num_passes for name, loss in losses.items()}
            trained = (weight for weight in model.parameters() if weight.requires_grad)
            self._scaler.scale(sum(losses.values(), _ReachingZero.apply(*trained))).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _line_up(self, by_pass: list[dict[str, Tensor]]) -> tuple[list[str], Tensor]:
        """Returns the names of the L losses that any rank has, and this rank's (L,) sums."""
        of_ranks = comm.all_gather({name for losses in by_pass for name in losses})
        names = sorted(set().union(*of_ranks))
        zero = torch.zeros((), device=self._device)
        sums = [sum((losses.get(name, zero) for losses in by_pass), zero) for name in names]
        return names, torch.stack(sums) if sums else zero.new_zeros(0)


class _ReachingZero(torch.autograd.Function):
    """A loss of 0 whose backward pass reaches the given weights, and adds to no gradient.

    `DistributedDataParallel` averages gradients once the backward pass has reached every weight.
    Without this, a rank whose batch had no use for one of them would leave the others waiting.
    """

    @staticmethod
    def forward(context: Any, *weights: Tensor) -> Tensor:
        return weights[0].new_zeros((), dtype=torch.float32)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[None, ...]:
        return (None,) * len(context.needs_input_grad)


def _divergence(batch: Batch, figures: dict[str, Tensor]) -> DivergenceError:
    name, value = next(item for item in figures.items() if not item[1].isfinite())
    files = [file for of_rank in comm.all_gather(_file_names(batch)) for file in of_rank]
    return DivergenceError(_explain(f"{name} is {float(value)}", files))


def _file_names(batch: Batch) -> list[str]:
    return [str(inputs.get("file_name")) for inputs in batch if isinstance(inputs, dict)]


def _explain(problem: str, files: list[str]) -> str:
    return (
        f"training diverged in step {get_event_storage().iter + 1}: {problem.rstrip('.')}. "
        "Nothing of that step was saved. Lower SOLVER.BASE_LR or set SOLVER.MAX_GRADIENT_NORM, "
        "and look at the batch's images:\n  " + "\n  ".join(files)
    )
