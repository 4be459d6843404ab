"""POST /explain on texts, pictures and tensors, against numpy's central differences in float64."""

import base64
import io

import jsonschema
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from support import Graph, Server, decode, text_models
from support.pictures import picture, save_folder, saved, send
from support.serving import refused
from support.text_models import PIECES, POSITIONS, softmax

MS = "com.microsoft"
LABELS = ["bad", "so-so", "good"]
WIDTH = 16
RNG = np.random.default_rng(16)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def gradient(function, x):
    """`function` takes a batch of points like x."""
    nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return ((function(x + nudges) - function(x - nudges)) / 2e-6).reshape(x.shape)


def integrated(function, x, baseline, steps):
    """The attributions, and their sum less the function's change."""
    x, baseline = np.float64(x), np.float64(np.broadcast_to(baseline, x.shape))
    points = [baseline + (step + 0.5) / steps * (x - baseline) for step in range(steps)]
    shares = np.mean([gradient(function, point) for point in points], 0) * (x - baseline)
    return shares, shares.sum() - np.diff(function(np.stack([baseline, x])))[0]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


# Every format of table holds exactly these numbers.
CODES = RNG.integers(0, 256, (len(PIECES), WIDTH)).astype(np.uint8)
SCALES = RNG.choice(np.float32([1 / 64, 1 / 128]), (len(PIECES), 1))
TABLE = (CODES.astype(np.float32) - 128) * SCALES
PLACES, MIXING, TO_CLASSES = normal(POSITIONS + 1, WIDTH), normal(WIDTH, 8) / 4, normal(8, 3)
ONES, ZEROS = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)


def text_logits(vectors, to_classes=TO_CLASSES):
    x = vectors + PLACES[1 : vectors.shape[-2] + 1]
    x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    return np.tanh(np.tanh(x @ MIXING).mean(-2) * 3) @ to_classes


LOOKUPS = {
    "plain": lambda g, ids: g.Gather(TABLE, ids),
    "halves": lambda g, ids: g.Cast(g.Gather(TABLE.astype(np.float16), ids), to=1),
    "dequantized": lambda g, ids: g.Gather(
        g.DequantizeLinear(CODES, SCALES[:, 0], np.full(len(PIECES), 128, np.uint8), axis=0), ids
    ),
    "codes": lambda g, ids: g.Mul(
        g.DequantizeLinear(g.Gather(CODES, ids), 1.0, np.uint8(128)), g.Gather(SCALES, ids)
    ),
    "blocks": lambda g, ids: g.GatherBlockQuantized(
        CODES, ids, SCALES, bits=8, block_size=WIDTH, domain=MS
    ),
    "reshaped": lambda g, ids: g.Gather(
        TABLE, g.Reshape(g.Where(g.Less(ids, 0), g.Add(ids, len(PIECES)), ids), g.Shape(ids))
    ),
}


def text_model(folder, lookup="plain", shape=("batch", "tokens"), ending=None, files=None):
    """Its positions are counted from the ids, as RoBERTa's are."""
    g = Graph()
    ids = g.input(np.ones((1, 1), np.int64), "input_ids", shape)
    if lookup == "fused":
        operands = g.Cast(ids, to=6), None, TABLE, PLACES[1:], None, ONES, ZEROS
        x, _ = g.EmbedLayerNormalization(*operands, domain=MS, outputs=2)
    else:
        positions = g.CumSum(g.Cast(g.Not(g.Equal(ids, 0)), to=7), 1)
        x = g.Add(LOOKUPS[lookup](g, ids), g.Gather(PLACES, positions))
        x = g.LayerNormalization(x, ONES, epsilon=1e-12)
    pooled = g.ReduceMean(g.Tanh(g.MatMul(x, MIXING)), [1], keepdims=0)
    pooled = g.Tanh(g.Mul(pooled, 3.0), outputs="pooled")
    logits = g.MatMul(pooled, g.const(TO_CLASSES, "head"), outputs="inner")
    case = g.build((ending or Graph.node)(g, "Identity", logits, outputs="logits"), annotate=False)
    case.model.graph.output[0].type.tensor_type.elem_type = 1
    config = {"architectures": ["BertForSequenceClassification"]}
    text_models.text_folder(folder, case, files, id2label=dict(enumerate(LABELS)), **config)
    return f"{folder.name}={folder}"


