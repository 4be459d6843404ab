"""Ensembles: their steps, what is refused at load, and how they follow their members."""

import json
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from support import (
    Graph,
    Server,
    StartupError,
    assert_same,
    randn,
    run_inferd,
    served_tasks,
    text_models,
)
from support.serving import (
    ENDLESS,
    add_model,
    counter,
    eventually,
    identity,
    lookup,
    metric,
    raw_request,
    refused,
    replace,
    scaler,
    send,
)
from support.sessions import Session
from support.triton_models import add_chain, add_documented, add_ensemble, port, step

X = np.array([[1, 2], [3, 4]], np.float32)
BATCHES = "max_batch_size: 8 dynamic_batching {}"


def sum_and_difference():
    g = Graph()
    a, b = (g.input(X, name, shape=["rows", 2]) for name in "ab")
    return g.build(g.Add(a, b, outputs="sum"), g.Sub(a, b, outputs="difference"))


def with_default():
    g = Graph()
    x = g.input(X, "x", shape=["rows", 2])
    g.const(np.ones((1, 2), np.float32), g.input(X, "bias", shape=["rows", 2]))
    return g.build(g.Add(x, "bias", outputs="y"))


def scale(source, target, model="double", **options):
    return step(model, {"x": source}, {"y": target}, **options)


def random_ensemble(root, name, seed):
    """Steps in a shuffled order. Returns each output as a multiple of IN."""
    rng = random.Random(seed)
    factors, steps, unread = {"IN": 1}, [], set()
    for i in range(12):
        a, b = rng.choices(list(factors), k=2)
        if rng.random() < 0.5:
            steps.append(step("pair", {"a": a, "b": b}, {"sum": f"s{i}", "difference": f"d{i}"}))
            made, read = (
                {f"s{i}": factors[a] + factors[b], f"d{i}": factors[a] - factors[b]},
                {a, b},
            )
        else:
            model, factor = rng.choice([("double", 2), ("triple", 3), ("chain", 6)])
            names = ("IN", "OUT") if model == "chain" else "xy"
            steps.append(step(model, {names[0]: a}, {names[1]: f"t{i}"}))
            made, read = {f"t{i}": factors[a] * factor}, {a}
        factors |= made
        unread = (unread - read) | set(made)
    outputs = sorted(unread | set(rng.sample(list(factors)[1:], 2)))
    rng.shuffle(steps)
    ports = port("input", "IN") + "".join(port("output", output) for output in outputs)
    add_ensemble(root, name, *steps, ports=ports)
    return {output: factors[output] for output in outputs}


