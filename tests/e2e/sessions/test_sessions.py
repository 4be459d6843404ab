"""Sessions: their lives and limits, inference on slots, and going backward."""

import contextlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import ApiError, Graph, assert_same, randn
from support.serving import (
    ENDLESS,
    counter,
    eventually,
    identity,
    metric,
    raw_request,
    read_reply,
    send,
)
from support.sessions import (
    Cell,
    Session,
    backward_at_once,
    raises_status,
    record_stream,
    seeds_for,
)


@pytest.fixture
def cell():
    return Cell()


@pytest.fixture
def start(engine, serve, cell):
    return lambda *flags: serve(engine.save(cell.step()), *flags)


def test_sessions_are_private_and_end_when_deleted(start):
    server = start()
    one, other = Session(server), Session(server)
    assert re.fullmatch(r"[\w-]{22,}", one.id) and one.id != other.id
    one.array(size=1).write(0, [1, 2])
    assert other.info()["arrays"] == []
    assert metric(server, "inferd_session_bytes") == one.info()["bytes"] > 0
    assert one.delete() == {}
    with raises_status(404):
        one.info()
    assert (metric(server, "inferd_sessions"), metric(server, "inferd_session_bytes")) == (1, 0)


def test_a_client_may_propose_the_id(start):
    server, header = start(), {"Inferd-Session": "k" * 22}
    assert server.post("/sessions", headers=header)["session"] == "k" * 22
    with raises_status(409):
        server.post("/sessions", headers=header)
    for bad in ("k" * 21, "k" * 65, "k/" * 11):
        with raises_status(400):
            server.post("/sessions", headers={"Inferd-Session": bad})


def test_an_idle_session_expires_and_a_waiting_one_does_not(start):
    server = start("--max-sessions", 2)
    busy = Session(server, ttl_s=0.5)
    array = busy.array(size=1)
    idle = Session(server, ttl_s=0.5)
    with raises_status(429):
        Session(server)
    with raises_status(504):
        array.read(0, flow_in=1, timeout_ms=700)
    assert busy.info()["ttl_s"] == 0.5
    with raises_status(404):
        idle.info()
    Session(server)
    assert metric(server, "inferd_sessions_expired_total") == 1


def test_past_a_limit_nothing_changes(start):
    limits = {"array-slots": 50, "arrays": 3, "tape-calls": 1, "session-memory": 40000}
    limits["sessions-memory"] = 60000
    server = start(*(word for name, value in limits.items() for word in (f"--max-{name}", value)))
    session, big = Session(server), np.zeros(8000, np.float32)
    a, b, _ = (session.array(name, dynamic_size=True) for name in "abc")
    a.write(0, big)
    call = {"x": randn(1, 6), "h": randn(1, 6)}
    session.infer(call, record=True)
    before = session.info()
    for action, cause in [
        (lambda: a.write(2_000_000_000, 1), "50 slots"),
        (lambda: a.post("scatter", indices=[1, 2**63 - 1], value=[1, 2]), "50 slots"),
        (lambda: a.write(1, big), "one session"),
        (lambda: session.array("d"), "3 arrays"),
        (a.grad, "3 arrays"),
        (lambda: session.infer(call, store={"y": b[0]}, record=True), "1 recorded"),
        (lambda: Session(server).array(size=1).write(0, big), "all sessions"),
        (lambda: Session(server).array(size=51), "50 slots"),
    ]:
        with raises_status(429, match=cause):
            action()
        assert session.info() == before
    a.close()
    b.write(0, big)


def test_slots_are_inputs_and_outputs(start):
    server = start()
    session, inputs = Session(server), {"x": randn(1, 6), "h": randn(1, 6)}
    want = server.infer(inputs)
    h = session.array("h", 3)
    h.write(0, inputs["h"])
    slotted = inputs | {"h": h[0]}
    assert list(session.infer(slotted, store={"h_next": h[1]})) == ["y"]
    assert list(session.infer(slotted, store={"h_next": h[2]}, outputs=["h_next"])) == ["h_next"]
    assert_same(h.gather([1, 2]), np.stack([want["h_next"]] * 2), 0, 0)
    assert session.info()["calls"] == 0
    with raises_status(400):
        server.infer(slotted)


