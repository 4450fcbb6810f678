"""A file format with one triplet on each line.

A `Format` has a name, a test that recognises its files, and a function that yields a `Scene` for
each image. It is asked before our own formats, wherever a data set is named. Finding images,
checks, splits and vocabularies come with it.
    sgg-d2 data convert train.triplets --import triplet_lines.py --output train.jsonl
"""

from sgg_d2.data.formats.base import Format
from sgg_d2.data.formats.scene import Scene
from sgg_d2.registry import FORMAT_REGISTRY
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph


def read(reading):
    """Reads lines such as: photo.jpg cup 40 10 60 32 on table 0 30 90 60"""
    for number, line in enumerate(reading.path.read_text().splitlines(), start=1):
        image, *words = line.split()
        objects = [GraphObject(tuple(map(float, x[1:])), x[0]) for x in (words[:5], words[6:])]
        graph = SceneGraph(objects, [GraphRelation(0, words[5], 1)], image)
        yield Scene(f"{reading.path}, line {number}", number, graph)


FORMAT_REGISTRY.register(Format("triplet lines", lambda file: file.suffix == ".triplets", read))
