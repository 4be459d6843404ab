"""Texts, images, generation and training."""

import base64
from types import SimpleNamespace

import numpy as np

from deploy.soak.traffic import SESSION_TTL_S, Traffic
from support import Server, pictures, text_models
from support.completions import GREEDY, Stream, complete, picks, random_prompt
from support.decoder_tokens import chat_prompt
from support.decoders import Oracle, decoder_folder
from support.learning import ADAMW, SGD, Learner, Network, assert_weights, cross_entropy
from support.served_tasks import COLOURS, assert_close, colour_classifier, embeddings, logits
from support.serving import add_model, refused, replace
from support.sessions import Session

TEXTS, PICTURES, PROMPTS, REPLY_TOKENS, LESSONS, STEPS = 100, 60, 40, 12, 12, 4
LORA = {"match": ["first", "head.*"], "rank": 2, "alpha": 4}


def sentence(rng):
    words = [*text_models.WORDS, "xq", "!", "Café"]
    return " ".join(rng.choice(words, rng.integers(1, 40)))


def picture_file(rng, seed):
    """And the colour classifier's scores for it, as Pillow decodes and resizes it."""
    image = pictures.picture(*rng.integers(4, 200, 2), seed)
    file = pictures.saved(image, ["PNG", "JPEG", "WEBP"][seed % 3])
    small = np.asarray(pictures.opened(file).resize((4, 4), pictures.Image.BILINEAR))
    return file, text_models.softmax(small.mean((0, 1)) / 255)


def scores_of(result, labels):
    by_label = {entry["label"]: entry["score"] for entry in result["labels"]}
    return [by_label[label] for label in labels]


class Items(Traffic):
    @staticmethod
    def _prepare(root):
        rng = np.random.default_rng(0)
        texts = np.array([sentence(rng) for _ in range(TEXTS)], object)
        colour_classifier(root / "colours")
        return SimpleNamespace(
            texts=texts,
            embeddings=embeddings(text_models.embedder(root / "embedder"), texts),
            moods=text_models.softmax(logits(text_models.classifier(root / "moods"), texts)),
            pictures=[picture_file(rng, seed) for seed in range(PICTURES)],
        )

    def _texts(self):
        chosen = self._rng.integers(TEXTS, size=self._size(6))
        return chosen, list(self._known.texts[chosen])

    def embed(self):
        chosen, texts = self._texts()
        if self._chance(0.5):
            items = self._server.post("/infer", {"model": "embedder", "text": texts})["results"]
        else:
            body = {"model": "embedder", "input": texts}
            items = self._server.post("/v1/embeddings", body)["data"]
        assert_close([item["embedding"] for item in items], self._known.embeddings[chosen])

    def classify(self):
        chosen, texts = self._texts()
        results = self._server.post("/infer", {"model": "moods", "text": texts})["results"]
        got = [scores_of(result, ["bad", "so-so", "good"]) for result in results]
        assert_close(got, self._known.moods[chosen])

    def images(self):
        files, want = zip(*(self._pick(self._known.pictures) for _ in range(self._size(3))))
        results = pictures.send(self._server, *files, model="colours")["results"]
        assert_close([scores_of(result, COLOURS) for result in results], want)

    def broken_image(self):
        start = self._pick(self._known.pictures)[0][: self._size(40)]
        body = {"model": "colours", "images": [base64.b64encode(start).decode()]}
        assert refused(self._server.post, "/infer", body).status == 400


def clear_answer(oracle, prompt):
    """Greedy tokens with their log-probabilities, up to where rounding could choose another."""
    tokens, rows = oracle.greedy(prompt, REPLY_TOKENS)
    second, best = np.sort(rows)[:, -2:].T
    return list(zip(tokens, best))[: np.cumprod(best - second > 1e-3).sum()]


def assert_picks(got, want):
    assert [token for token, _ in got] == [token for token, _ in want]
    np.testing.assert_allclose([p for _, p in got], [p for _, p in want], atol=2e-4)


