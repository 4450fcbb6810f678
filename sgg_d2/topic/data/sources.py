"""Reads a data set of any format together with its captions, such as those of COCO."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.formats import open_dataset
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.json_stream import read_members
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.survey import Survey
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.data.preparation import MentionCounter, prepare
from sgg_d2.topic.text import MAX_WORDS, relational_sentence
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


class CocoCaptions:
    """Reads COCO caption files (Chen et al., 2015), and looks captions up by id or file name."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        self._captions: dict[str, list[str]] = {}
        self._ids: dict[str, str] = {}
        for path in paths:
            self._read(Path(path).expanduser())

    @property
    def file_names(self) -> list[str]:
        """The names of all listed images, without their folders."""
        return list(self._ids)

    def of_id(self, image_id: str) -> list[str]:
        """Returns the captions of the image with this id, or an empty list."""
        return self._captions.get(image_id, [])

    def id_of(self, file_name: str) -> str:
        """Returns the id of an image, whatever its folder, or "" if no file lists it."""
        return self._ids.get(PureWindowsPath(file_name).name, "")

    def of_file(self, file_name: str) -> list[str]:
        """Returns the captions of the image with this file name, or an empty list."""
        return self.of_id(self.id_of(file_name))

    def _read(self, path: Path) -> None:
        captions = defaultdict(list)
        for section, number, item in read_members(path, ("images", "annotations")):
            with located(f"{path}, {section}[{number}]"):
                if section == "images":
                    checks.as_mapping(item, "the entry", "id", "file_name")
                    self._list(checks.as_text(item["file_name"], "'file_name'"), item["id"])
                    continue
                checks.as_mapping(item, "the entry", "image_id", "caption")
                if caption := checks.as_name(item["caption"], "'caption'").strip():
                    captions[checks.as_id(item["image_id"], "'image_id'")].append(caption)
        if not captions:
            raise InputError(f"{path}: has no captions under 'annotations'")
        # The 2014 and 2017 files hold the same images, which must not get each caption twice.
        self._captions |= captions

    def _list(self, file_name: str, stored_id: object) -> None:
        name, image_id = PureWindowsPath(file_name).name, checks.as_id(stored_id, "'id'")
        if self._ids.setdefault(name, image_id) != image_id:
            raise InputError(f"the images {self._ids[name]} and {image_id} are both called {name}")


def caption_files_beside(annotation_files: Iterable[Path]) -> list[Path]:
    """Returns captions_X.json for each instances_X.json that has one in its folder."""
    partners = (
        path.with_name(path.name.replace("instances", "captions", 1))
        for path in annotation_files
        if path.name.startswith("instances")
    )
    return [path for path in partners if path.is_file()]


def load_topic_dataset(
    name: PathLike, *, max_words: int = MAX_WORDS, count_mentions: MentionCounter | None = None
) -> Annotations:
    """Loads any data set that `load_dataset` can, adds its captions and applies `prepare`.

    Args:
        name: SOURCE or SOURCE+CAPTIONS.json. The COCO caption file serves the images that have no
            captions, by file name. COCO's instances_X.json finds the captions_X.json beside it.
        max_words, count_mentions: see `prepare`.
    """
    from detectron2.data import DatasetCatalog, MetadataCatalog

    from sgg_d2.data.catalog import load_dataset

    source, caption_files = _parse(str(name))
    annotations = load_dataset(source)
    if not caption_files:
        if source in DatasetCatalog:
            files = [Path(MetadataCatalog.get(source).get("json_file", ""))]
        else:
            files = [part.path for part in open_dataset(source).parts]
        caption_files = caption_files_beside(files)
    if caption_files:
        annotations = _with_captions(annotations, caption_files)
    return prepare(annotations, max_words=max_words, count_mentions=count_mentions)


def _parse(name: str) -> tuple[str, list[Path]]:
    """Splits a name into the source and any caption file. Either path may contain a + too."""
    name = os.path.expanduser(name)
    if name.lower().endswith(".json") and not os.path.exists(name):
        cuts = [at for at, character in enumerate(name) if character == "+"]
        for at in cuts:
            captions = Path(os.path.expanduser(name[at + 1 :]))
            if captions.is_file() or at == cuts[-1]:
                return name[:at], [captions]
    return name, []


def _with_captions(annotations: Annotations, files: Sequence[Path]) -> Annotations:
    captions = CocoCaptions(files)
    records = [
        record | {"captions": record.get("captions") or captions.of_file(record["file_name"])}
        for record in annotations.records
    ]
    num_captioned = sum(bool(record["captions"]) for record in records)
    if records and not num_captioned:
        example = Path(annotations.records[0]["file_name"]).name
        raise InputError(f"{abridged(files)}: has no caption for any image, such as {example}")
    logger.info(
        "With %s, %d of %d images have captions", files[0].name, num_captioned, len(records)
    )
    return Annotations(records, annotations.vocabulary)


def describe_dataset(
    dataset: DatasetFiles,
    captions: CocoCaptions,
    make_counter: Callable[[Iterable[str]], MentionCounter],
) -> dict[str, list[SceneGraph]]:
    """Adds the captions, sentences and importance that a data set lacks. Nothing is dropped.

    Args:
        dataset: the files, of any format.
        captions: serves the images that have none.
        make_counter: builds the rule for importance from the class names.

    Returns:
        The graphs of each split.
    """
    survey = Survey(dataset.findings)
    splits = {
        part.split: list(survey.watch(replace(dataset, parts=[part]).scenes_in_pixels()))
        for part in dataset.parts
    }
    dataset.conclude(survey, strict=True)
    scenes = [scene for listed in splits.values() for scene in listed]
    if not scenes:
        raise dataset.nothing_read()
    counter = make_counter({label for scene in scenes for label in _labels(scene)})
    for scene in progress(scenes, "Finding important relations", unit="image"):
        _describe(scene, captions, counter)
    return {split: [scene.graph for scene in listed] for split, listed in splits.items()}


def _labels(scene: Scene) -> list[str]:
    labels = [item.label or "" for item in scene.graph.objects]
    if "" in labels:
        raise InputError(f"{scene.place}: object {labels.index('')}: has no 'label'")
    return labels


def _describe(scene: Scene, captions: CocoCaptions, counter: MentionCounter) -> None:
    graph, labels = scene.graph, _labels(scene)
    graph.captions = graph.captions or captions.of_file(scene.file_name)
    ends = [(labels[relation.subject], labels[relation.object]) for relation in graph.relations]
    counts = counter(captions.id_of(scene.file_name) or scene.image_id, graph.captions, ends)
    for at, (relation, (subject, object_)) in enumerate(zip(graph.relations, ends, strict=True)):
        sentence = relation.sentence or relational_sentence(subject, relation.predicate, object_)
        # Without captions nothing is known, and captions that come later should still count.
        is_wanted = relation.importance is None and graph.captions
        importance = counts[at] if is_wanted else relation.importance
        graph.relations[at] = replace(relation, sentence=sentence, importance=importance)
