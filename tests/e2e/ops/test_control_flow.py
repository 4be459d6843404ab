"""If, Loop and Scan, and shapes that depend on data."""

import numpy as np
import pytest

from support import ApiError, Graph, assert_same, randn, run_onnxruntime

ALL_LEVELS = (0, 1, 2, 3)


def loop_body(g):
    body = Graph(parent=g)
    return body, body.input(np.int64(0)), body.input(np.bool_(True))


@pytest.mark.parametrize("taken", [True, False])
def test_nested_if_with_captures(engine, taken):
    g = Graph()
    x, w = g.input(randn(3, 4)), g.const(randn(4, 4))
    condition = g.input(np.array(taken))
    outer, inner_a, inner_b, other = (Graph(parent=g) for _ in range(4))
    product = outer.MatMul(x, w)
    nested = outer.If(
        outer.Greater(outer.ReduceSum(product, keepdims=0), 0.0),
        then_branch=inner_a.graph(inner_a.Add(product, x)),
        else_branch=inner_b.graph(inner_b.MatMul(product, w)),
    )
    y = g.If(condition, then_branch=outer.graph(nested), else_branch=other.graph(other.Neg(w)))
    engine.check(g.build(g.Relu(y)), levels=ALL_LEVELS)


@pytest.mark.parametrize("declared", [None, [2, "n"]])
def test_a_branch_that_does_not_fit_is_harmless_until_taken(engine, declared):
    g = Graph()
    value = randn(2, 3)
    x = g.input(value, shape=declared)
    squeeze, keep = Graph(parent=g), Graph(parent=g)
    y = g.If(
        g.Equal(g.Gather(g.Shape(x), 1), 1),
        then_branch=squeeze.graph(squeeze.Squeeze(x, [1])),
        else_branch=keep.graph(keep.Identity(x)),
    )
    engine.check(g.build(y, annotate=False), expected=[value], levels=ALL_LEVELS)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_loop_with_a_growing_value(engine, trips):
    g = Graph()
    rows, w = g.input(randn(6, 4)), g.const(randn(4, 4))
    body, i, going = loop_body(g)
    so_far = body.input(randn(1, 4), shape=[None, 4])
    start = body.Unsqueeze(i, [0])
    row = body.Tanh(body.MatMul(body.Slice(rows, start, body.Add(start, [1])), w))
    graph = body.graph(body.Identity(going), body.Concat(so_far, row, axis=0), body.Identity(i))
    grown, counted = g.Loop(
        g.input(np.int64(trips)), None, g.input(randn(1, 4)), body=graph, outputs=2
    )
    engine.check(g.build(g.Softmax(grown), counted), levels=ALL_LEVELS)


def test_loop_in_a_loop_stops_on_its_condition(engine):
    g = Graph()
    limit = g.input(np.float32(100))
    outer, _, going = loop_body(g)
    total = outer.input(np.float32(0))
    inner, _, _ = loop_body(g)
    doubled = inner.Mul(inner.input(np.float32(0)), 2.0)
    (reached, seed) = (inner.Less(doubled, limit), outer.Sqrt(total))
    grown = outer.Loop(None, True, seed, body=inner.graph(reached, doubled))
    graph = outer.graph(outer.Identity(going), outer.Add(total, grown), outer.Identity(grown))
    engine.check(g.build(*g.Loop(4, True, g.input(np.float32(3)), body=graph, outputs=2)))


def test_scan_axes_and_directions(engine):
    g = Graph()
    body = Graph(parent=g)
    state, a, b = (body.input(randn(2, 3)) for _ in range(3))
    new = body.Add(body.Mul(state, a), b)
    outputs = g.Scan(
        g.input(randn(2, 3)),
        g.input(randn(2, 5, 3)),
        g.input(randn(2, 3, 5)),
        body=body.graph(new, body.Neg(new), body.Abs(new)),
        num_scan_inputs=2,
        scan_input_axes=[1, -1],
        scan_input_directions=[1, 0],
        scan_output_axes=[2, 0],
        scan_output_directions=[0, 1],
        outputs=3,
    )
    engine.check(g.build(*outputs), levels=ALL_LEVELS)


def test_stacked_items_must_keep_their_shape(engine):
    g = Graph()
    body, i, going = loop_body(g)
    graph = body.graph(body.Identity(going), body.Range(0, i, 1))
    case = g.build(g.Loop(g.input(np.int64(3)), None, body=graph, name="ragged"), annotate=False)
    message = engine.refusal(case)
    assert "'ragged'" in message and "iteration 1" in message


def test_an_endless_loop_ends_at_its_deadline(engine):
    g = Graph()
    body, _, going = loop_body(g)
    graph = body.graph(body.Identity(going), body.Neg(body.input(randn(2))))
    case = g.build(g.Loop(None, True, g.input(randn(2)), body=graph))
    with engine.serve(case) as server, pytest.raises(ApiError) as caught:
        server.infer(case.inputs, timeout_ms=30)
    assert caught.value.status == 504


def test_work_after_a_data_dependent_shape_is_planned_and_cached(engine):
    g = Graph()
    x = g.input(randn(40, 8), "x")
    chosen = g.Squeeze(g.NonZero(g.Greater(g.ReduceSum(x, [1], keepdims=0), 0.0)), [0])
    rows = g.Relu(g.MatMul(g.Gather(x, chosen), randn(8, 6)))
    again = g.Compress(g.Reshape(rows, [-1]), g.Greater(g.Reshape(rows, [-1]), 0.5))
    # The first count is needed two breaks later.
    tiled = g.Expand(g.Unsqueeze(again, [0]), g.Concat(g.Shape(chosen), [1], axis=0))
    case = g.build(rows, tiled)
    for level in ALL_LEVELS:
        with engine.serve(case, level=level) as server:
            for value in (randn(40, 8), randn(40, 8), -np.ones((40, 8), np.float32)):
                case.inputs["x"] = value
                got = server.infer(case.inputs)
                for name, want in zip(case.output_names, run_onnxruntime(case), strict=True):
                    assert_same(got[name], want, 1e-4, 1e-5)
            layers = server.post("/graph/debug", {"inputs": {"x": randn(40, 8)}})["layers"]
        assert level == 0 or any("gemm" in layer["kernel"] for layer in layers)


def test_a_long_run_of_data_dependent_shapes(engine):
    g = Graph()
    value = np.arange(1, 301, dtype=np.float32)
    x = g.input(value)
    for _ in range(200):
        x = g.Compress(x, g.Greater(x, g.ReduceMin(x)))
    engine.check(g.build(x, annotate=False), expected=[value[200:]])
