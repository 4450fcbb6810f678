"""Resample: images with rare predicates are drawn more often."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sgg_d2.debias.base import DEBIASING_REGISTRY, TrainingMethod


@DEBIASING_REGISTRY.register()
class Resample(TrainingMethod):
    """An image weighs the mean, over its relations, of one over the predicate's count.

    If all records have the "anti_prop" of the reference's image_data.json, that is used instead.
    """

    name = "resample"
    needs_our_trainer = True

    @classmethod
    def weigh_images(cls, records: Sequence[dict], counts: Tensor) -> Tensor:
        if all("anti_prop" in record for record in records):
            return torch.tensor([record["anti_prop"] for record in records], dtype=torch.float64)
        rarity = 1 / counts.double().clamp(min=1).numpy()
        return torch.tensor(
            [rarity[np.asarray(record["relations"])[:, 2]].mean() for record in records]
        )
