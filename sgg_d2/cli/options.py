"""Defines the options that several commands share, and runs a command in several processes."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from sgg_d2.cli.console import run_reporting_mistakes

_SCORINGS = "biased, dlfe, auto, logit-adjust, held-out, train-est, tde and others"


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds --scoring and --strength."""
    add = parser.add_argument
    add("--scoring", metavar="NAME", help=f"{_SCORINGS} (the checkpoint's own)")
    add("--strength", type=float, metavar="S", help="of its correction: 0 is none, and 1 all")


def add_relation_nms_argument(parser: argparse.ArgumentParser) -> None:
    """Adds --relation-nms and --no-relation-nms."""
    parser.add_argument(
        "--relation-nms",
        action=argparse.BooleanOptionalAction,
        help="give an object that is boxed twice a second predicate (TEST.RELATION_NMS)",
    )


def relation_nms_opts(args: argparse.Namespace) -> list[object]:
    """Returns --relation-nms or its opposite, if either is given, as a KEY VALUE pair."""
    return [] if args.relation_nms is None else ["TEST.RELATION_NMS", args.relation_nms]


def add_opts(parser: argparse.ArgumentParser) -> None:
    """Adds --opts, for changes to a checkpoint's config."""
    parser.add_argument(
        "--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to the stored config"
    )


def positive(text: str) -> int:
    """Reads an argument that has to be a whole number above 0."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_speed_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds --precision and --fast."""
    add = parser.add_argument_group("speed").add_argument
    add("--precision", choices=["float32", "bfloat16", "float16", "int8"], help="(float32)")
    add("--fast", action="store_true", help="the fastest precision, and only promising pairs")


def speed_opts(args: argparse.Namespace) -> list[object]:
    """Returns --precision and --fast as KEY VALUE pairs for the config."""
    precision = ["TEST.PRECISION", args.precision] if args.precision else []
    return [*precision, *(["TEST.FAST", True] if args.fast else [])]


Job = Callable[[], int | None]


def add_process_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `run_in_processes` reads."""
    add = parser.add_argument_group("several processes, unless torchrun starts them").add_argument
    add("--num-gpus", type=int, default=1, metavar="N", help="processes here, on GPUs or CPUs")
    add("--num-machines", type=positive, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N", help="this machine's number, from 0")
    add("--dist-url", default="auto", metavar="URL", help="where machines meet: tcp://HOST:PORT")


def has_several_processes(args: argparse.Namespace) -> bool:
    """Says whether the options ask for several processes, or torchrun has started this one."""
    from sgg_d2.engine.launching import is_under_torchrun

    return max(args.num_gpus, 1) * args.num_machines != 1 or is_under_torchrun()


def run_in_processes(args: argparse.Namespace, job: Job, device: str) -> int:
    """Runs a job in as many processes as the options ask for, and returns the exit status.

    Args:
        job: a picklable function that returns an exit status, or None for 0.
        device: the config's MODEL.DEVICE. On "cuda" each process gets a GPU.
    """
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    from sgg_d2.engine.launching import launch

    if not has_several_processes(args):
        return job() or 0
    try:
        launch(
            partial(_run_as_rank, job),
            max(args.num_gpus, 1),
            use_gpus=device.startswith("cuda"),
            num_machines=args.num_machines,
            machine_rank=args.machine_rank,
            url=args.dist_url,
        )
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            cause = failure.signal_name()
            print(f"error: process {rank} terminated with signal {cause}", file=sys.stderr)
        elif isinstance(failure.message, dict):  # It holds the traceback of a fault of ours.
            raise
        return max(failure.exitcode, 1)  # Otherwise the process has said why.
    return 0


def _run_as_rank(job: Job) -> None:
    from detectron2.utils import comm

    job = partial(_noticing_lost_ranks, job)
    if status := run_reporting_mistakes(job, quiet=not comm.is_main_process()):
        sys.exit(status)


def _noticing_lost_ranks(job: Job) -> int | None:
    """Reports a lost connection in one line. A traceback would bury the failed rank's message."""
    try:
        return job()
    except RuntimeError as error:
        if "by peer" not in str(error):
            raise
        raise ConnectionError("another process has ended, so this one does too") from None
