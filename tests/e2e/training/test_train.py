"""POST /sessions/S/train, against training in NumPy."""

import base64
from types import SimpleNamespace

import numpy as np
import pytest

from support import Graph, Server, models, randn, text_models
from support.learning import ADAMW, SGD, Learner, Network, assert_weights, cross_entropy
from support.served_tasks import picture
from support.serving import metric, refused
from support.sessions import Cell, Session, raises_status, record_stream, seeds_for
from support.tensors import decode_all
from support.weight_formats import PRODUCTS

TEXTS = ["the cat sat on the mat", "a good film", "ada lives in paris!", "a bad film", "good"]
LORA = {"match": ["first", "head.*"], "rank": 2, "alpha": 4}
WIDE = 256


def branching(net):
    """The network in one branch of an If, with a bias that it captures."""
    g = Graph()
    x, bias = g.input(randn(1, 4), "x", ["n", 4]), g.const(net.weights["head.b"], "head.b")
    taken, other = Graph(parent=g), Graph(parent=g)
    for name in ("body.w", "body.b", "head.w"):
        taken.const(net.weights[name], name)
    hidden = taken.Tanh(taken.Add(taken.MatMul(x, "body.w", name="first"), "body.b"))
    twice = [branch.const(np.float32([0]), "twice") for branch in (taken, other)]
    logits = taken.Add(taken.Gemm(hidden, "head.w", bias, transB=1), twice[0])
    zeros = other.Add(other.MatMul(x, np.zeros((4, 3), "f")), twice[1])
    chosen = g.Less(g.ReduceMax(x, keepdims=0), 100.0)
    branches = {"then_branch": taken.graph(logits), "else_branch": other.graph(zeros)}
    return g.build(g.If(chosen, **branches, outputs="logits"))


def twins():
    """As PyTorch exports a fresh BatchNorm: its statistics are Identities of its parameters."""
    g = Graph()
    scale, bias = g.const(np.ones(3, "f"), "scale"), g.const(np.zeros(3, "f"), "bias")
    statistics = g.Identity(bias, outputs="mean"), g.Identity(scale, outputs="variance")
    y = g.BatchNormalization(g.input(randn(2, 3), "x", ["n", 3]), scale, bias, *statistics)
    lone = g.Mul(g.Constant(value=np.float32([1])), g.const(np.float32(1)))
    return g.build(g.Mul(g.Add(y, g.Identity(bias, outputs="shift")), lone, outputs="y"))


def costly_start():
    """Two weights: one after work that depends only on the input, and one after noise."""
    g = Graph()
    x = g.input(np.zeros((1, 1), np.float32), "x", ["n", 1])
    noisy = g.Add(x, g.RandomUniformLike(x, seed=1.0))
    g.Mul(noisy, g.const(np.float32([1]), "noisy.w"), outputs="noisy")
    frozen = g.Sin(g.Exp(g.Neg(x)), outputs="frozen")
    return g.build(g.Mul(frozen, g.const(np.float32([1]), "w"), outputs="y"), "noisy")


def painter(folder):
    g = Graph()
    pixels = g.input(np.zeros((1, 3, 4, 4), np.float32), "pixels", ("batch", 3, 4, 4))
    features = g.Relu(g.Conv(pixels, g.const(randn(4, 3, 3, 3) / 3, "conv.w"), pads=[1] * 4))
    pooled = g.Flatten(g.GlobalAveragePool(features))
    logits = g.MatMul(pooled, g.const(randn(4, 2), "head.w"), outputs="logits")
    g.build(logits).save(folder / "model.onnx")
    image = {"size": [4, 4], "fit": "stretch", "mean": [0, 0, 0], "std": [1, 1, 1]}
    return text_models.write_files(
        folder, {"inferd.json": {"labels": ["warm", "cold"], "image": image}}
    )


