"""--precision fast: close to exact, off by default, and never under a gradient."""

import json
import platform

import numpy as np
import pytest

from support import Graph, Server, StartupError, assert_same, randn, run_inferd
from support.oracles import relative_error
from support.plans import planned_kernels

FAST = ("--precision", "fast")
WIDTH = 600
ROWS = 50 if platform.machine() == "x86_64" else 6  # on Arm, only a few rows are rounded


def layers(dtype=np.float32, spoil=None):
    g, first = Graph(), randn(WIDTH, 200) / 25
    if spoil:
        first[3, 4] = spoil
    x = g.input(randn(ROWS, WIDTH, dtype=dtype), "x", ["rows", WIDTH])
    hidden = g.Gelu(g.Add(g.MatMul(x, first.astype(dtype), outputs="h"), randn(200, dtype=dtype)))
    return g.build(g.Cast(g.MatMul(hidden, randn(200, 70, dtype=dtype)), to=1, outputs="y"))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_products_are_close_to_exact_and_the_same_on_any_threads(engine, dtype):
    case = layers(dtype)
    with engine.serve(case) as server:
        exact = server.infer(case.inputs)["y"]
        assert "gemm-fast" not in planned_kernels(server, case)
    with engine.serve(case, *FAST, "--threads", 1) as server:
        fast = server.infer(case.inputs)["y"]
        assert planned_kernels(server, case).count("gemm-fast") == 2
        assert_same(server.infer({"x": case.inputs["x"][3:4]})["y"], fast[3:4], 0, 0)
    assert 1e-5 < relative_error(fast, exact) < 1e-3
    assert_same(engine.run(case, args=(*FAST, "--threads", 3))[0], fast, 0, 0)


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (1, 2), (3, 2)])
def test_convolutions_with_a_residual(engine, taps, stride):
    g, x = Graph(), randn(1, 160, stride * 2, stride * (ROWS // 2))
    window = {"strides": [stride] * 2, "pads": [taps // 2] * 4}
    image = g.input(x)
    both = [g.Conv(image, randn(256, 160, taps, taps), randn(256), **window) for _ in range(2)]
    case = g.build(g.Relu(g.Add(*both)))
    with engine.serve(case, *FAST) as server:
        (fast,) = server.infer(case.inputs).values()
        assert planned_kernels(server, case).count("conv_fast") == 2
    assert 1e-5 < relative_error(fast, engine.run(case)[0]) < 1e-3


def test_rows_that_cannot_be_rounded_give_what_float32_gives(engine):
    case = layers()
    x = case.inputs["x"]
    x[0, 7], x[1, -1], x[3], x[4] = np.nan, np.inf, x[3] * 1e30, x[4] * 1e-30
    answers = []
    for flags in ((), FAST):
        with engine.serve(case, *flags) as server:
            answers.append(server.infer(case.inputs, outputs=["h"])["h"])
    exact, fast = answers
    assert_same(fast[[0, 1, 3, 4]], exact[[0, 1, 3, 4]], 0, 0)
    assert 0 < relative_error(fast[[2, 5]], exact[[2, 5]]) < 1e-3


def test_a_weight_that_is_not_finite_keeps_its_layer_exact(engine):
    case = layers(spoil=np.inf)
    with engine.serve(case, *FAST) as server:
        assert planned_kernels(server, case) == ["gemm", "gemm-fast"]


def test_gradients_and_recorded_calls_are_exact(engine):
    case, seeds, answers = layers(), {"y": randn(ROWS, 70)}, []
    for flags in ((), FAST):
        with engine.serve(case, *flags) as server:
            session = server.post("/sessions", {})["session"]
            recorded = server.infer(case.inputs, session=session, record=True)["y"]
            answers.append((server.gradients(case.inputs, seeds)["x"], recorded))
    for exact, fast in zip(*answers):
        assert_same(fast, exact, 0, 0)


@pytest.mark.parametrize(("key", "flag"), [("fast", "exact"), ("exact", "fast")])
@pytest.mark.parametrize("others", [{}, {"format": 1}])
def test_a_models_own_key_comes_before_the_flag(engine, key, flag, others):
    case = layers()
    path = engine.save(case)
    path.with_name("inferd.json").write_text(json.dumps({"precision": key} | others))
    with Server(path, "--precision", flag) as server:
        assert ("gemm-fast" in planned_kernels(server, case)) == (key == "fast")
    report = run_inferd("bench", path, "--precision", flag, "--runs", 1, "--no-layers", "--json")
    assert ("error_against_exact" in json.loads(report.stdout)) == (key == "fast")


def test_an_unknown_precision_is_refused_with_the_choices(engine):
    with pytest.raises(StartupError, match="exact, fast"):
        engine.serve(layers(), "--precision", "half")


def test_bench_prints_the_error_against_exact(engine, tmp_path):
    case = layers()
    (fast,), (exact,) = engine.run(case, args=FAST), engine.run(case)
    body = tmp_path / "body.json"
    body.write_text(json.dumps({"inputs": {"x": case.inputs["x"].tolist()}}))
    command = ("bench", engine.save(case), *FAST, "--inputs", body, "--runs", 1, "--no-layers")
    error = json.loads(run_inferd(*command, "--json").stdout)["error_against_exact"]
    assert error == pytest.approx(np.linalg.norm(fast - exact) / np.linalg.norm(exact), rel=1e-3)
    assert f"error    {error:.1e} " in run_inferd(*command).stdout
