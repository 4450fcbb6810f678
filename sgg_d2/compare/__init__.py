"""Compares debiasing methods: tables with intervals, and figures."""

from sgg_d2.compare.report import compare
from sgg_d2.compare.tables import Layout

__all__ = ["Layout", "compare"]
