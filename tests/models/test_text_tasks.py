"""Texts through real models, against transformers and sentence-transformers."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from models import text_folders as folders
from models.recipes.text import SENTENCES
from support.serving import refused

TEXTS = [
    *SENTENCES,
    "",
    "  Die Fähre verließ den Hafen eine Stunde vor dem Sturm. ",
    "嵐の一時間前にフェリーは港を出た。",
    "Паром покинул гавань 🙂 за час до шторма",
    "غادرت العبارة الميناء قبل العاصفة",
    "tabs\tand\nlines, [SEP] and <mask> in a text",
    " ".join(SENTENCES * 20),
]
STORIES = [
    "Ada Lovelace wrote to Charles Babbage from London about the Royal Society.",
    "😀 Søren Kierkegaard never left København for the United States of America.",
    "Nothing to see here.",
    "The United Nations met in São Paulo, Brazil, and Wolfgang Amadeus Mozart was played.",
]


def results(server, text, **fields):
    return server.post("/infer", {"text": text} | fields)["results"]


def embeddings(server, texts=TEXTS):
    return np.array([result["embedding"] for result in results(server, texts)])


def cosines(ours, theirs):
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


def assert_embeddings(ours, theirs):
    print("least cosine", cosines(ours, theirs).min())
    assert cosines(ours, theirs).min() > 0.9999
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1), 1e-3)


def test_minilm_as_downloaded(serve):
    server = serve(folders.minilm())
    assert server.get("/models")["models"][0]["name"] == "all-MiniLM-L6-v2"
    reference = SentenceTransformer(folders.SENTENCE_MINILM)
    reference.max_seq_length = 512  # this folder does not have sentence-transformers' 256
    assert_embeddings(embeddings(server), reference.encode(TEXTS))


def test_multilingual_minilm(serve):
    ours = embeddings(serve(folders.exported(folders.MULTILINGUAL)))
    assert_embeddings(ours, SentenceTransformer(folders.MULTILINGUAL).encode(TEXTS))


def test_what_sentence_transformers_saves(serve, tmp_path):
    torch.manual_seed(0)
    encoder = SentenceTransformer(folders.SENTENCE_MINILM)[0]
    after = [modules.Pooling(384, "max"), modules.Dense(384, 64), modules.Normalize()]
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    reference = SentenceTransformer(modules=[encoder, *after], **prompts)
    reference.save(str(tmp_path))
    shutil.copy(folders.minilm() / "onnx" / "model.onnx", tmp_path)
    assert_embeddings(embeddings(serve(tmp_path)), reference.encode(TEXTS))


def test_a_quantized_text_does_not_depend_on_its_company(serve):
    server = serve(f"int8={folders.minilm()}/onnx/model_quantized.onnx")
    texts = ["What a dreadful film.", "What a wonderful day.", "Cats sleep all day."]
    alone = [embeddings(server, [text])[0] for text in texts]
    np.testing.assert_array_equal(embeddings(server, texts), alone)


def test_reranker(serve):
    pairs = [["When did the boat leave?", text] for text in TEXTS if text]
    ours = results(serve(folders.exported(folders.RERANKER)), pairs)
    theirs = CrossEncoder(folders.RERANKER).predict(pairs, activation_fn=torch.nn.Sigmoid())
    np.testing.assert_allclose([each["labels"][0]["score"] for each in ours], theirs, rtol=1e-3)


def test_sst2(serve):
    ours = results(serve(folders.exported(folders.SST2)), TEXTS)
    reference = transformers.pipeline("text-classification", folders.SST2, top_k=None)
    for result, theirs in zip(ours, reference(TEXTS, truncation=True), strict=True):
        assert result["labels"] == [pytest.approx(each, abs=1e-4) for each in theirs]


def test_entities(serve):
    ours = results(serve(folders.exported(folders.NER)), STORIES)
    reference = transformers.pipeline("ner", folders.NER, aggregation_strategy="simple")
    assert sum(len(result["entities"]) for result in ours) >= 10
    for text, result, theirs in zip(STORIES, ours, reference(STORIES), strict=True):
        assert result["entities"] == [
            {
                "label": each["entity_group"],
                "score": pytest.approx(each["score"], abs=1e-4),
                "start": each["start"],
                "end": each["end"],
                "text": text[each["start"] : each["end"]],
            }
            for each in theirs
        ]


def test_the_command_for_a_vocab_only_folder_works(serve, tmp_path):
    snapshot_download(
        folders.SST2, allow_patterns=["*config.json", "vocab.txt"], local_dir=tmp_path
    )
    (tmp_path / "model.onnx").symlink_to(folders.exported(folders.SST2) / "model.onnx")
    message = refused(results, serve(tmp_path), "Lovely.").message
    subprocess.run(
        [sys.executable, *shlex.split(message.split(": python ")[1])], cwd=tmp_path, check=True
    )
    assert results(serve(tmp_path), "Lovely.")[0]["labels"][0]["label"] == "POSITIVE"
