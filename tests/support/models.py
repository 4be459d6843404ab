"""Builds small ONNX models from numpy values."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

DEFAULT_OPSET = 23
_DOMAIN_VERSIONS = {"ai.onnx.ml": 3}
_IR_VERSION = 11
_rng = np.random.default_rng(0)


def reseed(seed):
    global _rng
    _rng = np.random.default_rng(seed)


def randn(*shape, dtype=np.float32):
    """Normal values. Each test starts the stream again, from a seed of its own."""
    return np.asarray(_rng.standard_normal(shape), dtype)


@dataclass
class Const:
    """Marks an operand of node_case as an initializer."""

    value: object


@dataclass
class Case:
    """A model and inputs for it."""

    model: onnx.ModelProto
    inputs: dict

    @property
    def output_names(self):
        return [output.name for output in self.model.graph.output]

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.model.SerializeToString())
        return path


def as_array(value):
    """Python floats become float32, integers int64 and text strings; numpy keeps its type."""
    array = np.asarray(value)
    if array.dtype.kind in "US":
        return array.astype(object)
    if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
        return array.astype(np.float32)
    return array


def _is_sequence(value):
    return isinstance(value, list) and bool(value) and isinstance(value[0], np.ndarray)


def _type_of(value, shape):
    if _is_sequence(value):
        return helper.make_sequence_type_proto(_type_of(value[0], None))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Graph:
    """Values are names, and any ONNX operator is a method:

    g = Graph()
    y = g.Relu(g.Conv(g.input(randn(1, 3, 8, 8)), randn(4, 3, 3, 3), pads=[1] * 4))
    case = g.build(y)

    An operand that is not a name becomes an initializer, and None leaves one out.
    """

    def __init__(self, opset=DEFAULT_OPSET, domains=None, parent=None):
        """`domains` maps other domains to versions. A subgraph names its `parent`."""
        self.opsets = parent.opsets if parent else {"": opset, **(domains or {})}
        self._numbers = parent._numbers if parent else itertools.count()
        self.nodes, self.initializers, self.declared, self.inputs = [], [], [], {}

    def _name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def input(self, value, name=None, shape=None, optional=False):
        """Declares an input typed like `value`; `shape` may hold names and None."""
        name = name or self._name("x")
        value = value if _is_sequence(value) else as_array(value)
        declared = _type_of(value, getattr(value, "shape", None) if shape is None else shape)
        if optional:
            declared = helper.make_optional_type_proto(declared)
        self.declared.append(helper.make_value_info(name, declared))
        self.inputs[name] = value
        return name

    def const(self, value, name=None):
        name = name or self._name("w")
        self.initializers.append(numpy_helper.from_array(as_array(value), name))
        return name

    def node(self, op, *operands, outputs=1, domain="", name=None, **attributes):
        """`outputs` is a count, a name or names. Returns one name, or a list of several."""
        inputs = ["" if x is None else x if isinstance(x, str) else self.const(x) for x in operands]
        if isinstance(outputs, int):
            outputs = [self._name(op.lower() + "_") for _ in range(outputs)]
        elif isinstance(outputs, str):
            outputs = [outputs]
        attributes = {
            key: numpy_helper.from_array(as_array(value))
            if isinstance(value, np.ndarray)
            else value
            for key, value in attributes.items()
        }
        self.opsets.setdefault(domain, _DOMAIN_VERSIONS.get(domain, 1))
        self.nodes.append(helper.make_node(op, inputs, outputs, name, domain=domain, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def graph(self, *outputs):
        """The GraphProto, as If, Loop and Scan take it."""
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(
            self.nodes, self._name("graph"), self.declared, results, self.initializers
        )

    def build(self, *outputs, annotate=True):
        """With `annotate`, the outputs declare the types that onnx infers for them."""
        model = helper.make_model(
            self.graph(*outputs),
            opset_imports=[helper.make_opsetid(*item) for item in self.opsets.items()],
            ir_version=_IR_VERSION,
        )
        if annotate:
            model = onnx.shape_inference.infer_shapes(model)
            del model.graph.value_info[:]
        return Case(model, dict(self.inputs))


def node_case(op, *operands, opset=DEFAULT_OPSET, domains=None, annotate=True, **attributes):
    """One node, named "node". Operand i is named xi, and takes `outputs` and `domain` as in Graph.

    A numpy operand is an input (a list of them, a sequence); a Const or a plain Python value is
    an initializer; None leaves the operand out.
    """
    graph = Graph(opset, domains)

    def declare(name, operand):
        if operand is None:
            return None
        if isinstance(operand, np.ndarray | np.generic) or _is_sequence(operand):
            return graph.input(operand, name)
        return graph.const(operand.value if isinstance(operand, Const) else operand, name)

    names = [declare(f"x{i}", operand) for i, operand in enumerate(operands)]
    graph.node(op, *names, name="node", **attributes)
    return graph.build(*filter(None, graph.nodes[0].output), annotate=annotate)
