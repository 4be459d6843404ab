"""What tritonclient never sends: typed contents, odd messages, health checks and reflection."""

import random

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tritonclient.grpc import model_config_pb2

from support import Graph, Server
from support.grpc_client import SERVICE, channel, failure, infer_request, messages, outputs, stub
from support.serving import add_model, identity
from support.tensors import DTYPES, extremes

pytestmark = pytest.mark.no_tsan("one call at a time")

LISTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT2", "INT4", "INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT2", "UINT4", "UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}
X = np.array([[1, 2, 3]], np.float32)


def difference():
    g = Graph()
    a, b = (g.input(np.zeros(1), name, shape=["n"]) for name in "ab")
    return g.build(g.Sub(a, b, outputs="y"))


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for name in [*LISTS, "FP16"]:
        add_model(root, name, identity(DTYPES[name]))
    add_model(root, "difference", difference())
    with Server(root, "--model-control", "--grpc-port", 0) as server, channel(server) as opened:
        yield opened


@pytest.fixture(scope="module")
def infer(connection):
    """Takes a request, or its bytes."""
    call = connection.unary_unary(
        SERVICE + "ModelInfer", response_deserializer=messages.ModelInferResponse.FromString
    )
    return lambda sent: call(sent if isinstance(sent, bytes) else sent.SerializeToString())