def with_softmax(g, _, logits, outputs):
    return g.Softmax(logits, outputs=outputs)


def with_rows_mixed(g, _, logits, outputs):
    """Right for one row only."""
    return g.Mul(logits, g.Cast(g.Shape(logits, end=1), to=1), outputs=outputs)


def with_bytes(g, _, logits, outputs):
    return g.DequantizeLinear(g.QuantizeLinear(logits, 0.1, name="secret"), 0.1, outputs=outputs)


SIDE = 8
KERNEL, GATE, HEAD = normal(4, 3, 3, 3) / 3, normal(4, 4, 1, 1), normal(4, 3)


def feature_map(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (-2, -1))[..., ::2, ::2, :, :]
    y = np.tanh(np.einsum("...chwij,kcij->...khw", windows, KERNEL))
    return y * np.tanh(y.mean((-2, -1)) @ GATE[:, :, 0, 0].T)[..., None, None]


def map_logits(features):
    return np.tanh(features.mean((-2, -1)) * 4) @ HEAD


def picture_model(folder, fit="stretch", last=False, patches=False, batch="batch"):
    """Its last convolutions are of one pixel, as in a squeeze-and-excitation block."""
    g = Graph()
    if last:
        x = g.input(np.uint8([0]), "pixels", [batch, SIDE, SIDE, 3])
        if last == "turned as bytes":
            x = g.Div(g.Cast(g.Transpose(x, perm=[0, 3, 1, 2]), to=1), 255.0)
        else:
            x = g.Transpose(g.Div(g.Cast(x, to=1), 255.0), perm=[0, 3, 1, 2])
    else:
        x = g.input(np.float32([0]), "pixels", [batch, 3, "h", "w"])
    y = g.Tanh(g.Conv(x, KERNEL, strides=[3 if patches else 2] * 2), outputs="early")
    y = g.Mul(y, g.Tanh(g.Conv(g.GlobalAveragePool(y), GATE)), outputs="gated")
    if last:
        y = g.ReduceMean(g.Transpose(y, perm=[0, 2, 3, 1], outputs="turned"), [1, 2], keepdims=0)
    else:
        y = g.Flatten(g.Conv(g.GlobalAveragePool(y), np.eye(4, dtype=np.float32)[..., None, None]))
    case = g.build(g.MatMul(g.Tanh(g.Mul(y, 4.0)), HEAD, outputs="logits"))
    recipe = {"size": [SIDE, SIDE], "fit": fit, "mean": [0] * 3, "std": [1] * 3}
    return save_folder(folder, case, inferd={"labels": LABELS, "image": recipe})


def spotter(folder, fit):
    """Its map is the picture's green."""
    g = Graph()
    x = g.input(np.float32([0]), "pixels", ["batch", 3, 16, 16])
    y = g.Relu(g.Conv(x, np.float32([-1, 1, -1]).reshape(1, 3, 1, 1)))
    case = g.build(g.Flatten(g.GlobalAveragePool(y), outputs="logits"))
    recipe = {"size": [16, 16], "fit": fit, "mean": [0] * 3, "std": [1] * 3}
    return save_folder(folder, case, inferd={"image": recipe})


FIRST, SECOND, LAST = normal(4, 5), normal(2, 5), normal(5, 3)


def pair_model(folder):
    """Two float inputs and a whole number; no task."""
    g = Graph()
    a, b = g.input(normal(1, 4), "a", ["n", 4]), g.input(normal(1, 2), "b", ["n", 2])
    times = g.Cast(g.input(np.int64([[1]]), "times", ["n", 1]), to=1)
    hidden = g.Tanh(g.Add(g.MatMul(a, FIRST), g.MatMul(b, SECOND)), outputs="hidden")
    return save_folder(folder, g.build(g.Mul(g.MatMul(hidden, LAST), times, outputs="y")))


