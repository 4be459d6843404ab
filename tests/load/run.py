"""The server's own speed, on loopback. Prints the tables of docs/server-performance.md."""

import argparse
import contextlib
import io
import os
import re
import resource
import tempfile
from pathlib import Path

from load import resnet, throughput
from models import catalog
from support import ROOT

LEAST_SPEEDUP = 10
MOST_OVERHEAD_MS = {"binary": 1, "JSON": 6}
MOST_HEALTH_MS = 50
RELOADS = 10
PAGE = ROOT / "docs" / "server-performance.md"


def verdict(met):
    return "met" if met else "MISSED"


def report_conditions(quick):
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else 'an unnamed CPU'}, with a "
        f"load average of {os.getloadavg()[0]:.0f} at the start{'; QUICK=1' if quick else ''}.\n"
    )


def report_throughput(quick):
    with tempfile.TemporaryDirectory() as folder:
        results = throughput.measure(Path(folder), seconds=1, rounds=3 if quick else 15)
    print(f"| server | requests/s | p50 ms | p99 ms | inferd over it; target {LEAST_SPEEDUP}x |")
    print("|---|--:|--:|--:|---|")
    for name, run in results.items():
        speedup = results["inferd"]["rate"] / run["rate"]
        ratio = "" if "inferd" in name else f"{speedup:.1f}x, {verdict(speedup >= LEAST_SPEEDUP)}"
        print(f"| {name} | {run['rate']:,.0f} | {run['p50']:.2f} | {run['p99']:.2f} | {ratio} |")
    print()


def report_overhead(quick):
    print("| body | size | p50 ms | p99 ms | target for p50 |\n|---|--:|--:|--:|---|")
    for kind, run in resnet.overhead(catalog.path("resnet50"), 50 if quick else 300).items():
        limit = MOST_OVERHEAD_MS[kind]
        print(
            f"| {kind} | {run['bytes'] / 1e6:.1f} MB | {run['p50']:.2f} | {run['p99']:.2f} "
            f"| {limit} ms, {verdict(run['p50'] < limit)} |"
        )
    print()


def report_overload(quick):
    run = resnet.overload(catalog.path("resnet50"), seconds=3 if quick else 10)
    print(
        "Overload: {offered:.0f} requests/s against a capacity of {capacity:.0f}; "
        "statuses {statuses}; resident {resting_mb:.0f} MB at rest, {peak_mb:.0f} MB at most; "
        "health p50 {health_p50:.1f} ms, slowest {health_max:.1f} ms; ".format(**run)
        + f"target {MOST_HEALTH_MS} ms {verdict(run['health_max'] < MOST_HEALTH_MS)}\n"
    )


def report_unload(_quick):
    resident = resnet.unload(catalog.path("resnet50"), RELOADS)
    print(
        f"Resident: {resident['serving']:.0f} MB serving, {resident['reloaded']:.0f} MB after "
        f"{RELOADS} reloads, {resident['unloaded']:.0f} MB after unload\n"
    )


PARTS = {
    "conditions": report_conditions,
    "throughput": report_throughput,
    "overhead": report_overhead,
    "overload": report_overload,
    "unload": report_unload,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--docs", action="store_true", help="put the results in the page")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for part in arguments.parts:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            PARTS[part](arguments.quick)
        print(output.getvalue(), end="", flush=True)
        if arguments.docs:
            place = rf"(?s)(?<=<!-- {part} -->\n).*?(?=<!-- end -->)"
            PAGE.write_text(re.sub(place, "\n" + output.getvalue(), PAGE.read_text(), count=1))