class Generation(Traffic):
    @staticmethod
    def _prepare(root):
        """Half of the prompts start alike, and so share pages."""
        oracle = Oracle(decoder_folder(root / "decoder", attention="gqa_packed"))
        shared, rng = random_prompt(130), np.random.default_rng(0)
        prompts = [shared * (n % 2) + random_prompt(1 + 2 * n) for n in range(PROMPTS)]
        chats = [[{"role": "user", "content": sentence(rng)[:60]}] for _ in range(PROMPTS)]
        answered = [(prompt, clear_answer(oracle, prompt)) for prompt in prompts]
        chatted = [(chat, clear_answer(oracle, chat_prompt(chat))) for chat in chats]
        return SimpleNamespace(
            prompts=[pair for pair in answered if pair[1]],
            chats=[pair for pair in chatted if pair[1]],
        )

    def completion(self):
        prompt, want = self._pick(self._known.prompts)
        assert_picks(picks(complete(self._server, prompt, len(want), model="decoder")), want)

    def chat(self):
        messages, want = self._pick(self._known.chats)
        body = {"model": "decoder", "messages": messages, "max_tokens": len(want), "logprobs": True}
        (choice,) = self._server.post("/v1/chat/completions", GREEDY | body)["choices"]
        assert_picks([(e["id"], e["logprob"]) for e in choice["logprobs"]["content"]], want)

    def stream(self):
        """Some are left in the middle of a long reply."""
        prompt, want = self._pick(self._known.prompts)
        leaves = self._chance(0.3)
        body = {"model": "decoder", "prompt": prompt, "max_tokens": 40 if leaves else len(want)}
        with Stream(self._server, GREEDY | body) as stream:
            if leaves:
                assert next(stream)["model"] == "decoder"
            else:
                assert_picks(stream.picks(), want)


def lesson(server, net, seed):
    """A request, with the losses and weights that NumPy gets from the same start."""
    rng, session = np.random.default_rng(seed), Session(server)
    x, labels = rng.standard_normal((1 + seed, 4), np.float32), rng.integers(3, size=1 + seed)
    chosen = {"lora": LORA | {"seed": seed}} if seed % 2 else {"weights": ["first", "head.*"]}
    optimizer = ADAMW if seed % 3 else SGD
    session.train(model="net", steps=0, **chosen)
    learner = Learner(session.weights("net"), optimizer)
    for _ in range(STEPS):
        learner.step(lambda own: cross_entropy(net.logits(x, own), labels))
    loss = {"cross_entropy": "logits", "labels": labels.tolist()}
    body = {"model": "net", "inputs": {"x": x}, "loss": loss, "optimizer": optimizer}
    session.train(**body, steps=STEPS)
    return body | chosen | {"steps": STEPS}, learner, session.download("net")


class Training(Traffic):
    @staticmethod
    def _prepare(root):
        """Each lesson also leaves an adapter."""
        net = Network()
        with Server(add_model(root, "net", net.case()) / "net") as server:
            lessons = [lesson(server, net, seed) for seed in range(LESSONS)]
        for number, (_, _, file) in enumerate(lessons):
            replace(root / "net" / "adapters" / f"lesson{number}.safetensors", file)
        return SimpleNamespace(net=net, lessons=lessons)

    def _check(self, infer, learner, **fields):
        x = self._normal(self._size(8), 4)
        got = infer({"x": x}, model="net", **fields)["logits"]
        np.testing.assert_allclose(got, self._known.net.logits(x, learner.weights), atol=1e-3)

    def train(self):
        """Half of the sessions are left to expire."""
        body, learner, _ = self._pick(self._known.lessons)
        session = Session(self._server, ttl_s=SESSION_TTL_S)
        np.testing.assert_allclose(session.train(**body)["losses"], learner.losses, atol=1e-4)
        assert_weights(session.weights("net"), learner.weights, 1e-4)
        self._check(session.infer, learner)
        if self._chance(0.5):
            session.delete()

    def adapter(self):
        number = self._rng.integers(LESSONS)
        self._check(self._server.infer, self._known.lessons[number][1], adapter=f"lesson{number}")
