"""POST /infer: the forms of a tensor, and what a bad body is told."""

import gzip
import io
import json
import pickle
import zlib

import numpy as np
import pytest

from support import Graph, Server, decode, encode
from support.serving import identity, lookup, refused, scaler
from support.tensors import DTYPES


def containers():
    g = Graph()
    items = g.input([np.zeros(2, np.float32)], "sequence")
    maybe = g.input(np.zeros(2, np.int64), "maybe", optional=True)
    return g.build(g.Identity(items, outputs="items"), g.Identity(maybe, outputs="same"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, dtype in DTYPES.items():
        identity(dtype, None).save(folder / f"{name}.onnx")
    identity(shape=()).save(folder / "point.onnx")
    for make in (scaler, lookup, containers):
        make().save(folder / f"{make.__name__}.onnx")
    with Server(folder) as started:
        yield started


def echo(server, datatype, text, **fields):
    body = json.dumps({"model": datatype, "inputs": {"x": "@"}, **fields}).replace('"@"', text)
    return server.post("/infer", body)["outputs"]["y"]


def every_kind_of_value(dtype):
    dtype = np.dtype(dtype)
    bits = {"bool": 1, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "float4_e2m1fn": 4}
    if dtype.itemsize <= 2:
        patterns = np.arange(2 ** bits.get(dtype.name, 8 * dtype.itemsize))
        return patterns.astype(f"u{dtype.itemsize}").view(dtype)
    random = np.frombuffer(np.random.default_rng(1).bytes(4096 * dtype.itemsize), dtype)
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    edges = [info.min, info.max, 0]
    if dtype.kind == "f":
        edges += [-0.0, np.inf, -np.inf, np.nan, info.tiny, info.smallest_subnormal]
    return np.concatenate([random, np.array(edges, dtype)])


@pytest.mark.parametrize("datatype", [name for name in DTYPES if name != "BYTES"])
def test_values_come_back_bit_for_bit(server, datatype):
    values = every_kind_of_value(DTYPES[datatype])
    assert server.infer({"x": values}, model=datatype)["y"].tobytes() == values.tobytes()
    as_text = echo(server, datatype, json.dumps(encode(values)))
    with np.errstate(invalid="ignore"):
        numbers = ~np.isnan(values.astype(np.float64))
    from_text = decode(echo(server, datatype, json.dumps(as_text), encoding="b64"))
    # ml_dtypes rounds the least FP8E8M0 up when it reads it, so that type is compared as floats.
    as_read = np.float32 if datatype == "FP8E8M0" else values.dtype
    for back in (np.array(as_text["data"], as_read), from_text):
        assert back[numbers].tobytes() == values[numbers].astype(back.dtype).tobytes()
        assert np.isnan(back[~numbers].astype(np.float64)).all()


@pytest.mark.parametrize(
    ("datatype", "text", "shape", "data"),
    [
        ("FP32", "[[1, 2.5], [3e2, -4E-1]]", [2, 2], [1, 2.5, 300, -0.4]),
        ("FP32", "\r\n\t[ 1 ,\r\n 2 ]", [2], [1, 2]),
        ("FP32", "0.1", [], [0.1]),
        ("FP32", "1e-3", [], [0.001]),
        ("FP32", '["Infinity", -Infinity]', [2], [np.inf, -np.inf]),
        ("FP32", "Infinity", [], [np.inf]),
        ("FP32", "[[], []]", [2, 0], []),
        ("FP32", '{"shape": [0, 3], "data": []}', [0, 3], []),
        ("FP32", '{"shape": [4], "data": [[1, 2], [3, 4]]}', [4], [1, 2, 3, 4]),
        ("FP32", '{"shape": [], "data": [7]}', [], [7]),
        ("FP32", '{"shape": [1], "b64": "AACAPw"}', [1], [1]),
        ("FP32", '{"shape": [1], "b64": "AACA\\nPw==\\n"}', [1], [1]),
        ("INT64", "[2.0, 1e3, -0, 9007199254740993]", [4], [2, 1000, 0, 2**53 + 1]),
        ("INT64", "9007199254740993.0", [], [2**53 + 1]),
        ("UINT64", "18446744073709551615", [], [2**64 - 1]),
        ("BOOL", "[true, false, 1, 0]", [4], [True, False, True, False]),
        ("BOOL", '{"shape": [2], "b64": "/wA="}', [2], [True, False]),
        ("INT4", '{"shape": [2], "b64": "+Bc="}', [2], [-8, 7]),
        ("BYTES", '["a]\\"[", "é\\u00e9\\ud83d\\ude00", "\\u0000"]', [3], ['a]"[', "éé😀", "\0"]),
        ("BYTES", '"\\u00000"', [], ["\x000"]),
        ("BYTES", '[",,,,,,,,,,,,", ","]', [2], ["," * 12, ","]),
        ("BYTES", json.dumps("long " * 100), [], ["long " * 100]),
    ],
)
def test_forms(server, datatype, text, shape, data):
    assert echo(server, datatype, text) == {"datatype": datatype, "shape": shape, "data": data}


WITH_NAN = [name for name in DTYPES if name.startswith(("FP", "BF")) and name != "FP4E2M1"]


@pytest.mark.parametrize("datatype", WITH_NAN)
def test_null_is_nan(server, datatype):
    data = [None, 1, 2, None, None, 4]
    tensor = {"name": "x", "datatype": datatype, "shape": [2, 3], "data": data}
    for reply in (
        echo(server, datatype, json.dumps([data[:3], data[3:]])),
        echo(server, datatype, json.dumps({"shape": [2, 3], "data": data}, separators=",:")),
        server.post(f"/v2/models/{datatype}/infer", {"inputs": [tensor]})["outputs"][0],
    ):
        assert reply["shape"] == [2, 3]
        np.testing.assert_array_equal(reply["data"], np.array(data, float))


@pytest.mark.parametrize("datatype", [name for name in DTYPES if name not in WITH_NAN])
def test_null_is_refused_where_there_is_no_nan(server, datatype):
    message = refused(echo, server, datatype, "[null]").message
    assert f"element 0 is null, which stands for NaN, and there is no NaN in {datatype}" in message


def test_null_in_scalars_sequences_seeds_and_slots(server):
    def check(tensor, expected):
        np.testing.assert_array_equal(tensor["data"], expected)

    check(echo(server, "point", "null"), [np.nan])
    body = {"model": "containers", "inputs": {"sequence": {"sequence": [[None, 1]]}}}
    check(server.post("/infer", body)["outputs"]["items"]["sequence"][0], [np.nan, 1])
    body = {"model": "scaler", "inputs": {"x": [[1, None]]}, "seeds": {"y": [[None, 1]]}}
    check(server.post("/gradients", body)["gradients"]["x"], [np.nan, 2])
    arrays = f"/sessions/{server.post('/sessions')['session']}/arrays"
    server.post(arrays, {"name": "a", "size": 1})
    server.post(f"{arrays}/a/write", {"index": 0, "value": [3, None]})
    check(server.post(f"{arrays}/a/read", {"index": 0})["value"], [3, np.nan])


def test_strict_encoding_quotes_what_json_lacks(server):
    reply = echo(server, "FP32", "[NaN, 1, -Infinity]", encoding="strict")
    assert reply["data"] == ["NaN", 1, "-Infinity"]


def test_bytes_that_are_not_text_need_b64(server):
    raw = '{"shape": [1], "b64": "AQAAAP8="}'
    assert echo(server, "BYTES", raw, encoding="b64")["b64"] == "AQAAAP8="
    assert "not UTF-8" in refused(echo, server, "BYTES", raw).message


def test_sequences_and_optionals(server):
    def run(**inputs):
        return server.post("/infer", {"model": "containers", "inputs": inputs})["outputs"]

    outputs = run(sequence={"sequence": [[1, 2], {"shape": [1], "data": [3]}, 4]}, maybe=None)
    assert [item["data"] for item in outputs["items"]["sequence"]] == [[1, 2], [3], [4]]
    assert outputs["same"] is None
    assert run(sequence={"sequence": []})["same"] is None
    outputs = run(sequence={"sequence": []}, maybe=[5, 6])
    assert (outputs["items"], outputs["same"]["data"]) == ({"sequence": []}, [5, 6])
    assert "sequence" in refused(run, sequence=[1, 2], maybe=None).message


@pytest.mark.parametrize(
    ("datatype", "text", "words"),
    [
        ("FP32", "[[1, 2], [3]]", "ragged: a list of 1 where the one before had 2"),
        ("FP32", "[[1], 2]", "ragged"),
        ("FP32", "[1, [2]]", "ragged"),
        ("FP32", "[[], [1]]", "ragged"),
        ("FP32", "[1, 2,]", "comma"),
        ("FP32", "[1,\n 2 3]", "line 2, column 4"),
        ("FP32", "[01]", "element 0 is 01"),
        ("FP32", "[.5]", "element 0 is .5"),
        ("FP32", "[nul]", "element 0 is nul"),
        ("FP32", "[nulls]", "expected ','"),
        ("FP32", '["1"]', "not a number"),
        ("FP32", "[true]", "not a number"),
        ("FP32", "[1e39]", "does not fit FP32"),
        ("FP32", "[{}]", "list of objects"),
        ("FP32", "null", "got null"),
        ("FP32", "[" * 13 + "]" * 13, "at most 12 dimensions"),
        ("FP64", "[1e400]", "does not fit FP64"),
        ("FP16", "[65520]", "does not fit FP16"),
        ("FP8E4M3FN", "[Infinity]", "does not fit"),
        ("INT8", "[128]", "does not fit INT8"),
        ("INT4", "[-9]", "does not fit INT4"),
        ("UINT8", "[-1]", "does not fit UINT8"),
        ("INT32", "[1.5]", "does not fit INT32"),
        ("INT64", "[9223372036854775808]", "does not fit INT64"),
        ("INT64", "[NaN]", "does not fit INT64"),
        ("BOOL", "[2]", "true or false"),
        ("BYTES", "[1]", "not a string"),
        ("BYTES", '["\\ud800"]', "Unicode"),
        ("FP32", '{"shape": [3], "data": [1, 2]}', "got 2 elements, but shape [3] holds 3"),
        ("FP32", '{"shape": [1], "data": [1, 2]}', "got 2 elements"),
        ("FP32", '{"shape": [1000000000000], "data": [1]}', "got 1 elements"),
        ("FP32", '{"shape": [-1], "data": [1]}', "negative"),
        ("FP32", '{"shape": [4294967296, 4294967296], "data": []}', "too large"),
        ("FP32", '{"shape": [2], "b64": "AACAPw=="}', "got 4 bytes"),
        ("FP32", '{"shape": [1], "b64": "AA*APw=="}', "character 3 is not base64"),
        ("FP32", '{"b64": "AACAPw=="}', "'shape' is missing"),
        ("FP32", '{"shape": [1], "dtaa": [1]}', "did you mean 'data'"),
        ("FP32", '{"datatype": "fp32", "data": [1]}', "did you mean 'FP32'"),
        ("FP32", '{"datatype": "double", "data": [1]}', "names like FP32"),
        ("FP32", '{"datatype": "INT32", "data": [1]}', "FP32"),
        ("FP32", '{"array": "h", "index": 0}', "no 'session'"),
        ("BYTES", '{"shape": [1], "b64": "/////w=="}', "claims 4294967295 bytes"),
    ],
)
def test_bad_tensors(server, datatype, text, words):
    error = refused(echo, server, datatype, text)
    assert error.status == 400
    assert "input 'x'" in error.message
    assert words in error.message


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ('{"model": "scaler", "inputs": {"x": [[1, 2]]}', 400, "malformed JSON"),
        ('{"inputs": {"x": [[1, 2]]},\n "model" "scaler"}', 400, "line 2"),
        ('{"model": "scaler", "inputs": {"x": [[1, 2]}}', 400, "never ends"),
        ('{"model": "scaler"} trailing', 400, "malformed JSON"),
        ('{"model": "scaler", "model": "lookup"}', 400, "duplicate"),
        (b'{"model": "\xff"}', 400, "malformed JSON"),
        ('{"model": "scaler"}'.encode("utf-16"), 400, "UTF-16"),
        pytest.param("[" * 100000, 400, "deeper than 64", id="deep arrays"),
        pytest.param('{"a":' * 100000, 400, "deeper than 64", id="deep objects"),
        pytest.param('{"store": [' + "{}," * 2000000 + "{}]}", 413, "4 MiB", id="many objects"),
        ("[1]", 400, "expected an object"),
        ("", 400, "'model' is missing"),
        ({"model": "scalar"}, 404, "did you mean 'scaler'"),
        ({"model": "scaler\0"}, 400, "NUL"),
        ({"model": 3}, 400, "expected a string"),
        ({"model": "scaler", "version": "2"}, 404, "no version '2'"),
        ({"model": "scaler", "input": {}}, 400, "unknown key 'input'; did you mean 'inputs'"),
        ({"model": "scaler", "inputs": {}}, 400, "'x'"),
        ({"model": "scaler", "inputs": [[1, 2]]}, 400, "inputs: expected an object"),
        ({"model": "lookup", "inputs": {"indx": [[1]]}}, 400, "did you mean 'index'"),
        ({"model": "scaler", "inputs": {"x": [1, 2]}}, 400, "'x'"),
        ({"model": "scaler", "inputs": {"x": [[1, 2, 3]]}}, 400, "[1, 3]"),
        ({"model": "scaler", "inputs": {"x": [[1, 2]]}, "outputs": ["hiden"]}, 400, "'hidden'"),
        ({"model": "scaler", "encoding": "hex"}, 400, "'b64'"),
        ({"model": "scaler", "timeout_ms": -1}, 400, "timeout_ms"),
        ({"model": "scaler", "record": True}, 400, "'session'"),
        ({"model": "lookup", "inputs": {"index": [[3]]}}, 400, "3"),
    ],
)
def test_bad_bodies(server, body, status, words):
    error = refused(server.post, "/infer", body)
    assert error.status == status
    assert words in error.message
    assert server.infer({"x": [[1, 2]]}, model="scaler")["y"].tolist() == [[2, 4]]


