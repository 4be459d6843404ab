"""Each way to write a decoder, cached or through its own ports, against ONNX Runtime."""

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


make = helper.make_node


def constant(name, value):
    return make("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def edit(folder, change):
    model = onnx.load(folder / "model.onnx")
    change(model.graph)
    onnx.save(model, folder / "model.onnx")
    return folder


def insert(graph, before, nodes):
    place = list(graph.node).index(before)
    for node in reversed(nodes):
        graph.node.insert(place, node)


def maker_of(graph, value):
    return next(node for node in graph.node if value in node.output)


def first(graph, op):
    return next(node for node in graph.node if node.op_type == op)


def reroute(graph, node, *nodes, operand=0):
    """The nodes make "y" of "x", and the node reads that in place of its operand."""
    given, node.input[operand] = node.input[operand], "y"
    insert(graph, node, [make("Identity", [given], ["x"]), *nodes])


def clipped_scores(graph):
    bounds = constant("low", np.float32(-1e30)), constant("high", np.float32(9))
    reroute(graph, first(graph, "Softmax"), *bounds, make("Clip", ["x", "low", "high"], ["y"]))


def squared_scores(graph):
    reroute(graph, first(graph, "Softmax"), make("Mul", ["x", "x"], ["y"]))


def over_length(least):
    return [
        make("Size", ["attention_mask"], ["length"]),
        make("Cast", ["length"], ["real_length"], to=onnx.TensorProto.FLOAT),
        constant("least", np.float32(least)),
        make("Max", ["real_length", "least"], ["divisor"]),
        make("Div", ["least", "divisor"], ["factor"]),
        make("Mul", ["x", "factor"], ["y"]),
    ]


def angles_by_length(graph):
    reroute(graph, first(graph, "Cos"), *over_length(1))


def late_scores_scaled(graph):
    reroute(graph, maker_of(graph, first(graph, "Softmax").input[0]), *over_length(16))


def change_present(graph, *nodes):
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["x" if name == "present.0.key" else name for name in names]
    graph.node.extend([*nodes, make("Identity", ["y"], ["present.0.key"])])


def fading_past(graph):
    change_present(graph, constant("fade", np.float32(0.9)), make("Mul", ["x", "fade"], ["y"]))


def last_of(count, axis):
    bounds = constant("s", [-count]), constant("e", [1 << 62]), constant("a", [axis])
    return *bounds, make("Slice", ["x", "s", "e", "a"], ["y"])


def rolling_past(graph):
    change_present(graph, *last_of(100, axis=2))


def last_row_sliced(graph):
    reroute(graph, maker_of(graph, "logits"), *last_of(1, axis=1))


def last_row_gathered(graph):
    numbers = constant("last", -1), constant("one", [1])
    nodes = make("Gather", ["x", "last"], ["row"], axis=1), make("Unsqueeze", ["row", "one"], ["y"])
    reroute(graph, maker_of(graph, "logits"), *numbers, *nodes)


# These are nearly attention, and the cached form would get them wrong.
NEAR_MISSES = {
    clipped_scores: "neither scaled nor softly capped",
    squared_scores: "not products",
    angles_by_length: "depends on the length of the past",
    late_scores_scaled: "changes it with the position",
    fading_past: "is not it and the new keys",
    rolling_past: "drops keys",
}
PRUNED = [last_row_sliced, last_row_gathered]
WHY_NOT = {name: why for name, (_, why) in OWN_PORTS.items()}
WHY_NOT |= {change.__name__: why for change, why in NEAR_MISSES.items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    for name, options in (CACHED | ROUNDED | {n: c[0] for n, c in OWN_PORTS.items()}).items():
        decoder_folder(root / name, context=CONTEXT, **options)
    for change in [*NEAR_MISSES, *PRUNED]:
        edit(decoder_folder(root / change.__name__, context=CONTEXT), change)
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


@pytest.mark.parametrize("name", [*CACHED, *(change.__name__ for change in PRUNED)])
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


@pytest.mark.parametrize("name", ["spelled_odd_heads", "gqa_int4", "last_row_gathered", *ROUNDED])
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


def position_table(graph):
    return next(node for node in graph.node if "positions" in node.input)


def shifted_positions(graph):
    nodes = constant("two", 2), make("Add", ["x", "two"], ["y"])
    reroute(graph, position_table(graph), *nodes, operand=1)


def test_a_table_of_positions_bounds_the_context(tmp_path):
    own = {"inferd.json": {"max_length": 999}}
    rotary = decoder_folder(tmp_path / "rotary", own, attention="gqa_packed", context=50)
    assert "in a context of 50 tokens, in its cached form\n" in run_inferd("check", rotary).stdout
    assert "CachedAttention" in run_inferd("graph", rotary, "--form", "cached").stdout
    learned = edit(
        decoder_folder(tmp_path / "learned", own, positions="learned"), shifted_positions
    )
    assert "in a context of 254 tokens" in run_inferd("check", learned).stdout


def test_check_says_when_sequences_share_nothing(root):
    assert "one sequence at a time" in run_inferd("check", root / "int8").stdout


@pytest.mark.parametrize(("name", "task"), [("last_hidden_state", False), ("states", True)])
def test_hidden_states_are_not_logits(tmp_path, name, task):
    def behead(graph):
        head = maker_of(graph, "logits")
        head.CopyFrom(make("Identity", head.input[:1], [name]))
        graph.output[0].name = name

    done = run_inferd("check", edit(decoder_folder(tmp_path / "m"), behead))
    assert "generates" not in done.stdout
    assert ("'states' has 64 numbers for a vocabulary of 304" in done.stderr) == task


@pytest.mark.parametrize("sliced", [True, False])
def test_positions_that_are_cut_out_of_a_table(serve, tmp_path, sliced):
    """As older exports and hand-written models have them."""

    def cut(graph):
        node = position_table(graph)
        lengths = [
            make("Shape", ["past_key_values.0.key"], ["from"], start=2, end=3),
            make("Shape", ["attention_mask"], ["to"], start=1),
            constant("zero", [0]),
            make("Slice", ["positions", "from" if sliced else "zero", "to", "zero"], ["part"]),
        ]
        op, operands = ("Identity", ["part"]) if sliced else ("Gather", ["part", "position_ids"])
        node.CopyFrom(make(op, operands, node.output))
        insert(graph, node, lengths)

    folder = edit(decoder_folder(tmp_path / "m", positions="learned"), cut)
    server = serve(folder)
    assert server.get("/models")["models"][0]["generation"]["cached"]
    check_answers(server, folder, [1, 70])


@pytest.mark.parametrize(("max_length", "is_cached"), [(256, False), (100, True)])
def test_rotary_tables_that_change_with_the_length(serve, tmp_path, max_length, is_cached):
    """As in Phi-3's long contexts, an If takes other angles past some length."""

    def branch(op):
        result = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([make(op, ["sin_cache"], [op])], op, [], [result])

    def switch(graph):
        for node in graph.node:
            node.input[:] = ["sines" if name == "sin_cache" else name for name in node.input]
        branches = {"then_branch": branch("Neg"), "else_branch": branch("Identity")}
        choice = [
            constant("limit", 100),
            make("Size", ["attention_mask"], ["length"]),
            make("Greater", ["length", "limit"], ["long"]),
            make("If", ["long"], ["sines"], **branches),
        ]
        insert(graph, graph.node[0], choice)

    own = {"inferd.json": {"max_length": max_length}}
    folder = edit(decoder_folder(tmp_path / "m", own, attention="gqa_packed"), switch)
    server = serve(folder)
    assert server.get("/models")["models"][0]["generation"]["cached"] == is_cached
    check_answers(server, folder, [20] if is_cached else [97])
