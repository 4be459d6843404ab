"""Language models. RoFormer has random weights."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from models.catalog import Sample
from models.recipes.hub import download
from models.recipes.pytorch import Calling, export, record_gradients, tensors

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The ferry left the harbour an hour before the storm reached the coast.",
    "What a dreadful film.",
    "She repaired the clock with a hairpin, and it has kept perfect time ever since.",
    "Yes.",
    "Bread rises faster in a warm kitchen.",
]
MASKED = ("input_ids", "attention_mask")
TYPED = (*MASKED, "token_type_ids")
TOKENS = {0: "batch", 1: "length"}


def batches(repository, names):
    """128 tokens, 16 tokens, and two padded batches."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    passage = [" ".join(SENTENCES * 3)]
    options = {"truncation": True, "padding": True, "return_token_type_ids": True}
    plans = [(passage, 128), (passage, 16), (SENTENCES, 64), (SENTENCES[:3], 11)]
    encoded = [tokenizer(texts, max_length=length, **options) for texts, length in plans]
    return [{name: np.array(batch[name], np.int64) for name in names} for batch in encoded]


def encoder(inner, path, feeds, output="last_hidden_state", **options):
    names = list(feeds[0])
    module = Calling(inner, lambda m, *inputs: m(**dict(zip(names, inputs)))[output])
    dynamic = dict.fromkeys(names, TOKENS) | {
        output: {0: "batch"} if output == "logits" else TOKENS
    }
    return export(module, path, feeds, [output], dynamic, **options)


def minilm(path):
    download(MINILM, "onnx/model.onnx", path)
    return Sample(batches(MINILM, TYPED))


def minilm_int8(path):
    download(MINILM, "onnx/model_quantized.onnx", path)
    return Sample(batches(MINILM, TYPED))


def minilm_float16(path):
    sample = minilm(path)
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)
    return sample


def minilm_o4(path):
    """As optimum's highest level: ONNX Runtime's fused operators, an approximate GELU, float16."""
    sample, options = minilm(path), FusionOptions("bert")
    options.enable_gelu_approximation = True
    options.enable_embed_layer_norm = False
    model = optimize_model(str(path), "bert", 12, 384, options, opt_level=1)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))
    return sample


def bert(path):
    repository = "google-bert/bert-base-uncased"
    inner = transformers.BertModel.from_pretrained(repository)
    sample = encoder(inner, path, batches(repository, TYPED), dynamo=True)
    norms = (n for n in onnx.load(path).graph.node if n.op_type == "LayerNormalization")
    states = inner(*tensors(sample.feeds[0]), output_hidden_states=True).hidden_states
    embedding = {next(norms).output[0]: states[0]}
    return record_gradients(sample, {"last_hidden_state": states[-1]}, embedding)


def distilbert_sst2(path):
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    inner = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    return encoder(inner, path, batches(repository, MASKED), "logits")


def t5_encoder(path):
    """Attention with a learned bias and no scale; RMS normalisation."""
    repository = "google-t5/t5-small"
    inner = transformers.T5EncoderModel.from_pretrained(repository)
    return encoder(inner, path, batches(repository, MASKED))


def roformer(path):
    """Rotary positions, and heads of 48."""
    torch.manual_seed(0)
    config = transformers.RoFormerConfig(
        vocab_size=30522,
        hidden_size=288,
        num_attention_heads=6,
        num_hidden_layers=4,
        intermediate_size=1000,
        initializer_range=0.05,
    )
    return encoder(transformers.RoFormerModel(config), path, batches(MINILM, MASKED))


def _decode_step(inner, input_ids, attention_mask, position_ids, *past):
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = inner(
        input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache
    )
    layers = result.past_key_values.layers
    return result.logits, *(part for layer in layers for part in (layer.keys, layer.values))


def distilgpt2(path):
    """One file serves the prompt, with an empty cache, and each later step."""
    repository = "distilbert/distilgpt2"
    inner = transformers.AutoModelForCausalLM.from_pretrained(repository)
    prompt = transformers.AutoTokenizer.from_pretrained(repository)(SENTENCES[0])["input_ids"]
    parts = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    rng = np.random.default_rng(0)

    def feed(batch, known):
        return {
            "input_ids": np.array([prompt[known:]] * batch),
            "attention_mask": np.ones((batch, len(prompt)), np.int64),
            "position_ids": np.array([range(known, len(prompt))] * batch),
        } | {f"past.{p}": rng.standard_normal((batch, 12, known, 64), np.float32) for p in parts}

    dynamic = {
        **dict.fromkeys(["input_ids", "position_ids", "logits"], TOKENS),
        "attention_mask": {0: "batch", 1: "total"},
        **{f"past.{part}": {0: "batch", 2: "past"} for part in parts},
        **{f"present.{part}": {0: "batch", 2: "total"} for part in parts},
    }
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    return export(Calling(inner, _decode_step), path, [feed(1, 0), feed(2, 9)], outputs, dynamic)


def _export_with_optimum(repository, task):
    environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "optimum")), "USE_TF": "0"}
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "optimum.exporters.onnx", "--model", repository, "--task", task, folder]
        subprocess.run([sys.executable, *command], check=True, env=environment)
        return onnx.load(Path(folder, "model.onnx"))


def _tie_embeddings(graph):
    """optimum writes the tied output layer as a transposed copy, unless accelerate is installed."""
    weights = {weight.name: weight for weight in graph.initializer}
    head = next(node for node in graph.node if "logits" in node.output)
    if head.input[1] in weights:
        graph.initializer.remove(weights[head.input[1]])
        turn = onnx.helper.make_node("Transpose", ["model.embed_tokens.weight"], [head.input[1]])
        graph.node.insert(0, turn)


def smollm2(path, convert=lambda model: model, port_type=np.float32):
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = _export_with_optimum(repository, "text-generation-with-past")
    _tie_embeddings(model.graph)
    onnx.save(convert(model), path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    caches = [value.name for value in model.graph.input if value.name.startswith("past")]

    def feed(ids):
        return {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, len(ids)), np.int64),
            "position_ids": np.array([range(len(ids))]),
        } | dict.fromkeys(caches, np.zeros((1, 3, 0, 64), port_type))

    return Sample([feed(tokenizer(text)["input_ids"]) for text in SENTENCES[::2]])


def smollm2_float16(path):
    """Through ONNX Runtime's converter, which leaves no norm in float32."""
    return smollm2(path, lambda model: convert_float_to_float16(model, keep_io_types=True))


def smollm2_float16_ports(path):
    return smollm2(path, convert_float_to_float16, np.float16)
