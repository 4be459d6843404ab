"""A layer of which one token is read computes only that token, forwards and backwards."""

import numpy as np
import pytest

from support import ApiError, Graph, assert_same, randn, run_onnxruntime

WIDTH = 8


def last_layer(g, x, residual):
    inner = g.MatMul(x, g.const(randn(WIDTH, 12) / 3, "w"), outputs="inner")
    gate = g.Add(g.Erf(g.Div(inner, np.float32(2**0.5)), outputs="erf"), np.float32(1))
    y = g.MatMul(g.Mul(g.Mul(inner, gate), np.float32(0.5)), randn(12, WIDTH) / 3)
    return g.LayerNormalization(g.Add(y, residual), randn(WIDTH), randn(WIDTH))


def classifier(index, axis=1, residual_length=5):
    g = Graph()
    x = g.input(randn(2, 5, WIDTH), "x", ["batch", "length", WIDTH])
    residual = g.input(randn(2, residual_length, WIDTH), "residual", ["batch", "other", WIDTH])
    picked = g.Gather(last_layer(g, x, residual), np.int64(index), axis=axis, outputs="y")
    return g.build(picked, annotate=False)


def rows_of_products(server, case, **fields):
    layers = server.post("/graph/debug", {"inputs": case.inputs, **fields})["layers"]
    return {tuple(layer["shape"][:2]) for layer in layers if layer["kernel"] == "gemm"}


@pytest.mark.parametrize(
    ("index", "axis", "residual_length", "rows"),
    [(0, 1, 5, (2, 1)), ([-1], -2, 1, (2, 1)), (-1, 0, 5, (1, 5)), (3, 1, 5, (2, 5))],
)
def test_products_skip_the_rows_that_nothing_reads(engine, index, axis, residual_length, rows):
    case = classifier(index, axis, residual_length)
    with engine.serve(case) as server:
        assert_same(server.infer(case.inputs)["y"], run_onnxruntime(case)[0], 1e-4, 1e-5)
        assert rows_of_products(server, case) == {rows}


def test_every_gradient_survives_the_passes_before_autodiff(engine):
    case, seeds = classifier(-1), {"y": randn(2, WIDTH)}
    with engine.serve(case, level=0) as server:
        wanted = server.gradients(case.inputs, seeds, wrt=["x", "residual", "w", "inner", "erf"])
    with engine.serve(case) as server:
        for wrt in ["x", "residual", "w"], ["x", "erf"], ["inner"]:
            for name, got in server.gradients(case.inputs, seeds, wrt=wrt).items():
                assert_same(got, wanted[name], 1e-4, 1e-5, name)
        with pytest.raises(ApiError, match="broadcast"):
            server.gradients(case.inputs | {"residual": randn(2, 4, WIDTH)}, seeds)
