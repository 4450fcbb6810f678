"""Write topic scene graphs, most important relation first, and their pictures."""

import argparse
from typing import TYPE_CHECKING

from sgg_d2.cli import predict
from sgg_d2.cli.options import speed_opts
from sgg_d2.errors import InputError

if TYPE_CHECKING:
    from sgg_d2.api.labels import LabelMap
    from sgg_d2.topic.api import TopicPredictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predict.add_folder_arguments(parser)
    add = parser.add_argument_group("ranking").add_argument
    add("--ranking", metavar="NAME", help="importance, likelihood, product or random")
    add("--triplets", metavar="W", help="rank this scene graph model's triplets; see --scoring")
    add(
        "--importance-weight",
        type=float,
        metavar="X",
        help="for --triplets: 0 keeps their order, and inf goes by importance alone (1)",
    )


def run(args: argparse.Namespace) -> int:
    from sgg_d2.topic.api import TopicFolderRun

    _check_options(args)
    return predict.run_folder(args, _load, TopicFolderRun)


def _load(args: argparse.Namespace, label_map: "LabelMap | None") -> "TopicPredictor":
    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.topic.api import TopicPredictor, TripletRanker

    speed = speed_opts(args)
    opts = [*args.opts, *speed]
    if args.triplets is None:
        return TopicPredictor.from_checkpoint(
            args.weights, opts, ranking=args.ranking, label_map=label_map
        )
    triplets = SceneGraphPredictor.from_checkpoint(
        args.triplets, speed, scoring=args.scoring, strength=args.strength, label_map=label_map
    )
    weight = 1.0 if args.importance_weight is None else args.importance_weight
    return TripletRanker(args.weights, opts, triplets=triplets, weight=weight)


def _check_options(args: argparse.Namespace) -> None:
    if "custom-prediction" in args.export:
        raise InputError("the custom-prediction export has no place for topic scene graphs")
    if args.triplets is not None:
        if args.ranking is not None:
            raise InputError("with --triplets, --importance-weight takes the place of --ranking")
        return
    for option in ("importance_weight", "scoring", "strength"):
        if getattr(args, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} needs --triplets")
    if not args.graph_constraint:
        raise InputError("--no-graph-constraint needs --triplets")
