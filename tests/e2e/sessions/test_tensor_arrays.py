"""TensorArrays through HTTP. The numbered cases follow TensorFlow's TensorArrayV3."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import ROOT, Server, decode
from support.sessions import Session, raises_status


@pytest.fixture(scope="module")
def server():
    with Server(ROOT / "examples/digits/digits.onnx") as started:
        yield started


@pytest.fixture
def new(server):
    return Session(server).array


def holds(array, index):
    return array.read(index).tolist()


def test_01_clear_after_read_is_off_unless_asked_for(new):
    once, twice = new("once", 2, clear_after_read=True), new("twice", 2)
    for array in (once, twice):
        array.write(0, [1, 2])
        assert holds(array, 0) == [1, 2]
    with raises_status(409, "cleared"):
        once.read(0)
    assert holds(twice, 0) == [1, 2]


def test_02_a_slot_is_written_once_and_in_range(new):
    a = new(size=2)
    assert a.write(1, 5) == 1
    with raises_status(409, "already_written"):
        a.write(1, 6)
    for index in (2, -1):
        with raises_status(400, "out_of_range"):
            a.write(index, 7)
    assert a.info()["flow_out"] == 1


def test_03_reading_zeros_needs_a_shape_and_bars_a_write(new):
    shaped, shapeless = new("shaped", 2, element_shape=[2]), new("shapeless", 2)
    assert holds(shaped, 1) == [0, 0]
    with raises_status(409, "already_read"):
        shaped.write(1, [3, 4])
    with raises_status(409, "unknown_shape"):
        shapeless.read(1)
    shapeless.write(1, [3, 4])


def test_04_identical_shapes_come_from_the_first_write(new):
    a = new(size=3, identical_element_shapes=True)
    a.write(0, [1, 2])
    with raises_status(400, "shape_mismatch"):
        a.write(1, [9])
    assert a.gather([2, 0]).tolist() == [[0, 0], [1, 2]]


def test_05_grad_locks_the_size(new):
    a = new(dynamic_size=True)
    a.write(3, 8)
    assert a.info()["size"] == a.grad().info()["size"] == 4
    assert a.info()["dynamic_size"] is False
    with raises_status(400, "out_of_range"):
        a.write(4, 9)
    a.write(1, 9)


def test_06_a_failed_scatter_changes_nothing(new):
    a = new(size=3)
    with raises_status(409, "already_written"):
        a.post("scatter", indices=[2, 0, 2], value=[10, 20, 30])
    assert a.post("scatter", indices=[2, 0], value=[1, 2]) == {"flow_out": 1}
    assert a.gather([0, 2]).tolist() == [2, 1]


def test_07_split_and_concat(new):
    a = new(size=3)
    for lengths in ([2, 2, 2], [2, 3], [6, -1, 0], [2, 0, 2, 1]):
        with raises_status(400, "shape_mismatch"):
            a.post("split", lengths=lengths, value=[1, 2, 3, 4, 5])
    a.post("split", lengths=[2, 0, 3], value=[1, 2, 3, 4, 5])
    reply = a.post("concat")
    assert (decode(reply["value"]).tolist(), reply["lengths"]) == ([1, 2, 3, 4, 5], [2, 0, 3])


def test_08_gradient_writes_add_up(new):
    a = new(size=1)
    a.write(0, [1, 2])
    g = a.grad()
    g.write(0, [1, 10])
    g.write(0, [2, 20])
    with raises_status(400, "shape_mismatch"):
        g.write(0, [5])
    assert holds(g, 0) == [3, 30]
    assert holds(a, 0) == [1, 2]


def test_09_gradient_slots_start_as_zeros_of_the_forward_shapes(new):
    a = new(size=3)
    a.write(0, [1, 2, 3])
    a.write(1, 7)
    g = a.grad()
    assert (holds(g, 0), holds(g, 1)) == ([0, 0, 0], 0)
    with raises_status(409, "unknown_shape"):
        g.read(2)


def test_10_a_gradient_array_inherits_clear_after_read(new):
    keeping, clearing = new("keeping", 1), new("clearing", 1, clear_after_read=True)
    keeping.write(0, 4)
    g = keeping.grad()
    assert holds(g, 0) == holds(g, 0) == 0
    g.write(0, 1)
    assert holds(g, 0) == 1

    clearing.write(0, 4)
    clearing.read(0)
    g = clearing.grad()
    assert holds(g, 0) == 0
    with raises_status(409, "cleared"):
        g.read(0)
    with raises_status(409, "already_read"):
        g.write(0, 1)


def test_11_a_gradient_array_never_grows(new):
    a = new(size=2, element_shape=[2])
    g = a.grad()
    with raises_status(400, "out_of_range"):
        g.write(4, [1, 1])
    with raises_status(400, "out_of_range"):
        g.read(4)
    assert g.info()["size"] == a.info()["size"] == 2
    assert g.post("concat")["lengths"] == [2, 2]


def test_12_shape_to_prepend(new):
    a = new(size=1)
    a.write(0, [1, 2])
    g = a.grad(shape_to_prepend=[3])
    with raises_status(400, "shape_mismatch"):
        g.write(0, [1, 1])
    assert holds(g, 0) == holds(a.grad(), 0) == [[0, 0]] * 3


def test_13_the_gradient_of_a_gather_is_a_scatter(new):
    a = new(size=2)
    a.post("scatter", indices=[0, 1], value=[5, 6])
    assert a.gather([1, 1, 0]).tolist() == [6, 6, 5]
    g = a.grad()
    g.post("scatter", indices=[1, 1, 0], value=[1, 2, 4])
    assert g.gather([0, 1]).tolist() == [4, 3]


def test_14_a_gradient_array_outlives_its_forward_array(new):
    a = new(size=1)
    a.write(0, 1)
    g = a.grad()
    with raises_status(400, "not_forward"):
        g.grad()
    assert a.close() == {}
    for action in (a.info, a.grad, a.close):
        with raises_status(404):
            action()
    assert holds(g, 0) == 0
    with raises_status(409, "already_exists", "earlier"):
        new(size=5).grad()


@pytest.mark.parametrize(("sources", "expected"), [("gh", [2, 5]), ("gg", [7, 7])])
def test_15_16_only_sources_keep_gradients_apart(new, sources, expected):
    a = new(size=1)
    a.write(0, 3)
    a.read(0)
    g, h = map(a.grad, sources)
    g.write(0, 2)
    h.write(0, 5)
    assert [holds(g, 0), holds(h, 0)] == expected


def test_16_17_one_source_under_clear_after_read(new):
    a = new(size=2, clear_after_read=True)
    g = a.grad()
    g.write(0, 2)
    g.write(0, 5)
    assert holds(g, 0) == 7
    with raises_status(409, "cleared"):
        g.read(0)
    g.write(1, 2)
    assert holds(g, 1) == 2
    with raises_status(409, "already_read"):
        g.write(1, 5)


def test_failed_requests_neither_clear_nor_grow_nor_fix_a_shape(server):
    session = Session(server)
    a = session.array(size=1, clear_after_read=True, dynamic_size=True)
    b = session.array("b", 2, identical_element_shapes=True)
    a.write(0, [1, 2])
    before = session.info()
    with raises_status(409, "cleared"):
        a.gather([0, 0])
    with raises_status(409, "already_written"):
        a.post("scatter", indices=[500, 0], value=[1, 2])
    with raises_status(400, "shape_mismatch"):
        b.post("split", lengths=[1, 2], value=[1, 2, 3])
    assert session.info() == before
    assert holds(a, 0) == [1, 2]
    b.write(0, [[1], [2]])


def test_empty_gather_and_concat(new):
    assert new("a", element_shape=[2, 3]).gather([]).shape == (0, 2, 3)
    assert new("b", element_shape=[-1, 3]).post("concat")["value"]["shape"] == [0, 3]
    shapeless = new("c")
    with raises_status(409, "unknown_shape"):
        shapeless.gather([])
    with raises_status(409, "unknown_shape"):
        shapeless.post("concat")


def test_overwrite(new):
    a = new(size=1, overwrite=True)
    for value in (1, [2, 3]):
        a.write(0, value)
        assert holds(a, 0) == value
    with raises_status(409, "not_differentiable"):
        a.grad()


@pytest.mark.parametrize(
    ("datatype", "terms", "total"),
    [("FP16", (0.5, 2), 2.5), ("FP64", (0.1, 0.2), 0.1 + 0.2), ("INT8", (127, 1), -128)],
)
def test_sums_in_other_datatypes(new, datatype, terms, total):
    g = new(size=1, datatype=datatype).grad()
    for term in terms:
        g.write(0, term)
    assert holds(g, 0) == total
    with raises_status(400, "dtype_mismatch"):
        g.write(0, np.array(1, np.float32))


def test_strings_and_values_from_slots(new):
    a, b = new("a", 2, datatype="BYTES", clear_after_read=True), new("b", 1, datatype="BYTES")
    a.post("scatter", indices=[0, 1], value=[["é", ""], ["x", "yz"]])
    b.write(0, a[1])
    assert a.gather([0]).tolist() == [["é", ""]]
    assert holds(b, 0) == ["x", "yz"]


@pytest.mark.parametrize(
    "body",
    [{"name": ""}, {"name": "a@b"}, {"name": "a" * 65}, {"size": -1}, {"element_shape": [-2]}],
)
def test_bad_arrays(new, body):
    with raises_status(400):
        new(**body)


def test_a_name_is_taken_until_it_is_closed(new):
    a = new()
    with raises_status(409, "already_exists"):
        new()
    a.close()
    new()


def test_grad_waits_for_writes_sent_after_it(new):
    a = new(dynamic_size=True)
    with ThreadPoolExecutor(9) as pool:
        grad = pool.submit(a.grad, flow_in=8)
        ordered = [pool.submit(a.write, i, i, flow_in=i) for i in reversed(range(8))]
        assert [write.result() for write in ordered] == list(range(8, 0, -1))
        assert grad.result().info()["size"] == 8


def test_a_flow_that_never_comes(new):
    a = new(size=1)
    with raises_status(504):
        a.write(0, 1, flow_in=1, timeout_ms=20)
    assert a.info()["flow_out"] == 0


@pytest.mark.parametrize("ends", ["array", "session"])
def test_waiters_hold_no_thread_and_hear_of_the_end(server, ends):
    session = Session(server)
    a = session.array(size=1)
    threads = server.status("Threads")
    with ThreadPoolExecutor(40) as pool:
        read = {"index": 0, "flow_in": 1, "timeout_ms": 60000}
        waits = []
        for _ in range(40):
            waits.append(pool.submit(server.request, "POST", f"{a.path}/read", read))
            time.sleep(0.002)
        assert a.info()["flow_out"] == 0
        assert server.status("Threads") < threads + 20
        assert not any(wait.done() for wait in waits)
        a.close() if ends == "array" else session.delete()
        assert {wait.result().status for wait in waits} == {404}


def test_a_reply_that_is_too_large_clears_nothing(serve):
    session = Session(serve(ROOT / "examples/digits/digits.onnx", "--max-run-memory", "4MiB"))
    a = session.array(size=1, clear_after_read=True, element_shape=[400_000])
    with raises_status(413):
        a.read(0)
    assert not a.read(0, encoding="b64").any()
