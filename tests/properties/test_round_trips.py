"""What is written in a format, converted or packed is read back as it was."""

import json
import pickle
from collections import Counter
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg_d2.data import Annotations, read_annotations
from sgg_d2.data.annotations import make_record
from sgg_d2.data.counting import count_label_pairs, count_triplets
from sgg_d2.data.formats import open_dataset
from sgg_d2.data.formats.jsonl import read_graphs, write_graphs
from sgg_d2.data.path_endings import PathEndings
from sgg_d2.data.records import PackedRecords, pack
from sgg_d2.export.datasets import convert_dataset
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from tests.properties.strategies import below, boxes, quick, relations
from tests.support import write_vg150

CLASSES, PREDICATES = ["cat", "café table", "猫"], ["on", "next to"]
NAMES = Vocabulary(tuple(CLASSES), tuple(PREDICATES))
SIZE = {"width": 1024, "height": 16}  # At this width VG150's boxes are stored unscaled.

TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8).map(lambda text: text + "x")
NUMBERS = st.floats(-1e9, 1e9)


@st.composite
def any_graph(draw):
    def optional(strategy):
        return st.none() | strategy

    corners = st.lists(NUMBERS, min_size=4, max_size=4).map(lambda box: tuple(sorted(box)))
    an_object = st.builds(GraphObject, corners, optional(TEXT), optional(NUMBERS))
    objects = draw(st.lists(an_object, min_size=1, max_size=3))
    end, side = below(len(objects)), optional(st.integers(1, 9999))
    rest = optional(NUMBERS), optional(TEXT), optional(below(5))
    edges = st.lists(st.builds(GraphRelation, end, TEXT, end, *rest), max_size=3)
    others = side, side, st.booleans(), optional(below(99)), st.lists(TEXT, max_size=2)
    return SceneGraph(objects, draw(edges), "/absent/a.jpg", *map(draw, others))


@quick(60)
@given(st.lists(any_graph(), max_size=3))
def test_any_graph_survives_a_jsonl_file(graphs):
    with TemporaryDirectory() as folder:
        write_graphs(Path(folder, "graphs.jsonl"), graphs)
        assert [graph for _, graph in read_graphs(Path(folder, "graphs.jsonl"))] == graphs


@st.composite
def scenes(draw):
    """Boxes, labels and relations. Corners are even, so that centres are whole too."""
    an_object = st.tuples(boxes().map(lambda box: [2 * x for x in box]), below(len(CLASSES)))
    objects = draw(st.lists(an_object, max_size=5))
    rows = draw(relations(len(objects), len(PREDICATES)))
    return [box for box, _ in objects], [label for _, label in objects], rows


def with_sizes(box):
    return [*box[:2], box[2] - box[0], box[3] - box[1]]


def as_vrd(data):
    def end(box, label):
        return {"category": label, "bbox": [box[1], box[3], box[0], box[2]]}

    images = {
        f"{key}.jpg": [
            {"predicate": p, "subject": end(b[s], c[s]), "object": end(b[o], c[o])}
            for s, o, p in rows
        ]
        for key, (b, c, rows) in data.items()
    }
    return {"annotations_test.json": images, "objects.json": CLASSES, "predicates.json": PREDICATES}


def keyed_objects(corners, labels):
    return [
        {"name": CLASSES[label], **dict(zip("xywh", with_sizes(box), strict=True))}
        for box, label in zip(corners, labels, strict=True)
    ]


def as_visual_genome(data):
    images = [
        {
            "image_id": key,
            "objects": [x | {"object_id": at} for at, x in enumerate(keyed_objects(b, c))],
            "relationships": [
                {"subject_id": s, "object_id": o, "predicate": PREDICATES[p]} for s, o, p in rows
            ],
        }
        for key, (b, c, rows) in data.items()
    ]
    return {"scene_graphs.json": images}


def as_gqa(data):
    images = {}
    for key, (corners, labels, rows) in data.items():
        objects = dict(enumerate(x | {"relations": []} for x in keyed_objects(corners, labels)))
        for s, o, p in rows:
            objects[s]["relations"].append({"name": PREDICATES[p], "object": o})
        images[key] = {"objects": objects, **SIZE}
    return {"val_sceneGraphs.json": images}


