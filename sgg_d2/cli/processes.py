"""The options and the start of a command that can run in several processes."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from sgg_d2.cli.console import run_reporting_mistakes
from sgg_d2.cli.options import positive

Job = Callable[[], int | None]


def add_process_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several processes, unless torchrun starts them").add_argument
    add("--num-gpus", type=int, default=1, metavar="N", help="processes here, on GPUs or CPUs")
    add("--num-machines", type=positive, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N", help="this machine's number, from 0")
    add("--dist-url", default="auto", metavar="URL", help="where machines meet: tcp://HOST:PORT")


def run_in_processes(args: argparse.Namespace, job: Job, device: str) -> int:
    """Returns the exit status. `job` must be picklable."""
    from torch.multiprocessing.spawn import ProcessExitedException

    from sgg_d2.engine.launching import is_under_torchrun, launch

    num_processes = max(args.num_gpus, 1)
    if num_processes * args.num_machines == 1 and not is_under_torchrun():
        return job() or 0
    try:
        launch(
            partial(_run_as_rank, job),
            num_processes,
            use_gpus=device.startswith("cuda"),
            num_machines=args.num_machines,
            machine_rank=args.machine_rank,
            url=args.dist_url,
        )
    except ProcessExitedException as ended:
        if ended.signal_name:
            print(f"error: {ended}", file=sys.stderr)
        return max(ended.exit_code, 1)  # Otherwise the process has said why.
    return 0


def _run_as_rank(job: Job) -> None:
    from detectron2.utils import comm

    job = partial(_noticing_lost_ranks, job)
    if status := run_reporting_mistakes(job, quiet=not comm.is_main_process()):
        sys.exit(status)


def _noticing_lost_ranks(job: Job) -> int | None:
    """A traceback here would bury the message of the rank that failed."""
    try:
        return job()
    except RuntimeError as error:
        if "by peer" not in str(error):
            raise
        raise ConnectionError("another process has ended, so this one does too") from None
