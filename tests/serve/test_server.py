import base64
import gc
import io
import json
import os
import signal
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from PIL import Image

from sgg_d2 import SceneGraphPredictor
from sgg_d2.cli import main
from tests.support import RIDER_BOXES, RIDER_LABELS

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
SCENE = (STORED / "scene.png").read_bytes()


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def connect(port):
    return closing(HTTPConnection("127.0.0.1", port, timeout=30))


def answer_on(connection):
    response = connection.getresponse()
    return response.status, json.load(response)


def ask(port, body=None, query="", path="/predict", **headers):
    """Sends everything before it reads anything, and has the connection closed, as urllib does."""
    with connect(port) as connection:
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        method = "POST" if path == "/predict" else "GET"
        connection.request(method, f"{path}?{query}", body, {"Connection": "close", **headers})
        return answer_on(connection)


def announce(connection, length):
    """Sends the head of a request, and no body."""
    connection.request("POST", "/predict", headers={"Content-Length": length})


@pytest.fixture(scope="module")
def port(serve, predictor):
    return serve(predictor, max_megabytes=0.2, max_megapixels=1)


def test_eight_clients_get_the_graphs_of_their_own_images(port, predictor, world):
    files = sorted(world.rglob("*.png"))[:16]
    expected = [predictor(file).to_dict() for file in files]
    assert len({str(record["objects"]) for record in expected}) == 16
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda file: ask(port, file.read_bytes()), files))
    for file, answer, record in zip(files, answers, expected, strict=True):
        assert (answer[0], answer[1] | {"file_name": str(file)}) == (200, record)


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("top_k=2", {"top_k": 2}),
        ("top_k=all&min_score=0.01", {"top_k": None, "min_score": 0.01}),
        ("graph_constraint=False&scoring=biased", {"graph_constraint": False, "scoring": "biased"}),
        ("exif=0&short=true", {"exif": False, "short": True}),
    ],
)
def test_parameters(port, predictor, query, options):
    expected = predictor(SCENE, **options).to_dict()
    assert expected != predictor(SCENE).to_dict()
    assert ask(port, SCENE, query) == (200, expected)


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "application/json"])
def test_the_body_says_what_it_is(port, predictor, kind):
    record = {"image": base64.encodebytes(SCENE).decode()}
    for body in (
        SCENE,
        iter([SCENE[:99], SCENE[99:]]),
        record,
        json.dumps(record).encode("utf-16"),
    ):
        assert ask(port, body, **{"Content-Type": kind}) == (200, predictor(SCENE).to_dict())


REFUSALS = {
    "empty": (b"", "", 400, "curl --data-binary"),
    "text": (b"hello", "", 415, "is not an image"),
    "cut": (SCENE[:-200], "", 415, "truncated"),
    "eps": (encoded(Image.new("L", (8, 8)), "EPS"), "", 415, "is not an image"),
    "path": (os.fsencode(STORED / "scene.png"), "", 415, "is not an image"),
    "file name": ({"file_name": str(STORED / "scene.png")}, "", 422, "no path or URL is read"),
    "path as image": ({"image": str(STORED / "scene.png")}, "", 422, "no path or URL is read"),
    "only boxes": ({"file_name": str(STORED / "scene.png"), "objects": []}, "", 422, "is needed"),
    "json": (b'{"objects": [', "", 422, "invalid JSON"),
    "box": ({"objects": [{"box": [1, 2]}]}, "", 422, "object 0: 'box' must be four numbers"),
    "size": ({"image": base64.b64encode(SCENE).decode(), "width": 7}, "", 422, "record says 7 x"),
    "bytes": (bytes(20_000_000), "", 413, "the limit of 0.2 MB"),
    "pixels": (b"P5 1001 1000 255 ", "", 413, "1,001,000 pixels, and the limit is 1,000,000"),
    "bomb": (b"P5 90000 90000 255 ", "", 413, "more pixels than the limit"),
    "names": (SCENE, f"predicates={STORED / 'model.pth'}", 422, "unknown parameter 'predicates'"),
    "count": (SCENE, "top_k=-1", 422, "top_k must be at least 0"),
    "nan": (SCENE, "min_score=nan", 422, "min_score must be a finite number"),
    "flag": (SCENE, "short=", 422, "short must be true or false"),
    "twice": (SCENE, "top_k=1&top_k=2", 422, "given twice"),
    "scoring": (SCENE, "scoring=best", 422, "'best'"),
    "use of scores": (SCENE, "box_scores=rank", 422, "box_scores needs"),
    "pairs": (SCENE, "given_pairs=true", 422, "pairs need boxes"),
}


