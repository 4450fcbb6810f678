"""Joins Visual Genome to COCO's captions, after Wang et al. (2021)."""

import logging
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sgg_d2.data.findings import Dropped, Suspicious
from sgg_d2.data.formats.hdf5 import read_tables
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.formats.json_stream import read_entries, read_members
from sgg_d2.data.formats.vggn import TEST_FLAG, TRAIN_FLAG, split_by_flags
from sgg_d2.data.formats.visual_genome import CORRUPT_IMAGE_IDS, FORMAT
from sgg_d2.data.images import read_image_size
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.topic.data.building.annotations import (
    AnnotationReader,
    Region,
    Triple,
    is_large_enough,
    merge_duplicates,
)
from sgg_d2.topic.data.preparation import MentionCounter, fits
from sgg_d2.topic.data.sources import CocoCaptions
from sgg_d2.topic.text import WordVocabulary, relational_sentence
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    relations_per_image: int = 50
    classes: int = 3000
    attributes: int = 800
    attributes_per_box: int = 10
    min_word_count: int = 6


@dataclass
class BuiltImage:
    image_id: str
    coco_id: str
    flag: int | None
    graph: SceneGraph
    attributes: list[list[str]]  # Of each object.

    @property
    def is_complete(self) -> bool:
        return bool(self.graph.relations and self.graph.captions)

    def limit_text(self, max_relations: int) -> None:
        """Keeps the most important relations. Text that is too long is dropped, not cut."""
        graph = self.graph
        ranked = sorted(graph.relations, key=lambda each: -(each.importance or 0))
        graph.relations = [each for each in ranked[:max_relations] if fits(each.sentence or "")]
        graph.captions = list(filter(fits, graph.captions))

    def limit_names(self, classes: set[str], attributes: set[str], per_box: int) -> None:
        graph = self.graph
        kept = [at for at, item in enumerate(graph.objects) if item.label in classes]
        moved = {old: new for new, old in enumerate(kept)}
        graph.objects = [graph.objects[at] for at in kept]
        graph.relations = [
            replace(each, subject=moved[each.subject], object=moved[each.object])
            for each in graph.relations
            if each.subject in moved and each.object in moved
        ]
        self.attributes = [
            [name for name in self.attributes[at] if name in attributes][:per_box] for at in kept
        ]


def choose_classes(images: Sequence[BuiltImage], limit: int) -> list[str]:
    """All that are in an important relation, and as many of the most frequent others as fit."""
    ranked = _by_frequency(str(item.label) for image in images for item in image.graph.objects)
    needed = {
        image.graph.objects[end].label
        for image in images
        for each in image.graph.relations
        if each.importance
        for end in (each.subject, each.object)
    }
    others = [name for name in ranked if name not in needed][: max(limit - len(needed), 0)]
    chosen = needed.union(others)
    return [name for name in ranked if name in chosen]


def choose_attributes(images: Sequence[BuiltImage], limit: int) -> list[str]:
    return _by_frequency(name for each in images for own in each.attributes for name in own)[:limit]


def choose_words(images: Sequence[BuiltImage], min_count: int) -> WordVocabulary:
    captions = [caption for image in images for caption in image.graph.captions]
    sentences = [each.sentence or "" for image in images for each in image.graph.relations]
    return WordVocabulary.build(captions + sentences, min_count)


def _by_frequency(names: Iterable[str]) -> list[str]:
    counts = Counter(names)
    return sorted(counts, key=lambda name: (-counts[name], name))


_TRAIN_PERCENT = 70


@dataclass
class ListedImage:
    image_id: str
    coco_id: str | None  # Of images that share one, only the first keeps it.
    size: tuple[int, int]
    flag: int | None = None  # TRAIN_FLAG or TEST_FLAG; with any other the image is not used.


