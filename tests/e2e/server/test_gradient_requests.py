"""POST /gradients: seeds, wrt, refusals and integrated gradients."""

import numpy as np
import pytest

from support import Graph, assert_same, decode, randn
from support.sessions import raises_status
from support.tensors import encode_all


class Network:
    """y = tanh(x w) v, with a dynamic batch and an input that it does not use."""

    def __init__(self, engine, serve, *flags):
        self.x, self.w, self.v = randn(2, 4), randn(4, 5), randn(5, 3)
        g = Graph()
        g.input(randn(3), "unused")
        product = g.MatMul(g.input(self.x, "x", ["n", 4]), g.const(self.w, "w"), outputs="sum")
        y = g.MatMul(g.Tanh(product, outputs="hidden"), g.const(self.v, "v"), outputs="y")
        case = g.build(y, g.ArgMax(y, outputs="class", axis=1))
        self.server, self.inputs = serve(engine.save(case), *flags), case.inputs
        self.hidden = np.tanh(self.x @ self.w)
        self.y = self.hidden @ self.v

    def gradients(self, seeds, **body):
        return self.server.gradients(self.inputs, seeds, **body)

    def integrate(self, **body):
        fixed = {"seeds": {"y": {"index": "argmax"}}, "method": "integrated"}
        return self.server.post("/gradients", {"inputs": encode_all(self.inputs)} | fixed | body)


@pytest.fixture
def net(engine, serve):
    return Network(engine, serve)


def test_inputs_weights_and_intermediate_values(net):
    dy = randn(2, 3)
    got = net.gradients({"y": dy}, wrt=["x", "w", "hidden", "v", "y", "unused", "x"])
    inner = dy @ net.v.T * (1 - net.hidden**2)
    want = {"x": inner @ net.w.T, "w": net.x.T @ inner, "hidden": dy @ net.v.T}
    want |= {"v": net.hidden.T @ dy, "y": dy, "unused": np.zeros(3, "f")}
    assert list(got) == list(want)
    for name, value in want.items():
        assert_same(got[name], value, what=name)
    assert list(net.gradients({"y": dy})) == ["unused", "x"]


def test_kinds_of_seed(net):
    def seed_of(seeds):
        return net.gradients(seeds, wrt=["y"])["y"].tolist()

    assert seed_of({"y": {"index": 2}}) == [[0, 0, 1]] * 2
    assert seed_of({"y": {"index": -3}}) == [[1, 0, 0]] * 2
    assert seed_of({"y": {"index": [-1, 1]}}) == [[0, 0, 1], [0, 1, 0]]
    assert seed_of({"y": {"index": [1, 0, 1], "axis": 0}}) == [[0, 1, 0], [1, 0, 1]]
    assert seed_of({"y": {"index": "argmax", "axis": -2}}) == (net.y == net.y.max(0)).tolist()
    assert seed_of({"y": {"index": "argmax"}}) == np.eye(3)[net.y.argmax(1)].tolist()
    assert seed_of({"y": [[1, 2, 3], [4, 5, 6]]}) == [[1, 2, 3], [4, 5, 6]]
    assert seed_of({"hidden": {"index": 0}}) == [[0, 0, 0]] * 2
    both = net.gradients({"y": {"index": 1}, "hidden": {"index": 0}}, wrt=["hidden"])
    assert_same(both["hidden"], np.tile(net.v[:, 1] + np.eye(5, dtype="f")[0], (2, 1)))


def test_bad_requests(net):
    good = {"y": {"index": 0}}
    for cause, seeds, body in [
        ("empty", {}, {}),
        ("index 3", {"y": {"index": 3}}, {}),
        ("index -4", {"y": {"index": -4}}, {}),
        ("index 2, but that axis has 2", {"y": {"index": 2, "axis": 0}}, {}),
        ("axis 2", {"y": {"index": 0, "axis": 2}}, {}),
        ("3 indices, but .* 2 rows", {"y": {"index": [0, 1, 2]}}, {}),
        ("in place of 'seeds'", good, {"loss": {"value": "y"}}),
        ("argmax", {"y": {"index": "max"}}, {}),
        (r"shape \[3, 3\]", {"y": randn(3, 3)}, {}),
        (r"shape \[3\]", {"y": randn(3)}, {"wrt": ["unused"]}),
        ("index 3", {"y": {"index": 3}}, {"wrt": ["unused"]}),
        ("FP64", {"y": randn(2, 3, dtype=np.float64)}, {}),
        ("INT64", {"class": {"index": 0}}, {}),
        ("INT64", good, {"wrt": ["class"]}),
        ("hidden", good, {"wrt": ["hiden"]}),
        ("method", good, {"method": "smooth"}),
        ("integrated", good, {"steps": 4}),
        ("steps is 0", good, {"method": "integrated", "steps": 0}),
        ("by itself", good, {"method": "integrated", "wrt": ["x", "hidden"]}),
        ("not in wrt", good, {"method": "integrated", "baselines": {"w": 0}}),
        ("broadcast", good, {"method": "integrated", "baselines": {"x": [1, 2, 3]}}),
    ]:
        with raises_status(400, match=cause):
            net.gradients(seeds, **body)


