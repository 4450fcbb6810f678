"""Draw a small world with captions, learn what its pictures are about, and show the graphs."""

import argparse
from pathlib import Path

from sgg_d2.cli.console import log_file


def add_arguments(parser: argparse.ArgumentParser, output: str = "output/topic_demo") -> None:
    add = parser.add_argument
    add("--output", type=Path, default=Path(output), metavar="DIR", help="(%(default)s)")
    add("--seed", type=int, default=0, help="of the world and of training (%(default)s)")
    add("--no-meteor", dest="meteor", action="store_false", help="do not start Java for METEOR")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.topic.demo.run import format_demo_results, run_demo

    with log_file(args.output):
        results = run_demo(args.output, seed=args.seed, meteor=args.meteor)
    print(format_demo_results(results))
    print(f"\nThe model, pictures/ and gallery.html are in {args.output}")
    print("The pictures are ranked by the product of importance and likelihood.")
