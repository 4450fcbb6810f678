"""What a checkpoint holds beside its weights."""

from dataclasses import dataclass
from typing import Any

import torch

from sgg_d2.errors import InputError
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils import checks

METADATA_KEY = "sgg_d2"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Metadata:
    """A checkpointable. `config` is YAML text, and `triplet_counts` those of the training data."""

    config: str
    vocabulary: Vocabulary
    triplet_counts: TripletCounts | None = None

    def state_dict(self) -> dict[str, Any]:
        """Only tensors and plain values, which `torch.load(weights_only=True)` accepts."""
        state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "config": self.config,
            "classes": list(self.vocabulary.classes),
            "predicates": list(self.vocabulary.predicates),
        }
        if self.triplet_counts is not None:
            state["triplets"] = torch.tensor(self.triplet_counts.triplets)
            state["triplet_counts"] = torch.tensor(self.triplet_counts.counts)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A resumed run describes itself anew."""

    @classmethod
    def from_state_dict(cls, state: Any) -> "Metadata":
        checks.as_mapping(state, "the metadata", "format_version")
        version = checks.as_integer(state["format_version"], "'format_version'")
        if version > FORMAT_VERSION:
            raise InputError(
                f"has format version {version}, and this sgg_d2 reads up to {FORMAT_VERSION}; "
                "upgrade sgg_d2"
            )
        checks.as_mapping(state, "the metadata", "config", "classes", "predicates")
        counts = None
        if "triplets" in state:
            counts = TripletCounts(state["triplets"].numpy(), state["triplet_counts"].numpy())
        vocabulary = Vocabulary(tuple(state["classes"]), tuple(state["predicates"]))
        return cls(state["config"], vocabulary, counts)
