"""The `sgg-d2` program. A command imports torch only when it runs, so that --help is quick."""

import argparse
from collections.abc import Sequence
from functools import partial

from sgg_d2 import __version__
from sgg_d2.cli import (
    benchmark,
    compare,
    data,
    demo,
    doctor,
    export_onnx,
    fit_scorings,
    import_checkpoint,
    names,
    predict,
    score,
    strip_checkpoint,
    topic,
    train,
)
from sgg_d2.cli.console import run_reporting_mistakes

_COMMANDS = {
    "demo": demo,
    "train": train,
    "predict": predict,
    "names": names,
    "score": score,
    "compare": compare,
    "fit-scorings": fit_scorings,
    "data": data,
    "import-checkpoint": import_checkpoint,
    "strip-checkpoint": strip_checkpoint,
    "export-onnx": export_onnx,
    "topic": topic,
    "benchmark": benchmark,
    "doctor": doctor,
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sgg-d2", description="Scene graph generation for detectron2.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    args = build_parser().parse_args(arguments)
    return run_reporting_mistakes(partial(args.run, args))
