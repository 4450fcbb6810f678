"""Finds images by a sentence, with a trained SCAN model."""

import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from sgg_d2.api.base import ImageLike, as_rgb
from sgg_d2.api.given import LabelMap
from sgg_d2.batch.inputs import Request
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.topic.api.predictor import LoadedModel
from sgg_d2.topic.text import tokenize
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_FRAME_STEP = 30


class ImageSearch(LoadedModel):
    """Keeps an index of images, and finds those that fit a sentence best.

    Example:
        index = ImageSearch("scan/model_final.pth")
        index.add("street.jpg")
        index.search("a man riding a horse")

    Attributes:
        names: those of the images in the index.
    """

    head = "SCAN"

    def __init__(
        self, path: PathLike, opts: Sequence[Any] = (), *, label_map: LabelMap | None = None
    ) -> None:
        super().__init__(path, opts, label_map=label_map)
        self.names: list[str] = []
        self._regions: list[Tensor] = []

    def add(self, image: ImageLike, boxes: Any = None, name: str | None = None) -> None:
        """Adds an image to the index.

        Args:
            image: a path, a PIL image, or an (H, W, 3) 8-bit BGR array.
            boxes: (N, 4) its objects. By default the model's detector finds them.
            name: what a search calls it. The default is its path or else its number from 0.
        """
        output = self.output_for(as_rgb(image, exif=True), self.check_given(boxes, None))
        default_name = image if isinstance(image, str | os.PathLike) else len(self.names)
        self._keep(name or str(default_name), output)

    def add_files(self, requests: Sequence[Request]) -> int:
        """Adds images, and every 30th frame of videos. Returns how many files were unreadable."""
        boxes = []
        for request in requests:
            with located(request.place):
                corners = request.given and [item.box for item in request.given.objects]
                boxes.append(self.check_given(corners, None))
        num_failed = 0
        for request, given in zip(progress(requests, "Indexing", unit="file"), boxes, strict=True):
            try:
                for frame, rgb in request.read(_FRAME_STEP):
                    name = str(request.path) + ("" if frame is None else f", frame {frame}")
                    self._keep(name, self.output_for(rgb, given))
            except InputError as error:
                logger.error("%s", error)
                num_failed += 1
        return num_failed

    def check_sentence(self, sentence: str) -> Iterable[str]:
        """Returns the words that the model does not know, and raises if that is all of them."""
        words = tokenize(sentence)
        unknown = [word for word in words if word not in self.model.head.words]
        if len(unknown) == len(words):
            raise InputError(f"the model knows no word of {sentence!r}")
        return dict.fromkeys(unknown)

    def search(self, sentence: str, top_k: int | None = 10) -> list[tuple[str, float]]:
        """Returns the names and similarities of the `top_k` best images, best first.

        An image without any object is never found.
        """
        if unknown := self.check_sentence(sentence):
            logger.warning("The model does not know these words: %s", abridged(unknown))
        if not self._regions:
            return []
        scores = self.model.head.score([sentence], self._regions)[0].tolist()
        return sorted(zip(self.names, scores, strict=True), key=lambda found: -found[1])[:top_k]

    def _keep(self, name: str, output: dict[str, Any]) -> None:
        if len(output["regions"]):
            self.names.append(name)
            self._regions.append(output["regions"].cpu())
        else:
            logger.warning("%s: has no object, so no search can find it", name)
