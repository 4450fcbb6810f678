"""What the tests of the formats that hold only boxes share."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from sgg_d2.data.formats import open_dataset

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def copy_case(name, folder):
    return Path(shutil.copytree(CASES / name, folder / name))


def lay_out(folder, files):
    """Writes texts, and a 400 x 200 image wherever the content is None. Returns the folder."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("L", (400, 200)).save(path)
        else:
            path.write_text(content, encoding="utf-8")
    return folder


def read(source, root, **options):
    """Reads all splits. `boxes` has the label and corners of each object, by the image's path."""
    dataset = open_dataset(source, **options)
    result = SimpleNamespace(graphs=[], boxes={}, splits={}, dataset=dataset)
    for part in dataset.parts:
        scenes = list(dataset.scenes(part))
        assert len({scene.image_id for scene in scenes}) == len(scenes)
        for graph in (scene.graph for scene in scenes):
            name = os.path.relpath(graph.file_name, root)
            key = name if graph.frame is None else (name, graph.frame)
            result.graphs.append(graph)
            result.boxes[key] = [(item.label, *item.box) for item in graph.objects]
            result.splits.setdefault(part.split, []).append(key)
    result.found = {kind.name: count for kind, count in dataset.findings.counts.items()}
    result.keys = {key for _, key in dataset.findings.unknown_keys}
    return result


def expected_boxes(case):
    return {
        record["file_name"]: [(item["label"], *item["box"]) for item in record["objects"]]
        for record in EXPECTED[case]["records"]
    }
