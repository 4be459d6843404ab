"""A session's weights as a safetensors file, and as an adapter in the repository."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper

from support import ROOT, Graph, Server, decode, models, randn, text_models
from support.completions import cached_tokens, complete, picks, random_prompt
from support.decoder_tokens import encode
from support.decoders import Oracle, decoder_folder
from support.grpc_client import triton_client, triton_inputs
from support.learning import ADAMW, SGD, Network, assert_weights, base_digest, header_of, rewritten
from support.serving import add_model, eventually, metric, refused, replace
from support.sessions import Session, raises_status, seeds_for

LORA = {"match": "*", "rank": 2, "alpha": 4}
BATCHING = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 20000 }"
DECODERS = {
    "spelled": {"attention": "spelled"},
    "int4": {"attention": "gqa_packed", "int4": 4},
    "half": {"attention": "gqa", "float16": True},
    "merged": {"attention": "spelled", "merged": True},
}
SENTENCES = ["the cat sat on the mat", "hello good day"]


def trained(server, model="model", seed=0, **body):
    session, x = Session(server), np.float32(np.random.default_rng(seed).normal(size=(4, 4)))
    loss = {"cross_entropy": "logits", "labels": [0, 1, 2, seed]}
    body = {"weights": "head.b", "lora": LORA, "optimizer": SGD, "steps": 3} | body
    session.train(model=model, inputs={"x": x}, loss=loss, **body)
    return session


def packable():
    """Weights that are packed for a convolution, a recurrence and a product."""
    g = Graph()
    x = g.Conv(g.input(randn(2, 8, 7), "x"), g.const(randn(16, 8, 3) / 5, "conv"))
    cell = g.const(randn(1, 210, 16) / 4, "gru.w"), g.const(randn(1, 210, 70) / 8, "gru.r")
    _, h = g.GRU(g.Transpose(x, perm=[2, 0, 1]), *cell, hidden_size=70, outputs=2)
    return g.build(g.MatMul(h, g.const(randn(70, 90), "head"), outputs="y"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Adapters are trained in one daemon, and served by the next."""
    models.reseed(4)
    root, net = tmp_path_factory.mktemp("adapters"), Network()
    add_model(root / "repository", "model", net.case(), BATCHING)
    add_model(root / "repository", "other", Network().case())
    folders = {name: decoder_folder(root / name, **options) for name, options in DECODERS.items()}
    folders["embedder"] = text_models.embedder(root / "embedder")
    packed = packable()
    sources = [root / "repository", *(f"{name}={folder}" for name, folder in folders.items())]
    sources.append(packed.save(root / "packed" / "packed.onnx"))
    lab = SimpleNamespace(root=root, net=net, x=randn(2, 4), packed=packed, answers={}, losses={})
    adapters = root / "repository" / "model" / "adapters"
    with Server(*sources) as first:
        for seed, name in enumerate(("ada", "bob")):
            session = trained(first, seed=seed)
            lab.file = replace(adapters / f"{name}.safetensors", session.download()).read_bytes()
            lab.answers[name] = session.infer({"x": lab.x}, model="model")["logits"]
        replace(adapters / "stray.safetensors", trained(first, "other").download("other"))
        replace(adapters / "README.md", b"not an adapter")
        session = Session(first)
        body = {"lora": LORA, "optimizer": ADAMW, "steps": 3}
        for name in DECODERS:
            loss = {"cross_entropy": "logits"}
            lab.losses[name] = session.train(model=name, text=SENTENCES, loss=loss, **body)[
                "losses"
            ]
            replace(folders[name] / "adapters" / "own.safetensors", session.download(name))
            whole = Session(first)
            whole.train(model=name, weights="*", steps=0)
            replace(folders[name] / "adapters" / "whole.safetensors", whole.download(name))
        session.train(model="embedder", text="a cat", loss={"value": "last_hidden_state"}, **body)
        replace(root / "embedder" / "adapters" / "own.safetensors", session.download("embedder"))
        replace(root / "embedder" / "adapters" / "own:v2.safetensors", session.download("embedder"))
        asked = {"model": "embedder", "text": "a dog", "session": session.id}
        lab.embedding = first.post("/infer", asked)["results"][0]["embedding"]
    with Server(*sources, "--grpc-port", 0) as lab.server:
        yield lab


