"""Joins Visual Genome to COCO's captions and limits its vocabulary, after Wang et al. (2021).

The folder needs image_data.json and relationships.json. It should have objects.json and
attributes.json, and may have object_alias.txt, relationship_alias.txt and attribute_synsets.json.
COCO's images are not needed. The authors did not release all of their rules.

- The images are those with a "coco_id", and of two that share one, the first.
- Boxes of at most 0.2% of the image are dropped. Two merge if they share over 90% of the box around
  them or, with the same name, over 60% or one holds the other.
- A class is the word of the first synset, or else the commonest name. All that are in an important
  relation stay, topped up by frequency to 3,000. An image keeps its 50 most important relations.
- In a sentence, a noun gets one of its attributes half of the time. Each build draws the same.
- Of the images with a relation and a caption, "val" is the first 1,000 with VG150's training flag,
  "train" the rest of those, and "test" the first 5,000 with its test flag.
- Classes and words are counted without the test images, unless --count-all-splits is given.

The authors counted 51,208 images with a COCO id, 746,018 relations and 68,937 important ones.
"""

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
    """How much of Visual Genome is kept. A word that is rarer than `min_word_count` is <UNK>."""

    relations_per_image: int = 50
    classes: int = 3000
    attributes: int = 800
    attributes_per_box: int = 10
    min_word_count: int = 6


@dataclass
class BuiltImage:
    """One image of the data set that is being built.

    Attributes:
        image_id, coco_id: its ids in Visual Genome and in COCO.
        flag: see `ListedImage`.
        graph: its objects, relations and captions.
        attributes: the attributes of each of the graph's objects.
    """

    image_id: str
    coco_id: str
    flag: int | None
    graph: SceneGraph
    attributes: list[list[str]]

    @property
    def is_complete(self) -> bool:
        """Whether the image has both a relation and a caption."""
        return bool(self.graph.relations and self.graph.captions)

    def limit_text(self, max_relations: int) -> None:
        """Keeps the most important relations. Text that is too long is dropped, not cut."""
        graph = self.graph
        ranked = sorted(graph.relations, key=lambda x: -(x.importance or 0))
        graph.relations = [x for x in ranked[:max_relations] if fits(x.sentence or "")]
        graph.captions = list(filter(fits, graph.captions))

    def limit_names(self, classes: set[str], attributes: set[str], per_box: int) -> None:
        """Keeps only these classes and attributes, and at most `per_box` attributes an object."""
        graph = self.graph
        kept = [at for at, item in enumerate(graph.objects) if item.label in classes]
        moved = {old: new for new, old in enumerate(kept)}
        graph.objects = [graph.objects[at] for at in kept]
        graph.relations = [
            replace(relation, subject=moved[relation.subject], object=moved[relation.object])
            for relation in graph.relations
            if relation.subject in moved and relation.object in moved
        ]
        self.attributes = [
            [name for name in self.attributes[at] if name in attributes][:per_box] for at in kept
        ]


def choose_classes(images: Sequence[BuiltImage], limit: int) -> list[str]:
    """Returns all classes of important relations, and the most frequent others up to `limit`."""
    ranked = _by_frequency(str(item.label) for image in images for item in image.graph.objects)
    needed = {
        image.graph.objects[end].label
        for image in images
        for relation in image.graph.relations
        if relation.importance
        for end in (relation.subject, relation.object)
    }
    others = [name for name in ranked if name not in needed][: max(limit - len(needed), 0)]
    chosen = needed.union(others)
    return [name for name in ranked if name in chosen]


def choose_attributes(images: Sequence[BuiltImage], limit: int) -> list[str]:
    """Returns the `limit` most frequent attributes."""
    of_objects = (names for image in images for names in image.attributes)
    return _by_frequency(name for names in of_objects for name in names)[:limit]


def choose_words(images: Sequence[BuiltImage], min_count: int) -> WordVocabulary:
    """Builds the vocabulary of the images' captions and sentences."""
    captions = [caption for image in images for caption in image.graph.captions]
    sentences = [relation.sentence or "" for image in images for relation in image.graph.relations]
    return WordVocabulary.build(captions + sentences, min_count)


def _by_frequency(names: Iterable[str]) -> list[str]:
    counts = Counter(names)
    return sorted(counts, key=lambda name: (-counts[name], name))


_TRAIN_PERCENT = 70


@dataclass
class ListedImage:
    """One entry of image_data.json.

    Attributes:
        image_id: its id in Visual Genome.
        coco_id: its id in COCO, if any. Of images that share one, only the first keeps it.
        size: its width and height.
        flag: `TRAIN_FLAG` or `TEST_FLAG`. With any other value the image is not used.
    """

    image_id: str
    coco_id: str | None
    size: tuple[int, int]
    flag: int | None = None


