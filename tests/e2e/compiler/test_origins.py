"""A layer's origin has the ONNX nodes that it was made from, and no others."""

import functools
import random

import numpy as np
import pytest

from support import Graph, randn
from support.graphs import origins
from support.models import reseed

CHANNELS = 4
MOVERS = {"Split", "Concat", "Reshape", "Transpose"}


def layers_of(server, case, **fields):
    return server.post("/graph/debug", {"inputs": case.inputs} | fields)["layers"]


def origin_of(layers, node, op):
    (layer,) = (layer for layer in layers if node in layer["origin"] and op in layer["op"])
    return set(layer["origin"])


def test_a_convolution_after_a_split_is_not_made_from_those_before(engine):
    g = Graph()
    y = g.Conv(g.input(randn(1, 4, 8, 8)), randn(8, 4, 1, 1), name="a")
    left, right = g.Split(g.Conv(y, randn(8, 8, 1, 1), name="b"), [4, 4], axis=1, outputs=2)
    case = g.build(left, g.Conv(right, randn(4, 4, 1, 1), name="c"))
    with engine.serve(case) as server:
        layers = layers_of(server, case)
    for name in "abc":
        assert origin_of(layers, name, "Conv") & set("abc") == {name}


def test_a_view_is_not_given_to_a_layer_of_another_branch(engine):
    g = Graph()
    view = g.Reshape(g.input(randn(6)), [2, 3], name="view")
    other = g.Softmax(g.input(randn(3, 2)), name="other")
    case = g.build(g.MatMul(view, other, name="product"))
    with engine.serve(case) as server:
        assert [layer["origin"] for layer in layers_of(server, case)] == [
            ["other"],
            ["view", "product"],
        ]


def test_a_long_run_of_folded_scales_keeps_every_node(engine):
    g = Graph()
    y = g.MatMul(g.input(randn(2, 8)), randn(8, 100), name="product")
    names = [f"scale{i}" for i in range(300)]
    for name in names:
        y = g.Mul(y, 1 + randn(100) / 100, name=name)
    case = g.build(y)
    with engine.serve(case) as server:
        assert origins(layers_of(server, case)) == {"product", *names}


def branching_case(seed):
    """Images of one shape, each made from any earlier ones. No node repeats another."""
    rng = random.Random(seed)
    reseed(seed)
    dtype = rng.choice([np.float32, np.float32, np.float16])
    side = rng.choice([6, 6, 160])  # large images run in bands
    g = Graph()

    def weight(*shape):
        return randn(*shape, dtype=dtype) / 4

    def conv(x, channels=CHANNELS):
        size = rng.choice([1, 3])
        bias = [weight(CHANNELS)] * rng.randrange(2)
        return g.Conv(x, weight(CHANNELS, channels, size, size), *bias, pads=[size // 2] * 4)

    def split(x):
        left, right = g.Split(x, [2, 2], axis=1, outputs=2)
        return g.Add(conv(left, 2), conv(right, 2))

    @functools.cache
    def lines(x):
        return g.Reshape(x, [-1, side])

    def product(x):
        rows = g.MatMul(lines(x), weight(side, side))
        return g.Reshape(g.Add(rows, weight(side)), [1, CHANNELS, side, side])

    blocks = [
        conv,
        conv,
        split,
        product,
        lambda x: g.Tanh(conv(x)),
        lambda x: g.PRelu(x, weight(CHANNELS, 1, 1)),
        lambda x: g.BatchNormalization(x, *[np.abs(weight(CHANNELS)) + 1] * 4),
        lambda x: g.Mul(g.Sub(x, weight(CHANNELS, 1, 1)), weight(CHANNELS, 1, 1)),
        lambda x: g.Add(conv(x), rng.choice(values)),
        lambda x: conv(g.Concat(conv(x), rng.choice(values), axis=1), 2 * CHANNELS),
        lambda x: g.Mul(x, g.GlobalAveragePool(conv(x))),
        lambda x: g.Transpose(
            g.Softmax(g.Transpose(conv(x), perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2]
        ),
    ]
    values = [g.input(randn(1, CHANNELS, side, side, dtype=dtype), "x")]
    for _ in range(rng.randrange(3, 10)):
        values.append(rng.choice(blocks)(rng.choice(values[-2:])))
    read = {name for node in g.nodes for name in node.input}
    return g.build(*(value for value in values if value not in read))


def is_connected(nodes):
    reached, values = [], {*nodes[0].output}
    while joining := [n for n in nodes if n not in reached and values & {*n.input, *n.output}]:
        reached += joining
        values.update(name for node in joining for name in [*node.input, *node.output])
    return len(reached) == len(nodes)


@pytest.mark.parametrize("seed", range(30))
def test_layers_of_branching_graphs_are_made_from_their_origins(engine, seed):
    case = branching_case(seed)
    nodes = {node.output[0]: node for node in case.model.graph.node}
    working = {name for name, node in nodes.items() if node.op_type not in MOVERS}
    with engine.serve(case) as server:
        steps = server.get("/graph/plan")["steps"]
    assert working <= origins(steps)
    for op in ("Conv", "MatMul"):
        for name in (name for name in nodes if nodes[name].op_type == op):
            # Its bias, and what changes its layout or datatype, may be layers of their own.
            assert len({s["name"] for s in steps if name in s["origin"] and op in s["op"]}) == 1
    for step in steps:
        made_from = [nodes[name] for name in step["origin"]]
        assert len(set(step["origin"])) == len(made_from)
        assert is_connected(made_from), step
        if "Conv" in step["op"]:
            assert sum(node.op_type == "Conv" for node in made_from) == step["op"].count("Conv")
