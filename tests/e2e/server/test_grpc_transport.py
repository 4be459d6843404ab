"""gRPC's transport: framing, limits, slow clients, deadlines, keys, TLS and draining."""

import contextlib
import gzip
import queue
import random
import signal
import socket
import ssl
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from support import Client, Server, raw_grpc
from support.certificates import self_signed
from support.grpc_client import SERVICE, channel, failure, infer_request, messages, outputs, stub
from support.raw_grpc import Link, data, header_block, headers, message, reset
from support.serving import (
    ENDLESS,
    add_model,
    counter,
    eventually,
    is_closed,
    metric,
    raw_request,
    read_reply,
    scaler,
    send,
    wait_for,
)

INFER, STREAM, LIVE = (SERVICE + name for name in ("ModelInfer", "ModelStreamInfer", "ServerLive"))
STATISTICS = SERVICE + "ModelStatistics"
OK, DEADLINE, EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE = 0, 4, 8, 12, 13, 14
NEVER_FULL = "max_batch_size: 4096 dynamic_batching { max_queue_delay_microseconds: 600000000 }"
GZIP = {"grpc-encoding": "gzip"}
MIB = 1 << 20


def doubling(value=1, rows=1, model="scaler", **fields):
    return infer_request(model, {"x": np.full((rows, 2), value, np.float32)}, **fields)


def counting(trips=ENDLESS):
    return infer_request("counter", {"trips": np.int64(trips)})


def first_output(reply, streamed=False):
    if streamed:
        return outputs(messages.ModelStreamInferResponse.FromString(reply).infer_response)["y"]
    return outputs(messages.ModelInferResponse.FromString(reply))["y"]


def assert_serves(link):
    answer = link.call(INFER, message(doubling(3)))
    assert (answer.status, first_output(answer.messages[0]).tolist()) == (OK, [[6, 6]])


def assert_nothing_is_held(server):
    gauges = "grpc_calls_in_flight", "request_body_bytes", "request_memory_bytes", "parked_requests"
    eventually(lambda: not any(metric(server, f"inferd_{name}") for name in gauges))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    add_model(root, "counter", counter())
    add_model(root, "waiter", scaler(), NEVER_FULL)
    return add_model(root, "scaler", scaler())


@pytest.fixture(scope="module")
def server(models):
    flags = "--max-body", "4MiB", "--max-bodies", "8MiB", "--io-threads", 2, "--model-control"
    with Server(models, "--grpc-port", 0, *flags) as started:
        yield started


@pytest.fixture
def link(server):
    with Link(server) as opened:
        yield opened
    assert_nothing_is_held(server)


@pytest.fixture
def start(serve, models):
    return lambda *flags, **options: serve(models, "--grpc-port", 0, *flags, **options)


REQUEST = doubling().SerializeToString()
REFUSALS = {
    "no method": (SERVICE + "Nothing", message(b""), {}, UNIMPLEMENTED, "Nothing"),
    "no message": (INFER, b"", {}, UNIMPLEMENTED, "one message"),
    "two messages": (INFER, message(REQUEST) * 2, {}, UNIMPLEMENTED, "one message"),
    "half a prefix": (INFER, b"\0\0", {}, INTERNAL, "cut short"),
    "half a message": (INFER, message(REQUEST)[:-1], {}, INTERNAL, "cut short"),
    "flag": (INFER, message(REQUEST, 2), {}, INTERNAL, "flag 2"),
    "no coding": (INFER, message(REQUEST, 1), {}, INTERNAL, "grpc-encoding"),
    "coding": (INFER, message(REQUEST), {"grpc-encoding": "br"}, UNIMPLEMENTED, "gzip"),
    "not gzip": (INFER, message(REQUEST, 1), GZIP, INTERNAL, "gzip"),
    "length": (INFER, b"\0\xff\xff\xff\xff", {}, EXHAUSTED, "--max-body"),
    "bomb": (INFER, message(gzip.compress(bytes(5 * MIB)), 1), GZIP, EXHAUSTED, "--max-body"),
    "large probe": (LIVE, message(bytes(5000)), {}, EXHAUSTED, "4096"),
    "probe bomb": (LIVE, message(gzip.compress(bytes(5000)), 1), GZIP, EXHAUSTED, "4096"),
    "metadata": (INFER, message(REQUEST), {"note": "a" * 20000}, EXHAUSTED, "metadata"),
    "late": (INFER, message(REQUEST), {"grpc-timeout": "1n"}, DEADLINE, "grpc-timeout"),
    "model": (INFER, message(doubling(model="é 100%\n")), {}, 5, "'é 100%\n'"),
    **{
        f"timeout {text}": (INFER, message(REQUEST), {"grpc-timeout": text}, INTERNAL, "digits")
        for text in ("5", "S", "5s", "-5S", "123456789S", "5SS")
    },
}


