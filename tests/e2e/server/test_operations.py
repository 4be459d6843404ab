"""Metrics, logs and /openapi.json."""

import json
import re

import jsonschema
import pytest

from support import Graph, Server
from support.serving import metric, refused, scaler

ODD_NAME = 'a "b"\\\n\x1b[2J} 1'


def test_metrics_count_what_happened(serve, tmp_path):
    server = serve(scaler().save(tmp_path / "m.onnx"))
    for rows in (1, 1, 3):
        server.infer({"x": [[1, 2]] * rows})
    refused(server.infer, {"x": [[1]]})
    refused(server.infer, {"z": [[1]]})
    expected = {
        "nv_inference_request_success": 3,
        "nv_inference_request_failure": 2,
        "nv_inference_exec_count": 3,
        "nv_inference_pending_request_count": 0,
        "inferd_request_duration_seconds_count": 3,
        "inferd_plan_cache_misses_total": 2,
    }
    assert {name: metric(server, name, model="m", version="1") for name in expected} == expected
    assert metric(server, "inferd_compute_duration_seconds_bucket", le="+Inf") == 3
    assert metric(server, "inferd_http_requests_total", code="400") == 2
    parts = ["queue", "compute_input", "compute_infer", "compute_output"]
    total = sum(metric(server, f"nv_inference_{part}_duration_us") for part in parts)
    assert 0 < total == pytest.approx(metric(server, "nv_inference_request_duration_us"), abs=4)


@pytest.mark.parametrize("form", ["text", "json"])
def test_users_text_stays_text(serve, tmp_path, form):
    model = scaler().save(tmp_path / "m.onnx")
    server = serve(f"{ODD_NAME}={model}", "--log-requests", "--log-format", form)
    metrics = server.request("GET", "/metrics").text
    assert 'nv_inference_count{model="a \\"b\\"\\\\\\n\x1b[2J} 1",version="1"} 0\n' in metrics
    reply = server.request("POST", "/infer", {"model": "x\nforged"}, {"X-Request-Id": "mine-1"})
    assert reply.headers["X-Request-Id"] == "mine-1"
    reply = server.request("GET", "/v2/models/%FF%0D", None, {"X-Request-Id": "a b\tc"})
    assert re.fullmatch("[0-9a-f]{16}", reply.headers["X-Request-Id"])
    session = server.post("/sessions")["session"]
    server.delete(f"/sessions/{session}")
    server.stop()
    assert "\x1b" not in server.log
    assert session not in server.log
    lines = server.log.splitlines()
    if form == "text":
        assert all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z (info|error) ", line) for line in lines)
        assert 'id="mine-1" method="POST" path="/infer" status=404' in server.log
    else:
        events = [json.loads(line) for line in lines]
        assert any(ODD_NAME in event["message"] for event in events)
        (mine,) = [event for event in events if event.get("id") == "mine-1"]
        assert (mine["status"], "x\nforged" in mine["error"]) == (404, True)


def test_a_session_id_is_never_logged(tmp_path):
    with Server(scaler().save(tmp_path / "m.onnx"), "--log-requests") as server:
        session = server.post("/sessions")["session"]
        for method, path, status in [
            ("GET", f"/sessions/{session}", 200),
            ("GET", f"/sessions/{session}/arrays/absent", 404),
            ("GET", f"/sessions/{session}/mistyped", 404),
            ("GET", f"/v2/sessions/{session}", 404),
            ("PUT", f"/sessions/{session}", 405),
        ]:
            assert server.request(method, path).status == status
    assert server.log.count("/sessions/") == 5
    assert session not in server.log


