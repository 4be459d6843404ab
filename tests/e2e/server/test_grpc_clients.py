"""tritonclient.grpc, synchronous, asyncio and streaming, over every method and datatype."""

import asyncio
import json
import queue

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2

from support import Graph, Server, text_models
from support.grpc_client import (
    channel,
    failure,
    infer_request,
    messages,
    outputs,
    stub,
    triton_client,
    triton_inputs,
)
from support.served_tasks import (
    TEXTS,
    assert_close,
    colour_classifier,
    colour_scores,
    embeddings,
    picture,
)
from support.serving import ENDLESS, add_model, counter, identity, lookup, scaler
from support.tensors import V2_DTYPES, extremes
from support.triton_models import accumulated, add_accumulator, add_chain

DATATYPES = V2_DTYPES | {"BF16": ml_dtypes.bfloat16}
SCALER_CONFIG = """
max_batch_size: 4 version_policy { all {} }
input [{ name: "x" data_type: TYPE_FP32 dims: [3] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt" }]
"""
BATCHED_CONFIG = """
max_batch_size: 8 version_policy { specific { versions: 1 } }
input { name: "x" dims: [1, 3] reshape { shape: 3 } }
dynamic_batching { preferred_batch_size: [4] max_queue_delay_microseconds: 2000
                   default_queue_policy { timeout_action: DELAY max_queue_size: 99 } }
parameters { key: "mean" value { string_value: "0.5 é" } }
"""
INITIAL_STATE = 'initial_state { name: "zeros" data_type: TYPE_FP32 dims: 2 zero_data: true }'
CONTROLLED_CONFIG = """
sequence_batching { direct { max_queue_delay_microseconds: 7 } control_input [
  { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [-1, 1] } },
  { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0.5, 1] } },
  { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } },
  { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } } ] }
"""
X = np.array([[1, 3, 2], [6, 5, 4]], np.float32)

sequential = pytest.mark.no_tsan("one call at a time")


def controlled():
    """Gives back each input NAME as NAME_seen."""
    g = Graph()
    dtypes = {"x": "f4", "start": "i4", "end": "f4", "ready": "?", "id": "u8"}
    inputs = {name: g.input(np.zeros(1, dtype), name) for name, dtype in dtypes.items()}
    return g.build(*(g.Identity(x, outputs=f"{name}_seen") for name, x in inputs.items()))


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return text_models.embedder(tmp_path_factory.mktemp("embedder", False))


@pytest.fixture(scope="module")
def server(tmp_path_factory, embedder):
    root = tmp_path_factory.mktemp("repository")
    for name, dtype in DATATYPES.items():
        add_model(root, name, identity(dtype))
    add_model(root, "scaler", {1: scaler(1, 3), 2: scaler(2, 3)}, SCALER_CONFIG)
    (root / "scaler" / "labels.txt").write_text("ant\nbée\n")
    add_model(root, "batched", scaler(2, 3), BATCHED_CONFIG)
    add_model(root, "counter", counter())
    add_model(root, "lookup", lookup())
    add_model(root, "modèle à part", scaler(2, 3))
    add_chain(root)
    add_accumulator(root, initial=INITIAL_STATE)
    add_model(root, "controlled", controlled(), CONTROLLED_CONFIG)
    colours = f"colours={colour_classifier(tmp_path_factory.mktemp('colours'))}"
    with Server(root, embedder, colours, "--model-control", "--grpc-port", 0) as started:
        yield started


class Awaited:
    """The asyncio client behind the synchronous one's calls."""

    def __init__(self, server):
        async def create():
            return triton_client(server, triton_aio)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(create())

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **options: self._runner.run(method(*args, **options))

    def close(self):
        self._runner.run(self._client.close())
        self._runner.close()


class Streamed:
    """One stream. `send` takes the arguments of `infer`."""

    def __init__(self, server, **options):
        self._client, self._replies = triton_client(server), queue.Queue()
        self._client.start_stream(
            lambda result, error: self._replies.put(error or result), **options
        )
        self.send, self.close = self._client.async_stream_infer, self._client.close

    def receive(self):
        return self._replies.get(timeout=60)

    def infer(self, *args, **options):
        self.send(*args, **options)
        if isinstance(reply := self.receive(), Exception):
            raise reply
        return reply


def opened(kind, server, **options):
    client = kind(server, **options)
    yield client
    client.close()


@pytest.fixture(scope="module", params=[triton_client, Awaited])
def client(request, server):
    yield from opened(request.param, server)


@pytest.fixture(scope="module", params=[triton_client, Awaited, Streamed])
def caller(request, server):
    yield from opened(request.param, server)