def test_the_file_is_as_documented(lab):
    metadata = {"format": "1", "base_model": "model", "base_digest": base_digest(lab.net.weights)}
    assert header_of(lab.file)["__metadata__"] == metadata | {"lora_alpha": "4"}
    own = safetensors.numpy.load(lab.file)
    np.testing.assert_allclose(lab.answers["bob"], lab.net.logits(lab.x, own), atol=1e-5)


def test_an_adapter_gives_its_sessions_answers_after_a_restart(lab):
    def ask(name):
        return lab.server.infer({"x": lab.x}, model="model", adapter=name)["logits"]

    for name, answer in lab.answers.items():
        np.testing.assert_array_equal(ask(name), answer)
    base = lab.net.logits(lab.x)
    with ThreadPoolExecutor(6) as pool:
        names = ["ada", "bob", None] * 2
        for name, got in zip(names, pool.map(ask, names)):
            np.testing.assert_allclose(got, lab.answers.get(name, base), atol=1e-5)
    tensor = {"name": "x", "datatype": "FP32", "shape": [2, 4], "data": lab.x.tolist()}
    body = {"inputs": [tensor], "parameters": {"adapter": "ada"}}
    got = decode(lab.server.post("/v2/models/model/infer", body)["outputs"][0])
    np.testing.assert_array_equal(got, lab.answers["ada"])
    with triton_client(lab.server) as client:
        result = client.infer("model", triton_inputs(x=lab.x), parameters={"adapter": "ada"})
    np.testing.assert_array_equal(result.as_numpy("logits"), lab.answers["ada"])
    listed = {model["name"]: model.get("adapters") for model in lab.server.get("/models")["models"]}
    assert (listed["model"], listed["other"]) == (["ada", "bob"], None)


def test_adapters_of_one_set_share_their_plans(lab):
    x = {"x": randn(7, 4)}
    lab.server.infer(x, model="model", adapter="ada")
    compiled = metric(lab.server, "inferd_plan_cache_misses_total", model="model")
    lab.server.infer(x, model="model", adapter="bob")
    assert metric(lab.server, "inferd_plan_cache_misses_total", model="model") == compiled


def test_adapters_that_cannot_be_used(lab):
    assert "stray.safetensors: it was made for the weights of model 'other'" in lab.server.log
    with raises_status(400, "bad_adapter", "'stray' cannot be used: it was made for .* 'other'"):
        lab.server.infer({"x": lab.x}, model="model", adapter="stray")
    with raises_status(404, match="no adapter 'adda'; did you mean 'ada'"):
        lab.server.infer({"x": lab.x}, model="model", adapter="adda")


def test_a_session_goes_on_from_an_adapter_or_a_file(lab):
    uploaded, body = Session(lab.server), {"weights": None, "lora": None}
    uploaded.upload(lab.file)
    assert uploaded.download() == lab.file
    assert uploaded.info()["weights"] == [
        {"model": "model", "version": "1", "step": 0, "parameters": 37}
    ]
    got = uploaded.infer({"x": lab.x}, model="model", adapter="ada")["logits"]
    np.testing.assert_array_equal(got, lab.answers["bob"])
    started = trained(lab.server, adapter="bob", **body, steps=0)
    assert started.download() == lab.file
    held = started.info()["bytes"]
    lab.server.delete(f"{started.path}/weights/model")
    assert started.info()["bytes"] < held
    got = started.infer({"x": lab.x}, model="model")["logits"]
    np.testing.assert_allclose(got, lab.net.logits(lab.x), atol=1e-5)
    for method in ("GET", "DELETE"):
        assert lab.server.request(method, f"{started.path}/weights/model").status == 404


@pytest.mark.parametrize("wrt", [[], ["head.b", "*.lora_?"]])
def test_backward_goes_on_from_the_adapter_that_was_recorded(lab, wrt):
    session, taught, x = Session(lab.server), Session(lab.server), {"x": lab.x}
    y, body = session.array("y", 1), {"model": "model", "adapter": "bob"}
    session.infer(x, **body, store={"logits": y[0]}, record=True)
    seeds = seeds_for(y, [np.full((2, 3), 1 / 6, "f")])
    session.backward(seeds=seeds, wrt={"model": wrt}, optimizer=SGD)
    taught.train(**body, inputs=x, loss={"value": "logits"}, optimizer=SGD)
    assert_weights(session.weights(), taught.weights())


