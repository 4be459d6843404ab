"""perf_analyzer, KServe's client, promtool and an OpenAPI validator, against a real daemon."""

import asyncio
import csv
import subprocess

import numpy as np
import openapi_spec_validator
import pytest
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

from support import Server, text_models
from support.serving import add_model, identity, metric, scaler

BATCHED = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 200 }"
TOKEN_SHAPES = "--shape input_ids:1,4 --shape attention_mask:1,4 --shape token_type_ids:1,4"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    add_model(root, "plain", scaler())
    add_model(root, "batched", scaler(), BATCHED)
    add_model(root, "text", identity(object, [2]))
    add_model(root, 'odd "name"\\\n', scaler())
    with Server(root, text_models.embedder(tmp_path_factory.mktemp("embedder", False))) as started:
        yield started


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("plain", "--shape x:3,2"),
        ("batched", "-b 3 --input-tensor-format json --output-tensor-format json"),
        ("batched", "-b 2 --concurrency-range 8 --async"),
        ("embedder", f"--input-data zero {TOKEN_SHAPES}"),
        ("text", "-x 1 --string-length 5 --request-rate-range 300"),
    ],
)
def test_perf_analyzer(server, tmp_path, model, options):
    report = tmp_path / "report.csv"
    command = ["perf_analyzer", "-u", f"{server.host}:{server.port}", "-m", model, "-f", report]
    quick = ["--measurement-interval", "300", "--stability-percentage", "999"]
    done = subprocess.run(command + quick + options.split(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Execution count" in done.stdout, "it did not read the server's statistics"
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
