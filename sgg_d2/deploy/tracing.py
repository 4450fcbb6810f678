"""Traces the model's own code into an ONNX graph that holds for any image and number of objects.

Most of that code can be traced as it is. What cannot, because it loops over objects or computes in
NumPy, has a *twin*: a function for a single image that takes its place while a trace is running.

A twin writes its loop with `loops.repeat`. Whoever changes what such a step computes has to change
its twin too, and tests/deploy/ compares the two.
"""

import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import chain
from typing import Any, TypeVar
from unittest.mock import patch

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from sgg_d2.compat import without_onnx_log
from sgg_d2.deploy.loops import close_loops, names_read
from sgg_d2.deploy.operators import OPSET, ExportableOperators
from sgg_d2.structures.instances import Detections

Shape = Sequence[int | str]
_Twin = TypeVar("_Twin", bound=Callable[..., Any])

_TWINS: dict[Callable[..., Any], Callable[..., Any]] = {}
_MODEL_CODE = ("sgg_d2.modeling.", "sgg_d2.layers.", "sgg_d2.structures.instances")
_LIBRARIES = ("sgg_d2.", "torch.", "torchvision.", "detectron2.", "timm.", "transformers.")
_ONE_AT_A_TIME = threading.Lock()


def twin_of(original: Callable[..., Any]) -> Callable[[_Twin], _Twin]:
    """Makes the decorated function stand in for a function or a method in every trace."""

    def register(twin: _Twin) -> _Twin:
        _TWINS[original] = twin
        return twin

    return register


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    shapes: Mapping[str, Shape],
) -> onnx.ModelProto:
    """Traces a module, and returns its graph with the weights that it reads.

    Args:
        module: in evaluation mode, on the CPU.
        inputs: examples of its arguments, by name and in order.
        outputs: the names of its results.
        shapes: of all those, with a word for each size that varies.
    """
    axes = {
        name: {axis: size for axis, size in enumerate(shapes[name]) if isinstance(size, str)}
        for name in (*inputs, *outputs)
    }
    file = io.BytesIO()
    with _ONE_AT_A_TIME, _twins_in_place(module), _quietly(), torch.no_grad():
        torch.onnx.export(
            _WithExportableOperators(module).eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            # The exporter would copy the weights several times, so they are added afterwards.
            export_params=False,
            do_constant_folding=False,
            autograd_inlining=False,
            dynamo=False,  # The newer exporter unrolls an LSTM to the traced length.
        )
    model = onnx.load_from_string(file.getvalue())
    close_loops(model.graph)
    model.ClearField("opset_import")
    model.opset_import.add(version=OPSET)
    _declare(model.graph, inputs, shapes)
    _add_weights(model.graph, module.state_dict(prefix="model."))
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """Holds back the exporter's warnings, and the whole graph that it prints if it fails."""
    with warnings.catch_warnings(), without_onnx_log():
        warnings.simplefilter("ignore")  # They are of possible constants, which the check finds.
        yield


def _add_weights(graph: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    """Stores those of the weights that the graph reads."""
    # The exporter makes one of two equal weights a copy, which onnxruntime warns of in a loop.
    for position in reversed(range(len(graph.node))):
        if graph.node[position].output[0] in weights:
            del graph.node[position]
    for name in sorted(weights.keys() & names_read(graph.node)):
        graph.initializer.add().CopyFrom(numpy_helper.from_array(weights[name].numpy(), name))


def _declare(
    graph: onnx.GraphProto, inputs: Mapping[str, Tensor], shapes: Mapping[str, Shape]
) -> None:
    """Lists exactly these inputs, even one that is not read, and gives all ends their shapes."""
    describe = onnx.helper.make_tensor_value_info
    types = {name: numpy_helper.from_array(x.numpy()).data_type for name, x in inputs.items()}
    outputs = [describe(x.name, x.type.tensor_type.elem_type, shapes[x.name]) for x in graph.output]
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    graph.input.extend(describe(name, types[name], shapes[name]) for name in inputs)
    graph.output.extend(outputs)


class _WithExportableOperators(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Any:
        with ExportableOperators():
            return self.model(*inputs)


@contextmanager
def _twins_in_place(model: nn.Module) -> Iterator[None]:
    """Swaps in the twins, and a `len` and a `max` that keep a number of objects variable."""
    fixed = set(map(id, chain(model.parameters(), model.buffers())))

    def length(sized: Any) -> Any:
        varies = isinstance(sized, Tensor | Detections) and id(sized) not in fixed
        return sized.__len__() if varies else len(sized)  # `len` would make a constant of it.

    kinds = {type(part).__module__ for part in model.modules()}
    extensions = {name for name in kinds if not name.startswith(_LIBRARIES)}
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name.startswith(_MODEL_CODE) or name in extensions
    ]
    swaps: list[tuple[Any, str, Any, Any]] = []
    for module in modules:
        swaps += [(module, "len", len, length), (module, "max", max, _largest)]
    for original, twin in _TWINS.items():
        home, (*path, name) = sys.modules[original.__module__], original.__qualname__.split(".")
        owners = [reduce(getattr, path, home)] if path else modules
        swaps += [(x, name, original, twin) for x in owners if vars(x).get(name) is original]
    with ExitStack() as stack:
        for owner, name, original, twin in swaps:
            stack.enter_context(patch.object(owner, name, _in_traces(twin, original), create=True))
        yield


def _in_traces(twin: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves other threads the original, so that they can go on predicting during an export."""

    def either(*args: Any, **kwargs: Any) -> Any:
        return (twin if torch.jit.is_tracing() else original)(*args, **kwargs)

    return either


def _largest(*values: Any, **options: Any) -> Any:
    if len(values) > 1 and any(isinstance(value, Tensor) for value in values):
        return reduce(torch.maximum, (x if torch.is_tensor(x) else torch.tensor(x) for x in values))
    return max(*values, **options)


def at_least_one(rows: Tensor) -> Tensor:
    """Returns (N, ...) rows as they are, or one row of zeros if there are none.

    Many operators refuse an empty tensor, so an image without objects is given a blank one.
    """
    padded = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
    return padded[: _largest(rows.shape[0], 1)]
