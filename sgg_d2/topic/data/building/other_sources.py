"""Captions, sentences and importance for a data set of any format. Nothing is dropped."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from sgg_d2.data.formats.base import Scene
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.data.coco_captions import CocoCaptions
from sgg_d2.topic.data.preparation import MentionCounter
from sgg_d2.topic.text import relational_sentence
from sgg_d2.utils.progress import progress


def describe_dataset(
    dataset: DatasetFiles,
    captions: CocoCaptions,
    make_counter: Callable[[Iterable[str]], MentionCounter],
) -> dict[str, list[SceneGraph]]:
    """The graphs of each split. What they already have stays as it is."""
    splits = {
        part.split: list(replace(dataset, parts=[part]).scenes_in_pixels())
        for part in dataset.parts
    }
    dataset.warn_of_losses()
    scenes = [scene for own in splits.values() for scene in own]
    if not scenes:
        raise dataset.nothing_read()
    counter = make_counter({label for scene in scenes for label in _labels(scene)})
    for scene in progress(scenes, "Finding important relations", unit="image"):
        _describe(scene, captions, counter)
    return {split: [scene.graph for scene in own] for split, own in splits.items()}


def _labels(scene: Scene) -> list[str]:
    labels = [item.label or "" for item in scene.graph.objects]
    if "" in labels:
        raise InputError(f"{scene.place}: object {labels.index('')}: has no 'label'")
    return labels


def _describe(scene: Scene, captions: CocoCaptions, counter: MentionCounter) -> None:
    graph, labels = scene.graph, _labels(scene)
    graph.captions = graph.captions or captions.of_file(scene.file_name)
    ends = [(labels[each.subject], labels[each.object]) for each in graph.relations]
    counts = counter(captions.id_of(scene.file_name) or scene.image_id, graph.captions, ends)
    for at, (each, (subject, object_)) in enumerate(zip(graph.relations, ends, strict=True)):
        sentence = each.sentence or relational_sentence(subject, each.predicate, object_)
        # Without captions nothing is known, and captions that come later should still count.
        is_wanted = each.importance is None and graph.captions
        importance = counts[at] if is_wanted else each.importance
        graph.relations[at] = replace(each, sentence=sentence, importance=importance)
