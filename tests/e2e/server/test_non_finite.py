"""`first_non_finite` of POST /graph/debug."""

import numpy as np
import pytest

from support import Graph, randn

TOKENS, WIDTH = 4, 8
HIDDEN = np.triu(np.ones((TOKENS, TOKENS), bool), 1)


def culprits(engine, case, **inputs):
    """What the four opt levels say."""
    body = {"inputs": case.inputs | inputs}
    with engine.serve(case) as server:
        replies = [server.post("/graph/debug", body | {"opt_level": level}) for level in range(4)]
    return {reply["first_non_finite"] for reply in replies}


@pytest.mark.parametrize("level", [0, 3])
def test_the_first_non_finite_value_is_named_even_inside_a_fused_layer(engine, level):
    g = Graph()
    x = g.input([1.0, 0.0, -1.0, np.e], "x")
    case = g.build(g.Neg(g.Log(g.Add(x, x), outputs="logarithm"), outputs="y"))
    with engine.serve(case, level=level) as server:
        reply = server.post("/graph/debug", {"inputs": case.inputs})
        assert reply["first_non_finite"] == "logarithm"
        last = reply["layers"][-1]
        assert (last["nan_count"], last["inf_count"]) == (1, 1)
        assert (last["min"], last["max"]) == pytest.approx((-np.log(2) - 1, -np.log(2)))
        reply = server.post("/graph/debug", {"inputs": {"x": [np.nan] * 4}})
        assert (reply["first_non_finite"], reply["layers"][-1]["mean"]) == ("x", None)


def test_the_first_non_finite_value_may_be_one_of_several_results(engine):
    g = Graph()
    body = Graph(parent=g)
    body.input(np.int64(0))
    going, first, second = (body.input(value) for value in (np.bool_(True), randn(2), randn(2)))
    graph = body.graph(*map(body.Identity, (going, first, second)))
    starts = g.input(randn(2)), [np.inf, 0.0]
    case = g.build(*g.Loop(g.input(np.int64(0)), None, *starts, body=graph, outputs=["a", "b"]))
    with engine.serve(case) as server:
        assert server.post("/graph/debug", {"inputs": case.inputs})["first_non_finite"] == "b"


@pytest.mark.parametrize("level", [0, 3])
def test_the_first_non_finite_value_is_a_value_and_not_a_node(engine, level):
    g = Graph()
    x = g.input(np.full((1, 1, 2, 2), 3e38, np.float32))
    case = g.build(g.Conv(x, np.ones((1, 1, 2, 2), np.float32), [0.0], name="conv", outputs="y"))
    with engine.serve(case, level=level) as server:
        assert server.post("/graph/debug", {"inputs": case.inputs})["first_non_finite"] == "y"


def causal_mask(g, kind, dtype):
    values = np.where(HIDDEN, -np.inf, 0).astype(dtype)
    if kind == "input":
        return g.input(values, "mask")
    if kind == "constant":
        return g.const(values)
    if kind == "where":
        return g.Where(g.input(HIDDEN), dtype(-np.inf), dtype(0))
    if kind == "trilu":
        return g.Trilu(
            g.ConstantOfShape([TOKENS] * 2, value=np.array([-np.inf], dtype)), np.int64(1)
        )
    if kind == "logarithm":
        return g.Log(g.input((~HIDDEN).astype(dtype)))
    lowest = g.input(np.where(HIDDEN, np.finfo(dtype).min, 0).astype(dtype))
    return g.Add(lowest, lowest)  # as where a padding mask meets a causal one


def decoder_case(mask_kind, dtype, overflows):
    """Four layers. The value "scores2" or "hidden2" overflows, if `overflows` names it."""
    g = Graph()
    x = g.input(1 + np.abs(randn(TOKENS, WIDTH, dtype=dtype)), "x")
    mask = causal_mask(g, mask_kind, dtype)

    def product(rows, name):
        size = np.finfo(dtype).max / 2 if name == overflows else 1 / WIDTH
        columns = TOKENS if name.startswith("scores") else WIDTH
        return g.MatMul(rows, np.full((WIDTH, columns), size, dtype), outputs=name)

    for i in range(4):
        x = g.MatMul(g.Softmax(g.Add(mask, product(x, f"scores{i}"))), x)
        x = g.Add(x, product(x, f"hidden{i}"))
    return g.build(x)


