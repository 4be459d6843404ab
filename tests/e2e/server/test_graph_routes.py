"""The /graph routes and `inferd graph`."""

import json
import subprocess
from collections import Counter
from urllib.parse import urlencode
from xml.etree import ElementTree

import numpy as np
import pytest

from support import Graph, Server, assert_same, decode, randn, run_inferd
from support.graphs import (
    AWKWARD_NAMES,
    awkward_case,
    chain_case,
    loop_case,
    origins,
    unfolded_nodes,
)
from support.models import reseed
from support.serving import refused

GET_ROUTES = ["/graph/nodes", "/graph/text", "/graph/dot", "/graph/passes", "/graph/plan"]


def cnn_case():
    g = Graph()
    x = g.input(randn(2, 3, 8, 8), "image", shape=["batch", 3, 8, 8])
    weight, bias = g.const(randn(4, 3, 3, 3), "kernel"), g.const(randn(4), "bias")
    y = g.Conv(x, weight, bias, pads=[1] * 4, name="conv", outputs="convolved")
    y = g.Relu(g.BatchNormalization(y, *[np.abs(randn(4))] * 4, name="norm"), outputs="features")
    y = g.Flatten(g.Dropout(g.Identity(g.GlobalAveragePool(y))))
    return g.build(g.Gemm(y, g.Neg(randn(4, 5), name="folded"), randn(5), outputs="logits"))


def if_case():
    g = Graph()
    x = g.input(randn(2, 8), "x")
    then, otherwise = Graph(parent=g), Graph(parent=g)
    first = then.graph(then.Relu(then.MatMul(x, randn(8, 4), name="then")))
    second = otherwise.graph(otherwise.Tanh(otherwise.MatMul(x, randn(8, 4), name="else")))
    y = g.If(g.input(np.bool_(True), "which"), then_branch=first, else_branch=second, name="if")
    return g.build(g.Neg(g.Exp(y)))


def scan_case():
    g = Graph()
    body = Graph(parent=g)
    total, item = body.input(randn(4), "total"), body.input(randn(4), "item")
    step = body.Tanh(body.Add(total, item, name="step"))
    start, items = g.input(randn(4), "start"), g.input(randn(5, 4), "items")
    graph = body.graph(step, body.Neg(step))
    return g.build(*g.Scan(start, items, body=graph, num_scan_inputs=1, outputs=["last", "all"]))


def nonzero_case():
    g = Graph()
    found = g.NonZero(g.Relu(g.MatMul(g.input(randn(2, 8), "x"), randn(8, 4))), outputs="found")
    return g.build(g.Neg(g.Abs(found), outputs="y"))


