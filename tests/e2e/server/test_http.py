"""The transport: framing, limits, slow clients, keys, origins and TLS."""

import contextlib
import gzip
import http.client
import json
import resource
import signal
import socket
import ssl
import time
from pathlib import Path

import pytest

from support import Server, StartupError
from support.certificates import self_signed
from support.serving import (
    eventually,
    is_closed,
    metric,
    raw_request,
    read_reply,
    refused,
    scaler,
    send,
)

BODY = b'{"inputs": {"x": [[1, 2]]}}'
HEAD = b"POST /infer HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scaler().save(tmp_path_factory.mktemp("models") / "m.onnx")


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "--max-body", "1MiB", "--allow-origin", "https://app.example") as started:
        yield started


def test_routing(server):
    assert "did you mean '/infer'" in refused(server.post, "/infr").message
    reply = server.request("GET", "/infer")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    assert server.request("HEAD", "/v2/health/live").status == 200
    assert server.get("/v2/models/m/", anything=1)["name"] == "m"
    assert "'m/ready'" in refused(server.get, "/v2/models/m%2Fready").message
    assert refused(server.get, "/v2/models/m%00x").status == 400
    assert "\ufffd" in refused(server.get, "/v2/models/%FF").message
    assert "unknown key 'limit'" in refused(server.get, "/models", limit=1).message


def exchange(server, line, *headers, body=b""):
    """The status, headers and raw body of the reply to a request that is sent as it is spelled."""
    if not any(header.startswith("Host:") for header in headers):
        headers = ("Host: localhost", *headers)
    lines = [f"{line} HTTP/1.1", *headers, f"Content-Length: {len(body)}", "", ""]
    with send(server, "\r\n".join(lines).encode() + body) as connection:
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        with reply:
            return reply.status, reply.headers, reply.read()


@pytest.mark.parametrize(
    ("line", "host", "status"),
    [
        ("GET http://localhost/v2/health/live", "localhost", 200),
        ("GET HTTPS://127.0.0.1:1/v2/models/m?any=thing", "localhost", 200),
        ("GET http://[::1]:8000", "localhost", 200),
        ("GET http://localhost/models?limit=1", "localhost", 400),
        ("GET http://localhost/models", "rebound.example", 200),
        ("GET http://rebound.example/models", "localhost", 403),
        ("GET http://localhost:1@rebound.example/models", "localhost", 400),
        ("GET http:///models", "localhost", 400),
        ("GET ftp://localhost/models", "localhost", 404),
        ("GET /v2/health/%6cive", "localhost", 200),
        ("GET /v2%2Fhealth/live", "localhost", 404),
        ("OPTIONS *", "localhost", 200),
        ("GET *", "localhost", 404),
        ("GET /models", "", 200),
        ("GET /models", "localhost.:80", 200),
        ("GET /models", "rebound.example.", 403),
    ],
)
def test_forms_of_a_target(server, line, host, status):
    assert exchange(server, line, f"Host: {host}")[0] == status


def test_no_form_of_a_target_avoids_a_key_or_a_switch(serve, model, tmp_path):
    (tmp_path / "keys").write_text("key")
    server = serve(model, "--api-key-file", tmp_path / "keys", "--disable", "graph")
    for target, with_key in [
        ("http://localhost/models", 200),
        ("http://localhost/graph/nodes", 403),
        ("/%67raph/nodes", 403),
    ]:
        assert exchange(server, f"GET {target}")[0] == 401
        assert exchange(server, f"GET {target}", "Authorization: Bearer key\t")[0] == with_key


@pytest.mark.parametrize("space", [" ", "\t", " \t "])
def test_space_around_a_header_is_no_part_of_it(server, space):
    def padded(**headers):
        return [f"{k.replace('_', '-')}:{space}{v}{space}" for k, v in headers.items()]

    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2]}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 8}}]}).encode()
    headers = padded(
        Host="localhost",
        Origin="https://app.example",
        X_Request_Id="mine",
        Content_Encoding="gzip",
        Accept_Encoding="gzip",
        Inference_Header_Content_Length=len(head),
    )
    body = gzip.compress(head + bytes(8))
    status, got, reply = exchange(server, "POST /v2/models/m/infer", *headers, body=body)
    assert (status, got["X-Request-Id"]) == (200, "mine")
    assert got["Access-Control-Allow-Origin"] == "https://app.example"
    assert json.loads(gzip.decompress(reply))["outputs"][0]["data"] == [0, 0]
    assert exchange(server, "GET /models", *padded(Sec_Fetch_Site="cross-site"))[0] == 403
    name = space.encode().hex() * 16
    reply = exchange(server, "POST /sessions", *padded(Inferd_Session=name[:32]))[2]
    assert json.loads(reply)["session"] == name[:32]


