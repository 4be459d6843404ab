"""Triton's own Python clients, synchronous and asyncio, over every route that they can use."""

import asyncio
import inspect
import json

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException

from support import Server
from support.serving import ENDLESS, add_model, counter, identity, scaler
from support.tensors import V2_DTYPES, extremes

SCALER_CONFIG = """
name: "scaler" platform: "onnxruntime_onnx" max_batch_size: 4
version_policy { all {} }
input [{ name: "x" data_type: TYPE_FP32 dims: [3] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt" }]
"""
X = np.array([[1, 3, 2], [6, 5, 4]], np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for name, dtype in (V2_DTYPES | {"BF16": ml_dtypes.bfloat16}).items():
        add_model(root, name, identity(dtype))
    add_model(root, "scaler", {1: scaler(1, 3), 2: scaler(2, 3)}, SCALER_CONFIG)
    (root / "scaler" / "labels.txt").write_text("\ufeffant\r\nbée\r\n")
    add_model(root, "counter", counter())
    add_model(root, "modèle à part", scaler(2, 3))
    with Server(root, "--model-control") as started:
        yield started


class Awaited:
    """The asyncio client behind the synchronous one's calls."""

    def __init__(self, address):
        async def create():
            return triton_aio.InferenceServerClient(address)

        self._loop = asyncio.new_event_loop()
        self._client = self._loop.run_until_complete(create())

    def __getattr__(self, name):
        method = getattr(self._client, name)
        assert inspect.iscoroutinefunction(method)
        return lambda *args, **options: self._loop.run_until_complete(method(*args, **options))


@pytest.fixture(scope="module", params=[triton.InferenceServerClient, Awaited])
def client(request, server):
    client = request.param(f"{server.host}:{server.port}")
    yield client
    client.close()


def given(value, datatype="FP32", binary=True, name="x"):
    tensor = triton.InferInput(name, list(value.shape), datatype)
    return [tensor.set_data_from_numpy(value, binary_data=binary)]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("scaler", "1")
    assert not client.is_model_ready("scaler", "3")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("scaler")
    assert metadata["versions"] == ["1", "2"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    config = client.get_model_config("scaler", "1")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (4, [3])
    assert "dynamic_batching" not in config
    assert client.get_model_config("BYTES")["output"][0]["data_type"] == "TYPE_STRING"


@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("binary_in", [True, False])
def test_every_datatype(client, binary_in, binary_out):
    for datatype in V2_DTYPES:
        value = extremes(datatype)
        output = triton.InferRequestedOutput("y", binary_data=binary_out)
        result = client.infer(datatype, given(value, datatype, binary_in), outputs=[output])
        got = result.as_numpy("y")
        if datatype == "BYTES" and not binary_out:
            got = np.array([[text.encode() for text in got[0]]], object)
        assert got.dtype == value.dtype, datatype
        np.testing.assert_array_equal(got, value, datatype)


def test_bfloat16(client):
    value = X.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(client.infer("BF16", given(value, "BF16")).as_numpy("y"), value)


def test_an_empty_tensor(client):
    assert client.infer("FP32", given(X[:0])).as_numpy("y").shape == (0, 3)


def test_versions_ids_and_names(client):
    result = client.infer("scaler", given(X), request_id="é 7", priority=1, parameters={"a": 1})
    assert (result.get_response()["model_version"], result.get_response()["id"]) == ("2", "é 7")
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * X)
    np.testing.assert_array_equal(client.infer("scaler", given(X), "1").as_numpy("y"), X)
    np.testing.assert_array_equal(client.infer("modèle à part", given(X)).as_numpy("y"), 2 * X)


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_compression(client, coding, binary):
    value = np.arange(60000, dtype=np.float32).reshape(3, -1) // 100
    options = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    result = client.infer("FP32", given(value, binary=binary), **options)
    np.testing.assert_array_equal(result.as_numpy("y"), value)


def test_classification(client):
    def top(model, count):
        outputs = [triton.InferRequestedOutput("y", class_count=count)]
        return client.infer(model, given(X), outputs=outputs).as_numpy("y").tolist()

    assert top("scaler", 2) == [
        ["6.000000:1:bée".encode(), b"4.000000:2"],
        [b"12.000000:0:ant", "10.000000:1:bée".encode()],
    ]
    assert top("FP32", 2) == [b"6.000000:3", b"5.000000:4"]
    assert len(top("FP32", 1000)) == 6


def test_statistics(client):
    def stats():
        (found,) = client.get_inference_statistics("scaler", "1")["model_stats"]
        counts = {key: value["count"] for key, value in found["inference_stats"].items()}
        return np.array(
            [found["inference_count"], found["execution_count"]]
            + [counts[key] for key in ("success", "queue", "compute_infer", "fail")]
        )

    before = stats()
    client.infer("scaler", given(X), "1")
    with pytest.raises(InferenceServerException, match="max_batch_size is 4"):
        client.infer("scaler", given(np.tile(X, (3, 1))), "1")
    assert (stats() - before).tolist() == [2, 1, 1, 1, 1, 1]
    assert len(client.get_inference_statistics("scaler")["model_stats"]) == 2
    assert len(client.get_inference_statistics()["model_stats"]) == len(V2_DTYPES) + 5


def test_timeout(client):
    with pytest.raises(InferenceServerException, match="deadline") as caught:
        client.infer("counter", given(np.array([ENDLESS]), "INT64", name="trips"), timeout=20000)
    assert caught.value.status() == "504"


def test_errors(client):
    with pytest.raises(InferenceServerException, match="datatype INT32, expected FP32"):
        client.infer("scaler", given(X.astype(np.int32), "INT32"))
    with pytest.raises(InferenceServerException, match="did you mean 'scaler'"):
        client.get_model_metadata("scalar")


def test_repository(client):
    def state():
        return [m["state"] for m in client.get_model_repository_index() if m["name"] == "INT8"]

    client.unload_model("INT8")
    assert (client.is_model_ready("INT8"), state()) == (False, ["UNAVAILABLE"])
    client.load_model("INT8", config=json.dumps({"maxBatchSize": "7", "backend": "onnxruntime"}))
    assert client.get_model_config("INT8")["max_batch_size"] == 7
    client.load_model("INT8", config=json.dumps(client.get_model_config("INT8")))
    client.load_model("INT8")
    assert (client.get_model_config("INT8")["max_batch_size"], state()) == (0, ["READY"])
    with pytest.raises(InferenceServerException, match="no model 'absent'"):
        client.load_model("absent")
    with pytest.raises(InferenceServerException, match="cannot be uploaded"):
        client.load_model("INT8", config="{}", files={"file:1/model.onnx": b"x"})