def add_item_models(root):
    bert = text_models.classifier(root / "bert")
    shutil.copytree(bert / "onnx", bert / "1")
    served_tasks.colour_classifier(root / "resnet" / "1")
    for name in ("sentiment", "photo"):
        add_documented(root, "from-triton.md", name)
    ports = port("input", "IMAGE", [1], "STRING") + port("output", "SCORES", [3])
    to_scores = step("resnet", {"image": "IMAGE"}, {"scores": "SCORES"})
    add_ensemble(root, "files", to_scores, ports=ports)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = add_documented(add_chain(tmp_path_factory.mktemp("ensembles")), "ensembles.md", "chain")
    add_model(root, "pair", sum_and_difference(), BATCHES)
    factors = {f"random{seed}": random_ensemble(root, f"random{seed}", seed) for seed in range(8)}
    add_item_models(root)

    add_model(root, "patient", scaler(5), BATCHES.replace("{}", f"{{ {PATIENT} }}"))
    both = [scale("IN", name, "patient") for name in "ab"]
    add_ensemble(root, "twins", *both, step("pair", {"a": "a", "b": "b"}, {"sum": "OUT"}))
    add_ensemble(root, "waits", scale("IN", "OUT", "patient"))

    add_model(root, "lookup", lookup())
    add_model(root, "counter", counter())
    ports = port("input", "I", [1, 1], "INT64") + port("output", "FOUND", [1, 1])
    ports += port("input", "TRIPS", [1], "INT64") + port("output", "COUNT", [1], "INT64")
    find = step("lookup", {"index": "I"}, {"y": "FOUND"})
    count = step("counter", {"trips": "TRIPS"}, {"y": "COUNT"})
    add_ensemble(root, "forked", count, find, ports=ports, batch=0)
    add_ensemble(root, "outer", step("forked", {"I": "I", "TRIPS": "TRIPS"},
                 {"FOUND": "FOUND", "COUNT": "COUNT"}), ports=ports, batch=0)  # fmt: skip

    add_model(root, "biased", with_default())
    ports = port("input", "IN") + port("input", "B", more="optional: true") + port("output", "OUT")
    add_ensemble(root, "optional", step("biased", {"x": "IN", "bias": "B"}, {"y": "OUT"}),
                 ports=ports)  # fmt: skip
    add_model(root, "single", identity(shape=[2]))
    add_ensemble(root, "axes", scale("IN", "a"), scale("a", "b", "single"), scale("b", "OUT"),
                 batch=0)  # fmt: skip
    for dtype, element in [("FP16", np.float16), ("STRING", object)]:
        add_model(root, f"same {dtype}", identity(element), BATCHES)
        ports = port("input", "IN", dtype=dtype) + port("output", "OUT", dtype=dtype)
        steps = scale("IN", "a", f"same {dtype}"), scale("a", "OUT", f"same {dtype}")
        add_ensemble(root, dtype, *steps, ports=ports)
    labelled = port("output", "y", more='label_filename: "labels"')
    replace(add_model(root, "pets", scaler(), BATCHES + labelled) / "pets/labels", b"cat\ndog")
    add_ensemble(root, "inherits", scale("IN", "OUT", "pets"))
    inner = step("inherits", {"IN": "IN"}, {"OUT": "OUT"})
    add_ensemble(root, "hands_on", inner)
    ports = port("input", "IN") + labelled.replace('"y"', '"OUT"')
    replace(add_ensemble(root, "overrides", inner, ports=ports) / "overrides/labels", b"a\nb")
    with Server(root, "--model-control") as running:
        running.factors, running.root = factors, root
        yield running


PATIENT = "preferred_batch_size: 4 max_queue_delay_microseconds: 60000000"


def runs(server, model):
    (stats,) = server.get(f"/v2/models/{model}/stats")["model_stats"]
    return stats["inference_stats"]["success"]["count"], stats["execution_count"]


def test_random_ensembles_under_load(server):
    def call(seed):
        rng = random.Random(seed)
        name, factors = rng.choice(list(server.factors.items()))
        asked = rng.sample(list(factors), rng.randint(0, len(factors)))
        x = np.arange(seed, seed + 2 * rng.randint(1, 8), dtype=np.float32).reshape(-1, 2)
        outputs = server.infer_v2(name, {"IN": x}, asked)
        assert list(outputs) == (asked or list(factors))
        for output, value in outputs.items():
            assert_same(value, x * np.float32(factors[output]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(80)))


def test_steps_overlap_and_are_batched_with_other_traffic(server):
    """`patient` runs only once it has four rows."""
    assert_same(server.infer_v2("twins", {"IN": X})["OUT"], X * 10)
    assert runs(server, "patient") == (2, 1)
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(server.infer_v2, "patient", {"x": -X})
        assert_same(server.infer_v2("waits", {"IN": X})["OUT"], X * 5)
        assert_same(plain.result()["y"], X * -5)
    assert (runs(server, "patient"), runs(server, "twins")) == ((4, 2), (1, 1))


def forked(index, trips):
    return {"I": np.array([[index]]), "TRIPS": np.array([trips])}


def test_only_the_steps_that_are_needed_run(server):
    assert server.infer_v2("outer", forked(1, ENDLESS), ["FOUND"])["FOUND"] == [[20]]
    assert server.infer_v2("forked", {"TRIPS": np.array([3])}, ["COUNT"])["COUNT"] == [3]
    error = refused(server.infer_v2, "outer", {"TRIPS": np.array([3])})
    assert (error.code, error.message[:20]) == ("missing_input", "input 'I' is missing")


def test_a_failed_step_is_named_and_stops_the_others(server):
    error = refused(server.infer_v2, "outer", forked(7, ENDLESS))
    assert error.status == 400
    assert error.message.startswith(
        "in ensemble 'outer', step 1 (model 'forked'): "
        "in ensemble 'forked', step 2 (model 'lookup'): "
    )


