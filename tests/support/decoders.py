"""Tiny seeded chat models in every form of attention, and ONNX Runtime's answers for them.

    folder = decoder_folder(tmp_path / "chat", attention="gqa", window=8)
    tokens, logprobs = Oracle(folder).greedy(decoder_tokens.encode("the cat"), 16)

A weight depends only on its name, its shape and the seed, so the forms compute the same function.
"""

import json
import zlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from support import decoder_tokens
from support.decoder_tokens import VOCABULARY
from support.models import Graph
from support.oracles import OnnxRuntime
from support.text_models import write_files

MICROSOFT = "com.microsoft"
FORMS = ["spelled", "gqa_packed", "gqa", "mha", "onnx", "microsoft"]
# What an operator cannot do decides the defaults of its form.
_FORM_DEFAULTS = {
    "gqa_packed": {"position_ids": False},
    "microsoft": {"positions": "learned", "bias": True},
}
_BLOCK = 32


@dataclass(frozen=True)
class Options:
    attention: str = "spelled"
    heads: int = 4
    kv_heads: int = 2  # "mha" and "microsoft" have as many as heads
    head_size: int = 16
    layers: int = 2
    context: int = 256
    window: int = 0  # how many positions a token sees, its own among them
    softcap: float = 0.0
    positions: str = "rotary"  # or "learned", or "alibi"
    position_ids: bool = True  # else they are counted from the past's length
    bias: bool = False  # on queries, keys and values
    past: bool = True
    merged: bool = False  # one If on use_cache_branch
    float16: bool = False
    int4: int | None = None  # MatMulNBits' accuracy_level; ONNX Runtime is wrong at 4 in float16
    int8: bool = False  # dynamic, as ONNX Runtime's quantizer writes it
    seed: int = 0

    def __post_init__(self):
        form = self.attention
        assert form in FORMS and self.positions in ("rotary", "learned", "alibi")
        assert form not in ("mha", "microsoft") or (
            self.kv_heads == self.heads and not self.softcap
        )
        assert form != "microsoft" or (self.positions == "learned" and not self.window)
        assert not form.startswith("gqa") or self.positions != "alibi"
        assert form != "gqa_packed" or self.positions != "rotary" or not self.position_ids
        assert self.past or not self.merged

    @property
    def width(self):
        return self.heads * self.head_size

    @property
    def dtype(self):
        return np.float16 if self.float16 else np.float32

    def caches(self, layer):
        """The names of a layer's past inputs and present outputs."""
        if self.attention == "microsoft":
            return [f"past_{layer}"], [f"present_{layer}"]
        ports = ("past_key_values", "present")
        return [[f"{port}.{layer}.key", f"{port}.{layer}.value"] for port in ports]


