"""The web page, as a user goes through it."""

import json
import re
import shlex

import numpy as np
import pytest
from onnx import TensorProto, helper
from playwright.sync_api import expect

from support import ROOT, Graph, Server, dynamic, randn
from support.graphs import AWKWARD_NAMES, awkward_case, chain_case, loop_case
from support.pictures import picture, saved
from support.triton_models import add_chain
from ui.actions import button, card, drop, find
from ui.cases import colour_case

DIGITS = ROOT / "examples" / "digits"


def log_case():
    g = Graph()
    return g.build(g.Neg(g.Log(g.input(randn(2), "x"), outputs="logarithm")))


def tangled_case(count):
    """Each node takes the one before it, and any other."""
    rng = np.random.default_rng(0)
    g = Graph()
    values = [g.input(randn(2), "x")]
    for i in range(count):
        values.append(g.Max(values[-1], values[rng.integers(i + 1)], name=f"node{i}"))
    return g.build(values[-1], annotate=False)


def wide_case(count):
    g = Graph()
    x = g.input(randn(2), "x")
    branches = [g.Add(x, float(i), name=f"node{i}") for i in range(1, count)]
    return g.build(g.Concat(*branches, axis=0), annotate=False)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    cases = {
        "colour": colour_case(),
        "log": log_case(),
        "loop": loop_case(),
        "awkward": awkward_case(),
        "chain": chain_case(5000),
        "wide": wide_case(5000),
        "tangle": tangled_case(5000),
    }
    for name, case in cases.items():
        case.save(folder / f"{name}.onnx")
    with Server(folder, DIGITS / "digits.onnx") as running:
        yield running


def run_json(page, text):
    button(page, "JSON").click()
    page.fill("#json", text)
    page.click("#run")


def test_an_ensemble_shows_its_members_and_runs(visit, tmp_path):
    with Server(add_chain(tmp_path)) as server:
        page = visit(server, "chain")
        expect(page.locator("#imported .heading")).to_have_text(["IN", "double", "triple", "OUT"])
        run_json(page, '{"IN": [[7, 11]]}')
        expect(page.get_by_role("heading", name="OUT FP32 1×2")).to_be_visible()


def test_models_and_their_graphs(visit, server):
    page = visit(server, "colour")
    expect(page.locator("#model option")).to_have_count(8)
    expect(page.locator(".ports li")).to_have_text(
        ["imageFP32 batch×3×16×16", "scoresFP32 batch×3"]
    )
    headings = ["image", "Conv", "Relu", "Slice", "GlobalAveragePool", "Flatten", "scores"]
    expect(page.locator("#imported .heading")).to_have_text(headings)
    expect(card(page, "imported", "Conv").locator(".operand")).to_have_text(
        ["3×3×1×1", "= 0, 0, 0"]
    )
    expect(card(page, "imported", "Slice").locator(".shape-label")).to_have_text("batch×3×16×8")

    page.locator("#optimized .card", has_text="+ Relu").click()
    expect(page.locator("#details li")).to_have_text(["conv", "relu"])
    expect(page.locator("#imported .card.selected .heading")).to_have_text(["Conv", "Relu"])
    button(page, "conv").click()
    expect(page.locator("#details")).to_contain_text("strides1, 1")
    expect(page.locator("#details")).to_contain_text("typeFP32 batch×3×16×16")

    button(page, "Passes").click()
    page.get_by_role("cell", name="lower-bias").first.click()
    expect(card(page, "optimized", "Relu")).to_be_attached()

    page.select_option("#model", "loop")
    expect(card(page, "optimized", "Loop")).to_be_visible()
    page.click("#run")
    page.get_by_role("cell", name="next", exact=True).click()
    expect(page.locator("#details h2")).to_have_text("Loop")
    expect(card(page, "optimized", "Loop").locator(".time-label")).to_be_attached()
    button(page, "Open the subgraph").click()
    expect(card(page, "optimized", "MatMul + Tanh")).to_be_visible()
    button(page, "model").click()
    expect(card(page, "optimized", "Loop")).to_be_visible()


def test_pan_zoom_and_search(visit, server):
    page = visit(server, "colour")
    relu = card(page, "imported", "Relu").locator(".body")
    before = relu.bounding_box()
    page.mouse.move(before["x"] - 100, before["y"])
    page.mouse.down()
    page.mouse.move(before["x"] - 60, before["y"] + 30)
    page.mouse.up()
    page.evaluate("new Promise(requestAnimationFrame)")
    after = relu.bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((40, 30), abs=1)
    page.locator("#imported").get_by_label("Zoom in").click()
    page.evaluate("new Promise(requestAnimationFrame)")
    assert relu.bounding_box()["width"] == pytest.approx(1.4 * before["width"], abs=1)

    find(page, "LEFT half")
    expect(page.locator("#details h2")).to_have_text("Slice")
    find(page, "kernel")
    expect(page.locator("#details h2")).to_have_text("Conv")
    find(page, "nothing of the kind")
    expect(page.locator("#matches")).to_have_text("0 found")


