"""Exports scene graphs for other programs and for people. Each export adds a file to a folder."""

from sgg_d2.export.writers import write_csv, write_dot, write_sentences
from sgg_d2.registry import EXPORTS

EXPORTS.update({"dot": write_dot, "sentences": write_sentences, "csv": write_csv} | EXPORTS)

__all__ = ["EXPORTS"]
