"""One tiny model of each task, for tests of the routes that other people's clients call."""

import io
from types import SimpleNamespace

import numpy as np
from PIL import Image

from support import text_models
from support.models import Graph

COLOURS = ["red", "green", "blue"]
TEXTS = ["the cat sat on the mat", "a good film", "ada lives in paris!", "a bad film"]
LONG = "the cat sat on a very good mat. " * 10 + "ada lives in paris"
PROMPTS = {"config_sentence_transformers.json": {"prompts": {"query": "query: "}}}


def colour_classifier(folder):
    """Its logits are the means of a picture's channels, from 0 to 1."""
    g = Graph()
    pixels = g.input(np.zeros((1, 3, 4, 4), np.float32), "pixels", ("batch", 3, 4, 4))
    g.build(g.Flatten(g.GlobalAveragePool(pixels), outputs="logits")).save(folder / "model.onnx")
    image = {"size": [4, 4], "fit": "stretch", "mean": [0, 0, 0], "std": [1, 1, 1]}
    return text_models.write_files(folder, {"inferd.json": {"labels": COLOURS, "image": image}})


def picture(colour, kind="PNG"):
    out = io.BytesIO()
    Image.new("RGB", (6, 5), colour).save(out, kind)
    return out.getvalue()


def colour_scores(colour):
    return text_models.softmax(np.array(colour) / 255)


def text_folders(root):
    return SimpleNamespace(
        embedder=text_models.embedder(root / "embedder", PROMPTS),
        moods=text_models.classifier(root / "moods"),
        ranker=text_models.classifier(root / "ranker", ["relevant"]),
    )


def embeddings(folder, texts):
    return np.array([text_models.expected_embedding(folder, text) for text in texts])


def logits(folder, texts):
    return np.array([text_models.expected_output(folder, text) for text in texts])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
