"""What a config asks of loading: the checksum agent, and model_warmup."""

import hashlib
import signal

import numpy as np
import pytest

from support import Server
from support.serving import ENDLESS, add_model, counter, eventually, lookup, metric, replace, scaler
from support.triton_models import add_ensemble, step

pytestmark = pytest.mark.no_tsan("one thread loads")


def checksums(**digests):
    entries = "".join(f'parameters {{ key: "{k}" value: "{v}" }}' for k, v in digests.items())
    return f'model_repository_agents {{ agents {{ name: "checksum" {entries} }} }}'


def reasons(server):
    return {model["name"]: model["reason"] for model in server.post("/v2/repository/index")}


def test_checksums(serve, tmp_path):
    model, large = scaler().model.SerializeToString(), bytes(range(256)) * 3001
    md5 = hashlib.md5(model).hexdigest()
    good = {
        "MD5:1/model.onnx": md5.upper(),
        "sha256:large": hashlib.sha256(large).hexdigest(),
        "SHA512:large": hashlib.sha512(large).hexdigest(),
    }
    bad = {
        f"has the MD5 checksum {md5}, but the config expects {md5[:-1]}": {
            "MD5:1/model.onnx": md5[:-1]
        },
        "absent: No such file": good | {"MD5:absent": md5},
        "unknown checksum 'CRC'": {"CRC:large": "0"},
        "must stay inside": {"MD5:../good/large": md5},
        'a key such as "MD5:1/model.onnx"': {"large": md5},
    }
    for name, digests in [("good", good), *zip("abcde", bad.values())]:
        replace(add_model(tmp_path, name, model, checksums(**digests)) / name / "large", large)
    server = serve(tmp_path, "--keep-going")
    found = reasons(server)
    assert found["good"] == ""
    for name, words in zip("abcde", bad):
        assert words in found[name]

    add_model(tmp_path, "good", scaler(3))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "but the config expects" in reasons(server)["good"])
    assert server.infer_v2("good", {"x": np.ones((1, 2), np.float32)})["y"].tolist() == [[2, 2]]


def sample(rows, data, name="x", more=""):
    inputs = f'inputs {{ key: "{name}" value {{ {data} }} }}'
    return f'model_warmup {{ name: "w" batch_size: {rows} {more} {inputs} }}'


def test_warm_up_plans_its_shapes_and_counts_no_request(serve, tmp_path):
    config = 'max_batch_size: 8 input { name: "x" dims: [2, 1] reshape { shape: 2 } }'
    config += sample(3, "data_type: TYPE_FP32 dims: [2, 1] random_data: true", more="count: 2")
    config += sample(5, "zero_data: true") + sample(0, 'input_data_file: "skipped"')
    server = serve(add_model(tmp_path, "m", scaler(), config))
    assert "warning" not in server.log
    assert metric(server, "nv_inference_request_success") == 0
    planned = metric(server, "inferd_plan_cache_misses_total")
    for rows, new_plans in [(3, 0), (5, 0), (4, 1)]:
        server.infer_v2("m", {"x": np.ones((rows, 2, 1), np.float32)})
        assert metric(server, "inferd_plan_cache_misses_total") == planned + new_plans


def test_a_warm_up_that_fails_is_a_warning(serve, tmp_path):
    def from_file(name):
        return sample(2, f'data_type: TYPE_INT64 dims: 1 input_data_file: "{name}"', "index")

    configs = {
        None: from_file("fits"),
        "model_warmup 'w': node": from_file("too_far"),
        "warmup/absent: No such file": from_file("absent"),
        "must stay inside": from_file("../config.pbtxt"),
        "batch_size is 9, and the most is 4": sample(9, "zero_data: true", "index"),
        "has datatype FP32, expected INT64": sample(1, "data_type: 11 zero_data: true", "index"),
        "no input named 'x'": sample(1, "zero_data: true"),
        "unknown field 'zeros'": sample(1, "zeros: true", "index"),
        "--max-run-memory": sample(1, f"dims: {2**40} zero_data: true", "index"),
    }
    for number, config in enumerate(configs.values()):
        add_model(tmp_path, str(number), lookup(), "max_batch_size: 4 " + config)
        replace(tmp_path / f"{number}/warmup/fits", np.int64([2, 99]).tobytes())
        replace(tmp_path / f"{number}/warmup/too_far", np.int64([3]).tobytes())
    server = serve(tmp_path)
    warnings = [line for line in server.log.splitlines() if "warning" in line]
    for number, (line, words) in enumerate(zip(warnings, list(configs)[1:], strict=True), 1):
        assert f"model '{number}' is served without its warm-up" in line
        assert words in line
    assert set(reasons(server).values()) == {""}


def test_a_stop_during_a_members_warm_up_is_no_failure(tmp_path):
    endless = sample(1, 'data_type: TYPE_INT64 input_data_file: "trips"', "trips")
    add_model(tmp_path, "member", counter(), endless)
    replace(tmp_path / "member/warmup/trips", np.int64(ENDLESS).tobytes())
    add_model(tmp_path, "early", scaler())
    steps = step("early", {"x": "IN"}, {"y": "a"}), step("member", {"trips": "a"}, {"y": "OUT"})
    with Server(add_ensemble(tmp_path, "above", *steps), wait=False) as server:
        eventually(lambda: "loaded model 'early'" in server.log)