def odds_model(folder):
    """It gives [1 - p, p], as scikit-learn's networks of two classes do."""
    g = Graph()
    p = g.Sigmoid(g.MatMul(g.input(normal(1, 4), "x", ["n", 4]), FIRST[:, :1]))
    case = g.build(g.Concat(g.Sub(1.0, p), p, axis=1, outputs="probabilities"))
    return save_folder(folder, case, inferd={"labels": ["no", "yes"]})


PROMPTED = {
    "config_sentence_transformers.json": {"prompts": {"query": "quéry: "}},
    "sentence_bert_config.json": {"do_lower_case": True},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("explained")


@pytest.fixture(scope="module")
def server(root):
    with Server(
        *(text_model(root / name, name) for name in [*LOOKUPS, "fused"]),
        text_model(root / "softmax", ending=with_softmax),
        text_model(root / "mixing", ending=with_rows_mixed),
        text_model(root / "bytes", ending=with_bytes),
        text_model(root / "fixed", shape=(2, "tokens")),
        text_model(root / "prompted", files=PROMPTED),
        f"embedder={text_models.embedder(root / 'embedder')}",
        picture_model(root / "cnn"),
        picture_model(root / "last", last=True),
        picture_model(root / "early", last="turned as bytes"),
        picture_model(root / "pair", batch=2),
        picture_model(root / "patches", patches=True),
        *(spotter(root / fit, fit) for fit in ["crop", "letterbox"]),
        pair_model(root / "tensors"),
        odds_model(root / "odds"),
    ) as started:
        yield started


def explain(server, model, **fields):
    return server.post("/explain", {"model": model, **fields})["results"]


def check_words(result, text, target=None, steps=32, function=text_logits, fixed=0):
    """The first `fixed` tokens after [CLS] are a prompt's."""
    tokens = text_models.encode(text)
    is_word = ~np.array(tokens.special_tokens_mask, bool)
    is_word[1 : 1 + fixed] = False
    vectors, baseline = TABLE[tokens.ids], TABLE[np.where(is_word, 0, tokens.ids)]
    target = np.argmax(function(vectors)) if target is None else target
    shares, delta = integrated(lambda x: function(x)[..., target], vectors, baseline, steps)
    assert result["target"] == target
    assert_close([token["attribution"] for token in result["tokens"]], shares.sum(1)[is_word])
    assert result["convergence_delta"] == pytest.approx(delta, abs=1e-4)
    return tokens, is_word, vectors


@pytest.mark.parametrize("model", [*LOOKUPS, "fused", "softmax", "mixing", "fixed"])
def test_words_in_each_kind_of_export(server, model):
    text = "a very bad film"
    reply = server.post("/explain", {"model": model, "text": text, "steps": 5})
    assert (reply["model"], reply["version"], reply["method"]) == (model, "1", "integrated")
    (result,) = reply["results"]
    scores = softmax(text_logits(check_words(result, text, steps=5)[2]))
    assert result["label"] == LABELS[scores.argmax()]
    assert result["score"] == pytest.approx(scores.max(), abs=1e-5)


def test_tokens_point_into_the_texts(server):
    texts = ["Thé 😀 CAT, 𝒳 sat", ["é good", "😀 bad films"], "the cat " * 40, ""]
    results = explain(server, "plain", text=texts, steps=11)
    for text, result in zip(texts[:3], results, strict=False):
        tokens, is_word, _ = check_words(result, text, steps=11)
        spans = [(token["start"], token["end"]) for token in result["tokens"]]
        assert spans == [span for span, kept in zip(tokens.offsets, is_word, strict=True) if kept]
        for token in result["tokens"]:
            own = text if isinstance(text, str) else text[token["segment"]]
            assert token["text"] == own[token["start"] : token["end"]]
        assert [result] == explain(server, "plain", text=[text], steps=11)
    assert [result.get("truncated", False) for result in results] == [False, False, True, False]
    assert results[3]["tokens"] == []


def test_a_prompt_is_held_fixed_and_case_is_kept(server):
    (result,) = explain(server, "prompted", text="Ⱥ GOOD film", prompt_name="query", steps=3)
    check_words(result, "quéry: ⱥ good film", steps=3, fixed=2)
    assert [(token["text"], token["start"]) for token in result["tokens"]] == [
        ("Ⱥ", 0),
        ("GOOD", 2),
        ("film", 7),
    ]


def test_target_and_value(server):
    text = "good dog"
    for number, label in enumerate(LABELS):
        (result,) = explain(server, "softmax", text=text, target=label)
        check_words(result, text, number)
        assert [result] == explain(server, "softmax", text=text, target=number)
    (result,) = explain(server, "softmax", text=text, target="bad", value="logits", steps=4)
    check_words(result, text, 0, 4, lambda x: softmax(text_logits(x)))
    (inner,) = explain(server, "softmax", text=text, target=6, value="pooled", steps=200)
    pooled = server.post("/infer", {"model": "softmax", "text": text, "outputs": ["pooled"]})
    assert "label" not in inner and abs(inner["convergence_delta"]) < 1e-3
    assert inner["score"] == pytest.approx(decode(pooled["outputs"]["pooled"])[0, 6], abs=1e-5)
    (state,) = explain(server, "embedder", text=text, value="last_hidden_state", target=9)
    assert [token["text"] for token in state["tokens"]] == ["good", "dog"]


def test_a_session_and_an_adapter_are_explained_with_their_own_weights(server, serve, tmp_path):
    text, session = "good dog", server.post("/sessions")["session"]
    loss = {"cross_entropy": "logits", "labels": ["so-so"]}
    body = {"text": text, "loss": loss, "weights": ["head"], "optimizer": {"name": "sgd", "lr": 2}}
    server.post(f"/sessions/{session}/train", {"model": "plain"} | body)
    file = server.request("GET", f"/sessions/{session}/weights/plain").checked().body
    head = safetensors.numpy.load(file)["head"]
    assert np.abs(head - TO_CLASSES).max() > 0.1
    (result,) = explain(server, "plain", text=text, session=session)
    check_words(result, text, function=lambda x: text_logits(x, head))
    check_words(explain(server, "plain", text=text)[0], text)
    adapted = serve(text_model(tmp_path / "m", files={"adapters/own.safetensors": file}))
    assert explain(adapted, "m", text=text, adapter="own") == [result]


PHOTO = picture(SIDE, SIDE)
PIXELS = np.asarray(PHOTO, np.float64).transpose(2, 0, 1) / 255


def heat(server, model, **fields):
    reply = send(server, saved(PHOTO), route="/explain", model=model, **fields)
    return reply["method"], reply["results"][0], decode(reply["results"][0]["heatmap"])


def gradcam(features, head):
    weights = gradient(head, features).mean((1, 2), keepdims=True)
    return np.maximum((weights * features).sum(0), 0)


@pytest.mark.parametrize(
    ("model", "layer"),
    [("cnn", "gated"), ("last", "turned"), ("early", "turned"), ("pair", "gated")],
)
def test_heat_maps(server, model, layer):
    features = feature_map(PIXELS)
    scores = softmax(map_logits(features))
    method, result, found = heat(server, model)
    assert (method, result["layer"], result["box"]) == ("gradcam", layer, [0, 0, SIDE, SIDE])
    assert result["label"] == LABELS[scores.argmax()]
    assert result["score"] == pytest.approx(scores.max(), abs=1e-5)
    assert_close(found, gradcam(features, lambda x: map_logits(x)[..., scores.argmax()]))

    def logit(x):
        return map_logits(feature_map(x))[..., 1]

    unit = 255 if layer == "turned" else 1
    found = heat(server, model, method="saliency", target=1)[2]
    assert_close(found * unit, np.abs(gradient(logit, PIXELS)).max(0))
    _, result, found = heat(server, model, method="integrated", target=1, steps=3)
    shares, delta = integrated(logit, PIXELS, 0, 3)
    assert_close(found, shares.sum(0))
    assert result["convergence_delta"] == pytest.approx(delta, abs=1e-4)


def test_a_chosen_layer_and_a_model_of_patches(server):
    outputs = send(server, saved(PHOTO), model="cnn", outputs=["early"])["outputs"]

    def logit(y):
        gate = np.tanh(y.mean((-2, -1)) @ GATE[:, :, 0, 0].T)
        return map_logits(y * gate[..., None, None])[..., result["target"]]

    _, result, found = heat(server, "cnn", layer="early")
    assert_close(found, gradcam(np.float64(decode(outputs["early"])[0]), logit))
    assert heat(server, "patches")[0] == "saliency"
    assert "has none" in refused(heat, server, "patches", method="gradcam").message


@pytest.mark.parametrize(
    ("fit", "box"), [("crop", [320, 0, 960, 640]), ("letterbox", [0, -320, 1280, 960])]
)
def test_heat_lies_where_the_user_sees_it(server, fit, box):
    """The file is stored turned, and its one green patch is off centre."""
    upright = Image.new("RGB", (1280, 640), (100, 100, 100))
    upright.paste((0, 255, 0), (720, 80, 880, 240))
    file = saved(upright.transpose(Image.ROTATE_90), "JPEG", orientation=6)
    (result,) = server.post(f"/explain?model={fit}&overlay=true", file)["results"]
    assert result["box"] == box
    found = decode(result["heatmap"])
    centres = np.indices(found.shape)[::-1] + 0.5
    centre = (centres * found).sum((1, 2)) / found.sum() / 16
    assert box[:2] + centre * np.subtract(box[2:], box[:2]) == pytest.approx([800, 160], abs=4)
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(result["png"]))), int)
    assert shown.shape == (320, 640, 3)
    coloured = np.argwhere(shown[..., 0] > shown[..., 2] + 100)
    assert coloured.mean(0) == pytest.approx([80, 400], abs=3)
    assert (shown[300, 300, 0], shown[300, 20, 0]) == (100, 40 if fit == "crop" else 100)


