import csv

import pytest

from sgg_d2.cli import main
from tests.audit.scenes import as_json, command, exchange, scenes, write_splits
from tests.support import read_lines, write_image, write_lines

HEADER = "file_name,predicate,fix,new_predicate,split,record,relation,subject,object"


def with_own_keys(records):
    for record in records:
        record |= {"camera": "front", "width": 640, "height": 640}
        record["objects"][0]["track_id"] = 4
        record["relations"][0]["by"] = "Ann"
    return records


def assert_same_but_for_paths(copy, original):
    for split in ("train.jsonl", "test.jsonl"):
        for ours, theirs in zip(
            read_lines(copy / split), read_lines(original / split), strict=True
        ):
            assert ours == theirs | {"file_name": f"../data/{theirs['file_name']}"}


def test_only_the_runs_are_exchanged_back(tmp_path, capsys):
    records = with_own_keys(scenes())
    exchange(records[150:152])
    expected = write_splits(tmp_path / "expected", records)
    wrong = exchange(records[50:70])
    data, copy = write_splits(tmp_path / "data", records), tmp_path / "copy"
    write_image(data / "0.jpg", 640, 640)
    result = as_json(capsys, data, "--corrected", copy)
    assert_same_but_for_paths(copy, expected)
    assert (copy / read_lines(copy / "test.jsonl")[0]["file_name"]).is_file()
    assert sum(change["count"] for change in result["changes"]) == len(wrong)
    assert len((copy / "changes.txt").read_text().splitlines()) == len(wrong)


def test_a_copy_keeps_the_url_of_an_image(tmp_path):
    record = scenes()[0] | {"file_name": "https://example.org/a/0.jpg"}
    data, copy = write_lines(tmp_path / "train.jsonl", [record]), tmp_path / "copy"
    assert command(data, "--corrected", copy) == 0
    assert main(["data", "convert", str(data), "--output", str(copy / "converted.jsonl")]) == 0
    assert [read_lines(file) for file in copy.glob("*.jsonl")] == [[record]] * 2


def test_the_table_of_a_report_is_applied_without_its_deleted_rows(tmp_path, capsys):
    records, right = scenes(), scenes()
    exchange(records[::20])
    for record in (*records, *right):  # A spreadsheet would run these.
        record["file_name"] = "=" + record["file_name"]
    data = write_splits(tmp_path / "data", records)
    assert command(data, "--report", tmp_path) == 0
    with open(tmp_path / "suspects.csv", encoding="utf-8-sig") as file:
        header, first, *_ = csv.reader(file)
    assert first[0].startswith("'=")
    with open(tmp_path / "kept.csv", "w", encoding="utf-16") as file:
        csv.writer(file, delimiter=";").writerows([header, first])
    assert command(data, "--reviewed", tmp_path / "kept.csv", "--corrected", tmp_path / "copy") == 0
    assert "with 1 relation changed" in capsys.readouterr().out
    number, position = int(first[0][2:-4]), int(first[header.index("relation")])
    records[number]["relations"][position] = right[number]["relations"][position]
    assert_same_but_for_paths(tmp_path / "copy", write_splits(tmp_path / "expected", records))


@pytest.fixture
def review(tmp_path):
    """Applies rows to a set whose image 0.jpg has the relations 0 on 1, 2 on 3 and 4 on 5."""
    records = scenes(4)
    records[0]["relations"] = [
        {"subject": x, "predicate": "on", "object": x + 1} for x in (0, 2, 4)
    ]
    data = write_splits(tmp_path / "data", records)

    def review(*rows, header=HEADER, output="copy"):
        (tmp_path / "kept.csv").write_text("\n".join([header, *rows]))
        return command(data, "--reviewed", tmp_path / "kept.csv", "--corrected", tmp_path / output)

    return review


def test_a_relation_can_be_removed_reversed_or_renamed(review, tmp_path):
    rows = [
        "remove,,test,0,0,0,1",
        "Reverse,,test,0,1,2,3",
        "rename,in,test,0,2,4,5",
        ",,test,0,0,0,1",
    ]
    assert review(*(f"0.jpg,on,{row}" for row in rows)) == 0
    assert read_lines(tmp_path / "copy" / "test.jsonl")[0]["relations"] == [
        {"subject": 3, "predicate": "on", "object": 2},
        {"subject": 4, "predicate": "in", "object": 5},
    ]
    last = (tmp_path / "copy" / "changes.txt").read_text().splitlines()[-1]
    assert last.endswith("test.jsonl, line 1, relation 2 (0.jpg): 4 'on' 5 renamed to 'in'")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.jpg,under,remove,,test,0,1,2,3", "is not 2 'under' 3 of 0.jpg"),
        ("1.jpg,on,remove,,test,0,1,2,3", "is not 2 'on' 3 of 1.jpg"),
        ("0.jpg,on,remove,,test,0,9,2,3", "relation 9 of record 0"),
        ("0.jpg,on,remove,,val,0,1,2,3", "the split 'val'"),
        ("0.jpg,on,remove,,test,x,1,2,3", "'record'"),
        ("0.jpg,on,flip,,test,0,1,2,3", "unknown fix 'flip'"),
        ("0.jpg,on,rename,,test,0,1,2,3", "'new_predicate' must be filled in"),
        ("0.jpg,on,reverse,,test,0,0,0,1", "another fix"),
    ],
)
def test_a_row_that_does_not_fit_stops_the_copy(review, tmp_path, capsys, row, message):
    assert review("0.jpg,on,remove,,test,0,0,0,1", row) == 1
    error = capsys.readouterr().err
    assert "kept.csv, line 3" in error
    assert message in error
    assert not (tmp_path / "copy").exists()


def test_another_table_is_refused(review, capsys):
    assert review("a,b", header="name,size") == 1
    assert "is not a table of suspects" in capsys.readouterr().err


def test_the_copy_replaces_neither_the_set_nor_a_stranger(review, tmp_path, capsys):
    before = (tmp_path / "data" / "test.jsonl").read_bytes()
    (tmp_path / "train.jsonl").write_text("mine")
    for output, message in (
        ("data", "is an input"),
        (".", "not written by"),
        ("a.jsonl", "folder"),
    ):
        assert review("0.jpg,on,remove,,test,0,0,0,1", output=output) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "data" / "test.jsonl").read_bytes() == before
    assert (tmp_path / "train.jsonl").read_text() == "mine"
