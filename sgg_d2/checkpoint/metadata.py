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
        config = checks.as_text(state["config"], "'config'")
        vocabulary = Vocabulary(_names(state, "classes"), _names(state, "predicates"))
        return cls(config, vocabulary, _counts(state, vocabulary) if "triplets" in state else None)


def _names(state: dict[str, Any], key: str) -> tuple[str, ...]:
    names = state[key]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{key!r} must be a list of names")
    return tuple(names)


def _counts(state: dict[str, Any], vocabulary: Vocabulary) -> TripletCounts:
    triplets, counts = state["triplets"], state.get("triplet_counts")
    num_classes = len(vocabulary.classes)
    ends = torch.tensor([num_classes, len(vocabulary.predicates), num_classes])
    if not (
        isinstance(triplets, torch.Tensor)
        and isinstance(counts, torch.Tensor)
        and not triplets.is_floating_point()
        and triplets.shape == (*counts.shape, 3)
        and ((triplets >= 0) & (triplets < ends)).all()
    ):
        raise InputError("'triplets' and 'triplet_counts' do not fit the names or each other")
    return TripletCounts(triplets.numpy(), counts.numpy())
