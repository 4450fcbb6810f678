"""Compare debiasing methods and checkpoints, in tables with intervals and in figures."""

import argparse
from pathlib import Path

from sgg_d2.cli.options import add_opts, add_speed_arguments, positive, speed_opts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--weights",
        required=True,
        nargs="+",
        action="extend",
        metavar="[NAME=]W",
        help="checkpoints; those given one name, such as several seeds, are averaged",
    )
    add("--test", metavar="DATA", help="(the first checkpoint's DATASETS.TEST)")
    add("--output", type=Path, default=Path("output/compare"), metavar="DIR", help="(%(default)s)")
    add("--scorings", nargs="+", default=[], metavar="NAME[:STRENGTH]", help="(all that W has)")
    add("--borrow", metavar="W", help="also try its DLFE estimate on models of other tasks")
    add("--true-frequencies", type=Path, metavar="FILE.json", help="judge estimates against these")
    add_opts(parser)
    add_speed_arguments(parser)

    add = parser.add_argument_group("the report").add_argument
    add("--metrics", nargs="+", default=["R", "mR", "ng-mR", "F"], help="(R mR ng-mR F)")
    add("--cutoffs", nargs="+", type=int, default=[20, 50, 100], metavar="K", help="(20 50 100)")
    add("--baseline", metavar="MODEL[,SCORING]", help="differences are from it (the first row)")
    add("--resamples", type=positive, default=1000, metavar="N", help="of the images (1000)")
    add("--no-figures", dest="figures", action="store_false")


def run(args: argparse.Namespace) -> None:
    from sgg_d2.compare import Layout, compare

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
        opts=[*speed_opts(args), *args.opts],
    )
    print(f"{text}\nThe report is in {args.output}")