def test_a_deadline_or_a_client_that_goes_stops_the_steps(server):
    body = {"model": "outer", "inputs": {"I": [[0]], "TRIPS": [ENDLESS]}}
    assert refused(server.post, "/infer", body | {"timeout_ms": 50}).status == 504
    with send(server, raw_request("/infer", body)):
        eventually(lambda: metric(server, "inferd_running_requests") == 1)
    eventually(lambda: metric(server, "inferd_request_memory_bytes") == 0)


def test_optional_inputs_batch_axes_and_datatypes(server):
    assert_same(server.infer_v2("optional", {"IN": X})["OUT"], X + 1)
    assert_same(server.infer_v2("optional", {"IN": X, "B": X})["OUT"], X * 2)
    assert_same(server.infer_v2("axes", {"IN": X[0]})["OUT"], X[0] * 4)
    for name, x in [
        ("FP16", randn(3, 2, dtype=np.float16)),
        ("STRING", np.array([["é", ""]], object)),
    ]:
        assert_same(server.infer_v2(name, {"IN": x})["OUT"], x)
    assert "max_batch_size is 8" in refused(server.infer_v2, "chain", {"IN": randn(9, 2)}).message


@pytest.mark.parametrize(
    ("model", "label"), [("inherits", "dog"), ("hands_on", "dog"), ("overrides", "b")]
)
def test_an_output_has_the_labels_of_its_writer(server, model, label):
    body = {
        "inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}],
        "outputs": [{"name": "OUT", "parameters": {"classification": 1}}],
    }
    (output,) = server.post(f"/v2/models/{model}/infer", body)["outputs"]
    assert output["data"] == [f"4.000000:1:{label}"]


def test_texts_and_images_need_no_python_step(server):
    texts = served_tasks.TEXTS
    logits = server.infer_v2("sentiment", {"TEXT": np.array(texts, object)[:, None]})["LOGITS"]
    served_tasks.assert_close(logits, served_tasks.logits(server.root / "bert", texts))
    colours = [(255, 0, 0), (10, 20, 200)]
    files = [served_tasks.picture(colour) for colour in colours]
    scores = server.infer_v2("files", {"IMAGE": np.array(files, object)[:, None]})["SCORES"]
    served_tasks.assert_close(scores, [served_tasks.colour_scores(c) for c in colours])
    padded = [list(file.ljust(max(map(len, files)) + 3, b"\0")) for file in files]
    logits = server.infer_v2("photo", {"INPUT": np.uint8(padded)})["OUTPUT"]
    served_tasks.assert_close(logits, np.array(colours) / 255)


def test_our_own_routes_run_and_show_an_ensemble(server):
    outputs = server.infer({"IN": X}, model="chain", outputs=["half_way", "OUT"])
    assert_same(outputs["half_way"], X * 2)
    assert_same(outputs["OUT"], X * 6)
    for model in ("chain", "FP16", "random0"):
        for stage in ("imported", "optimized"):
            assert "EnsembleStep" in json.dumps(
                server.get("/graph/nodes", model=model, stage=stage)
            )
    text = server.request("GET", "/graph/text?model=chain").checked().text
    assert text.index('"double"') < text.index('"triple"')
    body = {"model": "chain", "inputs": {"IN": X}}
    for path, more in [
        ("/gradients", {"seeds": {"OUT": X}, "wrt": ["IN"]}),
        ("/graph/debug", {}),
        (f"{Session(server).path}/train", {"loss": {"mse": "OUT", "targets": X}, "weights": ["*"]}),
    ]:
        assert "is an ensemble" in refused(server.post, path, body | more).message
    assert (
        "is an ensemble"
        in refused(server.post, "/infer", {"model": "sentiment", "text": "a"}).message
    )
    assert "expected" in refused(server.infer, {"IN": randn(1, 3)}, model="chain").message
    assert refused(server.infer, {"half_way": X}, model="chain").code == "unknown_input"


def test_the_config_route_gives_what_the_load_route_takes(server):
    assert server.get("/v2/models/optional")["platform"] == "ensemble"
    config = server.get("/v2/models/optional/config")
    assert [entry["optional"] for entry in config["input"]] == [False, True]
    assert config["ensemble_scheduling"]["step"] == [
        {
            "model_name": "biased",
            "model_version": -1,
            "input_map": {"x": "IN", "bias": "B"},
            "output_map": {"y": "OUT"},
        }
    ]
    control(server, "optional", "load", config=json.dumps(config))
    assert server.get("/v2/models/optional/config") == config