def narrow_products():
    g = Graph()
    x = g.input(randn(1, WIDE), "x", ["n", WIDE])
    matrices, outputs = {}, []
    for number, (name, make) in enumerate(PRODUCTS.items()):
        start = g.Mul(x, g.const(np.ones(WIDE, "f"), f"gain{number}"))
        product, matrices[name] = make(g, start, WIDE, 48)
        g.nodes[-1].name = name
        outputs.append(g.Identity(product, outputs=f"y{number}"))
    return g.build(*outputs, annotate=False), matrices


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    models.reseed(16)
    root, net, cell = tmp_path_factory.mktemp("training"), Network(), Cell()
    narrow, matrices = narrow_products()
    cases = {"model": net.case(), "half": net.case(np.float16), "pairs": net.case(batch=2)}
    cases |= {"branching": branching(net), "twins": twins(), "costly": costly_start()}
    cases |= {"cell": cell.step(), "narrow": narrow}
    files = [case.save(root / name / f"{name}.onnx") for name, case in cases.items()]
    folders = {"moods": text_models.classifier(root / "moods"), "paint": painter(root / "paint")}
    folders["tags"] = text_models.tagger(root / "tags")
    with Server(*files, *(f"{name}={folder}" for name, folder in folders.items())) as server:
        yield SimpleNamespace(server=server, net=net, cell=cell, matrices=matrices)


@pytest.fixture
def session(lab):
    return Session(lab.server)


def lesson(x, labels, **body):
    loss = {"cross_entropy": "logits", "labels": labels}
    return {"model": "model", "inputs": {"x": x}, "loss": loss} | body


