"""Starts several processes, on GPUs or on CPUs, or joins those that torchrun has started."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch.multiprocessing.spawn import spawn

from sgg_d2 import compat
from sgg_d2.errors import InputError
from sgg_d2.utils.signals import handling_stops, interruption

# A rank waits so long for a slower one, such as through its share of a test set.
_PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class _Place:
    rank: int
    local_rank: int
    processes_per_machine: int
    world_size: int
    url: str
    use_gpus: bool


def is_under_torchrun() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def launch(
    main: Callable[[], Any],
    processes_per_machine: int,
    *,
    use_gpus: bool,
    num_machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Runs `main` in each process. Unlike detectron2 0.6's `launch`, it needs no GPU.

    When one process fails, the others are ended.
    """
    world_size = processes_per_machine * num_machines
    if is_under_torchrun():
        if world_size > 1:
            raise InputError("torchrun starts the processes; leave --num-gpus and the like out")
        _run(main, _place_under_torchrun(use_gpus))
        return
    if not 0 <= machine_rank < num_machines:
        raise InputError(f"--machine-rank must be from 0 to {num_machines - 1}")
    if world_size == 1:
        main()
        return
    _check_gpus(processes_per_machine, use_gpus)
    if url == "auto":
        if num_machines > 1:
            raise InputError(
                "several machines need a --dist-url, such as tcp://first-machine:29500"
            )
        url = f"tcp://127.0.0.1:{_free_port()}"
    first_rank = machine_rank * processes_per_machine
    _spawn(main, _Place(first_rank, 0, processes_per_machine, world_size, url, use_gpus))


def _place_under_torchrun(use_gpus: bool) -> _Place:
    rank, local_rank, size = (int(os.environ[x]) for x in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
    per_machine = int(os.getenv("LOCAL_WORLD_SIZE", size))
    _check_gpus(per_machine, use_gpus)
    return _Place(rank, local_rank, per_machine, size, "env://", use_gpus)


def _check_gpus(num_processes: int, use_gpus: bool) -> None:
    if use_gpus and num_processes > (found := torch.cuda.device_count()):
        raise InputError(f"{num_processes} processes need a GPU each, and torch finds {found}")


def _spawn(main: Callable[[], Any], first: _Place) -> None:
    group = spawn(_run_spawned, (main, first), nprocs=first.processes_per_machine, join=False)
    stops = []

    def pass_on(number: int) -> None:
        stops.append(number)
        for process in group.processes:
            process.terminate()

    try:
        with handling_stops(pass_on):
            while not group.join():
                pass
    except Exception:
        if not stops:
            raise
    if stops:
        raise interruption(stops[0])


def _run_spawned(local_rank: int, main: Callable[[], Any], first: _Place) -> None:
    if not first.use_gpus and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // first.processes_per_machine))
    _run(main, replace(first, rank=first.rank + local_rank, local_rank=local_rank))


def _run(main: Callable[[], Any], place: _Place) -> None:
    if place.use_gpus:
        torch.cuda.set_device(place.local_rank)
    backend = "nccl" if place.use_gpus else "gloo"
    dist.init_process_group(backend, place.url, _PATIENCE, place.world_size, place.rank)
    compat.create_local_process_group(place.processes_per_machine)
    main()
    comm.synchronize()
    dist.destroy_process_group()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