def test_a_debug_run_reads_stores_and_records_once(start):
    server = start()
    session, inputs = Session(server), {"x": randn(1, 6), "h": randn(1, 6)}
    h = session.array("h", 2, clear_after_read=True)
    h.write(0, inputs["h"])
    body = {"inputs": inputs | {"h": h[0]}, "store": {"h_next": h[1]}, "record": True}
    reply = server.post("/graph/debug", body | {"session": session.id})
    assert list(reply["outputs"]) == ["y"] and reply["layers"]
    assert_same(h.read(1), server.infer(inputs)["h_next"], 0, 0)
    assert session.info()["calls"] == 1
    with raises_status(409):
        h.read(0)


def test_a_failed_call_reads_stores_and_records_nothing(start):
    session = Session(start())
    h = session.array("h", 2, clear_after_read=True)
    y, endless = session.array("y", 1, element_shape=[5]), session.array("o", 1, overwrite=True)
    h.write(0, randn(1, 6))
    inputs, before = {"x": randn(1, 6), "h": h[0]}, session.info()
    with raises_status(400, "shape_mismatch"):
        session.infer(inputs, store={"h_next": h[1], "y": y[0]}, record=True)
    with raises_status(409, "not_differentiable"):
        session.infer(inputs, store={"h_next": endless[0]}, record=True)
    with raises_status(400):
        session.infer(inputs | {"x": randn(1, 5)}, store={"h_next": h[1]})
    assert session.info() == before
    session.infer(inputs, store={"h_next": h[1]})
    with raises_status(409, "cleared"):
        h.read(0)


def test_calls_sent_at_once_run_in_the_order_of_their_flows(start):
    server = start()
    xs, h0 = randn(8, 1, 6), randn(1, 6)
    _, want, _ = record_stream(Session(server), xs, h0)
    session = Session(server)
    h = session.array("h", dynamic_size=True)

    def step(t):
        session.infer({"x": xs[t], "h": h[t] | {"flow_in": t + 1}}, store={"h_next": h[t + 1]})

    with ThreadPoolExecutor(8) as pool:
        steps = pool.map(step, reversed(range(8)))
        h.write(0, h0)
        list(steps)
    assert_same(h.read(8), want.read(8), 0, 0)


def runs(server):
    """Of a model whose shapes are all known, each of which looks up one plan."""
    return sum(metric(server, f"inferd_plan_cache_{found}_total") for found in ("hits", "misses"))


@pytest.mark.parametrize("slots", [1, 2])
def test_concurrent_calls_on_the_same_slots_run_once_each(engine, slots):
    g = Graph()
    case = g.build(g.Add(g.input(randn(20000), "n"), 1.0, outputs="next"))
    with engine.serve(case) as server, contextlib.ExitStack() as connections:
        session = Session(server)
        n = session.array("n", 2, overwrite=True, element_shape=[20000])
        before = runs(server)
        links = [connections.enter_context(send(server)) for _ in range(200)]
        for number, link in enumerate(links):
            read, written = n[number % slots], n[(number + 1) % slots]
            body = {"session": session.id, "inputs": {"n": read}, "store": {"next": written}}
            link.sendall(raw_request("/infer", body))
        assert [read_reply(link)[0] for link in links] == [200] * 200
        assert runs(server) - before == 200
        assert slots > 1 or set(n.read(0)) == {200}


@pytest.mark.parametrize("writer", ["write", "scatter", "call"])
def test_a_slow_call_ends_while_another_client_keeps_writing_its_slot(engine, serve, writer):
    fast = engine.save(identity(np.int64, ()))
    server = serve(f"slow={engine.save(counter())}", f"fast={fast}", timeout=60)
    session = Session(server)
    a = session.array(size=2, datatype="INT64", overwrite=True)
    trips = 100_000
    write = {
        "write": lambda value: a.write(0, value),
        "scatter": lambda value: a.post("scatter", indices=[0], value=[value]),
        "call": lambda value: session.infer({"x": value}, model="fast", store={"y": a[0]}),
    }[writer]
    write(trips)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(session.infer, {"trips": a[0]}, model="slow", store={"y": a[1]})
        while not call.done():
            write(trips := trips + 1)
        call.result()
    assert 100_000 <= a.read(1) <= trips


