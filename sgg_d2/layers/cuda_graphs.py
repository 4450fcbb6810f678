"""Replays a network's kernels from a CUDA graph, since starting them takes longer than they run."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from sgg_d2 import compat
from sgg_d2.layers.blocks import Prepared, enter_eval_mode, is_inferring, working_type
from sgg_d2.precision import current_shortcuts

_Result = TypeVar("_Result", Tensor, dict[str, Tensor])

# Each keeps its inputs and outputs on the GPU. Further shapes are run the ordinary way.
MAX_RECORDINGS = 8

_LOCK = threading.RLock()


@dataclass
class _Recording:
    """A CUDA graph, with the tensors that it always reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any
    prepared: list[object]  # The graph reads these, so their memory must not go to another use.


@dataclass
class _Recordings:
    """The graphs of one module, which hold for as long as its weights have this `state`.

    They share their working memory, so each waits until the one before it `has_finished`.
    """

    state: object
    by_inputs: dict[object, _Recording] = field(default_factory=dict)
    seen: set[object] = field(default_factory=set)
    has_finished: torch.cuda.Event = field(default_factory=torch.cuda.Event)


# Not in the modules themselves, which have to be copied and pickled.
_of_module: WeakKeyDictionary[nn.Module, _Recordings] = WeakKeyDictionary()


def replayed(module: nn.Module, function: Callable[..., _Result], *inputs: Tensor) -> _Result:
    """Gives `function(*inputs)`, from a CUDA graph if the current `Shortcuts` allow it.

    The second call with inputs of some shapes records the graph, and later ones replay it. A module
    with hooks is never replayed, since they would not run.

    Args:
        module: has all the weights that the function reads. It has no other replayed function.
        function: must start the same kernels whatever the inputs' values, and never wait for them.
    """
    if not (inputs[0].is_cuda and current_shortcuts().cuda_graphs and is_inferring(module)):
        return function(*inputs)
    state = compat.state_of_module(module, harmless_hook=enter_eval_mode)
    if state is None or torch.overrides.has_torch_function(inputs):
        return function(*inputs)  # Something wants to see each step.
    key = working_type(inputs[0]), *((x.shape, x.stride(), x.dtype) for x in inputs)
    with _LOCK, torch.cuda.device(inputs[0].device):
        recordings = _of_module.get(module)
        if recordings is None or recordings.state != state:
            recordings = _of_module[module] = _Recordings(state)
        if key not in recordings.by_inputs:
            if key not in recordings.seen or len(recordings.by_inputs) >= MAX_RECORDINGS:
                recordings.seen.add(key)
                return function(*inputs)
            pool = next((other.graph.pool() for other in recordings.by_inputs.values()), None)
            recordings.by_inputs[key] = _record(module, function, inputs, pool)
        return _replay(recordings.by_inputs[key], inputs, recordings.has_finished)


def _record(
    module: nn.Module, function: Callable[..., Any], inputs: tuple[Tensor, ...], pool: Any
) -> _Recording:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.inference_mode(False):  # Later calls write to them, in any mode.
        kept = [torch.empty_like(tensor).copy_(tensor) for tensor in inputs]
    # Weights that autocast has cast and cached are freed at the end of its block.
    casting: Any = {"enabled": torch.is_autocast_enabled("cuda"), "cache_enabled": False}
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.autocast("cuda", **casting):
        torch.clear_autocast_cache()
        function(*kept)  # Libraries set themselves up for each stream and thread.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            outputs = function(*kept)
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    layers = (layer for layer in module.modules() if isinstance(layer, Prepared))
    return _Recording(graph, kept, outputs, [layer.all_prepared for layer in layers])


def _replay(recording: _Recording, inputs: tuple[Tensor, ...], finished: torch.cuda.Event) -> Any:
    finished.wait()  # The GPU waits, in case that another thread uses another stream.
    for kept, tensor in zip(recording.inputs, inputs, strict=True):
        kept.copy_(tensor)
    recording.graph.replay()
    outputs = recording.outputs
    if isinstance(outputs, Tensor):
        results: Any = outputs.clone()
    else:
        results = {name: tensor.clone() for name, tensor in outputs.items()}
    finished.record()
    return results