def test_a_run_shows_classes_times_values_and_its_curl_line(visit, server):
    page = visit(server, "digits")
    run_json(page, (DIGITS / "request.json").read_text())
    expect(page.locator(".classes button").first).to_contain_text("class 7")
    expect(page.locator("#optimized .heat-6").first).to_be_attached()
    button(page, "Explain").click()
    expect(page.locator(".explanation canvas")).to_have_attribute("width", "8")

    *_, url, _, _, body = shlex.split(page.inner_text("#curl"))
    assert url == f"{server.url}/infer"
    logits = server.post("/infer", body)["outputs"]["logits"]["data"]
    assert np.argmax(logits) == 7

    page.locator(".ports").get_by_text("logits").click()
    shown = re.search(r"range(\S+) to (\S+?)mean", page.text_content("#details .value:has(dl)"))
    assert list(map(float, shown.groups())) == pytest.approx([min(logits), max(logits)], rel=1e-3)

    for order in (True, False):
        page.locator("#layers th button", has_text="Share").click()
        shares = [
            float(text[:-1]) for text in page.locator("#layers td:has(.bar)").all_inner_texts()
        ]
        assert len(shares) > 1 and shares == sorted(shares, reverse=order)

    with page.expect_download() as saving:
        button(page, "Save the trace").click()
    assert len(json.loads(saving.value.path().read_text())["traceEvents"]) == len(shares)


def test_generated_input_takes_the_shape_given(visit, server):
    page = visit(server, "colour")
    page.fill("#shapes input", "4x3x16x16")
    page.click("#run")
    expect(page.locator(".output h4")).to_have_text("scoresFP32 4×3")
    expect(card(page, "imported", "Relu").locator(".shape-label")).to_have_text("4×3×16×16")


def test_classes_have_the_labels_of_the_models_config(visit, serve, tmp_path):
    colour_case().save(tmp_path / "colour" / "1" / "model.onnx")
    (tmp_path / "colour" / "labels.txt").write_text("red\n<b>green</b>\n")
    (tmp_path / "colour" / "config.pbtxt").write_text(
        'output { name: "scores" data_type: TYPE_FP32 dims: [-1, 3] label_filename: "labels.txt" }'
    )
    page = visit(serve(tmp_path))
    page.click("#run")
    names = page.locator(".classes button > span:first-child")
    expect(names).to_have_count(3)
    assert set(names.all_text_contents()) == {"red", "<b>green</b>", "class 2"}


def test_the_imported_graph_has_the_nodes_of_the_file(visit, engine):
    g = Graph(17)
    x = g.Gemm(g.input(randn(1, 2), "x"), randn(2, 2), g.Neg(g.input(randn(2), "c")), alpha=2.0)
    label, shares = g.TreeEnsembleClassifier(
        x,
        domain="ai.onnx.ml",
        outputs=["label", "shares"],
        classlabels_int64s=[0, 1, 2],
        post_transform="SOFTMAX",
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_values=[0.0] * 3,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0, 0],
        class_nodeids=[1, 2],
        class_ids=[0, 2],
        class_weights=[1.0, 1.0],
    )
    case = g.build(g.Abs(label, outputs="y"), shares)
    with engine.serve(case) as server:
        page = visit(server)
        in_file = [node.op_type for node in case.model.graph.node]
        expect(page.locator("#imported .heading")).to_have_count(8)
        assert sorted(page.locator("#imported .heading").all_text_contents()) == sorted(
            ["x", "c", *in_file, "y", "shares"]
        )
        page.click("#run")
        expect(page.locator("#layers tbody tr").first).to_be_visible()
        card(page, "imported", "TreeEnsembleClassifier").click()
        expect(page.locator("#details h4")).to_have_text(["label", "shares"])
        expect(page.locator("#details")).to_contain_text("ArgMax")


def test_a_long_name_of_a_dimension_is_shortened(visit, engine):
    formula = "floor(" * 30 + "height" + "/2 + 1/2)" * 30
    g = Graph()
    with engine.serve(g.build(g.Neg(g.input(randn(1, 2), "x", shape=[1, formula])))) as server:
        shape = visit(server).locator(".ports .muted").first
        expect(shape).to_have_text(f"FP32 1×{formula[:19]}…")
        expect(shape).to_have_attribute("title", f"1 × {formula}")


@pytest.mark.parametrize("model", ["yolo", "vad", "decoder", "encoder"])
def test_generated_inputs_suit_the_model(visit, engine, model):
    case = dynamic.yolo_case(6) if model == "yolo" else getattr(dynamic, f"{model}_case")()
    with engine.serve(case) as server:
        page = visit(server)
        page.click("#run")
        expect(page.locator("#results > *").first).to_be_visible()
        assert page.locator("#results .problem").all_text_contents() == []


def test_a_model_that_takes_a_map_can_be_run(visit, engine):
    g = Graph()
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    features = helper.make_map_type_proto(TensorProto.STRING, number)
    g.declared.append(helper.make_value_info("features", features))
    row = g.DictVectorizer("features", domain="ai.onnx.ml", string_vocabulary=["a"], outputs="row")
    with engine.serve(g.build(row, annotate=False)) as server:
        page = visit(server)
        expect(page.locator(".ports .muted").first).to_have_text("map of BYTES to FP32")
        page.click("#run")
        expect(page.locator(".output h4")).to_contain_text("row")


