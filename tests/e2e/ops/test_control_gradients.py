"""Gradients through If, Loop and Scan, against central differences."""

import numpy as np
import pytest

from support import Graph, randn
from support.sessions import raises_status


def doubles(*shape):
    return randn(*shape, dtype=np.float64)


def loop_body(g):
    body = Graph(parent=g)
    return body, body.input(0), body.input(True)


def choice(g, condition, x, w):
    yes, no = Graph(parent=g), Graph(parent=g)
    then_branch = yes.graph(yes.Tanh(yes.MatMul(x, w)), yes.Identity(x))
    else_branch = no.graph(no.Sin(x), no.Concat(w, w, axis=0))
    return g.If(condition, then_branch=then_branch, else_branch=else_branch, outputs=2)


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("known", [True, False])
def test_if(engine, taken, known):
    g = Graph()
    x, w = g.input(doubles(2, 3), "x"), g.const(doubles(3, 3), "w")
    results = choice(g, g.const(taken) if known else g.input(taken), x, w)
    engine.check_gradients(g.build(*map(g.Cos, results)), wrt=["x", "w"])


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_loop_with_captures_and_a_state_that_starts_constant(engine, trips):
    g = Graph()
    x, w = g.input(doubles(4, 3), "x"), g.const(doubles(3, 3), "w")
    body, i, going = loop_body(g)
    h, lagging = body.input(doubles(3)), body.input(doubles(3))
    after = body.Tanh(body.Add(body.MatMul(h, w), body.Gather(x, i)))
    graph = body.graph(body.Identity(going), after, body.Mul(lagging, h), body.Sin(lagging))
    starts = g.input(doubles(3), "h"), g.const(doubles(3))
    results = g.Loop(g.input(trips), True, *starts, body=graph, outputs=3)
    engine.check_gradients(g.build(*results), wrt=["x", "w", "h"])


def test_loop_that_ends_on_its_data_and_grows_its_state(engine):
    g = Graph()
    body, _, _ = loop_body(g)
    state = body.input(doubles(1), shape=["n"])
    longer = body.Concat(state, body.Cos(state), axis=0)
    graph = body.graph(body.Less(body.Size(longer), 10), longer)
    engine.check_gradients(g.build(g.Loop(None, True, g.input(doubles(2)), body=graph)))


def test_if_inside_loop(engine):
    g = Graph()
    w = g.const(randn(3, 3), "w")
    body, i, going = loop_body(g)
    after, _ = choice(body, body.Less(i, 2), body.input(randn(2, 3)), w)
    graph = body.graph(body.Identity(going), after)
    case = g.build(g.Loop(4, None, g.input(randn(2, 3), "x"), body=graph))
    engine.check_gradients(case, wrt=["x", "w"])


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_directions": [1, 0], "scan_output_directions": [1]},
        {"scan_input_axes": [1, 0], "scan_output_axes": [-1]},
    ],
)
def test_scan(engine, attributes):
    g = Graph()
    w = g.const(doubles(3), "w")
    body = Graph(parent=g)
    h, a, b = (body.input(doubles(3)) for _ in range(3))
    after = body.Tanh(body.Add(body.Mul(h, w), a))
    inputs = g.input(doubles(3), "h"), g.input(doubles(3, 3), "a"), g.input(doubles(3, 3), "b")
    graph = body.graph(after, body.Mul(after, b))
    results = g.Scan(*inputs, body=graph, num_scan_inputs=2, outputs=2, **attributes)
    engine.check_gradients(g.build(*results), wrt=["h", "a", "b", "w"])
    engine.check_gradients(g.build(results[0]), wrt=["a", "b"], levels=(3,))


def test_a_long_loop(engine):
    g = Graph()
    body, _, going = loop_body(g)
    after = body.Add(body.input(doubles(1)), g.input(doubles(1), "step"))
    graph = body.graph(body.Identity(going), after)
    case = g.build(g.Loop(20000, True, doubles(1), body=graph, outputs="y"))
    with engine.serve(case) as server:
        assert server.gradients(case.inputs, {"y": {"index": 0}})["step"].tolist() == [20000]


def test_a_node_inside_a_body_is_named(engine):
    g = Graph()
    body, _, going = loop_body(g)
    steps = body.QuantizeLinear(body.input(randn(2)), 0.1, name="rounds")
    graph = body.graph(body.Identity(going), body.DequantizeLinear(steps, 0.1))
    case = g.build(g.Loop(2, True, g.input(randn(2)), body=graph, outputs="y"))
    with engine.serve(case) as server, raises_status(400, "no_gradient", "rounds"):
        server.gradients(case.inputs, {"y": {"index": 0}})


def stacking_loop(reads_list):
    """As torch.jit.script writes a loop that appends to a list, which is stacked afterwards."""
    g = Graph()
    x, start = g.input(doubles(2, 3), "x"), g.SequenceEmpty(dtype=11)
    body, _, going = loop_body(g)
    items, h = body.input([doubles(2, 3)]), body.input(doubles(2, 3))
    h = body.Sin(body.Mul(h, x))
    if reads_list:
        h = body.Add(h, body.Cast(body.SequenceLength(items), to=11))
    graph = body.graph(body.Identity(going), body.SequenceInsert(items, h), h, body.Neg(h))
    items, *others = g.Loop(4, True, start, x, body=graph, outputs=3)
    stacks = [g.ConcatFromSequence(items, axis=axis, new_axis=1) for axis in (0, -1)]
    return g.build(*stacks, g.SequenceAt(items, 1), *others)


def test_a_list_that_a_loop_collects_for_stacking(engine):
    engine.check(stacking_loop(reads_list=False))
    engine.check_gradients(stacking_loop(reads_list=False))
    engine.check(stacking_loop(reads_list=True))
