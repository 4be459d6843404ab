"""Fails each of the daemon's allocations in turn. Under ASan a leak fails the daemon's exit."""

import base64
import contextlib
import gzip
import itertools
import os
import socket
import struct

import numpy as np
import pytest

from support import (
    INFERD,
    ApiError,
    Graph,
    Server,
    assert_same,
    randn,
    served_tasks,
    server,
    text_models,
)
from support.grpc_client import SERVICE, infer_request
from support.learning import ADAMW, Network
from support.raw_grpc import REFUSED_STREAM, Link, message
from support.serving import eventually, metric, scaler
from support.sessions import Session
from support.triton_models import add_accumulator, add_chain, add_ensemble, step

pytestmark = pytest.mark.no_tsan("minutes of work, one request at a time")


class Faulty:
    def __init__(self, daemon, switch):
        self.daemon, self._switch = daemon, switch

    def fail_after(self, count):
        self._switch.send(struct.pack("l", count))
        return struct.unpack("l", self._switch.recv(8))[0]

    def load(self):
        self.daemon.request("POST", "/v2/repository/models/model/load").checked()

    def each_failure(self, act, check, prepare=lambda: None):
        """Whichever allocation of act(prepare()) fails, it says so, and trying again works."""
        refusals = 0
        for count in itertools.count():
            state = prepare()
            self.fail_after(count)
            try:
                result, error = act(state), None
            except ApiError as refusal:
                error = refusal
            failed = self.fail_after(-1) < 0
            if error:
                assert failed and "memory" in error.message, f"allocation {count}: {error}"
                refusals += 1
                result = act(state)
            check(result)
            if not failed:
                assert refusals >= 5
                return


@pytest.fixture
def faulty(engine, monkeypatch):
    monkeypatch.setattr(server, "INFERD", f"{INFERD}-faulty")
    name = f"inferd-test-{os.getpid()}"
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(f"\0{name}")
        listener.listen()

        def start(case=None, folder=None, repository=None):
            source = repository or (f"model={folder}" if folder else engine.save(case))
            flags = source, "--model-control", "--grpc-port", 0
            daemon = stack.enter_context(Server(*flags, env={"ALLOCATION_SWITCH": name}))
            return Faulty(daemon, stack.enter_context(listener.accept()[0]))

        yield start


def network():
    """Packed and dropped weights, a fused group, a loop, and a shape that depends on data."""
    g = Graph()
    x = g.input(randn(2, 3, 6, 6), "x", shape=["n", 3, 6, 6])
    features = g.Flatten(g.Relu(g.Conv(x, randn(8, 3, 3, 3), randn(8))))
    hidden = g.MatMul(features, g.const(randn(128, 160) / 50, "w"))
    body = Graph(parent=g)
    _, going = body.input(np.int64(0)), body.input(np.bool_(True))
    step = body.Tanh(body.Add(body.input(randn(2, 160), shape=["n", 160]), hidden))
    looped = g.Loop(2, None, hidden, body=body.graph(body.Identity(going), step))
    y = g.Compress(
        looped, g.Greater(g.ReduceMax(hidden, [0], keepdims=0), 0.0), axis=1, outputs="y"
    )
    return g.build(y)


def same_as(expected):
    def check(got):
        for name, want in expected.items():
            assert_same(got[name], want, 0, 0, name)

    return check


def test_loading(faulty):
    case = network()
    f = faulty(case)
    check = same_as(f.daemon.infer(case.inputs))
    f.each_failure(lambda _: f.load(), lambda _: check(f.daemon.infer(case.inputs)))


@pytest.mark.parametrize("route", ["infer", "v2", "gradients", "debug", "graph"])
def test_requests(faulty, route):
    case = network()
    f = faulty(case)
    daemon, inputs = f.daemon, case.inputs
    request = {
        "infer": lambda: daemon.infer(inputs, outputs=["y", "w"]),
        "v2": lambda: daemon.infer_v2("model", inputs),
        "gradients": lambda: daemon.gradients(inputs, {"y": {"index": 0}}, wrt=["x", "w"]),
        "debug": lambda: {
            "layers": np.array(len(daemon.post("/graph/debug", {"inputs": inputs})["layers"]))
        },
        "graph": lambda: {
            "total": np.array(daemon.get("/graph/nodes", stage="optimized")["total"])
        },
    }[route]
    # A fresh load each time, or what the last try cached would hide allocations.
    f.each_failure(lambda _: request(), same_as(request()), prepare=f.load)


