"""Calls of /v1/completions that show tokens, and streams that are read an event at a time."""

import http.client
import json
import socket

import numpy as np

from support.decoder_tokens import VOCABULARY

GREEDY = {"temperature": 0, "ignore_eos": True, "logprobs": 0}


def random_prompt(length, seed=0):
    return np.random.default_rng([seed, length]).integers(3, VOCABULARY, length).tolist()


def complete(server, prompt, max_tokens, headers=None, **fields):
    body = GREEDY | {"prompt": prompt, "max_tokens": max_tokens} | fields
    return server.post("/v1/completions", body, headers)


def picks(reply, choice=0):
    """Each token with its log-probability, which shows any change in the bits of the logits."""
    logprobs = reply["choices"][choice]["logprobs"]
    return list(zip(logprobs["token_ids"], logprobs["token_logprobs"]))


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


class Stream:
    """Yields the data of each event, parsed unless it is [DONE]."""

    def __init__(self, server, body, path="/v1/completions", receive_buffer=None):
        self._connection = http.client.HTTPConnection(server.host, server.port, server.timeout)
        self._connection.sock = socket.socket()
        if receive_buffer:
            self._connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self._connection.sock.settimeout(server.timeout)
        self._connection.sock.connect((server.host, server.port))
        self._connection.request("POST", path, json.dumps(body | {"stream": True}))
        self._response = None

    @property
    def response(self):
        self._response = self._response or self._connection.getresponse()
        return self._response

    def __iter__(self):
        return self

    def __next__(self):
        line = self.response.readline().decode()
        if not line:
            raise StopIteration
        assert line.startswith("data: ") and self.response.readline() == b"\n", line
        return "[DONE]" if line == "data: [DONE]\n" else json.loads(line[len("data: ") :])

    def picks(self):
        """Of all that is left, which must end well."""
        *chunks, last = self
        assert last == "[DONE]"
        return [
            pick for chunk in chunks if chunk["choices"][0]["logprobs"] for pick in picks(chunk)
        ]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._response:
            self._response.close()
        self._connection.close()