@pytest.mark.parametrize("optimizer", [SGD, ADAMW, {"name": "sgd", "lr": 1, "clip_norm": 0.1}])
@pytest.mark.parametrize("model", ["model", "branching"])
def test_all_weights_follow_the_formulas(lab, session, optimizer, model):
    x, labels = randn(6, 4), [0, 2, -100, 1, 1, 0]
    body = lesson(
        x, labels, model=model, weights=["first", "body.b", "head.*"], optimizer=optimizer
    )
    first, second = session.train(**body, steps=5), session.train(**body, steps=3)
    learner = Learner(lab.net.weights, optimizer)
    for _ in range(8):
        learner.step(lambda own: cross_entropy(lab.net.logits(x, own), labels))
    assert (first["step"], second["step"], second["parameters"]) == (5, 8, 43)
    np.testing.assert_allclose(first["losses"] + second["losses"], learner.losses, atol=1e-5)
    assert_weights(session.weights(model), learner.weights)
    own = session.infer({"x": x}, model=model)["logits"]
    np.testing.assert_allclose(own, lab.net.logits(x, learner.weights), atol=1e-4)
    base = lab.server.infer({"x": x}, model=model)["logits"]
    np.testing.assert_allclose(base, lab.net.logits(x), atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_any_batches_of_any_weights(lab, session, seed):
    rng = np.random.default_rng(seed)
    model = ["model", "branching", "pairs"][seed % 3]
    count, size = rng.integers(1, 7), rng.integers(1, 5) * (2 if model == "pairs" else 1)
    x, targets = randn(count, 4), randn(count, 3)
    chosen = {"weights": rng.choice(list(lab.net.weights), 2).tolist()} if seed % 4 else {}
    chosen |= {"lora": LORA | {"seed": seed}} if seed % 4 in (0, 1) else {}
    session.train(model=model, steps=0, **chosen)
    learner = Learner(session.weights(model), SGD)
    body = {"model": model, "inputs": {"x": x}, "loss": {"mse": "logits", "targets": targets}}
    reply = session.train(**body, optimizer=SGD, steps=5, batch_size=int(size))
    for step in range(5):
        at = np.arange(step * size, (step + 1) * size) % count
        learner.step(lambda own, at=at: np.mean((lab.net.logits(x[at], own) - targets[at]) ** 2))
    np.testing.assert_allclose(reply["losses"], learner.losses, rtol=1e-4)
    assert_weights(session.weights(model), learner.weights, 1e-4)


def test_low_rank_terms_start_as_the_base(lab, session):
    x = randn(3, 4)
    session.train(model="model", lora=LORA, steps=0)
    own = session.weights()
    shapes = {"body.w.lora_A": (4, 2), "body.w.lora_B": (2, 5)}
    shapes |= {"head.w.lora_A": (2, 5), "head.w.lora_B": (3, 2)}
    assert {name: value.shape for name, value in own.items()} == shapes
    assert not own["body.w.lora_B"].any() and 0 < abs(own["body.w.lora_A"]).max() <= 4**-0.5
    got = session.infer({"x": x}, model="model")["logits"]
    np.testing.assert_array_equal(got, lab.server.infer({"x": x}, model="model")["logits"])
    for seed, is_same in ((0, True), (1, False)):
        other = Session(lab.server)
        other.train(model="model", lora=LORA | {"seed": seed}, steps=0)
        assert (other.download() == session.download()) == is_same


@pytest.mark.parametrize("number", range(len(PRODUCTS)), ids=list(PRODUCTS))
def test_narrow_weights_carry_low_rank_terms(lab, session, number):
    name, output, gain = list(PRODUCTS)[number], f"y{number}", f"gain{number}"
    x, targets, matrix = randn(3, WIDE), randn(3, 48), np.float64(lab.matrices[name])
    session.train(model="narrow", weights=gain, lora={"match": name, "rank": 3}, steps=0)
    start = session.weights("narrow")
    a, b = (next(key for key in start if key.endswith(end)) for end in ("_A", "_B"))
    turn = np.transpose if name == "MatMulBnb4" else np.asarray
    learner = Learner(start, {"name": "sgd", "lr": 0.02})
    for _ in range(3):
        down, up = turn(learner.weights[a]), turn(learner.weights[b])
        whole, scaled = matrix + 16 / 3 * down @ up, x * learner.weights[gain]
        dy = 2 * (scaled @ whole - targets) / targets.size
        dw = 16 / 3 * scaled.T @ dy
        learner.update({a: turn(dw @ up.T), b: turn(down.T @ dw), gain: (dy @ whole.T * x).sum(0)})
    loss = {"mse": output, "targets": targets}
    session.train(model="narrow", inputs={"x": x}, loss=loss, optimizer=learner.options, steps=3)
    assert_weights(session.weights("narrow"), learner.weights)
    assert abs(learner.weights[a] - start[a]).max() > 1e-3


def test_a_float16_model_keeps_updates_that_float16_would_lose(lab, session):
    x, labels = randn(4, 4).astype(np.float16), [0, 1, 2, 0]
    optimizer = {"name": "sgd", "lr": 1e-4}
    session.train(**lesson(x, labels, model="half", weights="*", optimizer=optimizer, steps=4))
    learner = Learner({n: w.astype(np.float16) for n, w in lab.net.weights.items()}, optimizer)
    for _ in range(4):
        learner.step(lambda own: cross_entropy(lab.net.logits(np.float64(x), own), labels))
    assert_weights(session.weights("half"), learner.weights, 3e-7)


def test_a_glob_takes_parameters_and_leaves_their_twins(lab, session):
    x = randn(4, 3)
    body = {"model": "twins", "inputs": {"x": x}, "loss": {"value": "y"}, "optimizer": SGD}
    session.train(**body, weights=["*"], steps=3)
    own = session.weights("twins")
    assert sorted(own) == ["bias", "scale", "shift"]
    want = x / np.sqrt(1 + 1e-5) * own["scale"] + own["bias"] + own["shift"]
    np.testing.assert_allclose(session.infer({"x": x}, model="twins")["y"], want, atol=1e-6)


@pytest.mark.parametrize("wrt", [["*"], ["scale", "bias"]])
def test_backward_leaves_twins_as_train_does(lab, session, wrt):
    x, y, taught = {"x": randn(4, 3)}, session.array("y", 1), Session(lab.server)
    session.infer(x, model="twins", store={"y": y[0]}, record=True)
    seeds = seeds_for(y, [np.full((4, 3), 1 / 12, "f")])
    session.backward(seeds=seeds, wrt={"twins": wrt}, optimizer=SGD)
    taught.train(model="twins", inputs=x, loss={"value": "y"}, weights=wrt, optimizer=SGD)
    np.testing.assert_allclose(session.weights("twins")["bias"], -SGD["lr"] / 3, rtol=1e-5)
    assert_weights(session.weights("twins"), taught.weights("twins"))


def runs_of(server, model, act):
    def runs():
        return sum(
            metric(server, f"inferd_plan_cache_{kind}_total", model=model)
            for kind in ("hits", "misses")
        )

    before = runs()
    act()
    return runs() - before


def test_what_is_frozen_runs_once_for_each_item(lab, session):
    body = {"model": "costly", "inputs": {"x": randn(5, 1)}, "weights": "w", "steps": 30}

    def train():
        session.train(**body, loss={"value": "y"}, batch_size=2)

    assert runs_of(lab.server, "costly", train) == 30 + 3


def test_what_is_random_is_drawn_in_each_step(session):
    body = {"model": "costly", "inputs": {"x": randn(5, 1)}, "weights": "noisy.w", "steps": 4}
    reply = session.train(**body, loss={"value": "noisy"}, optimizer={"name": "sgd", "lr": 0})
    assert len(set(reply["losses"])) == 4


def follow_gradients(server, session, model, items, labels, optimizer, batches):
    """Trains through /gradients, which runs each batch whole and padded."""
    learner = Learner(session.weights(model), optimizer)
    for batch in batches:
        ((key, values),) = items.items()
        loss = {"cross_entropy": "logits", "labels": [labels[i] for i in batch]}
        inputs = {name: np.float32(value) for name, value in learner.weights.items()}
        body = {"model": model, key: [values[i] for i in batch]}
        tensors = server.post("/infer", body | {"outputs": INPUTS[model]})
        body = {"model": model, "inputs": inputs | tensors["outputs"], "loss": loss}
        reply = server.post("/gradients", body | {"wrt": list(inputs)})
        learner.losses.append(reply["loss"])
        learner.update(decode_all(reply["gradients"]))
    return learner


TOKENS = ["input_ids", "attention_mask", "token_type_ids"]
INPUTS = {"moods": TOKENS, "tags": TOKENS, "paint": ["pixels"]}
COLOURS = [(250, 9, 0), (0, 30, 240), (200, 120, 0), (10, 200, 250), (255, 60, 60)]
TAGS = [[-100, *["B-PER"] * (len(text_models.encode(t).ids) - 2), 0] for t in TEXTS]
ITEMS = {
    "moods": ({"text": TEXTS}, ["so-so", "good", 1, "bad", "good"]),
    "tags": ({"text": TEXTS}, TAGS),
    "paint": (
        {"images": [base64.b64encode(picture(colour)).decode() for colour in COLOURS]},
        ["warm", "cold", "warm", "cold", "warm"],
    ),
}


@pytest.mark.parametrize("only_head", [True, False])
@pytest.mark.parametrize("model", ITEMS)
def test_items_train_as_their_padded_batches_do(lab, session, model, only_head):
    items, labels = ITEMS[model]
    nodes = lab.server.get("/graph/nodes", model=model, limit=1000)["nodes"]
    head = [node["name"] for node in nodes if node["kind"] == "Constant" and node["name"]][-1]
    session.train(model=model, weights=head if only_head else "*", steps=0)
    batches = [[0, 1, 2, 3], [4, 0, 1, 2], [3, 4, 0, 1]]
    learner = follow_gradients(lab.server, session, model, items, labels, SGD, batches)
    loss = {"cross_entropy": "logits", "labels": labels}
    reply = session.train(model=model, **items, loss=loss, optimizer=SGD, steps=3, batch_size=4)
    np.testing.assert_allclose(reply["losses"], learner.losses, rtol=1e-4)
    assert_weights(session.weights(model), learner.weights, 1e-4)


def test_rows_and_their_results(lab, session):
    rows = randn(3, 4).tolist()
    loss = {"cross_entropy": "logits", "labels": ["2", 0, 1]}
    session.train(model="model", rows=rows, loss=loss, weights="*", optimizer=ADAMW, steps=60)
    results = lab.server.post("/infer", {"model": "model", "rows": rows, "session": session.id})
    assert [result["labels"][0]["label"] for result in results["results"]] == ["2", "0", "1"]


X = np.ones((2, 4), np.float32)
REFUSALS = [
    ({"weights": ["head.x"]}, 400, "matches no float weight; did you mean 'head.b'"),
    ({"weights": ["hidden"]}, 400, "matches no float weight"),
    ({"weights": []}, 400, "weights is empty"),
    ({"weights": ["head.w"]}, 409, "trains other weights"),
    ({"lora": LORA}, 409, "trains other weights"),
    ({"lora": {"match": "irs"}}, 400, "needs * around it"),
    ({"lora": {"match": "*", "rank": 0}}, 400, "the rank is 0"),
    ({"optimizer": ADAMW}, 409, "have the state of sgd"),
    ({"optimizer": {"name": "adam"}}, 400, "expected 'sgd' or 'adamw'"),
    ({"optimizer": {"name": "sgd", "betas": [0, 0]}}, 400, "betas"),
    ({"optimizer": {"name": "sgd", "lr": -1}}, 400, "lr is -1"),
    ({"optimizer": {"name": "sgd", "lr": 1e29, "weight_decay": 1e29}}, 400, "no longer be finite"),
    ({"optimizer": SGD | {"lr": 1e9, "weight_decay": 9}, "steps": 50}, 400, "nothing has changed"),
    ({"inputs": {"x": X * np.nan}}, 400, "the loss is NaN at step 0"),
    ({"inputs": {"x": X[:, :3]}}, 400, "input 'x' has shape [2, 3]"),
    ({"inputs": {}}, 400, "nothing to train on"),
    ({"inputs": {"x": {"array": "a", "index": 0}}}, 400, "record the calls"),
    ({"loss": None}, 400, "'loss' is missing"),
    ({"loss": {"cross_entropy": "logits"}}, 400, "'labels' is missing"),
    ({"loss": {"hinge": "logits"}}, 400, "hinge"),
    ({"loss": {"value": "hidden"}}, 400, "depends on none of the trained weights"),
    ({"loss": {"mse": "logits", "targets": [1, 2]}}, 400, "need the shape [2, 3], not [2]"),
    *(
        ({"loss": {"cross_entropy": "logits", "labels": labels}} | more, 400, message)
        for labels, more, message in [
            ([0, 3], {}, "a label is 3, but 'logits' has the classes 0 to 2"),
            ([[0] * 9, 0], {}, "an item has 1, and another 9"),
            ([0, -1], {}, "a label is -1"),
            ([0, "cat"], {}, "the model has no labels"),
            ([0, 1, 2], {}, "need the shape [2], not [3]"),
            ([0, 1, 2], {"batch_size": 1}, "2 items, but 3 labels"),
            ([0, -100], {"batch_size": 1, "steps": 2}, "all its labels are -100"),
        ]
    ),
    ({"steps": 10**7}, 400, "steps is 10000000"),
    ({"batch_size": 0}, 400, "batch_size is 0"),
    ({"steps": 10**6, "timeout_ms": 30}, 504, ""),
    ({"version": "2"}, 409, "are for version 1"),
    ({"adapter": "none"}, 404, "no adapter 'none'"),
]


def test_a_request_that_fails_changes_nothing(lab, session):
    good, twin = lesson(X, [0, 1], optimizer=SGD), Session(lab.server)
    for each in (session, twin):
        each.train(**good, weights="head.*")
    for change, status, message in REFUSALS:
        error = refused(session.train, **good | change)
        assert (error.status, message in error.message) == (status, True), (change, error)
    assert session.info() | {"session": ""} == twin.info() | {"session": ""}
    assert session.train(**good | {"optimizer": None}) == twin.train(**good)
    assert session.download() == twin.download()


def test_refusals_that_depend_on_the_model(session):
    with raises_status(400, match="say which to train"):
        session.train(**lesson(X, [0, 1]))
    with raises_status(400, match="fixed at 2, so batch_size must be a multiple"):
        session.train(**lesson(X, [0, 1], model="pairs", weights="*", batch_size=1))
    with raises_status(400, match="several weights, in different subgraphs"):
        session.train(model="branching", weights="*", steps=0)
    for labels, cause in (([[0] * 5, [0] * 4], "too few"), ([[0] * 6, [0] * 5], "too many")):
        loss = {"cross_entropy": "logits", "labels": labels}
        with raises_status(400, "bad_targets", f"{cause} labels: 'logits' has 5 rows for it$"):
            session.train(model="tags", text=["a bad film"] * 2, weights="*", loss=loss)
    assert "weights" not in session.info()


def stream_loss(weights, xs, h, dy):
    total = 0
    for x, seed in zip(xs, dy):
        h = np.tanh(x @ weights["w"] + h @ weights["r"] + weights["b"])
        total += np.sum(h @ weights["v"] * seed)
    return total


def forget_stream(session, *arrays):
    for path in ("tape", "sources/gradients", *(f"arrays/{a.handle}" for a in arrays)):
        session.server.delete(f"{session.path}/{path}")


@pytest.mark.parametrize("optimizer", [SGD, ADAMW])
def test_a_cell_learns_from_its_stream(lab, session, optimizer):
    base = lab.cell.weights
    learner = Learner({name: base[name] for name in "rb"}, optimizer)
    for step in range(3):
        xs, h0, dy = randn(4, 1, 6), randn(1, 6), randn(4, 1, 2)
        arrays = record_stream(session, xs, h0, model="cell")
        wrt = {"cell": [] if step == 2 else ["r", "[b]"]}
        reply = session.backward(seeds=seeds_for(arrays[2], dy), wrt=wrt, optimizer=optimizer)
        assert (reply["gradients"], reply["steps"]) == ({}, {"cell": step + 1})
        assert arrays[0].at("gradients").read(0).any()
        learner.step(lambda own, given=(xs, h0, dy): stream_loss(base | own, *given))
        forget_stream(session, *arrays)
    assert_weights(session.weights("cell"), learner.weights, 1e-4)


def test_a_recorded_call_keeps_its_weights(lab, session):
    session.train(model="cell", weights="b", lora={"match": "r", "rank": 2}, steps=0)
    xs, h0, dy = randn(3, 1, 6), randn(1, 6), randn(3, 1, 2)
    _, _, y = record_stream(session, xs, h0, model="cell")
    body = {"seeds": seeds_for(y, dy), "wrt": {"cell": ["b", "r.lora_B"]}}
    before = session.backward(**body)["gradients"]["cell"]
    with raises_status(409, match="trains other weights"):
        session.backward(**body | {"wrt": {"cell": ["b"]}}, optimizer=SGD)
    session.backward(**body | {"wrt": {"cell": ["b", "*.lora_?"]}}, optimizer=SGD)
    assert_weights({"B": session.weights("cell")["r.lora_B"]}, {"B": -0.1 * before["r.lora_B"]})
    lab.server.delete(f"{session.path}/weights/cell")
    assert before["r.lora_B"].any()
    assert_weights(session.backward(**body)["gradients"]["cell"], before, 0)


def test_only_the_wanted_arrays_get_gradients(lab, session):
    xs, h0, dy = randn(3, 1, 6), randn(1, 6), randn(3, 1, 2)
    x, _, y = record_stream(session, xs, h0, model="cell")
    body = {"seeds": seeds_for(y, dy), "wrt": {"cell": ["r"]}}
    everything = session.backward(**body, source="all")["gradients"]["cell"]
    for source, arrays in (("some", ["x"]), ("none", [])):
        got = session.backward(**body, source=source, arrays=arrays)["gradients"]["cell"]
        assert_weights(got, everything, 1e-6)
        made = {a["handle"] for a in session.info()["arrays"] if a["handle"].endswith(source)}
        assert made == {f"{name}@{source}" for name in ("y", *arrays)}
    np.testing.assert_allclose(x.at("some").gather(range(3)), x.at("all").gather(range(3)), 1e-5)

    def go_nowhere():
        session.backward(seeds=body["seeds"], arrays=[])

    assert runs_of(lab.server, "cell", go_nowhere) == 0
    with raises_status(404, match="nothing"):
        session.backward(arrays=["nothing"])
    with raises_status(400, match="needs 'wrt'"):
        session.backward(optimizer=SGD)
    with raises_status(400, match="no call on the tape"):
        session.backward(optimizer=SGD, wrt={"model": ["*"]})


def test_gradients_of_a_loss_with_the_sessions_weights(lab, session):
    x, labels = randn(3, 4), [2, 0, 1]
    for model in ("model", "branching"):
        body = lesson(x, labels, model=model)
        session.train(**body, weights="head.b", lora=LORA, optimizer=SGD, steps=2)
        own = session.weights(model) | {"body.b": lab.net.weights["body.b"]}
        reply = lab.server.post("/gradients", body | {"session": session.id, "wrt": list(own)})
        learner = Learner(own, {"name": "sgd", "lr": 1})
        learner.step(lambda weights: cross_entropy(lab.net.logits(x, weights), labels))
        assert reply["loss"] == pytest.approx(learner.losses[0], abs=1e-5)
        want = {name: own[name] - value for name, value in learner.weights.items()}
        assert_weights(decode_all(reply["gradients"]), want)


def test_weights_inside_subgraphs_have_names(lab):
    x, seeds, names = randn(3, 4), {"logits": {"index": 1}}, list(lab.net.weights)
    got, want = (
        lab.server.gradients({"x": x}, seeds, model=model, wrt=names)
        for model in ("branching", "model")
    )
    assert_weights(got, want, 1e-6)
    other = {"body.w": randn(4, 5)}
    outputs = lab.server.infer({"x": x} | other, model="branching", outputs=["logits", "head.w"])
    assert_weights(
        outputs, {"logits": lab.net.logits(x, other), "head.w": lab.net.weights["head.w"]}
    )
    with raises_status(400, "unknown_value", "several weights"):
        lab.server.gradients({"x": x}, seeds, model="branching", wrt=["twice"])


def test_an_inner_value_can_be_an_input(lab):
    hidden, w = randn(2, 5), lab.net.weights
    got = lab.server.infer({"hidden": hidden}, model="model")["logits"]
    np.testing.assert_allclose(got, hidden @ w["head.w"].T + w["head.b"], atol=1e-6)


def test_wrt_defaults_to_slots_and_inner_values_too(lab, session):
    x, slots, seeds = randn(2, 4), session.array("x", 1), {"logits": {"index": 1}}
    slots.write(0, x)
    body = {"model": "model", "session": session.id, "inputs": {"x": slots[0]}, "seeds": seeds}
    got = decode_all(lab.server.post("/gradients", body)["gradients"])
    assert_weights(got, lab.server.gradients({"x": x}, seeds, model="model"), 0)
    w = randn(3, 5)
    got = lab.server.gradients({"hidden": randn(2, 5), "head.w": w}, seeds, model="model")
    assert_weights(got, {"hidden": w[[1, 1]]})