def test_a_refusal_names_its_cause_and_the_connection_goes_on(server, link):
    for name, (path, payload, more, status, words) in REFUSALS.items():
        answer = link.call(path, payload, more)
        assert (answer.fields[":status"], answer.status) == ("200", status), name
        assert words in answer.text, name
        assert "gzip" in answer.fields["grpc-accept-encoding"]
    assert link.call(INFER, message(REQUEST), {"grpc-timeout": "99999999H"}).status == OK
    assert (
        link.call(INFER, b"", {"content-type": "application/grpc-web"}).fields[":status"] == "415"
    )
    assert link.call(INFER, b"", {":method": "PUT"}).fields[":status"] == "405"
    assert link.call(INFER, b"", {f"a{i}": "a" * 9000 for i in range(9)}).reset is not None
    uploading = link.result(link.open(INFER, b"\0\xff\xff\xff\xff", end=False))
    link.wait(lambda: uploading.reset == raw_grpc.NO_ERROR)
    assert_serves(link)
    assert "error " not in server.log


def test_an_http_client_is_told_where_it_is(server):
    with contextlib.closing(Client(server.grpc_port)) as client:
        reply = client.request("GET", "/v2/health/ready")
    assert (reply.status, reply.json()["code"]) == (505, "wrong_port")


def test_a_stream_keeps_its_order_however_it_is_cut_and_packed(link):
    """Some messages are handled on the I/O thread and some on workers. The last is not one."""
    rng = random.Random(0)
    sizes = [rng.choice([1, 1, 3, 2100]) for _ in range(24)]
    payload = b""
    for value, rows in enumerate(sizes):
        pack = rng.choice([None, None, gzip.compress, zlib.compress])
        body = doubling(value, rows).SerializeToString()
        payload += message(pack(body), 1) if pack else message(body)
    stream = link.open(STREAM, more=GZIP)
    while payload:
        cut = rng.choice([1, 2, 3, 50, 5000])
        link.send(data(stream, payload[:cut]))
        payload = payload[cut:]
    link.send(data(stream, message(b"", 7)))
    answer = link.result(stream)
    got = [first_output(reply, streamed=True) for reply in answer.messages]
    assert [(y[-1, 1], len(y)) for y in got] == [(2 * i, rows) for i, rows in enumerate(sizes)]
    assert answer.status == INTERNAL


