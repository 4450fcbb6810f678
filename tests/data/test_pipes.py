"""JSONL from a named pipe, which can be read only once."""

import json
import os
from contextlib import contextmanager, suppress
from threading import Event, Thread

import pytest

from sgg_d2.batch.inputs import list_requests
from sgg_d2.cli import main
from sgg_d2.data.formats.jsonl import read_graphs
from tests.support import write_image, write_lines


def record(file_name):
    objects = [{"label": "cat", "box": [5, 2, 20, 12]}, {"label": "mat", "box": [0, 9, 40, 30]}]
    relations = [{"subject": 0, "predicate": "on", "object": 1}]
    return {"file_name": file_name, "objects": objects, "relations": relations}


@contextmanager
def piped(path, records, encoding="utf-8"):
    """Sends the records once. A reader that opens the pipe again finds it empty."""
    os.mkfifo(path)
    is_done = Event()

    def send():
        with suppress(BrokenPipeError):
            path.write_bytes("".join(json.dumps(x) + "\n" for x in records).encode(encoding))
        while not is_done.wait(0.05):
            with suppress(OSError):  # Nobody is reading.
                os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))

    Thread(target=send, daemon=True).start()
    try:
        yield path
    finally:
        is_done.set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("count", [2, 500])
def test_every_record_is_read(tmp_path, encoding, count):
    records = [record(str(tmp_path / f"{number}.png")) for number in range(count)]
    with piped(tmp_path / "graphs.jsonl", records, encoding) as pipe:
        assert [graph.to_dict() for _, graph in read_graphs(pipe)] == records


@pytest.mark.parametrize("name", ["graphs.jsonl", "graphs.json", "graphs.txt", "graphs"])
def test_check_takes_a_pipe_of_any_name_for_jsonl(tmp_path, capsys, name):
    with piped(tmp_path / name, [record("a.png"), record("b.png")]) as pipe:
        assert main(["data", "check", str(pipe), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report[key] for key in ("format", "images", "relations")] == ["JSONL", 2, 2]


@pytest.mark.parametrize("name", ["boxes.jsonl", "boxes.json"])
def test_boxes_may_come_from_a_pipe(tmp_path, name):
    image = write_image(tmp_path / "a.png")
    with piped(tmp_path / name, [record("a.png")]) as pipe:
        assert [request.path for request in list_requests([], pipe)] == [image]


@pytest.mark.parametrize(
    ("names", "status"),
    [(["val/a.png"], 0), (["/other/a.png", "val/a.png"], 0), (["val/a.png", "val/a.png"], 1)],
    ids=["one pass", "a better match comes later", "a repeated image"],
)
def test_score_says_of_a_pipe_what_it_says_of_a_file(tmp_path, capsys, names, status):
    truth = write_lines(tmp_path / "truth.jsonl", [record("val/a.png")])
    records = list(map(record, names))
    path = write_lines(tmp_path / "graphs.jsonl", records)
    command = ["score", "--task", "sgdet", "--ground-truth", str(truth), "--predictions", str(path)]
    assert main(command) == status
    from_file = capsys.readouterr()
    path.unlink()
    with piped(path, records):
        assert main(command) == status
    assert capsys.readouterr() == from_file
