"""`BatchPredictor`: scene graphs as a step of the user's own Ray Data pipeline."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.utils.files import PathLike


class BatchPredictor:
    """Adds the columns "graph" and "error" to the batches of Ray Data's `map_batches`.

    A row's "graph" is its record as JSON text, as a line of graphs.jsonl. If the row cannot be
    used, that is empty and "error" says why. Other columns pass through.

    Example:
        images = ray.data.from_items([{"path": path} for path in paths])
        pool = ray.data.ActorPoolStrategy(size=4)
        graphs = images.map_batches(BatchPredictor, compute=pool, batch_size=32, num_gpus=1)
        graphs.write_parquet("graphs")

    Args:
        weights: see `SceneGraphPredictor.from_checkpoint`. The default is the built-in model.
        column: the one with the images: paths, the bytes of files, or (H, W, 3) RGB arrays as
            `ray.data.read_images` gives them. Any columns "boxes" and "labels" give the objects.
        call_options: keywords of a predictor's call, such as {"top_k": 5}.
        options: further keywords of `from_checkpoint`.
    """

    def __init__(
        self,
        weights: PathLike = BUILT_IN_WEIGHTS,
        column: str = "path",
        call_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.predictor = SceneGraphPredictor.from_checkpoint(weights, **options)
        self._column, self._call_options = column, call_options or {}
        self.predictor.predict_many([], **self._call_options)  # Checks them before the first row.

    def __call__(self, batch: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        """Takes and returns an array of N values for each column, which is Ray's default format."""
        if self._column not in batch:
            raise unknown_name("column", self._column, batch)
        rows = list(self._graphs_and_errors(batch))
        return {**batch, "graph": [row[0] for row in rows], "error": [row[1] for row in rows]}

    def _graphs_and_errors(self, batch: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, str]]:
        images, done = batch[self._column], 0
        while done < len(images):  # An error ends `predict_many`, so it starts again after that.
            objects = [batch[key][done:] if key in batch else None for key in ("boxes", "labels")]
            rest = map(_as_image, images[done:])
            try:
                for graph in self.predictor.predict_many(rest, *objects, **self._call_options):
                    done += 1
                    yield json.dumps(graph.to_dict()), ""
            except InputError as error:
                done += 1
                yield "", str(error)


def _as_image(value: Any) -> Any:
    """Turns an RGB array into BGR, which is what a predictor takes an array for."""
    return value[..., ::-1] if isinstance(value, np.ndarray) and value.ndim == 3 else value
