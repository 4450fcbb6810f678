"""The doctor names each way in which an installation for a GPU goes wrong, with a remedy."""

import os
import sys

import pytest
import torch
import torchvision
from PIL import Image

from sgg_d2.cli import stack_checks

HEADER = "| NVIDIA-SMI 535.183.01   Driver Version: 535.183.01   CUDA Version: 12.2 |"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


@pytest.mark.parametrize(
    ("script", "cuda", "visible", "message"),
    [
        (f"echo '{HEADER}'", None, None, "is built for the CPU.*make env GPU=1"),
        (f"echo '{HEADER}'", "13.0", None, r"up to 12\.2, and torch needs 13\.0.*for CUDA 12"),
        (f"echo '{HEADER}'", "12.8", "", "CUDA_VISIBLE_DEVICES='' leaves torch no GPU"),
        (f"echo '{HEADER}'", "12.8", None, "torch cannot open"),
        (f"echo '{MISMATCH}'; exit 18", "12.8", None, "version mismatch.*Restart"),
    ],
)
def test_a_driver_that_torch_does_not_use(tmp_path, monkeypatch, script, cuda, visible, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert stack_checks.check_driver() == "none of NVIDIA's is installed"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    os.chmod(tmp_path / "nvidia-smi", 0o755)
    with pytest.raises(RuntimeError, match=message):
        stack_checks.check_driver()


@pytest.mark.parametrize(
    ("capability", "built_for", "runs"),
    [
        ((8, 9), "sm_75 sm_86 sm_90", True),
        ((8, 0), "sm_75 sm_86 sm_90", False),
        ((6, 1), "sm_75 compute_120", False),
        ((12, 0), "sm_86 sm_90", False),
        ((12, 0), "sm_90 compute_90", True),
        ((10, 3), "sm_100a compute_90a", False),
        ((9, 0), "sm_90a", True),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_which_gpus_a_build_has_kernels_for(capability, built_for, runs):
    assert stack_checks.has_kernels(capability, built_for.split()) == runs


def test_a_gpu_without_kernels_is_named(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_35", "sm_37"])
    with pytest.raises(RuntimeError, match=r"is sm_\d+, and this torch has kernels for sm_35, "):
        stack_checks.check_kernels()


def test_operators_and_a_model_run_on_the_gpu(gpu):
    assert "on cpu and cuda:0" in stack_checks.run_operators()
    assert "on cpu and cuda:0" in stack_checks.run_tiny_model()


def test_torchvision_for_the_cpu_beside_torch_for_cuda(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.delattr(torchvision.version, "cuda", raising=False)
    with pytest.raises(RuntimeError, match=r"built for the CPU, .* pip install --force-reinstall"):
        stack_checks.check_torchvision()


@pytest.mark.parametrize(
    ("package", "source", "message"),
    [
        ("torchvision", "raise RuntimeError('no torchvision::nms')", "does not fit torch"),
        ("detectron2.data.transforms", "from PIL import Image; Image.LINEAR", r"v0\.6 tag.*main"),
        ("detectron2.layers", "raise ImportError('_C.so: undefined symbol')", "not compiled for"),
    ],
)
def test_a_library_that_does_not_import(tmp_path, monkeypatch, package, source, message):
    stack_checks.check_detectron2()
    parent, _, name = package.rpartition(".")
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.delattr(Image, "LINEAR", raising=False)
    monkeypatch.delitem(sys.modules, package)
    if parent:
        monkeypatch.setattr(sys.modules[parent], "__path__", [str(tmp_path)])
    else:
        monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match=message):
        getattr(stack_checks, f"check_{package.partition('.')[0]}")()
