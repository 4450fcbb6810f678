"""Print the versions, the devices, and which extras work."""

import argparse
import platform
import sys
from collections.abc import Callable
from importlib import import_module, metadata

from sgg_d2 import __version__
from sgg_d2.utils.imports import explain_missing_dependency

Check = Callable[[], str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> int:
    """Fails only if something that is needed does not work."""
    print(f"sgg_d2 {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(sys.executable)
    needed = {name: _importing(name) for name in ("torch", "torchvision", "detectron2", "numpy")}
    needed |= {"operators": _run_operators, "configs": _find_configs, "built-in": _relate_boxes}
    works = _report("Needed", needed)
    detectors = {"hub": _importing("huggingface_hub"), "transformers": _importing("transformers")}
    _report("Needed for pretrained detectors", detectors)
    _report("Devices", {"CPU": _describe_cpu, "GPUs": _describe_gpus})
    _report(
        "Extras",
        {
            "videos": _importing("cv2"),
            "timm": _importing("timm"),
            "detr": _importing("timm", "transformers"),
            "onnx": _importing("onnx", "onnxruntime"),
            "spacy": _importing("spacy", "en_core_web_sm"),
            "nltk": _importing("nltk"),
            "meteor": _find_meteor,
            "WordNet": _read_wordnet,
        },
    )
    return int(not works)


def _report(title: str, checks: dict[str, Check]) -> bool:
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
    def version(name: str) -> str:
        return getattr(import_module(name), "__version__", None) or metadata.version(name)

    return lambda: ", ".join(f"{name} {version(name)}" for name in names)


def _run_operators() -> str:
    """These are what fails when torch and the compiled libraries were not built together."""
    import torch
    from detectron2.layers import ROIAlign, nms

    devices = ["cpu", *["cuda"] * torch.cuda.is_available()]
    for device in devices:
        regions = torch.tensor([[0.0, 0, 0, 2, 2]], device=device)
        nms(regions[:, 1:], regions[:, 0], 0.5)
        ROIAlign((1, 1), 1.0, 2)(regions.new_ones(1, 1, 4, 4), regions)
    return f"NMS and ROIAlign run on {' and '.join(devices)}"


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
