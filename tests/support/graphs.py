"""Models and checks that the tests of /graph and of the web page share."""

import numpy as np
from onnx import helper

from support.models import Graph, randn

MEASURING = ("Shape", "Size")
AWKWARD_NAMES = [
    "<script>window.broken = 1</script>",
    '"]; evil [label="x',
    "two\nlines\\n &amp; <b>'é\\",
]


def awkward_case():
    """Its input, dimension, nodes and values have AWKWARD_NAMES."""
    first, second, third = AWKWARD_NAMES
    g = Graph()
    x = g.input(randn(2, 3), first + " in", shape=[second, 3])
    y = g.Softmax(x, name=first, outputs=first)
    y = g.Transpose(y, name=second, outputs=second)
    return g.build(g.Softmax(y, name=third, outputs=third))


def chain_case(length):
    """Each node feeds the next, and no pass can remove any."""
    g = Graph()
    value = g.input(randn(2, 4), "x")
    for i in range(length):
        op = ("Tanh", "Neg", "Softmax", "Abs")[i % 4]
        value = g.node(op, value, name=f"node{i}", outputs=f"value{i}")
    return g.build(value, annotate=False)


def loop_case(trips=3):
    """A dense layer before a Loop, one in its body and one after it."""
    g = Graph()
    start = g.Relu(g.MatMul(g.input(randn(2, 8), "x"), randn(8, 8), name="before"))
    body = Graph(parent=g)
    body.input(np.int64(0), "trip")
    going, state = body.input(np.bool_(True), "going"), body.input(randn(2, 8), "state")
    state = body.Tanh(body.MatMul(state, randn(8, 8), name="inside"), name="squash", outputs="next")
    count = g.input(np.int64(trips), "trips")
    end = g.Loop(count, None, start, body=body.graph(body.Identity(going), state), name="loop")
    case = g.build(g.Sigmoid(g.MatMul(end, randn(8, 4), name="after"), outputs="y"), annotate=False)
    case.model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [2, 4]))
    return case


def unfolded_nodes(model):
    """The origin names of the nodes that change an input's values, for more than their shape."""
    graph = model.graph
    varying = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    only_measured, read = set(), {value.name for value in graph.output}
    for node in reversed(graph.node):
        is_idle = only_measured.intersection(node.output) and not read.intersection(node.output)
        (only_measured if is_idle or node.op_type in MEASURING else read).update(node.input)
    only_measured -= read
    names = set()
    for node in graph.node:
        if node.op_type not in MEASURING and varying.intersection(node.input):
            varying.update(node.output)
            if node.op_type not in ("Identity", "Dropout") and set(node.output) - only_measured:
                names.add(node.name or node.output[0])
    return names


def origins(layers):
    return {name for layer in layers for name in layer["origin"]}