def test_other_shapes_follow_the_one_that_is_typed(visit, engine):
    with engine.serve(dynamic.decoder_case()) as server:
        page = visit(server)
        page.get_by_label("input_ids", exact=True).fill("2x3")
        with page.expect_request("**/graph/debug") as sent:
            page.click("#run")
        inputs = sent.value.post_data_json["inputs"]
        assert inputs["position_ids"] == {"shape": [2, 3], "data": [16, 17, 18] * 2}
        expect(page.get_by_label("attention_mask", exact=True)).to_have_value("2×19")


def test_errors_are_in_words(visit, server):
    page = visit(server, "log")
    problem = page.locator("#results .problem")
    run_json(page, "{")
    expect(problem).to_contain_text("This is not JSON")
    run_json(page, '{"y": [1, 2]}')
    expect(problem).to_contain_text("did you mean 'x'")
    drop(page, "green.png", saved(picture(8, 8)))
    expect(problem).to_contain_text("no input that takes an image")
    run_json(page, '{"x": [NaN, 1]}')
    expect(problem).to_have_text("The first NaN or infinity is in x")
    run_json(page, '{"x": [-1, 1]}')
    button(page, "logarithm").click()
    expect(page.locator("#details h2")).to_have_text("Log")
    expect(page.locator("#details .value")).to_contain_text("NaN1")


def test_it_asks_for_the_key(visit, serve, tmp_path):
    (tmp_path / "keys").write_text("sesame\n")
    page = visit(serve(DIGITS / "digits.onnx", "--api-key-file", tmp_path / "keys"))
    page.fill("#key", "guess")
    page.press("#key", "Enter")
    expect(page.locator("#key-problem")).to_be_visible()
    page.fill("#key", "sesame")
    page.press("#key", "Enter")
    page.click("#run")
    expect(page.locator("#curl")).to_contain_text("Bearer $KEY")
    assert "sesame" not in page.content()


def test_a_model_can_be_tried_where_its_graph_is_switched_off(visit, serve):
    page = visit(serve(DIGITS / "digits.onnx", "--disable", "graph"))
    expect(page.locator("#imported .problem")).to_contain_text("graph")
    page.click("#run")
    expect(page.locator(".classes button")).to_have_count(5)


def test_awkward_names_stay_text(visit, server):
    page = visit(server, "awkward")
    page.fill("#shapes input", "2x3")
    page.click("#run")
    expect(page.locator("#layers tbody tr")).to_have_count(3)
    assert page.locator("#layers td:nth-child(2)").all_text_contents() == AWKWARD_NAMES
    expect(page.locator("#optimized .card")).to_have_count(5)
    for row, name in enumerate(AWKWARD_NAMES):
        page.locator("#layers tbody tr").nth(row).click()
        assert page.text_content("#details dd") == name
        expect(page.locator("#details .value dl")).to_be_visible()
    assert page.evaluate("[window.broken, document.scripts.length]") == [None, 1]
    body = json.loads(shlex.split(page.text_content("#curl"))[-1])
    assert list(body["inputs"]) == [AWKWARD_NAMES[0] + " in"]


@pytest.mark.parametrize("model", ["chain", "wide", "tangle"])
def test_five_thousand_nodes(visit, server, model):
    page = visit(server, model)
    expect(page.locator("#imported .count")).to_have_text("5,000 nodes")
    page.click("#run")
    expect(page.locator("#layers tbody tr").first).to_be_visible()
    find(page, "node4321")
    expect(page.locator("#imported .card.selected")).to_be_in_viewport()
    assert page.locator(".card").count() < 100
    page.locator("#imported").get_by_label("Show the whole graph").click()
    expect(page.locator("#imported .afar")).to_be_visible()


def test_layouts_of_random_graphs_run_downwards_without_overlap(visit, server):
    faults = visit(server, "log").evaluate(
        """async () => {
            const { layOut } = await import("./ui/layout.js");
            let seed = 1;
            const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
            const faults = [];
            for (let trial = 0; trial < 200; trial++) {
                const boxes = Array.from({ length: 1 + below(60) }, (_, index) =>
                    ({ index, width: 40 + 2 * below(80), height: 26 + below(60) }));
                const edges = boxes.slice(1).flatMap((to) =>
                    [...new Set(Array.from({ length: below(4) }, () => boxes[below(to.index)]))]
                        .map((from) => ({ from, to })));
                const { width, height } = layOut(boxes, edges);
                const inside = (b) =>
                    b.x > -1 && b.x + b.width <= width && b.y + b.height <= height;
                const overlap = (a, b) =>
                    a !== b && a.y === b.y && a.x <= b.x && b.x < a.x + a.width;
                const descends = ({ from, to, path }) =>
                    from.y + from.height < to.y && !/NaN/.test(path);
                if (!boxes.every(inside) || !edges.every(descends) ||
                    boxes.some((a) => boxes.some((b) => overlap(a, b)))) faults.push(trial);
            }
            return faults;
        }"""
    )
    assert faults == []
