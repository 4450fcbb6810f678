"""Registers data sets in detectron2's catalogs. Importing this registers the standard names.

A data set that a user registers directly has detectron2's usual dicts, each with "relations": a
list of [subject position, object position, predicate index]. Its boxes are XYXY_ABS or XYWH_ABS,
and its metadata needs `thing_classes` and `predicate_classes`. For a topic model, a dict may also
have "captions", and "sentences" and "importance" with an entry or None for each relation.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from sgg_d2.data.annotations import Annotations, Record, warn_of_respellings
from sgg_d2.data.findings import Findings
from sgg_d2.data.formats import SPLITS, read_annotations
from sgg_d2.data.formats.vg150 import read_vg150
from sgg_d2.data.records import PackedRecords, pack
from sgg_d2.data.survey import Survey, refuse
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import PathLike


def load_dataset(name: PathLike, require_images: bool = True) -> Annotations:
    """Loads a data set by its registered name or its path, and refuses one that spoils results.

    Args:
        name: a name in `DatasetCatalog`, or anything that `read_annotations` reads.
        require_images: as for `read_annotations`. It has no effect on a registered name.
    """
    name = str(name)
    if name not in DatasetCatalog:
        if not set(name) & set("./\\:@") and not Path(name).exists():
            raise unknown_name("data set", name, DatasetCatalog.list())
        return read_annotations(name, require_images=require_images, strict=True)
    if isinstance(entry := DatasetCatalog[name], _Registered):
        return entry.load()
    records = DatasetCatalog.get(name)
    metadata = MetadataCatalog.get(name)
    if metadata.get("thing_classes") is None:
        raise InputError(f"the data set {name!r} has no 'thing_classes' in its metadata")
    with located(name):
        predicates = tuple(metadata.get("predicate_classes", ()))
        vocabulary = Vocabulary(tuple(metadata.thing_classes), predicates)
        Annotations(records, vocabulary).validate()
    packed, survey = pack(records), Survey(Findings())
    survey.add_records(packed)
    problems = survey.conclude()
    survey.findings.log()
    refuse(name, problems)
    return Annotations(packed, vocabulary)


def load_annotations(name: PathLike) -> Annotations:
    """Does as `load_dataset` for a caller that reads no pixels, so images may be absent."""
    return load_dataset(name, require_images=False)


def joint_vocabulary(datasets: Iterable[Annotations]) -> Vocabulary:
    """Returns all names of the data sets, starting with those of the first one."""
    return reduce(Vocabulary.union, (dataset.vocabulary for dataset in datasets))


def concatenate(datasets: Sequence[Annotations]) -> Annotations:
    """Joins data sets into one, whose labels index their joint vocabulary."""
    vocabulary = joint_vocabulary(datasets)
    warn_of_respellings((dataset.vocabulary for dataset in datasets), vocabulary)
    parts = [pack(dataset.translate(vocabulary).records) for dataset in datasets]
    return Annotations(PackedRecords.concatenate(parts), vocabulary)


def register_datasets(
    sources: Mapping[str, PathLike],
    *,
    images: PathLike | None = None,
    classes: Sequence[str] | None = None,
    require_images: bool = True,
) -> None:
    """Registers data of any format under names, with one vocabulary. They are read on first use.

    Args:
        sources: such as {"farm_train": "farm/train.jsonl", "farm_val": "farm/val.jsonl"}.
            Each is anything that `read_annotations` reads.
        images: the images' folder, if they are not where the format usually has them.
        classes: those of a detector that you already have, in its order.
        require_images: False accepts records that have neither an image nor a size.
    """
    paths = {name: str(source) for name, source in sources.items()}
    read_as_stored = cache(
        partial(read_annotations, images=images, require_images=require_images, strict=True)
    )

    @cache
    def vocabulary() -> Vocabulary:
        datasets = list(map(read_as_stored, paths.values()))
        names = joint_vocabulary(datasets)
        names = Vocabulary(tuple(classes), names.predicates) if classes else names
        warn_of_respellings((dataset.vocabulary for dataset in datasets), names)
        return names

    def read(source: str) -> Annotations:
        annotations, names = read_as_stored(source), vocabulary()
        with located(source):
            return annotations.translate(names)

    for name, source in paths.items():
        _register(name, partial(read, source))


@dataclass(frozen=True)
class _Registered:
    """An entry of `DatasetCatalog`. A call returns dicts, and `load` the smaller packed records."""

    name: str
    read: Callable[[], Annotations]

    def __call__(self) -> list[Record]:
        return list(self.load().records)

    def load(self) -> Annotations:
        annotations = self.read()
        MetadataCatalog.get(self.name).set(
            thing_classes=list(annotations.vocabulary.classes),
            predicate_classes=list(annotations.vocabulary.predicates),
        )
        return annotations


def _register(name: str, read: Callable[[], Annotations]) -> None:
    DatasetCatalog.register(name, _Registered(name, read))


def _read_split(folder: Path, split: str) -> Annotations:
    return read_annotations(f"{folder}:{split}", require_images=False, strict=True)


def _read_standard(
    read: Callable[..., Annotations], folder: str, split: str, **options: bool
) -> Annotations:
    root = Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()
    return read(root / folder, split, **options)


for _split in SPLITS:
    _register(f"vg150_{_split}", partial(_read_standard, read_vg150, "vg", _split))
    _register(
        f"vg150_objects_{_split}",
        partial(_read_standard, read_vg150, "vg", _split, require_relations=False),
    )
    _register(f"vrd_{_split}", partial(_read_standard, _read_split, "vrd", _split))
