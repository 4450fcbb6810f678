"""The limits on relations, classes and attributes, and the words that remain."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sgg_d2.structures import SceneGraph
from sgg_d2.topic.data.preparation import fits
from sgg_d2.topic.text import WordVocabulary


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