def test_a_list_may_have_gaps_and_several_lines(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
    body = gzip.compress(json.dumps({"inputs": [tensor]}).encode())
    line = "POST /v2/models/m/infer"
    sent = ["Content-Encoding: identity", "Content-Encoding: , GZIP ,"]
    accepted = ["Accept-Encoding: br", "Accept-Encoding: deflate;q=0.1, x-gzip ; q=0.5"]
    status, headers, _ = exchange(server, line, *sent, *accepted, body=body)
    assert (status, headers["Content-Encoding"]) == (200, "gzip")
    status, _, reply = exchange(server, line, *sent * 2, body=gzip.compress(body))
    assert (status, b"Content-Encoding: expected" in reply) == (400, True)
    asked = [f"Access-Control-Request-Headers: {name}" for name in "abc"]
    headers = exchange(server, "OPTIONS /infer", "Origin: https://app.example", *asked)[1]
    assert headers["Access-Control-Allow-Headers"] == "a, b, c"


def test_pipelined_and_chunked_requests(server):
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))
    chunked = HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + chunks
    with send(
        server, chunked + raw_request("/nowhere", BODY) + raw_request("/infer", BODY)
    ) as link:
        assert [read_reply(link)[0] for _ in range(3)] == [200, 404, 200]


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Length: 2\r\nContent-Length: 3",
        b"Content-Length: 2\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: gzip, chunked",
        b"Content-Length : 2",
        b"Transfer-Encoding\t: chunked",
    ],
)
def test_ambiguous_framing_is_refused(server, headers):
    with send(server, HEAD + headers + b"\r\n\r\n") as connection:
        # libmicrohttpd 1.0 refuses most of these itself, not in JSON, and a coding with 501.
        with http.client.HTTPResponse(connection) as reply:
            reply.begin()
            assert reply.status in ((400, 501) if b"gzip" in headers else (400,)) and reply.read()
        assert is_closed(connection)


def test_a_body_past_the_limit(server):
    assert server.request("POST", "/infer", BODY.ljust(2**20)).status == 200
    assert refused(server.post, "/infer", BODY.ljust(2**20 + 1)).status == 413
    assert refused(server.post, "/infer", BODY.ljust(20 * 2**20)).status == 413
    chunk = b"100000\r\n" + bytes(2**20) + b"\r\n"
    for rest in (
        b"Content-Length: 2000000\r\nExpect: 100-continue\r\n\r\n",
        b"Content-Length: 999999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 2 + b"0\r\n\r\n",
    ):
        with send(server, HEAD + rest) as connection:
            assert read_reply(connection)[2]["code"] == "too_large"


