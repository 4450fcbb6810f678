"""Defines what a checkpoint holds, and reads it, writes it and strips it for publishing.

A checkpoint is an ordinary detectron2 .pth, which `torch.load(weights_only=True)` accepts. Its
weights are under "model", with the frequency tables and the state of every debiasing method among
them. Under "sgg_d2" it has:

    format_version            1. A newer one is refused.
    config                    The whole config, as YAML text.
    classes, predicates       The names in the order of their indices, without background.
    triplets, triplet_counts  (T, 3) subject class, predicate and object class, and (T,) how
                              often the training data has each. An imported model has neither.
    extensions                Optional: for each part from outside this package, the package
                              or the file that it is from. Nothing is imported by it.

detectron2's own `DetectionCheckpointer` and `DefaultPredictor` load it too. They make none of our
checks and may run code from a file, so give them only files that you trust.
"""

import hashlib
import io
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from detectron2 import modeling
from detectron2.checkpoint import DetectionCheckpointer
from fvcore.common.registry import Registry
from torch import Tensor, nn

from sgg_d2 import compat, registry
from sgg_d2.checkpoint.files import read_weights_file
from sgg_d2.config.text import stored_keys, with_changes
from sgg_d2.debias import Scoring, registered
from sgg_d2.errors import DivergenceError, InputError, abridged, located, working_on
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, atomic_path, write_text

logger = logging.getLogger(__name__)

METADATA_KEY = "sgg_d2"
FORMAT_VERSION = 1
# How the keys of a relation head's weights start.
RELATION_PREFIX = "roi_heads.relation."
BOX_CLASSIFIER_PREFIX = "roi_heads.box_classifier."
HEAD_PREFIXES = (RELATION_PREFIX, BOX_CLASSIFIER_PREFIX)  # What is fitted on a frozen detector.
# The checkpoint that ships in the package. It is a name, so that a config works on any machine.
BUILT_IN_WEIGHTS = "sgg_d2://open_prior.pth"
_SMALLER = "use a smaller model"


@dataclass(frozen=True)
class Metadata:
    """What a checkpoint stores beside its weights, under `METADATA_KEY`.

    It can be given to a detectron2 `Checkpointer` as a checkpointable.

    Attributes:
        config: the model's config, as YAML text.
        vocabulary: the names of its classes and predicates.
        triplet_counts: how often each triplet occurs in its training data, if that is known.
        extensions: for the name of each part from outside this package, its `registry.origin_of`.
            It serves only for messages. Writing adds the parts that are registered at that time.
    """

    config: str
    vocabulary: Vocabulary
    triplet_counts: TripletCounts | None = None
    extensions: Mapping[str, str] = field(default_factory=dict, hash=False)

    def state_dict(self) -> dict[str, Any]:
        """Returns only tensors and plain values, which `torch.load(weights_only=True)` accepts."""
        state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "config": self.config,
            "classes": list(self.vocabulary.classes),
            "predicates": list(self.vocabulary.predicates),
        }
        if self.triplet_counts is not None:
            state["triplets"] = torch.tensor(self.triplet_counts.triplets)
            state["triplet_counts"] = torch.tensor(self.triplet_counts.counts)
        if extensions := {**self.extensions, **_extensions_used_by(self.config)}:
            state["extensions"] = extensions
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Does nothing, since a resumed run makes its metadata anew from its config and data."""

    @classmethod
    def from_state_dict(cls, state: Any) -> "Metadata":
        """Reads what `state_dict` wrote, and raises an `InputError` that names any wrong field."""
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
        counts = _counts(state, vocabulary) if "triplets" in state else None
        extensions = checks.as_mapping(state.get("extensions", {}), "'extensions'")
        for text in (*extensions, *extensions.values()):
            checks.as_text(text, "each entry of 'extensions'")
        return cls(config, vocabulary, counts, extensions)


def _registered_parts() -> list[tuple[str, Any]]:
    """Lists the parts in our registries and detectron2's, by the names that a config gives them."""
    stock = [value for value in vars(modeling).values() if isinstance(value, Registry)]
    named = [entry for parts in (*stock, *registry.Registry.instances) for entry in parts]
    return named + [(method.name, method) for _, method in registry.DEBIASING_REGISTRY]


