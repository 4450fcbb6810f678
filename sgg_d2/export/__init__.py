"""Scene graphs for other programs and for people. Each export adds one file to a folder."""

from collections.abc import Callable, Iterable
from pathlib import Path

from sgg_d2.export.dot import write_dot
from sgg_d2.export.sentences import write_sentences
from sgg_d2.export.table import write_csv
from sgg_d2.structures import SceneGraph

EXPORTS: dict[str, Callable[[Iterable[SceneGraph], Path], None]] = {
    "dot": write_dot,
    "sentences": write_sentences,
    "csv": write_csv,
}

__all__ = ["EXPORTS"]
