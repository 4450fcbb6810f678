"""The commands that try an installation without the user's data: `demo`, `benchmark` and `doctor`.

The docstring of each `run_` function is that command's line in --help.
"""

import argparse
import json
import logging
import platform
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path

from sgg_d2 import __version__
from sgg_d2.cli import stack_checks
from sgg_d2.cli.logged_run import logged_run
from sgg_d2.cli.options import positive
from sgg_d2.errors import InputError
from sgg_d2.structures import Task
from sgg_d2.utils.imports import explain_missing_dependency
from sgg_d2.utils.ownership import output_path

# These need an extra or a download.
_OPTIONAL_GROUPS = ("custom", "pixels", "built-in", "folder", "fast-folder")
_GROUPS = ("sgdet", "predcls", "r50", "memory", "training", *_OPTIONAL_GROUPS, "metric")
# One line of the doctor's report: it returns what it found, or raises what is wrong.
Check = Callable[[], str]


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 demo`."""
    add = parser.add_argument
    add("--task", type=str.lower, choices=[task.value for task in Task], default="sgdet")
    add(
        "--output",
        type=output_path,
        default=Path("output/demo"),
        metavar="DIR",
        help="(%(default)s)",
    )
    add("--seed", type=int, default=0, help="of the world and of training (%(default)s)")


def run_demo(args: argparse.Namespace) -> None:
    """Draw a small world, train a detector and MOTIFS with DLFE on it, and show the graphs."""
    from sgg_d2 import demo

    with logged_run(args.output):
        results = demo.run_demo(args.output, Task(args.task), seed=args.seed)
    print(demo.format_demo_results(results))
    print(f"\nThe model, gallery.html and label_frequencies.png are in {args.output}")


def add_benchmark_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 benchmark`."""
    add = parser.add_argument
    add("--only", nargs="+", choices=_GROUPS, default=_GROUPS, help="(all; about half an hour)")
    add("--device", choices=["cpu", "cuda"], help="(a GPU if there is one)")
    add("--repeats", type=positive, default=3, metavar="N", help="runs to take the median of (3)")
    add("--metric-data", type=Path, metavar="DIR", help="such as tests/fixtures/evaluator")
    add("--json", action="store_true")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="changes to our models' config")


def run_benchmark(args: argparse.Namespace) -> None:
    """Time prediction and training at full size, against the reference's way of doing them."""
    from sgg_d2.benchmark.metric import measure_metric
    from sgg_d2.benchmark.run import format_rows
    from sgg_d2.benchmark.run import run_benchmark as time_groups
    from sgg_d2.config import config_from_text
    from sgg_d2.precision import describe_device

    opts = [*args.opts, *(["MODEL.DEVICE", args.device] if args.device else [])]
    device = config_from_text("{}", opts).MODEL.DEVICE
    metric = measure_metric(args.metric_data) if "metric" in args.only else None
    groups = [group for group in dict.fromkeys(args.only) if group != "metric"]
    timing = device, args.repeats, args.opts
    rows = time_groups([group for group in groups if group not in _OPTIONAL_GROUPS], *timing)
    for group in (group for group in groups if group in _OPTIONAL_GROUPS):
        try:
            rows += time_groups([group], *timing)
        except InputError as error:  # It must not cost the others.
            if args.only is not _GROUPS:
                raise
            logging.getLogger(__name__).warning("The group %s is not timed: %s", group, error)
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


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing, since `sgg-d2 doctor` has no arguments of its own."""


def run_doctor(args: argparse.Namespace) -> int:
    """Print the versions, the devices, and which extras work."""
    print(f"sgg_d2 {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(sys.executable)
    needed = {
        "torch": _importing("torch"),
        "torchvision": stack_checks.check_torchvision,
        "detectron2": stack_checks.check_detectron2,
        "numpy": _importing("numpy"),
        "operators": stack_checks.run_operators,
        "extensions": _list_extensions,
        "configs": _find_configs,
        "model": stack_checks.run_tiny_model,
        "built-in": _relate_boxes,
    }
    works = _report("Needed", needed)
    detectors = {"hub": _importing("huggingface_hub"), "transformers": _importing("transformers")}
    _report("Needed for pretrained detectors", detectors)
    devices = {"CPU": _describe_cpu, "GPUs": _describe_gpus}
    devices |= {"driver": stack_checks.check_driver, "kernels": stack_checks.check_kernels}
    _report("Devices", devices)
    extras = {
        "videos": _importing("cv2"),
        "timm": _importing("timm"),
        "detr": _importing("timm", "transformers"),
        "onnx": _importing("onnx", "onnxruntime"),
        "spacy": _importing("spacy", "en_core_web_sm"),
        "nltk": _importing("nltk"),
        "meteor": _find_meteor,
        "WordNet": _read_wordnet,
    }
    _report("Extras", extras)
    return int(not works)  # Only what is needed decides the exit status.


def _report(title: str, checks: dict[str, Check]) -> bool:
    """Prints the verdict of each check as soon as it is known, and returns whether all passed."""
    print(f"\n{title}")
    all_work = True
    for name, check in checks.items():
        try:
            with explain_missing_dependency():
                verdict = f"ok  {check()}"
        except Exception as error:  # A broken installation fails in any way at all.
            verdict, all_work = f"NO  {error}".splitlines()[0], False
        print(f"  {name:12} {verdict}", flush=True)
    return all_work


def _importing(*names: str) -> Check:
    """Returns a check that imports these modules and lists their versions."""

    def version(name: str) -> str:
        return getattr(import_module(name), "__version__", None) or metadata.version(name)

    return lambda: ", ".join(f"{name} {version(name)}" for name in names)


def _list_extensions() -> str:
    from sgg_d2.registry import installed_extensions, load_extensions

    load_extensions()
    return ", ".join(dict.fromkeys(installed_extensions().values())) or "none is installed"


def _find_configs() -> str:
    from sgg_d2 import model_zoo

    model_zoo.get_config("demo/motifs")
    return f"{len(model_zoo.list_configs())} are shipped"


def _relate_boxes() -> str:
    from sgg_d2.api import SceneGraphPredictor

    boxes = [(40, 10, 60, 32), (0, 30, 100, 80)]
    return SceneGraphPredictor.pretrained()(None, boxes, ["cup", "table"]).sentences()[0]


def _describe_cpu() -> str:
    from sgg_d2.precision import describe_device

    return describe_device("cpu")


def _describe_gpus() -> str:
    import torch

    from sgg_d2.precision import describe_device

    found = [describe_device(f"cuda:{number}") for number in range(torch.cuda.device_count())]
    return "; ".join(found) or "none" + " (this torch has no CUDA)" * (torch.version.cuda is None)


def _find_meteor() -> str:
    from sgg_d2.topic.evaluation.java import find_java, scorer_folder

    scorer_folder("meteor")
    return f"pycocoevalcap, {find_java()}"


def _read_wordnet() -> str:
    from sgg_d2.topic.text.wordnet import WordNet

    WordNet()
    return "its nouns were read"
