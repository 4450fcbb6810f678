"""From the labels of somebody's own detector to a model's classes."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence

from sgg_d2.errors import InputError, abridged, located, unknown_name
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

logger = logging.getLogger(__name__)

LabelMap = Mapping[str, str | None]


class LabelMatcher:
    """Matches regardless of case and surrounding spaces, after renaming or dropping by a map.

    Args:
        classes: the names that the model was built with.
        label_map: new names for labels. A label that it maps to None loses its boxes.
        drop_unknown: drop the boxes of a label that the model does not know, and do not refuse it.
        understands: for a model that takes any label, whether it can tell anything from one.
    """

    def __init__(
        self,
        classes: Sequence[str],
        label_map: LabelMap | None = None,
        *,
        drop_unknown: bool = False,
        understands: Callable[[str], bool] | None = None,
    ) -> None:
        if not isinstance(label_map, Mapping | None):
            raise InputError("label_map must be a mapping; read_label_map reads one from a file")
        self._classes = classes
        self._exact = {name: index for index, name in enumerate(classes)}
        self._loose = {fold(name): index for name, index in reversed(self._exact.items())}
        self._drop_unknown, self._understands = drop_unknown, understands
        self._reported: set[str] = set()
        self._renamed: dict[str, str | None] = {}
        for label, target in (label_map or {}).items():
            with located(f"the label map's entry for {label!r}"):
                if target is not None and not self.takes_any_label:
                    self._find(target)
                self._renamed[fold(label)] = target and checks.as_text(target, "its name")
        # In lower case, all names that the model or the map has.
        self.listed = self._loose.keys() | self._renamed.keys()

    @property
    def takes_any_label(self) -> bool:
        return self._understands is not None

    def __call__(self, labels: Iterable[str]) -> list[int | None]:
        """Each label's class, or None if it is dropped."""
        return [None if self.drops(x) else self._find(self.renamed(x)) for x in labels]

    def renamed(self, label: str) -> str:
        return self._renamed.get(fold(label)) or label

    def unknown(self, labels: Iterable[str]) -> list[str]:
        """Those that mean nothing to the model, and that the map does not drop."""
        knows = self._understands or (lambda name: fold(name) in self._loose)
        return [x for x in labels if self._renamed.get(fold(x), x) and not knows(self.renamed(x))]

    def drops(self, label: str | None) -> bool:
        if label is None:
            return False
        is_mapped_away = self._renamed.get(fold(label), label) is None
        return is_mapped_away or (self._drop_unknown and bool(self.unknown([label])))

    def report_unknown(self, labels: Iterable[str]) -> None:
        """Warns of the unknown labels that are not refused, each of them only once."""
        if not (self._drop_unknown or self.takes_any_label):
            return
        if new := self.unknown(sorted(set(labels) - self._reported)):
            self._reported.update(new)
            logger.warning(
                "The model does not know %s, so such boxes are %s. --label-map FILE (label_map= "
                "in Python) renames a label to one that it knows.",
                abridged(map(repr, new), 50),
                "dropped" if self._drop_unknown else "related by their layout alone",
            )

    def _find(self, label: str) -> int:
        index = self._exact.get(label, self._loose.get(fold(label)))
        if index is None:
            raise unknown_name("class", label, self._classes)
        return index


def read_label_map(path: PathLike) -> LabelMap:
    """A JSON object such as {"cell phone": "phone", "toaster": null}."""
    content = read_json(path)
    with located(path):
        return {
            label: None if target is None else checks.as_text(target, f"the entry for {label!r}")
            for label, target in checks.as_mapping(content, "a label map").items()
        }
