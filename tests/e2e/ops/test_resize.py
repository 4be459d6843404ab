"""Which inputs a Resize reads: exactly with `sizes`, and as in ONNX Runtime with `scales`."""

import functools

import numpy as np
import pytest

from support import Const, Graph, assert_same, node_case, randn
from support.oracles import OnnxRuntime

LARGEST = 64
SIZES = np.arange(1, LARGEST + 1)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
MAPPINGS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
OUTSIDE = -1
CROP = {"extrapolation_value": float(OUTSIDE)}
ROI = [-0.25, 1.25]


def coordinates(mapping, length, sizes, scale=None):
    """Where in the input each output of each size lies, as numerators and denominators."""
    size = np.repeat(sizes, sizes)
    o = np.arange(size.size) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    above, below = scale or (size, length)
    steps = np.maximum(size - 1, 1)
    return {
        "half_pixel": ((2 * o + 1) * below - above, 2 * above),
        "half_pixel_symmetric": ((2 * o + 1 - size) * below + (length - 1) * above, 2 * above),
        "pytorch_half_pixel": (((2 * o + 1) * below - above) * (size > 1), 2 * above),
        "align_corners": (o * (length - 1), steps),
        "asymmetric": (o * below, above),
        # An axis that is not resized, such as the batch, is not shifted either.
        "tf_half_pixel_for_nn": ((2 * o + (above != below)) * below, 2 * above),
        "tf_crop_and_resize": (np.where(size > 1, 6 * o - steps, 2) * (length - 1), 4 * steps),
    }[mapping]


