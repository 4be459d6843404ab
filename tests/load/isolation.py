"""What a small request waits while other models are busy, and how start-up grows with models."""

import contextlib
import time

import numpy as np

from support import Graph, Server, randn
from support.serving import (
    ENDLESS,
    add_model,
    counter,
    eventually,
    metric,
    raw_request,
    scaler,
    send,
)
from support.sessions import Session

SLOW_MODELS, REQUESTS_EACH, PASSES = 30, 3, 9


def _probe(server, count):
    """Milliseconds in the queue and on the round trip, of requests that need a worker."""
    x = np.ones((20000, 2), np.float32)
    waits, trips = [], []
    waited_us = metric(server, "nv_inference_queue_duration_us", model="small")
    for _ in range(count):
        started = time.perf_counter()
        server.infer_v2("small", {"x": x})
        trips.append((time.perf_counter() - started) * 1e3)
        total_us = metric(server, "nv_inference_queue_duration_us", model="small")
        waits.append((total_us - waited_us) / 1e3)
        waited_us = total_us
        time.sleep(0.02)
    return {"wait": waits, "trip": trips}


def beside_endless_models(folder, count):
    for number in range(SLOW_MODELS):
        add_model(folder, f"slow{number}", counter())
    with Server(add_model(folder, "small", scaler())) as server, contextlib.ExitStack() as held:
        for number in range(SLOW_MODELS * REQUESTS_EACH):
            body = {"model": f"slow{number % SLOW_MODELS}", "inputs": {"trips": ENDLESS}}
            held.enter_context(send(server, raw_request("/infer", body)))
        eventually(lambda: metric(server, "inferd_running_requests") >= SLOW_MODELS)
        return _probe(server, count)


def _deep_model():
    g = Graph()
    value, weight = g.input(randn(512, 512), "x"), g.const(randn(512, 512) / np.float32(23), "w")
    for _ in range(100):
        value = g.Tanh(g.MatMul(value, weight))
    return g.build(g.Identity(value, outputs="y"))


def beside_backward_passes(folder, count):
    add_model(add_model(folder, "deep", _deep_model()), "small", scaler())
    with Server(folder) as server, contextlib.ExitStack() as held:
        session = Session(server)
        states = session.array(size=21)
        states.write(0, randn(512, 512))
        for t in range(20):
            session.infer({"x": states[t]}, model="deep", store={"y": states[t + 1]}, record=True)
        for number in range(PASSES):
            body = {"source": f"s{number}", "seeds": [states[20] | {"value": states[0]}]}
            held.enter_context(send(server, raw_request(f"{session.path}/backward", body)))
        result = _probe(server, count)
        assert metric(server, "inferd_http_requests_in_flight") == PASSES + 1, "they ended too soon"
        return result


def seconds_to_start(folder, count):
    model = scaler().model.SerializeToString()
    for number in range(count):
        (folder / f"m{number}.onnx").write_bytes(model)
    started = time.perf_counter()
    with Server(folder):
        return time.perf_counter() - started
