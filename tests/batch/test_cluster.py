import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sgg_d2.batch.cluster import RayWorkers, _split
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.output_folder import EarlierLines
from sgg_d2.batch.ray_session import ray_session
from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph

WEIGHTS = Path(__file__).parents[1] / "compatibility" / "version_1" / "model.pth"
needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="Ray is not installed")

# Notes who makes each graph. The first worker to reach one image waits there for its end.
EXTENSION = """
import os, pathlib, time
from sgg_d2.batch.run import FolderRun

make_graph, stuck = FolderRun.make_graph, pathlib.Path("stuck")

def noting(run, output, given, request, frame, rgb):
    with open("made", "a") as file:
        print(os.getpid(), request.path.stem, file=file)
    if request.path.stem == "train_00016" and not stuck.exists():
        stuck.symlink_to("made")
        time.sleep(600)
    return make_graph(run, output, given, request, frame, rgb)

FolderRun.make_graph = noting
"""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["a.png", "--ray-workers", "2"], "--ray-workers needs --ray"),
        (["a.png", "--ray", "--num-gpus", "2"], "use --ray-workers in place of --num-gpus"),
        (["--ray", "photos/"], "inputs go before it: photos/"),
        (["-", "--num-gpus", "2"], "cannot share standard input"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, capsys, options, message):
    assert main(["predict", *options, "--output", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err


@needs_ray
@pytest.mark.parametrize(
    ("resources", "options", "plan"),
    [
        ({"CPU": 16, "GPU": 4}, {}, ("cuda", 4, 2)),
        ({"CPU": 16, "GPU": 4}, {"device": "cpu"}, ("cpu", 8, 2)),
        ({"CPU": 64}, {}, ("cpu", 10, 2)),
        ({"CPU": 2}, {"count": 2}, ("cpu", 2, 1)),
    ],
)
def test_workers_fit_the_cluster_and_the_input(resources, options, plan):
    assert RayWorkers(None, **options)._plan(resources, num_files=10) == plan


@needs_ray
def test_a_local_run_does_not_wait_for_a_gpu_that_will_never_come():
    with pytest.raises(InputError, match="Ray has 0 GPUs, and the workers need 1"):
        RayWorkers(None, device="cuda")._plan({"CPU": 8}, num_files=10)


@needs_ray
def test_an_address_at_which_nothing_listens_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for port, reason in [(closed.getsockname()[1], "refused"), ("", "must be HOST:PORT")]:
            with pytest.raises(InputError, match=reason), ray_session(f"127.0.0.1:{port}"):
                pass


def test_a_video_is_one_task_and_each_task_gets_its_earlier_lines(tmp_path):
    frames = [("v.mp4", frame) for frame in range(3)]
    pictures = [("a.png", None), ("b.png", None), ("a.png", None), *frames, ("c.png", None)]
    earlier, requests = EarlierLines(tmp_path), []
    for line, (name, frame) in enumerate(pictures):
        earlier.add(record := SceneGraph(file_name=name, frame=frame), line)
        requests.append(Request(Path(name), name, record))
    tasks = list(_split(requests, earlier, size=2))
    assert [task.start for task in tasks] == [0, 2, 3, 6]
    lines = [[task.earlier.take(x.place, x.frame) for x in task.requests] for task in tasks]
    assert lines == [[0, 1], [2], [3, 4, 5], [6]]


@needs_ray
@pytest.mark.slow
def test_each_image_gets_one_graph_although_a_worker_is_killed(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = sorted((world / "images").glob("train_*"))
    Path("all.txt").write_text("\n".join(map(str, [*images, "absent.png"])))
    Path("noting.py").write_text(EXTENSION)
    options = ["--weights", str(WEIGHTS), "--top-k", "5", "--export", "custom-prediction"]
    options += ["--gallery-size", "2"]
    assert main(["predict", "all.txt", *options, "--output", "plain"]) == 1
    assert main(["predict", str(images[3]), *options, "--output", "ray"]) == 0

    command = [sys.executable, "-m", "sgg_d2", "predict", "all.txt", *options, "--resume"]
    command += ["--output", "ray", "--import", "noting.py", "--ray", "--ray-workers", "1"]
    # Ray's sockets need a short path.
    with TemporaryDirectory(dir="/tmp") as short, open("log", "w") as log:
        environment = os.environ | {"RAY_TMPDIR": short}
        driver = subprocess.Popen(command, stderr=log, env=environment, start_new_session=True)
        try:
            deadline = time.monotonic() + 600
            while not Path("stuck").exists():
                assert driver.poll() is None, Path("log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            killed = int(Path("made").read_text().split()[-2])
            os.kill(killed, signal.SIGKILL)
            assert driver.wait(600) == 1
            successor = Path("/proc", Path("made").read_text().split()[-2], "cwd")
            while successor.exists():  # Ray ends its workers, but does not wait for them.
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
            driver.wait()

    for name in ("graphs.jsonl", "custom_prediction.json", "gallery.html"):
        assert Path("ray", name).read_bytes() == Path("plain", name).read_bytes()
    assert Path("log").read_text().count("all.txt, line 25: absent.png: cannot be read") == 1
    made = [line.split() for line in Path("made").read_text().splitlines()]
    assert {stem for _, stem in made} == {x.stem for x in images} - {images[3].stem}
    first, second = (int(pid) for pid, stem in made if stem == "train_00016")
    assert first == killed != second
