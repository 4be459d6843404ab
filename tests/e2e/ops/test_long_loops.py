"""A loop's memory follows what it keeps, and its time what it does."""

import numpy as np
import pytest

from support import Graph, assert_same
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
