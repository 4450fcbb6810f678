"""Training and testing."""

from sgg_d2.engine.hooks import DLFEHook
from sgg_d2.engine.solver import build_optimizer
from sgg_d2.engine.testing import evaluate_checkpoint
from sgg_d2.engine.trainer import SceneGraphTrainer

__all__ = ["DLFEHook", "SceneGraphTrainer", "build_optimizer", "evaluate_checkpoint"]
