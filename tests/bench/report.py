"""Benchmark results as text, as Markdown tables and as a chart."""

import re
import shutil
import statistics

from bench.workloads import SECTIONS
from support import ROOT

CHART = "performance.svg"
HEADLINE = "Float32"
PAGE = ROOT / "docs" / "performance.md"
GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
RIVAL_TITLES = {
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
    "pytorch": "PyTorch",
    "inferd": "inferd, compared",
}


def _ms(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _threads(count):
    return f"{count} thread{'' if int(count) == 1 else 's'}"


def _verdict(workload, row):
    if "speedup" not in row:
        return "failed"
    return f"{row['speedup']:.2f}x" + (" (short)" if row["speedup"] < workload.target else "")


def _share(row):
    return f"{row['share_of_peak']:.0%}" if row.get("share_of_peak", 0) >= 0.005 else ""


def progress_line(workload, threads, row):
    times = ", ".join(f"{engine} {_ms(ms)}" for engine, ms in row["ms"].items())
    peak = f"; {_share(row)} of {row['peak_gflops']:.0f} GFLOP/s" if _share(row) else ""
    errors = "".join(f"\n    {engine} failed: {why}" for engine, why in row["errors"].items())
    head = f"{workload.key:21}{_threads(threads):10}{_verdict(workload, row):14}"
    return f"{head}target {workload.target:.2f}x; {times} ms{peak}{errors}"


def startup_sentence(startup):
    return (
        "ResNet-50 is ready {ready_s:.2f} s after the start, and has answered its first request "
        "after {answered_s:.2f} s. It then holds {resident_mb:.0f} MB, for a {file_mb:.0f} MB file."
    ).format(**startup)


def _rows(results, section):
    for workload in SECTIONS[section]:
        for threads, row in sorted(results["rows"].get(workload.key, {}).items()):
            yield workload, threads, row


def _rival_times(workload, row):
    """The time of each rival with its best settings."""
    times = {}
    for engine in (*workload.rivals, *workload.shown):
        times.setdefault(engine.partition(":")[0], []).append(row["ms"].get(engine))
    return {
        name: _ms(min(filter(None, found))) if any(found) else "fails"
        for name, found in times.items()
    }


def _table(rows):
    times = [_rival_times(workload, row) for workload, _, row in rows]
    rivals = [name for name in RIVAL_TITLES if any(name in found for found in times)]
    head = ["threads", "inferd", *map(RIVAL_TITLES.get, rivals), "speed-up", "target", "of peak"]
    lines = [["workload", *head], ["---", *["---:"] * len(head)]]
    for (workload, threads, row), found in zip(rows, times):
        ours = _ms(row["ms"][workload.ours]) if workload.ours in row["ms"] else "fails"
        target = f"{workload.target:.2f}x" if workload.target else ""
        theirs = [found.get(name, "") for name in rivals]
        verdict = _verdict(workload, row)
        lines.append([workload.title, threads, ours, *theirs, verdict, target, _share(row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _speedups(results):
    by_threads = {}
    for workload, threads, row in _rows(results, HEADLINE):
        if "speedup" in row:
            by_threads.setdefault(threads, {})[workload.title] = row["speedup"]
    return by_threads


def markdown(results):
    parts = ["Measured on {cpu}, with {versions}.".format(**results["machine"])]
    parts += [
        f"At {_threads(threads)}, the geometric mean of the {len(found)} float32 speed-ups is "
        f"**{statistics.geometric_mean(found.values()):.2f}x**, and the lowest is "
        f"{min(found.values()):.2f}x."
        for threads, found in _speedups(results).items()
    ]
    parts.append(f"![Speed-up over the faster rival]({CHART})")
    for section in SECTIONS:
        if rows := list(_rows(results, section)):
            parts += [f"### {section}", _table(rows)]
            if any(row.get("quick") for _, _, row in rows):
                parts.append("Measured with `QUICK=1`, so noisier than a full run.")
    if "startup" in results:
        parts += ["### Start-up and memory", startup_sentence(results["startup"])]
    return "\n\n".join(parts) + "\n"


def draw_chart(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "inferd", "font.size": 9})
    series = _speedups(results)
    titles = list(dict.fromkeys(title for found in series.values() for title in found))
    figure = Figure(figsize=(8, 1.2 + 0.38 * len(titles)), layout="constrained")
    axes = figure.subplots()
    for i, (threads, found) in enumerate(series.items()):
        height = 0.8 / len(series)
        places = [titles.index(title) - 0.4 + (i + 0.5) * height for title in found]
        bars = axes.barh(places, list(found.values()), height, label=_threads(threads))
        axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=8)
        axes.legend(frameon=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(titles)), titles)
    axes.set_xlabel("time of the faster of ONNX Runtime and OpenVINO, over inferd's")
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def write(results, folder, update_docs):
    text = markdown(results)
    (folder / "results.md").write_text(text)
    draw_chart(results, folder / CHART)
    if update_docs:
        PAGE.write_text(GENERATED.sub(lambda _: text, PAGE.read_text()))
        shutil.copyfile(folder / CHART, PAGE.with_name(CHART))
