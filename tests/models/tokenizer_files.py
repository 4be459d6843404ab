"""Published tokenizers, one of each family."""

from pathlib import Path

from huggingface_hub import hf_hub_download

REPOSITORIES = {
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-base-cased": "google-bert/bert-base-cased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "e5": "intfloat/e5-small-v2",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "multilingual-MiniLM": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "t5-small": "google-t5/t5-small",
    "flan-t5": "google/flan-t5-small",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "whisper": "openai/whisper-tiny",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def tokenizer_file(family):
    return Path(hf_hub_download(REPOSITORIES[family], "tokenizer.json"))
