"""The attention operators of com.microsoft, with their caches, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from support import node_case, randn
from support.batches import Batch
from support.models import Const

MICROSOFT = "com.microsoft"
LOWEST = float(np.finfo(np.float32).min)
NEWER_DEFAULTS = {
    "causal": 1,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
    "sliding_window_cache": 0,
    "qk_output": 0,
    "smooth_softmax": -1,
    "qk_norm_epsilon": 1e-6,
    "q_norm_epsilon": 1e-6,
    "k_norm_epsilon": 1e-6,
}


class Nodes(Batch):
    """Declares its outputs' type, since ONNX Runtime cannot infer that of the scores."""

    def add(self, op, *operands, **attributes):
        super().add(op, *operands, domain=MICROSOFT, **attributes)

    def check(self, engine):
        case = self.case(annotate=False)
        for output in case.model.graph.output:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        engine.check(case, atol=1e-4)


def grouped(lasts, length, past=0, positions=None, bias=None, sinks=None):
    """GroupQueryAttention's operands, for 4 heads of queries and 2 of keys."""
    size, total = len(lasts), past + length
    qkv = [randn(size, length, heads * 16) for heads in (4, 2, 2)]
    held = np.arange(past)[:, None] < np.reshape(lasts, (-1, 1, 1, 1))
    caches = [np.where(held, randn(size, 2, past, 16), 0) for _ in range(2)]
    angles = randn(12, 8), randn(12, 8)
    return [*qkv, *caches, np.int32(lasts), np.int32(total), *angles, positions, bias, sinks]


GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}


def test_a_first_prompt_counts_from_its_first_position(engine):
    nodes = Nodes()
    for operands in (
        grouped([2], 3, positions=np.int64([[2, 7, 4]])),
        grouped([2, 2], 3, positions=np.int64([[1, 2, 3], [5, 6, 7]])),
        grouped([4], 3, past=2, positions=np.int64([[2, 7, 4]])),
    ):
        nodes.add("GroupQueryAttention", *operands, do_rotary=1, **GROUPED)
    nodes.check(engine)


def test_newer_attributes_at_their_defaults(engine):
    nodes = Nodes()
    nodes.add("GroupQueryAttention", *grouped([2], 3), **GROUPED, **NEWER_DEFAULTS)
    nodes.check(engine)


def some_of(rng, **choices):
    return {name: rng.choice(x).item() for name, x in choices.items() if rng.random() < 0.4}


def test_random_grouped_queries(engine):
    nodes, rng = Nodes(), np.random.default_rng(0)
    for _ in range(60):
        size, length, past = [(3, 4, 0), (3, 1, 5), (1, 3, 2)][rng.integers(3)]
        total = past + length
        extras = {
            "positions": rng.integers(0, 8, (size, length)),
            "bias": randn(rng.choice([1, size]), rng.choice([1, 4]), length, total),
            "sinks": randn(4),
        }
        extras = {name: value for name, value in extras.items() if rng.random() < 0.4}
        lasts = [total - 1, *rng.integers(0, total, size - 1)]
        options = some_of(
            rng,
            do_rotary=[1],
            rotary_interleaved=[1],
            scale=[0.0, 0.1],
            softcap=[2.0],
            smooth_softmax=[0, 1],
            local_window_size=[-1, 0, 1, 2],
        )
        if "local_window_size" not in options:
            options |= some_of(rng, causal=[0])
        operands = grouped(lasts, length, past, **extras)
        nodes.add("GroupQueryAttention", *operands, **GROUPED, **options)
    nodes.check(engine)


def test_grouped_queries_that_only_read_a_cache(engine):
    q, _, _, *rest = grouped([3], 1, past=3)
    none, caches = randn(1, 0, 32), (randn(1, 2, 4, 16), randn(1, 2, 4, 16))
    nodes = Nodes()
    nodes.add("GroupQueryAttention", q, none, none, *caches, *rest[2:], do_rotary=1, **GROUPED)
    nodes.check(engine)


def test_a_prompt_that_is_all_padding_stays_finite(engine):
    case = node_case("GroupQueryAttention", *grouped([2, -1], 3), domain=MICROSOFT, **GROUPED)
    assert np.isfinite(engine.run(case)[0]).all()


def test_a_grouped_query_that_its_bias_hides_gives_zeros(engine):
    operands = grouped([0], 1, bias=np.full((1, 1, 1, 1), -np.inf, np.float32))
    case = node_case("GroupQueryAttention", *operands, domain=MICROSOFT, **GROUPED)
    for level in (0, 3):
        assert not engine.run(case, level)[0].any()


