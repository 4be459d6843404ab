"""Triton's sequence batcher: state, controls, order, expiry and limits."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import Graph, Server, assert_same, grpc_client, randn
from support.serving import (
    ENDLESS,
    add_model,
    counter,
    eventually,
    metric,
    raw_request,
    read_reply,
    refused,
    replace,
    scaler,
    send,
)
from support.triton_models import (
    accumulated,
    accumulator,
    add_accumulator,
    add_ensemble,
    port,
    sequence_config,
    step,
)

X = np.array([[1, 2]], np.float32)


def echoes(**inputs):
    """Gives each input back as NAME_out."""
    g = Graph()
    outputs = [
        g.Identity(g.input(np.zeros((), dtype), name, shape=shape), outputs=f"{name}_out")
        for name, (dtype, shape) in inputs.items()
    ]
    return g.build(*outputs)


def control(name, kind, values):
    kind = f"kind: CONTROL_SEQUENCE_{kind}" if kind else ""
    return f'control_input {{ name: "{name}" control {{ {kind} {values} }} }}'


def state(dtype, dims, more="", source="sum", target="new_sum"):
    names = f'input_name: "{source}" output_name: "{target}"'
    return f"state {{ {names} data_type: TYPE_{dtype} dims: {dims} {more} }}"


def batching(*parts, head=""):
    return (
        f"{head} sequence_batching {{ max_sequence_idle_microseconds: 60000000 {' '.join(parts)} }}"
    )


def history(dtype):
    """y = new_sum = everything so far, one after another."""
    g = Graph()
    x, before = (g.input(np.zeros(1, dtype), name, shape=[name]) for name in ("x", "sum"))
    after = g.Concat(before, x, axis=0, outputs="new_sum")
    return g.build(g.Identity(after, outputs="y"), g.Identity(before, outputs="before"), after)


def slow_accumulator():
    """`accumulator`, which also counts to `trips`."""
    case, counting = accumulator(), counter()
    counting.model.graph.node[-1].output[0] = counting.model.graph.output[0].name = "count"
    for field in ("node", "initializer"):
        for item in getattr(counting.model.graph, field):
            getattr(case.model.graph, field).append(item)
    case.model.graph.input.extend(counting.model.graph.input)
    case.model.graph.output.extend(counting.model.graph.output)
    return case


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = add_accumulator(tmp_path_factory.mktemp("sequences"))
    add_accumulator(root, "brief", idle_s=0.01)
    pairs = "oldest { preferred_batch_size: 2 max_queue_delay_microseconds: 60000000 }"
    add_accumulator(root, "pairs", strategy=pairs)
    from_file = 'initial_state { name: "s" data_type: TYPE_FP32 dims: 2 data_file: "start.bin" }'
    add_accumulator(root, "primed", initial=from_file)
    replace(root / "primed/initial_state/start.bin", np.float32([10, 20, 30]).tobytes())

    empty = "initial_state { dims: 0 zero_data: true }"
    add_model(root, "words", history(object), batching(state("STRING", -1, empty)))
    add_model(root, "numbers", history(np.float32), batching(state("FP32", -1)))
    add_model(root, "bounded", history(np.float32), batching(state("FP32", 1)))
    add_model(root, "slow", slow_accumulator(), batching(state("FP32", [1, 2])))

    row = ["rows", 1]
    flags = {"x": (np.float32, row), "start": (np.int32, row), "end": (np.float32, row)}
    controls = [
        control("start", None, "int32_false_true: [-5, 7]"),
        control("end", "END", "fp32_false_true: [0, 0.5]"),
        control("ready", "READY", "bool_false_true: [false, true]"),
    ]
    for name, dtype in [("UINT64", np.uint64), ("INT32", np.int32), ("STRING", object)]:
        config = batching(
            *controls, control("id", "CORRID", f"data_type: TYPE_{name}"), head="max_batch_size: 4"
        )
        add_model(root, name, echoes(**flags, ready=(np.bool_, row), id=(dtype, row)), config)

    add_model(root, "double", scaler(2), "max_batch_size: 8")
    g = Graph()
    x, count = g.input(X, "x"), g.input(np.int64(0), "count")
    add_model(root, "after", g.build(g.Identity(x, outputs="y"), g.Identity(count)))
    add_model(root, "counter", counter())
    add_ensemble(
        root,
        "uneven",
        step("counter", {"trips": "TRIPS"}, {"y": "count"}),
        step("after", {"x": "IN", "count": "count"}, {"y": "late"}),
        step("accumulator", {"x": "late"}, {"y": "OUT"}),
        ports=port("input", "IN", [1, 2])
        + port("input", "TRIPS", [], "INT64")
        + port("output", "OUT", [1, 2]),
        batch=0,
    )
    steps = step("double", {"x": "IN"}, {"y": "a"}), step("accumulator", {"x": "a"}, {"y": "OUT"})
    add_ensemble(root, "pipeline", *steps)
    with Server(root, "--model-control", "--grpc-port", 0) as running:
        yield running


def call(server, id, x=X, model="accumulator", start=False, end=False, outputs=None):
    inputs = x if isinstance(x, dict) else {"IN" if model == "pipeline" else "x": x}
    tag = {"sequence_id": id, "sequence_start": start, "sequence_end": end}
    return server.infer_v2(model, inputs, outputs, **tag)


def is_unstarted(*args, **options):
    error = refused(call, *args, **options)
    return error.status == 400 and "must specify the START flag" in error.message


@pytest.mark.parametrize(("model", "factor"), [("accumulator", 1), ("pipeline", 2)])
def test_interleaved_sequences_keep_their_own_state(server, model, factor):
    def run(seed):
        rng = random.Random(seed)
        ids = [seed + 1, str(seed + 1), 2**64 - 1 - seed, "é\0" * 42 + str(seed)]
        inputs = {id: [np.float32([[rng.randrange(9), seed]]) for _ in range(4)] for id in ids}
        answers = {id: [] for id in ids}
        for id in rng.sample(ids * 4, 16):
            at = len(answers[id])
            (y,) = call(server, id, inputs[id][at], model, at == 0, at == 3).values()
            answers[id].append(y)
        for id in ids:
            assert_same(answers[id], accumulated([x * factor for x in inputs[id]]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run, range(6)))
    assert metric(server, "inferd_live_sequences", model="accumulator") == 0


@pytest.mark.parametrize("model", ["accumulator", "uneven"])
def test_a_stream_need_not_wait_for_answers(server, model):
    """In `uneven`, every other request takes longer to reach the model that has the state."""
    rng = random.Random(0)
    ids, inputs, requests = rng.sample([*range(1, 31)] * 10, 300), {}, []
    for id in ids:
        sent = inputs.setdefault(id, [])
        sent.append(np.float32([[rng.randrange(9), id]]))
        delayed = {"IN": sent[-1], "TRIPS": np.int64(len(sent) % 2 * 200)}
        request = grpc_client.infer_request(
            model, delayed if model == "uneven" else {"x": sent[-1]}
        )
        request.parameters["sequence_id"].int64_param = id
        request.parameters["sequence_start"].bool_param = len(sent) == 1
        request.parameters["sequence_end"].bool_param = len(sent) == 10
        requests.append(request)
    answers = {id: [] for id in inputs}
    with grpc_client.channel(server) as channel:
        replies = grpc_client.stub(channel).ModelStreamInfer(iter(requests))
        for id, reply in zip(ids, replies, strict=True):
            assert reply.error_message == ""
            answers[id].extend(grpc_client.outputs(reply.infer_response).values())
    for id, sent in inputs.items():
        assert_same(answers[id], accumulated(sent))


def test_sequences_share_batches(server):
    """`pairs` runs only when two requests are there."""

    def run(id):
        return [call(server, id, X * id, "pairs", i == 0, i == 2)["y"] for i in range(3)]

    with ThreadPoolExecutor() as pool:
        for id, answers in zip((1, 2), pool.map(run, (1, 2))):
            assert_same(answers, accumulated([X * id] * 3))
    (stats,) = server.get("/v2/models/pairs/stats")["model_stats"]
    assert (stats["inference_count"], stats["execution_count"]) == (6, 3)


def test_start_and_end(server):
    assert is_unstarted(server, 5)
    call(server, 5, start=True)
    assert_same(call(server, 5)["y"], X * 3)
    assert_same(call(server, 5, start=True)["y"], X)
    assert "shape" in refused(call, server, 5, randn(1, 3)).message
    assert_same(call(server, 5, end=True)["y"], X * 3)
    assert is_unstarted(server, 5)
    assert_same(call(server, 5, start=True, end=True)["y"], X)
    assert is_unstarted(server, 5)


def test_bad_requests(server):
    for id in (None, 0, ""):
        for model in ("accumulator", "pipeline"):
            error = refused(call, server, id, model=model, start=True)
            assert f"to model '{model}' must specify a non-zero or non-empty" in error.message
    cases = [
        ((1, randn(2, 2)), "must specify batch-size 1"),
        (("x" * 129,), "the limit is 128"),
        ((-1,), "sequence_id: expected a whole number from 0"),
        ((1.5,), "sequence_id: expected a whole number"),
        ((1, {"x": X, "sum": X}), "'sum' is filled by the sequence batcher"),
        ((1, X[:, :1], "STRING"), "sequence_id must be a string"),
        (("1", X[:, :1], "UINT64"), "sequence_id must be a number"),
        ((1, X[0, :1], "bounded"), "gave state 'new_sum' the shape [2], but its config says [1]"),
    ]
    for args, words in cases:
        error = refused(call, server, *args, start=True)
        assert (error.status, words in error.message) == (400, True), error.message
    assert_same(server.infer_v2("double", {"x": X}, sequence_id=[], sequence_end=3)["y"], X * 2)


def test_clients_see_no_state_and_no_controls(server):
    for model, outputs in [("accumulator", ["y"]), ("numbers", ["y", "before"])]:
        metadata = server.get(f"/v2/models/{model}")
        assert [entry["name"] for entry in metadata["inputs"]] == ["x"]
        assert [entry["name"] for entry in metadata["outputs"]] == outputs
    assert [entry["name"] for entry in server.get("/v2/models/STRING")["inputs"]] == ["x"]
    assert list(call(server, 1, start=True, outputs=["new_sum"])) == ["new_sum"]
    assert_same(call(server, 1, end=True)["y"], X * 3)
    assert_same(server.infer({"x": X, "sum": X}, model="accumulator")["y"], X * 3)


@pytest.mark.parametrize(
    ("model", "id", "seen"),
    [("UINT64", 2**64 - 2, 2**64 - 2), ("INT32", 2**32 + 9, 9), ("STRING", "a b", "a b")],
)
def test_controls(server, model, id, seen):
    for start, end in [(True, False), (False, False), (False, True)]:
        outputs = call(server, id, X[:, :1], model, start, end)
        assert {name: value.tolist() for name, value in outputs.items()} == {
            "x_out": [[1]],
            "start_out": [[7 if start else -5]],
            "end_out": [[0.5 if end else 0]],
            "ready_out": [[True]],
            "id_out": [[seen]],
        }


def test_initial_and_growing_states(server):
    assert_same(call(server, 1, model="primed", start=True)["y"], X + np.float32([20, 40]))
    words = ["one", "", "three" * 100]
    for i, word in enumerate(words):
        outputs = call(server, 1, np.array([word], object), "words", start=i == 0)
        assert (list(outputs["before"]), list(outputs["y"])) == (words[:i], words[: i + 1])
    assert call(server, 1, X[0], "numbers", start=True)["y"].tolist() == [0, 1, 2]


def test_an_idle_sequence_expires(server):
    call(server, 1, model="brief", start=True)
    eventually(lambda: metric(server, "inferd_live_sequences", model="brief") == 0)
    assert is_unstarted(server, 1, model="brief")


def slow_request(x, trips=0, **parameters):
    inputs = [
        {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [x, x]},
        {"name": "trips", "datatype": "INT64", "shape": [], "data": [trips]},
    ]
    body = {"inputs": inputs, "parameters": {"sequence_id": 1, **parameters}}
    return raw_request("/v2/models/slow/infer", body)


def test_requests_take_turns_and_one_that_fails_changes_nothing(server):
    def send_and_wait(request, waiting):
        connection = send(server, request)
        name = "nv_inference_pending_request_count"
        eventually(lambda: metric(server, name, model="slow") == waiting)
        return connection

    with send(server, slow_request(1, sequence_start=True)) as first:
        assert read_reply(first)[0] == 200
    with send(server, slow_request(100, ENDLESS)):
        eventually(lambda: metric(server, "inferd_running_requests") == 1)
        later = [send_and_wait(slow_request(x), x) for x in (1, 2, 3)]
        later.pop(1).close()
        eventually(lambda: metric(server, "nv_inference_pending_request_count", model="slow") == 2)
        with send(server, slow_request(50, timeout=1000)) as late:
            assert read_reply(late)[0] == 504
    for connection, expected in zip(later, (3, 9)):
        with connection:
            assert read_reply(connection)[2]["outputs"][0]["data"] == [expected] * 2


@pytest.mark.parametrize("model", ["primed", "pairs", "UINT64", "words"])
def test_the_config_route_gives_what_the_load_route_takes(server, model):
    config = server.get(f"/v2/models/{model}/config")
    assert "sequence_batching" in config and "dynamic_batching" not in config
    body = {"parameters": {"config": json.dumps(config)}}
    server.request("POST", f"/v2/repository/models/{model}/load", body).checked()
    assert server.get(f"/v2/models/{model}/config") == config
    assert metric(server, "inferd_live_sequences", model=model) == 0, "a reload ends them"


def test_states_are_charged_to_the_ledger(serve, tmp_path):
    add_model(tmp_path, "m", history(np.float32), batching(state("FP32", -1)))
    server = serve(tmp_path, "--max-memory", "32MiB")
    chunk = np.ones(3 << 18, np.float32)  # 3 MiB, and sequences have 8
    for id in (1, 2):
        call(server, id, chunk, "m", start=True, outputs=["before"])
    assert metric(server, "inferd_memory_used_bytes", kind="sequences") > 2 * chunk.nbytes
    error = refused(call, server, 3, chunk, "m", start=True, outputs=["before"])
    assert (error.status, "all sequences" in error.message) == (503, True)
    for id in (1, 2):
        call(server, id, chunk[:1], "m", outputs=["before"])  # there is no room for a third copy
        assert len(call(server, id, chunk[:1], "m", end=True)["y"]) == len(chunk) + 3
    assert metric(server, "inferd_memory_used_bytes", kind="sequences") == 0
    eventually(lambda: metric(server, "inferd_request_memory_bytes") == 0)


def test_live_sequences_go_on_while_the_server_drains(serve, tmp_path):
    server = serve(add_accumulator(tmp_path), "--drain-delay", 60)
    call(server, 1, start=True)
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: server.request("GET", "/v2/health/ready").status == 503)
    assert refused(call, server, 2, start=True).status == 503
    assert_same(call(server, 1)["y"], X * 3)


START = control("sum", "START", "fp32_false_true: [0, 1]")
BAD_CONFIGS = {
    "dynamic_batching {} sequence_batching {}": "only one of dynamic_batching, sequence_batching",
    batching("direct {} oldest {}"): "one of direct and oldest",
    batching("iterative_sequence: true"): "iterative_sequence needs",
    batching(control("sum", "START", "")): "needs one of int32_false_true",
    batching(control("sum", "START", "int32_false_true: [0]")): "takes two values",
    batching(control("sum", "BEGIN", "")): "unknown kind CONTROL_SEQUENCE_BEGIN",
    batching(control("sum", "CORRID", "data_type: TYPE_FP32")): "an integer of 32 or 64 bits",
    batching(START, START): "CONTROL_SEQUENCE_START is given twice",
    batching(START): "'sum' is a control, but has the shape [?, 2]",
    batching(state("FP32", 2, source="Sum")): "'Sum' is not in the model; did you mean 'sum'",
    batching(state("FP32", [1, 2], target="next")): "output 'next' is not in the model",
    batching(state("INT32", [1, 2])): "input 'sum' is INT32, but the model has FP32",
    batching(state("FP32", 2)): "input 'sum' has the shape [2], but the model has",
    sequence_config() + port("input", "sum"): "the config may name it only once",
    sequence_config(initial="initial_state { dims: 3 zero_data: true }"): "is FP32 [3], but state",
    sequence_config(initial="initial_state { dims: -1 zero_data: true }"): "dims without -1",
    sequence_config(initial="initial_state { dims: 2 }"): "needs one source",
    sequence_config(initial='initial_state { dims: 2 data_file: "../x" }'): "must stay inside",
    sequence_config(initial='initial_state { dims: 2 data_file: "no" }'): "state/no: No such file",
    sequence_config(initial='initial_state { dims: 2 data_file: "short" }'): "got 7 bytes",
}


def test_bad_configs(serve, tmp_path):
    for number, config in enumerate(BAD_CONFIGS):
        add_model(tmp_path, str(number), accumulator(), config)
        replace(tmp_path / str(number) / "initial_state" / "short", bytes(7))
    models = serve(tmp_path, "--keep-going").post("/v2/repository/index")
    reasons = {model["name"]: model["reason"] for model in models}
    for number, words in enumerate(BAD_CONFIGS.values()):
        assert words in reasons[str(number)]
