"""Makes a training checkpoint fit to publish."""

import hashlib
import io
from dataclasses import replace
from pathlib import Path

import torch

from sgg_d2.checkpoint.metadata import METADATA_KEY
from sgg_d2.checkpoint.reading import Checkpoint
from sgg_d2.config.editing import stored_keys, with_changes
from sgg_d2.errors import InputError, located
from sgg_d2.utils.files import PathLike, atomic_path

# Paths on the trainer's machine, which are of no use to others and none of their business.
_PRIVATE_KEYS = {
    "MODEL.WEIGHTS": "",
    "MODEL.RELATION_HEAD.WORD_VECTORS": "",
    "MODEL.DEBIAS.STL.TEACHER": "",
    "MODEL.DEBIAS.STL.TEACHER_OPTS": [],
    "TOPIC.GRAPHS": "",
    "DATASETS.TRAIN": [],
    "DATASETS.VAL": [],
    "DATASETS.TEST": [],
    "DATASETS.PROPOSAL_FILES_TRAIN": [],
    "DATASETS.PROPOSAL_FILES_TEST": [],
    "DETECTOR_CACHE.DIR": "",
    "TEST.ZERO_SHOT_TRIPLETS": "",
    "OUTPUT_DIR": "./output",
}


def strip_checkpoint(source: PathLike, folder: PathLike, name: str = "model_final") -> Path:
    """Drops the optimiser and local paths. Returns NAME_<start of its SHA-256>.pth."""
    checkpoint = Checkpoint.read(source)
    with located(source):
        if checkpoint.metadata is None:
            raise InputError("has no config and names; convert it with import-checkpoint")
        stored = stored_keys(checkpoint.metadata.config)
    blanks = {key: blank for key, blank in _PRIVATE_KEYS.items() if key in stored}
    config = with_changes(checkpoint.metadata.config, blanks)
    metadata = replace(checkpoint.metadata, config=config)
    buffer = io.BytesIO()
    torch.save({"model": checkpoint.contents["model"], METADATA_KEY: metadata.state_dict()}, buffer)
    path = Path(folder, f"{name}_{hashlib.sha256(buffer.getbuffer()).hexdigest()[:8]}.pth")
    with atomic_path(path) as partial:
        partial.write_bytes(buffer.getbuffer())
    return path
