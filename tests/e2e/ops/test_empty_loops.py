"""A Loop or Scan that makes no trip stacks no items, of the shape that a trip would have given."""

import numpy as np
import onnx
import pytest

from support import Case, assert_same, randn

LEVELS = (0, 3)


def parsed(graph, opset=17, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {graph}')
    return Case(model, {name: np.asarray(value) for name, value in inputs.items()})


def loop(nodes, item="float[]", trips=0, going=True, x=None, **more):
    """The body makes `item` of the carried `s` or the captured `x`, which start the same."""
    text = f"""(int64 n, bool go, float[a, b] x) => (float[a, b] last, {item.split("[")[0]}[] y) {{
        last, y = Loop(n, go, x) <body = body (int64 i, bool c, float[] s)
                => (bool d, float[] t, {item} item) {{ d = Identity(c) t = Neg(s) {nodes} }}>
    }}"""
    return parsed(text, n=trips, go=going, x=randn(3, 2) if x is None else x, **more)


def check_empty(engine, case, shape, dtype=np.float32):
    engine.check(case, expected=[case.inputs["x"], np.zeros(shape, dtype)], levels=LEVELS)


@pytest.mark.parametrize(("trips", "going"), [(0, True), (-1, True), (5, False)])
def test_a_declared_item_as_in_onnxruntime(engine, trips, going):
    case = loop("item = ReduceMax<axes = [0], keepdims = 0>(s)", "float[2]", trips, going)
    assert engine.check(case)[1].shape == (0, 2)


INNER_SCAN = """item = Scan(s) <num_scan_inputs = 1, body = inner (float[] row) => (float[] twice) {
    twice = Concat<axis = 0>(row, row) }>"""
INNER_LOOP = """four = Constant<value_int = 4>()
    item = Loop(four, "") <body = inner (int64 j, bool e) => (bool f, float[] z) {
        f = Identity(e) z = Transpose(x) }>"""
INNER_IF = """item = If(c) <then_branch = yes () => (float[] u) { u = Transpose(s) },
                            else_branch = no () => (float[] v) { v = Identity(s) }>"""
BODIES = {
    "carried": ("item = Relu(s)", "float[]"),
    "symbolic": ("item = Transpose(x)", "float[p, q]"),
    "wrongly declared": ("item = Add(s, x)", "float[7, 7]"),
    "scalar": ("item = ReduceSum<keepdims = 0>(s)", "float"),
    "counter": ("item = Identity(i)", "int64[]"),
    "computed shape": ("k = Shape(s) item = ConstantOfShape(k)", "float[]"),
    "composite": ('item = Einsum<equation = "ij,kj->ik">(s, x)', "float[]"),
    "halves": ("item = Cast<to = 10>(s)", "float16[]"),
    "strings": ("item = Cast<to = 8>(s)", "string[]"),
    "booleans": ("item = Less(s, x)", "bool[]"),
    "by data, declared": ("item = NonZero(s)", "int64[2, 6]"),
    "inner scan": (INNER_SCAN, "float[]"),
    "inner loop": (INNER_LOOP, "float[]"),
    "inner if": (INNER_IF, "float[]"),
}


@pytest.mark.parametrize("body", BODIES)
def test_no_trip_is_like_one_trip(engine, body):
    case = loop(*BODIES[body])
    for level in LEVELS:
        with engine.serve(case, level=level) as server:
            one = server.infer(case.inputs | {"n": np.array(1)})["y"]
            assert_same(server.infer(case.inputs)["y"], one[:0])


def test_a_size_that_only_data_would_tell_is_zero(engine):
    check_empty(engine, loop("item = NonZero(s)", "int64[2, k]"), (0, 2, 0), np.int64)


def test_rows_of_an_empty_input(engine):
    check_empty(engine, loop("item = Gather(x, i)", x=randn(0, 5)), (0, 5))


def test_a_body_that_does_not_fit_is_harmless(engine):
    check_empty(engine, loop("item = MatMul(s, x)", "float[3, 2]"), (0, 3, 2))


def test_a_constant_trip_count_and_what_follows(engine):
    text = """(float[1, 2] x) => (float[] y) <int64 n = {0}, float[2] w = {1, 2}> {
        rows = Loop(n, "") <body = body (int64 i, bool c) => (bool d, float[2] item) {
            d = Identity(c) item = Neg(w) }>
        y = Concat<axis = 0>(rows, x)
    }"""
    x = randn(1, 2)
    engine.check(parsed(text, x=x), expected=[x])


def scan(attributes, sequence):
    text = f"""(float[2] x, float[a, b] rows) => (float[] last, float[] y) {{
        last, y = Scan(x, rows) <num_scan_inputs = 1, {attributes}
            body = body (float[] s, float[] row) => (float[] t, float[] item) {{
                t = Add(s, row) item = Concat<axis = 0>(t, row) }}>
    }}"""
    return parsed(text, x=randn(2), rows=sequence)


@pytest.mark.parametrize(
    ("attributes", "given", "stacked"),
    [
        ("", (0, 2), (0, 4)),
        ("scan_input_directions = [1], scan_output_directions = [1],", (0, 2), (0, 4)),
        ("scan_input_axes = [1], scan_output_axes = [1],", (2, 0), (4, 0)),
        ("scan_output_axes = [-1],", (0, 2), (4, 0)),
    ],
)
def test_scan_of_an_empty_sequence(engine, attributes, given, stacked):
    check_empty(engine, scan(attributes, randn(*given)), stacked)


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (3, 0)])
def test_batched_scan_of_opset_8(engine, batch, length):
    text = """(float[a, 2] x, float[a, b, 2] rows) => (float[] last, float[] y) {
        last, y = Scan("", x, rows) <num_scan_inputs = 1,
            body = body (float[] s, float[] row) => (float[] t, float[] item) {
                t = Add(s, row) item = Identity(t) }>
    }"""
    case = parsed(text, 8, x=randn(batch, 2), rows=randn(batch, length, 2))
    check_empty(engine, case, (batch, length, 2))


@pytest.mark.parametrize("level", LEVELS)
def test_gradients_pass_through_no_trips(engine, level):
    for case, items in [(loop("item = Mul(s, x)"), (0, 3, 2)), (scan("", randn(0, 2)), (0, 4))]:
        seeds = {"last": randn(*case.inputs["x"].shape), "y": randn(*items)}
        with engine.serve(case, level=level) as server:
            assert_same(server.gradients(case.inputs, seeds, wrt=["x"])["x"], seeds["last"])