def test_a_call_that_is_running_holds_up_no_write(engine, serve):
    server = serve(engine.save(counter()))
    session = Session(server)
    a = session.array(size=1, datatype="INT64", overwrite=True)
    a.write(0, ENDLESS)
    body = {"session": session.id, "inputs": {"trips": a[0]}, "store": {"y": a[0]}}
    with send(server, raw_request("/infer", body)) as first:
        eventually(lambda: metric(server, "inferd_running_requests") == 1)
        with send(server, raw_request("/infer", body)) as second:
            eventually(lambda: metric(server, "inferd_parked_requests") == 1)
            a.write(0, 5)
            first.close()
            assert read_reply(second)[0] == 200
    assert a.read(0) == 5


def test_fifty_recorded_calls_give_the_gradients_of_the_unrolled_network(engine, serve, cell):
    steps, weights = 50, list(cell.weights)
    unrolled = cell.unrolled(steps)
    server = serve(f"cell={engine.save(cell.step())}", f"unrolled={engine.save(unrolled)}")
    dy = randn(steps, 1, 2)
    seeds = {f"y{t}": dy[t] for t in range(steps)}
    wrt = [*unrolled.inputs, *weights]
    want = server.gradients(unrolled.inputs, seeds, model="unrolled", wrt=wrt)

    session = Session(server)
    xs = np.stack([unrolled.inputs[f"x{t}"] for t in range(steps)])
    x, h, y = record_stream(session, xs, unrolled.inputs["h"], model="cell")
    reply = session.backward(seeds=seeds_for(y, dy), wrt={"cell": weights})
    assert (reply["source"], reply["calls"]) == ("gradients", steps)
    got = reply["gradients"]["cell"] | {"h": h.at("gradients").read(0)}
    got |= {f"x{t}": dx for t, dx in enumerate(x.at("gradients").gather(range(steps)))}
    for name in wrt:
        assert_same(got[name], want[name], what=name)
    assert not any(array["dynamic_size"] for array in session.info()["arrays"])


def linear(weight, function="Identity"):
    g = Graph()
    product = g.MatMul(g.input(randn(1, len(weight)), "in"), g.const(weight, "w"))
    return g.build(g.node(function, product, outputs="out"))


def test_a_chain_of_two_models(engine, serve):
    x, w1, w2, dy = randn(1, 4), randn(4, 3), randn(3, 2), randn(1, 2)
    server = serve(f"one={engine.save(linear(w1, 'Tanh'))}", f"two={engine.save(linear(w2))}")
    session = Session(server)
    a = session.array(size=3, clear_after_read=True)
    a.write(0, x)
    for i, model in enumerate(["one", "two"]):
        session.infer({"in": a[i]}, model=model, store={"out": a[i + 1]}, record=True)
    a.grad("g").write(2, dy / 4)
    seeds = [a[2] | {"value": dy * 3 / 4}]
    got = session.backward(source="g", seeds=seeds, wrt={"one": ["w"], "two": ["w"]})["gradients"]
    middle = np.tanh(x @ w1)
    inner = dy @ w2.T * (1 - middle**2)
    assert_same(got["two"]["w"], middle.T @ dy)
    assert_same(got["one"]["w"], x.T @ inner)
    assert_same(a.at("g").read(0), inner @ w1.T)
    assert_same(a.at("g").read(1), dy @ w2.T)


