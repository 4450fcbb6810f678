"""Has the actors of Ray Data do the predicting of a run. Ray schedules and retries their tasks.

The process that was started checks the input, and alone writes the output folder. Workers read
the images and the weights, so every machine must see those under the same paths.
"""

import logging
import math
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from sgg_d2.batch.inputs import Request
from sgg_d2.batch.output_folder import EarlierLines
from sgg_d2.batch.ray_session import LOCAL, ray_session, require_ray
from sgg_d2.batch.run import FolderRun, Predictor, Result
from sgg_d2.errors import InputError
from sgg_d2.registry import load_extensions
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.streams import batches

logger = logging.getLogger(__name__)

_PICTURES_AT_ONCE = 64  # In a task, and so the most that a worker's death undoes of images.
_TASKS_OF_A_WORKER = 4  # At least, so that workers finish together.
_RETRIES = 5  # Ray's default has no end, so an image that kills its worker would stall the run.


@dataclass(frozen=True)
class _Task:
    """Successive requests of a run, of which the first is at `start`, and their earlier lines."""

    start: int
    requests: list[Request]
    earlier: EarlierLines


@dataclass
class _Answer:
    """Some results of a task, with all else that has happened in the worker since its last answer.

    Attributes:
        messages: the level and text of what was logged.
        num_failed: how many files could not be read.
        error: what ends the run.
    """

    results: list[Result] = field(default_factory=list)
    messages: list[tuple[int, str]] = field(default_factory=list)
    num_failed: int = 0
    error: Exception | None = None


