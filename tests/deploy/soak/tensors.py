"""Tensors over HTTP: shapes, gradients, sessions and bad requests."""

import json
import shutil
import socket

import numpy as np

from deploy.soak.traffic import SESSION_TTL_S, Traffic
from support import ROOT, Client, Graph, assert_same, decode, randn
from support.oracles import OnnxRuntime

WIDTH, HEADS = 32, 4
WEIGHT = randn(WIDTH, WIDTH) / 6
EXAMPLE = ROOT / "examples" / "digits"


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


class Tensors(Traffic):
    @staticmethod
    def _prepare(root):
        shutil.copy(EXAMPLE / "digits.onnx", root)
        cases = {"cnn": convolutional(), "attention": attention(), "cell": cell()}
        return {name: OnnxRuntime(case.save(root / f"{name}.onnx")) for name, case in cases.items()}

    def _compare(self, model, x):
        if self._chance(0.5):
            got = self._server.infer_v2(model, {"x": x})
        else:
            got = self._server.infer({"x": x}, b64=self._chance(0.5), model=model)
        assert_same(got["y"], self._known[model].infer({"x": x})["y"], 1e-3, 1e-4, model)

    def pictures(self):
        self._compare("cnn", self._normal(self._size(3), 3, self._size(40), self._size(40)))

    def tokens(self):
        self._compare("attention", self._normal(self._size(3), self._size(150), WIDTH))

    def new_connection(self):
        client = Client(self._server.port)
        reply = client.post(
            "/infer", json.loads((EXAMPLE / "request.json").read_text()) | {"model": "digits"}
        )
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
        if self._chance(0.5):
            server.delete(path)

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
        if self._chance(0.1):
            with socket.create_connection((self._server.host, self._server.port)) as connection:
                head = b"POST /infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
                connection.sendall(head + b"{")
