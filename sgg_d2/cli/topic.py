"""Topic scene graphs: relations in words, ranked by what the picture is about."""

import argparse

from sgg_d2.cli import (
    topic_caption,
    topic_data,
    topic_demo,
    topic_predict,
    topic_score,
    topic_search,
    topic_tables,
)

_ACTIONS = {
    "demo": topic_demo,
    "tables": topic_tables,
    "predict": topic_predict,
    "score": topic_score,
    "search": topic_search,
    "caption": topic_caption,
    "build-data": topic_data,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, module in _ACTIONS.items():
        action = actions.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(action)
        action.set_defaults(action=module.run)


def run(args: argparse.Namespace) -> int | None:
    return args.action(args)
