"""Whether layer times add up to a whole run, and whether long chains cost only their length."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from models import catalog
from support import Server, run_inferd
from support.graphs import chain_case

MODELS = ("resnet18", "resnet50", "mobilenetv2", "minilm", "bert")
RATIO_ROUNDS, CHAIN_ROUNDS = 15, 5
LARGEST_DIFFERENCE = 0.1
LENGTHS = (10_000, 100_000)
LARGEST_GROWTH = 20  # 10 is linear and 100 quadratic; the longer chain does not fit in the caches


def layers_over_run(name, threads):
    """The median over rounds of the sum of the layers' times over the median whole run."""
    path = catalog.path(name)
    options = (
        "--json",
        "--threads",
        threads,
        "--seconds",
        0.5,
        "--inputs",
        path.with_suffix(".json"),
    )
    ratios = []
    for _ in range(RATIO_ROUNDS):
        report = json.loads(run_inferd("bench", path, *options).stdout)
        ratios.append(sum(layer["us"] for layer in report["layers"]) / report["latency_us"]["p50"])
    return statistics.median(ratios)


def chain_seconds(path, inputs):
    seconds = {}
    started = time.perf_counter()
    with Server(path) as server:
        seconds["load"] = time.perf_counter() - started
        for name, request in {
            "list": ("GET", "/graph/nodes"),
            "list optimised": ("GET", "/graph/nodes?stage=optimized"),
            "text": ("GET", "/graph/text"),
            "dot": ("GET", "/graph/dot"),
            "run": ("POST", "/infer", {"inputs": inputs}),
            "debug": ("POST", "/graph/debug", {"inputs": inputs}),
        }.items():
            started = time.perf_counter()
            server.request(*request).checked()
            seconds[name] = time.perf_counter() - started
    return seconds


def best_chain_seconds(length):
    case = chain_case(length)
    with tempfile.TemporaryDirectory() as folder:
        path = case.save(Path(folder) / "chain.onnx")
        rounds = [chain_seconds(path, case.inputs) for _ in range(CHAIN_ROUNDS)]
    return {name: min(each[name] for each in rounds) for name in rounds[0]}


def main():
    good = True
    print(f"{'layers / run':16}{'1 thread':>10}{'2 threads':>10}")
    for name in MODELS:
        ratios = [layers_over_run(name, threads) for threads in (1, 2)]
        good &= all(abs(ratio - 1) <= LARGEST_DIFFERENCE for ratio in ratios)
        print(f"{name:16}{ratios[0]:10.3f}{ratios[1]:10.3f}", flush=True)
    short, long = map(best_chain_seconds, LENGTHS)
    print(f"\n{'chain, ms':16}{LENGTHS[0]:10,}{LENGTHS[1]:10,}{'growth':>10}")
    for name in short:
        growth = long[name] / short[name]
        good &= growth <= LARGEST_GROWTH
        print(f"{name:16}{short[name] * 1e3:10.1f}{long[name] * 1e3:10.1f}{growth:10.1f}")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
