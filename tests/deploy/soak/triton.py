"""gRPC, ensembles and sequences."""

import queue

import grpc
import numpy as np

from deploy.soak.reloads import RELOADS_BEGUN, RELOADS_DONE
from deploy.soak.tensors import WEIGHT, WIDTH, cell
from deploy.soak.traffic import SESSION_TTL_S, Traffic
from support import assert_same, decode, grpc_client
from support.grpc_client import infer_request, outputs
from support.serving import ENDLESS, add_model, counter
from support.triton_models import accumulated, add_accumulator, add_ensemble, port, step

BATCHED = "max_batch_size: 16 dynamic_batching { max_queue_delay_microseconds: 200 }"


def stepped(x):
    return np.tanh(x @ WEIGHT)


class OverGrpc(Traffic):
    def __init__(self, server, known, seed):
        super().__init__(server, known, seed)
        self._channel = grpc_client.channel(server)
        self._stub = grpc_client.stub(self._channel)

    def _rows(self):
        return self._normal(self._size(16), WIDTH)


class Calls(OverGrpc):
    @staticmethod
    def _prepare(root):
        add_model(root, "batched", cell(), BATCHED)
        add_model(root, "counter", counter())

    def _check(self, stub, **options):
        x = self._rows()
        reply = stub.ModelInfer(infer_request("batched", {"x": x}), **options)
        assert_same(outputs(reply)["y"], stepped(x), 1e-3, 1e-4, "ModelInfer")

    def unary(self):
        self._check(self._stub, compression=self._pick(list(grpc.Compression)))

    def new_channel(self):
        if self._chance(0.2):
            with grpc_client.channel(self._server) as channel:
                self._check(grpc_client.stub(channel))

    def stream(self):
        """Some of its requests are bad, and the rest go on."""
        xs = [self._rows() for _ in range(self._size(8))]
        names = ["absent" if self._chance(0.1) else "batched" for _ in xs]
        requests = [infer_request(name, {"x": x}) for name, x in zip(names, xs)]
        replies = self._stub.ModelStreamInfer(iter(requests))
        for x, name, reply in zip(xs, names, replies, strict=True):
            if name == "absent":
                assert "absent" in reply.error_message
            else:
                assert_same(outputs(reply.infer_response)["y"], stepped(x), 1e-3, 1e-4, "stream")

    def cancelled_stream(self):
        if self._chance(0.2):
            requests = queue.Queue()
            for trips in (3, ENDLESS):
                requests.put(infer_request("counter", {"trips": np.int64(trips)}))
            replies = self._stub.ModelStreamInfer(iter(requests.get, None))
            assert outputs(next(replies).infer_response)["y"] == 3
            replies.cancel()
            requests.put(None)

    def expired_call(self):
        if self._chance(0.1):
            request = infer_request("counter", {"trips": np.int64(ENDLESS)})
            status, _ = grpc_client.failure(self._stub.ModelInfer, request, timeout=0.005)
            assert status == "DEADLINE_EXCEEDED"

    def bad_call(self):
        request = infer_request("batched", {"x": self._normal(1, WIDTH + self._size(9))})
        assert grpc_client.failure(self._stub.ModelInfer, request)[0] == "INVALID_ARGUMENT"

    def configuration(self):
        request = grpc_client.messages.ModelConfigRequest(name="batched")
        assert self._stub.ModelConfig(request).config.max_batch_size == 16


class Ensembles(OverGrpc):
    @staticmethod
    def _prepare(root):
        add_model(root, "member", cell(), BATCHED)
        ports = port("input", "x", [WIDTH]) + port("output", "y", [WIDTH])
        for name, second in (("twice", "member"), ("thrice", "twice")):
            steps = step("member", {"x": "x"}, {"y": "h"}), step(second, {"x": "h"}, {"y": "y"})
            add_ensemble(root, name, *steps, ports=ports, batch=16)

    def nested(self):
        x = self._rows()
        if self._chance(0.5):
            got = self._server.infer_v2("thrice", {"x": x})
        else:
            got = outputs(self._stub.ModelInfer(infer_request("thrice", {"x": x})))
        assert_same(got["y"], stepped(stepped(stepped(x))), 1e-3, 1e-4, "ensemble")


class Sequences(OverGrpc):
    """A fifth of the sequences are left to expire. Only a reload may end one early."""

    @staticmethod
    def _prepare(root):
        add_accumulator(
            root, idle_s=SESSION_TTL_S, strategy="oldest { max_candidate_sequences: 256 }"
        )

    def _check(self, run):
        """`run` yields the answer to each input with its parameters, or the error's text."""
        xs, ends = self._normal(self._size(6), 1, 2), self._chance(0.8)
        name, reloads = {"sequence_id": self._size(2**62)}, len(RELOADS_DONE["accumulator"])
        steps = [
            (x, name | {"sequence_start": i == 0, "sequence_end": ends and i == len(xs) - 1})
            for i, x in enumerate(xs)
        ]
        for got, want in zip(run(steps), accumulated(xs), strict=True):
            if isinstance(got, str):
                was_reloaded = len(RELOADS_BEGUN["accumulator"]) > reloads
                assert was_reloaded and "START flag" in got, got
            else:
                assert_same(got, want, 1e-5, 1e-5, "sequence")

    def _post(self, steps):
        for x, parameters in steps:
            tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": x.tolist()}
            body = {"inputs": [tensor], "parameters": parameters}
            reply = self._server.request("POST", "/v2/models/accumulator/infer", body).json()
            yield reply.get("error") or decode(reply["outputs"][0])

    def _stream(self, steps):
        requests = [infer_request("accumulator", {"x": x}) for x, _ in steps]
        for request, (_, parameters) in zip(requests, steps):
            for name, value in parameters.items():
                kind = "bool_param" if isinstance(value, bool) else "int64_param"
                setattr(request.parameters[name], kind, value)
        for reply in self._stub.ModelStreamInfer(iter(requests)):
            yield reply.error_message or outputs(reply.infer_response)["y"]

    def over_http(self):
        self._check(self._post)

    def on_a_stream(self):
        self._check(self._stream)
