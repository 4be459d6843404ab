"""Many nodes in one model, since starting a daemon costs more than running a node."""

import numpy as np

from support.models import DEFAULT_OPSET, Const, Graph


class Batch(Graph):
    """add() is as node_case, and every result is an output."""

    def __init__(self, *args, unknown_sizes=False, **options):
        super().__init__(*args, **options)
        self.results, self._unknown_sizes = [], unknown_sizes

    def _operand(self, value):
        if isinstance(value, np.ndarray | np.generic):
            return self.input(value, shape=[None] * value.ndim if self._unknown_sizes else None)
        return value.value if isinstance(value, Const) else value

    def add(self, op, *operands, **attributes):
        self.node(op, *map(self._operand, operands), **attributes)
        self.results += filter(None, self.nodes[-1].output)

    def case(self, annotate=True):
        return self.build(*self.results, annotate=annotate)


def node(op, *operands, **attributes):
    """A row for batch(). A numpy scalar is an initializer here, as a Python number is."""
    return op, [Const(x) if isinstance(x, np.generic) else x for x in operands], attributes


def batch(nodes, opset=DEFAULT_OPSET, unknown_sizes=False):
    """Node i is named ni and its outputs after it, so that a failure points at its row."""
    graph = Batch(opset, unknown_sizes=unknown_sizes)
    for i, (op, operands, attributes) in enumerate(nodes):
        names = [f"n{i}_{op}_{k}" for k in range(attributes.get("outputs", 1))]
        graph.add(op, *operands, name=f"n{i}", **attributes | {"outputs": names})
    return graph.case(annotate=False)


def check_batch(engine, nodes, opset=DEFAULT_OPSET, **options):
    """Level 0 knows the sizes from the file, and level 3 only from the request."""
    engine.check(batch(nodes, opset), levels=[0], **options)
    engine.check(batch(nodes, opset, unknown_sizes=True), levels=[3], **options)


def check_batch_gradients(engine, nodes, opset=DEFAULT_OPSET, size=12):
    """In parts, as every probe of one input sends all the others too."""
    for start in range(0, len(nodes), size):
        engine.check_gradients(batch(nodes[start : start + size], opset), probes=2)
