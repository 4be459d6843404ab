"""Real image models as folders, as a user would have them, kept in the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from models import catalog
from support import ROOT

RESNET = "microsoft/resnet-50"
TIMM_RESNET = "timm/resnet50.a1_in1k"
TIMM_FEATURES = "timm/resnet18.a1_in1k"
VIT = "google/vit-base-patch16-224"
DINO = "facebook/dinov2-small"
DETR = "facebook/detr-resnet-50"

IN_CATALOG = {TIMM_RESNET: "resnet50", VIT: "vit_b16", DINO: "dinov2_small"}
OPTIMUM_TASKS = {RESNET: "image-classification", DETR: "object-detection"}


def _cached(name, make):
    folder = catalog.CACHE / "folders" / name
    if not folder.exists():
        partial = folder.with_name(name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(folder)
    return folder


def _run(module, *args, library, **variables):
    path = os.pathsep.join([str(Path(sys.prefix, library)), str(ROOT / "tests")])
    command = [sys.executable, "-m", module, *args]
    environment = os.environ | {"PYTHONPATH": path, "USE_TF": "0"} | variables
    subprocess.run(command, check=True, env=environment, stdout=sys.stderr)


def _export_without_classifier(repository, path):
    import timm
    from timm.utils.onnx import onnx_export

    module = timm.create_model(f"hf-hub:{repository}", pretrained=True, num_classes=0)
    onnx_export(module, str(path), input_size=(3, 224, 224), batch_size=1)


def folder(repository):
    """The graph, beside the repository's own JSON files."""

    def make(into):
        if repository in OPTIMUM_TASKS:
            options = ["--model", repository, "--task", OPTIMUM_TASKS[repository], into]
            _run("optimum.exporters.onnx", *options, library="optimum")
        elif repository in IN_CATALOG:
            (into / "model.onnx").symlink_to(catalog.path(IN_CATALOG[repository]))
        else:
            _export_without_classifier(repository, into / "model.onnx")
        for file in Path(snapshot_download(repository, allow_patterns="*.json")).glob("*.json"):
            shutil.copyfile(file, into / file.name)

    return _cached(repository.split("/")[1], make)


def yolo(architecture, *flags):
    """model.onnx, some pictures, and Ultralytics' answers to them in expected.json."""

    def make(into):
        with tempfile.TemporaryDirectory() as settings:
            offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": settings}
            _run("models.recipes.yolo", into, architecture, *flags, library="yolo", **offline)

    return _cached("-".join([architecture, *flags]), make)
