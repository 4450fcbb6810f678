"""Runs the benchmark's cases, each in a new process, and formats the results as a table.

Trained models have their full size and generated weights. Images are 600 x 800 and decoded already,
and loading a model is not counted unless the case says so. Run it on a quiet machine.
"""

import logging
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
from tabulate import tabulate

from sgg_d2.benchmark.cases import GROUPS, Case, Setting, Stream
from sgg_d2.benchmark.timing import Measurement
from sgg_d2.benchmark.workload import write_model
from sgg_d2.precision import PRECISIONS, has_instructions
from sgg_d2.utils.progress import progress

_Result = TypeVar("_Result")
_STAGES = ("backbone", "rpn", "boxes", "pairs", "rest")

Row = dict[str, Any]


def run_benchmark(
    groups: Sequence[str], device: str, repeats: int = 3, opts: Sequence[Any] = ()
) -> list[Row]:
    """Measures every case of some groups.

    Args:
        groups: keys of `cases.GROUPS`.
        device: "cpu" or "cuda".
        repeats: the number of timed runs, of which the median is reported.
        opts: KEY VALUE pairs that change our models, but not the baseline.

    Returns:
        For each case its "group", "case" and the fields of its `Measurement`, with "seconds" in
        all. "ratio" is how many times as fast it is as its group's first case, which has None.
    """
    cases = [
        (group, case) for group in groups for case in GROUPS[group] if _is_supported(case, device)
    ]
    with tempfile.TemporaryDirectory(prefix="sgg_d2_benchmark_") as folder:
        setting = Setting(Path(folder), device, repeats, opts)
        predictors = sorted({case.predictor for _, case in cases if case.predictor})
        for name in progress(predictors, "Making models", unit="model", leave=False):
            _in_new_process("cpu", write_model, setting.weights(name), name, opts)
        measured = [
            (group, case, _in_new_process(device, case.measure, setting))
            for group, case in progress(cases, "Timing", unit="case", leave=False)
        ]
    return list(_rows(measured))


def format_rows(rows: Sequence[Row]) -> str:
    """Formats what `run_benchmark` returned as an aligned table."""
    table = [
        [row["group"], row["case"], row["seconds"], row["ratio"]]
        + [row["stages"].get(stage) for stage in _STAGES]
        + [row["peak_gib"], ", ".join(f"{count} {name}" for name, count in row["facts"].items())]
        for row in rows
    ]
    headers = ["", "", "seconds", "ratio", *_STAGES, "peak GiB", ""]
    return tabulate(table, headers, floatfmt=["", "", ".3f", *[".2f"] * (len(_STAGES) + 3)])


def _is_supported(case: Case, device: str) -> bool:
    """Returns False for what takes minutes and tells nothing, such as an emulated format."""
    if isinstance(case, Stream) and device == "cpu":
        return False
    formats = (dtype for name, dtype in PRECISIONS.items() if name in case.opts)
    return all(has_instructions(dtype, torch.device(device)) for dtype in formats)


def _rows(measured: Sequence[tuple[str, Case, Measurement]]) -> Iterator[Row]:
    references: dict[str, Measurement] = {}
    for group, case, result in measured:
        reference = references.setdefault(group, result)
        yield {
            "group": group,
            "case": case.name,
            "seconds": result.seconds,
            "ratio": None if reference is result else reference.seconds / result.seconds,
            "stages": result.stages,
            "peak_gib": result.peak_gib,
            "facts": result.facts,
        }


def _in_new_process(device: str, work: Callable[..., _Result], *arguments: Any) -> _Result:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _set_up, (torch.get_num_threads(), device)) as pool:
        return pool.submit(work, *arguments).result()


def _set_up(num_threads: int, device: str) -> None:
    torch.set_num_threads(num_threads)
    if device.startswith("cuda:"):  # The clock waits for the current GPU, whose memory is reported.
        torch.cuda.set_device(device)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # Such as that one checkpoint serves two tasks.
