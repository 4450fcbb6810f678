import numpy as np
import pytest

from sgg_d2 import InputError
from sgg_d2.data.annotations import Annotations, make_record
from sgg_d2.data.counting import count_label_pairs, count_triplets
from sgg_d2.data.word_vectors import read_word_vectors
from sgg_d2.structures import Vocabulary


def data(*scenes):
    records = [make_record("x", 0, (99, 99), *scene, exif=True) for scene in scenes]
    return Annotations(records, Vocabulary(("a", "b"), ("on", "near")))


# The first two boxes overlap, the second only touches the third, and the fourth is far away.
BOXES = [[0, 0, 10, 10], [5, 5, 20, 20], [20, 5, 30, 20], [50, 50, 60, 60]]
SCENE = (BOXES, [0, 1, 1, 0], [[0, 1, 0], [0, 1, 0], [1, 2, 1], [3, 1, 1]])


def test_overlapping_pairs_are_counted_as_published():
    counts = count_label_pairs(data(SCENE), overlap_only=True)
    assert counts[:2, :2].tolist() == [[[0, 0, 1], [2, 0, 2]], [[0, 0, 2], [0, 1, 1]]]
    assert counts[2, 2].tolist() == [0, 0, 1]


def test_an_image_without_overlap_offers_all_pairs_or_nothing():
    touching = (BOXES[1:3], [0, 1], [[0, 1, 0]])
    apart = ([BOXES[0], BOXES[3]], [0, 1], [[0, 1, 1]])
    counts = count_label_pairs(data(touching, apart), overlap_only=True)
    assert (counts[0, 1].tolist(), counts[1, 0].tolist()) == ([1, 0, 2], [0, 0, 2])


def test_all_pairs_with_only_the_unannotated_as_background():
    counts = count_label_pairs(data(SCENE), overlap_only=False, annotated_are_background=False)
    assert counts[:2, :2].tolist() == [[[0, 0, 3], [2, 1, 3]], [[0, 0, 5], [0, 1, 2]]]


def test_triplet_counts():
    counts = count_triplets(data(SCENE).records)
    assert counts.per_predicate(3).tolist() == [2, 2, 0]
    assert counts.unseen(np.array([[0, 0, 1], [1, 0, 0]])).tolist() == [[1, 0, 0]]


def test_word_vectors_fall_back_on_the_longest_word(tmp_path):
    path = tmp_path / "glove.txt"
    path.write_text("cat 1 2\n\ntraffic 3 4\nlight 5 6\n")
    vectors = read_word_vectors(path, ["Cat", "traffic light", "zzz"], width=2)
    assert {name: v.tolist() for name, v in vectors.items()} == {
        "Cat": [1, 2],
        "traffic light": [3, 4],
    }
    with pytest.raises(InputError, match=r"line 1: 'cat' has 2 values, but .*EMBEDDING_DIM is 3"):
        read_word_vectors(path, ["cat"], width=3)
