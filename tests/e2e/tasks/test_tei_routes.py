"""The routes of Text Embeddings Inference, by hand and through huggingface_hub's client."""

import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from support import Server, text_models
from support.served_tasks import (
    LONG,
    TEXTS,
    assert_close,
    embeddings,
    logits,
    sigmoid,
    text_folders,
)
from support.serving import metric, scaler
from support.text_models import expected_output, softmax

MOODS = ["bad", "so-so", "good"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return text_folders(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(folders):
    with Server(*vars(folders).values()) as started:
        yield started


def assert_labels(labels, scores, top_k=None):
    order = np.argsort(-scores)[:top_k]
    assert [label["label"] for label in labels] == [MOODS[i] for i in order]
    assert_close([label["score"] for label in labels], scores[order])


def refusal(server, path, body):
    reply = server.request("POST", path, body)
    assert set(reply.json()) == {"error", "error_type"}
    return reply.status, reply.json()["error_type"], reply.json()["error"]


def test_embed(server, folders):
    def embed(inputs, **options):
        return server.post("/embed", {"inputs": inputs, "novel": 1, "truncate": None} | options)

    folder = folders.embedder
    assert_close(embed(TEXTS), embeddings(folder, TEXTS))
    assert_close(embed(TEXTS[0], normalize=False), [expected_output(folder, TEXTS[0]).mean(0)])
    assert_close(embed("a cat", prompt_name="query"), embeddings(folder, ["query: a cat"]))
    last_30 = " ".join(re.findall(r"\w+|\.", LONG)[-30:])
    assert_close(embed(LONG, truncation_direction="Left"), embeddings(folder, [last_30]))


def test_rerank(server, folders):
    texts = [*TEXTS, ""]
    raw = logits(folders.ranker, [("a cat", text) for text in texts])[:, 0]
    order = np.argsort(-raw).tolist()
    body = {"query": "a cat", "texts": texts}
    ranks = server.post("/rerank", body)
    assert [(rank["index"], len(rank)) for rank in ranks] == [(i, 2) for i in order]
    assert_close([rank["score"] for rank in ranks], sigmoid(raw[order]))
    assert server.post("/", body) == ranks
    ranks = server.post("/rerank", body | {"raw_scores": True, "return_text": True})
    assert_close([rank["score"] for rank in ranks], raw[order])
    assert [rank["text"] for rank in ranks] == [texts[i] for i in order]


def test_predict(server, folders):
    one, pair = logits(folders.moods, [TEXTS[0], TEXTS[:2]])
    assert_labels(server.post("/predict", {"inputs": TEXTS[0]}), softmax(one))
    assert_labels(server.post("/predict", {"inputs": TEXTS[:2]}), softmax(pair))
    batch = server.post("/predict", {"inputs": [TEXTS[:1], TEXTS[:2]], "raw_scores": True})
    for labels, scores in zip(batch, (one, pair), strict=True):
        assert_labels(labels, scores)


def test_tokenize_counts_bytes_and_cuts_nothing(server):
    texts = ["Héllo 世界, cat!", LONG, ""]
    for special in (True, False):
        body = {"model": "moods", "inputs": texts, "add_special_tokens": special}
        for text, tokens in zip(texts, server.post("/tokenize", body), strict=True):
            want = text_models.tokenizer().encode(text, add_special_tokens=special)
            assert tokens == [
                {"id": number, "text": piece, "special": True, "start": None, "stop": None}
                if inserted
                else {"id": number, "text": text[start:end], "special": False}
                | {"start": len(text[:start].encode()), "stop": len(text[:end].encode())}
                for number, piece, inserted, (start, end) in zip(
                    want.ids, want.tokens, want.special_tokens_mask, want.offsets
                )
            ]
    (tokens,) = server.post("/tokenize?model=embedder", {"inputs": "cat", "prompt_name": "query"})
    assert [token["text"] for token in tokens] == ["[CLS]", "query", ":", "cat", "[SEP]"]


def test_decode(server):
    tokenizer = text_models.tokenizer()
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    assert server.post("/decode?model=moods", {"ids": ids}) == tokenizer.decode_batch(ids)
    body = {"ids": ids[0], "skip_special_tokens": False}
    assert server.post("/decode?model=moods", body) == [tokenizer.decode(ids[0], False)]


def test_info(server):
    info = server.get("/info", model="embedder")
    assert (info["model_id"], info["max_input_length"]) == ("embedder", text_models.POSITIONS)
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    kind = server.get("/info", model="moods")["model_type"]
    assert kind["classifier"]["label2id"] == {"bad": 0, "so-so": 1, "good": 2}
    assert list(server.get("/info", model="ranker")["model_type"]) == ["reranker"]


@pytest.mark.parametrize(
    ("path", "body", "status", "kind", "words"),
    [
        ("/embed", {"inputs": []}, 400, "Empty", "'inputs' is empty"),
        ("/rerank", {"query": "a", "texts": []}, 400, "Empty", "'texts' is empty"),
        ("/embed", {}, 422, "Validation", "'inputs' is missing"),
        ("/embed", {"inputs": LONG, "truncate": False}, 422, "Validation", "takes 32"),
        ("/embed", {"inputs": "a", "truncation_direction": "up"}, 422, "Validation", "left or"),
        ("/embed", {"inputs": "a", "prompt_name": "quer"}, 422, "Validation", "'query'"),
        ("/embed", {"inputs": [5, 6]}, 422, "Validation", "another vocabulary"),
        ("/predict", {"inputs": TEXTS}, 422, "Validation", "neither a text nor a pair"),
        ("/decode?model=moods", {"ids": [4000]}, 422, "Validation", "no token 4000"),
        ("/tokenize", {"inputs": "a"}, 422, "Validation", "'model' is missing"),
        ("/embed", {"inputs": "a", "model": "moods"}, 424, "Backend", "task is embedding"),
        ("/embed", {"inputs": "a", "model": "other"}, 404, "Validation", "no model 'other'"),
    ],
)
def test_errors(server, path, body, status, kind, words):
    got = refusal(server, path, body)
    assert got[:2] == (status, kind)
    assert words in got[2]


def test_two_models_for_one_use_must_be_named(serve, folders):
    server = serve(f"a={folders.embedder}", f"b={folders.embedder}")
    assert "'a' and 'b'" in refusal(server, "/embed", {"inputs": "a"})[2]
    assert len(server.post("/embed", {"inputs": "a", "model": "b"})) == 1


def test_keys_and_sizes(serve, folders, tmp_path):
    (tmp_path / "keys").write_text("a-key-that-is-long-enough\n")
    server = serve(folders.embedder, "--api-key-file", tmp_path / "keys", "--max-body", "1KiB")
    assert server.request("GET", "/health").status == 200
    assert [refusal(server, path, {"inputs": "a"})[0] for path in ("/embed", "/")] == [401, 401]
    client = InferenceClient(server.url, token="a-key-that-is-long-enough")
    assert client.feature_extraction("a").shape == (1, 8)
    server.headers = {"Authorization": "Bearer a-key-that-is-long-enough"}
    assert refusal(server, "/embed", {"inputs": "a" * 2000})[:2] == (413, "Validation")


def test_tokenizing_waits_in_the_models_queue(serve, folders):
    server = serve(folders.embedder, "--threads", 1, "--max-queue", 1)
    body = {"inputs": "cat " * 3000}
    with ThreadPoolExecutor(8) as pool:
        for _ in range(50):
            replies = list(pool.map(lambda _: server.request("POST", "/tokenize", body), range(8)))
            if refused := [reply for reply in replies if reply.status != 200]:
                break
    assert (refused[0].status, refused[0].json()["error_type"]) == (429, "Overloaded")
    assert "model 'embedder'" in refused[0].json()["error"]
    assert refused[0].headers["Retry-After"] == "1"
    assert metric(server, "nv_inference_request_success", model="embedder") > 0


@pytest.mark.parametrize("path", ["", "/embed", "/?model=embedder"])
def test_the_hubs_feature_extraction(server, folders, path):
    client = InferenceClient(server.url + path, token="none")
    assert_close(client.feature_extraction(TEXTS), embeddings(folders.embedder, TEXTS))
    raw = client.feature_extraction(TEXTS[0], normalize=False, dimensions=3, truncate=True)
    assert_close(raw, [expected_output(folders.embedder, TEXTS[0]).mean(0)[:3]])
    with pytest.raises(HfHubHTTPError, match="the model takes 32"):
        client.feature_extraction(LONG, truncate=False)


@pytest.mark.parametrize("path", ["", "/similarity"])
def test_the_hubs_sentence_similarity(server, folders, path):
    client = InferenceClient(server.url + path, token="none")
    vectors = embeddings(folders.embedder, TEXTS)
    assert_close(client.sentence_similarity(TEXTS[0], TEXTS[1:]), vectors[1:] @ vectors[0])


@pytest.mark.parametrize("path", ["", "/predict"])
def test_the_hubs_text_classification(server, folders, path):
    classify = InferenceClient(server.url + path, token="none").text_classification
    raw = expected_output(folders.moods, TEXTS[1])
    assert_labels(classify(TEXTS[1]), softmax(raw))
    assert_labels(classify(TEXTS[1], top_k=2, function_to_apply="sigmoid"), sigmoid(raw), 2)
    assert_labels(classify(TEXTS[1], function_to_apply="none"), raw)


def test_one_model_as_tei_serves_it(serve, folders):
    server = serve(folders.moods)
    client = InferenceClient(server.url, provider="hf-inference", token="none")
    assert client.health_check()
    assert client.get_endpoint_info()["model_id"] == "moods"
    assert server.post("/", {"inputs": "a"}) == server.post("/predict", {"inputs": "a"})
    assert server.request("GET", "/").headers.get_content_type() == "text/html"


BODIES = {
    "/": {"inputs": "a"},
    "/embed": {"inputs": TEXTS},
    "/similarity": {"inputs": {"source_sentence": "a", "sentences": TEXTS}},
    "/rerank": {"query": "a", "texts": TEXTS, "return_text": True},
    "/predict": {"inputs": "a"},
    "/tokenize": {"inputs": "a", "model": "moods"},
    "/decode": {"ids": [5], "model": "moods"},
    "/v1/embeddings": {"input": "a"},
    "/v1/rerank": {"query": "a", "documents": TEXTS},
}
GETS = {"/health", "/info", "/v1/models", "/v1/models/{model}", "/v1/models/{owner}/{model}"}


def test_openapi_is_true_to_the_text_routes(server):
    def check(value, described):
        schema = described["content"]["application/json"]["schema"]
        closed = {"additionalProperties": False} if "properties" in schema else {}
        jsonschema.validate(value, schema | closed)

    paths = server.get("/openapi.json")["paths"]
    for path, body in BODIES.items():
        operation = paths[path]["post"]
        check(body, operation["requestBody"])
        check(server.post(path, body), operation["responses"]["200"])
        check(server.request("POST", path, "[").json(), operation["responses"]["default"])
    for path in GETS - {"/health"}:
        reply = server.get(re.sub(r"\{\w+\}", "moods", path), model="moods")
        check(reply, paths[path]["get"]["responses"]["200"])
    assert "content" not in paths["/health"]["get"]["responses"]["200"]
    uploads = set(paths["/infer"]["post"]["requestBody"]["content"])
    assert uploads == {"application/json", "image/*", "text/csv", "multipart/form-data"}


def test_with_no_text_model_the_routes_say_why_and_are_not_described(serve, tmp_path):
    server = serve(scaler().save(tmp_path / "m.onnx"))
    assert set(server.get("/openapi.json")["paths"]) & (set(BODIES) | GETS) == {"/"}
    assert "tokenizer.json" in refusal(server, "/embed", {"inputs": "a"})[2]
    assert server.request("GET", "/embed").headers["Allow"] == "POST"
    assert server.request("GET", "/health").status == 200
