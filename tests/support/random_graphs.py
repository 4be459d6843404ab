"""Seeded random graphs, with broadcasts, odd sizes, shared values and extra outputs."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from support.differences import float_inputs, retyped
from support.models import Case
from support.oracles import run_onnxruntime
from support.random_forests import forest_case
from support.random_quantized import quantized_case
from support.random_steps import dense, sequences, windows
from support.random_steps.growth import CHANNELS, SIZES, Growth

MAX_ELEMENTS = 60_000
LARGEST_NUMBER = 8  # so that the next step amplifies no error by much


@dataclass
class Trial:
    """`expected` is ONNX Runtime's. A tolerance is absolute, or None for the datatype's own."""

    case: Case
    expected: list
    tolerances: list
    wrt: list = field(default_factory=list)  # if its gradients are stable enough to compare
    in_float32: Case = None


def past_float16(g, x, shape):
    """Some linear operator, on numbers that float16 cannot hold."""
    large = g.Mul(g.Mul(x, 4096.0), 4096.0)
    y = g.pick(
        [
            lambda: g.pick([dense.view, dense.movement, dense.product, windows.resize])(
                g, large, shape
            ),
            lambda: g.node("Reduce" + g.pick(["Mean", "Max", "Sum", "L2"]), large, [g.axis(shape)]),
            lambda: g.LeakyRelu(large, alpha=0.5),
        ]
    )()
    return y and g.Div(g.Div(y, 4096.0), 4096.0)


STEPS = {
    dense.activation: 6,
    dense.spelled_activation: 2,
    dense.arithmetic: 6,
    dense.per_channel: 3,
    dense.where: 1,
    dense.expansion: 1,
    dense.product: 4,
    dense.feed_forward: 1,
    dense.pooled_token: 1,
    dense.whole_numbers: 0.5,
    dense.normalization: 3,
    dense.flat_rows: 1,
    dense.reduction: 2,
    dense.view: 2,
    dense.movement: 3,
    dense.redundancy: 2,
    past_float16: 1,
    windows.convolution: 10,
    windows.residual_block: 3,
    windows.inverted_block: 6,
    windows.thin_convolution: 1,
    windows.transposed_convolution: 2,
    windows.pool: 3,
    windows.resize: 1,
    windows.shuffle: 1,
    sequences.spelled_attention: 2,
    sequences.attention_pooling: 1,
    sequences.attention: 3,
    sequences.recurrent: 3,
}


class RandomGraph:
    """Floats of one type. ONNX Runtime runs a 16-bit graph's float32 twin, since that is what such
    a graph means here."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        dtype = rng.choice([np.float32, np.float16, ml_dtypes.bfloat16], p=[0.8, 0.15, 0.05])
        self._g = Growth(rng, dtype, int(rng.choice([21, 23])))
        self._avoids_kinks = self._g.chance(0.3)

    def _first_shape(self):
        g = self._g
        if g.chance(0.3):
            return [g.pick(SIZES) for _ in range(g.below(3))] + [g.pick(CHANNELS)]
        sizes = g.pick(
            [[(*SIZES, 150)], [SIZES] * 2, [SIZES] * 2, [SIZES[:4], SIZES[:8], SIZES[:8]]]
        )
        return [g.pick([1, 2]), g.pick(CHANNELS), *map(g.pick, sizes)]

    def _grow(self, x):
        """The new value, or None."""
        g, odds = self._g, np.array(list(STEPS.values()))
        step, mark = g.rng.choice(list(STEPS), p=odds / odds.sum()), g.mark()
        y = step(g, x, list(g.values[x].shape))
        if y is None or (self._avoids_kinks and g.kinks):
            g.undo(mark)
            return None
        value = g.evaluate(y, mark)
        if (largest := np.abs(value).max()) > LARGEST_NUMBER:
            factor = 2.0 ** -math.ceil(math.log2(largest / LARGEST_NUMBER))
            y, value = g.Mul(y, factor), value * np.float32(factor)
        if value.ndim and value.size <= MAX_ELEMENTS:
            g.values[y] = value
        return y

    def _float32_case(self):
        g = self._g
        first = g.input(g.normal(*self._first_shape()))
        g.values[first] = g.inputs[first]
        leaves, length = [], 3 + g.below(25)
        while len(g.nodes) < length:
            usable = list(g.values)
            x = usable[-1] if g.chance(0.8) else g.pick(usable)
            if y := self._grow(x):
                if x in leaves and g.chance(0.9):
                    leaves.remove(x)
                leaves.append(y)
        return g.build(*leaves, annotate=False)

    def trial(self):
        g, wide = self._g, self._float32_case()
        feed = {name: g.oracle_inputs.get(name, value) for name, value in wide.inputs.items()}
        expected = [y.astype(g.dtype) for y in run_onnxruntime(Case(wide.model, feed))]
        wrt = [] if g.kinks else float_inputs(wide)
        return Trial(retyped(wide, g.dtype), expected, [None] * len(expected), wrt, wide)

    def build(self):
        return retyped(self._float32_case(), self._g.dtype)


def random_trial(seed):
    """Most are of floats. The others are quantized, or tree ensembles."""
    generate = {0: forest_case, 1: quantized_case, 2: quantized_case, 3: quantized_case}.get(
        seed % 13
    )
    if not generate:
        return RandomGraph(seed).trial()
    case, tolerances = generate(np.random.default_rng(seed))
    return Trial(case, run_onnxruntime(case), tolerances)
