from sgg_d2.cli import main
from tests.support import write_lines


def predict(output, *arguments):
    return main(["topic", "predict", *map(str, [*arguments, "--output", output])])


def test_shards_have_a_whole_runs_graphs_and_drawings(topic_world, topic_weights, tmp_path):
    options = ["--weights", topic_weights("importance"), "--boxes", topic_world / "test.jsonl"]
    whole, parts = tmp_path / "whole", [tmp_path / "0", tmp_path / "1"]
    assert predict(whole, *options, "--top-k", 3) == 0
    for part in parts:
        shard = ("--shard", f"{part.name}/2", "--gallery-size", 1)
        assert predict(part, *options, "--top-k", 3, *shard) == 0
        (drawing,) = (part / "pictures").iterdir()
        assert drawing.read_bytes() == (whole / "pictures" / drawing.name).read_bytes()
    joined = b"".join((part / "graphs.jsonl").read_bytes() for part in parts)
    assert joined == (whole / "graphs.jsonl").read_bytes()


def test_an_empty_shard_needs_no_caption(tmp_path):
    record = {"file_name": "a.png", "objects": [], "captions": ["a cat"]}
    file = write_lines(tmp_path / "a.jsonl", [record])
    assert predict(tmp_path / "out", "--boxes", file, "--captions", file, "--shard", "1/2") == 0
    assert (tmp_path / "out" / "graphs.jsonl").read_bytes() == b""