class RayWorkers:
    """Predicts on Ray Data, as the `workers` of a `FolderRun`.

    Args:
        load: makes the predictor for a device, "cpu" or "cuda". Each worker calls it once.
        address: that of a cluster, as "HOST:PORT", or "local" to start Ray for this run.
        count: how many workers there are. The default is one for each GPU, or every two cores.
        device: the workers'. The default is "cuda" if the cluster has a GPU.
        run_class: makes each worker's run, from the arguments of `FolderRun`.
    """

    def __init__(
        self,
        load: Callable[[str], Predictor],
        address: str = LOCAL,
        count: int | None = None,
        device: str | None = None,
        run_class: Callable[..., FolderRun] = FolderRun,
    ) -> None:
        require_ray()
        if device not in (None, "cpu", "cuda"):
            raise InputError(f"Ray gives each worker its device; use cpu or cuda, not {device}")
        self._load, self._address, self._count, self._device = load, address, count, device
        self._run_class = run_class

    def __call__(self, run: FolderRun, earlier: EarlierLines) -> Generator[Result, None, None]:
        """Yields the run's results as they are finished, and logs what the workers have."""
        if not run.requests:
            return
        warned: set[str] = set()
        with (
            ray_session(self._address) as variables,
            closing(self._answers(run, earlier, variables)) as answers,
        ):
            for answer in answers:
                for level, text in answer.messages:
                    if text not in warned:
                        logger.log(level, "%s", text)
                    if level == logging.WARNING:  # Each worker would give it anew.
                        warned.add(text)
                run.num_failed += answer.num_failed
                yield from answer.results
                if answer.error:
                    raise answer.error

    def _answers(
        self, run: FolderRun, earlier: EarlierLines, variables: dict[str, str]
    ) -> Generator[_Answer, None, None]:
        import pyarrow
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        device, count, cores = self._plan(ray.cluster_resources(), len(run.requests))
        logger.info("Starting %d Ray worker%s on %s.", count, "s" * (count != 1), device)
        size = min(math.ceil(len(run.requests) / (count * _TASKS_OF_A_WORKER)), _PICTURES_AT_ONCE)
        # Tasks wait in Ray's object store, which spills to disk.
        pickled = map(pickle.dumps, _split(run.requests, earlier, size))
        stored: list[Any] = [ray.put(pyarrow.table({"task": [task]})) for task in pickled]
        tasks = ray.data.from_arrow_refs(stored)
        tasks.context.enable_progress_bars = False
        tasks.context.target_max_block_size = 1  # Each answer is sent at once, and by itself.
        load, folder = partial(self._load, device), run.graphs_file.parent
        run_class, settings = self._run_class, run.settings  # `self` and `run` are not sent.
        answers = tasks.map_batches(
            _Worker,
            fn_constructor_args=(
                os.getcwd(),
                lambda: run_class(load(), [], folder, settings),
                run.all_names,
            ),
            batch_size=1,  # A row is a task. With GPUs, Ray insists on a number.
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=count),
            num_cpus=cores,
            num_gpus=int(device == "cuda"),
            runtime_env={"env_vars": variables},
            max_task_retries=_RETRIES,
        )
        try:
            for row in answers.iter_rows():
                yield pickle.loads(row["answer"])
        except ray.exceptions.RayActorError:
            raise InputError(
                f"Ray's workers died {_RETRIES + 1} times on the same images, perhaps for want of "
                "memory; try fewer --ray-workers, and --resume"
            ) from None

    def _plan(self, resources: dict[str, float], num_files: int) -> tuple[str, int, int]:
        """Returns the workers' device, their number and the cores of each, for these resources."""
        cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        device = self._device or ("cuda" if gpus else "cpu")
        room, unit = (gpus, "GPUs") if device == "cuda" else (cores, "cores")
        count = self._count or max(gpus if device == "cuda" else cores // 2, 1)
        if count > room:
            problem = f"Ray has {room} {unit}, and the workers need {count}"
            if self._address == LOCAL:
                raise InputError(problem)
            logger.warning("%s; the rest wait until the cluster grows.", problem)
        return device, min(count, num_files), 2 if cores >= 2 * count else 1


def _split(requests: Sequence[Request], earlier: EarlierLines, size: int) -> Iterator[_Task]:
    """Yields tasks of `size` images. A video, with all its records, is a task by itself."""

    def task(stop: int) -> _Task:
        return _Task(stop - len(part), part, earlier.split_off(str(x.path) for x in part))

    part: list[Request] = []
    for number, request in enumerate(requests):
        if part and (part[-1].is_video or request.is_video):
            is_full = request.is_whole_video or request.path != part[-1].path
        else:
            is_full = len(part) >= size
        if is_full:
            yield task(number)
            part = []
        part.append(request)
    yield task(len(requests))


class _Worker(logging.Handler):
    """An actor that turns tasks into answers. As a handler it collects its process's messages."""

    def __init__(
        self, working_folder: str, make_run: Callable[[], FolderRun], all_names: Vocabulary
    ) -> None:
        super().__init__(logging.WARNING)
        self._working_folder, self._make_run, self._all_names = working_folder, make_run, all_names
        self._answer = _Answer()
        logging.getLogger("sgg_d2").addHandler(self)

    def __call__(self, batch: Any) -> Iterator[dict[str, list[bytes]]]:
        for task in batch["task"].to_pylist():
            try:
                for results in batches(self._results(task), lambda x: len(x) > _PICTURES_AT_ONCE):
                    self._answer.results = results
                    yield self._send()
            except (InputError, OSError) as error:  # Ray would bury it in a traceback.
                self._answer.error = error
            yield self._send()

    def emit(self, record: logging.LogRecord) -> None:
        self._answer.messages.append((record.levelno, record.getMessage()))

    @cached_property
    def _run(self) -> FolderRun:
        os.chdir(self._working_folder)
        load_extensions()
        run = self._make_run()
        run.all_names = self._all_names
        self._answer.messages.clear()  # The first process has loaded the model too, and said these.
        return run

    def _results(self, pickled_task: bytes) -> Iterator[Result]:
        run, task = self._run, pickle.loads(pickled_task)
        run.requests, run.num_failed = task.requests, 0
        with closing(run.results_of_rank(task.earlier)) as results:
            for result in results:
                number, frame = result.position
                yield replace(result, position=(task.start + number, frame))
        self._answer.num_failed = run.num_failed

    def _send(self) -> dict[str, list[bytes]]:
        answer, self._answer = self._answer, _Answer()
        return {"answer": [pickle.dumps(answer)]}
