"""A detector: it finds a sky in the upper half of every image, and a field in the lower.

`load` is offered each name that --detector gets, before our own detectors are. `candidates`
returns corners, positions in `classes`, and scores. The base class suppresses duplicates, and has
two further methods that make folders quicker: `resize_ahead` and `candidates_of_batch`.
    sgg-d2 predict photo.jpg --import halves.py --detector halves --output out
"""

import torch

from sgg_d2.modeling.detector import DETECTOR_REGISTRY, Detector


@DETECTOR_REGISTRY.register()
class Halves(Detector):
    @classmethod
    def load(cls, name, device, precision):
        return cls(name, classes=["sky", "field"]) if name == "halves" else None

    def candidates(self, rgb, classes):
        height, width = rgb.shape[:2]
        boxes = {"sky": [0, 0, width, height / 2], "field": [0, height / 2, width, height]}
        corners = torch.tensor([boxes[name] for name in classes])
        return corners, torch.arange(len(classes)), torch.ones(len(classes))
