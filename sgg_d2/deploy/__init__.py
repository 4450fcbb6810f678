"""Exports models for runtimes other than PyTorch."""

from sgg_d2.utils.imports import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, export_onnx="onnx_export")
