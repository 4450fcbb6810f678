"""Caption images from the best relations of their graphs."""

import argparse
from dataclasses import replace
from pathlib import Path

from sgg_d2.cli.options import add_opts
from sgg_d2.errors import InputError, located


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("graphs", type=Path, metavar="GRAPHS", help="graphs.jsonl of `topic predict` or `predict`")
    add("--weights", required=True, metavar="W", help="a trained TopRelationsCaptioner")
    add("--output", required=True, type=Path, metavar="FILE.jsonl", help="the same, with captions")
    add_opts(parser)


def run(args: argparse.Namespace) -> None:
    from sgg_d2.data.formats.jsonl import read_graphs, write_graphs
    from sgg_d2.topic.api import RelationsCaptioner
    from sgg_d2.utils.progress import progress

    if args.output.resolve() == args.graphs.resolve():
        raise InputError(f"{args.graphs}: would be overwritten; choose another --output")
    graphs, captioned = list(read_graphs(args.graphs)), []
    captioner = RelationsCaptioner(args.weights, args.opts)
    for place, graph in progress(graphs, "Captioning", unit="image"):
        with located(place):
            caption = captioner(graph.file_name, graph)
        captioned.append(replace(graph, captions=[caption] if caption else []))
    write_graphs(args.output, captioned)
    print(f"Wrote {len(captioned):,} records to {args.output}")