CASES = {
    "cnn": cnn_case,
    "loop": loop_case,
    "if": if_case,
    "scan": scan_case,
    "nonzero": nonzero_case,
    "awkward": awkward_case,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    reseed(0)
    folder = tmp_path_factory.mktemp("models")
    cases = {name: make() for name, make in CASES.items()}
    for name, case in cases.items():
        case.save(folder / f"{name}.onnx")
    with Server(folder) as running:
        running.cases, running.folder = cases, folder
        yield running


def fetch(server, path, **query):
    return server.request("GET", f"{path}?{urlencode(query, doseq=True)}").checked()


def nodes_of(server, model, **query):
    return server.get("/graph/nodes", model=model, **query)["nodes"]


def debug(server, model, **fields):
    body = {"model": model, "inputs": server.cases[model].inputs}
    return server.post("/graph/debug", body | fields)


def drawn_lines(dot):
    """The text of each node, as Graphviz draws it."""
    done = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not done.stderr
    groups = ElementTree.fromstring(done.stdout).iterfind(".//{*}g[@class='node']")
    return [[text.text for text in group.iterfind("{*}text")] for group in groups]


def test_imported_listing_is_the_file(server):
    listing = server.get("/graph/nodes", model="cnn")
    nodes = listing["nodes"]
    assert (listing["model"], listing["version"], listing["stage"]) == ("cnn", "1", "imported")
    assert (nodes[0]["name"], nodes[0]["shape"]) == ("image", ["batch", 3, 8, 8])
    conv, bias = (node for node in nodes if node.get("origin") == ["conv"])
    assert (conv["op"], conv["attrs"]["pads"]) == ("Conv", [1] * 4)
    assert [nodes[i]["name"] for i in conv["args"]] == ["image", "kernel"]
    assert (bias["name"], bias["shape"]) == ("convolved", ["batch", 4, 8, 8])
    assert bias["args"][0] == conv["id"]
    assert conv["onnx_node"] == bias["onnx_node"] == {"id": 0, "op": "Conv"}


@pytest.mark.parametrize("model", CASES)
def test_every_stage_is_listed_in_post_order(server, model):
    passes = {f"after:{row['name']}" for row in server.get("/graph/passes", model=model)["passes"]}
    assert "after:fuse" in passes
    for stage in ["imported", "optimized", *sorted(passes)]:
        listing = server.get("/graph/nodes", model=model, stage=stage)
        nodes = listing["nodes"]
        assert [node["id"] for node in nodes] == list(range(listing["total"]))
        assert listing["counts"] == Counter(node["kind"] for node in nodes)
        assert nodes[-1]["kind"] == "Function"
        for node in nodes:
            used = [*node.get("args", []), *node.get("params", []), node.get("body")]
            assert all(other is None or other < node["id"] for other in used), stage
        text = fetch(server, "/graph/text", model=model, stage=stage).text
        assert text.count("fn {") == listing["counts"]["Function"]


@pytest.mark.parametrize("stage", ["imported", "optimized"])
@pytest.mark.parametrize("model", ["cnn", "loop", "scan"])
def test_graphviz_draws_it(server, model, stage):
    lines = drawn_lines(fetch(server, "/graph/dot", model=model, stage=stage).text)
    case = server.cases[model]
    assert {*case.inputs, *case.output_names} <= {line for node in lines for line in node}


def test_a_stage_after_a_pass_shows_its_work(server):
    def ops(stage):
        return {node["op"] for node in nodes_of(server, "cnn", stage=stage, kind="Call")}

    assert {"Neg", "BatchNormalization"} <= ops("imported")
    assert not {"Neg", "BatchNormalization", "Fused"} & ops("after:fold-constants")
    assert "Fused" in ops("after:fuse")


@pytest.mark.parametrize("stage", ["imported", "optimized"])
def test_results_are_in_the_order_of_the_outputs(engine, stage):
    g = Graph()
    first = g.Softmax(g.input(randn(2, 3)), outputs="first")
    with engine.serve(g.build(g.Transpose(first, outputs="second"), first)) as server:
        nodes = nodes_of(server, "model", stage=stage)
    assert [nodes[i]["name"] for i in nodes[nodes[-1]["body"]]["args"]] == ["second", "first"]


def test_a_fused_call_holds_what_it_was_made_from(server):
    nodes = nodes_of(server, "cnn", stage="optimized")
    fused = next(n for n in nodes if n.get("op") == "Fused" and "conv" in n.get("origin", []))
    assert {"conv", "norm", "features"} <= set(fused["origin"])
    assert nodes[fused["args"][0]]["kind"] == "Function"


@pytest.mark.parametrize(
    ("model", "anchors"),
    [("loop", ["before", "inside", "after"]), ("if", ["then", "else"]), ("scan", ["step"])],
)
def test_subgraphs_are_optimised_and_planned(server, model, anchors):
    fused = nodes_of(server, model, stage="optimized", op="Fused")
    assert set(anchors) <= origins(fused)
    assert all(None not in node["shape"] for node in fused)
    steps = server.get("/graph/plan", model=model)["steps"]
    assert set(anchors) <= origins(steps)
    assert "planned at run time" not in {step["kernel"] for step in steps}


def test_what_follows_a_data_dependent_shape_waits_for_the_run(server):
    steps = server.get("/graph/plan", model="nonzero")["steps"]
    assert [step["op"] for step in steps] == ["MatMul+Relu", "NonZero", "Abs", "Neg"]
    assert (steps[-1]["kernel"], steps[-1]["shape"]) == ("planned at run time", [2, None])


def test_a_body_whose_shapes_change_is_not_shown_with_those_of_one_trip(engine):
    g = Graph()
    body = Graph(parent=g)
    body.input(np.int64(0))
    going, state = body.input(np.bool_(True)), body.input(randn(2), shape=[None])
    graph = body.graph(body.Identity(going), body.Concat(state, state, axis=0))
    case = g.build(g.Loop(g.input(np.int64(3)), None, g.input(randn(2)), body=graph))
    with engine.serve(case) as server:
        (concat,) = nodes_of(server, "model", stage="optimized", op="Concat")
    assert concat["shape"] in (None, [None])


def test_filters_and_pages(server):
    whole = server.get("/graph/nodes", model="cnn")
    calls = [node for node in whole["nodes"] if node["kind"] == "Call"]
    page = server.get("/graph/nodes", model="cnn", kind="Call", offset=2, limit=3)
    assert page == whole | {"nodes": calls[2:5], "matched": len(calls)}
    assert nodes_of(server, "cnn", op="Relu") == [node for node in calls if node["op"] == "Relu"]
    assert nodes_of(server, "cnn", offset=2**62, limit=2**62) == []
    assert nodes_of(server, "cnn", limit=0) == []
    steps = server.get("/graph/plan", model="cnn")["steps"]
    assert server.get("/graph/plan", model="cnn", offset=1, limit=2)["steps"] == steps[1:3]


def test_the_plan_is_filtered_by_any_operator_of_a_step(server):
    plan = server.get("/graph/plan", model="loop", op="Tanh")
    assert [step["op"] for step in plan["steps"]] == ["MatMul+Tanh"]
    assert plan["matched"] == 1 < plan["total"]
    assert server.get("/graph/plan", model="loop", op="Tan")["steps"] == []


def test_the_plan_of_an_earlier_stage_has_only_its_passes(server):
    def ops(stage):
        return [step["op"] for step in server.get("/graph/plan", model="cnn", stage=stage)["steps"]]

    assert {"Conv", "Relu", "Neg"} <= set(ops("imported"))
    assert {"Conv", "Relu"} <= set(ops("after:eliminate-dead"))
    assert "Relu" in ops("after:layout")
    assert not {"Relu", "Neg"} & set(ops("optimized"))


def test_shape_binds_a_dynamic_input(server):
    def logits(**query):
        return [node for node in nodes_of(server, "cnn", **query) if node.get("name") == "logits"]

    assert logits(stage="optimized")[-1]["shape"] == [1, 5]
    for stage in ["imported", "after:eliminate-dead", "optimized"]:
        assert logits(stage=stage, shape="image:7x3x8x8")[-1]["shape"] == [7, 5]
    small, large = (
        server.get("/graph/plan", model="cnn", shape=f"image:{n}x3x8x8") for n in (1, 9)
    )
    assert large["arena_bytes"] > small["arena_bytes"] > 0
    assert large["weight_bytes"] >= 4 * (4 * 3 * 3 * 3 + 4 * 5)


def test_a_shape_binds_its_named_dimensions_on_other_inputs(engine):
    g = Graph()
    a, b = g.input(randn(1, 1), "a", shape=["n", "k"]), g.input(randn(1, 1), "b", shape=["k", "m"])
    with engine.serve(g.build(g.MatMul(a, b))) as server:
        assert server.get("/graph/plan", shape="a:2x3")["steps"][-1]["shape"] == [2, 1]
        assert refused(server.get, "/graph/plan", shape=["a:2x3", "b:4x1"]).status == 400


def test_a_stage_says_which_shape_it_needs(engine):
    g = Graph()
    case = g.build(g.Reshape(g.input(randn(6), "flat", shape=["n"]), [2, 3]))
    with engine.serve(case) as server:
        assert "shape=flat:" in refused(server.get, "/graph/plan").message
        assert server.get("/graph/plan", shape="flat:6")["total"] > 0


@pytest.mark.parametrize("path", GET_ROUTES)
@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ({"model": "cnm"}, 404, "'cnn'"),
        ({"version": "2"}, 404, "2"),
        ({"shape": "imag:1x3x8x8"}, 400, "did you mean 'image'"),
        ({"shape": "image:1x4x8x8"}, 400, "cannot have shape"),
        ({"shape": "image:9223372036854775807x3x8x8"}, 400, "image"),
        ({"shape": "image"}, 400, "image"),
        ({"stage": "final"}, 400, "after:PASS"),
        ({"stage": "plan"}, 400, "after:PASS"),
        ({"stage": "after:fusion"}, 400, "fuse"),
        ({"stag": "imported"}, 400, "stag"),
    ],
)
def test_a_wrong_parameter_is_explained(server, path, query, status, words):
    error = refused(fetch, server, path, **{"model": "cnn"} | query)
    assert (error.status, words in error.message) == (status, True), error.message