def control(server, model, action, **parameters):
    path = f"/v2/repository/models/{model}/{action}"
    server.request("POST", path, {"parameters": parameters}).checked()


def index(server):
    return {model["name"]: model for model in server.post("/v2/repository/index")}


STEP_1, STEP_2 = "line 4: step 1 (model 'double'): ", "line 5: step 2 (model 'double'): "
FAULTS = [
    ([], "ensemble_scheduling has no step"),
    (['step { input_map { key: "x" value: "IN" } }'], "line 4: step 1 has no model_name"),
    ([step("double", {"x": "IN"}, {})], "line 4: step 1 has no output_map"),
    ([scale("IN", "OUT", "absent")], "step 1 (model 'absent'): the repository has no such model"),
    ([scale("IN", "OUT", "python")], "'In place of a Python step' in docs/from-triton.md"),
    ([scale("IN", "OUT", "loop")], "an ensemble cannot contain itself"),
    ([scale("IN", "OUT", version=2)], STEP_1 + "its version 2 is not loaded"),
    ([scale("IN", "OUT", "small")], "its max_batch_size is 2, and the ensemble's is 8"),
    ([scale("IN", "OUT"), scale("IN", "OUT")], STEP_2 + "it writes 'OUT', which step 1 writes too"),
    ([scale("IN", "IN")], STEP_1 + "it writes 'IN', which is an input of the ensemble"),
    ([scale("In", "OUT")], STEP_1 + "its input 'In' is written by no step, and is no input of"),
    ([scale("IN", "Out")], "output 'OUT' is written by no step"),
    ([scale("IN", "OUT"), scale("IN", "spare")], STEP_2 + "no step reads 'spare'"),
    ([scale("a", "OUT"), scale("OUT", "a")], STEP_1 + "it can never start"),
    ([step("double", {"X": "IN"}, {"y": "OUT"})], STEP_1 + "the model has no input named 'X'"),
    ([step("double", {"x": "IN"}, {"Y": "OUT"})], STEP_1 + "it has no output 'Y'; did you mean"),
    ([step("pair", {"a": "IN"}, {"sum": "OUT"})], "its input 'b' is not in the input_map"),
    (
        [step("lookup", {"index": "IN"}, {"y": "OUT"})],
        "'IN' is FP32, but its input 'index' is INT64",
    ),
    ([scale("IN", "OUT", "wide")], "'IN' has the shape [?, 2], but its input 'x' has [?, 3]"),
    ([step("deep5", {"IN": "IN"}, {"OUT": "OUT"})], "at most 1024 steps"),
]


def test_faults_name_their_step(serve, tmp_path):
    add_chain(tmp_path, "deep0")
    for depth in range(1, 6):
        names = ["IN", "a", "b", "c", "OUT"]
        steps = [step(f"deep{depth - 1}", {"IN": a}, {"OUT": b}) for a, b in pairwise(names)]
        add_ensemble(tmp_path, f"deep{depth}", *steps)
    add_model(tmp_path, "python", {}, 'backend: "python"')
    add_model(tmp_path, "small", scaler(), "max_batch_size: 2")
    add_model(tmp_path, "wide", scaler(width=3))
    add_model(tmp_path, "pair", sum_and_difference())
    add_model(tmp_path, "lookup", lookup())
    add_ensemble(tmp_path, "loop", step("loop", {"IN": "IN"}, {"OUT": "OUT"}))
    unread = port("input", "IN") + port("input", "SPARE") + port("output", "OUT")
    add_ensemble(tmp_path, "unread", scale("IN", "OUT"), ports=unread)
    for number, (steps, _) in enumerate(FAULTS):
        add_ensemble(tmp_path, str(number), *steps)
    server = serve(tmp_path, "--keep-going")
    models = index(server)
    for number, (_, words) in enumerate(FAULTS):
        assert models[str(number)]["state"] == "UNAVAILABLE"
        assert words in models[str(number)]["reason"]
    assert "no step reads input 'SPARE'" in models["unread"]["reason"]
    assert server.log.count("cannot load model 'python'") == 1
    with pytest.raises(StartupError, match="ensemble_scheduling has no step"):
        serve(tmp_path)


def factor(server, model="outer"):
    return server.infer_v2(model, {"IN": np.ones((1, 2), np.float32)})["OUT"][0, 0]


