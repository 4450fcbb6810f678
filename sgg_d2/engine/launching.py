"""Starts several processes, on GPUs or on CPUs, or joins those that torchrun has started.

Every machine needs the data and the weights under the same paths, and for --resume and STL also
OUTPUT_DIR. Leave MODEL.DEVICE at "cuda", and choose the GPUs with CUDA_VISIBLE_DEVICES. If one
process fails, all end.
"""

import logging
import os
import signal
import sys
from collections.abc import Callable
from datetime import timedelta
from multiprocessing import active_children
from multiprocessing.pool import ThreadPool
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.launcher import LaunchConfig, elastic_launch

from sgg_d2 import compat
from sgg_d2.errors import InputError
from sgg_d2.registry import register_everything
from sgg_d2.utils.signals import handling_stops, interruption

# How long a rank waits for a slower one, which may be working through its share of a test set.
_TIMEOUT = timedelta(hours=2)


def is_under_torchrun() -> bool:
    """Returns whether torch's launcher has started this process as one rank of a job."""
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
    """Runs `main` in every rank. Unlike detectron2 0.6's `launch`, it needs no GPU.

    Args:
        main: a picklable function.
        use_gpus: give each process a GPU and join them with NCCL, not with Gloo.
        url: where the ranks meet, such as tcp://first-machine:29500. One machine needs none.

    Raises:
        ChildFailedError: a process has failed, and the others have been ended.
        KeyboardInterrupt: Ctrl-C or SIGTERM was passed on, and all processes have ended.
    """
    world_size = processes_per_machine * num_machines
    if is_under_torchrun():
        if world_size > 1:
            raise InputError("torchrun starts the processes; leave --num-gpus and the like out")
        _check_gpus(_num_local_ranks(), use_gpus)
        _run_rank(main, use_gpus)
        return
    if not 0 <= machine_rank < num_machines:
        raise InputError(f"--machine-rank must be from 0 to {num_machines - 1}")
    if world_size == 1:
        main()
        return
    _check_gpus(processes_per_machine, use_gpus)
    if url == "auto" and num_machines > 1:
        raise InputError("several machines need a --dist-url, such as tcp://first-machine:29500")
    if url == "env://":  # The launcher gives its processes other values of these.
        url = os.path.expandvars("tcp://$MASTER_ADDR:$MASTER_PORT")
    first_rank = machine_rank * processes_per_machine
    _start_ranks(processes_per_machine, main, use_gpus, url, first_rank, world_size)


def _check_gpus(num_processes: int, use_gpus: bool) -> None:
    if use_gpus and num_processes > (found := torch.cuda.device_count()):
        raise InputError(f"{num_processes} processes need a GPU each, and torch finds {found}")


def _num_local_ranks() -> int:
    return int(os.getenv("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"]))


def _start_ranks(num_processes: int, *arguments: Any) -> None:
    """Runs `_run_started_rank` in this machine's processes, and waits until they have ended."""
    stops, unrelated = [], set(active_children())

    def pass_on(number: int) -> None:
        stops.append(number)
        if not (ranks := set(active_children()) - unrelated):
            raise interruption(number)
        for process in ranks:
            process.terminate()

    # The launcher would log a traceback for every rank that exits with a message of its own.
    logger = logging.getLogger("torch.distributed.elastic")
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    # In the main thread it would take over the signals. It would then repeat a Ctrl-C, which tells
    # a rank not to save, and kill a rank that needs more than 30 seconds to do so.
    with TemporaryDirectory() as logs, ThreadPool(1) as thread, handling_stops(pass_on):
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=num_processes,
            logs_specs=DefaultLogsSpecs(logs),
            run_id="sgg_d2",
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
        )
        try:
            thread.apply(elastic_launch(config, _run_started_rank), arguments)
        finally:
            if stops:
                raise interruption(stops[0]) from None


def _run_started_rank(
    main: Callable[[], Any], use_gpus: bool, url: str, first_rank: int, world_size: int
) -> None:
    try:
        register_everything()
        if not use_gpus and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // _num_local_ranks()))
        if url != "auto":  # The launcher knows only this machine.
            rank = first_rank + int(os.environ["LOCAL_RANK"])
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))
            del os.environ["TORCHELASTIC_USE_AGENT_STORE"]
        _run_rank(main, use_gpus, "env://" if url == "auto" else url)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)  # torch would exit with 0, and wait for a result for ever.


def _run_rank(main: Callable[[], Any], use_gpus: bool, url: str = "env://") -> None:
    """Joins the other ranks, as the launcher's environment variables say, and runs `main`."""
    rank, local_rank, size = (int(os.environ[x]) for x in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
    if use_gpus:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl" if use_gpus else "gloo", url, _TIMEOUT, size, rank)
    if use_gpus:
        compat.gather_with_timeout(_TIMEOUT)
    compat.create_local_process_group(_num_local_ranks())
    main()
    comm.synchronize()
    dist.destroy_process_group()
