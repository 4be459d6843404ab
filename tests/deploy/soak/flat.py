"""With small requests of every kind, and reloads, memory and descriptors must stay flat."""

import os
import statistics
import tempfile
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from deploy.soak.reloads import Reloads
from deploy.soak.tasks import Generation, Items, Training
from deploy.soak.tensors import Tensors
from deploy.soak.traffic import kinds_of
from deploy.soak.triton import Calls, Ensembles, Sequences
from support import Server

CLIENTS, SAMPLES = 4, 1200
ALLOWED_GROWTH = 1.05
# Reloads are last, to find the others' models.
FAMILIES = [Tensors, Items, Generation, Training, Calls, Ensembles, Sequences, Reloads]


def drive(client, finished):
    rounds = 0
    while not finished.is_set():
        for traffic in client:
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
    # Small bounds, so that caches are full and connections expire early in the run.
    flags = ("--plan-cache", "1MiB", "--kv-cache", "1MiB", "--read-timeout", 5)
    # A low limit means few of malloc's heaps, each of which takes minutes to reach its full size.
    flags += ("--max-memory", "128MiB")
    finished = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        known = {family: family._prepare(Path(folder)) for family in FAMILIES}
        sources = [f"{path.stem}={path}" for path in Path(folder).iterdir()]
        with Server(*sources, "--model-control", "--grpc-port", 0, *flags) as server:
            clients = [[f(server, known[f], seed) for f in FAMILIES] for seed in range(CLIENTS)]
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
