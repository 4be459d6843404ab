"""`inferd tritonserver`, on free loopback ports. `make test-image` has Triton's own."""

import json
import re
import shutil
import socket

import grpc
import numpy as np
import pytest

from support import INFERD, Client, Server, StartupError, grpc_client, run_inferd
from support import server as support_server
from support.certificates import self_signed
from support.serving import add_model, eventually, metric, refused, replace, scaler
from support.triton_models import add_chain, add_ensemble, step

X = np.ones((1, 2), np.float32)
LOOPBACK = {"INFERD_HOST": "127.0.0.1"}
FREE_PORTS = "--http-port=0", "--grpc-port=0", "--metrics-port=0"
# What Triton does not need in order to run an ONNX model, from ModelMesh's runtime and others.
TUNING = {
    "--strict-model-config": "false",
    "--backend-config": "onnxruntime,enable-global-threadpool=1",
    "--cache-config": "redis,password=hunter2",
    "--log-verbose": "1",
}


class Triton(Server):
    def __init__(self, *args, env=None, **options):
        super().__init__(*args, env=LOOPBACK | (env or {}), **options)

    def _arguments(self, port, args):
        return "tritonserver", *FREE_PORTS, *args

    def doubles(self, model="a", headers=None):
        with grpc_client.channel(self) as channel:
            return scaled(channel, model, headers) == 2

    def ready_models(self):
        return [entry["name"] for entry in self.post("/v2/repository/index", {"ready": True})]

    def addresses(self):
        found = re.findall(r"(listening|gRPC|metrics) on (?:\w+://)?(\S+):\d+", self.log)
        return dict(found)


class OnlyGrpc(Triton):
    def _wait_listening(self):
        self.port = self.grpc_port

    def wait_ready(self):
        eventually(lambda: re.search(r"info +ready", self.log))


def scaled(channel, model="a", headers=None):
    request = grpc_client.infer_request(model, {"x": X})
    reply = grpc_client.stub(channel).ModelInfer(request, metadata=headers, timeout=60)
    return grpc_client.outputs(reply)["y"][0, 0]


@pytest.fixture
def root(tmp_path):
    return add_model(add_model(tmp_path / "models", "a", scaler()), "b", scaler(3))


@pytest.fixture
def store(root):
    return f"--model-store={root}"


