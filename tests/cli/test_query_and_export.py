import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import sgg_d2
from sgg_d2.cli import main
from tests.support import write_lines

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"


def record(file_name, labels, *relations, **keys):
    objects = [{"label": label, "box": [0, 0, 9, 9]} for label in labels]
    names = ("subject", "predicate", "object", "score")
    relations = [dict(zip(names, relation, strict=False)) for relation in relations]
    return {"file_name": file_name, "objects": objects, "relations": relations, **keys}


RECORDS = [
    record(
        "a  b.jpg", ["cup", "box", "box"], (0, "on", 1, 0.3), (1, "near", 0, 1), (0, "on", 2, 0.8)
    ),
    record("c.jpg", ["coffee cup", "street"], (0, "parked on", 1), camera={"number": 2}),
    *(record("v.mp4", ["pen", "box"], (0, "on", 1, 0.5), frame=frame) for frame in (0, 30)),
]
RECORDS[3]["objects"][0]["id"] = 7


@pytest.fixture
def graphs(tmp_path):
    return write_lines(tmp_path / "graphs.jsonl", RECORDS)


@pytest.fixture
def query(graphs, capsys):
    def query(*arguments, status=0):
        assert main(["query", str(graphs), *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return out.splitlines(), err

    return query


def test_graphs_are_read_back_as_they_were_written(graphs):
    nameless = {"objects": [{"box": [0, 0, 1, 1], "mask": [[1, 2]]}], "relations": []}
    write_lines(graphs, [*RECORDS, nameless])
    for path in (graphs, str(graphs.parent)):
        assert [graph.to_dict() for graph in sgg_d2.read_graphs(path)] == [*RECORDS, nameless]
    with pytest.raises(sgg_d2.InputError, match=r"absent\.jsonl: there is no such file"):
        sgg_d2.read_graphs(graphs.with_name("absent.jsonl"))


def test_query(query):
    assert query("* on box") == (
        [
            *("a  b.jpg\tcup on box 2\t0.800", "a  b.jpg\tcup on box 1\t0.300"),
            *("v.mp4, frame 0\tpen on box\t0.500", "v.mp4, frame 30\tpen #7 on box\t0.500"),
        ],
        "Found 4 relations in 3 of 4 graphs.\n",
    )
    assert query("Coffee cup parked on *")[0] == ["c.jpg\tcoffee cup parked on street"]
    assert query("* on box", "--files")[0] == ["a  b.jpg", "v.mp4"]
    assert query("* on box", "--count", "--min-score", 0.5)[0] == ["3"]
    assert query("* on box", "--count", "--files")[0] == ["2"]


def test_records_keep_the_users_keys_and_only_the_relations_that_fit(query, tmp_path):
    assert list(map(json.loads, query("* * street", "--json")[0])) == [RECORDS[1]]
    shard = write_lines(tmp_path / "shard.jsonl", RECORDS[:1])
    found = list(map(json.loads, query(shard, "box near *", "--json")[0]))
    assert found == [RECORDS[0] | {"relations": RECORDS[0]["relations"][1:2]}] * 2


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("cofee cup parked on *", "unknown label 'cofee cup'; choose from 'box', 'coffee cup'"),
        ("* parkd on street", "unknown predicate 'parkd on'; choose from 'near', 'on'"),
        ("street near pen", None),
    ],
)
def test_no_match_is_no_mistake(query, pattern, hint):
    lines, log = query(pattern)
    assert (lines, log.splitlines()[0]) == ([], "Found no relations in 4 graphs.")
    assert hint in log if hint else "warning" not in log


def test_mistakes(query, graphs):
    assert "put it last and in quotes" in query("on box", status=1)[1]
    assert "--min-score must be a finite" in query("* * *", "--min-score", "nan", status=1)[1]
    assert "is named twice" in query(graphs.parent, "* * *", status=1)[1]
    write_lines(graphs, [RECORDS[1], record("x.jpg", [], (0, "on", 1))])
    lines, log = query("* * *", status=1)
    assert len(lines) == 1
    assert log.startswith(f"error: {graphs}, line 2: relation 0: 'subject' is 0")


def test_a_pipe_is_exported_and_asked_without_torch(graphs, tmp_path):
    script = """
import sys
import sgg_d2
from sgg_d2.cli import main
assert main(["export", "-", "--to", "tables", "graphml", "text", "--output", "out"]) == 0
assert main(["query", ".", "* on box", "--count"]) == 0
assert next(sgg_d2.read_graphs(".")).find("cup")
assert not {"torch", "detectron2"} & set(sys.modules)
"""
    options = {"input": graphs.read_text(), "text": True, "capture_output": True, "cwd": tmp_path}
    done = subprocess.run([sys.executable, "-c", script], **options)
    assert done.stdout.endswith("graphs.graphml, prompts.txt to out\n4\n"), done.stderr
    assert (tmp_path / "out" / "prompts.txt").read_text().count("\nRelations: ") == 4
    assert (tmp_path / "out" / "graphs.graphml").read_text().count("<edge ") == 6


def export(graphs, folder, *names):
    return main(["export", str(graphs), "--to", *names, "--output", str(folder)])


def test_an_export_replaces_only_its_own_files(graphs, tmp_path, capsys):
    (mine := tmp_path / "objects.csv").write_text("mine")
    assert export(graphs, tmp_path, "text", "tables") == 1
    assert "objects.csv: not written by sgg-d2" in capsys.readouterr().err
    assert (mine.read_text(), (tmp_path / "prompts.txt").exists()) == ("mine", False)
    mine.unlink()
    assert [export(graphs, tmp_path, "tables", "csv") for _ in range(2)] == [0, 0]
    before = mine.read_text()
    graphs.write_text(graphs.read_text() + "{")
    assert (export(graphs, tmp_path, "tables"), mine.read_text()) == (1, before)


@pytest.mark.parametrize(
    ("name", "message"), [("table", "'tables'"), ("custom-prediction", "use predict --export")]
)
def test_exports_that_cannot_be_made(graphs, tmp_path, name, message, capsys):
    assert export(graphs, tmp_path / "out", name) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_predict_writes_the_same_exports_and_later_removes_them(tmp_path):
    run, again = tmp_path / "run", tmp_path / "again"
    predict = ["predict", "--weights", str(STORED / "model.pth"), str(STORED / "scene.png")]
    predict += ["--no-pictures", "--output", str(run)]
    assert main([*predict, "--export=tables", "--export=graphml", "--export=text"]) == 0
    assert export(run, again, "tables", "graphml", "text") == 0
    files = sorted(path.name for path in again.glob("[!.]*"))
    assert [(run / x).read_text() for x in files] == [(again / x).read_text() for x in files]
    rows = csv.DictReader((run / "relations.csv").read_text().splitlines())
    triplets = [(row["subject"], row["predicate"], row["object"]) for row in rows]
    assert triplets == next(sgg_d2.read_graphs(run)).triplets() != []
    assert export(run, run, "dot") == 0
    assert main(predict) == 0
    assert sorted(path.name for path in run.glob("[!.]*")) == ["graphs.jsonl", "run.json"]
