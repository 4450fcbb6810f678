import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from sgg_d2.utils.files import atomic_path, write_text


def test_two_threads_that_write_in_one_folder_keep_their_contents(tmp_path):
    both_have_written = Barrier(2, timeout=30)

    def write(name):
        with atomic_path(tmp_path / name) as partial:
            partial.write_text(name)
            both_have_written.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, ["a.txt", "b.txt"]))
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"a.txt": "a.txt", "b.txt": "b.txt"}


def test_one_write_may_contain_another(tmp_path):
    with atomic_path(tmp_path / "outer.txt") as partial:
        partial.write_text("outer")
        write_text(tmp_path / "inner.txt", "inner")
    assert (tmp_path / "outer.txt").read_text() == "outer"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_a_written_file_has_the_permissions_of_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        write_text(tmp_path / "a.txt", "text")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "a.txt").stat().st_mode) == mode


def test_a_failed_write_names_the_file_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "a.txt").mkdir()
    with pytest.raises(IsADirectoryError) as caught:
        write_text(tmp_path / "a.txt", "text")
    assert caught.value.filename == str(tmp_path / "a.txt")
    assert os.listdir(tmp_path) == ["a.txt"]
