"""Train or evaluate a detector or a relation head."""

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.console import log_file
from sgg_d2.cli.options import (
    add_process_arguments,
    add_speed_arguments,
    run_in_processes,
    speed_opts,
)
from sgg_d2.errors import InputError, located

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from sgg_d2.model_zoo import System


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options of `sgg-d2 train`."""
    add = parser.add_argument
    add(
        "--config-file",
        required=True,
        metavar="FILE",
        help="a YAML file, or a shipped config's name",
    )
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="only evaluate MODEL.WEIGHTS on DATASETS.TEST")
    add("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="changes to the config")
    add_speed_arguments(parser)
    add_process_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Reads the config, trains or evaluates in every rank, and returns the exit status."""
    from sgg_d2.config import load_config
    from sgg_d2.model_zoo import system_for

    if misplaced := [option for option in args.opts[::2] if option.startswith("--")]:
        raise InputError(f"{misplaced[0]} must come before the KEY VALUE pairs")
    config_file = _find_config(args.config_file)
    system = system_for(config_file)
    opts = speed_opts(args)
    if args.precision and not args.eval_only:
        opts += ["SOLVER.PRECISION", args.precision]
    cfg = load_config(config_file, [*opts, *args.opts], add_keys=system.add_keys)
    job = partial(_train_or_evaluate, system, cfg, args.resume, args.eval_only)
    return run_in_processes(args, job, cfg.MODEL.DEVICE)


def _find_config(name: str) -> str:
    from sgg_d2.model_zoo import get_config_file

    if Path(name).exists():
        return name
    with located(f"{name}: no such file, nor a shipped config"):
        return get_config_file(name)


def _train_or_evaluate(system: "System", cfg: "CfgNode", resume: bool, eval_only: bool) -> None:
    from detectron2.config import get_cfg
    from detectron2.utils import comm

    from sgg_d2.engine.run_folder import last_checkpoint

    system.add_keys(get_cfg())  # A new process has yet to register models and data sets.
    if eval_only:
        if resume and (last := last_checkpoint(cfg.OUTPUT_DIR)):
            cfg.MODEL.WEIGHTS = last.source
            del last  # Gigabytes.
        by_dataset = system.evaluate_checkpoint(cfg)
    else:
        trainer = system.trainer(cfg, resume)
        with log_file(cfg.OUTPUT_DIR) if comm.is_main_process() else nullcontext():
            trainer.train()
            by_dataset = trainer.test()
    if comm.is_main_process():
        for name, results in by_dataset.items():
            print(f"{name}\n{system.format_results(results)}")
