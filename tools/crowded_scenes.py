"""Writes scenes of exactly 80 objects, each a mosaic of nine scenes of the drawn world.

Usage: python tools/crowded_scenes.py FOLDER

To measure on them what --fast costs in recall, run `sgg-d2 demo`, and then:

    python tools/crowded_scenes.py output/crowded/data
    sgg-d2 train --config-file demo/motifs_crowded
    sgg-d2 compare --weights output/crowded/model_final.pth --fast  # And without it.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from PIL import Image

from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.synthetic.dataset import describe, render, thin_labels
from sgg_d2.data.synthetic.scene import Scene
from sgg_d2.data.synthetic.world import GROUP_GAP, HEIGHT, WIDTH, sample_scene
from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.utils.progress import progress

SIZES = {"train": 200, "val": 40, "test": 100}
NUM_OBJECTS = 80
SIDE = 3
# Far enough apart for nothing in one tile to be near anything in the next.
STEP_X, STEP_Y = WIDTH + GROUP_GAP, HEIGHT + GROUP_GAP


def sample_tiles(random: Random) -> list[Scene]:
    tiles: list[Scene] = []
    while (count := sum(len(tile.things) for tile in tiles)) != NUM_OBJECTS:
        if count > NUM_OBJECTS or len(tiles) == SIDE**2:
            tiles.pop(0)
        else:
            tiles.append(sample_scene(random))
    return tiles


def draw_mosaic(path: Path, random: Random) -> SceneGraph:
    picture = Image.new("RGB", (SIDE * STEP_X - GROUP_GAP, SIDE * STEP_Y - GROUP_GAP), "grey")
    mosaic = SceneGraph([], [], path.name, *picture.size)
    for place, tile in zip(
        random.sample(range(SIDE**2), SIDE**2), sample_tiles(random), strict=False
    ):
        left, top, first = place % SIDE * STEP_X, place // SIDE * STEP_Y, len(mosaic.objects)
        picture.paste(render(tile), (left, top))
        graph = describe(tile, "", random)
        for item in graph.objects:
            x1, y1, x2, y2 = item.box
            box = x1 + left, y1 + top, x2 + left, y2 + top
            mosaic.objects.append(GraphObject(box, item.label))
        mosaic.relations += [
            replace(each, subject=each.subject + first, object=each.object + first)
            for each in graph.relations
        ]
    picture.save(path, compress_level=1)
    return mosaic


def draw_split(folder: Path, split: str) -> Iterator[SceneGraph]:
    random = Random(f"crowded {split}")
    for number in progress(range(SIZES[split]), f"Drawing the {split} images", unit="image"):
        graph = draw_mosaic(folder / f"{split}_{number:05d}.png", random)
        yield thin_labels(graph, random) if split == "train" else graph


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    for name in SIZES:
        write_graphs(target / f"{name}.jsonl", draw_split(target, name))
