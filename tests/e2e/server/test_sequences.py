"""Sequences that share one decoder: its steps, its cache, and their coming and going."""

import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from support.completions import GREEDY, Stream, cached_tokens, complete, picks, random_prompt
from support.decoder_tokens import encode, tokenizer
from support.decoders import decoder_folder
from support.serving import eventually, metric, refused, replace

PAGE_BYTES = 64 * 2 * 2 * 16 * 2 * 4  # tokens, layers, heads, size, keys and values, float32
ENDLESS = GREEDY | {"prompt": "the", "max_tokens": 10**6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a window, a token late in its long context costs no more than an early one."""
    return decoder_folder(tmp_path_factory.mktemp("chat"), context=1 << 17, window=100)


@pytest.fixture(scope="module")
def slow_folder(tmp_path_factory):
    """With none, a prompt that fills its context takes minutes."""
    return decoder_folder(tmp_path_factory.mktemp("slow"), context=1 << 18)


def is_idle(server):
    return not metric(server, "inferd_sequences") and not metric(
        server, "inferd_kv_cache_used_bytes"
    )


def await_rest(server):
    """Until many looks in a row find no new token."""
    counts = []
    eventually(
        lambda: (
            counts.append(metric(server, "inferd_generated_tokens_total"))
            or (counts[-1] and counts[-20:] == [counts[-1]] * 20)
        ),
        timeout=120,
    )


def test_streams_share_steps(serve, folder):
    server = serve(folder)
    complete(server, [random_prompt(5, seed) for seed in range(8)], 50)
    assert metric(server, "inferd_generated_tokens_total") == 400
    assert metric(server, "inferd_prompt_tokens_total") == 40
    assert metric(server, "inferd_generation_steps_total") < 150


def test_a_long_prompt_stalls_no_one(serve, slow_folder):
    server = serve(slow_folder)
    with Stream(server, GREEDY | {"prompt": random_prompt(260_000), "max_tokens": 1}):
        eventually(lambda: metric(server, "inferd_generation_steps_total"))
        assert len(picks(complete(server, "the cat", 10))) == 10
        assert metric(server, "inferd_prompt_tokens_total") < 260_000
    eventually(lambda: is_idle(server))


@pytest.mark.parametrize("positions", ["rotary", "alibi"])
def test_a_full_cache_makes_them_wait_and_changes_nothing(serve, tmp_path, positions):
    count = 12 if positions == "rotary" else 4  # through its ports each token is a new plan
    folder = decoder_folder(tmp_path / "m", positions=positions)
    server = serve(folder, "--kv-cache", 4 * PAGE_BYTES)
    prompts = [random_prompt(50 + i % 5 * 3, seed=i) for i in range(count)]
    length = 90 if positions == "rotary" else 20
    together = complete(server, prompts, length)
    assert metric(server, "inferd_sequences_preempted_total") > 0
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda prompt: picks(complete(server, prompt, length)), prompts))
    for i, wanted in enumerate(alone):
        assert len(wanted) == length
        np.testing.assert_allclose(picks(together, i), wanted, 0, 1e-4 * (positions == "alibi"))
    assert is_idle(server)
    assert metric(server, "inferd_kv_cache_idle_bytes") <= 4 * PAGE_BYTES


def test_what_the_whole_cache_cannot_hold_is_never_cut_short_in_silence(serve, folder):
    server = serve(folder, "--kv-cache", 2 * PAGE_BYTES)
    assert len(picks(complete(server, random_prompt(100), 29))) == 29
    for prompt, count in ((random_prompt(100), 30), (random_prompt(129), 1)):
        error = refused(complete, server, prompt, count)
        assert (error.status, error.message["code"]) == (503, "kv_cache_full")
        assert "129" in error.message["message"] and "128 (--kv-cache)" in error.message["message"]
    chat = {"messages": [{"role": "user", "content": "hello"}], "ignore_eos": True}
    assert refused(server.post, "/v1/chat/completions", chat).status == 503
    assert last_error(Stream(server, chat, "/v1/chat/completions"))["code"] == "kv_cache_full"


def last_error(stream):
    """The stream tells of it, and then breaks off."""
    with stream:
        error = next(event["error"] for event in stream if "error" in event)
        with pytest.raises(http.client.IncompleteRead):
            stream.response.read()
    return error


def test_a_deadline_ends_a_stream_with_an_error(serve, folder):
    server = serve(folder)
    stream = Stream(server, ENDLESS | {"timeout_ms": 700})
    eventually(lambda: metric(server, "nv_inference_request_failure"))
    assert last_error(stream)["code"] == "deadline_exceeded"
    eventually(lambda: is_idle(server))


def test_a_client_that_leaves_stops_its_work(serve, folder):
    server = serve(folder)
    with Stream(server, ENDLESS) as stream:
        next(stream)
    connection = http.client.HTTPConnection(server.host, server.port)
    connection.request("POST", "/v1/completions", json.dumps(ENDLESS | {"n": 64}))
    eventually(lambda: metric(server, "inferd_sequences") > 1)
    connection.close()
    eventually(lambda: is_idle(server))
    eventually(lambda: metric(server, "nv_inference_request_failure", reason="CANCELED") == 2)


def test_a_slow_reader_holds_up_nobody(serve, tmp_path):
    """One token is so long that a socket's buffers soon fill."""
    spelling, tokens = json.loads(tokenizer().to_str()), 2000
    vocabulary = spelling["model"]["vocab"]
    wordy = vocabulary["~" * 8000] = vocabulary.pop("~")
    folder = decoder_folder(tmp_path / "m", {"tokenizer.json": spelling}, context=4096, window=9)
    server = serve(folder, "--kv-cache", (tokens // 64 + 1) * PAGE_BYTES)
    body = ENDLESS | {"max_tokens": tokens, "logit_bias": {wordy: 100}}
    with Stream(server, body, receive_buffer=4096) as slow:
        await_rest(server)
        before = int(metric(server, "inferd_generated_tokens_total"))
        assert before < tokens
        assert len(picks(complete(server, random_prompt(tokens - 9), 3))) == 3
        assert metric(server, "inferd_sequences_preempted_total") == 1
        read = []
        while len(read) < before + 10:
            read += picks(next(slow))
    prompt = encode("the") + [wordy] * before
    wanted = complete(server, prompt, 10, {"Authorization": "other"}, logit_bias={wordy: 100})
    assert read[before : before + 10] == picks(wanted)


def test_waiting_for_the_cache_counts_against_the_queue(serve, slow_folder):
    server = serve(slow_folder, "--kv-cache", 4000 * PAGE_BYTES, "--max-queue", 1)
    with Stream(server, GREEDY | {"prompt": random_prompt(255_900), "max_tokens": 1}):
        eventually(lambda: metric(server, "inferd_kv_cache_used_bytes"))
        eventually(lambda: not metric(server, "nv_inference_pending_request_count"))
        waiting = Stream(server, GREEDY | {"prompt": random_prompt(100), "max_tokens": 2})
        eventually(lambda: metric(server, "inferd_sequences") == 2)
        assert refused(complete, server, "a", 1).message["code"] == "queue_full"
    with waiting:
        assert len(waiting.picks()) == 2


def test_idle_prefixes_give_way_to_the_ledger(serve, folder):
    server = serve(folder, "--max-memory", "4MiB")
    for seed in range(4):
        complete(server, random_prompt(1500, seed), 1)
    idle = metric(server, "inferd_kv_cache_idle_bytes")
    assert 2 << 20 < idle <= 3 << 20
    server.post("/v1/completions", b'{"prompt":"a"}' + b" " * (3 << 19))
    assert metric(server, "inferd_kv_cache_idle_bytes") < idle


def test_a_step_that_the_ledger_refuses_sets_sequences_aside(serve, folder):
    """The body holds so much that the ledger is full before the caches' share of it is."""
    server = serve(folder, "--max-memory", "4MiB")
    body = GREEDY | {"prompt": [[3 + i] for i in range(12)], "max_tokens": 250, "logprobs": None}
    reply = server.post("/v1/completions", json.dumps(body) + " " * (5 << 18))
    assert metric(server, "inferd_sequences_preempted_total") > 0
    assert reply["choices"] == server.post("/v1/completions", body)["choices"]


def test_a_model_waits_for_the_memory_that_another_holds(serve, slow_folder):
    server = serve(f"a={slow_folder}", f"b={slow_folder}", "--max-memory", "192MiB")
    one_token = GREEDY | {"max_tokens": 1}
    with Stream(server, one_token | {"model": "a", "prompt": "z," * 130_000}):
        eventually(lambda: metric(server, "inferd_kv_cache_used_bytes", model="a") > 120 << 20)
        second = Stream(server, one_token | {"model": "b", "prompt": "z," * 30_000})
        eventually(lambda: metric(server, "inferd_sequences", model="b"))
        assert not metric(server, "inferd_generation_steps_total", model="b")
    with second:
        eventually(lambda: metric(server, "inferd_generation_steps_total", model="b"))


def test_choices_of_one_prompt_need_its_pages_once(serve, folder):
    server = serve(folder, "--kv-cache", 40 * PAGE_BYTES)
    earlier = random_prompt(1000)
    complete(server, earlier, 1)
    complete(server, random_prompt(640), 2, n=10)
    assert cached_tokens(complete(server, earlier, 1)) == 999


def test_draining_and_reloading_let_streams_finish(serve, tmp_path):
    """The second waits for the first one's pages, so both are open for as long as we like."""
    folder = decoder_folder(tmp_path / "m", context=1 << 18)
    server = serve(folder, "--kv-cache", 4000 * PAGE_BYTES)
    body = GREEDY | {"prompt": random_prompt(100), "max_tokens": 50}
    wanted = picks(server.post("/v1/completions", body))
    with Stream(server, GREEDY | {"prompt": random_prompt(255_900), "max_tokens": 1}):
        eventually(lambda: metric(server, "inferd_kv_cache_used_bytes"))
        stream = Stream(server, body)
        eventually(lambda: metric(server, "inferd_sequences") == 2)
        replace(folder / "chat_template.jinja", b"{{ raise_exception('reloaded') }}")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: not metric(server, "inferd_sequences"))
        chat = {"messages": [{"role": "user", "content": ""}]}
        assert "reloaded" in server.request("POST", "/v1/chat/completions", chat).text
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "shutting down" in server.log)
    with stream:
        assert stream.picks() == wanted
    assert server.process.wait(30) == 0


def test_logits_that_are_not_finite_fail_only_their_own_sequence(serve, tmp_path):
    folder = decoder_folder(tmp_path / "m")
    model = onnx.load(folder / "model.onnx")
    words = next(weight for weight in model.graph.initializer if weight.name == "words")
    table = onnx.numpy_helper.to_array(words).copy()
    table[0] = np.nan
    words.CopyFrom(onnx.numpy_helper.from_array(table, "words"))
    onnx.save(model, folder / "model.onnx")
    server = serve(folder, "--kv-cache", 4 * PAGE_BYTES)
    healthy = {"prompt": [5, 6], "max_tokens": 100, "logit_bias": {0: -100}}
    wanted = picks(complete(server, **healthy))
    with Stream(server, GREEDY | healthy) as stream:
        error = refused(complete, server, [5, 6, 0] * 40, 3)
        assert (error.status, error.message["code"]) == (500, "bad_logits")
        assert stream.picks() == wanted
    assert picks(complete(server, **healthy)) == wanted  # on pages that held NaN
