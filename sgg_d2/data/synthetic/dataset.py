"""Paints the drawn world as a data set, with training labels left out at known rates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.synthetic.scene import Scene, Thing
from sgg_d2.data.synthetic.sprites import INK, Shape
from sgg_d2.data.synthetic.world import GROUND_LINES, HEIGHT, WIDTH, sample_scene
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import OwnedFolder, begins_like
from sgg_d2.utils.progress import progress

SKY = (222, 238, 250)
GRASS = (166, 208, 140)
GRASS_DEPTH = 10
LIGHT = (255, 238, 150)
LIGHT_MARGIN = 11


def render(scene: Scene, spotlights: Iterable[Sequence[float]] = ()) -> Image.Image:
    """Paints a scene as a palette image, which is several times quicker to save than RGB.

    Args:
        scene: what to paint.
        spotlights: boxes behind which the sky is lit.
    """
    image = Image.new("P", (WIDTH, HEIGHT), SKY)
    draw = ImageDraw.Draw(image)
    for left, top, right, bottom in spotlights:
        top_left = left - LIGHT_MARGIN, top - LIGHT_MARGIN
        draw.ellipse((*top_left, right + LIGHT_MARGIN, bottom + LIGHT_MARGIN), LIGHT)
    for ground in GROUND_LINES:
        draw.rectangle((0, ground, WIDTH, ground + GRASS_DEPTH - 1), GRASS)
    for thing in scene.things:
        for shape in thing.sprite.shapes:
            _paint(draw, shape, thing)
    return image


def _paint(draw: ImageDraw.ImageDraw, shape: Shape, thing: Thing) -> None:
    across = [1 - x if thing.mirrored else x for x in shape.points[::2]]
    xs = [thing.left + round(x * (thing.width - 1)) for x in across]
    ys = [thing.top + round(y * (thing.height - 1)) for y in shape.points[1::2]]
    fill = shape.color or thing.color
    # The outline shows which of two things of one color is in front.
    if shape.kind == "polygon":
        draw.polygon(list(zip(xs, ys, strict=True)), fill, outline=INK)
    else:
        paint = draw.ellipse if shape.kind == "ellipse" else draw.rectangle
        paint((min(xs), min(ys), max(xs), max(ys)), fill, outline=INK)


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
    on `seed`, not on the other splits. Files that no drawn world has put there are refused.
    """
    with world_folder(folder, sizes) as path:
        for split, size in sizes.items():
            write_graphs(path / f"{split}.jsonl", _draw_split(path, split, size, seed))


def image_name(split: str, number: int) -> str:
    """Returns the path of a scene's picture within the world's folder."""
    return f"images/{split}_{number:05d}.png"


@contextmanager
def world_folder(
    path: PathLike, sizes: Mapping[str, int], other_splits: Sequence[str] = ()
) -> Iterator[Path]:
    """Holds a folder in which the block may write a world's splits and pictures, and yields it.

    Args:
        sizes: the number of pictures of each split.
        other_splits: those that list the pictures of another split.
    """
    size = f'"width": {WIDTH}, "height": {HEIGHT}'
    is_split = begins_like(rf'\{{"file_name": "images/\w+_00000\.png", {size}, |\Z')
    # A PNG's header: its width, its height, a bit depth, and 3 for a palette.
    sides = "".join(
        rf"\x{byte:02x}" for side in (WIDTH, HEIGHT) for byte in side.to_bytes(4, "big")
    )
    is_picture = begins_like(rf"(?s).PNG.{{8}}IHDR{sides}.\x03|\Z")
    forms = {f"{split}.jsonl": is_split for split in (*sizes, *other_splits)}
    forms |= {image_name(split, n): is_picture for split in sizes for n in range(sizes[split])}
    with OwnedFolder(path, forms).held(forms) as folder:
        (folder.path / "images").mkdir(exist_ok=True)
        folder.make_room(forms)
        yield folder.path


def _draw_split(folder: Path, split: str, size: int, seed: int) -> Iterator[SceneGraph]:
    random = Random(f"{split} {seed}")
    for number in progress(range(size), f"Drawing the {split} images", unit="image"):
        scene = sample_scene(random)
        file_name = image_name(split, number)
        render(scene).save(folder / file_name, compress_level=1)
        graph = describe(scene, file_name, random)
        yield thin_labels(graph, random) if split == "train" else graph


def thin_labels(graph: SceneGraph, random: Random) -> SceneGraph:
    """Keeps each relation, independently, with the label frequency of its predicate."""
    kept = [edge for edge in graph.relations if random.random() < LABEL_FREQUENCIES[edge.predicate]]
    return replace(graph, relations=kept)


def describe(scene: Scene, file_name: str, random: Random) -> SceneGraph:
    """Returns a scene's graph with all of its true relations, and its objects in random order."""
    # The order of painting would give away which things belong together, and which is behind.
    things = random.sample(scene.things, len(scene.things))
    objects = [GraphObject(thing.box, thing.sprite.label) for thing in things]
    relations = [
        GraphRelation(things.index(subject), predicate, things.index(target))
        for subject, predicate, target in scene.relations
    ]
    return SceneGraph(objects, relations, file_name, WIDTH, HEIGHT)
