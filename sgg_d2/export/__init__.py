"""Exports scene graphs for other programs and for people. Each export adds files to a folder."""

from sgg_d2.export.networks import write_graphml
from sgg_d2.export.prompts import write_prompts
from sgg_d2.export.tables import write_tables
from sgg_d2.export.writers import write_csv, write_dot, write_sentences
from sgg_d2.registry import EXPORTS

_BUILT_IN = {
    "dot": write_dot,
    "sentences": write_sentences,
    "csv": write_csv,
    "tables": write_tables,
    "graphml": write_graphml,
    "text": write_prompts,
}
EXPORTS.update(_BUILT_IN | EXPORTS)

__all__ = ["EXPORTS"]
