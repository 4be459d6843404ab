"""Convolutions, pools and resizing, on one to three spatial axes."""

import math

from support.random_steps import dense
from support.random_steps.growth import CHANNELS


def _is_image(shape):
    return 3 <= len(shape) <= 5


def _axis_window(g, size):
    """Taps, stride, dilation and both pads. The padded axis holds one window at least."""
    taps = g.pick([1, 2, 3, 3, 3, 5, min(size, 7)])
    dilation = g.pick([1, 1, 1, 2])
    before, after = (taps // 2,) * 2 if g.chance(0.6) else (g.below(taps), g.below(taps))
    if before + size + after < (taps - 1) * dilation + 1:
        taps, dilation, before, after = min(taps, size), 1, 0, 0
    return taps, g.pick([1, 1, 1, 2, 3]), dilation, before, after


def window(g, shape):
    """The usual square windows have kernels of their own, as do axes that a window leaves alone."""
    sizes = shape[2:]
    if g.chance():
        taps = g.pick([1, 3, 3, 3, 5, 7])
        axes = [(taps, g.pick([1, 1, 2]), 1, taps // 2, taps // 2)] * len(sizes)
    else:
        axes = [_axis_window(g, size) for size in sizes]
    if len(sizes) == 3 and (g.chance(0.6) or axes[0][0] > 3):
        axes[0] = (1, 1, 1, 0, 0)
    elif g.chance(0.15):
        axes[g.below(len(sizes))] = (1, 1, 1, 0, 0)
    taps, strides, dilations, before, after = map(list, zip(*axes))
    return {
        "kernel_shape": taps,
        "strides": strides,
        "dilations": dilations,
        "pads": before + after,
    }


def _groups_and_filters(g, channels):
    groups = g.pick([1, 1, 1, channels, channels, math.gcd(channels, 4)])
    if g.chance(0.15):
        groups = channels // math.gcd(channels, g.pick([2, 4, 8]))
    if groups == 1:
        return groups, g.pick([channels, g.pick(CHANNELS)])
    return groups, g.pick([channels, channels, 2 * channels, groups])


def _conv(g, x, channels, groups, filters, attributes):
    taps = [channels // groups, *attributes["kernel_shape"]]
    weight = g.normal(filters, *taps, scale=math.prod(taps) ** -0.5)
    bias = [g.normal(filters)] if g.chance() else []
    weight = g.input(weight) if g.chance(0.1) else weight
    return g.Conv(x, weight, *bias, group=groups, **attributes)


def convolution(g, x, shape):
    if not _is_image(shape):
        return None
    attributes = window(g, shape)
    if g.chance(0.1):
        x = g.Pad(x, attributes.pop("pads"), None, list(range(2, len(shape))))
    elif g.chance(0.1):
        del attributes["pads"], attributes["dilations"]
        attributes["auto_pad"] = g.pick(["SAME_UPPER", "SAME_LOWER"])
    return _conv(g, x, shape[1], *_groups_and_filters(g, shape[1]), attributes)


def _square(shape, taps, stride=1):
    kernel = [1, taps, taps][5 - len(shape) :]
    pads = [size // 2 for size in kernel] * 2
    return {"kernel_shape": kernel, "pads": pads, "strides": [stride] * len(kernel)}


def _widened(g, x, shape, width):
    return _conv(g, x, shape[1], 1, width, _square(shape, 1)), [shape[0], width, *shape[2:]]


def residual_block(g, x, shape):
    """Wide 3x3 windows, as Winograd wants them. It takes smaller tiles on a small map."""
    if len(shape) not in (4, 5) or math.prod(shape) > 1000 * shape[1]:
        return None
    if g.chance(0.4):
        x, shape = g.Resize(x, None, None, [*shape[:-2], 4, 4], mode="linear"), [*shape[:-2], 4, 4]
    x, shape = _widened(g, x, shape, g.pick([24, 32, 64, 128]))
    y = _conv(g, x, shape[1], g.pick([1, 1, 2]), shape[1], _square(shape, 3))
    y = dense.per_channel(g, y, shape) if g.chance(0.3) else y
    return g.Add(y, x) if g.chance() else y


def inverted_block(g, x, shape):
    """A large image between two narrow ones, as bands want it."""
    if len(shape) not in (3, 4) or (pixels := math.prod(shape) // shape[1]) > 2000:
        return None
    if pixels < 300 * shape[0]:
        repeats = [1, 1, 600 // pixels + 1, 1][: len(shape)]
        x, shape = g.Tile(x, repeats), [size * times for size, times in zip(shape, repeats)]
    y, shape = _widened(g, x, shape, g.pick([24_000, 110_000]) * shape[1] // math.prod(shape) + 1)
    y, width = g.node(g.pick(["Relu", "Tanh"]), y), shape[1]
    if g.chance(0.3):
        return pool(g, y, shape)
    y = _conv(g, y, width, width, width, window(g, shape))
    return _conv(g, g.Sigmoid(y), width, 1, g.pick(CHANNELS), _square(shape, 1))


def thin_convolution(g, x, shape):
    """Many channels into one or two."""
    if not _is_image(shape) or math.prod(shape) > 1000 * shape[1]:
        return None
    x, shape = _widened(g, x, shape, 48)
    attributes = window(g, shape) | {"strides": [1] * (len(shape) - 2)}
    return _conv(g, x, shape[1], 1, g.pick([1, 2]), attributes)


def transposed_convolution(g, x, shape):
    if not _is_image(shape) or math.prod(shape) > 500 * shape[1]:
        return None
    attributes = window(g, shape)
    taps, strides = attributes["kernel_shape"], attributes["strides"]
    attributes["pads"] = [g.below((size + 1) // 2) for size in taps * 2]
    attributes["output_padding"] = [g.below(stride) for stride in strides]
    groups, filters = _groups_and_filters(g, shape[1])
    scale = (shape[1] // groups * math.prod(taps)) ** -0.5
    weight = g.given(g.normal(shape[1], filters // groups, *taps, scale=scale))
    bias = [g.normal(filters)] if g.chance() else []
    return g.ConvTranspose(x, weight, *bias, group=groups, **attributes)


def pool(g, x, shape):
    if not _is_image(shape):
        return None
    if g.chance(0.25):
        return g.Mul(x, g.Sigmoid(g.node(g.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)))
    op, attributes = g.pick(["MaxPool", "AveragePool", "AveragePool", "LpPool"]), window(g, shape)
    # A dilated window can miss the image altogether, and ONNX gives that no value.
    if any(size < dilation for size, dilation in zip(shape[2:], attributes["dilations"])):
        return None
    if op == "MaxPool" and g.chance(0.3):
        x = g.input(g.normal(*shape))  # exact, so that its gradient can be compared
    if op == "AveragePool":
        attributes["count_include_pad"] = g.below(2)
    # Before opset 22, onnx infers one window too many under ceil_mode, and ONNX Runtime trusts it.
    return g.node(op, x, ceil_mode=int(g.opset >= 22 and g.chance()), **attributes)


def resize(g, x, shape):
    if len(shape) not in (4, 5) or math.prod(shape) > 10_000:
        return None
    sizes = shape[:2] + [size * g.pick([1, 2]) for size in shape[2:]]
    return g.Resize(x, None, None, sizes, mode=g.pick(["nearest", "linear"]))


def shuffle(g, x, shape):
    if not _is_image(shape) or shape[1] % 2:
        return None
    groups = g.Reshape(x, [shape[0], 2, shape[1] // 2, *shape[2:]])
    return g.Reshape(g.Transpose(groups, perm=[0, 2, 1, *range(3, len(shape) + 1)]), shape)
