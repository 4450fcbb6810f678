"""Writes graphs in the formats that hold only boxes, laid out as their tools do, with the images.

Each writer takes a folder and `SceneGraph`s whose images exist, and returns what a user would name.
"""

import json
import shutil
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import yaml


def _copy_image(graph, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(graph.file_name, folder))


def _classes(graphs):
    return sorted({item.label for graph in graphs for item in graph.objects})


def _add_texts(parent, **texts):
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def _write_xml(path, root):
    path.parent.mkdir(parents=True, exist_ok=True)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    return path


def write_cvat(folder, graphs):
    root = Element("annotations")
    _add_texts(root, version="1.1")
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name in _classes(graphs):
        _add_texts(SubElement(labels, "label"), name=name, type="any")
    for number, graph in enumerate(graphs):
        name = _copy_image(graph, folder / "images").name
        size = {"width": str(graph.width), "height": str(graph.height)}
        image = SubElement(root, "image", id=str(number), name=name, **size)
        for item in graph.objects:
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, item.box), strict=True))
            SubElement(image, "box", label=item.label, occluded="0", **corners)
    return _write_xml(folder / "annotations.xml", root)


def write_voc(folder, graphs):
    for graph in graphs:
        image, root = _copy_image(graph, folder / "JPEGImages"), Element("annotation")
        _add_texts(root, filename=image.name)
        _add_texts(SubElement(root, "size"), width=graph.width, height=graph.height, depth=3)
        for item in graph.objects:
            element = SubElement(root, "object")
            _add_texts(element, name=item.label, difficult=0)
            corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), item.box, strict=True))
            _add_texts(SubElement(element, "bndbox"), **corners)
        _write_xml(folder / "Annotations" / f"{image.stem}.xml", root)
    return folder


def write_labelme(folder, graphs):
    for graph in graphs:
        image = _copy_image(graph, folder)
        shapes = [
            {"label": item.label, "points": [item.box[:2], item.box[2:]], "shape_type": "rectangle"}
            for item in graph.objects
        ]
        record = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": image.name}
        record |= {"imageData": None, "imageHeight": graph.height, "imageWidth": graph.width}
        image.with_suffix(".json").write_text(json.dumps(record, indent=2))
    return folder


def _write_yolo_files(images, labels, graphs, with_scores):
    classes = _classes(graphs)
    labels.mkdir(parents=True, exist_ok=True)
    for graph in graphs:
        image, lines = _copy_image(graph, images), []
        for item in graph.objects:
            x1, y1, x2, y2 = item.box
            centre = (x1 + x2) / 2 / graph.width, (y1 + y2) / 2 / graph.height
            size = (x2 - x1) / graph.width, (y2 - y1) / graph.height
            score = [item.score] if with_scores and item.score is not None else []
            lines.append(" ".join(map(str, [classes.index(item.label), *centre, *size, *score])))
        if lines:
            (labels / f"{image.stem}.txt").write_text("\n".join(lines) + "\n")
    return classes


def write_yolo(folder, graphs):
    names = _write_yolo_files(folder / "images/train", folder / "labels/train", graphs, False)
    settings = {"train": "images/train", "names": dict(enumerate(names))}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings))
    return folder / "data.yaml"


def write_yolo_predictions(folder, graphs):
    names = _write_yolo_files(folder / "images", folder / "labels", graphs, True)
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
    return folder / "labels"


WRITERS = {
    "cvat": write_cvat,
    "voc": write_voc,
    "labelme": write_labelme,
    "yolo": write_yolo,
    "yolo_predictions": write_yolo_predictions,
}
