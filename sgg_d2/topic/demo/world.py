"""Draws scenes with a topic: one or two relations are in a spotlight, and captions name those."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.synthetic.dataset import describe, image_name, render, thin_labels, world_folder
from sgg_d2.data.synthetic.world import sample_scene
from sgg_d2.structures import GraphRelation, SceneGraph
from sgg_d2.topic.text import relational_sentence
from sgg_d2.utils.progress import progress

NUM_CAPTIONS = 5
TRIPLETS_SPLIT = "train_triplets"


def write_topic_world(folder: Path, sizes: Mapping[str, int], seed: int = 0) -> None:
    """Writes `<split>.jsonl` for each split in `sizes`, and that many pictures under `images/`.

    Each related pair has its most precise relation, with a sentence and an importance. For a scene
    graph model, `TRIPLETS_SPLIT` has the training scenes labelled as `write_world` labels them.
    """
    with world_folder(folder, sizes, [TRIPLETS_SPLIT]) as path:
        _draw_splits(path, sizes, seed)


def _draw_splits(folder: Path, sizes: Mapping[str, int], seed: int) -> None:
    for split, size in sizes.items():
        random, with_topic, with_triplets = Random(f"topic {split} {seed}"), [], []
        for number in progress(range(size), f"Drawing the {split} images", unit="image"):
            scene, file_name = sample_scene(random), image_name(split, number)
            complete = describe(scene, file_name, random)
            graph = _most_precise(complete)
            salient = _choose_salient(graph, random)
            spotlights = [_enclosure(graph, relation) for relation in salient]
            render(scene, spotlights).save(folder / file_name, compress_level=1)
            with_topic.append(_with_text(graph, salient, random))
            with_triplets.append(thin_labels(complete, random))
        write_graphs(folder / f"{split}.jsonl", with_topic)
        if split == "train":
            write_graphs(folder / f"{TRIPLETS_SPLIT}.jsonl", with_triplets)


def _most_precise(graph: SceneGraph) -> SceneGraph:
    """Keeps the first relation of each pair, since a precise one precedes the vague one."""
    first: dict[tuple[int, int], GraphRelation] = {}
    for relation in graph.relations:
        first.setdefault((relation.subject, relation.object), relation)
    return replace(graph, relations=list(first.values()))


def _choose_salient(graph: SceneGraph, random: Random) -> list[GraphRelation]:
    """Draws one or two relations that share no object. Class, size and place play no part."""
    stated: dict[frozenset[int], GraphRelation] = {}
    for relation in graph.relations:
        stated.setdefault(frozenset((relation.subject, relation.object)), relation)
    first = random.choice(list(stated))
    others = [ends for ends in stated if ends.isdisjoint(first)]
    return [stated[ends] for ends in (first, *random.sample(others, random.randint(0, 1)))]


def _enclosure(graph: SceneGraph, relation: GraphRelation) -> tuple[float, ...]:
    one, other = graph.objects[relation.subject].box, graph.objects[relation.object].box
    return *map(min, one[:2], other[:2]), *map(max, one[2:], other[2:])


def _with_text(graph: SceneGraph, salient: Sequence[GraphRelation], random: Random) -> SceneGraph:
    """Adds captions about the salient relations, and every relation's sentence and importance."""
    triplets = {
        relation: tuple(map(str, names))
        for relation, names in zip(graph.relations, graph.triplets(), strict=True)
    }
    captions, mentions = [], Counter[GraphRelation]()
    for number in range(NUM_CAPTIONS):
        count = random.randint(1, len(salient)) if number else len(salient)
        told = [_either_way(relation, random) for relation in random.sample(list(salient), count)]
        captions.append(_caption([triplets[relation] for relation in told], random))
        mentions.update(told)
    relations = [
        replace(relation, sentence=relational_sentence(*names), importance=mentions[relation])
        for relation, names in triplets.items()
    ]
    return replace(graph, relations=relations, captions=captions)


def _either_way(relation: GraphRelation, random: Random) -> GraphRelation:
    if relation.predicate == "near" and random.random() < 0.5:
        return replace(relation, subject=relation.object, object=relation.subject)
    return relation


def _caption(triplets: Sequence[Sequence[str]], random: Random) -> str:
    """Writes a caption such as "there is a cup on the table and an apple near a tree"."""

    def with_article(noun: str) -> str:
        return f"{random.choice(['the', *['an' if noun[0] in 'aeiou' else 'a'] * 2])} {noun}"

    opening, has_verbs = random.choice([("", True), ("", False), ("there is ", False)])
    clauses = []
    for subject, predicate, object_ in triplets:
        as_verb, as_modifier = (
            ("has", "with") if predicate == "has" else (f"is {predicate}", predicate)
        )
        link = as_verb if has_verbs else as_modifier
        clauses.append(f"{with_article(subject)} {link} {with_article(object_)}")
    return opening + " and ".join(clauses)