@pytest.fixture
def stream(server):
    yield from opened(Streamed, server)


@sequential
def test_health(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("scaler")
    assert client.is_model_ready("scaler", "1")
    assert not client.is_model_ready("scaler", "3")
    assert failure(client.is_model_ready, "absent")[0] == "NOT_FOUND"


@sequential
@pytest.mark.parametrize("model", ["scaler", "batched", "chain", "accumulator", "controlled"])
def test_descriptions_are_those_of_http(server, client, model):
    """The parser refuses a key that Triton lacks, and a field that we lack makes them differ."""

    def http(path, kind):
        return json_format.ParseDict(server.get(path), kind())

    path = f"/v2/models/{model}"
    assert client.get_server_metadata() == http("/v2", messages.ServerMetadataResponse)
    assert client.get_model_metadata(model) == http(path, messages.ModelMetadataResponse)
    assert client.get_model_metadata(model, "1").versions == ["1"]
    config = client.get_model_config(model).config
    assert config == http(f"{path}/config", model_config_pb2.ModelConfig)
    assert config.name == model


@sequential
def test_every_datatype(caller):
    for datatype in DATATYPES:
        for value in (extremes(datatype), extremes(datatype)[:0]):
            got = caller.infer(datatype, triton_inputs(x=value)).as_numpy("y")
            assert got.dtype == value.dtype, datatype
            np.testing.assert_array_equal(got, value, datatype, strict=True)


@sequential
def test_versions_ids_and_names(caller):
    inputs = triton_inputs(x=X)
    result = caller.infer("scaler", inputs, request_id="é 7", priority=1, parameters={"a": 1.5})
    response = result.get_response()
    assert (response.model_name, response.model_version, response.id) == ("scaler", "2", "é 7")
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * X)
    np.testing.assert_array_equal(caller.infer("scaler", inputs, "1").as_numpy("y"), X)
    np.testing.assert_array_equal(caller.infer("modèle à part", inputs).as_numpy("y"), 2 * X)


@sequential
def test_chosen_outputs_and_classes(caller):
    wanted = [
        triton.InferRequestedOutput("y", class_count=2),
        triton.InferRequestedOutput("hidden"),
    ]
    result = caller.infer("scaler", triton_inputs(x=X), outputs=wanted)
    assert result.as_numpy("y").tolist() == [
        ["6.000000:1:bée".encode(), b"4.000000:2"],
        [b"12.000000:0:ant", "10.000000:1:bée".encode()],
    ]
    np.testing.assert_array_equal(result.as_numpy("hidden"), 2 * X)


@sequential
def test_texts_and_images(caller, embedder):
    texts = triton_inputs(text=np.array(TEXTS, object))
    assert_close(caller.infer("embedder", texts).as_numpy("embedding"), embeddings(embedder, TEXTS))
    images = triton_inputs(image=np.array([picture((10, 20, 200))], object))
    assert_close(caller.infer("colours", images).as_numpy("scores"), [colour_scores((10, 20, 200))])


def test_an_ensemble(caller):
    result = caller.infer("chain", triton_inputs(IN=X[:, :2]))
    np.testing.assert_array_equal(result.as_numpy("OUT"), 6 * X[:, :2])


def test_interleaved_sequences(caller):
    steps = [X[:1, :2] + i for i in range(3)]
    for i, expected in enumerate(accumulated(steps)):
        for sign, name in ((1, 7), (-1, "7")):
            flags = {"sequence_id": name, "sequence_start": i == 0, "sequence_end": i == 2}
            result = caller.infer("accumulator", triton_inputs(x=sign * steps[i]), **flags)
            np.testing.assert_array_equal(result.as_numpy("y"), sign * expected)
    with pytest.raises(triton.InferenceServerException, match="START flag"):
        caller.infer("accumulator", triton_inputs(x=steps[0]), sequence_id=7)


@sequential
def test_a_sequence_id_has_64_bits(server):
    with channel(server) as connection:
        for number in ({"uint64_param": 2**64 - 2}, {"int64_param": -2}):
            flags = {flag: {"bool_param": True} for flag in ("sequence_start", "sequence_end")}
            parameters = {"sequence_id": number} | flags
            request = infer_request("controlled", {"x": X[0, :1]}, parameters=parameters)
            assert outputs(stub(connection).ModelInfer(request))["id_seen"].tolist() == [2**64 - 2]


