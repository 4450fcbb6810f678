"""Loops that a trace can follow, however often they run, and whatever layers their steps call.

A trace would unroll a Python loop. So `repeat` traces one step, between two markers, and
`close_loops` then moves all nodes that lie between those into the body of an ONNX `Loop`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx
import torch
from onnx import GraphProto, NodeProto, TensorProto, helper
from torch import Tensor

_Kinds = Sequence[tuple[torch.dtype, int]]  # The type and the rank of each of some tensors.

_MARKER_DOMAIN = "sgg_d2"
_ELEMENT_TYPES = {
    torch.bool: TensorProto.BOOL,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
}


def repeat(
    count: Tensor | int,
    step: Callable[..., Sequence[Tensor]],
    *state: Tensor,
    goes_on: Callable[..., Tensor] = lambda *state: torch.tensor(True),
) -> Sequence[Tensor]:
    """Computes `state = step(index, *state)` for each index below `count`, and returns the state.

    While it is traced it takes exactly one step, so that step has to work even if `count` is 0,
    and has to leave a state of the final shapes, which later code can work with.

    Args:
        count: the most steps to take.
        step: gets the index as a tensor without dimensions. It changes no tensor in place.
        state: the tensors that go from step to step.
        goes_on: says of a state whether another step is needed.
    """
    if not torch.jit.is_tracing():
        for index in torch.arange(int(count)):
            if not goes_on(*state):
                break
            state = tuple(step(index, *state))
        return state
    count = count if isinstance(count, Tensor) else torch.tensor(count)
    index, _, *within = _mark("LoopStart", count, goes_on(*state), *state)
    within = list(step(index, *within))
    index, _, *after = _mark("LoopEnd", index, goes_on(*within), *within)
    _Use.apply(index)
    return after


def collect(count: Tensor | int, step: Callable[[Tensor], Tensor]) -> Tensor:
    """Stacks `step(index)`, always of one shape, for each index below a `count` of at least 1."""
    if not torch.jit.is_tracing():
        return torch.stack([step(index) for index in torch.arange(int(count))])
    count = count if isinstance(count, Tensor) else torch.tensor(count)
    index, goes_on = _mark("LoopStart", count, torch.tensor(True))
    ends = index, goes_on, step(index)
    return _Stack.apply(_kinds(ends), count, *ends)


def _kinds(tensors: Sequence[Tensor]) -> _Kinds:
    return [(tensor.dtype, tensor.ndim) for tensor in tensors]


def _mark(name: str, *tensors: Tensor) -> Sequence[Tensor]:
    return _Marker.apply(name, _kinds(tensors), *tensors)


def _add_marker(graph: Any, name: str, kinds: _Kinds, values: Any, of_outputs: _Kinds) -> Any:
    """Adds a node that notes the `kinds` of its inputs, and whose outputs may have any sizes."""
    types, ranks = [_ELEMENT_TYPES[dtype] for dtype, _ in kinds], [rank for _, rank in kinds]
    node, count = f"{_MARKER_DOMAIN}::{name}", len(of_outputs)
    outputs = graph.op(node, *values, types_i=types, ranks_i=ranks, outputs=count)
    for output, (dtype, rank) in zip(outputs if count > 1 else [outputs], of_outputs, strict=True):
        output.setType(values[0].type().with_dtype(dtype).with_sizes([None] * rank))
    return outputs


class _Marker(torch.autograd.Function):
    """Passes on a number of steps or an index, a condition and a state, by way of one node."""

    @staticmethod
    def forward(_: Any, name: str, kinds: _Kinds, count: Tensor, *rest: Tensor) -> Any:
        return torch.zeros_like(count), *(tensor.clone() for tensor in rest)

    @staticmethod
    def symbolic(graph: Any, name: str, kinds: _Kinds, *values: Any) -> Any:
        return _add_marker(graph, name, kinds, values, kinds)


class _Stack(torch.autograd.Function):
    """Ends a loop that has no state, and stands for the results of all its steps."""

    @staticmethod
    def forward(_: Any, kinds: _Kinds, count: Tensor, *ends: Tensor) -> Tensor:
        return torch.stack([ends[-1]] * int(count))

    @staticmethod
    def symbolic(graph: Any, kinds: _Kinds, count: Any, *ends: Any) -> Any:
        dtype, rank = kinds[-1]
        return _add_marker(graph, "LoopEnd", kinds, ends, [(dtype, rank + 1)])


class _Use(torch.autograd.Function):
    """Reads a tensor and leaves no node. The exporter fails on a marker that nothing reads."""

    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        return tensor.clone()

    @staticmethod
    def symbolic(graph: Any, value: Any) -> Any:
        return value


def close_loops(graph: GraphProto) -> None:
    """Replaces each pair of markers by a `Loop`, inner ones first.

    The body has the nodes that depend on the step's index or state. Whatever is the same in all
    steps thus stays outside and is computed once, since a body may read its graph's values.
    """
    nodes: list[NodeProto] = []
    for node in graph.node:
        if (node.domain, node.op_type) != (_MARKER_DOMAIN, "LoopEnd"):
            nodes.append(node)
            continue
        position = next(i for i, x in enumerate(nodes) if node.input[0] in x.output)
        start, later = nodes[position], nodes[position + 1 :]
        del nodes[position:]
        varying, body = set(start.output), []
        for other in later:
            if varying.isdisjoint(names_read([other])):
                nodes.append(other)
            else:
                varying.update(other.output)
                body.append(other)
        nodes.append(_loop(start, body, node))
    closed = GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(closed.node)


def names_read(nodes: Iterable[NodeProto]) -> Iterator[str]:
    """Yields the names of all values that these nodes read, in their subgraphs too."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


def _loop(start: NodeProto, body: list[NodeProto], end: NodeProto) -> NodeProto:
    # A body's outputs have to be its own, and a step may hand on a value that it did not make.
    results = [f"{end.name}/next_{number}" for number in range(len(end.input))]
    copies = [
        helper.make_node("Identity", [value], [result])
        for value, result in zip(end.input[1:], results[1:], strict=True)
    ]
    inputs, outputs = _described(start.output, start), _described(results, end)[1:]
    step = helper.make_graph([*body, *copies], f"{start.name}/step", inputs, outputs)
    finals = end.output[2 - len(end.input) :]  # All but the index and the condition.
    return helper.make_node("Loop", start.input, finals, start.name, body=step)


def _described(names: Sequence[str], marker: NodeProto) -> list[onnx.ValueInfoProto]:
    types, ranks = (helper.get_node_attr_value(marker, key) for key in ("types", "ranks"))
    return list(map(helper.make_tensor_value_info, names, types, ([None] * x for x in ranks)))
