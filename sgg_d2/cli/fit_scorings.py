"""Fit a checkpoint's scorings on validation data, and choose the best as "auto"."""

import argparse
from pathlib import Path

from sgg_d2.cli.options import add_opts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", required=True, metavar="W", help="a checkpoint, trained here or imported")
    add("--output", required=True, type=Path, metavar="FILE.pth", help="may be W itself")
    add("--val", metavar="DATA", help="validation data, for held-out and auto")
    add("--train", metavar="DATA", help="training annotations, if W lacks their counts")
    add("--train-est", action="store_true", help="also run the model on --train, for Train-Est")
    add("--objective", metavar="METRIC", help="what auto maximises, such as mR@100 (F@50)")
    add("--default-scoring", metavar="NAME", help="make this the checkpoint's own, such as auto")
    add_opts(parser)


def run(args: argparse.Namespace) -> None:
    from sgg_d2.calibration.refitting import fit_scorings

    choice = fit_scorings(
        args.weights,
        args.output,
        args.val,
        args.train,
        train_est=args.train_est,
        objective=args.objective,
        default_scoring=args.default_scoring,
        opts=args.opts,
    )
    if choice:
        print(choice)
    print(f"Wrote {args.output}")
