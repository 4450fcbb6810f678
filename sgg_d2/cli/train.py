"""Train or evaluate a detector or a relation head."""

import argparse
import logging
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.logged_run import logged_run
from sgg_d2.cli.options import (
    add_process_arguments,
    add_relation_nms_argument,
    add_speed_arguments,
    relation_nms_opts,
    run_in_processes,
    speed_opts,
)
from sgg_d2.errors import InputError, abridged, located, working_on

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from sgg_d2.model_zoo import System

logger = logging.getLogger(__name__)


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
    add_relation_nms_argument(parser)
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
    opts = speed_opts(args) + relation_nms_opts(args)
    if args.precision and not args.eval_only:
        if args.precision == "int8":
            raise InputError(
                "int8 is for inference; to train in float32 and test in int8, give TEST.PRECISION "
                "int8 instead of --precision"
            )
        opts += ["SOLVER.PRECISION", args.precision]
    cfg = load_config(config_file, [*opts, *args.opts], add_keys=system.add_keys)
    config_files = _with_bases(Path(config_file))
    job = partial(_train_or_evaluate, system, cfg, args.resume, args.eval_only, config_files)
    return run_in_processes(args, job, cfg.MODEL.DEVICE)


def _find_config(name: str) -> str:
    from sgg_d2.model_zoo import get_config_file

    if os.path.exists(path := os.path.expanduser(name)):
        return path
    with located(f"{name}: no such file, nor a shipped config"):
        return get_config_file(name)


def _with_bases(config_file: Path) -> list[Path]:
    """Lists a config file that has been loaded, and the `_BASE_` files that it builds on."""
    from sgg_d2.config.text import parse_yaml
    from sgg_d2.utils.files import open_text

    if not config_file.is_file():  # A pipe cannot be read again.
        return []
    with open_text(config_file) as file:
        base = parse_yaml(file.read()).get("_BASE_")
    bases = _with_bases(config_file.parent / os.path.expanduser(base)) if base else []
    return [config_file, *bases]


def _train_or_evaluate(
    system: "System", cfg: "CfgNode", resume: bool, eval_only: bool, config_files: list[Path]
) -> None:
    from detectron2.config import get_cfg
    from detectron2.utils import comm

    from sgg_d2.engine.run_folder import RESULTS, held_for_results, last_checkpoint

    system.add_keys(get_cfg())  # A new process has yet to register models and data sets.
    folder = Path(cfg.OUTPUT_DIR)
    if eval_only:
        if resume and (last := last_checkpoint(folder)):
            cfg.MODEL.WEIGHTS = last.source
            del last  # Gigabytes.
        with held_for_results(folder / "inference", cfg):
            by_dataset = system.evaluate_checkpoint(cfg)
        ending = f"The results are in {folder / 'inference' / RESULTS}"
    else:
        with working_on(abridged(cfg.DATASETS.TRAIN), "use less data or a smaller model"):
            trainer = system.trainer(cfg, resume)
        trainer.other_inputs += config_files
        with logged_run(folder) if comm.is_main_process() else nullcontext():
            trainer.train()
            by_dataset = trainer.test()
        ending = f"The weights are in {folder / 'model_final.pth'}"
        if by_dataset:
            ending += f" and the results in {folder / RESULTS}"
    if comm.is_main_process():
        for name, results in by_dataset.items():
            print(f"{name}\n{system.format_results(results)}", flush=True)
        logger.info("%s", ending)