def test_whole_weights_are_packed_once_for_each_update(lab):
    session = Session(lab.server)
    body = {"model": "packed", "inputs": lab.packed.inputs, "loss": {"value": "y"}}
    for _ in range(2):
        session.train(**body, weights="*", optimizer=SGD)
        own, held = session.weights("packed"), []
        want = lab.server.infer(lab.packed.inputs | own, model="packed")["y"]
        for _ in range(3):
            held.append(metric(lab.server, "inferd_session_bytes"))
            got = session.infer(lab.packed.inputs, model="packed")["y"]
            np.testing.assert_allclose(got, want, atol=1e-5)
        assert held[1] - held[0] >= sum(w.nbytes for w in own.values()) and held[2] == held[1]


def test_files_that_are_refused_by_name(lab):
    file, session = lab.file, Session(lab.server)
    session.upload(file)
    overlapping = file.replace(b'"data_offsets":[0,32]', b'"data_offsets":[4,36]')
    for bad, message in [
        (rewritten(file, {"head.c": randn(3)}), "'head.c' is neither a float weight"),
        (rewritten(file, {"hidden": randn(3)}), "'hidden' is neither a float weight"),
        (rewritten(file, {"head.b": randn(1, 3)}), "'head.b' has shape [1, 3], expected [3]"),
        (rewritten(file, {"head.w.lora_A": randn(5, 2)}), "'head.w.lora_A' has shape [5, 2]"),
        (rewritten(file, {"head.w.lora_A": randn(1, 5)}), "has rank 1, but 'head.w.lora_B'"),
        (rewritten(file, {"head.w.lora_A": None}), "comes without 'head.w.lora_A'"),
        (rewritten(file, {"head.b": np.arange(3)}), "'head.b' does not hold floats"),
        (rewritten(file, {"head.b": randn(3) * np.inf}), "'head.b' has a number that is not"),
        (rewritten(file, dict.fromkeys(safetensors.numpy.load(file))), "it has no weights"),
        (rewritten(file, base_digest="0", base_model="it"), "for the weights of model 'it'"),
        (rewritten(file, base_digest=None), 'lacks "format" or "base_digest"'),
        (rewritten(file, format="2"), "its format is '2'"),
        (rewritten(file, lora_alpha="four"), 'no number as "lora_alpha"'),
        (overlapping, "overlap"),
        (file[:-1], "cut short"),
        (file[:20], "cut short within its header"),
        (file + b"\n", "1 bytes after its last tensor"),
        (b"", "it is empty"),
        (file.replace(b"\0", b""), "with curl, use -T"),
        (b"PK\3\4" + file, "it is a ZIP archive"),
        (b"\0\0\0\1\0\0\0\0{}", "its header has 16777216 bytes"),
    ]:
        error = refused(session.upload, bad)
        assert error.status in (400, 413) and message in error.message, error
    with raises_status(400, "wrong_base", "model 'model', and those of model 'other'"):
        session.upload(file, "other")
    assert session.download() == file
    halves = {name: np.float16(value) for name, value in session.weights().items()}
    session.upload(rewritten(file, halves))
    assert_weights(session.weights(), halves, 0)


def test_embeddings_by_the_adapters_name(lab):
    reply = lab.server.post("/v1/embeddings", {"model": "embedder:own", "input": "a dog"})
    assert (reply["model"], reply["data"][0]["embedding"]) == ("embedder:own", lab.embedding)
    base = lab.server.post("/v1/embeddings", {"model": "embedder", "input": "a dog"})
    assert base["data"][0]["embedding"] != lab.embedding
    assert "embedder:own" in [model["id"] for model in lab.server.get("/v1/models")["data"]]
    assert lab.server.get("/v1/models/embedder:own:v2")["id"] == "embedder:own:v2"
    assert refused(lab.server.get, "/v1/models/embedder:none").status == 404


def merged_folder(lab, name):
    """The decoder with its adapter's terms added to its weights."""
    folder = shutil.copytree(lab.root / name, lab.root / f"{name}-merged")
    own = safetensors.numpy.load_file(folder / "adapters" / "own.safetensors")
    path = next(folder.rglob("*.onnx"))
    model = onnx.load(path)
    for weight in model.graph.initializer:
        if f"{weight.name}.lora_A" in own:
            value = numpy_helper.to_array(weight)
            term = 2 * own[f"{weight.name}.lora_A"] @ own[f"{weight.name}.lora_B"]
            weight.CopyFrom(
                numpy_helper.from_array((value + term).astype(value.dtype), weight.name)
            )
    onnx.save(model, path)
    return folder


