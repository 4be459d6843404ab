"""What onnx 1.23 corrected or spelled out, in its text or its reference, within existing opsets."""

import numpy as np
import pytest

from support import Graph, assert_same, node_case, randn, run_onnxruntime
from support.batches import batch, node

INF, NAN = np.inf, np.nan


def floats(*values):
    return np.array(values, np.float32)


def check_rows(engine, rows, opset=24, **tolerances):
    case = batch([row for row, _ in rows], opset)
    engine.check(case, expected=[want for _, want in rows], **tolerances)


def test_einsum_sorts_capitals_first(engine):
    a, b = randn(2, 3), randn(3, 4)
    rows = [
        (node("Einsum", a, equation="aB"), a.T),
        (node("Einsum", a, equation="aA"), a.T),
        (node("Einsum", a, b, equation="ab,bZ"), (a @ b).T),
    ]
    check_rows(engine, rows)


def test_small_and_large_arguments_keep_their_digits(engine):
    tiny, large = floats(-1e-8, -1e-5, -1e-20), floats(-50, -20, 20, 100, 1e30)
    softplus = np.logaddexp(0, large)
    rows = [
        (node("Elu", tiny), np.expm1(tiny)),
        (node("Celu", tiny, alpha=2.0), 2 * np.expm1(tiny / 2)),
        (node("Selu", tiny, alpha=2.0, gamma=3.0), 6 * np.expm1(tiny)),
        (node("Softplus", large), softplus),
        (node("Mish", large), large * np.tanh(softplus)),
    ]
    check_rows(engine, rows, rtol=1e-5, atol=0)


def test_empty_indices_and_reductions(engine):
    x, none = randn(2, 3, 4), np.zeros((0, 5), np.int64)
    rows = [
        (node("Gather", x, none, axis=1), x.take(none, 1)),
        (node("GatherElements", x, np.zeros((2, 0, 4), np.int64), axis=1), x[:, :0]),
        (node("ReduceMax", np.zeros((2, 0), bool), [1]), np.zeros((2, 1), bool)),
        (node("ReduceMin", np.zeros((2, 0), bool), [1]), np.ones((2, 1), bool)),
        (node("ReverseSequence", x, [0, 0, 2]), np.concatenate([x[:, :2], x[::-1, 2:]], 1)),
    ]
    check_rows(engine, rows)


def test_scalars(engine):
    rows = [
        (node("NonZero", np.array(3.0)), np.zeros((0, 1), np.int64)),
        (node("NonZero", np.array(0.0)), np.zeros((0, 0), np.int64)),
        (node("Transpose", np.array(3.0)), np.array(3.0)),
    ]
    check_rows(engine, rows)


def test_indices(engine):
    x, cache, update = randn(2, 3), randn(4, 3, 2, 1), randn(4, 3, 1, 1)
    starts, wrapped = np.array([0, 1, 2, 5]), cache.copy()
    wrapped[range(4), :, starts % 2] = update[:, :, 0]
    places, deep = np.array([[0, 1], [1, 2], [0, 1]]), randn(1, 2, 1, 1, 2)
    highest, lowest = x.copy(), x.copy()
    np.maximum.at(highest, tuple(places.T), floats(9, -9, 8))
    np.minimum.at(lowest, tuple(places.T), floats(9, -9, 8))
    hot = floats([0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0])
    swap = np.array([1, 0]) + np.zeros(deep.shape, np.int64)
    rows = [
        (node("OneHot", np.array([-4, -3, 2, 3]), 3, [0.0, 1.0]), hot),
        (node("TensorScatter", cache, update, starts, mode="circular"), wrapped),
        (node("ScatterND", x, places, floats(9, -9, 8), reduction="max"), highest),
        (node("ScatterND", x, places, floats(9, -9, 8), reduction="min"), lowest),
        (node("ScatterElements", deep, swap, deep, axis=4), deep[..., ::-1]),
    ]
    check_rows(engine, rows)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_mod_of_floats_has_the_sign_of_the_divisor(engine, dtype):
    values = np.array([0.0, -0.0, 1, -1, 4, -4, 5.5, -5.5, INF, -INF, NAN], dtype)
    a, b = values[:, None], values
    with np.errstate(all="ignore"):
        want = np.mod(a, b)
    for level in (0, 3):
        (got,) = engine.check_op("Mod", a, b, expected=[want], levels=[level])
        assert_same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_shifts_past_the_width_give_zero(engine, dtype):
    x, by = np.full(3, 255, dtype), np.array([0, np.iinfo(dtype).bits, 200], dtype)
    want = np.array([255, 0, 0], dtype)
    check_rows(engine, [(node("BitShift", x, by, direction=d), want) for d in ("LEFT", "RIGHT")])


def test_same_padding_is_never_negative(engine):
    x, w = randn(1, 1, 8), floats([[2]])
    modes = ("SAME_UPPER", "SAME_LOWER")
    rows = [(node("Conv", x, w, strides=[4], auto_pad=mode), 2 * x[..., ::4]) for mode in modes]
    check_rows(engine, rows)


def test_a_zero_keeps_its_sign_in_float4(engine):
    g = Graph(24)
    small = g.QuantizeLinear(g.input(floats(-0.0, -0.1, 0.1)), 1.0, output_dtype=23)
    for level in (0, 3):
        (got,) = engine.run(g.build(g.Cast(small, to=1)), level)
        assert np.signbit(got).tolist() == [True, True, False]


def test_stft_takes_its_frame_from_the_window_or_the_signal(engine):
    signal, window = randn(1, 10, 1), randn(4)

    def spectra(frames):
        bins = np.fft.rfft(frames)[None]
        return np.stack([bins.real, bins.imag], -1).astype(np.float32)

    frames = np.lib.stride_tricks.sliding_window_view(signal.ravel(), 4)[::4]
    rows = [
        (node("STFT", signal, 4), spectra(signal[..., 0])),
        (node("STFT", signal, 4, window), spectra(frames * window)),
        (node("STFT", signal, 4, None, 4), spectra(frames)),
    ]
    check_rows(engine, rows)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_states_are_batch_first_too(engine, op, gates):
    x, weights = randn(5, 3, 2), [randn(2, 4 * gates, 2), randn(2, 4 * gates, 4), None, None]
    states = [randn(2, 3, 4) for _ in range(1 + (op == "LSTM"))]
    options = {"hidden_size": 4, "direction": "bidirectional", "outputs": 1 + len(states)}
    y, *last = run_onnxruntime(node_case(op, x, *weights, *states, **options))
    x, *states = (value.swapaxes(0, 1) for value in (x, *states))
    expected = [y.transpose(2, 0, 1, 3), *(value.swapaxes(0, 1) for value in last)]
    engine.check_op(op, x, *weights, *states, layout=1, expected=expected, **options)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (node("Concat", randn(2), randn(2), axis=1), "axis"),
        (node("Transpose", randn(2, 3), perm=[0, 0]), "listed twice"),
        (node("Transpose", randn(2, 3), perm=[0]), "perm"),
        (node("STFT", randn(1, 10, 1), 2, randn(4), 5), "window"),
    ],
)
def test_refusals(engine, row, message):
    assert message in engine.refusal(batch([row]))
