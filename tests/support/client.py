"""A keep-alive HTTP client that takes and returns numpy values."""

import http.client
import json
import threading
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import numpy as np

from support.tensors import (
    datatype_of,
    decode,
    decode_all,
    encode,
    encode_all,
    from_bytes,
    to_bytes,
)

HEADER_LENGTH = "Inference-Header-Content-Length"


class ApiError(Exception):
    """A reply whose status is not 200."""

    def __init__(self, reply):
        try:
            body = reply.json()
        except ValueError:
            body = {"error": reply.text}
        self.status, self.code, self.message = reply.status, body.get("code"), body.get("error")
        super().__init__(f"{self.status} {self.code}: {self.message}")


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def json(self):
        return json.loads(self.body)

    def checked(self):
        if self.status != 200:
            raise ApiError(self)
        return self


def _numpy_to_json(value):
    return encode(value) if isinstance(value, np.ndarray) else value.item()


def binary_request(inputs, outputs=None, **parameters):
    """The body and headers of a /v2 inference request that is binary both ways."""
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    blobs = [to_bytes(array) for array in arrays.values()]
    header = {
        "inputs": [
            {
                "name": name,
                "datatype": datatype_of(array),
                "shape": list(array.shape),
                "parameters": {"binary_data_size": len(blob)},
            }
            for (name, array), blob in zip(arrays.items(), blobs)
        ],
        "parameters": {"binary_data_output": True, **parameters},
    }
    if outputs:
        header["outputs"] = [{"name": n, "parameters": {"binary_data": True}} for n in outputs]
    text = json.dumps(header).encode()
    return b"".join([text, *blobs]), {HEADER_LENGTH: str(len(text))}


def binary_outputs(reply):
    at = int(reply.headers.get(HEADER_LENGTH, len(reply.body)))
    outputs = {}
    for output in json.loads(reply.body[:at])["outputs"]:
        if "data" in output:
            outputs[output["name"]] = decode(output)
            continue
        end = at + output["parameters"]["binary_data_size"]
        raw = reply.body[at:end]
        outputs[output["name"]] = from_bytes(raw, output["datatype"], output["shape"])
        at = end
    return outputs


class Client:
    """Threads may share a client: each gets a connection of its own."""

    def __init__(self, port, host="127.0.0.1", headers=None, timeout=120):
        self.host, self.port, self.timeout = host, port, timeout
        self.headers = headers or {}
        self._connections = {}

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def close(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def request(self, method, path, body=None, headers=None):
        """Returns the Reply, whatever its status. A body that is not text is sent as JSON."""
        if body is not None and not isinstance(body, bytes | str):
            body = json.dumps(body, default=_numpy_to_json)
        if isinstance(body, str):
            body = body.encode()
        connection = self._connections.setdefault(
            threading.get_ident(), http.client.HTTPConnection(self.host, self.port, self.timeout)
        )
        try:
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        except (OSError, http.client.HTTPException):
            connection.close()
            raise

    def get(self, path, **query):
        """Like post and delete, returns the parsed reply or raises ApiError."""
        target = f"{path}?{urlencode(query, doseq=True)}" if query else path
        return self.request("GET", target).checked().json()

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, {} if body is None else body, headers).checked().json()

    def delete(self, path):
        return self.request("DELETE", path).checked().json()

    def infer(self, inputs, b64=True, **fields):
        """POST /infer; `fields` are further keys of the body. Returns the outputs by name."""
        body = {"inputs": encode_all(inputs, b64), **({"encoding": "b64"} if b64 else {})}
        return decode_all(self.post("/infer", body | fields)["outputs"])

    def infer_v2(self, model, inputs, outputs=None, **parameters):
        """POST /v2/models/M/infer with binary tensors. Returns the outputs by name."""
        body, headers = binary_request(inputs, outputs, **parameters)
        reply = self.request("POST", f"/v2/models/{quote(model)}/infer", body, headers)
        return binary_outputs(reply.checked())

    def gradients(self, inputs, seeds, **fields):
        """POST /gradients. Returns the gradients by name."""
        body = {"inputs": encode_all(inputs), "seeds": encode_all(seeds), "encoding": "b64"}
        return decode_all(self.post("/gradients", body | fields)["gradients"])
