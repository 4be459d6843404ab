"""The chat box, and a decoder's cached form."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from support import Server, decoder_tokens
from support.decoders import Oracle, decoder_folder
from ui.actions import button, card, find

MARKUP = "<img src=x onerror=window.broken=1>"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("decoders")


@pytest.fixture(scope="module")
def server(root):
    talker = decoder_folder(root / "talker", heads=3, kv_heads=3, layers=1)
    writer = decoder_folder(root / "writer", {"tokenizer_config.json": {}}, layers=1)
    with Server(f"talker={talker}", f"writer={writer}") as server:
        yield server


def greedy_text(folder, prompt, count):
    tokens, _ = Oracle(folder).greedy(prompt, count)
    assert decoder_tokens.END not in tokens
    return decoder_tokens.decode(tokens)


def set_greedy(page, max_tokens):
    page.click("#chat-settings summary")
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Max tokens").fill(str(max_tokens))


def say(page, text):
    page.fill("#message", text)
    page.press("#message", "Enter")


def turns(page):
    """Once the reply has ended."""
    expect(page.locator("#conversation")).to_have_attribute("aria-busy", "false")
    return page.locator(".turn p").all_text_contents()


def test_a_chat_keeps_its_conversation(visit, server, root):
    page = visit(server, "talker")
    set_greedy(page, 8)
    page.get_by_label("System message").fill("good day")
    messages = [{"role": "system", "content": "good day"}]
    for text in ["hello 世界", MARKUP]:
        say(page, text)
        messages.append({"role": "user", "content": text})
        reply = greedy_text(root / "talker", decoder_tokens.chat_prompt(messages), 8)
        messages.append({"role": "assistant", "content": reply})
        assert turns(page) == [message["content"] for message in messages[1:]]
    expect(page.locator("#chat-status")).to_have_text(
        re.compile(r"8 tokens · [\d.]+ tokens/s · .*cut at max tokens")
    )
    line = page.text_content("#chat-curl")
    answer = json.loads(subprocess.run(["sh", "-c", line], capture_output=True, check=True).stdout)
    assert answer["choices"][0]["message"]["content"] == reply

    button(page, "New chat").click()
    page.keyboard.type("a")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("b")
    page.keyboard.press("Enter")
    prompt = decoder_tokens.chat_prompt([messages[0], {"role": "user", "content": "a\nb"}])
    assert turns(page) == ["a\nb", greedy_text(root / "talker", prompt, 8)]


def test_without_a_chat_template_a_text_is_continued(visit, server, root):
    page = visit(server, "writer")
    set_greedy(page, 6)
    expect(page.get_by_label("System message")).to_be_hidden()
    text = ""
    for typed in ["the cat", "", " sat"]:
        say(page, typed)
        text += typed
        text += greedy_text(root / "writer", decoder_tokens.encode(text), 6)
        assert "".join(turns(page)) == text


def test_a_refused_chat_message_goes_back_to_be_edited(visit, server):
    page = visit(server, "talker")
    say(page, "x" * 300)
    expect(page.locator("#chat-status .problem")).to_contain_text("256")
    assert (turns(page), page.input_value("#message")) == ([], "x" * 300)


# A tiny model ends before anyone could stop it, so here the test writes the reply's bytes.
HOLD_REPLIES = """() => {
    window.fetch = async (path, { body, signal }) => {
        window.asked = { ...JSON.parse(body), signal };
        const start = (stream) => {
            window.stream = stream;
            signal.onabort = () => stream.error(signal.reason);
        };
        return new Response(new ReadableStream({ start }));
    };
}"""


def feed(page, data):
    page.evaluate("(bytes) => stream.enqueue(new Uint8Array(bytes))", list(data))


def event(**members):
    return f"data: {json.dumps(members, ensure_ascii=False)}\n\n".encode()


def piece(text, reason=None):
    return event(choices=[{"delta": {"content": text}, "finish_reason": reason}])


def test_a_chat_reply_shows_as_it_comes_and_may_end_in_any_way(visit, server):
    page = visit(server, "talker")
    status, reply = page.locator("#chat-status"), page.locator(".assistant p").last
    expect(page.locator("#imported .card").first).to_be_visible()
    expect(page.locator("#optimized .card").first).to_be_visible()
    page.evaluate(HOLD_REPLIES)
    say(page, "one")
    first, rest = (piece(MARKUP) + piece("世")).split(b"\xb8")
    feed(page, first)
    expect(reply).to_have_text(MARKUP)
    feed(page, b"\xb8" + rest)
    expect(reply).to_have_text(MARKUP + "世")
    say(page, "too soon")
    button(page, "Stop").click()
    expect(status).to_have_text("Stopped")
    expect(page.locator("#message")).to_be_focused()
    assert page.evaluate("asked.signal.aborted") and page.input_value("#message") == "too soon"

    say(page, "two")
    assert page.evaluate("asked.messages.map((m) => m.content)") == ["one", MARKUP + "世", "two"]
    feed(page, piece("half") + event(error={"message": "it failed late"}))
    expect(status.locator(".problem")).to_have_text("it failed late")
    say(page, "three")
    feed(page, piece("cut"))
    page.evaluate("stream.close()")
    expect(status.locator(".problem")).to_contain_text("connection broke")
    for reason, total, words in [("stop", 9, "by the model"), ("length", 256, "context is full")]:
        say(page, "more")
        usage = {"completion_tokens": 1, "total_tokens": total}
        feed(page, piece("all", reason) + event(choices=[], usage=usage) + b"data: [DONE]\n\n")
        expect(status).to_contain_text(words)
    assert turns(page)[2:] == ["two", "half", "three", "cut", "more", "all", "more", "all"]

    say(page, "last")
    button(page, "New chat").click()
    assert page.evaluate("asked.signal.aborted")
    assert (turns(page), status.text_content(), page.input_value("#message")) == ([], "", "")


def test_a_chat_asks_again_for_a_lost_key(visit, serve, tmp_path):
    (tmp_path / "keys").write_text("sesame\n")
    folder = decoder_folder(tmp_path / "talker", layers=1)
    page = visit(serve(folder, "--api-key-file", tmp_path / "keys"))
    page.fill("#key", "sesame")
    page.press("#key", "Enter")
    expect(page.locator("#optimized .card").first).to_be_visible()
    set_greedy(page, 3)
    page.evaluate("sessionStorage.clear()")
    say(page, "hello")
    page.fill("#key", "sesame")
    page.press("#key", "Enter")
    expect(page.locator("#chat-status")).to_contain_text("3 tokens")


def test_a_chat_model_has_its_tensors_and_a_cached_form(visit, server):
    page = visit(server, "talker")
    button(page, "Cached").click()
    assert page.locator("#modes :visible").all_text_contents() == ["Chat", "Generated", "JSON"]
    expect(page.locator(".notice:empty")).to_have_count(2)
    find(page, "CachedAttention")
    for pane in ("imported", "optimized"):
        expect(card(page, pane, "CachedAttention")).to_be_visible()

    button(page, "Generated").click()
    expect(page.locator("#chat")).to_be_hidden()
    page.click("#run")
    expect(page.locator("#results")).to_contain_text("logits")
    expect(button(page, "File")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".notice:empty")).to_have_count(2)
    find(page, "attention_mask")
    expect(card(page, "imported", "attention_mask")).to_be_visible()