def as_gqa_200(data):
    keys = ("gt_boxes_all", "gt_classes_all", "relationships_all")
    lists = dict(zip(keys, zip(*data.values(), strict=True), strict=True))
    lists |= {"filenames_all": [f"{key}.jpg" for key in data], "img_info_all": [SIZE] * len(data)}
    names = {"ind_to_classes": CLASSES, "ind_to_predicates": PREDICATES}
    return {"GQA_200_Test.json": lists, "GQA_200_ID_Info.json": names}


def as_psg(data):
    images = [
        {"image_id": key, "file_name": f"{key}.jpg", "relations": rows, **SIZE}
        | {"annotations": [{"bbox": b, "category_id": c} for b, c in zip(*objects, strict=True)]}
        for key, (*objects, rows) in data.items()
    ]
    return {"psg.json": {"data": images, "thing_classes": CLASSES, "predicate_classes": PREDICATES}}


def as_open_images(data):
    images = [
        {"img_fn": key, "img_size": [*SIZE.values()], "bbox": b, "det_labels": c, "rel": rows}
        for key, (b, c, rows) in data.items()
    ]
    return {
        "vrd-val-anno.json": images,
        "categories_dict.json": {"obj": CLASSES, "rel": PREDICATES},
    }


def as_coco(data):
    content = {
        "images": [{"id": key, "file_name": f"{key}.jpg", **SIZE} for key in data],
        "categories": CLASSES,
        "rel_categories": PREDICATES,
        "annotations": [
            {
                "id": 10 * key + at,
                "image_id": key,
                "bbox": with_sizes(box),
                "category_id": c[at] + 1,
            }
            for key, (b, c, _) in data.items()
            for at, box in enumerate(b)
        ],
        "rel_annotations": [
            {"image_id": key, "subject_id": 10 * key + s, "object_id": 10 * key + o}
            | {"predicate_id": p + 1}
            for key, (_, _, rows) in data.items()
            for s, o, p in rows
        ],
    }
    return {"val.json": content}


def triplets_by_image(annotations):
    """Formats number objects differently, so each end is given by its box and name."""
    names, result = annotations.vocabulary, {}
    for record in annotations.records:
        ends = [(*x["bbox"], names.classes[x["category_id"]]) for x in record["annotations"]]
        triplets = Counter(
            (ends[s], names.predicates[p], ends[o]) for s, o, p in record["relations"]
        )
        result[Path(record["file_name"]).name] = triplets
    return result


def as_records(data):
    return [make_record(f"{key}.jpg", key, (9, 9), *scene, exif=True) for key, scene in data]


def assert_read_and_converted(source, data, folder):
    expected = triplets_by_image(Annotations(as_records(data.items()), NAMES))
    assert triplets_by_image(read_annotations(source, require_images=False)) == expected
    converted = folder / "out" / "all.jsonl"
    convert_dataset(open_dataset(source), converted)
    assert triplets_by_image(read_annotations(converted, require_images=False)) == expected


@pytest.mark.parametrize(
    "write", [as_vrd, as_visual_genome, as_gqa, as_gqa_200, as_psg, as_open_images, as_coco]
)
@quick(20)
@given(st.dictionaries(below(99), scenes(), min_size=1, max_size=3))
def test_json_formats_are_read_and_converted_without_loss(write, data):
    with TemporaryDirectory() as name:
        for file, content in write(data).items():
            Path(name, file).write_text(json.dumps(content))
        assert_read_and_converted(name, data, Path(name))