@pytest.mark.parametrize("query", [{"kind": "call"}, {"offset": -1}, {"limit": "many"}])
def test_a_wrong_filter_is_refused(server, query):
    error = refused(nodes_of, server, "cnn", **query)
    assert (error.status, next(iter(query)) in error.message) == (400, True)


@pytest.mark.parametrize("path", ["/infer", "/graph/debug", "/gradients"])
def test_a_wrong_name_gets_the_nearest(server, path):
    image = server.cases["cnn"].inputs["image"]
    body = {"model": "cnn", "inputs": {"image": image}}
    mistakes = [
        ({"model": "cnm"}, "cnn"),
        ({"inputs": {"imgae": image}}, "image"),
        ({"outputs": ["feature"]}, "features"),
    ]
    if path == "/gradients":
        body["seeds"] = {"logits": {"index": 0}}
        mistakes += [({"seeds": {"logit": {"index": 0}}}, "logits"), ({"wrt": ["kernl"]}, "kernel")]
    for mistake, nearest in mistakes:
        assert f"did you mean '{nearest}'" in refused(server.post, path, body | mistake).message


def test_a_wrong_name_gets_the_nearest_in_v2_and_in_sessions(server):
    inputs = server.cases["cnn"].inputs
    session = server.post("/sessions")["session"]
    server.post(f"/sessions/{session}/arrays", {"name": "h", "size": 1})
    store = {"logit": {"array": "h", "index": 0}}
    for nearest, error in [
        ("cnn", refused(server.get, "/v2/models/cnm")),
        ("cnn", refused(server.get, "/v2/models/cnm/config")),
        ("cnn", refused(server.get, "/v2/models/cnm/stats")),
        ("cnn", refused(server.infer_v2, "cnm", inputs)),
        ("image", refused(server.infer_v2, "cnn", {"imgae": inputs["image"]})),
        ("logits", refused(server.infer_v2, "cnn", inputs, ["logit"])),
        ("logits", refused(server.infer, inputs, model="cnn", session=session, store=store)),
    ]:
        assert f"did you mean '{nearest}'" in error.message