def test_three_ports_one_warning_and_no_extras(root):
    tuning = [word for pair in TUNING.items() for word in pair]
    others = "--allow-http=True", "--allow-sagemaker=false", "--disable-auto", "--log-verbose=2"
    with Triton("--model-repo", root, f"--model-store={root}", *tuning, *others) as server:
        assert server.infer_v2("b", {"x": X})["y"].tolist() == [[3, 3]] and server.doubles()
        scraper = Client(server.metrics_port)
        assert metric(scraper, "nv_inference_request_success") == 2
        scraper.close()
        assert server.request("GET", "/metrics").status == 404
        for method, path in (
            ("GET", "/graph/text?model=a"),
            ("POST", "/gradients"),
            ("POST", "/sessions"),
            ("GET", "/"),
        ):
            error = refused(server.request(method, path, "{}").checked)
            assert (error.status, "under tritonserver" in error.message) == (403, True)
        assert refused(server.post, "/v2/repository/models/a/unload").status in (403, 503)
    (warning,) = re.findall(r"warning (.*)", server.log)
    assert re.findall(r"--[\w-]+", warning) == [*TUNING, "--disable-auto-complete-config"]
    assert "hunter2" not in server.log


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (
            "--http-restricted-api=model-repository:key=hunter2",
            "--http-restricted-api: only the whole",
        ),
        ("--grpc-restricted=inference:key=hunter2", "--grpc-restricted-protocol: only the whole"),
        ("--allow-sagemaker=true --allow-http=false --allow-grpc=false", "SageMaker"),
        ("--allow-vertex-ai=1", "Vertex AI"),
        ("--allow-client-shm=true", "shared memory"),
        ("--grpc-use-ssl=true --grpc-server-cert=c", "needs --grpc-server-cert and"),
        ("--grpc-use-ssl-mutual=1 --grpc-server-cert=c --grpc-server-key=k", "--grpc-root-cert"),
        ("--grpc-use-ssl --allow-http=true", "--grpc-use-ssl: expected true or false"),
        ("--allow-http=false --allow-grpc=off", "both false"),
        ("--http-port=65536", "--http-port: expected a whole number"),
        ("--http-max-input-size=0", "--http-max-input-size: expected a size"),
        ("--model-control-mode=lazy", "not one of none, poll, explicit"),
        ("--load-model=a", "needs --model-control-mode=explicit"),
        ("--model-control=explicit --load-model=a --load-model=*", "no other --load-model"),
        ("--model-config-name=", "--model-config-name is empty"),
        ("--model-config-name=../a", "a path, not a name"),
        ("--http-prot=1", "did you mean 'http-port'"),
        ("--allow-g=false", "any of --allow-grpc --allow-gpu-metrics"),
        ("--threads=2", "set INFERD_THREADS"),
        ("--host=127.0.0.1", "set INFERD_HOST"),
        ("--http-port", "--http-port needs a value"),
        ("--help=true", "--help takes no value"),
        ("-model-store=x", "two dashes"),
        ("/models", "unexpected argument '/models'"),
    ],
)
def test_refusals_name_their_cause(store, args, words):
    done = run_inferd("tritonserver", store, *FREE_PORTS, *args.split(), env=LOOPBACK, timeout=30)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("args", "env", "words"),
    [
        ("tritonserver", {}, "give --model-repository"),
        ("tritonserver --model-store=absent --model-control=explicit", {}, "absent: No such file"),
        ("tritonserver --model-store=MODELS/a=b --model-control=explicit", {}, "No such file"),
        ("tritonserver --model-store=MODELS --model-control=explicit --load-model=c", {}, "'c'"),
        ("tritonserver --model-store=s3://bucket/models", {}, "local files only"),
        ("tritonserver --model-store=MODELS --http-port=1 --grpc-port=1", {}, "HTTP and gRPC"),
        ("tritonserver", {"AIP_MODE": "PREDICTION"}, "Vertex AI"),
        ("serve", {"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "a"}, "SageMaker"),
    ],
)
def test_what_it_cannot_serve(root, args, env, words):
    free = {f"INFERD_{name}": "0" for name in ("PORT", "GRPC_PORT", "METRICS_PORT")}
    args = [word.replace("MODELS", str(root)) for word in args.split()]
    done = run_inferd(*args, env=LOOPBACK | free | env, timeout=30)
    assert (done.returncode in (1, 2), words in done.stderr) == (True, True), done.stderr


def test_an_empty_repository_under_explicit_control(tmp_path):
    with Triton(f"--model-store={tmp_path}", "--model-control-mode=EXPLICIT") as server:
        assert server.ready_models() == []
        add_model(tmp_path, "a", scaler())
        server.request("POST", "/v2/repository/models/a/load").checked()
        assert server.doubles()


@pytest.mark.parametrize(
    ("names", "loaded"), [([], []), (["b", "b"], ["b"]), (["*"], ["a", "b"])], ids=str
)
def test_explicit_control_loads_what_is_named(store, names, loaded):
    flags = [f"--load-model={name}" for name in names]
    with Triton(store, "--model-control-mode=explicit", *flags) as server:
        assert server.ready_models() == loaded
        with grpc_client.triton_client(server) as client:
            assert [name for name in "ab" if client.is_model_ready(name)] == loaded


def test_a_named_model_may_be_missing_if_errors_do_not_end_it(store):
    flags = "--model-control-mode=explicit", "--load-model=a", "--load-model=c"
    with Triton(store, *flags, "--exit-on-error=false") as server:
        assert (server.ready_models(), "has no model 'c'" in server.log) == (["a"], True)


def test_members_come_and_go_with_their_ensembles(tmp_path):
    add_ensemble(add_chain(tmp_path), "outer", step("chain", {"IN": "IN"}, {"OUT": "OUT"}))
    add_ensemble(tmp_path, "other", step("triple", {"x": "IN"}, {"y": "OUT"}))
    flags = f"--model-store={tmp_path}", "--model-control-mode=explicit", "--load-model=outer"
    with Triton(*flags) as server:

        def after(action, model, **parameters):
            path = f"/v2/repository/models/{model}/{action}"
            server.request("POST", path, {"parameters": parameters}).checked()
            return server.ready_models()

        assert server.ready_models() == ["chain", "double", "outer", "triple"]
        assert after("unload", "double") == ["triple"]
        after("load", "other"), after("unload", "other")
        assert server.request("GET", "/v2/health/ready").status == 200
        after("load", "outer")
        assert after("unload", "outer") == ["chain", "double", "triple"]
        after("load", "outer"), after("load", "other")
        assert after("unload", "outer", unload_dependents=True) == ["other", "triple"]
        after("load", "double"), after("load", "outer")
        after("unload", "other", unload_dependents=True)
        assert after("unload", "outer", unload_dependents=True) == ["double"]


def test_timeouts_and_warm_ups_follow_triton(tmp_path):
    """Each model waits for a second row, until its delay has passed."""
    for name, delay_us, policy in [
        ("heeds", 60e6, "allow_timeout_override: true"),
        ("not", 5e4, ""),
    ]:
        waits = f"max_queue_delay_microseconds: {delay_us:.0f} default_queue_policy {{ {policy} }}"
        add_model(tmp_path, name, scaler(), f"max_batch_size: 2 dynamic_batching {{ {waits} }}")
    add_model(tmp_path, "cold", scaler(), "model_warmup { batch_size: 1 }")
    with Triton(
        f"--model-store={tmp_path}", "--exit-on-error=false", "--strict-readiness=false"
    ) as server:
        error = refused(server.infer_v2, "heeds", {"x": X}, timeout=1000)
        assert (error.status, error.message) == (503, "Request timeout expired")
        assert server.infer_v2("not", {"x": X}, timeout=1000)["y"][0, 0] == 2
        assert "cannot load model 'cold': model_warmup '': input 'x' is missing" in server.log


def test_polling_and_a_named_configuration(root, store):
    for name in "ab":
        replace(root / name / "config.pbtxt", b"max_batch_size: 2")
    replace(root / "a" / "configs" / "wide.pbtxt", b"max_batch_size: 9")
    polling = "--model-control-mode=poll", "--repository-poll-secs=0.05"
    with Triton(store, *polling, "--model-config-name=wide") as server:
        assert [server.get(f"/v2/models/{name}/config")["max_batch_size"] for name in "ab"] == [
            9,
            2,
        ]
        add_model(root, "c", scaler())
        eventually(lambda: "c" in server.ready_models())


def test_a_broken_model_and_readiness(root, store):
    replace(root / "broken" / "1" / "model.onnx", b"not a model")
    with pytest.raises(StartupError, match="cannot load model 'broken'"):
        Triton(store)
    with Triton(store, "--exit-on-error=false", wait=False) as server:
        eventually(lambda: "cannot load model 'broken'" in server.log)
        assert server.doubles() and server.request("GET", "/v2/health/ready").status != 200
    with Triton(store, "--exit-on-error=false", "--strict-readiness=false") as server:
        assert server.ready_models() == ["a", "b"]


def test_our_settings_apply_where_no_flag_does(root, store, tmp_path):
    (tmp_path / "keys").write_text("secret\n")
    own = {"api-key-file": str(tmp_path / "keys"), "model-control": True, "disable": "ui"}
    (tmp_path / "own.json").write_text(json.dumps(own | {"max-body": "1MiB"}))
    env = {"INFERD_CONFIG": str(tmp_path / "own.json"), "INFERD_THREADS": "3"}
    env |= {"INFERD_HOST": "127.0.0.3", "INFERD_MODEL_REPOSITORY": "absent", "INFERD_PORT": "1"}
    flags = store, "--http-address=127.0.0.1", "--model-control-mode=none"
    flags += ("--http-max-input-size=1000",)
    with Triton(*flags, env=env, headers={"Authorization": "Bearer secret"}) as server:
        assert "3 compute threads" in server.log
        on = {"listening": "127.0.0.1", "gRPC": "127.0.0.3", "metrics": "127.0.0.1"}
        assert server.addresses() == on
        assert server.request("GET", "/v2", headers={"Authorization": "none"}).status == 401
        assert refused(server.infer_v2, "a", {"x": np.tile(X, (200, 1))}).status == 413
        assert refused(server.post, "/v2/repository/models/a/unload").status in (403, 503)
        assert refused(server.get, "/graph/nodes", model="a").status == 403


@pytest.mark.parametrize("flag", ["ssl=true", "ssl-mutual=false", "ssl-mutual=true"])
def test_grpc_over_tls(store, tmp_path, flag):
    (cert, key), signed, stranger = (self_signed(tmp_path / name) for name in "abc")
    files = f"--grpc-server-cert={cert}", f"--grpc-server-key={key}", f"--grpc-root={signed[0]}"

    def is_served(*identity, secure=True):
        pems = [file.read_bytes() for file in (cert, *reversed(identity))]
        with grpc_client.channel(server, secure and grpc.ssl_channel_credentials(*pems)) as channel:
            try:
                return scaled(channel) == 2
            except grpc.RpcError:
                return False

    with Triton(store, f"--grpc-use-{flag}", *files) as server:
        assert is_served(*signed) and not is_served(secure=False)
        assert is_served() == is_served(*stranger) == (flag != "ssl-mutual=true")


def test_a_link_named_tritonserver_and_its_health_check(store, tmp_path, monkeypatch):
    """A copy of the program, so that --find sees no other test's daemon."""
    program, link = shutil.copy(INFERD, tmp_path / "inferd"), tmp_path / "tritonserver"
    link.symlink_to(program)

    def health():
        monkeypatch.setattr(support_server, "INFERD", str(program))
        return run_inferd("health", "--find", env=LOOPBACK | {"INFERD_PORT": "0"}).stdout

    def start(kind, *flags):
        monkeypatch.setattr(support_server, "INFERD", str(link))
        monkeypatch.setattr(kind, "_arguments", lambda self, port, args: (*FREE_PORTS, *args))
        return kind(store, *flags)

    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    with start(Triton, f"--http-port={port}", "--allow-grpc=0", "--allow-metrics=0") as server:
        assert (health(), list(server.addresses())) == ("ready\n", ["listening"])
    with start(OnlyGrpc, f"--grpc-port={port}", "--allow-http=false") as server:
        assert (health(), list(server.addresses())) == ("listening\n", ["gRPC", "metrics"])
        assert server.doubles()
    assert health() == ""


@pytest.mark.parametrize("port", ["http", "grpc", "metrics"])
def test_an_address_that_is_none_is_named(store, port):
    with pytest.raises(StartupError, match=r"cannot resolve the address 1::2::3: "):
        Triton(store, f"--{port}-address=1::2::3")


def test_an_address_in_brackets(store):
    with Triton(store, "--grpc-address=[127.0.0.1]") as server:
        assert server.doubles()


def test_a_grpc_port_that_is_opened_only_if_free(serve, root):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        env = {"INFERD_GRPC_PORT_IF_FREE": str(port)}
        assert f"no gRPC: cannot listen on 127.0.0.1 port {port}" in serve(root, env=env).log
    with Server(root, port=port, env=env) as server:
        assert "gRPC on" not in server.log
    assert serve(root, env=env).grpc_port == port
