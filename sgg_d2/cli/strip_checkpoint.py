"""Make a shareable checkpoint: no optimiser, no local paths, and its hash in its name."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help="a checkpoint of this package")
    add("--output", type=Path, default=Path(), metavar="DIR", help="(the current folder)")
    add("--name", help="how the new file's name starts (as the source's)")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.checkpoint.format import strip_checkpoint

    print(strip_checkpoint(args.source, args.output, args.name or Path(args.source).stem))