def list_images(
    path: Path, vg150: Path | None = None, karpathy: Path | None = None
) -> list[ListedImage]:
    """All of image_data.json, in its order.

    Args:
        vg150: VG-SGG.h5, for its flags. Without it the first 70% are for training, as in that file.
        karpathy: dataset_coco.json, whose validation and test images are not to be trained on.
    """
    images = _read_list(path)
    sound = [image for image in images if image.image_id not in CORRUPT_IMAGE_IDS]
    num_train = len(sound) * _TRAIN_PERCENT // 100
    usual = [TRAIN_FLAG] * num_train + [TEST_FLAG] * (len(sound) - num_train)
    flags = _read_flags(vg150, len(sound)) if vg150 else usual
    held_out = _read_held_out(karpathy) if karpathy else set()
    for image, flag in zip(sound, flags, strict=True):
        image.flag = None if flag == TRAIN_FLAG and image.coco_id in held_out else flag
    return images


def _read_list(path: Path) -> list[ListedImage]:
    images: list[ListedImage] = []
    taken: set[str] = set()
    for number, item in read_entries(path):
        with located(f"{path}, record {number}"):
            checks.as_mapping(item, "the record", "width", "height")
            image_id = checks.as_id(item.get("image_id", item.get("id")), "'image_id'")
            width, height = (checks.as_integer(item[k], repr(k), 1) for k in ("width", "height"))
            coco_id = checks.as_id(item["coco_id"], "'coco_id'") if item.get("coco_id") else None
        if coco_id in taken or image_id in CORRUPT_IMAGE_IDS:
            coco_id = None
        elif coco_id:
            taken.add(coco_id)
        images.append(ListedImage(image_id, coco_id, (width, height)))
    return images


def _read_flags(path: Path, num_images: int) -> list[int]:
    flags = read_tables(path, {"split": None})["split"].ravel().tolist()
    if len(flags) != num_images:
        raise InputError(f"{path}: has {len(flags)} images, but image_data.json has {num_images}")
    return flags


def _read_held_out(path: Path) -> set[str]:
    splits = {}
    for _, number, item in read_members(path, ["images"]):
        with located(f"{path}, images[{number}]"):
            checks.as_mapping(item, "the entry", "cocoid", "split")
            splits[checks.as_id(item["cocoid"], "'cocoid'")] = item["split"]
    if not splits:
        raise InputError(f"{path}: has no 'images'")
    return {coco_id for coco_id, split in splits.items() if split in ("val", "test")}


_CHANCE_OF_ATTRIBUTE = 0.5


@dataclass
class BuiltDataset:
    splits: dict[str, list[BuiltImage]]
    classes: list[str]
    attributes: list[str]
    words: WordVocabulary
    counts: dict[str, int]  # Before the limits, to compare with the authors'.


@dataclass
class _CleanImage:
    listed: ListedImage
    graph: SceneGraph  # Still without objects, whose names depend on the whole data set.
    regions: list[Region]


def build_visual_genome(
    folder: Path,
    captions: CocoCaptions,
    make_counter: Callable[[Iterable[str]], MentionCounter],
    *,
    images: Path | None = None,
    vg150: Path | None = None,
    karpathy: Path | None = None,
    limits: Limits | None = None,
    count_all_splits: bool = False,
) -> BuiltDataset:
    """Reads Visual Genome's files in `folder`. The same files always give the same result.

    Args:
        make_counter: gives the rule for importance, once the class names are known.
        images: the images' folder, if it is not in `folder`. Sizes come from those it has.
        vg150, karpathy: as for `list_images`.
        count_all_splits: whether test images also decide the classes and words, as the authors'.
    """
    limits, image_list = limits or Limits(), folder / "image_data.json"
    listed = list_images(image_list, vg150, karpathy)
    if not any(captions.of_id(image.coco_id or "") for image in listed):
        raise InputError(f"{image_list}: no image has a 'coco_id' that the caption files have")
    reader = AnnotationReader(folder)
    clean = list(_clean(listed, reader, ImageFinder(FORMAT, image_list, "all", images)))
    for kind in (*reader.findings.among(Dropped), *reader.findings.among(Suspicious)):
        logger.warning("%s", reader.findings.describe(kind))

    names = {each.class_name(reader.name_counts) for image in clean for each in image.regions}
    counter = replace(make_counter(names), aliases=reader.name_aliases)
    built = [
        _describe(image, captions, counter, reader.name_counts)
        for image in progress(clean, "Finding important relations", unit="image")
    ]
    counts = _count(built)
    for image in built:
        image.limit_text(limits.relations_per_image)
    counted = built if count_all_splits else [each for each in built if each.flag == TRAIN_FLAG]
    classes = choose_classes(counted, limits.classes)
    attributes = choose_attributes(counted, limits.attributes)
    kept_names = set(classes), set(attributes)
    for image in built:
        image.limit_names(*kept_names, limits.attributes_per_box)

    positions = split_by_flags([image.flag if image.is_complete else None for image in built])
    splits = {split: [built[at] for at in own] for split, own in positions.items()}
    if not any(splits.values()):
        raise InputError(f"{folder}: no image is left that has both a relation and a caption")
    counted = built if count_all_splits else splits["train"]
    words = choose_words(counted, limits.min_word_count)
    return BuiltDataset(splits, classes, attributes, words, counts)


