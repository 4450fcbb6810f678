"""Options that several commands have."""

import argparse

_SCORINGS = "biased, dlfe, auto, logit-adjust, held-out, train-est, tde and others"


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scoring", metavar="NAME", help=f"{_SCORINGS} (the checkpoint's own)")
    add("--strength", type=float, metavar="S", help="of its correction: 0 is none, and 1 all")


def add_opts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to the stored config"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_speed_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("speed").add_argument
    add("--precision", choices=["float32", "bfloat16", "float16"], help="(float32)")
    add("--fast", action="store_true", help="the fastest precision, and only promising pairs")


def speed_opts(args: argparse.Namespace) -> list[object]:
    """As KEY VALUE pairs."""
    precision = ["TEST.PRECISION", args.precision] if args.precision else []
    return [*precision, *(["TEST.FAST", True] if args.fast else [])]