def test_uploads(server):
    file, want = saved(PHOTO), heat(server, "cnn", method="integrated", target="good", steps=2)[1]
    query = "/explain?model=cnn&method=integrated&steps=2"
    assert server.post(f"{query}&target=good", file)["results"] == [want]
    part = b'--x\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    form = 2 * (part % (b"image", b'; filename="a.png"', file)) + part % (b"target", b"", b"2")
    reply = server.post(query, form + b"--x--", {"Content-Type": "multipart/form-data; boundary=x"})
    assert reply["results"] == [want, want]
    assert "steps" in refused(server.post, "/infer?model=cnn&steps=2", file).message


@pytest.mark.parametrize("steps", [1, 23, 32])
def test_tensors(server, steps):
    inputs = {"a": normal(3, 4), "b": normal(3, 2), "times": [[1], [2], [-1]]}
    background = normal(5, 4)
    (result,) = explain(server, "tensors", inputs=inputs, background={"a": background}, steps=steps)

    def outputs(x):
        return np.tanh(x @ np.vstack([FIRST, SECOND])) @ LAST * np.array(inputs["times"])

    x = np.hstack([inputs["a"], inputs["b"]])
    best = outputs(x).argmax(1)
    shares, delta = integrated(
        lambda x: outputs(x)[:, range(3), best].sum(1), x, [*background.mean(0), 0, 0], steps
    )
    assert result["targets"] == best.tolist()
    assert list(result["attributions"]) == ["a", "b"]
    assert_close(np.hstack([decode(one) for one in result["attributions"].values()]), shares)
    assert result["convergence_delta"] == pytest.approx(delta, abs=1e-4)


