"""Fourier transforms, windows and random tensors."""

import numpy as np
import pytest

from support import Const, Graph, node_case, randn


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1]


def as_parts(z):
    return np.stack([z.real, z.imag], -1)


def test_dft_of_every_kind_of_length(engine):
    g, outputs, expected = Graph(), [], []
    for length in (1, 2, 3, 8, 30, 31, 37, 400, 74, 10007):
        x = randn(2, length, 2, dtype=np.float64)
        outputs += [g.DFT(g.input(x)), g.DFT(g.input(x), inverse=1)]
        expected += [as_parts(f(as_complex(x))) for f in (np.fft.fft, np.fft.ifft)]
    engine.check(g.build(*outputs), expected=expected, atol=1e-9, levels=[3])


TRANSFORMS = [
    (1, 9, {"onesided": 1}),
    (2, 4, {}),
    (2, 9, {"inverse": 1}),
    (2, 7, {"inverse": 1, "onesided": 1}),
    (2, 14, {"inverse": 1, "onesided": 1}),
]


@pytest.mark.parametrize(("parts", "length", "attributes"), TRANSFORMS)
def test_dft_cuts_or_fills_its_axis(engine, parts, length, attributes):
    case = node_case("DFT", randn(2, 6, 3, parts, dtype=np.float64), length, 1, **attributes)
    engine.check(case, oracle="reference", levels=[3])
    engine.check_gradients(case, levels=[3], probes=3)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(engine, parts, onesided):
    case = node_case("STFT", randn(2, 50, parts), 7, Const(randn(12)), 12, onesided=onesided)
    engine.check(case, oracle="reference")
    engine.check_gradients(case, levels=[3], probes=3)


def test_mel_matrix(engine):
    engine.check_op("MelWeightMatrix", 40, 400, 16000, 20.0, 7600.0)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("DFT", [np.ones((1, 4, 3), np.float32)], {}, "last axis"),
        ("DFT", [np.ones((1, 4, 1), np.float32), np.int64(-2)], {}, "dft_length"),
        ("DFT", [np.ones((1, 4, 2), np.float32)], {"onesided": 1}, "real input"),
        ("STFT", [np.ones((1, 4, 1), np.float32), np.int64(0), None, 2], {}, "frame_step"),
        ("STFT", [np.ones((1, 4, 1), np.float32), 1, None, 5], {}, "longer than"),
        ("HannWindow", [np.int64(-1)], {}, "size"),
        ("MelWeightMatrix", [8, 16, 8000, 0.0, np.float32(90000)], {}, "half the sample rate"),
        ("Multinomial", [np.ones((1, 0), np.float32)], {}, "no classes"),
        ("RandomNormalLike", [np.int64([1])], {}, "dtype"),
    ],
)
def test_refusals(engine, op, operands, attributes, message):
    assert message in engine.refusal(node_case(op, *operands, annotate=False, **attributes))


def random_case(**seed):
    g, count = Graph(), 20_001
    odds = g.input(np.full(count, 0.2, np.float32))
    logits = g.input(np.float32([[0, -np.inf, np.log(3)]]))
    return g.build(
        g.RandomNormal(shape=[count], mean=3.0, scale=2.0, **seed),
        g.RandomUniformLike(odds, low=-1.0, high=3.0, **seed),
        g.Bernoulli(odds, **seed),
        g.Multinomial(logits, sample_size=count, **seed),
    )


def test_distributions(engine):
    normal, uniform, coins, classes = engine.run(random_case(seed=1.0))
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    assert np.mean(abs(normal - 3) > 4) == pytest.approx(0.0455, abs=0.006)
    assert uniform.min() >= -1 and uniform.max() < 3
    assert (uniform.mean(), uniform.var()) == pytest.approx((1, 4 / 3), abs=0.04)
    assert coins.mean() == pytest.approx(0.2, abs=0.012)
    assert np.bincount(classes[0]) / classes.size == pytest.approx([0.25, 0, 0.75], abs=0.012)


def test_a_seed_fixes_the_series_of_results(engine):
    def series(case, level):
        with engine.serve(case, level=level) as server:
            runs = [server.infer(case.inputs) for _ in range(2)]
        return [tensor.tobytes() for run in runs for tensor in run.values()]

    seeded = series(random_case(seed=5.0), 0)
    assert seeded == series(random_case(seed=5.0), 3)
    assert len({*seeded, *series(random_case(), 3), *series(random_case(), 3)}) == 24
