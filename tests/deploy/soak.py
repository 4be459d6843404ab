"""Mixed load, under which every answer must be right. With small requests memory and descriptors
must stay flat. With more than --max-memory can hold, resident memory must stay within it."""

import argparse
import collections
import json
import os
import socket
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from support import ROOT, ApiError, Client, Graph, Server, assert_same, decode, randn
from support.memory import ALLOWANCE, MIB, half_layers, spreader
from support.oracles import OnnxRuntime
from support.serving import metric, scaler
from support.sessions import Session
from support.tensors import encode

CLIENTS, SAMPLES = 4, 1200
WIDTH, HEADS = 32, 4
ALLOWED_GROWTH = 1.05
# Until it expires, a session holds the model version that it recorded on, with its plans. That
# memory follows the machine's speed, so it has to be small beside the allowed growth.
SESSION_TTL_S = 2
WEIGHT = randn(WIDTH, WIDTH) / 6
EXAMPLE = ROOT / "examples" / "digits"
HEAVY_CLIENTS, LIMIT = 6, 128 * MIB
LAYERS, LAYER_WIDTH = 8, 1024


def convolutional():
    g = Graph()
    x = g.input(randn(1, 3, 8, 8), "x", ["batch", 3, "height", "width"])
    x = g.Relu(g.Conv(x, randn(WIDTH, 3, 3, 3) / 5, randn(WIDTH), pads=[1] * 4))
    x = g.Add(x, g.Relu(g.Conv(x, randn(WIDTH, WIDTH, 3, 3) / 17, pads=[1] * 4)))
    x = g.Conv(x, randn(WIDTH, 1, 3, 3) / 3, group=WIDTH, strides=[2, 2], pads=[1] * 4)
    return g.build(g.Flatten(g.GlobalAveragePool(x), outputs="y"))


