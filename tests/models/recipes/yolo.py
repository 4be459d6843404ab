"""Usage: FOLDER ARCHITECTURE [dynamic] [nms]. Exports a seeded YOLO, and asks Ultralytics about it.

It runs by itself, with the environment that image_folders.py gives it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.utils import AUTOINSTALL, ONLINE

from models import photographs
from support.oracles import import_onnxruntime


def seeded(architecture):
    """Random weights that are fitted to real pictures, so that a few dozen boxes score well."""
    torch.manual_seed(0)
    yolo = YOLO(f"{architecture}.yaml")
    pictures = [
        photographs.original(n).convert("RGB").resize((320, 320)) for n in photographs.NAMES
    ]
    for layer in yolo.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.constant_(layer.weight, 0.5)
            torch.nn.init.constant_(layer.bias, 0.5)
    head = yolo.model.model[-1]
    for branch in [*getattr(head, "cv3", []), *(getattr(head, "one2one_cv3", None) or [])]:
        torch.nn.init.normal_(branch[-1].weight, std=0.2)
        torch.nn.init.constant_(branch[-1].bias, -5)
    with torch.no_grad():
        yolo.model.train()(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255)
    yolo.model.eval()
    yolo.model.names = {i: f"thing {i}" for i in yolo.model.names}
    return yolo


def answer(result):
    if result.probs is not None:
        return {"label": result.names[result.probs.top1], "score": float(result.probs.top1conf)}
    rows = result.boxes.data.tolist()
    return [{"label": result.names[int(c)], "score": score, "box": box} for *box, score, c in rows]


def main(folder, architecture, *flags):
    assert not ONLINE and not AUTOINSTALL
    import_onnxruntime()  # before Ultralytics does, with its telemetry on
    yolo = seeded(architecture)
    yolo.model.pt_path = str(folder / "model.pt")
    size = 224 if yolo.task == "classify" else 640
    file = yolo.export(format="onnx", imgsz=size, simplify=False, **dict.fromkeys(flags, True))
    predictor, expected = YOLO(file, task=yolo.task), {}
    for name, content in (
        photographs.small() | {"large.jpg": photographs.from_camera("coffee", (3001, 2103), 6)}
    ).items():
        (folder / name).write_bytes(content)
        expected[name] = answer(predictor(folder / name, imgsz=size, verbose=False)[0])
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
