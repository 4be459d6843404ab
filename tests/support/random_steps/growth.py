"""A graph that knows its values as it grows, and the random choices that its steps share."""

import numpy as np

from support.models import Graph, as_array
from support.oracles import run_onnxruntime

SIZES = (1, 2, 3, 5, 7, 8, 13, 16, 17, 33)
CHANNELS = (1, 2, 3, 4, 8, 12, 16, 19, 32, 48, 67)

# On the same bits, every implementation of these gives the same bits.
_EXACT = """Abs Add Clip Concat Div Expand Flatten Gather Identity Max MaxPool Min Mul Neg Pad
    ReduceMax ReduceMin Relu Reshape Slice Split Sub Tile Transpose Unsqueeze Where"""
# Their gradients jump, so that an argument's last bit can decide one.
_KINKED = """Abs Clip Elu GlobalMaxPool HardSigmoid HardSwish LeakyRelu LpPool Max MaxPool Min PRelu
    ReduceL2 ReduceMax ReduceMin Relu Selu"""


class Growth(Graph):
    """A float32 graph whose inputs and constants are all numbers that `dtype` can hold."""

    def __init__(self, rng, dtype, opset):
        super().__init__(opset)
        self.rng, self.dtype, self.opset = rng, dtype, opset
        self.values = {}  # that later steps may use, as ONNX Runtime computes them
        self.inexact = set()
        self.kinks = []  # operators applied to an inexact value
        self.oracle_inputs = {}  # that give the same answer, and which float32 copes with better

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def below(self, limit):
        return int(self.rng.integers(limit))

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def axis(self, shape):
        return self.below(2 * len(shape)) - len(shape)

    def broadcast_shape(self, shape):
        kept = shape[self.below(len(shape) + 1) :]
        return [1 if self.chance(0.4) else size for size in kept]

    def given(self, value):
        """As an input or as a constant."""
        return self.input(value) if self.chance(0.3) else self.const(value)

    def operand(self, shape, scale=1.0):
        """An earlier value of that shape, or a new one."""
        earlier = [name for name, value in self.values.items() if value.shape == tuple(shape)]
        if earlier and scale == 1 and self.chance(0.7):
            return self.pick(earlier)
        return self.given(self.normal(*shape, scale=scale))

    def rounded(self, value):
        value = as_array(value)
        return value.astype(self.dtype).astype(np.float32) if value.dtype == np.float32 else value

    def const(self, value, name=None):
        return super().const(self.rounded(value), name)

    def input(self, value, name=None):
        """Some dimensions stay open, so that the load passes meet partial shapes."""
        shape = [self._name("n") if self.chance(0.2) else size for size in np.shape(value)]
        return super().input(self.rounded(value), name, shape)

    def node(self, op, *operands, **options):
        results = super().node(op, *operands, **options)
        follows_inexact = self.inexact.intersection(self.nodes[-1].input)
        if follows_inexact or op not in _EXACT.split():
            self.inexact.update(self.nodes[-1].output)
        if follows_inexact and op in _KINKED.split():
            self.kinks.append(op)
        return results

    def mark(self):
        return [len(part) for part in self._parts()]

    def _parts(self):
        return self.nodes, self.initializers, self.declared, self.kinks

    def undo(self, mark):
        for part, length in zip(self._parts(), mark):
            del part[length:]
        self.inputs = {info.name: self.inputs[info.name] for info in self.declared}

    def evaluate(self, name, mark):
        """The value of `name`, which was made after `mark` from `values` and new operands."""
        step = Graph(parent=self)
        step.nodes, step.initializers = self.nodes[mark[0] :], self.initializers[mark[1] :]
        for known, value in (self.inputs | self.values).items():
            step.input(self.oracle_inputs.get(known, value), known)
        return run_onnxruntime(step.build(name, annotate=False))[0]
