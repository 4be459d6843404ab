"""ResNet-50 through the socket: the cost of the round trip, overload, and memory after unload."""

import asyncio
import collections
import json
import multiprocessing
import time

import numpy as np

from support import Client, Server
from support.client import binary_request
from support.serving import raw_request, send

PATH = "/v2/models/m/infer"
OVERLOAD = 10


def inputs_of(server):
    name = server.get("/v2/models/m")["inputs"][0]["name"]
    return {name: np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def requests_of(server):
    """The same image as binary, and as JSON with the 17 digits that Python writes."""
    ((name, image),) = inputs_of(server).items()
    body, headers = binary_request({name: image})
    tensor = {
        "name": name,
        "datatype": "FP32",
        "shape": image.shape,
        "data": image.ravel().tolist(),
    }
    return {
        "binary": raw_request(PATH, body, *(f"{key}: {value}" for key, value in headers.items())),
        "JSON": raw_request(PATH, json.dumps({"inputs": [tensor]}).encode()),
    }


def content_length(head):
    return int(head.lower().split(b"\ncontent-length: ")[1].split()[0])


def round_trip(connection, request):
    started = time.perf_counter()
    connection.sendall(request)
    head, _, body = connection.recv(1 << 16).partition(b"\r\n\r\n")
    while len(body) < content_length(head):
        body += connection.recv(1 << 16)
    assert head.startswith(b"HTTP/1.1 200"), body
    return time.perf_counter() - started


def compute_seconds(server):
    (stats,) = server.get("/v2/models/m/stats")["model_stats"]
    return stats["inference_stats"]["compute_infer"]["ns"] / 1e9


def overhead(model, count):
    """For each kind of body, p50 and p99 in ms of a round trip less that request's compute time."""
    results = {}
    with Server(f"m={model}") as server:
        for kind, request in requests_of(server).items():
            extras = []
            with send(server) as connection:
                for _ in range(count + 5):
                    before = compute_seconds(server)
                    took = round_trip(connection, request)
                    extras.append(took - (compute_seconds(server) - before))
            p50, p99 = np.percentile(extras[5:], [50, 99]) * 1e3
            results[kind] = {"bytes": len(request), "p50": p50, "p99": p99}
    return results


async def offer(server, request, rate, seconds):
    """Sends at a fixed rate, whether or not replies come. Returns the count of each status."""
    statuses, free = collections.Counter(), []

    async def call():
        reader, writer = (
            free.pop() if free else await asyncio.open_connection(server.host, server.port)
        )
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(content_length(head))
        statuses[int(head.split()[1])] += 1
        free.append((reader, writer))

    started, calls = time.perf_counter(), []
    for number in range(int(rate * seconds)):
        await asyncio.sleep(started + number / rate - time.perf_counter())
        calls.append(asyncio.create_task(call()))
    offered = len(calls) / (time.perf_counter() - started)
    await asyncio.gather(*calls)
    for _, writer in free:
        writer.close()
    return statuses, offered


def probe_health(port, seconds):
    """In a process of its own, on a new connection each time, as a kubelet does."""
    client, times, end = Client(port), [], time.monotonic() + seconds
    while time.monotonic() < end:
        started = time.perf_counter()
        client.get("/v2/health/ready")
        times.append((time.perf_counter() - started) * 1e3)
        client.close()
        time.sleep(0.02)
    return times


def overload(model, seconds):
    with Server(f"m={model}") as server, multiprocessing.get_context("spawn").Pool(1) as pool:
        request = requests_of(server)["binary"]
        with send(server) as connection:
            capacity = 1 / min(round_trip(connection, request) for _ in range(20))
        pool.apply(probe_health, (server.port, 0))
        resting = server.status("VmRSS") / 1024
        health = pool.apply_async(probe_health, (server.port, seconds))
        statuses, offered = asyncio.run(offer(server, request, OVERLOAD * capacity, seconds))
        return {
            "capacity": capacity,
            "offered": offered,
            "statuses": dict(statuses),
            "health_p50": np.median(health.get()),
            "health_max": max(health.get()),
            "resting_mb": resting,
            "peak_mb": server.status("VmHWM") / 1024,
        }


def unload(model, reloads):
    """Resident MB at each stage."""
    with Server(f"m={model}", "--model-control") as server, send(server) as connection:
        request = requests_of(server)["binary"]
        round_trip(connection, request)
        resident = {"serving": server.status("VmRSS") / 1024}
        for _ in range(reloads):
            server.request("POST", "/v2/repository/models/m/load").checked()
            round_trip(connection, request)
        resident["reloaded"] = server.status("VmRSS") / 1024
        server.request("POST", "/v2/repository/models/m/unload").checked()
        return resident | {"unloaded": server.status("VmRSS") / 1024}
