"""Sources, Triton's layout and config.pbtxt, and reloading."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import Server, StartupError, decode
from support.serving import add_model, eventually, metric, refused, replace, scaler

AS_PEOPLE_WRITE_IT = """\ufeff# Le modèle d'été\r
name:\t'mod\\303\\250le ' "d'été"   # strings side by side\r
backend: "onnxruntime";\r
max_batch_size : 0x10,\r
input [\r
\t{\r
\t\tname: "x", data_type: TYPE_FP32, format: FORMAT_NONE\r
\t\tdims: [ 2, ],\r
\t},\r
]\r
output: < name: "y" data_type: TYPE_FP32 dims: -1 >\r
dynamic_batching { preferred_batch_size: 4 preferred_batch_size: [8] }\r
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] } ]\r
optimization { graph: { level: -1 } execution_accelerators { gpu_execution_accelerator : [ {\r
  name : "tensorrt" parameters { key: "precision_mode" value: "FP16" } } ] } }\r
parameters { key: "intra_op_thread_count" value: { string_value: "4" } }\r
parameters: { key: "owner" value: { string_value: "a # b" } }\r
model_warmup [{ name: "w" batch_size: 1 inputs { key: "x" value { zero_data: True } } }]"""


def factor(server, model="m", **fields):
    """The version that answered, and what it multiplies by."""
    reply = server.post("/infer", {"model": model, "inputs": {"x": [[1, 1]]}, **fields})
    return reply["version"], reply["outputs"]["y"]["data"][0]


def test_config_as_people_write_it(serve, tmp_path):
    name = "modèle d'été"
    server = serve(add_model(tmp_path / "mes modèles", name, scaler(), AS_PEOPLE_WRITE_IT))
    config = server.get("/v2/models/mod%C3%A8le%20d'%C3%A9t%C3%A9/config")
    assert (config["name"], config["max_batch_size"]) == (name, 16)
    assert (config["input"][0]["dims"], config["output"][0]["dims"]) == ([2], [-1])
    assert config["dynamic_batching"]["preferred_batch_size"] == [4, 8]
    assert config["parameters"]["owner"] == {"string_value": "a # b"}
    assert factor(server, name) == ("1", 2)
    server.stop()
    (warning,) = [line for line in server.log.splitlines() if "warning" in line]
    assert "instance_group, optimization" in warning


def parameter(text):
    return f'parameters {{ key: "k" value {{ string_value: {text} }} }}'


def queue(text):
    return f"max_batch_size: 2 dynamic_batching {{ default_queue_policy {{ {text} }} }}"


# Each means to protobuf what the plainer one after it does.
SPELLINGS = {
    'instance_group { rate_limiter { resources { name: "a" } resources { name: "b" } } }': "",
    "model_operations {} model_repository_agents { agents: [] }": "",
    "model_transaction_policy { decoupled: f }": "",
    'input { name: "x" allow_ragged_batch: f is_shape_tensor: 0 optional: False }': "",
    'input { name: "x" data_type: 11 format: 2 }': 'input { name: "x" format: FORMAT_NCHW }',
    "max_batch_size: 0 max_batch_size: 010": "max_batch_size: 8",
    'parameters { value { string_value: "v" } }': parameter('"v"').replace('"k"', '""'),
    parameter(r'"\U0001F600 \ud83d\ude00 \u00e9 \xc3\251"'): parameter('"😀 😀 é é"'),
    queue("timeout_action: 1 allow_timeout_override: t"): queue("timeout_action: DELAY"),
    queue("allow_timeout_override: f"): queue("allow_timeout_override: false"),
    queue(f"default_timeout_microseconds: {2**64 - 1}"): queue(
        f"default_timeout_microseconds: {2**48}"
    ),
}


@pytest.mark.parametrize("text", SPELLINGS, ids=range(len(SPELLINGS)))
def test_every_spelling_of_the_text_format(serve, tmp_path, text):
    servers = [
        serve(add_model(tmp_path / str(i), "m", scaler(), config))
        for i, config in enumerate([text, SPELLINGS[text]])
    ]
    assert servers[0].get("/v2/models/m/config") == servers[1].get("/v2/models/m/config")


def test_a_listed_version_that_is_absent_is_only_logged(serve, tmp_path):
    policy = "version_policy { specific { versions: [1, 3] } }"
    server = serve(add_model(tmp_path, "m", scaler(1), policy), "--model-control")
    assert server.get("/v2/models/m")["versions"] == ["1"]
    (line,) = [line for line in server.log.splitlines() if "version 3" in line]
    assert "error" in line
    add_model(tmp_path, "m", {3: scaler(3)})
    server.request("POST", "/v2/repository/models/m/load").checked()
    assert factor(server) == ("3", 3)


def test_the_config_route_gives_what_is_in_force(serve, tmp_path):
    strict = "timeout_action: DELAY allow_timeout_override: false default_timeout_microseconds: 1"
    add_model(tmp_path, "strict", scaler(), queue(strict + " max_queue_size: 3"))
    add_model(tmp_path, "plain", scaler(), queue(""))
    unbatched = "preferred_batch_size: 2 default_queue_policy { max_queue_size: 5 }"
    add_model(tmp_path, "unbatched", scaler(), f"dynamic_batching {{ {unbatched} }}")
    scaler().save(tmp_path / "file.onnx")
    server = serve(tmp_path, "--max-queue", 7, "--model-control")

    def policy(name):
        batching = server.get(f"/v2/models/{name}/config")["dynamic_batching"]
        assert batching["preferred_batch_size"] == []
        keys = "timeout_action default_timeout_microseconds allow_timeout_override max_queue_size"
        return [batching["default_queue_policy"][key] for key in keys.split()]

    assert policy("strict") == ["DELAY", 1, False, 3]
    assert policy("plain") == ["REJECT", 0, True, 7]
    assert policy("unbatched") == ["REJECT", 0, True, 5]
    assert server.get("/v2/models/file/config")["default_model_filename"] == "file.onnx"
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
    hurried = {"inputs": [tensor], "parameters": {"timeout": 1}}
    assert server.request("POST", "/v2/models/strict/infer", hurried).status == 200
    assert server.request("POST", "/v2/models/plain/infer", hurried).status == 504

    config = server.get("/v2/models/strict/config")
    sent = config | {"parameters": {"myKey": {"stringValue": "v"}}}
    body = {"parameters": {"config": json.dumps(sent)}}
    server.request("POST", "/v2/repository/models/strict/load", body).checked()
    config["parameters"] = {"myKey": {"string_value": "v"}}
    assert server.get("/v2/models/strict/config") == config


BAD_CONFIGS = {
    "max_batch_size: 8\nmax_bach_size: 8": "line 2: unknown field 'max_bach_size'; did you mean",
    'name: "other"': "line 1: name is 'other'",
    "\r\n\r\nmax_batch_size: -1": "line 3: max_batch_size takes whole numbers",
    "max_batch_size: 1\nmax_batch_size: 2": "line 2: 'max_batch_size' was already given on line 1",
    "max_batch_size = 8": "line 1: expected ':'",
    "// note": "a comment starts with #",
    "name: “m”": "plain ASCII",
    'name: "m\n': "line 1: the string never ends",
    'input [\n{ name: "x"\n]': "line 3: expected the '}' of line 2",
    'input [\n{ name: "x" }': "the file ends",
    "a{" * 99: "deeper than 32",
    'input { name: "x"\n data_type: TYPE_FLOAT32 }': "line 2: unknown data_type TYPE_FLOAT32",
    '\ninput { name: "x" data_type: TYPE_INT64 }': "line 2: input 'x' is INT64, but the model has",
    '\ninput { name: "x" dims: [2] }': "line 2: input 'x' has the shape [2], but the model has",
    'output { name: "Y" }': "output 'Y' is not in the model; did you mean 'y'",
    'output { name: "y" label_filename: "../m" }': "must stay inside",
    'output { name: "y" label_filename: "absent.txt" }': "absent.txt: No such file",
    "version_policy { specific { versions: [3, 4] } }": "version 3",
    'input { name: "x" data_type: 15 }': "data_type has no value numbered 15",
    'name: "\\U00110000"': "U+110000 is not a character",
    'name: "\\ud83d"': "U+D83D is not a character",
    'default_model_filename: "model.pt"': "1/model.pt: No such file",
    'parameters { name: "a" }': "has no key",
    'model_operations { op_library_filename: "a.so" }': "custom operator libraries",
    'model_repository_agents { agents { name: "relocation" } }': "repository agents",
    "model_transaction_policy { decoupled: t }": "decoupled",
    'platform: "ensemble"': "and ensemble_scheduling go together",
    'backend: "pytorch"': "only ONNX",
    'backend: "python"': "'In place of a Python step' in docs/from-triton.md",
    "model_transaction_policy { decoupled: true }": "decoupled",
    "max_batch_size: 1".encode("utf-16"): "UTF-16",
    'name: "é"'.encode("latin-1"): "line 1: the string is not UTF-8",
}


def test_bad_configs_give_the_line_and_the_cause(serve, tmp_path):
    for number, config in enumerate(BAD_CONFIGS):
        add_model(tmp_path, str(number), scaler(), config)
    server = serve(add_model(tmp_path, "m", scaler()), "--keep-going")
    index = {model["name"]: model for model in server.post("/v2/repository/index")}
    for number, words in enumerate(BAD_CONFIGS.values()):
        assert index[str(number)]["state"] == "UNAVAILABLE"
        assert words in index[str(number)]["reason"]
    assert [m["name"] for m in server.post("/v2/repository/index", {"ready": True})] == ["m"]
    assert refused(factor, server, "0").status == 503
    assert factor(server, None) == ("1", 2)


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", ["10"]),
        ("version_policy: { latest: { num_versions: 2 } }", ["2", "10"]),
        ("version_policy { all {} }", ["1", "2", "10"]),
        ("version_policy { specific { versions: 1 versions: 2 } }", ["1", "2"]),
    ],
)
def test_version_policy(serve, tmp_path, policy, served):
    versions = {1: scaler(1), 2: scaler(2), 10: scaler(10), "011": scaler(), "new": scaler()}
    server = serve(add_model(tmp_path, "m", versions, policy))
    assert server.get("/v2/models/m")["versions"] == served
    assert factor(server) == (served[-1], int(served[-1]))
    assert factor(server, version=served[0]) == (served[0], int(served[0]))


def test_every_kind_of_source(serve, tmp_path):
    file = scaler(1).save(tmp_path / "plain.onnx")
    scaler(2).save(tmp_path / "folder" / "in a folder.ONNX")
    (tmp_path / "folder" / "notes.txt").write_text("not a model")
    scaler(3).save(tmp_path / "repository" / "nested" / "4" / "model.onnx" / "model.onnx")
    scaler(4).save(tmp_path / "repository" / "named" / "1" / "net.bin")
    add_model(tmp_path / "repository", "named", {}, 'default_model_filename: "net.bin"')
    add_model(tmp_path, "alone", scaler(5))
    sources = [file, f"alias={file}", tmp_path / "folder", f"{tmp_path}/alone/"]
    server = serve(*sources, f"--model-repository={tmp_path}/repository")
    names = [model["name"] for model in server.get("/models")["models"]]
    assert {name: factor(server, name)[1] for name in names} == {
        "alias": 1,
        "alone": 5,
        "in a folder": 2,
        "named": 4,
        "nested": 3,
        "plain": 1,
    }
    assert refused(server.post, "/v2/repository/models/plain/unload").status == 403


def test_startup_failures(tmp_path):
    good, bad = scaler().save(tmp_path / "a" / "m.onnx"), replace(tmp_path / "bad.onnx", b"text")
    (tmp_path / "empty").mkdir()
    for sources, words in [
        ([good, bad], "cannot load model 'bad'"),
        ([tmp_path / "absent.onnx"], "No such file"),
        ([good, good.parent], "both named 'm'"),
        ([tmp_path / "empty"], "found no models"),
        (["s3://bucket/models"], "local files"),
        ([], "nothing to serve"),
    ]:
        with pytest.raises(StartupError, match=words):
            Server(*sources)


def test_the_port_opens_before_the_models_load(serve, tmp_path):
    config = add_model(tmp_path, "m", scaler()) / "m" / "config.pbtxt"
    os.mkfifo(config)
    with config.open("r+b", buffering=0):  # the load waits for as long as this is open
        server = serve(tmp_path, wait=False)
        assert server.get("/v2/health/live") == {"live": True}
        for path in ("/v2/health/ready", "/v2/models/m/ready"):
            reply = server.request("GET", path)
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert refused(factor, server).code == "not_ready"
        assert server.post("/v2/repository/index")[0]["state"] == "LOADING"
    server.wait_ready()
    assert factor(server) == ("1", 2)


def test_poll_follows_the_repository(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", scaler(1)), "--poll", 0.01)
    whole = scaler(2).model.SerializeToString()
    for cut in (0, len(whole) // 2, len(whole) - 6):
        failures = server.log.count("the old one serves on")
        replace(tmp_path / "m" / "2" / "model.onnx", whole[:cut])
        eventually(lambda seen=failures: server.log.count("the old one serves on") > seen)
        assert factor(server) == ("1", 1)
        assert server.get("/v2/health/ready") == {"ready": True}
    replace(tmp_path / "m" / "2" / "model.onnx", whole)
    eventually(lambda: factor(server) == ("2", 2))
    add_model(tmp_path, "new", scaler(3))
    eventually(lambda: server.request("GET", "/v2/models/new/ready").status == 200)
    shutil.rmtree(tmp_path / "m")
    eventually(lambda: server.request("GET", "/v2/models/m/ready").status == 404)


def test_sighup_reloads_what_changed(serve, tmp_path):
    files = [replace(tmp_path / f"{name}.onnx", scaler(1)) for name in "ms"]
    server = serve(*files)
    factor(server)
    replace(files[0], scaler(5))
    assert factor(server) == ("1", 1)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: factor(server) == ("1", 5))
    assert metric(server, "nv_inference_request_success", model="m") >= 3
    server.stop()
    assert (server.log.count("loaded model 'm'"), server.log.count("loaded model 's'")) == (2, 1)


def test_a_hundred_reloads_lose_no_request(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", scaler(1)), "--model-control")
    reloading = True

    def call():
        versions = []
        while reloading:
            version, value = factor(server)
            assert value == int(version)
            assert server.get("/v2/models/m/ready")["ready"]
            versions.append(int(version))
        assert versions == sorted(versions)
        return set(versions)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            for version in range(2, 102):
                add_model(tmp_path, "m", {version: scaler(version)})
                server.request("POST", "/v2/repository/models/m/load").checked()
                assert factor(server) == (str(version), version)
        finally:
            reloading = False
        assert len(set.union(*(caller.result() for caller in callers))) > 10


def test_an_unloaded_model_stays_so_and_a_failed_load_changes_nothing(serve, tmp_path):
    add_model(tmp_path, "other", scaler(1))
    server = serve(add_model(tmp_path, "m", scaler(1)), "--model-control", "--poll", 0.01)
    server.request("POST", "/v2/repository/models/m/unload").checked()
    add_model(tmp_path, "m", scaler(2))
    add_model(tmp_path, "other", scaler(2))
    eventually(lambda: factor(server, "other") == ("1", 2))
    assert refused(factor, server).status == 404
    server.request("POST", "/v2/repository/models/m/load").checked()
    bad = {"parameters": {"config": '{"max_batch_size": "many"}'}}
    assert "max_batch_size" in refused(server.post, "/v2/repository/models/m/load", bad).message
    assert factor(server) == ("1", 2)


def test_a_tape_goes_backward_on_the_version_that_it_recorded(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", scaler(3)), "--model-control")
    session = server.post("/sessions")["session"]
    arrays = f"/sessions/{session}/arrays"
    for name in "xy":
        server.post(arrays, {"name": name, "size": 1})
    server.post(f"{arrays}/x/write", {"index": 0, "value": [[1, 1]]})
    slots = {
        "inputs": {"x": {"array": "x", "index": 0}},
        "store": {"y": {"array": "y", "index": 0}},
    }
    server.post("/infer", {"session": session, "record": True, **slots})
    add_model(tmp_path, "m", {2: scaler(100)})
    server.request("POST", "/v2/repository/models/m/load").checked()
    assert factor(server) == ("2", 100)
    seeds = [{"array": "y", "index": 0, "value": [[1, 2]]}]
    server.post(f"/sessions/{session}/backward", {"seeds": seeds})
    gradient = decode(server.post(f"{arrays}/x@gradients/read", {"index": 0})["value"])
    np.testing.assert_array_equal(gradient, [[3, 6]])
