import numpy as np
import pytest
import torch

from sgg_d2.data import Annotations
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.graphs import PredictedGraphs
from sgg_d2.topic.retrieval import RetrievalEvaluator, rank_figures, rank_of_source
from tests.support import write_lines


def test_ties_go_by_position_and_the_median_is_rounded_down():
    assert [rank_of_source(np.array([0.5, 0.9, 0.5]), i) for i in range(3)] == [2, 1, 3]
    assert rank_figures([1, 2, 7, 30]) == {"R@1": 25, "R@5": 50, "R@10": 75, "median-rank": 4}


def search(tmp_path, **options):
    """Image i holds the number i, and a text scores how often it names that number."""
    sentences = [["1", "0", "0"], ["1", "1", "2"], []]
    records = [
        {"file_name": str(tmp_path / f"{i}.png"), "image_id": i, "captions": [str(i)]}
        for i in range(3)
    ]
    graphs = [
        {
            "file_name": record["file_name"],
            "objects": [{"box": [0, 0, 1, 1]}] * 2,
            "relations": [
                {"subject": 0, "predicate": "x", "object": 1, "sentence": x} for x in texts
            ],
        }
        for record, texts in zip(records, sentences, strict=True)
    ]
    galleries = []

    def score(texts, regions):
        galleries.append([int(region) for region in regions])
        counts = [[text.count(str(i)) for i in galleries[-1]] for text in texts]
        return torch.tensor(counts, dtype=torch.float32)

    predicted = PredictedGraphs([write_lines(tmp_path / "graphs.jsonl", graphs)])
    evaluator = RetrievalEvaluator(
        Annotations(records, Vocabulary((), ())), score, predicted, **options
    )
    evaluator.process(records, [{"regions": torch.tensor([[i]])} for i in range(3)])
    return evaluator.evaluate(), galleries


def test_each_strategy_makes_its_own_queries(tmp_path):
    results, _ = search(tmp_path)
    assert {name.removeprefix("retrieval-"): x["R@1"] for name, x in results.items()} == {
        "captions": 100,
        "top-1": 50,
        "top-5": pytest.approx(100 * 4 / 6),
        "top-5-joined": 100,
        "top-5-mean": 100,
    }


def test_all_systems_get_the_same_random_galleries(tmp_path):
    _, galleries = search(tmp_path, gallery_size=2, num_draws=4)
    assert galleries == galleries[:4] * 5 == search(tmp_path, gallery_size=2, num_draws=4)[1]
    assert {len(gallery) for gallery in galleries} == {2}
    assert len(set(map(tuple, galleries))) > 1