@pytest.mark.parametrize("op", ["MultiHeadAttention", "DecoderMaskedMultiHeadAttention"])
def test_random_steps_in_a_shared_buffer(engine, op):
    nodes, rng = Nodes(), np.random.default_rng(0)

    def maybe(value):
        return value if rng.random() < 0.5 else None

    for _ in range(30):
        past, width = rng.integers(0, 5), rng.choice([1, 2])
        qkv, buffers = [randn(4, 1, 6) for _ in range(3)], [randn(4, 2, 5, 3) for _ in range(2)]
        mask = maybe(np.int32(rng.random((4, past + 1)) < 0.7) | np.int32(np.arange(past + 1) == 0))
        bias, score_bias = maybe(randn(18)), maybe(randn(rng.choice([1, 4]), 2, 1, past + 1))
        beams = maybe(np.int32(rng.integers(0, width, (4 // width, width, 5)))) if past else None
        cache = [mask, score_bias, *buffers, np.int32([past])]
        options = some_of(rng, scale=[0.0, 0.3], mask_filter_value=[-2.0])
        if op == "MultiHeadAttention":
            operands = [*qkv, bias, *cache, beams]
        else:
            operands = [*qkv, *cache, None if beams is None else np.int32([width]), beams, bias]
            options |= {"past_present_share_buffer": 1, "output_qk": 1}
        nodes.add(op, *operands, num_heads=2, outputs=4, **options)
    nodes.check(engine)


def test_several_queries_in_a_shared_buffer(engine):
    nodes, qkv = Nodes(), [randn(2, 3, 6) for _ in range(3)]
    cache = randn(2, 2, 7, 3), randn(2, 2, 7, 3), np.int32([2])
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 4}
    nodes.add("MultiHeadAttention", *qkv, None, None, None, *cache, **options)
    nodes.check(engine)


def test_a_decoder_attends_to_its_encoder(engine):
    nodes, qkv = Nodes(), (randn(2, 1, 6), randn(2, 2, 4, 3), randn(2, 2, 4, 3))
    mask = np.int32([[1, 1, 1, 0], [1, 1, 0, 0]])
    nodes.add("DecoderMaskedMultiHeadAttention", *qkv, mask, *[None] * 6, randn(18), num_heads=2)
    nodes.add("MultiHeadAttention", *qkv, None, mask, *[None] * 3, np.int32([2]), num_heads=2)
    nodes.check(engine)


def test_odd_masks(engine):
    nodes, projection = Nodes(), (randn(2, 3, 4), randn(4, 12), randn(12))
    lowest = {"num_heads": 2, "mask_filter_value": LOWEST}
    left_padded = np.int32([[0, 1, 1], [0, 0, 1]])
    nodes.add("Attention", *projection, left_padded, unidirectional=1, **lowest)
    nodes.add("Attention", *projection, np.int32([[0], [1]]), **lowest)
    nodes.add("Attention", *projection, unidirectional=2, num_heads=2)
    more_keys = randn(2, 2, 4), randn(2, 4, 4), randn(2, 4, 4)
    nodes.add("MultiHeadAttention", *more_keys, unidirectional=1, num_heads=2)
    nodes.check(engine)


def test_a_mask_of_lengths_and_offsets(engine):
    nodes, qkv = Nodes(), [randn(2, 3, 4) for _ in range(3)]
    nodes.add("MultiHeadAttention", *qkv, None, np.int32([3, 1, 0, 3, 6, 0, 3, 6]), num_heads=2)
    nodes.check(engine)


def test_a_partial_rotation_by_a_whole_table(engine):
    nodes, operands = Nodes(), (randn(1, 3, 16), np.int64([[0, 4, 2]]), randn(6, 4), randn(6, 4))
    nodes.add("RotaryEmbedding", *operands, num_heads=2, rotary_embedding_dim=4)
    nodes.check(engine)


@pytest.mark.parametrize("capacity", [3, 4, 6])
def test_a_sliding_cache(engine, capacity):
    """Only the rows that it keeps are specified, so the presents are cut to those."""
    nodes, window = Nodes(), 3
    stride = capacity - window + 1
    for seen, length in [(0, 2), (0, 9), (2, 1), (3, 1), (4, 1), (6, 1), (7, 1), (5, 3), (4, 8)]:
        total = seen + length
        operands = grouped([total - 1], length, past=capacity)
        operands[3:5] = randn(1, 2, capacity, 16), randn(1, 2, capacity, 16)
        options = {"do_rotary": 1, "local_window_size": window, "sliding_window_cache": 1}
        operands = changed(operands, 6, Const(np.int32(total)))
        nodes.add("GroupQueryAttention", *operands, **GROUPED, **options)
        kept = total - stride * (max(total - window, 0) // stride)
        nodes.results[-2:] = [nodes.Slice(cache, [0], [kept], [2]) for cache in nodes.results[-2:]]
    nodes.check(engine)


def changed(operands, index, value):
    return [*operands[:index], value, *operands[index + 1 :]]


STEP = grouped([3], 1, past=3)


@pytest.mark.parametrize(
    ("operands", "attributes", "cause"),
    [
        (STEP, {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        (STEP, {"sliding_window_cache": 1}, "needs a local_window_size"),
        (STEP, {"qk_output": 1, "outputs": 4}, "qk_output"),
        ([*STEP, None, None, randn(16), randn(16)], {}, "'q_norm_weight' is not supported"),
        ([*STEP, *[None] * 4, np.int32([1])], {}, "'query_seqlens' is not supported"),
        (changed(STEP, 1, randn(1, 2, 32)), {}, "a key for each query"),
        (changed(STEP, 6, np.int32(3)), {}, "out of range"),
        (changed(grouped([-1], 1, past=3), 6, np.int32(3)), {}, "out of range"),
        (changed(grouped([5], 1, past=3), 6, np.int32(6)), {}, "out of range"),
    ],
)
def test_grouped_query_refusals(engine, operands, attributes, cause):
    case = node_case("GroupQueryAttention", *operands, domain=MICROSOFT, **GROUPED | attributes)
    assert cause in engine.refusal(case)


@pytest.mark.parametrize("past", [-1, 4])
def test_a_past_that_does_not_fit_its_buffer(engine, past):
    qkv, buffer = [randn(1, 1, 2)] * 3, randn(1, 1, 4, 2)
    operands = *qkv, None, None, None, buffer, buffer, np.int32([past])
    case = node_case("MultiHeadAttention", *operands, num_heads=1, domain=MICROSOFT)
    assert f"past_sequence_length is {past}" in engine.refusal(case)