def list_images(
    path: Path, vg150: Path | None = None, karpathy: Path | None = None
) -> list[ListedImage]:
    """Reads all images of image_data.json in its order, and flags them for training or testing.

    Args:
        path: image_data.json.
        vg150: VG-SGG.h5, for its flags. Without it the first 70% are for training, as in that file.
        karpathy: dataset_coco.json, whose validation and test images are not to be trained on.
    """
    images = _read_list(path)
    intact = [image for image in images if image.image_id not in CORRUPT_IMAGE_IDS]
    num_train = len(intact) * _TRAIN_PERCENT // 100
    usual = [TRAIN_FLAG] * num_train + [TEST_FLAG] * (len(intact) - num_train)
    flags = _read_flags(vg150, len(intact)) if vg150 else usual
    held_out = _read_held_out(karpathy) if karpathy else set()
    for image, flag in zip(intact, flags, strict=True):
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
    """The result of `build_visual_genome`.

    Attributes:
        splits: the images of "train", "val" and "test".
        classes, attributes, words: the vocabularies that were chosen.
        counts: the sizes of the data before the limits, to compare with the authors'.
    """

    splits: dict[str, list[BuiltImage]]
    classes: list[str]
    attributes: list[str]
    words: WordVocabulary
    counts: dict[str, int]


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
    """Builds the topic data set from Visual Genome. The same files always give the same result.

    Args:
        folder: holds Visual Genome's JSON files.
        captions: COCO's captions.
        make_counter: builds the rule for importance from the class names.
        images: the images' folder, if it is not in `folder`. Sizes come from the images it has.
        vg150, karpathy: see `list_images`.
        limits: how much to keep. The default is as published.
        count_all_splits: let test images also decide the classes and words, as the authors did.
    """
    limits, image_list = limits or Limits(), folder / "image_data.json"
    listed = list_images(image_list, vg150, karpathy)
    if not any(captions.of_id(image.coco_id or "") for image in listed):
        raise InputError(f"{image_list}: no image has a 'coco_id' that the caption files have")
    reader = AnnotationReader(folder)
    clean = list(_clean(listed, reader, ImageFinder(FORMAT, image_list, "all", images)))
    for kind in (*reader.findings.among(Dropped), *reader.findings.among(Suspicious)):
        logger.warning("%s", reader.findings.describe(kind))

    names = {x.class_name(reader.name_counts) for image in clean for x in image.regions}
    counter = replace(make_counter(names), aliases=reader.name_aliases)
    built = [
        _describe(image, captions, counter, reader.name_counts)
        for image in progress(clean, "Finding important relations", unit="image")
    ]
    counts = _count(built)
    for image in built:
        image.limit_text(limits.relations_per_image)
    counted = built if count_all_splits else [image for image in built if image.flag == TRAIN_FLAG]
    classes = choose_classes(counted, limits.classes)
    attributes = choose_attributes(counted, limits.attributes)
    kept_names = set(classes), set(attributes)
    for image in built:
        image.limit_names(*kept_names, limits.attributes_per_box)

    positions = split_by_flags([image.flag if image.is_complete else None for image in built])
    splits = {split: [built[at] for at in indices] for split, indices in positions.items()}
    if not any(splits.values()):
        raise InputError(f"{folder}: no image is left that has both a relation and a caption")
    counted = built if count_all_splits else splits["train"]
    words = choose_words(counted, limits.min_word_count)
    return BuiltDataset(splits, classes, attributes, words, counts)


def _clean(
    images: list[ListedImage], reader: AnnotationReader, finder: ImageFinder
) -> Iterator[_CleanImage]:
    """Yields the images that COCO also has, without their tiny and duplicate objects."""
    for image in progress(images, "Reading Visual Genome", unit="image"):
        regions, triples = reader.read(image.image_id)  # Of every image, for the names' counts.
        if image.coco_id is None:
            continue
        path, size = finder.find(f"{image.image_id}.jpg"), image.size
        if os.path.isfile(path):  # Some of the listed sizes are wrong.
            size = read_image_size(path, exif=False)
        else:
            reader.findings.note(Suspicious.MISSING_IMAGE, path)
        regions = merge_duplicates([region for region in regions if is_large_enough(region, size)])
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
    graph.objects = list(map(GraphObject, (region.box for region in image.regions), labels))
    graph.captions = captions.of_id(coco_id)
    ends = [(labels[relation.subject], labels[relation.object]) for relation in graph.relations]
    draw = random.Random(listed.image_id)

    def attribute(position: int) -> str:
        choices = attributes[position]
        return draw.choice(choices) if choices and draw.random() < _CHANCE_OF_ATTRIBUTE else ""

    for at, importance in enumerate(counter(coco_id, graph.captions, ends)):
        relation, (subject, object_) = graph.relations[at], ends[at]
        adjectives = attribute(relation.subject), attribute(relation.object)
        sentence = relational_sentence(subject, relation.predicate, object_, *adjectives)
        graph.relations[at] = replace(relation, sentence=sentence, importance=importance)
    return BuiltImage(listed.image_id, coco_id, listed.flag, graph, attributes)


def _count(images: list[BuiltImage]) -> dict[str, int]:
    important = [sum(bool(x.importance) for x in image.graph.relations) for image in images]
    return {
        "images with a COCO id": len(images),
        "their captions": sum(len(image.graph.captions) for image in images),
        "their relations": sum(len(image.graph.relations) for image in images),
        "important relations": sum(important),
        "images with an important relation": sum(map(bool, important)),
    }
