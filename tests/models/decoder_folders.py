"""Decoders as folders, as their exporters write them, kept in the cache.

A name is MODEL-EXPORTER, then that exporter's options. Run as a module, this makes all.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from models import catalog
from support import ROOT

FOLDERS = catalog.CACHE / "folders"
REPOSITORIES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilgpt2": "distilbert/distilgpt2",
}
REAL = ["smollm2-genai-int4", "smollm2-genai-fp32", "smollm2-optimum", "distilgpt2-optimum"]

FAMILIES = ["qwen2", "qwen3", "gemma", "gemma2", "phi", "phi3", "mistral"]
# `torch` alone is dynamo=True at opset 18, with sdpa attention and a position_ids input.
VARIANTS = [
    "qwen2-torch-eager",
    "qwen2-torch-nopositions",
    "qwen2-torch-script",
    "qwen2-torch-script-eager",
    "qwen3-torch-opset23",
    "gemma2-genai-fullcache",  # without GroupQueryAttention's sliding_window_cache
    "gemma2-torch-script",
    "phi-torch-script-nopositions",
    "mistral-torch-opset23",
    "mistral-torch-script",
]
TINY = [f"tiny-{family}-{tool}" for tool in ("optimum", "genai", "torch") for family in FAMILIES]
TINY += [f"tiny-{variant}" for variant in VARIANTS]
# These files do not compute what their checkpoints do.
MISEXPORTED = {
    "tiny-gemma2-optimum": "it leaves out the soft cap on attention",
    "tiny-mistral-genai": "it leaves out the sliding window",
    "tiny-phi-genai": "its norms have an epsilon of 1e-6, not the checkpoint's 1e-5",
}


def parts(name):
    """The model, the exporter and the options."""
    model, exporter, *options = name.removeprefix("tiny-").split("-")
    return model, exporter, options


def answers_file(model):
    return FOLDERS / f"{model}.answers.json"


def _run(module, *args, **variables):
    command = [sys.executable, "-m", f"models.recipes.{module}", *args]
    environment = os.environ | {"USE_TF": "0"} | variables
    subprocess.run(command, check=True, cwd=ROOT / "tests", env=environment, stdout=sys.stderr)


def prepare(names):
    """Makes those that are missing, in few processes since the imports are slow."""
    missing = [name for name in names if not (FOLDERS / name).exists()]
    by_optimum = [name for name in missing if parts(name)[1] == "optimum"]
    if others := [name for name in missing if name not in by_optimum]:
        _run("decoders", *others)
    if by_optimum:
        _run("decoders", *by_optimum, PYTHONPATH=str(Path(sys.prefix, "optimum")))


def folder(name):
    prepare([name])
    return FOLDERS / name


def answers(name):
    """transformers' greedy answers, from the weights that the folder was exported from."""
    model = parts(name)[0]
    if not answers_file(model).exists():
        _run("decoder_answers", *(FAMILIES if model in FAMILIES else [model]))
    return json.loads(answers_file(model).read_text())


def story():
    """Some 1,000 tokens of SmolLM2's conversations."""
    return [
        token for turn in answers("smollm2-optimum") for token in turn["prompt"] + turn["tokens"]
    ]


def long_answer():
    """transformers' answer from SmolLM2 to 8,000 tokens of the story, told over and over."""
    if not answers_file("long").exists():
        _run("decoder_answers", "long")
    return json.loads(answers_file("long").read_text())


if __name__ == "__main__":
    prepare(sys.argv[1:] or REAL + TINY)