X = {"x": [[1, 2]]}
# A request for each route that needs a body, in an order in which all succeed.
BODIES = {
    "/infer": {"inputs": X},
    "/gradients": {"inputs": X, "seeds": {"y": {"index": 0}}},
    "/graph/debug": {"inputs": X},
    "/sessions/{session}/backward": {"source": "s"},
    "/sessions/{session}/train": {"inputs": X, "weights": "*", "loss": {"value": "y"}},
    "/explain": {"inputs": X},
    "/sessions/{session}/arrays": {"name": "fresh"},
    "write": {"index": 1, "value": [1]},
    "scatter": {"indices": [1], "value": [[1]]},
    "split": {"lengths": [1, 1], "value": [1, 2]},
    "read": {"index": 0},
    "gather": {"indices": [0]},
    "grad": {"source": "s"},
    "infer": {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]},
}


def set_up(server, path):
    """Makes what the path names, and returns the path with those names in it."""
    server.request("POST", "/v2/repository/models/m/load").checked()
    session = server.post("/sessions")["session"]
    arrays = f"/sessions/{session}/arrays"
    server.post(arrays, {"name": "h", "size": 2, "element_shape": [1]})
    if not path.endswith("split"):
        server.post(f"{arrays}/h/write", {"index": 0, "value": [1]})
    if "/weights/" in path:
        server.post(f"/sessions/{session}/train", {"weights": "*", "steps": 0})
    if "/sources/" in path:
        server.post(f"{arrays}/h/grad", {"source": "s"})
    names = {"model": "m", "version": "1", "session": session, "source": "s", "file": "main.js"}
    return re.sub(r"\{(\w+)\}", lambda match: names.get(match[1], "h"), path)


def weighted():
    g = Graph()
    return g.build(g.Mul(g.input([[1.0, 2.0]], "x"), [2.0, 3.0], outputs="y"))


def test_openapi_is_true_to_the_routes(tmp_path):
    with Server(weighted().save(tmp_path / "m.onnx"), "--model-control") as server:
        document = server.get("/openapi.json")

        def check(value, schema):
            jsonschema.Draft202012Validator(
                schema | {"components": document["components"]}
            ).validate(value)

        assert {"/infer", "/metrics", "/v2/models/{model}/infer"} <= set(document["paths"])
        assert {"/explain", "/sessions/{session}/train"} <= set(document["paths"])
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                body = (
                    BODIES.get(path, BODIES.get(path.rsplit("/")[-1])) if method == "post" else None
                )
                if body is not None:
                    check(body, operation["requestBody"]["content"]["application/json"]["schema"])
                target = set_up(server, path)
                if method == "put":
                    body = server.request("GET", target).body
                reply = server.request(method.upper(), target, body)
                assert reply.status == 200, f"{method} {path}: {reply.text}"
                content = operation["responses"]["200"].get("content")
                if content is None:
                    assert reply.body == b"", path
                    continue
                schemas = {key.split(";")[0]: value for key, value in content.items()}
                schema = (schemas.get("*/*") or schemas[reply.headers.get_content_type()])["schema"]
                if reply.headers.get_content_type() == "application/json":
                    closed = {"additionalProperties": False} if "properties" in schema else {}
                    check(reply.json(), schema | closed)
            wrong = server.request("PATCH", set_up(server, path))
            assert set(wrong.headers["Allow"].lower().split(", ")) == set(methods), path
            check(wrong.json(), {"$ref": "#/components/schemas/Error"})


def test_a_required_key_that_is_null_is_missing(serve, tmp_path):
    server = serve(scaler().save(tmp_path / "m.onnx"), "--model-control")
    tried = set()
    for path, methods in server.get("/openapi.json")["paths"].items():
        if content := methods.get("post", {}).get("requestBody", {}).get("content"):
            for key in content["application/json"]["schema"]["required"]:
                body = BODIES.get(path) or BODIES[path.split("/")[-1]]
                error = refused(server.post, set_up(server, path), body | {key: None})
                assert (error.status, error.message) == (400, f"the body: '{key}' is missing")
                tried.add(key)
    assert {"source", "index", "indices", "lengths", "value", "name"} <= tried
    error = refused(server.post, "/gradients", BODIES["/gradients"] | {"seeds": None})
    assert error.message == "the body: 'seeds' is missing"
