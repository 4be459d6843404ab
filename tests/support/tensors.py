"""numpy values on the wire. A list is an ONNX sequence, and None an empty optional."""

import base64
import struct

import ml_dtypes
import numpy as np

V2_DTYPES = {
    "BOOL": np.bool_,
    "UINT8": np.uint8,
    "UINT16": np.uint16,
    "UINT32": np.uint32,
    "UINT64": np.uint64,
    "INT8": np.int8,
    "INT16": np.int16,
    "INT32": np.int32,
    "INT64": np.int64,
    "FP16": np.float16,
    "FP32": np.float32,
    "FP64": np.float64,
    "BYTES": np.object_,
}
# Types narrower than a byte travel one element to a byte, as ml_dtypes stores them.
DTYPES = V2_DTYPES | {
    "BF16": ml_dtypes.bfloat16,
    "FP8E4M3FN": ml_dtypes.float8_e4m3fn,
    "FP8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "FP8E5M2": ml_dtypes.float8_e5m2,
    "FP8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "FP8E8M0": ml_dtypes.float8_e8m0fnu,
    "FP4E2M1": ml_dtypes.float4_e2m1fn,
    "INT4": ml_dtypes.int4,
    "UINT4": ml_dtypes.uint4,
    "INT2": ml_dtypes.int2,
    "UINT2": ml_dtypes.uint2,
}
_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def extremes(datatype):
    """A matrix with the least and the greatest values of that type."""
    if datatype == "BYTES":
        return np.array([[b"", "é\0".encode(), b'"]']], object)
    if datatype == "BOOL":
        return np.array([[True, False]])
    info = (ml_dtypes.iinfo if "INT" in datatype else ml_dtypes.finfo)(DTYPES[datatype])
    return np.array([[info.min, 1], [0, info.max]], DTYPES[datatype])


def datatype_of(array):
    return "BYTES" if array.dtype.kind in "OUS" else _NAMES[array.dtype]


def strings_of(array):
    return [s.decode() if isinstance(s, bytes) else str(s) for s in array.ravel()]


def to_bytes(array):
    """The binary form: little-endian elements, or a length before each string."""
    if datatype_of(array) != "BYTES":
        return array.tobytes()
    items = [s if isinstance(s, bytes) else s.encode() for s in array.ravel()]
    return b"".join(struct.pack("<I", len(item)) + item for item in items)


def from_bytes(raw, datatype, shape):
    if datatype != "BYTES":
        return np.frombuffer(raw, DTYPES[datatype]).reshape(shape).copy()
    items, at = [], 0
    while at < len(raw):
        end = at + 4 + struct.unpack_from("<I", raw, at)[0]
        items.append(bytes(raw[at + 4 : end]).decode(errors="surrogateescape"))
        at = end
    return np.array(items, object).reshape(shape)


def encode(value, b64=True):
    """The JSON form of a value. What is not numpy, such as a slot, passes unchanged."""
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return {"sequence": [encode(item, b64) for item in value]}
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    tensor = {"datatype": datatype_of(array), "shape": list(array.shape)}
    if tensor["datatype"] == "BYTES":
        return tensor | {"data": strings_of(array)}
    if b64:
        return tensor | {"b64": base64.b64encode(array.tobytes()).decode()}
    return tensor | {"data": array.ravel().tolist()}


def decode(value):
    if value is None:
        return None
    if "sequence" in value:
        return [decode(item) for item in value["sequence"]]
    if "b64" in value:
        return from_bytes(base64.b64decode(value["b64"]), value["datatype"], value["shape"])
    return np.array(value["data"], DTYPES[value["datatype"]]).reshape(value["shape"])


def encode_all(values, b64=True):
    return {name: encode(value, b64) for name, value in values.items()}


def decode_all(values):
    return {name: decode(value) for name, value in values.items()}
