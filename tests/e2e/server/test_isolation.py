"""One model, client or reader of the log cannot hold up the others."""

import contextlib
import gzip
import json
import os
import re
import select
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import Graph, randn
from support.client import Client
from support.server import INFERD
from support.serving import (
    ENDLESS,
    add_model,
    counter,
    eventually,
    metric,
    raw_request,
    read_reply,
    refused,
    scaler,
    send,
)
from support.sessions import Session

LARGE = {"x": np.ones((5000, 2), np.float32)}  # too much for an I/O thread


def test_every_model_gets_a_thread_however_many_are_busy(serve, tmp_path):
    for number in range(66):
        add_model(tmp_path, f"slow{number}", counter())
    server = serve(add_model(tmp_path, "scaler", scaler()), "--threads", 1)
    with contextlib.ExitStack() as held:
        for number in range(66):
            body = {"model": f"slow{number}", "inputs": {"trips": ENDLESS}}
            held.enter_context(send(server, raw_request("/infer", body)))
        eventually(lambda: metric(server, "inferd_running_requests") == 66, timeout=120)
        assert server.infer(LARGE, model="scaler")["y"].sum() == 20000


def doubler():
    """Doubles x, `trips` times."""
    g = Graph()
    body = Graph(parent=g)
    body.input(np.int64(0))
    going, value = body.input(np.bool_(True)), body.input(randn(1))
    loop = body.graph(body.Identity(going), body.Mul(value, 2.0))
    trips, x = g.input(np.int64(0), "trips"), g.input(randn(1), "x")
    return g.build(g.Loop(trips, None, x, body=loop, outputs="y"))


def test_going_backward_takes_its_turn_in_the_models_queue(serve, tmp_path):
    add_model(add_model(tmp_path, "doubler", doubler()), "scaler", scaler())
    server = serve(tmp_path, "--threads", 1, "--max-queue", 9)
    session = Session(server)
    a = session.array(size=2)
    a.write(0, [1.0])
    session.infer({"trips": 3, "x": a[0]}, model="doubler", store={"y": a[1]}, record=True)
    seeds = [a[1] | {"value": [1.0]}]

    def go_back(source):
        body = {"source": source, "seeds": seeds}
        return send(server, raw_request(f"{session.path}/backward", body))

    endless = raw_request("/infer", {"model": "doubler", "inputs": {"trips": ENDLESS, "x": [0]}})
    with send(server, endless), send(server, endless), send(server, endless):
        eventually(
            lambda: (
                (metric(server, "inferd_running_requests"), pending(server, "doubler")) == (3, 0)
            )
        )
        assert refused(session.backward, source="late", seeds=seeds, timeout_ms=20).status == 504
        passes = [go_back(f"s{number}") for number in range(9)]
        eventually(lambda: pending(server, "doubler") == 9)
        assert refused(session.backward, source="extra", seeds=seeds).code == "queue_full"
        assert server.infer(LARGE, model="scaler")["y"].sum() == 20000
        passes.pop().close()
        eventually(lambda: "s8" not in session.info()["sources"])
    for number, connection in enumerate(passes):
        with connection:
            assert read_reply(connection)[2]["calls"] == 1
        assert a.at(f"s{number}").read(0).tolist() == [8]
    assert sorted(session.info()["sources"]) == [f"s{number}" for number in range(8)]
    assert metric(server, "nv_inference_request_success", model="doubler") == 1 + 8


def pending(server, model):
    return metric(server, "nv_inference_pending_request_count", model=model)


def answered(connections):
    return len(select.select(connections, [], [], 0)[0])


def endless_doubling(server):
    body = {"model": "doubler", "inputs": {"trips": ENDLESS, "x": [0]}}
    return send(server, raw_request("/infer", body))


def fill_the_doubler(server, held):
    """With one thread, three long runs leave no place. Returns their connections."""
    runs = [held.enter_context(endless_doubling(server)) for _ in range(3)]
    eventually(lambda: metric(server, "inferd_running_requests") == 3)
    eventually(lambda: pending(server, "doubler") == 0)
    return runs


def record_doublings(server, models):
    """Returns the session, and the body that goes back through it."""
    session = Session(server)
    a = session.array(size=len(models) + 1)
    a.write(0, [1.0])
    for i, model in enumerate(models):
        session.infer({"trips": 1, "x": a[i]}, model=model, store={"y": a[i + 1]}, record=True)
    return session, {"seeds": [a[len(models)] | {"value": [1.0]}]}


