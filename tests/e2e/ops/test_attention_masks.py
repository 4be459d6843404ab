"""Which keys a query sees, and what a query that sees none gives, by onnx 1.23's text."""

import numpy as np
import pytest

from support import Const, Graph, node_case, randn
from support.batches import Batch
from support.oracles import assert_same
from support.plans import checked_kernels

EVERY_LEVEL = (0, 1, 2, 3)
LOWEST = np.finfo(np.float32).min


def bias_of(queries, keys, mask, first, counts, options):
    key, query = np.arange(keys), np.arange(queries)[:, None] + first
    back, ahead = options.get("left_window_size", -1), options.get("right_window_size", -1)
    seen = ((back < 0) | (query - key <= back)) & ((ahead < 0) | (key - query <= ahead))
    if options.get("is_causal"):
        seen = seen & (key <= query)
    if counts is not None:
        seen = seen & (key < counts)
    bias = np.where(seen, 0, -np.inf)
    if mask is None:
        return bias
    mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    missing = np.full((*mask.shape[:-1], keys - mask.shape[-1]), -np.inf)
    return bias + np.concatenate([mask, missing], -1)


def attend(q, k, v, mask=None, past=0, counts=None, **options):
    """Y and the four stages of the scores, in float64. `k` and `v` begin with the past."""
    group, queries = q.shape[1] // k.shape[1], q.shape[2]
    k, v = (x.astype(np.float64).repeat(group, 1) for x in (k, v))
    counts = None if counts is None else counts.reshape(-1, 1, 1, 1)
    first = past if counts is None else counts - queries
    bias, cap = bias_of(queries, k.shape[2], mask, first, counts, options), options.get("softcap")
    with np.errstate(invalid="ignore"):
        scaled = q @ k.swapaxes(2, 3) * options.get("scale", q.shape[3] ** -0.5)
        capped = cap * np.tanh(scaled / cap) if cap else scaled
        biased = capped + bias
        terms = np.exp(biased - biased.max(-1, keepdims=True))
        hidden = np.isneginf(bias).all(-1, keepdims=True)
        weights = np.where(hidden, 0, terms / terms.sum(-1, keepdims=True))
    return weights @ v, [scaled, capped, biased, weights]


def test_a_query_that_sees_no_key_gives_zeros(engine):
    x, mask = np.float32([[[[1, 2], [3, 4]]]]), np.array([[False, False], [False, True]])
    expected = [np.float32([[[[0, 0], [3, 4]]]])]
    engine.check_op("Attention", x, x, x, mask, expected=expected, levels=EVERY_LEVEL)


def test_causal_queries_end_where_a_padded_cache_does(engine):
    q, k, v = randn(1, 1, 1, 4), randn(1, 1, 6, 4), randn(1, 1, 6, 4)
    expected = [attend(q, k[:, :, :4], v[:, :, :4])[0].astype(np.float32)]
    operands = q, k, v, None, None, None, np.int64([4])
    engine.check_op("Attention", *operands, is_causal=1, opset=24, expected=expected)


