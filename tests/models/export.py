"""Makes the named models in the cache: NAME.onnx, a sample /infer body and reference outputs."""

import importlib
import json
import pickle
import sys

from models import catalog
from support.oracles import OnnxRuntime
from support.tensors import encode_all


def export(name):
    print(f"Preparing {name} in {catalog.CACHE}", flush=True)
    catalog.CACHE.mkdir(parents=True, exist_ok=True)
    path = catalog.CACHE / f"{name}.onnx"
    recipes = importlib.import_module(f"models.recipes.{catalog.FAMILY_OF[name]}")
    sample = getattr(recipes, name)(path)
    oracle = OnnxRuntime(catalog.for_rivals(path))
    sample.expected = [oracle.infer(feed) for feed in sample.feeds]
    path.with_suffix(".json").write_text(json.dumps({"inputs": encode_all(sample.feeds[0])}))
    # Written last and at once: it marks the model as complete.
    partial = path.with_suffix(".partial")
    partial.write_bytes(pickle.dumps(sample))
    partial.rename(catalog.sample_file(name))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        export(name)
