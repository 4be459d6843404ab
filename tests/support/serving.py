"""Models, repositories and raw connections for the tests of the server itself."""

import json
import os
import re
import socket
import time

import numpy as np
import pytest

from support.client import ApiError
from support.models import Graph


def identity(dtype=np.float32, shape=("rows", "columns")):
    """y = x. A shape of None leaves the rank open."""
    g = Graph(opset=25)
    case = g.build(g.Identity(g.input(np.zeros((), dtype), "x", shape=shape), outputs="y"))
    if shape is None:
        for value in (*case.model.graph.input, *case.model.graph.output):
            value.type.tensor_type.ClearField("shape")
    return case


def scaler(factor=2.0, width=2):
    """y = hidden = factor * x, for x of [rows, width]."""
    g = Graph()
    x = g.input(np.zeros((1, width), np.float32), "x", shape=["rows", width])
    return g.build(g.Identity(g.Mul(x, float(factor), outputs="hidden"), outputs="y"))


def lookup():
    """y = [10, 20, 30][index], which fails on an index out of range."""
    g = Graph()
    index = g.input(np.zeros((1, 1), np.int64), "index", shape=["rows", 1])
    return g.build(g.Gather([10.0, 20.0, 30.0], index, outputs="y"))


ENDLESS = 2**62


def counter():
    """Counts to `trips` in a Loop."""
    g = Graph()
    body = Graph(parent=g)
    body.input(np.int64(0))
    going, total = body.input(np.bool_(True)), body.input(np.int64(0))
    loop = body.graph(body.Identity(going), body.Add(total, 1))
    return g.build(g.Loop(g.input(np.int64(0), "trips"), None, 0, body=loop, outputs="y"))


def replace(path, content):
    """Puts a file in place in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_bytes(content if isinstance(content, bytes) else content.model.SerializeToString())
    os.replace(draft, path)
    return path


def add_model(root, name, versions, config=None):
    """A model in Triton's layout. `versions` maps numbers to Cases, or is version 1."""
    for number, case in (versions if isinstance(versions, dict) else {1: versions}).items():
        replace(root / name / str(number) / "model.onnx", case)
    if config is not None:
        replace(
            root / name / "config.pbtxt", config.encode() if isinstance(config, str) else config
        )
    return root


def refused(call, *args, **options):
    with pytest.raises(ApiError) as caught:
        call(*args, **options)
    return caught.value


def eventually(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)
    return result


def metric(server, name, **labels):
    """The sum of the samples that have those labels."""
    text = server.request("GET", "/metrics").checked().text
    samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
    assert samples, f"there is no metric {name}"
    wanted = [f'{key}="{value}"' for key, value in labels.items()]
    return sum(float(value) for tags, value in samples if all(w in tags for w in wanted))


def wait_for(server, running, waiting=0):
    def load():
        pending = metric(server, "nv_inference_pending_request_count")
        return metric(server, "inferd_running_requests"), pending

    eventually(lambda: load() == (running, waiting))


def raw_request(path, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def send(server, data=b""):
    """A connection on which `data` has been sent."""
    connection = socket.create_connection((server.host, server.port), timeout=30)
    connection.sendall(data)
    return connection


def read_reply(connection):
    """The status, lower-case headers and parsed body of the next final reply."""
    with connection.makefile("rb", buffering=0) as stream:
        status = 100
        while status == 100:
            status = int(stream.readline().split()[1])
            lines = iter(lambda: stream.readline().decode().strip(), "")
            headers = {k.lower(): v for k, v in (line.split(": ", 1) for line in lines)}
        body = b""
        while len(body) < int(headers["content-length"]):
            body += stream.read(int(headers["content-length"]) - len(body))
    return status, headers, json.loads(body)


def is_closed(connection):
    """Waits for the server to close it."""
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True
