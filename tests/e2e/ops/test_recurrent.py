"""RNN, GRU and LSTM: values against ONNX Runtime, gradients against central differences."""

import numpy as np
import pytest

from support import Const, assert_same, node_case, randn

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = {"direction": "bidirectional"}


def recurrent(op, size=(4, 3, 5, 19), dtype="f", given="BHC", lengths=None, fed=False, **attrs):
    """`size` is (steps, batch, input, hidden), and `given` has a letter for each optional input."""
    steps, batch, width, hidden = size
    ways, rows = 1 + (attrs.get("direction") == "bidirectional"), GATES[op] * hidden
    first = attrs.get("layout")

    def weight(*shape):
        value = (randn(ways, *shape) * (2 + hidden) ** -0.5).astype(dtype)
        return value if fed else Const(value)

    def state(letter):
        shape = (batch, ways) if first else (ways, batch)
        return randn(*shape, hidden, dtype=dtype) if letter in given else None

    operands = [
        randn(*((batch, steps) if first else (steps, batch)), width, dtype=dtype),
        weight(rows, width),
        weight(rows, hidden),
        weight(2 * rows) if "B" in given else None,
        None if lengths is None else np.array(lengths, np.int32),
        state("H"),
    ]
    if op == "LSTM":
        operands += [state("C"), weight(3 * hidden) if "P" in given else None]
    attrs = {"outputs": 3 if op == "LSTM" else 2, "hidden_size": hidden} | attrs
    return node_case(op, *operands, **attrs)


COMMON = [
    {"given": "", "outputs": 1},
    {"direction": "reverse", "lengths": [4, 1, 3], "clip": 0.7},
    BOTH | {"lengths": [2, 0, 4], "fed": True},
]
CASES = [(op, options) for op in GATES for options in COMMON] + [
    ("GRU", BOTH | {"linear_before_reset": 1, "lengths": [2, 4, 3]}),
    ("GRU", {"linear_before_reset": 1, "given": "H"}),
    (
        "GRU",
        {"activations": ["Softsign", "ScaledTanh"], "activation_alpha": [0.8]}
        | {"activation_beta": [0.6]},
    ),
    ("LSTM", BOTH | {"given": "BHCP", "clip": 0.9}),
    ("LSTM", {"input_forget": 1, "given": "BHCP"}),
    (
        "LSTM",
        {"activations": ["HardSigmoid", "Relu", "Affine"], "activation_alpha": [0.3, 0.5]}
        | {"activation_beta": [0.4, 0.1]},
    ),
    ("LSTM", {"activations": ["Softplus", "LeakyRelu", "Elu"], "activation_alpha": [0.1, 0.7]}),
]


@pytest.mark.parametrize(("op", "options"), CASES, ids=str)
def test_values(engine, op, options):
    engine.check(recurrent(op, **options))


@pytest.mark.parametrize(("op", "options"), CASES + [("LSTM", BOTH | {"layout": 1})], ids=str)
def test_gradients(engine, op, options):
    case = recurrent(op, (4, 3, 2, 3), np.float64, **options)
    wrt = [name for name in case.model.graph.node[0].input if name not in ("", "x4")]
    engine.check_gradients(case, wrt, levels=(3,), probes=4)


def test_gradients_in_float32(engine):
    engine.check_gradients(recurrent("LSTM", **BOTH), ["x0", "x1", "x2"], probes=4)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_the_same_transposed(engine, op):
    case = recurrent(op, layout=1, lengths=[4, 2, 3], **BOTH)
    y, *states = engine.run(case, 0)
    engine.check(case, expected=[y, *states], levels=(3,))
    next(a for a in case.model.graph.node[0].attribute if a.name == "layout").i = 0
    for info in (*case.model.graph.input, *case.model.graph.output):
        info.type.tensor_type.ClearField("shape")
    case.inputs = {n: v.swapaxes(0, 1) if v.ndim == 3 else v for n, v in case.inputs.items()}
    want = [y.transpose(1, 2, 0, 3), *(state.swapaxes(0, 1) for state in states)]
    engine.check(case, expected=want, levels=(0,))


@pytest.mark.parametrize("size", [(9, 20, 33, 70), (5, 1, 8, 200)])
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_results_do_not_depend_on_the_threads(engine, op, size):
    case = recurrent(op, size)
    alone = engine.check(case, levels=(3,), args=("--threads", 1))
    for got, want in zip(engine.run(case, args=("--threads", 3)), alone):
        assert_same(got, want, 0, 0)


def test_old_opsets_have_output_sequence(engine):
    case = recurrent("GRU")
    want = engine.run(case)
    case.model.opset_import[0].version = 6
    case.model.graph.node[0].attribute.add(name="output_sequence", i=1, type=2)
    engine.check(case, expected=want)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lengths": [1, 5, 2]}, "sequence_lens[1] is 5"),
        ({"lengths": [1, -1, 2]}, "sequence_lens[1] is -1"),
        ({"lengths": [1, 2]}, "'sequence_lens' has the shape"),
        ({"hidden_size": 7}, "hidden_size"),
        ({"direction": "up"}, "direction"),
        ({"activations": ["Tanh"]}, "activations"),
        ({"activations": ["Tanh", "Tanh", "Cube"]}, "Cube"),
    ],
)
def test_refusals(engine, options, cause):
    message = engine.refusal(recurrent("LSTM", annotate=False, **options))
    assert cause in message and "node" in message
