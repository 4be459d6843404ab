"""Requests a second of a tiny MLP under wrk: inferd, and ONNX Runtime behind FastAPI."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np

from support import Client, Graph, Server, randn
from support.serving import send

CONNECTIONS = 16
IDLE_CONNECTIONS = 1000
SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = [==[%s]==]
function done(summary, latency)
    local e = summary.errors
    io.stderr:write(string.format('{"rate": %%f, "p50": %%f, "p99": %%f, "errors": %%d}',
        summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
        latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def tiny_mlp():
    g = Graph(opset=17)
    hidden = g.Relu(g.Gemm(g.input(randn(1, 16), "x"), randn(16, 32), randn(32)))
    return g.build(g.Gemm(hidden, randn(32, 4), randn(4), outputs="y"))


@contextlib.contextmanager
def fastapi(model, workers):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "load.rival:app", "--port", str(port)]
    command += ["--workers", str(workers), "--no-access-log"]
    env = os.environ | {"MODEL": str(model)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            started = (line for line in process.stderr if "startup complete" in line)
            for _ in range(workers):
                next(started)
            yield Client(port)
        finally:
            process.terminate()


def wrk(url, script, seconds):
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", script, url]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stderr)
    assert result["errors"] == 0, result
    return result


def measure(folder, seconds, rounds):
    """The best round of each server, taken in turn."""
    case = tiny_mlp()
    model = case.save(folder / "mlp.onnx")
    body = {"inputs": {"x": case.inputs["x"].tolist()}}
    script = folder / "post.lua"
    script.write_text(SCRIPT % json.dumps(body))
    cores = len(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        ours, crowded = (stack.enter_context(Server(model)) for _ in range(2))
        request = b"POST /infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
        for i in range(IDLE_CONNECTIONS):
            stack.enter_context(send(crowded, request if i % 2 else b""))
        urls = {
            "inferd": f"{ours.url}/infer",
            f"inferd, {IDLE_CONNECTIONS:,} more connections stalled": f"{crowded.url}/infer",
        }
        for workers in sorted({1, cores}):
            rival = stack.enter_context(fastapi(model, workers))
            for style in ("usual", "tuned"):
                name = f"FastAPI, {style}, {workers} worker{'s' * (workers > 1)}"
                urls[name] = f"{rival.url}/{style}"
        results = {name: [] for name in urls}
        for _ in range(rounds):
            for name, url in urls.items():
                results[name].append(wrk(url, script, seconds))
        theirs = rival.post("/tuned", body)["outputs"]["y"]
        np.testing.assert_allclose(ours.infer(case.inputs)["y"], theirs, rtol=1e-4, atol=1e-4)
    return {name: max(runs, key=lambda run: run["rate"]) for name, runs in results.items()}