def saved_by(save):
    file = io.BytesIO()
    save(file, np.arange(300, dtype=np.float32))
    return file.getvalue()


NOISE = b"[" * 99 + bytes(range(256))
OTHER_FORMATS = {
    "a NumPy .npy file": saved_by(np.save),
    "a ZIP archive, as NumPy's .npz": saved_by(np.savez),
    "a Python pickle": pickle.dumps(NOISE),
    "a JPEG image": b"\xff\xd8\xff\xe0\0\x10JFIF\0" + NOISE * 15000,
    "a PNG image": b"\x89PNG\r\n\x1a\n" + NOISE,
    "a WebP image": b"RIFF\0\1\0\0WEBPVP8 " + NOISE,
    "a WAV recording": b"RIFF\0\1\0\0WAVEfmt " + NOISE,
    "a safetensors file": b'{\0\0\0\0\0\0\0{"x":' + NOISE,
    "a gzip file; name that in a Content-Encoding": gzip.compress(b"{}"),
    "deflate data": zlib.compress(b"{}"),
    "a multipart form": b'--x\r\nContent-Disposition: form-data; name="x"\r\n\r\n[[1\r\n--x--',
    "a URL-encoded form": b"inputs%5Bx%5D=[[1&model=scaler",
    "CSV text": b"age,income\r\n1,2\r\n",
    "the name of a file": b"@request.json",
    "UTF-16 text": '{"inputs": {}}'.encode("utf-16-le"),
    "this is binary data": NOISE,
    "Inference-Header-Content-Length": b'{"inputs": []}' + NOISE,
}


