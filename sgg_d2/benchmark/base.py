"""What every case of the benchmark is given, and what it has to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgg_d2.benchmark.timing import Measurement

_PREDCLS = ("MODEL.RELATION_HEAD.TASK", "predcls")


@dataclass(frozen=True)
class Setting:
    """What all cases of one benchmark run share.

    Attributes:
        folder: holds each predictor's checkpoint. Cases write their files there too.
        device: "cpu" or "cuda".
        repeats: the number of timed runs, of which the median is reported.
        opts: the user's KEY VALUE pairs.
    """

    folder: Path
    device: str
    repeats: int
    opts: Sequence[Any] = ()

    def weights(self, predictor: str) -> Path:
        """Returns the path of the checkpoint for a predictor's name."""
        return self.folder / f"{predictor.replace('/', '_')}.pth"


@dataclass(frozen=True)
class Case:
    """One row of the benchmark. Each is measured in a new process, so that peak memory is its own.

    Attributes:
        name: the row's title.
        num_boxes: how many boxes are given, for PredCls. With None, 80 objects are detected.
        predictor: the predictor or the config whose checkpoint it needs, or None.
        opts: KEY VALUE pairs that change the checkpoint's config.
    """

    name: str
    num_boxes: int | None = None
    predictor: str | None = "MOTIFS"
    opts: Sequence[Any] = ()

    def measure(self, setting: Setting) -> Measurement:
        """Runs the case, and returns its times and peak memory."""
        raise NotImplementedError

    def all_opts(self, setting: Setting) -> list[Any]:
        """Returns `opts` after the KEY VALUE pairs that set the device and the task."""
        return ["MODEL.DEVICE", setting.device, *(_PREDCLS if self.num_boxes else ()), *self.opts]
