"""Writes a photograph, its saliency map and its Grad-CAM side by side. See README.md."""

import argparse
import base64
import json
import urllib.request
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps

SIZE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's


def call(url: str, body: Any = None) -> Any:
    with urllib.request.urlopen(url, body and json.dumps(body).encode()) as reply:
        return json.load(reply)


def first_of(tensor: Any) -> np.ndarray:
    return np.frombuffer(base64.b64decode(tensor["b64"]), np.float32).reshape(tensor["shape"])[0]


def last_feature_map(server: str) -> str:
    """The name of the value that goes into the final pooling."""
    nodes = call(f"{server}/graph/nodes")["nodes"]
    pool = [node for node in nodes if node.get("op") in ("GlobalAveragePool", "ReduceMean")][-1]
    return nodes[pool["args"][0]]["name"]


def overlay(photo: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Black through red and yellow to white, over the photograph in grey."""
    levels = np.clip(heat / max(np.percentile(heat, 99.5), 1e-30), 0, 1)
    picture = Image.fromarray((levels * 255).astype(np.uint8))
    picture = picture.resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    smooth = np.asarray(picture.filter(ImageFilter.GaussianBlur(1)))[..., None] / 255
    colours = np.clip(2.4 * smooth - np.array([0.2, 1, 2]), 0, 1)
    return 0.35 * photo.mean(2, keepdims=True) + 0.65 * colours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--index", type=int, help="the class to explain; by default the winner")
    parser.add_argument("--server", default="http://127.0.0.1:8000")
    parser.add_argument("--out", default="saliency.png")
    args = parser.parse_args()

    upright = ImageOps.exif_transpose(Image.open(args.photo)).convert("RGB")
    photo = np.asarray(ImageOps.fit(upright, (SIZE, SIZE))) / 255
    pixels = ((photo - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)
    model = call(f"{args.server}/models")["models"][0]
    image, logits = model["inputs"][0]["name"], model["outputs"][0]["name"]
    features = last_feature_map(args.server)

    tensor = {"shape": pixels.shape, "b64": base64.b64encode(pixels.tobytes()).decode()}
    request = {
        "inputs": {image: tensor},
        "outputs": [logits, features],
        "seeds": {logits: {"index": "argmax" if args.index is None else args.index}},
        "wrt": [image, features],
        "encoding": "b64",
    }
    reply = call(f"{args.server}/gradients", request)
    outputs, gradients = reply["outputs"], reply["gradients"]

    saliency = np.abs(first_of(gradients[image])).max(0)
    importance = first_of(gradients[features]).mean((1, 2), keepdims=True)
    cam = (importance * first_of(outputs[features])).sum(0)
    strip = np.hstack([photo, overlay(photo, saliency), overlay(photo, cam)])
    Image.fromarray((strip * 255).astype(np.uint8)).save(args.out)
    print(f"class {first_of(outputs[logits]).argmax()} wins; wrote {args.out}")


if __name__ == "__main__":
    main()
