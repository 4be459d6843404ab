"""Writes cell.onnx: one step of a GRU with seeded random weights, and a linear read-out."""

from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    cell (float[1,1,1] x, float[1,1,8] h) => (float[1,1,1] y, float[1,1,8] h_next) {
        steps, h_next = GRU <hidden_size = 8> (x, W, R, B, "", h)
        y = MatMul(h_next, readout)
    }
""")
rng = np.random.default_rng(1)
weights = {name: rng.normal(0, 0.3, (1, 24, width)) for name, width in (("W", 1), ("R", 8))}
weights["B"] = np.r_[np.full(8, 1.5), np.zeros(40)][None]  # a high update gate remembers longer
weights["readout"] = rng.normal(0, 1, (8, 1))
for name, value in weights.items():
    model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
onnx.save(model, Path(__file__).with_name("cell.onnx"))
