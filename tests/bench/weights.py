"""Resident memory against the size of the file, for each format of weights and for real models."""

import sys
import tempfile
from pathlib import Path

from models import catalog
from support import Graph, Server, randn
from support.weight_formats import PRODUCTS, WITHOUT_GRADIENT

WIDTH, LAYERS, ROWS = 2048, 40, 16
SERVING, AFTER_GRADIENT, ALLOWANCE = 1.15, 1.3, 40e6
REAL_MODELS = ("smollm2", "smollm2_float16", "minilm_float16", "minilm_o4", "vit_b16", "resnet50")


def report(title, path, feed, seeds):
    """Prints a row, and returns whether it is within its targets."""
    size, cells, met = path.stat().st_size, [], True
    with Server(path, "--threads", 1) as server:
        steps = [(lambda: server.infer(feed), SERVING)]
        steps += [(lambda: server.gradients(feed, seeds), AFTER_GRADIENT)] * bool(seeds)
        for request, target in steps:
            request()
            resident = server.status("VmRSS") * 1024
            fits = resident <= target * size + ALLOWANCE
            cells.append(
                f"{resident / 1e6:6.0f} MB {resident / size:.2f}x{'' if fits else ' (over)':7}"
            )
            met &= fits
    print(f"{title:22}{size / 1e6:6.0f} MB  {''.join(cells)}", flush=True)
    return met


def stack_of_layers(name, folder):
    g = Graph()
    y = g.input(randn(ROWS, WIDTH))
    for _ in range(LAYERS):
        y = g.Tanh(PRODUCTS[name](g, y, WIDTH, WIDTH)[0])
    path = g.build(y, annotate=False).save(Path(folder, "model.onnx"))
    return path, g.inputs, {} if name in WITHOUT_GRADIENT else {y: randn(ROWS, WIDTH)}


def main():
    print(f"{'':22}{'file':>9}  {'after a request':22}after a gradient")
    with tempfile.TemporaryDirectory() as folder:
        met = [report(name, *stack_of_layers(name, folder)) for name in PRODUCTS]
    for name in REAL_MODELS:
        sample = catalog.sample(name)
        met.append(report(name, catalog.path(name), sample.feeds[0], sample.seeds))
    return None if all(met) else "some rows take more memory than they should"


if __name__ == "__main__":
    sys.exit(main())
