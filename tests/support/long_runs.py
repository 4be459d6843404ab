"""Small requests that keep one kernel or operator busy for long."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.models import Graph

F32, F64, U8, I8 = np.float32, np.float64, np.uint8, np.int8
HUGE = 2**28  # elements: as many as leave room for a result within --max-run-memory
ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"


@dataclass
class LongRun:
    kernel: str  # "reference" and "dynamic" are followed by the operator
    shape: str
    write: Callable
    endless: bool = False  # it takes many minutes, and little memory
    level: int = 3
    repeats: int = 1  # for a kernel that is no slower than making its input

    @property
    def name(self):
        return f"{self.kernel}, {self.shape}"

    @property
    def flags(self):
        passes = "--opt-level", self.level, "--disable-pass", "sink-expand,eliminate-common"
        return *passes, "--precision", "fast" if self.kernel.endswith("fast") else "exact"

    def case(self):
        g = Graph()
        g.made = {}
        firsts = [g.Slice(g.Reshape(self.write(g), [-1]), [0], [1]) for _ in range(self.repeats)]
        return g.build(g.Concat(*firsts, axis=0, outputs="y"), annotate=False)


def full(g, *shape, dtype=F32, value=1):
    """Made from an input, so that it is neither sent nor folded."""
    made, key = getattr(g, "made", {}), (shape, dtype, value)
    if key not in made:
        made[key] = g.Expand(g.input(np.full(1, value, dtype)), list(shape))
    return made[key]


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def attention(g, heads, queries, keys, depth):
    q, k = (g.Relu(full(g, 1, heads, count, depth)) for count in (queries, keys))
    return g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), k)


def conv(g, image, weights, op="Conv", dtype=F32, **attributes):
    return g.node(op, full(g, *image, dtype=dtype), ones(*weights, dtype=dtype), **attributes)


def bands(g, height, width):
    inner = conv(g, (1, 16, height, width), (16, 16, 5, 51), pads=[2, 25] * 2)
    return g.Conv(g.Relu(inner), ones(16, 16, 5, 51))


def product(g, a, b, op="MatMul", dtype=F32):
    return g.node(op, full(g, *a, dtype=dtype), full(g, *b, dtype=dtype))


def byte_conv(g, image, weights, **attributes):
    return g.ConvInteger(full(g, *image, dtype=U8), ones(*weights, dtype=I8), **attributes)


def on_bytes(g, op, count):
    """The operands differ, or a table would do for both."""
    code = F32(0.1), U8(0)
    operands = [
        g.DequantizeLinear(full(g, 2 * HUGE, dtype=U8, value=1 + i), *code) for i in range(count)
    ]
    return g.QuantizeLinear(g.node(op, *operands), *code)


def nbits(g, m, k, n, accuracy_level=0):
    weights = ones(n, k // 128, 64, dtype=U8), ones(n * k // 128)
    sizes = {"K": k, "N": n, "bits": 4, "block_size": 128, "accuracy_level": accuracy_level}
    return g.MatMulNBits(full(g, m, k), *weights, domain=MICROSOFT, **sizes)


def narrow_product(g, m, k, n):
    return g.MatMul(full(g, m, k), g.Cast(ones(k, n, dtype=np.float16), to=1))


def lookup(g, count, width):
    table = g.DequantizeLinear(ones(256, width, dtype=U8), F32(2))
    return g.Gather(table, full(g, count, dtype=np.int64))


def recurrent(g, op, steps, batch, hidden, dtype=F32):
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    shapes = (steps, batch, 1), (1, width, 1), (1, width, hidden)
    return g.node(op, *(full(g, *shape, dtype=dtype) for shape in shapes), hidden_size=hidden)


def pool(g, op, image, window, dtype=F32):
    return g.node(op, full(g, *image, dtype=dtype), kernel_shape=window)


def chained_trees(g, x, depth, count, dtype=F32):
    """Each tree is the same chain, which a row that is at most 2 follows to its end."""
    g.opsets[ML] = 5
    return g.TreeEnsemble(
        x,
        domain=ML,
        n_targets=1,
        tree_roots=[0] * count,
        nodes_featureids=[0] * depth,
        nodes_modes=np.zeros(depth, U8),
        nodes_splits=np.full(depth, 2, dtype),
        nodes_truenodeids=[*range(1, depth), 0],
        nodes_trueleafs=[0] * (depth - 1) + [1],
        nodes_falsenodeids=[0] * depth,
        nodes_falseleafs=[1] * depth,
        leaf_targetids=[0],
        leaf_weights=ones(1, dtype=dtype),
    )


def trees(g, rows, depth, count, dtype=F32):
    return chained_trees(g, full(g, rows, 1, dtype=dtype), depth, count, dtype)


def copied(g):
    """A branch's result that is a part of another value."""
    branches = {}
    for name in ("then_branch", "else_branch"):
        branch = Graph(parent=g)
        whole = branch.Expand(g.input(ones(1)), [HUGE])
        branches[name] = branch.graph(branch.Slice(whole, [1], [HUGE]))
    return g.If(g.input(np.bool_(True)), **branches)


