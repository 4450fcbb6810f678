"""Score any model's captions, sentences and ranking against annotations."""

import argparse
import json
from pathlib import Path

from sgg_d2.cli.options import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--ground-truth", required=True, metavar="G", help="a data set's name or path")
    add("--predictions", required=True, type=Path, metavar="P.jsonl", help="relations best first")
    add(
        "--cutoffs",
        nargs="+",
        type=positive,
        default=[20, 50, 100],
        metavar="K",
        help="(20 50 100)",
    )
    add("--no-meteor", dest="meteor", action="store_false", help="do not start Java")
    add("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.topic.data import load_topic_dataset
    from sgg_d2.topic.evaluation import format_results
    from sgg_d2.topic.graphs import PredictedGraphs
    from sgg_d2.topic.scoring import score_graphs
    from sgg_d2.utils.files import nan_to_none

    dataset, graphs = load_topic_dataset(args.ground_truth), PredictedGraphs([args.predictions])
    results = score_graphs(dataset, graphs, args.cutoffs, args.meteor)
    print(json.dumps(nan_to_none(results), indent=2) if args.json else format_results(results))
