"""Says what a run is given: its settings, and what it needs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from detectron2.config import CfgNode

from sgg_d2.api.given import GivenChecker, GivenObjects
from sgg_d2.api.selection import Selection
from sgg_d2.batch.output_folder import CUSTOM_PREDICTION
from sgg_d2.batch.shards import Shard
from sgg_d2.errors import unknown_name
from sgg_d2.export import EXPORTS
from sgg_d2.registry import load_extensions
from sgg_d2.structures import SceneGraph, Vocabulary


class Predictor(Protocol):
    """What a run needs of a model. `SceneGraphPredictor` explains the members."""

    cfg: CfgNode
    model: Any
    vocabulary: Vocabulary
    given: GivenChecker

    @property
    def scoring(self) -> str: ...

    def check_given(
        self, boxes: Any, labels: Sequence[str | None] | None
    ) -> GivenObjects | None: ...

    def run(self, rgb: np.ndarray, given: GivenObjects | None) -> Any: ...

    def to_graph(
        self, output: Any, given: GivenObjects | None, selection: Selection, /
    ) -> SceneGraph: ...


@dataclass(frozen=True)
class RunSettings:
    """The choices of `sgg-d2 predict` that concern the run, and not the model.

    Attributes:
        selection: which relations each graph lists.
        frame_step: of a video, every frame whose number is a multiple of this is used.
        pictures: whether to draw pictures/ and gallery.html.
        gallery_size: how many pictures the gallery holds, from the first.
        exports: names of `EXPORTS`, or "custom-prediction".
        batch_size: the most pictures that the model gets at once. None lets `Pipeline` choose.
        only_gallery: whether pictures/ gets only the pictures of the gallery, at the run's end.
        shard: which part of a larger job the requests are. Such a run may have none.
        smoothing: as in `GraphStream`, which follows the objects of each video. With None, frames
            are treated as images. Only a `SceneGraphPredictor` can follow objects.
        save_video, save_events: whether to write the annotated videos/, and events.csv.
    """

    selection: Selection = field(default_factory=Selection)
    frame_step: int = 30
    pictures: bool = True
    gallery_size: int = 200
    exports: Sequence[str] = ()
    batch_size: int | None = None
    only_gallery: bool = False
    shard: Shard | None = None
    smoothing: int | None = None
    save_video: bool = False
    save_events: bool = False

    @property
    def draws_all(self) -> bool:
        """Whether every picture is drawn, as soon as its graph is made."""
        return self.pictures and not self.only_gallery

    def __post_init__(self) -> None:
        load_extensions()
        for name in self.exports:
            if name not in (known := [*EXPORTS, CUSTOM_PREDICTION]):
                raise unknown_name("export", name, known)
