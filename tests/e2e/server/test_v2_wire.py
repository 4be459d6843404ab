"""The /v2 bodies that Triton's Python client never sends."""

import gzip
import json
import zlib

import numpy as np
import pytest

from support import Graph, Server
from support.client import HEADER_LENGTH, binary_outputs, binary_request
from support.serving import add_model, identity, refused, scaler

RESHAPED = """max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
output { name: "y" data_type: TYPE_FP32 dims: 1 reshape { } }"""


def two_inputs():
    g = Graph()
    small, wide = g.input(np.zeros(3, np.int8), "small"), g.input(np.zeros(3, np.float64), "wide")
    return g.build(g.Add(g.Cast(small, to=11), wide, outputs="sum"), g.Neg(small, outputs="minus"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    add_model(root, "scaler", scaler())
    add_model(root, "scalar", identity(shape=[]))
    add_model(root, "text", identity(object, [1]))
    add_model(root, "two", two_inputs())
    add_model(root, "reshaped", identity(shape=["n"]), RESHAPED)
    with Server(root, "--max-body", "1MiB") as started:
        yield started


def infer(server, model, shape, data, **fields):
    tensor = {"name": "x", "datatype": "FP32", "shape": shape, "data": data}
    return server.post(f"/v2/models/{model}/infer", {"inputs": [tensor], **fields})


def test_json_reply(server):
    assert infer(server, "scaler", [1, 2], [[1, 2]], id="", outputs=[], unknown=[1, {}]) == {
        "model_name": "scaler",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [2, 4]}],
    }


@pytest.mark.parametrize("shape", [[], [1]])
def test_a_scalar_has_two_shapes(server, shape):
    (output,) = infer(server, "scalar", shape, [5])["outputs"]
    assert (output["shape"], output["data"]) == ([], [5])


def test_reshape_in_the_config(server):
    assert server.get("/v2/models/reshaped")["inputs"][0]["shape"] == [-1, 1]
    (output,) = infer(server, "reshaped", [3, 1], [1, 2, 3])["outputs"]
    assert (output["shape"], output["data"]) == ([3, 1], [1, 2, 3])
    assert "expected [?, 1]" in refused(infer, server, "reshaped", [3], [1, 2, 3]).message


def test_unaligned_bytes_and_mixed_forms(server):
    inputs = {"small": np.array([1, 2, 3], np.int8), "wide": np.array([0.5, 0.25, 8])}
    assert server.infer_v2("two", inputs)["sum"].tolist() == [1.5, 2.25, 11]
    header = json.dumps(
        {
            "inputs": [
                {"name": "small", "datatype": "INT8", "shape": [3], "data": [1, 2, 3]},
                {
                    "name": "wide",
                    "datatype": "FP64",
                    "shape": [3],
                    "parameters": {"binary_data_size": 24},
                },
            ],
            "outputs": [{"name": "minus", "parameters": {"binary_data": True}}, {"name": "sum"}],
        }
    ).encode()
    body, headers = header + inputs["wide"].tobytes(), {HEADER_LENGTH: len(header)}
    outputs = binary_outputs(
        server.request("POST", "/v2/models/two/infer", body, headers).checked()
    )
    assert (outputs["minus"].tolist(), outputs["sum"].tolist()) == ([-1, -2, -3], [1.5, 2.25, 11])


def test_raw_body(server):
    def raw(model, body):
        reply = server.request("POST", f"/v2/models/{model}/infer", body, {HEADER_LENGTH: 0})
        return binary_outputs(reply.checked())["y"].tolist()

    assert raw("scaler", np.arange(4, dtype=np.float32).tobytes()) == [[0, 2], [4, 6]]
    assert raw("text", b"all of it") == ["all of it"]
    assert "got 12 bytes" in refused(raw, "scaler", bytes(12)).message
    assert "one input" in refused(raw, "two", bytes(12)).message


@pytest.mark.parametrize(
    ("change", "length", "words"),
    [
        (lambda body: body[:-1], None, "7 bytes are left"),
        (lambda body: body + b"!", None, "1 bytes after the JSON"),
        (lambda body: body.replace(b"[1, 2]", b"[2, 2]"), None, "takes 16"),
        (lambda body: body.replace(b'size": 8', b'size":-8'), None, "binary_data_size is -8"),
        (lambda body: body, "99999", "the body has"),
        (lambda body: body, "-1", "the body has"),
        (lambda body: body, "10", "malformed JSON"),
    ],
)
def test_bad_framing(server, change, length, words):
    body, headers = binary_request({"x": np.ones((1, 2), np.float32)})
    headers = {HEADER_LENGTH: length} if length else headers
    error = refused(server.post, "/v2/models/scaler/infer", change(body), headers)
    assert (error.status, words in error.message) == (400, True), error.message


def test_shared_memory_is_named(server):
    outputs = [{"name": "y", "parameters": {"shared_memory_region": "r"}}]
    assert (
        "shared memory" in refused(infer, server, "scaler", [1, 2], [1, 2], outputs=outputs).message
    )


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        ("gzip, deflate", "gzip"),
        ("gzip;q=0.5, DEFLATE", "deflate"),
        ("br, gzip;q=0", None),
        ("identity, gzip;q=0.1", None),
    ],
)
def test_reply_coding(server, accepted, chosen):
    body, headers = binary_request({"x": np.ones((1, 2), np.float32)})
    headers["Accept-Encoding"] = accepted
    reply = server.request("POST", "/v2/models/scaler/infer", body, headers)
    assert reply.headers["Content-Encoding"] == chosen
    reply.body = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[chosen](
        reply.body
    )
    assert binary_outputs(reply)["y"].tolist() == [[2, 2]]
    error = server.request("POST", "/v2/models/scaler/infer", b"{", headers)
    assert (error.status, error.headers["Content-Encoding"]) == (400, None)


def test_compressed_bodies(server):
    def post(body, coding="gzip"):
        return server.post("/infer", body, {"Content-Encoding": coding})

    text = b'{"model": "scaler", "inputs": {"x": [[1, 2]]}}'
    joined = gzip.compress(text[:9]) + gzip.compress(text[9:])
    assert post(joined)["outputs"]["y"]["data"] == [2, 4]
    assert refused(post, gzip.compress(text + b" " * 2**21)).status == 413
    assert "cut short" in refused(post, gzip.compress(text)[:-9]).message
    assert "not valid gzip" in refused(post, text).message
    assert "gzip or deflate" in refused(post, text, "br").message
