"""Resident memory against the size of the file, for each format of weights and for real models."""

import sys
import tempfile
from pathlib import Path

import onnx

from models import catalog
from support import Graph, Server, randn
from support.serving import metric
from support.weight_formats import PRODUCTS

WIDTH, LAYERS, ROWS = 2048, 40, 16
SERVING, AFTER_GRADIENT, ALLOWANCE = 1.15, 1.3, 40e6
REAL_MODELS = ("smollm2", "smollm2_float16", "minilm_float16", "minilm_o4")
# Their gradients also keep activations that are large beside the file, so they have no target.
IMAGE_MODELS = ("vit_b16", "resnet50")


def report(title, path, feed, seeds, **gradient):
    """Prints a row, and returns whether it is within its targets."""
    size, cells, met = path.stat().st_size, [], True
    with Server(path, "--threads", 1) as server:
        steps = [
            (lambda: server.infer(feed), SERVING),
            (lambda: server.gradients(feed, seeds, **gradient), AFTER_GRADIENT),
        ]
        for request, target in steps:
            request()
            resident, held = server.status("VmRSS") * 1024, metric(server, "inferd_weight_bytes")
            fits = resident <= target * size + ALLOWANCE
            verdict = "" if fits else " (over)"
            cells.append(f"{resident / 1e6:5.0f} MB{verdict:7} weights {held / size:.2f}x  ")
            met &= fits
    print(f"{title:22}{size / 1e6:6.0f} MB  {''.join(cells)}", flush=True)
    return met


def stack_of_layers(name, folder):
    g = Graph()
    y = g.input(randn(ROWS, WIDTH))
    for _ in range(LAYERS):
        y = g.Tanh(PRODUCTS[name](g, y, WIDTH, WIDTH)[0])
    path = g.build(y, annotate=False).save(Path(folder, "model.onnx"))
    return path, g.inputs, {y: randn(ROWS, WIDTH)}


def main():
    print(f"{'':22}{'file':>9}  {'after a request':31}after a gradient")
    with tempfile.TemporaryDirectory() as folder:
        met = [report(name, *stack_of_layers(name, folder)) for name in PRODUCTS]
    for name in REAL_MODELS:
        path, feed = catalog.path(name), catalog.sample(name).feeds[0]
        graph = onnx.load(path).graph
        tables = {weight.name for weight in graph.initializer if "embed" in weight.name}
        tokens = next(n for n in graph.node if n.op_type == "Gather" and n.input[0] in tables)
        seeds = {graph.output[0].name: {"index": 0}}
        met.append(report(name, path, feed, seeds, wrt=[tokens.output[0]]))
    for name in IMAGE_MODELS:
        sample = catalog.sample(name)
        report(name, catalog.path(name), sample.feeds[0], sample.seeds)
    return None if all(met) else "some rows take more memory than they should"


if __name__ == "__main__":
    sys.exit(main())