def typed(datatype, shape, **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
    return messages.ModelInferRequest(model_name=datatype, inputs=[tensor])


def delimited(number, contents):
    size, prefix = len(contents), [number << 3 | 2]
    while size >= 128:
        size, low = divmod(size, 128)
        prefix.append(low | 128)
    return bytes([*prefix, size]) + contents


@pytest.mark.parametrize("datatype", LISTS)
def test_typed_contents(infer, datatype):
    value = extremes(datatype)
    response = infer(typed(datatype, value.shape, **{LISTS[datatype]: value.ravel().tolist()}))
    assert (response.outputs[0].datatype, response.outputs[0].shape) == (datatype, [*value.shape])
    if datatype == "BYTES":
        np.testing.assert_array_equal(outputs(response)["y"], value)
    else:
        assert response.raw_output_contents == [value.tobytes()]
    assert infer(typed(datatype, [0, 2])).raw_output_contents == [b""]


@pytest.mark.parametrize(
    "datatype", ["INT2", "INT4", "INT8", "INT16", "UINT2", "UINT4", "UINT8", "UINT16"]
)
def test_narrow_integers_must_fit(infer, datatype):
    low, high = int(extremes(datatype).min()), int(extremes(datatype).max())
    for value in (high + 1, low - 1 if low else 2**32 - 1):
        assert failure(infer, typed(datatype, [1, 2], **{LISTS[datatype]: [0, value]})) == (
            "INVALID_ARGUMENT",
            f"input 'x': element 1 is {value}, which does not fit {datatype}",
        )


def with_parameter(key, **value):
    return infer_request("FP32", {"x": X}, parameters={key: value})


def merged(request, **fields):
    request.MergeFrom(messages.ModelInferRequest(**fields))
    return request


GOOD = infer_request("FP32", {"x": X}).SerializeToString()
B = {"name": "b", "datatype": "FP64", "shape": [1]}


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        (typed("FP32", [1, 1], fp64_contents=[1]), "the elements of FP32 belong in fp32_contents"),
        (typed("FP32", [1, 2], fp32_contents=[1]), "got 1 elements in fp32_contents, but"),
        (typed("FP32", [10**4, 10**4]), "got 0 elements"),
        (typed("FP16", [1, 1], fp32_contents=[1]), "FP16 can be sent only in raw_input_contents"),
        (typed("FP32", [-1, 1]), "negative dimension -1"),
        (typed("FP32", [2**62, 2**62]), "is too large"),
        (typed("FP32", [1] * 99), "has 99 dimensions"),
        (merged(typed("FLOAT", [1]), model_name="FP32"), "unknown datatype 'FLOAT'"),
        (merged(typed("FP32", [1, 1]), raw_input_contents=[b"abc"]), "got 3 bytes"),
        (
            merged(typed("FP32", [1, 1], fp32_contents=[1]), raw_input_contents=[b"abcd"]),
            "use one or the other",
        ),
        (
            merged(infer_request("difference", {"a": [1.0]}), inputs=[B]),
            "input 'b' has no entry in raw_input_contents",
        ),
        (with_parameter("timeout", string_param="1"), "timeout: expected an int64_param"),
        (with_parameter("timeout", int64_param=-1), "microseconds from 0"),
        (with_parameter("sequence_id", double_param=1), "sequence_id: expected"),
        (with_parameter("sequence_end", int64_param=1), "sequence_end: expected a bool_param"),
        (with_parameter("sequence_id", string_param="a\0b"), "string_param must be UTF-8 with no"),
        (GOOD + delimited(4, delimited(1, b"adapter")), "adapter: expected a string_param"),
        (GOOD + delimited(3, b"\xff"), "ModelInferRequest.id must be UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(infer, sent, complaint):
    status, text = failure(infer, sent)
    assert status == "INVALID_ARGUMENT"
    assert complaint in text


def test_bytes_that_do_not_parse(infer):
    numbers_out_of_range = b"\x80\0\1", b"\x80\x80\x80\x80\x10\1"
    tails = b"\x07", delimited(5, b"\x0a\x7f"), *numbers_out_of_range
    for sent in (GOOD[:-1], *(GOOD + tail for tail in tails)):
        assert failure(infer, sent) == (
            "INTERNAL",
            "the message is not a valid inference.ModelInferRequest",
        )


def test_fields_in_any_order_and_at_any_alignment(infer):
    a, b = np.arange(5.0), np.ones(5)
    request = infer_request("difference", {"a": a, "b": b})
    raws = [delimited(7, raw) for raw in [*request.raw_input_contents, b"surplus"]]
    request.ClearField("raw_input_contents")
    for length in range(8):
        unknown = delimited(15, bytes(length)) + b"\x75abcd"
        rest = request.SerializeToString()
        for pieces in ([rest, unknown, *raws], [unknown, raws[0], rest, *raws[1:]]):
            np.testing.assert_array_equal(outputs(infer(b"".join(pieces)))["y"], a - b)


def test_decoding_is_bounded_by_the_size(infer):
    """The second has a list in so many pieces that joining them would be quadratic."""
    piece = delimited(5, delimited(3, b"\x01"))
    for sent in (delimited(5, b"") * 100_000, delimited(5, piece * 100_000)):
        status, text = failure(infer, sent)
        assert (status, "64 times its size" in text) == ("RESOURCE_EXHAUSTED", True)
    empty = infer(typed("BYTES", [1, 2**15 + 1], bytes_contents=[b""] * (2**15 + 1)))
    assert empty.raw_output_contents == [bytes(4 * (2**15 + 1))]


def test_a_stream_answers_each_damaged_request(connection):
    chance = random.Random(1)
    sent = [bytearray(GOOD) for _ in range(100)]
    for one in sent:
        one[chance.randrange(len(one))] = chance.randrange(256)
    stream = connection.stream_stream(
        SERVICE + "ModelStreamInfer", bytes, messages.ModelStreamInferResponse.FromString
    )
    replies = list(stream(delimited(3, b"%d" % i) + one for i, one in enumerate(sent)))
    assert len(replies) == len(sent)
    assert all(bool(r.error_message) != bool(r.infer_response.outputs) for r in replies)
    assert 0 < sum(bool(reply.error_message) for reply in replies) < len(sent)
    # A damaged tag can give a request a second id.
    assert sum(reply.infer_response.id != str(i) for i, reply in enumerate(replies)) < 5


def test_kserves_form_of_unloading_and_loading(connection):
    def is_ready():
        return stub(connection).ModelReady(messages.ModelReadyRequest(name="FP16")).ready

    name = delimited(1, b"FP16")
    for method, ready in [("RepositoryModelUnload", False), ("RepositoryModelLoad", True)]:
        assert connection.unary_unary(SERVICE + method)(name) == name + b"\x10\x01"
        assert is_ready() == ready
    both = messages.RepositoryModelLoadRequest(repository_name="a", model_name="FP16")
    assert failure(stub(connection).RepositoryModelLoad, both)[0] == "UNIMPLEMENTED"
    assert failure(connection.unary_unary(SERVICE + method), b"")[1] == "model_name is missing"


def test_the_standard_health_check(connection):
    serving = b"\x08\x01"
    for request in (b"", delimited(1, b"any.Service")):
        assert connection.unary_unary("/grpc.health.v1.Health/Check")(request) == serving


def reflection(connection, version="v1"):
    path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    return lambda request: next(connection.stream_stream(path)(iter([request])))


def parts(message, number):
    return [f.data for f in UnknownFieldSet(Empty.FromString(message)) if f.field_number == number]


def files_defining(connection, symbol, version="v1"):
    (found,) = parts(reflection(connection, version)(delimited(4, symbol.encode())), 4)
    return [descriptor_pb2.FileDescriptorProto.FromString(file) for file in parts(found, 1)]


def pool_of(files):
    pool = descriptor_pool.DescriptorPool()
    for file in reversed(files):
        pool.Add(file)
    return pool


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_method(connection, version):
    ask = reflection(connection, version)
    (listed,) = parts(ask(delimited(7, b"")), 6)
    names = [parts(service, 1)[0].decode() for service in parts(listed, 1)]
    assert sorted(names) == [
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
        "grpc.reflection.v1alpha.ServerReflection",
        "inference.GRPCInferenceService",
    ]
    for name in names:
        for method in (
            pool_of(files_defining(connection, name, version)).FindServiceByName(name).methods
        ):
            assert files_defining(connection, method.full_name, version)[0].package in name
            try:
                list(connection.stream_stream(f"/{name}/{method.name}")(iter([b""]), timeout=60))
            except grpc.RpcError as error:
                assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND"), method.name
    assert parts(ask(delimited(3, b"model_config.proto")), 4)
    assert parts(ask(delimited(6, b"inference.ModelConfig")), 5)
    for absent in (
        delimited(3, b"a.proto"),
        delimited(4, b"inference.ModelConf"),
        delimited(5, b""),
    ):
        (error,) = parts(ask(absent), 7)
        assert error.startswith(b"\x08\x05")


def facts(scope, prefix=""):
    """Every name in a file or a message, with all that decides its form on the wire."""
    for field in getattr(scope, "field", []):
        oneof = field.HasField("oneof_index") and scope.oneof_decl[field.oneof_index].name
        yield prefix + field.name, field.number, field.label, field.type, field.type_name, oneof
    for enum in scope.enum_type:
        yield prefix + enum.name, *((value.name, value.number) for value in enum.value)
    for service in getattr(scope, "service", []):
        for m in service.method:
            kinds = m.input_type, m.output_type, m.client_streaming, m.server_streaming
            yield service.name, m.name, *kinds
    for message in scope.nested_type if prefix else scope.message_type:
        yield prefix + message.name, message.options.map_entry
        yield from facts(message, f"{prefix}{message.name}.")


def test_our_descriptors_agree_with_tritonclients(connection):
    files = files_defining(connection, "inference.GRPCInferenceService")
    for ours, module in zip(files, [messages, model_config_pb2], strict=True):
        theirs = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        assert (ours.name, ours.package, ours.syntax) == (theirs.name, "inference", theirs.syntax)
        assert len(set(facts(ours))) > 90
        assert set(facts(ours)) - set(facts(theirs)) == set()
