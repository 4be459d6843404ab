"""Sessions in their hundreds of thousands, which takes minutes."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import assert_same, randn
from support.sessions import Cell, Session, backward_at_once

COUNT = 100_000
FLAT_KIB = 1024


@pytest.fixture
def cell():
    return Cell()


@pytest.fixture
def server(engine, serve, cell):
    return serve(engine.save(cell.step()))


def assert_flat(server, action):
    """The first tenth of the turns is for warming up."""
    for turn in range(COUNT):
        if turn == COUNT // 10:
            warm = server.status("VmRSS")
        action(turn)
    grown = server.status("VmRSS") - warm
    print(f"\nresident memory went from {warm} KiB to {warm + grown} KiB")
    assert grown < FLAT_KIB


def test_200_sessions_with_4_sources_each_go_backward_at_once(server):
    with ThreadPoolExecutor(200) as pool:
        backward_at_once(server, pool, session_count=200, source_count=4)


def test_memory_is_flat_over_a_stream_through_an_overwrite_array(server, cell):
    session, x = Session(server), randn(1, 6)
    h = session.array("h", 1, overwrite=True, element_shape=[1, 6])
    call = {"session": session.id, "inputs": {"x": x.tolist(), "h": h[0]}}
    body = json.dumps(call | {"store": {"h_next": h[0]}})
    assert_flat(server, lambda _: server.request("POST", "/infer", body).checked())
    assert h.info()["flow_out"] == COUNT
    want, weights = np.zeros_like(x), cell.weights
    for _ in range(COUNT):
        want = np.tanh(x @ weights["w"] + want @ weights["r"] + weights["b"])
    assert_same(h.read(0), want)


def test_memory_is_flat_over_sessions_created_and_dropped(server):
    x = randn(1, 6).tolist()

    def live_and_die(turn):
        session = Session(server)
        h = session.array("h", 2, element_shape=[1, 6])
        if turn % 10 == 0:
            session.infer({"x": x, "h": h[0]}, store={"h_next": h[1]}, record=True)
            session.backward(seeds=[h[1] | {"value": x}])
        if turn % 100 == 0:
            Session(server, ttl_s=0.01)
        session.delete()

    assert_flat(server, live_and_die)
