"""A loop's memory follows what it keeps, and its time what it does."""

import numpy as np
import pytest

from support import Graph, assert_same, randn
from support.serving import metric

LITTLE_MEMORY = ("--max-run-memory", "16MiB")
TEXT = np.array(["x" * 10_000], object)
TRIPS = 5000  # of TEXT, three times the memory


def loop(g, trips, step, *starts, like=None, stacked=0):
    """`step(body, i, *carried)` gives the next carried values, and then the stacked items."""
    body = Graph(parent=g)
    i, going = body.input(0), body.input(True)
    carried = [body.input(value, optional=isinstance(value, np.float32)) for value in like]
    graph = body.graph(body.Identity(going), *step(body, i, *carried))
    return g.Loop(trips, None, *starts, body=graph, outputs=len(starts) + stacked)


def choose(g, condition, yes, no):
    branches = Graph(parent=g), Graph(parent=g)
    graphs = [branch.graph(make(branch)) for branch, make in zip(branches, (yes, no), strict=True)]
    return g.If(condition, then_branch=graphs[0], else_branch=graphs[1])


def is_even(g, i):
    return g.Equal(g.Mod(i, 2), 0)


def numbered(g, text, i):
    return g.StringConcat(text, g.Cast(i, to=8))


def check(engine, g, outputs, expected):
    engine.check(g.build(*outputs, annotate=False), expected=expected, args=LITTLE_MEMORY)


def test_a_carried_string(engine):
    g = Graph()
    last = loop(g, TRIPS, lambda body, _, s: [body.Identity(s)], g.input(TEXT), like=[TEXT])
    check(engine, g, [last], [TEXT])


def test_strings_made_in_every_trip(engine):
    """One is kept from an early trip, and a short one from each."""
    g = Graph()
    text = g.input(TEXT)

    def step(body, i, _, kept):
        made = numbered(body, text, i)
        early = choose(
            body, body.Equal(i, 7), lambda b: b.Identity(made), lambda b: b.Identity(kept)
        )
        return made, early, body.Cast(i, to=8)

    results = loop(g, TRIPS, step, text, text, like=[TEXT, TEXT], stacked=1)
    numbers = np.arange(TRIPS).astype(str).astype(object)
    check(engine, g, results, [TEXT + numbers[-1], TEXT + "7", numbers])


def test_strings_in_a_scan(engine):
    g = Graph()
    text, body = g.input(TEXT), Graph(parent=g)
    body.input(TEXT)
    graph = body.graph(numbered(body, text, body.input(0)))
    last = g.Scan(text, g.input(np.arange(TRIPS)), body=graph, num_scan_inputs=1)
    check(engine, g, [last], [TEXT + str(TRIPS - 1)])


@pytest.mark.parametrize("outer_trips, inner_trips", [(2500, 2), (25, 200)])
def test_strings_in_nested_loops(engine, outer_trips, inner_trips):
    g = Graph()
    text = g.input(TEXT)

    def outer(body, i, before, _):
        def inner(b, k, _):
            return [numbered(b, text, b.Add(b.Mul(i, inner_trips), k))]

        return loop(body, inner_trips, inner, before, like=[TEXT]), body.Identity(before)

    results = loop(g, outer_trips, outer, text, text, like=[TEXT, TEXT])
    check(engine, g, results, [TEXT + str(TRIPS - 1), TEXT + str(TRIPS - 1 - inner_trips)])


def test_a_carried_queue_and_optional(engine):
    g = Graph()
    row = np.zeros(2500, np.float32)
    x = g.input(row)

    def step(body, i, queue, _):
        item = body.Add(x, body.Cast(i, to=1))
        return body.SequenceErase(body.SequenceInsert(queue, item), 0), body.Optional(item)

    starts = g.SequenceConstruct(x, x), g.Optional(x)
    queue, last = loop(g, TRIPS, step, *starts, like=[[row], np.float32(0)])
    expected = [[row + TRIPS - 2, row + TRIPS - 1], row + TRIPS - 1]
    check(engine, g, [queue, g.OptionalGetElement(last)], expected)


@pytest.mark.parametrize("littering_trips", [0, 30])
def test_a_sequence_that_is_all_needed_is_not_copied(engine, littering_trips):
    """It takes three quarters of the memory. Litter at first moves it to the loop's own heap."""
    g = Graph()
    x = g.input(np.zeros(1, np.float32))

    def step(body, i, items):
        longer = body.SequenceInsert(items, body.Expand(body.Cast(i, to=1), [2**14]))
        littering = body.Less(i, littering_trips)
        return [
            choose(body, littering, lambda b: b.SequenceErase(longer), lambda b: b.Identity(longer))
        ]

    items = loop(g, littering_trips + 190, step, g.SequenceConstruct(x), like=[[g.inputs[x]]])
    expected = np.full(2**14, littering_trips, np.float32)
    check(engine, g, [g.SequenceAt(items, g.input(1))], [expected])


