"""The doctor's checks that driver, torch, torchvision and detectron2 fit each other and the GPU.

Each returns what it found, or raises an error whose one line ends with a remedy.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib import import_module, metadata

_GET_TORCH = "pip install --force-reinstall torch torchvision"
_GET_DETECTRON2 = (
    "pip install --force-reinstall --no-deps --no-build-isolation "
    "git+https://github.com/facebookresearch/detectron2.git"
)
_OTHER_CUDA = "install the torch and torchvision that pytorch.org offers for {}, then detectron2"


def check_torchvision() -> str:
    """Imports torchvision, whose compiled operators work only beside the torch of its build."""
    import torch

    try:
        torchvision = import_module("torchvision")
        torchvision.ops.nms(torch.zeros(1, 4), torch.zeros(1), 0.5)
    except ModuleNotFoundError:
        raise
    except (RuntimeError, ImportError, OSError, AttributeError) as error:
        raise RuntimeError(
            f"torchvision {metadata.version('torchvision')} does not fit torch {torch.__version__} "
            f"({_first_line(error)}). Get both of one build with: {_GET_TORCH}"
        ) from None
    if torch.version.cuda and not getattr(torchvision.version, "cuda", None):
        raise RuntimeError(
            f"torchvision {torchvision.__version__} is built for the CPU, and torch "
            f"{torch.__version__} for CUDA. Get both of one build with: {_GET_TORCH}"
        )
    return f"torchvision {torchvision.__version__}"


def check_detectron2() -> str:
    """Imports the parts of detectron2 that depend on the versions of Pillow and of torch."""
    import PIL

    version = import_module("detectron2").__version__
    try:
        import_module("detectron2.data.transforms")
        import_module("detectron2.layers")
    except (AttributeError, ImportError) as error:
        if "LINEAR" in str(error):
            cause = f"is the v0.6 tag, which does not import with Pillow {PIL.__version__}"
        elif re.search(r"\b_C\b|libtorch|libc10", str(error)):
            cause = f"was not compiled for this torch ({_first_line(error)})"
        else:
            raise
        message = f"this detectron2 {cause}. Get its main branch with: {_GET_DETECTRON2}"
        raise RuntimeError(message) from None
    return f"detectron2 {version}"


def check_driver() -> str:
    """Compares what NVIDIA's driver says of this machine with what torch can use."""
    import torch

    if torch.cuda.is_available():
        return f"torch uses it with {'CUDA ' + x if (x := torch.version.cuda) else 'ROCm'}"
    if shutil.which("nvidia-smi") is None:
        return "none of NVIDIA's is installed"
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, timeout=60)
    if report.returncode:
        said = _first_line(report.stdout + report.stderr)
        raise RuntimeError(f"nvidia-smi fails ({said}). Restart, or install the driver again")
    if torch.version.cuda is None:
        raise RuntimeError(
            f"there is a GPU, but torch {torch.__version__} is built for the CPU. In a checkout, "
            "`make env GPU=1` installs for the GPU; see docs/install.md"
        )
    stated = re.search(r"CUDA(?: UMD)? Version: *((\d+)\.\d+)", report.stdout)
    if stated and int(stated[2]) < int(torch.version.cuda.partition(".")[0]):
        raise RuntimeError(
            f"the driver runs CUDA up to {stated[1]}, and torch needs {torch.version.cuda}. "
            f"Update the driver, or {_OTHER_CUDA.format(f'CUDA {stated[2]}')}"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        raise RuntimeError(f"CUDA_VISIBLE_DEVICES={visible!r} leaves torch no GPU. Unset it")
    raise RuntimeError(
        "the driver has a GPU that torch cannot open. For the reason, run: "
        "python -c 'import torch; torch.cuda.init()'"
    )


def check_kernels() -> str:
    """Checks that torch was compiled for every GPU that it sees."""
    import torch

    if not torch.cuda.is_available():
        return "none is needed"
    built_for, found = torch.cuda.get_arch_list(), []
    for number in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(number)
        if not has_kernels((major, minor), built_for):
            raise RuntimeError(
                f"{torch.cuda.get_device_name(number)} is sm_{major}{minor}, and this torch has "
                f"kernels for {', '.join(built_for)}. Hide that GPU with CUDA_VISIBLE_DEVICES, or "
                f"{_OTHER_CUDA.format('a CUDA that supports it')}"
            )
        found.append(f"sm_{major}{minor}")
    return f"torch has them for {', '.join(dict.fromkeys(found))}"


def has_kernels(capability: tuple[int, int], built_for: Sequence[str]) -> bool:
    """Says whether code for any of these architectures runs on a GPU of this compute capability.

    Machine code, such as "sm_86", runs on later GPUs of the same major version. "compute_86" is
    compiled at run time for any later one. With an "a" after it, either runs on that one alone.
    """
    targets = [re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name) for name in built_for]
    for kind, major, minor, suffix in (target.groups() for target in targets if target):
        oldest = int(major), int(minor)
        is_portable = kind == "compute" and not suffix
        fits_family = oldest[0] == capability[0] and (suffix != "a" or oldest == capability)
        if oldest <= capability and (is_portable or fits_family):
            return True
    return not any(targets)  # AMD's have other names.


def run_operators() -> str:
    """Runs NMS and ROIAlign on every device, and checks their results."""
    import torch
    from detectron2.layers import ROIAlign, nms

    for device in _devices():
        try:
            regions = torch.tensor([[0.0, 0, 0, 2, 2], [0.0, 0, 0, 2, 2]], device=device)
            kept = nms(regions[:, 1:], regions.new_tensor([0.1, 0.9]), 0.5).tolist()
            pooled = ROIAlign((1, 1), 1.0, 2)(regions.new_ones(1, 1, 4, 4), regions).sum().item()
            if (kept, pooled) != ([1], 2):
                raise RuntimeError("their results are wrong")
        except RuntimeError as error:
            raise RuntimeError(
                f"NMS and ROIAlign fail on {device} ({_first_line(error)}). Get torch and "
                f"torchvision of one build with: {_GET_TORCH}"
            ) from None
    return f"NMS and ROIAlign run on {' and '.join(_devices())}"


def run_tiny_model() -> str:
    """Runs an SGDet model with random weights on every device, which uses cuDNN and cuBLAS."""
    import torch
    from detectron2.modeling import build_model

    from sgg_d2 import model_zoo

    opts = ["MODEL.WEIGHTS", "", "MODEL.RELATION_HEAD.TASK", "sgdet", "MODEL.DEVICE", "cpu"]
    opts += ["MODEL.RELATION_HEAD.SCORING", "biased", "MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.0"]
    model = build_model(model_zoo.get_config("demo/motifs", opts=opts)).eval()
    model.roi_heads.relation.has_started.fill_(True)
    image = torch.randint(256, (3, 64, 64), dtype=torch.uint8)
    for device in _devices():
        try:
            scores = model.to(device)([{"image": image}])[0]["instances"].relations.scores
            if not (len(scores) and scores.isfinite().all()):
                raise RuntimeError("it gives no finite scores")
        except RuntimeError as error:
            raise RuntimeError(
                f"a tiny model fails on {device} ({_first_line(error)}). See that the device has "
                "free memory, and that LD_LIBRARY_PATH names no other CUDA or cuDNN than torch's"
            ) from None
    return f"a tiny MOTIFS detects and relates on {' and '.join(_devices())}"


def _devices() -> list[str]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return ["cpu", *(f"cuda:{number}" for number in range(count))]


def _first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0]
