"""The timing loops. Each returns the `latency_us` that `inferd bench --json` prints."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.workloads import WARMUP_RUNS


def _microseconds(run, feed):
    started = time.perf_counter()
    run(feed)
    return (time.perf_counter() - started) * 1e6


def _repeat(run, feed, seconds):
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 3:
        times.append(_microseconds(run, feed))
    return times


def _summary(times):
    p50, p99 = np.percentile(times, [50, 99])
    return {"min": min(times), "p50": p50, "p99": p99, "mean": np.mean(times)}


def latency(run, feeds, seconds):
    for feed in feeds[:WARMUP_RUNS]:
        run(feed)
    if len(feeds) == 1:
        return _summary(_repeat(run, feeds[0], seconds))
    return _summary([_microseconds(run, feed) for feed in feeds[WARMUP_RUNS:]])


def throughput(runs, feed, seconds):
    """All of `runs` loop at once. `mean` is the elapsed time over the requests completed."""
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda run: run(feed), runs))
        started = time.perf_counter()
        times = sum(pool.map(lambda run: _repeat(run, feed, seconds), runs), [])
        elapsed = time.perf_counter() - started
    return _summary(times) | {"mean": elapsed * 1e6 / len(times)}