def _clean(
    images: list[ListedImage], reader: AnnotationReader, finder: ImageFinder
) -> Iterator[_CleanImage]:
    for image in progress(images, "Reading Visual Genome", unit="image"):
        regions, triples = reader.read(image.image_id)  # Of every image, for the names' counts.
        if image.coco_id is None:
            continue
        path, size = finder.find(f"{image.image_id}.jpg"), image.size
        if os.path.isfile(path):  # Some of the listed sizes are wrong.
            size = read_image_size(path, exif=False)
        else:
            reader.findings.note(Suspicious.MISSING_IMAGE, path)
        regions = merge_duplicates([each for each in regions if is_large_enough(each, size)])
        graph = SceneGraph([], _relations(regions, triples), path, size[0], size[1], exif=False)
        yield _CleanImage(image, graph, regions)


def _relations(regions: list[Region], triples: list[Triple]) -> list[GraphRelation]:
    position = {key: at for at, region in enumerate(regions) for key in region.ids}
    return [
        GraphRelation(position[subject], predicate, position[object_])
        for subject, predicate, object_ in triples
        if predicate and subject in position and object_ in position
        if position[subject] != position[object_]
    ]


def _describe(
    image: _CleanImage, captions: CocoCaptions, counter: MentionCounter, name_counts: Counter[str]
) -> BuiltImage:
    """Gives the graph its objects, captions, sentences and importance."""
    listed, graph, coco_id = image.listed, image.graph, str(image.listed.coco_id)
    labels = [region.class_name(name_counts) for region in image.regions]
    attributes = [region.attributes for region in image.regions]
    graph.objects = [GraphObject(each.box, labels[at]) for at, each in enumerate(image.regions)]
    graph.captions = captions.of_id(coco_id)
    ends = [(labels[each.subject], labels[each.object]) for each in graph.relations]
    draw = random.Random(listed.image_id)

    def attribute(position: int) -> str:
        own = attributes[position]
        return draw.choice(own) if own and draw.random() < _CHANCE_OF_ATTRIBUTE else ""

    for at, importance in enumerate(counter(coco_id, graph.captions, ends)):
        each, (subject, object_) = graph.relations[at], ends[at]
        adjectives = attribute(each.subject), attribute(each.object)
        sentence = relational_sentence(subject, each.predicate, object_, *adjectives)
        graph.relations[at] = replace(each, sentence=sentence, importance=importance)
    return BuiltImage(listed.image_id, coco_id, listed.flag, graph, attributes)


def _count(images: list[BuiltImage]) -> dict[str, int]:
    important = [sum(bool(each.importance) for each in image.graph.relations) for image in images]
    return {
        "images with a COCO id": len(images),
        "their captions": sum(len(image.graph.captions) for image in images),
        "their relations": sum(len(image.graph.relations) for image in images),
        "important relations": sum(important),
        "images with an important relation": sum(map(bool, important)),
    }
