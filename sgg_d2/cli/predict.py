"""Write scene graphs and their pictures for images."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="images, or folders of them")
    add("--weights", required=True, metavar="FILE", help="a path, a URL or hf://OWNER/REPO")
    add("--output", required=True, type=Path, metavar="DIR", help="for graphs.jsonl and pictures/")
    add("--boxes", type=Path, metavar="FILE.jsonl", help="relate these boxes; INPUT is optional")
    add("--top-k", type=_count, default=20, metavar="N", help="relations to keep, or 'all' (20)")
    add("--scoring", metavar="NAME", help="biased, dlfe, tde, te or nie (the checkpoint's own)")
    add(
        "--no-graph-constraint",
        dest="graph_constraint",
        action="store_false",
        help="let a pair be listed with several predicates",
    )
    add("--no-pictures", dest="pictures", action="store_false", help="write only graphs.jsonl")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to the stored config")


def run(args: argparse.Namespace) -> int:
    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.api.bulk import predict_to_folder
    from sgg_d2.api.inputs import list_requests

    requests = list_requests(args.inputs, args.boxes)
    predictor = SceneGraphPredictor.from_checkpoint(args.weights, args.opts, scoring=args.scoring)
    num_written = predict_to_folder(
        predictor,
        requests,
        args.output,
        top_k=args.top_k,
        graph_constraint=args.graph_constraint,
        pictures=args.pictures,
    )
    print(f"Wrote {num_written} of {len(requests)} graphs to {args.output / 'graphs.jsonl'}")
    return int(num_written < len(requests))


def _count(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor 'all'")
    return None if text == "all" else int(text)
