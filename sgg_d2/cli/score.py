"""Score any model's predictions against annotations."""

import argparse
import logging
from pathlib import Path

from sgg_d2.structures import Task

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--ground-truth", required=True, metavar="G", help="annotations in any supported format")
    add("--predictions", required=True, type=Path, metavar="P.jsonl", help="one record an image")
    add("--task", required=True, type=str.lower, choices=[task.value for task in Task])
    add("--training", metavar="T", help="training annotations, for zR@K and head, middle and tail")
    add("--zero-shot", type=Path, metavar="FILE.json", help="the name triplets that zR@K is on")
    add("--names", type=Path, metavar="FILE.json", help="all classes and predicates, if G has some")
    add("--open-images", action="store_true", help="add the Open Images score and its parts")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.evaluation.ground_truth import Benchmark
    from sgg_d2.evaluation.scoring import score_predictions

    benchmark = Benchmark(args.ground_truth, args.task, args.training, args.zero_shot, args.names)
    report = score_predictions(benchmark, args.predictions, with_open_images=args.open_images)
    print(report.to_json() if args.json else report.to_text())
    for warning in report.warnings:
        logger.warning("%s", warning)
