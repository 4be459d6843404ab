"""perf_analyzer, KServe's clients, grpcurl, promtool and an OpenAPI validator."""

import asyncio
import base64
import csv
import json
import subprocess

import grpc
import numpy as np
import openapi_spec_validator
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.grpc import grpc_predict_v2_pb2, grpc_predict_v2_pb2_grpc

from support import Server, text_models
from support.serving import add_model, identity, metric, scaler
from support.triton_models import add_accumulator, add_chain

BATCHED = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 200 }"
TOKEN_SHAPES = "--shape input_ids:1,4 --shape attention_mask:1,4 --shape token_type_ids:1,4"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    add_model(root, "plain", scaler())
    add_model(root, "batched", scaler(), BATCHED)
    add_model(root, "text", identity(object, [2]))
    add_model(root, 'odd "name"\\\n', scaler())
    add_chain(root)
    add_accumulator(root, strategy="oldest { max_candidate_sequences: 16 }")
    embedder = text_models.embedder(tmp_path_factory.mktemp("embedder", False))
    with Server(root, embedder, "--grpc-port", 0, "--model-control") as started:
        yield started


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("plain", "--shape x:3,2"),
        ("batched", "-b 3 --input-tensor-format json --output-tensor-format json"),
        ("batched", "-b 2 --concurrency-range 8 --async"),
        ("embedder", f"--input-data zero {TOKEN_SHAPES}"),
        ("text", "-x 1 --string-length 5 --request-rate-range 300"),
        ("plain", "-i grpc --shape x:3,2"),
        ("batched", "-i grpc -b 2 --concurrency-range 8 --async"),
        ("batched", "-i grpc --concurrency-range 8 --streaming"),
        ("text", "-i grpc -x 1 --string-length 5 --grpc-compression-algorithm gzip"),
        ("chain", "-i grpc -b 2 --concurrency-range 4"),
        ("chain", "-b 2"),
        ("accumulator", "-i grpc --streaming --concurrency-range 4 --sequence-length 5"),
        ("accumulator", "-i grpc --sync --concurrency-range 2"),
        ("accumulator", "--sync --concurrency-range 2"),
    ],
)
def test_perf_analyzer(server, tmp_path, model, options):
    report = tmp_path / "report.csv"
    address = server.grpc_address if "-i grpc" in options else f"{server.host}:{server.port}"
    command = ["perf_analyzer", "-u", address, "-m", model, "-f", report]
    quick = ["--measurement-interval", "300", "--stability-percentage", "999"]
    done = subprocess.run(
        command + quick + options.split(), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Execution count" in done.stdout, "it did not read the server's statistics"
    assert ("Composing models" in done.stdout) == (model == "chain")
    assert metric(server, "nv_inference_request_failure", model=model) == 0


@pytest.mark.parametrize("binary", [False, True])
def test_kserve(server, binary):
    x = np.array([[1, 2], [3, 4]], np.float32)

    async def call():
        client = InferenceRESTClient(RESTConfig(protocol="v2"))
        assert await client.is_server_live(server.url)
        assert await client.is_server_ready(server.url)
        assert await client.is_model_ready(server.url, "plain")
        tensor = InferInput("x", list(x.shape), "FP32")
        tensor.set_data_from_numpy(x, binary_data=binary)
        request = InferRequest("plain", [tensor], "7", parameters={"binary_data_output": binary})
        response = await client.infer(server.url, request, "plain")
        await client.close()
        return response

    response = asyncio.run(call())
    assert (response.id, response.model_name) == ("7", "plain")
    np.testing.assert_array_equal(response.outputs[0].as_numpy(), 2 * x)


@pytest.mark.parametrize("raw", [False, True])
def test_kserve_over_grpc(server, raw):
    x = np.array([[1, 2], [3, 4]], np.float32)

    async def call():
        async with InferenceGRPCClient(server.grpc_address) as client:
            assert await client.is_server_live()
            assert await client.is_server_ready()
            assert await client.is_model_ready("plain")
            tensor = InferInput("x", list(x.shape), "FP32")
            tensor.set_data_from_numpy(x, binary_data=raw)
            request = InferRequest("plain", [tensor], "7")
            assert bool(request.to_grpc().raw_input_contents) == raw
            return await client.infer(request)

    response = asyncio.run(call())
    assert (response.id, response.model_name) == ("7", "plain")
    np.testing.assert_array_equal(response.outputs[0].as_numpy(), 2 * x)


def test_kserves_stub_unloads_and_loads(server):
    messages = grpc_predict_v2_pb2
    with grpc.insecure_channel(server.grpc_address) as channel:
        stub = grpc_predict_v2_pb2_grpc.GRPCInferenceServiceStub(channel)
        reply = stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="text"))
        assert (reply.model_name, reply.isUnloaded) == ("text", True)
        assert not stub.ModelReady(messages.ModelReadyRequest(name="text")).ready
        reply = stub.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name="text"))
        assert (reply.model_name, reply.isLoaded) == ("text", True)
        assert stub.ModelMetadata(messages.ModelMetadataRequest(name="text")).inputs[0].name == "x"


def test_grpcurl_needs_only_reflection(server):
    def grpcurl(*words, send=()):
        data = ["-d", " ".join(map(json.dumps, send))] if send else []
        command = ["grpcurl", "-plaintext", *data, server.grpc_address, *words]
        return subprocess.check_output(command, text=True, timeout=60)

    service = "inference.GRPCInferenceService"
    assert service in grpcurl("list").split()
    assert "rpc ModelStreamInfer ( stream " in grpcurl("describe")
    assert "fp32_contents = 6" in grpcurl("describe", "inference.InferTensorContents")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    reply = json.loads(grpcurl(f"{service}/ModelConfig", send=[{"name": "batched"}]))
    assert reply["config"]["maxBatchSize"] == 8
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "contents": {"fp32_contents": [1, 2]}}
    request = {"model_name": "plain", "inputs": [x]}
    y = base64.b64encode(np.float32([2, 4]).tobytes()).decode()
    assert json.loads(grpcurl(f"{service}/ModelInfer", send=[request]))["rawOutputContents"] == [y]
    assert grpcurl(f"{service}/ModelStreamInfer", send=[request] * 3).count(y) == 3


def test_promtool(server):
    """Triton's names break Prometheus's naming advice, so only they may draw remarks."""

    def check(lines):
        return subprocess.run(
            ["promtool", "check", "metrics"], input="".join(lines), capture_output=True, text=True
        )

    server.infer({"x": [[1, 2]]}, model="plain")
    lines = server.request("GET", "/metrics").text.splitlines(keepends=True)
    ours = check(line for line in lines if "nv_" not in line)
    assert (ours.returncode, ours.stderr) == (0, "")
    remarks = check(lines).stderr.splitlines()
    assert remarks
    assert all(remark.startswith("nv_") for remark in remarks), remarks


def test_openapi_is_valid(server):
    document = server.get("/openapi.json")
    assert {"/embed", "/v1/embeddings"} <= set(document["paths"])
    openapi_spec_validator.validate(document)
