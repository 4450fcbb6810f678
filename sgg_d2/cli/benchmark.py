"""Time prediction and training at full size, against the reference's way of doing them."""

import argparse
import json
import logging
from pathlib import Path

from sgg_d2.cli.options import positive
from sgg_d2.errors import InputError

_GROUPS = ("sgdet", "predcls", "built-in", "memory", "training", "metric")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", nargs="+", choices=_GROUPS, default=_GROUPS, help="(all, in about ten minutes)")
    add("--device", choices=["cpu", "cuda"], help="(a GPU if there is one)")
    add("--repeats", type=positive, default=3, metavar="N", help="runs to take the median of (3)")
    add("--metric-data", type=Path, metavar="DIR", help="such as tests/fixtures/evaluator")
    add("--json", action="store_true")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to our models' config")


def run(args: argparse.Namespace) -> None:
    from dataclasses import asdict

    from sgg_d2.benchmark.metric import measure_metric
    from sgg_d2.benchmark.run import format_rows, run_benchmark
    from sgg_d2.config import config_from_text
    from sgg_d2.precision import describe_device

    opts = [*args.opts, *(["MODEL.DEVICE", args.device] if args.device else [])]
    device = config_from_text("{}", opts).MODEL.DEVICE
    metric = measure_metric(args.metric_data) if "metric" in args.only else None
    groups = [group for group in dict.fromkeys(args.only) if group != "metric"]
    rows = run_benchmark([x for x in groups if x != "built-in"], device, args.repeats, args.opts)
    if "built-in" in groups:
        try:
            rows += run_benchmark(["built-in"], device, args.repeats, args.opts)
        except InputError as error:  # It alone needs a download, and must not cost the others.
            if args.only is not _GROUPS:
                raise
            logging.getLogger(__name__).warning("The built-in model is not timed: %s", error)
    machine = describe_device(device)
    if args.json:
        print(json.dumps({"machine": machine, "cases": rows, "metric": metric and asdict(metric)}))
        return
    print(machine)
    if rows:
        print(f"\n{format_rows(rows)}")
    if metric:
        times = ", ".join(f"{task} {ms:.2f}" for task, ms in metric.ms_per_image.items())
        print(
            f"\nThe metric, in ms an image: {times}. It keeps {metric.bytes_per_image:.0f} bytes."
        )
