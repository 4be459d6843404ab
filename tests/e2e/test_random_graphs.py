"""Optimisation changes no answer. GRAPH_SEEDS=START:STOP tries other graphs."""

import os

import numpy as np
import pytest

from support import assert_same, run_onnxruntime
from support.random_graphs import RandomGraph

SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0:150").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_level_3_agrees_with_level_0_and_onnxruntime(engine, seed):
    case = RandomGraph(seed).build()
    optimized = engine.run(case, 3)
    oracles = {"level 0": engine.run(case, 0), "ONNX Runtime": run_onnxruntime(case)}
    for oracle, outputs in oracles.items():
        for name, got, want in zip(case.output_names, optimized, outputs):
            tolerance = 1e-4 * np.abs(want).max(initial=1)
            assert_same(got, want, 0, tolerance, f"{name} against {oracle}")
