"""The command `score`, for a file of predictions. `run_score`'s docstring is its --help."""

import argparse
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.options import (
    positive,
)
from sgg_d2.errors import InputError
from sgg_d2.structures import Task

if TYPE_CHECKING:
    from sgg_d2.evaluation.report import ScoreReport

logger = logging.getLogger(__name__)


def add_score_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 score`."""
    add = parser.add_argument
    add("--ground-truth", required=True, metavar="G", help="annotations in any supported format")
    add("--predictions", required=True, type=Path, metavar="P", help="graphs.jsonl, or any format")
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--task", type=str.lower, choices=[task.value for task in Task])
    protocol_help = "predicate, phrase and relationship detection (Lu et al.); it takes no --task"
    either("--protocol", type=str.lower, choices=["vrd"], help=protocol_help)
    training_help = "training annotations, for zR@K and head, middle and tail; several are joined"
    add("--training", nargs="+", action="extend", metavar="T", help=training_help)
    add("--zero-shot", type=Path, metavar="FILE.json", help="the name triplets that zR@K is on")
    add("--names", type=Path, metavar="FILE.json", help="all classes and predicates, if G has some")
    add("--classes", metavar="NAMES", help="what the class numbers of P stand for, if it has those")
    add("--c", dest="classes", help=argparse.SUPPRESS)  # Released, as short for --classes.
    cutoffs_help = "any values of K (20 50 100, or 50 100 with --protocol vrd)"
    add("--cutoffs", nargs="+", action="extend", type=positive, metavar="K", help=cutoffs_help)
    add("--open-images", action="store_true", help="add the Open Images score and its parts")
    add("--json", action="store_true", help="print one JSON object")

    add = parser.add_argument_group(
        "with --protocol vrd, which otherwise takes P as listed"
    ).add_argument
    add("--predicates-per-pair", type=positive, metavar="K", help="keep only a pair's best K")
    rows_help = "list a given pair once for each annotated row, as published figures at K = 1 do"
    add("--by-rows", action="store_true", help=rows_help)


def run_score(args: argparse.Namespace) -> None:
    """Score any model's predictions against annotations."""
    from sgg_d2.data.name_lists import read_names

    names = None if args.classes is None else read_names(args.classes, "classes")
    score = _score_by_vrd if getattr(args, "protocol", None) else _score_task
    report = score(args, names)
    print(report.to_json() if args.json else report.to_text())
    for warning in report.warnings:
        logger.warning("%s", warning)


def _score_task(args: argparse.Namespace, names: Mapping[int, str] | None) -> "ScoreReport":
    from sgg_d2.evaluation.ground_truth import Benchmark
    from sgg_d2.evaluation.scoring import score_predictions
    from sgg_d2.evaluation.sums import CUTOFFS

    for option in ("predicates_per_pair", "by_rows"):
        if getattr(args, option, None):
            raise InputError(
                f"--{option.replace('_', '-')} needs --protocol vrd in place of --task"
            )
    cutoffs = getattr(args, "cutoffs", None) or CUTOFFS
    benchmark = Benchmark(
        args.ground_truth, args.task, args.training, args.zero_shot, args.names, cutoffs=cutoffs
    )
    return score_predictions(
        benchmark, args.predictions, with_open_images=args.open_images, class_names=names
    )


def _score_by_vrd(args: argparse.Namespace, names: Mapping[int, str] | None) -> "ScoreReport":
    from sgg_d2.evaluation.vrd import VRDBenchmark
    from sgg_d2.evaluation.vrd_report import CUTOFFS

    if args.open_images:
        raise InputError("--open-images needs --task in place of --protocol vrd")
    cutoffs = getattr(args, "cutoffs", None) or CUTOFFS
    benchmark = VRDBenchmark(
        args.ground_truth, args.training, args.zero_shot, args.names, cutoffs=cutoffs
    )
    return benchmark.score(
        args.predictions,
        predicates_per_pair=args.predicates_per_pair,
        by_rows=args.by_rows,
        class_names=names,
    )
