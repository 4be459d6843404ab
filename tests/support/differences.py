"""Gradients by central differences in float64."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.models import Case
from support.tensors import datatype_of

_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _retype_tensor(tensor, dtype):
    if tensor.data_type in _NARROW:
        values = numpy_helper.to_array(tensor).astype(dtype)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _retype_graph(graph, dtype):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type in _NARROW:
            info.type.tensor_type.elem_type = code
    # Resize takes its scales in float32, whatever its data is.
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    for tensor in graph.initializer:
        if tensor.name not in scales:
            _retype_tensor(tensor, dtype)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                _retype_tensor(attribute.t, dtype)
            elif attribute.HasField("g"):
                _retype_graph(attribute.g, dtype)
            elif attribute.name == "to" and attribute.i in _NARROW:
                attribute.i = code


def float_inputs(case):
    return [
        name
        for name, value in case.inputs.items()
        if isinstance(value, np.ndarray) and datatype_of(value) in ("FP64", "FP32", "FP16", "BF16")
    ]


def retyped(case, dtype):
    """The same graph and inputs in another float type."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    _retype_graph(model.graph, dtype)
    floats = {name: case.inputs[name].astype(dtype) for name in float_inputs(case)}
    return Case(model, case.inputs | floats)


def float64_twin(case, wrt):
    """The same function in float64, with the weights among `wrt` made inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, inputs = model.graph, dict(case.inputs)
    for weight in [w for w in graph.initializer if w.name in wrt]:
        inputs[weight.name] = numpy_helper.to_array(weight)
        graph.input.append(
            helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
        graph.initializer.remove(weight)
    twin = Case(model, inputs)
    return twin if all(inputs[n].dtype == np.float64 for n in wrt) else retyped(twin, np.float64)


def slope(function, inputs, name, direction, step):
    """The derivative of function(inputs) as input `name` moves along `direction`."""
    ahead, behind = (
        function(inputs | {name: np.asarray(inputs[name] + sign * step * direction)})
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


def directions(shape, rng, most):
    """Each element of a small tensor alone; of a larger one, random unit vectors."""
    size = int(np.prod(shape))
    if size <= most:
        return np.eye(size).reshape(size, *shape)
    vectors = rng.standard_normal((most, size))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).reshape(most, *shape)
