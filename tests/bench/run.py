"""Times inferd and its rivals on the same files, cores and thread counts.

Engines take turns, a block at a time. Each block is a new process, so no idle thread pool spins
beside another engine. An engine's time is that of its best block. Results replace the same rows
of earlier runs in the output folder.
"""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from bench import ours, report
from bench.workloads import WORKLOADS
from support import run_inferd

PAUSE_SECONDS = 0.2
CORES = sorted(os.sched_getaffinity(0))


def block(engine, workload, feeds, threads, seconds):
    name, _, variant = engine.partition(":")
    if name == "inferd":
        return ours.block(variant, workload, feeds, threads, seconds)
    command = [sys.executable, "-m", "bench.rivals", engine, workload.key, threads, seconds]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def measure(workload, threads, rounds, seconds):
    feeds = workload.feeds()
    statistic = "mean" if workload.clients or len(feeds) > 1 else "p50"
    blocks = {engine: [] for engine in (workload.ours, *workload.rivals, *workload.shown)}
    row = {"errors": {}, "quick": rounds == 1}
    os.sched_setaffinity(0, CORES[-threads:])
    for _ in range(rounds):
        for engine in [engine for engine in blocks if engine not in row["errors"]]:
            time.sleep(PAUSE_SECONDS)
            try:
                blocks[engine].append(block(engine, workload, feeds, threads, seconds))
            except AssertionError as error:
                row["errors"][engine] = " ".join(str(error).split())[-300:]
    os.sched_setaffinity(0, CORES)

    best = {
        engine: min(results, key=lambda result: result["latency_us"][statistic])
        for engine, results in blocks.items()
        if results
    }
    row["latency_us"] = {engine: result["latency_us"] for engine, result in best.items()}
    row["ms"] = ms = {engine: times[statistic] / 1e3 for engine, times in row["latency_us"].items()}
    theirs = [ms[engine] for engine in workload.rivals if engine in ms]
    if theirs and workload.ours in ms:
        row["speedup"] = min(theirs) / ms[workload.ours]
    if len(feeds) == 1 and (flops := best.get(workload.ours, {}).get("flops")):
        peak = threads * max(result["peak_gflops"] for result in blocks[workload.ours])
        row["peak_gflops"], row["share_of_peak"] = peak, flops / ms[workload.ours] / 1e6 / peak
    return row


def describe_machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [
        f"{p} {importlib.metadata.version(p)}" for p in ("onnxruntime", "openvino", "torch")
    ]
    return {
        "cpu": f"{cpu[1] if cpu else os.uname().machine}, {len(CORES)} logical CPUs",
        "versions": ", ".join([run_inferd("--version").stdout.splitlines()[0], *versions]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    keys = ["startup", *WORKLOADS]
    parser.add_argument("--rows", default="", help=f"a regular expression for: {' '.join(keys)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2][: len(CORES)])
    parser.add_argument("--quick", action="store_true", help="one short block for each engine")
    parser.add_argument("--docs", action="store_true", help="update docs/performance.md")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    rounds, seconds = (1, 0.5) if args.quick else (3, 1.0)
    chosen = [key for key in keys if re.search(args.rows, key)]
    if not chosen and not args.docs:
        return f"no row matches '{args.rows}'; the rows are: {' '.join(keys)}"

    args.out.mkdir(parents=True, exist_ok=True)
    file = args.out / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {"rows": {}}
    results["machine"] = describe_machine()
    failed = False
    for key in chosen:
        if key == "startup":
            attempts = [ours.startup("resnet50") for _ in range(rounds)]
            results[key] = min(attempts, key=lambda attempt: attempt["ready_s"])
            print(report.startup_sentence(results[key]), flush=True)
            continue
        for threads in args.threads:
            row = measure(WORKLOADS[key], threads, rounds, seconds)
            results["rows"].setdefault(key, {})[str(threads)] = row
            failed |= "speedup" not in row
            print(report.progress_line(WORKLOADS[key], threads, row), flush=True)
            file.write_text(json.dumps(results, indent=1))
    file.write_text(json.dumps(results, indent=1))
    report.write(results, args.out, args.docs)
    print(f"Wrote results.json, results.md and {report.CHART} in {args.out}")
    return "some rows could not be measured" if failed else None


if __name__ == "__main__":
    sys.exit(main())
