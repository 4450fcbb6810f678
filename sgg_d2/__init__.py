"""Adds scene graph generation to detectron2.

Start with `SceneGraphPredictor` to predict, and with `add_sgg_config` and `SceneGraphTrainer` to
train. `read_graphs` reads results back. Each name is imported on first use, so `import sgg_d2`
loads neither torch nor detectron2.
"""

import sys
from typing import TYPE_CHECKING

from sgg_d2.released import ReleasedPaths
from sgg_d2.utils.imports import lazy_exports

__version__ = "0.1.0"

sys.meta_path.insert(0, ReleasedPaths)

if TYPE_CHECKING:
    from sgg_d2.api import SceneGraphPredictor as SceneGraphPredictor
    from sgg_d2.config import add_sgg_config as add_sgg_config
    from sgg_d2.data.graph_files import read_graphs as read_graphs
    from sgg_d2.data.mapper import SceneGraphMapper as SceneGraphMapper
    from sgg_d2.engine.hooks import DLFEHook as DLFEHook
    from sgg_d2.engine.trainer import SceneGraphTrainer as SceneGraphTrainer
    from sgg_d2.errors import InputError as InputError
    from sgg_d2.evaluation.evaluator import SceneGraphEvaluator as SceneGraphEvaluator
    from sgg_d2.registry import load_extensions as load_extensions
    from sgg_d2.structures.scene_graph import SceneGraph as SceneGraph

__getattr__, __all__ = lazy_exports(
    __name__,
    SceneGraphPredictor="api",
    add_sgg_config="config",
    read_graphs="data.graph_files",
    SceneGraphMapper="data.mapper",
    DLFEHook="engine.hooks",
    SceneGraphTrainer="engine.trainer",
    InputError="errors",
    SceneGraphEvaluator="evaluation.evaluator",
    load_extensions="registry",
    SceneGraph="structures.scene_graph",
)
