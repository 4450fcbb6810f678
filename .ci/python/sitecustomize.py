"""Hides the system's WordNet from sgg_d2 if $HIDE_WORDNET is set.

Python imports this file at its start if the folder is on $PYTHONPATH, so the hiding reaches the
tests' child processes too. Hiding the folders themselves would take privileges.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["_SYSTEM_FOLDERS"] = ()


class _Finder:
    """Waits for the module to be imported, because some tests check what has been loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "sgg_d2.topic.text.wordnet" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


if os.getenv("HIDE_WORDNET"):
    sys.meta_path.insert(0, _Finder())
