#!/bin/sh
# Usage: tests/models/environment.sh DIR
# Makes the Python environment that exports the real models and runs the rivals.
set -eu
TORCH=2.13.0 TORCHVISION=0.28.0

if [ ! -x "$1/bin/python" ]; then
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "Installing CPU-only PyTorch from conda-forge in $1"
        "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
            python=3.11 pip "pytorch-cpu=$TORCH" "torchvision=$TORCHVISION=cpu*"
    else
        echo "No micromamba or conda: PyTorch comes from PyPI, with some GB of CUDA libraries."
        python3 -m venv "$1"
    fi
fi
export PIP_ROOT_USER_ACTION=ignore
"$1/bin/python" -m pip install --quiet "torch==$TORCH" "torchvision==$TORCHVISION" \
    -r "$(dirname "$0")/requirements.txt"
# optimum needs an older transformers than the other exports, so it has a folder of its own.
"$1/bin/python" -m pip install --quiet --no-deps --upgrade --target "$1/optimum" optimum==2.1.0 \
    optimum-onnx==0.1.0 transformers==4.57.6 tokenizers==0.22.2 huggingface_hub==0.36.2
# So has Ultralytics, which patches the libraries that it imports. Without its dependencies it
# neither replaces PyTorch nor has its platform's client; recipes/yolo.py keeps it offline.
"$1/bin/python" -m pip install --quiet --no-deps --upgrade --target "$1/yolo" ultralytics==8.4.190 \
    opencv-python-headless==5.1.0.95
# OpenVINO works without the package that reports its use.
"$1/bin/python" -m pip uninstall --quiet --yes openvino-telemetry