def attention():
    g = Graph()
    x = g.input(randn(1, 4, WIDTH), "x", ["batch", "length", WIDTH])

    def heads(*order):
        projected = g.MatMul(x, randn(WIDTH, WIDTH) / 6)
        return g.Transpose(g.Reshape(projected, [0, 0, HEADS, -1]), perm=order)

    scores = g.Softmax(g.Mul(g.MatMul(heads(0, 2, 1, 3), heads(0, 2, 3, 1)), 0.35))
    mixed = g.Transpose(g.MatMul(scores, heads(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    summed = g.Add(x, g.Reshape(mixed, g.Shape(x)))
    return g.build(g.LayerNormalization(summed, randn(WIDTH), randn(WIDTH), outputs="y"))


def cell():
    g = Graph()
    x = g.input(randn(1, WIDTH), "x", ["batch", WIDTH])
    return g.build(g.Tanh(g.MatMul(x, WEIGHT), outputs="y"))


def cell_gradient(y, seed):
    return (seed * (1 - y * y)) @ WEIGHT.T


class Traffic:
    """Each public method is one kind of traffic, and checks what it gets."""

    def __init__(self, server, oracles, seed):
        self._server, self._oracles, self._rng = server, oracles, np.random.default_rng(seed)

    def _normal(self, *shape):
        return self._rng.standard_normal(shape, np.float32)

    def _size(self, most):
        return int(self._rng.integers(1, most + 1))

    def _compare(self, model, x):
        if self._rng.random() < 0.5:
            got = self._server.infer_v2(model, {"x": x})
        else:
            got = self._server.infer({"x": x}, b64=self._rng.random() < 0.5, model=model)
        assert_same(got["y"], self._oracles[model].infer({"x": x})["y"], 1e-3, 1e-4, model)

    def pictures(self):
        self._compare("cnn", self._normal(self._size(3), 3, self._size(40), self._size(40)))

    def tokens(self):
        self._compare("attention", self._normal(self._size(3), self._size(150), WIDTH))

    def new_connection(self):
        client = Client(self._server.port)
        reply = client.post("/infer", (EXAMPLE / "request.json").read_bytes())
        client.close()
        assert decode(reply["outputs"]["logits"]).argmax() == 7

    def gradient(self):
        x, seed = self._normal(2, self._size(100), WIDTH)
        got = self._server.gradients({"x": x}, {"y": seed}, model="cell")["x"]
        assert_same(got, cell_gradient(np.tanh(x @ WEIGHT), seed), 1e-3, 1e-4, "gradient")

    def session(self):
        """Steps through a recurrence and back. Half of the sessions are left to expire."""
        server, steps = self._server, self._size(6)
        session = server.post("/sessions", {"ttl_s": SESSION_TTL_S})["session"]
        path, states = f"/sessions/{session}", [self._normal(1, WIDTH)]
        server.post(f"{path}/arrays", {"name": "h", "size": steps + 1})
        server.post(f"{path}/arrays/h/write", {"index": 0, "value": states[0]})
        for i in range(steps):
            slots = {"inputs": {"x": {"array": "h", "index": i}}}
            slots["store"] = {"y": {"array": "h", "index": i + 1}}
            server.post("/infer", {"model": "cell", "session": session, "record": True} | slots)
            states.append(np.tanh(states[-1] @ WEIGHT))
        want = self._normal(1, WIDTH)
        server.post(f"{path}/backward", {"seeds": [{"array": "h", "index": steps, "value": want}]})
        for state in reversed(states[1:]):
            want = cell_gradient(state, want)
        got = decode(server.post(f"{path}/arrays/h@gradients/read", {"index": 0})["value"])
        assert_same(got, want, 1e-3, 1e-4, "backward")
        if self._rng.random() < 0.5:
            server.delete(path)

    def reload(self):
        if self._rng.random() < 0.02:
            model = self._rng.choice(list(self._oracles))
            self._server.request("POST", f"/v2/repository/models/{model}/load").checked()

    def bad_request(self):
        good = {"model": "cell", "inputs": {"x": [[0] * WIDTH]}}
        bodies = [
            (400, json.dumps(good)[: self._size(60)]),
            (400, good | {"inputs": {"x": [[0] * (WIDTH + self._size(9))]}}),
            (400, good | {"inputs": {"x": [[0] * WIDTH, [0]]}}),
            (400, good | {"outputs": [f"unknown{self._size(10**9)}"]}),
            (404, good | {"model": f"unknown{self._size(10**9)}"}),
            (404, good | {"session": "s" * 32}),
        ]
        status, body = bodies[self._size(len(bodies)) - 1]
        reply = self._server.request("POST", "/infer", body)
        assert reply.status == status, f"{body}: {reply.status} {reply.text}"

    def abandoned_upload(self):
        if self._rng.random() < 0.1:
            with socket.create_connection((self._server.host, self._server.port)) as connection:
                head = b"POST /infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
                connection.sendall(head + b"{")


class HeavyTraffic:
    """Each public method takes much memory of one kind, and checks what it gets."""

    def __init__(self, server, known, seed):
        self._server, self._known, self._rng = server, known, np.random.default_rng(seed)
        self._sessions = collections.deque()

    def _size(self, most):
        """As often small as large."""
        return int(most ** self._rng.random()) + 1

    def _rows(self):
        return self._size(len(self._known["x"]) - 1)

    def large_shape(self):
        x = self._rng.random(self._size(LIMIT // MIB - 8), np.float32)
        model = f"spreader{self._rng.integers(4)}"
        assert_same(self._server.infer({"x": x}, model=model)["y"], x, 0, 0, model)

    def large_body(self):
        x = np.full((self._size(3 * MIB), 2), self._rng.random(), np.float32)
        if self._rng.random() < 0.5:
            got = self._server.infer_v2("scaler", {"x": x})
        else:
            got = self._server.infer({"x": x}, b64=len(x) > 50_000, model="scaler")
        assert np.array_equal(got["y"], 2 * x)

    def new_outputs(self):
        names, rows = [f"h{i}" for i in range(LAYERS) if self._rng.random() < 0.3], self._rows()
        got = self._server.infer(
            {"x": self._known["x"][:rows]}, outputs=[*names, "y"], model="half"
        )
        for name, value in got.items():
            assert_same(value, self._known[name][:rows], 1e-2, 1e-2, name)

    def gradient(self):
        x = self._known["x"][: self._rows()]
        got = self._server.gradients({"x": x}, {"y": np.ones_like(x)}, model="half")["x"]
        assert_same(got, self._known["gradient"][: len(x)], 1e-2, 1e-2, "gradient")

    def session(self):
        """Slots of every size, written twice. Each client keeps its last few sessions."""
        if len(self._sessions) == 4:
            self._sessions[0].delete()
            self._sessions.popleft()
        self._sessions.append(Session(self._server))
        slots = self._size(4000)
        array = self._sessions[-1].array(size=slots, overwrite=True)
        for _ in range(2):
            value = np.full((slots, 2 * MIB // slots), self._rng.random(), np.float32)
            array.post("scatter", indices=list(range(slots)), value=encode(value))
        assert np.array_equal(array.read(slots - 1, encoding="b64"), value[-1])


def press(traffic, finished):
    """How often each kind was served, and refused for lack of memory."""
    outcomes = collections.Counter()
    while not finished.is_set():
        for kind in kinds_of(traffic):
            try:
                getattr(traffic, kind)()
                outcomes[kind, 200] += 1
            except ApiError as error:
                if error.status not in (429, 503) or "--max-memory" not in error.message:
                    raise
                outcomes[kind, error.status] += 1
    return outcomes


def kinds_of(traffic):
    return [name for name in vars(type(traffic)) if not name.startswith("_")]


def known_answers(server):
    """Those of a daemon with memory to spare."""
    x = randn(200, LAYER_WIDTH, dtype=np.float16)
    names = ["y", *(f"h{i}" for i in range(LAYERS))]
    gradient = server.gradients({"x": x}, {"y": np.ones_like(x)}, model="half")["x"]
    return server.infer({"x": x}, outputs=names, model="half") | {"x": x, "gradient": gradient}


def stays_within_limit(seconds):
    cases = {f"spreader{i}": spreader() for i in range(4)}
    cases |= {"scaler": scaler(), "half": half_layers(LAYERS, LAYER_WIDTH)}
    finished = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(HEAVY_CLIENTS) as pool:
        for name, case in cases.items():
            case.save(Path(folder, f"{name}.onnx"))
        with Server(folder) as server:
            known = known_answers(server)
        with Server(folder, "--max-memory", LIMIT, "--threads", 4) as server:
            weights = metric(server, "inferd_weight_bytes")
            clients = [HeavyTraffic(server, known, seed) for seed in range(HEAVY_CLIENTS)]
            futures = [pool.submit(press, client, finished) for client in clients]
            try:
                wait(futures, seconds, FIRST_EXCEPTION)
            finally:
                finished.set()
            outcomes = sum((future.result() for future in futures), collections.Counter())
            peak = server.status("VmHWM") * 1024

    for (kind, status), count in sorted(outcomes.items()):
        print(f"{kind}: {count} times {status}")
    bound = LIMIT + weights + ALLOWANCE
    print(f"At most {peak / MIB:.1f} MiB resident, with a limit of {LIMIT // MIB} MiB and")
    print(f"{weights / MIB:.1f} MiB of weights. {bound / MIB:.1f} MiB are allowed.")
    if peak > bound:
        return "resident memory passed the limit"
    if not all(outcomes[kind, 200] for kind in kinds_of(clients[0])):
        return "one kind of traffic was never served"
    return None


def drive(traffic, finished):
    rounds = 0
    while not finished.is_set():
        for kind in kinds_of(traffic):
            getattr(traffic, kind)()
        rounds += 1
    return rounds


def watch(server, futures, seconds):
    """Resident MB and open descriptors, at even intervals."""
    samples = []
    while len(samples) < SAMPLES and not wait(futures, seconds / SAMPLES, FIRST_EXCEPTION).done:
        descriptors = len(os.listdir(f"/proc/{server.process.pid}/fd"))
        samples.append((server.status("VmRSS") / 1024, descriptors))
        if len(samples) % (SAMPLES // 10) == 0:
            print(f"{time.strftime('%X')} {samples[-1][0]:.1f} MiB, {descriptors} open", flush=True)
    return samples


def stays_flat(seconds):
    cases = {"cnn": convolutional(), "attention": attention(), "cell": cell()}
    # Small bounds, so that caches are full and connections expire early in the run.
    flags = ("--model-control", "--plan-cache", "4MiB", "--read-timeout", 5)
    finished = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        oracles = {
            n: OnnxRuntime(case.save(Path(folder, f"{n}.onnx"))) for n, case in cases.items()
        }
        with Server(folder, EXAMPLE, *flags) as server:
            clients = [Traffic(server, oracles, seed) for seed in range(CLIENTS)]
            futures = [pool.submit(drive, client, finished) for client in clients]
            try:
                samples = watch(server, futures, seconds)
            finally:
                finished.set()
            rounds = sum(future.result() for future in futures)

    # The first quarter is for warming up.
    quarter = SAMPLES // 4
    (memory_then, open_then), (memory, open_now) = (
        map(statistics.median, zip(*part))
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"{rounds} rounds of each kind of traffic, and no wrong answer.")
    print(f"From the second quarter to the last: {memory_then:.1f} to {memory:.1f} MiB resident,")
    print(f"{open_then} to {open_now} open descriptors.")
    if memory > memory_then * ALLOWED_GROWTH or open_now > open_then + 2 * CLIENTS:
        return "memory or descriptors grow"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="of small requests")
    parser.add_argument("--heavy-minutes", type=float, help="of large ones; a fifth as long")
    args = parser.parse_args()
    heavy_minutes = args.minutes / 5 if args.heavy_minutes is None else args.heavy_minutes
    parts = (stays_within_limit, heavy_minutes), (stays_flat, args.minutes)
    faults = [part(minutes * 60) for part, minutes in parts if minutes]
    return "; ".join(filter(None, faults)) or None


if __name__ == "__main__":
    sys.exit(main())
