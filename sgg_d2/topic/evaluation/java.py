"""Where the Java programs behind METEOR and SPICE are."""

import shutil
from pathlib import Path

from sgg_d2.utils.imports import MissingDependencyError, explain_missing_dependency


def find_java() -> str:
    if java := shutil.which("java"):
        return java
    raise MissingDependencyError("Java is not installed. Get it with: conda install openjdk")


def scorer_folder(name: str) -> Path:
    """One of pycocoevalcap's folders."""
    with explain_missing_dependency():
        import pycocoevalcap

    return Path(next(iter(pycocoevalcap.__path__)), name)
