import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sgg_d2.errors import InputError
from sgg_d2.utils.ownership import LEDGER, OwnedFolder, begins_like, output_file

FORMS = {"table.txt": begins_like("Our table")}


def write_table(path, text="Our table", inputs=()):
    with OwnedFolder(path, FORMS, inputs).held(FORMS) as folder:
        folder.write("table.txt", text)


@pytest.mark.parametrize("kind", ["file", "folder", "link", "broken link"])
def test_what_is_in_the_way_is_refused_and_nothing_changes(tmp_path, kind):
    out = tmp_path / "out"
    out.mkdir()
    write_table(tmp_path / "other")
    {
        "file": lambda path: path.write_text("mine"),
        "folder": lambda path: path.mkdir(),
        "link": lambda path: path.symlink_to(tmp_path / "other" / "table.txt"),
        "broken link": lambda path: path.symlink_to(tmp_path / "nowhere"),
    }[kind](out / "table.txt")
    with pytest.raises(InputError, match=r"out/table.txt: not written by sgg-d2"):
        write_table(out)
    assert os.listdir(out) == ["table.txt"]


@pytest.mark.parametrize("ledger", [None, "", "[1]", "{"])
def test_without_a_readable_ledger_a_file_goes_by_its_form(tmp_path, ledger):
    (tmp_path / "table.txt").write_text("Our table, as released")
    if ledger is not None:
        (tmp_path / LEDGER).write_text(ledger)
    write_table(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("table.txt")] == ["Our table"]


def test_a_look_alike_that_came_later_is_not_ours(tmp_path):
    with OwnedFolder(tmp_path, FORMS).held() as folder:
        folder.write("other.txt", "")
        (tmp_path / "table.txt").write_text("Our table, corrected and copied here")
        folder.remove(FORMS)
    with pytest.raises(InputError, match="not written by sgg-d2"):
        write_table(tmp_path)


def test_a_moved_folder_stays_ours_and_each_edit_is_kept(tmp_path):
    write_table(tmp_path / "first", "of no form")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    write_table(moved)
    for edit in ("one", "two"):
        (moved / "table.txt").write_text(edit)
        write_table(moved)
    found = {x.parent.name: x.read_text() for x in moved.rglob("table.txt")}
    assert found == {"moved": "Our table", "earlier_run_1": "one", "earlier_run_2": "two"}


@pytest.mark.parametrize("name", ["hard", "soft", "out/../out/table.txt", "~/hard", "hard:test"])
def test_an_input_is_known_by_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    write_table("out")
    os.link("out/table.txt", "hard")
    os.symlink("out/table.txt", "soft")
    with pytest.raises(InputError, match="is an input"):
        write_table("out", inputs=[None, "hf://a/b", "\0", name])
    with pytest.raises(InputError, match="is an input"):
        output_file("~/out/table.txt", [name])
    assert output_file("~/out/table.txt", ["out"]) == tmp_path / "out" / "table.txt"


def test_only_the_steps_of_a_run_share_its_folder(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with OwnedFolder(tmp_path / "out").held(has_steps=True):
        write_table(tmp_path / "link")
        with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="another run"):
            pool.submit(write_table, tmp_path / "link").result()
        with OwnedFolder(tmp_path / "out").held(), pytest.raises(InputError, match="another run"):
            write_table(tmp_path / "link")
    write_table(tmp_path / "link")


def test_the_lock_file_of_another_program_is_not_emptied(tmp_path):
    (tmp_path / ".lock").write_text("4711")
    with OwnedFolder(tmp_path).held(), pytest.raises(InputError, match="another run"):
        write_table(tmp_path)
    assert (tmp_path / ".lock").read_text() == "4711"


def test_a_killed_run_blocks_nothing(tmp_path):
    program = """if True:
        import os, sys
        from sgg_d2.utils.ownership import OwnedFolder
        with OwnedFolder(sys.argv[1]).held() as folder:
            folder.make_room(["table.txt"])
            (folder.path / "table.txt").write_text("Our table, cut sh")
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == -signal.SIGKILL
    write_table(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("table.txt")] == ["Our table"]