@quick(20)
@given(st.dictionaries(below(99), scenes(), min_size=1, max_size=4))
def test_vg150_is_read_and_converted_without_loss(data):
    data[100] = ([[0, 0, 2, 2]], [0], [[0, 0, 0]])
    images = [
        {"id": key, "size": [*SIZE.values()], "split": 2, "labels": [label + 1 for label in labels]}
        | {"boxes": [[x + w // 2, y + h // 2, w, h] for x, y, w, h in map(with_sizes, corners)]}
        | {"relations": [[s, o, p + 1] for s, o, p in rows]}
        for key, (corners, labels, rows) in data.items()
    ]
    with TemporaryDirectory() as name:
        write_vg150(Path(name), images, CLASSES, PREDICATES)
        related = {key: scene for key, scene in data.items() if scene[2]}
        assert_read_and_converted(f"{name}:test", related, Path(name))


@st.composite
def record_lists(draw):
    """With the further keys that other people's records have."""
    records = as_records(enumerate(draw(st.lists(scenes(), max_size=5))))
    further = st.sampled_from([{}, {}, {"iscrowd": 1}, {"bbox_mode": 1}, {"segmentation": [[1.5]]}])
    for record in records:
        record["annotations"] = [item | draw(further) for item in record["annotations"]]
        record.pop(draw(st.sampled_from(["exif", "relations", "none"])), None)
    return records


@quick(60)
@given(record_lists(), record_lists(), st.slices(10))
def test_packed_records_read_like_their_list(first, second, part):
    packed = PackedRecords.concatenate([pack(first), pack(second)])
    assert list(pickle.loads(pickle.dumps(packed))[part]) == (first + second)[part]
    assert [packed[at] for at in range(-len(packed), 0)] == first + second


@quick(40)
@given(st.lists(scenes(), max_size=4), st.permutations([*CLASSES, "dog"]))
def test_translation_keeps_every_name(data, classes):
    original = Annotations(as_records(enumerate(data)), NAMES)
    translated = original.translate(Vocabulary(tuple(classes), NAMES.predicates[::-1]))
    assert triplets_by_image(translated) == triplets_by_image(original)
    assert list(translated.translate(NAMES).records) == original.records


@quick(80)
@given(st.lists(scenes(), max_size=6), st.booleans(), st.booleans())
def test_counts_equal_those_of_plain_loops(data, overlap_only, annotated_are_background):
    def depth(a, b):
        return min(min(a[i + 2], b[i + 2]) - max(a[i], b[i]) for i in (0, 1))

    expected = np.zeros((len(CLASSES) + 1, len(CLASSES) + 1, len(PREDICATES) + 1), int)
    expected[..., -1] = 1
    for b, labels, rows in data:
        pairs = list(permutations(range(len(b)), 2))
        if overlap_only:
            pairs = [(s, o) for s, o in pairs if depth(b[s], b[o]) > 0] or pairs
            rows = [[s, o, p] for s, o, p in rows if depth(b[s], b[o]) > -1]
        if not annotated_are_background:
            pairs = set(pairs) - {(s, o) for s, o, _ in rows}
        for s, o, p in rows + [[s, o, -1] for s, o in pairs if rows]:
            expected[labels[s], labels[o], p] += 1
    annotations = Annotations(as_records(enumerate(data)), NAMES)
    options = {"overlap_only": overlap_only, "annotated_are_background": annotated_are_background}
    assert count_label_pairs(annotations, **options).tolist() == expected.tolist()

    triplets = Counter((c[s], p, c[o]) for _, c, rows in data for s, o, p in rows)
    counted = count_triplets(annotations.records)
    found = zip(map(tuple, counted.triplets.tolist()), counted.counts.tolist(), strict=True)
    assert list(found) == sorted(triplets.items())


PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map(lambda x: "/" + "/".join(x))


@quick(150)
@given(st.lists(PATHS, max_size=6), PATHS)
def test_a_path_finds_the_one_with_the_longest_ending_in_common(paths, wanted):
    def common(path):
        pairs = zip(path.split("/")[::-1], wanted.split("/")[::-1], strict=False)
        return [*(a == b for a, b in pairs), False].index(False)

    longest = max(map(common, paths), default=0)
    best = [at for at, path in enumerate(paths) if common(path) == longest > 0]
    fit = PathEndings(paths).find(wanted)
    assert (fit.position, fit.length) == (best[0] if len(best) == 1 else None, longest)
    assert fit.is_whole == (paths.count(wanted) == 1)