@pytest.mark.parametrize("overflows", [None, "scores2", "hidden2"])
@pytest.mark.parametrize("mask", ["input", "constant", "where", "trilu", "logarithm", "sum"])
def test_a_mask_is_not_blamed_for_a_later_overflow(engine, mask, overflows):
    assert culprits(engine, decoder_case(mask, np.float32, overflows)) == {overflows}


@pytest.mark.parametrize("overflows", [None, "hidden2"])
@pytest.mark.parametrize("mask", ["input", "where"])
def test_an_overflow_of_float16_is_found(engine, mask, overflows):
    assert culprits(engine, decoder_case(mask, np.float16, overflows)) == {overflows}


def test_a_float16_that_is_too_large_counts_only_if_it_stays_so(engine):
    g = Graph()
    x = g.input(np.float16([300, 1]), "x")
    size = g.Sqrt(g.Mul(x, x, outputs="square"))
    case = g.build(g.Neg(g.Mul(size, g.input(np.float16(1), "gain"), outputs="amplified")))
    assert culprits(engine, case) == {None}
    assert culprits(engine, case, gain=np.float16(1000)) == {"amplified"}


def test_an_overflow_inside_an_attention_node_is_not_its_masks(engine):
    g = Graph()
    x = g.input(randn(1, 1, TOKENS, WIDTH), "x")
    case = g.build(g.Attention(x, x, x, causal_mask(g, "input", np.float32), outputs="attended"))
    assert culprits(engine, case) == {None}
    assert culprits(engine, case, x=np.full_like(case.inputs["x"], 1e30)) == {"attended"}


def test_an_overflow_of_masked_scores_is_not_the_masks(engine):
    g = Graph()
    masked = g.Add(
        g.input(np.full(HIDDEN.shape, 1e30, np.float32)), causal_mask(g, "input", np.float32)
    )
    case = g.build(g.Softmax(g.Mul(masked, 1e30, outputs="scaled")))
    assert culprits(engine, case) == {"scaled"}


@pytest.mark.parametrize(("guarded", "culprit"), [(False, "mask"), (True, None)])
def test_a_mask_that_hides_a_whole_row_is_blamed_unless_the_model_expects_it(
    engine, guarded, culprit
):
    g = Graph()
    mask = g.input([[-np.inf, -np.inf], [-np.inf, 0]], "mask")
    weights = g.Softmax(g.Add(g.input(randn(2, 2)), mask))
    if guarded:
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    assert culprits(engine, g.build(g.MatMul(weights, randn(2, 2)))) == {culprit}


def test_an_overflow_is_found_in_attention_that_zeroes_its_nans(engine):
    g = Graph()
    x = g.input(np.full((1, TOKENS, WIDTH), 1e20, np.float32))
    scores = g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]), outputs="scores")
    weights = g.Softmax(g.Add(scores, causal_mask(g, "input", np.float32)))
    case = g.build(g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), x))
    assert culprits(engine, case) == {"scores"}


def test_an_infinity_counts_only_if_it_reaches_an_output(engine):
    g = Graph()
    harmless = g.Tanh(g.Exp(g.input([100.0], "a")))
    case = g.build(g.Add(harmless, g.Neg(g.Exp(g.input([1.0], "b"), outputs="large"))))
    assert culprits(engine, case) == {None}
    assert culprits(engine, case, a=[np.inf]) == {None}
    assert culprits(engine, case, b=[100.0]) == {"large"}
    assert culprits(engine, case, b=[np.inf]) == {"b"}


def test_a_nan_counts_even_if_it_reaches_no_output(engine):
    g = Graph()
    case = g.build(g.ArgMax(g.Sqrt(g.input([-1.0, 4.0]), outputs="root")))
    assert culprits(engine, case) == {"root"}


@pytest.mark.parametrize("source", ["before", "inside"])
def test_an_infinity_is_followed_into_a_scan_and_out_of_it(engine, source):
    g = Graph()
    rows = np.array([[1, 2], [100 if source == "before" else 5, 3], [0, 1]], np.float32)
    g.Tanh(g.Log(g.input([0.0])), outputs="harmless")
    body = Graph(parent=g)
    graph = body.graph(body.Neg(body.Exp(body.input(randn(2)), outputs="inside")))
    stacked = g.Scan(g.Exp(g.input(rows), outputs="before"), body=graph, num_scan_inputs=1)
    assert culprits(engine, g.build("harmless", g.Sub(stacked, stacked))) == {source}
