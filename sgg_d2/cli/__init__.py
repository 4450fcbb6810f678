"""Defines the `sgg-d2` program. A command imports torch only when it runs, so --help is quick."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sgg_d2 import __version__
from sgg_d2.cli import (
    checkpoints,
    compare,
    data,
    evaluation,
    export,
    installation,
    predict,
    query,
    serve,
    topic,
    train,
)
from sgg_d2.cli.console import run_reporting_mistakes
from sgg_d2.utils.ownership import output_path

# For each command, the function that adds its arguments and the function that runs it.
_COMMANDS: dict[str, tuple[Callable[..., None], Callable[..., int | None]]] = {
    "demo": (installation.add_demo_arguments, installation.run_demo),
    "train": (train.add_arguments, train.run),
    "predict": (predict.add_arguments, predict.run),
    "query": (query.add_arguments, query.run),
    "export": (export.add_arguments, export.run),
    "serve": (serve.add_arguments, serve.run),
    "names": (checkpoints.add_names_arguments, checkpoints.run_names),
    "score": (evaluation.add_score_arguments, evaluation.run_score),
    "compare": (compare.add_arguments, compare.run),
    "fit-scorings": (checkpoints.add_fit_scorings_arguments, checkpoints.run_fit_scorings),
    "data": (data.add_arguments, data.run),
    "import-checkpoint": (checkpoints.add_import_arguments, checkpoints.run_import),
    "strip-checkpoint": (checkpoints.add_strip_arguments, checkpoints.run_strip),
    "export-onnx": (checkpoints.add_export_onnx_arguments, checkpoints.run_export_onnx),
    "topic": (topic.add_arguments, topic.run),
    "benchmark": (installation.add_benchmark_arguments, installation.run_benchmark),
    "doctor": (installation.add_doctor_arguments, installation.run_doctor),
}


class _Parser(argparse.ArgumentParser):
    """A parser with --import. argparse makes subparsers of the same class, so all have it."""

    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, **options)
        self.register("type", Path, output_path)  # A shell does not expand the ~ of --option=~/x.
        # A subparser overwrites its parent's values, so each has a `dest` of its own.
        add = partial(self.add_argument, dest=f"--import {prog}", action="append", default=[])
        add("--import", metavar="FILE", help="an extension's .py file or module; may be repeated")


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of all commands. It sets `run` to the function of the chosen one."""
    parser = _Parser("sgg-d2", description="Scene graph generation for detectron2.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (add_arguments, run) in _COMMANDS.items():
        # A command that has a module to itself is described by the module's docstring.
        summary = (inspect.getmodule(run) if run.__name__ == "run" else run).__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        command.set_defaults(run=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command in `arguments`, or else in `sys.argv`, and returns its exit status."""
    return run_reporting_mistakes(
        partial(_run, build_parser().parse_args(arguments)), arguments=arguments
    )


def _run(args: argparse.Namespace) -> int | None:
    from sgg_d2.registry import load_extensions

    sources = [x for key, named in vars(args).items() if key.startswith("--import") for x in named]
    if sources or args.run is not installation.run_doctor:  # It reports a broken extension itself.
        load_extensions(*sources)
    return args.run(args)
