"""The drawn world as a data set, with training labels left out at known rates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from random import Random

from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.synthetic.render import render
from sgg_d2.data.synthetic.scene import Scene
from sgg_d2.data.synthetic.world import HEIGHT, WIDTH, sample_scene
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress

# The chance that a true relation is labelled in the training split. Like people, the labeller
# mostly reports the vague predicates and overlooks the precise ones.
LABEL_FREQUENCIES: dict[str, float] = {
    "on": 0.9,
    "has": 0.8,
    "near": 0.7,
    "above": 0.6,
    "wearing": 0.45,
    "holding": 0.38,
    "riding": 0.3,
    "flying over": 0.24,
    "standing on": 0.2,
    "behind": 0.16,
    "under": 0.13,
    "kicking": 0.1,
}


def write_world(folder: PathLike, sizes: Mapping[str, int], seed: int = 0) -> None:
    """Writes `<split>.jsonl` for each split in `sizes`, and that many pictures under `images/`.

    Only the split named "train" has relations left out. A split's scenes depend on its name and
    on `seed`, not on the other splits.
    """
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        write_graphs(folder / f"{split}.jsonl", _draw_split(folder, split, size, seed))


def _draw_split(folder: Path, split: str, size: int, seed: int) -> Iterator[SceneGraph]:
    random = Random(f"{split} {seed}")
    for number in progress(range(size), f"Drawing the {split} images", unit="image"):
        scene = sample_scene(random)
        file_name = f"images/{split}_{number:05d}.png"
        render(scene).save(folder / file_name, compress_level=1)
        graph = describe(scene, file_name, random)
        yield thin_labels(graph, random) if split == "train" else graph


def thin_labels(graph: SceneGraph, random: Random) -> SceneGraph:
    """Keeps each relation, independently, with the label frequency of its predicate."""
    kept = [each for each in graph.relations if random.random() < LABEL_FREQUENCIES[each.predicate]]
    return replace(graph, relations=kept)


def describe(scene: Scene, file_name: str, random: Random) -> SceneGraph:
    # The order of painting would give away which things belong together, and which is behind.
    things = random.sample(scene.things, len(scene.things))
    objects = [GraphObject(thing.box, thing.sprite.label) for thing in things]
    relations = [
        GraphRelation(things.index(subject), predicate, things.index(target))
        for subject, predicate, target in scene.relations
    ]
    return SceneGraph(objects, relations, file_name, WIDTH, HEIGHT)
