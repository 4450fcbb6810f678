"""The commands that evaluate: `score` for a file of predictions, and `compare` for models.

The docstring of each `run_` function is that command's line in --help.
"""

import argparse
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.options import (
    add_opts,
    add_relation_nms_argument,
    add_speed_arguments,
    positive,
    relation_nms_opts,
    speed_opts,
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

    for option in ("predicates_per_pair", "by_rows"):
        if getattr(args, option, None):
            raise InputError(
                f"--{option.replace('_', '-')} needs --protocol vrd in place of --task"
            )
    benchmark = Benchmark(args.ground_truth, args.task, args.training, args.zero_shot, args.names)
    return score_predictions(
        benchmark, args.predictions, with_open_images=args.open_images, class_names=names
    )


def _score_by_vrd(args: argparse.Namespace, names: Mapping[int, str] | None) -> "ScoreReport":
    from sgg_d2.evaluation.vrd import VRDBenchmark

    if args.open_images:
        raise InputError("--open-images needs --task in place of --protocol vrd")
    return VRDBenchmark(args.ground_truth, args.training, args.zero_shot, args.names).score(
        args.predictions,
        predicates_per_pair=args.predicates_per_pair,
        by_rows=args.by_rows,
        class_names=names,
    )


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 compare`."""
    add = parser.add_argument
    add(
        "--configs",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]CONFIG",
        help="YAML files or shipped configs' names; what --output lacks of them is trained",
    )
    add(
        "--weights",
        default=[],
        nargs="+",
        action="extend",
        metavar="[NAME=]W",
        help="checkpoints; those given one name, such as several seeds, are averaged",
    )
    add("--test", metavar="DATA", help="(DATASETS.TEST of the configs, or of the first W)")
    add("--output", type=Path, default=Path("output/compare"), metavar="DIR", help="(%(default)s)")
    add("--scorings", nargs="+", default=[], metavar="NAME[:STRENGTH]", help="(all that W has)")
    add("--borrow", metavar="W", help="also try its DLFE estimate on models of other tasks")
    add("--true-frequencies", type=Path, metavar="FILE.json", help="judge estimates against these")
    add_opts(parser)
    add_relation_nms_argument(parser)
    add_speed_arguments(parser)

    add = parser.add_argument_group("training the configs").add_argument
    add("--seeds", nargs="+", action="extend", type=int, default=[], metavar="N", help="(SEED)")
    add("--jobs", type=positive, default=1, metavar="N", help="trainings side by side (1)")

    add = parser.add_argument_group("the report").add_argument
    add("--metrics", nargs="+", help="(R mR ng-mR F)")
    add("--cutoffs", nargs="+", type=int, metavar="K", help="(20 50 100)")
    add("--baseline", metavar="MODEL[,SCORING]", help="differences are from it (the first row)")
    add("--resamples", type=positive, default=1000, metavar="N", help="of the images (1000)")
    timing_help = "on how many images each model is timed (20 with --configs, or else 0)"
    add("--timed-images", type=_count, metavar="N", help=timing_help)
    add("--no-figures", dest="figures", action="store_false")


def _count(text: str) -> int:
    return 0 if text == "0" else positive(text)


def _new_console_filter() -> Callable[[logging.LogRecord], bool]:
    seen: Counter[str] = Counter()

    def is_shown(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return record.levelno > logging.INFO or not record.name.startswith("sgg_d2.calibration")
        seen[record.getMessage()] += 1
        return seen[record.getMessage()] == 1

    return is_shown


@contextmanager
def _quieter_console() -> Iterator[None]:
    """Shows each warning once, and leaves each run's table of scorings to its own log."""
    with ExitStack() as stack:
        for console in logging.getLogger("sgg_d2").handlers:
            console.addFilter(is_shown := _new_console_filter())
            stack.callback(console.removeFilter, is_shown)
        yield


def run_compare(args: argparse.Namespace) -> None:
    """Compare predictors and debiasing methods in tables and figures, training what is missing."""
    from sgg_d2.compare import Layout, compare

    with _quieter_console():
        text = compare(
            args.weights,
            args.output,
            args.test,
            scorings=args.scorings,
            layout=Layout(args.metrics, args.cutoffs, args.baseline),
            borrow=args.borrow,
            true_frequencies=args.true_frequencies,
            num_resamples=args.resamples,
            figures=args.figures,
            opts=[*speed_opts(args), *args.opts, *relation_nms_opts(args)],
            configs=args.configs,
            seeds=args.seeds,
            jobs=args.jobs,
            num_timed_images=args.timed_images,
        )
    print(f"{text}\nThe report is in {args.output}")
