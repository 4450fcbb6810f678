"""Connects to a Ray cluster, or starts a Ray that stays within this machine."""

import logging
import os
import secrets
import site
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from sgg_d2.errors import InputError
from sgg_d2.utils.imports import missing_dependency
from sgg_d2.utils.signals import stopping_at_once

logger = logging.getLogger(__name__)

LOCAL = "local"
_SECONDS_TO_ANSWER = 10
_QUIET: dict[str, Any] = {"logging_level": logging.WARNING, "log_to_driver": False}
_ON_LOOPBACK = {
    # On any system, Ray then listens on loopback, and asks no public address for the machine's own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # In place of a file in the home folder.
}


def require_ray() -> None:
    """Raises a `MissingDependencyError` unless Ray Data is installed."""
    for module in ("ray", "pyarrow", "pandas"):
        if find_spec(module) is None:
            raise missing_dependency(module)


@contextmanager
def ray_session(address: str = LOCAL) -> Iterator[dict[str, str]]:
    """Uses the cluster at "HOST:PORT" within the block, or a "local" Ray that ends with it.

    Yields:
        The environment variables that a worker needs in order to act as this process would.
    """
    import ray

    variables = {key: value for key, value in os.environ.items() if key.startswith("SGG_D2_")}
    with redirect_stdout(sys.stderr), ExitStack() as stack:  # Ray prints that a worker has died.
        if address == LOCAL:
            variables["HOME"] = os.path.expanduser("~")
            home = stack.enter_context(TemporaryDirectory(prefix="sgg_d2-ray-"))
            stack.enter_context(_environment(_ON_LOOPBACK))
        stack.callback(ray.shutdown, wait_for_processes=True)
        with stopping_at_once():  # It puts back the handler of SIGTERM, which Ray replaces.
            if address == LOCAL:
                _start(Path(home))
            else:
                _connect(address)
        yield variables


def _start(home: Path) -> None:
    """Starts a Ray that has this empty folder as its home, and that contacts no other host."""
    import ray
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # It read the variable when it was imported.
    # Even with usage statistics off, Ray asks the clouds' metadata servers unless it finds this.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
        # Of a TPU, it would ask such a server for the type.
        ray.init(LOCAL, include_dashboard=False, resources={"TPU": 0}, **_QUIET)


def _connect(address: str) -> None:
    import ray

    logger.info("Connecting to Ray at %s.", address)
    try:
        if address != "auto":  # Ray itself would go on trying for many minutes.
            _knock(address)
        ray.init(address, **_QUIET)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot use the Ray cluster at {address}: {reason}") from None


def _knock(address: str) -> None:
    """Raises an `OSError` unless something listens at "HOST:PORT"."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("the address must be HOST:PORT")
    socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {key: os.environ[key] for key in variables if key in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for key in variables:
            del os.environ[key]
        os.environ.update(before)
