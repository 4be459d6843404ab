"""Files as exporters write them, and files that are not what they should be."""

import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import ROOT, ApiError, Graph, Server, assert_same, node_case, randn, run_inferd

DIGITS = (ROOT / "examples/digits/digits.onnx").read_bytes()


def refusal(path):
    result = run_inferd("check", path)
    assert result.returncode == 1
    return result.stdout + result.stderr


def dense_layer(columns=3):
    g = Graph()
    x, w = randn(2, 4), randn(4, columns)
    hidden = g.MatMul(g.input(x, "x"), g.const(w, "w"), outputs="hidden")
    return g.build(g.Relu(hidden, outputs="y")), np.maximum(x @ w, 0)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (pickle.dumps({"weight": [1.0]}, protocol=2), "pickle"),
        (b"<!DOCTYPE html><title>404</title>", "HTML"),
        (b'{"graph": []}', "JSON"),
        (b'\x02\0\0\0\0\0\0\0{"', "safetensors"),
        (b"just some words\n", "not an ONNX model"),
        (DIGITS[:1], "truncated"),
        (DIGITS[: len(DIGITS) // 2], "truncated"),
        (DIGITS[:-1], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(tmp_path, content, named):
    (tmp_path / "m.onnx").write_bytes(content)
    assert named in refusal(tmp_path / "m.onnx")


def test_pytorch_archive_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.onnx", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    assert ".pt" in refusal(tmp_path / "m.onnx")


def test_cycle_is_named(engine):
    g = Graph()
    g.Add(g.input(randn(2)), "b", outputs="a")
    g.Relu("a", outputs="b")
    assert "cycle" in refusal(engine.save(g.build("b", annotate=False)))


def test_all_unsupported_operators_are_listed(engine):
    g = Graph()
    x = g.Frobnicate(g.input(randn(2)), domain="acme", name="first")
    branch = Graph(parent=g)
    body = branch.graph(branch.Twiddle(x, domain="acme"))
    y = g.If(g.input(np.array(True)), then_branch=body, else_branch=body)
    message = refusal(engine.save(g.build(g.Nonesuch(y), annotate=False)))
    for part in ("3 unsupported", "acme.Frobnicate (node 'first')", "acme.Twiddle", "Nonesuch"):
        assert part in message


@pytest.mark.parametrize(
    ("operands", "attributes", "cause"),
    [
        (1, {}, "is missing"),
        (3, {}, "3 inputs"),
        (2, {"bogus": 1}, "unknown attribute 'bogus'"),
        (2, {"outputs": 2}, "2 outputs"),
    ],
)
def test_a_wrong_node_is_named(engine, operands, attributes, cause):
    g = Graph()
    g.Add(*[g.input(randn(2))] * operands, name="culprit", **attributes)
    message = refusal(engine.save(g.build(g.nodes[0].output[0], annotate=False)))
    assert "'culprit'" in message and cause in message


def test_undefined_and_twice_defined_values(engine):
    g = Graph()
    assert "'ghost'" in refusal(engine.save(g.build(g.Relu("ghost"), annotate=False)))
    g = Graph()
    g.Relu(g.input(randn(2), "x"), outputs="y")
    g.Neg("x", outputs="y")
    assert "'y' is defined twice" in refusal(engine.save(g.build("y", annotate=False)))


def test_untidy_file(engine):
    case, expected = dense_layer()
    model, graph = case.model, case.model.graph
    graph.node.reverse()
    model.ir_version = 99
    model.opset_import[0].version = 99
    model.opset_import.append(helper.make_opsetid("never.used", 1))
    graph.value_info.append(helper.make_tensor_value_info("hidden", TensorProto.INT8, [7]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [9, 9, 9]))
    graph.input.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1]))
    graph.output.extend([graph.input[0], helper.make_empty_tensor_value_info("hidden")])
    graph.output.append(helper.make_empty_tensor_value_info("w"))
    w = numpy_helper.to_array(graph.initializer[0])
    engine.check(case, expected=[expected, case.inputs["x"], case.inputs["x"] @ w, w])


