"""Several processes, on GPUs or on CPUs."""

import os
import socket
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

from sgg_d2 import compat
from sgg_d2.errors import InputError


def launch(
    main: Callable[[], Any],
    processes_per_machine: int,
    *,
    use_gpus: bool,
    num_machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Runs `main` in each process. Unlike detectron2 0.6's `launch`, it needs no GPU."""
    world_size = processes_per_machine * num_machines
    if world_size == 1:
        main()
        return
    if use_gpus and processes_per_machine > torch.cuda.device_count():
        raise InputError(
            f"--num-gpus is more than the {torch.cuda.device_count()} that torch finds"
        )
    if url == "auto":
        if num_machines > 1:
            raise InputError(
                "several machines need a --dist-url, such as tcp://first-machine:29500"
            )
        url = f"tcp://127.0.0.1:{_free_port()}"
    first_rank = machine_rank * processes_per_machine
    settings = (main, processes_per_machine, first_rank, world_size, url, use_gpus)
    spawn(_run_process, settings, nprocs=processes_per_machine)


def _run_process(
    local_rank: int,
    main: Callable[[], Any],
    processes_per_machine: int,
    first_rank: int,
    world_size: int,
    url: str,
    use_gpus: bool,
) -> None:
    if use_gpus:
        torch.cuda.set_device(local_rank)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // processes_per_machine))
    backend = "nccl" if use_gpus else "gloo"
    dist.init_process_group(backend, url, world_size=world_size, rank=first_rank + local_rank)
    compat.create_local_process_group(processes_per_machine)
    main()
    comm.synchronize()
    dist.destroy_process_group()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wrap_for_ranks(model: nn.Module) -> nn.Module:
    if comm.get_world_size() == 1:
        return model
    on_gpu = next(model.parameters()).is_cuda
    device_ids = [comm.get_local_rank()] if on_gpu else None
    # Batch norm statistics stay each rank's own, as published. DLFEHook keeps its buffers equal.
    return DistributedDataParallel(model, device_ids=device_ids, broadcast_buffers=False)


def unwrap(model: Any) -> Any:
    return model.module if isinstance(model, DistributedDataParallel) else model


def share_first_ranks_buffers(model: nn.Module) -> None:
    """Makes every rank evaluate the very model that checkpoints hold."""
    if comm.get_world_size() > 1:
        for buffer in model.buffers():
            if buffer.is_floating_point():
                dist.broadcast(buffer, src=0)
