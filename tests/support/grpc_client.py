"""Calls a daemon that was started with `--grpc-port 0`."""

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2 as messages
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, serialize_byte_tensor

SERVICE = "/inference.GRPCInferenceService/"
# Each channel has a connection of its own, which no proxy of the environment's is asked for.
_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
]


def channel(server, credentials=None, options=()):
    if credentials:
        return grpc.secure_channel(server.grpc_address, credentials, [*_OPTIONS, *options])
    return grpc.insecure_channel(server.grpc_address, [*_OPTIONS, *options])


def stub(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


def triton_client(server, module=triton):
    """`module` may also be tritonclient.grpc.aio."""
    return module.InferenceServerClient(server.grpc_address, channel_args=_OPTIONS)


def triton_inputs(**arrays):
    inputs = [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        for name, array in arrays.items()
    ]
    return [one.set_data_from_numpy(array) for one, array in zip(inputs, arrays.values())]


def infer_request(model, inputs, **fields):
    """A ModelInferRequest with the arrays of `inputs`, by name, as its raw contents."""
    request = messages.ModelInferRequest(model_name=model, **fields)
    for name, array in inputs.items():
        array = np.asarray(array)
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        is_text = array.dtype == object and array.size > 0
        request.raw_input_contents.append(
            serialize_byte_tensor(array).item() if is_text else array.tobytes()
        )
    return request


def outputs(response):
    """The arrays of a ModelInferResponse, by name."""
    result = triton.InferResult(response)
    return {output.name: result.as_numpy(output.name) for output in response.outputs}


def failure(call, *args, **options):
    """The status's name and the message of a call of a stub or tritonclient that must fail."""
    with pytest.raises((grpc.RpcError, InferenceServerException)) as caught:
        call(*args, **options)
    error = caught.value
    if isinstance(error, grpc.RpcError):
        return error.code().name, error.details()
    return error.status().removeprefix("StatusCode."), error.message()
