"""Measures time, by stage too, and peak memory."""

import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

Seconds = dict[str, float]  # By stage.


@dataclass
class Measurement:
    """The result of one benchmark case.

    Attributes:
        stages: the seconds spent in each stage.
        peak_gib: the process's peak memory, which is the GPU's if it uses one.
        facts: counts that describe the work, such as of objects and pairs.
    """

    stages: Seconds
    peak_gib: float
    facts: dict[str, int] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        """The time of all stages together."""
        return sum(self.stages.values())


def now() -> float:
    """Returns a clock's seconds, after waiting for the GPU to finish its queued work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(work: Callable[[], object]) -> float:
    """Returns the time of one call of `work`."""
    start = now()
    work()
    return now() - start


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """Returns the median time of `repeats` calls of `work`, after one call to warm up."""
    work()
    return statistics.median(seconds_of(work) for _ in range(repeats))


def median_stages(
    work: Callable[[], object], parts: Mapping[str, nn.Module], repeats: int
) -> Seconds:
    """Splits the time of the median call of `work` into stages, after one call to warm up.

    Args:
        parts: for each stage's name, the module whose forward passes make up that stage.
        repeats: the number of timed calls.

    Returns:
        The seconds of each stage that ran, with all other time under "rest".
    """
    spent: Seconds = defaultdict(float)

    def add(name: str, sign: int) -> Callable[..., None]:
        def hook(*_: object) -> None:
            spent[name] += sign * now()

        return hook

    work()
    handles = [part.register_forward_pre_hook(add(name, -1)) for name, part in parts.items()]
    handles += [part.register_forward_hook(add(name, 1)) for name, part in parts.items()]
    runs = []
    for _ in range(repeats):
        spent.clear()
        total = seconds_of(work)
        runs.append({**spent, "rest": total - sum(spent.values())})
    for handle in handles:
        handle.remove()
    return sorted(runs, key=lambda run: sum(run.values()))[repeats // 2]


def peak_gib() -> float:
    """Returns the most GiB that this process has held, on its GPU or else in main memory."""
    if torch.cuda.is_initialized() and (on_gpu := torch.cuda.max_memory_reserved()):
        return on_gpu / 2**30
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would include the parent's peak.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**20
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
