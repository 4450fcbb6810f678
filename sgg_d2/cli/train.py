"""Train or evaluate a detector or a relation head."""

import argparse
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.console import log_file, run_reporting_mistakes
from sgg_d2.cli.systems import System, system_for
from sgg_d2.errors import InputError, located

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config-file",
        required=True,
        metavar="FILE",
        help="a YAML file, or a shipped config's name",
    )
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="only evaluate MODEL.WEIGHTS on DATASETS.TEST")
    add("--num-gpus", type=int, default=1, metavar="N", help="processes on this machine")
    add("--num-machines", type=int, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N", help="this machine's number, from 0")
    add("--dist-url", default="auto", metavar="URL", help="where machines meet: tcp://HOST:PORT")
    add("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="changes to the config")


def run(args: argparse.Namespace) -> int:
    from torch.multiprocessing.spawn import ProcessExitedException

    from sgg_d2.config import load_config
    from sgg_d2.engine.distributed import launch

    if misplaced := [option for option in args.opts[::2] if option.startswith("--")]:
        raise InputError(f"{misplaced[0]} must come before the KEY VALUE pairs")
    config_file = _find_config(args.config_file)
    system = system_for(config_file)
    cfg = load_config(config_file, args.opts, add_keys=system.add_keys)
    job = partial(_train_or_evaluate, system, cfg, args.resume, args.eval_only)
    num_processes = max(args.num_gpus, 1)
    if num_processes * args.num_machines == 1:
        job()
        return 0
    try:
        launch(
            partial(_run_as_rank, system, job),
            num_processes,
            use_gpus=cfg.MODEL.DEVICE.startswith("cuda"),
            num_machines=args.num_machines,
            machine_rank=args.machine_rank,
            url=args.dist_url,
        )
    except ProcessExitedException as ended:
        if ended.signal_name:
            print(f"error: {ended}", file=sys.stderr)
        return 1  # Otherwise the process has said why.
    return 0


def _find_config(name: str) -> str:
    from sgg_d2.model_zoo import get_config_file

    if Path(name).exists():
        return name
    with located(f"{name}: no such file, nor a shipped config"):
        return get_config_file(name)


def _run_as_rank(system: System, job: partial[None]) -> None:
    from detectron2.config import get_cfg
    from detectron2.utils import comm

    system.add_keys(get_cfg())  # A new process has yet to register models and data sets.

    if status := run_reporting_mistakes(job, quiet=not comm.is_main_process()):
        sys.exit(status)


def _train_or_evaluate(system: System, cfg: "CfgNode", resume: bool, eval_only: bool) -> None:
    from detectron2.utils import comm

    from sgg_d2.engine.resuming import last_checkpoint

    if eval_only:
        cfg.MODEL.WEIGHTS = (resume and last_checkpoint(cfg)) or cfg.MODEL.WEIGHTS
        by_dataset = system.evaluate_checkpoint(cfg)
    else:
        trainer = system.trainer(cfg, resume)
        with log_file(cfg.OUTPUT_DIR) if comm.is_main_process() else nullcontext():
            trainer.train()
            by_dataset = trainer.test()
    if comm.is_main_process():
        for name, results in by_dataset.items():
            print(f"{name}\n{system.format_results(results)}")
