"""Attention operators, and the float operators of com.microsoft."""

import numpy as np
import pytest

from support import Const, node_case, randn
from support.batches import Batch

MICROSOFT = "com.microsoft"


class MicrosoftBatch(Batch):
    def add(self, op, *operands, **attributes):
        super().add(op, *operands, **{"domain": MICROSOFT, **attributes})


def weight(*shape):
    return Const(randn(*shape) / 2)


def attention():
    batch = Batch(opset=24)
    q, k, v = (batch.input(randn(2, *shape)) for shape in [(4, 3, 4), (2, 5, 4), (2, 5, 2)])
    past = [randn(2, 2, 2, 4), randn(2, 2, 2, 2)]
    batch.add("Attention", q, k, v, is_causal=1, scale=0.3)
    batch.add("Attention", q, k, v, np.tri(3, 5, dtype=bool), softcap=2.0)
    batch.add("Attention", q, k, v, randn(3, 7), *past, outputs=4, qk_matmul_output_mode=3)
    batch.add("Attention", q, k, v, randn(2, 1, 3, 4), None, None, np.int64([2, 4]))
    batch.add(
        "Attention", randn(1, 3, 8), randn(1, 3, 8), randn(1, 3, 4), q_num_heads=2, kv_num_heads=2
    )
    angles = [randn(6, 2), randn(6, 2), np.int64([[0, 1, 2], [5, 3, 1]])]
    batch.add("RotaryEmbedding", q, *angles, interleaved=1)
    batch.add("RotaryEmbedding", randn(2, 3, 12), *angles, num_heads=2, rotary_embedding_dim=4)
    return batch.case()


def test_attention(engine):
    engine.check(attention(), oracle="reference")


def test_attention_gradients(engine):
    engine.check_gradients(attention(), probes=3)


def test_causal_convolution_gradients(engine):
    operands = randn(1, 2, 4), randn(2, 1, 3), randn(2), randn(1, 2, 2)
    case = node_case("CausalConvWithState", *operands, activation="silu", outputs=2, opset=27)
    engine.check_gradients(case, probes=3)


def test_linear_attention_gradients(engine):
    batch, heads = Batch(opset=27), {"q_num_heads": 4, "kv_num_heads": 2, "outputs": 2}
    qkv = [batch.input(randn(2, 3, width) / 2) for width in (8, 4, 6)]
    batch.add("LinearAttention", *qkv, update_rule="linear", scale=0.7, **heads)
    batch.add("LinearAttention", *qkv, None, randn(2, 3, 2), update_rule="gated", **heads)
    batch.add("LinearAttention", *qkv, None, None, randn(2, 3, 1), update_rule="delta", **heads)
    state, decay, beta = randn(2, 2, 2, 3), randn(2, 3, 4), randn(2, 3, 2)
    batch.add("LinearAttention", *qkv, state, decay, beta, **heads)
    engine.check_gradients(batch.case(), probes=3)


def test_fused_arithmetic(engine):
    batch = MicrosoftBatch()
    x = batch.input(randn(2, 3, 4))
    for op in ("Gelu", "FastGelu", "QuickGelu"):
        batch.add(op, x)
    batch.add("QuickGelu", x, alpha=1.0)
    batch.add("BiasGelu", x, weight(4))
    batch.add("FastGelu", x, weight(4))
    batch.add("FusedMatMul", x, randn(2, 5, 4), transB=1, alpha=0.5)
    batch.add("FusedMatMul", x, weight(3, 2), transA=1)
    batch.add("FusedMatMul", x, randn(5, 3, 4), transBatchA=1, transBatchB=1, transB=1)
    batch.add("FusedGemm", randn(2, 3), weight(4, 3), weight(4), transB=1, activation="Relu")
    batch.add("FusedGemm", randn(2, 3), weight(3, 4), activation="LeakyRelu", activation_alpha=0.3)
    convolution = batch.input(randn(1, 2, 5, 5)), weight(3, 2, 3, 3), weight(3)
    batch.add("FusedConv", *convolution, randn(1, 3, 5, 5), pads=[1] * 4, activation="Relu")
    for activation in ("Clip", "HardSigmoid"):
        batch.add("FusedConv", *convolution, activation=activation, activation_params=[0.1, 0.6])
    engine.check(batch.case())


def test_fused_normalisations(engine):
    batch = MicrosoftBatch(opset=14)
    x, scale = batch.input(randn(2, 3, 8)), weight(8)
    batch.add("SkipLayerNormalization", x, randn(3, 8), scale)
    batch.add(
        "SkipLayerNormalization",
        x,
        randn(2, 3, 8),
        scale,
        weight(8),
        weight(8),
        outputs=["y", "", "", "sum"],
        epsilon=0.1,
    )
    batch.add(
        "SkipSimplifiedLayerNormalization",
        x,
        randn(2, 3, 8),
        scale,
        weight(8),
        outputs=["rms", "", "", "rms_sum"],
    )
    batch.add("SimplifiedLayerNormalization", x, scale, outputs=2, domain="")
    batch.add("LayerNormalization", x, scale, domain="")
    words, flags = np.int32([[1, 4, 2], [0, 3, 3]]), np.int32([[1, 1, 0], [1, 0, 0]])
    tables = weight(5, 8), weight(6, 8)
    batch.add(
        "EmbedLayerNormalization",
        words,
        flags,
        *tables,
        weight(2, 8),
        scale,
        weight(8),
        flags,
        outputs=3,
    )
    batch.add(
        "EmbedLayerNormalization",
        words,
        None,
        *tables,
        None,
        scale,
        weight(8),
        None,
        np.int32([[5, 0, 2]]),
        outputs=2,
    )
    engine.check(batch.case())


