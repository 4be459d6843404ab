"""Writes the first inputs of fuzz_grpc_messages into a folder."""

import sys
from pathlib import Path

import numpy as np

from support.grpc_client import infer_request, messages

METHOD_COUNT = 15
# In the order of identities.h.
TENSORS = [
    (np.float32([[1, 2]]), "fp32_contents"),
    (np.array([[b"a", b""]], object), "bytes_contents"),
    (np.bool_([[True, False]]), "bool_contents"),
    (np.int64([[1, -2]]), "int64_contents"),
    (np.int8([[1, -2]]), "int_contents"),
    (np.uint16([[1, 2]]), "uint_contents"),
]
PARAMETERS = {
    "timeout": {"int64_param": 10**9},
    "sequence_id": {"string_param": "a"},
    "sequence_start": {"bool_param": True},
    "sequence_end": {"bool_param": True},
}


def requests():
    for i, (array, field) in enumerate(TENSORS):
        yield infer_request(f"m{2 * i + 1}", {"x": array[..., None]}, parameters=PARAMETERS)
        typed = infer_request(f"m{2 * i}", {"x": array}, id="7", model_version="1")
        typed.ClearField("raw_input_contents")
        getattr(typed.inputs[0].contents, field).extend(array[0].tolist())
        typed.outputs.add(name="y", parameters={"classification": {"int64_param": i % 2}})
        yield typed
    yield messages.ModelConfigRequest(name="m1", version="1")
    yield messages.RepositoryIndexRequest(ready=True)
    yield messages.RepositoryModelLoadRequest(
        model_name="m0",
        parameters={"config": {"string_param": "{}"}, "unload_dependents": {"bool_param": True}},
    )


REFLECTIONS = [b"\x1a\x0chealth.proto", b"\x22\x19inference.ModelStatistics", b"\x3a\x00"]
seeds = [request.SerializeToString() for request in requests()] + REFLECTIONS
# Each goes to every method, and libFuzzer keeps those that reach something new.
for number, seed in enumerate(seeds):
    for method in range(METHOD_COUNT):
        Path(sys.argv[1], f"{number}-{method}").write_bytes(bytes([method]) + seed)
