"""Texts in; embeddings, labels and entities out."""

import json
import random
import struct

import numpy as np
import pytest

from support import Graph, Server, assert_same, randn
from support import text_models as tm
from support.serving import metric, refused
from support.sessions import Session
from support.tensors import decode, encode_all

TEXTS = [
    "The cat sat.",
    "",
    "a very very good film!",
    "the dog sat!",
    "Zürich 世界",
    "a dog sat on",
]


def results(server, text, **fields):
    return server.post("/infer", {"text": text} | fields)["results"]


def embeddings(server, text, **fields):
    return np.float32([result["embedding"] for result in results(server, text, **fields)])


def assert_near(actual, expected):
    assert_same(np.float32(actual), np.float32(expected), 1e-4, 1e-5)


def modules(*types):
    return [
        {
            "idx": i,
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(("Transformer", *types))
    ]


def safetensors(**tensors):
    header, data = {}, b""
    for name, array in tensors.items():
        entry = {"dtype": f"F{8 * array.itemsize}", "shape": array.shape}
        header[f"linear.{name}"] = entry | {"data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_an_encoder_is_mean_pooled_and_normalised(serve, tmp_path):
    server = serve(tm.embedder(tmp_path))
    assert_near(embeddings(server, TEXTS), [tm.expected_embedding(tmp_path, t) for t in TEXTS])
    reply = server.post("/infer", {"text": TEXTS[0]})
    assert set(reply) == {"model", "version", "results"} and len(reply["results"]) == 1


def test_a_result_depends_on_no_other_item(serve, tmp_path):
    server, rng = serve(tm.embedder(tmp_path)), random.Random(0)
    texts = [" ".join(rng.choices(tm.WORDS, k=rng.randrange(40))) for _ in range(60)]
    alone = {text: embeddings(server, text)[0] for text in texts}
    for _ in range(10):
        chosen = rng.choices(texts, k=rng.randrange(1, 200))
        assert_near(embeddings(server, chosen), [alone[text] for text in chosen])


def test_a_model_that_mixes_its_rows_runs_each_item_alone(serve, tmp_path):
    def centred(g, states):
        mixed = g.Sub(states, g.Mul(g.ReduceMean(states, [0]), 0.5))
        return tm.scoring(3)(g, mixed)

    server = serve(tm.text_folder(tmp_path, tm.encoder(centred)))
    texts = ["the cat sat", "a good film", "the dog sat"]
    assert results(server, texts) == [results(server, text)[0] for text in texts]


POOLED = {
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(0),
    "mean_tokens": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "weightedmean_tokens": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
    "lasttoken": lambda states: states[-1],
}


@pytest.mark.parametrize("shape", [("batch", "tokens"), (4, 12)], ids=["free", "fixed"])
def test_every_pooling_mode_and_their_order(serve, tmp_path, shape):
    files = {
        "modules.json": modules("Pooling"),
        "1_Pooling/config.json": {f"pooling_mode_{mode}": True for mode in POOLED},
    }
    case = tm.encoder(shape=shape)
    free = tm.encoder()
    for target, source in zip(free.model.graph.initializer, case.model.graph.initializer):
        target.CopyFrom(source)
    server = serve(tm.text_folder(tmp_path / "served", case, files))
    oracle = tm.text_folder(tmp_path / "oracle", free)
    states = [tm.expected_output(oracle, text) for text in TEXTS]
    expected = [np.concatenate([pool(each) for pool in POOLED.values()]) for each in states]
    assert_near(embeddings(server, TEXTS), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dense_modules_are_applied(serve, tmp_path, dtype):
    first, bias, second = (randn(*shape).astype(dtype) for shape in [(5, tm.WIDTH), (5,), (3, 5)])
    files = {
        "modules.json": modules("Pooling", "Dense", "Dense", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode": ["cls"] if dtype is np.float16 else "cls"},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "2_Dense/model.safetensors": safetensors(weight=first, bias=bias),
        "3_Dense/config.json": {"activation_function": "torch.nn.modules.linear.Identity"},
        "3_Dense/model.safetensors": safetensors(weight=second),
    }
    server = serve(tm.embedder(tmp_path, files))
    pooled = [tm.expected_output(tmp_path, text)[0] for text in TEXTS]
    expected = [tm.unit(second @ np.tanh(first @ each + bias)) for each in pooled]
    assert_near(embeddings(server, TEXTS), expected)


@pytest.mark.parametrize(
    "types, files, cause",
    [
        (["Dense"], {"2_Dense/pytorch_model.bin": b"PK"}, "model.safetensors"),
        (["Dense"], {"2_Dense/model.safetensors": b"short"}, "not a safetensors file"),
        (
            ["Dense"],
            {"2_Dense/model.safetensors": safetensors(weight=randn(2, 8))[:-1]},
            "cut short",
        ),
        (["Dense"], {"2_Dense/model.safetensors": safetensors(weight=randn(2, 7))}, "7"),
        ([], {"1_Pooling/config.json": {"pooling_mode": ["mean", "cls"]}}, "in that order"),
        (["LayerNorm"], {}, "LayerNorm"),
        (["Normalize", "Dense"], {}, "module 3 is Dense"),
    ],
)
def test_a_module_that_cannot_be_applied_is_never_skipped(serve, tmp_path, types, files, cause):
    usual = {"1_Pooling/config.json": {"pooling_mode_mean_tokens": True}, "2_Dense/config.json": {}}
    server = serve(
        tm.embedder(tmp_path, usual | files | {"modules.json": modules("Pooling", *types)})
    )
    error = refused(results, server, "the cat")
    assert error.status == 400 and cause in error.message
    assert error.message.split(": ", 1)[1] in server.log
    assert "outputs" in server.post("/infer", {"text": "a", "outputs": ["last_hidden_state"]})


@pytest.mark.parametrize("files", [{}, {"modules.json": modules("Pooling", "Dense")}])
def test_a_graph_that_pools_for_itself_is_left_to(serve, tmp_path, files):
    case = tm.encoder(lambda g, x: g.ReduceMax(x, [1], keepdims=0, outputs="sentence_embedding"))
    server = serve(tm.text_folder(tmp_path, case, files))
    assert_near(embeddings(server, TEXTS), [tm.expected_output(tmp_path, t) for t in TEXTS])


def test_prompts(serve, tmp_path):
    prompts = {"prompts": {"query": "query: ", "passage": "passage: "}}
    files = {"config_sentence_transformers.json": prompts | {"default_prompt_name": "passage"}}
    server = serve(tm.embedder(tmp_path, files))
    assert_near(embeddings(server, "a cat")[0], tm.expected_embedding(tmp_path, "passage: a cat"))
    asked = embeddings(server, "a cat", prompt_name="query")[0]
    assert_near(asked, tm.expected_embedding(tmp_path, "query: a cat"))
    assert "did you mean 'query'" in refused(results, server, "a", prompt_name="qeury").message


@pytest.mark.parametrize(
    "files, config, limit",
    [
        ({}, {}, 32),
        ({}, {"model_type": "roberta", "pad_token_id": 1}, 30),
        ({"tokenizer_config.json": {"model_max_length": 20}}, {}, 20),
        ({"tokenizer_config.json": {"model_max_length": 10**30}}, {}, 32),
        ({"sentence_bert_config.json": {"max_seq_length": 9}}, {}, 9),
        (
            {"sentence_bert_config.json": {"max_seq_length": 9}, "inferd.json": {"max_length": 7}},
            {},
            7,
        ),
    ],
)
def test_the_longest_text(serve, tmp_path, files, config, limit):
    server = serve(tm.text_folder(tmp_path, tm.encoder(), files, **config))
    fitting, long = "cat " * (limit - 2), "the cat sat " * 20
    fits, cut = results(server, [fitting, long])
    assert "truncated" not in fits and cut["truncated"]
    assert_near(cut["embedding"], tm.expected_embedding(tmp_path, long, limit))
    error = refused(results, server, [fitting, long], truncate=False)
    assert error.message == f"text[1] has 62 tokens, and the model takes {limit}"


@pytest.mark.parametrize("family, first", [("bert", 0), ("xlm-roberta", 2)])
def test_positions_start_where_the_family_s_do(serve, tmp_path, family, first):
    g = Graph()
    ids, positions = (
        g.input(np.ones((2, 2), np.int64), name, ["batch", "tokens"])
        for name in ("input_ids", "position_ids")
    )
    case = g.build(g.Add(g.Sub(ids, ids), positions, outputs="y"))
    server = serve(tm.text_folder(tmp_path, case, model_type=family, pad_token_id=1))
    given = decode(server.post("/infer", {"text": "a cat"})["outputs"]["y"])
    assert given.tolist() == [list(range(first, first + 4))]


def test_labels_come_best_first(serve, tmp_path):
    labels = [f"class {i}" for i in range(40)]
    server = serve(tm.classifier(tmp_path, labels))
    items = [*TEXTS, ["the cat", "a dog"]]
    for top_k in (None, 1, 7, 99):
        for item, result in zip(items, results(server, items, top_k=top_k)):
            scores = tm.softmax(tm.expected_output(tmp_path, item))
            best = np.argsort(-scores)[: top_k or 5]
            assert [each["label"] for each in result["labels"]] == [labels[i] for i in best]
            assert_near([each["score"] for each in result["labels"]], scores[best])


@pytest.mark.parametrize("labels", [["relevant"], ["a", "b", "c"]])
def test_one_label_or_many_at_once_get_a_sigmoid(serve, tmp_path, labels):
    kind = "multi_label_classification" if len(labels) > 1 else None
    server = serve(tm.classifier(tmp_path, labels, problem_type=kind))
    found = {each["label"]: each["score"] for each in results(server, "a cat")[0]["labels"]}
    expected = 1 / (1 + np.exp(-tm.expected_output(tmp_path, "a cat")))
    assert_near([found[label] for label in labels], expected)


def simple_entities(text, scores):
    tokens, groups = tm.encode(text), []
    for (start, end), row in list(zip(tokens.offsets, scores))[1:-1]:
        label = tm.TAGS[row.argmax()]
        if not groups or label.startswith("B-") or groups[-1][0] != label.split("-")[-1]:
            groups.append((label.split("-")[-1], []))
        groups[-1][1].append((start, end, row.max()))
    return [
        (tag, parts[0][0], parts[-1][1], np.mean(parts, 0)[2])
        for tag, parts in groups
        if tag != "O"
    ]


def test_entities_are_grouped_and_counted_in_code_points(serve, tmp_path):
    server, rng = serve(tm.tagger(tmp_path)), random.Random(0)
    words = [*tm.WORDS, "Ádá", "世界", "😀", "catdog", ","]
    texts = [" ".join(rng.choices(words, k=rng.randrange(12))) for _ in range(25)]
    found = [result["entities"] for result in results(server, texts)]
    assert sum(map(len, found)) > 25
    for text, entities in zip(texts, found):
        expected = simple_entities(text, tm.softmax(tm.expected_output(tmp_path, text)))
        assert [(e["label"], e["start"], e["end"]) for e in entities] == [e[:3] for e in expected]
        assert_near([e["score"] for e in entities], [e[3] for e in expected])
        assert all(e["text"] == text[e["start"] : e["end"]] for e in entities)


def test_named_outputs_have_a_row_for_each_text(serve, tmp_path):
    server = serve(tm.embedder(tmp_path))
    reply = server.post("/infer", {"text": TEXTS, "outputs": ["last_hidden_state"]})
    states = decode(reply["outputs"]["last_hidden_state"])
    assert len(reply["results"]) == len(states) == len(TEXTS)
    for text, rows in zip(TEXTS, states):
        expected = tm.expected_output(tmp_path, text)
        assert_near(rows[: len(expected)], expected)
        assert not rows[len(expected) :].any()


def test_a_model_with_no_task_gives_its_outputs(serve, tmp_path):
    def spans(g, states):
        return g.ReduceSum(states, [2], keepdims=0, outputs="start_logits")

    server = serve(tm.text_folder(tmp_path, tm.encoder(spans, dtype=np.int32)))
    reply = server.post("/infer", {"text": ["a cat", "a"]})
    assert "results" not in reply and reply["outputs"]["start_logits"]["shape"] == [2, 4]


def test_gradients_profiles_and_sessions_take_text(serve, tmp_path):
    server = serve(tm.embedder(tmp_path))
    texts, direction = ["the cat sat on a mat", "a dog"], randn(2, tm.WIDTH)
    expected = results(server, texts)
    ids = np.array([tm.encode(texts[0]).ids, tm.encode(texts[1]).ids + [0] * 4])
    inputs = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
    asked = {"seeds": encode_all({"inferd.embedding": direction}), "wrt": ["words"]}
    reply = server.post("/gradients", {"text": texts} | asked)
    assert reply["results"] == expected
    gradient = decode(reply["gradients"]["words"])
    assert_near(
        gradient, server.gradients(inputs, {"inferd.embedding": direction}, wrt=["words"])["words"]
    )
    assert gradient[1, :4].any() and not gradient[1, 4:].any()

    reply = server.post("/graph/debug", {"text": texts})
    assert reply["results"] == expected and reply["layers"]

    session = Session(server)
    array = session.array(size=1)
    server.post(
        "/infer", {"text": texts, "session": session.id, "store": {"inferd.embedding": array[0]}}
    )
    assert_near(array.read(0), [result["embedding"] for result in expected])


def test_a_form_can_hold_texts(serve, tmp_path):
    server = serve(tm.classifier(tmp_path))
    parts = [("text", "a cat"), ("top_k", "1"), ("text", ""), ("text", "good")]
    body = "".join(
        f'--xy\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in parts
    )
    headers = {"Content-Type": "multipart/form-data; boundary=xy"}
    reply = server.post("/infer", body + "--xy--\r\n", headers)
    assert reply["results"] == results(server, ["a cat", "", "good"], top_k=1)
    assert "ends before" in refused(server.post, "/infer", body, headers).message


def test_a_model_of_strings_needs_no_tokenizer(engine, serve):
    g = Graph()
    text = g.input(np.array([["a"]], object), "review", ["n", 1])
    server = serve(engine.save(g.build(g.StringConcat(text, text, outputs="y"))))
    assert server.post("/infer", {"text": ["a", "bé"]})["outputs"]["y"]["data"] == ["aa", "bébé"]


def test_a_failed_run_names_its_item(serve, tmp_path):
    server = serve(tm.text_folder(tmp_path, tm.encoder(), {"inferd.json": {"max_length": 99}}))
    assert refused(results, server, ["a", "cat " * 40, "a"]).message.startswith("text[1]: ")


@pytest.mark.parametrize(
    "body, status, cause",
    [
        ({"text": []}, 400, "text is empty"),
        ({"text": 3}, 400, "expected a string"),
        ({"text": ["a", None]}, 400, "text[1]"),
        ({"text": [["a", "b", "c"]]}, 400, "a pair has two strings, not 3"),
        ({"text": "a", "inputs": {}}, 400, "not both"),
        ({"text": "a", "top_k": 0}, 400, "top_k"),
        ({"top_k": 1}, 400, "'top_k' needs"),
        ({"rows": [[1]]}, 400, "does not take rows"),
        ({"images": "AAAA"}, 400, "does not take images"),
        (b'{"text": "\xff' + b"a" * 999 + b'"}', 400, "decode byte 0xff"),
        ({"text": ["a"] * 65537}, 413, "65536"),
        ({"text": "a" * (2**24 + 1)}, 413, "16777216"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests(classifying, body, status, cause):
    error = refused(classifying.post, "/infer", body)
    assert error.status == status and cause in error.message


@pytest.fixture(scope="module")
def classifying(tmp_path_factory):
    with Server(tm.classifier(tmp_path_factory.mktemp("classifier"))) as server:
        yield server


def test_a_request_counts_once_and_its_items_each(serve, tmp_path):
    server = serve(f"m={tm.embedder(tmp_path)}")
    results(server, TEXTS)
    assert metric(server, "nv_inference_request_success", model="m") == 1
    assert metric(server, "nv_inference_count", model="m") == len(TEXTS)


@pytest.mark.parametrize("path, key", [("/v1/embeddings", "input"), ("/embed", "inputs")])
def test_many_short_texts_are_limited_only_by_their_number(serve, tmp_path, path, key):
    server, text = serve(tm.embedder(tmp_path)), "cat".ljust(200)
    reply = server.post(path, {key: [text] * 22000})
    assert len(reply["data"] if key == "input" else reply) == 22000
    error = refused(server.post, path, {key: ["a"] * 65537})
    assert error.status == 413
