"""/v1/models, /v1/embeddings and /v1/rerank, through the real openai client where it has them."""

import base64
import re

import numpy as np
import openai
import pytest

from support import ROOT, Server, text_models
from support.served_tasks import (
    LONG,
    TEXTS,
    assert_close,
    embeddings,
    logits,
    sigmoid,
    text_folders,
)
from support.serving import scaler
from support.text_models import encode, unit


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return text_folders(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(folders):
    plain = scaler().save(folders.embedder.parent / "plain.onnx")
    with Server(*vars(folders).values(), plain) as started:
        yield started


def connect(server, key="none"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as connected:
        yield connected


def embed(client, texts, model="embedder", **options):
    reply = client.embeddings.create(model=model, input=texts, **options)
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


def test_models(server, client):
    assert [model.id for model in client.models.list()] == ["embedder", "moods", "plain", "ranker"]
    assert client.models.retrieve("Some/moods").id == "moods"
    openai.types.Model.model_validate(server.get("/v1/models/Some/moods"))


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_embeddings(folders, client, options):
    texts = [*TEXTS, "", LONG]
    reply = client.embeddings.create(model="Owner/embedder", input=texts, **options)
    assert_close([item.embedding for item in reply.data], embeddings(folders.embedder, texts))
    tokens = sum(len(encode(text)) for text in texts)
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (tokens, tokens)
    assert (reply.model, reply.object) == ("embedder", "list")


def test_the_wire_has_floats_unless_base64_is_asked_for(server):
    body = {"input": TEXTS[0], "user": "u", "dimensions": None, "unheard_of": {"a": 1}}
    reply = server.post("/v1/embeddings", body)
    openai.types.CreateEmbeddingResponse.model_validate(reply)
    (packed,) = server.post("/v1/embeddings", body | {"encoding_format": "base64"})["data"]
    floats = np.frombuffer(base64.b64decode(packed["embedding"], validate=True), "<f4")
    np.testing.assert_array_equal(floats, np.float32(reply["data"][0]["embedding"]))


def test_dimensions_are_cut_and_then_normalised(folders, client):
    (whole,) = embeddings(folders.embedder, TEXTS[:1])
    assert_close(embed(client, TEXTS[0], dimensions=3), [unit(whole[:3])])


def test_the_models_own_token_ids(folders, client):
    texts = [*TEXTS, LONG]
    ids = [text_models.tokenizer().encode(text).ids for text in texts]
    assert len(ids[-1]) > text_models.POSITIONS
    assert_close(embed(client, ids), embeddings(folders.embedder, texts))
    assert_close(embed(client, ids[0]), embeddings(folders.embedder, texts[:1]))
    left = {"extra_body": {"truncation_direction": "left"}}
    assert_close(embed(client, ids[-1], **left), embed(client, LONG, **left))


@pytest.mark.parametrize(
    "ids", [[5, 6, 7], [2, 5], [5, 3], [2], [[]], [2, 9906, 3], [2, -1, 3], [2, 2**32 + 5, 3]]
)
def test_other_token_ids_are_refused(client, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False") as caught:
        embed(client, ids)
    assert caught.value.code == "foreign_token_ids"


def test_ids_are_refused_where_no_special_token_vouches_for_them(serve, tmp_path):
    bare = text_models.tokenizer()
    bare.post_processor = None
    server = serve(text_models.embedder(tmp_path / "embedder", {"tokenizer.json": bare.to_str()}))
    error = server.request("POST", "/v1/embeddings", {"input": [2, 5, 3]}).json()["error"]
    assert "cannot be checked" in error["message"]


@pytest.mark.parametrize(
    ("options", "status", "code", "words"),
    [
        ({"model": "text-embedding-3-small"}, 404, "model_not_found", "there is no model"),
        ({"model": "moods"}, 400, "wrong_task", "classification"),
        ({"model": "plain"}, 400, "not_accepted", "tokenizer.json"),
        ({"input": []}, 400, "empty", "'input' is empty"),
        ({"input": ["a", {}]}, 400, "bad_request", "expected a string"),
        ({"dimensions": 9}, 400, "bad_request", "have 8"),
        ({"dimensions": 0}, 400, "bad_request", "from 1"),
        ({"encoding_format": "int8"}, 400, "bad_request", "float or base64"),
        ({"input": LONG, "extra_body": {"truncate": False}}, 400, "context_length_exceeded", "32"),
    ],
)
def test_errors(client, options, status, code, words):
    with pytest.raises(openai.APIStatusError) as caught:
        client.embeddings.create(**{"model": "embedder", "input": "a"} | options)
    error = caught.value
    assert (error.status_code, error.code, error.type) == (status, code, "invalid_request_error")
    assert words in error.body["message"]


def test_refusals_before_the_handler(serve, folders, tmp_path):
    (tmp_path / "keys").write_text("a-key-that-is-long-enough\n")
    server = serve(folders.embedder, "--api-key-file", tmp_path / "keys", "--max-body", "1KiB")
    with connect(server) as client, pytest.raises(openai.AuthenticationError) as caught:
        client.models.list()
    assert caught.value.code == "invalid_api_key"
    with connect(server, "a-key-that-is-long-enough") as client:
        assert len(embed(client, "a")) == 1
        with pytest.raises(openai.APIStatusError) as caught:
            embed(client, "a" * 2000)
    assert (caught.value.status_code, caught.value.code) == (413, "too_large")
    for path, status in (("/v1/embeddings", 405), ("/v1/embedings", 404)):
        reply = server.request("GET", path)
        assert (reply.status, "/v1/embeddings" in reply.json()["error"]["message"]) == (
            status,
            True,
        )


def test_rerank(server, folders):
    pairs = [("a cat", text) for text in TEXTS]
    scores = sigmoid(logits(folders.ranker, pairs)[:, 0])
    order = np.argsort(-scores).tolist()
    reply = server.post("/v1/rerank", {"model": "ranker", "query": "a cat", "documents": TEXTS})
    assert [result["index"] for result in reply["results"]] == order
    assert_close([result["relevance_score"] for result in reply["results"]], scores[order])
    assert "document" not in reply["results"][0]
    assert reply["usage"]["total_tokens"] == sum(len(encode(pair)) for pair in pairs)

    body = {"query": "a cat", "documents": [{"text": text} for text in TEXTS], "top_n": 2}
    results = server.post("/v1/rerank", body | {"return_documents": True})["results"]
    assert [result["document"] for result in results] == [{"text": TEXTS[i]} for i in order[:2]]
    reply = server.request("POST", "/v1/rerank", body | {"model": "moods"})
    assert (reply.status, reply.json()["error"]["code"]) == (400, "wrong_task")


def test_a_long_query_counts_once_for_each_document(server):
    body = {"query": "a " * 20_000, "documents": [""] * 20_000}
    assert server.request("POST", "/v1/rerank", body).status == 413


def test_the_manuals_snippets(serve, folders, capsys):
    digits = ROOT / "examples" / "digits"
    server = serve(f"all-MiniLM-L6-v2={folders.embedder}", digits, "--grpc-port", 0)
    page = (ROOT / "docs" / "clients.md").read_text()
    ports = {":8000": server.port, ":8001": server.grpc_port}
    page = re.sub("|".join(ports), lambda found: f":{ports[found[0]]}", page)
    for snippet in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(snippet, {})
    assert capsys.readouterr().out == "2\n2\n(1, 10)\n"
