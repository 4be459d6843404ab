"""Shapley values of three forests on one thread: inferd over HTTP, and shap in process."""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.run import describe_machine
from models import forests
from support import ROOT, Server
from support.shapley import attributions_of, explain

TARGET, BACKGROUND, ROUNDS = 1.0, 100, {1: 31, 100: 3}  # By the count of rows.
PAGE = ROOT / "docs" / "explain.md"


def timed(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    return work(rows), (time.perf_counter() - started) * 1e3


def compare(server: Server, trained: forests.Trained, count: int, rounds: int) -> np.ndarray:
    """The medians of our time, of shap's, and of their ratio within a round."""
    background, unseen = np.split(trained.unseen, [BACKGROUND])
    explainer = forests.explainer(trained.estimator, background)

    def ours(rows: np.ndarray) -> np.ndarray:
        return attributions_of(explain(server, rows, background, target=1))

    def theirs(rows: np.ndarray) -> np.ndarray:
        return forests.by_class(explainer.shap_values(rows, check_additivity=False), 2)[..., 1]

    ours(unseen[:count])
    times = []
    for turn in range(rounds):
        rows = np.roll(unseen, turn * count, axis=0)[:count]
        (found, our_ms), (expected, their_ms) = timed(ours, rows), timed(theirs, rows)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
        times.append([our_ms, their_ms, their_ms / our_ms])
    return np.median(times, axis=0)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true", help="put the results in the page")
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    lines = ["| | rows | inferd, ms | `shap`, ms | ratio |", "|---|--:|--:|--:|--:|"]
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for library in forests.LIBRARIES:
            trained, path = forests.train(library, classes=2), Path(folder, "model.onnx")
            path.write_bytes(trained.model.SerializeToString())
            with Server(path, "--threads", 1) as server:
                for count, rounds in ROUNDS.items():
                    ours, theirs, ratio = compare(server, trained, count, rounds)
                    lines += [
                        f"| {library} | {count} | {ours:,.1f} | {theirs:,.1f} | {ratio:.1f} |"
                    ]
                    ratios.append(ratio)
    text = "\n".join([*lines, "", f"{describe_machine()['cpu']}."])
    print(text, f"at least {min(ratios):.2f}x as fast as shap; the target is {TARGET}x", sep="\n")
    if options.docs:
        place = r"(?s)(?<=<!-- shapley -->\n).*?(?=<!-- end -->)"
        PAGE.write_text(re.sub(place, f"\n{text}\n\n", PAGE.read_text(), count=1))
    return bool(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