@pytest.mark.parametrize(("label", "sign"), [("no", -1), ("yes", 1)])
def test_two_classes_that_share_one_logit(server, label, sign):
    x = normal(1, 4)
    (result,) = explain(server, "odds", inputs={"x": x}, target=label)
    assert result["label"] == label
    assert result["score"] == pytest.approx(1 / (1 + np.exp(-sign * x[0] @ FIRST[:, 0])), abs=1e-6)
    assert_close(decode(result["attributions"]["x"]), sign * x * FIRST[:, 0])


IMAGE = {"model": "cnn", "images": base64.b64encode(saved(PHOTO)).decode()}
TEXT = {"model": "plain", "text": "a cat"}
TENSOR = {"model": "odds", "inputs": {"x": [[1, 2, 3, 4]]}}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"model": "plain"}, "nothing to explain"),
        (TEXT | {"text": []}, "text is empty"),
        (TEXT | {"method": "lime"}, "method is 'lime'"),
        (TEXT | {"method": "gradcam"}, "only 'integrated' explains text"),
        (TEXT | {"steps": 0}, "steps is 0"),
        (TEXT | {"steps": 1 << 40}, "expected 1 to 65536"),
        (TEXT | {"target": "god"}, "no label 'god'.*good"),
        (TEXT | {"target": 3}, "only 3 classes"),
        (TEXT | {"target": -1}, "count from 0"),
        (TEXT | {"target": 0.5}, "a label or a class number"),
        (TEXT | {"target": "good", "value": "pooled"}, "does not score the classes"),
        (TEXT | {"value": "logit"}, "logits"),
        (TEXT | {"value": "input_ids"}, "only floats"),
        (TEXT | {"overlay": True}, "needs 'images'"),
        (TEXT | {"background": [1]}, "background: it goes with"),
        (TEXT | {"text": "cat " * 40, "truncate": False}, "42 tokens"),
        (TEXT | {"model": "embedder"}, "task is embedding.*last_hidden_state"),
        (TEXT | {"model": "bytes"}, "needs the model's gradient.*secret.*float original"),
        ({"model": "plain", "inputs": {"input_ids": [[1]]}}, "send 'text'"),
        (IMAGE | {"method": "shap"}, "images take"),
        (IMAGE | {"steps": 4}, "'steps' needs"),
        (IMAGE | {"layer": "logits"}, r"shape is \[1, 3\]"),
        (IMAGE | {"layer": "pixels"}, "inside the model"),
        (IMAGE | {"layer": "gated", "value": "early"}, "does not depend"),
        (IMAGE | {"images": [IMAGE["images"], "AAAA"]}, r"images\[1\]"),
        (TENSOR | {"inputs": {"x": [[1, 2]]}}, r"has shape \[1, 2\]"),
        (TENSOR | {"inputs": {"x": {"shape": [0, 4], "data": []}}}, "is empty"),
        (TENSOR | {"background": {"x": [[1, 2]]}}, "rows like the input's"),
        (TENSOR | {"background": [[1, 2, 3, 4]]}, "background.*object"),
    ],
)
def test_refusals(server, body, words):
    with pytest.raises(Exception, match=f"^400 .*{words}"):
        server.post("/explain", body)


