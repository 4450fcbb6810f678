"""The commands that write data sets refuse the files of the user before any work."""

import pytest

from sgg_d2.cli import main
from sgg_d2.data.synthetic import write_world
from sgg_d2.topic.demo.world import write_topic_world
from sgg_d2.utils.ownership import LEDGER


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("demo", "data/train.jsonl"),
        ("demo", "data/images/test_00007.png"),
        ("demo", "label_frequencies.png"),
        ("demo", "gallery.html"),
        ("demo", "results.json"),
        ("topic demo", "data/train_triplets.jsonl"),
        ("topic demo", "graphs.jsonl"),
        ("topic tables", "tables.md"),
    ],
)
def test_a_file_of_the_user_is_refused_by_name(tmp_path, monkeypatch, capsys, command, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    file, text = tmp_path / "mine" / name, '{"file_name": "images/a.png", "objects": []}\n'
    file.parent.mkdir(parents=True)
    file.write_text(text)
    assert main([*command.split(), "--output=~/mine"]) == 1
    assert f"{name}: not written by sgg-d2" in capsys.readouterr().err
    assert file.read_text() == text
    assert not list(tmp_path.rglob("train_00000.png"))


@pytest.mark.parametrize("write", [write_world, write_topic_world])
def test_a_world_without_a_ledger_is_drawn_over(tmp_path, write):
    write(tmp_path, {"train": 3, "test": 1}, seed=0)
    first = (tmp_path / "train.jsonl").read_text()
    (tmp_path / LEDGER).unlink()
    write(tmp_path, {"train": 4, "test": 1}, seed=1)
    assert not (tmp_path / "train.jsonl").read_text().startswith(first)
    assert not (tmp_path / "earlier_run_1").exists()


def test_a_built_data_set_replaces_only_its_own_splits(world, tmp_path, capsys):
    options = ["--output", str(tmp_path), "--parser", "nouns", "--no-wordnet"]
    for _ in range(2):
        assert main(["topic", "build-data", str(world / "val.jsonl"), *options]) == 0
        assert capsys.readouterr().err.endswith(f"The data set is in {tmp_path}\n")
        (tmp_path / LEDGER).unlink()
    (tmp_path / "val.jsonl").write_bytes((world / "val.jsonl").read_bytes())
    assert main(["topic", "build-data", str(world / "val.jsonl"), *options]) == 1
    assert "val.jsonl: not written by sgg-d2" in capsys.readouterr().err