def test_inner_values_are_hidden_with_the_graph(engine, serve):
    net = Network(engine, serve, "--disable", "graph")
    assert net.gradients({"y": {"index": 0}}, wrt=["x", "w"])["w"].any()
    with raises_status(403):
        net.gradients({"y": {"index": 0}}, wrt=["hidden"])


def test_a_quantizing_node_is_refused_only_on_the_path(engine):
    g = Graph()
    steps = g.QuantizeLinear(g.input(randn(3), "x"), 0.1, name="rounds")
    case = g.build(g.Mul(g.DequantizeLinear(steps, 0.1, outputs="real"), 2.0, outputs="y"))
    with engine.serve(case) as server:
        with raises_status(400, "no_gradient", "rounds"):
            server.gradients(case.inputs, {"y": {"index": 0}})
        got = server.gradients(case.inputs, {"y": {"index": 0}}, wrt=["real"])
        assert got["real"].tolist() == [2, 0, 0]


def test_a_float_operator_without_a_rule_is_named(engine):
    g = Graph()
    items = g.SequenceConstruct(g.input(randn(3), "x"))
    case = g.build(g.SequenceAt(items, g.input(0), outputs="y", name="picks"))
    with engine.serve(case) as server, raises_status(400, "no_gradient", "picks"):
        server.gradients(case.inputs, {"y": {"index": 0}})


def test_shapes_indices_and_comparisons_carry_none(engine):
    g = Graph()
    x = g.input(randn(3, 4))
    largest = g.GatherElements(x, g.ArgMax(x, axis=1), axis=1)
    masked = g.Mul(x, g.Cast(g.Greater(x, 0.0), to=1))
    engine.check_gradients(g.build(g.Add(g.Expand(largest, g.Shape(x)), masked)))


def test_shapes_that_depend_on_data(engine):
    g = Graph()
    x = g.input(randn(4, 5))
    rows = g.Slice(x, g.input([1]), g.input([3]), [0])
    positive = g.GatherND(x, g.Transpose(g.NonZero(g.Greater(x, 0.0))))
    summed = g.ReduceSum(g.Sin(x), g.input([1]), keepdims=0)
    engine.check_gradients(g.build(g.Exp(rows), g.Sin(positive), summed))


def test_large_results_of_a_node_that_omits_its_shape_argument(engine):
    g = Graph()
    halves = g.Split(g.input(randn(2, 5000)), outputs=2, num_outputs=2)
    engine.check_gradients(g.build(g.Squeeze(g.Mul(*halves))), probes=2)


def test_a_long_chain(engine):
    g = Graph()
    x = y = g.input(np.ones(1), "x")
    half = g.const(np.array(0.5))
    for _ in range(2000):
        y = g.Mul(g.Add(y, y), half)
    case = g.build(y, annotate=False)
    with engine.serve(case) as server:
        assert server.gradients(case.inputs, {y: {"index": 0}})[x].tolist() == [1]


@pytest.mark.parametrize("baseline", [None, 0.5, [1, 0, -1, 2]])
def test_integrated_gradients_follow_the_midpoint_rule(net, baseline):
    start = np.zeros_like(net.x) + np.array(baseline or 0, "f")
    seed = np.eye(3, dtype="f")[net.y.argmax(1)]
    points = [start + (k + 0.5) / 3 * (net.x - start) for k in range(3)]
    slopes = [seed @ net.v.T * (1 - np.tanh(p @ net.w) ** 2) @ net.w.T for p in points]
    want = np.mean(slopes, 0) * (net.x - start)
    change = np.sum(seed * (net.y - np.tanh(start @ net.w) @ net.v))
    baselines = {"x": baseline} if baseline else {}
    reply = net.integrate(steps=3, baselines=baselines)
    assert_same(decode(reply["gradients"]["x"]), want)
    assert_same(decode(reply["outputs"]["y"]), net.y)
    assert reply["convergence_delta"] == pytest.approx(want.sum() - change, abs=1e-4)
    fine = net.integrate(steps=400, baselines=baselines)
    assert decode(fine["gradients"]["x"]).sum() == pytest.approx(change, rel=0.02)


def test_an_intermediate_value_is_itself_interpolated(net):
    reply = net.integrate(wrt=["hidden"], steps=1)
    assert_same(decode(reply["gradients"]["hidden"]), net.hidden * net.v.T[net.y.argmax(1)])
    assert reply["convergence_delta"] == pytest.approx(0, abs=1e-5)