def append_always(body, i, items):
    return [body.SequenceInsert(items, body.SequenceLength(items))]


def append_in_a_branch(body, i, items):
    def append(branch):
        return append_always(branch, i, items)[0]

    return [choose(body, is_even(body, i), append, lambda branch: branch.Identity(items))]


def append_in_a_loop(body, _, items):
    return [loop(body, 2, append_always, items, like=[[np.array(0)]])]


@pytest.mark.parametrize(
    "step, length",
    [(append_always, 20_000), (append_in_a_branch, 10_000), (append_in_a_loop, 40_000)],
)
def test_a_growing_sequence_needs_no_plan_for_each_length(engine, step, length):
    g = Graph()
    items = loop(g, g.input(20_000), step, g.SequenceEmpty(dtype=7), like=[[np.array(0)]])
    case = g.build(g.ConcatFromSequence(items, axis=0, new_axis=1), annotate=False)
    with engine.serve(case) as server:
        assert_same(server.infer(case.inputs)[case.output_names[0]], np.arange(length))
        assert metric(server, "inferd_plan_cache_misses_total") < 20


def test_two_sequences_that_grow_from_one(engine):
    g = Graph()
    one, two, three = (g.input(np.array([k])) for k in (1, 2, 3))
    stem = g.SequenceInsert(g.SequenceConstruct(one), one)
    grown = [g.SequenceInsert(stem, item) for item in (two, three)]
    engine.check(g.build(stem, *grown, g.SequenceInsert(grown[0], three, 1)))


def at(g, i):
    return g.Unsqueeze(i, [0])


def gather(g, x, i):
    return g.Gather(x, i)


def gather_in_a_branch(g, x, i):
    def other(branch):
        return branch.Gather(x, branch.Sub(-1, i))

    return choose(g, is_even(g, i), lambda branch: gather(branch, x, i), other)


def gather_in_a_loop(g, x, i):
    def step(body, k):
        return [body.Sin(gather_in_a_branch(body, x, body.Mul(i, k)))]

    return g.ReduceSum(loop(g, 2, step, like=[], stacked=1), [0], keepdims=0)


# Each takes some of a matrix of four columns in trip i.
PICKS = {
    "gather": gather,
    "twice": lambda g, x, i: g.Mul(g.Gather(x, i), g.Gather(x, [0, -1, 0])),
    "elements": lambda g, x, i: g.GatherElements(x, g.Expand(i, [2, 3])),
    "tuples": lambda g, x, i: g.GatherND(x, g.Concat(at(g, i), [-2], axis=0)),
    "slice": lambda g, x, i: g.Slice(x, at(g, i), g.Add(at(g, i), 1)),
    "view": lambda g, x, i: g.Gather(g.Reshape(x, [-1, 2]), g.Mod(i, g.Size(x))),
    "reshape": lambda g, x, i: g.Slice(g.Reshape(x, g.Shape(x)), at(g, i), g.Add(at(g, i), 1)),
    "transpose": lambda g, x, i: g.Gather(g.Transpose(g.Cast(x, to=11)), i, axis=1),
    "branch": gather_in_a_branch,
    "loop": gather_in_a_loop,
}


def picking_loop(pick, value, trips, kind="Loop", rows=None):
    """The sum over the trips of the squares of what is picked. `rows` repeats a one-row value."""
    g = Graph()
    x, zero = g.input(value, "x"), np.zeros((), value.dtype)
    x = g.Expand(x, [rows, 4]) if rows else x

    def step(body, i, total):
        return [body.Add(total, body.ReduceSumSquare(pick(body, x, i), keepdims=0))]

    if kind == "Loop":
        total = loop(g, trips, step, zero, like=[zero])
    else:
        body = Graph(parent=g)
        before, i = body.input(zero), body.input(0)
        graph = body.graph(*step(body, i, before))
        total = g.Scan(zero, np.arange(trips), body=graph, num_scan_inputs=1)
    return g.build(g.Reshape(total, [1], outputs="y"), annotate=False)


@pytest.mark.parametrize("rows, trips", [(3, 0), (3, 3), (50, 3)])
@pytest.mark.parametrize("pick", PICKS)
def test_the_gradient_of_what_a_loop_picks(engine, pick, rows, trips):
    engine.check_gradients(picking_loop(PICKS[pick], randn(rows, 4, dtype=np.float64), trips))


