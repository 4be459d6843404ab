"""The inputs `text` and `image` on /v2, through tritonclient."""

import base64

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from support import Graph, Server, text_models
from support.served_tasks import (
    COLOURS,
    TEXTS,
    assert_close,
    colour_classifier,
    colour_scores,
    embeddings,
    logits,
    picture,
    text_folders,
)
from support.serving import add_model
from support.text_models import expected_output, softmax


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    made = text_folders(root)
    made.tagger = text_models.tagger(root / "tagger")
    return made


@pytest.fixture(scope="module")
def server(folders):
    with Server(*vars(folders).values(), "--disable", "graph") as started:
        yield started


def infer(server, model, name, items, outputs=None, binary=True):
    items = np.array(items, object)
    tensor = triton.InferInput(name, list(items.shape), "BYTES")
    tensor.set_data_from_numpy(items, binary)
    with triton.InferenceServerClient(f"{server.host}:{server.port}") as client:
        result = client.infer(model, [tensor], outputs=outputs)
    return {out["name"]: result.as_numpy(out["name"]) for out in result.get_response()["outputs"]}


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_texts(server, folders, binary, shape):
    texts = np.reshape(TEXTS, shape)
    ((name, vectors),) = infer(server, "embedder", "text", texts, binary=binary).items()
    assert (name, vectors.dtype) == ("embedding", np.float32)
    assert_close(vectors, embeddings(folders.embedder, TEXTS))
    scores = infer(server, "moods", "text", texts, binary=binary)["scores"]
    assert_close(scores, softmax(logits(folders.moods, TEXTS)))


def test_the_models_own_outputs_beside_the_best_classes(server, folders):
    wanted = [
        triton.InferRequestedOutput("scores", class_count=2),
        triton.InferRequestedOutput("logits", binary_data=False),
    ]
    outputs = infer(server, "moods", "text", TEXTS, wanted)
    raw = logits(folders.moods, TEXTS)
    assert list(outputs) == ["scores", "logits"]
    assert_close(outputs["logits"], raw)
    for row, scores in zip(outputs["scores"], softmax(raw), strict=True):
        values, places, labels = zip(*(entry.decode().split(":") for entry in row))
        best = np.argsort(-scores)[:2]
        assert list(zip(map(int, places), labels)) == [
            (i, ("bad", "so-so", "good")[i]) for i in best
        ]
        assert_close(list(map(float, values)), scores[best])


def test_other_tasks_give_the_models_own_outputs(server, folders):
    outputs = infer(server, "tagger", "text", TEXTS[:1])
    assert_close(outputs["logits"], [expected_output(folders.tagger, TEXTS[0])])


def test_metadata_lists_only_what_goes_together(server):
    metadata = server.get("/v2/models/moods")
    names = [port["name"] for port in metadata["inputs"] + metadata["outputs"]]
    assert names == ["input_ids", "attention_mask", "token_type_ids", "logits"]
    ids = np.ones((1, 3), np.int64)
    assert list(server.infer_v2("moods", dict.fromkeys(names[:3], ids))) == ["logits"]


def test_images(serve, tmp_path):
    server = serve(f"colours={colour_classifier(tmp_path)}")
    colours = [(255, 0, 0), (10, 20, 200)]
    files = [picture(colour) for colour in colours]
    expected = [colour_scores(colour) for colour in colours]
    assert_close(infer(server, "colours", "image", files)["scores"], expected)
    encoded = [base64.b64encode(file) for file in files]
    assert_close(infer(server, "colours", "image", encoded, binary=False)["scores"], expected)
    best = [triton.InferRequestedOutput("scores", class_count=1)]
    rows = infer(server, "colours", "image", files, best)["scores"]
    assert [row[0].decode().split(":")[2] for row in rows] == [COLOURS[0], COLOURS[2]]
    with pytest.raises(InferenceServerException, match=r"images\[1\]"):
        infer(server, "colours", "image", [files[0], files[1][:30]])
    with pytest.raises(InferenceServerException, match="base64"):
        infer(server, "colours", "image", ["cat.jpg"], binary=False)


def test_a_models_own_input_of_that_name_wins(serve, tmp_path):
    g = Graph()
    text = g.input(np.array([["a", "b"]], object), "text", ("rows", 2))
    server = serve(g.build(g.Identity(text, outputs="same")).save(tmp_path / "echo.onnx"))
    assert infer(server, "echo", "text", [["a", "b"]])["same"].tolist() == [[b"a", b"b"]]


def test_max_batch_size_holds(serve, tmp_path):
    add_model(tmp_path, "m", text_models.encoder(), "max_batch_size: 2 dynamic_batching {}")
    (tmp_path / "m" / "tokenizer.json").write_text(text_models.tokenizer().to_str())
    server = serve(tmp_path)
    assert infer(server, "m", "text", [["a"], ["the cat"]])["embedding"].shape == (2, 8)
    with pytest.raises(InferenceServerException, match="max_batch_size is 2"):
        infer(server, "m", "text", [["a"]] * 3)


TEXT = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}
IDS = {"name": "input_ids", "datatype": "INT64", "shape": [1, 1], "data": [5]}


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([TEXT, IDS], "must come alone"),
        ([IDS, TEXT], "must come alone"),
        ([TEXT, TEXT], "must come alone"),
        ([TEXT | {"shape": [1, 2], "data": ["a", "b"]}], "expected [N] or [N, 1]"),
        ([TEXT | {"shape": [0], "data": []}], "N from 1"),
        ([IDS | {"name": "text"}], "expected BYTES"),
        ([TEXT | {"name": "image"}], "does not take images"),
    ],
)
def test_bad_requests(server, inputs, words):
    reply = server.request("POST", "/v2/models/moods/infer", {"inputs": inputs})
    assert reply.status == 400
    assert words in reply.json()["error"]


def test_bytes_that_are_no_text(server):
    with pytest.raises(InferenceServerException, match=r"text\[1\] is not UTF-8"):
        infer(server, "moods", "text", [b"a", b"\xff"])
