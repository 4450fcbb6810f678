"""Keeps text embeddings on disk, since encoding a list of names takes longer than an image."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

logger = logging.getLogger(__name__)

Tokens = tuple[int, ...]


class EmbeddingStore:
    """The embeddings that one model has made, by their tokens, in one SQLite file.

    The file lies in the hub's folder for other libraries' caches, which `HF_ASSETS_CACHE` or
    `HF_HOME` moves. Processes may share it. If it cannot be used, the store is simply empty.

    Args:
        weight_files: the model's weights. If they move or change, another file is used.
    """

    def __init__(self, weight_files: Sequence[Path]) -> None:
        from huggingface_hub import constants

        # Hashing the weights themselves would cost much of the time that the store saves.
        identity = [
            (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)
            for path in weight_files
        ]
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        self.path = Path(constants.HF_ASSETS_CACHE, "sgg_d2", f"names-{digest}.sqlite")

    def read(self, texts: Sequence[Tokens]) -> dict[Tokens, Tensor]:
        """Returns the (D,) embedding of each of these texts that has been stored."""
        found = {}
        query = "SELECT vector FROM embeddings WHERE tokens = ?"
        with self._tolerating_failure(), self._connection() as database:
            for tokens in texts:
                if row := database.execute(query, (repr(tokens),)).fetchone():
                    found[tokens] = torch.tensor(np.frombuffer(row[0], np.float32))
        return found

    def write(self, embeddings: Mapping[Tokens, Tensor]) -> None:
        """Stores (D,) float32 embeddings, which are on the CPU."""
        rows = [(repr(tokens), vector.numpy().tobytes()) for tokens, vector in embeddings.items()]
        with self._tolerating_failure(), self._connection() as database:
            database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS embeddings (tokens PRIMARY KEY, vector)")
            yield database

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            logger.info("Encoded names are not kept in %s: %s", self.path, error)
