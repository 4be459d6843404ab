"""The node listing of ResNet-50 follows from its architecture."""

from models import catalog

STAGE_DEPTHS = (3, 4, 6, 3)
CONVOLUTION = [("Conv", 1), ("BiasAdd", 1)]  # each operator with its number of weights
RELU, ADD = [("Relu", 0)], [("Add", 0)]


def calls_in_post_order():
    calls = CONVOLUTION + RELU + [("MaxPool", 0)]
    for depth in STAGE_DEPTHS:
        for block in range(depth):
            shortcut = CONVOLUTION if block == 0 else []
            calls += (CONVOLUTION + RELU) * 2 + CONVOLUTION + shortcut + ADD + RELU
    return calls + [("GlobalAveragePool", 0), ("Flatten", 0), ("product", 1), ("Add", 1)]


def expected_kinds():
    """The walk meets each operator on its way down to the input, and the calls on its way up."""
    calls = calls_in_post_order()
    kinds = ["Var"] + ["Op"] * len({op for op, _ in calls})
    for _, weights in calls:
        kinds += ["Constant"] * weights + ["Call"]
    return kinds + ["Function"]


def test_resnet50_lists_its_294_nodes_in_post_order(serve):
    listing = serve(catalog.path("resnet50_torchvision")).get("/graph/nodes")
    assert [node["kind"] for node in listing["nodes"]] == expected_kinds()
    assert listing["total"] == 294