def test_the_tape_holds_its_inputs_and_its_model_version(serve, tmp_path):
    weights = {"1": randn(2, 2), "2": randn(2, 2)}
    for version, weight in weights.items():
        linear(weight).save(tmp_path / "m" / version / "model.onnx")
    (tmp_path / "m/config.pbtxt").write_text("version_policy: { all: {} }")
    server = serve(tmp_path, "--model-control")
    session, dy = Session(server), randn(1, 2)
    a = session.array(size=3)
    a.write(0, randn(1, 2))
    for i, version in enumerate(weights):
        session.infer({"in": a[i]}, version=version, store={"out": a[i + 1]}, record=True)
    server.request("POST", "/v2/repository/models/m/unload").checked()
    seeds = [a[2] | {"value": dy}]
    with raises_status(409, match="two versions"):
        session.backward(seeds=seeds, wrt={"m": ["w"]})
    assert session.backward(seeds=seeds)["source"] == "gradients"
    assert_same(a.at("gradients").read(0), dy @ weights["2"].T @ weights["1"].T)


def test_a_source_goes_backward_once(start):
    server = start()
    session = Session(server)
    x, h, y = record_stream(session, randn(2, 1, 6), randn(1, 6))
    seeds = seeds_for(y, randn(2, 1, 2))
    x.grad("gradients_1")
    assert [session.backward(seeds=seeds)["source"] for _ in "ab"] == ["gradients", "gradients_2"]
    first = x.at("gradients").read(0)
    with raises_status(409, "source_used"):
        session.backward(source="gradients", seeds=seeds)
    server.delete(f"{session.path}/sources/gradients")
    assert sorted(session.info()["sources"]) == ["gradients_1", "gradients_2"]
    with raises_status(404):
        server.delete(f"{session.path}/sources/gradients")
    session.backward(source="gradients", seeds=seeds)
    assert_same(x.at("gradients").read(0), first, 0, 0)

    h.close()
    assert session.backward(source="cut", seeds=seeds[1:])["calls"] == 2
    assert x.at("cut").read(1).any() and not x.at("cut").read(0).any()
    server.delete(f"{session.path}/tape")
    reply = session.backward(wrt={"model": ["b"]})
    assert reply["calls"] == 0 and reply["gradients"]["model"]["b"].tolist() == [0] * 6


def test_a_failed_backward_pass_changes_nothing(engine, serve):
    g = Graph()
    steps = g.QuantizeLinear(g.input(randn(2), "in"), 0.1, name="rounds")
    server = serve(engine.save(g.build(g.DequantizeLinear(steps, 0.1, outputs="out"))))
    session = Session(server)
    a = session.array(dynamic_size=True)
    a.write(0, [1, 2])
    session.infer({"in": a[0]}, store={"out": a[1]}, record=True)
    before = session.info()
    for status, cause, body in [
        (400, "rounds", {"seeds": [a[1] | {"value": [1, 1]}]}),
        (400, "shape", {"seeds": [a[1] | {"value": [1]}]}),
        (400, "range", {"seeds": [a[2] | {"value": [1, 1]}]}),
        (400, "not a float weight", {"wrt": {"model": ["in"]}}),
        (404, "other", {"wrt": {"other": ["w"]}}),
    ]:
        with raises_status(status, match=cause):
            session.backward(**body)
        assert session.info() == before


def test_sessions_and_sources_at_once_give_what_each_gives_alone(start):
    with ThreadPoolExecutor(12) as pool:
        backward_at_once(start(), pool, session_count=8, source_count=3)


def test_deleting_a_session_under_its_requests_frees_everything(start):
    server = start()

    def work(session, y):
        with pytest.raises(ApiError) as ended:
            while True:
                source = session.backward(seeds=seeds_for(y, np.ones((10, 1, 2), "f")))["source"]
                server.delete(f"{session.path}/sources/{source}")
        return ended.value.status

    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            session = Session(server)
            *_, y = record_stream(session, randn(10, 1, 6), randn(1, 6))
            workers = [pool.submit(work, session, y) for _ in range(4)]
            time.sleep(0.02)
            session.delete()
            assert {worker.result() for worker in workers} == {404}
    deadline = time.monotonic() + 10
    while metric(server, "inferd_session_bytes") and time.monotonic() < deadline:
        time.sleep(0.01)
    assert metric(server, "inferd_session_bytes") == 0


@pytest.mark.parametrize("feature", ["sessions", "gradients"])
def test_switched_off(start, feature):
    server = start("--disable", feature)
    with raises_status(403):
        Session(server).backward()
