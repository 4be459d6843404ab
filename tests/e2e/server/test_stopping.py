"""Work that would take many minutes ends when nobody wants it any more, and holds up nobody."""

import resource
import signal

import numpy as np
import pytest

from support import Graph, assert_same, long_runs, randn
from support.long_runs import KERNEL_RUNS, REFERENCE_RUNS
from support.serving import eventually, metric, raw_request, read_reply, refused, send
from support.tensors import encode_all

ENDLESS_RUNS = [run for run in KERNEL_RUNS + REFERENCE_RUNS if run.endless]
ATTENTION = ENDLESS_RUNS[0]
LOOKAHEAD = "(?:(?=[^b]*$)a)*+"  # reads the rest of the text at each character


def cpu_seconds(server):
    with open(f"/proc/{server.process.pid}/stat") as stat:
        return sum(map(int, stat.read().rsplit(")", 1)[1].split()[11:13])) / 100


def start(server, inputs):
    """A connection whose request is being computed."""
    before = cpu_seconds(server)
    connection = send(server, raw_request("/infer", {"inputs": encode_all(inputs, False)}))
    eventually(lambda: cpu_seconds(server) > before + 0.15)
    return connection


def statistics(server):
    return server.get("/v2/models/model/stats")["model_stats"][0]["inference_stats"]


@pytest.mark.parametrize("run", ENDLESS_RUNS, ids=lambda run: run.name)
def test_a_deadline_ends_a_step(engine, serve, run):
    case = run.case()
    server = serve(engine.save(case), "--threads", 1 + ENDLESS_RUNS.index(run) % 2, *run.flags)
    assert refused(server.infer, case.inputs, timeout_ms=150).status == 504


def test_a_deadline_ends_a_recurrence_of_many_steps(engine, serve):
    g = Graph()
    x, w, r = g.input(randn(30_000, 1, 1)), randn(1, 2048, 1), randn(1, 2048, 512)
    case = g.build(g.LSTM(x, w, r, hidden_size=512, outputs=2)[1])
    server = serve(engine.save(case), "--threads", 1)
    assert refused(server.infer, case.inputs, timeout_ms=100).status == 504


def test_a_deadline_ends_constant_folding_and_none_of_it_is_kept(engine, serve):
    g = Graph()
    width = g.Div(g.Shape(g.input(randn(1), "x", shape=["n"])), [16])  # no rows at load
    rows = g.Expand(np.float32(1), g.Concat(width, [1], axis=0))
    case = g.build(long_runs.chained_trees(g, rows, 2**15, 2**15), annotate=False)
    server = serve(engine.save(case))
    for _ in range(2):
        assert refused(server.infer, {"x": randn(2**12)}, timeout_ms=100).status == 504


def test_a_stopped_run_leaves_the_next_one_right(engine, serve):
    """A deadline passes while the weight is packed, or a shape is planned."""
    g, w = Graph(), randn(2048, 2048)
    x = g.input(randn(1, 2048), "x", shape=["rows", 2048])
    server = serve(engine.save(g.build(g.Softmax(g.MatMul(x, g.Neg(w / 40)), outputs="y"))))
    for rows in (3, 7, 8):
        x = randn(rows, 2048)
        body = {"inputs": encode_all({"x": x}), "timeout_ms": 1 + rows // 4}
        assert server.request("POST", "/infer", body).status in (200, 504)
        terms = np.exp(x @ (w / -40))
        assert_same(server.infer({"x": x})["y"], terms / terms.sum(1, keepdims=True), 1e-4, 1e-7)


def test_compiling_is_kept_but_does_not_begin_after_the_deadline(engine, serve):
    """The gradient's graph takes longer to make than the deadline, and its plan comes next."""
    g = Graph()
    y = g.input(randn(2, 8), "x")
    for _ in range(1500):
        y = g.Softmax(g.Add(g.MatMul(y, randn(8, 8)), y))
    case = g.build(g.Neg(y, outputs="y"), annotate=False)
    server = serve(engine.save(case))
    plans = metric(server, "inferd_plan_cache_misses_total")

    def variant_is_made():
        error = refused(server.gradients, case.inputs, {"y": {"index": 0}}, timeout_ms=3)
        assert error.status == 504
        return metric(server, "inferd_memory_used_bytes", kind="variants") > 0

    eventually(variant_is_made)
    assert metric(server, "inferd_plan_cache_misses_total") == plans


def test_a_disconnect_ends_a_kernel(engine, serve):
    case = ATTENTION.case()
    server = serve(engine.save(case), "--drain-timeout", 3600)
    start(server, case.inputs).close()
    server.stop()  # which would wait for the run


@pytest.mark.parametrize("drain_timeout, signals", [(0.05, 0), (3600, 1)])
def test_the_daemon_exits_in_the_middle_of_a_kernel(engine, serve, drain_timeout, signals):
    case = ATTENTION.case()
    server = serve(engine.save(case), "--drain-timeout", drain_timeout)
    with start(server, case.inputs):
        for _ in range(signals):
            server.process.send_signal(signal.SIGINT)
        server.stop()


def test_a_hard_request_after_easy_ones_holds_up_nobody(engine, serve):
    g = Graph()
    case = g.build(g.RegexFullMatch(long_runs.text(g, "", 21), pattern=LOOKAHEAD))
    server = serve(engine.save(case))
    for _ in range(50):
        server.infer(case.inputs)
    with start(server, dict.fromkeys(case.inputs, np.array(["a"], object))):
        assert server.request("GET", "/v2/health/live").status == 200


VARYING = {
    "regex": lambda g: g.RegexFullMatch(g.input(["a"]), pattern="(a|b)+"),
    "strings": lambda g: g.Equal(g.input(["a"]), g.input(["b"])),
    "angles": lambda g: g.ReduceSum(g.Sin(g.Mul(g.input(randn(40, 1)), g.input(randn(40))))),
    "selection": lambda g: g.TopK(long_runs.full(g, 2000), [1], outputs=2)[0],
    "deep trees": lambda g: long_runs.chained_trees(g, g.input(np.float32([[3]])), 2**14, 8),
}


@pytest.mark.parametrize("kind", VARYING)
def test_cost_that_depends_on_values_always_goes_to_a_worker(engine, serve, kind):
    """A run on an I/O thread has spent no time in the queue."""
    g = Graph()
    case = g.build(VARYING[kind](g), annotate=False)
    server, queued = serve(engine.save(case)), []
    for _ in range(30):
        server.infer(case.inputs)
        queued.append(statistics(server)["queue"]["ns"])
    assert len(set(queued)) == len(queued)


@pytest.mark.parametrize("rows, dtype", [(200, np.float64), (1, np.float32)])
def test_a_product_with_no_room_for_its_buffer_is_refused(engine, serve, rows, dtype):
    g = Graph()
    a = g.Abs(long_runs.full(g, rows, 1000, dtype=dtype), outputs="a")
    y = g.ReduceMax(g.MatMul(a, long_runs.full(g, 1000, 200, dtype=dtype)), keepdims=0, outputs="y")
    case = g.build(y)
    server = serve(engine.save(case))
    server.infer(case.inputs, outputs=["a"])
    pid, most = server.process.pid, resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.prlimit(pid, resource.RLIMIT_AS, ((server.status("VmSize") << 10) + (48 << 20), most))
    with send(server, raw_request("/infer", {"inputs": encode_all(case.inputs, False)})) as asking:
        status, _, reply = read_reply(asking)
    resource.prlimit(pid, resource.RLIMIT_AS, (most, most))
    assert status == 503 and "matrix product" in str(reply)
    assert server.infer(case.inputs)["y"] == 1000
