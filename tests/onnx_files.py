"""Small ONNX files with random weights, built from the operators of the published face recognisers."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self):
        self.nodes, self.weights, self.last = [], [], "input"

    def weight(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape):
        return self.weight((torch.randn(shape) / (np.prod(shape[1:]) if shape[1:] else 4) ** 0.5).numpy())

    def add(self, operator, *inputs, **options):
        self.nodes.append(helper.make_node(operator, [self.last, *inputs], [f"v{len(self.nodes)}"], **options))
        self.last = self.nodes[-1].output[0]
        return self.last

    def norm(self, width):
        gain, variance = (self.weight((0.5 + torch.rand(width)).numpy()) for _ in range(2))
        self.add("BatchNormalization", gain, self.random(width), self.random(width), variance, epsilon=1e-3)

    def conv(self, before, after, stride, group=1):
        self.add("Conv", self.random(after, before // group, 3, 3), pads=[1] * 4, strides=[stride] * 2, group=group)
        self.norm(after)
        return self.add("PRelu", self.random(after, 1, 1))

    def save(self, path, side=112, list_weights=False):
        inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, side, side])]
        if list_weights:
            inputs += [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in self.weights]
        outputs = [helper.make_tensor_value_info(self.last, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "recogniser", inputs, outputs, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), path)
        return path


def _head(graph):
    graph.add("Flatten")
    graph.add("Gemm", graph.random(16, 8 * 7 * 7), graph.random(16), transB=1)
    graph.norm(16)


def sface(path):
    """As the fp32 file: it scales its own input, is depthwise, and lists its weights as inputs."""
    graph = Graph()
    graph.add("Sub", graph.weight(np.float32([127.5])))
    graph.add("Mul", graph.weight(np.float32([1 / 128])))
    graph.conv(3, 8, 2)
    for _ in range(3):
        graph.conv(8, 8, 2, group=8)
    graph.add("Dropout", ratio=0.4)
    _head(graph)
    return graph.save(path, list_weights=True)


def arcface(path, side=112):
    """As glintr100 and w600k_r50: residual blocks on an input from -1 to 1."""
    graph = Graph()
    graph.conv(3, 8, 2)
    for _ in range(3):
        skipped = graph.conv(8, 8, 2)
        graph.conv(8, 8, 1)
        graph.add("Add", skipped)
    _head(graph)
    return graph.save(path, side)
