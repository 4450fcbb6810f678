"""Compare models and debiasing methods in tables and figures, training what is missing."""

import argparse
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sgg_d2.cli.options import (
    add_opts,
    add_relation_nms_argument,
    add_speed_arguments,
    positive,
    relation_nms_opts,
    speed_opts,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> None:
    """Runs `sgg-d2 compare`."""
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
