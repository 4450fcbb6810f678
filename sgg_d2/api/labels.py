"""From the labels of somebody's own detector to a model's classes."""

from collections.abc import Iterable, Mapping, Sequence

from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

LabelMap = Mapping[str, str | None]


class LabelMatcher:
    """Matches regardless of case and surrounding spaces, after renaming or dropping by a map."""

    def __init__(self, classes: Sequence[str], label_map: LabelMap | None = None) -> None:
        if not isinstance(label_map, Mapping | None):
            raise InputError("label_map must be a mapping; read_label_map reads one from a file")
        self._classes = classes
        self._exact = {name: index for index, name in enumerate(classes)}
        self._loose = {fold(name): index for name, index in reversed(self._exact.items())}
        self._renamed: dict[str, int | None] = {}
        for label, target in (label_map or {}).items():
            with located(f"the label map's entry for {label!r}"):
                self._renamed[fold(label)] = None if target is None else self._find(target)

    def __call__(self, labels: Iterable[str]) -> list[int | None]:
        """Each label's class, or None if it is dropped."""
        return [
            self._renamed[fold(label)] if fold(label) in self._renamed else self._find(label)
            for label in labels
        ]

    def unknown(self, labels: Iterable[str]) -> list[str]:
        known = self._loose.keys() | self._renamed.keys()
        return [label for label in labels if fold(label) not in known]

    def drops(self, label: str | None) -> bool:
        return label is not None and self._renamed.get(fold(label), 0) is None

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
