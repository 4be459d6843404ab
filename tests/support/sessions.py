"""A client of one session, and a recurrent cell to drive through it."""

import contextlib

import numpy as np
import pytest
import safetensors.numpy

from support.client import ApiError
from support.models import Graph, randn
from support.tensors import decode, decode_all


@contextlib.contextmanager
def raises_status(status, code=None, match=None):
    with pytest.raises(ApiError, match=match) as caught:
        yield
    assert (caught.value.status, caught.value.code) == (status, code or caught.value.code)


class Array:
    """Any operation is a method that takes the keys of its body."""

    def __init__(self, server, session_path, handle):
        self._server, self._session_path, self.handle = server, session_path, handle
        self.path = f"{session_path}/arrays/{handle}"

    def post(self, operation, **body):
        return self._server.post(f"{self.path}/{operation}", body)

    def __getitem__(self, index):
        return {"array": self.handle, "index": index}

    def write(self, index, value, **body):
        return self.post("write", index=index, value=value, **body)["flow_out"]

    def read(self, index, **body):
        return decode(self.post("read", index=index, **body)["value"])

    def gather(self, indices, **body):
        return decode(self.post("gather", indices=list(indices), **body)["value"])

    def grad(self, source="g", **body):
        handle = self.post("grad", source=source, **body)["grad_handle"]
        return Array(self._server, self._session_path, handle)

    def at(self, source):
        return Array(self._server, self._session_path, f"{self.handle}@{source}")

    def info(self):
        return self._server.get(self.path)

    def close(self):
        return self._server.delete(self.path)


class Session:
    def __init__(self, server, **body):
        self.server = server
        self.id = server.post("/sessions", body)["session"]
        self.path = f"/sessions/{self.id}"

    def array(self, name="a", size=0, **body):
        handle = self.server.post(f"{self.path}/arrays", {"name": name, "size": size} | body)
        return Array(self.server, self.path, handle["handle"])

    def infer(self, inputs, **body):
        return self.server.infer(inputs, session=self.id, **body)

    def backward(self, **body):
        reply = self.server.post(f"{self.path}/backward", body)
        return reply | {"gradients": {m: decode_all(g) for m, g in reply["gradients"].items()}}

    def train(self, **body):
        return self.server.post(f"{self.path}/train", body)

    def download(self, model="model"):
        return self.server.request("GET", f"{self.path}/weights/{model}").checked().body

    def upload(self, file, model="model"):
        self.server.request("PUT", f"{self.path}/weights/{model}", file).checked()

    def weights(self, model="model"):
        return safetensors.numpy.load(self.download(model))

    def info(self):
        return self.server.get(self.path)

    def delete(self):
        return self.server.delete(self.path)


class Cell:
    """h_next = tanh(x w + h r + b) and y = h_next v, as one step and unrolled."""

    def __init__(self, width=6):
        shapes = {"w": (width, width), "r": (width, width), "b": (width,), "v": (width, 2)}
        self.width = width
        self.weights = {name: randn(*shape) / np.float32(3) for name, shape in shapes.items()}

    def _graph(self):
        g = Graph()
        for name, value in self.weights.items():
            g.const(value, name)
        return g, g.input(randn(1, self.width), "h")

    def _step(self, g, x, h, suffix=""):
        x = g.input(randn(1, self.width), x)
        h = g.Tanh(g.Add(g.Add(g.MatMul(x, "w"), g.MatMul(h, "r")), "b"), outputs="h_next" + suffix)
        return h, g.MatMul(h, "v", outputs="y" + suffix)

    def step(self):
        g, h = self._graph()
        return g.build(*self._step(g, "x", h))

    def unrolled(self, steps):
        g, h = self._graph()
        for t in range(steps):
            h, _ = self._step(g, f"x{t}", h, str(t))
        return g.build(*(f"y{t}" for t in range(steps)))


def record_stream(session, xs, h0, **body):
    """Runs the Cell over `xs`, and returns the arrays x, h and y."""
    x, h, y = (session.array(name, dynamic_size=True) for name in "xhy")
    x.post("scatter", indices=list(range(len(xs))), value=xs)
    h.write(0, h0)
    for t in range(len(xs)):
        stores = {"h_next": h[t + 1], "y": y[t]}
        session.infer({"x": x[t], "h": h[t]}, store=stores, record=True, **body)
    return x, h, y


def seeds_for(array, values):
    return [array[t] | {"value": value} for t, value in enumerate(values)]


def backward_at_once(server, pool, session_count, source_count, width=6, steps=5):
    """Checks that sessions and sources going backward together get what each gets alone."""
    streams = [(randn(steps, 1, width), randn(1, width)) for _ in range(session_count)]
    seeds = randn(source_count, steps, 1, 2)

    def start(stream):
        session = Session(server)
        return session, *record_stream(session, *stream)

    def go_back(started, source):
        session, x, h, y = started
        name = f"s{source}"
        wrt = {"model": ["w", "r"]}
        reply = session.backward(source=name, seeds=seeds_for(y, seeds[source]), wrt=wrt)
        values = [x.at(name).gather(range(steps)), h.at(name).read(0)]
        return [value.tobytes() for value in (*values, *reply["gradients"]["model"].values())]

    alone = []
    for stream in streams:
        for source in range(source_count):
            started = start(stream)
            alone.append(go_back(started, source))
            started[0].delete()
    assert len({tuple(result) for result in alone}) == len(alone)
    jobs = [(s, source) for s in pool.map(start, streams) for source in range(source_count)]
    assert list(pool.map(lambda job: go_back(*job), jobs)) == alone
