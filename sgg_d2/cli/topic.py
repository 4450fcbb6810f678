"""Topic scene graphs: relations in words, ranked by what the picture is about."""

import argparse
from types import ModuleType

_ACTIONS: dict[str, ModuleType] = {}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, module in _ACTIONS.items():
        action = actions.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(action)
        action.set_defaults(action=module.run)


def run(args: argparse.Namespace) -> int | None:
    return args.action(args)