@pytest.mark.parametrize(("body", "query", "status", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(port, body, query, status, reason):
    answer = ask(port, body, query)
    assert answer[0] == status
    assert reason in answer[1]["detail"]


@pytest.mark.parametrize(("side", "status"), [(400, 200), (900, 415), (2000, 413)])
def test_no_body_outlives_its_request(port, side, status):
    """The garbage collector is off, since it runs too rarely to free large bodies in time."""
    body = (b"P5 %d %d 255 " % (side, side)).ljust(190_000)
    gc.disable()
    tracemalloc.start()
    try:
        assert {ask(port, body)[0] for _ in range(12)} == {status}
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sum(trace.size >= len(body) for trace in snapshot.traces) <= 3


def test_a_form_is_refused_with_a_hint(port):
    status, refusal = ask(port, b"--x\r\n", **{"Content-Type": "multipart/form-data; boundary=x"})
    assert (status, "--data-binary" in refusal["detail"]) == (415, True)


def test_a_large_body_is_refused_before_its_end(port):
    with connect(port) as connection:
        announce(connection, 200_001)
        assert answer_on(connection)[0] == 413
    with connect(port) as connection:
        connection.request("POST", "/predict", headers={"Transfer-Encoding": "chunked"})
        connection.send(b"%x\r\n%s\r\n" % (200_001, bytes(200_001)))
        assert answer_on(connection)[0] == 413


def test_no_page_loads_from_elsewhere(port):
    assert [ask(port, path=path)[0] for path in ("/docs", "/redoc")] == [404, 404]


def test_a_busy_server_is_healthy_refuses_at_once_and_skips_those_who_left(serve):
    busy = SceneGraphPredictor.from_checkpoint(STORED / "model.pth")
    calls, may_go_on = threading.Semaphore(0), threading.Event()

    @busy.model.register_forward_pre_hook
    def hold(*_):
        calls.release()
        may_go_on.wait(30)

    port = serve(busy, max_waiting=1)
    with connect(port) as first, connect(port) as second, connect(port) as third:
        first.request("POST", "/predict", SCENE)
        assert calls.acquire(timeout=30)
        second.request("POST", "/predict", SCENE)
        assert ask(port, path="/health")[1]["status"] == "ok"
        announce(third, 100)
        refusal = third.getresponse()
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        second.close()
        assert ask(port, path="/health")[0] == 200
        may_go_on.set()
        assert answer_on(first)[0] == 200
    assert ask(port, SCENE)[0] == 200
    assert [calls.acquire(blocking=False) for _ in range(2)] == [True, False]


def test_a_stalled_upload_loses_its_place(serve, predictor):
    port = serve(predictor, max_waiting=0, upload_seconds=0.5)
    with connect(port) as stalled:
        announce(stalled, 100)
        assert answer_on(stalled) == (408, {"detail": "the body did not arrive within 0.5 seconds"})
        assert ask(port, SCENE)[0] == 200


def test_a_record_gives_boxes_and_keeps_its_keys(serve):
    options = {"opts": ["PREDICT.DETECTOR", ""], "label_map": {"hat": None}}
    port = serve(predictor := SceneGraphPredictor.pretrained(**options))
    rows = enumerate(zip(RIDER_BOXES, RIDER_LABELS, strict=True))
    objects = [{"box": box, "label": label, "id": number} for number, (box, label) in rows]
    keys = {"file_name": "absent.jpg", "width": 400, "height": 300, "camera": {"name": "\udcff"}}
    status, record = ask(port, keys | {"objects": objects})
    assert (status, [item["id"] for item in record["objects"]]) == (200, [0, 1, 3])
    assert keys.items() <= record.items()
    assert record["relations"] == predictor(None, RIDER_BOXES, RIDER_LABELS).to_dict()["relations"]

    pairs = {"objects": objects, "relations": [{"subject": 3, "object": 1, "note": "x"}]}
    [relation] = ask(port, pairs, "given_pairs=true")[1]["relations"]
    assert (relation["subject"], relation["object"], relation["note"]) == (2, 1, "x")
    assert ask(port, {"objects": []}) == (200, {"objects": [], "relations": []})
    assert "send a JSON record with 'objects'" in ask(port, SCENE)[1]["detail"]


def test_the_command_serves_until_it_is_interrupted(serve, predictor, capsys):
    def visit():
        output, deadline = "", time.monotonic() + 60
        while "\n" not in output and time.monotonic() < deadline:
            time.sleep(0.05)
            output += capsys.readouterr().out
        assert output.startswith("Serving on http://127.0.0.1:")
        try:
            return ask(int(output.rpartition(":")[2]), SCENE)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as client:
        answer = client.submit(visit)
        options = ["--weights", str(STORED / "model.pth"), "--port", "0", "--scoring", "biased"]
        assert main(["serve", *options]) == 0
    assert answer.result() == (200, predictor(SCENE, scoring="biased").to_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Address already in use; choose another --host or --port"),
        (["--port", "70000"], "port must be 0-65535"),
        (["--max-megabytes", "0"], "the limit in megabytes must be above 0"),
        (["--max-megapixels", "200"], "at most 160"),
    ],
)
def test_mistakes_come_before_the_model(serve, options, message, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["serve", "--weights", "absent.pth", "--port", port, *options]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
