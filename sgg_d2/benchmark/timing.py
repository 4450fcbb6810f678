"""Clocks and memory gauges."""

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
    stages: Seconds
    peak_gib: float
    facts: dict[str, int] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one run to warm up."""
    work()
    return statistics.median(seconds_of(work) for _ in range(repeats))


def median_stages(
    work: Callable[[], object], parts: Mapping[str, nn.Module], repeats: int
) -> Seconds:
    """The time in each of `parts` and in the "rest", of the median run after one to warm up."""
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
    """The most that this process has held in main memory."""
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would include the parent's peak.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**20
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