class _Body:
    """Writes the layers into `g`, and their weights into `root`, which two branches share."""

    def __init__(self, options, root, g, with_past):
        self.o, self.root, self.g, self.with_past = options, root, g, with_past
        self.float_type = helper.np_dtype_to_tensor_dtype(np.dtype(options.dtype))
        new, start = self.length("input_ids", 1), np.int64(0)
        if with_past:
            start = self.length(
                options.caches(0)[0][0], 3 if options.attention == "microsoft" else 2
            )
        total = g.Add(start, new)
        self.rows, self.columns = g.Range(start, total, 1), g.Range(0, total, 1)
        self.positions = "position_ids"
        if not options.position_ids:
            self.positions = g.Expand(g.Unsqueeze(self.rows, [0]), g.Shape("input_ids"))
        self.mask = self.additive_mask()

    def length(self, value, axis):
        return self.g.Gather(self.g.Shape(value), axis)

    def real(self, value):
        return np.asarray(value, self.o.dtype)

    def noise(self, name, *shape):
        return np.random.default_rng([self.o.seed, zlib.crc32(name.encode())]).normal(size=shape)

    def weight(self, name, value):
        if all(name != known.name for known in self.root.initializers):
            self.root.const(self.real(value) if value.dtype == np.float64 else value, name)
        return name

    def additive_mask(self):
        """[batch, 1, new, total], or with ALiBi a row for each head."""
        g, o = self.g, self.o
        rows = g.Unsqueeze(self.rows, [1])
        seen = g.LessOrEqual(self.columns, rows)
        if o.window:
            seen = g.And(seen, g.Greater(self.columns, g.Sub(rows, o.window)))
        seen = g.And(seen, g.Unsqueeze(g.Cast("attention_mask", to=TensorProto.BOOL), [1, 2]))
        bias = self.real(0)
        if o.positions == "alibi":
            slopes = self.real(0.5 ** np.arange(1, o.heads + 1)).reshape(-1, 1, 1)
            bias = g.Mul(g.Cast(g.Sub(self.columns, rows), to=self.float_type), slopes)
        return g.Where(seen, bias, self.real(np.finfo(o.dtype).min))

    def product(self, x, name, matrix):
        g, (rows, columns) = self.g, matrix.shape
        if self.o.int4 is not None:
            blocks = np.pad(matrix.T, [(0, 0), (0, -rows % _BLOCK)]).reshape(columns, -1, _BLOCK)
            scales = np.abs(blocks).max(-1) / 7
            codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
            packed = self.weight(name, codes[..., ::2] | codes[..., 1::2] << 4)
            operands = x, packed, self.weight(f"{name}.scales", scales)
            form = {"bits": 4, "block_size": _BLOCK, "accuracy_level": self.o.int4}
            return g.MatMulNBits(*operands, K=rows, N=columns, domain=MICROSOFT, **form)
        if self.o.int8:
            scale = np.abs(matrix).max() / 63  # seven bits, since AVX2's sums of pairs saturate
            codes = self.weight(name, np.rint(matrix / scale).astype(np.int8))
            x, x_scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
            sums = g.Cast(g.MatMulInteger(x, codes, zero, np.int8(0)), to=TensorProto.FLOAT)
            return g.Mul(sums, g.Mul(x_scale, float(scale)))
        return g.MatMul(x, self.weight(name, matrix))

    def matrix(self, name, rows, columns):
        return self.noise(name, rows, columns) * 1.4 / rows**0.5

    def linear(self, x, name, rows, columns):
        return self.product(x, name, self.matrix(name, rows, columns))

    def norm(self, x, name):
        g = self.g
        x = g.Cast(x, to=TensorProto.FLOAT)
        x = g.Mul(x, g.Div(1.0, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-5))))
        scale = self.weight(name, 1 + 0.2 * self.noise(name, self.o.width))
        return g.Mul(scale, g.Cast(x, to=self.float_type))

    def qkv_weights(self, layer):
        """The matrices, and the biases."""
        o = self.o
        sizes = {"q": o.width} | dict.fromkeys("kv", o.kv_heads * o.head_size)
        matrices = [self.matrix(f"{layer}.{part}", o.width, n) for part, n in sizes.items()]
        return matrices, [0.3 * self.noise(f"{layer}.{part}.bias", n) for part, n in sizes.items()]

    def project(self, x, name, matrix, bias):
        y = self.product(x, name, matrix)
        return self.g.Add(y, self.weight(f"{name}.bias", bias)) if self.o.bias else y

    def qkv(self, x, layer):
        parts = zip("qkv", *self.qkv_weights(layer))
        return [self.project(x, f"{layer}.{part}", *weights) for part, *weights in parts]

    def split_heads(self, x):
        return self.g.Transpose(self.g.Reshape(x, [0, 0, -1, self.o.head_size]), perm=[0, 2, 1, 3])

    def join_heads(self, x):
        return self.g.Reshape(self.g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, self.o.width])

    def frequencies(self):
        return 10000.0 ** -(np.arange(0, self.o.head_size, 2) / self.o.head_size)

    def rotary_tables(self):
        angles = np.outer(np.arange(self.o.context), self.frequencies())
        return self.weight("cos_cache", np.cos(angles)), self.weight("sin_cache", np.sin(angles))

    def rotate(self, x):
        """In the way of the form: [batch, heads, new, size] if that is spelled out or ONNX's."""
        g, form = self.g, self.o.attention
        if self.o.positions != "rotary":
            return x
        if form == "onnx":
            return g.RotaryEmbedding(x, *self.rotary_tables(), self.positions)
        if form != "spelled":
            return g.RotaryEmbedding(x, self.positions, *self.rotary_tables(), domain=MICROSOFT)
        positions = g.Unsqueeze(g.Cast(self.positions, to=TensorProto.FLOAT), [1, 3])
        angles = g.Mul(positions, self.frequencies().astype(np.float32))
        angles = g.Concat(angles, angles, axis=-1)
        cos, sin = (g.Cast(g.node(op, angles), to=self.float_type) for op in ("Cos", "Sin"))
        half = self.o.head_size // 2
        low, high = (g.Slice(x, [start], [start + half], [3]) for start in (0, half))
        return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(high), low, axis=-1), sin))

    def repeat_kv(self, x):
        g, o = self.g, self.o
        if o.kv_heads == o.heads:
            return x
        batch, total = g.Shape(x, end=1), g.Shape(x, start=2, end=3)
        groups = [o.kv_heads, o.heads // o.kv_heads]
        x = g.Expand(g.Unsqueeze(x, [2]), g.Concat(batch, groups, total, [o.head_size], axis=0))
        return g.Reshape(x, g.Concat(batch, [o.heads], total, [o.head_size], axis=0))

    # Each form gives its result, and then its presents.

    def spelled(self, x, layer, past):
        g, o = self.g, self.o
        q, k, v = map(self.split_heads, self.qkv(x, layer))
        q, k = self.rotate(q), self.rotate(k)
        if self.with_past:
            k, v = g.Concat(past[0], k, axis=-2), g.Concat(past[1], v, axis=-2)
        scores = g.MatMul(q, g.Transpose(self.repeat_kv(k), perm=[0, 1, 3, 2]))
        scores = g.Mul(scores, self.real(o.head_size**-0.5))
        if o.softcap:
            scores = g.Mul(g.Tanh(g.Div(scores, self.real(o.softcap))), self.real(o.softcap))
        shares = g.Softmax(g.Add(scores, self.mask), axis=-1)
        return self.join_heads(g.MatMul(shares, self.repeat_kv(v))), k, v

    def group_query(self, *operands, **attributes):
        g, o = self.g, self.o
        last = g.Sub(g.ReduceSum("attention_mask", [1], keepdims=0), [1])
        lengths = [
            g.Cast(n, to=TensorProto.INT32) for n in (last, self.length("attention_mask", 1))
        ]
        attributes |= {"num_heads": o.heads, "kv_num_heads": o.kv_heads, "scale": o.head_size**-0.5}
        attributes |= {"local_window_size": o.window or -1, "softcap": float(o.softcap)}
        tables = self.rotary_tables() if attributes.get("do_rotary") else ()
        operands = *operands, *lengths, *tables
        return g.GroupQueryAttention(*operands, outputs=3, domain=MICROSOFT, **attributes)

    def gqa_packed(self, x, layer, past):
        packed = self.project(x, f"{layer}.qkv", *map(np.hstack, self.qkv_weights(layer)))
        rotary = int(self.o.positions == "rotary")
        return self.group_query(packed, None, None, *past, do_rotary=rotary, rotary_interleaved=0)

    def gqa(self, x, layer, past):
        q, k, v = self.qkv(x, layer)
        return self.group_query(self.rotate(q), self.rotate(k), v, *past)

    def padding(self):
        return self.g.Cast("attention_mask", to=TensorProto.INT32)

    def only_causal(self):
        return not self.o.window and self.o.positions != "alibi"

    def mha(self, x, layer, past):
        """The operator adds the bias itself, unless a rotation has to come after it."""
        matrices, biases = self.qkv_weights(layer)
        if self.o.bias and self.o.positions != "rotary":
            q, k, v = (self.product(x, f"{layer}.{part}", m) for part, m in zip("qkv", matrices))
            bias = self.weight(f"{layer}.qkv.bias", np.hstack(biases))
        else:
            (q, k, v), bias = self.qkv(x, layer), None
        masks = (self.padding(), None) if self.only_causal() else (None, self.mask)
        attributes = {"num_heads": self.o.heads, "unidirectional": int(self.only_causal())}
        operands = self.rotate(q), self.rotate(k), v, bias, *masks, *past
        return self.g.MultiHeadAttention(*operands, outputs=3, domain=MICROSOFT, **attributes)

    def microsoft(self, x, layer, past):
        matrix, bias = map(np.hstack, self.qkv_weights(layer))
        weights = self.weight(f"{layer}.qkv", matrix)
        bias = self.weight(f"{layer}.qkv.bias", bias * self.o.bias)
        attributes = {"num_heads": self.o.heads, "unidirectional": 1, "domain": MICROSOFT}
        return self.g.Attention(x, weights, bias, self.padding(), *past, outputs=2, **attributes)

    def onnx(self, x, layer, past):
        g, o = self.g, self.o
        q, k, v = map(self.split_heads, self.qkv(x, layer))
        q, k = self.rotate(q), self.rotate(k)
        mask = None if self.only_causal() else self.mask
        attributes = {"is_causal": int(mask is None), "softcap": float(o.softcap)}
        if self.with_past:
            y, k, v = g.Attention(q, k, v, mask, *past, outputs=3, **attributes)
        else:
            y = g.Attention(q, k, v, mask, **attributes)
        return self.join_heads(y), k, v

    def outputs(self):
        """The logits, and then the presents."""
        g, o = self.g, self.o
        x = g.Gather(self.weight("words", self.noise("words", VOCABULARY, o.width)), "input_ids")
        if o.positions == "learned":
            table = self.weight("positions", self.noise("positions", o.context, o.width))
            x = g.Add(x, g.Gather(table, self.positions))
        presents = []
        for layer in range(o.layers):
            past = [name if self.with_past else None for name in o.caches(layer)[0]]
            y, *present = getattr(self, o.attention)(self.norm(x, f"{layer}.norm1"), layer, past)
            presents += present
            x = g.Add(x, self.linear(y, f"{layer}.o", o.width, o.width))
            y = self.norm(x, f"{layer}.norm2")
            gate, up = (
                self.linear(y, f"{layer}.{n}", o.width, 2 * o.width) for n in ("gate", "up")
            )
            y = g.Mul(g.Mul(gate, g.Sigmoid(gate)), up)
            x = g.Add(x, self.linear(y, f"{layer}.down", 2 * o.width, o.width))
        logits = self.linear(self.norm(x, "norm"), "head", o.width, VOCABULARY)
        return [logits, *presents] if o.past else [logits]


def _drop_unused(graph, needed):
    """Exporters leave no dead nodes. Adds to `needed` what the others read."""
    for node in reversed(list(graph.node)):
        if needed.isdisjoint(node.output):
            graph.node.remove(node)
            continue
        needed.update(node.input)
        for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            needed.update(output.name for output in branch.output)
            _drop_unused(branch, needed)
    for unused in [weight for weight in graph.initializer if weight.name not in needed]:
        graph.initializer.remove(unused)


def _cache_shape(o, length):
    size = "kv_cache_dim" if o.attention == "gqa_packed" else o.head_size
    return [2] * (o.attention == "microsoft") + ["batch", o.kv_heads, length, size]


def _model(o):
    g = Graph(opset=23 if o.attention == "onnx" else 18)
    g.input(np.int64(0), "input_ids", ["batch", "new"])
    g.input(np.int64(0), "attention_mask", ["batch", "total"])
    if o.position_ids and o.positions != "alibi":
        g.input(np.int64(0), "position_ids", ["batch", "new"])
    shapes = {"logits": ["batch", "new", VOCABULARY]}
    for layer in range(o.layers if o.past else 0):
        for past, present in zip(*o.caches(layer)):
            g.input(o.dtype(0), past, _cache_shape(o, "past"))
            shapes[present] = _cache_shape(o, "total")
    if o.merged:
        later, first = (_Body(o, g, Graph(parent=g), with_past) for with_past in (True, False))
        then, otherwise = (body.g.graph(*body.outputs()) for body in (later, first))
        flag = g.input(np.array([True]), "use_cache_branch")
        g.If(flag, then_branch=then, else_branch=otherwise, outputs=list(shapes))
    else:
        names = dict(zip(_Body(o, g, g, o.past).outputs(), shapes))
        for values in (side for node in g.nodes for side in (node.input, node.output)):
            values[:] = [names.get(value, value) for value in values]
    case = g.build(*shapes, annotate=False)
    float_type = helper.np_dtype_to_tensor_dtype(np.dtype(o.dtype))
    for output in case.model.graph.output:
        output.type.CopyFrom(helper.make_tensor_type_proto(float_type, shapes[output.name]))
    _drop_unused(case.model.graph, set(shapes))
    return case


def decoder_folder(folder, files=None, **options):
    """`options` are those of Options. `files` add to the side files or replace them."""
    form = options.get("attention")
    if form in ("mha", "microsoft"):
        options = {"kv_heads": options.get("heads", Options.heads)} | options
    o = Options(**_FORM_DEFAULTS.get(form, {}) | options)
    _model(o).save(folder / "model.onnx")
    ends = {"bos_token_id": decoder_tokens.START, "eos_token_id": decoder_tokens.END}
    config = ends | {
        "architectures": ["TinyForCausalLM"],
        "vocab_size": VOCABULARY,
        "hidden_size": o.width,
        "num_hidden_layers": o.layers,
        "num_attention_heads": o.heads,
        "num_key_value_heads": o.kv_heads,
        "head_dim": o.head_size,
        "max_position_embeddings": o.context,
    }
    usual = {"config.json": config, "generation_config.json": ends}
    return write_files(decoder_tokens.save_tokenizer(folder), usual | (files or {}))


class Oracle:
    """Any decoder's folder in ONNX Runtime, a token at a time through the file's own ports."""

    def __init__(self, folder):
        self._folder, file = folder, str(folder / "model.onnx")
        self._runtime = OnnxRuntime(file)
        inputs = onnx.load(file, load_external_data=False).graph.input
        self._ports = {port.name: port.type.tensor_type for port in inputs}
        pasts = [name for name in self._ports if name.startswith("past")]
        self._empty = {name: self._empty_cache(self._ports[name]) for name in pasts}

    def _head_size(self):
        if (genai := self._folder / "genai_config.json").exists():
            return json.loads(genai.read_text())["model"]["decoder"]["head_size"]
        return json.loads((self._folder / "config.json").read_text())["head_dim"]

    def _empty_cache(self, port):
        *outer, _, heads, _, size = (axis.dim_value for axis in port.shape.dim)
        shape = *outer, 1, heads, 0, size or self._head_size()
        return np.zeros(shape, helper.tensor_dtype_to_np_dtype(port.elem_type))

    def _step(self, tokens, start, cache):
        feed = cache | {
            "input_ids": np.array([tokens[start:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.array([range(start, len(tokens))]),
            "use_cache_branch": np.array([start > 0]),
        }
        results = self._runtime.infer({name: feed[name] for name in self._ports})
        logits = results["logits"][0, -1].astype(np.float64)
        presents = (n.replace("past_key_values", "past").replace("past", "present") for n in cache)
        return logits - np.logaddexp.reduce(logits), dict(zip(cache, map(results.get, presents)))

    def _decode(self, prompt, count, choose):
        tokens, rows, start, cache = list(prompt), [], 0, self._empty
        for step in range(count):
            row, cache = self._step(tokens, start, cache)
            start = len(tokens) if cache else 0
            rows.append(row)
            tokens.append(choose(step, row))
        return tokens[len(prompt) :], np.array(rows)

    def greedy(self, prompt, count):
        """`count` tokens, past any end, and all the log-probabilities before each."""
        return self._decode(prompt, count, lambda step, row: int(row.argmax()))

    def logprobs(self, prompt, tokens):
        """The same rows, along tokens that something else chose."""
        return self._decode(prompt, len(tokens), lambda step, row: tokens[step])[1]