def test_passes_say_which_ran(server, engine):
    passes = server.get("/graph/passes", model="cnn")["passes"]
    assert all(row["ran"] and row["ms"] >= 0 for row in passes)
    assert passes[0]["nodes_before"] == server.get("/graph/nodes", model="cnn")["total"]
    optimized = server.get("/graph/nodes", model="cnn", stage="optimized")
    assert passes[-1]["nodes_after"] == optimized["total"]
    with engine.serve(cnn_case(), "--disable-pass", "fuse", level=1) as limited:
        for row in limited.get("/graph/passes")["passes"]:
            assert row["ran"] == (row["level"] <= 1 and row["name"] != "fuse")


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("model", CASES)
def test_debug_gives_the_answer_and_accounts_for_every_node(server, model, level):
    case = server.cases[model]
    reply = debug(server, model, opt_level=level)
    for name, want in server.infer(case.inputs, model=model).items():
        assert_same(decode(reply["outputs"][name]), want)
    assert unfolded_nodes(case.model) <= origins(reply["layers"])
    assert reply["first_non_finite"] is None
    assert "traceEvents" not in reply


def test_layer_statistics_are_those_of_the_values(server):
    layers = {layer["name"]: layer for layer in debug(server, "cnn", opt_level=0)["layers"]}
    names = ["convolved", "features", "logits"]
    for name, value in server.infer(server.cases["cnn"].inputs, model="cnn", outputs=names).items():
        layer = layers[name]
        assert layer["shape"] == list(value.shape)
        got = [layer["min"], layer["max"], layer["mean"]]
        assert got == pytest.approx([value.min(), value.max(), value.mean()], abs=1e-4)
    conv = next(layer for layer in layers.values() if layer["op"] == "Conv")
    assert conv["flops"] == 2 * (2 * 4 * 8 * 8) * (3 * 3 * 3)
    assert conv["gflops"] == pytest.approx(conv["flops"] / conv["us"] / 1e3)


