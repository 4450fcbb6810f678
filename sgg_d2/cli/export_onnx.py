"""Write a MOTIFS model for given boxes as ONNX, and check it with onnxruntime."""

import argparse
from pathlib import Path

from sgg_d2.cli.options import add_opts, add_scoring_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, metavar="W")
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.onnx")
    add_scoring_arguments(parser)
    add_opts(parser)


def run(args: argparse.Namespace) -> None:
    from sgg_d2.deploy import export_onnx

    difference = export_onnx(
        args.weights, args.output, scoring=args.scoring, strength=args.strength, opts=args.opts
    )
    print(f"Wrote {args.output}. Its scores are within {difference:.4%} of PyTorch's.")