def counting(g, count, dtype=F32):
    return g.Add(g.Range(dtype(0), dtype(count), dtype(1)), g.input(ones(1, dtype=dtype)))


def suppression(g, count):
    boxes = g.Expand(g.Reshape(counting(g, count), [1, count, 1]), [1, count, 4])
    return g.NonMaxSuppression(boxes, full(g, 1, 1, count), [count], [0.5])


def determinant(g, side):
    return g.Det(g.Add(g.EyeLike(full(g, side, side)), g.input(ones(1))))


def text(g, piece, doublings):
    value = g.input([piece])
    for _ in range(doublings):
        value = g.StringConcat(value, value)
    return value


def tokens(g, piece, doublings, pattern):
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "tokenexp": pattern}
    return g.Tokenizer(text(g, piece, doublings), domain=MICROSOFT, **settings)


def regions(g, count):
    boxes = g.Expand(g.input(F32([0, 0, 500, 500])), [count, 4])
    return g.RoiAlign(full(g, 1, 4, 512, 512), boxes, full(g, count, dtype=np.int64, value=0))


def pooling_gradient(g, image, window):
    """Its request asks for the gradient of "image"."""
    x = g.Expand(g.input(ones(1)), list(image), outputs="image")
    return g.AveragePool(x, kernel_shape=window)


def norm_gradient(g, length):
    """Likewise."""
    x = g.Expand(g.input(ones(1)), [1, length], outputs="image")
    return g.LayerNormalization(x, F32(1))


def softmax_gradient(g, length):
    """Likewise."""
    return g.Softmax(g.Expand(g.input(ones(1)), [1, length], outputs="image"))


def run(kernel, shape, write, *args, endless=False, level=3, repeats=1, **options):
    return LongRun(kernel, shape, lambda g: write(g, *args, **options), endless, level, repeats)


def on_full(g, op, shape, *operands, dtype=F32, value=1, **attributes):
    made = g.node(op, full(g, *shape, dtype=dtype, value=value), *operands, **attributes)
    return made[0] if isinstance(made, list) else made


