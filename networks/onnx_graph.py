"""Runs the ONNX files of face recognisers in torch, so that they have gradients. Such a file holds no code."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_PADDING = 8  # more could make a small file ask for any amount of memory


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    top, left, bottom, right = pads = options.get("pads", [0] * 4)
    if options.get("auto_pad", b"NOTSET") != b"NOTSET" or (top, left) != (bottom, right) or max(pads) > MAX_PADDING:
        raise ValueError("it pads its convolutions in an unusual way")
    return F.conv2d(
        x, weight, bias, options.get("strides", 1), (top, left), options.get("dilations", 1), options.get("group", 1)
    )


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, block_size: int = 0) -> Tensor:
    def spread(values: Tensor) -> Tensor:
        if block_size:
            return values.index_select(axis, torch.arange(x.shape[axis]) // block_size)
        return values.view(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.numel() > 1 else values

    return (x.float() - (0 if zero is None else spread(zero))) * spread(scale)


def _gemm(a: Tensor, b: Tensor, c: Tensor | float = 0, **options: Any) -> Tensor:
    product = (a.T if options.get("transA") else a) @ (b.T if options.get("transB") else b)
    return options.get("alpha", 1) * product + options.get("beta", 1) * c


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "BatchNormalization": lambda x, gain, bias, mean, variance, epsilon=1e-5, **_: F.batch_norm(
        x, mean, variance, gain, bias, eps=epsilon
    ),
    "Constant": lambda value: value,
    "Conv": _conv,
    "DequantizeLinear": _dequantise,
    "Div": torch.div,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gemm": _gemm,
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "PRelu": lambda x, slope: F.prelu(x, slope.flatten()),
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape([side or x.shape[axis] for axis, side in enumerate(shape.tolist())]),
    "Sub": torch.sub,
}


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    options: dict[str, Any]

    def run(self, values: dict[str, Tensor]) -> None:
        values[self.output] = OPERATORS[self.operator](*(values[name] for name in self.inputs), **self.options)


class OnnxGraph(nn.Module):
    """A graph with one input and one output. What depends on no input, such as dequantising, is done once."""

    def __init__(self, path: Path) -> None:
        import onnx  # the host does not install it, and only this loader needs it

        def tensor(proto: Any) -> Tensor:
            if proto.data_location:
                raise ValueError("it keeps its weights in other files")
            values = torch.from_numpy(onnx.numpy_helper.to_array(proto).copy())
            return values.float() if values.is_floating_point() else values

        def option(attribute: Any) -> Any:
            value = onnx.helper.get_attribute_value(attribute)
            return tensor(value) if isinstance(value, onnx.TensorProto) else value

        super().__init__()
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        if unknown := sorted({node.op_type for node in graph.node} - OPERATORS.keys()):
            raise ValueError(f"it uses operators that SFace and ArcFace do not ({', '.join(unknown)})")
        fixed, self.nodes = {each.name: tensor(each) for each in graph.initializer}, []
        needed = {name for node in graph.node for name in node.input} - {node.output[0] for node in graph.node}
        (entry,) = (each for each in graph.input if each.name in needed - fixed.keys())  # some files list weights too
        self.entry, self.exit = entry.name, graph.output[0].name
        self.shape = [side.dim_value for side in entry.type.tensor_type.shape.dim][1:]
        for each in graph.node:
            options = {attribute.name: option(attribute) for attribute in each.attribute}
            node = Node(each.op_type, [name for name in each.input if name], each.output[0], options)
            if fixed.keys() >= set(node.inputs):
                node.run(fixed)
            else:
                self.nodes.append(node)
        self.names = sorted({name for node in self.nodes for name in node.inputs} & fixed.keys())
        self.weights = nn.ParameterList(nn.Parameter(fixed[name], requires_grad=False) for name in self.names)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Every value, in the order of their making."""
        values = dict(zip(self.names, self.weights, strict=True)) | {self.entry: x.to(self.weights[0].device)}
        for node in self.nodes:
            node.run(values)
        return values
