"""The general passes, their switches, and the plan cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

from support import ApiError, Graph, StartupError, assert_same, randn, run_onnxruntime
from support.serving import metric


def calls(server, stage="optimized"):
    return [node["op"] for node in server.get("/graph/nodes", stage=stage, kind="Call")["nodes"]]


def residual_block():
    g = Graph()
    x = g.input(randn(1, 8, 6, 6))
    y = g.Conv(g.Dropout(g.Identity(x)), randn(8, 8, 3, 3), randn(8), pads=[1] * 4, name="conv")
    y = g.BatchNormalization(y, randn(8), randn(8), randn(8), np.abs(randn(8)) + 0.1, name="norm")
    shortcut = g.Conv(x, randn(8, 8, 1, 1), randn(8), name="shortcut")
    return g.build(g.Relu(g.Add(y, shortcut, name="sum"), name="relu"))


def test_a_residual_block_is_two_fused_steps(engine):
    case = residual_block()
    engine.check(case, levels=(0, 1, 2, 3), atol=1e-4)
    with engine.serve(case) as server:
        origins = [set(step["origin"]) for step in server.get("/graph/plan")["steps"]]
        before_layout = calls(server, "after:fold-scales")
    assert any(origin >= {"conv", "norm"} and "sum" not in origin for origin in origins)
    assert any(origin >= {"shortcut", "sum", "relu"} for origin in origins)
    assert not {"Identity", "Dropout", "BatchNormalization", "BiasAdd"} & set(before_layout)


def test_levels_and_switches_choose_the_passes(engine):
    case = residual_block()

    def ran(*flags, level):
        with engine.serve(case, *flags, level=level) as server:
            assert_same(*server.infer(case.inputs).values(), *run_onnxruntime(case), 1e-4, 1e-4)
            return {p["name"] for p in server.get("/graph/passes")["passes"] if p["ran"]}

    assert ran(level=0) == set()
    assert set() < ran(level=1) < ran(level=2) < ran(level=3)
    for name in ran(level=3):
        assert ran("--require-pass", name, level=0) == {name}
        assert name not in ran("--disable-pass", name, level=3)
    with pytest.raises(StartupError, match="no pass named 'fuze'.*fuse"):
        engine.serve(case, "--disable-pass", "fuze")


def test_folding_merging_and_dead_code(engine):
    g = Graph()
    x = g.input(randn(4, 100), shape=["n", 100])
    table = g.Exp(g.Transpose(randn(100, 4)))
    flat = g.Concat(g.Slice(g.Shape(x), [0], [1]), [-1], axis=0)
    g.Erf(x)
    yes, no = Graph(parent=g), Graph(parent=g)
    same = g.If(True, then_branch=yes.graph(yes.Sin(x)), else_branch=no.graph(no.Cos(x)))
    case = g.build(g.Reshape(g.Mul(g.Add(g.Sin(x), same), table), flat))
    engine.check(case)
    with engine.serve(case, "--disable-pass", "fuse") as server:
        nodes = server.get("/graph/nodes", stage="optimized", kind="Call", shape="x0:4x100")[
            "nodes"
        ]
    assert [node["op"] for node in nodes] == ["Sin", "Add", "Mul"]


def test_folding_does_not_store_what_is_cheap_to_make(engine):
    g = Graph()
    large = g.Expand(1.5, [4000, 10000])
    case = g.build(g.Gather(large, g.input(np.int64([3]))))
    with engine.serve(case) as server:
        assert server.get("/graph/plan")["weight_bytes"] < 1000


def test_float16_is_computed_in_float32_but_a_written_cast_rounds(engine):
    g = Graph()
    x, w = randn(4, 32, dtype=np.float16), randn(32, 8, dtype=np.float16)
    product = g.Relu(g.Transpose(g.MatMul(g.input(x), w)))
    precise = np.float32([1.0001, 70000])
    rounded = g.Cast(g.Cast(g.input(precise), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    case = g.build(product, rounded)
    expected = np.maximum(x.astype(np.float32) @ w.astype(np.float32), 0).T.astype(np.float16)
    engine.check(case, expected=[expected, np.float32([1, np.inf])])
    with engine.serve(case) as server:
        assert any("gemm" in step["kernel"] for step in server.get("/graph/plan")["steps"])


def test_the_plan_cache_is_bounded_and_shared(engine):
    g = Graph()
    w = randn(64, 300)
    case = g.build(g.Relu(g.MatMul(g.input(randn(1, 64), "x", shape=["n", 64]), w), outputs="y"))
    inputs = [randn(1 + i % 60, 64) for i in range(240)]
    with engine.serve(case, "--plan-cache", 100_000) as server, ThreadPoolExecutor(4) as pool:
        weight_bytes = server.get("/graph/plan")["weight_bytes"]
        for x, got in zip(inputs, pool.map(lambda x: server.infer({"x": x}), inputs), strict=True):
            assert_same(got["y"], np.maximum(x @ w, 0), 1e-4, 1e-4)
        assert metric(server, "inferd_plan_cache_evictions_total") > 0
        assert metric(server, "inferd_plan_cache_bytes") <= 100_000
        assert server.get("/graph/plan")["weight_bytes"] == weight_bytes < 1.2 * w.nbytes


def test_a_small_request_for_a_huge_tensor_is_refused(engine):
    g = Graph()
    case = g.build(g.Neg(g.Expand(1.0, g.input(np.int64([2, 2]), "shape"))))
    with engine.serve(case) as server:
        for shape, status in (([2**20, 2**20], 413), ([2**40, 2**40], 413), ([-2, 2], 400)):
            with pytest.raises(ApiError) as caught:
                server.infer({"shape": np.int64(shape)})
            assert caught.value.status == status
        assert_same(*server.infer(case.inputs).values(), np.full((2, 2), -1, np.float32))


def test_an_expand_stays_before_a_prelu_whose_slope_needs_it(engine):
    g = Graph()
    wide = g.Expand(g.input(randn(2, 1)), [2, 3])
    engine.check(g.build(g.PRelu(wide, randn(3))), levels=(0, 2))