def _extensions_used_by(config: str) -> dict[str, str]:
    """Returns the origin of each part from outside that a model with this config has."""
    origins = {name: x for name, part in _registered_parts() if (x := registry.origin_of(part))}
    # A model has every registered scoring, and "auto" may have chosen any of them.
    used = list(registered(Scoring))
    for value in stored_keys(config).values() if origins else ():
        used += value if isinstance(value, list) else [value]
    return {name: origin for name, origin in origins.items() if name in used}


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


def _how_to_supply(origin: str) -> str:
    """Names a `registry.origin_of`, and says what the user does to get it imported."""
    kind, _, name = origin.partition(" ")
    importing = "give it to --import, or in Python to sgg_d2.load_extensions"
    return f"the {kind} {name!r}; {'install it' if kind == 'package' else importing}"


def first_non_finite(weights: Mapping[str, Any]) -> str | None:
    """Returns the key of the first tensor that holds NaN or infinity, or None."""
    for key, value in weights.items():
        # The sum is the quick test, but it can overflow.
        if isinstance(value, Tensor) and not value.sum().isfinite() and not value.isfinite().all():
            return key
    return None


@dataclass(eq=False)
class Checkpoint:
    """A weights file that has been read into memory.

    Attributes:
        source: the path or address that it was read from, for messages.
        contents: all that the file holds, with the weights under "model".
        metadata: its config and names, or None for a file that this package did not write.
    """

    source: str
    contents: dict[str, Any]
    metadata: Metadata | None

    @classmethod
    def read(cls, source: PathLike) -> "Checkpoint":
        """Reads a path, a URL or an hf:// address. It runs no code that the file holds or names."""
        with working_on(source, _SMALLER):
            contents = read_weights_file(str(source))
        metadata = None
        if METADATA_KEY in contents:
            with located(source):
                metadata = Metadata.from_state_dict(contents[METADATA_KEY])
        return cls(str(source), contents, metadata)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Names this file in the block's `InputError`s, and any absent extension that caused one.

        It waits for an error because settings may do without a part, such as by another scoring.
        """
        with located(self.source):
            try:
                yield
            except (InputError, KeyError) as error:  # A registry's own error is a KeyError.
                for name, origin in self.metadata.extensions.items() if self.metadata else ():
                    if repr(name) in str(error) and name not in dict(_registered_parts()):
                        raise InputError(f"needs {name!r} from {_how_to_supply(origin)}") from None
                raise

    @property
    def has_relation_head(self) -> bool:
        """Whether any of the weights belongs to a relation head."""
        return any(RELATION_PREFIX in key for key in self.contents["model"])

    def without_relation_head(self) -> "Checkpoint":
        """Returns a copy that has only the detector's weights. The tensors are shared."""
        weights = copy(self.contents["model"])
        for key in [key for key in weights if any(prefix in key for prefix in HEAD_PREFIXES)]:
            del weights[key]
        return Checkpoint(self.source, self.contents | {"model": weights}, self.metadata)

    def load_into(self, model: nn.Module) -> None:
        """Loads a whole model: every weight must be there, in its shape, with none left over."""
        missing, misshapen, unused = self._load(model)
        self._refuse_if_any(missing, list(misshapen.values()), unused)

    def initialize(
        self,
        model: nn.Module,
        may_stay_random: Callable[[str], bool],
        may_be_unused: Callable[[str], bool],
    ) -> None:
        """Loads the weights that training starts from, which need not cover the whole model.

        Args:
            model: is changed in place.
            may_stay_random: says whether a key of the model may be absent or of another shape.
            may_be_unused: says whether a stored key may have no place in the model.

        Raises:
            InputError: if any other key does not fit, or if no parameter at all is loaded.
        """
        missing, misshapen, unused = self._load(model)
        if {*missing, *misshapen} >= {name for name, _ in model.named_parameters()}:
            raise InputError(f"{self.source}: none of its weights fit the model")
        self._refuse_if_any(
            [key for key in missing if not may_stay_random(key)],
            [shapes for key, shapes in misshapen.items() if not may_stay_random(key)],
            [key for key in unused if not may_be_unused(key)],
        )
        if misshapen:
            logger.warning("These have another shape, and start anew: %s", abridged(misshapen))
        if unused:
            logger.warning("The model has no place for these weights: %s", abridged(unused, 3))

    def _load(self, model: nn.Module) -> tuple[list[str], dict[str, str], list[str]]:
        """Loads what fits. Returns the missing keys, notes on wrong shapes, and unused keys."""
        with working_on(self.source, _SMALLER):
            report = compat.load_state(model, self.contents)
        misshapen = {
            key: f"{key} is {tuple(stored)}, not {tuple(wanted)}"
            for key, stored, wanted in report.incorrect_shapes
        }
        missing = [key for key in report.missing_keys if key not in misshapen]
        # What was not loaded may not have been written yet.
        not_loaded = {*missing, *misshapen}
        loaded = {key: x for key, x in model.state_dict().items() if key not in not_loaded}
        if key := first_non_finite(loaded):
            raise InputError(f"{self.source}: {key} is not finite")
        return missing, misshapen, list(report.unexpected_keys)

    def _refuse_if_any(self, missing: list[str], misshapen: list[str], unused: list[str]) -> None:
        if problems := list_misfits(missing, misshapen, unused, limit=3):
            raise InputError(f"{self.source}: the weights do not fit the model{problems}")