def test_members_are_reloaded_with_no_gap(serve, tmp_path):
    add_ensemble(add_chain(tmp_path), "outer", step("chain", {"IN": "IN"}, {"OUT": "OUT"}))
    add_ensemble(tmp_path, "pinned", scale("IN", "OUT", version=1))
    add_model(tmp_path, "double", {}, BATCHES + " version_policy { all {} }")
    shutil.rmtree(tmp_path / "outer" / "1")
    server = serve(tmp_path, "--model-control")

    def call_until(last):
        seen = [factor(server)]
        while seen[-1] != last:
            seen.append(factor(server))
        return seen

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call_until, 3 * 7) for _ in range(3)]
        for version in range(3, 8):
            add_model(tmp_path, "double", {version: scaler(version)})
            control(server, "double", "load")
            assert factor(server) == 3 * version
        for caller in callers:
            assert caller.result() == sorted(caller.result())
    assert factor(server, "pinned") == 2

    add_model(tmp_path, "triple", scaler(width=3))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "step 2 (model 'triple')" in index(server)["chain"]["reason"])
    assert factor(server) == 21, "it serves on with the member that fitted"
    add_model(tmp_path, "triple", scaler(10))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: factor(server) == 70)

    control(server, "triple", "unload")
    assert "step 2 (model 'triple'): it is no longer loaded" in index(server)["chain"]["reason"]
    assert refused(factor, server).status == 503
    control(server, "triple", "load")
    assert factor(server) == 70
    control(server, "triple", "unload")
    control(server, "outer", "load")
    assert factor(server) == 70


def test_a_reload_binds_each_ensemble_once(serve, tmp_path):
    """`above` comes first by name. Bound first, it would have one old `double` and one new."""
    steps = scale("IN", "a"), step("chain", {"IN": "a"}, {"OUT": "OUT"})
    server = serve(add_ensemble(add_chain(tmp_path), "above", *steps), "--model-control")
    control(server, "double", "load")
    assert server.log.count("loaded model 'above'") == 2


def test_a_reload_cannot_close_a_circle(serve, tmp_path):
    add_ensemble(add_chain(tmp_path), "outer", step("chain", {"IN": "IN"}, {"OUT": "OUT"}))
    server = serve(tmp_path, "--model-control")
    config = server.get("/v2/models/outer/config") | {"name": "chain"}
    config["ensemble_scheduling"]["step"][0]["model_name"] = "outer"
    error = refused(control, server, "chain", "load", config=json.dumps(config))
    assert "cannot contain itself" in error.message
    assert factor(server) == 6


def test_an_ensemble_keeps_the_config_that_it_was_loaded_with(serve, tmp_path):
    server = serve(add_chain(tmp_path), "--model-control")
    config = server.get("/v2/models/chain/config")
    config["ensemble_scheduling"]["step"][1]["model_name"] = "double"
    control(server, "chain", "load", config=json.dumps(config))
    add_model(tmp_path, "double", scaler(5))
    control(server, "double", "load")
    assert factor(server, "chain") == 25


def test_a_config_that_was_refused_leaves_no_trace(serve, tmp_path):
    server = serve(add_chain(tmp_path), "--model-control")
    steps = server.get("/v2/models/chain/config") | {"name": "triple"}
    add_model(tmp_path, "triple", scaler(10))
    refused(control, server, "triple", "load", config=json.dumps(steps))
    refused(control, server, "chain", "load", config="{}")
    control(server, "double", "unload")
    control(server, "double", "load")
    assert factor(server, "chain") == 6, "it is back, and nobody has loaded the new `triple`"


@pytest.mark.parametrize("names", [range(100, 134), range(134, 100, -1)], ids=["up", "down"])
def test_the_limit_on_nesting_holds_in_any_order_of_loading(serve, tmp_path, names):
    names = [str(name) for name in names]
    add_chain(tmp_path, names[0])
    for inner, outer in pairwise(names):
        add_ensemble(tmp_path, outer, step(inner, {"IN": "IN"}, {"OUT": "OUT"}))
    server = serve(tmp_path, "--keep-going")
    assert factor(server, names[31]) == 6
    assert "nested more than 32 deep" in index(server)[names[32]]["reason"]


@pytest.mark.parametrize("command", ["check", "bench", "graph"])
def test_commands_on_one_file_say_why_they_take_no_ensemble(tmp_path, command):
    assert "only a server reads" in run_inferd(command, add_chain(tmp_path) / "chain").stderr
