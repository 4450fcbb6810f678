"""Draw a small world, train a detector and MOTIFS with DLFE on it, and show the graphs."""

import argparse
from pathlib import Path

from sgg_d2.cli.console import log_file
from sgg_d2.structures import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", type=str.lower, choices=[task.value for task in Task], default="sgdet")
    add("--output", type=Path, default=Path("output/demo"), metavar="DIR", help="(%(default)s)")
    add("--seed", type=int, default=0, help="of the world and of training (%(default)s)")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.demo import format_demo_results, run_demo

    with log_file(args.output):
        results = run_demo(args.output, Task(args.task), seed=args.seed)
    print(format_demo_results(results))
    print(f"\nThe model, gallery.html and label_frequencies.png are in {args.output}")
