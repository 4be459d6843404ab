"""Queues, deadlines, cancellation, batching and shutdown."""

import contextlib
import select
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import Graph
from support.serving import (
    ENDLESS,
    add_model,
    counter,
    eventually,
    identity,
    lookup,
    metric,
    raw_request,
    read_reply,
    refused,
    scaler,
    send,
    wait_for,
)


@pytest.fixture
def models(tmp_path):
    return add_model(add_model(tmp_path, "counter", counter()), "scaler", scaler())


def count(server, trips=ENDLESS, **fields):
    """A connection that waits for its reply."""
    body = {"model": "counter", "inputs": {"trips": trips}, **fields}
    return send(server, raw_request("/infer", body))


def test_a_deadline_stops_an_endless_loop(serve, models):
    server = serve(models, "--request-timeout", 0.1)
    for timeout_ms in (20, None, 1e12):
        error = refused(server.infer, {"trips": ENDLESS}, model="counter", timeout_ms=timeout_ms)
        assert (error.status, error.code) == (504, "deadline_exceeded")
    wait_for(server, running=0)


def test_a_full_queue_sheds_load_and_other_models_go_on(serve, models):
    server = serve(models, "--threads", 1, "--max-queue", 2)
    held = []
    for running in (1, 2, 3):  # a long run lets the next one start, twice
        held.append(count(server))
        wait_for(server, running)
    with count(server, 1, timeout_ms=30) as late:
        assert read_reply(late)[0] == 504
    queued = [count(server, 5), count(server)]
    wait_for(server, running=3, waiting=2)
    with count(server, 1) as extra:
        status, headers, body = read_reply(extra)
    assert (status, headers["retry-after"], body["code"]) == (503, "1", "queue_full")
    assert metric(server, "nv_inference_request_failure", reason="REJECTED") == 2
    assert server.infer({"x": np.ones((5000, 2), np.float32)}, model="scaler")["y"].sum() == 20000
    assert server.get("/v2/health/ready") == {"ready": True}

    queued[1].close()
    wait_for(server, running=3, waiting=1)
    for connection in held:
        connection.close()
    with queued[0]:
        assert read_reply(queued[0])[2]["outputs"]["y"]["data"] == [5]
    wait_for(server, running=0)
    eventually(lambda: metric(server, "nv_inference_request_failure", reason="CANCELED") == 4)


def test_a_client_that_only_stopped_sending_gets_its_reply(serve, models):
    server = serve(models)
    with count(server, timeout_ms=300) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert read_reply(connection)[0] == 504


def filler():
    g = Graph()
    filled = g.ConstantOfShape(g.input(np.array([1]), "size"))
    return g.build(g.Shape(g.NonZero(filled), outputs="y"))


def test_a_small_request_for_a_huge_tensor_is_refused(serve, tmp_path):
    server = serve(filler().save(tmp_path / "m.onnx"), "--max-run-memory", "16MiB")
    for size in (10**7, 10**13):
        error = refused(server.infer, {"size": [size]})
        assert (error.status, "--max-run-memory" in error.message) == (413, True), error.message
    assert server.infer({"size": [1000]})["y"].tolist() == [1, 0]
    assert metric(server, "inferd_request_memory_bytes") == 0


def test_all_requests_share_a_memory_limit(serve, tmp_path):
    g = Graph()
    ones = g.Expand(np.uint8([1]), g.input(np.array([1]), "size"), outputs="y")
    server = serve(g.build(ones).save(tmp_path / "m.onnx"), "--max-memory", "80MiB")
    body = {"inputs": {"size": [20 << 20]}, "encoding": "b64"}
    with send(server, raw_request("/infer", body)) as unread:
        assert unread.recv(12) == b"HTTP/1.1 200"
        error = refused(server.post, "/infer", body)
        assert (error.status, "--max-memory" in error.message) == (503, True)
        assert server.get("/v2/health/ready") == {"ready": True}
    eventually(lambda: server.request("POST", "/infer", body).status == 200)


def batching(delay_us, max_batch_size=4, more=""):
    return f"""max_batch_size: {max_batch_size}
        dynamic_batching {{ max_queue_delay_microseconds: {delay_us} {more} }}"""


def at_once(server, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: server.request("POST", "/infer", body), bodies))


def batch_sizes(server):
    (stats,) = server.get("/v2/models/stats")["model_stats"]
    return {s["batch_size"]: s["compute_infer"]["count"] for s in stats["batch_stats"]}