def merge_heads(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def random_mask(rng, shape, dtype):
    """Some of its rows hide every key. It may broadcast, and may be too short."""
    shape = [*(rng.choice([1, n]) for n in shape[:-1]), max(shape[-1] - rng.choice([0, 0, 2]), 1)]
    shape = shape[rng.integers(3) :]
    seen = (rng.random(shape) < 0.7) & (rng.random([*shape[:-1], 1]) < 0.7)
    if rng.random() < 0.5:
        return seen
    filler = -np.inf if dtype == np.float16 else rng.choice([-np.inf, LOWEST])
    return np.where(seen, rng.standard_normal(shape), filler).astype(dtype)


def add_random_attention(batch, rng, dtype):
    """Returns what the node must give."""

    def maybe(**choices):
        return {name: rng.choice(x).item() for name, x in choices.items() if rng.random() < 0.3}

    size, groups, depth = rng.integers(1, 4, 3)
    heads, (queries, keys) = groups * rng.integers(1, 3), rng.choice([1, 2, 5, 37], 2)
    cache = rng.choice(["none", "past", "padded"])
    past = 3 if cache == "past" else 0
    q, k, v = (
        rng.standard_normal((size, *shape, depth)).astype(dtype)
        for shape in [(heads, queries), (groups, past + keys), (groups, past + keys)]
    )
    scores = size, heads, queries, past + keys
    mask = random_mask(rng, scores, dtype) if rng.random() < 0.7 else None
    counts = rng.integers(0, keys + 1, size) if cache == "padded" else None
    options = {"is_causal": int(rng.integers(2))} | maybe(
        scale=[0.0, 0.5],
        softcap=[2.0],
        left_window_size=[-1, 0, 2],
        right_window_size=[-1, 0, 1],
        softmax_precision=[11],
        qk_matmul_output_mode=[0, 1, 2, 3, 3],
    )
    y, stages = attend(q, k, v, mask, past, counts, **options)
    operands = [q, k[:, :, past:], v[:, :, past:]]
    if rng.random() < 0.5:
        operands, y = [merge_heads(x) for x in operands], merge_heads(y)
        options |= {"q_num_heads": heads, "kv_num_heads": groups}
    operands.append(Const(mask) if rng.random() < 0.3 else mask)
    operands += [k[:, :, :past], v[:, :, :past]] if past else [None, None]
    mode = options.get("qk_matmul_output_mode")
    expected = [y] if mode is None else [y, k, v, stages[mode]]
    batch.add("Attention", *operands, counts, outputs=len(expected), **options)
    return [x.astype(dtype) for x in expected]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_random_masks_caches_and_windows(engine, dtype):
    batch, rng = Batch(opset=25), np.random.default_rng(np.dtype(dtype).itemsize)
    expected = [x for _ in range(50) for x in add_random_attention(batch, rng, dtype)]
    engine.check(batch.case(annotate=False), expected=expected, levels=EVERY_LEVEL)


def left_padded(length, *paddings):
    return (np.arange(length) >= np.array(paddings)[:, None])[:, None, None]


def test_hidden_rows_stay_in_the_fused_kernel(engine):
    """With more keys than one block holds."""
    q, k, v = randn(2, 4, 600, 4), randn(2, 2, 600, 4), randn(2, 2, 600, 4)
    mask = left_padded(600, 0, 550)
    expected = merge_heads(attend(q, k, v, mask, is_causal=1)[0]).astype(np.float32)
    options = {"is_causal": 1, "q_num_heads": 4, "kv_num_heads": 2}
    case = node_case("Attention", *map(merge_heads, (q, k, v)), mask, **options)
    assert checked_kernels(engine, case, expected=[expected])[-1] == "attention"


def test_only_the_mask_decides_which_rows_are_zeros(engine):
    q, k, v = randn(1, 1, 4, 2), randn(1, 1, 3, 2), randn(1, 1, 3, 2)
    q[0, 0, :2] = np.nan
    mask = np.float32([[-np.inf], [0], [-np.inf], [LOWEST]]).repeat(3, 1)
    expected = np.float32([[[[0, 0], [np.nan] * 2, [0, 0], v[0, 0].mean(0)]]])
    engine.check_op("Attention", q, k, v, mask, expected=[expected], levels=EVERY_LEVEL)


@pytest.mark.parametrize(("opset", "columns"), [(23, 3), (24, 1)])
def test_a_mask_of_one_column_broadcasts_until_opset_24(engine, opset, columns):
    q, k, v, mask = randn(1, 1, 2, 2), randn(1, 1, 3, 2), randn(1, 1, 3, 2), np.bool_([[1], [0]])
    expected = [attend(q, k, v, mask.repeat(columns, 1))[0].astype(np.float32)]
    engine.check_op("Attention", q, k, v, mask, opset=opset, expected=expected)


@pytest.mark.parametrize("length", [4, 37])
def test_gradients_through_hidden_rows(engine, length):
    batch, mask = Batch(opset=24), left_padded(length, 1, length)
    q, k, v = (batch.input(randn(2, heads, length, 3)) for heads in (4, 2, 2))
    batch.add("Attention", q, k, v, mask, is_causal=1)
    batch.add(
        "Attention", q, k, v, mask, softcap=2.0, outputs=["y", "", "", "p"], qk_matmul_output_mode=3
    )
    batch.add("Attention", q, k, v, mask, softmax_precision=11)
    batch.add("Attention", q, k, v, None, None, None, np.int64([3, 0]), is_causal=1)
    gradients = engine.check_gradients(batch.case(), levels=EVERY_LEVEL, probes=3)
    for gradient in gradients.values():
        assert gradient[0].any()
        assert not gradient[1].any()


GUARDS = {
    "none": lambda g, p, seen: p,
    "is_nan": lambda g, p, seen: g.Where(g.IsNaN(p), 0.0, p),
    "not_nan": lambda g, p, seen: g.Where(g.Not(g.IsNaN(p)), p, 0.0),
    "equals_itself": lambda g, p, seen: g.Where(g.Equal(p, p), p, 0.0),
    "hidden_rows": lambda g, p, seen: g.Where(g.input(~seen.any(-1, keepdims=True)), 0.0, p),
    "hidden_keys": lambda g, p, seen: g.Where(g.input(~seen), 0.0, p),
}


def spelled_out(guard, q, k, v):
    g, seen = Graph(), left_padded(5, 0, 2) & np.tri(5, dtype=bool)
    scores = g.MatMul(g.input(q), g.input(k))
    p = g.Softmax(g.Add(scores, np.where(seen, np.float32(0), -np.inf)))
    return g.build(g.MatMul(GUARDS[guard](g, p, seen), g.input(v)))


@pytest.mark.parametrize("guard", GUARDS)
def test_spelled_out_attention_keeps_its_nans(engine, guard):
    q, k, v = randn(2, 2, 5, 3), randn(2, 2, 3, 5), randn(2, 2, 5, 4)
    q[1, :, [1, 3]] = np.nan
    v[1, 0, 4, 2] = np.inf
    case = spelled_out(guard, q, k, v)
    kernels = checked_kernels(engine, case, expected=engine.run(case, level=0))
    assert (kernels == ["attention"]) == (guard in ("none", "is_nan", "hidden_rows"))
    padding = np.full((2, 4), np.nan if guard == "none" else 0, np.float32)
    assert_same(engine.run(case)[0][1, 1, :2], padding)


@pytest.mark.parametrize("guard", [guard for guard in GUARDS if guard != "none"])
def test_gradients_behind_a_guard(engine, guard):
    case = spelled_out(guard, randn(2, 2, 5, 3), randn(2, 2, 3, 5), randn(2, 2, 5, 4))
    engine.check_gradients(case, probes=3)
