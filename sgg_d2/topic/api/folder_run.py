"""Predicts topic scene graphs for many images, into a folder."""

from typing import Any

import numpy as np
from PIL import Image

from sgg_d2.api.given import GivenObjects
from sgg_d2.batch.run import FolderRun
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.api.predictor import TopicPredictor, num_candidates
from sgg_d2.topic.picture import draw_topic_graph


class TopicFolderRun(FolderRun):
    predictor: TopicPredictor

    def infer(self, rgb: np.ndarray, given: GivenObjects | None) -> Any:
        return self.predictor.run(rgb, given, num_candidates(self.settings.selection))

    def draw(self, rgb: np.ndarray, graph: SceneGraph, output: Any) -> Image.Image:
        return draw_topic_graph(rgb, graph, output["description"])
