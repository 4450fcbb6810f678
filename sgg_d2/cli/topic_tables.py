"""Train every system on the demo's world, and print its version of each published table."""

import argparse

from sgg_d2.cli import topic_demo
from sgg_d2.cli.console import log_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="TABLE",
        help="captions, relations, order, importance, retrieval, downstream or triplets (all)",
    )
    topic_demo.add_arguments(parser, output="output/topic_tables")
    parser.add_argument("--resume", action="store_true", help="keep the finished models in DIR")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.topic.demo.tables import format_tables, make_tables
    from sgg_d2.topic.demo.workshop import WORLD_SIZES, Workshop

    shop = Workshop(args.output, args.seed, resume=args.resume)
    with log_file(args.output):
        print(format_tables(make_tables(shop, WORLD_SIZES, args.meteor, args.names)))