ENDLESS = {"endless": True}
KERNEL_RUNS = [
    run("attention", "one head", attention, 1, 2**21, 2**21, 2, **ENDLESS),
    run("attention", "one query", attention, 1, 1, 2**26, 2),
    run("attention", "deep", attention, 1, 512, 512, 2**17),
    run("cast", "one row", on_full, "Cast", [2 * HUGE], to=10),
    run("conv_bands", "square", bands, 2048, 2048),
    run("conv_bands", "few lines", bands, 16, 2**17),
    run("conv_depthwise", "square", conv, (1, 8, 1500, 1500), (8, 1, 400, 400), group=8),
    run("conv_depthwise", "one row", conv, (1, 2, 2**23), (2, 1, 2**18), group=2, **ENDLESS),
    run("conv_direct", "square", conv, (1, 64, 1024, 1024), (64, 64, 31, 31)),
    run("conv_direct", "one row", conv, (1, 1, 2**22), (16, 1, 2**17), strides=[2]),
    run("conv_direct", "one channel", conv, (1, 1, 2**23), (1, 1, 2**21), strides=[2], **ENDLESS),
    run("conv_fast", "square", conv, (1, 64, 1024, 1024), (256, 64, 15, 15), strides=[2, 2]),
    run("conv_merged", "square", conv, (1, 12, 1500, 1500), (8, 3, 99, 99), group=4),
    run("conv_thin", "square", conv, (1, 64, 1024, 1024), (1, 64, 15, 15)),
    run(
        "conv_winograd_2x2",
        "tiny images",
        conv,
        (2**14, 1024, 2, 2),
        (1024, 1024, 3, 3),
        pads=[1] * 4,
    ),
    run("conv_winograd_4x4", "square", conv, (1, 1024, 256, 256), (1024, 1024, 3, 3)),
    run("copy", "one row", copied),
    run("dequantize", "one row", on_full, "DequantizeLinear", [2 * HUGE], F32(2), dtype=U8),
    run("elementwise", "huge angles", on_full, "Sin", [HUGE], value=1e30),
    run("gather-packed", "many rows", lookup, 2**20, 256),
    run("gemm", "float16", narrow_product, 2**14, 2**12, 2**12),
    run("gemm", "square", on_full, "MatMul", [2**14, 2**12], ones(2**12, 2**12)),
    run("gemm", "one panel", on_full, "MatMul", [1024, 2**18], ones(2**18, 8), repeats=8),
    run("gemm-dynamic", "square", product, (2**13, 2**13), (2**13, 2**14)),
    run("gemm-dynamic", "one long sum", product, (2, 2**25), (2**25, 2)),
    run("gemm-dynamic", "few rows", product, (32, 2**14), (2**14, 2**14)),
    run("gemm-dynamic", "outer product", product, (2**14, 1), (1, 2**15)),
    run("gemm-fast", "square", on_full, "MatMul", [2**14, 2**12], ones(2**12, 2**12)),
    run("gemm-fast", "deep", on_full, "MatMul", [2**12, 2**16], ones(2**16, 256)),
    run("int8-binary", "one row", on_bytes, "Add", 2),
    run("int8-conv", "square", byte_conv, (1, 64, 1024, 1024), (64, 64, 31, 31)),
    run("int8-conv", "one channel", byte_conv, (1, 1, 2**23), (1, 1, 2**21), **ENDLESS),
    run("int8-depthwise", "one row", byte_conv, (1, 2, 2**22), (2, 1, 2**18), group=2, **ENDLESS),
    run("int8-gemm", "square", product, (2**14, 2**14), (2**14, 2**14), "MatMulInteger", U8),
    run("int8-gemm", "one long sum", product, (6, 2**24), (2**24, 16), "MatMulInteger", U8),
    run("int8-table", "one row", on_bytes, "Sigmoid", 1),
    run("move", "transposing", on_full, "Transpose", [2**14, 2**14]),
    run("nbits-gemm", "square", nbits, 2**14, 2**12, 2**13),
    run("nbits-gemm", "one panel", nbits, 256, 2**21, 16),
    run("nbits-int8-gemm", "square", nbits, 2**14, 2**12, 2**13, 4),
    run("normalize", "one row", on_full, "LayerNormalization", [1, 2 * HUGE], F32(1)),
    run("normalize_gradient", "one row", norm_gradient, HUGE // 4),
    run("normalize", "one channel", on_full, "InstanceNormalization", [1, 1, HUGE], [2.0], [1.0]),
    run("openblas-gemv", "one long sum", product, (1, HUGE), (HUGE, 1), repeats=16),
    run("openblas-gemv", "one row", product, (1, 2**14), (2**14, 2**14), repeats=16),
    run("openblas-gemv", "a batch", product, (2**12, 1, 1, 2**12), (4, 2**12, 2**12)),
    run("pooling", "one row", pool, "MaxPool", (1, 1, 2**23), [2**22], **ENDLESS),
    run("pooling", "one window", pool, "AveragePool", (1, 1, 2**14, 2**14), [2**14] * 2),
    run("pooling", "square", pool, "AveragePool", (1, 16, 2048, 2048), [300, 300]),
    run("pooling_gradient", "one row", pooling_gradient, (1, 1, 2**18), [2**14]),
    run("quantize", "one row", on_full, "QuantizeLinear", [2 * HUGE], F32(2)),
    run("quantize-dynamic", "one row", on_full, "DynamicQuantizeLinear", [2 * HUGE], outputs=3),
    run("recurrent", "one sequence", recurrent, "LSTM", 2**14, 1, 2048),
    run("recurrent", "one step", recurrent, "GRU", 1, 2**14, 2048),
    run("recurrent", "one unit", recurrent, "RNN", 2**26, 1, 1),
    run("reduce", "one row", on_full, "ReduceMean", [2 * HUGE], repeats=16),
    run("reduce", "two columns", on_full, "ReduceMax", [HUGE, 2], [0], repeats=4),
    run("softmax", "one row", on_full, "Softmax", [2 * HUGE]),
    run("softmax", "two columns", on_full, "Softmax", [HUGE // 2, 2], axis=0),
    run("softmax_gradient", "one row", softmax_gradient, HUGE // 4),
    run("transpose", "square", pool, "MaxPool", (1, 2**14, 2**14), [2**14], level=2),
    run("trees", "deep", trees, 2**22, 2**14, 8, **ENDLESS),
    run("trees-general", "deep", trees, 2**20, 2**14, 8, dtype=F64, **ENDLESS),
    run("trees-general", "one row", trees, 1, 2**16, 2**17, dtype=F64),
]

REFERENCE_RUNS = [
    run("reference Conv", "float64", conv, (1, 1, 2**22), (1, 1, 2**16), dtype=F64, **ENDLESS),
    run(
        "reference ConvTranspose",
        "level 0",
        conv,
        (1, 64, 512, 512),
        (64, 64, 15, 15),
        "ConvTranspose",
        level=0,
    ),
    run("reference MaxPool", "float64", pool, "MaxPool", (1, 1, 2**21), [2**20], F64, **ENDLESS),
    run("reference MatMul", "square", product, (2**13, 2**13), (2**13, 2**13), dtype=F64),
    run("reference MatMul", "few rows", product, (64, 2**13), (2**13, 2**15), dtype=F64),
    run("reference MatMul", "integers", product, (64, 2**12), (2**12, 2**13), dtype=np.int64),
    run("reference LSTM", "one step", recurrent, "LSTM", 1, 2**12, 512, F64),
    run("reference Sin", "float64", on_full, "Sin", [HUGE // 2], dtype=F64, value=1e300),
    run(
        "reference Mod",
        "huge ratios",
        on_full,
        "Mod",
        [2**26],
        F64(3e-300),
        dtype=F64,
        value=1e300,
        fmod=1,
    ),
    run("reference Softmax", "float64", on_full, "Softmax", [HUGE // 2], dtype=F64),
    run("reference CumSum", "one row", on_full, "CumSum", [HUGE], 0),
    run("reference Cast", "to text", on_full, "Cast", [2**24], value=0.1, to=8),
    run("reference TopK", "all", lambda g: g.TopK(counting(g, 2**24), [2**24], outputs=2)[0]),
    run("reference DFT", "a prime", on_full, "DFT", [1, 2**23 + 9, 1]),
    run("reference Det", "square", determinant, 2**12),
    run(
        "reference Resize",
        "cubic",
        on_full,
        "Resize",
        [1, 1, 64, 64],
        None,
        None,
        [1, 1, 2**14, 2**14],
        mode="cubic",
    ),
    run("reference RoiAlign", "wide regions", regions, 2**18, **ENDLESS),
    run("reference TreeEnsemble", "level 0", trees, 128, 2**15, 2**16, level=0, **ENDLESS),
    run(
        "reference RegexFullMatch",
        "lookahead",
        lambda g: g.RegexFullMatch(text(g, "a", 21), pattern="(?:(?=[^b]*$)a)*+"),
        **ENDLESS,
    ),
    run("dynamic Tokenizer", "one token", tokens, "ab", 24, "(a|b|ab)+"),
    run("dynamic Unique", "one row", lambda g: g.Unique(counting(g, 2**24))),
    run("dynamic NonMaxSuppression", "no overlaps", suppression, 2**20, **ENDLESS),
]