def test_a_backward_pass_is_let_in_once(serve, tmp_path):
    add_model(add_model(tmp_path, "doubler", doubler()), "other", doubler())
    server = serve(tmp_path, "--threads", 1, "--max-queue", 3)
    session, body = record_doublings(server, ["doubler", "other"])
    refused_at_once, first_call = record_doublings(server, ["doubler"])
    with contextlib.ExitStack() as held:
        fill_the_doubler(server, held)
        for _ in range(3):
            held.enter_context(endless_doubling(server))
        eventually(lambda: pending(server, "doubler") == 3)
        assert refused(refused_at_once.backward, **first_call).code == "queue_full"
        assert metric(server, "nv_inference_request_failure", reason="REJECTED") == 1
        going = send(server, raw_request(f"{session.path}/backward", body))
        eventually(lambda: answered([going]) or pending(server, "doubler") == 4)
    with going:
        assert read_reply(going)[0] == 200


def test_quick_calls_go_backward_in_one_turn(serve, tmp_path):
    server = serve(add_model(tmp_path, "doubler", doubler()), "--threads", 1)
    session, body = record_doublings(server, ["doubler"] * 3)
    session.backward(**body)
    assert metric(server, "nv_inference_request_success") == 3 + 3

    def ends_before_the_next_in_the_queue():
        eventually(lambda: metric(server, "inferd_running_requests") == 0)
        with contextlib.ExitStack() as held:
            runs = fill_the_doubler(server, held)
            going = held.enter_context(send(server, raw_request(f"{session.path}/backward", body)))
            eventually(lambda: pending(server, "doubler") == 1)
            held.enter_context(endless_doubling(server))
            eventually(lambda: pending(server, "doubler") == 2)
            runs[0].close()
            return select.select([going], [], [], 3)[0] and read_reply(going)[0] == 200

    # A busy machine can use up a turn.
    assert any(ends_before_the_next_in_the_queue() for _ in range(3))


def test_calls_that_wait_for_a_slot_fill_only_their_models_queue(serve, tmp_path):
    add_model(add_model(tmp_path, "slow", counter()), "scaler", scaler())
    server = serve(tmp_path, "--max-queue", 4)
    session = Session(server)
    a = session.array(size=1, datatype="INT64", overwrite=True)
    a.write(0, ENDLESS)
    call = {"model": "slow", "inputs": {"trips": a[0]}, "store": {"y": a[0]}}
    request = raw_request("/infer", call | {"session": session.id})
    with contextlib.ExitStack() as held:
        held.enter_context(send(server, request))
        eventually(lambda: metric(server, "inferd_running_requests") == 1)
        for count in range(1, 5):
            held.enter_context(send(server, request))
            eventually(lambda count=count: metric(server, "inferd_parked_requests") == count)
        assert pending(server, "slow") == 4
        assert refused(session.infer, **call).code == "queue_full"
        assert server.infer(LARGE, model="scaler")["y"].sum() == 20000
    eventually(lambda: pending(server, "slow") == 0)


def test_a_write_that_waits_for_its_turn_has_limits(serve, engine):
    server = serve(engine.save(counter()), "--threads", 1, "--max-waits", 1, timeout=20)
    session = Session(server)
    a = session.array(size=1, datatype="INT64", overwrite=True)
    a.write(0, 1)
    endless = raw_request("/infer", {"inputs": {"trips": ENDLESS}})
    call = raw_request("/infer", {"session": session.id, "inputs": {"trips": a[0]}})
    with contextlib.ExitStack() as held:
        # The call reads 1 and queues. Having run, it finds the slot changed, and insists.
        with send(server, endless), send(server, endless), send(server, endless):
            eventually(lambda: metric(server, "inferd_running_requests") == 3)
            eventually(lambda: pending(server, "model") == 0)
            insisting = held.enter_context(send(server, call))
            eventually(lambda: pending(server, "model") == 1)
            a.write(0, ENDLESS)
        again = {"index": 0, "value": ENDLESS, "timeout_ms": 20}
        eventually(lambda: server.request("POST", f"{a.path}/write", again).status == 504)
        write = raw_request(f"{a.path}/write", {"index": 0, "value": 7})
        waiting = held.enter_context(send(server, write))
        eventually(lambda: metric(server, "inferd_parked_requests") == 1)
        assert refused(a.write, 0, 8).status == 429
        insisting.close()
        assert read_reply(waiting)[0] == 200
    assert a.read(0) == 7


