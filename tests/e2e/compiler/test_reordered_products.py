"""Where few queries attend to many tokens, only the queries go through the projections."""

import numpy as np
import pytest

from support import Graph, assert_same, randn, run_onnxruntime
from support.graphs import origins
from support.sessions import Session
from support.weight_formats import PRODUCTS

BATCH, LENGTH, HEADS, WIDTH = 2, 40, 2, 32
ARITHMETIC = "MatMul", "Gemm", "Add", "Div"


def linear(g, x, name):
    y = g.MatMul(x, g.const(randn(WIDTH, WIDTH) / 5, name))
    return g.Add(y, g.const(randn(WIDTH), f"{name}_bias"))


def flattened(g, x, name):
    weights = g.const(randn(WIDTH, WIDTH) / 5, name)
    return g.Gemm(g.Reshape(x, [-1, WIDTH]), weights, randn(WIDTH), transB=1)


def with_low_rank_term(g, x, name):
    return g.Add(linear(g, x, name), g.MatMul(g.MatMul(x, randn(WIDTH, 2) / 5), randn(2, WIDTH)))


def with_positions(g, x, name):
    return g.Add(linear(g, x, name), randn(LENGTH, WIDTH))


def layer(project=linear, queries=1, heads=HEADS, length=LENGTH, **spelling):
    g = Graph()
    x = g.input(randn(BATCH, length, WIDTH), "x")

    def split(y):
        if spelling.get("interleaves"):
            y = g.Transpose(g.Reshape(y, [BATCH, -1, WIDTH // heads, heads]), perm=[0, 3, 1, 2])
        else:
            y = g.Transpose(g.Reshape(y, [BATCH, -1, heads, WIDTH // heads]), perm=[0, 2, 1, 3])
        return g.Reshape(y, [BATCH * heads, -1, WIDTH // heads]) if spelling.get("merges") else y

    if spelling.get("shares_query"):
        q = g.const(randn(heads, queries, WIDTH // heads), "query")
    else:
        q = split(linear(g, g.Slice(x, [0], [queries], [1]), "q"))
    k, v = project(g, x, "k"), project(g, x, "v")
    turned = g.Transpose(split(k), perm=[0, 2, 1] if spelling.get("merges") else [0, 1, 3, 2])
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Div(turned, np.float32(4)))), split(v))
    y = g.Reshape(y, [BATCH, -1], outputs="y")
    return g.build(y, k) if spelling.get("returns_keys") else g.build(y)


def products_of_all_tokens(server, case):
    """Those that are as wide as the model. Also checks the results and the layers' origins."""
    outputs = server.infer(case.inputs)
    for name, wanted in zip(case.output_names, run_onnxruntime(case), strict=True):
        assert_same(outputs[name], wanted, 1e-4, 1e-5, name)
    steps = server.post("/graph/debug", {"inputs": case.inputs})["layers"]
    computing = {node.output[0] for node in case.model.graph.node if node.op_type in ARITHMETIC}
    assert computing <= origins(steps)
    sizes = [np.prod(step["shape"]) for step in steps if "gemm" in step["kernel"]]
    return sizes.count(case.inputs["x"].size)


# Each with how many projections of all tokens are left.
LAYERS = {
    "plain": ({}, 0),
    "one head": ({"heads": 1}, 0),
    "two queries": ({"queries": 2}, 0),
    "Gemm": ({"project": flattened}, 0),
    "low-rank terms": ({"project": with_low_rank_term}, 0),
    "heads in the batch": ({"merges": True}, 0),
    "a query for all items": ({"shares_query": True}, 0),
    "keys are an output": ({"returns_keys": True}, 1),
    "few tokens": ({"length": 5}, 2),
    "many queries": ({"queries": 4}, 2),
    "interleaved heads": ({"interleaves": True}, 2),
    "a term for each token": ({"project": with_positions}, 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_projections_are_skipped_where_that_is_less_work(engine, name):
    options, left = LAYERS[name]
    case = layer(**options)
    seeds = {name: randn(*y.shape) for name, y in zip(case.output_names, run_onnxruntime(case))}
    with engine.serve(case, level=0) as server:
        wanted = server.gradients(case.inputs, seeds, wrt=["x", "k", "v"])
    with engine.serve(case) as server:
        assert products_of_all_tokens(server, case) == left
        for wrt in ["x"], list(wanted):
            for name, got in server.gradients(case.inputs, seeds, wrt=wrt).items():
                assert_same(got, wanted[name], 1e-4, 1e-4, name)


@pytest.mark.parametrize("weights", ["float16", "int8 by columns", "int4, blocks down"])
def test_narrow_weights_are_read_either_way_round(engine, weights):
    case = layer(lambda g, x, _: PRODUCTS[weights](g, x, WIDTH, WIDTH)[0])
    with engine.serve(case, level=0) as server:
        wanted = server.infer(case.inputs)["y"]
    with engine.serve(case) as server:
        assert_same(server.infer(case.inputs)["y"], wanted, 1e-4, 1e-5)
        passes = server.get("/graph/passes", stage="optimized")["passes"]
    assert any(row["name"] == "reorder-products" and row["changed"] for row in passes)


def test_a_head_that_is_not_finite_spoils_no_other(engine):
    g = Graph()
    q, x = g.input(randn(HEADS, 1, WIDTH // HEADS), "q"), g.input(randn(LENGTH, WIDTH), "x")
    keys = g.Transpose(g.Reshape(linear(g, x, "k"), [LENGTH, HEADS, -1]), perm=[1, 2, 0])
    case = g.build(g.MatMul(q, keys, outputs="y"))
    with engine.serve(case) as server:
        assert products_of_all_tokens(server, case) == 0
        case.inputs["q"][0] = np.inf
        assert np.isfinite(server.infer(case.inputs)["y"]).all((1, 2)).tolist() == [False, True]


@pytest.mark.parametrize("trained", [{"lora": {"match": "*"}}, {"weights": ["q", "k", "v_bias"]}])
def test_training_agrees_with_level_0(engine, trained):
    case, results = layer(), []
    loss = {"mse": "y", "targets": randn(BATCH, WIDTH)}
    body = {"inputs": case.inputs, "loss": loss, "optimizer": {"name": "sgd", "lr": 0.3}}
    for level in 0, 3:
        with engine.serve(case, level=level) as server:
            session = Session(server)
            losses = session.train(**body, **trained, steps=3)["losses"]
            results.append(session.weights() | session.infer(case.inputs))
        assert losses[-1] < losses[0]
    for name, wanted in results[0].items():
        assert_same(results[1][name], wanted, 1e-4, 1e-5, name)
