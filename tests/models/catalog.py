"""Real models, fetched or exported on first use into a cache outside the repository."""

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from support import ROOT

CACHE = Path(os.environ.get("MODEL_CACHE", Path.home() / ".cache" / "inferd")) / "models"
RIVAL_SUFFIX = ".rivals.onnx"

# Each model is made by the function of its name in recipes/FAMILY.py.
FAMILIES = {
    "vision": """resnet18 resnet50 resnet50_torchvision mobilenetv2 efficientnet_b0 vit_b16 detr
        ssdlite resnext50 densenet121 squeezenet shufflenet convnext_tiny dinov2_small small_cnn
        regnet_y_400mf swin_t""",
    "text": """minilm minilm_int8 bert distilbert_sst2 distilgpt2 t5_encoder roformer
        minilm_float16 minilm_o4 smollm2 smollm2_float16 smollm2_float16_ports""",
    "audio": "piper whisper_tiny_encoder silero_vad lstm",
    "classical": """text_pipeline random_forest xgboost_classifier lightgbm_classifier
        lightgbm_categorical""",
    "tensorflow": "keras_crnn",
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names.split()}


@dataclass
class Sample:
    """What a recipe knows about its model. `expected` is ONNX Runtime's answer to each feed."""

    feeds: list
    seeds: dict = field(default_factory=dict)
    gradients: dict = field(default_factory=dict)  # PyTorch's, for the first feed and the seeds
    expected: list = field(default_factory=list)


def sample_file(name):
    return CACHE / f"{name}.pickle"


def path(name):
    if not sample_file(name).exists():
        # A process each, since TensorFlow and PyTorch do not always share one.
        command = [sys.executable, "-m", "models.export", name]
        subprocess.run(command, check=True, cwd=ROOT / "tests", stdout=sys.stderr)
    return CACHE / f"{name}.onnx"


def for_rivals(file):
    """The file, or the equivalent that its recipe made because other engines refuse it."""
    twin = file.with_suffix(RIVAL_SUFFIX)
    return twin if twin.exists() else file


def sample(name):
    path(name)
    return pickle.loads(sample_file(name).read_bytes())