@pytest.mark.parametrize("packing", list(grpc.Compression))
def test_a_message_larger_than_the_window(server, packing):
    x = np.arange(MIB // 2, dtype=np.float32).reshape(-1, 2) % 251
    with channel(server) as opened:
        reply = stub(opened).ModelInfer(infer_request("scaler", {"x": x}), compression=packing)
    assert (outputs(reply)["y"] == 2 * x).all()


def test_a_stream_whose_replies_are_not_taken_is_not_read(server):
    def answered():
        return metric(server, "nv_inference_request_success", model="scaler")

    before, one = answered(), message(doubling(rows=80))
    with Link(server, window=0) as link:
        count = link.settings[raw_grpc.INITIAL_WINDOW] // len(one)
        stream = link.open(STREAM, one * count)
        link.sync()
        assert link.call(LIVE, b"\1").status == INTERNAL  # other calls go on
        assert 0 < answered() - before <= 256 < count
        link.send(raw_grpc.allow(stream, MIB))
        answer = link.result(stream)
    assert (answer.status, len(answer.messages)) == (OK, count)
    assert_nothing_is_held(server)


def test_a_compressed_stream_is_weighed_once_it_is_inflated(server, link):
    """Together the requests are larger than --max-bodies, and the first is never answered."""
    waiting = message(gzip.compress(doubling(model="waiter").SerializeToString()), 1)
    large = message(gzip.compress(doubling(rows=MIB // 8).SerializeToString()), 1)
    before = metric(server, "nv_inference_request_success", model="scaler")
    stream = link.open(STREAM, waiting + large * 10, GZIP)
    eventually(lambda: metric(server, "nv_inference_request_success", model="scaler") > before)
    for _ in range(10):
        assert_serves(link)
    assert MIB < metric(server, "inferd_request_body_bytes") < 2 * MIB
    link.send(reset(stream))
    answer = link.call(STREAM, large * 10, GZIP)
    assert [len(first_output(reply, streamed=True)) for reply in answer.messages] == [MIB // 8] * 10


@pytest.mark.no_tsan("one call at a time")
def test_a_probe_whose_reply_is_not_taken_keeps_nothing_else(serve, tmp_path):
    for number in range(50):
        add_model(tmp_path, f"m{number}", scaler())
    server = serve(tmp_path, "--grpc-port", 0, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})

    def stall(stack):
        link = stack.enter_context(Link(server, window=0))
        for _ in range(16):
            answer = link.answers[link.open(STATISTICS, message(b""))]
            link.wait(lambda answer=answer: answer.fields)
        return server.status("VmRSS") * 1024

    with contextlib.ExitStack() as stack:
        resident = [stall(stack) for _ in range(8)]
    assert resident[-1] - resident[1] < 16 * MIB  # the jobs' memory would be 70


def test_a_large_reply_does_not_hold_back_a_later_one(server):
    with Link(server, window=1) as link:
        large = link.open(INFER, message(doubling(rows=25000)))
        small = link.open(LIVE, message(b""))
        link.wait(lambda: link.answers[large].body and link.answers[small].body)
        link.send(raw_grpc.allow(large, MIB) + raw_grpc.allow(small, MIB))
        assert link.result(small).status == OK
        assert link.answers[large].messages == []
        assert link.result(large).status == OK


def test_messages_share_the_limit_on_bodies_and_health_is_outside_it(server, link):
    window = link.settings[raw_grpc.INITIAL_WINDOW]
    whole = message(bytes(window))
    held = [link.open(INFER, whole[:window], end=False) for _ in range(8 * MIB // window)]
    link.sync()
    room = 8 * MIB - int(metric(server, "inferd_request_body_bytes"))
    held.append(link.open(INFER, whole[: 5 + room], end=False))
    refused = link.call(INFER, message(REQUEST))
    assert (refused.status, "--max-bodies" in refused.text) == (UNAVAILABLE, True)
    assert server.request("POST", "/infer", {}).status == 503
    ready = message(messages.ModelReadyRequest(name="scaler"))
    assert link.call(SERVICE + "ModelReady", ready).messages == [b"\x08\x01"]
    link.send(b"".join(map(reset, held)))
    assert_serves(link)


def test_a_deadline_a_reset_and_a_close_each_stop_the_work(server, link):
    assert link.call(INFER, message(counting()), {"grpc-timeout": "20m"}).status == DEADLINE
    wait_for(server, running=0)
    stream = link.open(STREAM, message(counting()), end=False)
    wait_for(server, running=1)
    link.send(reset(stream))
    wait_for(server, running=0)
    with Link(server) as leaving:
        leaving.open(INFER, message(counting()))
        leaving.open(INFER, message(doubling(model="waiter")))
        wait_for(server, running=1, waiting=1)
    wait_for(server, running=0)


def test_ten_thousand_expired_calls_cost_no_other_call(server, link):
    def ended():
        return metric(server, "inferd_grpc_calls_total")

    bystander, before = link.open(STREAM, message(REQUEST), end=False), ended()
    block = header_block(INFER, {"grpc-timeout": "60S"})
    request = message(doubling(model="waiter"))
    for turn in range(50):
        streams = [next(link.streams) for _ in range(200)]
        link.send(b"".join(headers(s, block) + data(s, request, end=True) for s in streams))
        if turn % 5 == 0:  # these have been queued by the time that their client gives up
            link.sync()
        link.send(b"".join(map(reset, streams)))
        assert_serves(link)
    link.send(data(bystander, message(REQUEST), end=True))
    answer = link.result(bystander)
    assert (answer.status, len(answer.messages), link.goaways) == (OK, 2, [])
    assert ended() - before == 10_000 + 50 + 1


def test_the_limit_on_streams(server, link):
    block = header_block(INFER)
    streams = [next(link.streams) for _ in range(link.settings[raw_grpc.MAX_STREAMS])]
    link.send(b"".join(headers(stream, block) for stream in streams))
    link.sync()
    assert metric(server, "inferd_grpc_calls_in_flight") == 1024
    link.open(INFER)
    link.wait_closed()
    assert link.goaways == [(streams[-1], 1)]


def test_stalled_connections_hold_up_nobody(server, link):
    call = raw_grpc.greeting() + headers(1, header_block(INFER)) + data(1, message(REQUEST))
    with contextlib.ExitStack() as stack:
        for cut in range(300):
            address = server.host, server.grpc_port
            stack.enter_context(socket.create_connection(address)).sendall(call[: cut % len(call)])
        eventually(lambda: metric(server, "inferd_grpc_connections") == 301)
        assert_serves(link)
    eventually(lambda: metric(server, "inferd_grpc_connections") == 1)


def test_reloads_lose_no_request(server, models):
    reloading = True

    def requests():
        while reloading and credits.get():
            yield doubling()

    def call():
        while reloading:
            assert outputs(calls.ModelInfer(doubling()))["y"].tolist() == [[2, 2]]

    def stream():
        count = 0
        for count, reply in enumerate(calls.ModelStreamInfer(requests()), 1):
            assert reply.error_message == ""
            credits.put(count)
        return count

    credits = queue.Queue()
    for _ in range(4):
        credits.put(True)
    with channel(server) as opened, ThreadPoolExecutor(2) as pool:
        calls = stub(opened)
        caller, streamer = pool.submit(call), pool.submit(stream)
        try:
            for version in range(2, 22):
                add_model(models, "scaler", {version: scaler()})
                calls.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name="scaler"))
                assert calls.ModelInfer(doubling()).model_version == str(version)
        finally:
            reloading = False
        caller.result()
        assert streamer.result() > 0


def test_a_full_queue_sheds_load_and_other_models_go_on(start):
    server = start("--threads", 1, "--max-queue", 2, "--max-connections", 2)
    with Link(server) as link:
        held = [link.open(INFER, message(doubling(model="waiter"))) for _ in range(2)]
        wait_for(server, running=0, waiting=2)
        extra = link.call(INFER, message(doubling(model="waiter")))
        assert (extra.status, "is full" in extra.text) == (UNAVAILABLE, True)
        assert_serves(link)

        with Link(server) as second:
            second.open(INFER, message(counting()))
            second.sync()  # or a request for the metrics might have the last place just then
            wait_for(server, running=1, waiting=2)
            with Link(server) as third:
                crowded = third.call(INFER, message(REQUEST))
                assert (crowded.status, "--max-connections" in crowded.text) == (UNAVAILABLE, True)
                probe, behind = next(third.streams), next(third.streams)
                third.send(
                    headers(probe, header_block(STATISTICS))
                    + data(probe, message(b""), end=True)
                    + headers(behind, header_block(INFER))
                    + data(behind, message(REQUEST), end=True)
                )
                assert [third.result(s).status for s in (probe, behind)] == [OK, UNAVAILABLE]
                assert third.call(LIVE, message(b"")).messages == [b"\x08\x01"]
        link.send(b"".join(map(reset, held)))
        wait_for(server, running=0)


def test_all_ports_share_the_limit_on_connections(start):
    server = start("--max-connections", 3)
    server.close()
    with Link(server) as oldest, send(server, raw_request("/infer", {})) as http:
        read_reply(http)
        with Link(server) as kept, Link(server):
            oldest.wait_closed()
            assert oldest.goaways == [(0, raw_grpc.NO_ERROR)]
            with Link(server):
                assert is_closed(http)
                assert_serves(kept)


def test_time_limits(start):
    server = start("--read-timeout", 0.2, "--idle-timeout", 1, "--request-timeout", 0.05)
    address = server.host, server.grpc_port
    with contextlib.ExitStack() as stack:
        patient, idle, in_headers, deaf = (
            stack.enter_context(Link(server, window)) for window in (MIB, MIB, MIB, 9)
        )
        silent = stack.enter_context(socket.create_connection(address, timeout=30))
        stream = patient.open(STREAM)
        in_headers.send(headers(1, header_block(INFER))[:-3])
        untaken = deaf.open(LIVE[:-4] + "Metadata", message(b""))
        late = {
            patient.open(INFER, message(counting()), {"grpc-timeout": "1H"}): "deadline",
            patient.open(INFER): "--read-timeout",
            patient.open(STREAM, message(REQUEST)[:-1], end=False): "--read-timeout",
            patient.open(STREAM, more={"grpc-timeout": "50m"}): "grpc-timeout",
        }
        for each, words in late.items():
            answer = patient.result(each)
            assert (answer.status, words in answer.text) == (DEADLINE, True), answer.text
        assert deaf.result(untaken).reset == raw_grpc.CANCEL
        assert is_closed(silent)
        in_headers.wait_closed()
        idle.wait_closed()
        assert idle.goaways[-1] == (0, raw_grpc.NO_ERROR)
        patient.send(data(stream, b"", end=True))
        assert (patient.result(stream).status, patient.goaways) == (OK, [])


def test_a_deadline_ends_the_decoding_of_a_message(start):
    """Decoded to its end, it would be refused for its model."""
    endless = doubling(model="absent").SerializeToString() + b"\x78\0" * (2 * MIB)
    with channel(start("--request-timeout", 0.005)) as opened:
        assert failure(opened.unary_unary(INFER), endless)[0] == "DEADLINE_EXCEEDED"


def test_keys_and_the_log(start, tmp_path):
    (tmp_path / "keys").write_text("sesame\n")
    key = {"authorization": "Bearer sesame"}
    server = start("--api-key-file", tmp_path / "keys", "--log-requests", "--metrics-port", 0)
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    parent = f"00-{trace}-00f067aa0ba902b7-01"
    with Link(server) as link:
        for wrong in (
            {},
            {"authorization": "Bearer sesam"},
            {"authorization": "Bearer "},
            {"authorization": "sesame"},
        ):
            assert link.call(INFER, message(REQUEST), wrong).status == 16
        spaced = {"authorization": "Bearer sesame ", "note": " a"}
        assert link.call(INFER, message(REQUEST), spaced).status == OK
        assert link.call(LIVE, message(b"")).status == OK
        mine = link.call(
            INFER, message(REQUEST), key | {"x-request-id": "a", "traceparent": parent}
        )
        assert (mine.status, mine.fields["x-request-id"]) == (OK, "a")
        for _ in range(16):
            link.open(LIVE)
        assert link.call(LIVE, message(b"")).status == UNAVAILABLE
        assert link.call(LIVE, message(b""), key).status == OK

    with contextlib.closing(Client(server.metrics_port)) as scraper:
        assert scraper.request("GET", "/metrics").status == 401
        text = scraper.request("GET", "/metrics", None, key).checked().text
        assert 'inferd_grpc_calls_total{code="UNAUTHENTICATED"} 4\n' in text
        for path in ("/v2/health/live", "/v2", "/", "/metrics/../v2"):
            assert scraper.request("GET", path, None, key).status == 404

    valid = [parent, f"01{parent[2:]}-more"]
    invalid = [parent.upper(), parent[:-1], f"{parent}-more", f"ff{parent[2:]}", "00", "00-"]
    invalid += [parent.replace(trace, "0" * 32), parent.replace("00f067aa0ba902b7", "0" * 16)]
    for number, header in enumerate(valid + invalid):
        server.request(
            "GET", "/v2", None, key | {"traceparent": header, "X-Request-Id": f"{number}"}
        )
    server.stop()
    traced = [
        line.split('"')[1] for line in server.log.splitlines() if f'trace_id="{trace}"' in line
    ]
    assert (traced, server.log.count("trace_id")) == (["a", "0", "1"], 3)
    assert f'id="a" method="gRPC" path="{INFER}" grpc_status="OK"' in server.log
    assert "sesame" not in server.log


def test_tls(start, tmp_path):
    cert, key = self_signed(tmp_path)
    server = start("--tls-cert", cert, "--tls-key", key, "--metrics-port", 0, wait=False)
    eventually(lambda: "ready" in server.log.split())
    context = ssl.create_default_context(cafile=cert)
    with socket.create_connection((server.host, server.grpc_port)) as stalled:
        stalled.sendall(b"\x16\x03\x01")
        with channel(server, grpc.ssl_channel_credentials(cert.read_bytes())) as opened:
            assert (outputs(stub(opened).ModelInfer(doubling(rows=MIB)))["y"] == 2).all()
        with channel(server) as plain:
            assert failure(stub(plain).ModelInfer, doubling())[0] == "UNAVAILABLE"
        connection = socket.create_connection((server.host, server.metrics_port))
        with context.wrap_socket(connection, server_hostname=server.host) as scraper:
            scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert scraper.recv(12).endswith(b" 200")
        server.stop()


def test_sigterm_lets_accepted_calls_finish(start):
    server = start("--drain-timeout", 600)
    with Link(server) as link, Link(server) as deaf:
        uploading = link.open(INFER, message(REQUEST)[:-5], end=False)
        live, silent = link.open(STREAM), link.open(STREAM)
        link.sync()
        server.process.send_signal(signal.SIGTERM)
        link.wait(lambda: link.goaways)
        link.send(data(live, message(REQUEST)))
        link.wait(lambda: len(link.goaways) == 2)
        assert link.goaways == [(2**31 - 1, raw_grpc.NO_ERROR), (silent, raw_grpc.NO_ERROR)]
        link.send(data(live, message(REQUEST), end=True))
        assert (link.result(live).status, len(link.result(live).messages)) == (OK, 2)
        assert link.result(silent).status == UNAVAILABLE
        link.send(data(uploading, REQUEST[-5:], end=True))
        assert first_output(link.result(uploading).messages[0]).tolist() == [[2, 2]]
        assert server.process.wait(30) == 0
        deaf.wait_closed()


def test_the_drain_has_a_delay_and_an_end(start):
    server = start("--drain-delay", 600, "--drain-timeout", 600)
    with channel(server) as opened:
        calls = stub(opened)
        endless = calls.ModelInfer.future(counting())
        wait_for(server, running=1)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: not calls.ServerReady(messages.ServerReadyRequest()).ready)
        assert outputs(calls.ModelInfer(doubling()))["y"].tolist() == [[2, 2]]
        server.process.send_signal(signal.SIGINT)
        assert failure(endless.result) == ("UNAVAILABLE", "the server is shutting down")
        assert server.process.wait(30) == 0
