import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from sgg_d2 import SceneGraphPredictor
from sgg_d2.serve import Limits

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"


@pytest.fixture(scope="module")
def predictor():
    return SceneGraphPredictor.from_checkpoint(STORED / "model.pth")


@pytest.fixture(scope="module")
def serve():
    """Starts a real server on a free port of this machine, and gives that port."""
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    from sgg_d2.serve.app import create_app, listen, server_for

    def start(predictor, **limits):
        listener = stack.enter_context(listen("127.0.0.1", 0))
        server = server_for(create_app(predictor, Limits(**limits)))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return listener.getsockname()[1]

    with ExitStack() as stack:
        yield start
