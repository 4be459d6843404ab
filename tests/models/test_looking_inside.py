"""Any value of a real model can be read, and its layers account for all of its nodes."""

import numpy as np
import onnx
import onnxruntime
import pytest

from models import catalog
from support import assert_same
from support.graphs import origins, unfolded_nodes

# These only rearrange a value, and can cancel out or turn into how a kernel reads it.
REARRANGING = ("Transpose", "Reshape", "Flatten", "Expand", "Cast", "ZipMap")
NOTHING_CANCELS = ("resnet18", "resnet50", "mobilenetv2", "minilm", "bert")


def every_value(model, feed):
    """ONNX Runtime's, from a copy of the model that has each value as an output."""
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(names, feed), strict=True))


def assert_value(got, want, name):
    # A mask of -3.4e38 must not set the scale for the scores beside it.
    ordinary = np.abs(want[np.abs(want) < 1e30]) if want.dtype.kind == "f" else np.zeros(0)
    assert_same(got, want, 1e-6, 1e-4 * ordinary.max(initial=0), name)


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_every_intermediate_value_agrees_with_onnxruntime(serve, name):
    feed = catalog.sample(name).feeds[0]
    expected = every_value(onnx.load(catalog.path(name)), feed)
    server = serve(catalog.path(name))
    together = server.infer(feed, outputs=list(expected))
    for value, want in expected.items():
        assert_value(together[value], want, value)
        # Asked for alone, it ends a graph that is fused as far as it can be.
        assert_value(server.infer(feed, outputs=[value])[value], want, f"{value} alone")


def idle_nodes(model, feed, run):
    """Those whose result is an earlier value, as in x + 0, or that of a twin among those `run`."""
    values = feed | every_value(model, feed)
    digests = {name: hash(np.asarray(values[name] + 0).tobytes()) for name in values}
    nodes = {node.name or node.output[0]: node for node in model.graph.node}
    made = {name: tuple(map(digests.get, node.output)) for name, node in nodes.items()}
    computed = {(nodes[name].op_type, made[name]) for name in run & nodes.keys()}
    seen, idle = {digests[name] for name in feed}, set()
    for name, node in nodes.items():
        if seen.issuperset(made[name]) or (node.op_type, made[name]) in computed:
            idle.add(name)
        seen.update(made[name])
    return idle


@pytest.mark.parametrize("name", catalog.FAMILY_OF)
def test_every_unfolded_node_is_in_some_layer(serve, name):
    feed, model = catalog.sample(name).feeds[0], onnx.load(catalog.path(name))
    reply = serve(catalog.path(name)).post("/graph/debug", {"inputs": feed, "encoding": "b64"})
    missing = unfolded_nodes(model) - origins(reply["layers"])
    if name not in NOTHING_CANCELS:
        missing -= {node.name for node in model.graph.node if node.op_type in REARRANGING}
        missing -= idle_nodes(model, feed, origins(reply["layers"])) if missing else set()
    assert missing == set()


def test_a_convolution_is_in_the_layer_that_computes_it(serve):
    body = {"inputs": catalog.sample("resnet50").feeds[0]}
    layers = serve(catalog.path("resnet50")).post("/graph/debug", body)["layers"]
    nodes = onnx.load(catalog.path("resnet50")).graph.node
    convolutions = {node.name for node in nodes if node.op_type == "Conv"}
    assert convolutions <= origins(layer for layer in layers if "Conv" in layer["op"])