def long_gather(server, array):
    """Keeps the session busy with writing out six million numbers."""
    array.write(0, randn(100_000))
    connection = send(server, raw_request(f"{array.path}/gather", {"indices": [0] * 60}))
    eventually(lambda: metric(server, "inferd_request_memory_bytes") > 24_000_000)
    return connection


def test_a_busy_session_holds_up_only_its_own_requests(serve, engine):
    server = serve(engine.save(scaler()), "--threads", 1, "--max-connections", 64)
    busy, other = Session(server), Session(server)
    big, unwritten, kept = busy.array("big", 1), busy.array("unwritten", 1), other.array(size=1)
    wait = raw_request(f"{unwritten.path}/read", {"index": 0, "flow_in": 1, "timeout_ms": 1e6})
    with contextlib.ExitStack() as held:
        waits = [held.enter_context(send(server, wait)) for _ in range(8)]
        eventually(lambda: metric(server, "inferd_parked_requests") == 8)
        gather = held.enter_context(long_gather(server, big))
        for connection in waits:
            connection.close()
        eventually(lambda: metric(server, "inferd_http_requests_in_flight") == 2)
        assert refused(unwritten.write, 0, [1], timeout_ms=1).status == 504
        look = f"GET {busy.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        looks = [held.enter_context(send(server, look)) for _ in range(32)]
        eventually(lambda: answered([gather]) or metric(server, "inferd_parked_requests") == 32)
        assert refused(busy.info).code == "queue_full"
        other.infer({"x": [[1, 2]]}, store={"y": kept[0]})
        assert not answered([gather])
        assert [read_reply(connection)[0] for connection in looks] == [200] * 32


def test_a_small_compressed_body_waits_for_no_large_ones(serve, engine):
    server = serve(engine.save(scaler()), "--threads", 1)
    rows = b"[0.123456,0.654321]," * 400_000
    large = gzip.compress(b'{"outputs": [], "inputs": {"x": [' + rows + b"[1, 2]]}}", 1)
    small, coding = gzip.compress(b'{"inputs": {"x": [[1, 2]]}}'), {"Content-Encoding": "gzip"}
    swollen = gzip.compress(b'{"inputs": {"x": [[1, 2]]}}'.ljust(2 << 20))
    assert server.post("/infer", swollen, headers=coding)["outputs"]["y"]["data"] == [2, 4]
    request = raw_request("/infer", large, "Content-Encoding: gzip")
    with contextlib.ExitStack() as held:
        ahead = [held.enter_context(send(server, request)) for _ in range(24)]
        eventually(lambda: metric(server, "inferd_queued_requests") >= 12)
        assert server.request("POST", "/infer", small, coding).status == 200
        assert answered(ahead) < 16


def test_waits_for_a_flow_leave_room_for_the_write_that_ends_them(serve, engine):
    server = serve(engine.save(scaler()), "--max-connections", 50)
    array = Session(server).array(size=1)
    wait = raw_request(f"{array.path}/read", {"index": 0, "flow_in": 1, "timeout_ms": 1e6})
    waits = []
    for count in range(1, 44):
        waits.append(send(server, wait))
        eventually(lambda count=count: metric(server, "inferd_parked_requests") == count)
    for _ in range(7):
        with send(server, wait) as extra:
            status, _, body = read_reply(extra)
        assert (status, "--max-waits" in body["error"]) == (429, True)
    assert server.get("/v2/health/ready") == {"ready": True}
    array.write(0, [7])
    for connection in waits:
        with connection:
            assert read_reply(connection)[2]["value"]["data"] == [7]
    assert refused(array.read, 0, flow_in=2, timeout_ms=1).status == 504


def test_probes_get_through_when_every_connection_waits(serve, engine):
    server = serve(engine.save(counter()), "--max-connections", 6, "--threads", 1)
    endless = raw_request("/infer", {"inputs": {"trips": ENDLESS}})

    def is_full():
        """A scrape has a connection too, so a request beside one may be refused."""
        held.enter_context(send(server, endless))
        text = server.request("GET", "/metrics").text
        return sum(map(int, re.findall(r"(?m)^inferd_(?:running|queued)_requests (.*)", text))) >= 6

    with contextlib.ExitStack() as held:
        eventually(is_full)
        with send(server, endless) as extra:
            status, _, body = read_reply(extra)
        assert (status, "--max-connections" in body["error"]) == (503, True)
        with send(server, b"GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n") as probe:
            assert read_reply(probe)[0] == 200


