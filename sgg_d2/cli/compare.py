"""Compare configs, checkpoints and files of predictions in a paper's tables and figures."""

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
from sgg_d2.structures import Task

_DETAILS = """\
what DIR gets:
  table.*          a row for each model and scoring; differences; head, middle and tail
  predictors.*     a row for each model, with columns for each scoring and the time an image
  by_predicate.csv each predicate's recall and its difference from the baseline, at K = 50
                   if that is shown and else at the first K (not with --protocol vrd)
  figures/         PNG and PDF; that of differences averages the rare ones of over 80 predicates
  runs/            the checkpoints and log.txt of each training, in NAME_TASK/seed_N/
  score_warnings.txt, label_frequencies.csv, and a detector_cache/ that may be deleted

models:
  All need the same predicates, and each task gets its own tables. A test relation whose
  name a model lacks counts as missed. A scoring that a model lacks leaves its cells empty.
  A checkpoint's own scoring runs at its stored strength. --opts change the configs or,
  without any, the checkpoints; beside configs a checkpoint gets only the keys of evaluation,
  such as TEST.*. --relation-nms wins over --opts.

training:
  Everything is checked first. Started again, the command keeps finished runs and resumes
  the others. A run is known by its settings, so a new name, --test, --fast or --precision
  needs no training, but --relation-nms does. A folder with other settings is refused; a
  change within a data or weights file is not noticed. If a run fails the others go on, and
  the exit status is 1. With --configs, scorings that were fitted on test images are left out.

differences:
  Their ± is always the 95% interval over resamples of the test images, which are the same
  for all models; seeds are averaged first. predictors.* compares each column with the
  baseline under the same scoring, and table.* all rows with its biased one, unless
  --baseline names a scoring.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 compare`."""
    parser.epilog, parser.formatter_class = _DETAILS, argparse.RawDescriptionHelpFormatter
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
    add(
        "--predictions",
        default=[],
        nargs="+",
        action="extend",
        metavar="[NAME=]FILE",
        help="any model's, in any format that `score` takes; those given one name are averaged",
    )
    test_help = "(DATASETS.TEST of the configs, or of the first W); --predictions needs a path here"
    add("--test", metavar="DATA", help=test_help)
    add("--output", type=Path, default=Path("output/compare"), metavar="DIR", help="(%(default)s)")
    add("--scorings", nargs="+", default=[], metavar="NAME[:STRENGTH]", help="(all that W has)")
    add("--borrow", metavar="W", help="also try its DLFE estimate on models of other tasks")
    add("--true-frequencies", type=Path, metavar="FILE.json", help="judge estimates against these")
    add_opts(parser)
    add_relation_nms_argument(parser)
    add_speed_arguments(parser)
    # These abbreviations were unambiguous before --predictions and --training.
    add("--p", "--pr", "--pre", dest="precision", help=argparse.SUPPRESS)
    add("--tr", dest="true_frequencies", type=Path, help=argparse.SUPPRESS)

    group = parser.add_argument_group("scoring the predictions, as `score` does")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    tasks = [task.value for task in Task]
    either("--task", type=str.lower, choices=tasks, help="(that of the configs and checkpoints)")
    either("--protocol", type=str.lower, choices=["vrd"], help="of Lu et al., for files alone")
    training_help = "training annotations, for zR@K and head, middle and tail"
    add("--training", nargs="+", action="extend", default=[], metavar="T", help=training_help)
    add("--zero-shot", type=Path, metavar="FILE.json", help="the name triplets that zR@K is on")
    add("--names", type=Path, metavar="FILE.json", help="all names that mR@K counts (those of W)")
    add("--classes", metavar="NAMES", help="what the class numbers of the files stand for")
    add("--predicates-per-pair", type=positive, metavar="K", help="vrd: keep a pair's best K")
    add("--by-rows", action="store_true", help="vrd: list a given pair once for each annotated row")

    add = parser.add_argument_group("training the configs").add_argument
    add("--seeds", nargs="+", action="extend", type=int, default=[], metavar="N", help="(SEED)")
    add("--jobs", type=positive, default=1, metavar="N", help="trainings side by side (1)")

    add = parser.add_argument_group("the report").add_argument
    add("--metrics", nargs="+", help="(R mR ng-mR F; vrd: predicate-R phrase-R relationship-R)")
    add("--cutoffs", nargs="+", type=int, metavar="K", help="any (20 50 100; vrd: 50 100)")
    add(
        "--plus-minus",
        choices=["images", "seeds"],
        help="the 95%% bootstrap interval over images, or the standard deviation over seeds "
        "(images in table.*, seeds in predictors.*)",
    )
    add("--baseline", metavar="MODEL[,SCORING]", help="differences are from it (the first row)")
    add("--resamples", type=positive, default=1000, metavar="N", help="of the images (1000)")
    timing_help = "on how many images each model is timed (20 with --configs, or else 0)"
    add("--timed-images", type=_count, metavar="N", help=timing_help)
    add("--no-figures", dest="figures", action="store_false", help="nor the tables as PDF")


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
    from sgg_d2.compare import Layout, Predictions, compare

    predictions = Predictions(
        args.predictions,
        args.task or args.protocol,
        args.training,
        args.zero_shot,
        args.names,
        args.classes,
        args.predicates_per_pair,
        args.by_rows,
    )
    with _quieter_console():
        text = compare(
            args.weights,
            args.output,
            args.test,
            scorings=args.scorings,
            layout=Layout(args.metrics, args.cutoffs, args.baseline, args.plus_minus),
            borrow=args.borrow,
            true_frequencies=args.true_frequencies,
            num_resamples=args.resamples,
            figures=args.figures,
            opts=[*speed_opts(args), *args.opts, *relation_nms_opts(args)],
            configs=args.configs,
            seeds=args.seeds,
            jobs=args.jobs,
            num_timed_images=args.timed_images,
            predictions=predictions,
        )
    print(f"{text}\nThe report is in {args.output}")
