"""A 12-megapixel JPEG through ResNet-50 on one thread: inferd over HTTP, against Pillow and ONNX
Runtime in this process."""

import argparse
import io
import re
import statistics
import time
from pathlib import Path

import numpy as np
import PIL
from PIL import Image, ImageOps

from bench.report import GENERATED
from models import image_folders, photographs
from support import ROOT, Server
from support.oracles import import_onnxruntime

TARGET = 1.3
ROUNDS = 25
PAGE = ROOT / "docs" / "images.md"
SHORTER, SIDE = 256, 224
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CASES = {
    "4032 x 3024": ("chelsea", (4032, 3024)),
    "3024 x 4032, stored on its side": ("chelsea", (3024, 4032), 6),
}


def rival(folder):
    """What the model's image processor does, with no needless copy."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def classify(file):
        image = Image.open(io.BytesIO(file))
        ImageOps.exif_transpose(image, in_place=True)
        width, height = (SHORTER * side // min(image.size) for side in image.size)
        left, top = (width - SIDE) // 2, (height - SIDE) // 2
        image = image.resize((width, height), Image.BICUBIC).crop(
            (left, top, left + SIDE, top + SIDE)
        )
        pixels = (np.asarray(image, np.float32) / 255 - MEAN) / STD
        logits = session.run(None, {"pixel_values": pixels.transpose(2, 0, 1)[None]})[0][0]
        scores = np.exp(logits - logits.max())
        return np.sort(scores / scores.sum())[:-6:-1]

    return classify


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def measure(server, theirs, file):
    """The medians of each side, in ms. They take turns."""

    def ours(file):
        return [one["score"] for one in server.post("/infer", file)["results"][0]["labels"]]

    def cpu():
        return time.process_time() + cpu_seconds(server.process.pid)

    np.testing.assert_allclose(ours(file), theirs(file), atol=1e-3)
    times = {run: [] for run in (ours, theirs)}
    for _ in range(ROUNDS):
        for run, taken in times.items():
            used, started = cpu(), time.perf_counter()
            run(file)
            taken.append((time.perf_counter() - started, cpu() - used))
    return [[1000 * statistics.median(kind) for kind in zip(*taken)] for taken in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true", help=f"write the table to {PAGE.name}")
    arguments = parser.parse_args()
    folder = image_folders.folder(image_folders.RESNET)
    theirs, speedups = rival(folder), []
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = f"Pillow {PIL.__version__} and ONNX Runtime {import_onnxruntime().__version__}"
    lines = [f"Measured on {cpu[1] if cpu else 'an unnamed CPU'}, with {versions}.", ""]
    lines += ["| JPEG | MB | inferd, ms | Python, ms | speed-up | in CPU time |", "|---" * 6 + "|"]
    with Server(f"resnet={folder}", "--threads", 1) as server:
        for name, case in CASES.items():
            file = photographs.from_camera(*case)
            (our_ms, our_cpu), (their_ms, their_cpu) = measure(server, theirs, file)
            speedups.append(their_ms / our_ms)
            lines.append(
                f"| {name} | {len(file) / 1e6:.1f} | {our_ms:.0f} | {their_ms:.0f} "
                f"| {speedups[-1]:.2f}x | {their_cpu / our_cpu:.2f}x |"
            )
    table = "\n".join(lines) + "\n"
    print(f"{table}\nThe target of {TARGET}x is {'met' if min(speedups) >= TARGET else 'MISSED'}.")
    if arguments.docs:
        PAGE.write_text(GENERATED.sub(lambda _: table, PAGE.read_text()))


if __name__ == "__main__":
    main()