def nearest(mapping, rounding, length, sizes, scale=None):
    n, d = coordinates(mapping, length, sizes, scale)
    index = {
        "round_prefer_floor": -((d - 2 * n) // (2 * d)),
        "round_prefer_ceil": (2 * n + d) // (2 * d),
        "floor": n // d,
        "ceil": -(-n // d),
    }[rounding]
    is_outside = (mapping == "tf_crop_and_resize") & ((n < 0) | (n > (length - 1) * d))
    return np.where(is_outside, OUTSIDE, index.clip(0, length - 1))


def ramp(length):
    return np.arange(length, dtype=np.float32)


def to_every_size(resizes):
    """A model that joins all of resizes(g, x), for an x of any length."""
    g = Graph(19)
    x = g.input(ramp(1), "x", ["n"])
    return g.build(g.Concat(*resizes(g, x), axis=0, outputs="y"))


def test_a_tie_goes_to_the_lower_pixel(engine):
    picked = [0, 1, 1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 9, 9, 10, 11, 12, 12, 13]
    engine.check_op("Resize", ramp(14), None, None, [19], expected=[np.float32(picked)])


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_nearest_for_every_pair_of_sizes(engine, mapping):
    def resizes(g, x):
        resize = functools.partial(g.Resize, coordinate_transformation_mode=mapping, **CROP)
        return [resize(x, ROI, None, [n], nearest_mode=r) for r in ROUNDINGS for n in SIZES]

    with engine.serve(to_every_size(resizes)) as server:
        for length in SIZES:
            want = np.concatenate([nearest(mapping, r, length, SIZES) for r in ROUNDINGS])
            assert_same(server.infer({"x": ramp(length)})["y"], np.float32(want), 0, 0, str(length))


@pytest.mark.parametrize("mapping", MAPPINGS[:5])
def test_linear_for_every_pair_of_sizes(engine, mapping):
    """An output that lies on a pixel reads no other, so it is finite between two NaNs."""

    def resizes(g, x):
        options = {"mode": "linear", "coordinate_transformation_mode": mapping}
        return [g.Resize(x, None, None, [n], **options) for n in SIZES]

    with engine.serve(to_every_size(resizes)) as server:
        for length in SIZES:
            at = np.float32(np.divide(*coordinates(mapping, length, SIZES)).clip(0, length - 1))
            assert_same(server.infer({"x": ramp(length)})["y"], at, 1e-6, 1e-6)
            holed = np.where(ramp(length) % 2, np.float32("nan"), ramp(length))
            want = np.where(at % 2, np.float32("nan"), at)
            assert_same(server.infer({"x": holed})["y"], want, 1e-6, 1e-6)


@pytest.mark.parametrize(("mode", "antialias"), [("cubic", 0), ("cubic", 1), ("linear", 1)])
def test_wider_filters_lose_no_tap(engine, mode, antialias):
    case = to_every_size(
        lambda g, x: [g.Resize(x, None, None, [n], mode=mode, antialias=antialias) for n in SIZES]
    )
    with engine.serve(case) as server:
        for length in (1, 2, 7, 14, 30, LARGEST):
            x, taps = randn(length), np.arange(-2 * length, 3 * length)
            at = np.divide(*coordinates("half_pixel", length, SIZES))
            stretch = np.maximum(antialias * length / np.repeat(SIZES, SIZES), 1)
            d = np.minimum(np.abs(taps - at[:, None]) / stretch[:, None], 2)
            cubic = np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
            weights = cubic if mode == "cubic" else np.maximum(1 - d, 0)
            want = weights @ x[taps.clip(0, length - 1)] / weights.sum(1)
            assert_same(server.infer({"x": x})["y"], np.float32(want))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mapping", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
def test_a_kept_aspect_ratio_is_a_ratio_of_sizes(engine, policy, mapping):
    g = Graph(19)
    x, sizes = g.input(np.float32([[0]]), "x", ["h", "w"]), g.input([1, 1], "sizes")
    options = {"keep_aspect_ratio_policy": policy, "coordinate_transformation_mode": mapping}
    case = g.build(
        *(
            g.Resize(x, None, None, sizes, axes=[1, 0], nearest_mode=r, outputs=r, **options)
            for r in ROUNDINGS
        )
    )
    with engine.serve(case) as server:
        for h, w, to_h, to_w in np.random.default_rng(0).integers(8, LARGEST, (60, 4)):
            by_height = (to_h * w < to_w * h) == (policy == "not_larger")
            above, below = scale = (to_h, h) if by_height else (to_w, w)
            got = server.infer({"x": ramp(h * w).reshape(h, w), "sizes": np.array([to_w, to_h])})
            for r in ROUNDINGS:
                rows, columns = (
                    nearest(mapping, r, n, [(2 * n * above + below) // (2 * below)], scale)
                    for n in (h, w)
                )
                assert_same(got[r], np.float32(rows[:, None] * w + columns), 0, 0)


def test_the_gradient_goes_to_the_pixel_that_was_read(engine):
    case = node_case("Resize", ramp(14), None, None, Const(np.array([19])), outputs="y")
    with engine.serve(case) as server:
        got = server.gradients(case.inputs, {"y": ramp(19)}, wrt=["x0"])["x0"]
    want = np.bincount(nearest("half_pixel", ROUNDINGS[0], 14, [19]), ramp(19))
    assert_same(got, np.float32(want))


@pytest.mark.parametrize("mapping", [*MAPPINGS[:5], "Resize-10", "Upsample"])
def test_scales_pick_what_onnxruntime_picks(engine, mapping):
    g = Graph({"Resize-10": 10, "Upsample": 9}.get(mapping, 19))
    x = g.input(ramp(1), "x", ["n"])
    scales = [3 / 7, 0.6, 2 / 3, 0.7, 5 / 6, 1.2, 4 / 3, 19 / 14, 1.7, 11 / 6, 2.0, 2.2, 10 / 3]
    if mapping in MAPPINGS:
        resize = functools.partial(g.Resize, coordinate_transformation_mode=mapping)
        parts = [resize(x, None, [s], nearest_mode=r) for s in scales for r in ROUNDINGS]
    elif mapping == "Upsample":
        parts = [g.Upsample(x, [s]) for s in scales if s > 1]
    else:
        parts = [g.Resize(x, [s]) for s in scales]
    case = g.build(g.Concat(*parts, axis=0, outputs="y"))
    oracle = OnnxRuntime(case.model.SerializeToString())
    with engine.serve(case) as server:
        # On a shorter axis a scale can leave the size as it is, and ONNX Runtime then copies.
        for length in range(5, LARGEST + 1):
            inputs = {"x": ramp(length)}
            assert_same(server.infer(inputs)["y"], oracle.run(inputs)[0], 0, 0, str(length))