@pytest.mark.parametrize(
    ("opsets", "named"),
    [
        ({"": 27, "ai.onnx.ml": 5, "com.microsoft": 1, "never.heard.of": 7}, []),
        ({"": 99}, ["ai.onnx opset 99 is newer than 27"]),
        ({"ai.onnx": 28, "ai.onnx.ml": 6}, ["ai.onnx opset 28", "ai.onnx.ml opset 6"]),
        ({"": 17, "com.microsoft": 2}, ["com.microsoft opset 2"]),
    ],
)
def test_newer_opsets_load_with_one_warning(engine, opsets, named):
    case, expected = dense_layer()
    del case.model.opset_import[:]
    case.model.opset_import.extend(helper.make_opsetid(*item) for item in opsets.items())
    checked = run_inferd("check", engine.save(case))
    assert checked.returncode == 0
    with engine.serve(case) as server:
        assert_same(server.infer(case.inputs)["y"], expected)
        for log in (server.log, checked.stderr):
            warnings = [line for line in log.splitlines() if "is newer than" in line]
            assert len(warnings) == bool(named)
            assert all(" warning " in warnings[0] and text in warnings[0] for text in named)


def test_equal_dimension_names_may_differ(engine):
    g = Graph()
    a, b = g.input(randn(3), shape=["n"]), g.input(randn(5), shape=["n"])
    engine.check(g.build(g.Concat(a, b, axis=0)))


def test_initializer_that_is_an_input(engine):
    case, expected = dense_layer(columns=4000)  # large enough to be dropped once packed
    case.model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [4, "n"]))
    x, other = case.inputs["x"], randn(4, 2)
    original = numpy_helper.to_array(case.model.graph.initializer[0])
    with engine.serve(case) as server:
        assert_same(server.infer({"x": x})["y"], expected)
        assert_same(server.infer({"x": x, "w": other})["y"], np.maximum(x @ other, 0))
        assert_same(server.infer({}, outputs=["w"])["w"], original, 0, 0)
        assert_same(server.infer({"x": x})["y"], expected)


