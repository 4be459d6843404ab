"""Times inferd and its rivals on the same files, cores and thread counts.

An engine is timed only if its outputs are right. Engines take many short turns, so that each meets
the quiet moments of a shared machine, and an engine's time is that of its best block. Only one runs
at a time: no idle thread pool spins beside it. Results replace the same rows of earlier runs in the
output folder.
"""

import argparse
import importlib.metadata
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import answers, ours, report
from bench.workloads import FAST, WORKLOADS
from support import run_inferd

ROUNDS, QUICK_ROUNDS, BLOCK_SECONDS = 10, 3, 0.25
CORES = sorted(os.sched_getaffinity(0))


class Rival:
    """A rival's process, which is stopped between its blocks."""

    def __init__(self, engine, workload, threads):
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (close() does)
        command = [sys.executable, "-m", "bench.rivals", engine, workload.key, str(threads)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, text=True
        )

    def outputs(self):
        with tempfile.NamedTemporaryFile() as file:
            self._ask(outputs_to=file.name)
            return pickle.load(file)

    def block(self, seconds):
        return self._ask(seconds=seconds)

    def _ask(self, **question):
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(question), file=self.process.stdin, flush=True)
        line = next((line for line in self.process.stdout if line.startswith("{")), None)
        self.process.send_signal(signal.SIGSTOP)
        self.errors.seek(0)
        assert line, self.errors.read()
        return json.loads(line)

    def close(self):
        self.process.kill()
        self.process.communicate()
        self.errors.close()


def take_turns(workload, feeds, threads, rounds, seconds):
    """The blocks of each engine, how far its outputs are off, and why any failed."""
    engines = (workload.ours, *workload.rivals, *workload.shown, *workload.rounding_engines)
    blocks = {engine: [] for engine in engines}
    distances, errors, rivals = {}, {}, {}

    def rival(engine):
        if engine in rivals and len(feeds) > 1:
            rivals.pop(engine).close()  # its shapes would not be new a second time
        if engine not in rivals:
            rivals[engine] = Rival(engine, workload, threads)
        return rivals[engine]

    def check(engine):
        name, _, variant = engine.partition(":")
        if name == "inferd":
            outputs = ours.outputs(variant, workload, feeds[0], threads)
        else:
            outputs = rival(engine).outputs()
        if name == "pytorch" or variant == "gradient":
            distances[engine] = answers.check_gradient(outputs, rival("pytorch").outputs())
        else:
            distances[engine] = answers.check_outputs(outputs, workload, variant, feeds[0])

    def block(engine):
        name, _, variant = engine.partition(":")
        if name == "inferd":
            blocks[engine].append(ours.block(variant, workload, feeds, threads, seconds))
        else:
            blocks[engine].append(rival(engine).block(seconds))

    os.sched_setaffinity(0, CORES[-threads:])
    try:
        for turn in [check] + [block] * rounds:
            for engine in [engine for engine in blocks if engine not in errors]:
                try:
                    turn(engine)
                except AssertionError as error:
                    errors[engine] = " ".join(str(error).split())[-300:]
    finally:
        os.sched_setaffinity(0, CORES)
        for process in rivals.values():
            process.close()
    return blocks, distances, errors


def measure(workload, threads, rounds, seconds):
    feeds = workload.feeds()
    statistic = "mean" if workload.clients or len(feeds) > 1 else "p50"
    row = {"quick": rounds < ROUNDS}
    if workload.clients or len(feeds) > 1:
        rounds, seconds = (rounds + 1) // 2, seconds * 4
    blocks, row["distances"], row["errors"] = take_turns(workload, feeds, threads, rounds, seconds)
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
    if theirs and FAST in ms:
        row["fast_speedup"] = min(theirs) / ms[FAST]
    if len(feeds) == 1 and (flops := best.get(workload.ours, {}).get("flops")):
        peak = threads * max(result["peak_gflops"] for result in blocks[workload.ours])
        row["peak_gflops"], row["share_of_peak"] = peak, flops / ms[workload.ours] / 1e6 / peak
    return row


def describe_machine():
    facts = Path("/proc/cpuinfo").read_text()
    cpu = re.search(r"model name\s*: (.*)", facts)
    versions = [
        f"{p} {importlib.metadata.version(p)}" for p in ("onnxruntime", "openvino", "torch")
    ]
    return {
        "kind": "AVX-512" if "avx512vl" in facts else "AVX2" if "avx2" in facts else "NEON",
        "cpu": f"{cpu[1] if cpu else os.uname().machine}, {len(CORES)} logical CPUs",
        "versions": ", ".join([run_inferd("--version").stdout.splitlines()[0], *versions]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    keys = ["startup", *WORKLOADS]
    parser.add_argument("--rows", default="", help=f"a regular expression for: {' '.join(keys)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2][: len(CORES)])
    parser.add_argument("--quick", action="store_true", help="fewer turns for each engine")
    parser.add_argument(
        "--docs", action="store_true", help="update this kind of CPU's page in docs/"
    )
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    rounds = QUICK_ROUNDS if args.quick else ROUNDS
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
            print(report.startup_line(results[key]), flush=True)
            continue
        for threads in args.threads:
            row = measure(WORKLOADS[key], threads, rounds, BLOCK_SECONDS)
            results["rows"].setdefault(key, {})[str(threads)] = row
            failed |= "speedup" not in row or FAST in row["errors"]
            print(report.progress_line(WORKLOADS[key], threads, row), flush=True)
            file.write_text(json.dumps(results, indent=1))
    file.write_text(json.dumps(results, indent=1))
    report.write(results, args.out, args.docs)
    print(f"Wrote results.json, results.md and a chart in {args.out}")
    return "some rows could not be measured" if failed else None


if __name__ == "__main__":
    sys.exit(main())
