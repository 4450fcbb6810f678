"""Writes graphs as Label Studio, HICO-DET, Action Genome and spreadsheets do.

Each writer takes a folder and graphs whose `file_name` is an image, copies the images into the
format's usual layout, and returns what a user would name.
"""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np

from sgg_d2.data.formats import hico


def copy_image(graph, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(graph.file_name, folder)).name


def as_size(box):
    x1, y1, x2, y2 = box
    return x1, y1, x2 - x1, y2 - y1


def write_label_studio(folder, graphs):
    tasks = []
    for number, graph in enumerate(graphs, start=1):
        sides, result = (graph.width, graph.height) * 2, []
        for position, item in enumerate(graph.objects):
            percent = (100 * n / side for n, side in zip(as_size(item.box), sides, strict=True))
            value = dict(zip(("x", "y", "width", "height"), percent, strict=True))
            result.append(
                {
                    "id": f"r{position}",
                    "type": "rectanglelabels",
                    "from_name": "label",
                    "to_name": "image",
                    "original_width": graph.width,
                    "original_height": graph.height,
                    "value": value | {"rotation": 0, "rectanglelabels": [item.label]},
                }
            )
        for edge in graph.relations:
            ends = {"from_id": f"r{edge.subject}", "to_id": f"r{edge.object}"}
            result.append(
                ends | {"type": "relation", "direction": "right", "labels": [edge.predicate]}
            )
        data = {"image": f"/data/upload/1/{copy_image(graph, folder / 'images')}"}
        tasks.append({"id": number, "annotations": [{"result": result}], "data": data})
    (folder / "export.json").write_text(json.dumps(tasks))
    return folder / "export.json"


def write_hico(folder, graphs):
    """The labels must be COCO's and the predicates HICO-DET's, such as "ride" and "hold"."""
    class_ids = {name: number for number, name in hico.CLASSES.items()}
    records = [
        {
            "file_name": copy_image(graph, folder / "images" / "train2015"),
            "annotations": [
                {"bbox": item.box, "category_id": class_ids[item.label]} for item in graph.objects
            ],
            "hoi_annotation": [
                {
                    "subject_id": edge.subject,
                    "object_id": edge.object,
                    "category_id": hico.VERBS.index(edge.predicate) + 1,
                }
                for edge in graph.relations
            ],
        }
        for graph in graphs
    ]
    (folder / "annotations").mkdir()
    (folder / "annotations" / "trainval_hico.json").write_text(json.dumps(records))
    return folder


def write_action_genome(folder, graphs, protocol=2):
    """Holds only the relations with a graph's first "person", who becomes its first object."""
    persons, objects = {}, {}
    for graph in graphs:
        key = f"A.mp4/{copy_image(graph, folder / 'frames' / 'A.mp4')}"
        person = [at for at, item in enumerate(graph.objects) if item.label == "person"][:1]
        boxes = np.array([graph.objects[at].box for at in person], np.float32).reshape(-1, 4)
        persons[key] = {"bbox": boxes, "bbox_size": (graph.width, graph.height)}
        objects[key] = [
            {
                "class": item.label,
                "bbox": as_size(item.box),
                "attention_relationship": [],
                "spatial_relationship": [
                    x.predicate for x in graph.relations if [x.subject, x.object] == [at, *person]
                ],
                "contacting_relationship": [
                    x.predicate for x in graph.relations if [x.subject, x.object] == [*person, at]
                ],
                "metadata": {"tag": key, "set": "train"},
                "visible": True,
            }
            for at, item in enumerate(graph.objects)
            if at not in person
        ]
    (folder / "annotations").mkdir()
    for name, frames in (("person_bbox", persons), ("object_bbox_and_relationship", objects)):
        (folder / "annotations" / f"{name}.pkl").write_bytes(pickle.dumps(frames, protocol))
    return folder


def write_table(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def write_box_csv(folder, graphs):
    """Holds no relations."""
    rows = [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]]
    for graph in graphs:
        image = [copy_image(graph, folder / "images"), graph.width, graph.height]
        rows += [[*image, item.label, *item.box] for item in graph.objects] or [image]
    return write_table(folder / "boxes.csv", rows)


def write_triplet_csv(folder, graphs):
    """Each object has a row of its own first, which keeps their order and the unrelated ones."""
    fields = ("label", "x1", "y1", "x2", "y2")
    subject, object_ = ([f"{end}_{name}" for name in fields] for end in ("subject", "object"))
    rows = [["image", *subject, "predicate", *object_]]
    for graph in graphs:
        name = copy_image(graph, folder / "images")
        ends = [[item.label, *item.box] for item in graph.objects]
        rows += [[name, *end] for end in ends] or [[name]]
        rows += [[name, *ends[x.subject], x.predicate, *ends[x.object]] for x in graph.relations]
    return write_table(folder / "triplets.csv", rows)


WRITERS = {
    "label_studio": write_label_studio,
    "hico": write_hico,
    "action_genome": write_action_genome,
    "box_csv": write_box_csv,
    "triplet_csv": write_triplet_csv,
}