def list_misfits(missing: list[str], misshapen: list[str], unused: list[str], limit: int) -> str:
    """Returns a line for each kind of weight that does not fit, with up to `limit` of its keys."""
    kinds = {"missing": missing, "wrong shape": misshapen, "left over": unused}
    return "".join(f"\n  {kind}: {abridged(keys, limit)}" for kind, keys in kinds.items() if keys)


def save_checkpoint(path: PathLike, contents: dict[str, Any]) -> None:
    """Writes `contents` with `torch.save`, so that `path` is replaced whole or not at all.

    Raises:
        DivergenceError: if a weight under "model" is not finite. Nothing is written then.
    """
    if key := first_non_finite(contents.get("model", {})):
        raise DivergenceError(f"{key} is not finite, so {path} is not written")
    with working_on(path, _SMALLER), atomic_path(path) as partial, open(partial, "wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # torch stumbles on closing a file that it could not write.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name without the contents.


class AtomicCheckpointer(DetectionCheckpointer):
    """A `DetectionCheckpointer` that saves by `save_checkpoint`, so a crash leaves no half file."""

    def save(self, name: str, **kwargs: Any) -> None:
        """Writes NAME.pth with `kwargs` as further entries, then names it in last_checkpoint."""
        if not self.save_to_disk:
            return
        parts = {"model": self.model} | self.checkpointables
        path = Path(self.save_dir, f"{name}.pth")
        save_checkpoint(path, {key: part.state_dict() for key, part in parts.items()} | kwargs)
        write_text(path.with_name("last_checkpoint"), path.name)


# The keys that hold paths on the trainer's machine, with the values that a shared file gets.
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
    """Writes a copy of a checkpoint for sharing, without its training state and local paths.

    Returns:
        The new file in `folder`, which is called NAME_<start of its SHA-256>.pth.
    """
    checkpoint = Checkpoint.read(source)
    with located(source):
        if checkpoint.metadata is None:
            raise InputError("has no config and names; convert it with import-checkpoint")
        stored = stored_keys(checkpoint.metadata.config)
    blanks = {key: blank for key, blank in _PRIVATE_KEYS.items() if key in stored}
    config = with_changes(checkpoint.metadata.config, blanks)
    metadata = replace(checkpoint.metadata, config=config)
    buffer = io.BytesIO()
    with working_on(source, _SMALLER):
        torch.save(
            {"model": checkpoint.contents["model"], METADATA_KEY: metadata.state_dict()}, buffer
        )
    path = Path(folder, f"{name}_{hashlib.sha256(buffer.getbuffer()).hexdigest()[:8]}.pth")
    if path.exists() and path.read_bytes() != buffer.getbuffer():  # Ours would be the same.
        raise InputError(f"{path}: is another file, and would be overwritten; move it away")
    with atomic_path(path) as partial:
        partial.write_bytes(buffer.getbuffer())
    return path
