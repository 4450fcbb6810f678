import pytest

from sgg_d2.cli import main
from tests.support import read_lines, write_lines

THINGS = [("cup", 0.1), ("toaster", 0.9), ("man", 0.9), ("horse", 0.8), ("qzxv", 0.9), ("hat", 0.7)]


@pytest.mark.parametrize("more", [(), ("--top-k", "all", "--predicates-per-pair", "2")])
def test_keys_stay_with_their_objects_and_pairs_when_boxes_are_dropped(tmp_path, more):
    objects = [
        {"label": label, "score": score, "box": [9 * at, 5, 60 + 9 * at, 50], "track_id": at}
        for at, (label, score) in enumerate(THINGS)
    ]
    pairs = [(0, 2, "lost"), (5, 2, "worn"), (2, 3, "ridden"), (2, 3, "again"), (1, 3, "lost")]
    relations = [{"subject": a, "object": b, "note": note} for a, b, note in pairs]
    record = {"file_name": "a.png", "camera": {"id": 7}, "objects": objects}
    record["relations"] = [*relations, {"subject": 3, "object": 5}]
    (tmp_path / "map.json").write_text('{"toaster": null}')
    options = ["--boxes", write_lines(tmp_path / "b.jsonl", [record]), "--given-pairs", *more]
    options += ["--min-box-score", 0.5, "--label-map", tmp_path / "map.json"]
    options += ["--drop-unknown-labels", "--no-pictures", "--output", tmp_path / "out"]
    assert main(["predict", *map(str, options)]) == 0

    (graph,) = read_lines(tmp_path / "out" / "graphs.jsonl")
    assert graph["camera"] == {"id": 7}
    found = [(x["label"], x["track_id"]) for x in graph["objects"]]
    assert found == [("man", 2), ("horse", 3), ("hat", 5)]
    notes = {(x["subject"], x["object"], x.get("note")) for x in graph["relations"]}
    assert notes == {(2, 0, "worn"), (0, 1, "ridden"), (1, 2, None)}