@contextlib.contextmanager
def logging_to_a_pipe(model):
    """A daemon, and a client of it. Its log has been read as far as "ready"."""
    command = [INFERD, "serve", "--port", "0", "--log-requests", "--log-format", "json", model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            start = ""
            while '"ready"' not in start:
                start += daemon.stderr.readline() or pytest.fail(start)
            port = int(re.search(r"listening on \S+:(\d+)", start)[1])
            with contextlib.closing(Client(port, timeout=30)) as client:
                yield daemon, client
        finally:
            daemon.kill()


def flood_the_log(client):
    """Returns how many requests it took until lines were dropped, and then how many were."""
    for sent in range(1, 100):
        for _ in range(49):
            assert client.request("GET", "/" + "x" * 8000).status == 404
        if dropped := metric(client, "inferd_log_lines_dropped_total"):
            return 50 * sent, dropped
    pytest.fail("no line was dropped")


def test_a_log_that_nobody_reads_stops_nothing(engine):
    with logging_to_a_pipe(engine.save(scaler())) as (daemon, client):
        flood_the_log(client)
        assert client.infer({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(60) == 0


def test_each_line_of_the_log_is_whole_or_counted(engine):
    with logging_to_a_pipe(engine.save(scaler())) as (daemon, client):
        sent, dropped = flood_the_log(client)
        # The scrape's own line came after its count.
        for _ in range(sent - int(dropped) - 1):
            assert json.loads(daemon.stderr.readline())["message"] == "request"
        client.request("GET", "/the-end")
        rest = [json.loads(daemon.stderr.readline())["path"]]
        if rest == ["/metrics"]:
            rest = [json.loads(daemon.stderr.readline())["path"]]
        assert rest == ["/the-end"]


def threads_named(server, name):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == name + "\n"]


def ticks(tasks):
    """Their CPU time."""
    return sum(int(n) for task in tasks for n in (task / "stat").read_text().split()[13:15])


@pytest.mark.no_tsan("minutes of work, one request at a time")
@pytest.mark.parametrize("misspelt", ["output", "input"])
def test_an_io_thread_does_not_search_many_names(serve, engine, misspelt):
    """The measure is the same work for a body that is too large to be read there."""
    g = Graph()
    name = "/model/decoder/layers.{}/self_attn/rotary_emb/Transpose_output_0".format
    if misspelt == "output":
        value = g.input(randn(1), "x")
        for i in range(2000):
            value = g.Neg(value, outputs=name(i))
        body = {"inputs": {"x": [1]}, "outputs": [name(7) + "x"]}
    else:
        value = g.Sum(*(g.input(randn(1), name(i)) for i in range(2000)))
        body = {"inputs": {name(7) + "x": [1]}}
    server = serve(engine.save(g.build(value, annotate=False)))

    def cost(text, tasks):
        before = ticks(tasks)
        for _ in range(10):
            assert f"mean '{name(7)}'" in refused(server.post, "/infer", text).message
        return ticks(tasks) - before

    text = json.dumps(body).encode()
    whole_search = cost(text.ljust(20000), [Path(f"/proc/{server.process.pid}")])
    assert cost(text, eventually(lambda: threads_named(server, "inferd-io"))) < whole_search / 3


def test_connections_are_spread_over_the_io_threads(serve, engine):
    server = serve(engine.save(scaler()), "--io-threads", 3)
    assert metric(server, "inferd_io_threads") == 3
    # The first may answer before it has its name, or the others have started.
    eventually(lambda: len(threads_named(server, "inferd-io")) == 3)
    with contextlib.ExitStack() as held:
        for _ in range(8):
            connection = held.enter_context(send(server))
            connection.sendall(raw_request("/infer", {"inputs": {"x": [[1, 2]]}}))
            assert read_reply(connection)[0] == 200
        # Each thread's connections are in two epoll sets of their own, and one also has the port.
        process = Path(f"/proc/{server.process.pid}")
        counts = []
        for info in (process / "fdinfo").iterdir():
            watched = re.findall(r"^tfd:\s+(\d+)", info.read_text(), re.MULTILINE)
            counts.append(sum("socket" in os.readlink(process / "fd" / fd) for fd in watched))
        assert sorted(counts)[-6:] == [3, 3, 3, 3, 3, 4]
