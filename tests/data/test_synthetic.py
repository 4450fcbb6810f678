import subprocess
import sys
from collections import Counter, defaultdict
from itertools import permutations
from random import Random

import numpy as np
import pytest
from PIL import Image

from sgg_d2.data import read_annotations
from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.data.synthetic import CLASSES, LABEL_FREQUENCIES, write_world
from sgg_d2.data.synthetic.dataset import render, thin_labels
from sgg_d2.data.synthetic.scene import Scene
from sgg_d2.data.synthetic.world import GROUND_LINES, sample_scene

PRECISE = {
    "has": {"wearing", "holding"},
    "on": {"riding", "standing on"},
    "above": {"flying over"},
    "near": {"under", "kicking", "behind"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    write_world(folder, {"train": 200, "val": 5, "test": 300})
    return folder


@pytest.fixture(scope="module")
def complete(folder):
    return read(folder / "test.jsonl")


@pytest.fixture(scope="module")
def scenes():
    random = Random(0)
    return [sample_scene(random) for _ in range(150)]


def read(path):
    return [graph for _, graph in read_graphs(path)]


def count_predicates(graphs):
    return Counter(each.predicate for graph in graphs for each in graph.relations)


def ordered_pairs(graphs):
    """Every subject and object, with the predicates that are labelled between them."""
    for graph in graphs:
        predicates = defaultdict(set)
        for each in graph.relations:
            predicates[each.subject, each.object].add(each.predicate)
        for first, second in permutations(range(len(graph.objects)), 2):
            yield graph.objects[first], graph.objects[second], predicates[first, second]


def gap(a, b):
    return max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3])


def is_grounded(box):
    return box[3] in GROUND_LINES


def is_centered_over(a, b):
    return b[0] < (a[0] + a[2]) / 2 < b[2] and a[1] < b[1]


def pixels(*things):
    return np.asarray(render(Scene(list(things))).convert("RGB"))


def silhouette(thing):
    return (pixels(thing) != pixels()).any(axis=2)


def test_splits_are_readable_data_sets(folder, complete):
    assert [len(read(folder / f"{split}.jsonl")) for split in ("train", "val")] == [200, 5]
    assert len(list((folder / "images").iterdir())) == 505
    assert {item.label for graph in complete for item in graph.objects} == set(CLASSES)
    assert set(count_predicates(complete)) == set(LABEL_FREQUENCIES)
    assert len(read_annotations(folder / "val.jsonl").records) == 5
    with Image.open(complete[0].file_name) as image:
        assert image.size == (complete[0].width, complete[0].height) == (320, 256)


@pytest.mark.parametrize("split", ["train", "test"])
def test_scenes_have_8_to_12_objects(folder, split):
    counts = {len(graph.objects) for graph in read(folder / f"{split}.jsonl")}
    assert counts == {8, 9, 10, 11, 12}


def test_a_split_depends_only_on_its_name_and_the_seed(folder, tmp_path):
    write_world(tmp_path / "same", {"val": 5})
    write_world(tmp_path / "other", {"val": 5}, seed=1)
    for name in ("val.jsonl", "images/val_00004.png"):
        assert (tmp_path / "same" / name).read_bytes() == (folder / name).read_bytes()
        assert (tmp_path / "other" / name).read_bytes() != (folder / name).read_bytes()
    assert read(folder / "val.jsonl")[0].objects != read(folder / "test.jsonl")[0].objects


def test_thinning_follows_the_label_frequencies(complete):
    random, graphs = Random(0), complete * 30
    true = count_predicates(graphs)
    kept = count_predicates(thin_labels(graph, random) for graph in graphs)
    rates = {predicate: kept[predicate] / true[predicate] for predicate in true}
    assert rates == pytest.approx(LABEL_FREQUENCIES, abs=0.03)


def test_the_training_split_is_thinned(folder):
    graphs = read(folder / "train.jsonl")
    labelled = ["near" in found for a, b, found in ordered_pairs(graphs) if is_near(a.box, b.box)]
    assert np.mean(labelled) == pytest.approx(LABEL_FREQUENCIES["near"], abs=0.05)


@pytest.mark.parametrize("vague", PRECISE)
def test_precise_implies_vague_but_not_the_reverse(complete, vague):
    found = [predicates for _, _, predicates in ordered_pairs(complete)]
    assert all(vague in predicates for predicates in found if predicates & PRECISE[vague])
    assert {vague} in found


def is_near(a, b):
    return is_grounded(a) and is_grounded(b) and gap(a, b) <= 8


def test_labels_agree_with_the_geometry(complete):
    for first, second, found in ordered_pairs(complete):
        a, b = first.box, second.box
        is_over = is_centered_over(a, b) and not is_grounded(a)
        is_support = second.label in ("table", "box", "horse")
        is_owner = first.label in ("person", "tree") and is_grounded(a)
        assert ("near" in found) == is_near(a, b)
        assert ("on" in found) == (is_over and is_support and gap(a, b) <= 0)
        assert ("above" in found) == (is_over and 8 < gap(a, b) < 24)
        assert ("has" in found) == (is_owner and not is_grounded(b) and gap(a, b) < 0)


def test_unrelated_things_are_far_apart(scenes):
    pairs = [pair for scene in scenes for pair in scene.unrelated_pairs()]
    assert min(gap(one.box, other.box) for one, other in pairs) >= 16


def test_labels_alone_do_not_tell_the_predicate(complete):
    outcomes = defaultdict(set)
    for first, second, found in ordered_pairs(complete):
        outcomes[first.label, second.label] |= found or {None}
    assert outcomes["person", "horse"] >= {"riding", "standing on", "behind", "near", None}
    assert outcomes["person", "hat"] >= {"wearing", "holding", "near", None}
    assert outcomes["ball", "table"] >= {"on", "above", "under", "near", None}


def test_boxes_are_tight_and_inside_the_canvas(scenes):
    for thing in (thing for scene in scenes[:25] for thing in scene.things):
        assert Image.fromarray(silhouette(thing)).getbbox() == thing.box
    for thing in (thing for scene in scenes for thing in scene.things):
        assert 0 <= thing.left <= thing.right - 22 <= 320 - 22
        assert 0 <= thing.top <= thing.bottom - 22 <= 256 - 22


def test_what_is_behind_is_partly_hidden(scenes):
    for scene in scenes:
        for hidden, predicate, front in scene.relations:
            if predicate == "behind":
                covered = silhouette(front)[silhouette(hidden)].mean()
                assert 0.05 < covered < 0.4
                assert scene.things.index(hidden) < scene.things.index(front)


def test_drawing_needs_no_torch():
    code = "import sys, sgg_d2.data.synthetic; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
