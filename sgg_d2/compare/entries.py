"""The checkpoints to compare, named and checked before any of them is run."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.checkpoint import Checkpoint, Metadata
from sgg_d2.checkpoint.models import refuse_untrained, required_metadata, stored_config
from sgg_d2.config.validation import check_strength
from sgg_d2.debias import Scoring, registered
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks


@dataclass(frozen=True)
class Entry:
    """Entries of one name and task are runs of one recipe, and are averaged."""

    name: str
    source: str
    cfg: CfgNode
    metadata: Metadata

    @property
    def task(self) -> str:
        return self.cfg.MODEL.RELATION_HEAD.TASK


def read_entries(weights: Sequence[str], opts: Sequence[Any] = ()) -> list[Entry]:
    """Each of `weights` is a checkpoint, or NAME=checkpoint."""
    entries, is_named = [], []
    for text in weights:
        name, source = _split(text)
        checkpoint = Checkpoint.read(source)
        cfg = stored_config(checkpoint, opts)
        refuse_untrained(cfg, checkpoint)
        entries.append(Entry(name or _describe(cfg), source, cfg, required_metadata(checkpoint)))
        is_named.append(bool(name))
    # Two checkpoints that merely look alike may differ in anything, so they keep their own rows.
    alike = Counter((entry.name, entry.task) for entry in entries)
    return [
        entry
        if named or alike[entry.name, entry.task] == 1
        else replace(entry, name=f"{entry.name} ({_distinction(entry, entries)})")
        for entry, named in zip(entries, is_named, strict=True)
    ]


def check_same_predicates(entries: Sequence[Entry]) -> None:
    first, *others = entries
    for entry in others:
        if set(entry.metadata.vocabulary.predicates) != set(first.metadata.vocabulary.predicates):
            raise InputError(
                f"{entry.source}: has other predicates than {first.source}, "
                "so their mean recalls cannot be compared"
            )


def parse_scoring(text: str) -> tuple[str, float | None]:
    """NAME or NAME:STRENGTH."""
    name, _, rest = text.partition(":")
    if name not in registered(Scoring):
        raise unknown_name("scoring", name, registered(Scoring))
    with located(text):
        strength = checks.as_number(rest, "the strength") if rest else None
        check_strength(strength)
    return name, strength


def _split(text: str) -> tuple[str, str]:
    name, equals, source = text.partition("=")
    is_plain = not equals or Path(text).exists() or "://" in name
    return ("", text) if is_plain else (name.strip(), source)


def _describe(cfg: CfgNode) -> str:
    head = cfg.MODEL.RELATION_HEAD
    name = head.PREDICTOR
    if name == "Causal":
        name = f"Causal {head.CAUSAL_CONTEXT}"
    elif name == "FREQ" and head.FREQUENCY_BIAS.OVERLAP_ONLY:
        name = "FREQ+Overlap"
    return " + ".join([name, *cfg.MODEL.DEBIAS.TRAINING])


def _distinction(entry: Entry, entries: Sequence[Entry]) -> str:
    """Its path, less the folders that all have."""
    shared = os.path.commonprefix([each.source for each in entries]).rpartition("/")[0]
    return entry.source.removeprefix(f"{shared}/").removesuffix("/model_final.pth")