def test_the_limit_on_headers(server):
    for headers in ({"X-Token": "x" * 28000}, {"Cookie": "x" * 14000}):
        assert server.request("POST", "/infer", BODY, headers=headers).status == 200
    with send(server, HEAD + b"X-Token: " + b"x" * 33000 + b"\r\n\r\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 431"


def test_bodies_share_a_limit(serve, model):
    server = serve(model, "--max-bodies", "100K")
    big = BODY.ljust(60000)
    with send(server, raw_request("/infer", big)[:-1]):
        eventually(lambda: metric(server, "inferd_request_body_bytes") == len(big) - 1)
        assert refused(server.post, "/infer", big).status == 503
    eventually(lambda: server.request("POST", "/infer", big).status == 200)


@pytest.mark.parametrize("target", ["GET /v2/health/live", "GET /", "OPTIONS *"])
def test_a_body_that_no_route_reads_is_not_held(serve, model, target):
    server = serve(model, "--max-bodies", "100K")
    head = f"{target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 200000\r\n\r\n"
    with send(server, head.encode() + b"x" * 100_000) as caller:
        eventually(lambda: metric(server, "inferd_http_requests_in_flight") == 2)
        assert server.request("POST", "/infer", BODY.ljust(60000)).status == 200
        assert metric(server, "inferd_request_body_bytes") == 0
        caller.sendall(b"x" * 100_000)
        assert caller.recv(12) == b"HTTP/1.1 200"


@contextlib.contextmanager
def paused(server):
    """So that all that is sent meanwhile arrives together."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_connections_that_arrive_together_are_each_counted_once(serve, model):
    """libmicrohttpd 1.0 tells of them later than 0.9 does."""
    server = serve(model)
    with contextlib.ExitStack() as held:
        with paused(server):
            burst = [
                held.enter_context(send(server, raw_request("/infer", BODY))) for _ in range(14)
            ]
        assert [read_reply(connection)[0] for connection in burst] == [200] * 14
        assert metric(server, "inferd_http_connections") == 15
    eventually(lambda: metric(server, "inferd_http_connections") == 1)


@pytest.mark.parametrize("unsent", [0, 5, 40])
def test_a_close_that_comes_with_the_last_bytes_is_noticed(serve, model, unsent):
    server = serve(model, "--read-timeout", 600, "--idle-timeout", 600)
    request = raw_request("/infer", BODY)
    with paused(server):
        connection = send(server, request[: len(request) - unsent])
        connection.shutdown(socket.SHUT_WR)
    with connection:
        assert unsent or read_reply(connection)[0] == 200
        assert is_closed(connection)
    assert metric(server, "inferd_http_requests_in_flight") == 1


def test_a_client_may_stop_sending_just_as_its_reply_is_ready(server):
    request = raw_request("/infer", BODY.ljust(20000))  # too much for an I/O thread
    for number in range(1500):
        with send(server, request) as connection:
            until = time.perf_counter() + number % 300 * 1e-6
            while time.perf_counter() < until:
                pass
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(8) == b"HTTP/1.1"


def test_a_connection_that_has_waited_for_a_worker_still_times_out(serve, model):
    server = serve(model, "--idle-timeout", 1, "--read-timeout", 600)
    with send(server, raw_request("/infer", BODY.ljust(20000))) as connection:
        assert read_reply(connection)[0] == 200
        assert is_closed(connection)


def test_a_thousand_idle_and_slow_connections(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    request = raw_request("/infer", BODY)
    cuts = [(0, 10, len(request) - 3)[i % 3] for i in range(1024)]
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(send(server, request[:cut])) for cut in cuts]
        assert server.request("POST", "/infer", BODY).status == 200
        for connection, cut in zip(waiting, cuts):
            connection.sendall(request[cut:])
        assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in waiting)
    eventually(lambda: metric(server, "inferd_http_connections") == 1)


def test_at_the_connection_limit_the_oldest_makes_room(serve, model):
    server = serve(model, "--max-connections", 8)
    server.close()
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(send(server)) for _ in range(100)]
        assert server.request("POST", "/infer", BODY).status == 200
        assert is_closed(idle[0])


def test_a_request_that_trickles_in_is_cut_off(serve, model):
    server = serve(model, "--read-timeout", 0.1)
    with (
        send(server, HEAD) as in_headers,
        send(server, raw_request("/infer", BODY)[:-1]) as in_body,
    ):
        assert is_closed(in_headers)
        assert is_closed(in_body)
    assert server.request("POST", "/infer", BODY).status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Origin": "http://localhost:2", "Host": "localhost:2"}, 200),
        ({"Origin": "http://rebound.example", "Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "[::1]:8000"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Origin": "https://app.example"}, 200),
    ],
)
def test_pages_of_other_origins(server, headers, status):
    reply = server.request("POST", "/infer", BODY, headers)
    assert reply.status == status
    allowed = headers.get("Origin") if "https://app.example" in headers.values() else None
    assert reply.headers["Access-Control-Allow-Origin"] == allowed


def test_preflight(server):
    asked = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    reply = server.request("OPTIONS", "/infer", None, asked).checked()
    assert reply.headers["Access-Control-Allow-Headers"] == "authorization"
    assert server.request("OPTIONS", "/infer", None, {"Origin": "https://a.example"}).status != 200


def test_allow_host(serve, model):
    server = serve(model, "--allow-host", "models.example")
    assert server.request("POST", "/infer", BODY, {"Host": "Models.Example:80"}).status == 200


def test_keys(serve, model, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("\ufeffone\r\n# a comment\r\n\r\n  second-key  # of the batch jobs\r\n")
    server = serve(model, "--api-key-file", keys)

    def status(key):
        return server.request("POST", "/infer", BODY, {"Authorization": f"bearer {key}"}).status

    tried = ["one", "second-key", "", "on", "oneone", "#"]
    assert [status(key) for key in tried] == [200, 200, 401, 401, 401, 401]
    assert server.request("GET", "/v2/health/live").status == 200
    for path in ("/models", "/metrics", "/v2", "/v2/models/m", "/openapi.json"):
        reply = server.request("GET", path)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")

    keys.write_text("")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "keeping the old keys" in server.log)
    assert (status("one"), status("")) == (200, 401)
    keys.write_text("third")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: (status("one"), status("third")) == (401, 200))
    with pytest.raises(StartupError, match="No such file"):
        Server(model, "--api-key-file", tmp_path / "absent")


def test_disable(serve, model):
    server = serve(model, "--disable", "graph,gradients", "--disable", "sessions")
    assert server.infer({"x": [[1, 2]]}, outputs=["y"])["y"].tolist() == [[2, 4]]
    errors = [
        refused(server.infer, {"x": [[1, 2]]}, outputs=["hidden"]),
        refused(server.infer, {"x": [[1, 2]]}, outputs=["hiden"]),
        refused(server.post, "/v2/models/m/infer", {"outputs": [{"name": "hidden"}]}),
        refused(server.post, "/gradients"),
        refused(server.post, "/sessions"),
        refused(server.infer, {}, session="s"),
    ]
    assert [(e.status, "--disable" in e.message) for e in errors] == [(403, True)] * len(errors)
    assert "hidden" not in errors[1].message
    assert "/gradients" not in server.get("/openapi.json")["paths"]


@pytest.fixture
def certificate(tmp_path):
    return self_signed(tmp_path)


def test_tls(serve, model, certificate):
    cert, key = certificate
    server = serve(model, "--tls-cert", cert, "--tls-key", key, wait=False)
    context = ssl.create_default_context(cafile=cert)
    with contextlib.closing(
        http.client.HTTPSConnection(server.host, server.port, context=context)
    ) as link:

        def status():
            link.request("POST", "/infer", BODY.ljust(300000))
            with link.getresponse() as reply:
                reply.read()
                return reply.status

        eventually(lambda: status() == 200)
    with pytest.raises((OSError, http.client.HTTPException)):
        server.get("/v2")
    with pytest.raises(StartupError, match="--tls-key"):
        Server(model, "--tls-cert", cert, "--tls-key", cert)


def is_asleep(server):
    """A thread that spins is never seen asleep, however little of a core it gets."""
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return all((task / "stat").read_text().rpartition(") ")[2][0] == "S" for task in tasks)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_tls_client_that_stalls_costs_nothing_and_can_go_on(serve, model, certificate, version):
    cert, key = certificate
    server = serve(model, "--tls-cert", cert, "--tls-key", key, wait=False)
    eventually(lambda: "ready" in server.log)
    context = ssl.create_default_context(cafile=cert)
    context.maximum_version = version
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(incoming, outgoing, server_hostname=server.host)

    def carry_out(action):
        while True:
            try:
                return action()
            except ssl.SSLWantReadError:
                link.sendall(outgoing.read())
                incoming.write(link.recv(65536) or pytest.fail("it hung up"))

    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    hello = outgoing.read()
    with send(server, hello) as link, send(server, hello[:20]), send(server, hello), send(server):
        incoming.write(link.recv(65536))
        eventually(lambda: is_asleep(server))
        carry_out(client.do_handshake)
        client.write(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert carry_out(client.read).startswith(b"HTTP/1.1 200")
        server.stop()


def test_a_port_in_use(server, model):
    with pytest.raises(StartupError, match="already in use"):
        Server(model, port=server.port)
