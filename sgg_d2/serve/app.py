"""The HTTP server: its routes, and the way of a request from its upload to the model's thread."""

import asyncio
import json
import logging
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from sgg_d2 import __version__
from sgg_d2.api import SceneGraphPredictor
from sgg_d2.errors import InputError, explain_out_of_memory, is_out_of_memory
from sgg_d2.serve.answers import HOW_TO_SEND, answer, read_parameters
from sgg_d2.serve.limits import Limits, Refusal
from sgg_d2.serve.page import render_page, render_view
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.imports import explain_missing_dependency

with explain_missing_dependency():
    import uvicorn
    from fastapi import FastAPI, Request, Response

logger = logging.getLogger(__name__)

_RETRY_SECONDS, _LINGER_SECONDS, _SHUTDOWN_SECONDS = 1, 5, 10

Renderer = Callable[[np.ndarray | None, SceneGraph], Response]


def create_app(predictor: SceneGraphPredictor, limits: Limits | None = None) -> FastAPI:
    """Returns the application of `sgg-d2 serve`, to run with uvicorn or to mount in your own.

    `POST /predict` answers with the record of the image in its body; `answer` explains what else a
    body may be. `GET /health` says that the server is up, and `GET /` is a page for trying it. A
    refusal is a JSON object whose "detail" says why.

    Args:
        predictor: the model. Its separate detector, if any, is loaded now.
        limits: on the size and the number of requests.
    """
    limits = limits or Limits()
    predictor.load_detector()
    desk, page = _Desk(predictor, limits), render_page(limits)
    app = FastAPI(openapi_url=None)  # That also removes /docs, which loads scripts from elsewhere.

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        return await desk.serve(request, lambda _, graph: _json(graph.to_dict()))

    @app.post("/view")
    async def view(request: Request) -> Response:
        return await desk.serve(request, lambda rgb, graph: _html(render_view(rgb, graph)))

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json({"status": "ok", "version": __version__, "task": predictor.task.value})

    @app.get("/")
    async def home() -> Response:
        return _html(page)

    return app


class _Desk:
    """Gives requests a place while there is one, and takes them to the model in turn.

    One thread decodes and predicts. So only one image is in memory, and the event loop stays free.
    """

    def __init__(self, predictor: SceneGraphPredictor, limits: Limits) -> None:
        self._predictor, self._limits = predictor, limits
        self._places = threading.Semaphore(limits.max_waiting + 1)
        self._thread = ThreadPoolExecutor(1, "model")

    async def serve(self, request: Request, render: Renderer) -> Response:
        """Returns what `render` makes of the request's image and graph, or else a refusal."""
        upload = _Upload(request, self._limits)
        try:
            options = read_parameters(request.query_params.multi_items())
            upload.check_headers()
            if not self._places.acquire(blocking=False):
                raise Refusal(503, "too many requests are waiting; try again shortly")
            try:
                return await self._in_turn(request, await upload.read(), options, render)
            finally:
                self._places.release()
        except Refusal as refusal:
            return _Refused(refusal.status, str(refusal), upload)
        except InputError as error:
            return _Refused(422, str(error), upload)
        except asyncio.CancelledError:  # uvicorn would log a traceback.
            return _json({"detail": "the server is shutting down"}, 503)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            logger.error("%s", message := explain_out_of_memory(error, "the request"))
            return _json({"detail": message}, 500)

    async def _in_turn(
        self, request: Request, body: bytes, options: dict[str, Any], render: Renderer
    ) -> Response:
        # After the body, the only message that can come says that the client has gone.
        departure = asyncio.ensure_future(request.receive())

        def work() -> Response:
            if departure.done():
                raise Refusal(400, "the client has gone")
            return render(*answer(self._predictor, body, options, self._limits.max_pixels))

        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            departure.cancel()


class _Upload:
    """The body of one request, which is read only as far as the limits allow.

    Attributes:
        has_more: whether the client may still be sending it.
    """

    def __init__(self, request: Request, limits: Limits) -> None:
        self._request, self._limits = request, limits
        self.has_more = True

    def check_headers(self) -> None:
        """Refuses what can be refused before any of the body has come."""
        headers = self._request.headers
        if headers.get("content-type", "").lower().startswith("multipart/"):
            raise Refusal(415, f"forms are not read; {HOW_TO_SEND}")
        self._check_size(int(headers.get("content-length", 0)))

    async def read(self) -> bytes:
        """Returns the whole body, unless it grows too large or takes too long."""
        seconds = self._limits.upload_seconds
        try:
            return await asyncio.wait_for(self._gather(), seconds)
        except asyncio.TimeoutError:
            raise Refusal(408, f"the body did not arrive within {seconds:g} seconds") from None

    async def discard(self) -> None:
        """Reads the rest of the body, and keeps none of it."""
        with suppress(Refusal):
            while self.has_more:
                await self._next_part()

    async def _gather(self) -> bytes:
        body = bytearray()
        while self.has_more:
            body += await self._next_part()
            self._check_size(len(body))
        return bytes(body)

    async def _next_part(self) -> bytes:
        message = await self._request.receive()
        self.has_more = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise Refusal(400, "the client has gone")
        return message.get("body", b"")

    def _check_size(self, num_bytes: int) -> None:
        if num_bytes > self._limits.max_bytes:
            limit = f"{self._limits.max_megabytes:g} MB"
            raise Refusal(413, f"the body is larger than the limit of {limit}")


class _Refused(Response):
    """A refusal that is sent at once, and then waits a little for the rest of the upload.

    Many clients read nothing until they have sent everything. If the connection closed before
    that, they would report a broken pipe, and not the reason.
    """

    def __init__(self, status: int, message: str, upload: _Upload) -> None:
        headers = {"Retry-After": str(_RETRY_SECONDS)} if status == 503 else {}
        headers |= {"Connection": "close"} if upload.has_more else {}
        super().__init__(
            json.dumps({"detail": message}) + "\n", status, headers, "application/json"
        )
        self._upload = upload

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(asyncio.TimeoutError, asyncio.CancelledError):
            await asyncio.wait_for(self._upload.discard(), _LINGER_SECONDS)
        await send({"type": "http.response.body"})


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value) + "\n", status, media_type="application/json")


def _html(text: str) -> Response:
    return Response(text.encode(errors="backslashreplace"), media_type="text/html")


def listen(host: str, port: int) -> socket.socket:
    """Returns a socket that listens at this address. Port 0 is any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}, port {port}: {reason}; choose another --host or --port"
        ) from None
    # Connections inherit this. Otherwise each answer's body would wait some 40 ms after its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: FastAPI) -> uvicorn.Server:
    """Returns a server that logs only problems, and lets requests finish when it is stopped."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    return uvicorn.Server(config)
