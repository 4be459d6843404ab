"""Three replicas behind nginx, configured by config/deploy/nginx.conf, under load."""

import contextlib
import json
import secrets
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import ROOT, ApiError, Client, Server, decode, grpc_client
from support.serving import metric, read_reply, refused, send

EXAMPLE = ROOT / "examples" / "digits"
REQUEST = json.loads((EXAMPLE / "request.json").read_text())
# One process that keeps all its files in its own folder, so that it needs no privileges.
MAIN_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; include site.conf;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def replicas():
    servers = [Server(EXAMPLE, "--model-control", "--grpc-port", 0) for _ in range(3)]
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def proxy(replicas, tmp_path):
    client = Client(free_port())
    site = (ROOT / "config" / "deploy" / "nginx.conf").read_text()
    site = site.replace("listen 8000", f"listen 127.0.0.1:{client.port}")
    client.grpc_address = f"127.0.0.1:{free_port()}"
    site = site.replace("listen 8001", f"listen {client.grpc_address}")
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"inferd-{number}:8001", replica.grpc_address)
        site = site.replace(f"inferd-{number}:8000", f"127.0.0.1:{replica.port}")
    (tmp_path / "site.conf").write_text(site)
    (tmp_path / "nginx.conf").write_text(MAIN_CONFIG)
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        while not (tmp_path / "nginx.pid").exists():
            assert nginx.poll() is None, "nginx did not start"
            time.sleep(0.01)
        yield client
        client.close()
        nginx.terminate()


@contextlib.contextmanager
def load(proxy, clients=6):
    """Stateless requests run all through the block, and each must get the right answer."""
    finished, answers = threading.Event(), []

    def ask():
        while not finished.is_set():
            answers.append(decode(proxy.post("/infer", REQUEST)["outputs"]["logits"]).argmax())

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(ask) for _ in range(clients)]
        try:
            yield answers
        finally:
            finished.set()
        for future in futures:
            future.result()
    assert set(answers) == {7}


def open_sessions(proxy, count=60):
    """Half with an id that the client proposes, and half with one that the proxy draws."""
    sessions = []
    for i in range(count):
        headers = {"Inferd-Session": secrets.token_urlsafe(24) + "_.~-"} if i % 2 else {}
        session = proxy.post("/sessions", headers=headers)["session"]
        proxy.post(f"/sessions/{session}/arrays", {"name": "y", "dynamic_size": True})
        sessions.append(session)
    return sessions


def store(proxy, session, index):
    body = REQUEST | {"session": session, "store": {"logits": {"array": "y", "index": index}}}
    proxy.post("/infer", body, {"Inferd-Session": session})


def held_by(replica, sessions):
    return {s for s in sessions if replica.request("GET", f"/sessions/{s}").status == 200}


def test_sessions_stay_on_their_replica(replicas, proxy):
    with load(proxy):
        sessions = open_sessions(proxy)
        for index in range(5):
            for session in sessions:
                store(proxy, session, index)
        for session in sessions:
            logits = decode(proxy.post(f"/sessions/{session}/arrays/y/concat")["value"])
            assert np.array_equal(logits.argmax(1), [7] * 5)
    shares = [held_by(replica, sessions) for replica in replicas]
    assert all(shares) and sorted(s for share in shares for s in share) == sorted(sessions)


@pytest.mark.parametrize("path", ["/sessions/", "/%73essions", "/sessions/?"])
def test_every_spelling_of_a_new_session_is_hashed(proxy, path):
    for _ in range(20):
        session = proxy.post(path)["session"]
        assert proxy.get(f"/%73essions/%{ord(session[0]):x}{session[1:]}/")["arrays"] == []


@pytest.mark.parametrize("path", ["/sessions/a{}", "/sessions/{}/arrays", "/sessions/a/arrays/{}"])
@pytest.mark.parametrize("line_end", ["%0d%0a", "%0a"])
def test_a_path_cannot_add_a_header(proxy, path, line_end):
    """The daemon would echo this one."""
    reply = proxy.request("POST", path.format(f"{line_end}X-Request-Id:%20added"))
    assert reply.status in (404, 405)
    assert reply.headers["X-Request-Id"] != "added"


@pytest.mark.parametrize("action", ["load", "unload", "unload/", "%75nload", "unload?a=1"])
def test_no_replica_is_loaded_or_unloaded_alone(replicas, proxy, action):
    error = refused(proxy.post, f"/v2/repository/models/digits/{action}")
    assert (error.status, error.code, "--poll" in error.message) == (403, "forbidden", True)
    for server in (proxy, *replicas):
        assert [model["state"] for model in server.post("/v2/repository/index")] == ["READY"]


def served_by_each(replicas):
    return [metric(replica, "nv_inference_request_success") for replica in replicas]


def test_grpc_calls_are_spread_unless_they_name_a_session(replicas, proxy):
    pixels = np.float32(REQUEST["inputs"]["pixels"])
    request = grpc_client.infer_request("digits", {"pixels": pixels})
    with grpc_client.channel(proxy) as channel:
        stub = grpc_client.stub(channel)
        replies = [stub.ModelInfer(request) for _ in range(60)]
        spread = served_by_each(replicas)
        replies += [stub.ModelInfer(request, metadata=[("inferd-session", "7")]) for _ in range(9)]
        assert sorted(np.subtract(served_by_each(replicas), spread)) == [0, 0, 9]
        replies += [reply.infer_response for reply in stub.ModelStreamInfer(iter([request] * 5))]
    assert all(spread)
    assert [grpc_client.outputs(reply)["logits"].argmax() for reply in replies] == [7] * 74


def test_grpc_loads_and_unloads_no_replica_alone(proxy):
    with grpc_client.triton_client(proxy) as client:
        for action in (client.load_model, client.unload_model):
            status, message = grpc_client.failure(action, "digits")
            assert (status, "only one replica" in message) == ("PERMISSION_DENIED", True)


def test_a_probe_needs_no_host_header(proxy):
    with send(proxy, b"GET /v2/health/ready HTTP/1.0\r\n\r\n") as connection:
        assert read_reply(connection)[0] == 200


def test_a_rolling_restart_fails_no_stateless_request(replicas, proxy):
    with load(proxy) as answers:
        for i in [0, 1, 2] * 3:
            replicas[i].stop()
            time.sleep(0.1)
            replicas[i] = Server(EXAMPLE, port=replicas[i].port)
            time.sleep(0.1)
    assert len(answers) > 100


def test_a_session_whose_replica_is_gone_gets_a_404(replicas, proxy):
    sessions = open_sessions(proxy)
    lost = held_by(replicas[0], sessions)
    assert lost
    with load(proxy):
        replicas[0].kill()
        for session in sessions:
            if session not in lost:
                store(proxy, session, 0)
                continue
            with pytest.raises(ApiError, match="session") as refusal:
                store(proxy, session, 0)
            assert refusal.value.status == 404
