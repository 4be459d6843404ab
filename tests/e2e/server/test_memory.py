"""Whatever grows with traffic counts against one limit, and caches give way to requests."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import Graph, assert_same, randn
from support.memory import MIB, assert_within_limit, half_layers, is_instrumented, spreader, used
from support.serving import eventually, metric, raw_request, refused, send
from support.sessions import Session, raises_status
from support.tensors import encode, encode_all

COMPILED = "inferd_plan_cache_misses_total"


def spread(server, mebibytes, model="spreader"):
    y = server.infer({"x": np.ones(mebibytes, np.float32)}, model=model)["y"]
    assert_same(y, np.ones(mebibytes, np.float32), 1e-2, 0)


def copied_product(g, x, width):
    """By a batch of matrices, of which a gradient needs a packed copy of its own."""
    halves = g.MatMul(x, randn(2, width, width // 2) / np.float32(width**0.5))
    return g.Reshape(g.Transpose(halves, perm=[1, 0, 2]), [-1, width])


def layers(tmp_path, count, width):
    """float32 products, saved beside a spreader."""
    g = Graph()
    y = g.input(randn(1, width), "x", ["rows", width])
    for _ in range(count):
        y = copied_product(g, y, width)
    case = g.build(g.Identity(y, outputs="y"))
    case.save(tmp_path / "layers.onnx")
    spreader().save(tmp_path / "spreader.onnx")
    return case


def test_what_runs_leave_behind_stays_within_the_limit(serve, tmp_path):
    for name in "abcd":
        spreader().save(tmp_path / f"{name}.onnx")
    server = serve(tmp_path, "--max-memory", "32MiB")
    for name in "abcd":
        for mebibytes in (14, 18, 23, 30):
            spread(server, mebibytes, name)
    assert_within_limit(server, 32 * MIB)
    assert refused(spread, server, 33, "a").status == 413


def test_variants_share_what_is_derived_from_weights(serve, tmp_path):
    case = half_layers(6, 1024)
    flags = "--max-memory", "3MiB", "--plan-cache", "8MiB", "--threads", 4
    server = serve(case.save(tmp_path / "m.onnx"), *flags)
    weight_bytes, y = metric(server, "inferd_weight_bytes"), server.infer(case.inputs)["y"]
    lists = [["y", f"h{i}"] for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for got in pool.map(lambda names: server.infer(case.inputs, outputs=names), lists):
            assert_same(got["y"], y, 1e-2, 1e-3)
    compiled = metric(server, COMPILED)
    for names in lists[:2] * 2:
        server.infer(case.inputs, outputs=names)
    assert metric(server, COMPILED) == compiled
    assert metric(server, "inferd_weight_bytes") == weight_bytes
    assert_within_limit(server, 3 * MIB)


def test_only_what_is_derived_alike_is_shared(serve, tmp_path):
    g = Graph()
    w, other = g.const(first := randn(100, 100)), g.const(second := randn(100, 100))
    x = g.input(randn(100, 100), "x")
    derived = {
        "doubled": (g.Mul(w, 2.0), first * 2),
        "tripled": (g.Mul(w, 3.0), first * 3),
        "raised": (g.Add(w, 2.0), first + 2),
        "another": (g.Mul(other, 2.0), second * 2),
        "leaky": (g.LeakyRelu(w, alpha=0.5), np.maximum(first, first / 2)),
        "leakier": (g.LeakyRelu(w, alpha=0.75), np.maximum(first, first * 0.75)),
    }
    sums = [g.Add(x, value, outputs=name) for name, (value, _) in derived.items()]
    case = g.build(sums[0])
    server = serve(case.save(tmp_path / "m.onnx"))
    for names in (*([name] for name in derived), list(derived)):
        for name, got in server.infer(case.inputs, outputs=names).items():
            assert_same(got, case.inputs["x"] + derived[name][1], 1e-6, 1e-6, name)


def test_copies_of_weights_are_given_back_before_a_request_is_refused(serve, tmp_path):
    case = layers(tmp_path, 4, 512)
    server = serve(tmp_path, "--max-memory", "12MiB")
    weight_bytes = metric(server, "inferd_weight_bytes")

    def gradient():
        return server.gradients(case.inputs, {"y": {"index": 0}}, model="layers")["x"]

    first = gradient()
    assert metric(server, "inferd_weight_bytes") >= weight_bytes + 4 * MIB
    spread(server, 11)
    assert metric(server, "inferd_weight_bytes") <= weight_bytes + MIB
    assert_same(gradient(), first, 0, 0)
    assert used(server, kind="variants") >= 4 * MIB
    assert_within_limit(server, 12 * MIB)


@pytest.mark.parametrize(
    ("route", "more"),
    [("/gradients", {"seeds": {"y": {"index": 0}}}), ("/graph/debug", {"opt_level": 0})],
)
def test_copies_that_could_never_fit_are_refused_for_good(serve, tmp_path, route, more):
    case = layers(tmp_path, 6, 512)
    server = serve(tmp_path, "--max-memory", "4MiB")
    error = refused(server.post, route, {"model": "layers", "inputs": case.inputs} | more)
    assert (error.status, "--max-memory" in error.message) == (413, True), error.message
    assert used(server, kind="variants") < MIB
    server.infer(case.inputs, model="layers")


def test_a_request_that_cannot_fit_beside_its_own_body_is_refused_for_good(serve, tmp_path):
    g = Graph()
    case = g.build(g.Neg(g.input(randn(4), "x", ["n"]), outputs="y"))
    server = serve(case.save(tmp_path / "m.onnx"), "--max-memory", "8MiB")
    server.infer_v2("m", {"x": np.ones(2 * MIB // 4, np.float32)})
    with send(server, raw_request("/infer", {"inputs": {}})[:-1]):
        eventually(lambda: used(server, kind="bodies") > 0)  # so the daemon is not idle
        for mebibytes in (3, 5, 7):
            x = np.ones(mebibytes * MIB // 4, np.float32)
            assert refused(server.infer_v2, "m", {"x": x}).status == 413


def test_a_request_that_cannot_fit_beside_its_own_variant_is_refused_for_good(serve, tmp_path):
    """Its 4 MiB of copied weights fit, and so would its activations."""
    g = Graph()
    y = g.Expand(g.input(randn(1, 512), "x"), g.input(np.array([1, 512]), "shape"))
    for _ in range(4):
        y = g.Tanh(copied_product(g, y, 512))
    case = g.build(g.ReduceSum(y, [0], outputs="y"), annotate=False)
    server, statuses = serve(case.save(tmp_path / "m.onnx"), "--max-memory", "10MiB"), []
    for rows in range(100, 1001, 150):
        inputs = encode_all(case.inputs | {"shape": np.array([rows, 512])})
        body = {"inputs": inputs, "seeds": {"y": {"index": 0}}, "wrt": ["x"]}
        statuses.append(server.request("POST", "/gradients", body).status)
    assert set(statuses) == {200, 413}


def test_plans_give_way_to_each_other(serve, tmp_path):
    for name in "ab":
        half_layers(30, 8).save(tmp_path / f"{name}.onnx")
    server = serve(tmp_path, "--max-memory", "2MiB")
    for rows in range(1, 40):
        for name in "ab":
            server.infer({"x": randn(rows, 8, dtype=np.float16)}, model=name)
    assert metric(server, "inferd_plan_cache_bytes") <= 2 * MIB
    assert metric(server, "inferd_plan_cache_evictions_total") > 0


def test_requests_at_once_compile_once(serve, tmp_path):
    server = serve(half_layers(400, 4).save(tmp_path / "m.onnx"), "--threads", 4)
    compiled, x = metric(server, COMPILED), randn(3, 4, dtype=np.float16)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: server.infer({"x": x}), range(6)))
    assert metric(server, COMPILED) == compiled + 1


def test_sessions_leave_room_for_inference(serve, tmp_path):
    server = serve(spreader().save(tmp_path / "spreader.onnx"), "--max-memory", "16MiB")
    arrays = [Session(server).array(size=1) for _ in range(4)]
    value = np.zeros(5 * MIB // 8, np.float32)
    for array in arrays[:3]:
        array.write(0, encode(value))
    with raises_status(429, match="--max-memory"):
        arrays[3].write(0, encode(value))
    spread(server, 7)
    arrays[0].close()
    arrays[3].write(0, encode(value))
    assert_within_limit(server, 16 * MIB)


def test_gaps_between_session_values_count_while_they_last(serve, tmp_path):
    """No gap holds a whole page, so all stay resident."""
    limit, count, rows = 160, 32_000, np.ones((2000, 1000), np.float32)
    flags = "--max-memory", f"{limit}MiB", "--max-sessions-memory", "140MiB"
    server = serve(spreader().save(tmp_path / "spreader.onnx"), *flags)
    if is_instrumented(server):
        pytest.skip("the heap is not malloc's")
    session, value = Session(server), encode(rows, True)
    array = session.array(size=count, clear_after_read=True, element_shape=[1000])
    for first in range(0, count, len(rows)):
        array.post("scatter", indices=list(range(first, first + len(rows))), value=value)
    for first in range(0, count, len(rows)):
        array.post("gather", indices=list(range(first, first + len(rows), 2)), encoding="b64")
    room = limit - 4 - int(used(server, kind="sessions")) // MIB
    assert refused(spread, server, room).status == 503
    spread(server, room // 4)
    assert_within_limit(server, limit * MIB)
    session.delete()
    spread(server, limit - 4)
    assert_within_limit(server, limit * MIB)


def test_a_given_limit_for_sessions_may_take_more(serve, tmp_path):
    flags = "--max-memory", "16MiB", "--max-sessions-memory", "1GiB"
    server = serve(spreader().save(tmp_path / "spreader.onnx"), *flags)
    array, value = Session(server).array(size=20), encode(np.zeros(MIB // 8, np.float32))
    for index in range(20):
        array.write(index, value)
    assert used(server, kind="sessions") > 10 * MIB
    assert "--max-sessions-memory does not fit" in server.log


def test_only_what_stays_is_charged_to_a_session(serve, tmp_path):
    g = Graph()
    case = g.build(g.Add(g.input(randn(1), "x", ["n"]), 1.0, outputs="y"))
    limits = "--max-session-memory", "512K", "--max-sessions-memory", "512K"
    session = Session(serve(case.save(tmp_path / "m.onnx"), *limits))
    a, rows = session.array(size=2, overwrite=True), np.zeros((2, 50_000), np.float32)
    for _ in range(2):
        a.post("scatter", indices=[0, 1], value=encode(rows))
    session.infer({"x": a[0]}, store={"y": a[0]})  # while the request still reads the old value
    assert a.read(0)[0] == 1
    before = session.info()
    with raises_status(429):
        a.post("scatter", indices=[0, 1], value=encode(np.zeros((2, 70_000), np.float32)))
    assert session.info() == before

    a.close()
    sums = session.array("b", size=1).grad()
    for _ in range(3):
        sums.write(0, encode(rows + 1))
    assert sums.read(0)[0, 0] == 3
    session.delete()
    assert used(session.server, kind="sessions") == 0


def test_the_default_limit_is_what_the_models_leave(serve, tmp_path):
    layers(tmp_path, 4, 512)
    server = serve(tmp_path, "--model-control")
    at_first = metric(server, "inferd_memory_limit_bytes")

    def gained_mebibytes():
        return round((metric(server, "inferd_memory_limit_bytes") - at_first) / MIB)

    for action, gain in [("load", 0), ("unload", 4), ("load", 0)]:
        server.request("POST", f"/v2/repository/models/layers/{action}").checked()
        eventually(lambda gain=gain: gained_mebibytes() == gain)
