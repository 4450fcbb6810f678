"""Options that several commands have."""

import argparse

SCORINGS = "biased, dlfe, auto, logit-adjust, held-out, train-est, tde and others"


def add_opts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to the stored config"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
