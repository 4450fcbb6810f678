"""Puts a checkpoint's weights into a model, or says exactly why they do not fit."""

import logging
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from sgg_d2 import compat
from sgg_d2.checkpoint.files import read_weights_file
from sgg_d2.checkpoint.metadata import METADATA_KEY, Metadata
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils.files import PathLike

logger = logging.getLogger(__name__)

RELATION_PREFIX = "roi_heads.relation."
# The checkpoint that ships in the package. It is a name, so that a config works on any machine.
BUILT_IN_WEIGHTS = "sgg_d2://open_prior.pth"


def first_non_finite(weights: Mapping[str, Any]) -> str | None:
    for key, value in weights.items():
        # The sum is the quick test, but it can overflow.
        if isinstance(value, Tensor) and not value.sum().isfinite() and not value.isfinite().all():
            return key
    return None


@dataclass(eq=False)
class Checkpoint:
    """`metadata` is None for a file that this package did not write."""

    source: str
    contents: dict[str, Any]
    metadata: Metadata | None

    @classmethod
    def read(cls, source: PathLike) -> "Checkpoint":
        contents = read_weights_file(str(source))
        metadata = None
        if METADATA_KEY in contents:
            with located(source):
                metadata = Metadata.from_state_dict(contents[METADATA_KEY])
        return cls(str(source), contents, metadata)

    @property
    def has_relation_head(self) -> bool:
        return any(RELATION_PREFIX in key for key in self.contents["model"])

    def without_relation_head(self) -> "Checkpoint":
        weights = copy(self.contents["model"])
        for key in [key for key in weights if RELATION_PREFIX in key]:
            del weights[key]
        return Checkpoint(self.source, self.contents | {"model": weights}, self.metadata)

    def load_into(self, model: nn.Module) -> None:
        """Loads a whole model: every weight must be there, in its shape, with none left over."""
        missing, misshapen, unused = self._load(model)
        self._refuse_if_any(missing, misshapen, unused)

    def initialize(
        self,
        model: nn.Module,
        may_stay_random: Callable[[str], bool],
        may_be_unused: Callable[[str], bool],
    ) -> None:
        """Loads a start for training. Only keys that the two tests pass need not fit."""
        missing, misshapen, unused = self._load(model)
        if {*missing, *misshapen} >= {name for name, _ in model.named_parameters()}:
            raise InputError(f"{self.source}: none of its weights fit the model")
        self._refuse_if_any(
            [key for key in missing if not may_stay_random(key)],
            {key: shapes for key, shapes in misshapen.items() if not may_stay_random(key)},
            [key for key in unused if not may_be_unused(key)],
        )
        if misshapen:
            logger.warning("These have another shape, and start anew: %s", abridged(misshapen))
        if unused:
            logger.warning("The model has no place for these weights: %s", abridged(unused, 3))

    def _load(self, model: nn.Module) -> tuple[list[str], dict[str, str], list[str]]:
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

    def _refuse_if_any(
        self, missing: list[str], misshapen: dict[str, str], unused: list[str]
    ) -> None:
        kinds = {"missing": missing, "wrong shape": list(misshapen.values()), "left over": unused}
        problems = [f"\n  {kind}: {abridged(keys, 3)}" for kind, keys in kinds.items() if keys]
        if problems:
            raise InputError(f"{self.source}: the weights do not fit the model" + "".join(problems))
