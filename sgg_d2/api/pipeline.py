"""Keeps a model busy on many pictures: threads decode and resize ahead, and it takes batches.

The model runs on the caller's thread, which has the signals, the current GPU and torch's modes.
"""

import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from sgg_d2.api.base import PreparedImage
from sgg_d2.api.given import GivenObjects
from sgg_d2.data.images import ImageSource, read_image_size
from sgg_d2.errors import InputError, is_out_of_memory, located
from sgg_d2.utils import checks
from sgg_d2.utils.streams import batches, map_ahead, usable_cores

logger = logging.getLogger(__name__)

# No queue or batch grows beyond this, which is 16 of a phone's photographs, or 0.6 GB.
MAX_WAITING_PIXELS = 200_000_000
_BATCH_SIZE_ON_A_GPU = 8
_THREADS_ON_A_GPU, _THREADS_ON_A_CPU = 16, 4

Contents = tuple[np.ndarray | None, GivenObjects | None]


@dataclass(eq=False)
class Picture:
    """An image or a frame on its way through a `Pipeline`, which fills in `rgb` and what follows.

    Attributes:
        place: names it in messages.
        read: gives its (H, W, 3) RGB pixels and its given objects, on any thread. With None, the
            picture only keeps its turn, and the model does not see it.
        num_pixels: how many pixels `read` will give, as far as that is known.
        about: whatever the caller wants to know of it afterwards.
        rgb, given: what `read` gave.
        unreadable: what it raised instead. There is then no output.
        prepared: the picture as the model takes it, until the model has.
        output: the model's.
    """

    place: str
    read: Callable[[], Contents] | None = None
    num_pixels: int = 0
    about: Any = None
    rgb: np.ndarray | None = None
    given: GivenObjects | None = None
    unreadable: InputError | None = None
    prepared: PreparedImage | None = None
    output: Any = None

    @property
    def is_for_the_model(self) -> bool:
        return self.read is not None and self.unreadable is None


class BatchModel(Protocol):
    """What takes several images at once. `SceneGraphPredictor` explains the methods."""

    def prepare(self, rgb: np.ndarray | None, given: GivenObjects | None) -> PreparedImage: ...

    def run_batch(self, images: list[PreparedImage]) -> list[Any]: ...


class Pipeline:
    """Gives each of many pictures the output of a single call, in their order.

    Args:
        infer: gives the output for one picture's pixels and given objects.
        batch_model: does the same in two steps and for several, and is then used in its place.
        device: the model's.
        batch_size: the most pictures in a batch. The default is 8 on a GPU, and 1 on a CPU, where
            a single image keeps all cores busy.
        options: keywords for `infer` and `run_batch`.

    Attributes:
        batch_size: is halved whenever a batch fails whose pictures can be done singly.
        threads: how many threads a stage before or after the model should have.
    """

    def __init__(
        self,
        infer: Callable[..., Any],
        batch_model: BatchModel | None,
        device: str | torch.device,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        self._infer, self._batch_model, self._options = infer, batch_model, options
        is_cpu = torch.device(device).type == "cpu"
        check_batch_size(batch_size, takes_batches=batch_model is not None)
        usual_size = 1 if is_cpu else _BATCH_SIZE_ON_A_GPU
        self.batch_size = 1 if batch_model is None else batch_size or usual_size
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        # On a CPU the model needs the cores itself.
        threads = min(cores // 2, _THREADS_ON_A_CPU) if is_cpu else min(cores, _THREADS_ON_A_GPU)
        self.threads = max(threads, 1)

    def __call__(self, pictures: Iterable[Picture]) -> Generator[Picture, None, None]:
        """Yields the pictures once they are filled in. An error comes at its picture's turn."""
        ahead = max(self.batch_size, self.threads)
        limit = pixels_in, MAX_WAITING_PIXELS
        with closing(map_ahead(self._read, pictures, self.threads, ahead, *limit)) as read:
            for batch in batches(read, self._is_full):
                yield from self._predicted(batch)

    def _read(self, picture: Picture) -> Picture:
        if picture.read is None:
            return picture
        try:
            picture.rgb, picture.given = picture.read()
        except InputError as error:
            picture.unreadable = error
            return picture
        if self._batch_model is not None:
            with located(picture.place):
                picture.prepared = self._batch_model.prepare(picture.rgb, picture.given)
        return picture

    def _is_full(self, batch: list[Picture]) -> bool:
        return len(batch) >= self.batch_size or sum(map(pixels_in, batch)) >= MAX_WAITING_PIXELS

    def _predicted(self, batch: list[Picture]) -> Iterator[Picture]:
        wanted = [picture for picture in batch if picture.is_for_the_model]
        problem = None
        if len(wanted) > 1:
            try:
                self._run(wanted)
            except Exception as error:  # Done singly, the picture at fault raises it again.
                problem = "it ran out of memory" if is_out_of_memory(error) else repr(error)
        for picture in batch:
            if picture.is_for_the_model and (problem or len(wanted) == 1):
                with located(picture.place):
                    self._run([picture])
            yield picture
        if problem:
            self.batch_size = len(wanted) // 2
            message = "A batch of %d images was done singly (%s). Going on with batches of %d."
            logger.warning(message, len(wanted), problem, self.batch_size)

    def _run(self, pictures: list[Picture]) -> None:
        if self._batch_model is None:
            outputs = [self._infer(x.rgb, x.given, **self._options) for x in pictures]
        else:
            prepared = [picture.prepared for picture in pictures if picture.prepared]
            outputs = self._batch_model.run_batch(prepared, **self._options)
        for picture, output in zip(pictures, outputs, strict=True):
            picture.output, picture.prepared = output, None


def check_batch_size(batch_size: int | None, takes_batches: bool) -> None:
    """Refuses a size that is no positive integer, and warns of one that will have no effect."""
    size = 1 if batch_size is None else checks.as_integer(batch_size, "batch_size", minimum=1)
    if size > 1 and not takes_batches:
        logger.warning("This model takes one image at a time, whatever the batch size.")


def pixels_in(picture: Picture) -> int:
    """Returns how many pixels a picture has, or will have once it is read."""
    return picture.num_pixels if picture.rgb is None else picture.rgb.size // 3


def pixels_in_file(path: ImageSource) -> int:
    """Returns the number of pixels that an image's header states, or 0 if it is unreadable."""
    try:
        width, height = read_image_size(path, exif=False)
    except InputError:
        return 0  # It is reported when its turn comes.
    return width * height


def keeps_methods(instance: object, *methods: Callable[..., Any]) -> bool:
    """Says whether an object has these very methods, which no subclass or patch has replaced."""
    found = (getattr(getattr(instance, x.__name__), "__func__", None) for x in methods)
    return tuple(found) == methods
