"""Map inputs: DictVectorizer and CastMap, and maps on the wire."""

import jsonschema
import numpy as np
import pytest
from onnx import TensorProto, helper

from support import Case, Graph, Server, assert_same, decode, run_inferd, run_onnxruntime
from support.serving import refused

ML = "ai.onnx.ml"
TYPES = {
    "BYTES": TensorProto.STRING,
    "INT64": TensorProto.INT64,
    "FP32": TensorProto.FLOAT,
    "FP64": TensorProto.DOUBLE,
}
WORDS = {"BYTES": ["size", "map", "array", "é", "", "size"], "INT64": [7, -1, 2**62, 0, 3, 7]}
VALUES = {"BYTES": ["a", "", "ü"], "INT64": [2**53 + 1, -4, 0], "FP32": [3.0, -0.5, 1e-3]}
VALUES["FP64"] = [0.1, 1e300, 2.0]
PAIRS = [(key, value) for key in WORDS for value in VALUES]


def with_map(key, value):
    """A graph with the map "x", declared as skl2onnx does."""
    g = Graph()
    element = helper.make_tensor_type_proto(TYPES[value], [1])
    g.declared.append(helper.make_value_info("x", helper.make_map_type_proto(TYPES[key], element)))
    return g


def vectorizer(key, value):
    g = with_map(key, value)
    vocabulary = {"string_vocabulary" if key == "BYTES" else "int64_vocabulary": WORDS[key]}
    return g.build(g.DictVectorizer("x", domain=ML, outputs="y", **vocabulary))


def caster(value, **attributes):
    g = with_map("INT64", value)
    return g.build(g.CastMap("x", domain=ML, outputs="y", **attributes))


def scorer():
    """A product of the vector, in a branch that captures the map."""
    g = with_map("BYTES", "FP32")
    branches = {}
    for name, weights in {"then_branch": [[10.0], [1.0]], "else_branch": [[0.0], [0.0]]}.items():
        inner = Graph(parent=g)
        row = inner.DictVectorizer(inner.Identity("x"), string_vocabulary=["a", "b"], domain=ML)
        branches[name] = inner.graph(inner.MatMul(row, weights))
    return g.build(g.If(g.input(np.bool_(True), "on"), outputs="y", **branches))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    cases = {f"{key}-{value}": vectorizer(key, value) for key, value in PAIRS}
    cases["dense"] = caster("FP32", cast_to="TO_INT64")
    cases["sparse"] = caster("BYTES", map_form="SPARSE", max_map=4)
    cases["scorer"] = scorer()
    for name, case in cases.items():
        case.save(folder / f"{name}.onnx")
    with Server(folder) as started:
        started.cases = cases
        yield started


def run(server, model, x, outputs=None, **inputs):
    body = {"model": model, "inputs": {"x": x, **inputs}, "outputs": outputs}
    return server.post("/infer", body)["outputs"]


@pytest.mark.parametrize(("key", "value"), PAIRS)
def test_dict_vectorizer(server, key, value):
    rng = np.random.default_rng(0)
    keys = [*WORDS[key], "unknown" if key == "BYTES" else 99]
    for count in range(8):
        x = {keys[rng.integers(7)]: VALUES[value][rng.integers(3)] for _ in range(count)}
        row = [x.get(word, "" if value == "BYTES" else 0) for word in WORDS[key]]
        for form in ({"map": x}, x):
            y = run(server, f"{key}-{value}", form)["y"]
            assert (y["datatype"], y["shape"], y["data"]) == (value, [1, 6], row)
        if x and value == "FP32":  # the only values that ONNX Runtime takes from Python
            (expected,) = run_onnxruntime(Case(server.cases[f"{key}-{value}"].model, {"x": x}))
            assert_same(decode(y), expected)
        back = run(server, f"{key}-{value}", x, outputs=["x"])["x"]
        assert back == {"map": {str(k): v for k, v in x.items()}}


@pytest.mark.parametrize(
    ("model", "x", "row"),
    [
        ("dense", {5: 1.0, -2: 2.0, 10: 3.0}, [2, 1, 3]),
        ("dense", {}, []),
        ("sparse", {2: "1.5", 9: "7", 0: "-1"}, [-1, 0, 1.5, 0]),
    ],
)
def test_cast_map(server, model, x, row):
    assert decode(run(server, model, {"map": x})["y"]).tolist() == [row]


def test_a_map_reaches_a_subgraph(server):
    assert run(server, "scorer", {"map": {"b": 2, "a": 3}}, on=True)["y"]["data"] == [32]
    assert np.isnan(run(server, "scorer", {"map": {"b": None}}, on=True)["y"]["data"]).all()


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        ("BYTES-FP32", [1, 2], 'expected {"map"'),
        ("BYTES-FP32", None, "got null"),
        ("BYTES-FP32", {"map": {"size": "big"}}, "input 'x', key 'size'"),
        ("BYTES-FP32", {"map": {"size": [1, 2]}}, "got 2 elements"),
        ("BYTES-INT64", {"map": {"size": 0.5}}, "does not fit INT64"),
        ("INT64-FP32", {"map": {"size": 1}}, "'size' is not one"),
        ("INT64-FP32", {"map": {"7": 1, "07": 2}}, "'07' is not one"),
        ("INT64-FP32", {"map": {str(2**63): 1}}, "is not one"),
        ("sparse", {"map": {"-1": "1"}}, "cannot have the key -1"),
    ],
)
def test_bad_maps(server, model, x, words):
    error = refused(run, server, model, x)
    assert (error.status, words in error.message) == (400, True), error.message


def test_a_map_is_described(server, tmp_path):
    models = {model["name"]: model for model in server.get("/models")["models"]}
    assert models["INT64-BYTES"]["inputs"] == [
        {"name": "x", "map": {"key": "INT64", "value": "BYTES"}}
    ]
    file = vectorizer("BYTES", "FP32").save(tmp_path / "m.onnx")
    assert "x: MAP(BYTES, FP32)\noutput y: FP32[1, 6]\nIt can" in run_inferd("check", file).stdout
    schemas = server.get("/openapi.json")["components"]["schemas"]
    jsonschema.validate({"map": {"size": 3, "city": "Oslo"}}, schemas["Tensor"])
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
    error = refused(server.post, "/v2/models/BYTES-FP32/infer", {"inputs": [tensor]})
    assert "is a map, which /v2 cannot carry" in error.message


def test_a_vocabulary_must_suit_the_keys(tmp_path):
    g = with_map("BYTES", "FP32")
    case = g.build(g.DictVectorizer("x", int64_vocabulary=[1], domain=ML), annotate=False)
    assert "keys are BYTES, expected INT64" in run_inferd("check", case.save(tmp_path / "m")).stderr
