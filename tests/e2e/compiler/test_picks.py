"""A layer of which one token is read computes only that token, forwards and backwards."""

import numpy as np
import pytest

from support import Graph, assert_same, randn, run_onnxruntime

BATCH, LENGTH, HEADS, WIDTH, INNER = 2, 5, 2, 8, 12


def attention(g, x, mask):
    def heads(name, perm):
        y = g.MatMul(x, g.const(randn(WIDTH, WIDTH) / 3, name))
        return g.Transpose(g.Reshape(y, [BATCH, LENGTH, HEADS, -1]), perm=perm)

    scores = g.MatMul(heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]))
    y = g.MatMul(g.Softmax(g.Add(scores, mask)), heads("v", [0, 2, 1, 3]))
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [BATCH, LENGTH, WIDTH])


def classifier(pick):
    g = Graph()
    x = g.input(randn(BATCH, LENGTH, WIDTH), "x")
    x = g.Add(attention(g, x, g.input(randn(BATCH, 1, LENGTH, LENGTH), "mask")), x)
    inner = g.MatMul(x, g.const(randn(WIDTH, INNER) / 3, "w"), outputs="inner")
    gate = g.Add(g.Erf(g.Div(inner, np.float32(2**0.5)), outputs="erf"), np.float32(1))
    y = g.MatMul(g.Mul(g.Mul(inner, gate), np.float32(0.5)), randn(INNER, WIDTH) / 3)
    y = g.LayerNormalization(g.Add(y, x), g.const(randn(WIDTH), "scale"), randn(WIDTH))
    return g.build(g.Neg(pick(g, y), outputs="y"))


def two_tokens(g, y):
    return g.Add(g.Gather(y, np.int64(0), axis=1), g.Gather(y, np.int64(1), axis=1))


# Each with the rows that the layer's five products have in all.
PICKS = {
    "first": (lambda g, y: g.Gather(y, np.int64(0), axis=1), 26),
    "last": (lambda g, y: g.Gather(y, np.int64([-1]), axis=-2), 26),
    "slice": (lambda g, y: g.Slice(y, [3], [4], [1]), 26),
    "item": (lambda g, y: g.Gather(y, np.int64(1)), 40),
    "feature": (lambda g, y: g.Gather(y, np.int64(2), axis=2), 50),
    "two": (two_tokens, 50),
}


@pytest.mark.parametrize("name", PICKS)
def test_products_skip_the_rows_that_nothing_reads(engine, name):
    pick, rows = PICKS[name]
    case = classifier(pick)
    with engine.serve(case) as server:
        assert_same(server.infer(case.inputs)["y"], run_onnxruntime(case)[0], 1e-4, 1e-5)
        layers = server.post("/graph/debug", {"inputs": case.inputs})["layers"]
    assert sum(np.prod(one["shape"][:2]) for one in layers if one["kernel"] == "gemm") == rows
    assert "attention" in [layer["kernel"] for layer in layers]
    engine.check_gradients(case, wrt=["x", "mask", "q", "k", "w", "scale"], levels=[3], probes=2)


def test_a_value_inside_a_gelu_keeps_its_gradient(engine):
    case, seeds, wrt = classifier(two_tokens), {"y": randn(BATCH, WIDTH)}, ["x", "inner", "erf"]
    with engine.serve(case, level=0) as server:
        wanted = server.gradients(case.inputs, seeds, wrt=wrt)
    with engine.serve(case) as server:
        for name, got in server.gradients(case.inputs, seeds, wrt=wrt).items():
            assert_same(got, wanted[name], 1e-4, 1e-5, name)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_row_that_is_all_masked_gets_no_gradient(engine, axis):
    g, mask = Graph(), np.float32([[-np.inf] * 3, [0] * 3])
    weights = g.Softmax(g.Add(g.input(randn(2, 3), "x"), mask))
    guarded = g.Where(g.IsNaN(weights), np.float32(0), weights)
    case = g.build(g.Gather(guarded, np.int64(1), axis=axis, outputs="y"))
    with engine.serve(case) as server:
        gradient = server.gradients(case.inputs, {"y": {"index": 1}})["x"]
    assert not gradient[0].any() and gradient[1].all()