def test_every_way_to_store_a_tensor(engine):
    g, expected = Graph(), []
    for code in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT16", "INT64", "UINT32", "BOOL", "INT4"):
        data_type = getattr(TensorProto, code)
        signed = not code.startswith(("U", "B"))
        value = np.array([0, 1, -3 if signed else 1, 1, 0]).astype(
            helper.tensor_dtype_to_np_dtype(data_type)
        )
        g.initializers.append(helper.make_tensor(f"list{code}", data_type, [5], value))
        g.initializers.append(numpy_helper.from_array(value, f"raw{code}"))
        expected += [value.astype(np.float64)] * 2
    outputs = [g.Cast(tensor.name, to=TensorProto.DOUBLE) for tensor in list(g.initializers)]
    engine.check(g.build(*outputs, annotate=False), expected=expected)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(engine, indices):
    g = Graph()
    case = g.build(g.Neg("s"), annotate=False)
    values = numpy_helper.from_array(np.float32([7, 9]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    case.model.graph.sparse_initializer.append(sparse)
    engine.check(case, expected=[-np.float32([[0, 7, 0], [0, 0, 9]])])
    case.model.graph.sparse_initializer[0].dims[1] = 2
    assert "sparse index" in refusal(engine.save(case))


@pytest.mark.parametrize("dims", [[5], [-4], [2**40, 2**40], [1] * 40])
def test_initializer_that_does_not_match_its_shape(engine, dims):
    g = Graph()
    case = g.build(g.Neg(g.const(randn(4), "w")), annotate=False)
    case.model.graph.initializer[0].dims[:] = dims
    assert "initializer 'w'" in refusal(engine.save(case))


def save_external(folder, location="weights.bin", **entries):
    case, expected = dense_layer()
    weight = case.model.graph.initializer[0]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "weights.bin").write_bytes(b"odd" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": location, "offset": "3"} | entries).items():
        weight.external_data.add(key=key, value=value)
    return case.save(folder / "model.onnx"), case, expected


def test_external_data_behind_the_links_of_a_cache(tmp_path):
    path, case, expected = save_external(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(path.rename(path.with_name("11")))
    (snapshot / "weights.bin").symlink_to(
        path.with_name("weights.bin").rename(path.with_name("22"))
    )
    with Server(snapshot / "model.onnx") as server:
        assert_same(server.infer(case.inputs)["y"], expected)


@pytest.mark.parametrize(
    "entries",
    [
        {"length": "0"},
        {"length": "48", "checksum": "unread"},
        {"location": "./weights.bin"},
        {"location": "sub/../weights.bin"},
        {"location": "sub/.././/sub/../weights.bin"},
        {"location": "absent/too/../../weights.bin"},
    ],
    ids=str,
)
def test_spellings_of_external_data(tmp_path, entries):
    (tmp_path / "sub").mkdir()
    path, case, expected = save_external(tmp_path, **entries)
    with Server(path) as server:
        assert_same(server.infer(case.inputs)["y"], expected)


def test_external_data_stays_in_the_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    outside.write_bytes(bytes(100))
    save_external(folder)
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in (
        str(outside),
        "../outside.bin",
        "a/../../outside.bin",
        "./../outside.bin",
        "../model/weights.bin",
        "a/../link",
        "link",
        "up/outside.bin",
    ):
        assert "is refused" in refusal(save_external(folder, location)[0]), location
    os.mkfifo(folder / "pipe")
    assert "not a regular file" in refusal(save_external(folder, "pipe")[0])
    assert "No such file" in refusal(save_external(folder, "absent.bin")[0])
    assert "truncated" in refusal(save_external(folder, offset="4")[0])
    assert "not a size" in refusal(save_external(folder, offset="-1")[0])
    assert "expected 48" in refusal(save_external(folder, length=str(2**62))[0])


def function(name, nodes, inputs=("a",), **fields):
    imports = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["b"], nodes, imports, **fields)


def call(name, source="a", target="b", **attributes):
    return helper.make_node(name, [source], [target], domain="local", **attributes)


def calling(name, *functions, **attributes):
    g = Graph()
    case = g.build(
        g.node(name, g.input(randn(6), "x"), domain="local", **attributes), annotate=False
    )
    case.model.functions.extend(functions)
    return case


@pytest.mark.parametrize(("attributes", "slope"), [({}, 0.25), ({"slope": 0.5}, 0.5)])
def test_local_functions(engine, attributes, slope):
    leaky = helper.make_node("LeakyRelu", ["a"], ["t"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    inner = function(
        "Inner",
        [leaky, helper.make_node("Clip", ["t", "low"], ["b"])],
        inputs=("a", "low"),
        attribute_protos=[helper.make_attribute("slope", 0.25)],
    )
    forwarding = call("Inner")
    forwarding.attribute.add(name="slope", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    case = calling(
        "Outer", inner, function("Outer", [forwarding], attributes=["slope"]), **attributes
    )
    x = case.inputs["x"]
    engine.check(case, expected=[np.where(x > 0, x, x * np.float32(slope))])


def test_recursive_functions_are_refused(engine):
    case = calling("A", function("A", [call("B")]), function("B", [call("A")]))
    assert "cycle" in refusal(engine.save(case))


def test_deep_subgraphs_are_refused(tmp_path):
    def field(number, payload):
        length, size = len(payload), b""
        while length > 127:
            size, length = size + bytes([length & 127 | 128]), length >> 7
        return bytes([number << 3 | 2]) + size + bytes([length]) + payload

    graph = b""
    for _ in range(3000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    (tmp_path / "m.onnx").write_bytes(b"\x08\x08" + field(7, graph))
    assert "limit" in refusal(tmp_path / "m.onnx")


def test_an_index_out_of_range_names_its_node(engine):
    g = Graph()
    picked = g.Gather(randn(5, 3), g.input(np.int64([0, 4]), "ids"), name="lookup")
    case = g.build(picked)
    with engine.serve(case) as server:
        with pytest.raises(ApiError, match=r"'lookup'.*\b5\b") as caught:
            server.infer({"ids": np.int64([0, 5])})
        assert caught.value.status == 400
        assert server.infer(case.inputs)[picked].shape == (2, 3)


def test_a_composite_must_give_the_shape_that_it_promised(engine):
    case = node_case(
        "CausalConvWithState", randn(1, 2, 6), randn(4, 1, 3), opset=27, annotate=False
    )
    assert "do not fit together" in engine.refusal(case)


def test_operators_that_onnx_retired(engine):
    g = Graph(opset=9)
    x = g.input(randn(2, 3, 6, 7))
    outputs = [
        g.node(op, x, alpha=1.5, beta=-0.5) for op in ("Affine", "ScaledTanh", "ParametricSoftplus")
    ]
    outputs += [
        g.Scale(x, scale=3.0),
        g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0]),
        g.Crop(x, border=[1, 2, 3, 0]),
        g.Crop(x, border=[2, 1, 0, 0], scale=[3, 4]),
        g.DynamicSlice(x, [1], [-1], [3]),
    ]
    engine.check(g.build(*outputs, annotate=False))
