"""Trains and compares predictors and debiasing methods, in tables with intervals and in figures."""

from sgg_d2.compare.files import Predictions
from sgg_d2.compare.report import compare
from sgg_d2.compare.tables import Layout

__all__ = ["Layout", "Predictions", "compare"]