@sequential
def test_statistics(server, client):
    before = client.get_inference_statistics("scaler", "1").model_stats[0]
    client.infer("scaler", triton_inputs(x=X), "1")
    failure(client.infer, "scaler", triton_inputs(x=np.tile(X, (3, 1))), "1")
    (after,) = client.get_inference_statistics("scaler", "1").model_stats
    assert after.inference_count - before.inference_count == 2
    assert after.inference_stats.fail.count - before.inference_stats.fail.count == 1
    assert len(client.get_inference_statistics("scaler").model_stats) == 2
    assert client.get_inference_statistics() == json_format.ParseDict(
        server.get("/v2/models/stats"), messages.ModelStatisticsResponse()
    )


@sequential
def test_errors(client):
    endless = triton_inputs(trips=np.array([ENDLESS]))
    assert failure(client.infer, "counter", endless, timeout=20000)[0] == "DEADLINE_EXCEEDED"
    assert failure(client.infer, "scaler", triton_inputs(x=X.astype(np.int32))) == (
        "INVALID_ARGUMENT",
        "input 'x' has the datatype INT32, expected FP32",
    )
    for call in (client.get_model_metadata, client.get_model_config):
        status, text = failure(call, "scalar")
        assert (status, "did you mean 'scaler'" in text) == ("NOT_FOUND", True)
    shared = triton.InferInput("x", [2, 3], "FP32").set_shared_memory("region", 24)
    assert failure(client.infer, "scaler", [shared]) == (
        "UNIMPLEMENTED",
        "input 'x': shared memory is not supported",
    )
    assert failure(client.get_system_shared_memory_status)[0] == "UNIMPLEMENTED"
    assert failure(client.get_trace_settings)[0] == "UNIMPLEMENTED"


def test_repository(client):
    def state():
        return [m.state for m in client.get_model_repository_index().models if m.name == "INT8"]

    client.unload_model("INT8", unload_dependents=True)
    assert (client.is_model_ready("INT8"), state()) == (False, ["UNAVAILABLE"])
    parameters = {"good": {"string_value": "1"}, "odd": [2], "deep": {"string_value": {"a": 3}}}
    client.load_model("INT8", config=json.dumps({"max_batch_size": 7, "parameters": parameters}))
    config = client.get_model_config("INT8").config
    assert config.max_batch_size == 7
    told = {key: value.string_value for key, value in config.parameters.items()}
    assert told == {"good": "1", "odd": "", "deep": ""}
    client.load_model("INT8")
    assert (client.get_model_config("INT8").config.max_batch_size, state()) == (0, ["READY"])
    assert failure(client.load_model, "absent")[0] == "NOT_FOUND"
    status, text = failure(client.load_model, "INT8", config="{}", files={"file:1/m.onnx": b"x"})
    assert status == "UNIMPLEMENTED"
    assert text.startswith("'file:1/m.onnx': models cannot be uploaded")


def test_unloading_an_ensemble_with_its_members(server):
    with triton_client(server) as client:
        client.unload_model("chain")
        for member in ("double", "triple"):
            client.unload_model(member)
        for with_members in (False, True):
            client.load_model("chain")
            client.unload_model("chain", unload_dependents=with_members)
            assert client.is_model_ready("double") != with_members
        client.load_model("chain")


def test_a_stream_answers_in_order_and_outlives_errors(stream):
    stream.send("counter", triton_inputs(trips=np.array([ENDLESS])), timeout=20000)
    stream.send("absent", triton_inputs(x=X))
    for i in range(16):
        stream.send("batched", triton_inputs(x=X[:1, None] + i), request_id=str(i))
    assert "deadline" in stream.receive().message()
    assert "no model 'absent'" in stream.receive().message()
    for i in range(16):
        result = stream.receive()
        assert result.get_response().id == str(i)
        assert result.get_response().parameters["triton_final_response"].bool_param
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * (X[:1] + i))


def test_a_stream_that_asks_for_statuses(server):
    for stream in opened(Streamed, server, headers={"triton_grpc_error": "true"}):
        stream.send("absent", triton_inputs(x=X))
        assert stream.receive().status() is None
        assert stream.infer("lookup", triton_inputs(index=np.array([[1]]))).as_numpy("y") == 20
        status, _ = failure(stream.infer, "lookup", triton_inputs(index=np.array([[9]])))
        assert status == "INVALID_ARGUMENT"


def test_an_asyncio_stream(server):
    async def requests():
        for datatype in DATATYPES:
            yield {"model_name": datatype, "inputs": triton_inputs(x=extremes(datatype))}

    async def replies():
        async with triton_client(server, triton_aio) as client:
            return [reply async for reply in client.stream_infer(requests())]

    for datatype, (result, error) in zip(DATATYPES, asyncio.run(replies()), strict=True):
        assert error is None
        np.testing.assert_array_equal(result.as_numpy("y"), extremes(datatype), strict=True)
