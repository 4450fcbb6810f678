"""Trains models and evaluates their checkpoints."""

from sgg_d2.engine.hooks import DebiasingUpdateHook, DLFEHook, RelationSetupHook
from sgg_d2.engine.solver import build_optimizer
from sgg_d2.engine.testing import evaluate_checkpoint
from sgg_d2.engine.trainer import SceneGraphTrainer

__all__ = [
    "DLFEHook",
    "DebiasingUpdateHook",
    "RelationSetupHook",
    "SceneGraphTrainer",
    "build_optimizer",
    "evaluate_checkpoint",
]
