"""Convert a checkpoint of Scene-Graph-Benchmark.pytorch or its DLFE fork."""

import argparse
from pathlib import Path

from sgg_d2.structures import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help="MOTIFS, VCTree, causal, or a detector alone")
    add(
        "--task",
        type=str.lower,
        choices=[task.value for task in Task],
        help="what its relation head was trained for",
    )
    add("--output", required=True, type=Path, metavar="DST.pth")
    add("--names", type=Path, metavar="FILE.json", help="class and predicate names (VG150's)")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to the stored config")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.checkpoint.importer import import_checkpoint
    from sgg_d2.config import predicts_relations
    from sgg_d2.data.formats.names import read_names
    from sgg_d2.data.formats.vg150 import VG150

    vocabulary = read_names(args.names) if args.names else VG150
    cfg = import_checkpoint(args.source, args.output, args.task, vocabulary, args.opts)
    head, found = cfg.MODEL.RELATION_HEAD, "a detector"
    if predicts_relations(cfg):
        context = f" on {head.CAUSAL_CONTEXT}" if head.PREDICTOR == "Causal" else ""
        found = f"{head.PREDICTOR}{context} for {head.TASK}, with {head.SCORING} scoring,"
    print(f"Wrote {found} to {args.output}")
