"""Replies that are sent as they are made, through a route that only the tests' daemon has."""

import contextlib
import http.client
import signal

import pytest

import support.server
from support.serving import ENDLESS, eventually, metric, scaler, send


@pytest.fixture
def server(serve, engine, monkeypatch):
    monkeypatch.setattr(support.server, "INFERD", f"{support.server.INFERD}-faulty")
    return serve(engine.save(scaler()), "--log-requests")


@pytest.fixture
def link(server):
    with contextlib.closing(http.client.HTTPConnection(server.host, server.port, 60)) as link:
        yield link


def get(link, query):
    link.request("GET", f"/count?{query}")
    return link.getresponse()


def lines(count):
    return "".join(f"{number}\n" for number in range(count)).encode()


def is_idle(server):
    in_flight = metric(server, "inferd_http_requests_in_flight")
    return (in_flight, metric(server, "inferd_request_memory_bytes")) == (1, 0)


def test_every_piece_arrives_in_order_and_the_connection_goes_on(server, link):
    for count in (0, 1, 200_000, 3):
        reply = get(link, f"to={count}")
        assert (reply.status, reply.read()) == (200, lines(count))
        assert reply.chunked == (count > 0)
    eventually(lambda: f"bytes={len(lines(200_000))}" in server.log)


def test_a_piece_is_sent_before_the_job_ends(server, link):
    with get(link, "to=9&pause_at=2") as reply:
        assert reply.read(4) == lines(2)
        eventually(lambda: metric(server, "inferd_parked_requests") == 1)
    link.close()
    eventually(lambda: is_idle(server))


def test_a_slow_reader_parks_its_job_and_leaving_ends_it(server):
    with send(server, f"GET /count?to={ENDLESS} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()):
        eventually(lambda: metric(server, "inferd_parked_requests") == 1)
        assert server.infer({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]
    eventually(lambda: is_idle(server))


def test_a_failure_is_an_error_before_the_first_piece_and_breaks_the_stream_after(server, link):
    with get(link, "to=9&fail_at=0") as reply:
        assert (reply.status, b"failing as asked" in reply.read()) == (400, True)
    with get(link, "to=9&fail_at=5") as reply, pytest.raises(http.client.IncompleteRead) as cut:
        reply.read()
    assert cut.value.partial == lines(5)


def test_draining_lets_a_stream_finish(server, link):
    with get(link, "to=1000000") as reply:
        server.process.send_signal(signal.SIGTERM)
        assert reply.read() == lines(1_000_000)
    assert server.process.wait(60) == 0
