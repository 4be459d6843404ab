"""One model, client or reader of the log cannot hold up the others."""

import contextlib
import json
import os
import re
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

    def pending():
        return metric(server, "nv_inference_pending_request_count", model="doubler")

    endless = raw_request("/infer", {"model": "doubler", "inputs": {"trips": ENDLESS, "x": [0]}})
    with send(server, endless), send(server, endless), send(server, endless):
        eventually(lambda: (metric(server, "inferd_running_requests"), pending()) == (3, 0))
        assert refused(session.backward, source="late", seeds=seeds, timeout_ms=20).status == 504
        passes = [go_back(f"s{number}") for number in range(9)]
        eventually(lambda: pending() == 9)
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


def test_connections_are_spread_over_the_io_threads(serve, engine):
    server = serve(engine.save(scaler()), "--io-threads", 3)
    assert metric(server, "inferd_io_threads") == len(threads_named(server, "inferd-io")) == 3
    with contextlib.ExitStack() as held:
        for _ in range(8):
            connection = held.enter_context(send(server))
            connection.sendall(raw_request("/infer", {"inputs": {"x": [[1, 2]]}}))
            assert read_reply(connection)[0] == 200
        # Each thread's connections are in an epoll set of their own.
        process = Path(f"/proc/{server.process.pid}")
        counts = []
        for info in (process / "fdinfo").iterdir():
            watched = re.findall(r"^tfd:\s+(\d+)", info.read_text(), re.MULTILINE)
            counts.append(sum("socket" in os.readlink(process / "fd" / fd) for fd in watched))
        assert sorted(counts)[-3:] == [3, 3, 3]
