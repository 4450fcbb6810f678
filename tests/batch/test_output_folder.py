"""`predict` replaces what it wrote and nothing else."""

import json
import os

import pytest

from sgg_d2.batch.output_folder import OutputFolder, result_files
from sgg_d2.batch.run import FolderRun
from sgg_d2.cli import main
from sgg_d2.export import EXPORTS
from sgg_d2.export.writers import open_export
from sgg_d2.utils.ownership import LEDGER
from tests.support import read_lines, write_image, write_lines

EVERY_EXPORT = [f"--export={name}" for name in ("csv", "dot", "sentences", "custom-prediction")]
OBJECTS = [{"label": "cup", "box": [9, 2, 20, 12]}, {"label": "table", "box": [0, 10, 30, 30]}]


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def predict(tmp_path, out):
    """Runs the built-in model on the boxes of one image."""
    record = {"file_name": str(write_image(tmp_path / "a.png", 32, 32)), "objects": OBJECTS}
    boxes = write_lines(tmp_path / "boxes.jsonl", [record])
    return lambda *more: main(["predict", *map(str, ["--boxes", boxes, "--output", out, *more])])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize("name", ["graphs.jsonl", "run.json", "gallery.html", "triplets.csv"])
def test_a_file_of_the_user_is_refused_by_name(predict, out, capsys, name, resume):
    (out / name).write_text('{"file_name": "mine.png"}\n')
    assert predict("--export", "csv", *resume) == 1
    assert f"{out / name}: not written by sgg-d2" in capsys.readouterr().err
    assert contents(out) == {name: b'{"file_name": "mine.png"}\n'}


def test_only_its_own_stale_exports_are_deleted(predict, out):
    assert predict(*EVERY_EXPORT) == 0
    corrected = (out / "triplets.csv").read_text().replace("cup", "mug")
    (out / "triplets.csv").write_text(corrected)
    assert predict("--no-pictures") == 0
    assert contents(out).keys() == {".lock", LEDGER, "graphs.jsonl", "run.json", "triplets.csv"}
    assert (out / "triplets.csv").read_text() == corrected


def test_corrected_graphs_are_set_aside(predict, out, capsys):
    assert predict("--no-pictures") == 0
    predicted = (out / "graphs.jsonl").read_text()
    (out / "graphs.jsonl").write_text(predicted.replace("cup", "mug"))
    assert predict("--no-pictures") == 0
    assert f"is kept in {out / 'earlier_run_1'}" in capsys.readouterr().err
    assert (out / "earlier_run_1" / "graphs.jsonl").read_text() == predicted.replace("cup", "mug")
    assert (out / "graphs.jsonl").read_text() == predicted


@pytest.mark.parametrize("resume", [[], ["--resume"]])
def test_a_folder_without_a_ledger_is_known_by_its_files(predict, out, resume):
    assert predict(*EVERY_EXPORT) == 0
    before = contents(out)
    (out / LEDGER).unlink()
    assert predict(*EVERY_EXPORT, *resume) == 0
    assert contents(out) == before
    assert not (out / "earlier_run_1").exists()


def test_graphs_are_not_resumed_without_their_settings(predict, out, capsys):
    assert predict("--no-pictures") == 0
    (out / "run.json").unlink()
    assert predict("--no-pictures", "--resume") == 1
    assert "graphs.jsonl: cannot be resumed without its run.json" in capsys.readouterr().err
    assert len(read_lines(out / "graphs.jsonl")) == 1


def test_its_input_is_kept_under_any_name(predict, out, tmp_path, capsys):
    assert predict("--no-pictures") == 0
    before = contents(out)
    os.link(out / "graphs.jsonl", tmp_path / "hard.jsonl")
    (tmp_path / "soft.jsonl").symlink_to(out / "graphs.jsonl")
    for option, name in [
        ("--boxes", "hard.jsonl"),
        ("--boxes", "soft.jsonl"),
        ("--boxes", "out/../out/graphs.jsonl"),
        ("--label-map", "out/run.json"),
        ("--weights", "out/run.json"),
    ]:
        assert predict(option, tmp_path / name) == 1
        assert "is an input, and would be overwritten" in capsys.readouterr().err
    assert contents(out) == before
    assert predict("--no-pictures", "--top-k", 0) == 0
    assert (tmp_path / "hard.jsonl").read_bytes() == before["graphs.jsonl"]


def test_a_second_run_is_kept_out(predict, out, monkeypatch, capsys):
    infer, statuses = FolderRun.infer, []

    def with_second_run(*arguments):
        statuses.append(predict())
        return infer(*arguments)

    monkeypatch.setattr(FolderRun, "infer", with_second_run)
    assert (predict("--no-pictures"), statuses) == (0, [1])
    assert f"{out}: another run is" in capsys.readouterr().err


def test_an_extension_replaces_only_its_own_export(predict, out, monkeypatch):
    def write_count(graphs, folder):
        with open_export(folder, "count.json") as file:
            json.dump(len(list(graphs)), file)

    monkeypatch.setitem(EXPORTS, "count", write_count)
    (out / "count.json").write_text("mine")
    for _ in range(2):
        assert predict("--no-pictures", "--export", "count") == 0
    assert [path.read_text() for path in sorted(out.rglob("count.json"))] == ["1", "mine"]


def test_a_tilde_is_the_home_folder(predict, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert predict("--no-pictures", "--output=~/x") == 0
    assert capsys.readouterr().out == f"Wrote 1 graph to {tmp_path}/home/x/graphs.jsonl\n"
    assert not (tmp_path / "~").exists()


def test_a_new_run_clears_its_videos_and_events_but_not_the_users(tmp_path):
    def run(files):
        folder = OutputFolder(tmp_path)
        return folder, folder.held(files, [])

    folder, held = run(result_files(events=True))
    with held:
        folder.begin({"frame_step": 1})
        (tmp_path / "events.csv").write_text("file_name,frame,event\n")
        for name in ("clip", "edited"):
            folder.video_file(name).write_bytes(b"frames")
    for name in ("edited", "mine"):
        (tmp_path / "videos" / f"{name}.mp4").write_bytes(b"the user's")
    assert [x.name for x in folder.videos.iterdir() if folder.holds_as_drawing(x)] == ["clip.mp4"]

    folder, held = run(result_files())
    with held:
        folder.begin({"frame_step": 1})
    assert sorted(x.name for x in folder.videos.iterdir()) == ["edited.mp4", "mine.mp4"]
    assert not (tmp_path / "events.csv").exists()
