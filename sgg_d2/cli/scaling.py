"""Defines the options with which `predict` goes past one machine: --shard and --ray."""

import argparse
import os
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from sgg_d2.batch.shards import Shard
from sgg_d2.cli.options import has_several_processes, positive
from sgg_d2.errors import InputError

if TYPE_CHECKING:
    from sgg_d2.batch.run import FolderRun, Predictor, Workers


def add_shard_argument(parser: argparse.ArgumentParser) -> None:
    """Adds --shard. The command then runs without Ray, unless it has `add_ray_arguments` too."""
    add = parser.add_argument_group("independent jobs").add_argument
    shard_help = "do only the Ith of N parts of the input, from 0; give each its own --output"
    add("--shard", type=_shard, metavar="I/N", help=shard_help)
    parser.set_defaults(ray=None, ray_workers=None)


def add_ray_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds --ray and --ray-workers."""
    add = parser.add_argument_group("on Ray, with the extra sgg-d2[ray]").add_argument
    ray_help = (
        "predict on the Ray cluster at HOST:PORT, whose machines must see the same paths, or "
        "without an address on a new Ray that only this machine can reach"
    )
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help=ray_help)
    workers_help = "copies of the model (one for each GPU or, on CPUs, for every two cores)"
    add("--ray-workers", type=positive, metavar="N", help=workers_help)


def check_scaling_options(args: argparse.Namespace) -> None:
    """Refuses combinations with these options that cannot be followed."""
    has_ranks = has_several_processes(args)
    if has_ranks and "-" in map(str, args.inputs):
        raise InputError("several processes cannot share standard input; save the list in a file")
    if args.ray is None:
        if args.ray_workers is not None:
            raise InputError("--ray-workers needs --ray")
        return
    if has_ranks:
        raise InputError(
            "--ray starts its own workers; use --ray-workers in place of --num-gpus, "
            "--num-machines or torchrun"
        )
    if args.ray not in ("local", "auto") and (":" not in args.ray or os.path.exists(args.ray)):
        raise InputError(f"--ray takes HOST:PORT, and inputs go before it: {args.ray}")


def pictures_wanted(args: argparse.Namespace) -> str:
    """Returns "all", "gallery" or "none". Unless it is told, a large job draws only a gallery."""
    usual = "all" if args.shard is None and args.ray is None else "gallery"
    return args.drawn or (usual if args.pictures else "none")


def options_of_this_process(args: argparse.Namespace) -> argparse.Namespace:
    """Returns the options to load the model with. With Ray it only checks the input, on a CPU."""
    return args if args.ray is None else _on_device(args, "cpu")


def workers_for(
    args: argparse.Namespace,
    load: Callable[..., "Predictor"],
    label_map: Any,
    run_class: Callable[..., "FolderRun"],
) -> "Workers | None":
    """Returns the workers of --ray, each of which calls `load(args, label_map)`, or else None."""
    if args.ray is None:
        return None
    from sgg_d2.batch.cluster import RayWorkers

    device = dict(zip(args.opts[::2], args.opts[1::2], strict=True)).get("MODEL.DEVICE")
    load_on = partial(_load_on_device, load, args, label_map)
    return RayWorkers(load_on, args.ray, args.ray_workers, device, run_class)


def _load_on_device(
    load: Callable[..., "Predictor"], args: argparse.Namespace, label_map: Any, device: str
) -> "Predictor":
    return load(_on_device(args, device), label_map)


def _on_device(args: argparse.Namespace, device: str) -> argparse.Namespace:
    moved = copy(args)
    moved.opts = [*args.opts, "MODEL.DEVICE", device]
    return moved


def _shard(text: str) -> Shard:
    try:
        return Shard.parse(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
