"""Models that several of the page's tests use."""

import numpy as np

from support import Graph, randn


def colour_case():
    """Its three classes are red, green and blue, judged by the left half of the image."""
    g = Graph()
    x = g.input(randn(1, 3, 16, 16), "image", shape=["batch", 3, 16, 16])
    weight = 5 * np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1)
    y = g.Conv(
        x, g.const(weight, "kernel"), [0.0] * 3, strides=[1, 1], name="conv", outputs="mixed"
    )
    y = g.Slice(g.Relu(y, name="relu", outputs="rectified"), [0], [8], [3], name="left half")
    return g.build(g.Flatten(g.GlobalAveragePool(y), outputs="scores"))
