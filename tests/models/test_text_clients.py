"""Other people's clients, unchanged, against real MiniLM."""

import numpy as np
import openai
import pytest
import tiktoken
from huggingface_hub import InferenceClient
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from sentence_transformers import SentenceTransformer

from models.text_folders import MINILM, SENTENCE_MINILM, minilm
from support import Server

TEXTS = [
    "The cat sleeps on the sofa.",
    "Interest rates rose again this quarter.",
    "Héllo, 世界! Bring two eggs and some flour.",
]


@pytest.fixture(scope="module")
def server():
    with Server(minilm()) as started:
        yield started


@pytest.fixture(scope="module")
def original():
    return SentenceTransformer(SENTENCE_MINILM, device="cpu")


def assert_same(vectors, original):
    np.testing.assert_allclose(vectors, original.encode(TEXTS), atol=1e-5)


def langchain(server, **options):
    return OpenAIEmbeddings(model=MINILM, base_url=f"{server.url}/v1", api_key="none", **options)


def test_openai(server, original):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        for given in (TEXTS, original.tokenizer(TEXTS)["input_ids"]):
            reply = client.embeddings.create(model=MINILM, input=given)
            assert_same([item.embedding for item in reply.data], original)


def test_langchain(server, original):
    embeddings = langchain(server, check_embedding_ctx_length=False)
    assert_same(embeddings.embed_documents(TEXTS), original)
    store = InMemoryVectorStore.from_texts(TEXTS, embeddings)
    assert store.similarity_search("a kitten naps", k=1)[0].page_content == TEXTS[0]


def test_langchain_is_told_what_to_set(server, monkeypatch):
    """OpenAI's vocabulary would have to be downloaded, so single bytes stand in for it."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda _: encoding)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        langchain(server).embed_documents(TEXTS)


def test_huggingface_hub(server, original):
    client = InferenceClient(server.url, token="none")
    assert_same(client.feature_extraction(TEXTS), original)
    vectors = original.encode(TEXTS)
    similarities = client.sentence_similarity(TEXTS[0], TEXTS[1:])
    np.testing.assert_allclose(similarities, vectors[1:] @ vectors[0], atol=1e-5)