@pytest.mark.parametrize("words", OTHER_FORMATS)
def test_a_body_that_is_not_json_is_named(server, words):
    expected = dict.fromkeys(["/v2/models/scaler/infer", "/gradients", "/sessions"], words)
    expected |= (
        {"/infer?model=scaler": "does not take images"} if "image" in words else {"/infer": words}
    )
    for path, cause in expected.items():
        error = refused(server.post, path, OTHER_FORMATS[words])
        assert (error.status, cause in error.message) == (400, True), error.message


def test_only_names_that_are_alike_are_suggested(serve, tmp_path):
    g = Graph()
    value = g.input(np.float32([1]), "image")
    inner = ["/layer4/layer4.0/relu/Relu_output_0", "/layer4/Add_output_0", "layer3"]
    for name in [*inner, "fc.bias", "logits"]:
        value = g.Relu(value, outputs=name)
    server = serve(g.build(value).save(tmp_path / "resnet.onnx"))

    def suggested(call, *args, **fields):
        return refused(call, *args, **fields).message.partition("did you mean")[2].split("'")[1::2]

    for wanted, names in {
        "layer4": [inner[1], inner[0], inner[2]],
        "RELU": [inner[0]],
        "lgoits": ["logits"],
        "logits:0": ["logits"],
        "attention": [],
        "e": [],
        "": [],
    }.items():
        assert suggested(server.gradients, {"image": [1]}, {"logits": [1]}, wrt=[wanted]) == names
    assert suggested(server.infer, {"tokens": [1]}) == []
    assert suggested(server.infer, {}, model="bert") == []
    assert suggested(server.infer, {}, temperature=1) == []
    assert suggested(server.get, "/favicon.png") == []
    assert suggested(server.post, "/api/infer") == ["/infer"]


def test_a_saved_file_reads_like_clean_json(server):
    body = '\ufeff{\r\n\t"model": "scaler",\r\n\t"inputs": {"x": [[1E0, 20e-1]]}\r\n}\r\n'
    reply = server.post("/infer", body, {"Content-Type": "application/x-www-form-urlencoded"})
    assert (reply["model"], reply["version"]) == ("scaler", "1")
    assert reply["outputs"]["y"]["data"] == [2, 4]


def test_models_lists_named_dimensions(server):
    models = {model["name"]: model for model in server.get("/models")["models"]}
    assert models["scaler"]["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["rows", 2]}]
    assert models["FP16"]["outputs"] == [{"name": "y", "datatype": "FP16", "shape": None}]