def test_the_trips_of_a_loop_share_their_layers(server):
    reply = debug(server, "loop", trace=True)
    (inside,) = (layer for layer in reply["layers"] if "inside" in layer["origin"])
    assert inside["calls"] == 3
    assert sum(event["name"] == inside["name"] for event in reply["traceEvents"]) == 3


def test_the_trace_has_one_complete_event_after_another(server):
    reply = debug(server, "cnn", trace=True)
    events = reply["traceEvents"]
    assert [event["name"] for event in events] == [layer["name"] for layer in reply["layers"]]
    end = 0
    for event in events:
        assert (event["ph"], event["pid"], event["tid"]) == ("X", 1, 1)
        assert event["ts"] >= end - 1e-6
        end = event["ts"] + event["dur"]


def test_awkward_names_stay_text(server):
    calls = nodes_of(server, "awkward", kind="Call")
    assert [node["name"] for node in calls] == AWKWARD_NAMES
    events = debug(server, "awkward", trace=True)["traceEvents"]
    assert [event["name"] for event in events] == AWKWARD_NAMES

    drawn = drawn_lines(fetch(server, "/graph/dot", model="awkward").text)
    assert [node[1] for node in drawn[1:]] == [n.replace("\n", "\\x0a") for n in AWKWARD_NAMES]

    lines = fetch(server, "/graph/text", model="awkward").text.splitlines()
    assert len(lines) == len(["fn", "param", *calls, "return", "}"])
    assert [json.loads(line.rpartition("  # ")[2]) for line in lines[2:5]] == AWKWARD_NAMES


def test_graphviz_takes_a_very_long_name(engine):
    g = Graph()
    with engine.serve(g.build(g.Relu(g.input(randn(2)), outputs="é" * 20_000))) as server:
        assert drawn_lines(fetch(server, "/graph/dot").text)[1][1].startswith("ééé")


def test_a_long_chain_is_listed_and_run(engine):
    length = 20_000
    case = chain_case(length)
    with engine.serve(case) as server:
        assert server.get("/graph/nodes", limit=0)["counts"]["Call"] == length
        assert fetch(server, "/graph/dot").text.count(" -> ") == length
        assert (
            len(origins(server.post("/graph/debug", {"inputs": case.inputs})["layers"])) == length
        )


def test_all_of_it_can_be_switched_off(engine):
    case = cnn_case()
    with engine.serve(case, "--disable", "graph,ui") as server:
        for path in [*GET_ROUTES, "/", "/ui/main.js"]:
            assert server.request("GET", path).status == 403
        assert refused(server.post, "/graph/debug", {"inputs": case.inputs}).status == 403


def test_the_page_comes_from_the_binary(server):
    page = server.request("GET", "/").checked()
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert (
        server.request("GET", "/ui/main.js").headers["Content-Type"].startswith("text/javascript")
    )
    assert server.request("GET", "/ui/..%2Fmain.c").status == 404


@pytest.mark.parametrize("stage", ["imported", "optimized"])
def test_the_command_prints_what_the_routes_give(server, stage):
    query = {"model": "cnn", "stage": stage, "shape": "image:3x3x8x8"}
    command = ["graph", server.folder / "cnn.onnx", "--stage", stage, "--shape", query["shape"]]
    assert run_inferd(*command).stdout == fetch(server, "/graph/text", **query).text
    assert run_inferd(*command, "--format=dot").stdout == fetch(server, "/graph/dot", **query).text
    listing = json.loads(run_inferd(*command, "--format=nodes").stdout)
    assert listing["nodes"] == server.get("/graph/nodes", **query)["nodes"]


def test_the_command_explains_a_wrong_name(server):
    done = run_inferd("graph", server.folder / "cnn.onnx", "--shape", "imag:1x3x8x8")
    assert (done.returncode, "did you mean 'image'" in done.stderr) == (1, True)
