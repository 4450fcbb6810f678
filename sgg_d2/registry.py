"""Where each kind of exchangeable part is registered, and how parts from outside are found.

The registries lie below everything else, so that a config can check a name without importing a
model. An *extension* is any module that registers parts when it is imported. An installed package
names its own as an entry point of the group "sgg_d2.extensions", and `--import` names a loose file.
"""

import importlib
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fvcore.common.registry import Registry

from sgg_d2.errors import InputError

# Subclasses of `RelationPredictor`, built with `cls(cfg)`.
RELATION_PREDICTOR_REGISTRY = Registry("RELATION_PREDICTOR")
# Subclasses of `Scoring` and `TrainingMethod`. Users see their `name`.
DEBIASING_REGISTRY = Registry("DEBIASING")
# Subclasses of `Detector`. `build_detector` asks each whether a name is one of its kind.
DETECTOR_REGISTRY = Registry("DETECTOR")
# Instances of `Format` beyond our own. They are asked first whether they recognize a file.
FORMAT_REGISTRY = Registry("FORMAT")
# Functions that write an iterable of `SceneGraph`s into a folder, under their names for --export.
EXPORTS: dict[str, Callable[[Iterable[Any], Path], None]] = {}
# The three ways in which the published detector differs from detectron2's.
AUGMENTATION_REGISTRY = Registry("AUGMENTATION")
BOX_CONVENTION_REGISTRY = Registry("BOX_CONVENTION")
DETECTION_FILTER_REGISTRY = Registry("DETECTION_FILTER")

_GRAPH_VIEWS = {
    "dot": "sgg_d2.export.writers:to_dot",
    "sentences": "sgg_d2.export.writers:to_sentences",
    "png": "sgg_d2.visualization.picture:preview_png",
}
_REGISTERING_MODULES = ("modeling", "modeling.legacy", "data.catalog", "checkpoint")
_ENTRY_POINT_GROUP = "sgg_d2.extensions"
# Worker processes inherit this variable, and so import what their parent did.
_IMPORTS_VARIABLE = "SGG_D2_IMPORT"
_entry_points: list[str] | None = None


def graph_view(name: str) -> Callable[[Any], Any]:
    """Returns the function that turns a `SceneGraph` into "dot", "sentences" or "png"."""
    return pkgutil.resolve_name(_GRAPH_VIEWS[name])


def register_everything() -> None:
    """Imports the modules that register our models and data set names, and then all extensions."""
    for module in _REGISTERING_MODULES:
        importlib.import_module(f"sgg_d2.{module}")
    load_extensions()


def load_extensions(*sources: str) -> None:
    """Imports the installed extensions, and those that were named in this process or its parent.

    Args:
        sources: more of them, each a Python file or a module's name.
    """
    global _entry_points
    if _entry_points is None:
        _entry_points = [
            x.module for x in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP)
        ]
    named = [*filter(None, os.getenv(_IMPORTS_VARIABLE, "").split(os.pathsep))]
    named += [os.path.abspath(x) if x.endswith(".py") else x for x in sources]
    for source in [*_entry_points, *named]:
        _import(source)
    if sources:
        os.environ[_IMPORTS_VARIABLE] = os.pathsep.join(dict.fromkeys(named))


def _import(source: str) -> None:
    """Imports a file as Python would from its folder, so that it finds its neighbours."""
    name, path = source, Path(source)
    if path.suffix == ".py":
        if not path.is_file():
            raise InputError(f"{source}: there is no such extension file")
        name = path.stem
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
    try:
        module = sys.modules.get(name) or importlib.import_module(name)
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"the extension {source} cannot be imported: {error}") from error
    if name != source and not path.samefile(getattr(module, "__file__", None) or os.devnull):
        raise InputError(f"{source}: another module is called {name!r} already; rename the file")
