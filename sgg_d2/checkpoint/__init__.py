"""Checkpoints that hold all that prediction needs, and that load strictly and safely."""

from sgg_d2.checkpoint.hub import HuggingFaceHandler
from sgg_d2.checkpoint.metadata import FORMAT_VERSION, METADATA_KEY, Metadata
from sgg_d2.checkpoint.reading import BUILT_IN_WEIGHTS, RELATION_PREFIX, Checkpoint
from sgg_d2.checkpoint.writing import AtomicCheckpointer, save_checkpoint

__all__ = [
    "BUILT_IN_WEIGHTS",
    "FORMAT_VERSION",
    "METADATA_KEY",
    "RELATION_PREFIX",
    "AtomicCheckpointer",
    "Checkpoint",
    "HuggingFaceHandler",
    "Metadata",
    "save_checkpoint",
]
