"""The server's own speed, on loopback. Fails if it misses a target.

Each part gives its text for docs/server-performance.md, and whether each of its targets is met.
"""

import argparse
import os
import re
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from load import grpc_speed, isolation, resnet, throughput
from models import catalog
from support import ROOT

LEAST_SPEEDUP = 10
MOST_OVERHEAD_MS = {"binary": 1, "JSON": 6}
LEAST_GRPC_SHARE = 0.5  # of the rate over HTTP
MOST_GRPC_OVERHEAD_MS = 1.5
MOST_HEALTH_MS = 50
MOST_WAIT_MS = 100
MOST_GROWTH = 15  # of the time to start, for ten times the models
RELOADS = 10
PAGE = ROOT / "docs" / "server-performance.md"


def table(head, rows):
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def report_conditions(quick):
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    text = (
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else 'an unnamed CPU'}, with a "
        f"load average of {os.getloadavg()[0]:.0f} at the start{'; QUICK=1' if quick else ''}."
    )
    return text, {}


def report_throughput(quick):
    with tempfile.TemporaryDirectory() as folder:
        results = throughput.measure(Path(folder), seconds=1, rounds=3 if quick else 15)
    rows, targets = [], {}
    for name, run in results.items():
        speedup, ratio = results["inferd"]["rate"] / run["rate"], ""
        if "inferd" not in name:
            ratio = f"{speedup:.1f}x"
            targets[f"{LEAST_SPEEDUP}x the rate of {name}"] = speedup >= LEAST_SPEEDUP
        rows.append([name, f"{run['rate']:,.0f}", f"{run['p50']:.2f}", f"{run['p99']:.2f}", ratio])
    return table(["server", "requests/s", "p50 ms", "p99 ms", "inferd over it"], rows), targets


def report_overhead(quick):
    rows, targets = [], {}
    for kind, run in resnet.overhead(catalog.path("resnet50"), 50 if quick else 300).items():
        limit = MOST_OVERHEAD_MS[kind]
        targets[f"a {kind} round trip adds under {limit} ms"] = run["p50"] < limit
        size = f"{run['bytes'] / 1e6:.1f} MB"
        rows.append([kind, size, f"{run['p50']:.2f}", f"{run['p99']:.2f}"])
    return table(["body", "size", "p50 ms", "p99 ms"], rows), targets


def report_grpc_throughput(quick):
    with tempfile.TemporaryDirectory() as folder:
        rates = grpc_speed.rates(Path(folder), rounds=3 if quick else 9)
    shares = {name: rate / rates[grpc_speed.HTTP] for name, rate in rates.items()}
    rows = [[name, f"{rate:,.0f}", f"{shares[name]:.2f}"] for name, rate in rates.items()]
    target = f"gRPC has {LEAST_GRPC_SHARE} of the rate over HTTP"
    met = min(shares.values()) >= LEAST_GRPC_SHARE
    return table(["client", "requests/s", "over HTTP's"], rows), {target: met}


def report_grpc_overhead(quick):
    run = grpc_speed.overhead(catalog.path("resnet50"), 50 if quick else 300)
    rows = [["raw", f"{run['bytes'] / 1e6:.1f} MB", f"{run['p50']:.2f}", f"{run['p99']:.2f}"]]
    target = f"a gRPC round trip adds under {MOST_GRPC_OVERHEAD_MS} ms"
    met = run["p50"] < MOST_GRPC_OVERHEAD_MS
    return table(["contents", "size", "p50 ms", "p99 ms"], rows), {target: met}


def report_overload(quick):
    run = resnet.overload(catalog.path("resnet50"), seconds=3 if quick else 10)
    rows = [
        ["requests a second, offered", f"{run['offered']:.0f}"],
        ["requests a second, of one client on an idle daemon", f"{run['capacity']:.0f}"],
        *([f"replies with status {s}", f"{n:,}"] for s, n in sorted(run["statuses"].items())),
        ["growth of resident memory", f"{run['peak_mb'] - run['resting_mb']:.0f} MB"],
        ["readiness, p50", f"{run['health_p50']:.1f} ms"],
        ["readiness, slowest", f"{run['health_max']:.1f} ms"],
    ]
    target = f"readiness answers within {MOST_HEALTH_MS} ms under overload"
    return table(["measure", "value"], rows), {target: run["health_max"] < MOST_HEALTH_MS}


def report_unload(_quick):
    resident = resnet.unload(catalog.path("resnet50"), RELOADS)
    states = {"serving": "serving", "reloaded": f"after {RELOADS} reloads", "unloaded": "unloaded"}
    rows = [[title, f"{resident[state]:.0f} MB"] for state, title in states.items()]
    return table(["state", "resident memory"], rows), {}


def report_isolation(quick):
    loads = {
        f"{isolation.SLOW_MODELS} models that never finish": isolation.beside_endless_models,
        f"{isolation.PASSES} backward passes": isolation.beside_backward_passes,
    }
    rows, targets = [], {}
    for name, measure in loads.items():
        with tempfile.TemporaryDirectory() as folder:
            run = measure(Path(folder), 50 if quick else 200)
        target = f"a small request waits under {MOST_WAIT_MS} ms beside {name}"
        targets[target] = max(run["wait"]) < MOST_WAIT_MS
        figures = [of(run[time]) for time in ("wait", "trip") for of in (statistics.median, max)]
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
    head = ["beside", "wait, p50 ms", "longest", "round trip, p50 ms", "longest"]
    return table(head, rows), targets


def report_startup(_quick):
    seconds = {}
    for count in (500, 5000):
        with tempfile.TemporaryDirectory() as folder:
            seconds[count] = isolation.seconds_to_start(Path(folder), count)
    rows = [[f"{count:,}", f"{time:.2f}"] for count, time in seconds.items()]
    target = "the time to start is linear in the models"
    return table(["models", "seconds"], rows), {target: seconds[5000] < MOST_GROWTH * seconds[500]}


PARTS = {
    "conditions": report_conditions,
    "throughput": report_throughput,
    "overhead": report_overhead,
    "grpc-throughput": report_grpc_throughput,
    "grpc-overhead": report_grpc_overhead,
    "overload": report_overload,
    "isolation": report_isolation,
    "startup": report_startup,
    "unload": report_unload,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--docs", action="store_true", help="put the results in the page")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    missed = []
    for part in arguments.parts:
        text, targets = PARTS[part](arguments.quick)
        verdicts = [f"{'met' if met else 'MISSED'}: {target}" for target, met in targets.items()]
        print(text, *verdicts, "", sep="\n", flush=True)
        missed += [target for target, met in targets.items() if not met]
        if arguments.docs:
            place = rf"(?s)(?<=<!-- {part} -->\n).*?(?=<!-- end -->)"
            PAGE.write_text(re.sub(place, f"\n{text}\n\n", PAGE.read_text(), count=1))
    return f"Missed: {'; '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
