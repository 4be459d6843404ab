"""Published ONNX files."""

import shutil

from huggingface_hub import hf_hub_download


def download(repository, file, path):
    shutil.copyfile(hf_hub_download(repository, file), path)
