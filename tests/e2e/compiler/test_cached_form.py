"""Each way to write a decoder, cached or through its own ports, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support import Server, run_inferd
from support.completions import cached_tokens, complete, picks, random_prompt
from support.decoders import FORMS, Oracle, decoder_folder
from support.serving import metric, refused

CACHED = {form: {"attention": form} for form in FORMS} | {
    "spelled_window_cap": {"window": 70, "softcap": 2.0},
    "spelled_odd_heads": {"heads": 7, "kv_heads": 1, "head_size": 22, "window": 3},
    "spelled_own_positions": {"position_ids": False, "positions": "learned"},
    "spelled_merged": {"merged": True},
    "spelled_float16": {"float16": True},
    "gqa_window_cap": {"attention": "gqa_packed", "window": 9, "softcap": 3.0},
    "gqa_float16": {"attention": "gqa_packed", "float16": True},
    "gqa_int4": {"attention": "gqa_packed", "int4": 0},
    "mha_bias": {"attention": "mha", "bias": True, "positions": "learned"},
    "mha_window": {"attention": "mha", "window": 5},
    "onnx_window_cap": {"attention": "onnx", "window": 5, "softcap": 2.0},
}
OWN_PORTS = {
    "alibi": ({"positions": "alibi"}, "adds a bias"),
    "alibi_merged": ({"positions": "alibi", "merged": True}, "adds a bias"),
    "no_past": ({"past": False}, "takes no past"),
}
ROUNDED = {"int8": {"int8": True}, "int4_level_4": {"attention": "gqa_packed", "int4": 4}}
CONTEXT = 400


def reroute(folder, op, change):
    """Gives the first such node the first input that `change(its first input)` computes."""
    model = onnx.load(folder / "model.onnx")
    place, node = next((i, n) for i, n in enumerate(model.graph.node) if n.op_type == op)
    for offset, added in enumerate(change(node.input[0], "changed")):
        model.graph.node.insert(place + offset, added)
    model.graph.node[place + offset + 1].input[0] = "changed"
    onnx.save(model, folder / "model.onnx")


def constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def clipped(x, y):
    bounds = [constant("low", np.float32(-1e30)), constant("high", np.float32(9))]
    return [*bounds, helper.make_node("Clip", [x, "low", "high"], [y])]


def squared(x, y):
    return [helper.make_node("Mul", [x, x], [y])]


def over_length(x, y):
    return [
        helper.make_node("Size", ["attention_mask"], ["length"]),
        helper.make_node("Cast", ["length"], ["real_length"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Div", [x, "real_length"], [y]),
    ]


# These are nearly attention, and the cached form would get them wrong.
NEAR_MISSES = {
    "clipped_scores": ("Softmax", clipped, "neither scaled nor softly capped"),
    "squared_scores": ("Softmax", squared, "not products"),
    "angles_by_length": ("Cos", over_length, "depends on the length of the past"),
}
WHY_NOT = {name: case[-1] for name, case in (OWN_PORTS | NEAR_MISSES).items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    for name, options in (CACHED | ROUNDED | {n: c[0] for n, c in OWN_PORTS.items()}).items():
        decoder_folder(root / name, context=CONTEXT, **options)
    for name, (op, change, _) in NEAR_MISSES.items():
        reroute(decoder_folder(root / name, context=CONTEXT), op, change)
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server("--threads", 2, *(f"{f.name}={f}" for f in root.iterdir())) as started:
        yield started


def check_answers(server, folder, lengths, tolerance=2e-4, **fields):
    oracle = Oracle(folder)
    for length in lengths:
        prompt = random_prompt(length)
        tokens, got = zip(*picks(complete(server, prompt, 6, **fields)))
        wanted = oracle.logprobs(prompt, tokens)
        np.testing.assert_allclose(got, wanted[range(6), tokens], atol=tolerance)
        np.testing.assert_allclose(got, wanted.max(axis=1), atol=tolerance)


@pytest.mark.parametrize("name", CACHED)
def test_the_cached_form_gives_the_files_logits(server, root, name):
    listing = server.get("/graph/nodes", model=name, form="cached", op="CachedAttention")
    assert len([node for node in listing["nodes"] if node["kind"] == "Call"]) == 2
    tolerance = 2e-2 if "float16" in name else 2e-4
    check_answers(server, root / name, [1, 61, 300], tolerance, model=name)


@pytest.mark.parametrize("name", WHY_NOT)
def test_what_does_not_match_generates_through_its_ports(server, root, name):
    error = refused(server.get, "/graph/nodes", model=name, form="cached")
    assert error.status == 400 and WHY_NOT[name] in error.message
    warnings = [line for line in server.log.splitlines() if f"{root / name} " in line]
    assert len(warnings) == 1 and "own past and present ports" in warnings[0]
    if name != "squared_scores":  # whose mask is no longer one
        check_answers(server, root / name, [1, 20], model=name)


def test_a_prompt_in_pieces_through_the_ports(server, root):
    check_answers(server, root / "alibi", [300], model="alibi")


@pytest.mark.parametrize("name", ROUNDED)
def test_rounded_activations_stay_near_the_files_logits(server, root, name):
    assert server.get("/graph/nodes", model=name, form="cached")["total"]
    check_answers(server, root / name, [1, 20], 0.25, model=name)


@pytest.mark.parametrize("name", ["spelled_odd_heads", "gqa_window_cap", "gqa_int4", *ROUNDED])
def test_bits_do_not_depend_on_company_or_on_reuse(server, name):
    prompts = [random_prompt(length, seed=1) for length in (1, 2, 17, 63, 64, 65, 130, 290)]
    alone = [picks(complete(server, prompt, 70, model=name)) for prompt in prompts]
    again = complete(server, prompts, 70, model=name)
    fresh = complete(server, prompts, 70, {"Authorization": "Bearer other"}, model=name)
    assert [picks(again, i) for i in range(8)] == alone == [picks(fresh, i) for i in range(8)]
    # Dynamic quantization takes one scale for all rows, so its sequences share nothing.
    assert cached_tokens(again) == (0 if name == "int8" else sum(map(len, prompts)) - 8)
    if name != "int8":
        longer = prompts[-1] + [token for token, _ in alone[-1][:40]]
        key = {"Authorization": "Bearer a third"}
        assert picks(complete(server, longer, 30, key, model=name)) == alone[-1][40:]


def test_no_plan_is_compiled_for_a_new_length(server):
    before = metric(server, "inferd_plan_cache_misses_total", model="spelled")
    for count in (2, 3, 5, 7, 11, 20, 40):
        complete(server, [random_prompt(count + 3 * i) for i in range(count)], 9, model="spelled")
    assert metric(server, "inferd_plan_cache_misses_total", model="spelled") == before


def test_the_plan_of_the_cached_form(server):
    shapes = ["input_ids:1x24", "positions:1x24", "picks:1"]
    steps = server.get("/graph/plan", model="spelled", form="cached", shape=shapes)["steps"]
    assert [step["kernel"] for step in steps].count("paged-attention") == 2
    assert steps[-1]["shape"][-2:] == [1, 304]
    assert "file or cached" in refused(server.get, "/graph/text", model="gqa", form="x").message


@pytest.mark.parametrize("flags", [("--opt-level", 0), ("--disable-pass", "cache-decoder")])
def test_the_pass_can_be_switched_off(serve, root, flags):
    server = serve(root / "gqa_window_cap", *flags)
    assert "cache-decoder is switched off" in server.log
    check_answers(server, root / "gqa_window_cap", [12])


@pytest.mark.parametrize(
    ("flags", "isa"),
    [(("--opt-level", 0, "--require-pass", "cache-decoder"), ""), (("--opt-level", 1), "portable")],
)
def test_other_levels_and_instruction_sets(serve, root, flags, isa):
    server = serve(root / "spelled_window_cap", *flags, env={"INFERD_ISA": isa} if isa else None)
    assert server.get("/models")["models"][0]["generation"]["cached"]
    check_answers(server, root / "spelled_window_cap", [3, 270])


def test_a_table_of_positions_bounds_the_context(tmp_path):
    folder = decoder_folder(tmp_path / "m", attention="gqa_packed", context=50)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 999}))
    assert "in a context of 50 tokens, in its cached form" in run_inferd("check", folder).stdout
    assert "CachedAttention" in run_inferd("graph", folder, "--form", "cached").stdout


def table_lookup(sliced):
    """Learned positions, as older exports and hand-written models cut them out of their table."""

    def rewrite(model):
        graph, make = model.graph, helper.make_node
        place, node = next((i, n) for i, n in enumerate(graph.node) if "positions" in n.input)
        lengths = [
            make("Shape", ["past_key_values.0.key"], ["from"], start=2, end=3),
            make("Shape", ["attention_mask"], ["to"], start=1),
            constant("zero", np.int64([0])),
            make("Slice", ["positions", "from" if sliced else "zero", "to", "zero"], ["part"]),
        ]
        node.CopyFrom(
            make("Identity", ["part"], node.output)
            if sliced
            else make("Gather", ["part", "position_ids"], node.output)
        )
        for added in reversed(lengths):
            graph.node.insert(place, added)

    return rewrite


@pytest.mark.parametrize("sliced", [True, False])
def test_positions_that_are_cut_out_of_a_table(serve, tmp_path, sliced):
    folder = decoder_folder(tmp_path / "m", positions="learned")
    model = onnx.load(folder / "model.onnx")
    table_lookup(sliced)(model)
    onnx.save(model, folder / "model.onnx")
    server = serve(folder)
    assert server.get("/models")["models"][0]["generation"]["cached"]
    check_answers(server, folder, [1, 70])


@pytest.mark.parametrize(("max_length", "is_cached"), [(256, False), (100, True)])
def test_rotary_tables_that_change_with_the_length(serve, tmp_path, max_length, is_cached):
    """As in Phi-3's long contexts, an If takes other angles past some length."""
    own = {"inferd.json": {"max_length": max_length}}
    folder = decoder_folder(tmp_path / "m", own, attention="gqa_packed")
    model, make = onnx.load(folder / "model.onnx"), helper.make_node

    def branch(op):
        result = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([make(op, ["sin_cache"], [op])], op, [], [result])

    for node in model.graph.node:
        node.input[:] = ["sines" if name == "sin_cache" else name for name in node.input]
    for added in (
        make("If", ["long"], ["sines"], then_branch=branch("Neg"), else_branch=branch("Identity")),
        make("Greater", ["length", "limit"], ["long"]),
        make("Size", ["attention_mask"], ["length"]),
        constant("limit", np.int64(100)),
    ):
        model.graph.node.insert(0, added)
    onnx.save(model, folder / "model.onnx")
    server = serve(folder)
    assert server.get("/models")["models"][0]["generation"]["cached"] == is_cached
    check_answers(server, folder, [20] if is_cached else [97])