def test_a_deadline_ends_a_long_integration(server):
    body = TEXT | {"text": ["the cat " * 15] * 500, "steps": 65536, "timeout_ms": 30}
    assert refused(server.post, "/explain", body).status == 504


def test_openapi_is_true_to_it(server):
    operation = server.get("/openapi.json")["paths"]["/explain"]["post"]
    for body in (TEXT, IMAGE, TENSOR):
        jsonschema.validate(
            server.post("/explain", body),
            operation["responses"]["200"]["content"]["application/json"]["schema"]
            | {"additionalProperties": False},
        )


def test_features_that_are_switched_off(server, serve, root):
    models = [f"{name}={root / name}" for name in ["softmax", "bytes", "cnn"]]
    assert refused(serve(models[0], "--disable", "gradients").post, "/explain", TEXT).status == 403
    closed = serve(*models, "--disable", "graph")
    assert explain(closed, "softmax", text="a cat") == explain(server, "softmax", text="a cat")
    assert heat(closed, "cnn")[1] | {"layer": "gated"} == heat(server, "cnn")[1]
    assert "layer" not in heat(closed, "cnn")[1]
    assert explain(closed, "softmax", text="a cat", value="logits")
    for name in ["inner", "pooled", "pooler", "inferd.explained"]:
        error = refused(explain, closed, "softmax", text="a cat", value=name)
        assert error.status == 403 and "pooled" not in error.message.replace(f"'{name}'", "", 1)
    assert refused(heat, closed, "cnn", layer="gated").status == 403
    error = refused(explain, closed, "bytes", text="a cat")
    assert error.code == "no_gradient" and "secret" not in error.message
