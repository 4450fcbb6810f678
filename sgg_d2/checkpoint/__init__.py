"""Checkpoints that hold all that prediction needs, and that load strictly and safely."""

from sgg_d2.checkpoint.files import HuggingFaceHandler
from sgg_d2.checkpoint.format import (
    BUILT_IN_WEIGHTS,
    FORMAT_VERSION,
    METADATA_KEY,
    RELATION_PREFIX,
    AtomicCheckpointer,
    Checkpoint,
    Metadata,
    save_checkpoint,
)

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