def test_requests_run_as_one_batch(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", scaler(), batching(60_000_000)))
    rows = [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]
    replies = at_once(server, [{"inputs": {"x": x}} for x in rows])
    for x, reply in zip(rows, replies):
        assert reply.json()["outputs"]["y"]["data"] == (2 * np.ravel(x)).tolist()
    assert batch_sizes(server) == {4: 1}
    assert (metric(server, "nv_inference_count"), metric(server, "nv_inference_exec_count")) == (
        4,
        1,
    )


def test_nothing_is_batched_unless_the_config_asks(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", scaler(), "max_batch_size: 4"))
    at_once(server, [{"inputs": {"x": [[1, 2]]}}] * 8)
    assert batch_sizes(server) == {1: 8}


def test_a_bad_request_never_fails_its_batch_mates(serve, tmp_path):
    config = batching(60_000_000, 8, "preferred_batch_size: 3")
    server = serve(add_model(tmp_path, "m", lookup(), config))
    first, bad, last = at_once(server, [{"inputs": {"index": [[i]]}} for i in (0, 7, 2)])
    assert bad.status == 400
    assert [reply.json()["outputs"]["y"]["data"] for reply in (first, last)] == [[10], [30]]


def test_a_batch_outlives_its_first_member(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", scaler(), batching(60_000_000, 3)))
    first, second = (
        send(server, raw_request("/infer", {"inputs": {"x": [[i, i]]}})) for i in (1, 2)
    )
    eventually(lambda: metric(server, "inferd_parked_requests") == 2)
    first.close()
    eventually(lambda: metric(server, "nv_inference_request_failure") == 1)
    assert server.infer({"x": [[3, 3], [4, 4]]})["y"].tolist() == [[6, 6], [8, 8]]
    with second:
        assert read_reply(second)[2]["outputs"]["y"]["data"] == [4, 4]


def test_the_queue_policy_times_out_a_wait(serve, tmp_path):
    policy = "default_queue_policy { default_timeout_microseconds: 20000 }"
    server = serve(add_model(tmp_path, "m", scaler(), batching(60_000_000, 2, policy)))
    assert refused(server.infer, {"x": [[1, 1]]}).status == 504


def slow_rows():
    """Keeps its rows apart, and takes many seconds over a few."""
    g = Graph()
    x = g.input(np.zeros((1, 1), np.float32), "x", shape=["rows", 1])
    value = g.Reshape(g.Mul(x, np.ones((1, 1024 * 1024), np.float32)), np.array([0, 1024, 1024]))
    weight = g.const(np.eye(1024, dtype=np.float32), "w")
    for _ in range(200):
        value = g.Tanh(g.MatMul(value, weight))
    return g.build(g.ReduceSum(value, np.array([1, 2]), keepdims=0, outputs="y"), annotate=True)


def test_the_members_of_a_running_batch_are_no_longer_queued(serve, tmp_path):
    policy = "default_queue_policy { default_timeout_microseconds: 400000 }"
    config = batching(60_000_000, 4, policy)
    server = serve(add_model(tmp_path, "m", slow_rows(), config), "--threads", 1)
    body = {"inputs": {"x": [[1]]}}
    assert server.request("POST", "/infer", body).status == 504  # it is now known to be separable
    with contextlib.ExitStack() as held:
        members = [held.enter_context(send(server, raw_request("/infer", body))) for _ in range(4)]
        eventually(lambda: metric(server, "inferd_parked_requests") == 3)
        wait_for(server, running=1, waiting=0)
        time.sleep(0.5)  # past the queue's timeout
        assert metric(server, "nv_inference_request_failure") == 1
        assert not select.select(members, [], [], 0)[0]


def test_batches_of_mixed_shapes_keep_each_answer(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", identity(np.int64), batching(500, 8)))

    def call(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            x = rng.integers(0, 10**9, rng.integers(1, [5, 3]))
            np.testing.assert_array_equal(server.infer_v2("m", {"x": x})["y"], x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
    assert sum(batch_sizes(server).values()) < 8 * 40


def test_batches_survive_deadlines_departures_and_reloads(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", lookup(), batching(2000, 6)), "--model-control")
    reset_on_close = struct.pack("ii", 1, 0)

    def call(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            index, mishap = int(rng.integers(3)), rng.integers(8)
            body = {"inputs": {"index": [[9 if mishap == 0 else index]]}}
            body["timeout_ms"] = rng.uniform(0, 3) if mishap == 1 else None
            with send(server, raw_request("/infer", body)) as connection:
                if mishap == 2:
                    server.request("POST", "/v2/repository/models/m/load").checked()
                if mishap == 3:
                    server.get("/v2/health/live")
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
                    continue
                status, _, reply = read_reply(connection)
            assert status in {0: [400], 1: [200, 504]}.get(mishap, [200]), reply
            assert status != 200 or reply["outputs"]["y"]["data"] == [10 * (index + 1)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
    wait_for(server, running=0)
    eventually(lambda: metric(server, "inferd_request_memory_bytes") == 0)


def is_refusing(server):
    try:
        send(server).close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_accepted_requests_finish(serve, models):
    server = serve(models)
    request = raw_request("/infer", {"model": "scaler", "inputs": {"x": [[1, 2]]}})
    with send(server, request[:-5]) as uploading:
        eventually(lambda: metric(server, "inferd_http_requests_in_flight") == 2)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: is_refusing(server))
        assert server.request("GET", "/v2/health/ready").status == 503
        uploading.sendall(request[-5:])
        status, headers, body = read_reply(uploading)
    assert (status, headers["connection"], body["outputs"]["y"]["data"]) == (200, "close", [2, 4])
    assert server.process.wait(30) == 0


def test_the_drain_has_a_delay_and_an_end(serve, models):
    server = serve(models, "--drain-delay", 600, "--drain-timeout", 600)
    with count(server) as endless:
        wait_for(server, running=1)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.request("GET", "/v2/health/ready").status == 503)
        assert server.infer({"x": [[1, 2]]}, model="scaler")["y"].tolist() == [[2, 4]]
        server.process.send_signal(signal.SIGINT)
        assert read_reply(endless)[2]["code"] == "cancelled"
    assert server.process.wait(30) == 0

    server = serve(models, "--drain-timeout", 0.05)
    with count(server) as endless:
        wait_for(server, running=1)
        server.stop()
        assert read_reply(endless)[0] == 503