@pytest.mark.parametrize("name", ["spelled", "merged"])
def test_a_decoder_generates_as_its_merged_weights_do(lab, name):
    prompt = random_prompt(9)
    tokens, logprobs = Oracle(merged_folder(lab, name)).greedy(prompt, 8)
    got = picks(complete(lab.server, prompt, 8, model=f"{name}:own"))
    assert [token for token, _ in got] == list(tokens)
    np.testing.assert_allclose([p for _, p in got], np.max(logprobs, -1), atol=1e-3)


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_learns_its_texts(lab, name):
    def surprise(model):
        terms = []
        for ids in map(encode, SENTENCES):
            for at in range(1, len(ids)):
                forced = {"logit_bias": {str(ids[at]): 100}, "model": model}
                terms.append(-picks(complete(lab.server, ids[:at], 1, **forced))[0][1])
        return np.mean(terms)

    assert surprise(name) == pytest.approx(lab.losses[name][0], abs=0.02)
    assert surprise(f"{name}:own") < lab.losses[name][-1] < lab.losses[name][0]


@pytest.mark.parametrize("name", DECODERS)
def test_a_glob_leaves_a_decoders_positions_alone(lab, name):
    own = safetensors.numpy.load_file(lab.root / name / "adapters" / "whole.safetensors")
    assert own and not {"cos_cache", "sin_cache"} & set(own)
    frequencies = np.float32(10000.0 ** -(np.arange(8) / 8))
    assert not any(np.array_equal(weight, frequencies) for weight in own.values())
    base, got = (picks(complete(lab.server, [5, 6], 1, model=m)) for m in (name, f"{name}:whole"))
    np.testing.assert_allclose(got, base, atol=0.02)


def test_sequences_of_an_adapter_and_its_base_stay_apart(lab):
    def ask(job):
        return complete(lab.server, random_prompt(70, job[1]), 12, model=job[0])

    jobs = [(model, seed) for seed in range(3) for model in ("int4", "int4:own")]
    alone = [ask(job) for job in jobs]
    assert all(cached_tokens(reply) < 8 for reply in alone)
    assert picks(alone[0]) != picks(alone[1])
    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(ask, jobs))
    assert [picks(reply) for reply in together] == [picks(reply) for reply in alone]
    assert all(cached_tokens(reply) == 69 for reply in together)


def test_reloading(serve, tmp_path):
    net, x = Network(), {"x": randn(2, 4)}
    server = serve(net.case().save(tmp_path / "model.onnx"))
    session = trained(server)
    answer = session.infer(x)["logits"]
    compiled = metric(server, "inferd_plan_cache_misses_total")
    replace(tmp_path / "adapters" / "new.safetensors", session.download())
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.get("/models")["models"][0].get("adapters"))
    np.testing.assert_array_equal(server.infer(x, adapter="new")["logits"], answer)
    assert metric(server, "inferd_plan_cache_misses_total") == compiled, "it is the same model"
    np.testing.assert_array_equal(session.infer(x, adapter="new")["logits"], answer)

    replace(tmp_path / "model.onnx", Network().case())
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "adapters" not in server.get("/models")["models"][0])
    np.testing.assert_array_equal(session.infer(x)["logits"], answer)
    assert session.train(inputs=x, loss={"value": "logits"})["step"] == 4
    server.delete(f"{session.path}/weights/model")
    np.testing.assert_array_equal(session.infer(x)["logits"], server.infer(x)["logits"])


def test_what_is_switched_off_and_limited(serve, tmp_path):
    path = Network(hidden=3000).case().save(tmp_path / "model.onnx")
    server = serve(path, "--disable", "graph", "--max-session-memory", "100K")
    session = trained(server, lora=None)
    body = {"inputs": {"x": randn(1, 4)}, "loss": {"value": "logits"}}
    assert refused(session.download).status == 403
    assert refused(session.train, **body | {"loss": {"value": "hidden"}}).status == 403
    assert refused(server.infer, {"hidden": randn(1, 3000)}).code == "unknown_input"
    assert refused(Session(server).train, **body, weights="*", steps=10**6).status == 429
    server = serve(path, "--disable", "gradients")
    assert refused(Session(server).train, **body, weights="*").status == 403


def test_the_example_of_two_customers(serve, tmp_path):
    server = serve(shutil.copy(ROOT / "examples/digits/digits.onnx", tmp_path), "--poll", "0.02")
    command = [sys.executable, ROOT / "examples/customers/teach.py", tmp_path, server.url]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "berlin reads 1" in printed and "boston reads 7" in printed
