"""Times inferd: in its own process where `inferd bench` can, and else through HTTP."""

import json
import tempfile
import time

from bench import timing
from bench.workloads import WARMUP_RUNS
from models import catalog
from support import Server, run_inferd
from support.client import binary_request
from support.tensors import encode_all

SEEDS = {"logits": {"index": "argmax"}}


def _flags(variant, threads):
    return "--threads", threads, "--precision", "fast" if variant == "fast" else "exact"


def _in_process(model, feeds, flags, seconds):
    length = ("--seconds", seconds) if len(feeds) == 1 else ("--runs", len(feeds) - WARMUP_RUNS)
    options = ("--json", "--no-layers", *flags, "--warmup", len(feeds[:WARMUP_RUNS]), *length)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as bodies:
        json.dump([{"inputs": encode_all(feed)} for feed in feeds], bodies)
        bodies.flush()
        done = run_inferd("bench", catalog.path(model), "--inputs", bodies.name, *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def outputs(variant, workload, feed, threads):
    with Server(catalog.path(workload.model_for(variant)), *_flags(variant, threads)) as server:
        answer = server.gradients(feed, SEEDS) if variant == "gradient" else server.infer(feed)
    return list(answer.values())


def block(variant, workload, feeds, threads, seconds):
    if variant not in ("clients", "gradient"):
        return _in_process(workload.model_for(variant), feeds, _flags(variant, threads), seconds)
    with Server(catalog.path(workload.model), "--threads", threads) as server:

        def post(request):
            server.request("POST", *request).checked()

        if variant == "clients":
            request = (f"/v2/models/{workload.model}/infer", *binary_request(feeds[0]))
            return {"latency_us": timing.throughput([post] * workload.clients, request, seconds)}
        body = {"inputs": encode_all(feeds[0]), "seeds": SEEDS}
        request = ("/gradients", json.dumps(body | {"encoding": "b64"}).encode())
        return {"latency_us": timing.latency(post, [request], seconds)}


def startup(model):
    """From exec to ready and to the first answer, and resident memory then."""
    path, feed = catalog.path(model), catalog.sample(model).feeds[0]
    started = time.perf_counter()
    with Server(path) as server:
        ready = time.perf_counter()
        server.infer_v2(model, feed)
        return {
            "ready_s": ready - started,
            "answered_s": time.perf_counter() - started,
            "resident_mb": server.status("VmRSS") * 1024 / 1e6,
            "file_mb": path.stat().st_size / 1e6,
        }