@pytest.mark.parametrize("method", ["ModelInfer", "ModelStreamInfer"])
def test_grpc(faulty, method):
    """Where HTTP/2 itself has no memory, the stream is refused or the connection is closed."""
    f = faulty(scaler())
    request = infer_request("model", {"x": randn(1, 2)}).SerializeToString()
    payload = message(gzip.compress(request), 1)
    if method == "ModelStreamInfer":
        payload += message(request) + message(b"", 2)

    def call():
        with Link(f.daemon) as link:
            return link.call(SERVICE + method, payload, {"grpc-encoding": "gzip"})

    def is_alone():
        return metric(f.daemon, "inferd_grpc_connections") == 0

    expected, outcomes = call(), set()
    for count in itertools.count():
        eventually(is_alone)
        f.fail_after(count)
        try:
            answer = call()
        except ConnectionError:
            answer = None
        if f.fail_after(-1) >= 0:
            break
        if not answer or answer.reset == REFUSED_STREAM:
            outcomes.add("refused" if answer else "closed")
        elif (answer.status, answer.messages) != (expected.status, expected.messages):
            said = answer.text.encode() + answer.body
            assert b"memory" in said or "flag 2" in answer.text, f"allocation {count}: {answer}"
            outcomes.add("told")
    assert (answer.messages, outcomes) == (expected.messages, {"closed", "refused", "told"})
    eventually(lambda: metric(f.daemon, "inferd_request_memory_bytes") == 0)


def test_recording_and_going_backward(faulty):
    g = Graph()
    product = g.MatMul(g.input(randn(1, 100), "h"), g.const(randn(100, 100) / 10, "w"))
    case = g.build(g.Tanh(product, outputs="next"))
    f = faulty(case)
    sessions = []

    def advance(session, index):
        store = {"next": {"array": "h", "index": index + 1}}
        session.infer({"h": {"array": "h", "index": index}}, store=store, record=True)
        return session

    def after_steps(count):
        f.load()
        while sessions:
            f.daemon.delete(sessions.pop().path)
        sessions.append(Session(f.daemon))
        sessions[0].array("h", 3).write(0, case.inputs["h"])
        for index in range(count):
            advance(sessions[0], index)
        return sessions[0]

    def backward(session):
        seed = {"array": "h", "index": 2, "value": np.ones((1, 100), np.float32)}
        return session.backward(source="s", seeds=[seed], wrt={"model": ["w"]})["gradients"][
            "model"
        ]

    check = same_as(backward(after_steps(2)))
    f.each_failure(lambda s: advance(s, 1), lambda s: check(backward(s)), lambda: after_steps(1))
    f.each_failure(backward, check, lambda: after_steps(2))


def test_training(faulty):
    f = faulty(Network(70, 70).case())
    x, sessions = {"x": randn(3, 70)}, []
    body = {"inputs": x, "loss": {"cross_entropy": "logits", "labels": [0, 1, 2]}, "batch_size": 2}

    def started():
        f.load()
        while sessions:
            f.daemon.delete(sessions.pop().path)
        sessions.append(Session(f.daemon))
        sessions[0].train(weights="head.*", lora={"match": "first"}, optimizer=ADAMW, steps=0)
        return sessions[0]

    def train(session):
        session.train(**body, steps=2)
        return session

    def upload(session):
        session.upload(file)
        return session

    def check(session):
        assert session.download() == file

    file = train(started()).download()
    f.each_failure(train, check, started)
    f.each_failure(upload, check, started)


def test_an_ensemble_with_a_sequence_in_it(faulty, tmp_path):
    root = add_accumulator(add_chain(tmp_path))
    first = step("chain", {"IN": "IN"}, {"OUT": "a"})
    add_ensemble(root, "model", first, step("accumulator", {"x": "a"}, {"y": "OUT"}))
    f, x = faulty(repository=root), np.float32([[1, 2]])

    def start(_=None):
        return f.daemon.infer_v2("model", {"IN": x}, sequence_id=1, sequence_start=True)

    check = same_as({"OUT": x * 6})
    f.each_failure(start, check)
    f.each_failure(lambda _: f.load(), lambda _: check(start()))


def stump_beside_a_line():
    g = Graph()
    x = g.input(randn(1, 2), "x", shape=["n", 2])
    tree = g.TreeEnsembleRegressor(
        x,
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[1, 0, 0],
        nodes_values=[0.5, 0.0, 0.0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[1.0, 3.0],
    )
    return g.build(g.Add(tree, g.MatMul(x, randn(2, 1), outputs="line")))


@pytest.mark.parametrize("items", ["text", "images", "rows"])
def test_explaining(faulty, tmp_path, items):
    if items == "text":
        f = faulty(folder=text_models.classifier(tmp_path / "m"))
        bodies = [{"text": "a cat", "steps": 2}]
    elif items == "images":
        f = faulty(folder=served_tasks.colour_classifier(tmp_path / "m"))
        file = base64.b64encode(served_tasks.picture((9, 99, 199))).decode()
        bodies = [{"images": file, "overlay": True}]
    else:
        f = faulty(stump_beside_a_line())
        rows = {"rows": [[1, 2]], "background": "0,0.25\n3,1\n", "steps": 2}
        bodies = [rows, rows | {"value": "line"}]

    def explain(_=None):
        return [f.daemon.post("/explain", body) for body in bodies]

    def check(replies):
        assert replies == expected

    expected = explain()
    f.each_failure(explain, check)  # With its plans made: test_requests fails the making of those.
