"""gRPC beside HTTP: a tiny model's requests a second, and ResNet-50's round trip."""

import json
import re
import subprocess
import time

import numpy as np

from load import resnet, throughput
from support import Server, assert_same
from support.grpc_client import SERVICE, channel, infer_request, messages, outputs
from support.raw_grpc import message
from support.serving import metric

INFER = SERVICE + "ModelInfer"
HTTP = "HTTP, `wrk`"
CALLS = 50_000
# Connections, and calls at a time on each.
SPREADS = {
    "gRPC, `h2load`": (throughput.CONNECTIONS, 1),
    "gRPC, `h2load`, all on one connection": (1, throughput.CONNECTIONS),
}


def h2load(server, request_file, reply, connections, streams):
    """h2load sees only HTTP's status, so counts and bytes must show that the calls worked."""

    def counts():
        succeeded = metric(server, "nv_inference_request_success")
        return np.array([succeeded, metric(server, "inferd_grpc_calls_total", code="OK")])

    before = counts()
    command = ["h2load", f"-n{CALLS}", f"-c{connections}", f"-m{streams}", "-d", request_file]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    command += [f"http://{server.grpc_address}{INFER}"]
    report = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert (counts() - before == CALLS).all(), report
    assert int(re.search(r"\((\d+)\) data", report)[1]) == CALLS * len(message(reply)), report
    return float(re.search(r"finished in \S+ ([\d.]+) req/s", report)[1])


def rates(folder, rounds):
    """The best round of each, taken in turn."""
    case = throughput.tiny_mlp()
    request = infer_request("m", case.inputs).SerializeToString()
    request_file, script = folder / "request", folder / "post.lua"
    request_file.write_bytes(message(request))
    script.write_text(throughput.SCRIPT % json.dumps({"inputs": {"x": case.inputs["x"].tolist()}}))
    results = {name: [] for name in (HTTP, *SPREADS)}
    with Server(case.save(folder / "m.onnx"), "--grpc-port", 0) as server, channel(server) as link:
        reply = link.unary_unary(INFER)(request)
        answer = outputs(messages.ModelInferResponse.FromString(reply))
        assert_same(answer["y"], server.infer(case.inputs)["y"], 0, 0, "y")
        for _ in range(rounds):
            results[HTTP].append(throughput.wrk(f"{server.url}/infer", script, 1)["rate"])
            for name, spread in SPREADS.items():
                results[name].append(h2load(server, request_file, reply, *spread))
    return {name: max(runs) for name, runs in results.items()}


def overhead(model, count):
    """p50 and p99 in ms of a call through grpcio, less that call's compute time."""
    with Server(f"m={model}", "--grpc-port", 0) as server, channel(server) as link:
        inputs = resnet.inputs_of(server)
        request, call = infer_request("m", inputs).SerializeToString(), link.unary_unary(INFER)
        expected, extras = server.infer(inputs), []
        for _ in range(count + 5):
            before, started = resnet.compute_seconds(server), time.perf_counter()
            reply = call(request)
            took = time.perf_counter() - started
            extras.append(took - (resnet.compute_seconds(server) - before))
            for name, got in outputs(messages.ModelInferResponse.FromString(reply)).items():
                assert_same(got, expected[name], 0, 0, name)
    p50, p99 = np.percentile(extras[5:], [50, 99]) * 1e3
    return {"bytes": len(request), "p50": p50, "p99": p99}
