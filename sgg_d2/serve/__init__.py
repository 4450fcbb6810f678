"""Serves a model over HTTP. `create_app` needs the extra "serve", which is FastAPI and uvicorn."""

from typing import TYPE_CHECKING

from sgg_d2.serve.limits import Limits
from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.serve.app import create_app

__getattr__, _ = lazy_exports(__name__, create_app="app")
__all__ = ["Limits", "create_app"]
