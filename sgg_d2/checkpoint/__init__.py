"""Reads and writes checkpoints that hold all that prediction needs: weights, config and names.

Loading is strict, so no weight stays random unnoticed, and it runs no code from the file.
"""

from sgg_d2.checkpoint.files import HuggingFaceHandler
from sgg_d2.checkpoint.format import (
    BOX_CLASSIFIER_PREFIX,
    BUILT_IN_WEIGHTS,
    FORMAT_VERSION,
    HEAD_PREFIXES,
    METADATA_KEY,
    RELATION_PREFIX,
    AtomicCheckpointer,
    Checkpoint,
    Metadata,
    save_checkpoint,
)

__all__ = [
    "BOX_CLASSIFIER_PREFIX",
    "BUILT_IN_WEIGHTS",
    "FORMAT_VERSION",
    "HEAD_PREFIXES",
    "METADATA_KEY",
    "RELATION_PREFIX",
    "AtomicCheckpointer",
    "Checkpoint",
    "HuggingFaceHandler",
    "Metadata",
    "save_checkpoint",
]
