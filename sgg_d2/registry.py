"""Holds a registry for each kind of exchangeable part, and imports the extensions that add to them.

The registries lie below everything else, so that a config can check a name without importing a
model. An *extension* is any module that registers parts when it is imported. An installed package
names its module in an entry point of the group "sgg_d2.extensions", and `--import` names a loose
file. docs/extensions.md has an example of each kind.

A loose file is imported under its own name, which must not be another module's. Workers learn of it
through SGG_D2_IMPORT, which holds a file or a module on each line. Other machines need `--import`.
"""

import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module, invalidate_caches, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from fvcore.common import registry

from sgg_d2.errors import InputError


class Registry(registry.Registry):
    """A detectron2 registry that imports the extensions before it answers a question.

    Attributes:
        instances: every registry of this class, so that a checkpoint can record what it uses.
    """

    instances: ClassVar[list["Registry"]] = []

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.instances.append(self)

    def get(self, name: str) -> Any:
        load_extensions()
        return super().get(name)

    def __contains__(self, name: str) -> bool:
        return name in dict(self)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        load_extensions()
        return super().__iter__()


class _Exports(dict[str, Callable[[Iterable[Any], Path], None]]):
    def __missing__(self, name: str) -> Callable[[Iterable[Any], Path], None]:
        load_extensions()
        return dict(self)[name]


# Subclasses of `RelationPredictor`, built with `cls(cfg)`.
RELATION_PREDICTOR_REGISTRY = Registry("RELATION_PREDICTOR")
# Subclasses of `Scoring` and `TrainingMethod`. Users see their `name`.
DEBIASING_REGISTRY = Registry("DEBIASING")
# Subclasses of `Detector`. `build_detector` asks each whether a name is one of its kind.
DETECTOR_REGISTRY = Registry("DETECTOR")
# Instances of `Format` beyond our own. They are asked first whether they recognize a file.
FORMAT_REGISTRY = Registry("FORMAT")
# Functions that write an iterable of `SceneGraph`s into a folder, under their names for --export.
EXPORTS = _Exports()
# The three ways in which the published detector differs from detectron2's.
AUGMENTATION_REGISTRY = Registry("AUGMENTATION")
BOX_CONVENTION_REGISTRY = Registry("BOX_CONVENTION")
DETECTION_FILTER_REGISTRY = Registry("DETECTION_FILTER")

_GRAPH_VIEWS = {
    "dot": "sgg_d2.export.writers:to_dot",
    "sentences": "sgg_d2.export.writers:to_sentences",
    "text": "sgg_d2.export.prompts:to_text",
    "flat networkx": "sgg_d2.export.networks:to_flat_networkx",
    "png": "sgg_d2.visualization.picture:preview_png",
}
# One file or module a line. Worker processes inherit it, and so import what their parent did.
_IMPORTS_VARIABLE = "SGG_D2_IMPORT"


def graph_view(name: str) -> Callable[..., Any]:
    """Returns the function that turns a `SceneGraph` into another form, such as "dot" or "png"."""
    return pkgutil.resolve_name(_GRAPH_VIEWS[name])


def register_everything() -> None:
    """Imports the modules that register our models and data set names, and then all extensions."""
    for module in ("modeling", "modeling.legacy", "data.catalog", "checkpoint"):
        import_module(f"sgg_d2.{module}")
    load_extensions()


def load_extensions(*sources: str | os.PathLike[str]) -> None:
    """Imports the installed extensions, and those that were named in this process or its parent.

    Each is imported once, however often this is called.

    Args:
        sources: further extensions, each a ".py" file or a module's name. Processes that are
            started afterwards import them too.

    Raises:
        InputError: if an extension is missing or fails. The message names it.
    """
    for module, package in installed_extensions().items():
        _import(module, f"{module} of the package {package}")
    named = os.getenv(_IMPORTS_VARIABLE, "").splitlines()
    for source in map(str, sources):
        named.append(os.path.abspath(os.path.expanduser(source)) if _is_file(source) else source)
    for source in named:
        _import(source, source)
    if sources:
        os.environ[_IMPORTS_VARIABLE] = "\n".join(dict.fromkeys(named))


@cache
def installed_extensions() -> dict[str, str]:
    """Returns the module of each entry point, with the name of the package that declares it."""
    entry_points = metadata.entry_points(group="sgg_d2.extensions")
    return {x.value.partition(":")[0].strip(): getattr(x.dist, "name", "") for x in entry_points}


def origin_of(part: Any) -> str | None:
    """Returns where a registered class or function comes from, without any local folder.

    That is "package NAME" for an installed extension, "file NAME.py" for a loose file or script,
    and otherwise "module NAME". It is None for a part of ours, of detectron2 or of a notebook.
    """
    top = part.__module__.partition(".")[0]
    file = getattr(sys.modules.get(part.__module__), "__file__", None)
    if top in ("sgg_d2", "detectron2") or file is None:
        return None
    for module, package in installed_extensions().items():
        if module.partition(".")[0] == top:
            return f"package {package}"
    is_loose = top == part.__module__ and Path(file).name != "__init__.py"
    return f"file {Path(file).name}" if is_loose else f"module {part.__module__}"


def _is_file(source: str) -> bool:
    return source.endswith(".py")


@cache
def _import(source: str, description: str) -> None:
    name = _make_importable(Path(source)) if _is_file(source) else source
    try:
        import_module(name)
    except (Exception, SystemExit) as error:  # Somebody else's code can fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" ({x.filename}, line {x.lineno})" for x in frames if x.name == "<module>"]
        reason = f"{type(error).__name__}: {error}{lines[0] if lines else ''}"
        raise InputError(f"the extension {description} cannot be imported: {reason}") from error


def _make_importable(path: Path) -> str:
    """Puts a file's folder last on `sys.path`, and returns the file's module name.

    So the file finds its neighbours, and a worker process can unpickle its classes.
    """
    if not path.is_file():
        raise InputError(f"{path}: there is no such extension file")
    sys.path.append(str(path.parent))
    invalidate_caches()  # The file may be newer than Python's listing of its folder.
    found = find_spec(path.stem) if "." not in path.stem else None
    if found is None or os.path.realpath(found.origin or "") != os.path.realpath(path):
        raise InputError(f"{path}: {path.stem!r} is taken or is no module name; rename the file")
    return path.stem
