"""Benchmark results: lines for the terminal, which have the targets, and the manual's page."""

import re
import shutil
import statistics

from bench.workloads import BFLOAT16, FAST, HEADLINE, SECTIONS, WORKLOADS
from support import ROOT

# The part of a written page that another benchmark replaces.
GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
RIVAL_TITLES = {"ort": "ONNX Runtime", "openvino": "OpenVINO", "pytorch": "PyTorch"}


def _ms(value):
    if value is None:
        return "fails"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _threads(count):
    return f"{count} thread{'' if int(count) == 1 else 's'}"


def _verdict(speedup, target):
    if speedup is None:
        return "failed"
    return f"{speedup:.2f}x" + (" (short)" if speedup < target else "")


def _times(ratio):
    return f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"


def _share(row):
    return f"{row['share_of_peak']:.0%}" if row.get("share_of_peak", 0) >= 0.005 else ""


def progress_line(workload, threads, row):
    times = ", ".join(f"{engine} {_ms(ms)}" for engine, ms in row["ms"].items())
    peak = f"; {_share(row)} of {row['peak_gflops']:.0f} GFLOP/s" if _share(row) else ""
    errors = "".join(f"\n    {engine} failed: {why}" for engine, why in row["errors"].items())
    verdict = _verdict(row.get("speedup"), workload.target)
    head = f"{workload.key:23}{_threads(threads):10}{verdict:14}target {workload.target:.2f}x; "
    if workload.fast_target:
        verdict = _verdict(row.get("fast_speedup"), workload.fast_target)
        head += f"fast {verdict}, target {workload.fast_target:.2f}x; "
    return f"{head}{times} ms{peak}{errors}"


def startup_sentence(startup):
    return (
        "ResNet-50 is ready {ready_s:.2f} s after the start, and has answered its first request "
        "after {answered_s:.2f} s."
    ).format(**startup)


def startup_line(startup):
    memory = "It then holds {resident_mb:.0f} MB, for a {file_mb:.0f} MB file.".format(**startup)
    return f"{startup_sentence(startup)} {memory}"


def _rows(results, section):
    for workload in SECTIONS[section]:
        for threads, row in sorted(results["rows"].get(workload.key, {}).items()):
            yield workload, threads, row


def _rival_times(workload, row):
    """The time of each other engine with its best settings, or None if it fails."""
    times = {}
    for engine in (*workload.rivals, *workload.shown):
        times.setdefault(engine.partition(":")[0], []).append(row["ms"].get(engine))
    return {
        name: min(filter(None, found), default=None)
        for name, found in times.items()
        if name in RIVAL_TITLES
    }


def _table(head, lines):
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _against_rivals(rows):
    times = [_rival_times(workload, row) for workload, _, row in rows]
    rivals = [name for name in RIVAL_TITLES if any(name in found for found in times)]
    lines = []
    for (workload, threads, row), found in zip(rows, times):
        ours, best = row["ms"].get(workload.ours), min(filter(None, found.values()), default=None)
        theirs = [_ms(found[name]) if name in found else "" for name in rivals]
        speedup = _times(best / ours) if ours and best else ""
        # The peak is that of float32.
        share = "" if workload.is_quantized else _share(row)
        lines.append([workload.title, threads, _ms(ours), *theirs, speedup, share])
    head = ["workload", "threads", "inferd", *map(RIVAL_TITLES.get, rivals), "speed-up", "of peak"]
    width = len(head) if any(line[-1] for line in lines) else -1
    return _table(head[:width], [line[:width] for line in lines])


def _rounded(results):
    """`--precision fast` against the rivals' float32, and OpenVINO's bfloat16 if it has one."""
    rows = [(w, t, row) for w, t, row in _rows(results, HEADLINE) if "fast_speedup" in row]
    engines = [FAST, *[BFLOAT16] * any(BFLOAT16 in row["ms"] for _, _, row in rows)]
    head = ["workload", "threads", "speed-up", "inferd", "error", "OpenVINO, bfloat16", "error"]
    lines = []
    for workload, threads, row in rows:
        lines.append([workload.title, threads, _times(row["fast_speedup"])])
        for engine in engines:
            error = row["distances"].get(engine)
            lines[-1] += [_ms(row["ms"].get(engine)), f"{error:.0e}" if error else ""]
    return lines and _table(head[: len(lines[0])], lines)


def _against_itself(results):
    """Ratios alone: a model's own time stands in its row above."""
    return [
        [f"{workload.title}, against {workload.against}", threads, f"{1 / row['speedup']:.2f}"]
        for workload in WORKLOADS.values()
        for threads, row in sorted(results["rows"].get(workload.key, {}).items())
        if workload.against and "speedup" in row
    ]


def _speedups(results):
    by_threads = {}
    for workload, threads, row in _rows(results, HEADLINE):
        if "speedup" in row:
            by_threads.setdefault(threads, {})[workload.title] = row["speedup"]
    return by_threads


def _stem(results):
    return "performance-" + results["machine"]["kind"].lower().replace("-", "")


def markdown(results):
    parts = [
        "# Performance with {kind}".format(**results["machine"]),
        "Measured on {cpu}, with {versions}.".format(**results["machine"])
        + " [Performance](performance.md) says how, and how to read the tables.",
    ]
    parts += [
        f"At {_threads(threads)}, the geometric mean of the {len(found)} float32 networks' "
        f"speed-ups is **{statistics.geometric_mean(found.values()):.2f}x**, and their median "
        f"{statistics.median(found.values()):.2f}x. They range from "
        f"{min(found.values()):.2f}x to {max(found.values()):.2f}x."
        for threads, found in _speedups(results).items()
    ]
    parts.append(f"![Speed-up over the faster rival]({_stem(results)}.svg)")
    for section in SECTIONS:
        rows = [(w, t, row) for w, t, row in _rows(results, section) if _rival_times(w, row)]
        if rows:
            parts += [f"## {section}", _against_rivals(rows)]
            if any(row.get("quick") for _, _, row in rows):
                parts.append("Measured with `QUICK=1`, so noisier than a full run.")
        if section == HEADLINE and (table := _rounded(results)):
            parts += ["## With `--precision fast`", table]
    if lines := _against_itself(results):
        head = ["workload", "threads", "ratio of times"]
        parts += ["## inferd against itself", _table(head, lines)]
    if "startup" in results:
        parts += ["## Start-up", startup_sentence(results["startup"])]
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
    page, chart = folder / "results.md", folder / f"{_stem(results)}.svg"
    page.write_text(markdown(results))
    draw_chart(results, chart)
    if update_docs:
        shutil.copyfile(page, ROOT / "docs" / f"{chart.stem}.md")
        shutil.copyfile(chart, ROOT / "docs" / chart.name)
