"""Real models give ONNX Runtime's answers."""

import numpy as np
import pytest

from models import catalog
from support import assert_same
from support.oracles import OnnxRuntime, relative_error

AT_EVERY_LEVEL = ("resnet50", "minilm", "bert")
FLOAT16_MODELS = ("smollm2_float16", "smollm2_float16_ports")
NARROW_MINILMS = ("minilm_int8", "minilm_float16", "minilm_o4")
FLOAT_MODELS = [name for name in catalog.FAMILY_OF if name not in NARROW_MINILMS + FLOAT16_MODELS]
RUNS = [
    (name, level)
    for name in FLOAT_MODELS
    for level in ((0, 1, 2, 3) if name in AT_EVERY_LEVEL else (3,))
]


def assert_outputs(got, expected, tolerance):
    assert list(got) == list(expected)
    for name, want in expected.items():
        largest = np.abs(want).max(initial=0) if want.dtype.kind == "f" else 0
        assert_same(got[name], want, 0, tolerance * largest, name)


@pytest.mark.parametrize(("name", "level"), RUNS)
def test_agrees_with_onnxruntime(serve, name, level):
    sample = catalog.sample(name)
    server = serve(catalog.path(name), "--opt-level", level)
    for feed, expected in zip(sample.feeds, sample.expected, strict=True):
        assert_outputs(server.infer(feed), expected, 1e-4 if name in AT_EVERY_LEVEL else 1e-3)


def test_resnet50_names_the_subjects_of_photographs(serve):
    cats, espresso, space_shuttle = range(281, 286), 967, 812
    server = serve(catalog.path("resnet50"))
    feeds = catalog.sample("resnet50").feeds
    (cat,), others = (server.infer_v2("resnet50", feed)["logits"].argmax(1) for feed in feeds)
    assert cat in cats
    assert list(others) == [espresso, space_shuttle]


def test_minilm_embeds_a_sentence_alike_in_any_padded_batch(serve):
    server = serve(catalog.path("minilm"))
    batch = catalog.sample("minilm").feeds[2]
    together = server.infer(batch)["last_hidden_state"]
    for row, length in enumerate(batch["attention_mask"].sum(1)):
        alone = server.infer({name: ids[row : row + 1, :length] for name, ids in batch.items()})
        assert relative_error(alone["last_hidden_state"][0], together[row, :length]) < 1e-4


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def test_quantized_minilm_is_as_close_to_its_original_as_onnxruntime_gets(serve):
    server = serve(catalog.path("minilm_int8"))
    quantized, original = catalog.sample("minilm_int8"), catalog.sample("minilm")
    for feed, theirs, exact in zip(quantized.feeds, quantized.expected, original.expected):
        ours, theirs, exact = (o["last_hidden_state"] for o in (server.infer(feed), theirs, exact))
        assert cosine(ours, exact) >= cosine(theirs, exact) - 0.002


@pytest.mark.parametrize("name", ["minilm_float16", "minilm_o4"])
def test_minilm_in_float16_is_as_close_to_its_original_as_onnxruntime_gets(serve, name):
    server, narrow = serve(catalog.path(name)), catalog.sample(name)
    for feed, *answers in zip(narrow.feeds, narrow.expected, catalog.sample("minilm").expected):
        real = feed["attention_mask"] == 1
        ours, theirs, exact = (o["last_hidden_state"][real] for o in (server.infer(feed), *answers))
        assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)


def greedy_steps(engine, feed, steps):
    for _ in range(steps):
        outputs = engine.infer(feed)
        yield outputs
        caches = [name for name in feed if name.startswith("past")]
        length = feed["attention_mask"].shape[1]
        feed = {
            "input_ids": outputs["logits"][:, -1:].argmax(2),
            "attention_mask": np.ones((1, length + 1), np.int64),
            "position_ids": np.array([[length]]),
        } | {name: outputs["present." + name.partition(".")[2]] for name in caches}


def test_distilgpt2_decodes_with_its_own_cache(serve):
    path, prompt = catalog.path("distilgpt2"), catalog.sample("distilgpt2").feeds[0]
    ours, theirs = (greedy_steps(e, prompt, 20) for e in (serve(path), OnnxRuntime(path)))
    for got, expected in zip(ours, theirs):
        assert_outputs(got, expected, 1e-3)
        assert got["logits"][0, -1].argmax() == expected["logits"][0, -1].argmax()


@pytest.mark.parametrize("name", FLOAT16_MODELS)
def test_smollm2_in_float16_writes_what_onnxruntime_writes_with_its_norms_fused(serve, name):
    engines = serve(catalog.path(name)), OnnxRuntime(catalog.path(name))
    for prompt in catalog.sample(name).feeds:
        ours, theirs = (
            [step["logits"][0, -1].argmax() for step in greedy_steps(engine, prompt, 32)]
            for engine in engines
        )
        assert ours == theirs
    shapes = [f"{port}:{'x'.join(map(str, value.shape))}" for port, value in prompt.items()]
    operators = [step["op"] for step in engines[0].get("/graph/plan", shape=shapes)["steps"]]
    assert operators.count("RMSNormalization") == 2 * 30 + 1 and "ReduceMean" not in operators


def speech_probabilities(engine, windows):
    state, probabilities = windows[0]["state"], []
    for window in windows:
        outputs = engine.infer(window | {"state": state})
        state = outputs["stateN"]
        probabilities.append(outputs["output"].item())
    return np.array(probabilities)


def test_silero_vad_hears_speech_begin_in_a_stream(serve):
    path, windows = catalog.path("silero_vad"), catalog.sample("silero_vad").feeds
    ours, theirs = (speech_probabilities(e, windows) for e in (serve(path), OnnxRuntime(path)))
    assert relative_error(ours, theirs) < 1e-3
    assert ours[:4].max() < 0.1 and ours[8:].mean() > 0.8
