"""Real text models as folders, got as a user would get them, and kept in the cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from models.catalog import CACHE

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NER = "dslim/bert-base-NER"
TASKS = {
    MULTILINGUAL: "feature-extraction",
    RERANKER: "text-classification",
    SST2: "text-classification",
    NER: "token-classification",
}
SENTENCE_FILES = ["modules.json", "1_Pooling/*", "*sentence*.json"]


def minilm():
    """The snapshot that `hf download` prints."""
    wanted = ["*.json", "onnx/model.onnx", "onnx/model_quantized.onnx"]
    return Path(snapshot_download(MINILM, allow_patterns=wanted))


def exported(repository):
    """optimum's export of the encoder, with sentence-transformers' files if it has any."""
    folder = CACHE / "folders" / repository.split("/")[1]
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "optimum")), "USE_TF": "0"}
        command = [sys.executable, "-m", "optimum.exporters.onnx", "--model", repository]
        command += ["--task", TASKS[repository], "--library-name", "transformers", partial]
        subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
        snapshot_download(repository, allow_patterns=SENTENCE_FILES, local_dir=partial)
        shutil.rmtree(partial / ".cache", ignore_errors=True)
        partial.rename(folder)
    return folder
