"""Generation from exported decoders, against transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models import decoder_folders as folders
from support import Client
from support.decoders import Oracle
from support.serving import metric

# Of a log-probability. ONNX Runtime is within 2e-5 of transformers on the tiny models.
TOLERANCE = 2e-4
SMOLLM2 = ["smollm2-optimum", "smollm2-genai-fp32", "smollm2-genai-int4"]


@pytest.fixture
def decoder(serve):
    def start(name, **options):
        folders.prepare(folders.TINY if name in folders.TINY else [name])
        # A first run works out transformers' answers while the connection is open.
        return serve(f"m={folders.folder(name)}", "--idle-timeout", 3600, **options)

    return start


def complete(server, prompt, count):
    """The greedy tokens, their log-probabilities, and how much of the prompt was reused."""
    body = {"model": "m", "prompt": prompt, "max_tokens": count, "temperature": 0}
    reply = server.post("/v1/completions", body | {"logprobs": 1, "ignore_eos": True})
    chosen, usage = reply["choices"][0]["logprobs"], reply["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(prompt), count)
    reused = usage["prompt_tokens_details"]["cached_tokens"]
    return chosen["token_ids"], chosen["token_logprobs"], reused


def assert_cached_form(server, layers):
    nodes = server.get("/graph/nodes", model="m", form="cached", op="CachedAttention")["nodes"]
    assert len(nodes) == layers


@pytest.mark.parametrize(
    "name, layers", [("smollm2-optimum", 30), ("smollm2-genai-fp32", 30), ("distilgpt2-optimum", 6)]
)
def test_greedy_text(decoder, name, layers):
    server = decoder(name)
    assert_cached_form(server, layers)
    for answer in folders.answers(name):
        chat = "messages" in answer["request"]
        body = answer["request"] | {"model": "m", "max_tokens": 64, "temperature": 0}
        reply = server.post("/v1/chat/completions" if chat else "/v1/completions", body)
        [choice] = reply["choices"]
        assert reply["usage"]["prompt_tokens"] == len(answer["prompt"])
        assert (choice["message"]["content"] if chat else choice["text"]) == answer["text"]
        assert choice["finish_reason"] == ("stop" if answer["ended"] else "length")


@pytest.mark.parametrize("name", folders.TINY)
def test_tiny_exports_take_the_cached_form(decoder, name):
    assert_cached_form(decoder(name), layers=2)


@pytest.mark.parametrize("name", folders.TINY)
def test_tiny_exports_log_probabilities(decoder, name):
    """A file that differs from its checkpoint is held to ONNX Runtime instead."""
    server = decoder(name)
    for answer in folders.answers(name):
        prompt, expected, rows = answer["prompt"], answer["tokens"], np.array(answer["logprobs"])
        if name in folders.MISEXPORTED:
            expected, rows = Oracle(folders.folder(name)).greedy(prompt, len(expected))
        tokens, logprobs, _ = complete(server, prompt, len(expected))
        assert tokens == expected
        np.testing.assert_allclose(logprobs, rows.max(-1), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", folders.MISEXPORTED)
def test_misexported_files_still_are(name):
    """Once an exporter is mended, its file goes back to being held to transformers."""
    oracle, answer = Oracle(folders.folder(name)), folders.answers(name)[-1]
    rows = oracle.logprobs(answer["prompt"], answer["tokens"])
    assert np.abs(rows - answer["logprobs"]).max() > TOLERANCE


@pytest.mark.parametrize("name", SMOLLM2)
def test_the_same_tokens_alone_and_among_others(decoder, name):
    """Each prompt has its own length and first token. A second daemon has none of them cached."""
    text = folders.story()
    prompts = [[1000 + n, *text[90 * n : 90 * n + 5 + 23 * n]] for n in range(8)]
    counts = [48 - 4 * n for n in range(8)]
    server = decoder(name)
    alone = [complete(server, prompt, count)[0] for prompt, count in zip(prompts, counts)]
    server.stop()
    server = decoder(name)
    clients = [Client(server.port) for _ in prompts]
    with ThreadPoolExecutor(len(prompts)) as pool:
        together = [tokens for tokens, _, _ in pool.map(complete, clients, prompts, counts)]
    assert together == alone


@pytest.mark.parametrize("name", SMOLLM2)
def test_the_same_tokens_on_a_reused_prefix(decoder, name):
    """The prefix is a whole prompt, a part of one, and a prompt with what was generated from it."""
    prompt, server = folders.story()[:203], decoder(name)
    fresh, _, reused = complete(server, prompt, 96)
    assert reused == 0
    again, _, reused = complete(server, prompt, 48)
    assert again == fresh[:48] and len(prompt) * 0.6 < reused < len(prompt)
    continued, _, reused = complete(server, prompt + fresh[:70], 26)
    assert continued == fresh[70:] and reused > len(prompt)
    server.stop()
    server = decoder(name)
    complete(server, prompt[:141] + [1000] * 30, 1)
    branched, _, reused = complete(server, prompt, 48)
    assert branched == fresh[:48] and 141 * 0.6 < reused <= 141


def test_a_prompt_of_8000_tokens(decoder):
    """With the default limits."""
    answer, server = folders.long_answer(), decoder("smollm2-genai-fp32", timeout=900)
    tokens, logprobs, _ = complete(server, answer["prompt"], len(answer["tokens"]))
    assert tokens == answer["tokens"]
    np.testing.assert_allclose(logprobs, answer["logprobs"], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["smollm2-genai-int4", "smollm2-optimum", "distilgpt2-optimum"])
def test_no_plan_is_compiled_while_generating(decoder, name):
    server, text = decoder(name), folders.story()
    complete(server, text[:20], 4)
    misses = metric(server, "inferd_plan_cache_misses_total")
    assert misses > 0
    complete(server, [1000, *text[:19]], 300)
    assert metric(server, "inferd_plan_cache_misses_total") == misses
