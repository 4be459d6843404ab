"""Adapters for the model of fuzz_adapter.c."""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from support.learning import base_digest

weights = {"w": np.zeros((2, 3), np.float32), "b": np.zeros(3, np.float32)}
factors = {"w.lora_A": np.ones((2, 1), np.float16), "w.lora_B": np.ones((1, 3), np.float64)}
metadata = {"format": "1", "base_digest": base_digest(weights), "lora_alpha": "2"}
for name, tensors in {"whole": weights, "factors": factors, "both": weights | factors}.items():
    Path(sys.argv[1], name).write_bytes(safetensors.numpy.save(tensors, metadata))
