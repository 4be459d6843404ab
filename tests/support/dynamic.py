"""Tiny models with the structure of real ones whose inputs have unknown dimensions."""

import numpy as np

from support.models import Graph, randn

WIDTH = 4


def length_of(g, value, axis):
    return g.Gather(g.Shape(value), np.int64(axis))


def yolo_case(strides=5, names=("batch", "height", "width")):
    """Halved again and again, then doubled and joined: its sides are multiples of 2**strides."""
    g = Graph()
    side = 2**strides
    levels = [g.input(randn(1, 3, side, side), "images", shape=[names[0], 3, *names[1:]])]
    for _ in range(strides):
        levels.append(g.Conv(levels[-1], randn(3, 3, 3, 3), strides=[2, 2], pads=[1] * 4))
    y = levels.pop()
    while levels:
        y = g.Concat(g.Resize(y, None, [1.0, 1.0, 2.0, 2.0]), levels.pop(), axis=1)
        y = g.Conv(y, randn(3, 6, 1, 1))
    return g.build(y)


def detector_case(name=None):
    """Fully convolutional, so any size fits."""
    g = Graph()
    x = g.input(randn(1, 3, 1, 1), "x", shape=[name, 3, name, name])
    return g.build(g.Sigmoid(g.Conv(x, randn(1, 3, 3, 3), pads=[1] * 4)))


def wav2vec2_case():
    """Its convolutions need 400 samples."""
    g = Graph()
    x = g.input(randn(1, 400), "input_values", shape=["batch_size", "sequence_length"])
    y = g.Unsqueeze(x, [1])
    for kernel, stride in [(10, 5), *[(3, 2)] * 4, (2, 2), (2, 2)]:
        y = g.Conv(y, randn(1, 1, kernel), strides=[stride])
    return g.build(y)


def vad_case(rate_name="sr", samples=576):
    """It has a branch for each sample rate, which takes one length of audio, and a state."""
    g = Graph()
    x = g.input(randn(1, samples), "input", shape=[None, None])
    state = g.input(randn(2, 1, WIDTH), "state", shape=[2, None, WIDTH])
    rate = g.input(np.int64(16000), rate_name)

    def branch(length, name):
        b = Graph(parent=g)
        heard = b.MatMul(x, randn(length, WIDTH), name=name)
        return b.graph(b.Concat(b.Unsqueeze(heard, [0]), state, axis=0))

    wide, narrow = branch(samples, "16 kHz"), branch(samples // 2, "8 kHz")
    y = g.If(g.Equal(rate, np.int64(16000)), then_branch=wide, else_branch=narrow)
    return g.build(y, annotate=False)


def encoder_case(positions=12, lookup="slice"):
    """As BERT: a table of words, one of positions that is sliced or indexed, and a mask."""
    g = Graph()
    dims = ["batch_size", "sequence_length"]
    ids = g.input([[1, 2, 3]], "input_ids", shape=dims)
    mask = g.input([[1, 1, 1]], "attention_mask", shape=dims)
    types = g.input([[0, 0, 0]], "token_type_ids", shape=dims)
    length, table = length_of(g, ids, 1), randn(positions, WIDTH)
    if lookup == "slice":
        placed = g.Slice(table, [0], g.Unsqueeze(length, [0]))
    else:
        placed = g.Gather(table, g.Range(np.int64(0), length, np.int64(1)))
    x = g.Add(g.Gather(randn(300, WIDTH), ids), g.Gather(randn(1, WIDTH), types))
    x = g.Add(x, placed)
    scores = g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))
    scores = g.Add(scores, g.Unsqueeze(g.Cast(mask, to=1), [1]))
    return g.build(g.MatMul(g.Softmax(scores), x, outputs="y"))


def decoder_case(
    total="past_sequence_length + 1", past="past_sequence_length", mask_name="attention_mask"
):
    """Two layers with caches, and a mask over the old tokens and the new."""
    g = Graph()
    dims = ["batch_size", "sequence_length"]
    ids = g.input([[1, 2]], "input_ids", shape=dims)
    mask = g.input([[1] * 5], mask_name, shape=["batch_size", total])
    positions = g.input([[3, 4]], "position_ids", shape=dims)
    x = g.Add(g.Gather(randn(9, WIDTH), ids), g.Gather(randn(64, WIDTH), positions))
    x = g.Unsqueeze(x, [1])
    bias = g.Unsqueeze(g.Log(g.Cast(mask, to=1)), [1, 2])
    for i in range(2):
        cache = g.input(
            randn(1, 1, 3, WIDTH), f"past_key_values.{i}.key", shape=["batch_size", 1, past, WIDTH]
        )
        keys = g.Concat(cache, x, axis=2)
        scores = g.Add(g.MatMul(x, g.Transpose(keys, perm=[0, 1, 3, 2])), bias)
        x = g.MatMul(g.Softmax(scores), keys)
    return g.build(x)