MASKS = [
    None,
    np.int32([3, 1]),
    np.int32([3, 2, 1, 0]),
    np.int32([[1, 1, 0], [0, 1, 1]]),
    np.tri(3, dtype=np.int32)[None].repeat(2, 0),
]


def test_self_attention(engine):
    batch = MicrosoftBatch()
    projection = batch.input(randn(2, 3, 6)), weight(6, 24), weight(24)
    for mask in MASKS:
        batch.add("Attention", *projection, mask, num_heads=2)
    batch.add("Attention", *projection, None, None, randn(1, 2, 3, 3), num_heads=2, scale=0.2)
    batch.add("Attention", *projection, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    batch.add(
        "Attention",
        *projection,
        None,
        randn(2, 2, 2, 4, 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    )
    engine.check(batch.case())


def test_multi_head_attention(engine):
    batch = MicrosoftBatch()
    q, k, v = (batch.input(randn(2, 3, 8)) for _ in range(3))
    for mask in (*MASKS[:2], *MASKS[3:]):
        batch.add("MultiHeadAttention", q, k, v, weight(24), mask, num_heads=2)
    cache = randn(2, 2, 5, 4), randn(2, 2, 5, 4)
    batch.add("MultiHeadAttention", q, *cache, num_heads=2)
    batch.add("MultiHeadAttention", q, *cache, weight(24), num_heads=2)
    batch.add("MultiHeadAttention", q, randn(2, 4, 8), randn(2, 4, 6), weight(22), num_heads=2)
    batch.add(
        "MultiHeadAttention",
        q,
        k,
        v,
        None,
        None,
        randn(2, 1, 3, 8),
        *cache,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    )
    engine.check(batch.case())


def test_draft_rotary_embedding(engine):
    batch, angles = MicrosoftBatch(), (weight(8, 2), weight(8, 2))
    positions = np.int64([[0, 1, 2], [7, 3, 1]])
    batch.add("RotaryEmbedding", randn(2, 3, 8), positions, *angles)
    batch.add("RotaryEmbedding", randn(2, 2, 3, 4), np.int64([4]), *angles, interleaved=1)
    batch.add(
        "RotaryEmbedding", randn(2, 3, 12), positions, *angles, num_heads=2, rotary_embedding_dim=4
    )
    engine.check(batch.case())


@pytest.mark.parametrize(
    "options", [{}, {"do_rotary": 1, "softcap": 3.0}, {"local_window_size": 2}]
)
def test_group_query_attention(engine, options):
    batch = MicrosoftBatch()
    angles = (weight(12, 8), weight(12, 8)) if "do_rotary" in options else ()
    for length, past, packed in [(4, 0, False), (1, 5, False), (3, 2, True)]:
        widths = [128] if packed else [64, 32, 32]
        qkv = [*(randn(1, length, width) for width in widths), None, None][:3]
        caches = randn(1, 2, past, 16), randn(1, 2, past, 16)
        lengths = np.int32([past + length - 1]), np.int32(past + length)
        batch.add(
            "GroupQueryAttention",
            *qkv,
            *caches,
            *lengths,
            *angles,
            num_heads=4,
            kv_num_heads=2,
            outputs=3,
            **options,
        )
    engine.check(batch.case())


HEADS = randn(1, 2, 3, 4)
SEQUENCE = randn(1, 3, 4)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Attention", [SEQUENCE] * 3, {}, "q_num_heads"),
        ("Attention", [SEQUENCE] * 3, {"q_num_heads": 3, "kv_num_heads": 3}, "3 heads"),
        ("Attention", [randn(1, 3, 3, 4), HEADS, HEADS], {}, "cannot share"),
        ("Attention", [HEADS, HEADS, HEADS, randn(2, 3)], {}, "mask"),
        ("Attention", [HEADS, HEADS, HEADS, None, HEADS], {}, "together"),
        ("RotaryEmbedding", [HEADS, randn(1, 3, 1), randn(1, 3, 1)], {}, "angles"),
        (
            "LinearAttention",
            [SEQUENCE] * 3,
            {"q_num_heads": 2, "kv_num_heads": 2, "opset": 27},
            "decay",
        ),
        ("Attention", [SEQUENCE, randn(4, 7)], {"num_heads": 1, "domain": MICROSOFT}, "divide"),
        ("FusedGemm", [randn(2, 2)] * 2, {"activation": "Det", "domain": MICROSOFT}, "Det"),
    ],
)
def test_refusals(engine, op, operands, attributes, cause):
    message = engine.refusal(node_case(op, *operands, annotate=False, **attributes))
    assert cause in message
    assert "'node'" in message
