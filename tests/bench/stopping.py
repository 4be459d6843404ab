"""How long after its deadline the 504 comes, for every fast kernel and the slow operators."""

import argparse
import math
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from e2e.compiler.test_random_graphs import KERNELS, LARGE_KERNELS
from support import Server
from support.long_runs import KERNEL_RUNS, REFERENCE_RUNS
from support.tensors import encode_all

LIMIT_MS = 100
FIRST_DEADLINE_MS, LAST_DEADLINE_MS, GROWTH = 20, 6000, 1.3
SAMPLES = 3


def ask(server, run, case, deadline_ms):
    """The step that the deadline fell in (None if the run ended), and how late the reply was."""
    path, body = "/infer", {"inputs": encode_all(case.inputs, False), "timeout_ms": deadline_ms}
    if run.kernel.endswith("_gradient"):
        path, body = "/gradients", body | {"seeds": {"y": [1.0]}, "wrt": ["image"]}
    started = time.monotonic()
    reply = server.request("POST", path, body)
    late_ms = (time.monotonic() - started) * 1000 - deadline_ms
    if reply.status != 504:
        reply.checked()
        return None, late_ms
    step = re.search(r"(\S+) \(kernel: (\S+)\)", reply.text)
    if not step:
        return "no step", late_ms
    return f"{step[2]} {step[1]}" if step[2] in ("reference", "dynamic") else step[2], late_ms


def deadlines():
    """Sweeps that grow, each between the deadlines of those before, so as to hit a brief step."""
    for offset in (0, 0.5, 0.25, 0.75, 0.125, 0.375, 0.625, 0.875):
        first_ms = FIRST_DEADLINE_MS * GROWTH**offset
        count = int(math.log(LAST_DEADLINE_MS / first_ms, GROWTH))
        yield [round(first_ms * GROWTH**step) for step in range(count)]


def measure(run, case, model, threads):
    """The worst lateness of replies to deadlines that fell in the intended kernel."""
    samples, seen = [], set()
    with Server(model, "--threads", threads, *run.flags) as server:
        for sweep in deadlines():
            earliest_ms = 0
            for deadline_ms in sweep:
                if deadline_ms < earliest_ms or len(samples) == SAMPLES:
                    continue
                kernel, late_ms = ask(server, run, case, deadline_ms)
                if kernel is None:
                    break
                seen.add(kernel)
                if kernel == run.kernel:
                    samples.append(late_ms)
                    earliest_ms = min(2 * deadline_ms, 100)
    if not samples:
        print(f"{run.name}: no deadline fell in that kernel, only in {sorted(seen)}")
    return max(samples, default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    assert {run.kernel for run in KERNEL_RUNS} == {*KERNELS.split(), *LARGE_KERNELS.split()}

    print(f"{'ms after the deadline, at threads':50}", *(f"{n:7}" for n in options.threads))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for run in KERNEL_RUNS + REFERENCE_RUNS:
            if not re.search(options.rows, run.name):
                continue
            case = run.case()
            model = case.save(Path(folder) / "model.onnx")
            row = [measure(run, case, model, threads) for threads in options.threads]
            cells = (" missed" if ms is None else f"{ms:7.1f}" for ms in row)
            print(f"{run.name:50}", *cells, flush=True)
            results += row
    times = [ms for ms in results if ms is not None]
    print(
        f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms, limit {LIMIT_MS} ms"
    )
    return len(times) < len(results) or max(times) > LIMIT_MS


if __name__ == "__main__":
    sys.exit(main())
