"""Exports the decoders that are named on the command line, for models.decoder_folders."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

from models.decoder_folders import FOLDERS, REPOSITORIES, parts
from models.recipes import tiny_decoders
from support.oracles import import_onnxruntime


@contextlib.contextmanager
def checkpoint(model):
    """A folder with the weights, as transformers reads them."""
    if model in REPOSITORIES:
        wanted = ["*config.json", "*token*.json", "vocab.json", "merges.txt", "model.safetensors"]
        yield Path(snapshot_download(REPOSITORIES[model], allow_patterns=wanted))
    else:
        with tempfile.TemporaryDirectory() as folder:
            tiny_decoders.save_checkpoint(model, Path(folder))
            yield Path(folder)


def load(source, attention):
    return transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation=attention
    ).eval()


def with_optimum(source, into, options):
    from optimum.exporters.onnx import main_export

    main_export(str(source), into, task="text-generation-with-past", do_validation=False)


def with_genai(source, into, options):
    from onnxruntime_genai.models import builder

    extras = ["hf_token=false", f"windowed_kv_cache={'fullcache' not in options}"]
    precision = "int4" if "int4" in options else "fp32"
    with tempfile.TemporaryDirectory() as scratch:
        job = None, str(source), str(into), precision, "cpu", f"{scratch}/cache"
        builder.create_model(*job, **builder.parse_extra_options(*job, extras))


class WithPorts(torch.nn.Module):
    """Takes and gives the cache as plain tensors, and keeps all of it even behind a window."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        past = tensors[len(self.names) :]
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, layer)
        result = self.model(**dict(zip(self.names, tensors)), past_key_values=cache, use_cache=True)
        return result.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def with_torch(source, into, options):
    # sdpa has no soft cap, and transformers leaves Gemma 2's out without a word.
    capped = getattr(transformers.AutoConfig.from_pretrained(source), "attn_logit_softcapping", 0)
    model = load(source, "eager" if capped or "eager" in options else "sdpa")
    config = model.config
    batch, new, past = 2, 3, 11
    ports = {
        "input_ids": (torch.ones(batch, new, dtype=torch.int64), {1: "new"}),
        "attention_mask": (torch.ones(batch, past + new, dtype=torch.int64), {1: "total"}),
        "position_ids": (torch.arange(past, past + new).repeat(batch, 1), {1: "new"}),
    }
    if "nopositions" in options:
        del ports["position_ids"]
    module = WithPorts(model, list(ports)).eval()
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    caches = [f"{n}.{kind}" for n in range(config.num_hidden_layers) for kind in ("key", "value")]
    for cache in caches:
        example = torch.zeros(batch, config.num_key_value_heads, past, size)
        ports[f"past_key_values.{cache}"] = example, {2: "past"}
    axes = {name: {0: "batch"} | own for name, (_, own) in ports.items()}
    outputs = {"logits": {0: "batch", 1: "new"}}
    outputs |= {f"present.{cache}": {0: "batch", 2: "total"} for cache in caches}
    if "script" in options:
        how = {"dynamo": False, "dynamic_axes": axes | outputs}
    else:
        how = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    torch.onnx.export(
        module,
        tuple(example for example, _ in ports.values()),
        into / "model.onnx",
        input_names=list(ports),
        output_names=list(outputs),
        opset_version=23 if "opset23" in options else 18,
        **how,
    )
    for file in source.glob("*.json"):
        shutil.copyfile(file, into / file.name)


EXPORTERS = {"optimum": with_optimum, "genai": with_genai, "torch": with_torch}


def export(name):
    print(f"Preparing {name} in {FOLDERS}", flush=True)
    model, exporter, options = parts(name)
    partial = FOLDERS / f"{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    with checkpoint(model) as source, torch.no_grad():
        EXPORTERS[exporter](source, partial, options)
    partial.rename(FOLDERS / name)


if __name__ == "__main__":
    import_onnxruntime()  # before an exporter does, with its telemetry on
    for name in sys.argv[1:]:
        export(name)
