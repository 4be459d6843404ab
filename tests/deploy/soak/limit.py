"""With more than --max-memory can hold, resident memory must stay within it."""

import collections
import tempfile
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import grpc
import numpy as np

from deploy.soak.traffic import Traffic, kinds_of
from support import ApiError, Server, assert_same, grpc_client, randn
from support.memory import ALLOWANCE, MIB, half_layers, spreader
from support.serving import metric, scaler
from support.sessions import Session
from support.tensors import encode

HEAVY_CLIENTS, LIMIT = 6, 128 * MIB
LAYERS, LAYER_WIDTH = 8, 1024


class HeavyTraffic(Traffic):
    """Each public method takes much memory of one kind, and checks what it gets."""

    def __init__(self, server, known, seed):
        super().__init__(server, known, seed)
        self._sessions = collections.deque()

    def _size(self, most):
        """As often small as large."""
        return int(most ** self._rng.random()) + 1

    def _rows(self):
        return self._size(len(self._known["x"]) - 1)

    def large_shape(self):
        x = self._rng.random(self._size(LIMIT // MIB - 8), np.float32)
        model = f"spreader{self._rng.integers(4)}"
        assert_same(self._server.infer({"x": x}, model=model)["y"], x, 0, 0, model)

    def large_body(self):
        x = np.full((self._size(3 * MIB), 2), self._rng.random(), np.float32)
        if self._rng.random() < 0.5:
            got = self._server.infer_v2("scaler", {"x": x})
        else:
            got = self._server.infer({"x": x}, b64=len(x) > 50_000, model="scaler")
        assert np.array_equal(got["y"], 2 * x)

    def large_message(self):
        x = np.full((self._size(3 * MIB), 2), self._rng.random(), np.float32)
        with grpc_client.channel(self._server) as channel:
            request = grpc_client.infer_request("scaler", {"x": x})
            reply = grpc_client.stub(channel).ModelInfer(request)
        assert np.array_equal(grpc_client.outputs(reply)["y"], 2 * x)

    def new_outputs(self):
        names, rows = [f"h{i}" for i in range(LAYERS) if self._rng.random() < 0.3], self._rows()
        got = self._server.infer(
            {"x": self._known["x"][:rows]}, outputs=[*names, "y"], model="half"
        )
        for name, value in got.items():
            assert_same(value, self._known[name][:rows], 1e-2, 1e-2, name)

    def gradient(self):
        x = self._known["x"][: self._rows()]
        got = self._server.gradients({"x": x}, {"y": np.ones_like(x)}, model="half")["x"]
        assert_same(got, self._known["gradient"][: len(x)], 1e-2, 1e-2, "gradient")

    def session(self):
        """Slots of every size, written twice. Each client keeps its last few sessions."""
        if len(self._sessions) == 4:
            self._sessions[0].delete()
            self._sessions.popleft()
        self._sessions.append(Session(self._server))
        slots = self._size(4000)
        array = self._sessions[-1].array(size=slots, overwrite=True)
        for _ in range(2):
            value = np.full((slots, 2 * MIB // slots), self._rng.random(), np.float32)
            array.post("scatter", indices=list(range(slots)), value=encode(value))
        assert np.array_equal(array.read(slots - 1, encoding="b64"), value[-1])


def press(traffic, finished):
    """How often each kind was served, and refused for lack of memory."""
    outcomes = collections.Counter()
    while not finished.is_set():
        for kind in kinds_of(traffic):
            try:
                getattr(traffic, kind)()
                outcomes[kind, 200] += 1
            except ApiError as error:
                if error.status not in (429, 503) or "--max-memory" not in error.message:
                    raise
                outcomes[kind, error.status] += 1
            except grpc.RpcError as error:
                if error.code().name != "UNAVAILABLE" or "--max-memory" not in error.details():
                    raise
                outcomes[kind, 503] += 1
    return outcomes


def known_answers(server):
    """Those of a daemon with memory to spare."""
    x = randn(200, LAYER_WIDTH, dtype=np.float16)
    names = ["y", *(f"h{i}" for i in range(LAYERS))]
    gradient = server.gradients({"x": x}, {"y": np.ones_like(x)}, model="half")["x"]
    return server.infer({"x": x}, outputs=names, model="half") | {"x": x, "gradient": gradient}


def stays_within_limit(seconds):
    cases = {f"spreader{i}": spreader() for i in range(4)}
    cases |= {"scaler": scaler(), "half": half_layers(LAYERS, LAYER_WIDTH)}
    finished = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(HEAVY_CLIENTS) as pool:
        for name, case in cases.items():
            case.save(Path(folder, f"{name}.onnx"))
        with Server(folder) as server:
            known = known_answers(server)
        with Server(folder, "--max-memory", LIMIT, "--threads", 4, "--grpc-port", 0) as server:
            weights = metric(server, "inferd_weight_bytes")
            clients = [HeavyTraffic(server, known, seed) for seed in range(HEAVY_CLIENTS)]
            futures = [pool.submit(press, client, finished) for client in clients]
            try:
                wait(futures, seconds, FIRST_EXCEPTION)
            finally:
                finished.set()
            outcomes = sum((future.result() for future in futures), collections.Counter())
            peak = server.status("VmHWM") * 1024

    for (kind, status), count in sorted(outcomes.items()):
        print(f"{kind}: {count} times {status}")
    bound = LIMIT + weights + ALLOWANCE
    print(f"At most {peak / MIB:.1f} MiB resident, with a limit of {LIMIT // MIB} MiB and")
    print(f"{weights / MIB:.1f} MiB of weights. {bound / MIB:.1f} MiB are allowed.")
    if peak > bound:
        return "resident memory passed the limit"
    if not all(outcomes[kind, 200] for kind in kinds_of(clients[0])):
        return "one kind of traffic was never served"
    return None
