"""gRPC, ensembles and sequences."""

import queue

import grpc
import numpy as np

from deploy.soak.tensors import WEIGHT, WIDTH, cell
from deploy.soak.traffic import Traffic
from support import Graph, assert_same, decode, grpc_client, randn
from support.grpc_client import infer_request, outputs
from support.serving import ENDLESS, add_model, counter

BATCHED = "max_batch_size: 16 dynamic_batching { max_queue_delay_microseconds: 200 }"
PORTS = f"""
max_batch_size: 16
input {{ name: "x" data_type: TYPE_FP32 dims: {WIDTH} }}
output {{ name: "y" data_type: TYPE_FP32 dims: {WIDTH} }}
"""
ACCUMULATING = f"""
sequence_batching {{
  max_sequence_idle_microseconds: 2000000
  oldest {{ max_candidate_sequences: 256 }}
  state {{
    input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: {WIDTH}
    initial_state {{ name: "zeros" data_type: TYPE_FP32 dims: {WIDTH} zero_data: true }}
  }}
}}
"""


def stepped(x):
    return np.tanh(x @ WEIGHT)


def adder():
    g = Graph()
    x, before = (g.input(randn(1, WIDTH), name, ["batch", WIDTH]) for name in ("x", "before"))
    return g.build(g.Add(x, before, outputs="y"), g.Identity("y", outputs="after"))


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


def add_ensemble(root, name, *steps):
    """Each step is a member, and the ensemble's tensors for its x and its y."""
    step = """step {{ model_name: "{}" model_version: -1
        input_map {{ key: "x" value: "{}" }} output_map {{ key: "y" value: "{}" }} }}"""
    scheduling = " ".join(step.format(*names) for names in steps)
    (root / name / "1").mkdir(parents=True)
    add_model(
        root, name, {}, f'platform: "ensemble" {PORTS} ensemble_scheduling {{ {scheduling} }}'
    )


class Ensembles(OverGrpc):
    @staticmethod
    def _prepare(root):
        add_model(root, "member", cell(), BATCHED)
        add_ensemble(root, "twice", ("member", "x", "h"), ("member", "h", "y"))
        add_ensemble(root, "thrice", ("twice", "h", "y"), ("member", "x", "h"))

    def nested(self):
        x = self._rows()
        if self._chance(0.5):
            got = self._server.infer_v2("thrice", {"x": x})
        else:
            got = outputs(self._stub.ModelInfer(infer_request("thrice", {"x": x})))
        assert_same(got["y"], stepped(stepped(stepped(x))), 1e-3, 1e-4, "ensemble")


class Sequences(OverGrpc):
    """A fifth of the sequences are left to expire."""

    @staticmethod
    def _prepare(root):
        add_model(root, "adder", adder(), PORTS + ACCUMULATING)

    def _sequence(self):
        """Its inputs, each with its parameters."""
        xs, ends = self._normal(self._size(6), 1, WIDTH), self._chance(0.8)
        name = {"sequence_id": self._size(2**62)}
        return xs, [
            name | {"sequence_start": i == 0, "sequence_end": ends and i == len(xs) - 1}
            for i in range(len(xs))
        ]

    def over_http(self):
        xs, steps = self._sequence()
        for x, parameters, want in zip(xs, steps, xs.cumsum(0)):
            tensor = {"name": "x", "datatype": "FP32", "shape": [1, WIDTH], "data": x.tolist()}
            body = {"inputs": [tensor], "parameters": parameters}
            (got,) = self._server.post("/v2/models/adder/infer", body)["outputs"]
            assert_same(decode(got), want, 1e-5, 1e-5, "sequence")

    def on_a_stream(self):
        xs, steps = self._sequence()
        requests = [infer_request("adder", {"x": x}) for x in xs]
        for request, parameters in zip(requests, steps):
            for name, value in parameters.items():
                kind = "bool_param" if isinstance(value, bool) else "int64_param"
                setattr(request.parameters[name], kind, value)
        replies = self._stub.ModelStreamInfer(iter(requests))
        for reply, want in zip(replies, xs.cumsum(0), strict=True):
            assert not reply.error_message, reply.error_message
            assert_same(outputs(reply.infer_response)["y"], want, 1e-5, 1e-5, "sequence")
