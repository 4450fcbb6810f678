"""Search images by a sentence, with a trained SCAN model."""

import argparse
from pathlib import Path

from sgg_d2.cli.options import add_opts, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sentence", metavar="SENTENCE")
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="images, videos or folders of them")
    add("--weights", required=True, metavar="W", help="a path, a URL or hf://OWNER/REPO")
    add("--boxes", type=Path, metavar="FILE", help="JSONL with your boxes; INPUT is then optional")
    add("--top-k", type=positive, default=10, metavar="N", help="images to list (10)")
    add_opts(parser)


def run(args: argparse.Namespace) -> int:
    from sgg_d2.api.inputs import list_requests
    from sgg_d2.topic.api import ImageSearch
    from sgg_d2.visualization.naming import one_line

    requests = list_requests(args.inputs, args.boxes)
    index = ImageSearch(args.weights, args.opts)
    index.check_sentence(args.sentence)
    num_failed = index.add_files(requests)
    for name, score in index.search(args.sentence, args.top_k):
        print(f"{score:.3f}\t{name if name.isprintable() else one_line(name)}")
    return int(num_failed > 0)