def test_a_value_that_is_picked_from_and_used_whole(engine):
    def pick(g, x, i):
        return g.Add(
            gather(g, x, i), choose(g, is_even(g, i), lambda b: b.Sin(x), lambda b: b.Identity(x))
        )

    engine.check_gradients(picking_loop(pick, randn(5, 4, dtype=np.float64), 3))


def test_picking_beside_a_branch_that_has_no_gradient_and_never_runs(engine):
    def pick(g, x, i):
        def rounded(b):
            return b.DequantizeLinear(b.QuantizeLinear(gather(b, x, i), 0.1), 0.1)

        return choose(g, g.Equal(g.Size(x), 1), rounded, lambda b: gather(b, x, i))

    case = picking_loop(pick, randn(3, 4), 3)
    with engine.serve(case) as server:
        assert_same(server.gradients(case.inputs, {"y": {"index": 0}})["x"], 2 * case.inputs["x"])


def test_picking_from_a_cast_weight(engine):
    g = Graph()
    w, x = g.const(randn(40, 3), "w"), g.input(randn(3, dtype=np.float64), "x")

    def step(body, i, h):
        return [body.Sin(body.Mul(h, body.Gather(body.Cast(w, to=11), i)))]

    case = g.build(loop(g, 3, step, x, like=[g.inputs["x"]]), annotate=False)
    engine.check_gradients(case, wrt=["x", "w"], tolerance=1e-5)
    engine.check_gradients(case, wrt=["x"], tolerance=1e-5)


def test_a_reshape_that_does_not_fit_is_harmless_with_no_trip(engine):
    case = picking_loop(lambda g, x, i: g.Gather(g.Reshape(x, [-1, 7]), i), randn(30, 4), 0)
    engine.check(case, expected=[np.zeros(1, np.float32)])


def test_many_picks_of_a_half_add_up(engine):
    case = picking_loop(lambda g, x, _: g.Gather(x, 0), np.full((2, 4), 0.5, np.float16), 4096)
    with engine.serve(case) as server:
        gradient = server.gradients(case.inputs, {"y": {"index": 0}})["x"]
    assert gradient.tolist() == [[4096] * 4, [0] * 4]


@pytest.mark.parametrize("kind", ["Loop", "Scan"])
def test_a_trip_costs_what_it_picks(engine, kind):
    """A gradient of all the rows for each pick of each trip would move terabytes."""

    def every_pick(g, x, i):
        return g.Sum(*(g.ReduceSum(pick(g, x, i), keepdims=0) for pick in PICKS.values()))

    trips = 5000
    case = picking_loop(every_pick, np.ones((1, 4)), trips, kind, rows=500_000)
    with engine.serve(case) as server:
        gradient = server.gradients(case.inputs, {"y": {"index": 0}})["x"]
    total = 4 + 12 + 6 + 1 + 4 + 2 + 4 + 4 + 4 + 8 * np.sin(1)
    slope = 4 + 2 * 12 + 6 + 1 + 4 + 2 + 4 + 4 + 4 + 8 * np.cos(1)
    assert gradient.sum() == pytest.approx(trips * 2 * total * slope)


def gather_in_one_trip(g, x, i):
    return loop(g, 1, lambda body, _: [gather(body, x, i)], like=[], stacked=1)


NARROWED = {
    "picked": lambda g, x, i: gather(g, g.Cast(x, to=10), i),
    "transposed": lambda g, x, i: g.Gather(g.Transpose(g.Cast(x, to=10)), i, axis=1),
    "reshaped": lambda g, x, i: gather(g, g.Reshape(half := g.Cast(x, to=10), g.Shape(half)), i),
    "widened again": lambda g, x, i: gather(g, g.Cast(g.Cast(x, to=10), to=1), i),
    "in a branch": lambda g, x, i: gather_in_a_branch(g, g.Cast(x, to=10), g.Mul(i, 2)),
    "in a loop": lambda g, x, i: gather_in_one_trip(g, g.Cast(x, to=10), i),
}


@pytest.mark.parametrize("narrowed", NARROWED)
def test_the_sum_over_trips_does_not_pass_through_a_narrower_type(engine, narrowed):
    """It is beyond float16, and a cast of all the rows in each trip would move terabytes."""

    def first_row(g, x, i):
        return g.Cast(NARROWED[narrowed](g, x, g.Mul(i, 0)), to=1)

    case = picking_loop(first_row, np.full((1, 4), 32, np.float32), 5001, rows=1_000_000)
    with engine.serve(case) as server:
        gradient = server.gradients(case.inputs, {"y": {"index": 0}})["x"]
    assert gradient.tolist() == [[5001 * 64] * 4]
